# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Is that the row, or the seed?
#
# Train a network twice, once without one training row, and subtract the two losses. Is the difference the effect of that row? For an ordinary network it often is not. Its training is
# random, and amplifies any change, so the difference is mostly luck. This chapter shows the problem, and how to measure the row's effect all the same. The method is not in the paper.

# %% tags=["hide-input"]
import lesutil.passive_threads

import copy
import warnings

import pandas as pd
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.nn.functional import cross_entropy

import lesutil
from lesutil.chapters import noise
from lesutil.notebook import Count, Index, Profile, number, seeded, start

# %% tags=["parameters", "hide-input"]
# fmt: off
profile: Profile = "quick"  # quick or paper; sets budgets and truth_seeds
seed: Index = 0  # draws the first weights
device: str = "auto"  # auto, cpu, cuda or cuda:N
m: Count = 200  # training images, up to 1,000
epochs: Count = 30  # passes over the training set
budgets: list[Count] | None = None  # runs for each row: 1, 2, 5 in quick; up to 20 in paper
truth_seeds: Count | None = None  # true removals of each leading row: 200 in quick, 2,000 in paper
# fmt: on

# %% tags=["hide-input"]
quick = {"budgets": [1, 2, 5], "truth_seeds": 200}
full = {"budgets": [1, 2, 5, 10, 20], "truth_seeds": 2000}
run = start("noise", globals(), quick=quick, paper=full)
run.name_data("scikit-learn's digits")
noise.require_sizes(m, truth_seeds)

# %% [markdown]
# ## One pair of runs
#
# Here is a small ReLU network on scikit-learn's handwritten digits, with a plain training loop. Each row has a weight in the loss, and a weight of 0 removes it. We
# [clip](../book/glossary.md#clipped-loss) the test loss at twice that of guessing, so that no single point can dominate.

# %%
images, labels = map(torch.tensor, load_digits(return_X_y=True))
images = (images / 16).float()
x, y, test = images[:m], labels[:m], (images[1000:1200], labels[1000:1200])
with seeded(seed, "weights"):
    hidden = [nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU()]
    model = nn.Sequential(*hidden, nn.Linear(32, 10))


def test_losses(weights, order):
    network, draws = copy.deepcopy(model), torch.Generator().manual_seed(order)
    optimizer = torch.optim.SGD(network.parameters(), lr=0.1, momentum=0.9)
    for _ in range(epochs):
        for batch in torch.randperm(m, generator=draws).split(20):
            optimizer.zero_grad()
            losses = cross_entropy(network(x[batch]), y[batch], reduction="none")
            (weights[batch] * losses).mean().backward()
            optimizer.step()
    losses = cross_entropy(network(test[0]), test[1], reduction="none")
    return losses.detach().clamp(max=2 * torch.tensor(10).log())


# %% [markdown]
# We remove row 0, and keep the order of the batches. For a [control](../book/glossary.md#control) we remove nothing, and change only that order.

# %%
everything, without_first = torch.ones(m), (torch.arange(m) != 0).float()
with_all = test_losses(everything, order=0)
changes = {
    "without row 0": with_all - test_losses(without_first, order=0),
    "control: no row removed": with_all - test_losses(everything, order=1),
}

# %% tags=["hide-input"]
run.figure(
    "pair",
    noise.one_pair(changes),
    alt="The change in loss at each test point, for a removal and for a control, on one scale.",
    caption="The change at each test point in one pair of runs. Compare the heights: the control removes nothing. The two panels share their first run, so its luck shows in both.",
)
removal, control = (float(change.abs().mean()) for change in changes.values())
run.metric("pair_over_control", removal / control)
run.say(
    f"The mean size of a change is {number(removal)} without the row, and {number(control)} in the control."
)

# %% [markdown]
# The theory is about something else. For a random algorithm $\mathcal A$, it takes the mean over the randomness *first*, and the size of the change after:
#
# $$
# \beta(z_i, z) = m \left| \mathbb E\, l(\mathcal A_S, z) - \mathbb E\, l(\mathcal A_{S^{-i}}, z) \right|.
# $$
#
# Here $S$ is the training set of $m$ rows, and $S^{-i}$ lacks the row $z_i$. Averaging many pairs of runs would get there, but each pair tells us about one row only.
#
# ## Let every run serve every row
#
# Cut the rows into ten parts at random, and train ten times, each without one part. Now every row has been left out once, and kept nine times. Its value is the mean loss of the nine
# runs, minus the loss of the one [(Feldman and Zhang, 2020)](../book/bibliography.md#feldman2020neural). The other rows that left with it add noise, which more such *rounds* average away. The price is a bias,
# since these subsets measure a row's effect on nine tenths of the data.


# %%
def one_round(number):
    parts = torch.randint(10, (m,), generator=torch.Generator().manual_seed(number))
    runs = torch.stack([test_losses((parts != k) / 0.9, number) for k in range(10)])
    return (runs.sum(0) - runs[parts]) / 9 - runs[parts]


rounds = torch.stack([one_round(number) for number in range(6)])
by_hand, errors = rounds.mean(0), rounds.std(0) / len(rounds) ** 0.5

# %% [markdown] tags=["aside"]
# ### How many runs that saves
#
# Let a run's loss have the variance $\sigma^2$. With $t$ runs, pairs give each row $t/m$ differences of variance $2\sigma^2$. Subsets give it $t/10$ differences of variance $10\sigma^2/9$. So subsets
# need $0.18\,m$ times fewer runs. That assumes that the other missing rows add no noise, and that the two runs of a pair are as different as any two. In a smooth network those runs stay close together, and pairs can win.

# %% [markdown]
# ## From noisy values to limits
#
# The [worst case](../book/glossary.md#worst-case) $M_\beta$ and the [worst average](../book/glossary.md#worst-average) $B$ are maxima, and the largest of many noisy values is too large. So `rerun` gives each constant 95%
# [limits](../book/glossary.md#limits), in three steps.
#
# 1. **Probe.** A few runs show whether seeds matter, and whether a pair is mostly noise.
# 2. **Screen.** Most of the runs measure every row, by subsets or by pairs. Each value gets its own upper limit, and the largest of those is the constant's. That fails only if the limit of the
#    truly largest value fails, so we need no correction for testing many values.
# 3. **Confirm.** Further runs remove the leading row alone, with fresh seeds. Their mean is the estimate, and gives the lower limit. The fresh seeds played no part in choosing that row, so
#    the choice cannot inflate it.
#
# We try several budgets. Beside each we put the obvious method, which makes equally many pairs for every row, and takes the plain maximum. `rerun` would warn
# against that method, so we silence it there.

# %%
recipe = lesutil.Recipe("sgd", 0.1, epochs, batch_size=20, momentum=0.9)


def rerun(**options):
    options |= {"eval_loss": "clipped", "device": run.device, "cache": run.cache}
    return lesutil.rerun(lesutil.Training(model, recipe), (x, y), test, **options)


lines = []
for budget in sorted(budgets):
    s = rerun(max_runs=budget * m)
    found = s.constants()
    with warnings.catch_warnings(action="ignore"):
        plain = m * rerun(seeds=budget).values.abs()
    for name, largest in {"M_beta": plain.max(), "B": plain.mean(1).max()}.items():
        low, high = found.limits[name]
        line = {"constant": name, "runs": budget * m, "plain": float(largest)}
        lines.append(line | {"low": low, "estimate": found[name], "high": high})

# %% [markdown]
# For a reference value, we remove the leading rows many more times, with seeds that nothing above has used. Here too, the seeds that choose a maximum do not measure it. The reference has noise of its own. It is also too low if another row is the true leader, so it tests
# the lower limit better than the upper one.

# %%
sizes = s.values.abs()
leading = sorted({int(sizes.amax(1).argmax()), int(sizes.mean(1).argmax())})
with warnings.catch_warnings():
    # Rounding errors act like one more seed, and so many seeds average them away.
    warnings.filterwarnings("ignore", "Rounding decides")
    many = rerun(rows=leading, seeds=range(1000, 1000 + truth_seeds))
truth = many.constants()
row, point, value = many.top(1)[0]

# %% tags=["hide-input"]
table = pd.DataFrame(lines)
noise.keep(run, table, truth)
run.figure(
    "limits",
    noise.against_runs(table, truth),
    alt="The plain maximum, and the limits with their estimate, against the number of runs, with the reference as a line.",
    caption="Two ways to spend the same runs. The blue band is the 95% limits of `rerun`. The dotted line is the reference.",
)
missed = table[~table.constant.map(dict(truth)).between(table.low, table.high)]
run.say(
    f"The limits hold the reference in {len(table) - len(missed)} of these {len(table)} cases."
)
for line in missed.itertuples():
    run.say(f"""
        At {line.runs:,} runs the limits of {noise.SYMBOLS[line.constant]}, {number(line.low)} to {number(line.high)}, **miss** the reference of {number(truth[line.constant])}.
        Limits at 95% should miss about one time in twenty, and the reference has an error too.
    """)
run.say(f"""
    The largest mean change in those removals is {value:.2f}, before the factor $m$. For that row and test point, our own {10 * len(rounds)} runs on subsets gave
    {by_hand[row, point]:.2f} ± {errors[row, point]:.2f}, where the standard error leaves out the bias of subsets.
""")

# %% [markdown] tags=["aside"]
# ### Do the limits hold in general?
#
# One example cannot show that. `make calibrate` repeats the call many times on problems whose constants are known, and counts how often the 95% limits hold them. For ridge regression with added
# noise, and for noise alone, the truth is exact. For the others it comes from 600 true removals of each leading row, and for $D$ from ten of every row, so it has an error of its own. For $M_\beta$ and $B$ it is then a
# range, which counts as held only if all of it is. The table shows the recorded study, with the worst share over noise levels and budgets. Some problems have only five trials, so a single miss
# gives 80%.

# %% tags=["remove-input", "aside"]
run.table("calibration", noise.coverage_rows())

# %% [markdown] tags=["aside"]
# Very wide limits would pass that test too, so here are two problems' median widths at ten runs a row. For the ReLU network, the upper limit is 1.2<!-- network_M_beta --> times the lower one for $M_\beta$, and
# 1.9<!-- network_B --> times for $B$. On the leading rows and three random ones, its values have 29%<!-- network_error --> of the error that equally many pairs leave. For the forest, the factors are 1.9<!-- forest_M_beta --> and 2.0<!-- forest_B -->, with
# 39%<!-- forest_error --> of the error. Early stopping, at five<!-- stopping_has_five_runs --> runs a row, has far wider limits: its median lower limit for $B$ is 0<!-- stopping_low -->.
#
# An upper limit from subsets rests on an assumption: that a row matters about as much to nine tenths of the data as to all of it. The confirming runs test that for a few rows only, and `rerun` drops
# the subsets if they disagree. The print-out says when a limit rests on this assumption.

# %% [markdown]
# ## Exercise
#
# **A gentler training.** Lower the learning rate to 0.01. Will one pair of runs still be mostly noise?

# %% tags=["hide-cell"]
gentle = lesutil.Training(model, lesutil.Recipe("sgd", 0.01, epochs, 20, momentum=0.9))
options = {"rows": range(min(m, 3)), "seeds": 3, "device": run.device}
said = lesutil.rerun(gentle, (x, y), test, **options).facts["randomness"]
run.say(
    f"`rerun` now reports *{said}*, where it had *{s.facts['randomness']}*. It warns about noise only when the noise is large enough to hide a row's effect."
)

# %% [markdown]
# ## So, the row or the seed?
#
# From one pair of runs you cannot tell. Read the limits, and not the largest value. [The chapter on networks](stability.ipynb) puts this to work on CIFAR-10.

# %% tags=["remove-input"]
last = table[table.constant == "B"].iloc[-1]
run.say(f"""
    In this run, removing a row changed the losses {number(removal / control)} times as much as changing only the order of the batches. With {last.runs:,} runs, the plain maximum
    puts $B$ at {number(last.plain)}, and `rerun` puts it between {number(last.low)} and {number(last.high)}. The reference is {number(truth.B)}.
""")

# %% tags=["remove-input"]
run.finish()
