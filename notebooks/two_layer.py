# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # The worst case against the average
#
# A uniform-stability bound pays for $M_\beta$, the largest sensitivity of any test point to any training point. The
# locally elastic bound pays for $B$, the largest *average* sensitivity to one training point. That is a gain only if
# $B$ is much smaller than $M_\beta$. Is it?
#
# Appendix B of {cite:t}`deng2021toward` asks this of a two-layer network. We rerun it at its full size, in both profiles.

# %% tags=["hide-input"]
from dataclasses import replace

import pandas as pd

from lesutil.models import two_layer
from lesutil.models.training import Recipe, train
from lesutil.chapters import paper
from lesutil.report.parameters import Count, Index, NonNegative, Positive, Profile
from lesutil.report.run import start
from lesutil.chapters.two_layer import beta_distribution

# %% tags=["parameters"]
profile: Profile = "quick"  # quick or paper; they are the same here
seed: Index = 0  # the first seed
seeds: Count = 5  # how many seeds to run
device: str = "auto"  # auto, cpu, cuda or cuda:N
m: Count = 10_000  # training points, and as many test points
inputs: Count = 10  # the dimension d of x
hidden: Count = 100  # the number k of hidden units
l2: NonNegative = 1e-6  # the penalty's weight, lambda
lr: Positive = 1.0  # SGD's learning rate
epochs: Count = 50  # passes over the training set
batch_size: Count = 100  # examples in each step

# %%
run = start("two_layer", globals())
two_layer.require_sizes(m, m, inputs, hidden, run.device, seeds)

# %% [markdown]
# ## The network and its loss
#
# The network has $k$ hidden units, and its loss includes the penalty:
#
# $$
# f(x) = \frac1k \sum_{r=1}^k a_r \max(W_r^\top x, 0),
# $$
#
# $$
# l(\theta, z) = (f(x) - y)^2 + \frac\lambda2 \left(\|W\|^2 + \|a\|^2\right).
# $$
#
# Half the examples have $y = 1$ and $x$ uniform on $[-0.5, 1]^d$; the others have $y = -1$ and $x$ uniform on
# $[-1, 0.5]^d$. If every weight lies in $[-1, 1]$, each unit gives at most $d$, and so does their average. The error is
# then at most $d + 1$, and each of the $kd + k$ weights adds at most $\lambda/2$. So the loss is at most $M_l$:

# %%
bound = two_layer.loss_bound()
sizes = {"d": inputs, "k": hidden, "lambda": l2}
M_l = float(bound.subs({symbol: sizes[symbol.name] for symbol in bound.free_symbols}))
run.metric("M_l", M_l, ".5f")
bound

# %% [markdown]
# Here $M_l$ is {glue:text}`M_l`; the paper has 121.00055.
#
# ## Training
#
# The paper says that the weights lie in $[-1, 1]$, but not how they are kept there. **Our choice** is to draw them from
# $U[-1, 1]$ and clip them after every step. To see whether that matters, we also train once without clipping.

# %%
recipe = Recipe("sgd", lr, epochs, batch_size, l2, loss="squared", clip_weights=1.0)
networks, splits = {}, {}
for s in range(seed, seed + seeds):
    splits[s] = [two_layer.draw_examples(m, inputs, s, part, run.device) for part in ("train", "test")]
    untrained = two_layer.TwoLayer(inputs, hidden, s)
    networks[s] = train(untrained, splits[s][0], recipe, seed=s, cache=run.cache)

# %%
untrained = two_layer.TwoLayer(inputs, hidden, seed)
unclipped = train(untrained, splits[seed][0], replace(recipe, clip_weights=None), seed=seed, cache=run.cache)
run.metric("unclipped_weight", unclipped.largest_weight())

# %% [markdown]
# Without clipping, the largest weight ends at {glue:text}`unclipped_weight`. For any weight above 1, the derivation of
# $M_l$ no longer holds.
#
# ## The sensitivities
#
# Removing a training point $z_i$ changes the loss at $z$ by about $\beta(z_i, z)/m$, where the influence estimate is
#
# $$
# \beta(z_i, z) = \left|\nabla l(\theta, z)^\top H^{-1} \nabla l(\theta, z_i)\right|
# $$
#
# and $H$ is the Hessian of the mean training loss in all the parameters. We measure it for every pair, and take
#
# - $M_\beta$, its maximum;
# - $B$, the largest over training points of its mean over test points, $\bar\beta(z_i)$;
# - $D$, the mean of $\beta(z_i, z_i)$. The paper has no $D$, but the expected gap needs it (see the {doc}`errata`).

# %%
betas = {s: two_layer.measure_beta(networks[s], *splits[s], l2, run.cache) for s in networks}
measured = pd.DataFrame([beta.constants() for beta in betas.values()])
measured["B_other_axis"] = [float(beta.test_means.max()) for beta in betas.values()]
measured["M_beta_over_B"] = measured.M_beta / measured.B
for name, values in measured.items():
    run.metric(name, values.median())
    run.array(name, values)

# %% tags=["hide-input"]
printed = {**paper.TWO_LAYER, "M_beta_over_B": paper.TWO_LAYER["M_beta"] / paper.TWO_LAYER["B"]}
labels = {"M_beta": "M_β", "B_other_axis": "B, averaging over training points", "M_beta_over_B": "M_β / B"}
rows = [
    {
        "": labels.get(name, name),
        "paper": printed.get(name),
        "our median": v.median(),
        "lowest": v.min(),
        "highest": v.max(),
    }
    for name, v in measured.items()
]
run.table("constants", rows)
eigenvalues = betas[seed].eigenvalues
run.metric("negative_eigenvalues", int((eigenvalues < 0).sum()))
run.metric("lowest_eigenvalue", eigenvalues.min(), ".1e")
run.glue("parameter_count", len(eigenvalues))
run.glue("seed_count", seeds)
run.glue("B_against_M_l", "below" if run.metrics["B"] < M_l else "not below")

# %% [markdown]
# Over {glue:text}`seed_count` seeds, the median $M_\beta$ is {glue:text}`M_beta` and the median $B$ is {glue:text}`B`,
# beside the paper's 3464.97 and 22.91. The worst case is {glue:text}`M_beta_over_B` times the average, and $B$ is
# {glue:text}`B_against_M_l` $M_l$. The paper's notation leaves open which argument of $\beta$ is averaged, so the
# table gives both.
#
# ```{warning}
# The influence formula assumes a minimum, where $H$ is positive definite. SGD does not end at one. For the first seed,
# {glue:text}`negative_eigenvalues` of the {glue:text}`parameter_count` eigenvalues of $H$ are negative, and the lowest
# is {glue:text}`lowest_eigenvalue`. We invert this indefinite $H$ as it is. The results are estimates at one trained
# network, while the theorems ask for a $\beta$ that holds for every training set.
# ```

# %%
run.figure(
    "beta",
    beta_distribution(betas[seed], M_l),
    alt="Histograms of beta on a logarithmic axis: over pairs, as means over test points, and on the diagonal.",
)

# %% [markdown]
# The figure shows the first seed, on a logarithmic axis. The pairs (every training point with up to 500 test points)
# spread over many orders of magnitude, and $M_\beta$ is set by the single most extreme of all pairs. Averaging over test
# points removes that tail: the orange curve ends at $B$. The green curve is what a point does to its own loss; its mean,
# $D$, has a median over seeds of {glue:text}`D`. Like the paper, we take $M_\beta$ over test points only, so the green
# curve can run past it.
#
# ## Recap
#
# - $M_l$ follows from the sizes alone, provided that the weights are clipped.
# - Replacing the worst case by the largest average divides the constant by {glue:text}`M_beta_over_B`.
# - {doc}`finite_sample` puts these constants into the bounds.

# %% tags=["remove-input"]
run.finish()
