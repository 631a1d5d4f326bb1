# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Is the algorithm itself locally elastic?
#
# The paper's pictures of local elasticity are estimates in a network's last layer, or the effects of one SGD step. Its theorems are about something
# else: the change when the *whole training* runs without a point. Here we measure that change, by training small networks
# again and again. We ask three questions.
#
# 1. Is the largest average sensitivity, $B$, far below the worst case, $M_\beta$? That is all that the bound needs.
# 2. Does sensitivity follow resemblance between images? That is what the name claims.
# 3. Can a cheap estimate take the place of reruns?
#
# At the end we rerun algorithms for which the paper proves a bound, and see how near they come to it.

# %% tags=["hide-input"]
import math
import warnings
from dataclasses import replace
from typing import Literal

import numpy as np
from sklearn.kernel_ridge import KernelRidge
from sklearn.svm import SVC, LinearSVC
from torch import nn
from torchvision.models import resnet18

import lesutil
from lesutil.chapters import stability
from lesutil.chapters.stability import coupled_runs, plant_wrong_labels
from lesutil.notebook import (
    Count,
    Index,
    NonNegative,
    Positive,
    Profile,
    Share,
    seeded,
    start,
    train,
)

# %% tags=["parameters", "hide-input"]
# fmt: off
profile: Profile = "quick"  # quick or paper; sets rows, seeds and per_class
seed: Index = 0  # draws the images and the first weights, and is the first seed of the batches
device: str = "auto"  # auto, cpu, cuda or cuda:N
data: str | None = None  # cifar10, digits or a path; by default LESUTIL_DATA
architecture: Literal["mlp", "cnn", "resnet18"] | None = None  # one network alone; by default the MLP and the CNN
optimizer: Literal["sgd", "adam", "adamw"] = "sgd"  # how a step is taken
schedule: Literal["constant", "cosine", "thirds", "triangle"] = "constant"  # how the rate changes
label_noise: Share = 0.0  # the share of training labels that are made wrong
rows: Count | None = None  # training images to rerun without: 20 in quick, 300 in paper
seeds: Count | None = None  # orders of the batches to average over: 2 in quick, 3 in paper
per_class: Count | None = None  # images of each class, for training and for test: 50 in quick, 100 in paper
pixels: Count = 16  # the side of the images
lr: Positive | None = None  # the learning rate; by default 0.05 for sgd, and otherwise 0.001
epochs: Count = 10  # passes over the training set
batch_size: Count = 50  # examples in each step
l2: NonNegative = 1e-4  # the penalty's weight, lambda
# fmt: on

# %% tags=["hide-input"]
quick = {"rows": 20, "seeds": 2, "per_class": 50}
paper = {"rows": 300, "seeds": 3, "per_class": 100}
run = start("stability", globals(), quick=quick, paper=paper)
source = run.images()
names = source.class_names
stability.require_small_networks(
    source, per_class, pixels, batch_size, rows, run.device
)
drawn = source.draw(per_class, seed)
x, y = stability.shrunk(drawn.train, pixels, run.device)
y, _ = plant_wrong_labels(y, label_noise, seed)
test = stability.shrunk(drawn.test, pixels, run.device)
run.array("class_names", names)
train = run.bind(train)  # with the run's cache
where = {"class_names": names, "device": run.device, "cache": run.cache}
warnings.simplefilter(
    "ignore", lesutil.UnsafeEstimateWarning
)  # the page reports each doubt

# %% [markdown]
# ## The networks and their training
#
# Every layer is trained. The networks are small, since each is trained hundreds of times. They and their recipe are **our
# choices**: the paper has no such experiment. GELU is a smooth version of ReLU. **To add a model**, write a function
# like `cnn`, and add the line `builders["my network"] = my_network` below that of `builders`.


# %%
def mlp():
    hidden = [nn.Linear(3 * pixels**2, 64), nn.GELU()]
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(64, len(names)))


def cnn():
    first = [nn.Conv2d(3, 16, 3, stride=2, padding=1), nn.GELU()]
    second = [nn.Conv2d(16, 32, 3, stride=2, padding=1), nn.GELU()]
    last = nn.Linear(32 * math.ceil(pixels / 4) ** 2, len(names))
    return nn.Sequential(*first, *second, nn.Flatten(), last)


def resnet():
    return resnet18(num_classes=len(names))


known = {"mlp": ("MLP", mlp), "cnn": ("CNN", cnn), "resnet18": ("ResNet-18", resnet)}
builders = dict(map(known.get, [architecture] if architecture else ["mlp", "cnn"]))


def untrained(title, start=seed):
    with seeded(start, title):
        return builders[title]()


models = {title: untrained(title) for title in builders}

rate = lr or (0.05 if optimizer == "sgd" else 0.001)
recipe = lesutil.Recipe(optimizer, rate, epochs, batch_size, l2, schedule=schedule)

# %% [markdown]
# ## Training without an image
#
# `rerun` trains each network with all $m$ images, and again without each chosen one. The two runs of a pair start from
# the same weights and take the same batches. We repeat each pair with several orders of the batches, and average. As
# everywhere, $\beta$ is $m$ times the size of the change in the loss.
#
# We need a **control**: a problem in which there is nothing to learn. So we also train the first network with the images
# shuffled against their labels, in the training set and in the test set.

# %%
chosen, orders = stability.in_turn(y, rows), list(range(seed, seed + seeds))
options = dict(where, rows=chosen)


def rerun(model, training, test, **changed):
    settings = {"seeds": orders, **options, **changed}
    return lesutil.rerun(lesutil.Training(model, recipe), training, test, **settings)


def shuffled(sides, seed):
    return [(stability.unrelated(images, seed), labels) for images, labels in sides]


results = {title: rerun(model, (x, y), test) for title, model in models.items()}

first = next(iter(models))
control = f"{first} with shuffled labels"
results[control] = rerun(models[first], *shuffled([(x, y), test], seed))
results[first]

# %% [markdown]
# The test of resemblance, below, also needs a **second training** of each: on other training images, and from other first
# weights. One order of the batches is enough for that.

# %%
spare = stability.beyond(source.draw(2 * per_class, seed).train, per_class)
again = {}
if len(spare.labels) > len(names):
    other_x, other_y = stability.shrunk(spare, pixels, run.device)
    sides = [(other_x, plant_wrong_labels(other_y, label_noise, seed + 1)[0]), test]
    once = {"seeds": [seed + seeds], "rows": stability.in_turn(sides[0][1], rows)}
    again = {
        title: rerun(untrained(title, seed + 1), *sides, **once) for title in models
    }
    again[control] = rerun(
        untrained(first, seed + 1), *shuffled(sides, seed + 1), **once
    )

# %% [markdown]
# ## Cheap estimates of the same thing
#
# Let $T$ be the sum of the step sizes. We score three estimates, each averaged over the same orders of the batches.
#
# - **Influence** in the last layer, damped by $1/T$ for the reason given in [the last chapter](two_layer.ipynb).
# - **A Newton step** in the last layer, with $\lambda + 1/T$ as its penalty. It is influence, corrected for the curvature
#   that the removed image supplied.
# - **One SGD step** in every layer, at the trained weights. Over the whole training an image has a total step size
#   of $T/m$, so that is the size that we give it.
#
# These scales are reasoned for SGD. Adam rescales its steps, so with it only the correlations mean much. As a yardstick,
# we also score the reruns of one order against those of the others.

# %%
steps = epochs * math.ceil(len(y) / batch_size)
T = sum(recipe.rate(step / steps) for step in range(steps))


def estimates(model, order):
    sides = (train(model, (x, y), recipe, seed=order), (x, y), test)
    last_layer = {"l2": l2 + 1 / T, **options}
    return {
        "influence": lesutil.leave_one_out(*sides, **last_layer),
        "Newton": lesutil.leave_one_out(*sides, method="newton", **last_layer),
        "one SGD step": lesutil.sgd_step(
            *sides, lr=T / len(y), method="first-order", **options
        ),
    }


for title, model in models.items():
    each = [estimates(model, order) for order in orders]
    means = {
        name: sum(found[name].values for found in each) / seeds for name in each[0]
    }
    pairs = {name: (mean, results[title].values) for name, mean in means.items()}
    if seeds > 1:
        one, others = (
            rerun(model, (x, y), test, seeds=part) for part in (orders[:1], orders[1:])
        )
        pairs["a rerun in another order"] = (one.values, others.values)
    stability.keep_scores(run, title, pairs)
stability.keep_reruns(run, results, again, y[chosen], test[1])

# %% [markdown]
# ## This run
#
# Only some training images are rerun, so $M_\beta$ and $B$ are lower estimates. The last column says how much of the
# values' mean square comes from the order of the batches.

# %% tags=["hide-input"]
here = run.snapshot()
run.table("constants", stability.constants_rows(here))
run.say(stability.constants_sentence(here))

# %% [markdown]
# With few rows of each class, a map is rough and the test of resemblance has little power. The next sections explain
# these three displays, with more rows.

# %% tags=["hide-input"]
run.figure(
    "maps",
    stability.maps(here),
    alt="Class-level maps from this run's reruns, with the noise between seeds.",
)
run.table("elasticity", stability.elasticity_rows(here))
run.table("scores", stability.score_rows(here))

# %% [markdown]
# ## 1. Is the average far below the worst case?

# %% tags=["hide-input"]
record = run.paper_record()
run.table("constants_paper", stability.constants_rows(record))
run.say(stability.constants_sentence(record))

# %% [markdown]
# The larger $M_\beta / B$ is, the more a locally elastic bound can gain on a uniform one. Compare it with the control's. The
# bound does not ask *why* the average is small, so a large ratio is no evidence that a network has learnt anything.
#
# ## 2. Does sensitivity follow resemblance?
#
# Here is the paper's Figure 4, made from reruns. Beside each map is the standard error of a single value, averaged in the
# same way and drawn on the same scale. Look at the diagonal, and then at the bright cells *off* it.

# %% tags=["hide-input"]
run.figure(
    "maps_paper",
    stability.maps(record),
    alt="Class-level maps of the change in loss by reruns, each beside a map of the noise between seeds.",
    source=record,
)

# %% [markdown]
# A bright diagonal alone proves little. Two images with the same label push the same output up, whatever they show. In a model
# that knows nothing else, that makes the diagonal $C - 1$ times as bright as the rest, for $C$ classes. The table calls this
# *labels alone*. Our control shows what is left of it after training on nothing but noise.
#
# So we use a second test, which is **ours and not the paper's**. Take two class maps. Drop the diagonal of each, and take
# out how sensitive each class is as a whole. If cats and dogs move each other because they look alike, both maps will show
# it. The *resemblance* is the correlation between what is left of the two.
#
# Where should the two maps come from? For a last layer on fixed features, two halves of the images will do. For a whole
# network they will not. Its hidden layers come to treat some pairs of outputs alike, by chance if there is nothing to learn,
# and both halves go through those same layers. Look at the control under *halves agree*. A second training shares no such
# accident with the first, so our verdict rests on the last column.

# %% tags=["hide-input"]
run.table("elasticity_paper", stability.elasticity_rows(record))
run.say(stability.elasticity_sentences(record))

# %% [markdown]
# ## 3. Can an estimate replace reruns?
#
# The error is the norm of the differences, as a share of the reruns' norm. Guessing zero everywhere has an error of 100%.

# %% tags=["hide-input"]
run.table("scores_paper", stability.score_rows(record))
run.say(stability.score_sentences(record))

# %% [markdown]
# Which to use, then?
#
# | You want | Use |
# |---|---|
# | $M_\beta$, $B$ or a bound, for a network whose layers were all trained | `rerun` |
# | Rows that are worth rerunning | the best correlated estimate above, after checking it on a few reruns |
# | Values for a last layer on fixed features | a Newton step, with `check` ([how good it is](accuracy.ipynb)) |
# | What one update does, at some point in training | `sgd_step` ([an example](stepwise.ipynb)) |
#
# ## Theory meets measurement
#
# ### Kernel methods
#
# [Lemma 4.1](kernels.ipynb#lemma-4-1) proves that $\beta(z_i, z) \le \sigma^2 \kappa_i \kappa / (2\lambda)$. Here $\sigma$ bounds the
# slope of the loss, $\lambda$ weighs the squared norm, and $\kappa_i$ and $\kappa$ are the lengths of the two points in the
# kernel's space. We take a linear kernel on random points, so those are plain lengths.
#
# `KernelRidge`, and `LinearSVC` with no intercept, solve just the problem of the lemma. `SVC` adds an intercept that the
# penalty does not touch, which breaks its hypothesis.

# %%
size, lam = 200, 1.0
draws = np.random.default_rng(seed)
points = draws.normal(size=(2 * size, 5))
lengths = draws.uniform(0.3, 1, 2 * size)
points *= (lengths / np.linalg.norm(points, axis=1))[:, None]
signs = np.where(np.arange(2 * size) % 2, 1.0, -1.0)
points[:, 0] = np.abs(points[:, 0]) * signs
kernel_sides = (points[:size], signs[:size]), (points[size:], signs[size:])

C = 1 / (2 * lam * size)  # scikit-learn's name for the same penalty
ridge_slope = 2 * (1 + 1 / math.sqrt(lam))  # for labels and lengths of at most 1
no_intercept = LinearSVC(C=C, loss="hinge", fit_intercept=False, tol=1e-10)
machines = {
    "KernelRidge": (KernelRidge(alpha=lam * size), "squared", ridge_slope),
    "LinearSVC": (no_intercept, "hinge", 1),
    "SVC": (SVC(C=C, kernel="linear", tol=1e-10), "hinge", 1),
}
kernel_pairs = {}
for title, (machine, loss, sigma) in machines.items():
    changes = lesutil.rerun(machine, *kernel_sides, loss=loss).values.abs().numpy()
    kappas = {"kappa_i": lengths[:size, None], "kappa": lengths[size:]}
    bound = lesutil.bounds.lemma_4_1(m=size, sigma=sigma, lam=lam, **kappas)
    kernel_pairs[title] = (size * changes, size * bound)

# %% [markdown]
# Each mark is one removed point, at the test point where it comes nearest to its bound. The lemma says that no mark lies
# above the dotted line.

# %% tags=["hide-input"]
run.figure(
    "lemma",
    stability.against_bounds(kernel_pairs, r"$\beta$ by reruns"),
    alt="Measured beta against the bound of Lemma 4.1, for three scikit-learn estimators.",
    data="random points",
)
run.say(stability.keep_shares(run, kernel_pairs))

# %% [markdown]
# The two classes have the same size here, and the penalty is strong. Removing one point tips that balance, and a free
# intercept can then jump to the larger class. Check a bound's hypotheses before you apply it to a library's estimator.
#
# ### SGD
#
# [Propositions A.1 to A.3](sgd.ipynb) bound the *expected* change for SGD that draws one example at a time. We pair runs as
# their proofs do: where one run draws the removed point, the other draws a different one. The points have three dimensions
# and many different lengths, and each value is a mean over several hundred pairs of runs.

# %%
count, mu, c0 = coupled_runs.STEPS, 0.1, 2.0
logistic, sigmoid = coupled_runs.LOGISTIC, coupled_runs.SIGMOID
sgd_pairs = {}

rates = np.full(count, 0.5)
changes, given = coupled_runs.coupled_changes(logistic, rates, seed)
sgd_pairs["A.1, convex"] = (
    changes,
    lesutil.bounds.proposition_a1(**given, step_sum=rates.sum()),
)

rates = np.full(count, 1 / (logistic.most_curved + mu))
changes, given = coupled_runs.coupled_changes(logistic, rates, seed, mu, radius=1.0)
sgd_pairs["A.2, strongly convex"] = (
    changes,
    lesutil.bounds.proposition_a2(**given, mu=mu),
)

changes, given = coupled_runs.coupled_changes(
    sigmoid, c0 / np.arange(1, count + 1), seed
)
bound = lesutil.bounds.proposition_a3(
    **given, alpha=sigmoid.most_curved, c0=c0, steps=count
)
sgd_pairs["A.3, not convex"] = changes, bound

# %% tags=["hide-input"]
in_beta = {
    title: [given["m"] * part for part in pair] for title, pair in sgd_pairs.items()
}
run.figure(
    "propositions",
    stability.against_bounds(in_beta, r"mean $\beta$ of paired runs"),
    alt="Measured beta against the bounds of Propositions A.1 to A.3.",
    data="random points",
)
run.say(stability.keep_shares(run, sgd_pairs))

# %% [markdown]
# These are checks on examples. The proofs are in the chapters that state the results.
#
# ## Recap
#
# - Reruns measure the change that the theorems are about, and need nothing of the algorithm but that it can be run again.
# - A large $M_\beta / B$ and a bright diagonal can both come from labels alone. Resemblance shows off the diagonal.
# - Score an estimate against a few reruns of your own algorithm before you rely on it.
# - [The manual](../book/reruns.md) shows how to rerun your own training. [The next chapter](scaling.ipynb) asks how the constants grow.
#
# ## Exercises
#
# **1. Shorter training.** Train the first network for one epoch. Will an image matter more, or less?

# %% tags=["hide-cell"]
brief = lesutil.Training(models[first], replace(recipe, epochs=1))
early = lesutil.rerun(brief, (x, y), test, seeds=orders, **dict(where, rows=chosen[:5]))
one, full = (
    len(y) * float(values.abs().mean())
    for values in (early.values, results[first].values[:5])
)
run.say(rf"""
    Over the first rows, the mean $\beta$ is {one:.2g} after one epoch, and {full:.2g} after {epochs}. Each epoch gives the image
    one more step, until it is fitted and its gradient fades.
""")

# %% [markdown]
# **2. A stronger penalty.** Multiply $\lambda$ by ten for `LinearSVC`. Use Lemma 4.1 to predict the largest change.

# %% tags=["hide-cell"]
stiffer = LinearSVC(C=C / 10, loss="hinge", fit_intercept=False, tol=1e-10)
largest = size * float(
    lesutil.rerun(stiffer, *kernel_sides, loss="hinge").values.abs().max()
)
run.say(rf"""
    The bound falls tenfold. If `LinearSVC` stays near its bound, its changes fall about as much. The largest $\beta$ goes from
    {kernel_pairs["LinearSVC"][0].max():.3g} to {largest:.3g}.
""")

# %% tags=["remove-input"]
run.finish()
