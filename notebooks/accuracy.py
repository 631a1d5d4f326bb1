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
# Every sensitivity in {doc}`influence` is an estimate, and $M_\beta$, $B$ and the bounds inherit its error. The paper's
# appendix does not hold it against retraining. We do, and ask four questions.
#
# 1. How large is the error, as the penalty weakens?
# 2. Do the class-level maps survive true refits?
# 3. Do they survive when the algorithm is the paper's own, Adam stopped early?
# 4. Do sensitivities fall as $1/m$, as the theorem assumes?

# %% tags=["hide-input"]
import warnings
from functools import partial
from typing import Literal

import lesutil
from lesutil.chapters import accuracy
from lesutil.estimators.last_layer.leave_one_out import finished_head
from lesutil.estimators.reports import relative_error
from lesutil.models import plans
from lesutil.models.heads import featurise, fixed_bodies, paper_recipe, pretrained_body, train_head
from lesutil.models.resnet import FEATURES, linear_head, random_body
from lesutil.report.parameters import Count, Index, Positive, Profile
from lesutil.report.run import start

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
paper |= {"sample_per_class": 5, "refit_per_class": 100, "sizes_per_class": [25, 50, 100, 200, 400]}
run = start("accuracy", globals(), quick=quick, paper=paper)
source = run.images()
for drawn, names in ((per_class, models), (max(sizes_per_class), ["random_features"])):
    sizes, widths = plans.drawn_sizes(source, drawn, per_class), plans.feature_counts(source, names)
    plans.require_heads(sizes, len(source.class_names), widths, run.device)
draw = source.draw(per_class, seed)
run.array("class_names", source.class_names)

# %% [markdown]
# ## What influence leaves out
#
# Write $J_i$ for the derivative of example $i$'s logits in the weights, and $r_i$ and $A_i$ for the first and second
# derivatives of its loss in those logits. Removing the example takes away its gradient $J_i^\top r_i/m$, and also its
# curvature $J_i^\top A_i J_i/m$. A Newton step that accounts for both is
#
# $$
# \theta^{-i} - \theta \approx \frac1m H^{-1} J_i^\top (I - A_i M_i)^{-1} r_i,
# \qquad M_i = \frac1m J_i H^{-1} J_i^\top.
# $$
#
# Influence drops the middle factor. The largest eigenvalue of $A_i M_i$ is the example's **leverage** $h_i$: the largest
# share of the curvature, in any direction, that it supplies alone. The dropped factor is as large as $1/(1 - h_i)$. With
# more weights than examples and a weak penalty, leverage comes close to 1.
#
# We train the heads as in {doc}`influence`.

# %%
pretrained = pretrained_body(body, source, body_epochs, run.device, run.cache) if "pretrained" in models else None
if "pretrained" in models and pretrained is None:
    run.notice("The pretrained weights cannot be had, so the pretrained model is left out.")
bodies = fixed_bodies(models, pretrained, seed) or fixed_bodies(["random_features"], None, seed)
heads = {name: train_head(b, draw, paper_recipe(name, l2), seed, run.device, run.cache) for name, b in bodies.items()}
warnings.simplefilter("ignore", lesutil.UnsafeEstimateWarning)  # how unsafe is what we are measuring
measure = partial(lesutil.leave_one_out, device=run.device, cache=run.cache)

# %% [markdown]
# ## 1. The error, as the penalty weakens
#
# To be fair to the formula, we first move each head to its exact minimiser. Then we measure a random sample of training
# images in all three ways. The error is the norm of the differences, over the norm of the true changes.

# %%
sample, errors = accuracy.first_of_each_class(draw.train.labels, sample_per_class), []
for name, t in heads.items():
    head = t.head
    for penalty in sorted(penalties, reverse=True):
        head = finished_head(head, t.train, penalty, run.cache)
        methods = ("influence", "newton", "retrain")
        values = {k: measure(head, t.train, t.test, l2=penalty, method=k, rows=sample).values for k in methods}
        errors.append(
            {"model": name, "l2": penalty}
            | {f"{k}_error": relative_error(values[k], values["retrain"]) for k in methods[:2]}
            | {f"{k}_largest": float(values[k].abs().max()) for k in methods}
        )

# %% tags=["hide-input"]
accuracy.keep_frame(run, "errors", errors)
run.figure(
    "errors",
    accuracy.error_figure(run.snapshot()),
    alt="The error of influence and of Newton steps against true refits, and the largest change by each method, as the penalty weakens.",
)
run.glue("errors", accuracy.error_sentence(run.snapshot()))
run.glue("sample", len(sample))
for row in errors:
    for k in ("influence", "newton"):
        run.metrics[f"{row['model']}_{k}_error"] = row[f"{k}_error"]  # the weakest penalty comes last, and stays

# %% [markdown]
# The penalty weakens from left to right. The upper panel is the error on {glue:text}`sample` training images, and the lower
# one the largest change among them, which is what $M_\beta$ is made of. {glue:text}`errors`.
#
# ## 2. Figure 4 from true refits
#
# Now we set the paper's estimate, taken where Adam stopped, beside the true change between exact minimisers. Influence at
# the minimiser stands between them, and tells the formula's error from the effect of stopping early. The linear model,
# whose refits cost most, is left out unless it is the only one.

# %%
rows, refits = accuracy.first_of_each_class(draw.train.labels, refit_per_class), []
for name in [name for name in heads if name != "linear"] or ["linear"]:
    t, at_minimum = heads[name], finished_head(heads[name].head, heads[name].train, l2, run.cache)
    results = {
        "influence, where Adam stopped": measure(t.head, t.train, t.test, l2=l2, rows=rows),
        "influence, at the minimiser": measure(at_minimum, t.train, t.test, l2=l2, rows=rows),
        "true refits": measure(at_minimum, t.train, t.test, l2=l2, rows=rows, method="retrain"),
    }
    refits += [{"model": name, "source": k} | accuracy.describe(s.values, t, rows) for k, s in results.items()]
    run.array(f"{name}_influence_map", results["influence, where Adam stopped"].by_class())
    run.array(f"{name}_retrain_map", results["true refits"].by_class())

# %% tags=["hide-input"]
accuracy.keep_frame(run, "refits", refits)
run.figure(
    "refits",
    accuracy.refit_maps(run.snapshot()),
    alt="Class-level maps from the influence estimate and from true refits, side by side.",
)
run.table("refits", accuracy.comparison_rows(run.snapshot(), "refits"))
run.glue("refits", accuracy.comparison_sentence(run.snapshot(), "refits"))

# %% [markdown]
# Mind the colour bars: each panel has its own scale. By true refits, {glue:text}`refits`. Where only some rows are
# measured, $M_\beta$ and $B$ are lower estimates. {doc}`influence` explains the last three columns.
#
# ## 3. Running Adam again
#
# The paper's heads never reach the minimiser. The learning algorithm is then Adam's run itself, and the only true
# leave-one-out is to run it again: from the same start, with the same batches, and with one image given no weight.
#
# As a control, we also take away just a hundredth of one image's weight. If training responds smoothly, that does about a
# hundredth as much. If it does far more, the run amplifies any small change, whichever image it comes from.

# %%
reruns, controls = [], []
for name, t in heads.items():
    removed = accuracy.rerun_head(t, sample, run.cache).values
    nudged = accuracy.rerun_head(t, sample[::5], run.cache, share=0.01).values
    estimate = measure(t.head, t.train, t.test, l2=l2, rows=sample).values
    for label, values in {"influence, where Adam stopped": estimate, "Adam, run again": removed}.items():
        reruns.append({"model": name, "source": label} | accuracy.describe(values, t, sample))
    controls.append({"model": name, "response": float(nudged.norm() / removed[::5].norm())})

# %% tags=["hide-input"]
accuracy.keep_frame(run, "reruns", reruns)
accuracy.keep_frame(run, "controls", controls)
run.table("reruns", accuracy.comparison_rows(run.snapshot(), "reruns"))
run.glue("reruns", accuracy.comparison_sentence(run.snapshot(), "reruns"))
run.glue("controls", accuracy.control_sentence(run.snapshot()))

# %% [markdown]
# By running Adam again, {glue:text}`reruns`. In the control, a hundredth of the weight has this share of the full effect:
# {glue:text}`controls`.
#
# ## 4. Does the change fall as 1/m?
#
# Theorem 3.1 takes $\beta_m = \beta/m$, with a $\beta$ that does not depend on $m$. We test that on random features, whose
# body has seen no data, with nested training sets and one test set. The values are Newton steps, for every training image.

# %%
largest = source.draw(max(sizes_per_class), seed, test_per_class=per_class)
(features, labels), test = featurise(random_body(seed), largest, run.device, run.cache)
scaling, head = [], linear_head(FEATURES, len(source.class_names), seed)
for penalty in dict.fromkeys([trend_l2, l2]):
    for size in sorted(sizes_per_class):
        kept = accuracy.first_of_each_class(labels, size)
        s = measure(head, (features[kept], labels[kept]), test, l2=penalty, method="newton")
        change = s.values.abs()
        summaries = {"mean": change.mean(), "B": change.mean(1).max(), "M_beta": change.max()}
        summaries["train_accuracy"] = s.facts["train_accuracy"]
        scaling.append({"l2": penalty, "m": len(kept)} | {k: float(v) for k, v in summaries.items()})

# %% tags=["hide-input"]
accuracy.keep_frame(run, "scaling", scaling)
run.figure(
    "scaling",
    accuracy.scaling_figure(run.snapshot()),
    alt="The mean, largest average and largest change in loss against the number of training points, on logarithmic axes, at two penalties.",
)
run.glue("scaling", accuracy.scaling_sentence(run.snapshot()))

# %% [markdown]
# A fall as $1/m$ is a slope of $-1$, parallel to the dotted line. Here, {glue:text}`scaling`.
#
# ## At the paper's scale
#
# The `paper` profile takes all three models, with the body that was trained on CIFAR-10. It refits every training image, and
# goes up to four times the paper's $m$.

# %% tags=["hide-input"]
record = run.paper_record()
run.figure(
    "errors_paper",
    accuracy.error_figure(record),
    alt="The errors of influence and Newton steps for all three models, from the recorded run.",
    source=record,
)
run.glue("errors_paper", accuracy.error_sentence(record))

# %% [markdown]
# {glue:text}`errors_paper`.

# %% tags=["hide-input"]
run.figure(
    "refits_paper",
    accuracy.refit_maps(record),
    alt="Figure 4 from influence and from true refits of every training image, from the recorded run.",
    source=record,
)
run.table("refits_paper", accuracy.comparison_rows(record, "refits"))
run.glue("refits_paper", accuracy.comparison_sentence(record, "refits"))

# %% [markdown]
# **Does the diagonal survive without the approximation, and how far do the constants move?** By true refits,
# {glue:text}`refits_paper`.

# %% tags=["hide-input"]
run.table("reruns_paper", accuracy.comparison_rows(record, "reruns"))
run.glue("reruns_paper", accuracy.comparison_sentence(record, "reruns"))
run.glue("controls_paper", accuracy.control_sentence(record))

# %% [markdown]
# **And for the algorithm that the paper ran?** By running Adam again, {glue:text}`reruns_paper`. The control gives:
# {glue:text}`controls_paper`. We call a run chaotic above 10%. Its reruns then measure the optimiser's instability, more than
# the image that was removed.

# %% tags=["hide-input"]
run.figure(
    "scaling_paper",
    accuracy.scaling_figure(record),
    alt="The change in loss against the number of training points, from the recorded run.",
    source=record,
)
run.glue("scaling_paper", accuracy.scaling_sentence(record))
run.glue("perfect_fits", accuracy.perfect_fits(record))

# %% [markdown]
# **Does the change fall as $1/m$?** Over this range, {glue:text}`scaling_paper`. A single slope can hide a bend. At
# the weaker penalty the head gets every training image right at {glue:text}`perfect_fits`. While it can do that, each image
# keeps weights of its own, and nothing forces its effect to shrink as others are added.
#
# ## Recap
#
# - Influence leaves out a factor of up to $1/(1 - h_i)$, so look at the leverage before you trust it.
# - A Newton step keeps that factor, and `check()` measures either estimate against true refits.
# - Refits and reruns are different algorithms, with different constants. A bound speaks only of the one that was measured.

# %% tags=["remove-input"]
run.finish()
