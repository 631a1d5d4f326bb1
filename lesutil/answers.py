"""When a classifier's answer is right."""

from torch import Tensor


def count_right(logits: Tensor, labels: Tensor) -> int:
    """From one logit an example, or from one for each class."""
    answers = logits[:, 0] > 0 if logits.shape[1] == 1 else logits.argmax(1)
    return int((answers == labels).sum())
