# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Stochastic gradient descent: Propositions A.1 to A.3
#
# Does SGD have a [sensitivity](../book/glossary.md#sensitivity) $\beta$ that holds for every sample? It has no minimiser to reason about. Instead we run it twice, with and without $z_i$, on the same random draws, and
# follow the distance between the two runs. The method is that of [Hardt et al. (2016)](../book/bibliography.md#hardt2016train). [Deng et al. (2021)](../book/bibliography.md#deng2021toward)
# adapt it to removing a point, and keep track of each point's own Lipschitz constant.

# %% tags=["hide-input"]
import lesutil.passive_threads

import numpy as np

import lesutil
from lesutil.chapters.proofs import figures, reruns
from lesutil.chapters.proofs.display import check, refute
from lesutil.notebook import Profile, start
from lesutil.theory.checks import counterexamples, sgd
from lesutil.theory.problems import coupled_runs

# %% tags=["parameters", "remove-input"]
profile: Profile = "quick"  # quick or paper; they are the same here

# %% tags=["remove-input"]
run = start("sgd", globals())

# %% [markdown]
# ## The setting
#
# Let $m \ge 2$. From a fixed $\theta_0$ in a closed convex set $\Theta \subseteq \mathbb{R}^d$, step $s = 1, \dots, T$
# draws an index $j_s$ uniformly, with replacement, and sets
#
# $$
# \theta_s = \Pi\big(\theta_{s-1} - \gamma_s \nabla l(\theta_{s-1}, z_{j_s})\big).
# $$
#
# The step sizes $\gamma_s > 0$ are fixed in advance. $\Pi$ projects on $\Theta$; if $\Theta = \mathbb{R}^d$, it does
# nothing. A projection never increases a distance, so the proofs can ignore it. The run on $S^{-i}$ is $\theta_s'$,
# from the same start.
#
# Each loss is defined on $\mathbb{R}^d$ and is **$\alpha$-smooth**: its gradient is $\alpha$-Lipschitz. On $\Theta$
# that gradient has norm at most $L(z)$. We write $L_i = L(z_i)$ and $L = \sup_z L(z) < \infty$. Every result of
# this chapter assumes this setting.
#
# <div class="note">
#
# **Note**
#
# These results concern the loss *averaged over the algorithm's draws*. A generalisation bound built on them speaks of
# that average, not of a single run. It also needs a bounded loss, which for a convex loss usually calls for a bounded $\Theta$.
#
# </div>
#
# ## The coupling
#
# <div class="lemma" id="lemma-coupling">
#
# **Lemma (the coupling)**
#
# Let the second run use $j_s' = j_s$ when $j_s \ne i$, and otherwise a fresh uniform index other than $i$. Then it is
# SGD on $S^{-i}$. With $u_s = \|\theta_s - \theta_s'\|$,
#
# $$
# |\mathbb{E}\, l(\theta_T, z) - \mathbb{E}\, l(\theta_T', z)|
# \le \mathbb{E} |l(\theta_T, z) - l(\theta_T', z)|
# \le L(z)\, \mathbb{E} u_T.
# $$
#
# On a step with $j_s = i$, we have $u_s \le u_{s-1} + \gamma_s(L + L_i)$.
#
# </div>
#
# **Idea.** The left side depends only on the law of each run, so we are free to make the runs agree as often as
# possible.
#
# <div class="proof">
#
# **Proof**
#
# An index $j \ne i$ is taken either at once or on the second draw, with probability
# $\frac1m + \frac1m \cdot \frac1{m-1} = \frac1{m-1}$, independently at each step. The display is the triangle
# inequality, followed by the Lipschitz property. When $j_s = i$, the first run moves by at most $\gamma_s L_i$, and the
# second by at most $\gamma_s L$. ∎
#
# </div>

# %%
check(sgd.COUPLING)

# %% [markdown]
# ## Proposition A.1: convex losses
#
# <div class="proposition" id="proposition-a1">
#
# **Proposition A.1**
#
# Let each loss be convex, and $\gamma_s \le 2/\alpha$. With $\Gamma = \sum_{s \le T} \gamma_s$,
#
# $$
# |\mathbb{E}\, l(\theta_T, z) - \mathbb{E}\, l(\theta_T', z)| \le \frac{\left(L + L_i\right) L(z)}{m} \Gamma.
# $$
#
# </div>
#
# **Idea.** A shared step never pulls the runs apart, and only one step in $m$ is not shared.
#
# <div class="proof">
#
# **Proof**
#
# On a shared step, let $u$ be the difference of the two iterates, and $g$ that of their gradients. By co-coercivity,
# $\|g\|^2 \le \alpha\langle g, u\rangle$. So
#
# $$
# \|u - \gamma_s g\|^2 \le \|u\|^2 - \gamma_s(2 - \gamma_s\alpha)\langle g, u\rangle \le \|u\|^2.
# $$
#
# The other kind of step has probability $1/m$, whatever happened before. By [the coupling](#lemma-coupling),
# $\mathbb{E}u_s \le \mathbb{E}u_{s-1} + \gamma_s(L + L_i)/m$. Sum from $u_0 = 0$, and multiply by $L(z)$. ∎
#
# </div>

# %%
check(sgd.PROPOSITION_A1)

# %% [markdown]
# ## Proposition A.2: strongly convex losses
#
# The appendix introduces a penalised loss $\tilde l = l + \frac\mu2\|\theta\|^2$, on the ball $\Theta$ of radius $r$
# about 0. Our copy of the text does not settle where $l$ is meant and where $\tilde l$, so we prove two readings.
# Reading (a) is the printed statement with one loss throughout. Reading (b) keeps the two apart, and differs from the
# printed one in its step size and, for $\tilde l$, in its constant. Read literally, with steps along $\nabla l$ and a
# change in $\tilde l$, the printed bound is false; [the errata](errata.ipynb) have a strongly convex counterexample.
#
# <div class="proposition" id="proposition-a2">
#
# **Proposition A.2**
#
# Take a constant step size $\gamma$, and either
#
# - **(a)** each $l$ is $\mu$-strongly convex, steps follow $\nabla l$, and $\gamma \le 1/\alpha$; or
# - **(b)** each $l$ is convex, steps follow $\nabla\tilde l$, and $\gamma \le 1/(\alpha + \mu)$.
#
# Then, for the coupled runs and every $T$,
#
# $$
# \mathbb{E} |l(\theta_T, z) - l(\theta_T', z)| \le \frac{\left(L + L_i\right) L(z)}{m \mu}.
# $$
#
# In case (b), on that ball, the penalised loss obeys
#
# $$
# \mathbb{E} |\tilde l(\theta_T, z) - \tilde l(\theta_T', z)| \le \frac{\left(L + L_i\right) \left(L(z) + \mu r\right)}{m \mu}.
# $$
#
# </div>
#
# **Idea.** Now each step shrinks the distance, so old differences fade, and the bound does not grow with $T$.
#
# <div class="proof">
#
# **Proof**
#
# In case (a), $l - \frac\mu2\|\theta\|^2$ is convex and $(\alpha - \mu)$-smooth. Let $g$ be the difference of its
# gradients at two points that differ by $u$. A step on one example turns $u$ into $(1 - \gamma\mu)u - \gamma g$. By
# co-coercivity,
#
# $$
# \|(1 - \gamma\mu)u - \gamma g\|^2
# \le (1 - \gamma\mu)^2\|u\|^2 - \gamma(2 - \gamma\mu - \gamma\alpha)\langle g, u\rangle
# \le (1 - \gamma\mu)^2\|u\|^2,
# $$
#
# since $\gamma\mu \le \gamma\alpha \le 1$. In case (b) the same holds for $\tilde l$, which is $\mu$-strongly convex
# and $(\alpha + \mu)$-smooth.
#
# On a step with $j_s = i$, first let both runs use $z_{j_s'}$, which contracts. Then correct the first run by $\gamma$
# times the difference of two gradients at the same point. Any penalty cancels from that difference, so the correction
# is at most $\gamma(L + L_i)$. Hence
#
# $$
# \mathbb{E}u_s \le (1 - \gamma\mu)\, \mathbb{E}u_{s-1} + \frac{\gamma(L + L_i)}{m}.
# $$
#
# The fixed point of this recursion is $(L + L_i)/(m\mu)$, and by induction $\mathbb{E}u_s$ never exceeds it. Multiply
# by the Lipschitz constant on the ball: $L(z)$ for $l$, and $L(z) + \mu r$ for $\tilde l$. ∎
#
# </div>

# %%
check(sgd.PROPOSITION_A2)

# %% [markdown] tags=["aside"]
# ### Three conditions that cannot be dropped
#
# First, the term $\mu r$ cannot be dropped in case (b). Take $l = -z\theta$, $\mu = r = 1$, eight
# steps of size $1/2$ from 0, and the data $(0, 1, 1, 1)$. Remove the 0, and test at $z = 0$, where $L(z) = 0$:

# %% tags=["aside"]
refute(counterexamples.penalised_loss())

# %% [markdown] tags=["aside"]
# Second, the paper's limit $\gamma \le 1/\alpha$ must refer to the loss that the steps follow, which is why (b) has
# $\alpha + \mu$. Take $l = (\theta - z)^2/2$ and $\mu = r = \gamma = 1$, so that $\gamma = 1/\alpha$. A step along
# $\nabla\tilde l$ sends $\theta$ to $z - \theta$, and nothing fades. Train for 50 steps from 0, on one 1 and 49 zeros.
# Remove the 1, and test at $z = 0$:

# %% tags=["aside"]
refute(counterexamples.long_penalised_step())

# %% [markdown] tags=["aside"]
# Third, with the absolute value *inside* the expectation, the runs must be coupled. Take $l = (\theta - z)^2/2$ on
# $[-1, 1]$, $\gamma = 1$, and 1,000 points, half 0 and half 1. Each run ends on the last point that it drew, so
# independent runs often end far apart. At $z = 0$:

# %% tags=["aside"]
refute(counterexamples.independent_runs())

# %% [markdown]
# ## Proposition A.3: non-convex losses
#
# <div class="proposition" id="proposition-a3">
#
# **Proposition A.3**
#
# Let each loss lie in $[0, 1]$, with $\alpha > 0$, and let $\gamma_s \le c_0/s$.
# Put $q = \alpha c_0$ and $A = c_0 \left(L + L_i\right) L(z)$.
# Then
#
# $$
# |\mathbb{E}\, l(\theta_T, z) - \mathbb{E}\, l(\theta_T', z)| \le \frac{1 + \frac{1}{q}}{m - 1} A^{\frac{1}{q + 1}} T^{\frac{q}{q + 1}}.
# $$
#
# </div>
#
# **Idea.** A shared step can now stretch the distance. But the runs are identical until $z_i$ is first drawn, and by
# then the steps are probably small.
#
# <div class="proof">
#
# **Proof**
#
# If $A = 0$, the loss at $z$ is constant, so let $A > 0$. Fix a whole number $t_0$ from 0 to $T$. With probability at
# most $t_0/m$, index $i$ comes up in the first $t_0$ steps, and then the losses differ by at most 1. Otherwise
# $u_{t_0} = 0$. Let $y_s$ be the mean of $u_s$ given this second event, which does not affect later draws.
#
# A shared step stretches the distance by at most $1 + \gamma_s\alpha$. With $q' = q(1 - 1/m)$, for $s > t_0$,
#
# $$
# y_s \le \Big(1 + \frac{q'}{s}\Big) y_{s-1} + \frac{c_0(L + L_i)}{ms}.
# $$
#
# What step $s$ adds is later multiplied by at most $\exp(q' \sum_{s < k \le T} 1/k) \le (T/s)^{q'}$. So $m$ times the
# change in loss is at most
#
# $$
# t_0 + \sum_{t_0 < s \le T} a(s), \qquad a(s) = \frac{A\, T^{q'}}{s^{1 + q'}}.
# $$
#
# Since $a$ decreases, we can let $t_0$ be the number of steps with $a(s) > 1$. The total is then
# $\sum_{s \le T} \min(1, a(s))$, which is at most $\int_0^T \min(1, a(u))\, du$.
#
# Let $t_* = A^{1/(q+1)}\, T^{q/(q+1)}$, so that $A(T/t_*)^q = t_*$. If $t_* \ge T$, the integral is at most $t_*$. If
# not, bound the integrand by 1 up to $t_*$, and by $a$ from there to infinity. As $q' \le q$ and $T/t_* > 1$, the
# integral is at most
#
# $$
# t_* + \frac{A}{q'}\Big(\frac{T}{t_*}\Big)^{q'} \le t_*\Big(1 + \frac1{q'}\Big).
# $$
#
# Divide by $m$, and use $mq' = (m - 1)q$. ∎
#
# </div>
#
# The paper also assumes convexity and non-increasing steps; neither is used. Its choice of $t_0$ leaves a gap, which the
# integral closes (see the [errata](errata.ipynb)).

# %%
check(sgd.PROPOSITION_A3)

# %% [markdown]
# ## Long tails: when does $L(z)$ gain on $L$?
#
# In Propositions A.1 and A.2, $\beta(z_i, z)$ is a constant times $(L + L_i)L(z)$. So
#
# $$
# \frac{B}{M_\beta} = \frac{\mathbb{E}\, L(z)}{L}.
# $$
#
# The paper's Figure 3 shows that real image classes have long tails. In its place we draw a population of our own. Its
# group number $k$ has a share proportional to $k^{-3/2}$. All inputs of a group have the
# same length, which is $L(z)$ for the logistic loss. We try three ways to give out the lengths.

# %% tags=["hide-input"]
run.figure(
    "long_tail",
    figures.long_tail(),
    alt="Left: group shares that fall as a power of the rank. Right: rising, flat and falling Lipschitz constants by group.",
    caption="The average is far below the worst case only if the steep groups are the rare ones.",
)
gains = {
    name: coupled_runs.average_over_worst(lengths)
    for name, lengths in coupled_runs.LENGTHS.items()
}
run.metric("rare_steep", gains["rare groups are steep"], ".2f")
run.metric("common_steep", gains["common groups are steep"], ".2f")
run.say(rf"""
    There are {coupled_runs.GROUPS} groups. If the steep losses belong to the rare ones, $B/M_\beta$ is
    {run.metrics["rare_steep"]:.2f}. If they belong to the common ones, it is {run.metrics["common_steep"]:.2f}. If all groups are
    alike, it is 1. A long tail alone gains nothing: for a large gain, the large gradients must be *in* the tail.
""")

# %% [markdown] tags=["aside"]
# ### What the checks use, and how much room the bounds leave
#
# The enumerated checks follow every path of SGD on $[-1, 1]$. For Proposition A.2 they follow each run alone, so they test the weaker claim with the absolute value outside. Its
# simulation tests the coupled claim, in reading (a), for the logistic loss with a penalty included in $l$.

# %% tags=["remove-input", "aside"]
run.say(rf"""
    The simulations use the population in which the rare groups are steep, with inputs in uniformly random directions of $\mathbb R^3$. They train on
    {coupled_runs.EXAMPLES} points for {coupled_runs.STEPS} steps, and test on one point of each group. Each change is a mean over
    {coupled_runs.RUNS} coupled runs.
""")

# %% tags=["hide-input", "aside"]
run.figure(
    "coupled_runs",
    figures.against_bounds(sgd.CONVEX, sgd.STRONGLY_CONVEX, sgd.NONCONVEX),
    alt="Measured change against the bounds of Propositions A.1, A.2 and A.3. Every point is below the diagonal.",
    caption="Paired runs of SGD against each proposition. A point above the diagonal, beyond its sampling error, would refute it.",
)
nearest = [
    f"{runs.verify().tightest:.0%}"
    for runs in (sgd.CONVEX, sgd.STRONGLY_CONVEX, sgd.NONCONVEX)
]
run.say(
    f"From left to right, the nearest dot reaches {nearest[0]}, {nearest[1]} and {nearest[2]} of its bound."
)

# %% [markdown] tags=["aside"]
# Each dot is one removed point and one test point. All lie below the diagonal, with room to spare: the proofs assume
# that the two gradients are as long as possible and opposed, and in these runs they seldom are. The enumerated check of
# Proposition A.1 has a case where they are, and there the bound is attained. The simulations have so much room that they would not notice a
# constant that was several times too small. For Proposition A.3 we have no run that comes close: its recursion is checked
# against its bound, but the bound on real runs rests on the proof.

# %% [markdown] tags=["aside"]
# ### The three bounds as functions, for your own constants
#
# `lesutil.bounds` has each proposition, for your own constants. Here they are beside paired runs, to see how much room each leaves.

# %% tags=["aside"]
count, mu, c0 = coupled_runs.STEPS, 0.1, 2.0
logistic, sigmoid = coupled_runs.LOGISTIC, coupled_runs.SIGMOID
sgd_pairs = {}

rates = np.full(count, 0.5)
changes, given = coupled_runs.coupled_changes(logistic, rates, 0)
sgd_pairs["A.1, convex"] = (
    changes,
    lesutil.bounds.proposition_a1(**given, step_sum=rates.sum()),
)

rates = np.full(count, 1 / (logistic.most_curved + mu))
changes, given = coupled_runs.coupled_changes(logistic, rates, 0, mu, radius=1.0)
sgd_pairs["A.2, strongly convex"] = (
    changes,
    lesutil.bounds.proposition_a2(**given, mu=mu),
)

changes, given = coupled_runs.coupled_changes(sigmoid, c0 / np.arange(1, count + 1), 0)
bound = lesutil.bounds.proposition_a3(
    **given, alpha=sigmoid.most_curved, c0=c0, steps=count
)
sgd_pairs["A.3, not convex"] = changes, bound

run.table("shares", reruns.keep_shares(run, sgd_pairs))

# %% [markdown]
# ## Exercises
#
# **1.** Take $T = m$ steps of size $1/\sqrt m$ in Proposition A.1. Is $\beta$ bounded as $m$ grows?
#
# <details><summary>Solution</summary>
#
# No: $\Gamma = \sqrt m$, so $\beta$ grows like $\sqrt m$. Theorem 3.1 takes $\beta$ to be free of $m$.
# [Theorem 3](finite_sample.ipynb#theorem-3) holds at each $m$ separately, and still gives a gap of order $1/\sqrt m$.
#
# </details>
#
# **2.** Show that Proposition A.1 is attained for $l = -z\theta$ on $\mathbb{R}$, with $|z| \le 1$.
#
# <details><summary>Solution</summary>
#
# Let $z_i = -1$, and let all other points be 1. Without $z_i$ each step adds $\gamma_s$. With it, a step adds
# $\gamma_s(1 - 2/m)$ on average. The mean losses at $z$ differ by $2|z|\Gamma/m$, which is the bound with
# $L = L_i = 1$.
#
# </details>
#
# ## What we have
#
# SGD has such a $\beta$ for its expected loss, in all three settings. It gains most on uniform stability when the gradient is large only for rare examples.

# %% tags=["remove-input"]
run.finish()
