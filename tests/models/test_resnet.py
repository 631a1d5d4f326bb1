import pytest
import torch

from lesutil.base.errors import InputError
from lesutil.models.resnet import random_body


@pytest.mark.parametrize(("variant", "side", "variance"), [("torchvision", 1, 2), ("cifar", 4, 1 / 3)])
def test_the_variants_differ_in_their_feature_maps_and_their_first_weights(variant, side, variance):
    body, shapes = random_body(0, variant), []
    body.layer4.register_forward_hook(lambda layer, inputs, output: shapes.append(output.shape))
    assert body(torch.zeros(1, 3, 32, 32)).shape == (1, 512)
    assert shapes == [(1, 512, side, side)]
    weight = body.layer2[1].conv1.weight.detach()
    assert float(weight.var()) * weight[0].numel() == pytest.approx(variance, rel=0.02)


def test_the_cifar_variant_has_the_published_number_of_weights():
    last_layer = 513 * 10
    assert sum(weight.numel() for weight in random_body(0, "cifar").parameters()) + last_layer == 11_173_962


def test_an_unknown_variant_is_refused():
    with pytest.raises(InputError, match="cifar"):
        random_body(0, "cifra")
