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
# The paper's pictures of [local elasticity](../book/glossary.md#local-elasticity) are estimates in a network's last layer, or the effects of one SGD step. Its theorems are about
# something else: the change when the *whole training* runs without an image. Here we measure that change, by training small networks again and again. Local
# elasticity is two claims, and we test them apart.
#
# 1. Is the [worst average](../book/glossary.md#worst-average) effect of an image, $B$, far below the [worst case](../book/glossary.md#worst-case), $M_\beta$? That is what the bounds gain from.
# 2. Does an image matter most to images that resemble it? That is what the name claims. We test it between classes.

# %% tags=["hide-input"]
import lesutil.passive_threads

import math
from dataclasses import replace
from typing import Literal

from torch import nn

import lesutil
from lesutil.chapters import stability
from lesutil.notebook import (
    Count,
    Index,
    NonNegative,
    Positive,
    Profile,
    Share,
    elasticity_sentence,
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
resnet: Literal["torchvision", "cifar"] = "torchvision"  # which ResNet-18, if that is the network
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
# ## Two gently trained networks
#
# We draw a few images of each class, and shrink them. A second draw of training images, `other`, is kept for the second question.

# %%
source = run.images()
names = source.class_names
where = {"class_names": names, "device": run.device, "cache": run.cache}
stability.require_sizes(run, source)
(x, y), other, test = stability.draw(run, source, per_class)

# %% [markdown]
# Our first networks are a multilayer perceptron (MLP) and a convolutional network (CNN), and every layer is trained. They are small, since each is trained many
# times. They use GELU, a smooth version of ReLU, so that a small change to the data stays small. All of this is **our choice**, as the paper has no such experiment.


# %%
def mlp():
    hidden = [nn.Linear(3 * pixels**2, 64), nn.GELU()]
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(64, len(names)))


def cnn():
    first = [nn.Conv2d(3, 16, 3, stride=2, padding=1), nn.GELU()]
    second = [nn.Conv2d(16, 32, 3, stride=2, padding=1), nn.GELU()]
    last = nn.Linear(32 * math.ceil(pixels / 4) ** 2, len(names))
    return nn.Sequential(*first, *second, nn.Flatten(), last)


def resnet18():
    return stability.resnet_classifier(len(names), resnet)


known = {"mlp": ("MLP", mlp), "cnn": ("CNN", cnn), "resnet18": ("ResNet-18", resnet18)}
builders = dict(map(known.get, [architecture] if architecture else ["mlp", "cnn"]))
# To add a model, write a function like `cnn`, and then:
# builders["my network"] = my_network


def untrained(title, start=seed):
    with seeded(start, title):
        return builders[title]()


models = {title: untrained(title) for title in builders}

rate = lr or (0.05 if optimizer == "sgd" else 0.001)
recipe = lesutil.Recipe(optimizer, rate, epochs, batch_size, l2, schedule=schedule)

# %% [markdown]
# `rerun` trains each network with all $m$ images, and again without each chosen one. The two runs of a pair start from the same weights and take the same batches. We
# repeat each pair with several orders of the batches, and average. The [sensitivity](../book/glossary.md#sensitivity) $\beta$ is $m$ times the size of the change in a test loss.
#
# We also need a [control](../book/glossary.md#control): a problem in which there is nothing to learn. So we train the first network once more, with the images shuffled against their labels.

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

# %% [markdown]
# The second question needs a **second training** of each network, on the other images and from other first weights.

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
# ## An ordinary network
#
# People do not train as gently as that. They use ReLU and batch normalisation, momentum, a decaying rate, and random flips and shifts. Such a training amplifies any
# change, so the difference between two runs is mostly luck, and says little about the removed image.
#
# `rerun` then leaves out a random tenth of the images in each run, so that every run tells it something about every image. It confirms the largest effects by
# removing those images alone. [The chapter on noise](noise.ipynb) explains this method, and tests its limits. We give it a budget of runs, and measure in the
# cross-entropy [clipped](../book/glossary.md#clipped-loss) at twice the loss of guessing. Its control gets a quarter of that budget, and in a quick run `rerun` warns that this is too little.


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
    if (
        few_other
    ):  # in another order, or both trainings' tenths would hold the same classes
        few_other = stability.in_another_order(few_other, seed)
        again[title] = with_limits(seed + 1, (few_other, few_test), ordinary_runs // 2)
    for start_at, found, sides in ((seed, results, few), (seed + 1, again, few_other)):
        if sides:
            noise = shuffled([sides, few_test], start_at)
            found[f"{title} with shuffled labels"] = with_limits(
                start_at, noise, ordinary_runs // 4
            )

# %% tags=["remove-input"]
stability.keep_reruns(run, results, again)

# %% [markdown]
# ## 1. Is the average far below the worst case?
#
# The largest of many noisy values is too large, so a constant from a random training needs [limits](../book/glossary.md#limits). Each cell of the table gives 95% limits, and then the
# estimate in brackets. An upper limit of "inf" means that the runs did not cover every image well enough to give one. [Undecided](../book/glossary.md#undecided) means that the runs were
# too few: for a constant, to give either limit, and for the ratio, to say whether it is above 2.


# %% tags=["remove-input"]
def show_constants(source):
    rows = stability.constants_rows(stability.networks(source))
    run.table("constants", rows, source=source)


# %% tags=["remove-input", "recorded"]
record = run.paper_record()
show_constants(record)

# %% [markdown] tags=["recorded"]
# The worst case is at least 5<!-- mlp_ratio --> times the worst average for the MLP, and at least 13<!-- ordinary_ratio --> times for the ordinary network. For the CNN the ratio is
# undecided<!-- cnn_is_undecided -->.
#
# A large ratio is no evidence that a network has learnt anything: the MLP with shuffled labels has a ratio of at least 11<!-- control_ratio --> too. The CNN has no
# control<!-- cnn_has_no_control -->, and the ordinary network's control, with 25%<!-- control_share --> of its runs, is undecided<!-- ordinary_control_is_undecided -->.
#
# Now look at $D$, the mean [effect of an image on its own loss](../book/glossary.md#own-effect). It is far above $B$ in all three networks<!-- D_is_above_B -->. $D/m$ is about the gap between test loss
# and training loss, and here it is 0.25<!-- least_gap --> to 0.86<!-- largest_gap -->. These networks really overfit, so no correct bound on their gap can be small, however elastic they are.

# %% tags=["remove-input", "this-run"]
show_constants(run.snapshot())

# %% [markdown]
# ## 2. Does sensitivity follow resemblance?
#
# A [class map](../book/glossary.md#class-map) gives the mean size of the change for each pair of classes. Here are maps like the paper's, made from reruns. Look at the diagonal, and then at
# the bright cells *off* it. In the ordinary network a single value there is mostly noise, so only the means over classes say anything.


# %% tags=["remove-input"]
def show_maps(source):
    run.figure(
        "maps",
        stability.maps(source),
        alt="Class-level maps of the change in loss by reruns, each beside a map of the noise between seeds.",
        caption="The mean size of the change in loss, by pair of classes. A map of noise shows, on the same scale, the standard error of a single value.",
        source=source,
    )


# %% tags=["remove-input", "recorded"]
show_maps(record)

# %% tags=["remove-input", "this-run"]
show_maps(run.snapshot())

# %% [markdown]
# A bright diagonal proves little, because two images with the same label push the same output up, whatever they show. So we drop the diagonal, and take out how sensitive
# each class is as a whole. If cats and dogs move each other because they look alike, their cells will stand out from what is left.


# %% tags=["remove-input"]
def show_off_diagonal(source):
    run.figure(
        "off_diagonal",
        stability.off_the_diagonal(source),
        alt="Two maps of classes with the diagonal left out. One is for the true labels, and one for shuffled labels.",
        caption="How much more than usual two different classes move each other, for the first network and for its control.",
        source=source,
    )


# %% tags=["remove-input", "recorded"]
show_off_diagonal(record)

# %% tags=["remove-input", "this-run"]
show_off_diagonal(run.snapshot())

# %% [markdown]
# One such map could still be chance, since hidden layers can come to treat some outputs alike even when there is nothing to learn. Two halves of the images go through the same
# layers, so they can agree on such an accident. A second training does not share it.
#
# So our verdict rests on the last column of the table, the [resemblance](../book/glossary.md#resemblance): the correlation between the maps of two trainings. The first two columns give the
# [diagonal ratio](../book/glossary.md#diagonal-ratio), which is the change within a class over that between classes, and the value that [labels alone](../book/glossary.md#labels-alone) would give it.


# %% tags=["remove-input"]
def show_elasticity(source):
    rows = stability.elasticity_rows(stability.networks(source))
    run.table("elasticity", rows, source=source)


# %% tags=["remove-input", "recorded"]
show_elasticity(record)

# %% [markdown] tags=["recorded"]
# Sensitivity follows resemblance in all three networks<!-- all_resemble -->, and neither control passes the test<!-- no_control_resembles -->, though the ordinary network's control had fewer runs in which to show it.
# The test says only that a pattern recurs, so look at its pairs. Airplanes and ships stand out in each network, and so do
# automobiles and trucks<!-- vehicles_stand_out -->. The simpler signs would have misled us. The MLP's diagonal ratio is 4.1<!-- mlp_diagonal -->, and its control's is 4.1<!-- control_diagonal --> too. And
# the control's two halves agree, with a correlation of 0.60<!-- control_halves -->, although it had nothing to learn.

# %% tags=["remove-input", "this-run"]
show_elasticity(run.snapshot())

# %% [markdown] tags=["aside"]
# ### Can a cheap estimate replace reruns?
#
# We score three estimates against the reruns of the gently trained networks. Let $T$ be the sum of the step sizes.
#
# - **Influence** in the last layer, damped by $1/T$ for the reason given in [the chapter on two layers](two_layer.ipynb).
# - **A Newton step** in the last layer, with $\lambda + 1/T$ as its penalty. It is influence, corrected for the curvature that the removed image supplied.
# - **One SGD step** in every layer, at the trained weights. Over the whole training an image has a total step size of $T/m$, so that is the size that we give it.
#
# These scales are reasoned for SGD. Adam rescales its steps, so with it only the correlations mean much. As a yardstick, we also score the reruns of one order of the
# batches against those of the others. The error is the norm of the differences, as a share of the reruns' norm, so guessing zero everywhere has an error of 100%.

# %% tags=["aside"]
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


# %% tags=["remove-input", "aside"]
def show_scores(source):
    run.table("scores", stability.score_rows(stability.scores(source)), source=source)


# %% tags=["remove-input", "aside", "recorded"]
show_scores(record)

# %% [markdown] tags=["aside", "recorded"]
# In the recorded run, the best estimate has an error of 80%<!-- MLP_error --> for the MLP, and 39%<!-- CNN_error --> for the CNN. The best correlation is a Newton step's in
# both<!-- newton_is_best -->, at 0.69<!-- MLP_correlation --> and 0.93<!-- CNN_correlation -->, and influence is barely behind. So an estimate may match the pattern, but the last column shows how far it is from the largest change. For a
# network whose layers were all trained, take $M_\beta$ and $B$ from `rerun`. [The manual](../book/reruns.md) shows how to rerun your own training.

# %% tags=["remove-input", "aside", "this-run"]
show_scores(run.snapshot())

# %% [markdown]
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

# %% [markdown] tags=["recorded"]
# **Yes.** Between classes, sensitivity follows resemblance in all three small networks<!-- all_resemble -->. The worst case is far above the worst average in two<!-- far_above --> of them, and the third
# needs more runs.
#
# Neither property is peculiar to a network that has learnt well. Shuffled labels give the MLP a large ratio too, and [a linear model's estimated sensitivity](influence.ipynb) also follows
# resemblance<!-- linear_resembles -->. Nor does elasticity stop a network from overfitting.

# %% tags=["remove-input", "this-run"]
for title, line in (
    stability.networks(run.snapshot()).query("not is_control").iterrows()
):
    if line.found.is_conclusive:
        pattern = elasticity_sentence(f"the {title}", line.found)
    else:
        pattern = f"For the {title}, this run has no second training, and so no verdict on resemblance."
    run.say(
        rf"{literal(pattern)} The ratio $M_\beta / B$ is {stability.ratio_cell(line)}."
    )
if profile == "quick":
    run.say(
        "A quick run is too small to settle much. `--profile paper` reruns every image."
    )

# %% tags=["remove-input"]
run.finish()
