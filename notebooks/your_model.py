# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Your own images and model
#
# Which of your training images help a classifier, which harm it, and which may be wrongly labelled? Give a folder with one subfolder for each class:
#
# ```bash
# lesutil run your_model -p data path/to/photos -p backbone resnet18 --out runs/photos
# ```
#
# Then open `runs/photos/report.html`, a page that you can send to a colleague. [The manual](../book/data.md) has the other sources and models.

# %% tags=["hide-input"]
import lesutil.passive_threads

from typing import Literal

from torch import nn

import lesutil
from lesutil.chapters import your_model
from lesutil.notebook import (
    Count,
    Index,
    Positive,
    Probability,
    Profile,
    extract,
    start,
)

# %% tags=["parameters", "hide-input"]
# fmt: off
profile: Profile = "quick"  # quick or paper; sets m and check_rows
seed: Index = 0  # for the draw of images and the planted labels
device: str = "auto"  # auto, cpu, cuda or cuda:N
data: str | None = None  # a folder, archive or .npz, cifar10 or digits; else LESUTIL_DATA, else CIFAR-10
backbone: str | None = None  # a timm or torchvision model's name, or untrained; else an ImageNet ResNet-18 at 128 pixels
weights: str | None = None  # a file of weights for the backbone; else its published ones
pixels: Count | None = None  # the side of the images that the backbone sees; else its own size
m: Count | None = None  # the most training images to take, and test images too (quick 400, paper 2,000)
l2: Positive = 1e-2  # the penalty's weight, lambda
method: Literal["auto", "newton", "retrain"] = "auto"  # auto is within 5% of a true refit without each image, which retrain makes
check_rows: Count | None = None  # training images to refit without, as a check (quick 10, paper 40)
listed: Count = 7  # images to name and to act on; at most a tenth of the training images
planted: Probability = 0.05  # the share of labels made wrong, to test the search for them
delta: Probability = 0.05  # the chance that a bound fails
fine_tune_epochs: Index = 0  # epochs that train the body too; with 0 only the head is trained
fine_tune_lr: Positive = 3e-4  # the learning rate of the fine-tuning
# fmt: on

# %% tags=["hide-input"]
run = start(
    "your_model",
    globals(),
    quick={"m": 400, "check_rows": 10},
    paper={"m": 2000, "check_rows": 40},
)
on_device = {"device": run.device, "cache": run.cache}

# %% [markdown]
# ## Measure
#
# The *body* is the backbone without its last layer. We train a new linear *head* on its features, and estimate how leaving out each training image changes each test image's loss.
# Half of the test images are set aside, to judge the advice later.

# %%
network = your_model.load_backbone(backbone, weights, pixels=pixels)
images = run.images(pixels=network.pixels, limit=m, seed=seed)
images, set_aside = your_model.halved(images)
splits = [images.train, images.test, set_aside]
names = your_model.short_names(images.class_names)

head = your_model.zero_head(network.body, images, run.device)
features = [
    (extract(network.body, pictures.to(run.device), run.cache), labels.to(run.device))
    for pictures, labels in splits
]
options = {"l2": l2, "method": method, "class_names": names, **on_device}
frozen = lesutil.leave_one_out(head, *features[:2], **options)

# %% [markdown]
# That is the whole story only if the body never saw your images. To fine-tune it on them, set `fine_tune_epochs`, and start from weights that have not seen them.
# `attribute` then predicts the effects through every layer, from ten trainings and two more as a check.

# %%
s, algorithm, (train, test, fresh) = frozen, your_model.head_fit(l2, names), features
if fine_tune_epochs:
    recipe = lesutil.Recipe("adamw", fine_tune_lr, fine_tune_epochs, batch_size=32)
    algorithm = lesutil.Training(nn.Sequential(network.body, head), recipe)
    train, test, fresh = [(pictures.float(), labels) for pictures, labels in splits]
    s = lesutil.attribute(algorithm, train, test, class_names=names, **on_device)

s = s.with_examples(
    images.train.images,
    images.test.images,
    train_files=images.train_files,
    test_files=images.test_files,
)

# %% tags=["remove-input"]
your_model.describe(run, s, images, network)

# %% [markdown]
# ## Images to look at
#
# An image's *effect* is the mean test loss with it minus that without it, so a negative one helps. A *suspect* is predicted badly by the model
# that was trained without it. A hard image with the right label looks the same, and may even be among the most helpful. So check each by eye.

# %%
helpful, harmful = your_model.extremes(s, listed)
suspects = s.suspects(listed)
worst_mistake = s.explain(k=5)

# %% tags=["remove-input"]
your_model.show_images(run, s, images, helpful, harmful, suspects)
your_model.show_explanation(run, worst_mistake)

# %% [markdown]
# ## Does acting on them help?
#
# `what_if` trains with each change and without it. It compares the loss on the test images that were set aside, since a change tends to look good on those that chose it.
# Below 0 is better. The last column drops as many images at random.

# %%
advice = your_model.advice(images, suspects.position.tolist(), harmful, fresh)
trials = {
    each.title: lesutil.what_if(
        algorithm, train, fresh, each.drop, seeds=3, class_names=names, **on_device
    )
    for each in advice
}
s.report(
    run.folder / "report.html",
    what_if=trials,
    data_name=images.name,
    model_name=your_model.model_name(run, network),
    data_note=your_model.data_note(images),
)

# %% tags=["remove-input"]
your_model.show_trials(run, advice, trials)

# %% [markdown]
# ## More about the head
#
# These keep the body frozen.

# %% [markdown] tags=["aside"]
# ### Is it locally elastic?

# %% tags=["aside"]
elasticity = frozen.elasticity()

# %% tags=["remove-input", "aside"]
your_model.show_elasticity(run, frozen, elasticity)

# %% [markdown] tags=["aside"]
# ### Does the estimate match true refits?

# %% tags=["aside"]
check = frozen.check(rows=check_rows)

# %% tags=["remove-input", "aside"]
your_model.show_check(run, check)

# %% [markdown] tags=["aside"]
# ### Are planted wrong labels found?
#
# We move some labels to a random other class. Real mistakes confuse similar classes, so expect those to be harder.

# %% tags=["aside"]
inputs, labels = features[0]
wrong_labels, planted_rows = your_model.plant_wrong_labels(labels, planted, seed)
spoiled = lesutil.leave_one_out(head, (inputs, wrong_labels), features[1], **options)

# %% tags=["remove-input", "aside"]
your_model.show_search(run, spoiled, planted_rows)

# %% [markdown] tags=["aside"]
# ### What do the bounds say?
#
# They need a bounded loss, so we measure in the *ramp loss*, which is 1 for a wrong answer and falls to 0 at a margin of 1. With estimated constants they are [no certificate](certified.ipynb).

# %% tags=["aside"]
in_ramp = lesutil.leave_one_out(head, *features[:2], eval_loss="ramp", **options)
bounds = in_ramp.bounds(delta=delta)

# %% tags=["remove-input", "aside"]
your_model.show_bounds(run, bounds)

# %% [markdown]
# ## The answer

# %% tags=["remove-input"]
run.say(f"""
    {your_model.conclusion(trials)} The run's folder has `report.html`, which names each image by its file.
""")
run.finish()
