# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Is a real network locally elastic?
#
# To measure one image's effect, we [train again without it](stability.ipynb). For 50,000 images we cannot afford that. The paper's image
# experiments estimate the change in a last layer, or after one step. Here we train *every* layer on all of CIFAR-10, and **predict** each image's effect from ten trainings. Is
# a test image then moved most by training images that look like it? First we build the prediction, and see how far to trust it.

# %% tags=["hide-input"]
import lesutil.passive_threads

from typing import Literal

import torch
from torch import nn
from torch.nn.functional import cross_entropy, one_hot
from torch.utils.data import DataLoader, Subset

import lesutil
from lesutil.chapters.attribution import experiment, page
from lesutil.notebook import (
    Count,
    Index,
    Profile,
    elasticity_sentence,
    literal,
    seeded,
    start,
)

# %% tags=["parameters", "hide-input"]
# fmt: off
profile: Profile = "quick"  # quick or paper; sets the sizes below
seed: Index = 0  # draws the images, and shuffles the control's labels
device: str = "auto"  # auto, cpu, cuda or cuda:N
data: str | None = None  # cifar10, digits or a path; by default LESUTIL_DATA
network: Literal["cnn", "resnet18"] | None = None  # by default the CNN, and ResNet-18 in paper on a GPU
resnet: Literal["torchvision", "cifar"] = "torchvision"  # which ResNet-18, if that is the network
pixels: Count | None = None  # the side of the images: 8 in quick, 32 in paper
width: Count | None = None  # the CNN's first channels: 6 in quick, 24 in paper
epochs: Count | None = None  # passes over the training set: 5 in quick, 8 in paper
batch_size: Count | None = None  # examples in each step: 25 in quick, 128 in paper
per_class: Count | None = None  # training images of each class: 20 in quick, all 5,000 in paper
small_per_class: Count | None = None  # the same for the small network and its control: 5 in quick, 200 in paper
test_per_class: Count | None = None  # test images of each class: 10 in quick, 30 in paper
# fmt: on

# %% tags=["hide-input"]
quick = {"network": "cnn", "pixels": 8, "width": 6, "epochs": 5}
quick |= {"batch_size": 25}
quick |= {"per_class": 20, "small_per_class": 5, "test_per_class": 10}
paper = {"network": experiment.network_for(device), "pixels": 32, "width": 24}
paper |= {"epochs": 8, "batch_size": 128}
paper |= {"per_class": 5000, "small_per_class": 200, "test_per_class": 30}
run = start("attribution", globals(), quick=quick, paper=paper)
source = run.images()
tasks, second_tasks = experiment.draw(run, source)
run.array("class_names", source.class_names)

# %% [markdown]
# ## The prediction, from scratch
#
# A training image $i$ pulls on the network's outputs with its error: its one-hot label, less its class probabilities $p_i$. Remove it, and that
# *push* $r_i$ is gone. The other images resist the move, by the curvature $A_j = \mathrm{diag}(p_j) - p_j p_j^\top$ of their own losses. If $J_i$ is the
# outputs' derivative in the weights, then the [margin](../book/glossary.md#margin) $g$ of a test image changes by about
#
# $$
# -\nabla g^\top (H + \lambda)^{-1} J_i^\top r_i, \qquad H = \sum_j J_j^\top A_j J_j .
# $$
#
# That is the [influence](../book/glossary.md#influence) formula, with one main change. A network that fits its data ends with errors near zero, and has forgotten how hard each
# image pushed. So we take $r$ and $A$ as their *means over the training*, as [Bae et al. (2024)](../book/bibliography.md#bae2024source) do. Margins in place of losses
# are from [Park et al. (2023)](../book/bibliography.md#park2023trak). We try it on a tiny network and a hundred thumbnails, noting the probabilities at each step.

# %%
(x, y), (test_x, test_y) = experiment.thumbnails(source, 10, seed)
classes, steps, lr = len(source.class_names), 60, 0.3


def tiny():
    with seeded(seed, "tiny"):
        layers = nn.Linear(x.shape[1], 8), nn.Tanh(), nn.Linear(8, classes)
        return nn.Sequential(*layers).double()


model, history = tiny(), []
optimizer = torch.optim.SGD(model.parameters(), lr)
for _ in range(steps):
    logits = model(x)
    history.append(logits.detach().softmax(1))
    optimizer.zero_grad()
    cross_entropy(logits, y).backward()
    optimizer.step()

p = torch.stack(history)  # steps x images x classes
push = (one_hot(y, classes) - p).mean(0)
curvature = (p.diag_embed() - p[..., None] * p[..., None, :]).mean(0)

# %% [markdown]
# Now the formula. The [damping](../book/glossary.md#damping) $\lambda$ is $m/T$, where $T$ is the sum of the step sizes, for [the reason given earlier](two_layer.ipynb).


# %%
def margins(logits):
    is_label = one_hot(test_y, classes).bool()
    others = logits.masked_fill(is_label, -torch.inf).logsumexp(1)
    return (logits * is_label).sum(1) - others


def derivative(function, inputs):
    def at(weights):
        return function(torch.func.functional_call(model, weights, inputs))

    parts = torch.func.jacrev(at)(dict(model.named_parameters()))
    shape = function(model(inputs)).shape
    return torch.cat([part.reshape(*shape, -1) for part in parts.values()], -1).detach()


J, G = derivative(lambda logits: logits, x), derivative(margins, test_x)
H = torch.einsum("icw,icd,idv->wv", J, curvature, J)
H += len(y) / (lr * steps) * torch.eye(len(H))
moves = -torch.einsum("icw,ic->iw", J, push) @ torch.linalg.solve(H, G.T)

before, loss = margins(model(test_x)).detach(), nn.Softplus()
from_scratch = loss(-before) - loss(-before - moves)

# %% [markdown]
# `lesutil.attribute` does the same, with three main changes. It approximates $H$ without forming it, so it serves large networks. It averages over ten
# trainings, each without a tenth of the images. And it uses those missing tenths as a test, which we call
# [calibration](../book/glossary.md#calibration): nine networks predict what the tenth one lost. That chooses $\lambda$, scales the values, and says whether they beat chance.
# At this size we can also afford the truth.

# %%
training = lesutil.Training(tiny(), lesutil.Recipe("sgd", lr, steps, len(y)))
sides, where = ((x, y), (test_x, test_y)), {"device": run.device, "cache": run.cache}
truth = lesutil.rerun(training, *sides, seeds=1, **where).values
predicted = lesutil.attribute(training, *sides, **where)
predicted.calibration

# %% tags=["remove-input"]
estimates = {"from scratch": from_scratch, "lesutil.attribute": predicted.values}
run.figure(
    "against_reruns",
    page.against_reruns(estimates, truth),
    alt="Two scatter plots of predicted against true changes in loss, with the line of equality.",
    caption="A dot for each pair of a training and a test image. A perfect prediction would lie on the dotted line.",
)
for name, values in zip(("scratch", "attribute"), estimates.values(), strict=True):
    run.metric(f"{name}_error", 100 * (values - truth).norm() / truth.norm())
run.say(f"""
    The error is {run.metrics["scratch_error"]:.0f}% of the true values' size from scratch, and {run.metrics["attribute_error"]:.0f}% by `attribute`. Guessing
    zero would give 100%.
""")

# %% [markdown]
# Harder problems need a cheaper test. The [LDS](../book/glossary.md#lds) trains on random halves of the rows, and correlates the predicted effects with the true margins.
# The last column removes the ten rows that are predicted to help a hard test point most. A 1 there means that the sizes are right.

# %% tags=["remove-input"]
run.table("benchmark", page.benchmark_rows())

# %% [markdown]
# `attribute` has the best LDS on all five<!-- wins -->, though only just on the network with dropout<!-- dropout_is_close -->. For those removals its sizes are right to within a factor of two<!-- within_two -->. They are
# too small for both convolutional networks<!-- small_if_convolutional -->.

# %% [markdown] tags=["aside"]
# ### How these were measured, and what they cost
#
# `make bench-attribution` makes these tables. The method's settings were chosen on the first three problems, and the last two had no say in them. Each library gets ten networks and 500 test points.
# The truth is 40 halves with two seeds each, and its noise lowers every LDS. kronfluence (EK-FAC) has the better of the two dampings that did best among four on the smaller problems, and dattri's TRAK
# (1,024 dimensions) the best of seven, both chosen on that truth. `attribute` chooses its own. kronfluence leaves out embeddings and normalisation layers.
#
# The sizes are summed over the twelve test points with the largest predicted rise, with two seeds for each removal. On a small ReLU network with 200 rows, the whole matrix from
# 30<!-- matrix_runs --> trainings has an error of 82%<!-- matrix_error -->. `rerun`'s random subsets would need about 7,300<!-- subsets_need --> runs for that, by extrapolation.
#
# Times are the processor's seconds beyond the trainings, from one run on one thread of a shared machine. Ours include the search for a damping, and the others' are for one damping.
# `attribute` takes under half of kronfluence's time on each problem<!-- twice_as_quick -->. The second
# table is for one damping, and its CNN has about 100,000 weights.

# %% tags=["remove-input", "aside"]
run.table("benchmark_seconds", page.seconds_rows())
run.table("benchmark_sizes", page.size_rows())

# %% [markdown]
# ## A real network
#
# Here is an ordinary training script, with BatchNorm, AdamW and random flips. The networks and their recipe are **our choices**. On a CPU it trains a small CNN. The
# [record](../book/glossary.md#record) was made on a GPU, with torchvision's ResNet-18<!-- is_a_resnet -->.

# %%
gpu_or_cpu = run.device


def cnn():
    def block(before, after, pool):
        convolution = nn.Conv2d(before, after, 3, padding=1, bias=False)
        return convolution, nn.MaxPool2d(pool), nn.BatchNorm2d(after), nn.ReLU()

    wide = 10 * width // 3
    first = *block(3, width, 2), *block(width, 2 * width, 2)
    last = *block(2 * width, wide, 2), *block(wide, wide, 1)
    head = nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(wide, classes)
    return nn.Sequential(*first, *last, *head)


def fit(dataset, seed):
    torch.manual_seed(seed)
    model = cnn() if network == "cnn" else experiment.resnet_classifier(classes, resnet)
    model.to(gpu_or_cpu, memory_format=torch.channels_last)
    loader = DataLoader(
        dataset, batch_size, shuffle=True, drop_last=len(dataset) > batch_size
    )
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, 6e-3, 1 + epochs * len(loader), anneal_strategy="linear"
    )
    for _ in range(epochs):
        for images, labels in loader:
            is_flipped = torch.rand(len(images), 1, 1, 1) < 0.5
            images = torch.where(is_flipped, images.flip(3), images).to(gpu_or_cpu)
            optimizer.zero_grad()
            cross_entropy(model(images), labels.to(gpu_or_cpu)).backward()
            optimizer.step()
            schedule.step()
    return model.eval()


# %% [markdown]
# We run it on the *large* training set, and on a *small* one. The [control](../book/glossary.md#control) is the small set with its training and test labels shuffled, so that there is nothing to learn.
# Each of the small two is trained a second time, on other images, for the test of resemblance.


# %%
def attribute(task):
    options = {"class_names": source.class_names, **where}
    return lesutil.attribute(lesutil.Loop(fit), *task.datasets(pixels), **options)


results = {name: attribute(task) for name, task in tasks.items()}
again = {name: attribute(task) for name, task in second_tasks.items()}
experiment.keep(run, tasks, results, again)

# %% [markdown]
# ## How good is the prediction?
#
# The *agreement* is the cosine between what was predicted for the missing tenths and what happened. The *slope* is the factor by which the values were then scaled.

# %% tags=["remove-input", "recorded"]
record = run.paper_record()
run.table("calibration", page.calibration_rows(record), source=record)

# %% [markdown] tags=["recorded"]
# The large network is right on 82%<!-- accuracy --> of our 300<!-- tests --> test images. All three predictions are clear of chance<!-- all_clear -->, but weak: the best agreement is 0.17<!-- best_agreement -->. The slopes
# are below a tenth<!-- slopes_are_small -->, so the sizes owe more to the calibration than to the formula. We read patterns from these values, and trust no single one.

# %% tags=["remove-input", "this-run"]
run.table("calibration", page.calibration_rows(run.snapshot()))

# %% [markdown]
# We also remove images for real. We draw some test images at random, and remove the training images that are predicted to help them
# most. For comparison we remove as many random images with the same labels.

# %%
large, values = tasks["large"], results["large"].values
train_set, test_set = large.datasets(pixels)
removal = experiment.Removal.of(
    large, values, len(test_set) // 10, 1 + len(values) // 1000, seed
)


def losses_without(rows):
    kept = sorted(set(range(len(train_set))) - set(rows.tolist()))

    def train_and_test():
        logits = fit(Subset(train_set, kept), seed)(test_set.tensors[0].to(gpu_or_cpu))
        return cross_entropy(logits.detach().cpu(), large.test.labels, reduction="none")

    return run.cache.get("removal", (fit, large, kept, seed), train_and_test)


rises = losses_without(removal.helpers) - losses_without(removal.others)
experiment.keep_removal(run, removal, values, rises)


# %% tags=["remove-input"]
def show_removal(source):
    run.figure(
        "removal",
        page.removal(source),
        alt="A scatter plot of the true against the predicted rise in loss, with a dot for each test image.",
        caption="How much more each test image loses without the predicted helpers than without random images.",
        source=source,
    )


# %% tags=["remove-input", "recorded"]
show_removal(record)

# %% [markdown] tags=["recorded"]
# Without their 1,421<!-- removed --> helpers, the loss of the 30<!-- chosen --> chosen images is 0.79<!-- true_rise --> higher on average than without the random images, with a standard error of 0.25<!-- rise_error -->. For the other
# images those numbers are 0.05<!-- other_rise --> and 0.05<!-- other_error -->. So the predicted helpers do help, on average and in this one pair of trainings. A few images make most of that rise: the median is 0.21<!-- median_rise -->. Single dots scatter
# widely in both groups, probably since one training is noisy. The predicted mean was 0.44<!-- predicted_rise -->, which is lower, but within two standard errors<!-- prediction_fits -->.

# %% tags=["remove-input", "this-run"]
show_removal(run.snapshot())

# %% [markdown]
# ## Which images move a test image?
#
# Each line shows a test image, and the training images that are predicted to help and hurt it most. We show the test images that a single training image helps most, at most one with each label, so each is its label's clearest case.

# %% tags=["remove-input"]
ALT = "Lines of small images: a test image, five that help it, and two that hurt it."
CAPTIONS = {
    "gallery": "The large network. A number is the predicted change in the test loss that the image makes.",
    "gallery_controls": "The same for the small training set, and for its control.",
}

# %% tags=["remove-input", "recorded"]
for name, caption in CAPTIONS.items():
    run.picture(name, ALT, source=record, caption=caption)

# %% [markdown] tags=["recorded"]
# Many helpers share a pose or a background with the test image, and some images that hurt are look-alikes with another label. We can count this for the best helper. In the median, it
# is nearer to its test image, pixel by pixel, than 90%<!-- large_nearness --> of the images with the helper's label. Chance would give half. At the smaller size it is 93%<!-- small_nearness -->, and 95%<!-- control_nearness --> for the control too.
# So this is no sign of learning.

# %% tags=["remove-input", "this-run"]
for name, shown in {
    "gallery": ["large"],
    "gallery_controls": ["small", "control"],
}.items():
    figure = page.gallery(run.snapshot(), tasks, source.class_names, shown)
    run.figure(name, figure, ALT, caption=CAPTIONS[name])

# %% [markdown]
# ## Is the worst case far above the average?
#
# The [worst case](../book/glossary.md#worst-case) $M_\beta$ and the [worst average](../book/glossary.md#worst-average) $B$ are predicted, and have no limits. Here they are over the test images only. The
# [own effect](../book/glossary.md#own-effect) $D$ is at the removed image itself, so it can be larger. It comes from the true runs.

# %% tags=["remove-input", "recorded"]
run.table("constants", page.constants_rows(record), source=record)

# %% [markdown] tags=["recorded"]
# The worst case is predicted to be about 160<!-- large_ratio --> times the worst average. That is rough, since it rests on one extreme value. At the smaller size that ratio is 62<!-- small_ratio -->, and 120<!-- control_ratio --> for the control. So it too is no sign of
# learning. And $D/m$, which is about the gap between test loss and training loss, is 0.36<!-- large_gap --> for the large network. No correct bound on that gap can be small.

# %% tags=["remove-input", "this-run"]
run.table("constants", page.constants_rows(run.snapshot()))

# %% [markdown]
# ## Do classes that look alike move each other?
#
# In these [class maps](../book/glossary.md#class-map), look for bright cells off the diagonal. The table tests them for [resemblance](../book/glossary.md#resemblance), as in [the last chapter](stability.ipynb).


# %% tags=["remove-input"]
def show_resemblance(source):
    run.figure(
        "maps",
        page.maps(source),
        alt="Class maps for the large training set, the small one, and its control.",
        caption="The mean size of the predicted change, by pair of classes.",
        source=source,
    )
    run.table("resemblance", page.resemblance_rows(source), source=source)


# %% tags=["remove-input", "recorded"]
show_resemblance(record)

# %% [markdown] tags=["recorded"]
# Here the true labels and the control differ. The small network's pattern recurs in a second training<!-- small_resembles -->, and the control's does not<!-- control_does_not -->. The large network gets no
# verdict<!-- large_has_no_verdict -->, since CIFAR-10 has no other 50,000 images to train on. Its number compares two halves of one training, which can agree by accident.

# %% tags=["remove-input", "this-run"]
show_resemblance(run.snapshot())

# %% [markdown]
# ## So, is it?

# %% [markdown] tags=["recorded"]
# **Yes, as far as we can predict it.** In a ResNet-18 trained on all of CIFAR-10, the effects on a test image are concentrated, and its best helper tends to look like it. In the median, 1% of the training images make 64%<!-- share_of_few --> of its
# squared changes, and truly removing helpers raised the loss on average. The sizes are rough. At the smaller size, shuffled labels are predicted to be at least as concentrated as true ones (63%<!-- control_share --> against
# 53%<!-- small_share -->). Only the pattern between classes needs true labels, and we could test that at the smaller size alone.

# %% tags=["remove-input", "this-run"]
here = run.snapshot()
for name in ("large", "small"):
    subject = f"the network trained on {page.title(here, name)}"
    if not results[name].calibration.is_clear:
        run.say(f"For {subject}, the prediction is not clear of chance: no verdict.")
        continue
    pattern = elasticity_sentence(subject, page.elasticity(here, name))
    ratio = page.worst_over_average(here, name)
    run.say(rf"{literal(pattern)} The predicted $M_\beta / B$ is {ratio:.0f}.")
if profile == "quick":
    run.say(
        "A quick run is too small to settle much. `--profile paper` takes all the images."
    )

# %% tags=["remove-input"]
run.finish()
