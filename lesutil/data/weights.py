"""The published weights that the book starts from."""

from lesutil.data.hub import model_file
from lesutil.data.settling import Found, settled

IMAGENET_WEIGHTS = "timm/resnet18.a1_in1k"
STARTING_WEIGHTS = "microsoft/resnet-18"  # for fine-tuning


def find_weights(repository: str) -> Found:
    """A repository's safetensors file. Raises a DownloadError that says why it cannot be had."""
    return settled(repository, lambda: model_file(repository, "model.safetensors"))
