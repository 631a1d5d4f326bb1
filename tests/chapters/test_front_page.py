"""The findings in the README and on the book's first page must hold in the committed records."""

import math
from statistics import median

import pytest
from claims import check_claims

from lesutil.chapters import stability
from lesutil.chapters.two_layer import bounds, reruns
from lesutil.report import records
from lesutil.results.elasticity import Finding


@pytest.fixture(scope="module")
def findings():
    two_layer, networks = records.load("two_layer"), stability.networks(records.load("stability"))
    real, controls = networks[~networks.is_control], networks[networks.is_control]
    assert real.least_ratio.idxmax() == stability.ORDINARY
    assert all(found.finding is Finding.NO_SIGN for found in controls.found)
    clipped = bounds.by_size(two_layer, "clipped").loc[two_layer.parameters["m"]]
    assert two_layer.parameters["clip_at"] == 1 and clipped.rows == two_layer.parameters["m"]
    large = records.load("attribution").metrics
    return {
        "large_ratio": large["large_M_beta"] / large["large_B"],
        "helpers_are_real": large["chosen_true_rise"] > 2 * large["chosen_rise_error"],
        "every_row": clipped.rows,
        "bound": clipped.theorem_3,
        "worst_case_bound": clipped.theorem_3_worst_case,
        "gain": clipped.theorem_3_worst_case / clipped.theorem_3,
        "squared_bound": bounds.by_source(two_layer).theorem_3[reruns.RERUNS],
        "networks": len(real),
        "resembling": sum(found.finding is Finding.FOLLOWS_RESEMBLANCE for found in real.found),
        "mlp_ratio": math.floor(real.least_ratio["MLP"]),
        "least_ratio": math.floor(real.least_ratio.max()),
        "overstated": median(reruns.overstated(reruns.by_seed(two_layer), "M_beta")),
    }


def test_the_readme(findings):
    accuracies = records.load("influence").arrays["pretrained_whole_test_accuracy"]
    check_claims("README.md", accuracy=median(accuracies), **findings)


def test_the_first_page(findings):
    check_claims("book/index.md", **findings)
