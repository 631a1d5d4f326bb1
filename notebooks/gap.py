# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Stability predicts overfitting
#
# A bound limits the [gap](../book/glossary.md#gap) between test loss and training loss, but does not say how large it is. Can the [reruns](../book/glossary.md#rerun) behind the bound *estimate* the gap, with no held-out set? This
# chapter, which is not in the paper, tries that on twelve algorithms.

# %% tags=["hide-input"]
import lesutil.passive_threads

import warnings

import numpy as np
import pandas as pd
from sklearn import clone, ensemble, linear_model, neighbors, svm, tree
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import RepeatedKFold, cross_val_predict
from sklearn.neural_network import MLPRegressor

import lesutil
from lesutil.chapters import gap
from lesutil.notebook import Count, Index, Profile, Share, number, start

# %% tags=["parameters", "hide-input"]
# fmt: off
profile: Profile = "quick"  # quick or paper; sets rows
seed: Index = 0  # draws the images and the wrong labels
m: Count = 200  # training images, up to 1,000. The other digits are held out
rows: Count | None = None  # rows to rerun without: 40 in quick, all in paper
label_noise: Share = 0.2  # the share of labels that are flipped, in the second half of the trials
# fmt: on

# %% tags=["hide-input"]
run = start("gap", globals(), quick={"rows": min(m, 40)}, paper={"rows": m})
run.name_data("scikit-learn's digits")
gap.require_sizes(m, rows)
warnings.simplefilter("ignore", ConvergenceWarning)  # they stop early on purpose

# %% [markdown]
# ## The idea
#
# Write $\mathcal A_S$ for the model trained on the set $S$ of $m$ rows, and $S^{-i}$ for that set without the row $z_i$. To a model trained on $S^{-i}$, that row is a fresh point, so its loss there is a
# fair sample of the test loss. Let
#
# $$
# d_i = l(\mathcal A_{S^{-i}}, z_i) - l(\mathcal A_S, z_i)
# $$
#
# be how much its loss rises. The mean of $d_i$ over the rows estimates the gap. On average its size is at most $D/m$, where the [own effect](../book/glossary.md#own-effect) $D$ is the constant that
# [the paper's proof left out](errata.ipynb). This is leave-one-out cross-validation, less the training loss. For a stable algorithm the difference varies less than the loss does, so a few rows drawn at random give a rough estimate.
#
# Our task is to tell the digits 5 to 9 from 0 to 4, as a regression on the labels $\pm1$. The loss is the squared error, clipped at 4. We compute the $d_i$ from scratch, and `gap()` gives the same mean.

# %%
images, digits = load_digits(return_X_y=True)
draws = np.random.default_rng(seed)
order = draws.permutation(len(digits))
x, clean = images[order] / 16, np.where(digits[order] > 4, 1.0, -1.0)
noisy = clean * np.where(draws.random(len(clean)) < label_noise, -1, 1)


def losses(predictions, labels):
    return np.minimum((predictions - labels) ** 2, 4)


def own_loss(model, kept, row):
    fitted = clone(model).fit(x[:m][kept], clean[:m][kept])
    return losses(fitted.predict(x[[row]]), clean[row])[0]


ridge, every = linear_model.Ridge(), np.arange(m)
options = {"loss": "squared", "eval_loss": "clipped", "loss_bound": 4, "rows": rows}
s = lesutil.rerun(ridge, (x[:m], clean[:m]), (x[-100:], clean[-100:]), **options)
d = [
    own_loss(ridge, every != i, i) - own_loss(ridge, every, i)
    for i in s.to_frame().index
]
assert np.isclose(np.mean(d), s.gap().value)
s.gap()

# %% [markdown]
# The interval is **an estimate, and no [certificate](../book/glossary.md#certificate)**. The ratio $Q/(\sigma\sqrt m)$ compares how much one row moves the other points' losses (the
# [typical sensitivity](../book/glossary.md#typical-sensitivity) $Q$, over $m$) with the standard error of a mean of $m$ losses. Cross-validation's usual interval is right when that ratio is small
# [(Bayle et al., 2020)](../book/bibliography.md#bayle2020cross). Above 0.5 it may be too narrow. `gap()` widens its own interval as the ratio grows.

# %% [markdown] tags=["aside"]
# ### Where the interval comes from
#
# Let $\hat R$ be the training loss plus the mean of $k$ drawn $d_i$, and $R$ the model's true test loss. The identity $(\ddagger)$ of [the chapter on certificates](certified.ipynb#theorem-5-prime) splits
# $R - \hat R$ into four parts.
#
# | Part | Comes from | Mean square |
# |---|---|---|
# | a mean of $m$ independent terms | which points were drawn for training | at most $\sigma^2/m$, where $\sigma^2$ is the variance of one held-out loss |
# | [the remainder](finite_sample.ipynb#lemma-remainder) | each row's effect on the others' losses | at most $2Q^2/m^2$, where $Q/m$ is the root mean square change in a test loss |
# | our draw of $k$ rows | the rows that we did not rerun | $\tau^2(1/k - 1/m)$, where $\tau^2$ is the variance of the $d_i$ |
# | $R$, less its mean without a row | training on $m - 1$ rows | at most $Q^2/m^2$ |
#
# The first three are uncorrelated. Given any one training point, the remainder has mean 0, and given the whole sample, so has the third part. `gap()` adds all four, and the noise between seeds, and
# takes a Student interval that allows for the skew of the $d_i$. Adding the fourth in this way, and the bell shape, are approximations. Cross-validation's usual interval has the first part alone.
# Measuring $Q$ needs a few labelled test points. The estimate itself uses none.

# %% [markdown] tags=["aside"]
# ### Does the interval hold?
#
# `make calibrate` draws 200 regression problems for each algorithm below, and compares the 95% interval from 40 rows with the gap on 10,000 held-out points. The table shows that recorded study. Its last
# column leaves out the two terms in $Q$.

# %% tags=["remove-input", "aside"]
run.table("calibration", gap.coverage_rows())

# %% [markdown] tags=["aside"]
# The forest's ratio of 0<!-- forest_ratio --> does not mean that it is perfectly stable. For a random algorithm, `gap()` subtracts the noise between seeds from the mean square of the changes, and takes 0 if
# nothing is left. In most trials the forest's noise hid its changes. Its interval held the gap in 92%<!-- forest_covered --> of the trials, which is the least of all<!-- forest_is_least -->.

# %% [markdown]
# ## Twelve algorithms
#
# For each algorithm we take `gap()`, and as a baseline five-fold cross-validation, repeated until it has cost as many fits. The truth is the gap on the held-out digits. We do it all twice, with the true
# labels and with some of them flipped. All the trials share their images and their rerun rows, so they tend to err together.


# %%
def network(width):
    recipe = {
        "max_iter": 15,
        "batch_size": min(50, max(1, m // 2)),
        "learning_rate_init": 0.01,
    }
    return MLPRegressor(hidden_layer_sizes=width, **recipe, random_state=seed)


models = {
    "ridge": linear_model.Ridge(30),
    "ridge, weak penalty": linear_model.Ridge(0.01),
    "kernel ridge": KernelRidge(kernel="rbf", gamma=0.1),
    "kernel ridge, weak penalty": KernelRidge(alpha=0.01, kernel="rbf", gamma=0.1),
    "support vectors": svm.SVR(),
    "1 neighbour": neighbors.KNeighborsRegressor(1),
    "5 neighbours": neighbors.KNeighborsRegressor(5),
    "25 neighbours": neighbors.KNeighborsRegressor(25),
    "shallow tree": tree.DecisionTreeRegressor(max_depth=3, random_state=seed),
    "forest": ensemble.RandomForestRegressor(8, max_features=8, random_state=seed),
    "narrow network": network(8),
    "wide network": network(64),
}


def trial(model, y):
    sides = (x[:m], y[:m]), (x[-100:], y[-100:])
    s = lesutil.rerun(model, *sides, max_runs=2 * rows + 10, **options)
    errors = losses(clone(model).fit(*sides[0]).predict(x), y)
    repeats = max(1, s.facts["runs"] // 5)
    splits = [*RepeatedKFold(n_repeats=repeats, random_state=seed).split(x[:m])]
    folds = [
        losses(cross_val_predict(model, *sides[0], cv=splits[k : k + 5]), y[:m])
        for k in range(0, len(splits), 5)
    ]
    found = {"held out": errors[m:].mean() - errors[:m].mean()}
    found["five folds"] = np.mean(folds) - errors[:m].mean()
    return found | gap.columns(s)


table = pd.DataFrame(
    {"algorithm": title, "labels": kind, **trial(model, y)}
    for kind, y in {"clean": clean, "noisy": noisy}.items()
    for title, model in models.items()
)

# %% [markdown]
# A perfect prediction would lie on the dotted line. Mind the scale of the third panel, which shows [the book's best bound](finite_sample.ipynb#theorem-3).

# %% tags=["hide-input"]
gap.keep(run, table)
run.figure(
    "predicted",
    gap.predicted_against_held_out(table),
    alt="Three panels: the gap predicted by reruns, by five-fold cross-validation and by the best bound, each against the gap on held-out data.",
    caption="Each mark is one algorithm, with clean or noisy labels. The bars are 95% intervals. The bound is taken at the constants of the rerun rows, so the true bound may be larger still.",
    data="scikit-learn's digits",
)
held_out = table["held out"]
covered = held_out.between(table.low, table.high).sum()
nearest = (table.bound / held_out)[held_out > 0].min()
run.say(f"""
    The held-out gaps run from {held_out.min():.2f} to {held_out.max():.2f}, and {covered} of the {len(table)} intervals hold them. At its nearest, the bound is {nearest:.1f} times the gap.

    The table gives the mean error of both predictions, for the stable trials and for the others. To win, one error must be a fifth below the other.
""")
run.table("errors", gap.error_rows(table))

# %% [markdown]
# ## Exercise
#
# **No refit needed.** One nearest neighbour has a training loss of 0. What is its $d_i$?
#
# <details><summary>Solution</summary>
#
# It is the loss of the nearest *other* row's label at $z_i$: 4 if the labels differ, and 0 if not. So the estimate is four times the leave-one-out error rate.
#
# </details>

# %% [markdown]
# ## So, do reruns predict the gap?
#
# Roughly, and [they guarantee nothing](finite_sample.ipynb). If the gap is all that you want, use five folds: each of their fits tests a fifth of the rows, where a rerun tests one. The reruns add a warning when the usual
# interval may be too narrow, and their $d_i$ show which of the rerun rows are behind the gap.

# %% tags=["remove-input"]
found = run.metrics
run.say(f"""
    In this run, the reruns' estimates follow the held-out gaps with a correlation of {found["correlation"]:.2f}. Their mean error is {number(found["error_of_reruns"])}, and that of five folds is
    {number(found["error_of_five_folds"])}.
""")

# %% tags=["remove-input"]
run.finish()
