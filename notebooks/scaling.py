# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # How the constants grow
#
# The theory writes the effect of removing one of $m$ training points as $\beta/m$, and assumes that this [sensitivity](../book/glossary.md#sensitivity) $\beta$ does not grow with $m$. Twice the data should
# halve each point's effect. Does it?
#
# [Deng et al. (2021)](../book/bibliography.md#deng2021toward) measure their two-layer network at one size. Here we change its number of training points, its width and its training time, and measure $\beta$ by
# [reruns](../book/glossary.md#rerun) each time. All these sweeps are **our choice**.

# %% tags=["hide-input"]
import lesutil.passive_threads

import math
from functools import cache

import torch

import lesutil
from lesutil.chapters import scaling
from lesutil.notebook import (
    Count,
    Index,
    NonNegative,
    Profile,
    literal,
    number,
    start,
    train,
)

# %% tags=["parameters", "hide-input"]
# fmt: off
profile: Profile = "quick"  # quick or paper; sets the sweeps
seed: Index = 0  # the first seed
seeds: Count | None = None  # seeds for each setting: 2 in quick, 3 in paper
device: str = "auto"  # auto, cpu, cuda or cuda:N
sizes: list[Count] | None = None  # values of m: 250, 1000 in quick; 250 to 10000 in paper
widths: list[Count] | None = None  # numbers of hidden units to try: none in quick, 12 to 200 in paper
durations: list[Count] | None = None  # numbers of epochs to try: none in quick, 3 to 800 in paper
m: Count | None = None  # training points, where m is not swept: 250 in quick, 2500 in paper
hidden: Count | None = None  # hidden units, where they are not swept: 25 in quick, 100 in paper
epochs: Count | None = None  # epochs, where they are not swept: 10 in quick, 50 in paper
test_points: Count | None = None  # the same for every setting: 1000 in quick, 10000 in paper
inputs: Count = 10  # the dimension d of x
l2: NonNegative = 1e-6  # the penalty's weight, lambda
batch_size: Count = 100  # examples in each step
likely_rows: Count = 24  # rows to rerun that the estimates rank highest
random_rows: Count = 8  # rows to rerun that are drawn at random
every_row_m: Count | None = None  # the size at which every row is rerun: 250 in quick, 10000 in paper
n_jobs: Count | None = None  # processes that share those reruns on a CPU: 1 in quick, 2 in paper
# fmt: on

# %% tags=["hide-input"]
quick = {"seeds": 2, "sizes": [250, 1000], "m": 250, "hidden": 25, "epochs": 10}
quick |= {"test_points": 1000, "every_row_m": 250, "n_jobs": 1}
full = {"seeds": 3, "sizes": [250, 500, 1000, 2500, 5000, 10_000], "m": 2500}
full |= {"hidden": 100, "epochs": 50, "test_points": 10_000, "every_row_m": 10_000}
full |= {"widths": [12, 25, 50, 100, 200], "durations": [3, 12, 50, 200, 800]}
full |= {"n_jobs": 2}
run = start("scaling", globals(), quick=quick, paper=full)
scaling.require_sweeps(run)
# From here on, these use the run's device and its cache.
train, rerun, measure_beta = map(run.bind, (train, lesutil.rerun, scaling.measure_beta))

# %% [markdown]
# ## One setting
#
# The network, its data and its training are those of [the chapter on the two-layer network](two_layer.ipynb). Two estimates rank the training points. We rerun the highest, and a few at
# random, so the [worst case](../book/glossary.md#worst-case) $M_\beta$ and the [worst average](../book/glossary.md#worst-average) $B$ are **lower estimates**. The number of test points stays fixed, because a maximum over more of
# them would grow by itself.


# %%
def prepare(m, hidden, epochs, lr, seed):
    """The algorithm, its data, the paper's estimate, and the ranked rows."""
    recipe = lesutil.Recipe(
        "sgd", lr, epochs, batch_size, l2, loss="squared", clip_weights=1.0
    )
    untrained = scaling.TwoLayer(inputs, hidden, seed)
    data = [
        scaling.draw_examples(count, inputs, seed, side, run.device)
        for side, count in (("train", m), ("test", test_points))
    ]
    network = train(untrained, data[0], recipe, seed=seed)
    estimate = measure_beta(network, *data, l2)
    damped = measure_beta(network, *data, l2, damping=1 / recipe.training_time(m))
    order = scaling.likely_largest([damped, estimate], m)
    return lesutil.Training(untrained, recipe), data, estimate, order


@cache
def measure(m, hidden, epochs, lr, seed):
    algorithm, data, estimate, order = prepare(m, hidden, epochs, lr, seed)
    drawn = scaling.at_random(m, random_rows, seed)
    rows = torch.cat([order[:likely_rows], drawn])
    reruns = rerun(algorithm, *data, rows=rows, seeds=[seed])
    return scaling.summary(reruns, estimate, m, len(drawn))


# %% [markdown]
# ## The sweeps
#
# Changing the size or the width also changes how far training gets, so each has two sweeps.
#
# - At a fixed number of epochs, more data also means more steps. The *training time*, which is the sum of the step sizes, then grows with $m$. So we also sweep $m$ at a fixed number of
#   steps, giving a small set more epochs.
# - The network averages its $k$ units, so each unit's gradient has a factor $1/k$, and a wider network learns more slowly. So we also sweep the width with a learning rate in proportion to it.

# %%
steps = epochs * math.ceil(max(sizes) / batch_size)
# To add a sweep, add a line. The first setting that it changes is its axis.
sweeps = {
    "m at fixed epochs": [{"m": size} for size in sizes],
    "m at fixed steps": [
        {"m": size, "epochs": round(steps / math.ceil(size / batch_size))}
        for size in sizes
    ],
    "width at a fixed rate": [{"hidden": k} for k in widths or []],
    "width, rate in proportion": [
        {"hidden": k, "lr": k / hidden} for k in widths or []
    ],
    "training time": [{"epochs": count} for count in durations or []],
}
base = {"m": m, "hidden": hidden, "epochs": epochs, "lr": 1.0}

points = []
for title, changes in sweeps.items():
    for change in changes:
        for s in range(seed, seed + seeds):
            setting = base | change | {"seed": s}
            place = {"sweep": title, "axis": next(iter(change))}
            points.append(place | setting | measure(**setting))

# %% tags=["remove-input"]
scaling.keep_points(run, points)


def show_sweeps(source, axes):
    for axis in axes:
        run.figure(
            f"against_{axis}",
            scaling.constants_figure(source, axis),
            alt=f"The worst case, the worst average and their ratio against {axis}, by reruns and by the paper's estimate.",
            caption="Solid lines are reruns, and dotted ones are the paper's estimate. Each joins the medians over seeds, and its band spans the seeds.",
            source=source,
        )


# %% [markdown]
# ## More data
#
# If a constant grows as $m^a$, it is a straight line of slope $a$ on logarithmic axes. The theory assumes that the solid lines of the first two panels are level. We say that the assumption
# *holds*, over these sizes, if the slope's whole 95% interval is below 0.1, which allows a rise of a quarter for ten times the data. It *fails* if the whole interval is above 0.1.

# %% tags=["remove-input", "recorded"]
record = run.paper_record()
show_sweeps(record, ["m"])

# %% [markdown] tags=["recorded"]
# The recorded sweeps go from 250<!-- smallest_m --> to 10,000<!-- largest_m --> points. **At fixed epochs, the assumption fails<!-- fails_at_fixed_epochs -->.** $M_\beta$ grows from 4.5<!-- epochs_M_beta_first --> to
# 69<!-- epochs_M_beta_last -->, with a slope of 0.81<!-- epochs_M_beta_slope -->. $B$ grows from 0.76<!-- epochs_B_first --> to 2.9<!-- epochs_B_last -->, with a slope of 0.42<!-- epochs_B_slope -->. At fixed steps, the slopes are only
# 0.08<!-- steps_M_beta_slope --> and 0.03<!-- steps_B_slope -->, so the assumption holds for $B$, and is left open for $M_\beta$<!-- holds_at_fixed_steps -->.
#
# This matters for what elasticity gains. If the constants are fixed, [Theorem 3](finite_sample.ipynb#theorem-3) falls as $1/\sqrt m$ with elasticity or without, and elasticity improves only its
# smaller terms. But the theorem has a term in $\sqrt{BM_\beta}/m$, which becomes $M_\beta/m$ if we know only the worst case. If the slopes at fixed epochs went on for ever, and the [own effect](../book/glossary.md#own-effect) $D$ grew as $B$ does, these terms would take
# over. The bound would then fall with a slope of −0.38<!-- elastic_rate --> with elasticity, and only −0.19<!-- worst_case_rate --> without it. That is an extrapolation, and not a measurement.

# %% tags=["remove-input", "this-run"]
here = run.snapshot()
show_sweeps(here, ["m"])

# %% [markdown]
# ## Longer training, and wider networks
#
# The two sweeps of $m$ differ only in their training time. So the `paper` profile changes that alone, and then the width.

# %% tags=["remove-input", "recorded"]
show_sweeps(record, ["epochs", "hidden"])

# %% [markdown] tags=["recorded"]
# These sweeps start from 2,500<!-- m --> training points, 100<!-- hidden --> hidden units and 50<!-- epochs --> epochs, with three<!-- seeds --> seeds. Longer training raises both constants: the slope is
# 0.69<!-- time_M_beta_slope --> for $M_\beta$, and 0.38<!-- time_B_slope --> for $B$. More width lowers them, with slopes of −0.76<!-- width_M_beta_slope --> and −0.59<!-- width_B_slope -->. Most of that is slower learning, since with the
# rate in proportion to the width the slopes are only −0.19<!-- rate_M_beta_slope --> and −0.21<!-- rate_B_slope -->.

# %% tags=["remove-input", "this-run"]
if other_axes := [axis for axis in scaling.axes_of(here) if axis != "m"]:
    show_sweeps(here, other_axes)
else:
    run.say("This run swept only $m$. Give `durations` or `widths` for the others.")

# %% [markdown] tags=["aside"]
# ### Every slope, with its interval
#
# Runs with one seed share their first weights and test points. So we fit a slope for each seed, and the 95% interval comes from how the seeds differ. A slope is only a summary: where the line
# bends, it is no power law. *Mean β* is the mean over the random rows and all test points. Unlike a maximum, it cannot grow just because there are more rows to choose from. The last column
# shows what the paper's estimate would have told us. The second table applies our rule to the assumption.


# %% tags=["remove-input", "aside"]
def show_slopes(source):
    run.table("slopes", scaling.slope_rows(source), source=source)
    run.table("assumption", scaling.assumption_rows(source), source=source)


# %% tags=["remove-input", "aside", "recorded"]
show_slopes(record)

# %% tags=["remove-input", "aside", "this-run"]
show_slopes(here)

# %% [markdown] tags=["aside"]
# ### The bounds in the plain squared loss
#
# We put each size's median constants into three bounds, at $\delta = 0.05$: [uniform stability](finite_sample.ipynb#theorem-uniform), the paper's theorem, and the book's Theorem 3. The constants are
# measured and not proved, so these are estimates of the bounds. As in the paper, $M_\beta$ is taken over test points only. The observed gap comes from finitely many test points and a few seeds,
# so where it is small, it is mostly the noise of that draw. [The chapter on this network](two_layer.ipynb) measures the true gap, and gives far smaller bounds in a clipped loss.


# %% tags=["remove-input", "aside"]
def show_bounds(source):
    run.figure(
        "bounds",
        scaling.bounds_figure(source),
        alt="Three bounds and the observed gap against the number of training points, for both sweeps.",
        caption="Each bound beside the observed gap. The axis is logarithmic, so the distance between them is a factor.",
        source=source,
    )


# %% tags=["remove-input", "aside", "recorded"]
show_bounds(record)

# %% [markdown] tags=["aside", "recorded"]
# In the recorded run, Theorem 3 is the smallest of the three at every setting<!-- theorem_3_wins -->, and still above 1, which is the loss of always predicting 0<!-- never_useful -->. Theorem 3.1 asks for a large
# $m$, which no setting has<!-- never_applies -->, so its line is only a formula. At least 93%<!-- share_of_M_l --> of that formula comes from the loss's limit $M_l$ and not from $\beta$, which is why the line hardly
# shows how $B$ grows.

# %% tags=["remove-input", "aside", "this-run"]
show_bounds(here)

# %% [markdown] tags=["aside"]
# ### Did the sampled rows find the maximum?
#
# Every maximum by reruns above comes from a few dozen rows. To see what that misses, we rerun **every** row, for one seed. The dashed line in the figure is a control: what as many rows drawn at random would
# find. This checks one setting and one seed. A sample can miss by more at one size than at another, which can shift a slope, and our intervals leave that error out.

# %% tags=["aside"]
algorithm, data, _, order = prepare(every_row_m, hidden, epochs, 1.0, seed)
processes = n_jobs if run.device.type == "cpu" else 1
everything = rerun(algorithm, *data, seeds=[seed], n_jobs=processes)

# %% tags=["remove-input", "aside"]
scaling.keep_search(run, everything, order)


def show_search(source):
    run.table("search", scaling.search_rows(source), source=source)
    run.figure(
        "search",
        scaling.search_figure(source),
        alt="The largest values found against the number of rows rerun, in the estimates' order and at random.",
        caption="How soon a ranked search reaches the maximum over all rows, beside a search at random.",
        source=source,
    )


# %% tags=["remove-input", "aside", "recorded"]
show_search(record)

# %% [markdown] tags=["aside", "recorded"]
# In the recorded run, the first 24<!-- likely_rows --> rows hold neither maximum<!-- neither_maximum -->, though they come near. The 400<!-- wider_rows --> rows of [the chapter on this network](two_layer.ipynb) hold
# both<!-- wider_search_finds_both -->, for the same seed.

# %% tags=["remove-input", "aside", "this-run"]
show_search(run.snapshot())

# %% [markdown] tags=["aside"]
# ### Running the sweeps on a cluster
#
# [`lesutil sweep`](../book/sweeps.md) spreads runs over a Dask cluster. This gives each seed of this chapter to a worker, and keeps the check of every row small:
#
# ```console
# $ lesutil sweep scaling --profile paper --grid seed=0,1,2 \
#     -p seeds 1 -p every_row_m 250 \
#     --scheduler tcp://HOST:8786 --out runs/scaling
# ```
#
# For a sweep of your own, use `two_layer`, which measures one setting by such reruns. This is the sweep of $m$ at fixed epochs, with a worker for each size:
#
# ```console
# $ lesutil sweep two_layer --grid m=250,500,1000,2500,5000,10000 \
#     -p test_points 10000 -p seeds 3 -p rerun_seeds 3 \
#     --metrics rerun_M_beta rerun_B --log xy \
#     --scheduler tcp://HOST:8786 --out runs/m
# ```
#
# Without `--scheduler`, both run on this machine.

# %% [markdown]
# ## Exercises
#
# **1. Epochs without time.** Take the smallest size and four times that size, at the same number of epochs. Now cut the larger one's learning rate so that both have the same training time. What
# does that do to its $M_\beta$?

# %% tags=["hide-cell"]
small = min(sizes)
same_time = math.ceil(small / batch_size) / math.ceil(4 * small / batch_size)
first, longer, slowed = (
    number(measure(size, hidden, epochs, rate, seed)["M_beta"])
    for size, rate in ((small, 1.0), (4 * small, 1.0), (4 * small, same_time))
)
run.say(rf"""
    $M_\beta$ is {first} at the small size, and {longer} at the large one. At the same training time it is {slowed}. The
    step from the second number to the third is the effect of the lower rate. What is left, from the first to the third, comes with $m$.
""")

# %% [markdown]
# **2. When more data stops helping.** Suppose that $M_\beta$ and $B$ both grow as $m^a$. Going from $10^8$ to $10^{10}$ points,
# by what factor does Theorem 3.1's formula fall if $a$ is 0, $1/4$ or $1/2$?

# %% tags=["hide-cell"]
for power in (0, 0.25, 0.5):
    before, after = (
        lesutil.bounds.compare(m=n, M_l=1, M_beta=20 * n**power, B=n**power)
        for n in (10**8, 10**10)
    )
    fall = before["theorem_3_1"].value / after["theorem_3_1"].value
    run.say(f"For $a$ = {power}, it falls by a factor of {fall:.1f}.")
run.say(
    r"The formula's leading term is a multiple of $B/\sqrt m$, so the factor is about $100^{1/2 - a}$."
)

# %% [markdown]
# ## So, does twice the data halve the effect?

# %% [markdown] tags=["recorded"]
# It nearly halves the mean effect in both sweeps<!-- mean_is_nearly_level -->, but the largest effects only if the training time stays fixed. At a fixed number of epochs, which is how people usually train, the constants grow with $m$, because training goes on for longer. The worst case then grows
# faster than the worst average<!-- ratio_grows -->, so elasticity gains more as the data grow. These slopes describe one network over a finite range, and prove nothing about larger $m$.

# %% tags=["remove-input", "this-run"]
for title, sweep in scaling.sweeps_of(here, "m").items():
    worst, average = scaling.slope(sweep, "M_beta"), scaling.slope(sweep, "B")
    run.say(rf"""
        In this run's sweep of {literal(title)}, $M_\beta$ has the slope {worst}, so for it the assumption {scaling.verdict(worst)}. $B$ has the slope {average}, so for it the
        assumption {scaling.verdict(average)}.
    """)

# %% tags=["remove-input"]
run.finish()
