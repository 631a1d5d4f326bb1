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
# [Theorem 3](finite_sample.ipynb#theorem-3) bounds the gap $\Delta$ at every sample size $m$, but its last term grows like
# $1/\sqrt\delta$ as the chance of failure $\delta$ shrinks. This chapter asks four questions.
#
# 1. Can that term grow like a logarithm? Yes, by Theorem 4.
# 2. Can the average $B$ take the place of $\sqrt{BM_\beta}$? No, by Theorem 6.
# 3. Which bound is the best, and how much does it owe to local elasticity?
# 4. Which terms are needed, and which may be there only because of the proof?
#
# Neither theorem is in the paper, and we claim no novelty for them. As before, the loss is at most $M_l$. Of the function
# $\beta$, $B$ is the largest mean over test points, $D$ the mean on the diagonal, and $Q^2$ the mean square.

# %% tags=["hide-input"]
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
# ## Theorem 4: a logarithm in place of a root
#
# Theorem 3 used only the second moment of the remainder $W$. Higher moments give a thinner tail. Write
# $\|X\|_p = (\mathbb{E}|X|^p)^{1/p}$. As before, $\mathbb{E}_j$ averages over the draw $z_j$ alone, and
# $\mathbb{E}_{-j}$ over all the others. For a set $I$ of indices, $\mathbb{E}_I$ averages over the draws in $I$.
#
# We need one tool more, **Bonami's two-point inequality**. For $p \ge 2$, numbers $x$ and $y$, and a fair sign
# $\varepsilon$, it says that $\|x + \varepsilon y\|_p^2 \le x^2 + (p - 1)y^2$.
#
# <div class="lemma" id="lemma-moments">
#
# **Lemma (the remainder's higher moments)**
#
# Let $f_1, \dots, f_m$ be bounded functions of $m \ge 2$ i.i.d. draws. Let $0 \le \beta \le M_\beta$ and $p \ge 2$.
# Suppose that for each $i \ne j$, the function $f_j$ is within $\beta(z_i, z_j)/m$ of a
# function that ignores $z_i$. Then $W = -\sum_j (1 - \mathbb{E}_j)(1 - \mathbb{E}_{-j}) f_j$ satisfies
#
# $$
# \|W\|_p \le 4 \left(p - 1\right) \lceil\log_2m\rceil \sqrt{Q^{2} + \frac{\left(p - 2\right) M_\beta^{2}}{m - 1}}.
# $$
#
# </div>
#
# **Idea.** Halve the sample again and again, and study how one half acts on the other. That is the argument of
# [Bousquet et al. (2020)](../book/bibliography.md#bousquet2020sharper), who built on [Feldman and Vondrák (2019)](../book/bibliography.md#feldman2019high). They bound each pair's effect by the worst case.
# We halve at random, so that the effects are averaged.
#
# <div class="proof">
#
# **Proof**
#
# **0. Sums with random signs.** Let $\varepsilon$ be independent of $(X, Y)$. Apply Bonami's inequality given $(X, Y)$,
# and then the triangle inequality for $\|\cdot\|_{p/2}$. This gives
# $\|X + \varepsilon Y\|_p^2 \le \|X\|_p^2 + (p - 1)\|Y\|_p^2$. By induction,
#
# $$
# \Big\|\sum_k \varepsilon_k A_k\Big\|_p^2 \le (p - 1) \sum_k \|A_k\|_p^2, \qquad (\dagger)
# $$
#
# whenever each $\varepsilon_k$ is independent of $A_1, \dots, A_k$ and the earlier signs, taken together.
#
# **1. A tree.** Split the indices into two blocks, as evenly as possible. Split each block again, until single indices are
# left. That takes $\lceil\log_2 m\rceil$ rounds. Let $(I, J)$ run over the two halves of every split, in both orders.
#
# Follow the blocks $I$ that hold $j$, from $\{j\}$ up to the whole set. The operator $\mathbb{E}_{I \setminus j}$ starts as
# 1 and ends as $\mathbb{E}_{-j}$. Joining $J$ to $I$ lowers it by $(1 - \mathbb{E}_J)\mathbb{E}_{I \setminus j}$. These
# steps add up to $1 - \mathbb{E}_{-j}$, so $-W = \sum_{(I, J)} U_{I, J}$, where
#
# $$
# U_{I, J} = \sum_{j \in I} (1 - \mathbb{E}_j)(1 - \mathbb{E}_J) F_j, \qquad F_j = \mathbb{E}_{I \setminus j} f_j.
# $$
#
# $F_j$ depends on $z_j$, on the draws $z_J$ in $J$, and on those outside both blocks. For $i \in J$ it is still within
# $\beta(z_i, z_j)/m$ of a function that ignores $z_i$, since we averaged over neither $z_i$ nor $z_j$.
#
# **2. A second sample.** Let $S'$ be an independent copy of the sample $S$. Keep the outside draws from $S$, and put
#
# $$
# \begin{aligned}
# \tilde U_{I, J} = \sum_{j \in I} \big[ & F_j(z_j, z_J) - F_j(z_j', z_J) \\
# & - F_j(z_j, z_J') + F_j(z_j', z_J') \big].
# \end{aligned}
# $$
#
# Its mean given $S$ is $U_{I, J}$. Now toss a fair sign $\varepsilon_i$ for each $i$, and swap $z_i$ with $z_i'$ if it is
# $-1$. This does not change the joint law of the two samples. From now on, $S$ and $S'$ are the samples after the swaps,
# and $\tilde U_{I, J}$ is computed from them. In steps 3 and 4 we hold the drawn pairs fixed, so that only
# the signs are random. No swap changes the number
#
# $$
# c_{ij} = \beta(z_i, z_j) + \beta(z_i', z_j) + \beta(z_i, z_j') + \beta(z_i', z_j').
# $$
#
# **3. One pair of blocks.** Fix the signs outside $I$ and $J$ too. Swapping pair $j$ negates the $j$-th bracket, and the
# other pairs in $I$ do not enter it. So the bracket is $\varepsilon_j G_j$, where $G_j$ depends only on the signs in $J$.
# Flipping all of those negates $G_j$, so its mean is 0.
#
# Flipping one $\varepsilon_i$ moves each of the four terms by at most two values of $\beta/m$. In all, $G_j$ moves by at
# most $2c_{ij}/m$. Reveal the signs in $J$ one at a time. Sign $i$ then changes the conditional mean of $G_j$ by
# $\varepsilon_i A_i$, where $A_i$ depends on the earlier signs and $|A_i| \le c_{ij}/m$. Apply $(\dagger)$ to each
# $G_j = \sum_i \varepsilon_i A_i$, and then to $\sum_j \varepsilon_j G_j$:
#
# $$
# \|\tilde U_{I, J}\|_p \le \frac{p - 1}{m} \Big(\sum_{j \in I,\ i \in J} c_{ij}^2\Big)^{1/2}.
# $$
#
# The right side is free of the outside signs, so the bound also holds when they are random.
#
# **4. A random tree.** All this holds however the indices are placed on the tree's leaves. Let $V$ be the average of
# $\sum \tilde U_{I, J}$ over the $m!$ placements, and $\bar c^2$ the average of $c_{ij}^2$ over all $i \ne j$. Over the
# placements, each pair of leaves holds each ordered pair of indices equally often. The square root is
# concave, so the square root in step 3 averages to at most $\bar c\sqrt{|I||J|}$. The two orders of a split add
# $2\sqrt{|I||J|} \le |I| + |J|$, so a whole round adds at most $m$. By the triangle inequality, given the pairs,
# $\|V\|_p \le (p - 1)\lceil\log_2 m\rceil\, \bar c$.
#
# Now let the pairs be random again. As $-W = \mathbb{E}[V \mid S]$, Jensen's inequality gives $\|W\|_p \le \|V\|_p$. With
# $r = p/2$,
#
# $$
# \|W\|_p \le (p - 1)\lceil\log_2 m\rceil\, \|\bar c^2\|_r^{1/2}.
# $$
#
# **5. The average is near its mean.** Form $n = \lfloor m/2 \rfloor$ disjoint ordered pairs $(i, j)$ of indices, and let
# $T$ be the sum of their $c_{ij}^2$. Averaging $T/n$ over all ways to do so gives $\bar c^2$. So
# $\|\bar c^2\|_r \le x/n$, where $x = \|T\|_r$; we may suppose that $x > 0$.
#
# The $n$ terms $T_k$ of $T$ are independent. They lie in $[0, a]$ for $a = 16M_\beta^2$, and have a mean $\mu \le 16Q^2$.
# Since $T \le (T - T_k) + a$, and $T - T_k$ is independent of $T_k$,
#
# $$
# x^r = \sum_k \mathbb{E}\big[T_k T^{r - 1}\big] \le n\mu\, \mathbb{E}(T + a)^{r - 1} \le n\mu\,(x + a)^{r - 1}.
# $$
#
# The last step is Jensen's inequality and the triangle inequality. The convex function $(1 + u)^{1 - r}$ lies above its
# tangent at 0, so $n\mu \ge x(1 + a/x)^{1 - r} \ge x - (r - 1)a$. Hence $x/n \le \mu + (r - 1)a/n$. Put in
# $n \ge (m - 1)/2$, and take the square root. ∎
#
# </div>

# %%
check(sharpness.HIGHER_MOMENTS)

# %% [markdown]
# In these checks, the single steps come close to their bounds, but the whole lemma does not. Its factor 4 and its logarithm rest on the proof.
#
# <div class="theorem" id="theorem-4">
#
# **Theorem 4**
#
# Assume H1 and H2, and $m \ge 2$. Fix $p \ge 2$, and split $\delta = \delta_1 + \delta_2$ into positive parts. With
# probability at least $1 - \delta$,
#
# $$
# \begin{aligned}
# & \Delta \le \left(M_l + \frac{2 M_\beta}{m}\right) \sqrt{\frac{\log{\left(\frac{1}{\delta_1} \right)}}{2 m}} + \frac{3 B + D}{m} \\
# & \qquad {} + \frac{1}{m \delta_2^{\frac{1}{p}}} \cdot 4 \left(p - 1\right) \lceil\log_2m\rceil \sqrt{Q^{2} + \frac{\left(p - 2\right) M_\beta^{2}}{m - 1}}
# \end{aligned}
# $$
#
# </div>
#
# <div class="proof">
#
# **Proof**
#
# Steps 1 and 2 of Theorem 3 bound $\Delta$ by the first two terms plus $W/m$, except with probability $\delta_1$. They also
# show that the lemma applies. By Markov's inequality for $|W|^p$, the remainder exceeds $\|W\|_p/\delta_2^{1/p}$ with
# probability at most $\delta_2$. ∎
#
# </div>

# %%
check(sharpness.THEOREM_4)

# %% [markdown]
# To see the rate, let $t = \log(2/\delta)$ be at least 2. Take $\delta_1 = \delta_2$ and $p = t$, so that
# $1/\delta_2^{1/p} = e$. As $Q \le \sqrt{BM_\beta}$, the bound is at most a constant times
#
# $$
# M_l\sqrt{\frac tm} + \frac Dm + \frac{t \log m}{m}\Big(\sqrt{BM_\beta} + M_\beta\sqrt{\frac tm}\Big).
# $$
#
# With $B = M_\beta$ and $t \le m$, this is the rate of [Bousquet et al. (2020)](../book/bibliography.md#bousquet2020sharper). Local elasticity puts
# $\sqrt{BM_\beta} + M_\beta\sqrt{t/m}$ in the place of their $M_\beta$, and leaves a term $D/m$.
#
# <div class="exercise">
#
# **Exercise**
#
# At the paper's constants for its two-layer network, how small must $\delta$ be for Theorem 4 to beat Theorem 3?
#
# </div>

# %% tags=["hide-cell"]
for power in range(1, 20):
    bounds = compare(m=10_000, delta=10.0**-power, **paper.TWO_LAYER)
    if bounds["theorem_4"].value < bounds["theorem_3"].value:
        run.say(f"The first power of ten at which it does is $10^{{-{power}}}$.")
        break

# %% [markdown]
# ## Theorem 6: the average alone is not enough
#
# The term $\sqrt{BM_\beta}/m$ still holds the worst case. Could a better proof put $B/m$ there? One algorithm shows that it
# cannot.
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
# We can remove the *symbol* $M_\beta$ by putting $mM_l$ for it, since no loss moves by more than $M_l$. The last term is then
# of order $\sqrt{M_lB/m}$. That is still the worst case, only the largest possible one, and this example attains it.
#
# The law of this gap is known at any size. The number of cells with $P_c = 1$ is binomial, and given that, so is the number
# of points in them. (Give an empty cell a fair sign of its own.) In Figure 1, look for the upper bounds that run parallel to
# the truth.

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
# <div class="exercise">
#
# **Exercise**
#
# For many points to a cell, the gap is nearly normal with the variance $1/(4K)$. Use this to predict the 0.95-quantile at
# $K = 100$, and compare.
#
# </div>

# %% tags=["hide-cell"]
predicted, exact = 1.645 / (2 * 100**0.5), witnesses.parity_cells(100).quantile
run.say(
    f"The normal law predicts {predicted:.4f}, and the exact quantile is {exact:.4f}."
)

# %% [markdown]
# ## Beside the bounds from uniform stability
#
# The appendix compares its bound with that of 2002. By 2021, sharper bounds from uniform stability were known. The main
# text, which we did not have, may discuss them. In the table,
# $M_l = 1$, constants are left out, and $\delta$ is small.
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
#
# The numbers are for the two-layer network. One set of constants is the paper's. The other comes from
# [our reruns of its training](two_layer.ipynb). Both are estimates, so these values certify nothing.

# %%
record = run.committed("two_layer")
reruns = {name: record.metrics[f"rerun_{name}"] for name in ("M_beta", "B", "D")}
reruns |= {
    "M_beta": max(*reruns.values(), record.metrics["rerun_own_beta"]),
    "M_l": record.metrics["M_l"],
}
printed = {"m": 10_000, **paper.TWO_LAYER}
settings = {
    "paper, δ = 0.05": printed | {"delta": 0.05},
    "reruns, δ = 0.05": reruns | {"m": record.parameters["m"], "delta": 0.05},
    "paper, δ = 1e-9": printed | {"delta": 1e-9},
}

# %% tags=["hide-input"]
run.table("literature", page.literature_rows(settings))

# %% [markdown]
# Here is the least of our bounds for each set of constants, beside our best from the worst case alone. The gain is their ratio, in which a
# vacuous bound counts as $M_l$.

# %% tags=["hide-input"]
run.table("winners", page.winner_rows(settings))

# %% [markdown]
# ## Which bound, and how much is due to elasticity?
#
# Figure 2 keeps the paper's $M_l$ and $M_\beta$, with $D = M_\beta$, and varies the rest. Find your $m$ and $B/M_\beta$ in
# the column for your $\delta$. The upper row names the least bound. The lower row divides the least bound at
# $B = M_\beta$ by it, so a dark cell means that local elasticity gains nothing.

# %% tags=["hide-input"]
run.figure(
    "best_bound",
    page.best_bound_map(**printed, deltas=(0.05, 1e-4, 1e-9)),
    alt="For three values of delta: the least bound, and the gain from local elasticity, over m and B over M beta.",
    caption="""The least bound (above), and the factor gained by local elasticity (below). The dot marks the paper's
        network. A vacuous bound counts as $M_l$.""",
)

# %% [markdown]
# The gain lies at moderate sample sizes, and is larger for a smaller $\delta$. At a large $m$ it fades, because Hoeffding's
# term takes over, and that term knows nothing of $\beta$.
#
# ## Which terms are needed?
#
# A check of a bound says little if it would pass with a term deleted. So we keep five problems whose gap has a known law at
# $m = 10{,}000$. Their losses lie in $[0, 1]$.
#
# | Problem | The loss at $z$ | Constants | Gap |
# |---|---|---|---|
# | fair coin | 0 or 1 with equal chances, whatever the sample | $\beta = 0$ | binomial |
# | biased coin | the same, but 0 has the chance $6 \cdot 10^{-6}$ | $\beta = 0$ | binomial |
# | full memoriser | 0 if $z$ is in the sample, else 1 | $M_\beta = D = m$, $B = 0$ | 1 |
# | counter | 1 if the sample has $m$ distinct points other than $z$, else 0 | $M_\beta = B = m$, $D = 0$ | 1 |
# | parity cells | as in Theorem 6, with $K = 100$ | $M_\beta = m$, $B = m/100$, $D = 0$ | as above |
#
# The full memoriser and the counter draw $z$ uniformly from $[0, 1]$. Every final bound is checked on these problems; Theorem 3.1
# only on the coins, where its conditions hold, with $\eta = 0.01$. Theorems 3 and 4 take $\delta_1 = \delta/10$, and Theorem 4 takes $p = 2$.
#
# The next table deletes one term at a time, and names a problem on which the rest is false, at $\delta = 0.05$ unless it
# says otherwise. Where we know no such problem, **the term rests on the proof alone**, and a better proof might drop it.
# For large $m$, Theorem 2 does show that Theorem 3.1 needs only its term in $M_l$.

# %% tags=["hide-input"]
run.say(page.term_table())

# %% [markdown]
# ## Recap
#
# - Theorem 4 has the logarithmic rate of the modern uniform-stability bounds. For a large $m$ it has
#   $\sqrt{BM_\beta}$ in place of $M_\beta$, apart from the term $D/m$. Its constants make it useful only for a tiny $\delta$.
# - That geometric mean cannot be lowered to $B$ in general. The example needs $BM_\beta$ to be about $mM_l^2$ or more, so it says nothing
#   against $B$ when the constants stay fixed as $m$ grows.
# - At an ordinary $\delta$, use Theorem 3.
# - Hoeffding's term, $D/m$ and the remainder's term are each needed in Theorems 3 and 4.

# %% tags=["remove-input"]
run.finish()
