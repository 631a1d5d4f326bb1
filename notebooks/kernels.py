# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Kernel methods: Lemma 4.1
#
# The theorems ask for a [sensitivity](../book/glossary.md#sensitivity) $\beta$ that holds for *every* sample. Which algorithms have one? Any that minimises a convex,
# Lipschitz loss plus a squared norm. Its $\beta$ is a constant times the product of the lengths of the two points, so it is small for most
# pairs if most points are short.

# %% tags=["hide-input"]
import lesutil.passive_threads

import math

import numpy as np
from sklearn.kernel_ridge import KernelRidge
from sklearn.svm import SVC, LinearSVC, LinearSVR

import lesutil
from lesutil.chapters.proofs import figures, reruns
from lesutil.chapters.proofs.display import check, refute
from lesutil.notebook import Profile, start
from lesutil.theory.checks import counterexamples, kernels
from lesutil.theory.problems import kernel_fits

# %% tags=["parameters", "remove-input"]
profile: Profile = "quick"  # quick or paper; they are the same here

# %% tags=["remove-input"]
run = start("kernels", globals())

# %% [markdown]
# ## The setting
#
# Examples are pairs $z = (x, y)$. Predictors lie in a convex subset $\mathcal{H}$ of the reproducing-kernel Hilbert
# space of a kernel $K$. Put $\kappa(x) = \sqrt{K(x, x)}$. The reproducing property and the Cauchy–Schwarz inequality
# give $|h(x)| \le \kappa(x)\|h\|$ for each $h$ in the space. For a linear model, $\kappa(x)$ is the length of $x$.
#
# For $\lambda > 0$, let $f$ and $f^{-i}$ be minimisers over $\mathcal{H}$ of
#
# $$
# J(g) = \frac1m \sum_{j=1}^m l(g, z_j) + \lambda\|g\|^2
# \quad\text{and}\quad
# J^{-i}(g) = J(g) - \frac{l(g, z_i)}{m}.
# $$
#
# The divisor stays $m$ when a point is removed, as in the paper.
#
# ## Lemma 4.1
#
# <div class="lemma" id="lemma-4-1">
#
# **Lemma 4.1**
#
# Let $l(g, z)$ be a convex and $\sigma$-Lipschitz function of the prediction $g(x)$, over all predictions that
# $\mathcal{H}$ can make. Then, for every sample, index $i$ and point $z$,
#
# $$
# |l(f, z) - l(f^{-i}, z)| \le \frac{\sigma^{2} \kappa(x_i) \kappa(x)}{2 \lambda m}.
# $$
#
# If the change is measured by another loss, which is $\sigma'$-Lipschitz and need not be convex, $\sigma\sigma'$
# replaces $\sigma^2$.
#
# </div>
#
# The appendix proves the lemma without restating it, so we inferred the statement from the proof. Its first step, which
# we prove in place, is cited there from [Bousquet and Elisseeff (2002)](../book/bibliography.md#bousquet2002stability).
#
# **Idea.** The penalty makes each objective grow quadratically away from its minimiser. One term of weight $1/m$ cannot
# push the minimiser far up that slope.
#
# <div class="proof">
#
# **Proof**
#
# Put $h = f^{-i} - f$, and suppose that $h \ne 0$. For $0 < p < 1$, the convexity of the loss and an identity for the
# squared norm give
#
# $$
# J(f) \le J(f + ph)
# \le (1 - p) J(f) + p J(f^{-i}) - \lambda p (1 - p) \|h\|^2.
# $$
#
# Subtract $J(f)$, divide by $p$, and let $p \to 0$: then $\lambda\|h\|^2 \le J(f^{-i}) - J(f)$. In the same way
# $\lambda\|h\|^2 \le J^{-i}(f) - J^{-i}(f^{-i})$. When we add the two, all terms on the right cancel but those of
# $z_i$:
#
# $$
# 2\lambda\|h\|^2 \le \frac{l(f^{-i}, z_i) - l(f, z_i)}{m} \le \frac{\sigma\kappa(x_i)\|h\|}{m}.
# $$
#
# So $\|h\| \le \sigma\kappa(x_i)/(2\lambda m)$. The prediction at $x$ moves by at most $\kappa(x)\|h\|$, and a loss by
# at most its Lipschitz constant times that. ∎
#
# </div>
#
# From here on, let $\bar\kappa = \sup_x \kappa(x)$ be finite. The constants are then
#
# $$
# M_\beta = \frac{\sigma^2\bar\kappa^2}{2\lambda}, \qquad
# B = \frac{\sigma^2\bar\kappa\, \mathbb{E}\kappa}{2\lambda}, \qquad
# D = \frac{\sigma^2\, \mathbb{E}\kappa^2}{2\lambda} \le B.
# $$
#
# So $B/M_\beta = \mathbb{E}\kappa/\bar\kappa$. The smaller this is, the more we gain over uniform stability.
#
# ## Support vector machines
#
# The hinge loss $\max(0, 1 - y\,g(x))$, with $y = \pm1$, is convex and 1-Lipschitz, so the lemma applies with
# $\sigma = 1$. To use it in a theorem, the loss must also be bounded. If $\mathcal{H}$ contains 0, then
# $\lambda\|f\|^2 \le J(0) = 1$, and likewise for $f^{-i}$. So we can take $M_l = 1 + \bar\kappa/\sqrt\lambda$.

# %% [markdown] tags=["aside"]
# ### What the simulation uses
#
# The simulation draws points in the plane whose lengths are log-uniform on $[0.1, 2]$, with noisy labels, and uses
# $K(x, x') = (1/4 + x^\top x')^2$. The duality gap limits the solver's error, and the check allows for that much.

# %% tags=["remove-input", "aside"]
run.say(rf"""
    It fits {kernel_fits.TRAINING_POINTS} points with $\lambda$ = {kernel_fits.PENALTY:g}, and refits without each. It measures
    the change at those points and at {kernel_fits.FRESH_POINTS} fresh ones.
""")

# %%
check(kernels.LEMMA_4_1)

# %% [markdown]
# ## Regularised least squares
#
# The squared loss is Lipschitz only on a bounded range, so we must first bound the predictions.
#
# <div class="corollary" id="corollary-ridge">
#
# **Corollary (regularised least squares)**
#
# Let $l(g, z) = (g(x) - y)^2$ with $|y| \le Y$, and minimise over the whole space. Then Lemma 4.1 holds with
#
# $$
# \sigma = 2 Y \left(1 + \frac{\bar\kappa}{\sqrt{\lambda}}\right).
# $$
#
# </div>
#
# <div class="proof">
#
# **Proof**
#
# Comparing with $g = 0$ gives $\lambda\|f\|^2 \le Y^2$, and the same for $f^{-i}$. So both are also the minimisers over
# the ball of radius $Y/\sqrt\lambda$, which we take as $\mathcal{H}$. There $|g(x)| \le \bar\kappa Y/\sqrt\lambda$, and
# the slope $2|g(x) - y|$ of the loss is at most $\sigma$. ∎
#
# </div>

# %%
check(kernels.LEAST_SQUARES)

# %% tags=["hide-input"]
run.figure(
    "refits",
    figures.against_bounds(kernels.SVM, kernels.RIDGE),
    alt="Measured change against the bound of Lemma 4.1, for an SVM and for least squares. No point is above the diagonal.",
    caption="Each dot is one pair of a removed point and a test point. The lemma says that none lies above the diagonal.",
)
run.metric("svm_tightest", kernels.SVM.verify().tightest, ".4f")
run.metric("ridge_tightest", kernels.RIDGE.verify().tightest, ".4f")
run.say(f"""
    The SVM's dots reach {run.metrics["svm_tightest"]:.4f} of their bounds, and those of least squares
    {run.metrics["ridge_tightest"]:.4f}.
""")

# %% [markdown]
# The smallest changes, zeros included, are drawn on the floor of the plot. The dashed line is the largest measured change. No uniform bound can go below it, yet
# most of the SVM's pairs have a bound far below it. For least squares there is more room, because $\sigma$ allows for the worst
# prediction of any function in the ball, and enters squared.

# %% [markdown] tags=["aside"]
# ### If the divisor changes to $m - 1$
#
# Retraining on $m - 1$ points usually means dividing by $m - 1$. That also changes the weight of every other point, and
# it needs another constant.
#
# <div class="corollary" id="corollary-retrained">
#
# **Corollary (the divisor m − 1)**
#
# If $m \ge 2$ and $f^{-i}$ minimises the mean of the other $m - 1$ losses plus the penalty, then
#
# $$
# |l(f, z) - l(f^{-i}, z)| \le \frac{\sigma^{2} \left(\kappa(x_i) + \bar\kappa\right) \kappa(x)}{2 \lambda m}.
# $$
#
# </div>
#
# <div class="proof">
#
# **Proof**
#
# The two objectives now differ by $1/m$ times the loss at $z_i$ less the mean of the other losses. Between $f$ and
# $f^{-i}$, the first moves by at most $\sigma\kappa(x_i)\|h\|$ and the second by at most $\sigma\bar\kappa\|h\|$. The
# rest of the proof is unchanged. ∎
#
# </div>

# %% tags=["aside"]
check(kernels.RETRAINED)

# %% [markdown] tags=["aside"]
# The extra term is needed. Fit $f(x) = wx$ with the loss $|wx - 10|$ and $\lambda = 1$ to the inputs $(-1, 1, 1, 1)$,
# remove the first, and test at $x = 1$:

# %% tags=["aside"]
refute(counterexamples.changed_divisor())

# %% [markdown] tags=["aside"]
# This is a matter of convention, not an error in the paper. H2 allows any comparison that ignores $z_i$, so the
# generalisation bounds hold with the smaller $\beta$ of Lemma 4.1, however one would retrain.

# %% [markdown]
# ## A library's estimators, by reruns
#
# Does the lemma hold for the estimators that people use? We take a linear kernel on random points, so $\kappa$ is a plain length.
# `KernelRidge`, and `LinearSVC` with no intercept, solve just the problem of the lemma. So does `LinearSVR`, which is regression in
# the $\varepsilon$-insensitive loss $\max(0, |g(x) - y| - \varepsilon)$. That loss is convex and 1-Lipschitz, and is the example of
# [Bousquet and Elisseeff (2002)](../book/bibliography.md#bousquet2002stability). `SVC` adds an intercept that the penalty does not touch.

# %%
size, lam = 200, 1.0
draws = np.random.default_rng(0)
points = draws.normal(size=(2 * size, 5))
lengths = draws.uniform(0.3, 1, 2 * size)
points *= (lengths / np.linalg.norm(points, axis=1))[:, None]
signs = np.where(np.arange(2 * size) % 2, 1.0, -1.0)
points[:, 0] = np.abs(points[:, 0]) * signs
kernel_sides = (points[:size], signs[:size]), (points[size:], signs[size:])

C = 1 / (2 * lam * size)  # scikit-learn's name for the same penalty
ridge_slope = 2 * (1 + 1 / math.sqrt(lam))  # for labels and lengths of at most 1
no_intercept = LinearSVC(C=C, loss="hinge", fit_intercept=False, tol=1e-10)
regression = LinearSVR(C=C, epsilon=0.1, fit_intercept=False, tol=1e-10)


def insensitive(outputs, labels):
    return ((outputs[:, 0] - labels).abs() - 0.1).clamp(min=0)


machines = {
    "KernelRidge": (KernelRidge(alpha=lam * size), "squared", ridge_slope),
    "LinearSVC": (no_intercept, "hinge", 1),
    "LinearSVR": (regression, insensitive, 1),
    "SVC": (SVC(C=C, kernel="linear", tol=1e-10), "hinge", 1),
}
kernel_pairs = {}
for title, (machine, loss, sigma) in machines.items():
    changes = lesutil.rerun(machine, *kernel_sides, loss, seeds=1).values.abs().numpy()
    kappas = {"kappa_i": lengths[:size, None], "kappa": lengths[size:]}
    bound = lesutil.bounds.lemma_4_1(m=size, sigma=sigma, lam=lam, **kappas)
    kernel_pairs[title] = (size * changes, size * bound)

# %% [markdown]
# Each mark is one removed point, at the test point where its change is largest relative to its bound. Where the lemma applies, no mark lies
# above the dotted line.

# %% tags=["hide-input"]
run.figure(
    "lemma",
    reruns.against_bounds(kernel_pairs, r"$\beta$ by reruns"),
    alt="Measured beta against the bound of Lemma 4.1, for four scikit-learn estimators.",
    caption="Reruns of four estimators against Lemma 4.1. Only `SVC` breaks its hypotheses.",
    data="random points",
)
run.table("shares", reruns.keep_shares(run, kernel_pairs), shown=False)
assert run.metrics["svc_share_of_bound"] > 1

# %% [markdown]
# `SVC` lies far above the line. The two classes have the same size here, and the penalty is strong. Removing one point tips that balance, and a free
# intercept can then jump to the larger class. Check a bound's hypotheses before you apply it to a library's estimator.
#
# ## Exercises
#
# **1.** What does local elasticity gain for the Gaussian kernel, according to this lemma?
#
# <details><summary>Solution</summary>
#
# Nothing. There $K(x, x) = 1$, so $\beta$ is constant and $B = M_\beta$. The lemma sees only the lengths of the two
# points, and not the distance between them.
#
# </details>
#
# **2.** If labels lie in $[0, Y]$, it is tempting to take $\sigma = 2Y$ for least squares. Fit $f(x) = wx$ with
# $\lambda = 0.005$, when every example is $(1/2, 1)$. What is predicted at $x = 1$?
#
# <details><summary>Solution</summary>
#
# The minimiser of $(w/2 - 1)^2 + \lambda w^2$ is $w = 0.5/0.255 \approx 1.96$. The prediction leaves $[0, 1]$. For the
# label 0 the slope of the loss there is about 3.92, not 2.
#
# </details>
#
# ## What we have
#
# A convex, Lipschitz loss with a squared-norm penalty has a $\beta$ for every sample, and $B$ is below $M_\beta$ by the factor $\bar\kappa/\mathbb{E}\kappa$.
# [The chapter on certificates](certified.ipynb) sharpens this argument, for a bound on real images.

# %% tags=["remove-input"]
run.finish()
