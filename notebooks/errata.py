# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Errata
#
# Which steps of Appendix A do not hold as printed? Three are false, and a fourth is false as our copy prints it. Of these, only the first needs a new argument, and **the main theorem stands**.
# The results and the ideas are those of [Deng et al. (2021)](../book/bibliography.md#deng2021toward); this page is meant to save their next reader some time.
#
# | Where | Finding | Verdict | What survives |
# |---|---|---|---|
# | <a href="#erratum-1">1. Proof of Lemma A.1</a> | the bound on the expected gap can fail | **false** step | the lemma and Theorem 3.1, by another proof |
# | <a href="#erratum-2">2. Proof of Theorem A.1, which restates Theorem 3.1</a> | a coefficient is too small | **false** step | the theorem, and its conditions |
# | <a href="#erratum-3">3. Proof of Lemma A.1</a> | the threshold $c$ is not updated | gap | the lemma |
# | <a href="#erratum-4">4. Corollary A.1</a> | it needs more than Lemma A.3 states | gap | both statements |
# | <a href="#erratum-5">5. Proof of Lemma A.4</a> | the formula for $C$ can be too small | **false** step | the lemma, with another $C$ |
# | <a href="#erratum-6">6. Lemma A.4</a> | it needs a bounded space | gap in the hypotheses | the lemma and Corollary A.1, on such a space |
# | <a href="#erratum-7">7. Proposition A.3</a> | the best $t_0$ may not be allowed | gap | the proposition |
# | <a href="#erratum-8">8. Proposition A.2</a> | it mixes the loss with the penalised loss | **false** as our copy prints it | the proposition with one loss throughout, or at twice the bound |
#
# We worked from a text converted from PDF. Apart from item 8, we leave out anything that may be a slip of the conversion,
# such as an index or a lost symbol. The main text was not at hand, and may state hypotheses that the appendix does not
# repeat. Formulas are in the notation of [the definitions](definitions.ipynb).
#
# Each counterexample is computed, and stops with an error unless the actual value is above the supposed limit.

# %% tags=["hide-input"]
import lesutil.passive_threads

from lesutil.chapters import paper
from lesutil.chapters.proofs.display import refute
from lesutil.notebook import Profile, start
from lesutil.theory.checks import counterexamples

# %% tags=["parameters", "remove-input"]
profile: Profile = "quick"  # quick or paper; they are the same here

# %% tags=["remove-input"]
run = start("errata", globals())

# %% [markdown]
# <span id="erratum-1"></span>
#
# ## 1. The expected gap
#
# **Printed.** $\mathbb{E}\Delta \le 2B/m$, in the last display of the proof of Lemma A.1.
#
# **Why it fails.** The step compares the loss at a point $z'$ before and after $z'$ takes the place of $z_j$. Removing
# $z_j$ costs $\beta(z_j, z')/m$, whose mean is at most $B/m$. Adding $z'$ costs $\beta(z', z')/m$, and an average over independent pairs does not control that.
# [The main theorem's chapter](main_theorem.ipynb) has a counterexample, which [Coq has checked](formal.ipynb) too.
#
# **Repair.** The [expected gap](main_theorem.ipynb#lemma-mean) is at most $\frac{B + D}{m}$. [Lemma A.1](tail_bound.ipynb#lemma-a1) then needs another proof. In Lemma 4.1 and the three propositions
# on SGD, $\beta$ is a product of a function of each point. There $D \le B$, and the printed step is right.

# %% [markdown] tags=["aside"]
# ### A counterexample with one $\beta$ for every sample size
#
# The memoriser keeps the divisor $m$ when a point is removed. The failure does not depend on this. On 100 equally likely cells, take
# the loss $1 - \min(N_z/n, 1/10)$ for a sample of any size $n$, where $N_z$ counts the copies of $z$. One $\beta$ serves for every size: 1 on the diagonal
# and $1/10$ off it.

# %% tags=["aside"]
refute(*(counterexamples.expected_gap_at_every_size(m) for m in (3, 10, 300)))

# %% [markdown]
# <span id="erratum-2"></span>
#
# ## 2. A coefficient in the proof of Theorem A.1
#
# **Printed.** A condition is introduced as sufficient for that of Lemma A.1. Its term in $t/m$ has the coefficient $2M^2/\tilde M^2$.
#
# **Why it fails.** Substituting $\varepsilon$ gives the coefficient $4M^2/\tilde M^2 - 1$. That is larger whenever
# $\tilde M < \sqrt2\,M$, which is the case of interest.
#
# **Repair.** Use the coefficient $4M^2/\tilde M^2$. The three final conditions of [Theorem 3.1](main_theorem.ipynb#theorem-a1) are still enough.

# %% [markdown] tags=["aside"]
# ### The counterexample
#
# With $M_\beta = \eta = 10$, $B = M_l = C' = 1$ and $\delta = 0.05$, the printed condition holds at
# $m = 26{,}800$, and [the lemma's](tail_bound.ipynb#lemma-a1) does not:

# %% tags=["aside"]
refute(counterexamples.sufficient_condition())

# %% [markdown]
# <span id="erratum-3"></span>
#
# ## 3. The threshold $c$
#
# **Printed.** $c = \tilde M/M'$, with $M' = 2M_\beta + 2\eta + M_l$. The proof of Lemma A.1 reuses this with new values of $M$ and $\tilde M$, but gives none for $M'$.
#
# **Why it fails.** Merging two terms of Lemma A.6 needs $Mc \le \tilde M$, and the new $M$ can exceed the old $M'$.
#
# **Repair.** Read $M'$ as $M + 2\eta$, for either $M$. This may well be what was meant, and it gives [concentration about the mean](tail_bound.ipynb#lemma-concentration). The constant $C'$ also
# depends on $\eta$, $B$, $M_\beta$, $M_l$ and the radius of $\mathcal{Z}$.

# %% [markdown] tags=["aside"]
# ### The counterexample
#
# With the constants of Appendix B and $\eta = 1$:

# %% tags=["aside"]
refute(counterexamples.stale_threshold(**paper.TWO_LAYER))

# %% [markdown]
# <span id="erratum-4"></span>
#
# ## 4. Corollary A.1 and Lemma A.3
#
# **Printed.** The first term is $\exp(2m\xi^2M^2c^2)$ in the lemma, but $\exp(m\xi^2M^2c^2/2)$ in the corollary.
#
# **Why it fails.** The corollary's term is the smaller, so it does not follow from the lemma as stated.
#
# **Repair.** The paper's proof of the lemma already gives the smaller term. We state [Lemma A.3](martingale.ipynb#lemma-a3)
# that way, and for all $m$ terms of the sum, as Lemma A.6 needs.

# %% [markdown] tags=["aside"]
# ### The counterexample
#
# It refutes the inference, and not the corollary. Take $m = \xi = M = 1$ and $c = 1/2$, with no bad event.
# The lemma's bound is above the corollary's.

# %% tags=["aside"]
refute(counterexamples.corollary_from_lemma())

# %% [markdown]
# <span id="erratum-5"></span>
#
# ## 5. The prefactor in Lemma A.4
#
# **Printed.** $C = \exp(\tilde C d \log(L_\beta d/\eta))$, for a universal constant $\tilde C$.
#
# **Why it fails.** This is shorthand for the size of a net. It tends to 0 with $L_\beta$, though a net has at least one
# point, and it leaves out the size of $\mathcal{Z}$.
#
# **Repair.** $C = 2 \left(1 + \frac{12 L_\beta \rho}{\eta}\right)^{d}$. [Lemma A.4](deviation.ipynb#lemma-a4) claims only that some $C$ exists.

# %% [markdown] tags=["aside"]
# ### The counterexample
#
# Let $z$ be a fair bit and $\beta(x, z) = z$, so that every $L_\beta > 0$ is valid. Take $m = 10$
# and $\eta = 0.4$. Whatever $\tilde C > 0$ is, a small $L_\beta$ puts the bound below the true probability. The repaired limit also has our exponent, with 18 in
# place of the paper's 32. For $\tilde C = 1$ and $L_\beta = 10^{-4}$:

# %% tags=["aside"]
refute(counterexamples.small_prefactor())

# %% [markdown]
# <span id="erratum-6"></span>
#
# ## 6. Lemma A.4 needs a bounded space
#
# **Printed.** The appendix does not say that $\mathcal{Z}$ is bounded. The main text may do so, and then this is only a
# reminder.
#
# **Why it fails.** An unbounded space has no finite net, and the bad event can be certain.
#
# **Repair.** Assume that $\mathcal{Z}$ is bounded, as H3 does. Lemma A.1 and Theorem 3.1 hold without it.

# %% [markdown] tags=["aside"]
# ### The counterexample
#
# Let $\mathcal{Z} = [0, \infty)$, with data uniform on $[0, 1]$. List as $U_1, U_2, \dots$ all
# finite unions of rational intervals of total length at most $1/10$. Put $\beta(n, z) = \mathbf{1}\{z \in U_n\}$ and
# $\beta(0, z) = 0$, and interpolate linearly in the first argument. Then $L_\beta = M_\beta = 1$. But some $U_n$ covers
# any given sample, so the deviation there is at least $(m - 1)/m - 1/10$. For $\eta = 1/2$ and $m \ge 5$, the bad event
# is certain. The cell builds such a cover:

# %% tags=["aside"]
refute(counterexamples.unbounded_space())

# %% [markdown]
# <span id="erratum-7"></span>
#
# ## 7. The choice of $t_0$ in Proposition A.3
#
# This item and the next use the notation of [the chapter on SGD](sgd.ipynb). There $q = \alpha c_0$ and $A = c_0(L + L_i)L(z)$.
#
# **Printed.** The bound is what one gets at the best *real* $t_0$, but the proof allows only $t_0 \in \{1, \dots, T\}$.
#
# **Why it fails.** Each such $t_0$ costs at least $1/m$. When $L(z)$ is small, which is the case of interest, the
# stated bound can be below that.
#
# **Repair.** Allow $t_0 = 0$, and compare the sum with an integral. Then [Proposition A.3](sgd.ipynb#proposition-a3) holds for all values. Its hypothesis "convex" can be
# deleted: it is never used, and a bounded convex function on $\mathbb{R}^d$ is constant.

# %% [markdown] tags=["aside"]
# ### The counterexample
#
# It refutes the route, and not the bound. Take $q = 1$, $T = m = 100$ and $A = 10^{-4}$.

# %% tags=["aside"]
refute(counterexamples.integer_time())

# %% [markdown]
# <span id="erratum-8"></span>
#
# ## 8. Proposition A.2, read literally
#
# Our copy of the statement has $l$ in some places and the penalised $\tilde l = l + \frac\mu2\|\theta\|^2$ in others. A
# tilde is easily lost in conversion, so **this may be a fault of our copy and not of the paper**.
#
# **Printed.** The steps follow $\nabla l$, the constants $\mu$ and $L(z)$ are those of $l$, and
#
# $$
# \mathbb{E}|\tilde l(\theta_T, z) - \tilde l(\theta_T', z)| \le \frac{(L + L_i) L(z)}{m\mu}.
# $$
#
# **Why it fails.** The proof bounds the distance between the runs, and multiplies by $L(z)$. But on a ball of radius $r$ about 0, the
# Lipschitz constant of $\tilde l$ can be $L(z) + \mu r$.
#
# **Repair.** Put $L(z) + \mu r$ for $L(z)$. That costs at most a factor of 2: the gradients of a $\mu$-strongly convex loss at the
# ends of a diameter differ by at least $2\mu r$, so $L(z) \ge \mu r$. [Proposition A.2](sgd.ipynb#proposition-a2) holds as printed if one loss is meant throughout, and the expectation
# is over the coupled runs of its proof. If the steps follow $\nabla\tilde l$ instead, the limit $\gamma \le 1/\alpha$ is not always enough, but
# $\gamma \le 1/(\alpha + \mu)$ is. [The chapter on SGD](sgd.ipynb) has an example of that failure, and one for the coupling. We do not know whether
# the literal reading holds with the absolute value outside the expectation.

# %% [markdown] tags=["aside"]
# ### The counterexample
#
# Take $\Theta = [-1, 1]$ and $l(\theta, z) = (\theta - z)^2/2$. Then $\mu = \alpha = r = 1$ and
# $L(z) = 1 + |z|$. Let $c = 0.9$, $a = 20$ and $\mathcal{Z} = \{0, c, c - a, c + a\}$. The removed point is $c$. Half of the others are
# $c + a$, and half $c - a$. Start at $\theta_0 = c$, and take $T = 4 \cdot 10^6$ steps of size $\gamma = 10^{-6}$, with
# $m = 10^9 + 1$. Test at $z = 0$, where $\tilde l = \theta^2$. For the [coupled runs](sgd.ipynb#lemma-coupling):
#
# 1. Until it is projected, the second run has $\theta_s' - c = \gamma a \sum_{k \le s} (1 - \gamma)^{s - k}\varepsilon_k$, with fair
#    signs $\varepsilon_k$. By Hoeffding's inequality and a union over $s$, it leaves $c \pm 0.09$ with probability at most
#    $p_0 = 2T\exp\big(-0.09^2(2 - \gamma)/(2\gamma a^2)\big)$.
# 2. Consider the event that the first run draws the removed point at step $s$ and at no other. These $T$ events are disjoint and
#    independent of the second run. Each has a probability of at least $(1 - T/m)/m$.
# 3. On such an event, if the second run stays in its band, both runs stay in $[0.8, 1]$. They end $\gamma a(1 - \gamma)^{T - s}$
#    apart, and their losses differ by at least 1.6 times that.
# 4. Add over $s$. Then $m$ times the mean change is at least $1.6\,a(1 - e^{-\gamma T})(1 - T/m)(1 - p_0)$.
#
# The cell evaluates this lower limit exactly, and sets it against $m$ times each bound:

# %% tags=["aside"]
refute(counterexamples.proposition_a2_as_printed())

# %% [markdown]
# ## Steps that look doubtful, and are right
#
# | Step | Why it is right |
# |---|---|
# | The 32 in Lemma A.4 | It is not derived. From $\lvert\beta\rvert \le M_\beta$ alone the argument gives 72, but $\beta \ge 0$ gives 18, which implies 32. |
# | $1 + \xi M$ in place of $\max(1, \xi M)$ | This makes the condition stronger. |
# | A different good event for each $k$ | Each part is still a martingale difference. Its sum need not telescope. |
# | Two values each for $M$ and $\tilde M$ | They belong to two functions; see [the split](martingale.ipynb#lemma-split). |
# | The divisor $m$ in Lemma 4.1 | It is a convention; [the other one](kernels.ipynb#corollary-retrained) needs another constant. |
#
# ## Exercise
#
# An influence estimate has the form $\beta(x, z) = |g(x)^\top H^{-1} g(z)|$. If $H$ is positive definite, where
# is $\beta$ largest?
#
# <details><summary>Solution</summary>
#
# On the diagonal: by the Cauchy–Schwarz inequality, $\beta(x, z)^2 \le \beta(x, x)\,\beta(z, z)$. In many dimensions
# most pairs of gradients are nearly orthogonal, so $D$ can be far above $B$.
#
# </details>

# %% tags=["remove-input"]
run.finish()
