# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # The main theorem
#
# Is the paper's theorem right? It limits how much a model can overfit, and its formula holds the *average* effect of one training example where the classical
# bound holds the *worst* effect. This chapter states the theorem, breaks a step of its printed proof with a small example, and gives the repair.

# %% tags=["hide-input"]
import lesutil.passive_threads

from lesutil.chapters.proofs.display import check, refute
from lesutil.notebook import Profile, start
from lesutil.theory.checks import counterexamples, main_theorem

# %% tags=["parameters", "remove-input"]
profile: Profile = "quick"  # quick or paper; they are the same here

# %% tags=["remove-input"]
run = start("main_theorem", globals())

# %% [markdown]
# ## What it says
#
# An algorithm turns a sample $S = (z_1, \dots, z_m)$ into a predictor $\mathcal{A}_S$, whose loss at a point $z$ is $l(\mathcal{A}_S, z)$. The
# [risk](../book/glossary.md#risk) $R(S)$ is its mean loss on new data. The [gap](../book/glossary.md#gap) $\Delta$ is the risk minus the mean loss on $S$.
# There are two hypotheses, which [the full proofs](definitions.ipynb#hypotheses) state with more care.
#
# - **H1.** The examples are independent draws from one distribution, and every loss lies between 0 and $M_l$.
# - **H2.** Let $S^{-i}$ be the sample without $z_i$. In *every* sample, going from $S$ to $S^{-i}$ moves the loss at any point $z$ by at most $\beta(z_i, z)/m$.
#   This is [locally elastic stability](../book/glossary.md#locally-elastic-stability).
#
# As in the last chapter, the [worst case](../book/glossary.md#worst-case) $M_\beta$ is the largest value of $\beta$. The
# [worst average](../book/glossary.md#worst-average) $B$ is the largest, over $z_i$, of the mean of $\beta(z_i, z)$ over $z$.
#
# <div class="theorem" id="theorem-a1">
#
# **Theorem 3.1, or A.1**
#
# Assume H1 and H2 at every sample size, with the same $M_l$, $M_\beta$ and $B$. Fix a chance of failure $0 < \delta < 1$ and a slack $\eta > 0$,
# and put $t = \log{\left(\frac{2}{\delta} \right)}$. For all large enough $m$, with probability at least $1 - \delta$,
#
# $$
# \Delta \le \frac{2 B}{m} + 2 \left(2 B + \eta + M_l\right) \sqrt{\frac{2 t}{m}}.
# $$
#
# </div>
#
# The point is that $M_\beta$ is not in the formula. We may choose the slack: a smaller $\eta$ tightens the bound, but asks for a larger $m$.
#
# **Idea.** The paper's proof has two halves. First, the gap is small on average. Second, it stays near its average, because no single example can move it far.
# An example acts on all $m$ training losses at once, and in most samples those effects add up to about their mean, which is at most $B$.
# The second half is sound after small repairs, and [has its own chapters](martingale.ipynb). The first is where the proof fails.
#
# ## The false step
#
# The paper claims that the expected gap is at most $2B/m$. Test that on an algorithm that only memorises. The points are 10 equally likely cells, and the loss at a cell is 1
# minus $1/m$ for each copy of it in the sample. The $m$ stays fixed, so removing an example moves the loss at its own cell by $1/m$, and nowhere else. So $M_\beta = 1$, and $B = 1/10$.
# We list every sample of size 3, and compute the expected gap exactly.

# %%
refute(counterexamples.expected_gap(cells=10, m=3))

# %% [markdown]
# The true value is above the paper's limit. What the step misses is an example's effect on its *own* loss. That effect is what overfitting is made of, and an average over
# other points does not control it. So we need a third constant, the mean [own effect](../book/glossary.md#own-effect) $D = \mathbb{E}\,\beta(z, z)$. The memoriser has $D = 1$,
# and the table's repaired limit comes from this lemma.
#
# <div class="lemma" id="lemma-mean">
#
# **Lemma (the expected gap)**
#
# Under H1 and H2,
#
# $$
# |\mathbb{E} \Delta| \le \frac{B + D}{m}.
# $$
#
# </div>
#
# <div class="proof">
#
# **Proof**
#
# For a predictor trained without $z_j$, that point is as good as a fresh one: $\mathbb{E}\, l(\mathcal{A}_{S^{-j}}, z_j) = \mathbb{E} R(S^{-j})$. So
# $\mathbb{E}\Delta$ is the average over $j$ of
#
# $$
# \mathbb{E}\big[R(S) - R(S^{-j})\big] + \mathbb{E}\big[l(\mathcal{A}_{S^{-j}}, z_j) - l(\mathcal{A}_S, z_j)\big].
# $$
#
# By H2, the first difference is at most $B/m$ in size. The second is at most $\beta(z_j, z_j)/m$,
# whose mean is $D/m$. ∎
#
# </div>
#
# Each result in this book has checks that run when the page is built. They fold into one line, which you can open.

# %%
check(main_theorem.EXPECTED_GAP)

# %% [markdown]
# ## The repair
#
# Must the theorem now gain a term $D/m$? No. That term is of order $1/m$, and the theorem's main term, of order $1/\sqrt m$, is larger than it needs to be. For a large
# enough $m$, the spare room pays for $D/m$. [Our proof of the paper's Lemma A.1](tail_bound.ipynb#lemma-a1) makes this exact, and the theorem follows in a few lines.

# %% [markdown] tags=["aside"]
# ### The paper's conditions on $m$, and the proof
#
# Write $M = 2 \left(M_\beta + B + M_l\right)$ and $\tilde M = 2 \left(2 B + \eta + M_l\right)$. The sample is large enough if, for some $C' \ge 1$,
#
# $$
# \frac{\log{\left(C' m \right)}}{m} \le \frac{\eta^{2}}{64 M_\beta^{2}}, \qquad
# \frac{2 M^{2} t}{\tilde{M}^{2} m} \le \frac{\eta^{2}}{128 M_\beta^{2}}, \qquad
# \frac{2 M}{\tilde{M}} \sqrt{\frac{2 t}{m}} \le \frac{\eta^{2}}{128 M_\beta^{2}}.
# $$
#
# These three conditions are the paper's. Its $C'$ comes from its proof; ours allows $C' = 1$, and does not need the second condition.
#
# <div class="proof">
#
# **Proof**
#
# Take $\varepsilon = \tilde M\sqrt{2t/m}$. Then [Lemma A.1](tail_bound.ipynb#lemma-a1) gives the stated bound, with failure
# probability $2e^{-t} = \delta$. If $\eta > M_\beta$, we are done. Otherwise we must check its condition.
#
# Put $y = (2M/\tilde M)\sqrt{2t/m}$ and $a = \eta^2/(128M_\beta^2)$. As $\eta \le M_\beta$, we have $a \le 2$. The left side of the lemma's
# condition equals $y + y^2/2 - t/m$. The theorem's third condition says $y \le a$, so that side is at most $a + a^2/2 \le 2a$.
# By its first condition, the right side is at least $4a - 2a = 2a$.
#
# The left sides of all three conditions tend to 0 as $m$ grows, with the constants fixed. So they hold for all large
# $m$. ∎
#
# </div>
#
# The enumerated check uses the same fair bit as that of Lemma A.1, so it has $\eta > M_\beta$. The other case is checked only symbolically.

# %%
check(main_theorem.THEOREM_3_1)

# %% [markdown]
# A written repair could have a false step too. So the proof assistant Coq [has checked the theorem's statement](formal.ipynb), for distributions on finitely many points, and without the paper's explicit conditions on $m$.
# It does so by a different route, through the next chapter's Theorem 3. The written repair and the appendix's lemmas are not in Coq: SymPy checks their algebra, and we test them on small examples.
#
# ## "Large enough" cannot be dropped
#
# $M_\beta$ has left the formula, but it still decides how large $m$ must be. Take $10^9$ equally likely cells. On a sample of size $n$, let
# the loss be $1 - \min(1, 1000/n)$ on the cells seen, and 1 elsewhere. This meets H2 at every size, with
# $\beta = 1001$ when the test point is in the removed point's cell, and 1 otherwise. So $B$ is barely above 1. But at $m = 1000$ the training loss is 0, and the
# risk is almost 1. With $\eta = 1$ and $\delta = 0.05$:

# %%
refute(counterexamples.small_sample())

# %% [markdown]
# Every sample breaks the formula, because this $m$ is too small. A number from the formula means nothing until $m$ is known to be large enough.
#
# ## Exercises
#
# **1.** The memoriser on $K$ cells has $l(\mathcal{A}_S, z) = 1 - N_z/m$, where $N_z$ counts the copies of $z$ in $S$.
# Find $\mathbb{E}\Delta$. For which $K$ is it above $2B/m$?
#
# <details><summary>Solution</summary>
#
# A fresh point has $m/K$ copies on average. A training point has $1 + (m - 1)/K$, counting itself. So
# $\mathbb{E}\Delta = (1 - 1/K)/m$, which is above $2B/m = 2/(Km)$ for $K \ge 4$. As $(B + D)/m = (1 + 1/K)/m$, the lemma is sharp as $K$ grows.
#
# </details>
#
# **2.** Solve the third condition for $m$. What happens if $\eta$ is halved, when it is small beside $M_l$?
#
# <details><summary>Solution</summary>
#
# $m \ge 8t\,(M/\tilde M)^2\,(128M_\beta^2/\eta^2)^2$. As $\tilde M$ hardly changes, halving $\eta$ asks for about 16
# times as many examples.
#
# </details>
#
# ## So, is it right?
#
# **Yes, as the paper's appendix states it.** Its proof has [three false steps](errata.ipynb), and only the one above needs a new argument. But the theorem is silent until $m$ is large enough.
# [The next chapter](finite_sample.ipynb) gives a bound for every $m$.

# %% tags=["remove-input"]
run.finish()
