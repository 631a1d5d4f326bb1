"""What each chapter's fixed sentences say of its committed record. claims.py explains the marks."""

import math

import numpy as np
import pytest
from claims import check_claims

from lesutil.chapters import accuracy, paper, scaling, stability
from lesutil.chapters.certified import page as certified
from lesutil.chapters.fine_grained import page as fine_grained
from lesutil.chapters.influence import page as influence
from lesutil.chapters.stepwise import page as stepwise
from lesutil.report import records


def resembles(found):
    return found.verdict == "follows resemblance"


def stand_out(found, *pairs):
    return all(set(pair) in map(set, found.pairs) for pair in pairs)


def vehicles_stand_out(found):
    return stand_out(found, ("airplane", "ship"), ("automobile", "truck"))


def test_stepwise():
    record = records.load("stepwise")
    last, signs = stepwise.last_probes(stepwise.probes(record)), stepwise.signs(record)
    columns = {"ratio": "ratio", "control": "control", "above": "probes_above", "probes": "probes"}
    is_level = last.control.between(last.low, last.high)
    check_claims(
        "stepwise",
        **{f"{model}_{name}": last.loc[model, column] for model in last.index for name, column in columns.items()},
        none_above=(last.low <= last.control).all(),
        resnet_is_below=last.high["resnet"] < last.control["resnet"],
        linear_is_level=is_level["linear"],
        random_features_is_level=is_level["random_features"],
        all_resemble=all(map(resembles, last.found)),
        largest_p=max(found.p_value for found in last.found),
        airplane_ship=all(stand_out(found, ("airplane", "ship")) for found in last.found),
        own_class_helped=100 * signs.own_class_helped,
        other_class_harmed=100 * signs.other_class_harmed,
    )


def test_influence():
    models = influence.elasticities(influence.by_seed(records.load("influence")))
    check_claims(
        "influence",
        labels_suffice=all(found.ratio.low <= found.ratio.labels_alone for found in models.values()),
        linear_is_largest=max(models, key=lambda title: models[title].ratio) == "linear model",
        linear_ratio=float(models["linear model"].ratio),
        all_resemble=len(models) == 3 and all(map(resembles, models.values())),
        vehicles_stand_out=all(map(vehicles_stand_out, models.values())),
    )


def test_fine_grained():
    table = fine_grained.by_composition(records.load("fine_grained"))
    signed, absolute = fine_grained.tally(table, "signed"), fine_grained.tally(table, "absolute")
    first = table.query("estimate == 'influence' and seed == 0 and kind == 'absolute'")
    sizes, printed = first[["between", "within"]], first[["paper_between", "paper_within"]]
    assert len(first) == len(paper.TABLE_2)
    check_claims(
        "fine_grained",
        signed_stronger=signed.stronger_within,
        signed_beyond_noise=signed.beyond_noise,
        absolute_stronger=absolute.stronger_within,
        absolute_beyond_noise=absolute.beyond_noise,
        smallest=sizes.min(axis=None),
        largest=sizes.max(axis=None),
        papers_smallest=printed.min(axis=None),
        papers_largest=printed.max(axis=None),
        smallest_times_m=sizes.mul(first.m, axis=0).min(axis=None),
        largest_times_m=sizes.mul(first.m, axis=0).max(axis=None),
    )


def test_accuracy():
    record = records.load("accuracy")
    errors, sizes = record.frame("errors."), record.frame("scaling.")
    weakest = errors[errors.l2 == errors.l2.min()]
    refits = record.frame("refits.").query("source == 'true refits'")
    reruns = record.frame("reruns.").groupby("model").last()
    response = record.frame("controls.").set_index("model").response
    slopes = accuracy.scaling_slopes(record)
    ratios = {
        f"{experiment}_{model}_{constant}": line[constant]
        for experiment in ("refits", "reruns")
        for model, line in accuracy.true_over_estimated(record, experiment).iterrows()
        for constant in ("M_beta", "B")
    }
    check_claims(
        "accuracy",
        **ratios,
        least_influence_error=100 * weakest.influence_error.min(),
        largest_newton_error=100 * weakest.newton_error.max(),
        refits_resemble=len(refits) == 2 and (refits.is_conclusive & (refits.p_value < 0.05)).all(),
        two_are_smooth=response[["pretrained", "linear"]].max() < 0.1,
        features_are_chaotic=response["random_features"] > 0.1,
        chaotic_ratio=reruns.ratio["random_features"],
        strong_mean=slopes[0.1]["mean"],
        strong_M_beta=slopes[0.1]["M_beta"],
        weak_mean=slopes[1e-7]["mean"],
        weak_M_beta=slopes[1e-7]["M_beta"],
        largest_perfect_fit=sizes.query("l2 == 1e-7 and train_accuracy == 1").m.max(),
    )


def test_stability():
    record = records.load("stability")
    assert record.parameters["rows"] >= 300 and record.parameters["seeds"] >= 3
    networks, control = stability.networks(record), "MLP with shuffled labels"
    real, cnn = networks[~networks.is_control], networks.loc["CNN"]
    estimates = stability.scores(record).query("source != 'a rerun in another order'")
    best = estimates.sort_values("correlation").groupby("network").last()
    errors = 100 * estimates.groupby("network").error.min()
    check_claims(
        "stability",
        mlp_ratio=math.floor(real.least_ratio["MLP"]),
        ordinary_ratio=math.floor(real.least_ratio[stability.ORDINARY]),
        control_ratio=math.floor(networks.least_ratio[control]),
        cnn_is_undecided=cnn.least_ratio < 2 and cnn.M_beta_high > 2 * cnn.B_low,
        far_above=(real.least_ratio >= 2).sum(),
        all_resemble=len(real) == 3 and all(map(resembles, real.found)),
        no_control_resembles=all(found.p_value > 0.05 for found in networks.found[networks.is_control]),
        vehicles_stand_out=all(map(vehicles_stand_out, real.found)),
        mlp_diagonal=float(networks.found["MLP"].ratio),
        control_diagonal=float(networks.found[control].ratio),
        newton_is_best=(best.source == "Newton").all(),
        **{f"{network}_error": error for network, error in errors.items()},
        **{f"{network}_correlation": correlation for network, correlation in best.correlation.items()},
    )


def test_scaling():
    record, wider = records.load("scaling"), records.load("two_layer")
    found, given, constants = record.metrics, record.parameters, ("M_beta", "B")
    sweeps = {
        "epochs": "m_at_fixed_epochs",
        "steps": "m_at_fixed_steps",
        "time": "training_time",
        "width": "width_at_a_fixed_rate",
        "rate": "width_rate_in_proportion",
    }
    slopes = {
        f"{short}_{name}_slope": found[f"{key}_slope_{name}"] for short, key in sweeps.items() for name in constants
    }
    medians = scaling.sweeps_of(record)["m at fixed epochs"].groupby("m")[list(constants)].median()
    verdicts = {sweep: rest for sweep, *rest in map(dict.values, scaling.assumption_rows(record))}
    tables = [scaling.with_bounds(record, sweep) for sweep in scaling.sweeps_of(record, "m").values()]
    over_the_gap = np.concatenate([table.theorem_3 / table.gap for table in tables])
    check_claims(
        "scaling",
        **slopes,
        **{f"epochs_{name}_first": medians[name].iloc[0] for name in constants},
        **{f"epochs_{name}_last": medians[name].iloc[-1] for name in constants},
        **{name: given[name] for name in ("m", "hidden", "epochs", "seeds", "likely_rows")},
        smallest_m=min(given["sizes"]),
        largest_m=max(given["sizes"]),
        fails_at_fixed_epochs=verdicts["m at fixed epochs"] == ["fails", "fails"],
        holds_at_fixed_steps=verdicts["m at fixed steps"] == ["is left open", "holds"],
        theorem_3_wins=all(
            table.eval("theorem_3 < theorem_3_1 and theorem_3 < uniform_stability").all() for table in tables
        ),
        nearest=over_the_gap.min(),
        farthest=over_the_gap.max(),
        never_applies=not any(table.applies.any() for table in tables),
        share_of_M_l=math.floor(100 * min(table.share_of_M_l.min() for table in tables)),
        neither_maximum=all(found[f"rows_to_find_{name}"] > given["likely_rows"] for name in constants),
        wider_rows=sum(wider.arrays["rerun_rows"]),
        wider_search_finds_both=all(
            wider.arrays[f"rerun_{name}"][0] == pytest.approx(found[f"every_row_{name}"], rel=1e-4)
            for name in constants
        ),
    )


def test_certified():
    record = records.load("certified")
    tasks = dict(zip(("edges", "two", "ten"), dict(certified.limits_by_task(record)).values(), strict=True))
    maps = dict(zip(tasks, record.floats("beta_maps"), strict=True))
    own = np.eye(len(maps["ten"]), dtype=bool)

    def beats(rival):
        return [task for task, limits in tasks.items() if limits[certified.BEST].value < limits[rival].value]

    check_claims(
        "certified",
        **{f"{task}_best": certified.at_most(limits[certified.BEST].value) for task, limits in tasks.items()},
        **{f"{task}_plain": certified.at_most(limits[certified.WORST_CASE].value) for task, limits in tasks.items()},
        **{f"{task}_diagonal": maps[task][own].mean() / maps[task][~own].mean() for task in ("edges", "ten")},
        elasticity_tightens=beats(certified.WORST_CASE) == list(tasks),
        beats_two_rivals=beats("Rademacher") == beats("PAC-Bayes") == list(tasks),
        beats_occam_once=beats("Occam") == ["ten"],
        held_out_wins=not beats("Held-out fifth"),
    )


def test_noise():
    study, claims = records.calibration("real").set_index(["problem", "constant"]), {}
    for name, problem in {"network": "ReLU network", "forest": "forest"}.items():
        claims[f"{name}_M_beta"] = study.loc[(problem, "M_beta"), "high over low"]
        claims[f"{name}_B"] = study.loc[(problem, "B"), "high over low"]
        claims[f"{name}_error"] = 100 * study.loc[(problem, "B"), "error over equal seeds"]
    check_claims("noise", **claims)
