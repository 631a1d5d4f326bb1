"""What the replication page and the README conclude must hold in the committed records."""

from statistics import median

import pytest

from lesutil.base.checkout import source_root
from lesutil.chapters import paper, stability
from lesutil.chapters.influence.page import IN_FLOAT32, STATISTICS
from lesutil.chapters.replication import page as replication
from lesutil.chapters.stepwise.page import SMALL_WEIGHTS
from lesutil.report import records
from lesutil.runner.grammar import RECORDED

RERUN_SENTENCES = [
    "at least {least_ratio} times the largest average",
    "follow resemblance in {resembling} networks",
    "about {overstated} times",
    "is {elastic_bound}, or {uniform_bound} without elasticity. The observed gap is about {observed_gap},",
]


@pytest.fixture(scope="module")
def recorded():
    return {name: records.load(name) for name in RECORDED}


def varied(record, kind):
    return dict(zip(map(tuple, record.arrays["variation_labels"]), record.arrays[f"variation_{kind}"], strict=True))


def test_the_pretrained_model_reaches_90_per_cent_in_each_of_three_seeds(recorded):
    accuracies = recorded["influence"].arrays["pretrained_whole_test_accuracy"]
    assert len(accuracies) == 3 and min(accuracies) >= 90


def test_float32_takes_away_most_of_the_linear_models_diagonal(recorded):
    maxima = varied(recorded["influence"], "maxima")
    exact, rounded = (dict(zip(STATISTICS, maxima["linear", way], strict=True)) for way in ("ours", IN_FLOAT32))
    excess, left = (way["diagonal_mean"] / way["off_diagonal_mean"] - 1 for way in (exact, rounded))
    assert excess > 1 and left < excess / 2


@pytest.mark.parametrize(("epoch", "closed"), [(10, True), (50, False)])
def test_smaller_first_weights_close_the_gap_in_pace_at_epoch_10_but_not_at_50(recorded, epoch, closed):
    record, printed = recorded["stepwise"], paper.STEPWISE_ACCURACY["resnet"][epoch][0]
    ours = record.arrays["resnet_accuracy"][0][record.arrays["resnet_epochs"].index(epoch)][0]
    smaller = varied(record, "accuracy")["resnet", SMALL_WEIGHTS, str(epoch)][0]
    assert (abs(smaller - printed) < abs(ours - printed) / 2) == closed


def test_the_readme_quotes_the_records(recorded):
    readme = " ".join((source_root() / "README.md").read_text(encoding="utf-8").split())
    for sentence in RERUN_SENTENCES:
        assert sentence.format(**replication.rerun_headlines(recorded)) in readme
    assert f"reaches {median(recorded['influence'].arrays['pretrained_whole_test_accuracy']):.1f}% on test" in readme


def test_the_front_pages_conclusions_hold(recorded):
    found = replication.rerun_headlines(recorded)
    assert int(found["least_ratio"]) >= 2 and 1 < float(found["elastic_bound"]) < float(found["uniform_bound"])
    networks = stability.networks(recorded["stability"])
    assert networks.least_ratio[~networks.is_control].idxmax() == stability.ORDINARY
    assert all(each.verdict != "follows resemblance" for each in networks.found[networks.is_control])


def test_the_chapter_on_accuracy_compares_the_papers_estimate_and_not_the_default(recorded):
    """The default is within 5% of true refits, so it would make the paper's formula look exact."""
    worst = recorded["accuracy"].frame("refits.").pivot(index="model", columns="source", values="M_beta")
    assert (worst["true refits"] > 1.5 * worst["influence, at the minimiser"]).all()
