# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Your own network
#
# How much can one training image change your network, at worst and on average? This notebook trains the network again and
# again, with images left out. It is made to be copied: change `build`, and give your copy's path in place of the name.
#
# ```bash
# lesutil sweep your_network --grid width=16,64,256 seed=0,1,2 --out runs/width
# ```

# %% tags=["hide-input"]
import lesutil.passive_threads

from torch import nn
from torch.nn.functional import adaptive_avg_pool2d

import lesutil
from lesutil.notebook import Count, Index, NonNegative, Positive, Profile, seeded, start

# %% tags=["parameters", "hide-input"]
# fmt: off
profile: Profile = "quick"  # quick or paper; sets per_class
seed: Index = 0  # the seed of the images and the first weights
device: str = "auto"  # auto, cpu, cuda or cuda:N
data: str | None = None  # a folder, archive or .npz, cifar10 or digits; else LESUTIL_DATA, else CIFAR-10
per_class: Count | None = None  # images of each class; for training and for test: 10 in quick, 50 in paper
pixels: Count = 8  # the side of the images
width: Count = 32  # units in each hidden layer
depth: Index = 1  # hidden layers
weight_decay: NonNegative = 1e-3  # the weight decay
epochs: Count = 20  # passes over the training set
lr: Positive = 0.1  # the learning rate
batch_size: Count = 50  # images in each step
runs: Count | None = None  # the most trainings; by default five for each image, and at least 300
# fmt: on

# %% tags=["hide-input"]
run = start("your_network", globals(), quick={"per_class": 10}, paper={"per_class": 50})


# %%
def build(inputs, classes):
    layers = [nn.Flatten()]
    for _ in range(depth):
        layers += [nn.Linear(inputs, width), nn.GELU()]
        inputs = width
    return nn.Sequential(*layers, nn.Linear(inputs, classes))


# %% [markdown]
# One call does the rest. It measures in the cross-entropy, cut off at twice the loss of guessing, since the bounds need a ceiling.


# %%
def shrunk(split):
    inputs, labels = split.examples(run.device)
    return adaptive_avg_pool2d(inputs, pixels), labels


images = run.images().draw(per_class, seed)
with seeded(seed, "first weights"):
    network = build(3 * pixels**2, len(images.class_names))
recipe = lesutil.Recipe("sgd", lr, epochs, batch_size, l2=weight_decay)

s = lesutil.rerun(
    lesutil.Training(network, recipe),
    shrunk(images.train),
    shrunk(images.test),
    eval_loss="clipped",
    max_runs=runs,
    device=run.device,
    cache=run.cache,
)

# %% [markdown] tags=["metrics"]
# A *change* is the size of the difference that one training image makes to one image's loss, times the number of training images.
#
# - `M_beta`: the worst case, M_β. It is the largest change that any training image makes at any test image.
# - `B`: the worst average, B. It is the largest mean change that one training image makes over the test images.
# - `D`: the own effect, D. It is the mean change that a training image makes to its own loss, which is what overfitting comes from.
# - `M_beta_over_B`: worst case over worst average, M_β / B. The larger it is, the more a locally elastic bound gains on a uniform one.
# - `train_accuracy`: training accuracy, %. A network that has hardly learnt is stable for a dull reason.
# - `test_accuracy`: test accuracy, %.

# %% [markdown]
# Each of the first three has 95% limits, and the ratio's follow from those. They cover the order of the batches. Other images or first
# weights are what `seed` changes. A value is *undecided* if the runs were too few to limit it from either side. More `runs` narrow the limits.

# %% tags=["hide-input"]
run.constants(s.constants())
run.metric("train_accuracy", 100 * s.facts["train_accuracy"])
run.metric("test_accuracy", 100 * s.facts["test_accuracy"])
names = {"M_beta": "M_β", "B": "B", "D": "D", "M_beta_over_B": "M_β / B"}
rows = [{"metric": names[name], "value": run.in_words(name)} for name in names]
run.table("constants", rows)
run.say(f"""
    In this run, the worst case over the worst average is **{run.in_words("M_beta_over_B")}**. That rests on {s.facts["runs"]:,} trainings
    on {s.facts["m"]:,} images. The network gets {run.metrics["train_accuracy"]:.0f}% of those right, and
    {run.metrics["test_accuracy"]:.0f}% of the test images.
""")
run.finish()
