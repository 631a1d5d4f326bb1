# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Which training images move which test images?
#
# Take one cat out of the training set. Does the loss change mostly at other cats, or everywhere alike? If mostly at
# cats, the model is *locally elastic*, and the worst-case sensitivity says little about the typical one.
#
# This chapter redraws Figures 4 and 5 of {cite:t}`deng2021toward` on CIFAR-10 {cite:p}`krizhevsky2009learning`, and
# recomputes the paragraph "Class-level locally elastic stability" of its Appendix B.

# %% tags=["hide-input"]
import warnings
from dataclasses import replace
from typing import Literal

import lesutil
from lesutil.chapters import influence
from lesutil.estimators.last_layer.single_precision import influence_in_float32
from lesutil.models import plans
from lesutil.models.features import accuracy, extract
from lesutil.models.heads import TITLES, fixed_bodies, paper_recipe, pretrained_body, train_head
from lesutil.models.stepwise import Preparation
from lesutil.report.findings import elasticity_list
from lesutil.report.galleries import moved_most
from lesutil.report.parameters import Count, Index, NonNegative, Positive, Profile
from lesutil.report.run import start

# %% tags=["parameters", "hide-input"]
# fmt: off
profile: Profile = "quick"  # quick or paper
seed: Index = 0  # the first seed: it draws the images, the random body, the first weights and the batches
seeds: Count | None = None  # how many seeds to run; by default 1 in quick, 3 in paper
device: str = "auto"  # auto, cpu, cuda or cuda:N
data: str | None = None  # cifar10, digits or a path; by default LESUTIL_DATA
l2: NonNegative = 1e-7  # the penalty's weight, lambda
per_class: Count = 100  # images of each class, for training and for test
models: list[Literal["pretrained", "random_features", "linear"]] = ["pretrained", "random_features", "linear"]  # which to run
body: Literal["imagenet", "fine_tuned"] | None = None  # the pretrained body; by default imagenet in quick, fine_tuned in paper
body_epochs: Count = 3  # epochs of fine-tuning on the whole training set
pretrained_lr: Positive = 3e-4  # Adam's rate for the head on the pretrained body
pretrained_epochs: Count = 50  # its epochs
pretrained_batch_size: Count = 50  # its batch size
random_features_lr: Positive = 1.0  # Adam's first rate for the head on random features
random_features_epochs: Count = 500  # its epochs
random_features_batch_size: Count = 20  # its batch size
linear_lr: Positive = 3e-4  # Adam's rate for the linear model
linear_epochs: Count = 60  # its epochs
linear_batch_size: Count = 50  # its batch size
variations: bool | None = None  # also try other values of the settings that the paper leaves open; by default only in paper
# fmt: on

# %%
quick = {"seeds": 1, "body": "imagenet", "variations": False}
run = start("influence", globals(), quick=quick, paper={"seeds": 3, "body": "fine_tuned", "variations": True})
source = run.images()
sizes, widths = plans.drawn_sizes(source, per_class), plans.feature_counts(source, models)
plans.require_heads(sizes, len(source.class_names), widths, run.device, results=seeds + 6 * variations)
draws = {s: source.draw(per_class, s) for s in range(seed, seed + seeds)}
run.array("class_names", source.class_names)
run.glue("m", len(draws[seed].train.labels))
run.glue("data_name", source.name)

# %% [markdown]
# ## The estimate
#
# Each model is a linear softmax head $\theta$ on fixed features, trained on $m$ points to lower
#
# $$
# \frac1m \sum_{j=1}^m l(\theta, z_j) + \frac\lambda2 \|\theta\|^2,
# $$
#
# where $l$ is the cross-entropy. Call this objective's Hessian $H$. At a minimiser its gradient is zero. Drop the term
# of $z_i$, and the gradient becomes $-\nabla l(\theta, z_i)/m$, so one Newton step with the old Hessian moves the weights by
# $H^{-1} \nabla l(\theta, z_i)/m$. To first order, the loss at a test point $z$ follows:
#
# $$
# l(\theta, z) - l(\theta^{-i}, z) \approx -\frac1m \nabla l(\theta, z)^\top H^{-1} \nabla l(\theta, z_i).
# $$
#
# This is the *influence estimate* {cite:p}`koh2017understanding`. It is the loss with $z_i$ minus the loss without it, so
# a **negative value means that $z_i$ helped**. We use the exact Hessian; {doc}`computing` shows how that takes seconds.
#
# ## Three models
#
# We draw {glue:text}`m` training images from {glue:text}`data_name`, and test images likewise. The three models differ in their
# features: those of a pretrained ResNet-18, those of an untrained one, and the raw pixels.

# %%
pretrained = None
if "pretrained" in models:
    pretrained = pretrained_body(body, source, body_epochs, run.device, run.cache)
    if pretrained is None:
        run.notice("The pretrained weights cannot be had, so the pretrained model is left out.")

# %% tags=["remove-input"]
bodies_used = {
    "imagenet": "has ImageNet weights (timm/resnet18.a1_in1k) and sees images enlarged to 128 pixels, where the paper's was trained on CIFAR-10",
    "fine_tuned": "is an ImageNet ResNet-18 (microsoft/resnet-18) that we fine-tuned on the whole training set",
}
run.glue("body_used", "is left out" if pretrained is None else bodies_used[body])

# %% [markdown]
# In this run the pretrained body {glue:text}`body_used`. The optimiser and its settings are the paper's. The scaling of
# the pixels (ImageNet's channel means and deviations) and running the random body in eval mode are **our choices**.

# %%
settings = {
    "pretrained": (pretrained_lr, pretrained_epochs, pretrained_batch_size),
    "random_features": (random_features_lr, random_features_epochs, random_features_batch_size),
    "linear": (linear_lr, linear_epochs, linear_batch_size),
}
recipes = {
    name: replace(paper_recipe(name, l2), lr=lr, epochs=epochs, batch_size=batch_size)
    for name, (lr, epochs, batch_size) in settings.items()
}
heads = {}
for s, draw in draws.items():
    for name, features in fixed_bodies(models, pretrained, s).items():
        heads.setdefault(name, []).append(train_head(features, draw, recipes[name], s, run.device, run.cache))

# %% [markdown]
# One call gives a model's whole matrix, every training image against every test image.

# %%
warnings.simplefilter("ignore", lesutil.UnsafeEstimateWarning)  # printed below, once
options = {"l2": l2, "class_names": source.class_names, "device": run.device, "cache": run.cache}
results = {}
for name, trained in heads.items():
    results[name] = [lesutil.leave_one_out(t.head, t.train, t.test, **options) for t in trained]
    influence.keep_measurements(run, name, trained, results[name])
first = next(iter(results))
results[first][0]

# %% [markdown]
# A result reports its own diagnostics, and warns if they show that the estimate may be far from a true refit. Here we
# follow the paper and take it as it is; {doc}`accuracy` measures the error.

# %% tags=["hide-input"]
here = run.snapshot()
run.table("accuracies", influence.accuracy_rows(here, compare=source.is_cifar10))

# %% [markdown]
# ## Class against class
#
# Figure 4 averages the absolute change over all pairs of a training class and a test class.

# %%
run.figure(
    "absolute",
    influence.maps(here, "absolute"),
    alt="Heat maps of the mean absolute change in loss, training class against test class, one for each model.",
)

# %% [markdown]
# Each panel has its own scale, so compare patterns across panels, not colours. The **diagonal ratio** is the mean over
# pairs of the same class, divided by the mean over pairs of different classes. Its interval comes from resampling images.
#
# A bright diagonal need not mean that a model has learnt which images are alike. Sharing a label already aligns two
# gradients, so with $C$ classes the *labels alone* give a ratio of $C - 1$. What labels cannot give is a pattern *off* the
# diagonal. The **resemblance** is how well two halves of the images agree on that pattern. This test is ours, not the
# paper's. Shuffled labels fail it, as the last exercise of {doc}`the first chapter <start>` shows.

# %% tags=["hide-input"]
run.table("ratios", influence.ratio_rows(here))
run.say(elasticity_list(influence.elasticities(here)))

# %% [markdown]
# Figure 5 keeps the sign.

# %%
run.figure(
    "signed",
    influence.maps(here, "signed"),
    alt="Heat maps of the mean signed change in loss, on a scale centred on zero, one for each model.",
)
run.glue("signs", influence.signed_sentence(here))

# %% [markdown]
# Blue cells are classes that help, and red ones classes that harm. The blue cells number: {glue:text}`signs`. Within a
# cell, pairs of opposite sign cancel, so these means are smaller than those above.
#
# ## The largest changes
#
# Stability bounds care about the worst pair, not the mean. The paper takes the *maximum* in each cell, and summarises that
# matrix. It does not say along which axis it averages, so we give both.

# %% tags=["hide-input"]
run.table("maxima", influence.maxima_rows(here, compare=source.is_cifar10))

# %% [markdown]
# The gap between the first row and the next two is what a class-level notion of stability gains on the uniform one.
# These numbers are changes in the loss, $\beta_m$; the theorems' $\beta$ is $m$ times as large.
#
# Which images are behind the maxima? Here are the three training images with the largest single effect, each with the test
# images that it moves most.

# %%
values = results[first][0].values
strongest = values.abs().amax(1).topk(min(3, len(values))).indices.tolist()
run.figure(
    "examples",
    moved_most(values, draws[seed], strongest),
    alt="Three training images, each followed by the six test images whose loss it changes most.",
)
run.glue("first", TITLES[first])

# %% [markdown]
# The model is the {glue:text}`first`. The number over a test image is the change in its loss: negative if the training
# image helps it.
#
# ## At the paper's scale
#
# The paper's network was first trained on all of CIFAR-10 (its footnote 4). The `paper` profile does the same, by
# fine-tuning an ImageNet ResNet-18 (microsoft/resnet-18), which is **our choice**: all but its first layer, at 96 pixels,
# for three epochs of SGD with flips, small shifts and label smoothing. That takes over half an hour on two cores. The run has
# three seeds, with that one body.
#
# ```{note}
# That body has already seen the training images of the head. Removing one from the head does not remove it from the
# model, so these are sensitivities of the last layer alone.
# ```

# %% tags=["hide-input"]
varied = {}
for name in [name for name in ("pretrained", "linear") if variations and name in heads]:
    t = heads[name][0]
    tried = {"ours": (t, l2), "Hessian damped by 1e-3": (t, 1e-3)}
    for label, factor in {"a fifth of the epochs": 0.2, "four times the epochs": 4}.items():
        recipe = replace(t.recipe, epochs=max(1, round(factor * t.recipe.epochs)))
        tried[label] = (t.again(run.cache, recipe=recipe), l2)
    for way in [Preparation((0, 1)), Preparation((-1, 1))] if name == "linear" else []:
        train, test = (
            (way(s.images).flatten(1).to(run.device), s.labels.to(run.device))
            for s in (draws[seed].train, draws[seed].test)
        )
        tried[str(way)] = (t.again(run.cache, train=train, test=test), l2)
    for label, (t, damping) in tried.items():
        varied[name, label] = (
            t,
            lesutil.leave_one_out(t.head, t.train, t.test, l2=damping, device=run.device, cache=run.cache),
        )
    if rounded := influence_in_float32(heads[name][0].head, heads[name][0].train, heads[name][0].test, l2):
        varied[name, influence.IN_FLOAT32] = (heads[name][0], rounded)
influence.keep_variations(run, varied)
if variations and "pretrained" in heads:
    images, labels = source.test.examples(run.device)
    whole_test_set = extract(pretrained, images, run.cache), labels
    run.array("pretrained_whole_test_accuracy", [accuracy(t.head, whole_test_set) for t in heads["pretrained"]])

# %% tags=["hide-input"]
record = run.paper_record()
run.figure(
    "absolute_paper",
    influence.maps(record, "absolute"),
    alt="Figure 4 from the recorded run: mean absolute change by class.",
    source=record,
)
run.figure(
    "signed_paper",
    influence.maps(record, "signed"),
    alt="Figure 5 from the recorded run: mean signed change by class.",
    source=record,
)
run.table("ratios_paper", influence.ratio_rows(record))

# %% [markdown]
# The maps and ratios are those of the first seed. A record that holds only class means cannot be tested for resemblance,
# and the table then says so. The next tables give medians over the seeds, with their range.

# %% tags=["hide-input"]
run.table("accuracies_paper", influence.accuracy_rows(record, compare=True))

# %% [markdown]
# The paper prints class-level maxima for two of the three models:

# %% tags=["hide-input"]
run.table("maxima_paper", influence.maxima_rows(record, compare=True))

# %% [markdown]
# ### Why the maxima differ
#
# A maximum is set by one extreme pair, and so by details that the paper does not give: how it scales its pixels, how well
# its head fits, whether it damps the Hessian to invert it, and in what precision. We change one of these at a time, for the
# first seed. The float32 rows solve the dense Hessian by LU, in the span of the training features. Where they differ from
# ours, the difference is rounding error, and changes from one machine to the next.

# %% tags=["hide-input"]
run.table("variations_paper", influence.variation_rows(record))

# %% [markdown]
# We keep our first choices throughout, rather than pick the row that fits best. {doc}`replication` gives a verdict on each
# number.
#
# ## Recap
#
# - The influence estimate turns $m$ retrainings into one linear solve.
# - A bright diagonal can come from the labels alone. Whether sensitivity follows resemblance shows off the diagonal.
# - These are estimates, taken at weights that are not a minimiser. {doc}`accuracy` asks what survives without them.

# %% tags=["remove-input"]
run.finish()
