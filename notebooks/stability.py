# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Are networks locally elastic?
#
# The paper's pictures of local elasticity are estimates in a network's last layer, or the effects of one SGD step. Its theorems are about something
# else: the change when the *whole training* runs without a point. Here we measure that change, by training small networks
# again and again. We start with two quiet networks, and end with one that is trained as people usually train them.
#
# 1. Is the largest average sensitivity, $B$, far below the worst case, $M_\beta$? The bound also pays for $D$, the mean
#    effect of a point on its own loss.
# 2. Does sensitivity follow resemblance between images? That is what the name claims.
# 3. Can a cheap estimate take the place of reruns?

# %% tags=["hide-input"]
import math
from dataclasses import replace
from typing import Literal

from torch import nn
from torchvision.models import resnet18

import lesutil
from lesutil.chapters import stability
from lesutil.notebook import (
    Count,
    Index,
    NonNegative,
    Positive,
    Profile,
    Share,
    literal,
    seeded,
    start,
    train,
)

# %% tags=["parameters", "hide-input"]
# fmt: off
profile: Profile = "quick"  # quick or paper; sets rows, seeds, per_class and the ordinary network's sizes
seed: Index = 0  # draws the images and the first weights, and is the first seed of the batches
device: str = "auto"  # auto, cpu, cuda or cuda:N
data: str | None = None  # cifar10, digits or a path; by default LESUTIL_DATA
architecture: Literal["mlp", "cnn", "resnet18"] | None = None  # one network alone; by default the MLP, the CNN and the ordinary network
optimizer: Literal["sgd", "adam", "adamw"] = "sgd"  # how a step is taken
schedule: Literal["constant", "cosine", "thirds", "triangle"] = "constant"  # how the rate changes
label_noise: Share = 0.0  # the share of training labels that are made wrong
rows: Count | None = None  # training images to rerun without: 20 in quick, all 500 in paper
seeds: Count | None = None  # orders of the batches to average over: 2 in quick, 3 in paper
per_class: Count | None = None  # images of each class, for training and for test: 50 in both profiles
pixels: Count = 16  # the side of the images
lr: Positive | None = None  # the learning rate; by default 0.05 for sgd, and otherwise 0.001
epochs: Count = 10  # passes over the training set
batch_size: Count = 50  # examples in each step
l2: NonNegative = 1e-4  # the penalty's weight, lambda
ordinary_per_class: Count | None = None  # the ordinary network's images of each class: 6 in quick, 30 in paper
ordinary_runs: Count | None = None  # its budget of runs: 60 in quick; in paper 900 on a CPU and 12,000 on a GPU
# fmt: on

# %% tags=["hide-input"]
quick = {"rows": 20, "seeds": 2, "per_class": 50}
quick |= {"ordinary_per_class": 6, "ordinary_runs": 60}
paper = {"rows": 500, "seeds": 3, "per_class": 50, "ordinary_per_class": 30}
paper["ordinary_runs"] = stability.runs_for(device, on_a_cpu=900, on_a_gpu=12_000)
run = start("stability", globals(), quick=quick, paper=paper)

# %% [markdown]
# ## The images
#
# We draw a few images of each class, and shrink them. A second draw of training images is kept for a test further down.

# %%
source = run.images()
names = source.class_names
where = {"class_names": names, "device": run.device, "cache": run.cache}
stability.require_sizes(run, source)
(x, y), other, test = stability.draw(run, source, per_class)

# %% [markdown]
# ## Two quiet networks
#
# Every layer is trained. The networks are small, since each is trained thousands of times. They and their recipe are **our
# choices**: the paper has no such experiment. GELU is a smooth version of ReLU, so a small change to the data stays
# small. **To add a model**, write a function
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
# `rerun` trains each network with all $m$ images, and again without each chosen one. The two runs of a pair start from
# the same weights and take the same batches. We repeat each pair with several orders of the batches, and average. As
# everywhere, $\beta$ is $m$ times the size of the change in the loss.
#
# We need a **control**: a problem in which there is nothing to learn. So we also train the first network with the images
# shuffled against their labels, in the training set and in the test set.

# %%
chosen, orders = stability.in_turn(y, rows), list(range(seed, seed + seeds))


def rerun(model, training, test, **changed):
    settings = {"seeds": orders, "rows": chosen, **where, **changed}
    return lesutil.rerun(lesutil.Training(model, recipe), training, test, **settings)


def shuffled(sides, seed):
    return [(stability.unrelated(images, seed), labels) for images, labels in sides]


results = {title: rerun(model, (x, y), test) for title, model in models.items()}

first = next(iter(models))
control = f"{first} with shuffled labels"
results[control] = rerun(models[first], *shuffled([(x, y), test], seed))
results[first].constants()

# %% [markdown]
# The test of resemblance also needs a **second training** of each: on the other training images, and from other first
# weights. One order of the batches is enough for that.

# %%
again = {}
if other:
    once = {"seeds": [seed + seeds], "rows": stability.in_turn(other[1], rows)}
    again = {
        title: rerun(untrained(title, seed + 1), other, test, **once)
        for title in models
    }
    sides = shuffled([other, test], seed + 1)
    again[control] = rerun(untrained(first, seed + 1), *sides, **once)

# %% [markdown]
# We also score three cheap estimates of the same values. Let $T$ be the sum of the step sizes.
#
# - **Influence** in the last layer, damped by $1/T$ for the reason given in [the chapter on two layers](two_layer.ipynb).
# - **A Newton step** in the last layer, with $\lambda + 1/T$ as its penalty. It is influence, corrected for the curvature
#   that the removed image supplied.
# - **One SGD step** in every layer, at the trained weights. Over the whole training an image has a total step size
#   of $T/m$, so that is the size that we give it.
#
# These scales are reasoned for SGD. Adam rescales its steps, so with it only the correlations mean much. As a yardstick,
# we also score the reruns of one order against those of the others.

# %%
T = recipe.training_time(len(y))


def estimates(model, order):
    sides = (train(model, (x, y), recipe, seed=order, cache=run.cache), (x, y), test)
    last_layer = {"l2": l2 + 1 / T, "rows": chosen, **where}
    step = {"lr": T / len(y), "rows": chosen, **where}
    return {
        "influence": lesutil.leave_one_out(*sides, method="influence", **last_layer),
        "Newton": lesutil.leave_one_out(*sides, method="newton", **last_layer),
        "one SGD step": lesutil.sgd_step(*sides, method="first-order", **step),
    }


for title, model in models.items():
    each = [estimates(model, order) for order in orders]
    means = {
        name: sum(found[name].values for found in each) / seeds for name in each[0]
    }
    pairs = {name: (mean, results[title].values) for name, mean in means.items()}
    if seeds > 1:
        one = rerun(model, (x, y), test, seeds=orders[:1]).values
        others = (seeds * results[title].values - one) / (seeds - 1)
        pairs["a rerun in another order"] = (one, others)
    stability.keep_scores(run, title, pairs)

# %% [markdown]
# ## An ordinary network
#
# People do not train as gently as that. They use ReLU and BatchNorm, momentum, a decaying rate, flips and shifts. Such a training
# amplifies any change, so [one pair of runs measures the seed and not the image](noise.ipynb). Here we leave the plan to
# `rerun`, and give it a budget. We measure in the cross-entropy, cut off at twice the loss of guessing.


# %%
def ordinary(start):
    def block(before, after):
        convolution = nn.Conv2d(before, after, 3, padding=1, bias=False)
        return convolution, nn.BatchNorm2d(after), nn.ReLU(), nn.MaxPool2d(2)

    with seeded(start, "ordinary"):
        layers = [*block(3, 16), *block(16, 32), nn.Flatten()]
        return nn.Sequential(*layers, nn.Linear(32 * (pixels // 4) ** 2, len(names)))


usual = {"momentum": 0.9, "schedule": "cosine", "augment": True}
usual = lesutil.Recipe("sgd", 0.03, 2 * epochs, batch_size, 5e-4, **usual)


def with_limits(start, sides, runs):
    algorithm = lesutil.Training(ordinary(start), usual)
    options = {"eval_loss": "clipped", "max_runs": max(runs, 10), **where}
    return lesutil.rerun(algorithm, *sides, **options)


if not architecture:
    few, few_other, few_test = stability.draw(run, source, ordinary_per_class)
    title = stability.ORDINARY
    results[title] = with_limits(seed, (few, few_test), ordinary_runs)
    if few_other:
        again[title] = with_limits(seed + 1, (few_other, few_test), ordinary_runs // 2)
    for start_at, found, sides in ((seed, results, few), (seed + 1, again, few_other)):
        if sides:
            noise = shuffled([sides, few_test], start_at)
            found[f"{title} with shuffled labels"] = with_limits(
                start_at, noise, ordinary_runs // 4
            )

# %% tags=["hide-input"]
stability.keep_reruns(run, results, again)
here = run.snapshot()
if profile == "quick":
    run.say(
        "**This run** is too small to settle much. Its constants are below, as 95% limits and then the estimate. Its other tables are saved in its folder."
    )
    run.table("constants", stability.constants_rows(stability.networks(here)))
stability.save_this_run(run, here)

# %% [markdown]
# ## 1. Is the average far below the worst case?
#
# From here on we show the `paper` profile. Each cell gives 95% limits, and then the estimate. A limit of "inf" means that some
# images were never left out. A constant is *undecided* if the runs were too few to limit it from either side, and so is a ratio whose limits
# allow values on both sides of 2.

# %% tags=["hide-input"]
record = run.paper_record()
table, scores = stability.networks(record), stability.scores(record)
run.table("constants_paper", stability.constants_rows(table))

# %% [markdown]
# In the recorded run, the worst case is at least 5<!-- mlp_ratio --> times the largest average for the MLP, and at least 13<!-- ordinary_ratio --> times for the
# ordinary network. For the CNN the ratio is undecided<!-- cnn_is_undecided --> at this budget. But the MLP with shuffled labels has a ratio of at
# least 11<!-- control_ratio --> too.
#
# The larger $M_\beta / B$ is, the more a locally elastic bound can gain on a uniform one. Compare it with the controls'. The
# bound does not ask *why* the average is small, so a large ratio is no evidence that a network has learnt anything.
#
# Now compare $D$ with $B$. Overfitting comes from a point's effect on itself: $D/m$ is about the gap between test loss and training loss,
# as [a later chapter](gap.ipynb) shows. No average over other points makes it smaller.
#
# ## 2. Does sensitivity follow resemblance?
#
# Here is the paper's Figure 4, made from reruns. Look at the diagonal, and then at the bright cells *off* it.

# %% tags=["hide-input"]
run.figure(
    "maps_paper",
    stability.maps(record),
    alt="Class-level maps of the change in loss by reruns, each beside a map of the noise between seeds.",
    caption="The mean size of the change in loss, by pair of classes. On the right, and on the same scale, is the standard error of a single value.",
    source=record,
)

# %% [markdown]
# A bright diagonal alone proves little. Two images with the same label push the same output up, whatever they show. In an
# untrained model, that makes the diagonal $C - 1$ times as bright as the rest, for $C$ classes. The table below calls this
# *labels alone*. Training lowers the ratio even with shuffled labels, so compare each network with its control too.
#
# So we use a second test, which is **ours and not the paper's**. Drop the diagonal, and take out how sensitive each class is
# as a whole. If cats and dogs move each other because they look alike, their cells will stand out from what is left.

# %% tags=["hide-input"]
run.figure(
    "off_diagonal",
    stability.off_the_diagonal(record),
    alt="Two maps of classes with the diagonal left out. One is for the true labels, and one for shuffled labels.",
    caption="How much more than usual two different classes move each other, for the first network and for its control.",
    source=record,
)

# %% [markdown]
# One such map could still be chance. Hidden layers come to treat some pairs of outputs alike, even if there is nothing to learn.
# Two halves of the images go through those same layers, so they can agree on an accident: look at the shuffled MLP under
# *halves agree*. A second training shares no such accident. So the *resemblance* is the correlation between the maps of two
# trainings, and our verdict rests on the last column.

# %% tags=["hide-input"]
run.table("elasticity_paper", stability.elasticity_rows(table))

# %% [markdown]
# In the recorded run, sensitivity follows resemblance in all three networks<!-- all_resemble -->, and in neither control<!-- no_control_resembles -->. Airplanes
# and ships stand out in each network, and so do automobiles and trucks<!-- vehicles_stand_out -->. The diagonal alone would have misled us: the
# MLP's ratio is 4.1<!-- mlp_diagonal -->, and its control's is 4.1<!-- control_diagonal -->. The ordinary network's is lower, and noise between seeds pulls it towards 1.
#
# ## 3. Can an estimate replace reruns?
#
# The error is the norm of the differences, as a share of the reruns' norm. Guessing zero everywhere has an error of 100%.

# %% tags=["hide-input"]
run.table("scores_paper", stability.score_rows(scores))

# %% [markdown]
# In the recorded run, the best estimate has an error of 80%<!-- MLP_error --> for the MLP, and 39%<!-- CNN_error --> for the CNN. The best correlation is
# a Newton step's in both<!-- newton_is_best -->, at 0.69<!-- MLP_correlation --> and 0.93<!-- CNN_correlation -->.
#
# So for a network whose layers were all trained, take $M_\beta$ and $B$ from `rerun`. An estimate may match the pattern, but see in the last
# column how far it is from the largest change. [The manual](../book/reruns.md) shows how to rerun your own training.
#
# ## Exercises
#
# **1. Shorter training.** Train the first network for one epoch. Will an image matter more, or less?

# %% tags=["hide-cell"]
brief = lesutil.Training(models[first], replace(recipe, epochs=1))
early = lesutil.rerun(brief, (x, y), test, seeds=orders, rows=chosen[:5], **where)
one, full = (
    len(y) * float(values.abs().mean())
    for values in (early.values, results[first].values[:5])
)
run.say(rf"""
    Over the first rows, the mean $\beta$ is {one:.2g} after one epoch, and {full:.2g} after {epochs}. Each epoch gives the image
    one more step, until it is fitted and its gradient fades.
""")

# %% [markdown]
# **2. Who moves whom?** Take the first network's largest change. Do the two images share a label?

# %% tags=["hide-cell"]
row, point, value = results[first].top(1)[0]
pair = literal(f"{names[y[row]]}, and the test image {names[test[1][point]]}")
run.say(
    f"The training image is labelled {pair}. It {'helps' if value < 0 else 'harms'}. Images with one label usually help each other."
)

# %% [markdown]
# ## So, are they?
#
# Yes, in the recorded run. Sensitivity follows resemblance in all three networks<!-- all_resemble -->. The worst case is far above the average in
# two<!-- far_above --> of them, and the third needs more runs. For a run of your own, read the last columns of its tables `constants` and `elasticity`.

# %% tags=["remove-input"]
run.finish()
