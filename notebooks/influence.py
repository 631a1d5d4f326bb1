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
# Appendix B of [Deng et al. (2021)](../book/bibliography.md#deng2021toward) asks this of three models on CIFAR-10 [(Krizhevsky, 2009)](../book/bibliography.md#krizhevsky2009learning). This chapter
# redraws the paper's Figures 4 and 5, and recomputes its paragraph "Class-level locally elastic stability".

# %% tags=["hide-input"]
from typing import Literal

import torch
from torch import nn
from torch.func import grad, jacrev
from torchvision.models import resnet18

import lesutil
from lesutil import Recipe
from lesutil.chapters.influence import page, setup
from lesutil.notebook import (
    Count,
    Index,
    NonNegative,
    Positive,
    Profile,
    elasticity_sentence,
    extract,
    literal,
    seeded,
    start,
    train,
)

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

# %% tags=["hide-input"]
quick = {"seeds": 1, "body": "imagenet", "variations": False}
run = start(
    "influence",
    globals(),
    quick=quick,
    paper={"seeds": 3, "body": "fine_tuned", "variations": True},
)
source = run.images()
names = source.class_names
setup.require_sizes(run, source)
draws = {s: source.draw(per_class, s) for s in range(seed, seed + seeds)}
run.array("class_names", names)
# From here on, these use the run's device and its cache.
train, extract, leave_one_out = map(run.bind, (train, extract, lesutil.leave_one_out))

# %% [markdown]
# ## The estimate
#
# Each model is a fixed **body**, which turns an image into features, and a linear **head** on those features. Only the head's
# weights $\theta$ are trained. Training on the $m$ points $z_j$ lowers
#
# $$
# \frac1m \sum_{j=1}^m l(\theta, z_j) + \frac\lambda2 \|\theta\|^2,
# $$
#
# where $l$ is the cross-entropy, and $\lambda$ weighs the penalty. Call this objective's Hessian $H$.
#
# What happens without $z_i$? At a minimiser the gradient is zero. Drop the term of $z_i$, and the gradient becomes
# $-\nabla l(\theta, z_i)/m$. To undo that, the weights must move by about $H^{-1} \nabla l(\theta, z_i)/m$. Call the new weights
# $\theta^{-i}$. To first order, the loss at a test point $z$ follows:
#
# $$
# l(\theta, z) - l(\theta^{-i}, z) \approx -\frac1m \nabla l(\theta, z)^\top H^{-1} \nabla l(\theta, z_i).
# $$
#
# This is the *influence estimate* [(Koh and Liang, 2017)](../book/bibliography.md#koh2017understanding). It is the loss with $z_i$ minus the loss without it, so
# a **negative value means that $z_i$ helped**.
#
# Here is the formula from scratch, for 20 random training points and one test point. `lesutil.leave_one_out` gives the same
# value. It also scales to thousands of weights, as [a later chapter](computing.ipynb) explains.

# %%
with seeded(seed, "example"):
    x, y = torch.randn(21, 4).double(), torch.arange(21) % 3
    small = nn.Linear(4, 3, bias=False).double()
theta = small.weight.detach().flatten()


def loss(theta, rows):
    return nn.functional.cross_entropy(x[rows] @ theta.view(3, 4).T, y[rows])


H = jacrev(grad(loss))(theta, slice(20)) + 0.1 * torch.eye(12).double()
by_hand = -grad(loss)(theta, [20]) @ torch.linalg.solve(H, grad(loss)(theta, [0])) / 20

result = leave_one_out(
    small, (x[:20], y[:20]), (x[20:], y[20:]), l2=0.1, method="influence"
)
torch.testing.assert_close(result.values[0, 0], by_hand)

# %% [markdown]
# ## The models
#
# The paper's three models differ in their bodies: a pretrained ResNet-18, an untrained one, and none at all.

# %% tags=["remove-input"]
pretrained = setup.pretrained(run, source)
bodies_used = {
    "imagenet": "has ImageNet weights (timm/resnet18.a1_in1k), and sees images enlarged to 128 pixels. The paper's was trained on CIFAR-10",
    "fine_tuned": "is an ImageNet ResNet-18 (microsoft/resnet-18) that we fine-tuned on the whole training set",
}
run.say(f"""
    We draw {len(draws[seed].train.labels):,} training images from {literal(source.name)}, and test images likewise.
    In this run the `pretrained` body {"is left out" if pretrained is None else bodies_used[body]}.
""")

# %% [markdown]
# **To add a model**, add a line to `bodies`: a title, and a function that builds the body. A body takes a batch of images, of
# 3 × 32 × 32 numbers each, and returns one row of features for each. Its head is trained by `usual`, unless you also add a line to
# `recipes`. A recipe lists the optimiser, the learning rate, the epochs, the batch size and $\lambda$. The body runs in eval mode, and
# is not trained; the second exercise trains one. Your model always runs: the parameter `models` chooses among the paper's three.


# %%
def random_resnet():
    network = resnet18()
    network.fc = nn.Identity()
    return network.eval()


bodies = {
    "pretrained ResNet-18": lambda: pretrained,
    "random features": random_resnet,
    "linear model": nn.Flatten,
}

usual = Recipe("adam", pretrained_lr, pretrained_epochs, pretrained_batch_size, l2)
recipes = {
    "random features": Recipe(
        "adam",
        random_features_lr,
        random_features_epochs,
        random_features_batch_size,
        l2,
        schedule="thirds",
    ),
    "linear model": Recipe("adam", linear_lr, linear_epochs, linear_batch_size, l2),
}

# %% [markdown]
# By default, these three recipes are the paper's. The scaling of the pixels (ImageNet's channel means and deviations) and running the random body in
# eval mode are **our choices**. For each model and seed, we compute the features once and train a head on them.


# %%
def fit(build, recipe, s):
    with seeded(s, "resnet"):
        fixed = build()
    sides = [side.examples(run.device) for side in (draws[s].train, draws[s].test)]
    training, test = [(extract(fixed, x).flatten(1), y) for x, y in sides]
    with seeded(s, "head"):
        first = nn.Linear(training[0].shape[1], len(names))
    head = train(first, training, recipe, seed=s)
    return setup.TrainedHead(first, head, training, test, recipe, s)


heads = {
    title: [fit(build, recipes.get(title, usual), s) for s in draws]
    for title, build in setup.chosen(bodies, models, pretrained).items()
}

# %% [markdown]
# One call gives a model's whole matrix, every training image against every test image. Here is the first model's summary.


# %%
def estimate(t, l2=None):
    l2 = t.recipe.l2 if l2 is None else l2  # the penalty that the head was trained with
    return leave_one_out(
        t.head, t.train, t.test, l2=l2, method="influence", class_names=names
    )


results = {title: [estimate(t) for t in each] for title, each in heads.items()}
first = next(iter(results))
results[first][0]

# %% [markdown]
# A result reports its own diagnostics, and warns if the estimate may be far from a true refit. Each model's warnings are
# below. We follow the paper, and take the estimates as they are. [The chapter on accuracy](accuracy.ipynb) measures the error.
#
# With several seeds, accuracies and maxima are medians, with the range in brackets. Maps, ratios and images are the first seed's.
# The paper's columns are for its own settings: 1,000 training images, and $\lambda = 10^{-7}$.

# %% tags=["hide-input"]
page.keep(run, heads, results)
here = run.snapshot()
table = page.by_seed(here)
for title, each in results.items():
    said = " ".join(page.warnings_of(each[0])) or "No warning."
    run.say(f"**{literal(title)}.** {literal(said)}")
run.table("accuracies", page.accuracy_rows(table, compare=source.is_cifar10))

# %% [markdown]
# ## Class against class
#
# We average the size of the change over all pairs of one training class and one test class. The models' changes can differ
# greatly in size, so each map is divided by its own mean. Look for a bright diagonal, and for bright cells off it.

# %% tags=["hide-input"]
run.figure(
    "absolute",
    page.maps(here, "absolute"),
    alt="Heat maps of the mean absolute change in loss, training class against test class, one for each model.",
    caption="How much a training class, across, moves a test class, down. Each map is divided by its own mean.",
)

# %% [markdown]
# The **diagonal ratio** sums a map up. It is the mean over pairs of the same class, divided by the mean over pairs of different
# classes. Its interval comes from resampling images.
#
# A bright diagonal need not mean that a model has learnt which images are alike. Two images with the same label push the same
# output up, whatever they show. With $C$ classes, that effect of the *labels alone* gives a ratio of $C - 1$.
#
# What labels cannot give is a pattern *off* the diagonal. So we split the images into two halves, and draw a map for each. The
# **resemblance** is the correlation between the two maps, off their diagonals, after we take out how sensitive each class is as a
# whole. This test is ours, not the paper's.
#
# Here it needs care. A head that stops short of its minimiser favours some classes, and both halves share that head. Even noise
# can then pass. So with two seeds or more (`-p seeds 2`), the maps of two separate trainings take the place of the halves. With one
# seed we give no verdict. [The chapter on accuracy](accuracy.ipynb) gives one, at the minimiser.

# %% tags=["hide-input"]
run.table("ratios", page.ratio_rows(table))
for title, found in page.elasticities(table).items():
    if found.is_conclusive:
        run.say(literal(elasticity_sentence(f"the {title}", found)))

# %% [markdown]
# Next we keep the sign. A blue cell is a training class that helps a test class, and a red cell is one that harms it. Within a
# cell, pairs of opposite sign cancel, so these means are smaller than those above.

# %% tags=["hide-input"]
run.figure(
    "signed",
    page.maps(here, "signed"),
    alt="Heat maps of the mean signed change in loss, on a scale centred on zero, one for each model.",
    caption="The same with the sign kept: blue helps, and red harms.",
)
run.table("signs", page.sign_rows(here))

# %% [markdown]
# ## The largest changes
#
# Stability bounds care about the worst pair, not the mean. The paper takes the *maximum* in each cell, and summarises that
# matrix. It does not say along which axis it averages, so we give both.

# %% tags=["hide-input"]
run.table("maxima", page.maxima_rows(table, compare=source.is_cifar10))

# %% [markdown]
# Uniform stability pays for the first row. A bound that averages over classes would pay only for one of the next two.
# These numbers are changes in the loss, $\beta_m$; the theorems' $\beta$ is $m$ times as large.
#
# Which images are behind the maxima? For each model, here is the training image with the largest single effect. The number over a
# test image is the change in its loss: negative if the training image helps it.

# %% tags=["hide-input"]
run.figure(
    "examples",
    page.strongest_images(results, draws[seed]),
    alt="For each model, one training image, followed by the test images whose loss it changes most.",
    caption="The training image with the largest single effect, on the left, and the test images that it moves most.",
)

# %% [markdown]
# ## At the paper's scale
#
# This section shows a recorded run. Your parameters and models do not change it.
#
# The paper's network was first trained on all of CIFAR-10 (its footnote 4). The `paper` profile does the same, by
# fine-tuning an ImageNet ResNet-18 (microsoft/resnet-18), which is **our choice**: all but its first layer, at 96 pixels,
# for three epochs of SGD with flips, small shifts and label smoothing. That takes about half an hour on two cores. The run has
# three seeds, with that one body.
#
# <div class="note">
#
# **Note**
#
# That body has already seen the training images of the head. Removing one from the head does not remove it from the
# model, so these are sensitivities of the last layer alone.
#
# </div>

# %% tags=["hide-input"]
setup.vary(run, heads, draws[seed])
setup.score_on_whole_test_set(run, heads, bodies, source)

# %% tags=["hide-input"]
record = run.paper_record()
recorded = page.by_seed(record)
run.figure(
    "absolute_paper",
    page.maps(record, "absolute"),
    alt="Our version of the paper's Figure 4: the mean absolute change by class.",
    caption="The paper's Figure 4, from our recorded run. Each map is divided by its own mean, so compare patterns and not brightness.",
    source=record,
)
run.figure(
    "signed_paper",
    page.maps(record, "signed"),
    alt="Our version of the paper's Figure 5: the mean signed change by class.",
    caption="The paper's Figure 5, from our recorded run: blue helps, and red harms.",
    source=record,
)
run.table("ratios_paper", page.ratio_rows(recorded))

# %% [markdown]
# In the recorded run, no model's diagonal ratio is above what labels alone give<!-- labels_suffice -->. The linear model's is the
# largest<!-- linear_is_largest -->, at 8.5<!-- linear_ratio -->, and there our picture differs from the paper's, whose maxima for that model show no diagonal.
# Off the diagonal, sensitivity follows resemblance in all three models<!-- all_resemble -->. Airplanes and ships stand out in each, and so do
# automobiles and trucks<!-- vehicles_stand_out -->.
#
# The maps and ratios are those of the first seed. Its test of resemblance takes the next seed as the second training.
# The next tables give medians over the seeds, with their range.

# %% tags=["hide-input"]
run.table("accuracies_paper", page.accuracy_rows(recorded, compare=True))

# %% [markdown]
# The paper prints class-level maxima for two of the three models:

# %% tags=["hide-input"]
run.table("maxima_paper", page.maxima_rows(recorded, compare=True))

# %% [markdown]
# ### Why the maxima differ
#
# A maximum is set by one extreme pair, so the seed alone can move it a long way: see the ranges above. So can details that the
# paper does not give: how it scales its pixels, how well its head fits, whether it damps the Hessian to invert it, and in what precision. We change one of these at a time, for the
# first seed. The float32 rows solve the dense Hessian by LU, in the span of the training features. Where they differ from
# ours, the difference is rounding error, and changes from one machine to the next.

# %% tags=["hide-input"]
run.table("variations_paper", page.variation_rows(page.variations(record)))

# %% [markdown]
# We keep our first choices throughout, rather than pick the row that fits best. [The replication page](replication.ipynb) gives a
# verdict on each number.
#
# ## Recap
#
# - The influence estimate turns $m$ retrainings into one linear solve.
# - A bright diagonal can come from the labels alone. Look off the diagonal for resemblance.
# - These are estimates, taken at weights that are not a minimiser. [The chapter on accuracy](accuracy.ipynb) retrains instead.
#
# ## Exercises
#
# **1. Damping.** Keep the first model's weights, but put $\lambda = 1$ in the Hessian. Will the largest change rise or fall?

# %% tags=["hide-cell"]
before, after = (
    float(s.values.abs().max())
    for s in (results[first][0], estimate(heads[first][0], l2=1.0))
)
run.say(f"""
    It goes from {before:.2g} to {after:.2g}. The formula divides by the curvature. Where the loss is nearly flat, the
    penalty is almost all the curvature that there is.
""")

# %% [markdown]
# **2. A trained body.** Build a small CNN, and train it whole on the training images before you fix its body. Will a head on it
# beat a head on the same CNN untrained?


# %% tags=["hide-cell"]
def cnn():
    layers = [
        nn.Conv2d(3, 16, 3, stride=2),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, stride=2),
        nn.ReLU(),
    ]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(2), nn.Flatten())


# To see it in this run's figures, move `cnn` and `trained_cnn` above `bodies`, and add a
# line there. Every seed then shares a body that is trained on the first seed's images.
def trained_cnn():
    whole = nn.Sequential(cnn(), nn.Linear(128, len(names)))
    examples = draws[seed].train.examples(run.device)
    return train(whole, examples, Recipe("adam", 3e-3, 8, 50), seed=seed)[0]


plain, taught = (
    fit(build, Recipe("adam", 0.01, 20, 50, l2), seed).accuracies()[1]
    for build in (cnn, trained_cnn)
)
run.say(f"""
    The test accuracy is {plain:.0f}% with the untrained body, and {taught:.0f}% with the trained one. A trained body has seen
    the training images, and the estimate takes an image out of the head alone.
""")

# %% tags=["remove-input"]
run.finish()
