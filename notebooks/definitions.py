# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Definitions, and a map of the results
#
# What exactly does the paper assume, and which result rests on which? The book proves every result in Appendix A of [Deng et al. (2021)](../book/bibliography.md#deng2021toward), and runs
# checks under each proof. The results and the main lines of argument are theirs; the wording and [the repairs](errata.ipynb) are ours.
#
# <div class="note">
#
# **Note**
#
# We worked from the appendix, without the paper's main text. The definition of locally elastic stability, the
# hypotheses H1 to H3 and the statement of Lemma 4.1 are **inferred** from the way the appendix uses them.
#
# </div>

# %% tags=["hide-input"]
import lesutil.passive_threads

from lesutil.notebook import Profile, start

# %% tags=["parameters", "remove-input"]
profile: Profile = "quick"  # quick or paper; they are the same here

# %% tags=["remove-input"]
run = start("definitions", globals())

# %% [markdown]
# ## Three kinds of stability
#
# A sample $S = (z_1, \dots, z_m)$ is drawn from a distribution on $\mathcal{Z}$, and $S^{-i}$ is the sample without
# $z_i$. An algorithm turns $S$ into a predictor $\mathcal{A}_S$, whose loss at $z$ is $l(\mathcal{A}_S, z)$. Its
# **risk** and its generalisation **gap** are
#
# $$
# R(S) = \mathbb{E}_z\, l(\mathcal{A}_S, z), \qquad
# \Delta = R(S) - \frac1m \sum_{j=1}^m l(\mathcal{A}_S, z_j).
# $$
#
# <div class="definition" id="definition-elastic">
#
# **Definition (locally elastic stability)**
#
# An algorithm is locally elastic with the function $\beta$ if, for every sample $S$, index $i$ and point $z$,
#
# $$
# |l(\mathcal{A}_S, z) - l(\mathcal{A}_{S^{-i}}, z)| \le \frac{\beta(z_i, z)}{m}.
# $$
#
# The removed point comes first, and the test point second. The paper writes $\beta_m$ for $\beta/m$.
#
# </div>
#
# Write $\bar\beta(x) = \mathbb{E}_z\, \beta(x, z)$ for the mean effect of removing $x$, which is a whole example, like $z$. Three numbers sum up $\beta$:
#
# | Constant | Definition | In words |
# |---|---|---|
# | $M_\beta$ | $\sup_{x, z} \beta(x, z)$ | the worst pair |
# | $B$ | $\sup_x \bar\beta(x)$ | the worst point to remove, averaged over test points |
# | $D$ | $\mathbb{E}_z\, \beta(z, z)$ | the mean effect of a point on its own loss |
#
# Both $B$ and $D$ are at most $M_\beta$. The appendix has no $D$; the [expected gap](main_theorem.ipynb#lemma-mean) needs it.
#
# <div class="definition" id="definition-uniform">
#
# **Definition (uniform and hypothesis stability)**
#
# Following [Bousquet and Elisseeff (2002)](../book/bibliography.md#bousquet2002stability), consider the change $|l(\mathcal{A}_S, z) - l(\mathcal{A}_{S^{-i}}, z)|$.
#
# - **Uniform stability** bounds its supremum over $S$, $i$ and $z$.
# - **Hypothesis stability** bounds its mean over $S$ and a fresh $z$, for each $i$.
# - **Pointwise hypothesis stability** bounds its mean over $S$ at $z = z_i$, for each $i$.
#
# </div>
#
# A locally elastic algorithm has all three, with the constants $M_\beta/m$, $B/m$ and $D/m$. It sits between them: it
# holds for every sample, as uniform stability does, yet it can be averaged over the data.
#
# ## The hypotheses
#
# <div class="assumption" id="hypotheses">
#
# **Assumption (H1 to H3)**
#
# **H1.** The $z_j$ are independent and identically distributed, $0 \le l \le M_l$, and all functions are measurable.
#
# **H2.** The algorithm is locally elastic, with $0 \le \beta \le M_\beta$.
#
# **H3.** $\beta$ is $L_\beta$-Lipschitz in its first argument, and $\mathcal{Z}$ lies in a ball of radius $\rho$ in
# $\mathbb{R}^d$.
#
# </div>

# %% [markdown] tags=["aside"]
# ### What the hypotheses allow
#
# We take $M_\beta > 0$ wherever it is a divisor; any upper limit on $\beta$ will serve. The algorithm may depend on the
# order of the sample. Nor need $\mathcal{A}_{S^{-i}}$ come from the same rule as $\mathcal{A}_S$: any predictor that
# ignores $z_i$ and has its loss in $[0, M_l]$ will do.
#
# Most results concern one sample size, and $\beta$ may then depend on it. A statement about "all large $m$" needs the
# same $M_l$, $M_\beta$ and $B$ at every size.

# %% [markdown]
# Numbers with a dot, such as Lemma A.4 or Theorem 3.1, are the paper's. Theorems 1 to 6, with 2′ and 5′, are this book's. Our
# other statements have names and no numbers.

# %% [markdown] tags=["aside"]
# ### Our notation beside the paper's
#
# The appendix uses a few letters for two things. We rename these, and write $t = \log{\left(\frac{2}{\delta} \right)}$
# for a failure probability $\delta$.
#
# | Here | In the paper | Meaning |
# |---|---|---|
# | $\Delta$ | | the gap: the risk minus the training loss |
# | $M_l$ | $M_l$ | the largest loss |
# | $M_\beta$ | $M_\beta$ | the largest value of $\beta$ |
# | $B$ | $\sup_{z'} \mathbb{E}_z \beta(z', z)$ | the largest mean of $\beta$ over test points |
# | $\bar\beta(x)$ | $\mathbb{E}_z \beta(x, z)$ | the mean of $\beta$ over test points, when $x$ is removed |
# | $D$ | | the mean of $\beta(z, z)$: a point's effect on its own loss |
# | $Q$ | | the root mean square of $\beta$ over independent pairs |
# | $E_{-k}$ | $E_{-k}$ | the event that the points other than $z_k$ are typical |
# | $\rho$, $d$ | | the radius and the dimension of the space, in H3 |
# | $\tau_m$ | | a bound on the chance that $E_{-k}$ fails |
# | $\eta$ | $\eta$ | how far a sample's mean of $\beta$ may stray from the true mean |
# | $M$, $\tilde M$ | $M$, $\tilde M$ | limits on how far one point can move $F$: always, and on a typical sample |
# | $C'$ | $C'$ | a constant in the condition on $m$ |
# | $F(S)$ | $L(S)$ or $\tilde L(S)$ | the function whose concentration we study |
# | $X_k$ | $D_k$ | its Doob differences |
# | $\xi$ | $\lambda$ | the argument of a moment-generating function |
# | $L_\beta$ | $L$ | the Lipschitz constant of $\beta$ |
# | $\gamma_s$, $c_0$ | $\eta_t$, $c$ | the step size of SGD at step $s$, and its scale |

# %% [markdown] tags=["aside"]
# ### The standard tools that the proofs use
#
# The proofs use these textbook facts, along with Markov's and Chebyshev's inequalities, and do not prove them.
#
# - **Hoeffding's lemma.** If $X$ has mean 0 and lies in an interval of length $w$, then
#   $\mathbb{E}\, e^{\xi X} \le e^{\xi^2 w^2/8}$.
# - **The Azuma–Hoeffding inequality.** If each of $m$ martingale differences lies, given the past, in an interval of
#   length $w$, their sum reaches $x > 0$ with probability at most $e^{-2x^2/(m w^2)}$. For independent terms this is
#   **Hoeffding's inequality**. For a centred function of independent draws, none of which can move it by more than $w$,
#   it is **McDiarmid's**.
# - **Bernstein's inequality.** If independent centred terms are each at most $b$, and their variances add up to at most
#   $v$, their sum exceeds $\sqrt{2vu} + bu/3$ with probability at most $e^{-u}$.
# - **Cantelli's inequality.** A centred variable with a variance of at most $v$ exceeds $x > 0$ with probability at most
#   $v/(v + x^2)$.
# - **The Efron–Stein inequality.** For a function $Y$ of independent draws,
#   $\operatorname{Var} Y \le \sum_i \mathbb{E} (Y - \mathbb{E}_i Y)^2$, where $\mathbb{E}_i$ averages over draw $i$
#   alone.
# - **Bonami's inequality** and **the Paley–Zygmund inequality**, which are stated where they are used.
# - **Co-coercivity.** For a convex function on $\mathbb{R}^d$ with an $\alpha$-Lipschitz gradient, the difference $g$
#   of the gradients at two points that differ by $u$ satisfies $\|g\|^2 \le \alpha \langle g, u \rangle$.

# %% [markdown]
# ## How the proofs are checked
#
# The line under each proof says if Coq has proved the result. It opens into the checks, each with one of the other four labels. A check that fails stops the book's build.
#
# | Label | What is done | What it shows |
# |---|---|---|
# | **proved in Coq** | a proof assistant checks the whole proof, for distributions on finitely many points ([how](formal.ipynb)) | the result holds for those |
# | **symbolic** | SymPy verifies an identity, or a *certificate*: the difference of the two sides, written as a sum of terms that cannot be negative | the step holds for all values; if SymPy cannot decide, the check fails |
# | **enumerated** | every sample of a small problem is listed with its exact probability; exponentials are rounded against the claim | it holds on those problems |
# | **simulated** | real fits and runs, or a known law, in floating point | it holds on those examples |
# | **argued** | nothing is executed | it rests on the written proof |
#
# The last four are not formal proofs. A machine checks some of the steps. The rest, and the logic that joins them, are argued.

# %% [markdown] tags=["aside"]
# ### How the checks are themselves tested
#
# A symbolic certificate may assume that sizes, constants and scales are positive or non-negative, as their meaning requires, and
# that $x$, $x_1, x_2, x_3$ and $V$ are real. All else that it assumes is listed after "Given". The formula on the page
# is typeset from the text that is checked, and `lesutil.bounds` evaluates that same text. The tests alter each
# constant, sign and exponent of each symbolic claim, and require the check to fail; they tighten every other check
# until it fails too. Each such check of an inequality prints how near it comes to its bound. For each term of a final bound, we
# [name a problem that needs it](sharpness.ipynb), or say that we know none.

# %% [markdown]
# ## Which result needs which
#
# Only Lemma A.4 and what rests on it need H3. The main theorem does not.

# %% [markdown] tags=["aside"]
# ### The whole map
#
# | Result | Is proved from |
# |---|---|
# | [Lemma A.2](martingale.ipynb#lemma-a2), [Lemma A.3](martingale.ipynb#lemma-a3), [Lemma A.5](martingale.ipynb#lemma-a5) | [the split](martingale.ipynb#lemma-split) |
# | [Lemma A.4](deviation.ipynb#lemma-a4) | H3, a net and Hoeffding's inequality |
# | [Corollary A.1](martingale.ipynb#corollary-a1) | Lemmas A.3 and A.4 |
# | [Lemma A.6](martingale.ipynb#lemma-a6) | Lemmas A.3 and A.5 |
# | [Concentration about the mean](tail_bound.ipynb#lemma-concentration) | Lemmas A.4 and A.6; the paper's route ends here |
# | [Theorem 1](tail_bound.ipynb#theorem-1) | [the expected gap](main_theorem.ipynb#lemma-mean) and standard tools alone |
# | [Lemma A.1](tail_bound.ipynb#lemma-a1) | Theorem 1, McDiarmid's inequality and the expected gap |
# | [Theorem 3.1](main_theorem.ipynb#theorem-a1) | Lemma A.1 |
# | [Theorem 2](finite_sample.ipynb#theorem-2), [Theorem 2′](finite_sample.ipynb#theorem-2-prime) | standard tools alone |
# | [Theorem 3](finite_sample.ipynb#theorem-3) | [the remainder's second moment](finite_sample.ipynb#lemma-remainder) |
# | [Theorem 4](finite_sample.ipynb#theorem-4) | Theorem 3 and [the remainder's higher moments](finite_sample.ipynb#lemma-moments) |
# | [Theorem 5](certified.ipynb#theorem-5), [Theorem 5′](certified.ipynb#theorem-5-prime) | the remainder's second moment, Theorem 3 and [the limit on the eigenvalue](certified.ipynb#lemma-eigenvalue) |
# | [Theorem 6](sharpness.ipynb#theorem-6) | an example; it is a lower bound |
# | [Lemma 4.1](kernels.ipynb#lemma-4-1) | convexity; it supplies a $\beta$ for the theorems |
# | [Proposition A.1](sgd.ipynb#proposition-a1), [Proposition A.2](sgd.ipynb#proposition-a2), [Proposition A.3](sgd.ipynb#proposition-a3) | [the coupling](sgd.ipynb#lemma-coupling); each supplies a $\beta$ |

# %% [markdown]
# All twelve numbered statements that the appendix proves stand, but three need care. Lemma A.4 and Corollary A.1 need a bounded space. Proposition A.2 holds in the two readings that we spell out, but [not as our copy prints it](errata.ipynb).
#
# ## Exercises
#
# **1.** Let $S'$ be $S$ with $z_i$ replaced by $z_i'$. How far apart can $R(S)$ and $R(S')$ be?
#
# <details><summary>Solution</summary>
#
# Both samples give the same $S^{-i}$. Passing through it, the loss at $z$ moves by at most
# $(\beta(z_i, z) + \beta(z_i', z))/m$. The mean over $z$ is at most $2B/m$.
#
# </details>
#
# **2.** Suppose that $\beta(x, z) = u(x)\, v(z)$ with $u, v \ge 0$. Show that $D \le B$. Can the $\beta$ of [the memoriser](main_theorem.ipynb)
# have this form?
#
# <details><summary>Solution</summary>
#
# $D = \mathbb{E}[u(z) v(z)] \le \sup u \cdot \mathbb{E} v = B$. On $K$ cells, the memoriser has $D = 1$ and $B = 1/K$, so for $K > 1$
# its least $\beta$ is no such product.
#
# </details>

# %% tags=["remove-input"]
run.finish()
