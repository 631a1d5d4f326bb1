# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # One step of SGD
#
# Take one step of SGD on a cat. Does the loss move more at other cats than at trucks, and does that change as the model learns? The question matters because
# [the bounds for SGD](sgd.ipynb) are built one step at a time. [Deng et al. (2021)](../book/bibliography.md#deng2021toward) ask it of three models, and this chapter repeats their experiment.

# %% tags=["hide-input"]
import lesutil.passive_threads

from dataclasses import replace
from functools import partial
from typing import Literal

import torch
from torch import nn

import lesutil
from lesutil import Recipe
from lesutil.chapters.stepwise import page, setup
from lesutil.chapters.stepwise.figures import epoch_slider, panels, ratio_curves
from lesutil.chapters.stepwise.setup import Model
from lesutil.notebook import (
    Count,
    Index,
    Positive,
    Profile,
    literal,
    number,
    seeded,
    start,
)

# %% tags=["parameters", "hide-input"]
# fmt: off
profile: Profile = "quick"  # quick or paper
seed: Index = 0  # the first seed
seeds: Count | None = None  # seeds for the two linear models: 1 in quick, 3 in paper
device: str = "auto"  # auto, cpu, cuda or cuda:N
data: str | None = None  # cifar10, digits or a path; the default is LESUTIL_DATA, then CIFAR-10
per_class: Count = 100  # training images a class for the two linear models, and as many test images
models: list[Literal["resnet", "linear", "random_features"]] = ["resnet", "linear", "random_features"]  # which to run
resnet: Literal["torchvision", "cifar"] = "torchvision"  # which ResNet-18, for the network and for the random features
probe_lr: Positive = 1e-6  # the learning rate of the step that is measured
resnet_seeds: Count | None = None  # seeds for the ResNet: 1 in quick, 3 in paper
resnet_per_class: Count | None = None  # images a class for the ResNet: 20 in quick, 100 in paper, at most per_class
resnet_epochs: list[Index] | None = None  # when to probe: 0, 10 in quick; 0, 10, 25, 50, 75, 100 in paper
resnet_lr: Positive = 0.05  # SGD's learning rate
resnet_batch_size: Count = 50  # examples in each training step
resnet_rows: Count | None = None  # measure the ResNet's step on only this many training images; by default on all
resnet_method: Literal["exact", "first-order"] | None = None  # exact in paper on a GPU fast at float64
exact_rows: Count | None = None  # rows on which first-order values are checked: 5 in quick, 50 in paper
linear_epochs: list[Index] = [0, 1, 5, 10, 25, 50, 100]  # when to probe the linear model
linear_lr: Positive = 0.3  # SGD's learning rate
linear_batch_size: Count = 50  # examples in each training step
features_epochs: list[Index] = [0, 1, 10, 50, 100, 250]  # when to probe the random-feature model
features_lr: Positive = 1.0  # Adam's first learning rate
features_batch_size: Count = 20  # examples in each training step
features_schedule: Count = 500  # the rate is divided by ten after each third of this many epochs
variations: bool | None = None  # also try other values of the settings that the paper leaves open: only in paper
# fmt: on

# %% tags=["hide-input"]
quick = {
    "seeds": 1,
    "resnet_seeds": 1,
    "resnet_per_class": 20,
    "resnet_epochs": [0, 10],
    "exact_rows": 5,
}
full = {
    "seeds": 3,
    "resnet_seeds": 3,
    "resnet_per_class": 100,
    "resnet_epochs": [0, 10, 25, 50, 75, 100],
    "exact_rows": 50,
}
run = start(
    "stepwise",
    globals(),
    quick=quick | {"variations": False},
    paper=full | {"variations": True},
)
resnet_method = setup.resnet_method(run)
images = run.images()
names = images.class_names
run.array("class_names", names)
sgd_step = run.bind(lesutil.sgd_step)  # on the run's device, with its cache

# %% [markdown]
# ## What one step does
#
# Freeze training at the weights $\theta$, and take one step of size $\gamma$ on the training point $z_i$. The loss $l$ at a test point $z$ then changes by
#
# $$
# v(z_i, z) = l\big(\theta - \gamma \nabla l(\theta, z_i), z\big) - l(\theta, z).
# $$
#
# A negative value means that the step helped. The paper takes $\gamma = 10^{-6}$. For so small a step, $v$ is close to $-\gamma$ times the inner product of the two
# points' gradients. Take a linear layer with features $x$, and let its **error** $r$ be its predicted probabilities, minus 1 at the true class. Then
#
# $$
# v(z_i, z) \approx -\gamma\, (x_i \cdot x + 1)\, (r_i \cdot r).
# $$
#
# Here is that formula from scratch, for five random training points and five test points. `lesutil.sgd_step` takes the real step, and agrees.

# %%
with seeded(seed, "example"):
    x, y = torch.randn(10, 4).double(), torch.arange(10) % 3
    layer = nn.Linear(4, 3).double()
r = layer(x).softmax(1).detach() - nn.functional.one_hot(y)
by_hand = -1e-6 * (x[:5] @ x[5:].T + 1) * (r[:5] @ r[5:].T)

step = sgd_step(layer, (x[:5], y[:5]), (x[5:], y[5:]), lr=1e-6, method="exact")
torch.testing.assert_close(step.values, by_hand, rtol=0, atol=1e-9)

# %% [markdown]
# The [diagonal ratio](../book/glossary.md#diagonal-ratio) is the mean of $|v|$ over pairs of the same class, divided by its mean over pairs of different classes. The formula warns us how to
# read it. Before training, each of the $C$ classes gets a probability near $1/C$. So $r_i \cdot r$ is about $1 - 1/C$ if the labels agree, and $-1/C$ if they do not.
# **An untrained model therefore has a ratio near $C - 1$, from the [labels alone](../book/glossary.md#labels-alone).**
#
# So beside each ratio we give a [control](../book/glossary.md#control): the ratio of $|r_i \cdot r|$, which uses only the labels and the predictions. For a linear layer, a ratio above its control shows
# that images of one class also have more similar features. A ResNet's step moves every layer, so there the control is only a rough guide.
#
# ## The models
#
# The paper has three: a ResNet-18 without batch normalisation, a linear model on the pixels, and a linear model on the features of a random ResNet-18. Each has the
# paper's optimiser, rate and batch size. At some epochs we *probe* it, by measuring one step on every training image.


# %%
def head(width, s):
    with seeded(s, "head"):
        return nn.Linear(width, len(names))


def plain_resnet(s):
    body = setup.random_body(s, resnet, batch_norm=False)
    return nn.Sequential(body, head(512, s))


# %%
known = {
    "ResNet-18": Model(
        plain_resnet,
        Recipe("sgd", resnet_lr, max(resnet_epochs), resnet_batch_size),
        resnet_epochs,
        per_class=min(resnet_per_class, per_class),
        seeds=resnet_seeds,
        method=resnet_method,
        rows=resnet_rows,
    ),
    "linear": Model(
        partial(head, 3 * 32 * 32),
        Recipe("sgd", linear_lr, max(linear_epochs), linear_batch_size),
        linear_epochs,
        per_class=per_class,
        seeds=seeds,
        body=lambda s: nn.Flatten(),
    ),
    "random features": Model(
        partial(head, 512),
        Recipe(
            "adam",
            features_lr,
            features_schedule,
            features_batch_size,
            schedule="thirds",
        ),
        features_epochs,
        per_class=per_class,
        seeds=seeds,
        body=lambda s: setup.random_body(s, resnet),
    ),
}
chosen = setup.chosen(known, models)

# %% [markdown] tags=["aside"]
# ### Our choices, and how to add a model
#
# The paper leaves some settings open, and these are **our choices**:
#
# - Images keep their 32 pixels, each channel is standardised, and there is no augmentation.
# - SGD has no momentum, and no model has a penalty.
# - The ResNets are torchvision's, with its first weights, unless `resnet` is `cifar`.
# - The random ResNet runs in eval mode. Its head follows the 500-epoch schedule of [the influence experiment](influence.ipynb), and stops at the last probe.
# - We probe at some more epochs than the paper lists, to draw a curve.
#
# A `Model` has the network to train, its recipe, and the epochs of its probes. A recipe lists the optimiser, the learning rate, the epochs and the batch size. A `body`
# is fixed, and turns the images into features first.
#
# **To add a model**, write a function like `plain_resnet` for images of 3 × 32 × 32, and add a line such as
# `"my CNN": Model(cnn, Recipe("sgd", 0.05, 10, 50), [0, 10], per_class=20, seeds=2, method="first-order")`.
#
# - `per_class` is its number of images of each class, 20 by default.
# - `seeds` is 1 by default, and the test of resemblance needs 2.
# - Without `method`, every step is exact, which is slow for a whole network.
# - With `rows`, the step is measured on only that many training images, spread over the classes.
# - Training runs to the last probe. The recipe's epochs only set the schedule of its rate.
#
# Your model always runs, since the parameter `models` chooses only among the paper's three.

# %% [markdown]
# We train each model, keep a copy of it at each probe, and measure $v$ for every pair of images. The paper takes the real step each time. That is slow for a ResNet, so by
# default we take the inner product of its gradients instead, and check some of those values against real steps.


# %%
def probed(trained, method, rows):
    step = partial(sgd_step, lr=probe_lr, method=method, rows=rows, class_names=names)
    return {
        epoch: step(network, trained.train, trained.test)
        for epoch, network in trained.models.items()
    }


setup.require_sizes(run, chosen, images)
trainings, measured, steps = {}, {}, {}
for title, model in chosen.items():
    its_seeds = range(seed, seed + model.seeds)
    trainings[title] = {s: setup.trained(run, model, images, s) for s in its_seeds}
    m = len(trainings[title][seed].train[1])
    measured[title] = rows = page.spread_rows(model.rows or m, m)
    steps[title] = {
        s: probed(t, model.method, rows) for s, t in trainings[title].items()
    }

# %% tags=["hide-input"]
errors = {}
for title, model in chosen.items():
    if model.method == "first-order":
        places = page.spread_rows(exact_rows, len(measured[title]))
        rows = [measured[title][place] for place in places]
        errors[title] = [
            page.relative_error(steps[title][seed][epoch].values[places], exact.values)
            for epoch, exact in probed(trainings[title][seed], "exact", rows).items()
        ]
page.keep(run, trainings, steps, measured, errors)
setup.vary(run, chosen, images)
here = run.snapshot()

# %% [markdown]
# ## The ratio through training
#
# In the figure, compare each thick line with the dashed line of its colour.


# %% tags=["remove-input"]
def show_ratios(source):
    run.figure(
        "ratio",
        ratio_curves(source),
        alt="The same-class to different-class ratio against the epoch, for each model.",
        caption="How much more a step moves its own class than another. The bands are 95% intervals for the first seed, and any thin lines are further seeds.",
        source=source,
    )


# %% tags=["remove-input", "recorded"]
record = run.paper_record()
show_ratios(record)

# %% [markdown] tags=["recorded"]
# On average, a step does move its own class most. But the labels and predictions explain most of that. In the first seed, no model ends above its control<!-- none_above --> by more than noise, although the linear model is above it
# for most of its training. *Above* means beyond noise in these counts too.
#
# - The ResNet-18 ends at 2.51<!-- resnet_ratio -->, below<!-- resnet_is_below --> its control of 4.30<!-- resnet_control -->. It is above its control at 0<!-- resnet_above --> of the 6<!-- resnet_probes --> probes.
# - The linear model ends at 3.83<!-- linear_ratio -->, within noise<!-- linear_is_level --> of its control of 3.83<!-- linear_control -->. It is above it at 6<!-- linear_above --> of the 7<!-- linear_probes --> probes.
# - The random features end at 3.84<!-- random_features_ratio -->, within noise<!-- random_features_is_level --> of their control of 3.81<!-- random_features_control -->. They are above it at
#   1<!-- random_features_above --> of the 6<!-- random_features_probes --> probes.

# %% tags=["remove-input", "this-run"]
show_ratios(here)

# %% [markdown]
# ## Class against class
#
# A [class map](../book/glossary.md#class-map) averages $|v|$, or $v$ itself, over each pair of a training class and a test class. The maps at epoch 0 show the diagonal before any training.
# Late in training a few columns can outshine the rest, because a fitted training point has almost no gradient, so that the classes with unfitted points dominate.


# %% tags=["remove-input"]
def show_maps(source, epochs=None):
    run.figure(
        "absolute",
        panels(source, "absolute", epochs),
        alt="Heat maps of the mean absolute change in loss, by class, for each model through training.",
        caption="The size of one step's effect. Each map is divided by its own mean. The paper's version is its Figure 6.",
        source=source,
    )
    run.figure(
        "signed",
        panels(source, "signed", epochs),
        alt="Heat maps of the mean signed change in loss, by class, for each model through training.",
        caption="The same with the sign kept: blue helps, and red harms. The paper's version is its Figure 7.",
        source=source,
    )


# %% tags=["remove-input", "recorded"]
show_maps(record, page.paper.STEPWISE_ACCURACY)

# %% [markdown] tags=["recorded"]
# Over all the first seed's recorded probes, a step lowers the mean loss of its own class in 98%<!-- own_class_helped --> of the cases. It raises that of another class in 46%<!-- other_class_harmed -->.
#
# What the labels alone cannot explain lies between *different* classes. Our test of [resemblance](../book/glossary.md#resemblance) asks whether the same pairs of classes stand out in two separate
# trainings. At the last probe they do in all three models<!-- all_resemble -->, with p-values of at most 0.008<!-- largest_p -->. Once each class's overall sensitivity is taken out, which these maps do not show,
# airplanes and ships stand out in each<!-- airplane_ship -->, and in the first seed a step on one *harms* the other<!-- airplane_harms_ship -->. The predictions may explain this, since $r_i \cdot r$ is large and negative for two classes that a
# model confuses. We have not run this test on the control.
#
# The slider runs through every probe. Each model shows its latest one, divided by its largest entry.

# %% tags=["remove-input", "recorded"]
run.slider(
    "epochs",
    epoch_slider(record),
    alt="Absolute and signed class-level maps of each model, with a slider over the epochs.",
    caption="On the left, yellow is large. On the right, blue helps and red harms. Point at a cell for its value.",
    source=record,
)

# %% tags=["remove-input", "this-run"]
show_maps(here)
signs = page.signs(here)
run.say(f"""
    Over all the probes, a step lowers the mean loss of its own class in {signs.own_class_helped:.0%} of the cases. It raises
    that of another class in {signs.other_class_harmed:.0%}.
""")

# %% [markdown] tags=["aside"]
# ### Every probe in numbers, and the accuracies beside the paper's
#
# With several seeds, an accuracy is the median, with the range in brackets. The ratio is the first seed's, and its interval comes from resampling images. It is undefined if
# every training point is fitted so well that its step changes no loss. The first table says where we approximate a step, and what that costs.
# [The page on computing](computing.ipynb) explains both methods. With a single seed, the resemblance compares two halves of one training's images. They share their weights, so it can be
# high by accident, even before training.


# %% tags=["remove-input", "aside"]
def show_probes(source):
    run.table("methods", page.method_rows(source), source=source)
    rows = page.probe_table(page.probes(source), beside_paper=False)
    run.table("probes", rows, source=source)


# %% tags=["remove-input", "aside", "recorded"]
show_probes(record)
accuracies = page.probe_table(page.probes(record), beside_paper=True)
run.table("accuracies", accuracies, source=record)

# %% tags=["remove-input", "aside", "this-run"]
show_probes(here)

# %% [markdown] tags=["aside"]
# ### Why the accuracies differ from the paper's
#
# Even with the same parameters, a seed can give another accuracy. At these rates a step overshoots, and training can magnify a rounding error. Rounding depends on the
# machine and on the number of threads.

# %% tags=["hide-input", "aside"]
if linear := chosen.get("linear"):
    nudged = replace(
        linear, recipe=replace(linear.recipe, lr=linear.recipe.lr * (1 + 1e-6))
    )
    again = setup.trained(run, nudged, images, seed)
    pairs = zip(again.accuracies(), trainings["linear"][seed].accuracies(), strict=True)
    run.metric(
        "linear_rounding_points", max(abs(one[0] - other[0]) for one, other in pairs)
    )
    run.say(f"""
        To see how much that matters, this run trained its linear model again, with its rate changed by one part in a million.
        That moved its training accuracy by up to {run.metrics["linear_rounding_points"]:.1f} points.
    """)

# %% [markdown] tags=["aside"]
# Our draw of 1,000 test images is not the paper's, and that alone moves a test accuracy by about 1.4 points (one standard error). The training accuracies in mid-training
# vary far more, since at these large rates the weights jump about. Some gaps are larger than either. The paper does not say how it scales or resizes its images, nor how it
# draws the ResNet's first weights. With `variations` we try other ways, for the first seed. Each cell is training / test accuracy, in per cent.


# %% tags=["remove-input", "aside"]
def show_variations(source):
    rows = page.variation_table(page.probes(source), page.variations(source))
    run.table("variations", rows, source=source)


# %% tags=["remove-input", "aside", "recorded"]
show_variations(record)

# %% [markdown] tags=["aside", "recorded"]
# For the two linear models, the preparation alone moves the training accuracy by as much as our gaps from the paper<!-- preparation_suffices -->. We keep the standardised 32-pixel
# images throughout, rather than choose the row that fits best. Our ResNet ends near the paper's accuracies, but gets there much sooner, which led us to try another.

# %% tags=["remove-input", "aside", "this-run"]
if variations:
    show_variations(here)
else:
    run.say("This run tried no variations.")

# %% [markdown] tags=["aside"]
# ### The same with the CIFAR variant of ResNet-18
#
# The paper names torchvision's ResNet-18. With `-p resnet cifar`, both ResNets are the variant that is common on CIFAR-10. Its first layer is 3 × 3 with stride 1, no max-pooling follows, and its
# convolutions start from smaller weights. We recorded it after we had seen the gaps above. Both models have three seeds. The ResNet's steps are first-order, and are
# checked exactly on 20<!-- cifar_exact_rows --> training images.

# %% tags=["remove-input", "aside", "recorded"]
in_cifar = run.committed("stepwise.cifar")
accuracies = page.probe_table(page.probes(in_cifar), beside_paper=True)
run.table("cifar_accuracies", accuracies, source=in_cifar)
rows = page.probe_table(page.probes(in_cifar), beside_paper=False)
run.table("cifar_probes", rows, source=in_cifar)

# %% [markdown] tags=["aside", "recorded"]
# At epochs 10 and 50, this ResNet's median training accuracy is within two points of the paper's<!-- cifar_keeps_pace -->. Later its seeds part: at epoch 100 they lie from 13<!-- cifar_lowest --> to
# 100%<!-- cifar_highest -->. [The replication page](replication.ipynb) gives a verdict on each accuracy. The chapter's finding stands: on average a step moves its own
# class most at every probe, and in the first seed neither model ends above its control<!-- cifar_agrees -->.

# %% [markdown]
# ## Exercises
#
# **1. Blank images.** Give an untrained linear model the same black image for every example. Predict its ratio.

# %% tags=["hide-cell"]
labels = torch.arange(len(names)).repeat(4)
blank = torch.zeros(len(labels), 3 * 32 * 32), labels
ratio = sgd_step(head(3 * 32 * 32, seed), blank, blank, lr=probe_lr).elasticity().ratio
run.say(
    f"It is {ratio:.1f}, beside $C - 1$ = {len(names) - 1}. The labels alone draw the diagonal."
)

# %% [markdown]
# **2. A larger step.** Measure that model on real images, with $\gamma = 10^{-6}$ and with $\gamma = 10^{-2}$. For which of them is
# the first-order formula close to the real step?

# %% tags=["hide-cell"]
few = images.draw(3, seed)
sides = [
    (x.flatten(1), y)
    for x, y in (side.examples(run.device) for side in (few.train, few.test))
]
for size in (1e-6, 1e-2):
    both = (
        sgd_step(head(3 * 32 * 32, seed), *sides, lr=size, method=way).values
        for way in ("first-order", "exact")
    )
    run.say(
        f"With a step of {size:g}, the formula is off by {page.relative_error(*both):.2%}."
    )
run.say(
    "A step moves the outputs by its size times an inner product of two images, and that product can be in the thousands."
)

# %% [markdown]
# ## So, what does a step move?

# %% [markdown] tags=["recorded"]
# On average it moves its own class most, but it does so before the model has learnt anything. After training it also moves some classes that look like its own, mostly to their harm<!-- alike_are_harmed -->. That is
# weak evidence of elasticity, since the model's confusions may be enough to explain it. One step is not a learning algorithm, so it gives no constants for the bounds. [Reruns](stability.ipynb) measure those.

# %% tags=["remove-input", "this-run"]
for last in page.last_probes(page.probes(here)).itertuples():
    if last.low > last.control:
        side = "above"
    elif last.high < last.control:
        side = "below"
    else:
        side = "within noise of"
    if last.found.p_value is None:
        resemblance = "Resemblance is not tested."
    elif not last.found.is_conclusive:
        resemblance = "One seed gives no verdict on resemblance."
    else:
        resemblance = f"The verdict on the other classes is: {last.found.verdict}."
    run.say(f"""
        **{literal(last.title)}, epoch {last.epoch}.** In this run the ratio is {number(last.ratio)}, {side} its control of
        {number(last.control)}. {resemblance}
    """)

# %% tags=["remove-input"]
run.finish()
