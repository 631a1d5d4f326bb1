# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # When is the bound useful?
#
# [The paper's theorem](main_theorem.ipynb#theorem-a1) holds "for large enough $m$", and that can mean far more data than anyone has. This chapter gives a bound that holds at *every* $m$.
# With it we can ask when local elasticity helps, and what a measurement of it can promise.

# %% tags=["hide-input"]
import lesutil.passive_threads

import itertools

import numpy as np
import torch

import lesutil
from lesutil.bounds import compare
from lesutil.chapters import paper
from lesutil.chapters.proofs.comparison import bound_rows, bounds_against_m, size_text
from lesutil.chapters.proofs.display import check, refute
from lesutil.notebook import Profile, start
from lesutil.theory.checks import counterexamples, finite_sample, sharpness

# %% tags=["parameters", "remove-input"]
profile: Profile = "quick"  # quick or paper; they are the same here

# %% tags=["remove-input"]
run = start("finite_sample", globals())

# %% [markdown]
# ## Theorem 3: a bound for every sample size
#
# As before, $\Delta$ is the [gap](../book/glossary.md#gap), $M_l$ is the largest loss, and $\delta$ is the chance that a bound fails. Of the [sensitivity](../book/glossary.md#sensitivity) $\beta$,
# $M_\beta$ is the largest value, $B$ the largest mean over test points, and $D$ the mean effect of a point on its own loss. One constant is new: the
# [typical sensitivity](../book/glossary.md#typical-sensitivity) $Q$, with $Q^2 = \mathbb{E}\,\beta(z, z')^2$ for independent $z$ and $z'$. As
# $\beta^2 \le M_\beta\beta$, we may always put $\sqrt{BM_\beta}$ for it.
#
# <div class="theorem" id="theorem-3">
#
# **Theorem 3**
#
# Assume [H1 and H2](definitions.ipynb#hypotheses). Split $\delta = \delta_1 + \delta_2$ into positive parts that do not depend on the sample. For every $m$, with probability
# at least $1 - \delta$,
#
# $$
# \Delta \le \left(M_l + \frac{2 M_\beta}{m}\right) \sqrt{\frac{\log{\left(\frac{1}{\delta_1} \right)}}{2 m}} + \frac{3 B + D}{m} + \frac{Q}{m} \sqrt{\frac{2 \left(1 - \delta_2\right)}{\delta_2}}
# $$
#
# </div>
#
# **Idea.** A stable predictor is nearly a fixed one. So the gap is nearly an average of independent terms, plus two corrections. Each part gives one term of the bound.
#
# 1. The first term is the luck of the draw. Even a model that ignores its training set pays it, by Hoeffding's inequality.
# 2. The second is overfitting on average: each example lowers its own loss a little.
# 3. The third covers the examples' effects on *each other*. These are small and nearly uncorrelated, so their typical size counts, and not their largest.
#
# This theorem is not in the paper. It adapts the work on uniform stability of [Feldman and Vondrák (2018)](../book/bibliography.md#feldman2018generalization) and
# [Bousquet et al. (2020)](../book/bibliography.md#bousquet2020sharper), and we claim no novelty for it. Its proof and three variants are folded below.

# %%
check(finite_sample.THEOREM_3)

# %% [markdown] tags=["aside"]
# ### The proof of Theorem 3
#
# We first bound the third part. We do so for any functions, since [the certificates](certified.ipynb) use the same argument.
#
# Let $f_1, \dots, f_m$ be bounded functions of independent draws $z_1, \dots, z_m$. Think of $f_j$ as a loss at $z_j$, and of
# $\mathbb{E}_j f_j$ as the matching risk. Let $\mathbb{E}_{-j}$ average over all draws but $z_j$, so that
# $g_j = \mathbb{E}_{-j} f_j$ depends on $z_j$ alone. Define the **remainder**
#
# $$
# W = \sum_j Y_j, \qquad Y_j = -(1 - \mathbb{E}_j)(1 - \mathbb{E}_{-j}) f_j.
# $$
#
# Here $(1 - \mathbb{E}_j)f$ means $f - \mathbb{E}_j f$. Multiplying out gives a sum of independent terms, plus $W$:
#
# $$
# \sum_j (\mathbb{E}_j f_j - f_j) = \sum_j (\mathbb{E} g_j - g_j) + W.
# $$
#
# <div class="lemma" id="lemma-remainder">
#
# **Lemma (the remainder's second moment)**
#
# For each $i \ne j$, let $f_j^i$ be any bounded function that ignores $z_i$. Then $\mathbb{E}W = 0$, and
#
# $$
# \mathbb{E} W^2 \le 2 \sum_{i \ne j} \mathbb{E} (f_j - f_j^i)^2.
# $$
#
# The sum is over all $m(m - 1)$ ordered pairs.
#
# </div>
#
# **Idea.** $Y_i$ and $Y_j$ are correlated only through what $z_i$ does to $f_j$, and $z_j$ to $f_i$.
#
# <div class="proof">
#
# **Proof**
#
# The averages $\mathbb{E}_i$ commute, and neither $\mathbb{E}_i$ nor $1 - \mathbb{E}_i$ can raise a mean square. Also,
# $1 - \mathbb{E}_i$ turns any function that ignores $z_i$ into 0. For $i \ne j$, both $\mathbb{E}_{-j} f_j$ and $f_j^i$ are
# such functions. So
#
# $$
# (1 - \mathbb{E}_i) Y_j = -(1 - \mathbb{E}_j)(1 - \mathbb{E}_i)(f_j - f_j^i).
# $$
#
# Call its mean square $v_{ij}$. It is at most $\mathbb{E}(f_j - f_j^i)^2$.
#
# By its definition, $Y_j$ has $\mathbb{E}_j Y_j = 0$ and $\mathbb{E}_{-j} Y_j = 0$. So $\mathbb{E}W = 0$, and the Efron–Stein
# inequality, given $z_j$, yields $\mathbb{E}Y_j^2 \le \sum_{i:\, i \ne j} v_{ij}$. For $i \ne j$,
#
# $$
# \mathbb{E}[Y_i Y_j] = \mathbb{E}\big[(1 - \mathbb{E}_j) Y_i \cdot (1 - \mathbb{E}_i) Y_j\big] \le \frac{v_{ij} + v_{ji}}{2}.
# $$
#
# The equality holds because each extra product has one factor that ignores $z_i$ (or $z_j$), and another whose mean
# over that draw is 0. The squares add up to at most $\sum_{i \ne j} v_{ij}$, and so do the cross terms. ∎
#
# </div>

# %% tags=["aside"]
check(finite_sample.SECOND_MOMENT)

# %% [markdown] tags=["aside"]
# Now we prove the theorem.
#
# <div class="proof">
#
# **Proof**
#
# **1. The independent part.** Let $g(z) = \mathbb{E}_S\, l(\mathcal{A}_S, z)$, with mean $\mu_g$. Let $S^{(j)}$ be $S$ with a fresh draw in the place of $z_j$, and let
# $\mathbb{E}'$ average over that draw. Take $f_j = \mathbb{E}'\, l(\mathcal{A}_{S^{(j)}}, z_j)$. Then $\mathbb{E}_j f_j = \mathbb{E}' R(S^{(j)})$, and $g_j = g(z_j)$.
#
# Go from $S$ to $S^{(j)}$ by way of $S^{-j}$. By H2, the risk moves by at most $2B/m$. Averaged over the fresh draw, the loss at $z_j$ moves by at most $u(z_j)/m$, where
# $u(z) = \beta(z, z) + \mathbb{E}_{z'}\beta(z', z)$. Note that $0 \le u \le 2M_\beta$, and $\mathbb{E}u \le D + B$. With $h = \mu_g - g + u/m$, the identity above the lemma gives
#
# $$
# \Delta \le \frac1m \sum_j h(z_j) + \frac{2B + W}{m}.
# $$
#
# The $h(z_j)$ are independent, have a mean of at most $(B + D)/m$, and lie in an interval of length $M_l + 2M_\beta/m$. By
# Hoeffding's inequality, $\Delta$ is at most the first two terms plus $W/m$, except with probability $\delta_1$.
#
# **2. The remainder's size.** Let $f_j^i$ be $f_j$ with $z_i$ removed from $S^{(j)}$. It ignores $z_i$, and by H2,
# $|f_j - f_j^i| \le \beta(z_i, z_j)/m$. There are $m(m - 1)$ pairs, so the lemma gives $\mathbb{E}W^2 \le 2Q^2$.
#
# **3. Its tail.** By Cantelli's inequality, a centred variable with a variance of at most $v$ exceeds $x > 0$ with
# probability at most $v/(v + x^2)$. So $W$ exceeds $Q\sqrt{2(1 - \delta_2)/\delta_2}$ with probability at most $\delta_2$.
# (If $Q = 0$, then $W = 0$ almost surely.) ∎
#
# </div>
#
# `lesutil.bounds.compare` searches for the best split of $\delta$, which depends on the constants and not on the sample.
#
# <div class="exercise">
#
# **Exercise**
#
# The lemma's factor 2 cannot be lowered. Show this with fair signs $z_j$ and $f_j = z_j \sum_{i \ne j} z_i$.
#
# </div>

# %% tags=["hide-cell", "aside"]
signs = np.array(list(itertools.product((-1, 1), repeat=6)))
W = -(signs * (signs.sum(1, keepdims=True) - signs)).sum(1)
run.say(rf"""
    Here $g_j = 0$ and $\mathbb{{E}}_j f_j = 0$, so $W = -2\sum_{{i < j}} z_i z_j$ and $\mathbb{{E}}W^2 = 2m(m - 1)$. Leaving out the term
    of $z_i$ changes $f_j$ by 1, so each of the $m(m - 1)$ pairs has a mean square of 1. For six signs, a full count gives
    $\mathbb{{E}}W^2$ = {np.mean(W**2):g}.
""")

# %% [markdown] tags=["aside"]
# ### Theorems 2 and 2′: simpler forms, and one without $M_l$
#
# Here and below, $t = \log{\left(\frac{2}{\delta} \right)}$, and H1 and H2 are assumed.
#
# <div class="theorem" id="theorem-2">
#
# **Theorem 2**
#
# For every $m$, with probability at least $1 - \delta$,
#
# $$
# \Delta \le M_l \sqrt{\frac{t}{2 m}} + \frac{1}{m} \left(2 B + 2 M_\beta + 2 \sqrt{\frac{B \left(3 B + M_\beta\right)}{\delta}}\right).
# $$
#
# </div>
#
# **Idea.** As for Theorem 3, but the risk and the training loss are charged separately for each draw, and each training loss is charged the worst case.
#
# <div class="proof">
#
# **Proof**
#
# Let $g(z) = \mathbb{E}_S\, l(\mathcal{A}_S, z)$, with mean $\mu_g$. Let $S^{(j)}$ be $S$ with $z_j$ replaced by a
# fresh draw $z_j'$, and let $\mathbb{E}'$ average over that draw. Define
#
# $$
# Y_j = \mathbb{E}'\big[R(S^{(j)}) - l(\mathcal{A}_{S^{(j)}}, z_j)\big] - \big(\mu_g - g(z_j)\big),
# $$
#
# and let $\bar Y$ be their average.
#
# **1. The decomposition.** From $S$ to $S^{(j)}$, the risk moves by at most $2B/m$, and the loss at $z_j$ by at most
# $2M_\beta/m$. So
#
# $$
# \Delta \le \frac1m \sum_j \big(\mu_g - g(z_j)\big) + \bar Y + \frac{2B + 2M_\beta}{m}.
# $$
#
# **2. The independent part.** By Hoeffding's inequality, the first average exceeds $M_l\sqrt{t/(2m)}$ with probability
# at most $\delta/2$.
#
# **3. One term.** Let $\mathbb{E}_i$ average over $z_i$ alone. As $S^{(j)}$ is a sample that is independent of $z_j$,
# both $\mathbb{E}_j Y_j = 0$ and $\mathbb{E}[Y_j \mid z_j] = 0$. For $i \ne j$, removing $z_i$ from $S^{(j)}$ shows
# that $Y_j$ is within $(B + \beta(z_i, z_j))/m$ of a variable that ignores $z_i$. Among such variables,
# $\mathbb{E}_i Y_j$ is the nearest in mean square. Since $\mathbb{E}\beta(z_i, z_j) \le B$ and
# $\beta^2 \le M_\beta\beta$,
#
# $$
# \mathbb{E}(Y_j - \mathbb{E}_i Y_j)^2 \le v = \frac{B(3B + M_\beta)}{m^2}.
# $$
#
# **4. Their average.** The Efron–Stein inequality, given $z_j$, yields $\mathbb{E}Y_j^2 \le (m - 1)v$. For $i \ne j$,
#
# $$
# \mathbb{E}[Y_i Y_j] = \mathbb{E}\big[(Y_i - \mathbb{E}_j Y_i)(Y_j - \mathbb{E}_i Y_j)\big] \le v.
# $$
#
# The equality holds because each extra product has one factor that ignores $z_i$ (or $z_j$), and another whose mean
# over that draw is 0. The inequality is that of Cauchy and Schwarz. Adding all $m^2$ terms gives
# $\mathbb{E}\bar Y^2 \le 2v$.
#
# **5. The sum.** By Chebyshev's inequality, $\bar Y$ exceeds $2\sqrt{v/\delta}$ with probability at most $\delta/2$.
# Add the three parts. ∎
#
# </div>

# %% tags=["aside"]
check(finite_sample.THEOREM_2)

# %% [markdown] tags=["aside"]
# <div class="theorem" id="theorem-2-prime">
#
# **Theorem 2′**
#
# For every $m$, with probability at least $1 - \delta$,
#
# $$
# \Delta \le \left(M_l + \frac{2 M_\beta}{m}\right) \sqrt{\frac{t}{2 m}} + \frac{1}{m} \left(3 B + D + 2 \sqrt{\frac{B \left(3 B + M_\beta\right)}{\delta}}\right).
# $$
#
# Let $\mu_g$ and $s_g$ be the mean and the standard deviation of $g(z) = \mathbb{E}_S\, l(\mathcal{A}_S, z)$. Then
# also, with probability at least $1 - \delta$,
#
# $$
# \Delta \le \left(s_g + \frac{M_\beta}{m}\right) \sqrt{\frac{2 t}{m}} + \frac{\left(\mu_g + \frac{2 M_\beta}{m}\right) t}{3 m}
# + \frac{1}{m} \left(3 B + D + 2 \sqrt{\frac{B \left(3 B + M_\beta\right)}{\delta}}\right).
# $$
#
# </div>
#
# **Idea.** Step 1 of Theorem 2 charged every training loss the worst case. Charge each its own amount, and move those charges into
# the independent part.
#
# <div class="proof">
#
# **Proof**
#
# We follow the proof of Theorem 2. Put $u(z) = \beta(z, z) + \mathbb{E}_{z'}\beta(z', z)$. Then $0 \le u \le 2M_\beta$
# and $\mathbb{E}u \le D + B$. In step 1, averaged over the fresh draw, the loss at $z_j$ moves by at most $u(z_j)/m$.
# With $h = \mu_g - g + u/m$,
#
# $$
# \Delta \le \frac1m \sum_j h(z_j) + \bar Y + \frac{2B}{m}.
# $$
#
# The $h(z_j)$ are independent, with mean at most $(B + D)/m$. They lie in an interval of length $M_l + 2M_\beta/m$, and
# Hoeffding's inequality gives the first form. Their standard deviation is at most $s_g + M_\beta/m$, and they exceed
# their mean by at most $\mu_g + 2M_\beta/m$; Bernstein's inequality gives the second. Either spends $\delta/2$, and
# $\bar Y$ is bounded as before. ∎
#
# </div>
#
# With $\delta_1 = \delta_2$, Theorem 3 is never above the first form. The second form has no $M_l$, which helps if large losses are rare. But
# $\mu_g$ and $s_g$ belong to the population, and estimates in their place certify nothing. So `compare` uses the first form.

# %% tags=["aside"]
check(finite_sample.THEOREM_2_PRIME)

# %% [markdown] tags=["aside"]
# ### Theorem 4: for a tiny chance of failure
#
# The last term of Theorem 3 grows like $1/\sqrt\delta$. It can be made to grow like a logarithm, at the price of larger constants.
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
# \tilde U_{I, J} = \sum_{j \in I} \big[ F_j(z_j, z_J) - F_j(z_j', z_J)
# - F_j(z_j, z_J') + F_j(z_j', z_J') \big].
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

# %% tags=["aside"]
check(sharpness.HIGHER_MOMENTS)

# %% [markdown] tags=["aside"]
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
# \Delta \le \left(M_l + \frac{2 M_\beta}{m}\right) \sqrt{\frac{\log{\left(\frac{1}{\delta_1} \right)}}{2 m}} + \frac{3 B + D}{m}
# + \frac{1}{m \delta_2^{\frac{1}{p}}} \cdot 4 \left(p - 1\right) \lceil\log_2m\rceil \sqrt{Q^{2} + \frac{\left(p - 2\right) M_\beta^{2}}{m - 1}}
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

# %% tags=["aside"]
check(sharpness.THEOREM_4)

# %% [markdown] tags=["aside"]
# To see the rate, let $t = \log(2/\delta)$ be at least 2. Take $\delta_1 = \delta_2$ and $p = t$, so that
# $1/\delta_2^{1/p} = e$. As $Q \le \sqrt{BM_\beta}$, the bound is at most a constant times
#
# $$
# M_l\sqrt{\frac tm} + \frac Dm + \frac{t \log m}{m}\Big(\sqrt{BM_\beta} + M_\beta\sqrt{\frac tm}\Big).
# $$
#
# With $B = M_\beta$ and $t \le m$, this is the rate of [Bousquet et al. (2020)](../book/bibliography.md#bousquet2020sharper). Local elasticity puts
# $\sqrt{BM_\beta} + M_\beta\sqrt{t/m}$ in the place of their $M_\beta$, and leaves a term $D/m$.

# %% [markdown]
# ## What elasticity buys
#
# The classical assumption is [uniform stability](../book/glossary.md#uniform-stability), which knows only $M_\beta$. Here is its bound, due to
# [Bousquet and Elisseeff (2002)](../book/bibliography.md#bousquet2002stability).
#
# <div class="theorem" id="theorem-uniform">
#
# **Theorem (Bousquet and Elisseeff)**
#
# With probability at least $1 - \delta$,
#
# $$
# \Delta \le \frac{2 M_\beta}{m} + \left(4 M_\beta + M_l\right) \sqrt{\frac{\log{\left(\frac{1}{\delta} \right)}}{2 m}}.
# $$
#
# </div>

# %% [markdown] tags=["aside"]
# ### Its proof
#
# <div class="proof">
#
# **Proof**
#
# Replace one point, passing through the sample without it. Then $mR$ moves by at most $2M_\beta$, the other $m - 1$
# losses by at most $2M_\beta/m$ each, and the replaced loss by at most $M_l$. So $m\Delta$ moves by at most
# $4M_\beta + M_l$, and McDiarmid's inequality gives the second term. The [expected gap](main_theorem.ipynb#lemma-mean) is at
# most $2M_\beta/m$. ∎
#
# </div>
#
# To check a final bound, we compare it with the best bound there is: the exact $(1 - \delta)$-quantile of the gap. We
# check the baseline and Theorems 1, 2 and 2′ on two problems on a bit $z$, with the loss $(1 - a)z + a(z - \bar z)^2$ for $a = 1/500$ and $a = 1$, where $\bar z$
# is the sum of the sample divided by $m$. The term $M_l\sqrt{t/(2m)}$, which we call Hoeffding's term, would pass alone on these two.
# So those bounds, and Theorems 3 and 4, are checked on five more problems, three of which it fails. [The chapter on sharpness](sharpness.ipynb) says which terms they need.

# %% tags=["aside"]
check(finite_sample.UNIFORM_STABILITY)

# %% [markdown]
# Theorem 3 can be better for two reasons, and only one of them is elasticity. It divides $M_\beta$ by $m$ and not by $\sqrt m$, and it uses averages. So for a fair comparison we
# also evaluate Theorem 3 *from the worst case alone*, with $B = D = M_\beta$. Take a loss of at most 1, a worst case of 100, and averages of 3.

# %%
given = {"m": 10_000, "delta": 0.05, "M_l": 1, "M_beta": 100}
elastic = compare(**given, B=3, D=3)
worst_case = compare(**given, B=100, D=100)

# %% tags=["remove-input"]
run.say(f"""
    The classical bound is {worst_case["uniform_stability"].value:.2g}. That is [vacuous](../book/glossary.md#vacuous), since no gap can pass 1. Theorem 3 gives
    {worst_case["theorem_3"].value:.2g} from the worst case alone, and **{elastic["theorem_3"].value:.2g} with elasticity**.
""")

# %% [markdown]
# The figure draws the bounds against $m$, for the same $M_l$ and $M_\beta$, with $D = B$. The distance between the two lines of Theorem 3 is what elasticity buys.
# Move the first slider to change the averages, and the second to ask for more certainty.

# %% tags=["hide-input"]
run.slider(
    "bounds_against_m",
    bounds_against_m(given["M_l"], given["M_beta"]),
    alt="Six bounds against the sample size on logarithmic axes, with a slider for the ratio of average to worst case, and one for δ.",
    caption="""The lowest solid line is the best guarantee at that size. The paper's formula, with $\\eta = B$, is dashed, since its conditions
        may fail. [Theorem 1](tail_bound.ipynb) is a step in the repair of its proof.""",
)

# %% [markdown]
# At the starting setting, the gain counts most at moderate sizes<!-- gain_peaks_inside -->. With the least data the two lines are far apart, but every bound is vacuous<!-- all_start_vacuous -->. With a great deal the luck of the draw is all that is left. For a tiny $\delta$,
# Theorems 1 and 4 can beat Theorem 3<!-- others_win_at_a_tiny_delta -->. For large $m$, even the paper's own bound needs no elasticity:
#
# <div class="corollary" id="corollary-uniform">
#
# **Corollary (uniform stability suffices)**
#
# Fix $M_l$, $M_\beta$, $\delta$ and $\eta > 0$. For all large $m$, Theorem 3.1's bound holds for every algorithm that meets H1, and H2
# with the constant $\beta = M_\beta$. It does so with any $B \ge 0$ in its formula.
#
# </div>

# %% [markdown] tags=["aside"]
# ### Its proof
#
# <div class="proof">
#
# **Proof**
#
# Take $B = M_\beta$ in [Theorem 2](#theorem-2). Its first term is at most a quarter of Theorem 3.1's term in $M_l$. Its second is of order $1/m$, so
# it ends up below Theorem 3.1's term in $\eta$, which is of order $1/\sqrt m$. ∎
#
# </div>

# %% tags=["aside"]
check(finite_sample.UNIFORM_SUFFICES)

# %% [markdown]
# So *if $M_\beta$ stays fixed as $m$ grows*, elasticity improves the constants and not the rate. In real training, $M_\beta$ [can grow with $m$](scaling.ipynb), and then the rate can
# improve too. If $M_\beta$ grows like $m^a$ and $B$ like $m^b$, the last term of Theorem 3 falls like $m^{(a + b)/2 - 1}$ with elasticity, and like $m^{a - 1}$ without it.
#
# ## Why reruns cannot certify
#
# The theorems need a $\beta$ that holds for *every* sample. [Reruns](../book/glossary.md#rerun) measure it on the one sample that we have. Here is an algorithm for which the difference is everything.
# Each example has 1,000 features and a label, and all of them are independent coin flips. The algorithm picks the feature that matches the most training labels, and predicts with it.


# %%
def best_feature(x, y, keep, seed):
    mistakes = (x[keep] != y[keep, None]).sum(0)
    best = mistakes.argmin()
    return lambda new: torch.eye(2)[new[:, best].long()]


# %% [markdown]
# There is nothing to learn, so its true error rate is exactly 1/2. Its training error is lower, by luck. Now suppose that the winning feature leads by two mistakes or more.
# Then removing one example cannot change the winner. We draw samples of 200 until that happens, and rerun without each example. `rerun` warns if no loss
# changes, since that is usually a mistake in the code. Here it is the truth.

# %%
draws = torch.Generator().manual_seed(0)


def coins(count):
    flips = torch.randint(2, (count, 1001), generator=draws)
    return flips[:, 1:].float(), flips[:, 0]


while True:
    x, y = coins(200)
    winner, runner_up = (x != y[:, None]).sum(0).sort().values[:2]
    if runner_up - winner >= 2:
        break

s = lesutil.rerun(best_feature, (x, y), coins(200), loss="zero_one")
measured = s.constants()
promised = compare(m=200, delta=0.05, M_l=1, **measured)["theorem_3"].value
true_gap = 1 / 2 - float(winner) / 200
assert measured.M_beta == 0 and true_gap > promised

# %% tags=["remove-input"]
run.say(rf"""
    The reruns find $M_\beta$ = {measured.M_beta:g}, $B$ = {measured.B:g} and $D$ = {measured.D:g}: a perfectly stable algorithm. With those constants, Theorem 3 promises a gap
    of at most {promised:.3f}. The true gap is **{true_gap:.3f}**.
""")

# %% [markdown]
# This is not the 5% of failures that the theorem allows. Counting only leads of two or more, the binomial law gives a lower limit on the chance:

# %%
refute(counterexamples.measured_constants(m=200, features=1000))

# %% [markdown]
# The theorem is not at fault. On other samples two features tie, one removal changes the winner, and the true $M_\beta$ is as large as it can be. Our sample could not show that.
# With limited data, no test that only runs the algorithm escapes this problem [(Kim and Barber, 2023)](../book/bibliography.md#kim2023black). Tests of an algorithm's risk meet a similar limit
# [(Luo and Barber, 2024)](../book/bibliography.md#luo2024limits). A [certificate](../book/glossary.md#certificate) needs constants that are *proved*, as they can be for [a linear classifier](certified.ipynb).
#
# ## Exercises
#
# **1.** For its two-layer network, the paper prints $M_l \approx 121$, $M_\beta \approx 3465$ and $B = 22.91$. Is $m$ = 10,000 "large enough" for its theorem?

# %% tags=["hide-cell"]
printed = compare(m=10_000, delta=0.05, **paper.TWO_LAYER)
run.say(rf"""
    No. With $\eta = B$, its conditions hold from $m$ = {size_text(printed["theorem_3_1"].smallest_m)}. Its formula is right much sooner, since
    [Theorem 1](tail_bound.ipynb) implies it from $m$ = {size_text(printed["theorem_3_1_recovered"].smallest_m)}. The table takes $D = M_\beta$.
""")
run.table("printed_bounds", bound_rows(printed))

# %% [markdown]
# **2.** Do the same with our influence estimates, from the recorded run of [the next chapter](two_layer.ipynb). Like the paper, take $M_\beta$ over test points only.
# (That chapter's bounds also count a point's effect on itself, so most of them are larger.)

# %% tags=["hide-cell"]
record = run.committed("two_layer")
constants = {name: record.metrics[name] for name in ("M_l", "M_beta", "B", "D")}
bounds = compare(m=record.parameters["m"], delta=0.05, **constants)
for name, value in constants.items():
    run.metric(name, value)
for name, bound in bounds.items():
    run.metric(name, bound.value)
run.table("two_layer_bounds", bound_rows(bounds), source=record)

# %% [markdown]
# **3.** May we compute all the bounds at level $\delta$, and report the smallest?
#
# <details><summary>Solution</summary>
#
# Yes, if the constants do not depend on the sample. Which bound is smallest is then fixed before the sample is drawn,
# and only that one is used. If the choice depended on the sample, it would need a union bound.
#
# </details>
#
# ## So, when is it useful?
#
# **When the loss has a low ceiling, and the averages are small beside $m$.** Elasticity adds most when $M_\beta/m$ is too large for a bound from the worst case alone. With
# measured constants the result is an estimate, and not a guarantee. [The next chapter](two_layer.ipynb) makes that estimate for the paper's own network.

# %% tags=["remove-input"]
run.finish()
