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
# The bounds for {doc}`SGD <sgd>` are built one update at a time. So does a single update already act locally? If we
# take one step on a cat, does the loss move more at other cats than at trucks, and does that last through training?
#
# Figures 6 and 7 of {cite:t}`deng2021toward` ask this of three models: a ResNet-18 without batch normalisation, a
# linear model on the pixels, and a linear model on the features of a random ResNet-18. We run the experiment here, and
# then show it at the paper's scale.

# %% tags=["hide-input"]
from dataclasses import replace
from functools import partial
from typing import Literal

from lesutil import sgd_step
from lesutil.chapters import paper, stepwise
from lesutil.chapters.stepwise_figures import epoch_slider, panels, ratio_curves
from lesutil.estimators.reports import relative_error
from lesutil.float64_speed import is_slow_at_float64
from lesutil.models import plans
from lesutil.models.stepwise import Preparation, train_trajectory
from lesutil.models.training import Recipe
from lesutil.report.parameters import Count, Index, Positive, Profile
from lesutil.report.run import start

# %% tags=["parameters"]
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

# %%
run = start(
    "stepwise",
    globals(),
    quick={"seeds": 1, "resnet_seeds": 1, "resnet_per_class": 20, "resnet_epochs": [0, 10], "exact_rows": 5, "variations": False},
    paper={"seeds": 3, "resnet_seeds": 3, "resnet_per_class": 100, "resnet_epochs": [0, 10, 25, 50, 75, 100], "exact_rows": 50, "variations": True},
)  # fmt: skip
affordable = (
    "exact"
    if profile == "paper" and run.device.type == "cuda" and not is_slow_at_float64(run.device)
    else "first-order"
)
resnet_method = run.parameters["resnet_method"] = resnet_method or affordable

# %% [markdown]
# ## What one step does
#
# Freeze training at the weights $\theta$, take one step of size $\eta$ on the training point $z_i$, and look at the loss
# at a test point $z$:
#
# $$
# \Delta(z_i, z) = l\big(\theta - \eta \nabla l(\theta, z_i), z\big) - l(\theta, z).
# $$
#
# A negative value means that the step helped. The paper probes with $\eta = 10^{-6}$, and averages $|\Delta|$ (Figure 6)
# or $\Delta$ (Figure 7) over each pair of a training class and a test class. We also give one number for each map, its
# **ratio**: the mean of $|\Delta|$ over pairs of the same class, divided by its mean over pairs of different classes.
#
# For so small a step, $\Delta$ is close to $-\eta\, \nabla l(\theta, z_i) \cdot \nabla l(\theta, z)$. That tells us what to
# expect. For a linear layer with features $x$ and softmax outputs $p$, let $r = p - e_y$ be the error in the
# probabilities. Then
#
# $$
# \Delta(z_i, z) \approx -\eta\, (x_i \cdot x + 1)\, (r_i \cdot r).
# $$
#
# Before training, $p$ is nearly uniform over the $C$ classes. So $r_i \cdot r$ is about $1 - 1/C$ if the labels agree, and
# $-1/C$ if they do not. **An untrained model therefore has a ratio near $C - 1$, from the labels alone**, even if its
# features tell no class from another. So beside each ratio we give a **control**: the ratio of $|r_i \cdot r|$ alone. A
# ratio above its control means that images of one class also have larger inner products.
#
# ## Training
#
# The optimisers, rates and batch sizes are the paper's. It leaves some settings open, and these are **our choices**:
#
# - Images keep their 32 pixels, each channel is standardised, and there is no augmentation.
# - SGD has no momentum, and no model has a penalty.
# - The ResNets start from torchvision's initialisation.
# - The random ResNet runs in eval mode. Its head follows the 500-epoch schedule of the {doc}`influence <influence>`
#   experiment, and stops at the last probe.
# - We probe at some more epochs than the paper lists, to draw a curve.

# %%
images = run.images()
run.array("class_names", images.class_names)
small, probes = plans.drawn_sizes(images, min(resnet_per_class, per_class)), resnet_seeds * len(resnet_epochs)
plans.require_matrices(plans.drawn_sizes(images, per_class), seeds * len(linear_epochs + features_epochs) + probes)
plans.require_resnets(resnet_seeds * sum(small), 32, resnet_batch_size, run.device, copies=probes)
exact_steps = probes * small[0] if resnet_method == "exact" else len(resnet_epochs) * min(exact_rows, small[0])
plans.forecast_exact_steps(exact_steps * small[1], run.device)
epochs = {"resnet": resnet_epochs, "linear": linear_epochs, "random_features": features_epochs}
recipes = {
    "resnet": Recipe("sgd", resnet_lr, max(resnet_epochs), resnet_batch_size),
    "linear": Recipe("sgd", linear_lr, max(linear_epochs), linear_batch_size),
    "random_features": Recipe("adam", features_lr, features_schedule, features_batch_size, schedule="thirds"),
}


# %%
def trained(name, s, at, **options):
    drawn = images.draw(min(resnet_per_class, per_class) if name == "resnet" else per_class, s)
    return train_trajectory(name, drawn, recipes[name], at, seed=s, device=run.device, cache=run.cache, **options)


seeds_of = {name: range(seed, seed + (resnet_seeds if name == "resnet" else seeds)) for name in recipes}
trajectories = {name: {s: trained(name, s, epochs[name]) for s in seeds_of[name]} for name in recipes}

# %% [markdown]
# ## Probing
#
# `sgd_step` measures $\Delta$ for every pair. Its `"exact"` method takes the real step, in float64, as the paper does. For
# the two linear models that takes seconds. For the ResNet it is one pass over the test images for each training image, so
# the `paper` profile does it only on a GPU that is fast at float64. Otherwise we use `"first-order"`, the inner product of the gradients, and check
# it against exact rows of the first seed. {doc}`computing` explains both.


# %%
def probed(trajectory, method, rows=None):
    step = partial(sgd_step, lr=probe_lr, method=method, rows=rows, device=run.device, cache=run.cache)
    sides, names = (trajectory.train, trajectory.test), images.class_names
    return {epoch: step(model, *sides, class_names=names) for epoch, model in trajectory.models.items()}


steps = {}
for name, by_seed in trajectories.items():
    steps[name] = {s: probed(t, resnet_method if name == "resnet" else "exact") for s, t in by_seed.items()}
    stepwise.keep_results(run, name, by_seed, steps[name])

# %%
resnet = trajectories["resnet"][seed]
rows = range(len(resnet.train[1]))
if resnet_method == "first-order":
    rows = stepwise.spread_rows(exact_rows, len(rows))
    pairs = zip(steps["resnet"][seed].values(), probed(resnet, "exact", rows).values(), strict=True)
    errors = [relative_error(estimate.values[rows], exact.values) for estimate, exact in pairs]
    run.array("resnet_first_order_error", errors)
    run.metric("resnet_first_order_error", max(errors))
run.metric("resnet_exact_rows", len(rows))

# %% tags=["hide-input"]
here = run.snapshot()
for phrase, text in stepwise.findings(here).items():
    run.glue(phrase, text)
run.glue("untrained_ratio", len(images.class_names) - 1)
run.table("resnet_method", stepwise.error_table(here))

# %% [markdown]
# In this run the ResNet's values are {glue:text}`method`. An error is the norm of the difference from the exact rows, as
# a share of their norm.
#
# ## This run

# %% tags=["hide-input"]
run.table("probes", stepwise.probe_table(here, beside_paper=False))

# %% [markdown]
# With several seeds, an accuracy is the median, with the range in brackets. The ratio is the first seed's. Pairs that
# share an image are not independent, so its interval comes from resampling the images within each class. A ratio is
# undefined if every training point is fitted so well that its step changes no loss in float64. The resemblance is our own
# test of a pattern off the diagonal ({doc}`influence`). At the last probes:

# %% tags=["hide-input"]
run.say(stepwise.conclusions(here))

# %%
run.figure(
    "absolute",
    panels(here, "absolute"),
    alt="Heat maps of the mean absolute change in loss, by class, for three models at their first and last epochs.",
)

# %% [markdown]
# Each panel has its own scale, with training classes across and test classes down. A bright diagonal means that a step is
# felt most in its own class. In the top row the ratios are {glue:text}`resnet_start`, {glue:text}`linear_start` and
# {glue:text}`random_features_start`, beside $C - 1 =$ {glue:text}`untrained_ratio`. In the bottom row they are
# {glue:text}`resnet_end`, {glue:text}`linear_end` and {glue:text}`random_features_end`.

# %%
run.figure(
    "signed",
    panels(here, "signed"),
    alt="Heat maps of the mean signed change in loss, by class, for three models at their first and last epochs.",
)

# %% [markdown]
# Blue means that the step lowered the loss. Over all the epochs, {glue:text}`helps` of the diagonal entries are blue, and
# {glue:text}`harms` of the others are red: there, a step on one class costs another.

# %%
run.figure(
    "ratio", ratio_curves(here), alt="The same-class to different-class ratio against the epoch, for three models."
)

# %% [markdown]
# The bands are the 95% intervals, and each dashed line is a model's control. Only the part of a ratio that lies above its
# dashed line can be put down to the features.
#
# ## At the paper's scale
#
# The paper uses 100 training and 100 test images of each CIFAR-10 class, for all three models.

# %% tags=["hide-input"]
varied = {}
if variations:
    tried = {
        "resnet": [Preparation((-1, 1))],
        "linear": [Preparation((-1, 1)), Preparation((0, 1))],
        "random_features": [Preparation(side=96), Preparation(side=224)],
    }
    for name, preparations in tried.items():
        at = [10] if name == "resnet" else list(paper.STEPWISE_ACCURACY[name])
        varied |= {(name, str(way)): trained(name, seed, at, preparation=way) for way in preparations}
    at = list(paper.STEPWISE_ACCURACY["resnet"])
    varied["resnet", stepwise.SMALL_WEIGHTS] = trained("resnet", seed, at, small_weights=True)
stepwise.keep_variations(run, varied)

# %% tags=["hide-input"]
recorded = run.paper_record()
for phrase, text in stepwise.findings(recorded).items():
    run.glue(f"recorded_{phrase}", text)
run.table("paper_scale_resnet_method", stepwise.error_table(recorded))

# %% [markdown]
# The paper made no approximation. Here the two linear models are exact, and the ResNet's values are
# **{glue:text}`recorded_method`**.

# %% tags=["hide-input"]
run.figure(
    "paper_scale_absolute",
    panels(recorded, "absolute", paper.STEPWISE_ACCURACY),
    alt="Our Figure 6: heat maps of the mean absolute change in loss, by class, at every epoch that the paper lists.",
    source=recorded,
)

# %% [markdown]
# This is our Figure 6, with a column for each model, and training running downwards. Late in training, a few columns can outshine
# the rest: a training point that is fitted has almost no gradient, so the classes with unfitted points dominate.

# %% tags=["hide-input"]
run.figure(
    "paper_scale_signed",
    panels(recorded, "signed", paper.STEPWISE_ACCURACY),
    alt="Our Figure 7: heat maps of the mean signed change in loss, by class, at every epoch that the paper lists.",
    source=recorded,
)

# %% [markdown]
# This is our Figure 7. A step lowers the mean loss of its own class in {glue:text}`recorded_helps` of the cases, and
# raises that of another class in {glue:text}`recorded_harms`.

# %% tags=["hide-input"]
run.figure(
    "paper_scale_ratio",
    ratio_curves(recorded),
    alt="The same-class to different-class ratio against the epoch, for three models at the paper's scale.",
    source=recorded,
)
run.say(stepwise.conclusions(recorded))

# %% [markdown]
# Thin lines are further seeds. Through training, the ratio goes from {glue:text}`recorded_resnet_start` to
# {glue:text}`recorded_resnet_end` for the ResNet, from {glue:text}`recorded_linear_start` to
# {glue:text}`recorded_linear_end` for the linear model, and from {glue:text}`recorded_random_features_start` to
# {glue:text}`recorded_random_features_end` for the random features.

# %% tags=["hide-input"]
run.slider(
    "epochs",
    epoch_slider(recorded),
    alt="Absolute and signed class-level maps of the three models, with a slider over the epochs.",
    source=recorded,
)

# %% [markdown]
# The slider runs through every probe, with the absolute maps above and the signed ones below. Each model shows its latest
# probe, divided by its largest entry; point at a cell for its value.
#
# ### Accuracies

# %% tags=["hide-input"]
run.table("paper_scale_probes", stepwise.probe_table(recorded, beside_paper=True))

# %% [markdown]
# The same seed can give another accuracy here than in the table of this run, above. At these rates a step overshoots, and
# training can magnify a rounding error. Rounding depends on the machine and on the number of threads. To see how much that
# matters, we train the linear model again with its rate changed by one part in a million.

# %%
nudged = replace(recipes["linear"], lr=linear_lr * (1 + 1e-6))
again = train_trajectory("linear", images.draw(per_class, seed), nudged, linear_epochs, seed=seed, device=run.device)
pairs = zip(again.accuracies(), trajectories["linear"][seed].accuracies(), strict=True)
run.metric("linear_rounding_points", max(abs(one[0] - other[0]) for one, other in pairs), ".1f")

# %% [markdown]
# That moves its training accuracy by up to {glue:text}`linear_rounding_points` points.
#
# Our draw of 1,000 test images is not the paper's, and that alone moves a test accuracy by about 1.4 points (one standard
# error). The training accuracies in mid-training vary far more: at these large rates the weights jump about, as the ranges
# over seeds show. Some gaps are larger than either. The paper does not say how it scales or resizes its images, nor how
# it draws the ResNet's first weights, so we tried other ways, with the first seed. Each cell is training / test accuracy, in per cent:

# %% tags=["hide-input"]
run.table("paper_scale_variations", stepwise.variation_table(recorded))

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
# - One step changes the loss by about $-\eta$ times the inner product of two gradients.
# - A diagonal at epoch 0 comes from the labels and the softmax. It says nothing yet of what the model has learnt.
# - Read a ratio beside its control, and look off the diagonal for resemblance.
# - One step is not a learning algorithm, so it gives no constants for the bounds. {doc}`influence` measures those.

# %% tags=["remove-input"]
run.finish()
