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
# A bright diagonal could come from the labels alone: the {doc}`stepwise chapter <stepwise>` finds one in models that have learnt nothing. This
# experiment holds the label fixed. We train a network to tell cats and dogs from cars and trucks, with one label for each
# pair. It is never told which animal is a cat. Does a training cat still matter more to a test cat than to a test dog?
#
# Table 2 of {cite:t}`deng2021toward` says yes, for five such compositions. Several of its differences are only 1 to 2%, so
# we also ask which are more than noise.

# %% tags=["hide-input"]
import warnings

import lesutil
from lesutil.chapters import fine_grained
from lesutil.models import plans
from lesutil.models.features import extract
from lesutil.models.fine_grained import body_from_scratch, superclass_examples, with_fine_classes
from lesutil.models.resnet import FEATURES, linear_head
from lesutil.models.training import Recipe, train
from lesutil.report.parameters import Count, Index, Positive, Profile
from lesutil.report.run import start

# %% tags=["parameters"]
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

# %%
run = start(
    "fine_grained",
    globals(),
    quick={"seeds": 1, "compositions": [1], "per_class": 150, "test_per_class": 250, "epochs": 3},
    paper={"seeds": 3, "compositions": [1, 2, 3, 4, 5], "per_class": 500, "test_per_class": 1000, "epochs": 10},
)

# %% [markdown]
# ## What is measured
#
# For a training point $z_i$ and a test point $z$, the influence estimate of the change in loss is
#
# $$
# \Delta(z_i, z) = -\frac1m \nabla l(\theta, z)^\top H^{-1} \nabla l(\theta, z_i) \approx l(\theta, z) - l(\theta^{-i}, z),
# $$
#
# taken in the last layer, as in {doc}`influence`. We keep only the pairs that share a superclass, and so a label. A pair is
# **within** a fine class (cat and cat) or **between** two (cat and dog). Table 2 gives the mean of $\Delta$, and of
# $|\Delta|$, over each kind.
#
# **The sign.** Our $\Delta$ is negative when $z_i$ helps. The paper prints its signed rows as positive. We read them as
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
images = run.images()
chosen = [classes] if classes else [fine_grained.composition(column, images.class_names) for column in compositions]
pools = [with_fine_classes(images, names) for names in chosen]
sizes, count = max(plans.drawn_sizes(pool, per_class, test_per_class) for pool in pools), len(pools) * (seeds + 2)
plans.require_resnets(sum(sizes), 32, batch_size, run.device)
plans.require_heads(sizes, 2, [FEATURES], run.device, results=count)
whole = Recipe("adam", lr, epochs, batch_size, schedule="triangle")
last_layer = Recipe("adam", head_lr, head_epochs, head_batch_size, l2)

# %%
features = [{} for _ in pools]
for by_seed, pool in zip(features, pools, strict=True):
    for s in range(seed, seed + seeds):
        drawn = pool.draw(per_class, s, test_per_class)
        splits = [superclass_examples(split, run.device) for split in (drawn.train, drawn.test)]
        body = body_from_scratch(splits[0], whole, seed=s, cache=run.cache)
        by_seed[s] = [(extract(body, inputs, run.cache), labels) for inputs, labels in splits]


# %%
def influence_on_new_layer(training, test, s):
    head = train(linear_head(FEATURES, 2, s), training, last_layer, seed=s, cache=run.cache)
    return lesutil.leave_one_out(head, training, test, l2=l2, device=run.device)


warnings.simplefilter("ignore", lesutil.UnsafeEstimateWarning)  # taken up under "How far to trust it"
# The network's own seed would restore the layer that it began with, so the new layer takes the next.
results = [{s + 1: influence_on_new_layer(*sides, s + 1) for s, sides in by_seed.items()} for by_seed in features]
draws = [pool.draw(per_class, seed, test_per_class) for pool in pools]
fine_grained.keep_results(run, draws, results)

# %% [markdown]
# As a check, we also take the more accurate Newton estimate for the first seed, at this penalty and at a larger one.

# %%
newton = {penalty: [] for penalty in (l2, other_l2)}
for penalty, estimates in newton.items():
    for training, test in (by_seed[seed] for by_seed in features):
        head = linear_head(FEATURES, 2, seed)  # this method fits the layer itself
        estimates.append(lesutil.leave_one_out(head, training, test, l2=penalty, method="newton", device=run.device))
fine_grained.keep_newton(run, draws, newton, seed)

# %% tags=["hide-input"]
here = run.snapshot()
for phrase, text in fine_grained.findings(here).items():
    run.glue(phrase, text)
run.table("accuracy", fine_grained.accuracy_table(here))

# %% [markdown]
# These are the accuracies on the two superclasses, with the new last layer.
#
# ## This run

# %%
run.figure(
    "signed_map",
    fine_grained.signed_maps(here),
    alt="A 4 by 4 heat map of the mean signed change in loss between the fine classes of one composition.",
)

# %% [markdown]
# Blue is help. The two 2 × 2 blocks on the diagonal are the superclasses. The question lies inside each block: is its
# diagonal bluer than its other two cells?
#
# There are many pairs, but they are not independent: one unusual image enters a whole row or column of the matrix. So our
# 95% intervals resample *images*, training and test, within each fine class. The difference is within minus between, taken
# in each resample. Each table gives the means in the unit that its headings name.

# %% tags=["hide-input"]
run.table("signed", fine_grained.contrast_table(here, "signed", beside_paper=False))

# %% [markdown]
# In the signed values, above, the help is greater within a fine class in {glue:text}`signed_within` compositions, and we
# cannot tell in {glue:text}`signed_noise`.

# %% tags=["hide-input"]
run.table("absolute", fine_grained.contrast_table(here, "absolute", beside_paper=False))

# %% [markdown]
# In the absolute values, the change is greater within a fine class in {glue:text}`absolute_within` compositions, and we
# cannot tell in {glue:text}`absolute_noise`.
#
# ## At the paper's scale
#
# The paper takes 500 training and 1,000 test images of each fine class, for five compositions.

# %% tags=["hide-input"]
recorded = run.paper_record()
for phrase, text in fine_grained.findings(recorded).items():
    run.glue(f"recorded_{phrase}", text)
run.table("paper_scale_accuracy", fine_grained.accuracy_table(recorded))

# %% [markdown]
# The paper gives no accuracies for this experiment. Here are the signed rows of its Table 2, beside ours. Its scale
# seems to be $m$ times ours, as we explain below, and it prints help as positive. So compare its column with ours times $-m$.

# %% tags=["hide-input"]
run.table("paper_scale_signed", fine_grained.contrast_table(recorded, "signed", beside_paper=True))

# %% [markdown]
# The help is greater within a fine class in {glue:text}`recorded_signed_within` compositions. The tables show the
# first seed; each other seed draws its own training images and trains its own network. The absolute rows are:

# %% tags=["hide-input"]
run.table("paper_scale_absolute", fine_grained.contrast_table(recorded, "absolute", beside_paper=True))

# %% [markdown]
# Here the difference is more than noise, and in the paper's direction, in {glue:text}`recorded_absolute_within`
# compositions. We cannot tell in {glue:text}`recorded_absolute_noise`.

# %% tags=["hide-input"]
run.figure(
    "paper_scale_differences",
    fine_grained.differences(recorded),
    alt="Within minus between for each composition, signed and absolute, with 95% intervals and the paper's values.",
    source=recorded,
)

# %% [markdown]
# The figure divides each difference by the mean absolute value between fine classes, so that our scale and the paper's
# drop out. A point to the right of the dotted line supports the paper's claim, and an interval that crosses the line is
# noise. Each interval is at 95% on its own, with no correction for how many there are.
#
# ## How far to trust it
#
# **The scale.** In the first seed our mean absolute values are {glue:text}`recorded_size`, and the paper's are 1.5 to 4.7. A mean change of
# 1.5 would say that removing any one of 2,000 images moves a typical test loss by twice the loss of a coin toss, so the
# paper's numbers are hard to read as changes in loss. Without the factor $1/m$, ours would be
# {glue:text}`recorded_size_times_m`. So we read the paper's table as leaving that factor out, although it does not say
# so; the tables above give ours on that scale too.
#
# **The estimate.** The influence formula assumes a minimiser, and Adam stops early. With so small a penalty the formula
# can also be far from a true refit (see {doc}`accuracy`). The Newton estimate finishes the fit first, and accounts for
# the curvature that a point takes with it:

# %% tags=["hide-input"]
run.table("paper_scale_estimators", fine_grained.estimator_table(recorded))

# %% [markdown]
# The last two columns count the compositions in which the paper's claim holds beyond noise. Where they change from row to
# row, the finding depends on the estimate and the penalty, and not on the network alone.
#
# ## Recap
#
# - Comparing pairs with the same label separates what the images do from what the labels do.
# - At the paper's scale, in the first seed, a training image helps its own fine class more in {glue:text}`recorded_signed_within`
#   compositions. In absolute values, the same holds beyond noise in {glue:text}`recorded_absolute_within`.
# - The images, not the pairs, set the width of an interval.

# %% tags=["remove-input"]
run.finish()
