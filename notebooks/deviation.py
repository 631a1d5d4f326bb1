# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Lemma A.4: the bad events are rare
#
# The good event $E_{-k}$ of [the martingale argument](martingale.ipynb) asks an average of $\beta(x, z_j)$ to be near its mean for *every* $x$ at
# once. Hoeffding's inequality handles one $x$. How do we get infinitely many? By checking a *net*, which is a finite set with a point near every $x$, and
# letting continuity do the rest. The paper sketches this; here every constant is worked out.

# %% tags=["hide-input"]
import lesutil.passive_threads

from fractions import Fraction

from lesutil.chapters.proofs import figures
from lesutil.chapters.proofs.display import check
from lesutil.notebook import Profile, start
from lesutil.theory.checks import deviation

# %% tags=["parameters", "remove-input"]
profile: Profile = "quick"  # quick or paper; they are the same here

# %% tags=["remove-input"]
run = start("deviation", globals())

# %% [markdown]
# <div class="lemma" id="lemma-a4">
#
# **Lemma A.4**
#
# Assume [H1 to H3](definitions.ipynb#hypotheses), and let $\eta > 2M_\beta/m$. Put
#
# $$
# C = 2 \left(1 + \frac{12 L_\beta \rho}{\eta}\right)^{d}.
# $$
#
# Then
#
# $$
# \mathbb{P}\Big(\bigcup_k E_{-k}^c\Big) \le C \exp\left(- \frac{m \eta^{2}}{18 M_\beta^{2}}\right).
# $$
#
# In particular, each $\mathbb{P}(E_{-k}^c)$ is at most the paper's
#
# $$
# \tau_m = C \exp\left(- \frac{m \eta^{2}}{32 M_\beta^{2}}\right).
# $$
#
# </div>
#
# **Idea.** Spend $\eta$ in three parts: one half on putting back the missing term, one third on moving to the net, and
# one sixth on chance.
#
# Write $W(x)$ for the deviation of the full average:
#
# $$
# W(x) = \frac1m \sum_{j=1}^m \beta(x, z_j) - \bar\beta(x).
# $$
#
# <div class="proof">
#
# **Proof**
#
# **The inclusion.** If $E_{-k}$ fails, the sum without term $k$ deviates by more than $\eta$ at some $x$. That term
# lies in $[0, M_\beta/m]$, and $M_\beta/m < \eta/2$. So $|W(x)| > \eta/2$. This conclusion does not mention $k$, so it
# covers the union of all the bad events.
#
# **The net.** Let $r = \eta/(6L_\beta)$. Choose points of $\mathcal{Z}$, each more than $r$ from those before, for as
# long as possible. The balls of radius $r/2$ around them are disjoint, and lie in a ball of radius $\rho + r/2$.
# Comparing volumes, the choosing must stop, with a set $\mathcal{N}$ of size
#
# $$
# N \le \Big(\frac{\rho + r/2}{r/2}\Big)^d = \Big(1 + \frac{12 L_\beta \rho}{\eta}\Big)^d.
# $$
#
# Every $x \in \mathcal{Z}$ is then within $r$ of some $x' \in \mathcal{N}$. Both the average and the mean in $W$ are
# $L_\beta$-Lipschitz, so $|W(x) - W(x')| \le 2L_\beta r = \eta/3$. Hence $|W(x)| > \eta/2$ forces $|W(x')| > \eta/6$.
#
# **Hoeffding's step.** The net does not depend on the sample. For a fixed $x'$, the $\beta(x', z_j)$ are independent,
# lie in $[0, M_\beta]$ and have mean $\bar\beta(x')$. Hoeffding's inequality, once for each sign, gives
#
# $$
# \mathbb{P}\Big(|W(x')| \ge \frac\eta6\Big) \le 2 \exp\Big(-\frac{m\eta^2}{18 M_\beta^2}\Big).
# $$
#
# **The union bound.** Add this over the $N$ points of the net. Since $18 < 32$, the paper's form follows. ∎
#
# </div>
#
# The lemma needs a bounded $\mathcal{Z}$, and its prefactor differs from the formula in the paper's proof. The
# [errata](errata.ipynb) give an example for each.

# %% [markdown] tags=["aside"]
# ### What the checks use
#
# SymPy checks each piece of arithmetic. For the enumerated checks, $\mathcal{Z} = [0, 1]$, the data are fair bits, and
# $\beta(x, z) = 1 - |x - z|$. So $M_\beta = L_\beta = d = 1$ and $\rho = 1/2$. The deviation is affine in $x$, so its
# supremum over all of $\mathcal{Z}$ is found exactly, at an end. The last two checks take $m$ = 12, 60 and 400, and are
# weak ones: only at the largest size can their bounds fall below 1.

# %%
check(deviation.LEMMA_A4)

# %% [markdown]
# ## How much does the bound give away?
#
# If the data are fair bits and $\beta(x, z) = 1 - |x - z|$, the probability is a binomial tail, so we can compute it exactly. Take $\eta = 0.3$.

# %% tags=["hide-input"]
sizes = [10, 20, 40, 60, 80, 100, 130, 160, *range(200, 1601, 200)]
curves = deviation.tail_curves(sizes, eta=Fraction(3, 10))
run.figure(
    "tails",
    figures.deviation_tails(sizes, curves),
    alt="The exact probability of a bad event falls far faster with m than either bound of Lemma A.4.",
    caption="Lemma A.4 is safe, and far from sharp: compare each bound with the exact probability below it.",
)
one_in = 1 / float(curves["exact"][sizes.index(100)])
run.say(f"At $m = 100$ the exact probability is about 1 in {one_in:,.0f}.")

# %% [markdown]
# All three fall exponentially, as straight lines on this axis, but at very different rates. At $m = 100$
# both bounds are still above the grey line at 1. Only $\eta/6$ was left
# for chance, and that costs a factor of 36 in the exponent.
#
# ## Exercises
#
# **1.** Suppose that $\mathcal{Z}$ has only $K$ points. What bound holds without any Lipschitz condition?
#
# <details><summary>Solution</summary>
#
# No net is needed, so all of $\eta/2$ is left for chance. Hoeffding's inequality and a union bound give
# $2K \exp(-m\eta^2/(2M_\beta^2))$.
#
# </details>
#
# **2.** Use a net of radius $\theta\eta/(4L_\beta)$, for $0 < \theta < 1$. What replaces 18, and at what price?
#
# <details><summary>Solution</summary>
#
# The net costs $\theta\eta/2$ and leaves $(1 - \theta)\eta/2$. So the denominator is $2/(1 - \theta)^2$, and the
# prefactor is $2(1 + 8L_\beta\rho/(\theta\eta))^d$. The lemma has $\theta = 2/3$. A finer net brings the denominator
# towards 2, and makes the prefactor grow like $\theta^{-d}$.
#
# </details>
#
# ## What we have
#
# The bad events are exponentially rare, at a rate of $\eta^2/M_\beta^2$. This is where the [worst case](../book/glossary.md#worst-case) stays in Theorem 3.1: in how large $m$ must be.
# [The next chapter](tail_bound.ipynb) turns that into a bound on the gap.

# %% tags=["remove-input"]
run.finish()
