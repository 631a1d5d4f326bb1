"""The pretrained body that the chapters on influence and on accuracy share."""

from torch import nn

from lesutil.data.images import ImageData
from lesutil.models import plans
from lesutil.models.from_scratch import BATCH_SIZE, body_from_scratch
from lesutil.models.heads import pretrained_body
from lesutil.report.run import Run


def pretrained(run: Run, source: ImageData) -> nn.Module | None:
    """The body that the parameters ask for, if they ask for one and its weights can be had."""
    given = run.parameters
    given["body"] = given["body"] or _default_body(run)
    if "pretrained" not in given["models"]:
        return None
    if given["body"] == "from_scratch":
        plans.require_resnets(len(source.train.labels), 32, BATCH_SIZE, run.device, variant=given["resnet"])
        examples = source.train.examples(run.device)
        return body_from_scratch(given["resnet"], examples, epochs=given["scratch_epochs"], cache=run.cache)
    if given["resnet"] == "cifar":
        run.say("""
            **The pretrained body is torchvision's ResNet-18**, since ImageNet's weights do not fit the CIFAR variant.
            `-p body from_scratch` trains that variant on every training image, which takes many hours on a CPU.
        """)
    body = pretrained_body(given["body"], source, given["body_epochs"], run.device, run.cache)
    if body is None:
        run.notice("The pretrained weights cannot be had, so the pretrained model is left out.")
    return body


def _default_body(run: Run) -> str:
    if run.parameters["profile"] == "quick":
        return "imagenet"
    if run.parameters["resnet"] == "cifar" and run.device.type == "cuda":
        return "from_scratch"
    return "fine_tuned"
