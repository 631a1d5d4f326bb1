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
# To measure one image's effect, we [train again without it](stability.ipynb). For 50,000 images nobody can afford that, so the paper measured
# only a last layer. Here we train *every* layer on all of CIFAR-10, and **predict** each image's effect from ten trainings. Does
# a test image then depend on a few training images that look like it? First we build the prediction, and see how far to trust it.

# %% tags=["hide-input"]
from typing import Literal

import torch
from torch import nn
from torch.nn.functional import cross_entropy, one_hot
from torch.utils.data import DataLoader, Subset
from torchvision.models import resnet18

import lesutil
from lesutil.chapters.attribution import experiment, page
from lesutil.notebook import Count, Index, Profile, literal, number, seeded, start

# %% tags=["parameters", "hide-input"]
# fmt: off
profile: Profile = "quick"  # quick or paper; sets the sizes below
seed: Index = 0  # draws the images, and shuffles the control's labels
device: str = "auto"  # auto, cpu, cuda or cuda:N
data: str | None = None  # cifar10, digits or a path; by default LESUTIL_DATA
network: Literal["cnn", "resnet18"] | None = None  # by default the CNN, and ResNet-18 in paper on a GPU
width: Count | None = None  # the CNN's first channels: 3 in quick, 24 in paper
epochs: Count | None = None  # passes over the training set: 3 in quick, 8 in paper
batch_size: Count | None = None  # examples in each step: 20 in quick, 128 in paper
bfloat16: bool | None = None  # train in mixed precision: only in paper
per_class: Count | None = None  # training images of each class: 12 in quick, all 5,000 in paper
small_per_class: Count | None = None  # the same for the small network and its control: 6 in quick, 250 in paper
test_per_class: Count | None = None  # test images of each class: 10 in quick, 40 in paper
# fmt: on

# %% tags=["hide-input"]
quick = {"network": "cnn", "width": 3, "epochs": 3, "batch_size": 20, "bfloat16": False}
quick |= {"per_class": 12, "small_per_class": 6, "test_per_class": 10}
paper = {"network": experiment.network_for(device), "width": 24, "epochs": 8}
paper |= {"batch_size": 128, "bfloat16": True}
paper |= {"per_class": 5000, "small_per_class": 250, "test_per_class": 40}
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
# That is the [influence](../book/glossary.md#influence) formula, with one change. A network that fits its data ends with errors near zero, and has forgotten how hard each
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
# `lesutil.attribute` does the same, and adds three things. It never forms $H$, so it serves large networks. It averages over ten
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
    zero would give 100%. [The manual](../book/attribute.md#how-good-it-is) has five harder problems, beside two other libraries.
""")

# %% [markdown]
# ## A real network
#
# Here is an ordinary training script, with BatchNorm, AdamW and random flips. The network and its recipe are **our choices**.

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
    model = cnn() if network == "cnn" else resnet18(num_classes=classes)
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
            with torch.autocast(gpu_or_cpu.type, torch.bfloat16, enabled=bfloat16):
                loss = cross_entropy(model(images), labels.to(gpu_or_cpu))
            loss.backward()
            optimizer.step()
            schedule.step()
    return model.eval()


# %% [markdown]
# We run it on the *large* training set, and on a *small* one. The [control](../book/glossary.md#control) is the small set with shuffled labels, where there is nothing to learn.
# Each of the small two is trained a second time, on other images, for the test of resemblance.


# %%
def attribute(task):
    options = {"class_names": source.class_names, **where}
    return lesutil.attribute(lesutil.Loop(fit), *task.datasets(), **options)


results = {name: attribute(task) for name, task in tasks.items()}
again = {name: attribute(task) for name, task in second_tasks.items()}
experiment.keep(run, tasks, results, again)

# %% [markdown]
# To check the large network's prediction, we also remove images for real. We draw some test images at random, and remove the training
# images that are predicted to help them most. For comparison we remove as many random images with the same labels.

# %%
large, values = tasks["large"], results["large"].values
train_set, test_set = large.datasets()
removal = experiment.Removal.of(
    large, values, len(test_set) // 10, 1 + len(values) // 1000, seed
)


def losses_without(rows, seed):
    kept = sorted(set(range(len(train_set))) - set(rows.tolist()))

    def train_and_test():
        logits = fit(Subset(train_set, kept), seed)(test_set.tensors[0].to(gpu_or_cpu))
        return cross_entropy(logits.detach().cpu(), large.test.labels, reduction="none")

    return run.cache.get("removal", (fit, large, kept, seed), train_and_test)


rises = [
    losses_without(removal.helpers, each) - losses_without(removal.others, each)
    for each in (100, 101)
]
experiment.keep_removal(run, removal, values, sum(rises) / len(rises))

# %% tags=["remove-input", "this-run"]
here, names = run.snapshot(), source.class_names
run.figure(
    "gallery",
    page.gallery(here, tasks, names, ["large"]),
    alt="Test images, each beside the training images that help it and hurt it most.",
)
run.figure(
    "gallery_controls",
    page.gallery(here, tasks, names, ["small", "control"]),
    alt="The same for the small network and for its control.",
)
run.figure("maps", page.maps(here), alt="Maps")
run.figure("removal", page.removal(here), alt="Removal")
for rows in (page.calibration_rows, page.constants_rows, page.resemblance_rows):
    run.table(rows.__name__, rows(here))

# %% tags=["remove-input"]
run.finish()
