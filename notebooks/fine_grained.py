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
# A bright diagonal could come from the labels alone: [the stepwise chapter](stepwise.ipynb) finds one in models that have learnt nothing. This
# experiment holds the label fixed. We train a network to tell cats and dogs from cars and trucks, with one label for each
# pair. It is never told which animal is a cat. Does a training cat still matter more to a test cat than to a test dog?
#
# Table 2 of [Deng et al. (2021)](../book/bibliography.md#deng2021toward) says yes, for five such compositions. Several of its differences are only 1 to 2%, so
# we also ask which are more than noise.

# %% tags=["hide-input"]
import torch
from torch import nn
from torchvision.models import resnet18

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
# For a training point $z_i$ and a test point $z$, the influence estimate of the change in loss is
#
# $$
# v(z_i, z) = -\frac1m \nabla l(\theta, z)^\top H^{-1} \nabla l(\theta, z_i) \approx l(\theta, z) - l(\theta^{-i}, z),
# $$
#
# taken in the last layer, as in [the influence experiment](influence.ipynb). Here $l$ is the loss, $\theta$ the layer's weights,
# $H$ the Hessian of its objective, and $m$ the number of training images.
#
# Two fine classes with one label form a **superclass**, and a choice of two superclasses is a **composition**. We keep only
# the pairs of images that share a superclass. A pair is
# **within** a fine class (cat and cat) or **between** two (cat and dog). Table 2 gives the mean of $v$, and of
# $|v|$, over each kind.
#
# **The sign.** Our $v$ is negative when $z_i$ helps. The paper prints its signed rows as positive. We read them as
# help, so its "larger" is our "more negative".
#
# ## Training
#
# We train a ResNet-18 from scratch on the two superclasses, freeze it, and train a new last layer. The paper gives no
# recipe for either, so these are **our choices**:
#
# - The network has batch normalisation, two logits, and standardised 32-pixel images. It trains with Adam, whose rate rises
#   for a tenth of the steps and then falls to zero.
# - The new last layer takes the recipe and the $\lambda$ that the paper gives for its pretrained network.


# %%
def network(s):
    with seeded(s, "resnet"):
        body = resnet18()
    body.fc = nn.Identity()
    return nn.Sequential(body, head(s)).to(memory_format=torch.channels_last)


def head(s):
    with seeded(s, "head"):
        return nn.Linear(512, 2)


whole = Recipe("adam", lr, epochs, batch_size, schedule="triangle")
last_layer = Recipe("adam", head_lr, head_epochs, head_batch_size, l2)

# %% [markdown]
# For each composition and seed, we train the whole network and keep the features of its body.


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
# Then we train the new last layer, and estimate $v$ for every pair. The network's own seed would give that layer the weights that the
# old one began with, so it takes the next seed.


# %%
def influence(training, test, s):
    layer = train(head(s), training, last_layer, seed=s)
    return lesutil.leave_one_out(
        layer, training, test, l2=l2, method="influence", device=run.device
    )


results = [
    {s + 1: influence(*sides[s], s + 1) for s in all_seeds} for sides in features
]

# %% [markdown]
# As a check, we also take the more accurate Newton estimate for the first seed, at this penalty and at a larger one. That method fits
# the layer itself.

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

# %% tags=["hide-input"]
draws = [pool.draw(per_class, seed, test_per_class) for pool in pools]
page.keep(run, draws, results, newton)
here = run.snapshot()
table = page.by_composition(here)
run.table("accuracy", page.accuracy_table(here))

# %% [markdown]
# These are the accuracies on the two superclasses, with the new last layer.
#
# ## This run
#
# In the map, blue is help. The two 2 × 2 blocks on the diagonal are the superclasses. The question lies inside each block: is its
# diagonal bluer than its other two cells?

# %% tags=["hide-input"]
run.figure(
    "signed_map",
    page.signed_maps(here),
    alt="A 4 by 4 heat map of the mean signed change in loss between the fine classes of one composition.",
    caption="Blue is help. Within each 2 × 2 block, compare the diagonal with the other two cells.",
)

# %% [markdown]
# There are many pairs, but they are not independent: one unusual image enters a whole row or column of the matrix. So our
# 95% intervals resample *images*, training and test, within each fine class. The difference is within minus between, taken
# in each resample. Each table gives the means in the unit that its headings name.

# %% tags=["hide-input"]
run.table("signed", page.contrast_table(table, "signed", beside_paper=False))
tally = page.tally(table, "signed")
run.say(f"""
    The estimated help is greater within a fine class in {tally.stronger_within} of {tally.compositions} compositions. It is greater by more
    than noise in {tally.beyond_noise}.
""")

# %% [markdown]
# That table keeps the sign. The next one takes the size of each change.

# %% tags=["hide-input"]
run.table("absolute", page.contrast_table(table, "absolute", beside_paper=False))
tally = page.tally(table, "absolute")
run.say(f"""
    The estimated change is greater within a fine class in {tally.stronger_within} of {tally.compositions} compositions. It is greater by more
    than noise in {tally.beyond_noise}.
""")

# %% [markdown]
# ## At the paper's scale
#
# The paper takes 500 training and 1,000 test images of each fine class, for five compositions.

# %% tags=["hide-input"]
recorded = run.paper_record()
paper_table = page.by_composition(recorded)
run.table("paper_scale_accuracy", page.accuracy_table(recorded))

# %% [markdown]
# The paper gives no accuracies for this experiment. The next tables show the first seed; each other seed draws its own training
# images and trains its own network. Here are the signed rows of its Table 2, beside ours. Its scale
# seems to be $m$ times ours, as we explain below, and it prints help as positive. So compare its column with ours times $-m$.

# %% tags=["hide-input"]
run.table(
    "paper_scale_signed",
    page.contrast_table(paper_table, "signed", beside_paper=True),
)

# %% [markdown]
# In the recorded run, the estimated help is greater within a fine class in all 5<!-- signed_stronger --> compositions. It is greater by more than
# noise in 0<!-- signed_beyond_noise --> of them.
#
# The absolute rows are:

# %% tags=["hide-input"]
run.table(
    "paper_scale_absolute",
    page.contrast_table(paper_table, "absolute", beside_paper=True),
)

# %% [markdown]
# The recorded change is greater within a fine class in all 5<!-- absolute_stronger --> compositions, and by more than noise in all
# 5<!-- absolute_beyond_noise -->.
#
# The figure divides each difference by the mean absolute value between fine classes, so that our scale and the paper's
# drop out. A point to the right of the dotted line supports the paper's claim, and an interval that crosses the line cannot
# be told from noise on its own. Each interval is at 95% on its own, with no correction for how many there are.

# %% tags=["hide-input"]
run.figure(
    "paper_scale_differences",
    page.differences(paper_table),
    alt="Within minus between for each composition, signed and absolute, with 95% intervals and the paper's values.",
    caption="To the right of the dotted line, an image matters more to its own fine class, as the paper claims.",
    source=recorded,
)

# %% [markdown]
# ## How far to trust it
#
# **The scale.** In the first recorded seed our mean absolute values are 0.001<!-- smallest --> to 0.0027<!-- largest -->, and the paper's are
# 1.5<!-- papers_smallest --> to 4.7<!-- papers_largest -->. Those are hard to read as changes in loss. If they were, removing one of 2,000 images would typically move a
# test loss by 1.5 or more. A coin toss has a loss of only 0.69. Without the factor $1/m$, ours would be 2.04<!-- smallest_times_m --> to
# 5.44<!-- largest_times_m -->. So we read the paper's table as leaving that factor out, although it does not say so.
#
# **The estimate.** The influence formula assumes a minimiser, and Adam stops early. With so small a penalty the formula
# can also be far from a true refit (see [the chapter on accuracy](accuracy.ipynb)). The Newton estimate finishes the fit first, and accounts for
# the curvature that a point takes with it:

# %% tags=["hide-input"]
run.table("paper_scale_estimators", page.estimator_table(paper_table))

# %% [markdown]
# The last two columns count the compositions in which the paper's claim holds beyond noise. Where they change from row to
# row, the finding depends on the estimate and the penalty, and not on the network alone.
#
# ## Recap
#
# - Comparing pairs with the same label separates what the images do from what the labels do.
# - A difference of a few per cent needs an interval, and may change with the seed.
# - Pairs that share an image are not independent, so an interval must resample the images.
#
# ## Exercises
#
# Both use this run's first composition, and the signed difference between within and between.
#
# **1. A control.** Shuffle the fine classes among the training images of each superclass. The labels stay as they were. What
# should happen to the difference?

# %% tags=["hide-cell"]
values, fine, test_fine = (
    results[0][seed + 1].values,
    draws[0].train.labels,
    draws[0].test.labels,
)
with seeded(seed, "exercise"):
    mixed = fine[(fine // 2 + torch.rand(len(fine))).argsort()]
real, control = (
    page.contrasts(values, f, test_fine, seed)[0, 2] for f in (fine, mixed)
)
run.say(f"""
    Its true value becomes 0. The estimate goes from {real[0]:.1e} to {control[0]:.1e}, with an interval from {control[1]:.1e} to
    {control[2]:.1e}. About one shuffle in twenty will miss 0 by chance.
""")

# %% [markdown]
# **2. Fewer images.** Keep a quarter of the training images, and of the test images. That is a sixteenth of the pairs. Will the
# interval be four times as wide, or twice?

# %% tags=["hide-cell"]
quarters = [slice(first, None, 4) for first in range(4)]
fewer = [page.contrasts(values[q, q], fine[q], test_fine[q], seed) for q in quarters]
wider = sorted((f[0, 2, 2] - f[0, 2, 1]) / (real[2] - real[1]) for f in fewer)
run.say(f"""
    Over the four quarters, it is {wider[0]:.1f} to {wider[-1]:.1f} times as wide. Noise that belongs to an image predicts 2, and noise that
    belongs to a pair predicts 4. A few unusual images can move a quarter outside that range.
""")

# %% tags=["remove-input"]
run.finish()
