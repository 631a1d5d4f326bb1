"""What each chapter's fixed sentences say of its committed record. claims.py explains the marks."""

import math

import numpy as np
import pytest
from claims import check_claims

from lesutil.bounds import compare
from lesutil.chapters import accuracy, paper, scaling, stability
from lesutil.chapters.attribution import page as attribution
from lesutil.chapters.certified import page as certified
from lesutil.chapters.fine_grained import page as fine_grained
from lesutil.chapters.influence import page as influence
from lesutil.chapters.stepwise import page as stepwise
from lesutil.chapters.two_layer import bounds, reruns
from lesutil.report import records
from lesutil.results.elasticity import Finding


def resembles(found):
    return found.finding is Finding.FOLLOWS_RESEMBLANCE


def stand_out(found, *pairs):
    return all(set(pair) in map(set, found.pairs) for pair in pairs)


def vehicles_stand_out(found):
    return stand_out(found, ("airplane", "ship"), ("automobile", "truck"))


def in_the_cifar_variant():
    record = records.load("stepwise.cifar")
    table = stepwise.probes(record)
    last, resnet = stepwise.last_probes(table), table[table.model == "resnet"]
    train = resnet.groupby("epoch").train
    gaps = [abs(train.median()[epoch] - paper.STEPWISE_ACCURACY["resnet"][epoch][0]) for epoch in (10, 50)]
    assert table.groupby("model").seed.nunique().to_dict() == {"resnet": 3, "random_features": 3}
    return {
        "cifar_exact_rows": record.metrics["resnet_exact_rows"],
        "cifar_keeps_pace": max(gaps) < 2,
        "cifar_lowest": train.min()[100],
        "cifar_highest": train.max()[100],
        "cifar_agrees": (table.low > 1).all() and (last.low <= last.control).all(),
    }


def test_stepwise():
    record = records.load("stepwise")
    last, signs = stepwise.last_probes(stepwise.probes(record)), stepwise.signs(record)
    columns = {"ratio": "ratio", "control": "control", "above": "probes_above", "probes": "probes"}
    is_level = last.control.between(last.low, last.high)
    alike = [
        effect for name in last.index for pair in last.found[name].pairs for effect in last_effects(record, name, pair)
    ]
    check_claims(
        "stepwise",
        **{f"{model}_{name}": last.loc[model, column] for model in last.index for name, column in columns.items()},
        **in_the_cifar_variant(),
        none_above=(last.low <= last.control).all(),
        resnet_is_below=last.high["resnet"] < last.control["resnet"],
        linear_is_level=is_level["linear"],
        random_features_is_level=is_level["random_features"],
        all_resemble=all(map(resembles, last.found)),
        largest_p=max(found.p_value for found in last.found),
        airplane_ship=all(stand_out(found, ("airplane", "ship")) for found in last.found),
        airplane_harms_ship=all(min(last_effects(record, name, ("airplane", "ship"))) > 0 for name in last.index),
        alike_are_harmed=np.mean(np.array(alike) > 0) > 0.75,
        own_class_helped=100 * signs.own_class_helped,
        other_class_harmed=100 * signs.other_class_harmed,
        preparation_suffices=all(preparation_moves_as_much(record, name) for name in ("linear", "random_features")),
    )


def last_effects(record, model, pair):
    """The mean signed effect of each of two classes on the other, at the last probe."""
    one, other = map(record.arrays["class_names"].index, pair)
    signed = record.floats(f"{model}_signed")[-1]
    return signed[one, other], signed[other, one]


def preparation_moves_as_much(record, model):
    """Whether it moves the first seed's training accuracy as far as that ever is from the paper's."""
    ours = stepwise.probes(record).query(f"seed == 0 and model == '{model}'").set_index("epoch").train
    varied = stepwise.variations(record).query(f"model == '{model}'")
    moved = max(abs(line.train - ours[line.epoch]) for line in varied.itertuples())
    return moved >= max(abs(ours[epoch] - train) for epoch, (train, _) in paper.STEPWISE_ACCURACY[model].items())


def against_refits(record):
    errors = record.frame("errors.")
    weakest = errors[errors.l2 == errors.l2.min()]
    refits = record.frame("refits.").query("source == 'true refits'")
    return {
        "least_influence_error": 100 * weakest.influence_error.min(),
        "largest_newton_error": 100 * weakest.newton_error.max(),
        "refits_resemble": len(refits) == 2 and (refits.is_conclusive & (refits.p_value < 0.05)).all(),
    }


def in_other_setups(record):
    """What the influence chapter says of its records in float32, and with the CIFAR variant."""

    def seeds(source, model):
        return influence.by_seed(source).query(f"model == '{model}'").set_index("seed")

    float32, cifar = records.load("influence.float32"), records.load("influence.cifar")
    exact, rounded = seeds(record, "linear"), seeds(float32, "linear")
    usual, variant, variant_rounded = (seeds(each, "random_features") for each in (record, cifar, float32))
    accuracies, printed = ["train_accuracy", "test_accuracy"], paper.INFLUENCE_ACCURACY["random_features"]
    assert len(rounded) == len(variant) == 3 and exact[accuracies].equals(rounded[accuracies])
    usual_gap, variant_gap = ((each[accuracies].median() - printed).abs() for each in (usual, variant))
    is_swamped = (rounded.ratio < 1.5) & ~rounded.found.map(resembles) & (rounded["max"] > exact["max"])
    from_scratch = records.load("influence.from_scratch")
    fine_tuned, scratch = (seeds(each, "pretrained") for each in (record, from_scratch))
    return {
        "scratch_epochs": from_scratch.parameters["scratch_epochs"],
        "bodies_agree": ((fine_tuned.test_accuracy - scratch.test_accuracy).abs() < 1).all(),
        "scratch_resembles": all(map(resembles, [*fine_tuned.found, *scratch.found])),
        "float32_ratio": rounded.ratio[0],
        "rounding_swamps": is_swamped.all(),
        "cifar_is_nearer": (variant_gap < usual_gap).all(),
        "cifar_agrees": variant.ratio.between(usual.ratio, 9).all() and all(map(resembles, variant.found)),
        "features_survive": bool((variant_rounded.ratio / variant.ratio - 1).abs().max() < 0.01),
    }


def test_influence():
    record, refitted = records.load("influence"), records.load("accuracy")
    models = influence.elasticities(influence.by_seed(record))
    helps = np.array([record.floats(f"{name}_signed") < 0 for name in paper.INFLUENCE_ACCURACY])
    own = np.eye(helps.shape[1], dtype=bool)
    estimated = refitted.frame("reruns.").groupby("model").first()
    gains = estimated.M_beta / estimated.B
    check_claims(
        "influence",
        **against_refits(refitted),
        **in_other_setups(record),
        **{f"{model}_gain": gain for model, gain in gains.items()},
        pretrained_leads=gains.idxmax() == "pretrained",
        compared_rows=estimated.rows.min(),
        own_helps_others_harm=helps[:, own].mean(1).min() > 0.5 > helps[:, ~own].mean(1).max(),
        labels_suffice=all(found.ratio.low <= found.ratio.labels_alone for found in models.values()),
        linear_is_largest=max(models, key=lambda title: models[title].ratio) == "linear model",
        linear_ratio=float(models["linear model"].ratio),
        all_resemble=len(models) == 3 and all(map(resembles, models.values())),
        vehicles_stand_out=all(map(vehicles_stand_out, models.values())),
    )


def benchmarks_of_attribute():
    scores, matrix = attribution.benchmark("scores"), attribution.benchmark("matrix").iloc[0]
    lead = scores.lesutil - scores[list(attribution.PEERS)].max(axis=1)
    time = scores["lesutil seconds"] / scores["kronfluence seconds"]
    convolutional = scores[scores.index.str.contains("CNN")]
    return {
        "wins": (lead > 0).sum(),
        "dropout_is_close": 0 < lead["Fashion-MNIST, CNN with dropout"] < 0.05,
        "small_if_convolutional": len(convolutional) == 2 and (convolutional["size ratio"] > 1.4).all(),
        "within_two": scores["size ratio"].between(0.5, 2).all(),
        "matrix_runs": matrix.runs,
        "matrix_error": 100 * matrix.error,
        "subsets_need": float(matrix["subsets need"]),
        "twice_as_quick": (time < 0.5).all(),
    }


def test_attribution():
    record, names = records.load("attribution"), ("large", "small", "control")
    found = record.metrics
    finding = {name: attribution.elasticity(record, name).finding for name in names}
    assert found["large_test_accuracy"] >= 78 and found["large_m"] == 50_000
    check_claims(
        "attribution",
        **benchmarks_of_attribute(),
        **{f"{name}_ratio": attribution.worst_over_average(record, name) for name in names},
        accuracy=found["large_test_accuracy"],
        tests=len(record.frame("removal")),
        all_clear=all(record.arrays[f"{name}_is_clear"] for name in names),
        is_a_resnet=(record.parameters["network"], record.parameters["resnet"]) == ("resnet18", "torchvision"),
        best_agreement=max(found[f"{name}_agreement"] for name in names),
        slopes_are_small=all(found[f"{name}_slope"] < 0.1 for name in names),
        removed=found["removed_rows"],
        true_rise=found["chosen_true_rise"],
        rise_error=found["chosen_rise_error"],
        predicted_rise=found["chosen_predicted_rise"],
        other_rise=found["other_true_rise"],
        other_error=found["other_rise_error"],
        large_nearness=found["large_nearness"],
        control_nearness=found["control_nearness"],
        large_gap=found["large_D"] / found["large_m"],
        small_resembles=finding["small"] is Finding.FOLLOWS_RESEMBLANCE,
        control_does_not=finding["control"] is Finding.NO_SIGN,
        large_has_no_verdict=finding["large"] is Finding.NEEDS_A_SECOND_TRAINING,
        share_of_few=found["large_share_of_few"],
        small_share=found["small_share_of_few"],
        control_share=found["control_share_of_few"],
        small_nearness=found["small_nearness"],
        chosen=record.frame("removal").is_chosen.sum(),
        median_rise=record.frame("removal").query("is_chosen").true.median(),
        prediction_fits=abs(found["chosen_true_rise"] - found["chosen_predicted_rise"])
        < 2 * found["chosen_rise_error"],
    )


def test_fine_grained():
    table = fine_grained.by_composition(records.load("fine_grained"))
    signed, absolute = fine_grained.tally(table, "signed"), fine_grained.tally(table, "absolute")
    first = table.query("estimate == 'influence' and seed == 0 and kind == 'absolute'")
    sizes, printed = first[["between", "within"]], first[["paper_between", "paper_within"]]
    assert len(first) == len(paper.TABLE_2)
    every_seed = table.query("estimate == 'influence'")
    newton = table.query("estimate == 'Newton' and kind == 'absolute' and l2 == 1e-7")
    excess = 100 * first.difference / first.between
    lines, scale = every_seed.query("seed == 0"), first.set_index("place")
    papers = lines.sign * (lines.paper_within - lines.paper_between) / lines.place.map(scale.paper_between)
    is_inside = (papers * lines.place.map(scale.between)).between(lines.difference_low, lines.difference_high)
    check_claims(
        "fine_grained",
        outside_interval=(~is_inside).sum(),
        in_direction=(every_seed.sign * every_seed.difference > 0).sum(),
        estimates=len(every_seed),
        least_excess=excess.min(),
        most_excess=excess.max(),
        by_newton=(newton.stronger == "within").sum(),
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
    weak = record.frame("scaling.").query("l2 == 1e-7")
    fitting = weak.query("train_accuracy == 1")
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
        **against_refits(record),
        rises_while_fitting=fitting.M_beta.is_monotonic_increasing
        and fitting["mean"].max() < 2 * fitting["mean"].min(),
        drops_after=all(weak[key].iloc[-1] < fitting[key].min() for key in ("mean", "M_beta")),
        chaos_has_no_pattern=reruns.p_value["random_features"] > 0.05,
        two_are_smooth=response[["pretrained", "linear"]].max() < 0.1,
        features_are_chaotic=response["random_features"] > 0.1,
        chaotic_ratio=reruns.ratio["random_features"],
        strong_mean=slopes[0.1]["mean"],
        strong_M_beta=slopes[0.1]["M_beta"],
        largest_perfect_fit=fitting.m.max(),
        smallest_m=fitting.m.min(),
    )


def test_stability():
    record = records.load("stability")
    assert record.parameters["rows"] >= 300 and record.parameters["seeds"] >= 3
    networks, control = stability.networks(record), "MLP with shuffled labels"
    real, cnn = networks[~networks.is_control], networks.loc["CNN"]
    estimates = stability.scores(record).query("source != 'a rerun in another order'")
    best = estimates.sort_values("correlation").groupby("network").last()
    errors = 100 * estimates.groupby("network").error.min()
    ordinary, its_control = networks.loc[stability.ORDINARY], networks.loc[f"{stability.ORDINARY} with shuffled labels"]
    linear = influence.elasticities(influence.by_seed(records.load("influence")))["linear model"]
    check_claims(
        "stability",
        cnn_has_no_control="CNN with shuffled labels" not in networks.index,
        control_share=100 * its_control.runs / ordinary.runs,
        ordinary_control_is_undecided=not its_control.least_ratio >= 2 and math.isinf(its_control.M_beta_high),
        D_is_above_B=(real.D_low > 2 * real.B_high).all(),
        least_gap=(real.D / real.m).min(),
        largest_gap=(real.D / real.m).max(),
        control_halves=networks.alone[control].resemblance,
        linear_resembles=resembles(linear),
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


def test_two_layer():
    record = records.load("two_layer")
    found, m = record.metrics, record.parameters["m"]
    seeds, times = reruns.by_seed(record), reruns.time_summary(record)
    correlations = seeds.groupby("source").correlation.median()
    squared, clipped = bounds.by_source(record), bounds.by_size(record, "clipped")
    assert (clipped.rows == clipped.index).all()
    clipped, gaps = clipped.loc[m], bounds.true_gaps(record)[m]
    check_claims(
        "two_layer",
        **{name: record.parameters[name] for name in ("likely_rows", "random_rows")},
        seeds=seeds.seed.nunique(),
        near_the_paper=all(0.75 < found[name] / paper.TWO_LAYER[name] < 1.25 for name in ("M_beta", "B")),
        estimated_ratio=found["M_beta_over_B"],
        rerun_ratio=found["rerun_M_beta_over_B"],
        **{f"overstated_{name}": np.median(reruns.overstated(seeds, name)) for name in ("M_beta", "B")},
        papers_correlation=correlations[reruns.PAPER],
        damped_correlation=correlations[reruns.DAMPED],
        times=len(times),
        first_time=times.index[0],
        last_time=times.index[-1],
        B_rises=times.B.is_monotonic_increasing,
        first_B=times.B.iloc[0],
        last_B=times.B.iloc[-1],
        first_overstated=times.overstated.iloc[0],
        last_overstated=times.overstated.iloc[-1],
        damping_wins=(times.best == reruns.DAMPED).sum(),
        more_damping_wins_last=times.best.iloc[-1] == "damped by 10/T",
        squared_is_useless=squared[["theorem_3", "theorem_3_1", "uniform_stability"]].min(axis=None) > 1,
        squared_bound=squared.theorem_3.min(),
        squared_floor=compare(m=m, M_l=found["M_l"], M_beta=0, B=0)["theorem_3"].value,
        every_row=clipped.rows,
        **{f"clipped_{name}": clipped[name] for name in ("M_beta", "B", "D")},
        bound=clipped.theorem_3,
        worst_case_bound=clipped.theorem_3_worst_case,
        gain=clipped.theorem_3_worst_case / clipped.theorem_3,
        theorem_3_1=clipped.theorem_3_1,
        theorem_3_1_fails=not clipped.theorem_3_1_applies,
        uniform_stability=clipped.uniform_stability,
        training_sets=len(gaps),
        largest_gap=gaps.max(),
    )


def rate_of_theorem_3(M_beta_slope, B_slope):
    """The bound's slope at very large m, if the constants are powers of m, and D grows as B does."""
    first, second = (
        compare(m=m, M_l=1, M_beta=m**M_beta_slope, B=m**B_slope, D=m**B_slope)["theorem_3"].value
        for m in (10**17, 10**18)
    )
    return math.log10(second / first)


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
    by_epochs, by_steps = (scaling.sweeps_of(record)[f"m at fixed {held}"] for held in ("epochs", "steps"))
    worst_at_fixed_steps = scaling.slope(by_steps, "M_beta")
    tables = [scaling.with_bounds(record, sweep) for sweep in scaling.sweeps_of(record, "m").values()]
    check_claims(
        "scaling",
        **slopes,
        **{f"epochs_{name}_first": medians[name].iloc[0] for name in constants},
        **{f"epochs_{name}_last": medians[name].iloc[-1] for name in constants},
        **{name: given[name] for name in ("m", "hidden", "epochs", "seeds", "likely_rows")},
        smallest_m=min(given["sizes"]),
        largest_m=max(given["sizes"]),
        fails_at_fixed_epochs=all(scaling.slope(by_epochs, name).low > 0.1 for name in constants),
        holds_at_fixed_steps=scaling.slope(by_steps, "B").high < 0.1
        and worst_at_fixed_steps.low < 0.1 < worst_at_fixed_steps.high,
        ratio_grows=scaling.slope(by_epochs, "ratio").low > 0,
        mean_is_nearly_level=all(abs(scaling.slope(sweep, "mean").value) < 0.1 for sweep in (by_epochs, by_steps)),
        elastic_rate=rate_of_theorem_3(slopes["epochs_M_beta_slope"], slopes["epochs_B_slope"]),
        worst_case_rate=rate_of_theorem_3(slopes["epochs_M_beta_slope"], slopes["epochs_M_beta_slope"]),
        theorem_3_wins=all(
            table.eval("theorem_3 < theorem_3_1 and theorem_3 < uniform_stability").all() for table in tables
        ),
        never_useful=all(table.theorem_3.min() > 1 for table in tables),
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
    stopping = records.calibration("ordinary").set_index(["problem", "constant"]).loc["early stopping", "B"]
    check_claims("noise", **claims, stopping_has_five_runs=stopping.budget == 5, stopping_low=stopping.low)


def test_gap():
    study = records.calibration("gap").set_index("problem")
    check_claims(
        "gap",
        forest_ratio=study.ratio["forest"],
        forest_covered=100 * study.covered["forest"],
        forest_is_least=study.covered.idxmin() == "forest",
    )
