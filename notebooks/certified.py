# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # A certified bound on real images
#
# The constants of a neural network can only be estimated. For a linear model, {prf:ref}`Lemma 4.1 <lemma-4-1>` *proves*
# them. Can a stability bound then guarantee, from the training sample alone, that a classifier of real images beats
# guessing?
#
# This chapter is our own experiment; it is not in the paper.

# %% tags=["hide-input"]
from lesutil.bounds import compare
from lesutil.chapters.proofs import figures
from lesutil.chapters.proofs.comparison import bound_rows
from lesutil.report.parameters import Index, Probability, Profile
from lesutil.report.run import start
from lesutil.theory import certified
from lesutil.theory.binary_task import binary_task

# %% tags=["parameters"]
profile: Profile = "quick"  # quick or paper; they are the same here
seed: Index = 0  # draws the training and test samples
device: str = "auto"  # auto, cpu, cuda or cuda:N
data: str | None = None  # cifar10, digits or a path; by default LESUTIL_DATA
delta: Probability = 0.05  # the chance that a bound fails

# %%
run = start("certified", globals())
images = run.images()

# %% [markdown]
# ## A sample that meets the hypotheses
#
# H1 asks for independent draws, and a data set with fixed class counts is not that. So we draw each example's class at
# random, and then take an unused image of that class. The two sides of the task are equally likely, and so are the
# classes within a side. Any guess that ignores the image is then wrong half the time.
#
# **One assumption remains, and no computation can check it:** the images of each class are independent draws from one
# distribution. The risk is the risk under that distribution.
#
# H2 asks that the algorithm be fixed before it sees the sample. So we first set aside a *design* part, the first few
# images of each class, and make every choice on that part alone.

# %%
task = binary_task(images, seed, run.device)
m, held_out = len(task.train.signs), len(task.test.signs)
run.glue("task", task.name)
run.metric("m", m, "d")
run.metric("held_out", held_out, "d")
run.metric("design_size", len(task.design.signs), "d")

# %% [markdown]
# The task is {glue:text}`task`. There are {glue:text}`design_size` design images, $m$ = {glue:text}`m` training images,
# and {glue:text}`held_out` test images, which the stability bounds never see.
#
# ## The algorithm and its constants
#
# A fixed formula gives each image its mean colours and edge strengths on a $4 \times 4$ grid. We whiten the leading
# principal components of these numbers, append a constant, scale, and clip to the unit ball. Call the result $\phi(x)$,
# and its length $\kappa(x) \le 1$. The algorithm is logistic regression:
#
# $$
# w_S = \operatorname*{arg\,min}_w\ \frac1m \sum_{j=1}^m \log\big(1 + e^{-y_j w^\top \phi(x_j)}\big) + \lambda\|w\|^2.
# $$
#
# We judge it by the **ramp loss** with margin $\omega$, which is $1 - y\,w^\top\phi(x)/\omega$ clipped to $[0, 1]$.
# That is 1 on every mistake, so its risk is at least the error rate. It has $M_l = 1$, and is $1/\omega$-Lipschitz in
# the prediction. The logistic loss is convex and 1-Lipschitz. So Lemma 4.1 gives
#
# $$
# \beta(z_i, z) = \frac{\kappa(x_i)\kappa(x)}{2\lambda\omega}, \qquad
# M_\beta = \frac1{2\lambda\omega}, \qquad
# D \le B = M_\beta\, \mathbb{E}\kappa.
# $$
#
# The number of components, $\lambda$ and $\omega$ come from a small grid. We take the point that promises the best
# bound, judged on the design part.

# %%
plan = certified.choose_plan(task.design, m, delta)
run.metric("components", plan.embedding.axes.shape[1])
run.metric("penalty", plan.penalty)
run.metric("margin", plan.margin)
run.metric("M_beta", plan.M_beta)

# %% [markdown]
# The plan has {glue:text}`components` components, $\lambda$ = {glue:text}`penalty` and $\omega$ = {glue:text}`margin`,
# so $M_\beta$ = {glue:text}`M_beta`. Only now do we use the training sample.

# %%
train, test = plan.embedding(task.train), plan.embedding(task.test)
fit = certified.fit(train, plan.penalty)
training_loss = float(certified.ramp_losses(train @ fit.weights, plan.margin).mean())
test_loss = float(certified.ramp_losses(test @ fit.weights, plan.margin).mean())
test_error = float((test @ fit.weights <= 0).double().mean())
run.metric("refit_ratio", certified.refit_ratio(train, plan, rows=5), ".2f")

# %% [markdown]
# As a check on the code, we refitted without each of five training points. The largest change in any training loss was
# {glue:text}`refit_ratio` of its bound $\beta(z_i, z)/m$. A ratio above 1 would stop the notebook.
#
# ## Two things that must be paid for
#
# **The mean length $\mathbb{E}\kappa$ is unknown.** We bound it by its training average plus Hoeffding's term, and
# spend a tenth of $\delta$ on that. The theorem gets the other nine tenths, with the true $B$ and $D$. Its bound grows
# with both, so upper limits may replace them.
#
# **The solver is not exact.** The objective is $2\lambda$-strongly convex, so the computed weights are within
# $e = \|\text{gradient}\|/(2\lambda)$ of $w_S$. That moves each ramp loss by at most $e/\omega$. We add this twice, for
# the risk and for the training loss. We neglect floating-point rounding in the sums.

# %%
mean_length = float(train.norm(dim=1).mean())
constants = certified.stability_constants(plan, mean_length, m, delta)
solver_term = 2 * fit.error / plan.margin
bounds = compare(m=m, **constants)
run.table("gap_bounds", bound_rows(bounds))

# %% [markdown]
# The table bounds the gap alone, at nine tenths of $\delta$ and with the upper limits on $B$ and $D$. We use its last
# row even if another is smaller, since that theorem was chosen before the sample was seen.
#
# ## The certificate
#
# By {prf:ref}`Theorem 2′ <theorem-2-prime>`, with probability at least $1 - \delta$,
#
# $$
# \text{error rate} \le \text{training ramp loss} + \text{bound on the gap} + \frac{2e}{\omega}.
# $$
#
# We put it beside three others, each at the same $\delta$: the same theorem with $B = D = M_\beta$, which uses no local
# elasticity; the classical uniform-stability bound; and Hoeffding's bound on the held-out error.

# %% tags=["hide-input"]
uniform = compare(m=m, delta=delta, M_l=1, M_beta=plan.M_beta, B=plan.M_beta)
bars = {
    "Theorem 2′": (training_loss, bounds["theorem_2_prime"].value + solver_term),
    "Theorem 2′, worst case only": (training_loss, uniform["theorem_2_prime"].value + solver_term),
    "Uniform stability": (training_loss, uniform["uniform_stability"].value + solver_term),
    "Held-out Hoeffding": (test_error, certified.hoeffding_term(held_out, delta)),
}
run.figure(
    "risk",
    figures.risk_bounds(bars, test_error),
    alt="Four bounds on the error rate, beside guessing and the test error.",
)

# %% tags=["remove-cell"]
for name, bar in zip(
    ("certified", "worst_case_only", "uniform_stability", "held_out_bound"), bars.values(), strict=True
):
    run.metric(name, sum(bar))
run.metric("training_loss", training_loss)
run.metric("test_error", test_error)
run.metric("measured_gap", test_loss - training_loss, ".4f")
run.metric("gap_bound", bounds["theorem_2_prime"].value)
run.metric("solver_term", solver_term, ".0e")
run.metric("B_over_M_beta", constants["B"] / plan.M_beta)
run.glue("confidence", 100 * (1 - delta), "g")
beats = (
    "beats guessing" if run.metrics["certified"] < 0.5 else "does not beat guessing on these data, at this sample size"
)
run.glue("verdict", beats)
run.glue("held_out_verdict", "tighter" if run.metrics["held_out_bound"] < run.metrics["certified"] else "no tighter")

# %% [markdown]
# With {glue:text}`confidence`% confidence, the error rate is at most **{glue:text}`certified`**, which
# {glue:text}`verdict`. Of this, {glue:text}`training_loss` is the training ramp loss, {glue:text}`gap_bound` the bound
# on the gap, and {glue:text}`solver_term` the solver's term. The gap measured on the test images is
# {glue:text}`measured_gap`, and the test error is {glue:text}`test_error`.
#
# The classical bound gives {glue:text}`uniform_stability` for the same classifier, though the plan was not tuned for
# it. Here $B/M_\beta$ is {glue:text}`B_over_M_beta`, and without local elasticity Theorem 2′ gives
# {glue:text}`worst_case_only`. The step from the third bar to the second is due to the sharper theorem. Only the step
# from the second to the first, if there is one, is due to local elasticity.
#
# A bound above 1 says nothing, so the bars stop there. The held-out bound, {glue:text}`held_out_bound`, is
# {glue:text}`held_out_verdict`. It needs images that training never used, and it is the practical way to certify one
# model. A stability bound says *why* the training loss can be trusted.
#
# :::{note}
# The guarantee is for one draw of the sample. Running many seeds and reporting the best would void it. It also treats
# the task, the features and the grid as given in advance. We wrote them with these public images at hand, and no term
# of the bound pays for that; on images that we have never seen, the question does not arise.
# :::
#
# ## At full size
#
# The allowance falls with $m$, so a certificate needs many images. The table comes from the recorded run on CIFAR-10
# where there is one, and otherwise from this run; the line above it says which.

# %% tags=["hide-input"]
record = run.paper_record()
titles = {
    "m": "training images",
    "certified": "certified limit on the error rate (guessing: 0.5)",
    "worst_case_only": "the same, worst case only",
    "uniform_stability": "the same, by uniform stability",
    "held_out_bound": "held-out Hoeffding bound",
    "test_error": "test error",
    "measured_gap": "measured gap in the ramp loss",
}
run.table("full_size", [{"quantity": title, "value": record.metrics[name]} for name, title in titles.items()])

# %% [markdown]
# ## Recap
#
# - A certified bound needs an i.i.d. sample, an algorithm fixed in advance, a proved $\beta$, and an allowance for the
#   solver.
# - With those, Theorem 2′ bounds this run's error rate by {glue:text}`certified`, against 0.5 for guessing.
# - A smaller $\lambda$ or $\omega$ fits the sample better, and raises $\beta$. The certificate is a compromise between
#   the two.
#
# ## Exercises
#
# **1.** Suppose that we had chosen among $K$ plans by their bounds on the *training* sample. What would that cost?
#
# :::{admonition} Solution
# :class: dropdown
#
# A union bound: each plan gets $\delta/K$. The leading term grows only like $\sqrt{\log K}$, but the term in
# $1/\sqrt\delta$ grows like $\sqrt K$. That is why a design part is the cheaper way here.
# :::
#
# **2.** Why not apply Lemma 4.1 to the error rate itself?
#
# :::{admonition} Solution
# :class: dropdown
#
# The 0–1 loss is not Lipschitz. A tiny change in $w$ flips a prediction that lies on the boundary, so its $\beta$ would
# be $m$.
# :::

# %% tags=["remove-input"]
run.finish()
