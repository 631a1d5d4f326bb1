import pytest
import torch

import lesutil
from lesutil.estimators.last_layer import single_precision
from lesutil.models.heads import TITLES, paper_recipe
from lesutil.models.resnet import linear_head
from lesutil.runner.execute.notebooks import find_notebook


@pytest.mark.parametrize("name", TITLES)
def test_the_influence_chapter_defaults_to_the_papers_recipe(name):
    declared, recipe = find_notebook("influence").parameters, paper_recipe(name, 0)
    for setting in ("lr", "epochs", "batch_size"):
        assert declared[f"{name}_{setting}"].default == getattr(recipe, setting)


@pytest.mark.filterwarnings("ignore::lesutil.UnsafeEstimateWarning")
@pytest.mark.parametrize("features", [4, 50])
def test_float32_influence_is_the_same_estimate_where_rounding_is_harmless(features, device):
    draws = torch.Generator().manual_seed(0)
    train, test = (
        (torch.randn(n, features, generator=draws).to(device), torch.arange(n).to(device) % 3) for n in (30, 9)
    )
    head = linear_head(features, 3, 0).to(device)
    expected, found = (
        lesutil.leave_one_out(head, train, test, l2=0.1, method="influence"),
        single_precision.influence_in_float32(head, train, test, 0.1),
    )
    torch.testing.assert_close(found.values, expected.values, rtol=0, atol=1e-5 * float(expected.values.abs().max()))
    torch.testing.assert_close(found.by_class("max"), expected.by_class("max"), rtol=1e-4, atol=0)
