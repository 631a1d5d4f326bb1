# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Which training images move which test images?
#
# Take one cat out of the training set. Does the loss change mostly at images that are like it, or everywhere alike? If mostly at similar images, the model
# is [locally elastic](../book/glossary.md#local-elasticity).
#
# Appendix B of [Deng et al. (2021)](../book/bibliography.md#deng2021toward) asks this of three models on CIFAR-10 [(Krizhevsky, 2009)](../book/bibliography.md#krizhevsky2009learning). This chapter
# redraws the paper's pictures, shows which part of them is evidence of elasticity, and says how far the estimate behind them can be trusted.

# %% tags=["hide-input"]
import lesutil.passive_threads

from typing import Literal

import torch
from torch import nn
from torch.func import grad, jacrev

import lesutil
from lesutil import Recipe
from lesutil.chapters.influence import page, setup
from lesutil.notebook import (
    Count,
    Index,
    NonNegative,
    Positive,
    Profile,
    elasticity_sentence,
    extract,
    literal,
    number,
    seeded,
    start,
    train,
)

# %% tags=["parameters", "hide-input"]
# fmt: off
profile: Profile = "quick"  # quick or paper
seed: Index = 0  # the first seed: it draws the images, the random body, the first weights and the batches
seeds: Count | None = None  # how many seeds to run; by default 1 in quick, 3 in paper
device: str = "auto"  # auto, cpu, cuda or cuda:N
data: str | None = None  # cifar10, digits or a path; by default LESUTIL_DATA
l2: NonNegative = 1e-7  # the penalty's weight, lambda
per_class: Count = 100  # images of each class, for training and for test
models: list[Literal["pretrained", "random_features", "linear"]] = ["pretrained", "random_features", "linear"]  # which to run
resnet: Literal["torchvision", "cifar"] = "torchvision"  # which ResNet-18 gives the random features, and is trained from scratch
body: Literal["imagenet", "fine_tuned", "from_scratch"] | None = None  # the pretrained body; by default imagenet in quick, fine_tuned in paper, and from_scratch in paper with the cifar ResNet on a GPU
body_epochs: Count = 3  # epochs of fine-tuning on the whole training set
scratch_epochs: Count = 30  # epochs of training from scratch on it
pretrained_lr: Positive = 3e-4  # Adam's rate for the head on the pretrained body
pretrained_epochs: Count = 50  # its epochs
pretrained_batch_size: Count = 50  # its batch size
random_features_lr: Positive = 1.0  # Adam's first rate for the head on random features
random_features_epochs: Count = 500  # its epochs
random_features_batch_size: Count = 20  # its batch size
linear_lr: Positive = 3e-4  # Adam's rate for the linear model
linear_epochs: Count = 60  # its epochs
linear_batch_size: Count = 50  # its batch size
precision: Literal["float64", "float32"] = "float64"  # in which the Hessian is solved; float32 shows what rounding does
variations: bool | None = None  # also try other scalings, epochs and solves; by default only in paper
# fmt: on

# %% tags=["hide-input"]
run = start(
    "influence",
    globals(),
    quick={"seeds": 1, "variations": False},
    paper={"seeds": 3, "variations": True},
)
source = run.images()
names = source.class_names
setup.require_sizes(run, source)
draws = {s: source.draw(per_class, s) for s in range(seed, seed + seeds)}
run.array("class_names", names)
# From here on, these use the run's device and its cache.
train, extract, leave_one_out = map(run.bind, (train, extract, lesutil.leave_one_out))

# %% [markdown]
# ## The estimate
#
# Each model is a fixed **body**, which turns an image into features, and a linear **head** on those features. Only the head's weights $\theta$ are trained.
# Training on the $m$ points $z_j$ lowers
#
# $$
# \frac1m \sum_{j=1}^m l(\theta, z_j) + \frac\lambda2 \|\theta\|^2,
# $$
#
# where $l$ is the cross-entropy, and $\lambda$ weighs the penalty. Call this objective's Hessian $H$.
#
# What happens without $z_i$? At a minimiser the gradient is zero. Drop the term of $z_i$, and the gradient becomes $-\nabla l(\theta, z_i)/m$. To undo
# that, the weights must move by about $H^{-1} \nabla l(\theta, z_i)/m$. Call the new weights $\theta^{-i}$. To first order, the loss at a test point $z$ follows:
#
# $$
# \begin{aligned}
# & l(\theta, z) - l(\theta^{-i}, z) \\
# & \quad \approx -\frac1m \nabla l(\theta, z)^\top H^{-1} \nabla l(\theta, z_i).
# \end{aligned}
# $$
#
# This is the [influence](../book/glossary.md#influence) estimate [(Koh and Liang, 2017)](../book/bibliography.md#koh2017understanding), which replaces $m$ retrainings by one linear solve. It is
# the loss with $z_i$ minus the loss without it, so a **negative value means that $z_i$ helped**.
#
# Here is the formula from scratch, for 20 random training points and one test point. `lesutil.leave_one_out` gives the same value. It raises doubts: for one, these
# random weights are far from a minimiser.

# %%
with seeded(seed, "example"):
    x, y = torch.randn(21, 4).double(), torch.arange(21) % 3
    small = nn.Linear(4, 3, bias=False).double()
theta = small.weight.detach().flatten()


def loss(theta, rows):
    return nn.functional.cross_entropy(x[rows] @ theta.view(3, 4).T, y[rows])


H = jacrev(grad(loss))(theta, slice(20)) + 0.1 * torch.eye(12).double()
by_hand = -grad(loss)(theta, [20]) @ torch.linalg.solve(H, grad(loss)(theta, [0])) / 20

result = leave_one_out(
    small, (x[:20], y[:20]), (x[20:], y[20:]), l2=0.1, method="influence"
)
torch.testing.assert_close(result.values[0, 0], by_hand)

# %% [markdown]
# ## The models
#
# The paper's three models differ in their bodies. The first has a pretrained ResNet-18. The second has an untrained one, which gives *random features*. The
# third has none, and is a *linear model* on the pixels. By default, each head is trained by the paper's recipe, on 100 images of each class.

# %% tags=["remove-input"]
pretrained = setup.pretrained(run, source)

# %%
bodies = {
    "pretrained ResNet-18": lambda: pretrained,
    "random features": lambda: setup.resnet_body(resnet),
    "linear model": nn.Flatten,
}

usual = Recipe("adam", pretrained_lr, pretrained_epochs, pretrained_batch_size, l2)
recipes = {
    "random features": Recipe(
        "adam",
        random_features_lr,
        random_features_epochs,
        random_features_batch_size,
        l2,
        schedule="thirds",
    ),
    "linear model": Recipe("adam", linear_lr, linear_epochs, linear_batch_size, l2),
}


# %%
def fit(build, recipe, s):
    with seeded(s, "resnet"):
        fixed = build()
    sides = [side.examples(run.device) for side in (draws[s].train, draws[s].test)]
    training, test = [(extract(fixed, x).flatten(1), y) for x, y in sides]
    with seeded(s, "head"):
        first = nn.Linear(training[0].shape[1], len(names))
    head = train(first, training, recipe, seed=s)
    return setup.TrainedHead(first, head, training, test, recipe, s)


heads = {
    title: [fit(build, recipes.get(title, usual), s) for s in draws]
    for title, build in setup.chosen(bodies, models, pretrained).items()
}

# %% [markdown] tags=["aside"]
# ### Our choices, and how to add a model
#
# The paper does not say how it scales its pixels. We standardise them by ImageNet's channel means and deviations, and run the random body in eval mode.
#
# The paper's pretrained network was first trained on all of CIFAR-10 (its footnote 4). The `paper` profile does the same (`body` is `fine_tuned`), by fine-tuning an
# ImageNet ResNet-18 (microsoft/resnet-18): all but its first layer, at 96 pixels, for three epochs of SGD with flips, small shifts and label smoothing. That takes
# about half an hour on two cores, and all the seeds share the one body. It has already seen the head's training images. Removing an image from the head does not
# remove it from the body, so these are sensitivities of the last layer alone. The `quick` profile (`body` is `imagenet`) takes ImageNet weights as they are
# (timm/resnet18.a1_in1k), on images enlarged to 128 pixels. With `body` set to `from_scratch`, the ResNet that `resnet` names is trained from its first weights, at 32 pixels.
#
# **To add a model**, add a line to `bodies`: a title, and a function that builds the body. A body takes a batch of images, of 3 × 32 × 32 numbers each, and returns
# one row of features for each. Its head is trained by `usual`, unless you also add a line to `recipes`. A recipe lists the optimiser, the learning rate, the epochs,
# the batch size and $\lambda$. The body runs in eval mode, and is not trained; the second exercise trains one. Your model always runs, since the parameter `models`
# chooses only among the paper's three.

# %% [markdown]
# One call gives a model's whole matrix of changes, for every training image against every test image. We come back to its doubts below.


# %%
def estimate(t, l2=None):
    l2 = t.recipe.l2 if l2 is None else l2  # the penalty that the head was trained with
    if precision == "float32":
        return setup.influence_in_float32(t.head, t.train, t.test, l2, names)
    return leave_one_out(
        t.head, t.train, t.test, l2=l2, method="influence", class_names=names
    )


results = {title: [estimate(t) for t in each] for title, each in heads.items()}
first = next(iter(results))

# %% tags=["remove-input"]
page.keep(run, heads, results)
setup.vary(run, heads, draws[seed])
setup.score_on_whole_test_set(run, heads, bodies, source)
here = run.snapshot()

# %% [markdown]
# ## Class against class
#
# A [class map](../book/glossary.md#class-map) averages the size of the change over all pairs of one training class and one test class. Look for a bright diagonal, and for
# bright cells off it.


# %% tags=["remove-input"]
def show_maps(source):
    run.figure(
        "absolute",
        page.maps(source, "absolute"),
        alt="Heat maps of the mean absolute change in loss, training class against test class, one for each model.",
        caption="How much a training class (across) moves a test class (down) in the first seed, as in the paper's Figure 4. Each map is divided by its own mean, so compare patterns and not brightness.",
        source=source,
    )


# %% tags=["remove-input", "recorded"]
record = run.paper_record()
show_maps(record)

# %% tags=["remove-input", "this-run"]
show_maps(here)

# %% [markdown]
# The [diagonal ratio](../book/glossary.md#diagonal-ratio) sums a map up. It is the mean change within a class, divided by the mean change between different classes.
#
# A bright diagonal need not mean that a model has learnt which images are alike. Two images with the same label push the same output up, whatever they show. With
# $C$ equally common classes, the [labels alone](../book/glossary.md#labels-alone) give a ratio of $C - 1$.
#
# What labels cannot give is a pattern *off* the diagonal, such as cats and dogs moving each other more than cats and trucks do. So we add a test of our own. We drop
# the diagonal, and take out how sensitive each class is as a whole. The [resemblance](../book/glossary.md#resemblance) is the correlation between what is left in two trainings, on
# separate draws of images. A chance pattern would not recur, and would give a correlation near 0. The test needs two seeds (`-p seeds 2`), and with one it gives no verdict.


# %% tags=["remove-input"]
def show_ratios(source):
    run.table("ratios", page.ratio_rows(page.by_seed(source)), source=source)


# %% tags=["remove-input", "recorded"]
show_ratios(record)

# %% [markdown] tags=["recorded"]
# The table shows the first seed, with 95% intervals from resampling images. No model's diagonal ratio is clearly above what labels alone give<!-- labels_suffice -->, so the
# diagonal is no evidence of elasticity. The evidence lies off it: sensitivity follows resemblance in all three models<!-- all_resemble -->. The maps do not show
# each class's overall sensitivity taken out. Once it is, airplanes and ships stand out in each model, and so do automobiles and trucks<!-- vehicles_stand_out -->. The test shows only that a pattern
# recurs: that those classes look alike is our judgement. The pretrained model is the weakest evidence, since its seeds share one body, which has seen all their training images.
#
# **Our linear panel seems to differ from the paper's**, which we have not seen. Ours has the brightest diagonal of the three<!-- linear_is_largest -->, with a ratio of 8.5<!-- linear_ratio -->, while the maxima that the
# paper prints for that model show no diagonal at all. Rounding errors may be the cause: with the Hessian solved in float32, our ratio falls to 1.1<!-- float32_ratio -->.

# %% tags=["remove-input", "this-run"]
show_ratios(here)

# %% [markdown] tags=["aside"]
# ### The same in float32, and with the CIFAR variant of ResNet-18
#
# The paper does not state its precision, and its accuracies suggest another ResNet-18 than the one that it names. So we recorded further runs, after we had seen
# the first. [The replication page](replication.ipynb) judges them beside the paper's numbers.
#
# With `-p precision float32`, the same trained heads get their Hessian written out in float32 and solved by LU, in the span of the training features. The figure shows the first
# seed, and the tables all three, with 95% intervals.

# %% tags=["remove-input", "aside", "recorded"]
in_float32 = run.committed("influence.float32")
by_precision = {"float64": record, "float32": in_float32}
run.figure(
    "precision",
    page.compared(by_precision, "linear"),
    alt="The linear model's class map in float64, with a bright diagonal, and in float32, without one.",
    caption="One trained linear model, with its Hessian solved in two precisions.",
    source=in_float32,
)
run.table("precision", page.compared_rows(by_precision, "linear"), source=in_float32)

# %% [markdown] tags=["aside", "recorded"]
# In float32 the diagonal all but vanishes, resemblance is lost, and the largest change grows, in every seed<!-- rounding_swamps -->. These values are mostly rounding error, so another machine
# will give others.
#
# With `-p resnet cifar`, the random body is the variant that is common on CIFAR-10. Its first layer is 3 × 3 with stride 1, no max-pooling follows, and its convolutions start from the
# smaller weights of a plain `nn.Conv2d`.

# %% tags=["remove-input", "aside", "recorded"]
in_cifar = run.committed("influence.cifar")
by_resnet = {"torchvision": record, "CIFAR": in_cifar, "CIFAR, float32": in_float32}
run.table("resnet", page.compared_rows(by_resnet, "random_features"), source=in_cifar)

# %% [markdown] tags=["aside", "recorded"]
# The variant's median accuracies are nearer<!-- cifar_is_nearer --> the paper's 94.7 / 29.8. Its diagonal is brighter, but still below what labels alone give, and its sensitivity still follows
# resemblance<!-- cifar_agrees -->. Float32 moves its ratio by less than 1%<!-- features_survive -->.
#
# ImageNet's weights do not fit this variant. So for the pretrained model we train it from scratch on all of CIFAR-10, for 30<!-- scratch_epochs --> epochs of SGD with flips and small
# shifts. That recipe is our choice, and the three seeds share the one body.

# %% tags=["remove-input", "aside", "recorded"]
from_scratch = run.committed("influence.from_scratch")
by_body = {"fine-tuned": record, "CIFAR, from scratch": from_scratch}
run.table("body", page.compared_rows(by_body, "pretrained"), source=from_scratch)

# %% [markdown] tags=["aside", "recorded"]
# The two bodies' test accuracies are within a point of each other in every seed<!-- bodies_agree -->, and both fall short of the paper's 93.1%. Sensitivity follows resemblance with either<!-- scratch_resembles -->.

# %% [markdown]
# Next we keep the sign. A blue cell is a training class that helps a test class, and a red cell is one that harms it.


# %% tags=["remove-input"]
def show_signs(source):
    run.figure(
        "signed",
        page.maps(source, "signed"),
        alt="Heat maps of the mean signed change in loss, on a scale centred on zero, one for each model.",
        caption="The same maps with the sign kept, as in the paper's Figure 5. Changes of opposite sign cancel within a cell.",
        source=source,
    )
    run.table("signs", page.sign_rows(source), source=source)


# %% tags=["remove-input", "recorded"]
show_signs(record)

# %% [markdown] tags=["recorded"]
# In each model's first seed, most classes help themselves, and most pairs of different classes harm each other<!-- own_helps_others_harm -->.

# %% tags=["remove-input", "this-run"]
show_signs(here)

# %% [markdown]
# ## The largest changes
#
# A classical stability bound pays for the worst pair of images, and not for a mean. Which images are those? Here is the training image with the largest single
# effect in each model. The number over a test image is the estimated change in its loss. The record holds no images, so these are this run's own models. In `quick`, the pretrained one has
# ImageNet's weights as they are, and is less accurate than the recorded one.

# %% tags=["remove-input"]
run.figure(
    "examples",
    page.strongest_images(results, draws[seed]),
    alt="For each model, one training image, followed by the test images whose loss it changes most.",
    caption="The training image with the largest single effect, on the left, and the test images that it moves most.",
)

# %% [markdown] tags=["aside"]
# ### Accuracies and class-level maxima, beside the paper's
#
# The paper's paragraph "Class-level locally elastic stability" takes the *maximum* in each cell of a map, and summarises that matrix for two of its models. The paper's
# notations differ on the axis of the mean, so we give both. Uniform stability pays for the first row of the second table, and a bound that averages over classes would
# pay only for one of the next two. These numbers are changes in the loss; the theorems' $\beta$ is $m$ times as large.
#
# With several seeds, each number is a median, with the range in brackets. The paper's columns are for its own settings: 1,000 training images, and $\lambda = 10^{-7}$.


# %% tags=["remove-input", "aside"]
def show_numbers(source, compare):
    table = page.by_seed(source)
    run.table("accuracies", page.accuracy_rows(table, compare=compare), source=source)
    run.table("maxima", page.maxima_rows(table, compare=compare), source=source)


# %% tags=["remove-input", "aside", "recorded"]
show_numbers(record, compare=True)

# %% tags=["remove-input", "aside", "this-run"]
show_numbers(here, compare=source.is_cifar10)

# %% [markdown] tags=["aside"]
# ### Why the maxima may differ from the paper's
#
# One extreme pair sets a maximum, so the seed alone can move it a long way. So can the head's fit, and details that the paper does not give: how it scales its
# pixels, whether it damps the Hessian to invert it, and in what precision. With `variations`, we change one of these at a time, for the first seed. The float32
# rows solve the dense Hessian by LU, in the span of the training features. Where they differ from ours, the difference is rounding error, and changes from one
# machine to the next.
#
# The main run keeps our first choices, rather than the row that fits best. [The replication page](replication.ipynb) gives a verdict on each number.


# %% tags=["remove-input", "aside"]
def show_variations(source):
    rows = page.variation_rows(page.variations(source))
    run.table("variations", rows, source=source)


# %% tags=["remove-input", "aside", "recorded"]
show_variations(record)

# %% tags=["remove-input", "aside", "this-run"]
if variations:
    show_variations(here)
else:
    run.say("This run tried no variations.")

# %% [markdown]
# ## How far can the estimate be trusted?
#
# Removing an image takes away its gradient, and also its share of the curvature $H$. Influence accounts only for the gradient. That matters when one image supplies
# most of the curvature in some direction, which is called a high [leverage](../book/glossary.md#leverage). It is common when a head has more weights than training images and a weak
# penalty, as here. The formula also assumes a minimiser, and Adam stops short of one.

# %% [markdown] tags=["recorded"]
# [The chapter on accuracy](accuracy.ipynb) measures both errors by training again. **The patterns mostly survive<!-- refits_resemble -->, but the sizes do not.** At the paper's penalty, on a sample of images in one seed, influence
# misses the change between exact minimisers by at least 91%<!-- least_influence_error --> of its size. A [Newton step](../book/glossary.md#newton-step), which accounts for the curvature, misses it by at
# most 17%<!-- largest_newton_error -->.

# %% tags=["remove-input", "this-run"]
run.say("A result warns when its estimate may be far from the truth. In this run:")
for title, each in results.items():
    said = " ".join(page.warnings_of(each[0])) or "There is no warning."
    run.say(f"**{literal(title)}.** {literal(said)}")

# %% [markdown]
# ## Exercises
#
# **1. Damping.** Keep the first model's weights, but put $\lambda = 1$ in the Hessian. Will the largest change rise or fall?

# %% tags=["hide-cell"]
before, after = (
    float(s.values.abs().max())
    for s in (results[first][0], estimate(heads[first][0], l2=1.0))
)
run.say(f"""
    It goes from {before:.2g} to {after:.2g}. The formula divides by the curvature. Where the loss is nearly flat, the
    penalty is almost all the curvature that there is.
""")

# %% [markdown]
# **2. A trained body.** Build a small CNN, and train it whole on the training images before you fix its body. Will a head on it
# beat a head on the same CNN untrained?


# %% tags=["hide-cell"]
def cnn():
    layers = [
        nn.Conv2d(3, 16, 3, stride=2),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, stride=2),
        nn.ReLU(),
    ]
    return nn.Sequential(*layers, nn.AvgPool2d(4, stride=3), nn.Flatten())


# To see it in this run's figures, move `cnn` and `trained_cnn` above `bodies`, and add a
# line there. Every seed then shares a body that is trained on the first seed's images.
def trained_cnn():
    whole = nn.Sequential(cnn(), nn.Linear(128, len(names)))
    examples = draws[seed].train.examples(run.device)
    return train(whole, examples, Recipe("adam", 3e-3, 8, 50), seed=seed)[0]


plain, taught = (
    fit(build, Recipe("adam", 0.01, 20, 50, l2), seed).accuracies()[1]
    for build in (cnn, trained_cnn)
)
run.say(f"""
    The test accuracy is {plain:.0f}% with the untrained body, and {taught:.0f}% with the trained one. A trained body has seen
    the training images, and the estimate takes an image out of the head alone.
""")

# %% [markdown]
# ## So, which images move which?

# %% [markdown] tags=["recorded"]
# On average an image moves its own class most, but its label is enough to explain that. Once each class's overall sensitivity is taken out, it favours some other classes that look like it, and it does so in the linear
# model too. So elasticity is not peculiar to deep networks.
#
# The bounds use another measure: how far the [worst case](../book/glossary.md#worst-case) is above the [worst average](../book/glossary.md#worst-average). **By the estimate, the pretrained network is
# the most elastic<!-- pretrained_leads -->**, although the estimate's sizes are unsafe. On the 50<!-- compared_rows --> training images that the chapter on accuracy samples in one seed, its estimated ratio is 61<!-- pretrained_gain -->, against
# 25<!-- linear_gain --> for the linear model and 13<!-- random_features_gain --> for the random features.

# %% tags=["remove-input", "this-run"]
run.say(
    f"This run drew {len(draws[seed].train.labels):,} training images from {literal(source.name)}."
)
for title, found in page.elasticities(page.by_seed(here)).items():
    if found.is_conclusive:
        run.say(literal(elasticity_sentence(f"the {title}", found)))
    else:
        run.say(
            f"For the {literal(title)}, the diagonal ratio is {number(found.ratio)}, and labels alone give {number(found.ratio.labels_alone)}."
        )
if seeds == 1:
    run.say(
        "One seed gives no verdict on resemblance. For a verdict, add `-p seeds 2`."
    )

# %% tags=["remove-input"]
run.finish()
