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
# Every sensitivity in [the influence experiment](influence.ipynb) is an estimate. The worst case $M_\beta$, the worst
# average $B$ and the bounds all inherit its error. The paper's
# appendix does not hold it against retraining. We do, and ask four questions.
#
# 1. How large is the error, as the penalty weakens?
# 2. Do the class-level maps survive true refits?
# 3. Do they survive when the algorithm is the paper's own, Adam stopped early?
# 4. Do sensitivities fall as $1/m$, as the theorem assumes?

# %% tags=["hide-input"]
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
body: Literal["imagenet", "fine_tuned"] | None = None  # the pretrained body; by default imagenet in quick, fine_tuned in paper
body_epochs: Count = 3  # epochs of fine-tuning on the whole training set
penalties: list[Positive] | None = None  # the values of l2 at which to measure the error
sample_per_class: Count | None = None  # training images of each class on which to measure errors and rerun Adam
refit_per_class: Count | None = None  # training images of each class to refit for the maps
sizes_per_class: list[Count] | None = None  # training images of each class, for the trend in m
trend_l2: Positive = 0.1  # a stronger penalty, at which to measure that trend as well
# fmt: on

# %% tags=["hide-input"]
quick = {"models": ["pretrained"], "body": "imagenet", "penalties": [1e-1, 1e-4, 1e-7]}
quick |= {"sample_per_class": 3, "refit_per_class": 10, "sizes_per_class": [12, 25, 50]}
paper = {"models": ["pretrained", "random_features", "linear"], "body": "fine_tuned"}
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
extract, measure = map(
    run.bind, (extract, lesutil.leave_one_out)
)  # on the run's device, with its cache

# %% [markdown]
# ## What influence leaves out
#
# A head with the weights $\theta$ is trained on $m$ examples, and $H$ is the Hessian of its objective. Removing example $i$ takes
# away two things: its gradient, and its share of $H$. Influence accounts only for the first.
#
# Write $J_i$ for the derivative of the example's outputs in the weights. Write $r_i$ and $A_i$ for the first and second
# derivatives of its loss in those outputs. Its gradient is then $J_i^\top r_i/m$, and its share of $H$ is $J_i^\top A_i J_i/m$. A
# **Newton step** accounts for both:
#
# $$
# \theta^{-i} - \theta \approx \frac1m H^{-1} J_i^\top (I - A_i M_i)^{-1} r_i,
# $$
#
# where $M_i = J_i H^{-1} J_i^\top/m$. Influence drops the factor in brackets.
#
# How much does that matter? The largest eigenvalue of $A_i M_i$ is the example's **leverage** $h_i$. It is the largest
# share of the curvature, in any direction, that this one example supplies. The dropped factor is as large as $1/(1 - h_i)$. With
# more weights than examples and a weak penalty, leverage comes close to 1.
#
# We take the trained heads of [the influence experiment](influence.ipynb). **To add a model**, give `head_on` its fixed body and a
# recipe for its head, as the comment shows.

# %%
heads = accuracy.papers_heads(run, source, draw)
# recipe = lesutil.Recipe("adam", 3e-4, 50, 50, l2)
# body = nn.Sequential(nn.AvgPool2d(4), nn.Flatten())
# heads["small images"] = accuracy.head_on(run, body, draw, recipe)

# %% [markdown]
# ## 1. The error, as the penalty weakens
#
# To be fair to the formula, we first move each head to its exact minimiser. Then we measure a random sample of training
# images in three ways: by influence, by a Newton step, and by a true refit. The error is the norm of the differences, over the norm of
# the true changes.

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

# %% [markdown]
# In the figure, the penalty weakens from left to right. The upper panel is the error. The lower one is the largest change, which
# is what $M_\beta$ is made of. See where the estimates leave the true refits.

# %% tags=["hide-input"]
keys, errors = accuracy.keys(run, heads), []
for (title, penalty), values in changes.items():
    found = {
        f"{k}_error": accuracy.relative_error(values[k], values["retrain"])
        for k in ("influence", "newton")
    }
    run.metrics |= {
        f"{keys[title]}_{k}": error for k, error in found.items()
    }  # the weakest penalty comes last, and stays
    largest = {f"{k}_largest": float(each.abs().max()) for k, each in values.items()}
    errors.append({"model": keys[title], "l2": penalty} | found | largest)
run.frame("errors.", pd.DataFrame(errors))
run.figure(
    "errors",
    accuracy.error_figure(run.snapshot()),
    alt=f"The error of influence and of Newton steps on {len(sample)} training images, and the largest change by each method.",
    caption="How far each estimate is from true refits, as the penalty falls. Lower is better.",
)
run.table("errors", accuracy.error_rows(run.snapshot()))

# %% [markdown]
# ## 2. Class maps from true refits
#
# The paper's estimate is taken where Adam stopped. A true refit goes from one exact minimiser to another. So they differ for two
# reasons: the formula, and stopping early. To tell these apart, we also take influence at the minimiser. The linear model,
# whose refits cost most, is left out unless it is the only one.

# %%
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

# %% [markdown]
# Each map is divided by its own mean, which its title gives. Compare the patterns first, and then those means.

# %% tags=["hide-input"]
refits = []
for title, results in compared.items():
    refits += [
        {"model": keys[title], "source": k}
        | accuracy.describe(s.values, heads[title], rows, at_minimiser="Adam" not in k)
        for k, s in results.items()
    ]
    run.array(
        f"{keys[title]}_influence_map",
        results["influence, where Adam stopped"].by_class(),
    )
    run.array(f"{keys[title]}_retrain_map", results["true refits"].by_class())
run.frame("refits.", pd.DataFrame(refits))
run.figure(
    "refits",
    accuracy.refit_maps(run.snapshot()),
    alt="Class-level maps from the influence estimate and from true refits, side by side.",
    caption="Influence beside true refits in this run, each divided by its own mean.",
)
run.table("refits", accuracy.comparison_rows(run.snapshot(), "refits"))


def say_true_over_estimated(experiment):
    for model in accuracy.true_over_estimated(run.snapshot(), experiment).itertuples():
        run.say(f"""
            For the {literal(model.title)}, the true worst case is {number(model.M_beta)} times the estimate where Adam
            stopped, and the true worst average {number(model.B)} times.
        """)


say_true_over_estimated("refits")

# %% [markdown]
# Where only some rows are measured, $M_\beta$ and $B$ are lower estimates. [The influence experiment](influence.ipynb) explains the
# table's last three columns.
#
# ## 3. Running Adam again
#
# The paper's heads never reach the minimiser. The learning algorithm is then Adam's run itself, and the only true
# leave-one-out is to run it again: from the same start, with the same batches, and with one image given no weight.
#
# As a control, we also take away just a hundredth of one image's weight. If training responds smoothly, that does about a
# hundredth as much. If it does far more, the run amplifies any small change, whichever image it comes from.

# %%
removed, nudged = {}, {}
for title, t in heads.items():
    removed[title] = accuracy.rerun_head(t, sample, run.cache).values
    nudged[title] = accuracy.rerun_head(t, sample[::5], run.cache, share=0.01).values

# %% tags=["hide-input"]
reruns, controls = [], []
for title, t in heads.items():
    estimate = measure(
        t.head, t.train, t.test, l2=l2, rows=sample, method="influence"
    ).values
    for label, values in {
        "influence, where Adam stopped": estimate,
        "Adam, run again": removed[title],
    }.items():
        reruns.append(
            {"model": keys[title], "source": label}
            | accuracy.describe(values, t, sample, at_minimiser=False)
        )
    controls.append(
        {
            "model": keys[title],
            "response": float(nudged[title].norm() / removed[title][::5].norm()),
        }
    )
run.frame("reruns.", pd.DataFrame(reruns))
run.frame("controls.", pd.DataFrame(controls))
run.table("reruns", accuracy.comparison_rows(run.snapshot(), "reruns"))
say_true_over_estimated("reruns")
run.table("controls", accuracy.control_rows(run.snapshot()))

# %% [markdown]
# We call a training *chaotic* if a hundredth of an image's weight has over 10% of the full effect. Its reruns then measure the optimiser's instability, more than the image
# that was removed.
#
# ## 4. Does the change fall as 1/m?
#
# Theorem 3.1 takes the change in a loss to be at most $\beta/m$, with a $\beta$ that does not depend on $m$. We test that on random
# features, whose body has seen no data. The training sets are nested, and share one test set. The values are Newton steps, for every
# training image.

# %%
largest = source.draw(max(sizes_per_class), seed, test_per_class=per_class)
sides = [side.examples(run.device) for side in (largest.train, largest.test)]
(features, labels), test = [
    (extract(accuracy.random_body(seed), x), y) for x, y in sides
]
with seeded(seed, "head"):
    head = nn.Linear(features.shape[1], len(source.class_names))


def newton_steps(size, penalty):
    kept = accuracy.first_of_each_class(labels, size)
    return measure(
        head, (features[kept], labels[kept]), test, l2=penalty, method="newton"
    )


# %% [markdown]
# On logarithmic axes, a fall as $1/m$ is a slope of $-1$. Look for lines that run parallel to the dotted one.

# %% tags=["hide-input"]
scaling = []
for penalty in dict.fromkeys([trend_l2, l2]):
    for size in sorted(sizes_per_class):
        change = (s := newton_steps(size, penalty)).values.abs()
        summaries = {
            "mean": change.mean(),
            "B": change.mean(1).max(),
            "M_beta": change.max(),
        }
        summaries["train_accuracy"] = s.facts["train_accuracy"]
        scaling.append(
            {"l2": penalty, "m": len(change)}
            | {k: float(v) for k, v in summaries.items()}
        )
run.frame("scaling.", pd.DataFrame(scaling))
run.figure(
    "scaling",
    accuracy.scaling_figure(run.snapshot()),
    alt="The mean, largest average and largest change in loss against the number of training points, at two penalties.",
    caption="The theory takes a change to fall as $1/m$. Compare each line with that slope.",
)
for penalty, slope in accuracy.scaling_slopes(run.snapshot()).items():
    run.say(f"""
        With the penalty {penalty:g}, the mean change has the slope {slope["mean"]:+.2f}, and the worst case
        {slope["M_beta"]:+.2f}.
    """)

# %% [markdown]
# ## At the paper's scale
#
# The `paper` profile takes all three models, with the body that was trained on CIFAR-10. For two of them it refits every
# training image, and it goes up to four times the paper's $m$. Fine-tuning on another machine gives another body, so the
# pretrained model's numbers may differ from those in the influence experiment's record.
#
# **1. How large is the error?**

# %% tags=["hide-input"]
record = run.paper_record()
run.figure(
    "errors_paper",
    accuracy.error_figure(record),
    alt="The errors of influence and of Newton steps, at the paper's scale.",
    caption="The error of each estimate as the penalty falls, in the recorded run.",
    source=record,
)
run.table("errors_paper", accuracy.error_rows(record))

# %% [markdown]
# At the recorded run's weakest penalty, influence is off by at least 91%<!-- least_influence_error -->, and a Newton step by at most
# 17%<!-- largest_newton_error -->.
#
# **2. Do the maps survive true refits, and how far do the constants move?**

# %% tags=["hide-input"]
run.figure(
    "refits_paper",
    accuracy.refit_maps(record),
    alt="Class-level maps from influence, and from true refits of every training image.",
    caption="Influence beside true refits in the recorded run, each divided by its own mean.",
    source=record,
)
run.table("refits_paper", accuracy.comparison_rows(record, "refits"))

# %% [markdown]
# The pattern survives: in the recorded refits, sensitivity follows resemblance in both models<!-- refits_resemble -->. The sizes do not. For the
# pretrained model, the true worst case is 6.7<!-- refits_pretrained_M_beta --> times the estimate where Adam stopped, and the true worst average
# 5.0<!-- refits_pretrained_B --> times. For the random features they are 14<!-- refits_random_features_M_beta --> and 8.7<!-- refits_random_features_B --> times.
#
# **3. And for the algorithm that the paper ran?**

# %% tags=["hide-input"]
run.table("reruns_paper", accuracy.comparison_rows(record, "reruns"))
run.table("controls_paper", accuracy.control_rows(record))

# %% [markdown]
# In the recorded run, the pretrained and the linear model train smoothly<!-- two_are_smooth -->, and the estimate overstates their changes. The true
# worst case is 0.95<!-- reruns_pretrained_M_beta --> and 0.52<!-- reruns_linear_M_beta --> times the estimate, and the true worst average 0.52<!-- reruns_pretrained_B --> and
# 0.61<!-- reruns_linear_B --> times. The random features' training is chaotic<!-- features_are_chaotic -->. Their true constants are
# 165<!-- reruns_random_features_M_beta --> and 298<!-- reruns_random_features_B --> times the estimate, and their diagonal ratio is only 1.1<!-- chaotic_ratio -->.
#
# **4. Does the change fall as $1/m$?**

# %% tags=["hide-input"]
run.figure(
    "scaling_paper",
    accuracy.scaling_figure(record),
    alt="The change in loss against the number of training points, at the paper's scale.",
    caption="How the changes fall with more training images, in the recorded run.",
    source=record,
)

# %% [markdown]
# With the recorded run's strong penalty, it does. The mean change has the slope −1.00<!-- strong_mean -->, and the worst case −0.90<!-- strong_M_beta -->.
# With the paper's penalty, it does not: the slopes are −0.63<!-- weak_mean --> and −0.10<!-- weak_M_beta -->.
#
# A single slope can hide a bend. With the weaker penalty, the head gets every training image right up to $m$ = 2,000<!-- largest_perfect_fit -->. While it can
# do that, it has enough freedom to fit each image separately. Nothing then forces its effect to shrink as others are added.
#
# ## Recap
#
# - Influence leaves out a factor of up to $1/(1 - h_i)$, so look at the leverage before you trust it.
# - A Newton step keeps that factor, and `check()` measures either estimate against true refits.
# - Refits and reruns are different algorithms, with different constants. A bound speaks only of the one that was measured.
#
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

# %% tags=["remove-input"]
run.finish()
