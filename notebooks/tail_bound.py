# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Lemma A.1: the tail bound
#
# How likely is a large gap? Lemma A.1 gives the answer from which [the main theorem](main_theorem.ipynb#theorem-a1) follows. We first finish the paper's route, which
# falls short of the lemma by one term. Then we prove the lemma as printed, by way of a bound of our own. Here $M$ and $\tilde M$ are
# [the two ranges for the gap](martingale.ipynb#lemma-split), and $t = \log{\left(\frac{2}{\delta} \right)}$.

# %% tags=["hide-input"]
import lesutil.passive_threads

from lesutil.chapters.proofs.display import check, refute
from lesutil.notebook import Profile, start
from lesutil.theory.checks import counterexamples, finite_sample, main_theorem

# %% tags=["parameters", "remove-input"]
profile: Profile = "quick"  # quick or paper; they are the same here

# %% tags=["remove-input"]
run = start("tail_bound", globals())

# %% [markdown]
# ## The paper's route
#
# <div class="lemma" id="lemma-concentration">
#
# **Lemma (concentration about the mean)**
#
# Assume H1 to H3, and $\eta > 2M_\beta/m$. Let $c = \tilde M/(M + 2\eta)$ and $C' = C/(2c)$, with $C$ from
# [Lemma A.4](deviation.ipynb#lemma-a4). If $\varepsilon > 0$ meets the condition
#
# $$
# \frac{\varepsilon}{2 \tilde{M}^{2}} \left(- \varepsilon + \frac{4 \varepsilon M^{2}}{\tilde{M}^{2}} + 4 M\right) \le \frac{\eta^{2}}{32 M_\beta^{2}} - \frac{\log{\left(C' m \right)}}{m},
# $$
#
# then
#
# $$
# \mathbb{P}(\Delta \ge \mathbb{E}\Delta + \varepsilon) \le 2 \exp\left(- \frac{m \varepsilon^{2}}{2 \tilde{M}^{2}}\right).
# $$
#
# </div>
#
# **Idea.** The condition says that the rare bad samples add no more to the moment-generating function than the good
# ones do.
#
# <div class="proof">
#
# **Proof**
#
# Apply [Lemma A.6](martingale.ipynb#lemma-a6) to $F = m\Delta$, with $\xi = \varepsilon/\tilde M^2$ and the $\tau_m$ of Lemma
# A.4. Put $G = \exp(m\xi^2\tilde M^2/2)$. The first of its three terms is $G/2$. As $Mc \le \tilde M$, the second is at
# most $G/2$. The logarithm of the third is
#
# $$
# \log(C'm) - \frac{m\eta^2}{32M_\beta^2} + 2m\xi M \max(1, \xi M).
# $$
#
# Replace the maximum by the larger $1 + \xi M$. The result is at most $\log G$ exactly when the condition holds. So
# $\mathbb{E}\, e^{\xi(F - \mathbb{E}F)} \le 2G$. By Markov's inequality, $F - \mathbb{E}F$ reaches $m\varepsilon$ with
# probability at most $2G e^{-\xi m\varepsilon}$, which is the stated bound. ∎
#
# </div>
#
# Since $B \le M_\beta$, we have $c \le 1$, and so $C' \ge 1$.

# %%
check(main_theorem.CONCENTRATION)

# %% [markdown]
# With [the expected gap](main_theorem.ipynb#lemma-mean), this gives Lemma A.1 with $(B + D)/m$ in the place of the printed $2B/m$.
#
# ## Theorem 1: the average in place of the worst case
#
# The classical proof applies McDiarmid's inequality, with $M_\beta$ as a limit on each point's effect. We cannot just put $B$ there. Points not yet drawn can be averaged out, but those already
# drawn may be unusual.

# %% [markdown] tags=["aside"]
# ### An example of an unusual past
#
# Let a rare point have probability 0.01 and the loss $\frac12 + \frac{20}{m}\sum_j s_j$, clipped
# to $[0, 1]$. Here $s_j = \pm1$ on two common points, whose own loss is 0, and $s_j = 0$ on the rare one. At $m = 100$,
# after 99 rare draws, the last Doob difference of $m\Delta$ has a range far above $M_l + 4B$:

# %% tags=["aside"]
refute(counterexamples.wide_doob_difference())

# %% [markdown]
# <div class="theorem" id="theorem-1">
#
# **Theorem 1**
#
# Let $b = \min\left(M_l, \frac{M_\beta}{m}\right)$ and $\eta_m = \sqrt{2 b B t} + \frac{b t}{3}$. For every $m$, with
# probability at least $1 - \delta$,
#
# $$
# \Delta \le \frac{B + D}{m} + \left(M_l + 4 B + \left(2 + \frac{2}{t^{3/2}}\right) \eta_m\right) \sqrt{\frac{t}{2 m}}.
# $$
#
# </div>
#
# **Idea.** The past has to be typical only for the *one* point that is drawn next, and that point is independent of the
# past. So we need no control of all points at once, which in the paper takes a net. We clip each difference at its typical size, and bound what is clipped off by its variance.
#
# <div class="proof">
#
# **Proof**
#
# No loss can move by more than $M_l$, so we may replace $\beta$ by $\min(\beta, mM_l)$. Then $\beta/m \le b$, and $B$
# and $D$ remain upper limits.
#
# **1. The differences.** Put $F = m\Delta$, and let $\mathcal{F}_k$ stand for the first $k$ draws. As in
# [the split](martingale.ipynb#lemma-split), let $F_k = mR(S^{-k}) - \sum_{j \ne k} l(\mathcal{A}_{S^{-k}}, z_j)$. Put
# $G_k = \mathbb{E}[F - F_k \mid \mathcal{F}_k]$. As $F_k$ ignores $z_k$, the $k$-th Doob difference of $F$ is
# $G_k - \mathbb{E}[G_k \mid \mathcal{F}_{k-1}]$. By H2,
#
# $$
# |F - F_k + l(\mathcal{A}_S, z_k)| \le \bar\beta(z_k) + \frac1m \sum_{j \ne k} \beta(z_k, z_j).
# $$
#
# Each term with $j > k$ averages to $\bar\beta(z_k)$. For the earlier terms, define
#
# $$
# V_k = \frac1m \sum_{j < k} \big(\beta(z_k, z_j) - \bar\beta(z_k)\big).
# $$
#
# Then $-M_l - 2B - V_k \le G_k \le 2B + V_k$.
#
# **2. Clipping.** Let $C_k$ be $G_k$ clipped to $[-M_l - 2B - \eta_m,\, 2B + \eta_m]$. The rest, $r_k = G_k - C_k$,
# satisfies $|r_k| \le (V_k - \eta_m)_+$. Centre the $C_k$ and the $r_k$, each given $\mathcal{F}_{k-1}$. This writes
# $F - \mathbb{E}F$ as the sum of two martingales.
#
# **3. The clipped part.** Its differences lie in intervals of length $w = M_l + 4B + 2\eta_m$. By the Azuma–Hoeffding
# inequality it exceeds $w\sqrt{mt/2}$ with probability at most $e^{-t} = \delta/2$.
#
# **4. The overshoot.** Given $z_k$, the terms $\beta(z_k, z_j)/m$ are independent and lie in $[0, b]$, and their second
# moments add up to at most $bB$. By Bernstein's inequality, $V_k$ exceeds $\varphi(u) = \sqrt{2bBu} + bu/3$ with
# probability at most $e^{-u}$. Now $\varphi(t) = \eta_m$, and $\varphi(t + y) \le \eta_m(1 + y/t)$ for $y \ge 0$. So
# $|r_k|$ exceeds $y\eta_m/t$ with probability at most $e^{-t-y}$, and
#
# $$
# \mathbb{E} r_k^2 \le \Big(\frac{\eta_m}{t}\Big)^2 \int_0^\infty 2y\, e^{-t-y}\, dy = \delta \Big(\frac{\eta_m}{t}\Big)^2.
# $$
#
# Centring does not raise a second moment, and martingale differences are uncorrelated. So the second martingale has
# variance at most $m\delta(\eta_m/t)^2$. By Chebyshev's inequality it exceeds $(\eta_m/t)\sqrt{2m}$ with probability at
# most $\delta/2$.
#
# **5. The sum.** Add the two levels, divide by $m$, and add the [expected gap](main_theorem.ipynb#lemma-mean). ∎
#
# </div>

# %%
check(finite_sample.THEOREM_1)

# %% [markdown]
# <div class="corollary" id="corollary-recovery">
#
# **Corollary (Theorem 3.1 from Theorem 1)**
#
# The bound of Theorem 1 is at most that of [Theorem 3.1](main_theorem.ipynb#theorem-a1) whenever
#
# $$
# \left(2 + \frac{2}{t^{3/2}}\right) \eta_m + \max\left(0, D - B\right) \sqrt{\frac{2}{m t}}
# \le 3M_l + 4B + 4\eta. \qquad (\ast)
# $$
#
# If $(\ast)$ is strict, so is the conclusion.
#
# </div>
#
# <div class="proof">
#
# **Proof**
#
# Theorem 3.1's bound equals $2B/m + (4M_l + 8B + 4\eta)\sqrt{t/(2m)}$. Subtract Theorem 1's bound, and divide by
# $\sqrt{t/(2m)}$. What is left is at least the right side of $(\ast)$ minus its left side. ∎
#
# </div>
#
# The left side of $(\ast)$ falls to 0 as $m$ grows. This gives Theorem 3.1 directly, with another threshold on
# $m$.

# %%
check(finite_sample.RECOVERY)

# %% [markdown]
# ## The lemma as printed
#
# <div class="lemma" id="lemma-a1">
#
# **Lemma A.1**
#
# Assume H1 and H2. Let $\eta > 0$, $\varepsilon > 0$ and $C' \ge 1$. If
#
# $$
# \frac{\varepsilon}{2 \tilde{M}^{2}} \left(- \varepsilon + \frac{4 \varepsilon M^{2}}{\tilde{M}^{2}} + 4 M\right) \le \frac{\eta^{2}}{32 M_\beta^{2}} - \frac{\log{\left(C' m \right)}}{m},
# $$
#
# then
#
# $$
# \mathbb{P}\Big(\Delta \ge \frac{2B}{m} + \varepsilon\Big) \le 2 \exp\left(- \frac{m \varepsilon^{2}}{2 \tilde{M}^{2}}\right).
# $$
#
# If $\eta > M_\beta$, the condition is not needed.
#
# </div>
#
# The paper claims this for *some* $C' > 0$, which comes from the net. Here every $C' \ge 1$ will do, and H3 is not used.
#
# **Idea.** There are two cases. If $\eta$ is above $M_\beta$, then $\tilde M$ is at least the most that any one point can move
# $m\Delta$. The classical argument, which assumes the worst of every point, then suffices. If $\eta$ is smaller, the condition
# forces $m$ to be very large. At such an $m$, Theorem 1 gives a tighter bound than the one that we need.
#
# <div class="proof">
#
# **Proof**
#
# Define $t$ by $\varepsilon = \tilde M\sqrt{2t/m}$, so that the claimed bound is $2e^{-t}$. There is nothing to prove
# unless $t > \log 2 > 2/3$. As $\Delta \le M_l$, we may also assume $\varepsilon \le M_l$.
#
# **Case 1: $\eta > M_\beta$.** Replacing one point moves $mR$ by at most $2B$, its own loss by at most $M_l$, and the
# other losses by at most $2M_\beta$ in all. So it moves $m\Delta$ by at most $\tilde M$. By McDiarmid's inequality,
# $\Delta$ reaches $\mathbb{E}\Delta + \varepsilon/2$ with probability at most $e^{-t}$. The other half of $\varepsilon$
# covers the extra term $D/m$ of the expected gap: $2tm \ge 1$ gives $\varepsilon \ge \tilde M/m$, and $D \le \eta \le \tilde M/2$. Hence
# $\mathbb{E}\Delta \le 2B/m + \varepsilon/2$.
#
# **Case 2: $\eta \le M_\beta$.** Put $w^2 = \sqrt{2t/m} = \varepsilon/\tilde M$. As
# $\varepsilon \le M_l \le \tilde M/2$, we have $w^2 \le 1/2$. In this case $\tilde M \le 2M$, so the left side of the
# condition is at least $w^2$. As $\log(C'm) \ge 0$, the condition gives
#
# $$
# \eta^2 \ge 32 M_\beta^2 w^2.
# $$
#
# Take $\delta = 2e^{-t}$ in Theorem 1, where $b = \min(M_l, M_\beta/m)$ and $\eta_m = \sqrt{2bBt} + bt/3$.
# This $\eta_m$ is not the slack $\eta$. By
# [its corollary](#corollary-recovery), its bound is below $2B/m + \varepsilon$ if
#
# $$
# \left(2 + \frac{2}{t^{3/2}}\right) \eta_m + \max\left(0, D - B\right) \sqrt{\frac{2}{m t}} < 3M_l + 4B + 4\eta.
# $$
#
# This is condition $(\ast)$ there, made strict. From $b \le M_\beta/m$ and $B \le M_\beta$ we get
# $\eta_m \le M_\beta(w^2 + w^4/6)$. From $t > 2/3$, the factor before $\eta_m$ is at most 6, and the second term is at
# most $M_\beta w^2/t \le \frac32 M_\beta w^2$. So the left side is at most
#
# $$
# M_\beta w^2 \Big(6 + w^2 + \frac32\Big) \le 8M_\beta w^2 \le \sqrt{32}\, M_\beta w \le \eta,
# $$
#
# which is below the right side. ∎
#
# </div>

# %% [markdown] tags=["aside"]
# ### What the check uses
#
# The enumerated check uses a fair bit $z$, with the loss $(1 - a)z + a(z - \bar z)^2$, where $\bar z$ is the sum of the
# sample divided by $m$. With $a = 1/500$ and $\eta = 1/20$, the condition can be met at $m = 400$. That example falls
# under Case 1. Case 2 needs a far larger $m$, and is checked symbolically.

# %%
check(main_theorem.LEMMA_A1)

# %% [markdown]
# So the printed tail bound holds, and it needs neither H3 nor the martingale lemmas.

# %% tags=["remove-input"]
run.finish()
