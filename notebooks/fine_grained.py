# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Classes that the model was never told
#
# An image moves its own class most, but that could come from the [labels alone](../book/glossary.md#labels-alone). This experiment holds the label fixed. We train a network to tell cats and
# dogs from cars and trucks, with one label for each pair. It is never told which animal is a cat. Does a training cat still matter more to a test cat than to a test dog?
#
# Table 2 of [Deng et al. (2021)](../book/bibliography.md#deng2021toward) says yes. Several of its differences are only 1 to 2%, so we also ask which are more than noise.

# %% tags=["hide-input"]
import lesutil.passive_threads

from typing import Literal

import torch
from torch import nn

import lesutil
from lesutil import Recipe
from lesutil.chapters.fine_grained import page
from lesutil.notebook import (
    Count,
    Index,
    Positive,
    Profile,
    extract,
    seeded,
    start,
    train,
)

# %% tags=["parameters", "hide-input"]
# fmt: off
profile: Profile = "quick"  # quick or paper
seed: Index = 0  # the first seed: it draws the images, the first weights and the batches
seeds: Count | None = None  # how many seeds to run: 1 in quick, 3 in paper
device: str = "auto"  # auto, cpu, cuda or cuda:N
data: str | None = None  # cifar10, digits or a path; the default is LESUTIL_DATA, then CIFAR-10
compositions: list[Count] | None = None  # columns of Table 2, from 1 to 5: the first in quick, all in paper
classes: list[str] | None = None  # your own composition instead: two positive classes, then two negative ones
per_class: Count | None = None  # training images a fine class: 150 in quick, 500 in paper
test_per_class: Count | None = None  # test images a fine class: 250 in quick, 1000 in paper
resnet: Literal["torchvision", "cifar"] = "torchvision"  # which ResNet-18 to train; cifar needs a GPU at the paper's size
epochs: Count | None = None  # for the whole network: 3 in quick, 10 in paper
lr: Positive = 1e-3  # Adam's largest learning rate for the whole network
batch_size: Count = 50  # examples in each of its steps
head_epochs: Count = 50  # for the new last layer
head_lr: Positive = 3e-4  # Adam's learning rate for the new last layer
head_batch_size: Count = 50  # examples in each of its steps
l2: Positive = 1e-7  # the weight of the penalty on the new last layer, lambda
other_l2: Positive = 1e-3  # a larger penalty, at which the comparison is repeated
# fmt: on

# %% tags=["hide-input"]
run = start(
    "fine_grained",
    globals(),
    quick={
        "seeds": 1,
        "compositions": [1],
        "per_class": 150,
        "test_per_class": 250,
        "epochs": 3,
    },
    paper={
        "seeds": 3,
        "compositions": [1, 2, 3, 4, 5],
        "per_class": 500,
        "test_per_class": 1000,
        "epochs": 10,
    },
)
pools = page.pools(run, run.images())
train, extract = map(run.bind, (train, extract))  # with the run's cache

# %% [markdown]
# ## What is measured
#
# Two fine classes with one label form a **superclass**, and a choice of two superclasses is a **composition**. We keep only the pairs of a training image and a test image
# that share a superclass. A pair is **within** a fine class (cat and cat) or **between** two (cat and dog).
#
# For each pair we take the [influence estimate](influence.ipynb) $v$ in the network's last layer. It is the test image's loss with the training image, minus its loss
# without it, so it is negative when the training image helps. Table 2 gives the mean of $v$ (*signed*) and of $|v|$ (*absolute*) over each kind of pair.
#
# ## Training
#
# We train a ResNet-18 from scratch on the two superclasses, freeze it, and train a new last layer. The paper gives no recipe for either, so these are **our choices**. The
# network has batch normalisation, and Adam's rate first rises and then falls to zero. The new layer takes the recipe that the paper gives for its pretrained network. The ResNet is
# torchvision's. `-p resnet cifar` takes [the variant that the authors may have used](replication.ipynb), whose record is on that page.


# %%
def network(s):
    body = page.random_body(s, resnet)
    return nn.Sequential(body, head(s)).to(memory_format=torch.channels_last)


def head(s):
    with seeded(s, "head"):
        return nn.Linear(512, 2)


whole = Recipe("adam", lr, epochs, batch_size, schedule="triangle")
last_layer = Recipe("adam", head_lr, head_epochs, head_batch_size, l2)


# %%
def learnt_features(pool, s):
    drawn = pool.draw(per_class, s, test_per_class)
    sides = [
        page.superclass_examples(side, run.device) for side in (drawn.train, drawn.test)
    ]
    body = train(network(s), sides[0], whole, seed=s)[0]
    return [(extract(body, x), y) for x, y in sides]


all_seeds = range(seed, seed + seeds)
features = [{s: learnt_features(pool, s) for s in all_seeds} for pool in pools]

# %% [markdown]
# Then we train the new last layer from fresh weights, and estimate $v$ for every pair. As a check, we also train it to its minimiser and take a [Newton step](../book/glossary.md#newton-step), for the first
# seed, at the paper's penalty and at a larger one.


# %%
def influence(training, test, s):
    layer = train(head(s), training, last_layer, seed=s)
    return lesutil.leave_one_out(
        layer, training, test, l2=l2, method="influence", device=run.device
    )


# The network's own seed would repeat the old last layer's first weights.
results = [
    {s + 1: influence(*sides[s], s + 1) for s in all_seeds} for sides in features
]

# %%
newton = {
    penalty: [
        lesutil.leave_one_out(
            head(seed), *sides[seed], l2=penalty, method="newton", device=run.device
        )
        for sides in features
    ]
    for penalty in (l2, other_l2)
}

# %% tags=["remove-input"]
draws = [pool.draw(per_class, seed, test_per_class) for pool in pools]
page.keep(run, draws, results, newton)
here = run.snapshot()

# %% [markdown]
# ## Within against between
#
# There are many pairs, but they are not independent, since one unusual image enters a whole row or column of the matrix. So our 95% intervals resample *images*. The figure
# divides each difference by the mean absolute value between fine classes, so that our scale and the paper's drop out. An interval that crosses the dotted line cannot be told
# from noise. Each seed's interval is its own. At the paper's size every seed has the same test images, so we do not pool the seeds, or count them as independent checks.


# %% tags=["remove-input"]
def show_differences(source):
    run.figure(
        "differences",
        page.differences(page.by_composition(source)),
        alt="Within minus between for each composition, signed and absolute, with 95% intervals and the paper's values.",
        caption="To the right of the dotted line, an image matters more to its own fine class, as the paper claims. The intervals are not corrected for their number.",
        source=source,
    )


# %% tags=["remove-input", "recorded"]
record = run.paper_record()
show_differences(record)

# %% [markdown] tags=["recorded"]
# **The direction is the paper's.** In the first seed, the help is greater within a fine class in all 5<!-- signed_stronger --> compositions, and so is the absolute change in all
# 5<!-- absolute_stronger -->. Over the three seeds, 29<!-- in_direction --> of the 30<!-- estimates --> differences point that way. Their sizes agree less well: the paper's mark lies outside
# our interval in 4<!-- outside_interval --> of the ten rows.
#
# **Significance is a separate question**, which the paper does not ask. In the first seed, the absolute difference is beyond noise in 5<!-- absolute_beyond_noise --> compositions, and the
# signed one in 0<!-- signed_beyond_noise -->.

# %% tags=["remove-input", "this-run"]
show_differences(here)

# %% [markdown] tags=["aside"]
# ### Table 2 in numbers
#
# These tables show the first seed; each other seed draws its own training images and trains its own network. The first gives the accuracies on the two superclasses, for which
# the paper has none. The second is signed, and the third absolute. Each difference is within minus between, and each heading names its unit. The paper prints its signed rows
# as positive, and we read them as help. So compare them with ours times $-m$, for $m$ training images.


# %% tags=["remove-input", "aside"]
def show_numbers(source, beside_paper):
    table = page.by_composition(source)
    signed = page.contrast_table(table, "signed", beside_paper=beside_paper)
    absolute = page.contrast_table(table, "absolute", beside_paper=beside_paper)
    run.table("accuracy", page.accuracy_table(source), source=source)
    run.table("signed", signed, source=source)
    run.table("absolute", absolute, source=source)
    run.figure(
        "signed_map",
        page.signed_maps(source),
        alt="A 4 by 4 heat map of the mean signed change in loss between the fine classes of one composition.",
        caption="The first composition. Blue is help. Within each 2 × 2 block, compare the diagonal with the other two cells.",
        source=source,
    )


# %% tags=["remove-input", "aside", "recorded"]
show_numbers(record, beside_paper=True)

# %% tags=["remove-input", "aside", "this-run"]
show_numbers(here, beside_paper=False)

# %% [markdown]
# ## How far to trust it

# %% [markdown] tags=["recorded"]
# **The scale.** Our mean absolute values are 0.001<!-- smallest --> to 0.0027<!-- largest -->, and the paper's are 1.5<!-- papers_smallest --> to 4.7<!-- papers_largest -->. Those are hard to read as changes in loss,
# since a coin toss has a loss of only 0.69. Multiplied by the number of training images, ours are 2.04<!-- smallest_times_m --> to 5.44<!-- largest_times_m -->. So we infer that the paper's
# table leaves out the factor $1/m$, although it does not say so.

# %% [markdown]
# **The estimate.** With so small a penalty, influence can be [far from a true refit](accuracy.ipynb). The table counts the compositions in which the paper's claim holds
# beyond noise, by each estimate. Influence is taken where Adam stopped, and Newton's step at the minimiser, so the rows differ in the last layer's weights too. No refit checks them here.
# Where the counts change from row to row, the finding depends on those choices, and not on the network alone.


# %% tags=["remove-input"]
def show_estimators(source):
    rows = page.estimator_table(page.by_composition(source))
    run.table("estimators", rows, source=source)


# %% tags=["remove-input", "recorded"]
show_estimators(record)

# %% tags=["remove-input", "this-run"]
show_estimators(here)

# %% [markdown]
# ## Exercises
#
# Both use this run's first composition, and the absolute values.
#
# **1. A control.** Shuffle the fine classes among the training images of each superclass, many times. The labels stay as they were. What should happen to the difference?

# %% tags=["hide-cell"]
sizes = results[0][seed + 1].values.abs().cpu()
fine, test_fine = draws[0].train.labels.cpu(), draws[0].test.labels.cpu()
by_class = torch.stack([sizes[:, test_fine == c].mean(1) for c in range(4)], 1)


def difference(classes):
    rows, siblings = torch.arange(len(classes)), classes ^ 1
    return float((by_class[rows, classes] - by_class[rows, siblings]).mean())


def shuffled():
    return fine[(fine // 2 + torch.rand(len(fine))).argsort()]


with seeded(seed, "exercise"):
    controls = torch.tensor([difference(shuffled()) for _ in range(1000)])
run.say(f"""
    It should vanish, since a shuffled class says nothing of the image. Over 1,000 shuffles its mean is {controls.mean():.1e}, and it scatters by
    {controls.std():.1e}. With the true classes it is {difference(fine):.1e}, which {int((controls >= difference(fine)).sum())} of the shuffles reach. The fewer reach it,
    the surer we are that the fine class matters. This test is one-sided and holds the test images fixed, so it passes more easily than our intervals do.
""")

# %% [markdown]
# **2. Pairs are not independent.** Give the mean within a fine class the textbook 95% interval, as if every pair were a fresh draw. Will it be wider or narrower than ours?

# %% tags=["hide-cell"]
within = sizes[fine[:, None] == test_fine]
textbook = 2 * 1.96 * float(within.std()) / len(within) ** 0.5
ours = page.by_composition(here).query("kind == 'absolute'").iloc[0]
resampled = ours.within_high - ours.within_low
run.say(f"""
    The textbook interval is {textbook:.1e} wide, and resampling images gives {resampled:.1e}, which is {resampled / textbook:.1f} times as much. The textbook counts
    {len(within):,} independent pairs, but they are made of only {len(fine):,} training images and {len(test_fine):,} test images.
""")

# %% [markdown]
# ## So, does a cat matter more to a cat?

# %% [markdown] tags=["recorded"]
# On average over the four fine classes, yes, slightly. By the paper's estimate, in the first seed, the absolute change is 2<!-- least_excess --> to 10%<!-- most_excess --> larger within a fine class. But the finding is fragile. By a Newton
# step from the minimiser, at the same penalty, that difference is beyond noise in only 1<!-- by_newton --> of the five compositions.

# %% tags=["remove-input", "this-run"]
for kind, what in {"signed": "help", "absolute": "absolute change"}.items():
    tally = page.tally(page.by_composition(here), kind)
    run.say(f"""
        In this run, the estimated {what} is greater within a fine class in {tally.stronger_within} of {tally.compositions} compositions. It is greater by more than
        noise in {tally.beyond_noise}.
    """)

# %% tags=["remove-input"]
run.finish()
