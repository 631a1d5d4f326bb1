# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # How good is the influence estimate?
#
# Every sensitivity in [the influence experiment](influence.ipynb) is an estimate, which the paper's appendix does not compare with training again. We do. Can the estimate's patterns be
# trusted, and can its sizes?

# %% tags=["hide-input"]
import lesutil.passive_threads

from typing import Literal

import pandas as pd
from torch import nn

import lesutil
from lesutil.chapters import accuracy
from lesutil.notebook import (
    Count,
    Index,
    Positive,
    Profile,
    extract,
    literal,
    number,
    seeded,
    start,
)

# %% tags=["parameters", "hide-input"]
# fmt: off
profile: Profile = "quick"  # quick or paper
seed: Index = 0  # draws the images, the random body, the first weights and the batches
device: str = "auto"  # auto, cpu, cuda or cuda:N
data: str | None = None  # cifar10, digits or a path; by default LESUTIL_DATA
l2: Positive = 1e-7  # the penalty's weight in the paper's models
per_class: Count = 100  # images of each class, for training and for test
models: list[Literal["pretrained", "random_features", "linear"]] | None = None  # by default the first in quick, all in paper
resnet: Literal["torchvision", "cifar"] = "torchvision"  # which ResNet-18 gives the random features, and is trained from scratch
body: Literal["imagenet", "fine_tuned", "from_scratch"] | None = None  # the pretrained body; by default imagenet in quick, fine_tuned in paper, and from_scratch in paper with the cifar ResNet on a GPU
body_epochs: Count = 3  # epochs of fine-tuning on the whole training set
scratch_epochs: Count = 30  # epochs of training from scratch on it
penalties: list[Positive] | None = None  # the values of l2 at which to measure the error
sample_per_class: Count | None = None  # training images of each class on which to measure errors and rerun Adam
refit_per_class: Count | None = None  # training images of each class to refit for the maps
sizes_per_class: list[Count] | None = None  # training images of each class, for the trend in m
trend_l2: Positive = 0.1  # a stronger penalty, at which to measure that trend as well
# fmt: on

# %% tags=["hide-input"]
quick = {"models": ["pretrained"], "penalties": [1e-1, 1e-4, 1e-7]}
quick |= {"sample_per_class": 3, "refit_per_class": 10, "sizes_per_class": [12, 25, 50]}
paper = {"models": ["pretrained", "random_features", "linear"]}
paper |= {"penalties": [1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-7]}
paper |= {
    "sample_per_class": 5,
    "refit_per_class": 100,
    "sizes_per_class": [25, 50, 100, 200, 400],
}
run = start("accuracy", globals(), quick=quick, paper=paper)
source = run.images()
accuracy.require_sizes(run, source)
draw = source.draw(per_class, seed)
run.array("class_names", source.class_names)
# From here on, these use the run's device and its cache.
extract, measure = map(run.bind, (extract, lesutil.leave_one_out))

# %% [markdown]
# ## What influence leaves out
#
# A linear head with the weights $\theta$ is trained on $m$ examples, and $H$ is the Hessian of its objective. Removing example $i$ takes away two things: its gradient, and its
# share of $H$. [Influence](../book/glossary.md#influence) accounts only for the first.
#
# Write $J_i$ for the derivative of the example's outputs in the weights. Write $r_i$ and $A_i$ for the first and second derivatives of its loss in those outputs. A
# [Newton step](../book/glossary.md#newton-step) accounts for both:
#
# $$
# \theta^{-i} - \theta \approx \frac1m H^{-1} J_i^\top (I - A_i M_i)^{-1} r_i,
# $$
#
# where $M_i = J_i H^{-1} J_i^\top/m$. Influence drops the factor in brackets. The largest eigenvalue of $A_i M_i$ is the example's [leverage](../book/glossary.md#leverage) $h_i$, so the dropped factor
# is as large as $1/(1 - h_i)$. With more weights than examples and a weak penalty, the leverage can come close to 1.
#
# ## The error, as the penalty weakens
#
# We take the trained heads of the influence experiment, and move each to its exact minimiser, as the formula assumes. Then we measure a sample of training images by influence,
# by a Newton step, and by a true [refit](../book/glossary.md#refit). The error is the norm of an estimate's differences from the refits, as a share of the refits' norm.

# %%
heads = accuracy.papers_heads(run, source, draw)
# To add a model, give `head_on` its fixed body and a recipe for its head:
# recipe = lesutil.Recipe("adam", 3e-4, 50, 50, l2)
# body = nn.Sequential(nn.AvgPool2d(4), nn.Flatten())
# heads["small images"] = accuracy.head_on(run, body, draw, recipe)

# %%
sample = accuracy.first_of_each_class(draw.train.labels, sample_per_class)
changes = {}
for title, t in heads.items():
    head = t.head
    for penalty in sorted(penalties, reverse=True):
        head = accuracy.finished_head(head, t.train, penalty, run.cache)
        changes[title, penalty] = {
            way: measure(
                head, t.train, t.test, l2=penalty, method=way, rows=sample
            ).values
            for way in ("influence", "newton", "retrain")
        }

# %% tags=["hide-input"]
keys, errors = accuracy.keys(run, heads), []
for (title, penalty), values in changes.items():
    line = {"model": keys[title], "l2": penalty}
    for way in ("influence", "newton"):
        line[f"{way}_error"] = accuracy.relative_error(values[way], values["retrain"])
        if penalty == min(penalties):
            run.metric(f"{keys[title]}_{way}_error", line[f"{way}_error"])
    for way, each in values.items():
        line[f"{way}_largest"] = float(each.abs().max())
    errors.append(line)
run.frame("errors.", pd.DataFrame(errors))


# %% tags=["remove-input"]
def show_errors(source):
    run.figure(
        "errors",
        accuracy.error_figure(source),
        alt="The error of influence and of Newton steps, and the largest change by each method, against the penalty.",
        caption="The penalty weakens from left to right. The upper panels give the error, and the lower ones the largest change in loss.",
        source=source,
    )
    run.table("errors", accuracy.error_rows(source), source=source, shown=False)


# %% tags=["remove-input", "recorded"]
record = run.paper_record()
show_errors(record)

# %% [markdown] tags=["recorded"]
# At the weakest penalty, which is the paper's, influence is off by at least 91%<!-- least_influence_error -->, and a Newton step by at most 17%<!-- largest_newton_error -->.

# %% tags=["remove-input", "this-run"]
show_errors(run.snapshot())

# %% [markdown]
# ## Three further checks
#
# Each check opens from its title.

# %% [markdown] tags=["aside"]
# ### Do the class maps survive true refits?
#
# The paper's estimate is taken where Adam stopped. A true refit goes from one exact minimiser to another. So they differ for two reasons: the formula, and stopping early. To
# tell these apart, we also take influence at the minimiser. The linear model, whose refits cost most, is left out unless it is the only one.

# %% tags=["aside"]
rows = accuracy.first_of_each_class(draw.train.labels, refit_per_class)
compared = {}
for title in [title for title in heads if title != "linear model"] or list(heads):
    t = heads[title]
    best = accuracy.finished_head(t.head, t.train, l2, run.cache)
    sides = t.train, t.test
    by_influence = {"l2": l2, "rows": rows, "method": "influence"}
    compared[title] = {
        "influence, where Adam stopped": measure(t.head, *sides, **by_influence),
        "influence, at the minimiser": measure(best, *sides, **by_influence),
        "true refits": measure(best, *sides, l2=l2, rows=rows, method="retrain"),
    }

# %% tags=["hide-input", "aside"]
refits = []
for title, results in compared.items():
    for label, result in results.items():
        is_exact = "Adam" not in label
        found = accuracy.describe(
            result.values, heads[title], rows, at_minimiser=is_exact
        )
        refits.append({"model": keys[title], "source": label, **found})
    estimated = results["influence, where Adam stopped"]
    run.array(f"{keys[title]}_influence_map", estimated.by_class())
    run.array(f"{keys[title]}_retrain_map", results["true refits"].by_class())
run.frame("refits.", pd.DataFrame(refits))

# %% [markdown] tags=["aside"]
# Each map is divided by its own mean, which its title gives. Compare the patterns first, and then those means. In the table, $M_\beta$ is the [worst case](../book/glossary.md#worst-case) and $B$ the
# [worst average](../book/glossary.md#worst-average); where only some rows are measured, both are lower estimates. [The influence experiment](influence.ipynb) explains the last three columns. A minimiser does not depend on the
# first weights or the batches, so there one training is enough for a verdict on resemblance.


# %% tags=["remove-input", "aside"]
def show_refits(source):
    run.figure(
        "refits",
        accuracy.refit_maps(source),
        alt="Class-level maps from the influence estimate and from true refits, side by side.",
        caption="Influence where Adam stopped, beside true refits, each divided by its own mean.",
        source=source,
    )
    run.table("refits", accuracy.comparison_rows(source, "refits"), source=source)


def say_true_over_estimated(experiment):
    for model in accuracy.true_over_estimated(run.snapshot(), experiment).itertuples():
        run.say(f"""
            For the {literal(model.title)}, the true worst case is {number(model.M_beta)} times the estimate where Adam
            stopped, and the true worst average {number(model.B)} times.
        """)


# %% tags=["remove-input", "aside", "recorded"]
show_refits(record)

# %% [markdown] tags=["aside", "recorded"]
# The recorded run refits every training image. For the pretrained model, the true worst case is 6.7<!-- refits_pretrained_M_beta --> times the estimate where Adam stopped, and the true
# worst average 5.0<!-- refits_pretrained_B --> times. For the random features they are 14<!-- refits_random_features_M_beta --> and 8.7<!-- refits_random_features_B --> times. Fine-tuning on another machine gives
# another body, so the pretrained model's numbers may differ from those in the influence experiment's record.

# %% tags=["remove-input", "aside", "this-run"]
show_refits(run.snapshot())
say_true_over_estimated("refits")

# %% [markdown] tags=["aside"]
# ### What happens if Adam runs again?
#
# With the paper's recipes, our heads never reach the minimiser. The learning algorithm is then Adam's run itself, and the only true way to leave an image out is to run it again: from the same
# start, with the same batches, and with that image given no weight.
#
# As a control, we also take away just a hundredth of one image's weight. If training responds smoothly, that has about a hundredth of the effect. We call a training *chaotic* if
# it has over a tenth. Its reruns then measure the optimiser's instability, more than the image that was removed.

# %% tags=["aside"]
removed, nudged = {}, {}
for title, t in heads.items():
    removed[title] = accuracy.rerun_head(t, sample, run.cache).values
    nudged[title] = accuracy.rerun_head(t, sample[::5], run.cache, share=0.01).values

# %% tags=["hide-input", "aside"]
reruns, controls = [], []
for title, t in heads.items():
    estimate = measure(t.head, t.train, t.test, l2=l2, rows=sample, method="influence")
    for label, values in {
        "influence, where Adam stopped": estimate.values,
        "Adam, run again": removed[title],
    }.items():
        found = accuracy.describe(values, t, sample, at_minimiser=False)
        reruns.append({"model": keys[title], "source": label, **found})
    response = float(nudged[title].norm() / removed[title][::5].norm())
    controls.append({"model": keys[title], "response": response})
run.frame("reruns.", pd.DataFrame(reruns))
run.frame("controls.", pd.DataFrame(controls))


# %% tags=["remove-input", "aside"]
def show_reruns(source):
    run.table("reruns", accuracy.comparison_rows(source, "reruns"), source=source)
    run.table("controls", accuracy.control_rows(source), source=source)


# %% tags=["remove-input", "aside", "recorded"]
show_reruns(record)

# %% [markdown] tags=["aside", "recorded"]
# In the recorded run, the pretrained and the linear model train smoothly<!-- two_are_smooth -->, and the estimate overstates their constants. Over the sampled images, the true worst case is
# 0.95<!-- reruns_pretrained_M_beta --> and 0.52<!-- reruns_linear_M_beta --> times the estimate, and the true worst average 0.52<!-- reruns_pretrained_B --> and 0.61<!-- reruns_linear_B --> times. The random features'
# training is chaotic<!-- features_are_chaotic -->. So running it again gives constants that say little about any one image. They are 165<!-- reruns_random_features_M_beta --> and 298<!-- reruns_random_features_B --> times the estimate, and their diagonal ratio is only
# 1.1<!-- chaotic_ratio -->.

# %% tags=["remove-input", "aside", "this-run"]
show_reruns(run.snapshot())
say_true_over_estimated("reruns")

# %% [markdown] tags=["aside"]
# ### Does the change fall as 1/m?
#
# Theorem 3.1 takes the change in a loss to be at most $\beta/m$, with a $\beta$ that does not depend on $m$. We test that on random features, whose body has seen no data. The training
# sets are nested, and share one test set. The values are Newton steps, for every training image.

# %% tags=["aside"]
largest = source.draw(max(sizes_per_class), seed, test_per_class=per_class)
sides = [side.examples(run.device) for side in (largest.train, largest.test)]
(features, labels), test = [
    (extract(accuracy.random_body(seed, resnet), x), y) for x, y in sides
]
with seeded(seed, "head"):
    head = nn.Linear(features.shape[1], len(source.class_names))


def newton_steps(size, penalty):
    kept = accuracy.first_of_each_class(labels, size)
    return measure(
        head, (features[kept], labels[kept]), test, l2=penalty, method="newton"
    )


# %% tags=["hide-input", "aside"]
scaling = []
for penalty in dict.fromkeys([trend_l2, l2]):
    for size in sorted(sizes_per_class):
        result = newton_steps(size, penalty)
        change = result.values.abs()
        line = {"l2": penalty, "m": len(change), "mean": float(change.mean())}
        line |= {"B": float(change.mean(1).max()), "M_beta": float(change.max())}
        scaling.append(line | {"train_accuracy": result.facts["train_accuracy"]})
run.frame("scaling.", pd.DataFrame(scaling))


# %% tags=["remove-input", "aside"]
def show_scaling(source):
    run.figure(
        "scaling",
        accuracy.scaling_figure(source),
        alt="The mean, largest average and largest change in loss against the number of training points, at two penalties.",
        caption="A fall as $1/m$ is a slope of $-1$. Look for lines that run parallel to the dotted one.",
        source=source,
    )


# %% tags=["remove-input", "aside", "recorded"]
show_scaling(record)

# %% [markdown] tags=["aside", "recorded"]
# With the strong penalty, the mean change has the slope −1.00<!-- strong_mean -->, and the worst case −0.90<!-- strong_M_beta -->. With the paper's penalty, neither follows a power of $m$. That head gets
# every training image right up to $m$ = 2,000<!-- largest_perfect_fit -->. Until then the mean stays within a factor of two and the worst case rises<!-- rises_while_fitting -->, and after that both drop<!-- drops_after -->. A head that fits every image may have room to bend to each one, so that
# an image's effect need not shrink as others are added.

# %% tags=["remove-input", "aside", "this-run"]
show_scaling(run.snapshot())

# %% [markdown]
# ## Exercises
#
# Both take ten training images of each class, their random features, and a penalty of $10^{-3}$.
#
# **1. Fewer features.** Keep only three of the 512 features. Will influence come nearer to a true refit?

# %% tags=["hide-cell"]
kept = accuracy.first_of_each_class(labels, 10)


def influence_error(rows, width=512):
    sides = (
        (features[rows, :width], labels[rows]),
        (test[0][:100, :width], test[1][:100]),
    )
    with seeded(seed, "head"):
        head = accuracy.finished_head(
            nn.Linear(width, len(source.class_names)), sides[0], 1e-3
        )
    checked = range(0, len(kept), 10)
    both = (
        measure(head, *sides, l2=1e-3, method=way, rows=checked).values
        for way in ("influence", "retrain")
    )
    return accuracy.relative_error(*both)


whole = influence_error(kept)
run.say(
    f"The error goes from {whole:.0%} to {influence_error(kept, 3):.0%}. With few weights, images share their directions, which tends to lower the leverage."
)

# %% [markdown]
# **2. Copies.** Keep all the features, but put three copies of each image in the training set, and remove one copy. What is the
# most that its leverage can be, and what will the error do?

# %% tags=["hide-cell"]
run.say(
    f"Three copies share their curvature, so at most 1/3. The error goes from {whole:.0%} to {influence_error(kept.repeat(3)):.0%}."
)

# %% [markdown]
# ## So, can it be trusted?

# %% [markdown] tags=["recorded"]
# Its patterns mostly can: by true refits, sensitivity still follows [resemblance](../book/glossary.md#resemblance) in both models that we refitted in full<!-- refits_resemble -->. Its sizes cannot. The worst case by refits is up to
# 14<!-- refits_random_features_M_beta --> times the estimate where Adam stopped. By running Adam again, for the recorded run's sample of images, it is 0.52<!-- reruns_linear_M_beta --> to 0.95<!-- reruns_pretrained_M_beta --> times that estimate where training is smooth. The random
# features' training is chaotic, and its reruns are far larger. On that sample they show no resemblance<!-- chaos_has_no_pattern -->, but nor does the estimate. Refits and reruns are
# different algorithms, and a bound speaks only of the one that was measured. And at the paper's weak penalty, the random features' worst change rises from $m$ = 250<!-- smallest_m -->
# for as long as the head fits every image<!-- rises_while_fitting -->, although the theorem assumes that it falls as $1/m$.

# %% tags=["remove-input", "this-run"]
for title, key in keys.items():
    run.say(f"""
        In this run, for the {literal(title)} at a penalty of {min(penalties):g}, influence is off by {run.metrics[f"{key}_influence_error"]:.0%} against true refits, and a Newton
        step by {run.metrics[f"{key}_newton_error"]:.0%}.
    """)

# %% tags=["remove-input"]
run.finish()
