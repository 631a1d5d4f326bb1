# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Local elasticity from scratch
#
# Take one example out of a training set, and train again. Whose loss moves? This chapter finds out in a few lines of code,
# first for points in a plane and then for images. By the end you will have measured the two numbers that the book is about.

# %% tags=["remove-input"]
import lesutil.passive_threads

import torch
from sklearn.kernel_ridge import KernelRidge
from torch.nn.functional import avg_pool2d

import lesutil
from lesutil.chapters import start as figures
from lesutil.notebook import (
    Count,
    Index,
    Positive,
    Profile,
    elasticity_sentence,
    literal,
    start,
)

# %% tags=["parameters", "hide-input"]
# fmt: off
profile: Profile = "quick"  # quick or paper; they are the same here
seed: Index = 0  # draws the points and the images
data: str | None = None  # cifar10, digits or a path; by default LESUTIL_DATA
per_class: Count = 30  # images of each class, for training and for test
ridge: Positive = 1.0  # the penalty that keeps the model from fitting every point
# fmt: on

# %% tags=["remove-input"]
run = start("start", globals())

# %% [markdown]
# ## A learning algorithm
#
# We need an algorithm that is quick to run again. *Kernel ridge regression* predicts with a weighted sum of bumps, one
# around each training point. The `width` says how far a bump reaches. Training is one linear solve for the weights. The
# loss at a test point is the squared error of the prediction.


# %%
def bumps(a, b, width):
    return torch.exp(-((torch.cdist(a, b) / width) ** 2))


def test_losses(x, y, test, width):
    penalty = ridge * torch.eye(len(x), dtype=x.dtype)
    weights = torch.linalg.solve(bumps(x, x, width) + penalty, y)
    errors = bumps(test[0], x, width) @ weights - test[1]
    return errors.square().sum(1)


# %% [markdown]
# Now leave out each training point in turn. Row $i$ of the result holds the loss at every test point *with* point $i$,
# minus the loss *without* it. So a negative value means that point $i$ helped.


# %%
def changes(x, y, test, width):
    with_all = test_losses(x, y, test, width)
    keeps = ~torch.eye(len(x), dtype=torch.bool)
    without = [test_losses(x[k], y[k], test, width) for k in keeps]
    return with_all - torch.stack(without)


# %% [markdown]
# ## Points in a plane
#
# The label of a point is $+1$ if its two coordinates have the same sign, and $-1$ if not. We train on 40 random points, and test on a grid.

# %%
draws = torch.Generator().manual_seed(seed)
points = 2 * torch.rand(40, 2, generator=draws).double() - 1
ticks = torch.linspace(-1, 1, 12).double()
grid = torch.cartesian_prod(ticks, ticks)
signs, grid_signs = (a.prod(1, keepdim=True).sign() for a in (points, grid))
plane = points, signs, (grid, grid_signs)
in_plane = changes(*plane, width=0.3)

# %% [markdown]
# Move the slider to choose the training point that is removed (the star). Each circle is a test point, and a larger circle means that its loss moves more.
# Blue means that the star helped: without it, the loss there rises. Orange means that the star harmed. Point at a circle, or tap it, for its value.

# %% tags=["remove-input"]
run.slider(
    "plane",
    figures.pick_a_point(points, grid, in_plane),
    alt="Points in a plane. The test points near the removed training point change most.",
    caption="Who moves when the star is removed. Every position of the slider has the same scale.",
)

# %% [markdown]
# Many stars change nothing much. Where one does, the circles near it swell, and the far ones hardly move. That is **[local elasticity](../book/glossary.md#local-elasticity)**: an example matters mostly
# to the examples that are like it.
#
# ## Real images
#
# The same code takes images. We shrink each to 8 by 8 pixels, and lay those out as one vector. Its label is a vector too, with a 1 in the place of
# its class and 0 elsewhere. We take the typical distance between two images as the width.

# %% tags=["remove-input"]
source = run.images()
figures.require_sizes(source, per_class)

# %%
drawn, names = source.draw(per_class, seed), source.class_names
labels, test_labels = drawn.train.labels, drawn.test.labels
x = avg_pool2d(drawn.train.images.double(), 4).flatten(1)
test_x = avg_pool2d(drawn.test.images.double(), 4).flatten(1)
one_hot = torch.eye(len(names), dtype=x.dtype)
y, test = one_hot[labels], (test_x, one_hot[test_labels])
width = float(torch.pdist(x).median())
values = changes(x, y, test, width)

# %% [markdown]
# Images have no plane to draw in, so we group them by class. Each cell of the **[class map](../book/glossary.md#class-map)** is the mean size of the change,
# over one class of training images and one class of test images.

# %%
shares, test_shares = y / y.sum(0), test[1] / test[1].sum(0)
class_map = shares.T @ values.abs() @ test_shares

# %% tags=["remove-input"]
run.figure(
    "class_map",
    figures.class_map(class_map, names),
    alt="The mean size of the change in loss, by pair of classes.",
    caption="A bright cell means that the training class across matters much to the test class down.",
)

# %% [markdown]
# The diagonal holds the pairs from one class. Look also for bright cells off it, where two classes look alike.
#
# ## Two numbers
#
# The theory assumes that, with $m$ training points, a change shrinks as $1/m$. So it multiplies the size of a change by $m$, and calls that
# the [sensitivity](../book/glossary.md#sensitivity) $\beta$. Two summaries of $\beta$ matter.
#
# - $M_\beta$ is the **worst case**: the largest $\beta$ of any pair of a training point and a test point.
# - $B$ is the **worst average**: the largest, over training points, of the mean $\beta$ over test points.

# %%
beta = len(x) * values.abs()
M_beta, B = beta.max(), beta.mean(1).max()
print(f"M_beta = {M_beta:.3g} and B = {B:.3g}")

# %% tags=["remove-input"]
run.metric("M_beta", M_beta)
run.metric("B", B)

# %% [markdown]
# The classical bound on how much a model overfits grows with $M_\beta$. [The paper's theorem](main_theorem.ipynb) puts
# $B$ in its place, if $m$ is large enough. These values come from one training set, and the theorems need values that hold for all.
#
# ## The same with lesutil
#
# `lesutil.rerun` does our loop for any algorithm. We give it scikit-learn's kernel ridge regression, and check some rows.

# %%
model = KernelRidge(alpha=ridge, kernel="rbf", gamma=width**-2)
rows = range(0, len(x), 20)
s = lesutil.rerun(model, (x, y), test, loss="squared", rows=rows)
torch.testing.assert_close(s.values, values[rows])

# %% [markdown]
# They agree.
#
# ## Is it resemblance, or only the labels?
#
# The **diagonal ratio** sums up a class map: it is the mean change within a class, divided by the mean change between classes. A high ratio looks like proof that
# similar images move each other. But two images with the same label push the same output up, whatever they show. So even a model that knows only how common each class is
# has a bright diagonal. We call that model's ratio **labels alone**. With $C$ equally common classes it is $C - 1$.
#
# The labels cannot explain a pattern *off* the diagonal, such as cats moving dogs more than they move ships. So we split the training images in two, train on each half to make a map, and
# ask whether the two agree off the diagonal. This test of [resemblance](../book/glossary.md#resemblance) is ours, and not the paper's. A small p-value means that such agreement is unlikely by chance.
# Whether the pairs that stand out look alike is for you to judge.


# %%
def resemblance(x, test):
    halves = []
    for half in (slice(0, None, 2), slice(1, None, 2)):
        classes = {"train_labels": labels[half], "test_labels": test_labels}
        found = changes(x[half], y[half], test, width)
        halves.append(
            lesutil.from_values(found, m=len(found), class_names=names, **classes)
        )
    return halves[0].elasticity(again=halves[1])


found = resemblance(x, test)

# %% tags=["remove-input"]
run.say(literal(elasticity_sentence("these images", found)))

# %% [markdown]
# ## Exercises
#
# **1. Wider bumps.** In the plane, raise the width from 0.3 to 3. Will $M_\beta / B$ rise or fall?

# %% tags=["hide-cell"]
ratios = [changes(*plane, width=w).abs() for w in (0.3, 3)]
narrow, wide = (float(size.max() / size.mean(1).max()) for size in ratios)
run.say(
    f"It goes from {narrow:.1f} to {wide:.1f}. A wide bump spreads a point's effect over the whole plane."
)

# %% [markdown]
# **2. Nothing to learn.** Shuffle the images against their labels. Which will survive: the diagonal, or the pattern off it?

# %% tags=["hide-cell"]
mixed, test_mixed = (a[torch.randperm(len(a), generator=draws)] for a in (x, test[0]))
control = resemblance(mixed, (test_mixed, test[1]))
run.say(literal(elasticity_sentence("shuffled images", control)))

# %% [markdown]
# ## So, whose loss moves?

# %% tags=["remove-input"]
run.say(f"""
    In these images, the worst change at a single test image is **{M_beta / B:.1f} times** the worst average change.
    The larger that ratio, the more a bound can gain by using averages. Next: [is the paper's bound right?](main_theorem.ipynb)
""")

# %% tags=["remove-input"]
run.finish()
