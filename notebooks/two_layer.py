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
# A classical bound on overfitting pays for the [worst case](../book/glossary.md#worst-case) $M_\beta$: the largest effect of any training point on any test point. The
# locally elastic bound pays for the [worst average](../book/glossary.md#worst-average) $B$: the largest *mean* effect of one training point. Is $B$ so much smaller than
# $M_\beta$ that the bound becomes useful?
#
# Appendix B of [Deng et al. (2021)](../book/bibliography.md#deng2021toward) estimates both constants for a two-layer network. We repeat that estimate at its
# full size, then measure the same constants by training again without each point, and last put them into the bounds.

# %% tags=["hide-input"]
import lesutil.passive_threads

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
# ## The network
#
# The network has $d$ inputs and $k$ hidden units, and its weights $\theta$ are $W$ and $a$. Its loss at an example $z = (x, y)$ is the squared
# error, with a penalty of weight $\lambda$:
#
# $$
# f(x) = \frac1k \sum_{r=1}^k a_r \max(W_r^\top x, 0),
# $$
#
# $$
# l(\theta, z) = (f(x) - y)^2 + \frac\lambda2 \|\theta\|^2.
# $$
#
# Half the examples have $y = 1$ and $x$ uniform on $[-0.5, 1]^d$. The others have $y = -1$ and $x$ uniform on $[-1, 0.5]^d$.
#
# The paper says that the weights lie in $[-1, 1]$, but not how they are kept there. **Our choice** is to draw them uniformly from that interval,
# and to clip them after every step of SGD. We train one network for each seed.

# %%
# From here on, these use the run's device and its cache.
train, rerun = run.bind(train), run.bind(lesutil.rerun)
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

# %% [markdown]
# Every bound needs a limit $M_l$ on the loss. Each unit gives at most $d$, so the error is at most $d + 1$, and each of the $kd + k$ weights adds at
# most $\lambda/2$:

# %% tags=["remove-input"]
bound = two_layer.loss_bound()
M_l = two_layer.largest_loss(inputs, hidden, l2)
run.metric("M_l", M_l, ".5f")
run.say(
    f"$$M_l = {page.latex(bound)}.$$\n\nHere that is {M_l:.5f}. The paper has 121.00055."
)

# %% [markdown] tags=["aside"]
# ### Two checks: the network from scratch, and training without clipping
#
# `TwoLayer` is the network as a torch module. It gives the same outputs as the formula.

# %% tags=["aside"]
model = two_layer.TwoLayer(inputs, hidden, seed)
with seeded(seed, "example"):
    x = torch.rand(5, inputs).double()
by_hand = torch.relu(x @ model.W.T) @ model.a / hidden
torch.testing.assert_close(model(x)[:, 0], by_hand)

# %% tags=["hide-input", "aside"]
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
# Removing a training point $z_i$ changes the loss at $z$ by $\beta(z_i, z)/m$, where $m$ is the number of training points. The paper estimates this
# [sensitivity](../book/glossary.md#sensitivity) by the [influence function](influence.ipynb),
#
# $$
# \beta(z_i, z) \approx \left|\nabla l(\theta, z)^\top H^{-1} \nabla l(\theta, z_i)\right|,
# $$
#
# where $H$ is the Hessian of the mean training loss. We compute it for every pair of points. The table also gives $D$, the mean [effect of a
# point on its own loss](../book/glossary.md#own-effect), which the paper leaves out and our bound needs.

# %%
measure_beta = run.bind(two_layer.measure_beta)
betas = {s: measure_beta(networks[s], *splits[s], l2) for s in networks}

# %% tags=["remove-input"]
page.keep_constants(run, betas.values())


def show_constants(source):
    run.table("constants", page.constant_rows(source), source=source)


# %% tags=["remove-input", "recorded"]
record = run.paper_record()
show_constants(record)

# %% [markdown] tags=["recorded"]
# Our medians are close to the paper's numbers<!-- near_the_paper -->. By this estimate, the worst case is about 140<!-- estimated_ratio --> times the worst average.

# %% tags=["remove-input", "this-run"]
show_constants(run.snapshot())

# %% [markdown] tags=["aside"]
# ### The estimate from scratch, and how β is spread
#
# Here is the formula for a network that is small enough to write out $H$. `two_layer.influence` gives the same value.

# %% tags=["aside"]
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

# %% tags=["hide-input", "aside"]
eigenvalues = betas[seed].eigenvalues
run.metric("negative_eigenvalues", int((eigenvalues < 0).sum()))
run.metric("lowest_eigenvalue", eigenvalues.min())
run.say(f"""
    The formula assumes a minimum, where every eigenvalue of $H$ is positive. SGD need not end at one, and we invert $H$ as it is. For this
    run's first seed, {run.metrics["negative_eigenvalues"]} of the {len(eigenvalues):,} eigenvalues are negative, and the lowest is
    {eigenvalues.min():.1e}.
""")
run.figure(
    "beta",
    page.beta_distribution(betas[seed], M_l),
    alt="Histograms of beta on a logarithmic axis: over pairs, as means over test points, and on the diagonal.",
    caption="How the estimate of β is spread, in this run's first seed. The dotted lines mark the constants.",
)

# %% [markdown] tags=["aside"]
# The pairs (every training point with up to 500 test points) spread over many orders of magnitude, and the single most extreme pair sets $M_\beta$.
# Averaging over test points removes that tail, so the orange curve ends at $B$. The green curve is what a point does to its own loss, and its mean is $D$.
# Like the paper, we take $M_\beta$ over test points only here, so the green curve can run past it. The paper's notation leaves open which argument of
# $\beta$ is averaged, so the table above gives both.

# %% [markdown]
# ## What training really does
#
# The theorems are about the learning algorithm itself, so let us run it with $z_i$ and without. A [rerun](../book/glossary.md#rerun) starts from the same weights and
# takes the same batches, but leaves the term of $z_i$ out of its batch. A *row* is one training point's effect on all the test points.
#
# For now we rerun the rows that the estimates rank highest, and some at random. A row that we did not try could be larger, so these constants are
# lower estimates. We also try a [damped](../book/glossary.md#damping) estimate, which drops the part of $H$ that can be negative, and adds $1/T$ to its diagonal. Here $T$ is the *training time*, the sum of all
# the step sizes.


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

# %% [markdown]
# The table scores each estimate against the reruns, with the range over seeds in brackets. Its *error* is the norm of its differences from the reruns,
# as a share of the reruns' norm.

# %% tags=["remove-input"]
reruns.keep_reruns(run, by_seed, min(m, random_rows))


def show_reruns(source):
    run.table("reruns", reruns.score_rows(source), source=source)
    run.figure(
        "against_reruns",
        reruns.against_reruns(source),
        alt="Each row's largest and mean beta by the paper's estimate and by the damped one, against the reruns.",
        caption="Each mark is one removed point of the first seed. An exact estimate would lie on the dotted line.",
        source=source,
    )


# %% tags=["remove-input", "recorded"]
show_reruns(record)

# %% [markdown] tags=["recorded"]
# For each of five<!-- seeds --> seeds, the recorded run reran 300<!-- likely_rows --> likely rows and 100<!-- random_rows --> random ones. Each ratio below is a median over those seeds. The reruns' worst case is
# 27<!-- rerun_ratio --> times the worst average, so the paper is right that the two are far apart. But its estimate overstates $M_\beta$ by a factor of
# 37<!-- overstated_M_beta -->, and $B$ by 6.5<!-- overstated_B -->. Its correlation with the reruns is 0.34<!-- papers_correlation -->, where the damped estimate's is
# 0.96<!-- damped_correlation -->. The likely cause is that influence asks where the *minimiser* would move, and SGD stops long before it gets there.

# %% tags=["remove-input", "this-run"]
show_reruns(run.snapshot())

# %% [markdown] tags=["aside"]
# ### Why stopping early acts as damping, and a test of that
#
# Take a direction in which the objective has curvature $h$, and let a removed point add a constant push $g$ to the gradient. After steps of total size
# $T$, gradient descent has moved by about
#
# $$
# g\,\frac{1 - e^{-hT}}{h}.
# $$
#
# If $hT$ is large, this is $g/h$, as influence says. If $hT$ is small, it is only $gT$, however large $g/h$ may be. The simpler $g/(h + 1/T)$ has both of
# these limits, and that is our damping. The damped estimate also leaves the second derivatives of $f$ out of $H$, so that no eigenvalue is negative.
#
# This explanation is not a proof, but it can be tested. It predicts that the true sensitivity grows with $T$. It also predicts that the best damping follows
# $1/T$, so that ten times more, or ten times less, should do worse. We train the first seed for other lengths of time, and rerun the same few rows.

# %% tags=["aside"]
few = torch.cat([likely[seed][:8], reruns.at_random(m, min(8, random_rows), seed)])
by_time = {}
for factor in sorted(time_factors):
    longer = replace(recipe, epochs=max(1, round(factor * epochs)))
    by_time[longer.training_time(m)] = measure_rows(
        seed, longer, few, dampings=[1, 0.1, 10]
    )

# %% tags=["remove-input", "aside"]
reruns.keep_times(run, by_time)


def show_times(source):
    run.figure(
        "against_time",
        reruns.against_time(source),
        alt="The largest mean beta, and each estimate's error, against the training time.",
        caption="Reruns, in black, beside each estimate as training gets longer. On the right, lower is better.",
        source=source,
    )
    run.table("times", reruns.time_rows(source), source=source)


# %% tags=["remove-input", "aside", "recorded"]
show_times(record)

# %% [markdown] tags=["aside", "recorded"]
# In the recorded run, $T$ goes from 200<!-- first_time --> to 100,000<!-- last_time -->, and the reruns' $B$ on these rows rises<!-- B_rises --> from 0.74<!-- first_B --> to 15<!-- last_B -->. The paper's
# estimate goes from 37<!-- first_overstated --> times that to 2.1<!-- last_overstated --> times. Damping by $1/T$ has the smallest error at four<!-- damping_wins --> of the
# five<!-- times --> training times. At the longest, ten times as much damping does better<!-- more_damping_wins_last -->, but there no estimate is much better than guessing zero.

# %% tags=["remove-input", "aside", "this-run"]
show_times(run.snapshot())

# %% [markdown]
# ## What the bounds are worth
#
# A bound limits the [gap](../book/glossary.md#gap), which is the loss on new data minus the training loss. We take each at $\delta = 0.05$, so that with true constants it holds for 95% of
# training sets. We compare four:
#
# - *Uniform stability* is the classical bound, which knows only the worst case.
# - *Theorem 3.1* is the paper's bound. A star marks it where its conditions on $m$ fail.
# - *Theorem 3* is [this book's bound](finite_sample.ipynb#theorem-3), which holds for every $m$.
# - *Theorem 3, worst case alone* sets $B = D = M_\beta$. Its distance from Theorem 3 is what elasticity gains.
#
# The theorems' $M_\beta$ includes a point's effect on its own loss, so from here on ours does too. First we take the plain squared loss, as the paper does.


# %% tags=["remove-input"]
def show_plain_bounds(source):
    run.table("bounds", bounds.source_rows(source), source=source)


# %% tags=["remove-input", "recorded"]
show_plain_bounds(record)

# %% [markdown] tags=["recorded"]
# These bounds are useless<!-- squared_is_useless -->: the best is 1.55<!-- squared_bound -->, and always predicting 0 has a loss of only 1. But elasticity is not to blame. The bound
# would be 1.48<!-- squared_floor --> even if no point had any effect, so nearly all of it is the price of $M_l$, a loss that no trained network comes near.

# %% tags=["remove-input", "this-run"]
show_plain_bounds(run.snapshot())

# %% [markdown]
# The theorems do not ask that we *measure* in the loss that we *train* in. So we keep the training as it is, and measure in the squared error
# [clipped](../book/glossary.md#clipped-loss) at 1 (the parameter `clip_at`), which is then $M_l$. Clipping is **our choice**, made after we had seen the bounds in the plain loss.
#
# At several sizes $m$ we now rerun **every** row, for the first seed. To see the true gap, we also train on fresh training sets, and test each network on very
# many fresh points.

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

# %% tags=["remove-input"]
bounds.keep(run, constants, gaps)


def show_clipped_bounds(source):
    run.figure(
        "bounds",
        bounds.against_size(source),
        alt="Four bounds and the largest true gap against the number of training points, on logarithmic axes.",
        caption="Bounds on the gap in the clipped loss. Lower is better, and a bound in the grey region says nothing. Theorem 3.1 is drawn even where its conditions fail.",
        source=source,
    )
    run.table("clipped_bounds", bounds.size_rows(source), source=source)


# %% tags=["remove-input", "recorded"]
show_clipped_bounds(record)

# %% [markdown] tags=["recorded"]
# At the paper's size, the recorded run reran all 10,000<!-- every_row --> rows. They give $M_\beta$ = 98<!-- clipped_M_beta -->, $B$ = 2.7<!-- clipped_B --> and $D$ = 9.0<!-- clipped_D -->.
# **Theorem 3 then limits the gap to 0.028<!-- bound -->, and to 0.12<!-- worst_case_bound --> without elasticity.** The paper's formula gives 0.50<!-- theorem_3_1 -->, though its
# conditions on $m$ fail<!-- theorem_3_1_fails -->. The classical bound is 4.8<!-- uniform_stability -->, which is [vacuous](../book/glossary.md#vacuous). No bound is tight: over
# 40<!-- training_sets --> fresh training sets, the true gap is at most 0.007<!-- largest_gap -->. The table also shows that the constants [grow with $m$](scaling.ipynb), where Theorem 3.1 assumes that they stay fixed.

# %% tags=["remove-input", "this-run"]
show_clipped_bounds(run.snapshot())

# %% [markdown]
# <div class="warning">
#
# **Warning**
#
# These are **estimates from measured constants**, and not [certificates](../book/glossary.md#certificate). We measured one training set, with one seed and finitely many test
# points. The theorems need constants that hold for every training set and every point. Those can be far larger, as [an example shows](finite_sample.ipynb).
#
# </div>
#
# ## Exercises
#
# **1. The same time, in smaller steps.** Train for 2 epochs, and then for 4 epochs at half the learning rate. If the training time $T$ is what counts, how will
# the true sensitivities compare?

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
# **2. A tighter limit on the loss.** Suppose that we knew the loss to be at most 4, in place of $M_l$. At the reruns' constants, with $M_\beta$ over test points only, which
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

# %% [markdown]
# ## So, is the bound useful?

# %% [markdown] tags=["recorded"]
# Theorem 3 is, once the loss is bounded sensibly. On the paper's own network, in a loss clipped at 1, elasticity makes its estimate about four<!-- gain --> times
# smaller than the worst case alone does. The paper's own formula is larger than both, and its conditions on $m$ fail<!-- theorem_3_1_fails -->. In the paper's unclipped loss no bound is useful, since $M_l$ alone makes each too large.
# [The next question](influence.ipynb) is whether networks on real images are elastic too.

# %% tags=["remove-input", "this-run"]
found, last = run.metrics, bounds.by_size(run.snapshot(), "clipped").loc[m]
run.say(rf"""
    In this run, the reruns' worst case is {number(found["rerun_M_beta_over_B"])} times their worst average. In the loss clipped at {clip_at:g}, Theorem 3
    limits the gap to {number(last.theorem_3)}, and to {number(last.theorem_3_worst_case)} without elasticity. These bounds are estimates, from reruns of
    {last.rows:,} of the {m:,} rows. The largest true gap in {training_sets} fresh training sets is {number(max(gaps[m]))}.
""")

# %% tags=["remove-input"]
run.finish()
