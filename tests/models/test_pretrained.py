from pathlib import Path

import pytest
import torch
from loopback import WEIGHTS
from safetensors.torch import load_file, save
from torch.nn import functional
from torchvision.models import resnet18

from lesutil.data.weights import IMAGENET_WEIGHTS
from lesutil.models import pretrained

FILES = {WEIGHTS: save({"w": torch.arange(5.0)})}


def test_weights_on_disk_need_no_network(stand_in_weights):
    network = resnet18().eval()
    network.load_state_dict(load_file(pretrained.hub_file(IMAGENET_WEIGHTS)))
    network.fc, images = torch.nn.Identity(), torch.randn(2, 3, 32, 32)
    expected = network(functional.interpolate(images, 48, mode="bilinear"))
    torch.testing.assert_close(pretrained.imagenet_body(48)(images), expected, atol=1e-4, rtol=1e-4)


def test_a_busy_hub_is_asked_again_and_a_damaged_file_fetched_again(serve):
    hub = serve(FILES, hub=True, head=["429", "429", "good"])
    for _ in range(2):
        assert pretrained.imagenet_weights()["w"].tolist() == [0, 1, 2, 3, 4]
    assert hub.starts == [0]
    Path(pretrained.hub_file(IMAGENET_WEIGHTS)).resolve().write_bytes(save({"w": torch.zeros(5)}))
    with pytest.warns(UserWarning, match="damaged"):
        assert pretrained.imagenet_weights()["w"].tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("behaviour", "cause"),
    [({"head": ["silent"]}, "timed out"), ({"head": ["404"]}, "404"), ({"get": ["wrong", "good"]}, "hash")],
)
def test_weights_that_cannot_be_had_say_why(serve, impatient, behaviour, cause):
    hub = serve(FILES, hub=True, **behaviour)
    with pytest.warns(UserWarning, match=cause):
        assert pretrained.imagenet_body() is None
    hub.behaviours["HEAD"] = ["good"]
    assert pretrained.imagenet_weights()["w"].sum() == 10
