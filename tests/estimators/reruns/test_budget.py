"""What a small budget buys, in runs and in memory."""

import pickle
import subprocess
import sys
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge
from sklearn.model_selection import PredefinedSplit, cross_val_predict

import lesutil
from benchmarks.calibration.problems import linear_data, ridge
from lesutil.estimators.reruns import result
from lesutil.estimators.reruns.plan import rounds

TRAIN, TEST = linear_data(0, 300, 20)
PLANTED = [3, 77, 150, 299]
WRONG = TRAIN[0], TRAIN[1] + 20 * np.isin(np.arange(300), PLANTED)


def least_squares(dataset, seed):
    ((x, y),) = torch.utils.data.DataLoader(dataset, len(dataset), shuffle=True)
    weights = torch.linalg.lstsq(x, y[:, None]).solution
    return lambda new: new @ weights


@pytest.mark.parametrize("algorithm", [ridge(0.01), lesutil.Loop(least_squares)], ids=["function", "Loop"])
@pytest.mark.parametrize("runs", [20, 100])
@pytest.mark.filterwarnings("error")
def test_a_random_algorithm_gives_every_row_a_held_out_loss(algorithm, runs, tmp_path):
    found = lesutil.rerun(algorithm, WRONG, TEST, "squared", max_runs=runs)
    table, limits = found.to_frame(), found.constants().limits
    assert len(table) == 300 and found.facts["runs"] <= runs
    assert sorted(table.nlargest(4, "held_out_loss").index) == PLANTED
    if runs == 20:
        assert limits["M_beta"][1] == limits["B"][1] == np.inf and (table.source == "true reruns").sum() <= 3
    found.save(tmp_path / "s")
    assert lesutil.load(tmp_path / "s").to_frame().equals(table)


def test_the_held_out_losses_are_those_of_plain_folds():
    def fit(x, y, keep, seed):
        predict = ridge()(x, y, keep, seed)
        return lambda new: predict(new) + 1e-4 * (seed % 7)

    table = lesutil.rerun(fit, WRONG, TEST, "squared", max_runs=20).to_frame()
    folds, expected = rounds.folds_of_round(0, 300, None), np.empty(300)
    for fold in range(10):
        expected[folds == fold] = ((ridge()(*WRONG, folds != fold, 0)(WRONG[0]) - WRONG[1]) ** 2)[folds == fold]
    by_folds = table.source != "true reruns"
    np.testing.assert_allclose(table.held_out_loss[by_folds], expected[by_folds], atol=0.05)


@pytest.mark.filterwarnings("error")
def test_only_folds_is_cross_validation_in_twelve_runs(tmp_path):
    found = lesutil.rerun(Ridge(), WRONG, TEST, only_folds=True)
    folds = PredefinedSplit(rounds.folds_of_round(0, 300, None).numpy())
    x, y = map(np.asarray, WRONG)
    np.testing.assert_allclose(found.to_frame().held_out_loss, (cross_val_predict(Ridge(), x, y, cv=folds) - y) ** 2)
    assert found.facts["runs"] == 12 and np.isnan(found.constants().M_beta)
    assert not any(pair.is_clear for pair in found.top(5))
    found.save(tmp_path / "s")
    assert lesutil.load(tmp_path / "s").to_frame().equals(found.to_frame())
    with pytest.raises(ValueError, match="only_folds plans its own runs"):
        lesutil.rerun(Ridge(), WRONG, TEST, only_folds=True, max_runs=50)


def test_ranking_by_folds_makes_no_values(monkeypatch):
    monkeypatch.setattr(result, "_blocks", None)
    found = lesutil.rerun(Ridge(), WRONG, TEST, only_folds=True)
    assert sorted(found.suspects(4).position) == PLANTED and len(found.to_frame()) == 300


@pytest.mark.parametrize("options", [{"only_folds": True, "rows": [5, 2, 9]}, {"only_folds": True}, {"max_runs": 100}])
def test_the_effects_from_folds_are_the_means_of_their_values(options):
    found = lesutil.rerun(ridge(0.01), WRONG, TEST, "squared", **options)
    effects, copied = found.to_frame().effect, pickle.loads(pickle.dumps(found))
    assert found._contents.facts.design == "folds"
    np.testing.assert_allclose(effects, found.values.mean(1), rtol=0, atol=1e-13)
    assert torch.equal(copied.values, found.values) and torch.equal(copied.standard_errors, found.standard_errors)


@pytest.mark.parametrize("options", [{"max_runs": 12}, {"max_runs": 30}, {"max_runs": 30, "seeds": 2}])
@pytest.mark.filterwarnings("error")
def test_a_budget_that_covers_only_some_rows_says_so_before_it_is_spent(options):
    calls = []

    def fit(*given):
        calls.append(None)
        return ridge()(*given)

    with pytest.raises(UserWarning, match="covers at most about .* of the 300 rows"):
        lesutil.rerun(fit, TRAIN, TEST, "squared", **options)
    assert len(calls) < options["max_runs"] / 3


@pytest.mark.parametrize("runs", [20, 300])
def test_values_that_are_made_in_blocks_equal_those_made_at_once(runs, monkeypatch):
    def measured():
        return lesutil.rerun(ridge(3.0), TRAIN, TEST, "squared", max_runs=runs)

    whole = measured()
    for module in (rounds, result):
        monkeypatch.setattr(module, "NUMBERS_AT_ONCE", 2000)
    monkeypatch.setattr(result, "is_small", lambda *_: False)
    blocks = measured()
    assert (whole.to_frame().source == "subsets").sum() > 290
    assert repr(blocks.constants()) == repr(whole.constants())
    torch.testing.assert_close((blocks.values, blocks.standard_errors), (whole.values, whole.standard_errors))


MEMORY = """
import resource, warnings
import numpy as np, torch, lesutil
from benchmarks.calibration.problems import linear_data, ridge

warnings.simplefilter("ignore")
lesutil.rerun(ridge(), *linear_data(0, 20, 5), "squared")
sides, before = linear_data(0, 50_000, 10_000), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
for noise in (0, 0.1):
    for budget in ({"max_runs": 20}, {"max_seconds": 2}):
        found = lesutil.rerun(ridge(noise), *sides, "squared", **budget)
        found.constants(), found.to_frame()


def class_sums(x, y, keep, seed):
    weights = torch.zeros(10, 10).index_add_(0, y[keep], x[keep]) / keep.sum() + 0.001 * torch.randn(10, 10)
    return lambda new: new @ weights.T


x = torch.randn(60_000, 10, generator=torch.Generator().manual_seed(0))
train, test = ((part, part.argmax(1)) for part in x.split(50_000))
lesutil.rerun(class_sums, train, test, max_runs=20).to_frame()  # a classifier's pass keeps more small results
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="ru_maxrss has other units elsewhere")
def test_memory_follows_the_runs_that_were_made():
    kilobytes = subprocess.run([sys.executable, "-c", MEMORY], check=True, capture_output=True, text=True).stdout
    assert int(kilobytes) < 1e6


def test_beside_the_folds_a_draw_of_true_removals_gives_D_and_a_difference_their_uncertainty():
    one, other = (lesutil.rerun(ridge(noise), TRAIN, TEST, "squared", max_runs=100) for noise in (0.001, 0.0011))
    assert one._contents.facts.design == "folds" and not one._contents.has_only_folds
    truth = lesutil.rerun(ridge(0), TRAIN, TEST, "squared").constants().D
    low, high = one.constants().limits["D"]
    assert low < truth < high and high - low > 0.1 * truth
    gap = one.versus(other).differences["gap"]
    assert gap.low < 0 < gap.high


@pytest.mark.parametrize(
    ("is_shuffled", "finding"), [(False, "needs a second training"), (True, "no sign of resemblance")]
)
@pytest.mark.filterwarnings("ignore:This budget covers")
def test_two_trainings_whose_folds_hold_the_same_classes_do_not_confirm_noise(is_shuffled, finding):
    def class_shares(x, y, keep, seed):
        scores = np.bincount(y[keep], minlength=10) + np.random.default_rng(seed).normal(0, 0.01, 10)
        return lambda new: np.tile(scores, (len(new), 1))

    draws, labels = np.random.default_rng(0), np.arange(60) // 6
    test = draws.normal(size=(60, 2)), labels
    first, second = (
        lesutil.rerun(class_shares, (draws.normal(size=(60, 2)), y), test, max_runs=20)
        for y in (labels, draws.permutation(labels) if is_shuffled else labels)
    )
    with nullcontext() if is_shuffled else pytest.warns(UserWarning, match="in the same order"):
        assert first.elasticity(again=second).verdict == finding
