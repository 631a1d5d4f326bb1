# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # How sharp are the bounds?
#
# Could a better proof give a better bound than [Theorem 3](finite_sample.ipynb#theorem-3)? In particular, could the [worst average](../book/glossary.md#worst-average) $B$ take the place of
# $\sqrt{BM_\beta}$, so that the [worst case](../book/glossary.md#worst-case) $M_\beta$ leaves the last term? We answer with examples whose gap $\Delta$ is known exactly. They are not in the paper, and
# we claim no novelty for them. As before, the loss is at most $M_l$, $D$ is the mean [own effect](../book/glossary.md#own-effect), and a bound may fail with the chance $\delta$.

# %% tags=["hide-input"]
import lesutil.passive_threads

import numpy as np

from lesutil.bounds import compare
from lesutil.chapters import paper
from lesutil.chapters.proofs import sharpness as page
from lesutil.chapters.proofs.display import check
from lesutil.notebook import Profile, start
from lesutil.theory.checks import sharpness
from lesutil.theory.problems import witnesses

# %% tags=["parameters", "remove-input"]
profile: Profile = "quick"  # quick or paper; they are the same here

# %% tags=["remove-input"]
run = start("sharpness", globals())

# %% [markdown]
# ## Theorem 6: the average alone is not enough
#
# <div class="theorem" id="theorem-6">
#
# **Theorem 6**
#
# Let $K$ and $m$ be whole numbers from 1, and $0 < a \le M_l$. There is a problem that meets H1 and H2 with
# $M_\beta = am$, $B = am/K$ and $D = 0$, on which
#
# $$
# \mathbb{P}\Big(\Delta \ge \frac{\sqrt{B M_\beta}}{4 m}\Big) \ge \frac{3}{32}.
# $$
#
# </div>
#
# **Idea.** Split the space into $K$ cells. Make all training losses in one cell depend on a single coin, which every
# point of the cell can flip. The training loss is then an average of $K$ coins, not of $m$.
#
# <div class="proof">
#
# **Proof**
#
# **1. The algorithm.** A point has three independent parts: a uniform cell out of $K$, a fair sign, and a uniform tag in
# $[0, 1]$. To find the loss at $z$, multiply its sign by the signs of the distinct sample points, other than $z$, in its
# cell. The loss is $a$ if this product is $-1$, and otherwise 0. We call this problem *parity cells*.
#
# **2. Its constants.** Removing $x$ can change the loss at $z$ only if $x \ne z$ and they share a cell. So
# $\beta(x, z) = am$ for such pairs, and 0 for all others. That gives the three constants, and $Q = \sqrt{BM_\beta}$ exactly.
#
# **3. Its gap.** Thanks to the tags, a fresh point is almost surely new. Its own sign is fair, so the risk is $a/2$. The
# sample points are almost surely distinct too. So the $n_c$ points in cell $c$ all see the same product $P_c$, that of all
# the signs in the cell. Each has the loss $a(1 - P_c)/2$, and
#
# $$
# \Delta = \frac{a}{2m} \sum_c n_c P_c.
# $$
#
# **4. Its spread.** Given the counts, the $P_c$ of the occupied cells are independent fair signs. So $\Delta$ is symmetric,
# with the variance $v = a^2 \sum_c n_c^2/(4m^2)$. By the Cauchy–Schwarz inequality, $v \ge a^2/(4K)$. Expanding the fourth
# power gives $\mathbb{E}\Delta^4 \le 3v^2$.
#
# The Paley–Zygmund inequality says that a variable $X \ge 0$ reaches a quarter of its mean with probability at least
# $(3/4)^2 (\mathbb{E}X)^2/\mathbb{E}X^2$. For $X = \Delta^2$ this is at least $3/16$. By symmetry,
# $\Delta \ge \sqrt v/2 \ge a/(4\sqrt K)$ with probability at least $3/32$. This holds for all counts, and
# $a/\sqrt K = \sqrt{BM_\beta}/m$. ∎
#
# </div>

# %%
check(sharpness.THEOREM_6)

# %% [markdown]
# Let $m$ be a square, $a = M_l$ and $K = \sqrt m$, so that $M_\beta = mM_l$ grows with $m$. The gap is then of order $m^{-1/4}$, with a probability above 0.05. But
# $M_l/\sqrt m + (B + D)/m$ is of order $m^{-1/2}$. **So for $\delta < 3/32$, no multiple of that sum bounds every problem**, even
# with logarithmic factors. At such a fixed $\delta$, the last term of Theorem 3 is right up to a constant.
#
# The example needs constants that grow with $m$, so it says nothing against $B$ when they stay fixed.
#
# The law of this gap is known at any size, since it is a mixture of binomials. In the figure, look for the upper bounds that run parallel to the truth.

# %%
m, delta, cells = 10_000, 0.05, 2 ** np.arange(1, 13)
quantiles = [witnesses.parity_cells(int(K), m, delta).quantile for K in cells]

# %% tags=["hide-input"]
run.figure(
    "parity",
    page.parity_figure(cells, quantiles, m, delta),
    alt="Five upper bounds, the exact quantile and the lower bound, against the number of cells.",
    caption=f"The {1 - delta:g}-quantile of the gap of parity cells between its bounds, with $a = M_l = 1$ and $m$ = {m:,}.",
)
upper = (
    np.array(
        [compare(m=m, M_l=1, M_beta=m, B=m / K, D=0)["theorem_3"].value for K in cells]
    )
    / quantiles
)
run.metric("parity_closest", upper.min())
run.say(f"""
    Theorem 3 is {upper.min():.1f} to {upper.max():.1f} times the truth. The bounds of 2002 and of Theorem 2 stay above
    1, since they hold $M_\\beta/m$ as a term.
""")

# %% [markdown]
# ## Which bound is the least?
#
# The next figure keeps the $M_l$ and $M_\beta$ of the paper's two-layer network, with $D = M_\beta$, and varies the rest. Find your $m$ and $B/M_\beta$ in
# the column for your $\delta$. The upper row names the least bound. The lower row shows how many times smaller it is than the least bound at
# $B = M_\beta$, so a dark cell means that local elasticity gains little or nothing.

# %% tags=["hide-input"]
run.figure(
    "best_bound",
    page.best_bound_map(m=10_000, **paper.TWO_LAYER, deltas=(0.05, 1e-4, 1e-9)),
    alt="For three values of delta: the least bound, and the gain from local elasticity, over m and B over M beta.",
    caption="""The least bound (above), and the factor gained by local elasticity (below). The dot marks the paper's
        network. A vacuous bound counts as $M_l$.""",
)

# %% [markdown]
# Theorem 3 serves at an ordinary $\delta$. At the smallest $\delta$, [Theorem 1](tail_bound.ipynb#theorem-1) is the least at moderate sizes, and [Theorem 4](finite_sample.ipynb#theorem-4) at large ones.

# %% [markdown] tags=["aside"]
# ### Beside the later bounds from uniform stability
#
# The appendix compares its bound with that of 2002. By 2021, sharper bounds from uniform stability were known. The main
# text, which we did not have, may discuss them. In the table,
# $M_l = 1$, $t = \log(2/\delta)$, constants are left out, and $\delta$ is small.
#
# | Source | Bound on the gap, up to a constant | What our proofs share with it |
# |---|---|---|
# | [Bousquet and Elisseeff (2002)](../book/bibliography.md#bousquet2002stability) | $(M_\beta + 1)\sqrt{t/m}$ | bounded differences (Theorem 1) |
# | [Feldman and Vondrák (2018)](../book/bibliography.md#feldman2018generalization) | $\sqrt{(M_\beta + 1)\,t/m}$, and a second moment of $M_\beta^2/m^2 + 1/m$ | nearly uncorrelated terms (Theorems 2, 2′ and 3) |
# | [Feldman and Vondrák (2019)](../book/bibliography.md#feldman2019high) | $(M_\beta/m) \log(m) \log(m/\delta) + \sqrt{t/m}$ | splitting the sample into blocks |
# | [Bousquet et al. (2020)](../book/bibliography.md#bousquet2020sharper) | $(M_\beta/m)\, t \log m + \sqrt{t/m}$ | redrawn points, moments and the tree (Theorem 4) |
#
# We took these rates from abstracts and from restatements by others, and could not check the three later papers' constants.
# So we print no number for them. Our Theorems 3 and 4 with $B = D = M_\beta$ stand in: they use the worst case only, and
# have the rates of that second moment and of the last row.

# %% [markdown]
# ## Which terms are needed?
#
# A check of a bound says little if it would pass with a term deleted. So we keep five problems whose gap has a known law at
# $m = 10{,}000$. Their losses lie in $[0, 1]$.

# %% [markdown] tags=["aside"]
# ### The five problems
#
# | Problem | The loss at $z$ | Constants | Gap |
# |---|---|---|---|
# | fair coin | 0 or 1 with equal chances, whatever the sample | $\beta = 0$ | binomial |
# | biased coin | the same, but 0 has the chance $6 \cdot 10^{-6}$ | $\beta = 0$ | binomial |
# | full memoriser | 0 if $z$ is in the sample, else 1 | $M_\beta = D = m$, $B = 0$ | 1 |
# | counter | 1 if the sample has $m$ distinct points other than $z$, else 0 | $M_\beta = B = m$, $D = 0$ | 1 |
# | parity cells | as in Theorem 6, with $K = 100$ | $M_\beta = m$, $B = m/100$, $D = 0$ | as above |
#
# The full memoriser and the counter draw $z$ uniformly from $[0, 1]$. Every final bound on the gap is checked on these problems; Theorem 3.1
# only on the coins, where its conditions hold, with $\eta = 0.01$. Theorems 3 and 4 take $\delta_1 = \delta/10$, and Theorem 4 takes $p = 2$.

# %% [markdown]
# The table multiplies out Theorem 3's three terms into five. It deletes one at a time, and names a problem on which the rest is false, at $\delta = 0.05$ unless it
# says otherwise. Where we know no such problem, **the term rests on the proof alone**, and a better proof might drop it.

# %% tags=["hide-input"]
run.say(page.term_table(["Theorem 3"]))

# %% [markdown] tags=["aside"]
# ### The same for the other bounds

# %% tags=["hide-input", "aside"]
run.say(page.term_table(name for name in witnesses.TERMS if name != "Theorem 3"))

# %% [markdown]
# ## Exercises
#
# **1.** With many points to a cell, the gap of parity cells is nearly normal with the variance $1/(4K)$. Use this to predict the 0.95-quantile at
# $K = 100$, and compare.

# %% tags=["hide-cell"]
predicted, exact = 1.645 / (2 * 100**0.5), witnesses.parity_cells(100).quantile
run.say(
    f"The normal law predicts {predicted:.4f}, and the exact quantile is {exact:.4f}."
)

# %% [markdown]
# **2.** At the paper's constants for its two-layer network, how small must $\delta$ be for Theorem 4 to beat Theorem 3?

# %% tags=["hide-cell"]
for power in range(1, 20):
    bounds = compare(m=10_000, delta=10.0**-power, **paper.TWO_LAYER)
    if bounds["theorem_4"].value < bounds["theorem_3"].value:
        run.say(f"The first power of ten at which it does is $10^{{-{power}}}$.")
        break

# %% [markdown]
# ## So, how sharp?
#
# Four of Theorem 3's five terms in the table are needed on some problem, and **$B$ cannot replace $\sqrt{BM_\beta}$** in general. The bound's constants may still be too large.

# %% tags=["remove-input"]
run.finish()
