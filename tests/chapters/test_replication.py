"""What the replication page concludes must hold in the committed records."""

from dataclasses import replace
from statistics import median

import pandas as pd
import pytest
from claims import check_claims

from lesutil.chapters import paper
from lesutil.chapters.fine_grained import page as fine_grained
from lesutil.chapters.influence import page as influence
from lesutil.chapters.influence.page import IN_FLOAT32, STATISTICS
from lesutil.chapters.replication import page as replication
from lesutil.chapters.replication import verdicts
from lesutil.chapters.replication.page import Cause
from lesutil.chapters.stepwise import page as stepwise
from lesutil.chapters.stepwise.page import SMALL_WEIGHTS
from lesutil.report import records
from lesutil.runner.grammar import RECORDED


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


def test_the_chapter_on_accuracy_compares_the_papers_estimate_and_not_the_default(recorded):
    """The default is within 5% of true refits, so it would make the paper's formula look exact."""
    worst = recorded["accuracy"].frame("refits.").pivot(index="model", columns="source", values="M_beta")
    assert (worst["true refits"] > 1.5 * worst["influence, at the minimiser"]).all()


def influence_notes(record):
    settings = influence.variations(record).set_index(["model", "setting"])
    linear = influence.by_seed(record).query("model == 'linear'")
    exact = pd.concat([settings.loc["linear"].drop(IN_FLOAT32), linear])
    blurred, largest = settings.loc["pretrained"].loc[IN_FLOAT32], settings.loc["pretrained"]["max"]
    rounded = influence.by_seed(records.load("influence.float32")).query("model == 'linear'")
    strongest = records.load("influence.float32").frame("strongest.linear").iloc[rounded["max"].argmax()]
    scratch = influence.by_seed(records.load("influence.from_scratch"))
    return {
        "wild_is_worst_fitted": bool(strongest.own_probability == strongest.least_probability),
        "wild_probability": strongest.own_probability,
        "next_largest": strongest.next_largest,
        "scratch_lowest": scratch.test_accuracy.min(),
        "scratch_highest": scratch.test_accuracy.max(),
        "scratch_fits_better": bool(scratch.train_accuracy.min() > max(record.arrays["pretrained_train_accuracy"])),
        "body_whole_accuracy": median(record.arrays["pretrained_whole_test_accuracy"]),
        "body_lowest": min(record.arrays["pretrained_test_accuracy"]),
        "body_highest": max(record.arrays["pretrained_test_accuracy"]),
        "shorter": largest["a fifth of the epochs"],
        "as_long": largest["ours"],
        "longer": largest["four times the epochs"],
        "faint_diagonals": (rounded.ratio_low > 1).sum(),
        "one_wild_seed": list(linear["max"] > 1000) == list(rounded["max"] > 1000) and sum(linear["max"] > 1000) == 1,
        "linear_diagonal": (exact.diagonal_mean / exact.off_diagonal_mean).min(),
        "blurs_pretrained": blurred.diagonal_mean < 1.25 * blurred.off_diagonal_mean,
    }


def stepwise_notes(record):
    ours = stepwise.probes(record).query("seed == 0").assign(setting="ours")
    lines = pd.concat([stepwise.variations(record), ours]).itertuples()
    found = {(line.model, line.setting, line.epoch): f"{line.train:.1f} / {line.test:.1f}" for line in lines}
    return {
        "features_at_224": found["random_features", "standardised, enlarged to 224", 250],
        "features_at_32": found["random_features", "ours", 250],
        "small_weights_50": found["resnet", SMALL_WEIGHTS, 50],
    }


def table_2_notes(record):
    table = fine_grained.by_composition(record).query("estimate == 'influence'")
    is_beyond_noise = table.stronger == "within"
    assert (table.kind.value_counts() == 15).all()
    factors = [(table[f"paper_{part}"] / table[part].abs()).min() for part in ("between", "within")]
    return {
        "far_as_printed": min(factors) > 1000,
        "in_direction": (table.sign * table.difference > 0).sum(),
        "estimates": len(table),
        "same_test_images": record.parameters["test_per_class"] == 1000,  # which is all that CIFAR-10 has
        "failed_first_rule": (~is_beyond_noise.groupby([table.place, table.kind]).all()).sum(),
        **{f"{kind}_beyond_noise": count for kind, count in is_beyond_noise.groupby(table.kind).sum().items()},
    }


def cifar_notes():
    probes = stepwise.probes(records.load("stepwise.cifar"))
    train = probes.pivot(index="seed", columns=["model", "epoch"], values="train")
    table = fine_grained.by_composition(records.load("fine_grained.cifar")).query("estimate == 'influence'")
    missed = table.query("kind == 'signed' and title == 'automobile, cat / airplane, bird'")
    beyond_noise = (table.stronger == "within").groupby(table.kind).sum()
    return {
        "resnet_lowest": train["resnet", 100].min(),
        "resnet_highest": train["resnet", 100].max(),
        "before_the_fall": train["resnet", 75][train["resnet", 100].idxmin()],
        "features_distance": paper.STEPWISE_ACCURACY["random_features"][50][0] - train["random_features", 50].max(),
        "between_is_noise": len(missed) == 3 and ((missed.between_low < 0) & (missed.between_high > 0)).all(),
        "cifar_in_direction": (table.sign * table.difference > 0).sum(),
        **{f"cifar_{kind}_beyond_noise": count for kind, count in beyond_noise.items()},
    }


def worse_on_the_other_axis():
    def rank(record, model, key):
        seeds = influence.by_seed(records.load(record)).query(f"model == '{model}'")[key].tolist()
        return verdicts.VERDICTS.index(verdicts.judge_size(paper.CLASS_MAXIMA[model][key], seeds))

    stated = [("influence", "pretrained"), ("influence", "linear")]
    inferred = [("influence.from_scratch", "pretrained"), ("influence.float32", "linear")]
    return sum(rank(*each, "largest_column_mean") > rank(*each, "largest_row_mean") for each in stated + inferred)


def numbers_of(claims, start):
    """For the counted claims whose item starts so: each of the paper's numbers, with our median."""
    counted = [claim for claim in claims if claim.item.startswith(start) and claim.verdict != verdicts.NOT_COUNTED]
    return [(printed, median(ours)) for claim in counted for printed, ours in claim.numbers]


def setup_notes(claims, inferred):
    """What the page says of the inferred set-up, beside the stated one."""
    notes, stated = {}, {claim.item: claim for claim in claims}
    for setup, precision, found in (("stated", "float64", claims), ("inferred", "float32", list(inferred.values()))):
        maxima = numbers_of(found, "class maxima, linear")
        notes[f"{precision}_factor"] = max(max(printed / ours, ours / printed) for printed, ours in maxima)
        early = numbers_of(found, ("stepwise ResNet-18, epoch 10:", "stepwise ResNet-18, epoch 50:"))
        notes[f"{setup}_gap"] = max(abs(printed - ours) for printed, ours in early)
    finals = ["random features: train / test, %", "stepwise random features, epoch 250: train / test, %"]
    moves = {(stated[item].verdict, inferred[item].verdict) for item in finals}
    in_stated, in_inferred = missed(claims), missed(inferred.values())
    too_soon = missed(claim for claim in claims if claim.cause is Cause.RESNET_VARIANT)
    new = {claim.item for claim in replication.misses(claims, inferred, None)}
    return notes | {
        "features_reproduced": moves == {(verdicts.IN_KIND, verdicts.REPRODUCED)},
        "resnet_misses_go": len(too_soon) == 2 and not too_soon & in_inferred,
        "inferred_misses": len(in_inferred),
        "new_misses": len(new),
        "stated_has_them": not new & in_stated,
        "missed_in_both": len(in_stated & in_inferred),
        "only_linear_is_missed": all("linear model" in item for item in in_stated & in_inferred),
    }


def missed(claims):
    return {claim.item for claim in claims if claim.verdict in (verdicts.INCONCLUSIVE, verdicts.NOT_REPRODUCED)}


def test_every_setup_is_judged_and_each_of_its_claims_stands_beside_a_stated_one(recorded):
    assert set(replication.INFERRED) == set(records.setup_files())
    assert set(replication.inferred_claims()) < {claim.item for claim in replication.claims(recorded)}


@pytest.mark.parametrize(("lows", "holds"), [([0.9, 0.9, 1.0], True), ([0.9, 0.9, 1.1], False)])
def test_the_linear_model_must_lack_a_diagonal_in_every_seed(recorded, lows, holds):
    changed = replace(recorded["influence"], arrays=recorded["influence"].arrays | {"linear_ratio_low": lows})
    found = {claim.item: claim.verdict for claim in replication.claims(recorded | {"influence": changed})}
    assert found["Figure 4, linear model"] == verdicts.judge_pattern(holds)


def test_the_tally_and_the_notes_on_causes(recorded):
    claims = replication.claims(recorded)
    counts, inferred = replication.tally(claims), replication.inferred_claims()
    table_2 = replication.claims_by_experiment(recorded)["fine_grained"]
    check_claims(
        "replication",
        **dict(zip(("near_points", "far_points"), verdicts.ACCURACY_POINTS, strict=True)),
        **dict(zip(("near", "far"), verdicts.SIZE_FACTORS, strict=True)),
        wide_points=verdicts.WIDE_POINTS,
        worse_on_the_other_axis=worse_on_the_other_axis(),
        **cifar_notes(),
        unseen_figures=sum(claim.item.startswith("Figure") and claim.verdict == verdicts.IN_KIND for claim in claims),
        **setup_notes(claims, inferred),
        sizes_agree={claim.verdict for claim in table_2} <= {verdicts.REPRODUCED, verdicts.IN_KIND},
        counted=sum(counts.values()),
        reproduced=counts[verdicts.REPRODUCED],
        in_kind=counts[verdicts.IN_KIND],
        inconclusive=counts[verdicts.INCONCLUSIVE],
        not_reproduced=counts[verdicts.NOT_REPRODUCED],
        rerun_M_beta=recorded["two_layer"].metrics["rerun_M_beta"],
        **influence_notes(recorded["influence"]),
        **stepwise_notes(recorded["stepwise"]),
        **table_2_notes(recorded["fine_grained"]),
    )
