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
# Take one step of SGD on a cat. Does the loss move more at other cats than at trucks? The figure answers for three models,
# through their training, from the book's recorded run. (The section *This run* has your own results.) A solid line is how many times more a step moves its own class. Its dashed line is a control: the same ratio,
# computed from the labels and the model's predicted probabilities alone.

# %% tags=["remove-input"]
from dataclasses import replace
from functools import partial
from typing import Literal

import torch
from torch import nn
from torchvision.models import resnet18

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
probe_lr: Positive = 1e-6  # the learning rate of the step that is measured
resnet_seeds: Count | None = None  # seeds for the ResNet: 1 in quick, 3 in paper, at some ten minutes each on two cores
resnet_per_class: Count | None = None  # images a class for the ResNet: 20 in quick, 100 in paper, at most per_class
resnet_epochs: list[Index] | None = None  # when to probe: 0, 10 in quick; 0, 10, 25, 50, 75, 100 in paper
resnet_lr: Positive = 0.05  # SGD's learning rate
resnet_batch_size: Count = 50  # examples in each training step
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

# %% tags=["remove-input"]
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

# %% tags=["remove-input"]
earlier = run.committed("stepwise")
run.figure(
    "finding",
    ratio_curves(earlier),
    alt="The same-class to different-class ratio against the epoch, for three models at the paper's scale.",
    caption="How much more a step moves its own class than another, as training goes on.",
    source=earlier,
)

# %% [markdown]
# Yes, it does. But the labels and predictions are enough to explain that: at its last probe, no model is above its control<!-- none_above -->.
#
# - The ResNet-18 ends at 2.51<!-- resnet_ratio -->, below<!-- resnet_is_below --> its control of 4.30<!-- resnet_control -->. It is above its control at
#   0<!-- resnet_above --> of the 6<!-- resnet_probes --> probes.
# - The linear model ends at 3.83<!-- linear_ratio -->, within noise<!-- linear_is_level --> of its control of 3.83<!-- linear_control -->. It is above it at
#   6<!-- linear_above --> of the 7<!-- linear_probes --> probes.
# - The random features end at 3.84<!-- random_features_ratio -->, within noise<!-- random_features_is_level --> of their control of 3.81<!-- random_features_control -->.
#   They are above it at 1<!-- random_features_above --> of the 6<!-- random_features_probes --> probes.
#
# What the labels cannot explain lies between *different* classes. In all three models, a step at the last probe follows resemblance<!-- all_resemble -->,
# with p-values of at most 0.008<!-- largest_p -->. Airplanes and ships stand out in each<!-- airplane_ship -->.
#
# That is our recorded run of an experiment by [Deng et al. (2021)](../book/bibliography.md#deng2021toward). The bands are 95% intervals, and the thin lines are
# further seeds. The question matters because [the bounds for SGD](sgd.ipynb) are built one update at a time. The rest of this chapter
# explains the figure, runs the experiment, and redraws the paper's Figures 6 and 7.
#
# ## What one step does
#
# Freeze training at the weights $\theta$, and take one step of size $\gamma$ on the training point $z_i$. The loss $l$ at a test
# point $z$ then changes by
#
# $$
# v(z_i, z) = l\big(\theta - \gamma \nabla l(\theta, z_i), z\big) - l(\theta, z).
# $$
#
# A negative value means that the step helped. The paper takes $\gamma = 10^{-6}$. It averages $|v|$, or $v$ itself, over each pair
# of a training class and a test class. We also give one number for each such map, its **ratio**. That is the mean of $|v|$ over pairs
# of the same class, divided by its mean over pairs of different classes.
#
# For so small a step, $v$ is close to $-\gamma\, \nabla l(\theta, z_i) \cdot \nabla l(\theta, z)$. That tells us what to
# expect. Take a linear layer with features $x$. Let its **error** $r$ be its predicted probabilities, minus 1 at the true class.
# Then
#
# $$
# v(z_i, z) \approx -\gamma\, (x_i \cdot x + 1)\, (r_i \cdot r).
# $$
#
# Here is that formula from scratch, for five random points. `lesutil.sgd_step` takes the real step, and agrees.

# %%
with seeded(seed, "example"):
    x, y = torch.randn(5, 4).double(), torch.arange(5) % 3
    layer = nn.Linear(4, 3).double()
r = layer(x).softmax(1).detach() - nn.functional.one_hot(y)
by_hand = -1e-6 * (x @ x.T + 1) * (r @ r.T)

step = sgd_step(layer, (x, y), (x, y), lr=1e-6, method="exact")
torch.testing.assert_close(step.values, by_hand, rtol=0, atol=1e-9)

# %% [markdown]
# Before training, each of the $C$ classes gets a probability near $1/C$. So $r_i \cdot r$ is about $1 - 1/C$ if the labels agree, and
# $-1/C$ if they do not. **An untrained model therefore has a ratio near $C - 1$, from the labels alone**, even if its
# features tell no class from another. So beside each ratio we give a **control**: the ratio of $|r_i \cdot r|$ alone. A
# ratio above its control means that images of one class also have larger inner products.
#
# ## The models
#
# The paper has three: a ResNet-18 without batch normalisation, a linear model on the pixels, and a linear model on the features of a
# random ResNet-18. Each function here builds a network from a seed `s`.


# %%
def head(width, s):
    with seeded(s, "head"):
        return nn.Linear(width, len(names))


def body(s, norm=nn.BatchNorm2d):
    with seeded(s, "resnet"):
        network = resnet18(norm_layer=norm)
    network.fc = nn.Identity()
    return network.eval()


def resnet(s):
    return nn.Sequential(body(s, norm=nn.Identity), head(512, s))


# %% [markdown]
# A `Model` has the network to train, its recipe, and the epochs at which we *probe* it by measuring a step. A recipe lists the
# optimiser, the learning rate, the epochs and the batch size. A `body` is fixed, and turns the images into features first.
#
# **To add a model**, write a function like `resnet` for images of 3 × 32 × 32, and add a line such as
# `"my CNN": Model(cnn, Recipe("sgd", 0.05, 10, 50), [0, 10], per_class=20, seeds=2, method="first-order")`.
#
# - `per_class` is its number of images of each class, 20 by default.
# - `seeds` is 1 by default, and the test of resemblance needs 2.
# - Without `method`, every step is exact, which is slow for a whole network.
# - Training runs to the last probe. The recipe's epochs only set the schedule of its rate.
#
# To leave a model out, delete its entry.

# %%
models = {
    "ResNet-18": Model(
        resnet,
        Recipe("sgd", resnet_lr, max(resnet_epochs), resnet_batch_size),
        resnet_epochs,
        per_class=min(resnet_per_class, per_class),
        seeds=resnet_seeds,
        method=resnet_method,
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
        body=body,
    ),
}

# %% [markdown]
# By default, these three models have the paper's optimisers, rates and batch sizes. The paper leaves some settings open, and these are **our choices**:
#
# - Images keep their 32 pixels, each channel is standardised, and there is no augmentation.
# - SGD has no momentum, and no model has a penalty.
# - The ResNets start from torchvision's initialisation.
# - The random ResNet runs in eval mode. Its head follows the 500-epoch schedule of [the influence experiment](influence.ipynb),
#   and stops at the last probe.
# - We probe at some more epochs than the paper lists, to draw a curve.
#
# ## Training and probing
#
# We train each model, and keep a copy of it at each probe. `sgd_step` then measures $v$ for every pair of images.
#
# Its `"exact"` method takes the real step, in float64, as the paper does. For a ResNet that is slow: one pass over the test images
# for each training image. So by default the ResNet uses `"first-order"`, the inner product of the gradients, and we check some of its
# rows against exact steps. [A later chapter](computing.ipynb) explains both methods.


# %%
def probed(trained, method, rows=None):
    step = partial(sgd_step, lr=probe_lr, method=method, rows=rows, class_names=names)
    return {
        epoch: step(network, trained.train, trained.test)
        for epoch, network in trained.models.items()
    }


setup.require_sizes(run, models, images)
trainings, steps = {}, {}
for title, model in models.items():
    its_seeds = range(seed, seed + model.seeds)
    trainings[title] = {s: setup.trained(run, model, images, s) for s in its_seeds}
    steps[title] = {s: probed(t, model.method) for s, t in trainings[title].items()}

# %% tags=["hide-input"]
errors = {}
for title in (
    title for title, model in models.items() if model.method == "first-order"
):
    rows = page.spread_rows(exact_rows, len(trainings[title][seed].train[1]))
    pairs = zip(
        steps[title][seed].values(),
        probed(trainings[title][seed], "exact", rows).values(),
        strict=True,
    )
    errors[title] = [
        page.relative_error(estimate.values[rows], exact.values)
        for estimate, exact in pairs
    ]
page.keep(run, trainings, steps, errors)
here = run.snapshot()
table = page.probes(here)
run.table("methods", page.method_rows(here))

# %% [markdown]
# ## This run
#
# With several seeds, an accuracy is the median, with the range in brackets. The ratio is the first seed's, and its interval comes
# from resampling images. It is undefined if every training point is fitted so well that its step changes no loss. The *resemblance* is
# [our own test](influence.ipynb) of a pattern off the diagonal. A verdict needs two seeds, whose maps it compares.

# %% tags=["hide-input"]
run.table("probes", page.probe_table(table, beside_paper=False))
for last in page.last_probes(table).itertuples():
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
        **{literal(last.title)}, epoch {last.epoch}.** The ratio is {number(last.ratio)}, {side} its control of
        {number(last.control)}. {resemblance}
    """)

# %% [markdown]
# In the maps, a bright diagonal means that a step is felt most in its own class. Each map is divided by its own mean. A map
# at epoch 0 shows the diagonal before any training.

# %% tags=["hide-input"]
run.figure(
    "absolute",
    panels(here, "absolute"),
    alt="Heat maps of the mean absolute change in loss, by class, for each model at its first and last probe.",
    caption="The size of one step's effect by class, early and late in training.",
)

# %% [markdown]
# Now with the sign. Blue means that the step lowered the loss, and red that it raised it.

# %% tags=["hide-input"]
run.figure(
    "signed",
    panels(here, "signed"),
    alt="Heat maps of the mean signed change in loss, by class, for each model at its first and last probe.",
    caption="The same with the sign kept: blue helps, and red harms.",
)
signs = page.signs(here)
run.say(f"""
    Over all the probes, a step lowers the mean loss of its own class in {signs.own_class_helped:.0%} of the cases. It raises
    that of another class in {signs.other_class_harmed:.0%}.
""")

# %% [markdown]
# Here is the opening figure for this run. Only the part of a ratio that lies above its dashed line can be put down to the images.

# %% tags=["hide-input"]
run.figure(
    "ratio",
    ratio_curves(here),
    alt="The same-class to different-class ratio against the epoch, in this run.",
    caption="How much more a step moves its own class than another, in this run.",
)

# %% [markdown]
# ## At the paper's scale
#
# The figures and tables of this section show a recorded run. Your parameters and models do not change them.
#
# The paper uses 100 training and 100 test images of each CIFAR-10 class, for all three models. It makes no approximation.
# The table says where we make one, and what it costs.

# %% tags=["hide-input"]
setup.vary(run, models, images)
recorded = run.paper_record()
paper_table = page.probes(recorded)
run.table("paper_scale_methods", page.method_rows(recorded))

# %% [markdown]
# Each row of the next figure is a model, and training runs to the right. Late in training, a few columns of a map can outshine the
# rest. A training point that is fitted has almost no gradient, so the classes with unfitted points dominate.

# %% tags=["hide-input"]
run.figure(
    "paper_scale_absolute",
    panels(recorded, "absolute", page.paper.STEPWISE_ACCURACY),
    alt="Our version of the paper's Figure 6: the mean absolute change in loss, by class, through training.",
    caption="The paper's Figure 6, from our recorded run. Each map is divided by its own mean.",
    source=recorded,
)
run.figure(
    "paper_scale_signed",
    panels(recorded, "signed", page.paper.STEPWISE_ACCURACY),
    alt="Our version of the paper's Figure 7: the mean signed change in loss, by class, through training.",
    caption="The paper's Figure 7, from our recorded run: blue helps, and red harms.",
    source=recorded,
)

# %% [markdown]
# Over all the recorded probes, a step lowers the mean loss of its own class in 98%<!-- own_class_helped --> of the cases. It raises that of
# another class in 46%<!-- other_class_harmed -->.
#
# The slider runs through every probe, with the absolute maps above and the signed ones below. Each model shows its latest
# probe, divided by its largest entry. Point at a cell for its value.

# %% tags=["hide-input"]
run.slider(
    "epochs",
    epoch_slider(recorded),
    alt="Absolute and signed class-level maps of each model, with a slider over the epochs.",
    caption="Move the slider through training, and point at a cell for its value.",
    source=recorded,
)

# %% [markdown]
# ### Accuracies

# %% tags=["hide-input"]
run.table("paper_scale_probes", page.probe_table(paper_table, beside_paper=True))

# %% [markdown]
# Even with the same parameters, a seed can give another accuracy. At these rates a step overshoots, and
# training can magnify a rounding error. Rounding depends on the machine and on the number of threads.

# %% tags=["hide-input"]
if linear := models.get("linear"):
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

# %% [markdown]
# Our draw of 1,000 test images is not the paper's, and that alone moves a test accuracy by about 1.4 points (one standard
# error). The training accuracies in mid-training vary far more: at these large rates the weights jump about, as the ranges
# over seeds show. Some gaps are larger than either. The paper does not say how it scales or resizes its images, nor how
# it draws the ResNet's first weights, so we tried other ways, with the first seed. Each cell is training / test accuracy, in per cent:

# %% tags=["hide-input"]
run.table(
    "paper_scale_variations",
    page.variation_table(paper_table, page.variations(recorded)),
)

# %% [markdown]
# For the two linear models, the preparation alone moves the training accuracy by as much as our gaps from the paper. We
# keep the standardised 32-pixel images throughout, rather than choose the row that fits best.
#
# Our ResNet ends near the paper's accuracies, but gets there much sooner. The scale of the pixels does little to slow it. The
# smaller first weights of a plain `nn.Conv2d` bring it near the paper's pace at epoch 10, but leave it far ahead at epoch 50, so
# they explain only a part. Enlarging the images to torchvision's usual 224 pixels is a candidate that we have not tried, as it is
# 49 times the work.
#
# ## Recap
#
# - One step changes the loss by about $-\gamma$ times the inner product of two gradients.
# - A diagonal at epoch 0 comes from the labels and the softmax. It says nothing yet of what the model has learnt.
# - Read a ratio beside its control, and look off the diagonal for resemblance.
# - One step is not a learning algorithm, so it gives no constants for the bounds. [Reruns](stability.ipynb) measure those.
#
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

# %% tags=["remove-input"]
run.finish()
