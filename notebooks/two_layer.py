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
# Appendix B of [Deng et al. (2021)](../book/bibliography.md#deng2021toward) asks this of a two-layer network. It answers with an *estimate* of each
# sensitivity. We repeat that estimate at its full size. Then we measure the same thing with no estimate, by training
# the network again without the point, and compare the two. Last, we ask what the bounds are worth on this network.

# %% tags=["hide-input"]
from dataclasses import replace
from functools import partial

import torch

import lesutil
from lesutil import Recipe
from lesutil.chapters.two_layer import bounds, page, reruns
from lesutil.chapters.two_layer import network as two_layer
from lesutil.notebook import (
    Count,
    Index,
    NonNegative,
    Positive,
    Profile,
    number,
    seeded,
    start,
    train,
)

# %% tags=["parameters", "hide-input"]
# fmt: off
profile: Profile = "quick"  # quick or paper; sets how much is rerun
seed: Index = 0  # the first seed
seeds: Count = 5  # how many seeds to run
device: str = "auto"  # auto, cpu, cuda or cuda:N
m: Count = 10_000  # training points
test_points: Count | None = None  # test points; by default m
inputs: Count = 10  # the dimension d of x
hidden: Count = 100  # the number k of hidden units
l2: NonNegative = 1e-6  # the penalty's weight, lambda
lr: Positive = 1.0  # SGD's learning rate
epochs: Count = 50  # passes over the training set
batch_size: Count = 100  # examples in each step
rerun_seeds: Count | None = None  # how many of the seeds to rerun: 1 in quick, all in paper
likely_rows: Count | None = None  # rows to rerun that the estimates rank highest: 24 in quick, 300 in paper
random_rows: Count | None = None  # rows to rerun that are drawn at random: 8 in quick, 100 in paper
time_factors: list[Positive] | None = None  # training times to try, as multiples of epochs: 0.1, 1 in quick; up to 20 in paper
clip_at: Positive = 1.0  # the largest value of the clipped loss
every_row_sizes: list[Count] | None = None  # values of m at which every row is rerun: 125, 250 in quick; 250 to 10000 in paper
training_sets: Count | None = None  # fresh training sets on which the true gap is measured: 3 in quick, 40 in paper
fresh_points: Count | None = None  # points that stand for the whole distribution: 200,000 in quick, a million in paper
# fmt: on

# %% tags=["hide-input"]
quick = {
    "rerun_seeds": 1,
    "likely_rows": 24,
    "random_rows": 8,
    "time_factors": [0.1, 1],
    "every_row_sizes": [125, 250],
    "training_sets": 3,
    "fresh_points": 200_000,
}
full = {"likely_rows": 300, "random_rows": 100, "time_factors": [0.04, 0.2, 1, 5, 20]}
full["every_row_sizes"] = [250, 1000, 2500, 10_000]
full |= {"training_sets": 40, "fresh_points": 1_000_000}
run = start("two_layer", globals(), quick=quick, paper=full)
two_layer.require_sizes(m, test_points or m, inputs, hidden, run.device, seeds)

# %% [markdown]
# ## The network and its loss
#
# The network has $d$ inputs and $k$ hidden units. Its weights $\theta$ are $W$ and $a$. Its loss at an example $z = (x, y)$
# includes a penalty, of weight $\lambda$:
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

# %% tags=["hide-input"]
bound = two_layer.loss_bound()
M_l = two_layer.largest_loss(inputs, hidden, l2)
run.metric("M_l", M_l, ".5f")
run.say(
    f"$$M_l = {page.latex(bound)}.$$\n\nHere that is {M_l:.5f}. The paper has 121.00055."
)

# %% [markdown]
# `TwoLayer` is this network as a torch module. Here is the same function from scratch, as a check.

# %%
model = two_layer.TwoLayer(inputs, hidden, seed)
with seeded(seed, "example"):
    x = torch.rand(5, inputs).double()
by_hand = torch.relu(x @ model.W.T) @ model.a / hidden
torch.testing.assert_close(model(x)[:, 0], by_hand)

# %% [markdown]
# ## Training
#
# The paper says that the weights lie in $[-1, 1]$, but not how they are kept there. **Our choice** is to draw them from
# $U[-1, 1]$ and clip them after every step. To see whether that matters, we also train once without clipping.

# %%
train, rerun = (
    run.bind(train),
    run.bind(lesutil.rerun),
)  # on the run's device, with its cache
sizes_of = {"train": m, "test": test_points or m}
recipe = Recipe("sgd", lr, epochs, batch_size, l2, loss="squared", clip_weights=1.0)
networks, splits = {}, {}
for s in range(seed, seed + seeds):
    splits[s] = [
        two_layer.draw_examples(size, inputs, s, part, run.device)
        for part, size in sizes_of.items()
    ]
    untrained = two_layer.TwoLayer(inputs, hidden, s)
    networks[s] = train(untrained, splits[s][0], recipe, seed=s)

# %% tags=["hide-input"]
untrained = two_layer.TwoLayer(inputs, hidden, seed)
unclipped = train(
    untrained, splits[seed][0], replace(recipe, clip_weights=None), seed=seed
)
run.metric("unclipped_weight", unclipped.largest_weight())
run.say(
    f"Without clipping, the largest weight ends at {unclipped.largest_weight():.3g}. Above 1, the derivation of $M_l$ no longer holds."
)

# %% [markdown]
# ## The paper's estimate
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
# - $D$, the mean of $\beta(z_i, z_i)$. The paper has no $D$, but the expected gap needs it (see [the errata](errata.ipynb)).
#
# Here is the formula from scratch, for a network that is small enough to write out $H$. `two_layer.influence` gives the same value.

# %%
x, y = two_layer.draw_examples(31, 3, seed, "example", torch.device("cpu"))
small = two_layer.TwoLayer(3, 4, seed)
theta = torch.cat([small.W.flatten(), small.a]).detach()


def loss(theta, rows):
    outputs = torch.relu(x[rows] @ theta[:12].view(4, 3).T) @ theta[12:] / 4
    return (outputs - y[rows]).square().mean() + 0.01 / 2 * theta.square().sum()


H = torch.func.jacrev(torch.func.grad(loss))(theta, slice(30))
slope = torch.func.grad(loss)
beta = (slope(theta, [30]) @ torch.linalg.solve(H, slope(theta, [0]))).abs()

result = two_layer.influence(small, (x[:30], y[:30]), (x[30:], y[30:]), l2=0.01)
torch.testing.assert_close(30 * result.values[0, 0].abs(), beta)

# %% [markdown]
# Now at full size, for every pair of points and every seed.

# %%
measure_beta = run.bind(two_layer.measure_beta)
betas = {s: measure_beta(networks[s], *splits[s], l2) for s in networks}

# %% tags=["hide-input"]
run.table("constants", page.keep_constants(run, betas.values()))
eigenvalues = betas[seed].eigenvalues
run.metric("negative_eigenvalues", int((eigenvalues < 0).sum()))
run.metric("lowest_eigenvalue", eigenvalues.min())
run.say(f"""
    By this estimate, the worst case is {number(run.metrics["M_beta_over_B"])} times the average, as a median over
    the seeds. The paper's notation leaves open which argument of $\\beta$ is averaged, so the table gives both.

    The influence formula assumes a minimum, where every eigenvalue of $H$ is positive. For the first seed,
    {run.metrics["negative_eigenvalues"]} of the {len(eigenvalues):,} eigenvalues are negative, and the lowest is
    {eigenvalues.min():.1e}.
""")

# %% [markdown]
# <div class="warning">
#
# **Warning**
#
# SGD need not end at a minimum, and we invert $H$ as it is. The results are estimates at one trained network, while the theorems ask
# for a $\beta$ that holds for every training set.
#
# </div>

# %% tags=["hide-input"]
run.figure(
    "beta",
    page.beta_distribution(betas[seed], M_l),
    alt="Histograms of beta on a logarithmic axis: over pairs, as means over test points, and on the diagonal.",
    caption="How β is spread, in the first seed. The dotted lines mark the constants.",
)

# %% [markdown]
# The figure shows the first seed, on a logarithmic axis. The pairs (every training point with up to 500 test points)
# spread over many orders of magnitude, and $M_\beta$ is set by the single most extreme of all pairs. Averaging over test
# points removes that tail: the orange curve ends at $B$. The green curve is what a point does to its own loss, and its mean
# is $D$. Like the paper, we take $M_\beta$ over test points only, so the green
# curve can run past it.
#
# ## What training really does
#
# The theorems are about the learning algorithm: run it with $z_i$, run it without, and compare the two losses. So let
# us do that. A **rerun** starts from the same weights and takes the same batches, but the term of $z_i$ is left out of
# its batch. ([The chapter on SGD](sgd.ipynb) pairs its runs in another way, by drawing a different point in its place.)
#
# A *row* is one training point's effect on all the test points.
# Rerunning every row is slow, so we leave that for later, and for one seed. Here we take the rows that estimates rank highest, and some at random.
# A row that we did not try could be larger, so the reruns' $M_\beta$ and $B$ are **lower estimates**. Each seed is one pair of runs a row,
# which for so smooth a training is [little noise](noise.ipynb). The ranges in brackets show how the seeds differ.
#
# Beside the paper's estimate we try a **damped** one. Let $T$ be the *training time*, the sum of all the step sizes. The
# damped estimate makes two changes to $H$. It leaves out the second derivatives of $f$, so that no eigenvalue is negative. And it
# adds $1/T$ to the diagonal. The next section says why.


# %%
def measure_rows(s, recipe, rows, dampings):
    """These rows by reruns, by the paper's estimate, and damped by multiples of 1/T."""
    untrained = two_layer.TwoLayer(inputs, hidden, s)
    algorithm = lesutil.Training(untrained, recipe)
    results = {reruns.RERUNS: rerun(algorithm, *splits[s], rows=rows, seeds=[s])}
    network = train(untrained, splits[s][0], recipe, seed=s)
    estimate = partial(two_layer.influence, network, *splits[s], l2, rows=rows)
    results[reruns.PAPER] = estimate()
    for factor in dampings:
        results[f"damped by {factor:g}/T"] = estimate(
            damping=factor / recipe.training_time(m)
        )
    return results


# %%
likely, chosen, by_seed = {}, {}, []
for s in list(networks)[:rerun_seeds]:
    damping = 1 / recipe.training_time(m)
    damped = measure_beta(networks[s], *splits[s], l2, damping=damping)
    likely[s] = reruns.likely_largest([damped, betas[s]], likely_rows)
    chosen[s] = torch.cat([likely[s], reruns.at_random(m, random_rows, s)])
    by_seed.append(measure_rows(s, recipe, chosen[s], dampings=[1]))

# %% tags=["hide-input"]
reruns.keep_reruns(run, by_seed, min(m, random_rows))
run.table("reruns", reruns.score_rows(run.snapshot()))
run.say(rf"""
    For each seed, we reran {len(likely[seed])} likely rows and {min(m, random_rows)} random ones. By these reruns, the worst case is
    {number(run.metrics["rerun_M_beta_over_B"])} times the average, as a median over the seeds.
""")

# %% [markdown]
# The error is the norm of an estimate's differences from the reruns, as a share of the reruns' norm. A rerun measures
# the squared error alone, without the penalty's part of the loss.
#
# ## Why the two differ
#
# Influence asks where the *minimiser* would move. SGD has only had a limited time to follow it. Take a direction in
# which the objective has curvature $h$, and let a removed point add a constant push $g$ to the gradient. After steps of
# total size $T$, gradient descent has moved by about
#
# $$
# g\,\frac{1 - e^{-hT}}{h}.
# $$
#
# If $hT$ is large, this is $g/h$, as influence says. If $hT$ is small, it is only $gT$, however large $g/h$ may be. The
# simpler $g/(h + 1/T)$ has both of these limits, and that is our damping.
#
# This is an explanation, not a proof, and it can be tested. It predicts that the true sensitivity grows with $T$. It also
# predicts that the best damping follows $1/T$: ten times more, or ten times less, should do worse. We train the first seed
# for other lengths of time, and rerun the same few rows.

# %%
few = torch.cat([likely[seed][:8], reruns.at_random(m, min(8, random_rows), seed)])
by_time = {}
for factor in sorted(time_factors):
    longer = replace(recipe, epochs=max(1, round(factor * epochs)))
    by_time[longer.training_time(m)] = measure_rows(
        seed, longer, few, dampings=[1, 0.1, 10]
    )

# %% tags=["hide-input"]
reruns.keep_times(run, by_time)
run.table("times", reruns.time_rows(run.snapshot()))

# %% [markdown]
# ## In a bounded loss
#
# Every bound pays for $M_l$, the worst loss that any weights could have. No trained network comes near it: predicting 0 everywhere
# has a loss of only 1. But the theorems do not ask that we *measure* in the loss that we *train* in. So we keep the training as it
# is, and measure in the squared error clipped at `clip_at`, which is 1 by default. That is then $M_l$. Clipping is **our choice**, and we made it after
# seeing the bounds in the plain loss.
#
# At each of `every_row_sizes` we rerun **every** row, for the first seed. If $m$ is not among them, it gets the rows that we chose above.

# %%
algorithm = lesutil.Training(untrained, recipe)
test = splits[seed][1]
losses = {"squared": {}, "clipped": {"eval_loss": "clipped", "loss_bound": clip_at}}


def constants_at(size, kind, rows=None):
    examples = two_layer.draw_examples(size, inputs, seed, "train", run.device)
    result = rerun(algorithm, examples, test, rows=rows, seeds=[seed], **losses[kind])
    return bounds.constants_of(result, size if rows is None else min(m, random_rows))


constants = {}
for kind in losses:
    constants[m, kind] = constants_at(m, kind, rows=chosen[seed])
    for size in every_row_sizes:
        constants[size, kind] = constants_at(size, kind)

# %% [markdown]
# A bound at $\delta = 0.05$ says that the gap stays below it for 95% of training sets. To see the true gap, we train on fresh training
# sets, and test each network on very many fresh points.

# %%
fresh = two_layer.draw_examples(fresh_points, inputs, seed, "fresh", run.device)


def mean_clipped_loss(network, examples):
    x, y = examples
    outputs = torch.cat([network(part).detach() for part in x.split(10_000)])
    return float((outputs[:, 0] - y).square().clamp(max=clip_at).mean())


def true_gap(size, draw):
    examples = two_layer.draw_examples(size, inputs, seed, f"set {draw}", run.device)
    network = train(untrained, examples, recipe, seed=seed)
    return mean_clipped_loss(network, fresh) - mean_clipped_loss(network, examples)


sizes = sorted({m, *every_row_sizes})
gaps = {size: [true_gap(size, draw) for draw in range(training_sets)] for size in sizes}

# %% [markdown]
# The table puts the constants through `lesutil.bounds.compare` at $\delta = 0.05$. The theorems' $M_\beta$ covers a point's effect on its own
# loss, so here ours does too. *Uniform stability* is the classical bound, and *Theorem 3.1* is the paper's. A star marks a formula whose
# conditions on $m$ fail. *Theorem 3* is this book's, and holds for every $m$. With the *worst case alone*, it takes $B = D = M_\beta$, so the
# step to the next column is what elasticity gains. [The chapter on finite samples](finite_sample.ipynb) states each bound.

# %% tags=["hide-input"]
bounds.keep(run, constants, gaps)
run.table("clipped_bounds", bounds.size_rows(run.snapshot()))

# %% [markdown]
# ## At the paper's scale
#
# The `paper` profile reruns more rows, for every seed, and tries a wider range of training times.

# %% tags=["hide-input"]
record = run.paper_record()
run.table("reruns_paper", reruns.score_rows(record))

# %% [markdown]
# For each of five<!-- seeds --> seeds, the recorded run reran 300<!-- likely_rows --> likely rows and 100<!-- random_rows --> random ones. As medians, the reruns give
# $M_\beta$ = 81<!-- rerun_M_beta --> and $B$ = 3.2<!-- rerun_B -->, and their ratio is 27<!-- rerun_ratio -->. On the same rows, the paper's estimate is 37<!-- overstated_M_beta --> and
# 6.5<!-- overstated_B --> times these. Its correlation with the reruns is 0.34<!-- papers_correlation -->, and the damped estimate's is 0.96<!-- damped_correlation -->.
#
# In the next figure, each mark is one row of the first seed. An exact estimate would lie on the dotted line.

# %% tags=["hide-input"]
run.figure(
    "against_reruns",
    reruns.against_reruns(record),
    alt="Each row's largest and mean beta by the paper's estimate and by the damped one, against the reruns.",
    caption="Each mark is one removed point. An exact estimate would lie on the dotted line.",
    source=record,
)

# %% [markdown]
# Now the test of the explanation. On the left, see which line follows the black one. On the right, lower is better.

# %% tags=["hide-input"]
run.figure(
    "against_time",
    reruns.against_time(record),
    alt="The largest mean beta, and each estimate's error, against the training time.",
    caption="Reruns, in black, beside each estimate as training gets longer.",
    source=record,
)

# %% [markdown]
# In the recorded run, $T$ goes from 200<!-- first_time --> to 100,000<!-- last_time -->, and the reruns' $B$ on these rows rises<!-- B_rises --> from 0.74<!-- first_B --> to 15<!-- last_B -->. The paper's
# estimate goes from 37<!-- first_overstated --> times that to 2.1<!-- last_overstated --> times. Damping by $1/T$ has the smallest error at four<!-- damping_wins --> of the
# five<!-- times --> training times. At the longest, ten times as much damping does better<!-- more_damping_wins_last -->.
#
# ## What follows for the bounds
#
# What do the bounds say on the paper's own example? First we take the plain squared loss, as the paper does. Both sets of constants are
# medians over the seeds. For the reruns, $D$ is the mean over the random rows.

# %% tags=["hide-input"]
run.table("bounds", bounds.source_rows(record))

# %% [markdown]
# In this loss the recorded bounds are useless<!-- squared_is_useless -->. The best is 1.55<!-- squared_bound -->, where predicting 0 has a loss of 1. But it would be
# 1.48<!-- squared_floor --> even if no point had any effect at all. Nearly all of it is the price of $M_l$.
#
# Now the clipped loss, with every row rerun at every size.

# %% tags=["hide-input"]
run.table("clipped_bounds_paper", bounds.size_rows(record))

# %% [markdown]
# At the paper's size, the recorded run reran all 10,000<!-- every_row --> rows. They give $M_\beta$ = 94<!-- clipped_M_beta -->, $B$ = 2.5<!-- clipped_B --> and $D$ = 5.6<!-- clipped_D -->.
# **Theorem 3 then limits the gap to 0.027<!-- bound -->, and to 0.11<!-- worst_case_bound --> without elasticity.** The paper's own formula gives 0.46<!-- theorem_3_1 -->, though its
# conditions on $m$ fail<!-- theorem_3_1_fails -->. The classical bound is 4.6<!-- uniform_stability -->, which says nothing of a loss that is at most 1. So the paper's point stands on
# its own example. The bounds are still not tight: over 40<!-- training_sets --> fresh training sets, the true gap is at most 0.003<!-- largest_gap -->.
#
# <div class="warning">
#
# **Warning**
#
# These are **estimates from measured constants**, and not certificates. We measured one training set, with one seed and finitely many test
# points. The theorems need constants that hold for every training set and every point, and those can only be larger.
#
# </div>
#
# ## Recap
#
# - $M_l$ follows from the sizes alone, provided that the weights are clipped.
# - The paper's estimate describes a minimiser. Reruns describe the algorithm, which stops after a finite time.
# - The average is far below the worst case. In the plain loss that gains little, since $M_l$ swamps both. In a clipped loss, it makes
#   the recorded estimate of the bound about four<!-- gain --> times smaller.
# - [A later chapter](stability.ipynb) reruns networks that are trained on images.
#
# ## Exercises
#
# **1. The same time, in smaller steps.** Train for 2 epochs, and then for 4 epochs at half the learning rate. By the explanation
# above, how will the true sensitivities compare?

# %% tags=["hide-cell"]
means = []
for stretch in (1, 2):
    short = lesutil.Training(
        two_layer.TwoLayer(inputs, hidden, seed),
        replace(recipe, epochs=2 * stretch, lr=lr / stretch),
    )
    means.append(
        m
        * float(rerun(short, *splits[seed], rows=few, seeds=[seed]).values.abs().mean())
    )
run.say(
    rf"Both have the same $T$, so they should be close. The mean $\beta$ is {means[0]:.3g} and {means[1]:.3g}."
)

# %% [markdown]
# **2. A tighter limit on the loss.** Suppose that we knew the loss to be at most 4, in place of $M_l$. At the reruns' constants, which
# formula falls by the larger amount: [Theorem 3.1](main_theorem.ipynb#theorem-a1), or
# [uniform stability](finite_sample.ipynb#theorem-uniform)?

# %% tags=["hide-cell"]
measured = {name: run.metrics[f"rerun_{name}"] for name in ("M_beta", "B")}
loose, tight = (
    lesutil.bounds.compare(m=m, M_l=limit, **measured) for limit in (M_l, 4)
)
for name, title in {
    "theorem_3_1": "Theorem 3.1",
    "uniform_stability": "Uniform stability",
}.items():
    run.say(
        f"{title} goes from {number(loose[name].value)} to {number(tight[name].value)}."
    )
run.say(
    "Theorem 3.1 pays over four times as much for each unit of $M_l$, so a loose limit on the loss hides what it gains."
)

# %% tags=["remove-input"]
run.finish()
