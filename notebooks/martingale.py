# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # The martingale argument
#
# Why should the gap stay near its mean? The classical proof reveals the sample one point at a time, and charges each point the most that
# it could change the result. That charge is about the [worst case](../book/glossary.md#worst-case) $M_\beta$. But a point acts on all $m$ losses at once, and for most
# samples its total effect is near its *average* effect, which is at most $B$. The plan of [Deng et al. (2021)](../book/bibliography.md#deng2021toward) is
# to charge $B$ on those samples, and to show that the others are too rare to matter.
#
# This chapter proves Lemmas A.2, A.3, A.5 and A.6 and Corollary A.1. It assumes [H1 and H2](definitions.ipynb#hypotheses); the corollary needs H3 too.

# %% tags=["hide-input"]
import lesutil.passive_threads

from lesutil.chapters.proofs import figures
from lesutil.chapters.proofs.display import check
from lesutil.notebook import Profile, start
from lesutil.theory.checks import martingale

# %% tags=["parameters", "remove-input"]
profile: Profile = "quick"  # quick or paper; they are the same here

# %% tags=["remove-input"]
run = start("martingale", globals())

# %% [markdown]
# ## The Doob differences and their split
#
# Let $\mathcal{F}_k$ stand for the first $k$ draws. A function $F(S)$ differs from its mean by the sum of its **Doob
# differences**
#
# $$
# X_k = \mathbb{E}[F \mid \mathcal{F}_k] - \mathbb{E}[F \mid \mathcal{F}_{k-1}].
# $$
#
# Fix $\eta > 0$. The **good event** $E_{-k}$ says that the points other than $z_k$ are typical, whichever point $x$
# acts on them:
#
# $$
# E_{-k} = \Big\{ \sup_{x \in \mathcal{Z}} \Big| \frac1m \sum_{j \ne k} \beta(x, z_j) - \bar\beta(x) \Big| \le \eta \Big\}.
# $$
#
# It does not involve $z_k$. Let $X_k^{(1)}$ be the $k$-th Doob difference of $F\, \mathbf{1}_{E_{-k}}$, and $X_k^{(2)}$
# that of $F\, \mathbf{1}_{E_{-k}^c}$. By linearity $X_k = X_k^{(1)} + X_k^{(2)}$, and each part has mean 0 given
# $\mathcal{F}_{k-1}$. The chance of the bad event, as it looks just before draw $k$, is
# $P_k = \mathbb{P}(E_{-k}^c \mid \mathcal{F}_{k-1})$. Let $\tau_m$ be any number with $\mathbb{P}(E_{-k}^c) \le \tau_m$
# for all $k$; [Lemma A.4](deviation.ipynb#lemma-a4) provides one.
#
# The paper runs the argument for the summed training loss, and then reuses it for the gap. We treat both at once. Only
# two constants differ:
#
# | $F(S)$ | $M$ | $\tilde M$ |
# |---|---|---|
# | $\sum_j l(\mathcal{A}_S, z_j)$ | $2 M_\beta + M_l$ | $2 B + 2 \eta + M_l$ |
# | $m\Delta$ | $2 \left(M_\beta + B + M_l\right)$ | $2 \left(2 B + \eta + M_l\right)$ |
#
# <div class="lemma" id="lemma-split">
#
# **Lemma (the split)**
#
# Given $\mathcal{F}_{k-1}$, the good part $X_k^{(1)}$ lies in an interval of length $\tilde M$, and the bad part
# $X_k^{(2)}$ in one of length $M P_k$. In particular $|X_k^{(2)}| \le M$.
#
# </div>
#
# **Idea.** Subtract from $F$ a companion that ignores $z_k$. The difference $X_k$ does not notice, and what is left is
# small.
#
# <div class="proof">
#
# **Proof**
#
# Let $F_k = \sum_{j \ne k} l(\mathcal{A}_{S^{-k}}, z_j)$ when $F$ is the summed loss. When $F = m\Delta$, let $F_k$ be
# $m R(S^{-k})$ minus that sum. This is the companion; do not confuse it with $\mathcal{F}_k$. Put $y = \frac1m \sum_{j \ne k} \beta(z_k, z_j)$. Then $y \le M_\beta$ always, and $y \le B + \eta$ on $E_{-k}$.
#
# Removing $z_k$ drops one loss, which lies in $[0, M_l]$. By H2 it moves the other losses by at most $y$ in all, and
# $m R$ by at most $B$. So $F - F_k$ lies in $[-y,\, M_l + y]$ for the summed loss, and in $[-M_l - B - y,\, B + y]$ for
# the gap. With the two limits on $y$, it lies always in a fixed interval of length at most $M$, and on $E_{-k}$ in one
# of length at most $\tilde M$.
#
# Let $E$ be $E_{-k}$ or its complement. As $F_k \mathbf{1}_E$ ignores $z_k$, its $k$-th Doob difference is 0, and we
# may replace $F$ by $F - F_k$. If $F - F_k \in [a, b]$ on $E$, then
#
# $$
# a\, p \le \mathbb{E}[(F - F_k) \mathbf{1}_E \mid \mathcal{F}_k] \le b\, p,
# $$
#
# where $p = \mathbb{P}(E \mid \mathcal{F}_k)$. Since $E$ ignores $z_k$ too, $p$ is already known from
# $\mathcal{F}_{k-1}$. It is at most 1 for the good event, and equals $P_k$ for the bad one. Centring shifts the
# interval and keeps its length. Last, a variable with mean 0 has 0 in its interval, so $|X_k^{(2)}| \le M P_k \le M$. ∎
#
# </div>

# %% [markdown] tags=["aside"]
# ### What this chapter's checks use
#
# The enumerated checks below use both functions $F$ on six problems: a memoriser, the mean of a biased bit, and four
# random algorithms that depend on the order of the sample. Each takes the least valid $\beta$ and $\tau_m$, and
# $\eta = 2M_\beta/5$.

# %%
check(martingale.SPLIT)

# %% [markdown]
# ## Lemma A.2: when the bad event looks likely
#
# <div class="lemma" id="lemma-a2">
#
# **Lemma A.2**
#
# For $\xi > 0$, $c > 0$ and each $k$,
#
# $$
# \mathbb{E}\Big[e^{2\xi \sum_{i<k} X_i^{(2)}}\, \mathbf{1}\{P_k \ge c\}\Big]
# \le e^{2M(k-1)\xi}\, \mathbb{P}(P_k \ge c) \le \frac{\exp\left(2 M \left(k - 1\right) \xi\right) \tau_m}{c}.
# $$
#
# </div>
#
# **Idea.** The exponential has a crude ceiling, and a rare event can only rarely look likely.
#
# <div class="proof">
#
# **Proof**
#
# Each of the $k - 1$ terms is at most $M$, by [the split](#lemma-split). That gives the first inequality. The
# mean of $P_k$ is $\mathbb{P}(E_{-k}^c) \le \tau_m$, so Markov's inequality gives the second. ∎
#
# </div>

# %%
check(martingale.LEMMA_A2)

# %% [markdown]
# ## Lemma A.3: the bad part
#
# <div class="lemma" id="lemma-a3">
#
# **Lemma A.3**
#
# For $\xi > 0$ and $c > 0$,
#
# $$
# \mathbb{E}\, e^{2\xi \sum_{k \le m} X_k^{(2)}} \le \exp\left(\frac{m \xi^{2} M^{2} c^{2}}{2}\right) + \frac{m \tau_m}{c} \exp\left(2 m \xi M\right).
# $$
#
# The same holds if the sum stops earlier. This implies the paper's bound, which is
#
# $$
# \exp\left(2 m \xi^{2} M^{2} c^{2}\right) + \frac{m \tau_m}{c} \exp\left(2 m \xi M \max\left(1, \xi M\right)\right).
# $$
#
# </div>
#
# **Idea.** Either the bad event never looks likely, and every difference is small; or it does at some time, which is
# rare.
#
# <div class="proof">
#
# **Proof**
#
# Let $I_k$ be the indicator that $P_1, \dots, P_k$ are all below $c$. It is known from $\mathcal{F}_{k-1}$. Where
# $I_k = 1$, the range of $X_k^{(2)}$ is at most $Mc$, so Hoeffding's lemma gives
#
# $$
# \mathbb{E}\big[I_k\, e^{2\xi X_k^{(2)}} \mid \mathcal{F}_{k-1}\big] \le I_{k-1}\, e^{\xi^2 M^2 c^2/2},
# $$
#
# with $I_0 = 1$. Apply this for $k = m, m-1, \dots, 1$. The samples with $I_m = 1$ then contribute at most the first
# term.
#
# On the other samples some $P_k$ is at least $c$. As in [Lemma A.2](#lemma-a2), each $k$ has probability at
# most $\tau_m/c$, so together they have at most $m\tau_m/c$. There we use only that the sum is at most $mM$, which
# gives the second term. For a shorter sum the same argument gives a smaller bound. Finally, both exponents in the
# paper's bound are at least ours. ∎
#
# </div>
#
# We state the sharper form because Corollary A.1 needs it; see the [errata](errata.ipynb).

# %%
check(martingale.LEMMA_A3)

# %% [markdown]
# ## Corollary A.1: with the rate of Lemma A.4
#
# <div class="corollary" id="corollary-a1">
#
# **Corollary A.1**
#
# Assume H3 as well, let $\eta > 2M_\beta/m$, and let $C$ be the constant of [Lemma A.4](deviation.ipynb#lemma-a4). For
# $\xi > 0$ and $c > 0$,
#
# $$
# \mathbb{E}\, e^{2\xi \sum_k X_k^{(2)}} \le
# \exp\left(\frac{m \xi^{2} M^{2} c^{2}}{2}\right) + \frac{m}{c} C \exp\left(- \frac{m \eta^{2}}{32 M_\beta^{2}}\right) \exp\left(2 m \xi M \max\left(1, \xi M\right)\right).
# $$
#
# </div>
#
# **Idea.** The bad event is exponentially rare, which can offset the exponential ceiling when $\xi$ is small.
#
# <div class="proof">
#
# **Proof**
#
# Lemma A.4 lets us take $\tau_m = C \exp\left(- \frac{m \eta^{2}}{32 M_\beta^{2}}\right)$ in
# [Lemma A.3](#lemma-a3). The factor $\max(1, \xi M)$ only enlarges the last exponent. ∎
#
# </div>

# %% [markdown] tags=["aside"]
# ### What the check uses
#
# The enumerated check picks $C$ so that $\tau_m$ is the exact probability of the likeliest bad event. So it tests how
# the two lemmas are joined. It does not test Lemma A.4, whose condition on $\eta$ most of these small problems miss.

# %%
check(martingale.COROLLARY_A1)

# %% [markdown]
# ## Lemma A.5: the good part
#
# <div class="lemma" id="lemma-a5">
#
# **Lemma A.5**
#
# For every real $\xi$,
#
# $$
# \mathbb{E}\, e^{2\xi \sum_k X_k^{(1)}} \le \exp\left(\frac{m \xi^{2} \tilde{M}^{2}}{2}\right).
# $$
#
# </div>
#
# **Idea.** This is the usual martingale bound, but its range $\tilde M$ holds $B + \eta$ in place of $M_\beta$.
#
# <div class="proof">
#
# **Proof**
#
# Given $\mathcal{F}_{k-1}$, the part $X_k^{(1)}$ has mean 0 and range at most $\tilde M$. By Hoeffding's lemma at
# $2\xi$, the conditional mean of $e^{2\xi X_k^{(1)}}$ is at most $e^{(2\xi)^2 \tilde M^2/8}$. Take out these $m$
# factors, last to first. ∎
#
# </div>

# %%
check(martingale.LEMMA_A5)

# %% [markdown] tags=["aside"]
# ### How much room the lemma leaves
#
# We take the summed loss of the memoriser on three cells.

# %% tags=["hide-input", "aside"]
run.figure(
    "good_part",
    figures.moment_function(martingale.splits()[0]),
    alt="The exact log moment-generating function of the good part lies below the parabola of Lemma A.5.",
    caption="Lemma A.5 on a problem small enough to compute exactly: the curve must stay under the parabola.",
)

# %% [markdown] tags=["aside"]
# Both curves are 0 at $\xi = 0$, which is why the
# check above reports a case so near its bound. Elsewhere the lemma has room to spare: here each difference
# has a range well below $\tilde M$.

# %% [markdown]
# ## Lemma A.6: both parts together
#
# <div class="lemma" id="lemma-a6">
#
# **Lemma A.6**
#
# For $\xi > 0$ and $c > 0$,
#
# $$
# \mathbb{E}\, e^{\xi \sum_k X_k} \le \frac{1}{2} \exp\left(\frac{m \xi^{2} \tilde{M}^{2}}{2}\right) + \frac{1}{2} \exp\left(\frac{m \xi^{2} M^{2} c^{2}}{2}\right)
# + \frac{m \tau_m}{2 c} \exp\left(2 m \xi M \max\left(1, \xi M\right)\right).
# $$
#
# </div>
#
# **Idea.** Convexity separates the two parts, at the price of doubling $\xi$.
#
# <div class="proof">
#
# **Proof**
#
# For any numbers, $e^{x_1 + x_2} \le \frac12 e^{2x_1} + \frac12 e^{2x_2}$. Take $x_j = \xi \sum_k X_k^{(j)}$, then
# expectations, and apply [Lemma A.5](#lemma-a5) and [Lemma A.3](#lemma-a3). ∎
#
# </div>
#
# The paper's last term has one more factor $C$. Since $C \ge 2$, that version follows from this one.

# %%
check(martingale.LEMMA_A6)

# %% [markdown]
# ## Exercises
#
# **1.** Where would the proof of the split fail if one good event, with the sum over all $j$, served for every $k$?
#
# <details><summary>Solution</summary>
#
# That event would depend on $z_k$. Then $F_k \mathbf{1}_E$ would have a $k$-th Doob difference of its own. As $F_k$ is
# of order $m$, that difference need not be small.
#
# </details>
#
# **2.** Let $\beta$ be the constant $M_\beta$. For which $\eta$ does the bad part vanish, and what is $\tilde M$ for
# the gap?
#
# <details><summary>Solution</summary>
#
# The sum has $m - 1$ terms, so the deviation is always $M_\beta/m$. For $\eta \ge M_\beta/m$ every sample is good. As
# $B = M_\beta$, we get $\tilde M = 4M_\beta + 2\eta + 2M_l$: nothing is gained over uniform stability.
#
# </details>
#
# ## What we have
#
# With $c = \tilde M/M$, Lemma A.6 bounds the moment-generating function by a Gaussian one that is free of $M_\beta$, plus a term that is proportional to $\tau_m$.
# [The next chapter](deviation.ipynb) shows that, under H3, $\tau_m$ is exponentially small.

# %% tags=["remove-input"]
run.finish()
