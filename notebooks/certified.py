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
# For a neural network, we can only estimate the constants. For some linear classifiers they can be *proved*, for every training set, and a bound then becomes a
# [certificate](../book/glossary.md#certificate). Can such a bound guarantee a low error rate on real images, from the training sample alone? And does [local elasticity](../book/glossary.md#local-elasticity) help?
#
# This chapter is our own; neither its theorems nor its experiment are in the paper. We certify a simple classifier, and compare the result with bounds that use no stability.

# %% tags=["hide-input"]
import lesutil.passive_threads

import math

import torch
from torch.nn import functional as F

import lesutil
from lesutil.chapters.certified import page
from lesutil.chapters.certified.binary_task import task_name
from lesutil.chapters.certified.image_tasks import edge_task, feature_tasks
from lesutil.chapters.proofs import figures
from lesutil.chapters.proofs.display import check
from lesutil.models.pretrained import imagenet_body
from lesutil.notebook import Index, Probability, Profile, start
from lesutil.theory.certificates import certificates, design
from lesutil.theory.checks import certificate_checks

# %% tags=["parameters", "hide-input"]
# fmt: off
profile: Profile = "quick"  # quick or paper; sets pretrained
seed: Index = 0  # draws the training and test samples
device: str = "auto"  # auto, cpu, cuda or cuda:N
data: str | None = None  # cifar10, digits or a path; by default LESUTIL_DATA
delta: Probability = 0.05  # the chance that a bound fails
pretrained: bool | None = None  # also certify on ResNet-18 features of every training image; by default only in paper
# fmt: on

# %% tags=["hide-input"]
run = start(
    "certified", globals(), quick={"pretrained": False}, paper={"pretrained": True}
)
images = run.images()
run.array("class_names", images.class_names)

# %% [markdown]
# ## The setting
#
# There are $C \ge 2$ classes. A point $z = (x, y)$ is an image and its class. A map $\phi$, fixed before the sample is seen,
# turns $x$ into a vector of length at most 1. A classifier has a weight vector $w_c$ for each class, and predicts the class
# with the highest score $w_c^\top\phi(x)$. Its **margin** is the true class's score less the best other one:
#
# $$
# \varrho(w, z) = w_y^\top\phi(x) - \max_{c \ne y} w_c^\top\phi(x).
# $$
#
# The **error rate** is the chance that $\varrho \le 0$, so a tie counts as a mistake. It jumps when a margin crosses 0, so it is not stable. We bound the **ramp loss** $\psi(\varrho)$ in its place,
# where $\psi(u)$ is $1 - u/\omega$ clipped to $[0, 1]$, for a fixed $\omega > 0$. That is 1 on every mistake or tie, so its
# mean on new data, the [risk](../book/glossary.md#risk) $R(w)$, is at least the error rate. It never rises with $u$, and it is $1/\omega$-Lipschitz.
#
# One number says how alike two random images are: $\nu$, the largest eigenvalue of $\mathbb{E}\,\phi\phi^\top$. For every
# vector $v$ we have $\mathbb{E}(v^\top\phi)^2 \le \nu\|v\|^2$. Always $\nu \le 1$, and features of length 1 that spread evenly over $k$
# orthogonal directions have $\nu = 1/k$. We do not know $\nu$, but the sample bounds it.
#
# <div class="lemma" id="lemma-eigenvalue">
#
# **Lemma (the limit on the eigenvalue)**
#
# Let $\hat\nu$ be the largest eigenvalue of $\frac1m \sum_j \phi(x_j)\phi(x_j)^\top$, for $m$ i.i.d. draws. With probability
# at least $1 - \delta_3$, we have $\nu \le \bar\nu$, where
#
# $$
# \sqrt{\bar\nu} = \min\Big(1,\ \sqrt{\hat\nu} + \sqrt{2\log(1/\delta_3)/m}\Big).
# $$
#
# </div>

# %% [markdown] tags=["aside"]
# ### The proof of the lemma
#
# **Idea.** Only one direction matters. It is unknown but not random, so the dimension costs nothing.
#
# <div class="proof">
#
# **Proof**
#
# Let $v$ be a top unit eigenvector of $\mathbb{E}\,\phi\phi^\top$, and suppose that $\nu > 0$. The terms
# $X_j = (v^\top\phi(x_j))^2$ are independent, lie in $[0, 1]$, and have the mean $\nu$. Their average is at most $\hat\nu$.
#
# Terms that are never negative have a thin lower tail. For $\xi \ge 0$,
# $e^{-\xi X} \le 1 - \xi X + \xi^2X^2/2$, and $\mathbb{E}X^2 \le \nu$. So $\mathbb{E}\,e^{\xi(\nu - X)} \le e^{\xi^2\nu/2}$. By
# Markov's inequality with $\xi = \sqrt{2u/(m\nu)}$, the average falls more than $\sqrt{2\nu u/m}$ below $\nu$ with probability at most $e^{-u}$.
#
# Take $u = \log(1/\delta_3)$. Outside that event, $\nu - \hat\nu \le \sqrt\nu\sqrt{2u/m}$. Divide by $\sqrt\nu + \sqrt{\hat\nu}$. ∎
#
# </div>

# %% tags=["aside"]
check(certificate_checks.EIGENVALUE)

# %% [markdown]
# ## Theorem 5′: class means are locally elastic
#
# The simplest classifier adds up the features of each class:
#
# $$
# w_c = \frac1m \sum_{j:\, y_j = c} \phi(x_j).
# $$
#
# We call these weights **class means**. Each is the mean of its class, times that class's share of the sample.
# Removing a point drops its term, and keeps the divisor $m$. Write $\varrho_j$ for the margin of these weights at $z_j$.
#
# <div class="theorem" id="theorem-5-prime">
#
# **Theorem 5′**
#
# Class means, under the ramp loss, are [locally elastically stable](../book/glossary.md#locally-elastic-stability) ([H2](definitions.ipynb#hypotheses)) with
#
# $$
# \beta(z, z') = \frac{|\phi(x)^\top\phi(x')|}{\omega}.
# $$
#
# So the [worst case](../book/glossary.md#worst-case) $M_\beta$ and the [own effect](../book/glossary.md#own-effect) $D$ are at most $1/\omega$, while the [worst average](../book/glossary.md#worst-average) $B$ and the
# [typical sensitivity](../book/glossary.md#typical-sensitivity) $Q$ are at most $\sqrt\nu/\omega$.
#
# Let the draws be i.i.d. Fix a split $\delta = \delta_1 + \delta_2 + \delta_3$, and put
# $\chi = \sqrt{2(1 - \delta_2)/\delta_2}$ and $H_m = \sqrt{\log(1/\delta_1)/(2m)}$. With probability at least $1 - \delta$, the
# error rate is at most
#
# $$
# \text{(a)} \quad \frac1m \sum_j \psi(\varrho_j) + \Big(1 + \frac{2}{\omega m}\Big) H_m + \frac{1 + (3 + \chi)\sqrt{\bar\nu}}{\omega m}.
# $$
#
# The next limit also holds with probability at least $1 - \delta$. Choose between the two before the sample is seen.
#
# $$
# \text{(b)} \quad \frac1m \sum_j \psi\Big(\varrho_j - \frac1m\Big) + H_m + \frac{(1 + \chi)\sqrt{\bar\nu}}{\omega m}.
# $$
#
# </div>
#
# **Idea.** This $\beta$ is large for images whose features are alike, and small for nearly orthogonal ones. That is what the paper means by local
# elasticity. Form (a) puts it in [Theorem 3](finite_sample.ipynb#theorem-3). Form (b) judges each point by the classifier that never
# saw it, and so pays for a point's effect on itself only where its margin is small.

# %% [markdown] tags=["aside"]
# ### The proof of Theorem 5′
#
# <div class="proof">
#
# **Proof**
#
# **The constants.** Removing $z_i$ changes one score at $x$, by $\phi(x_i)^\top\phi(x)/m$. The margin moves by no more, and
# $\psi$ is $1/\omega$-Lipschitz. That gives $\beta$. For every $x$, the mean of $(\phi(x)^\top\phi(x'))^2$ over $x'$ is at most
# $\nu$. This bounds $Q$ and, by Jensen's inequality, $B$.
#
# **(a)** Theorem 3 holds at these constants, with $M_l = 1$, except with probability $\delta_1 + \delta_2$. Its bound grows
# with $\nu$, and $\nu \le \bar\nu$ except with probability $\delta_3$.
#
# **(b)** Let $w^{-j}$ be the weights without $z_j$, and $f_j = \psi(\varrho(w^{-j}, z_j))$. As $w^{-j}$ ignores $z_j$, we have
# $\mathbb{E}_j f_j = R(w^{-j})$. With the $g_j$ and the [remainder](finite_sample.ipynb#lemma-remainder) $W$ of these $f_j$,
#
# $$
# \frac1m \sum_j R(w^{-j}) = \frac1m \sum_j f_j + \frac1m \sum_j (\mathbb{E} g_j - g_j) + \frac Wm. \qquad (\ddagger)
# $$
#
# We bound its four parts in turn.
#
# 1. By H2, $R(w) \le R(w^{-j}) + \sqrt\nu/(\omega m)$ for each $j$.
# 2. Removing $z_j$ lowers its own margin by $\|\phi(x_j)\|^2/m \le 1/m$. So $f_j \le \psi(\varrho_j - 1/m)$.
# 3. The $g_j$ are independent and lie in $[0, 1]$. By Hoeffding's inequality, their term exceeds $H_m$ with probability at most
#    $\delta_1$.
# 4. Let $f_j^i$ be $f_j$ with $z_i$ removed as well. The two differ by at most $\beta(z_i, z_j)/m$, so the lemma on the
#    remainder gives $\mathbb{E}W^2 \le 2\nu/\omega^2$. By Cantelli's inequality, $W$ exceeds $\chi\sqrt\nu/\omega$ with
#    probability at most $\delta_2$.
#
# Add these, and put $\bar\nu$ for $\nu$ at the cost of $\delta_3$. ∎
#
# </div>

# %% tags=["aside"]
check(certificate_checks.THEOREM_5_PRIME)

# %% [markdown]
# With 1 in place of $\bar\nu$, the theorem uses uniform stability alone: then $B = Q = M_\beta$, and $\delta_3$ is not needed. We call that
# version **worst case only**. Whatever it loses is the gain from local elasticity.
#
# <div class="exercise">
#
# **Exercise**
#
# Form (b) subtracts $1/m$ from each margin. Show that it must: give every point a direction of its own.
#
# </div>

# %% tags=["hide-cell"]
n = 10_000
own_votes = torch.full((n,), 1 / n).double()  # each point's margin
spread = math.sqrt(1 / n) + math.sqrt(
    2 * math.log(1 / (0.05 * certificates.SHARES[2])) / n
)
with_it = certificates.class_mean_terms(own_votes, 1 / n, spread, 0.05)
without = (
    sum(with_it.values())
    - with_it[certificates.TRAINING_LOSS]
    - with_it[certificates.OWN_EFFECT]
)
run.say(f"""
    Take $m$ = {n:,}, $\\omega = 1/m$ and $\\delta = 0.05$. Each point votes for itself, so its margin is $1/m$, and the training
    loss is 0. Without the subtraction, the limit would be {without:.2f}. But a fresh point has every score 0, so the error rate
    is 1. With the subtraction, the limit is {sum(with_it.values()):.2f}.
""")

# %% [markdown]
# ## A sample that meets the hypotheses
#
# The theorem asks for independent draws, and a data set with fixed class counts is not that. So we draw each example's class
# at random, and then take an unused image of that class. The task has two equally likely sides, so a guess that ignores the
# image is wrong half the time.
#
# The theorem also asks that $\phi$ and $\omega$ be fixed before the sample is seen. So we first set aside a **design part**,
# the first images of each class, and choose on that part alone.

# %%
task = edge_task(images, seed, run.device)
m, held_out = len(task.train.labels), len(task.test.labels)

# %% [markdown]
# A fixed formula gives each image its mean colours and edge strengths on a $4 \times 4$ grid. For $\phi$ we keep the leading
# principal components of these numbers, whiten them, append a constant, and scale to length 1. Whitening is what makes $\nu$
# small. The number of components and $\omega$ come from a grid: we take the point that promises the least limit.

# %%
whole = design.Embedding.of(task.design.features)
plan = design.plan_class_means(whole, *task.design, classes=2, m=m, delta=delta)
phi, omega = plan.embedding, plan.omega

# %% tags=["hide-input"]
run.say(f"""
    The task is {task_name(images)}. It has {len(task.design.labels):,} design images, $m$ = {m:,} training images, and
    {held_out:,} test images, which no stability bound sees. The plan has {phi.components} components and $1/\\omega$ =
    {1 / omega:,.4g}. It lies {"inside" if plan.is_inside else "on the edge of"} its grid.
""")

# %% [markdown]
# ## The certificate
#
# Only now do we use the training sample. Here is the whole of it, by form (b). The split of $\delta$ is the same in every run.

# %%
x, y = phi(task.train.features), task.train.labels
weights = x.T @ F.one_hot(y, 2).double() / m
scores = x @ weights
margin = (scores[:, 1] - scores[:, 0]) * (2 * y - 1)

delta_1, delta_2, delta_3 = (share * delta for share in certificates.SHARES)
nu_hat = float(torch.linalg.eigvalsh(x.T @ x / m)[-1])
root_nu = min(1, math.sqrt(nu_hat) + math.sqrt(2 * math.log(1 / delta_3) / m))
chi = math.sqrt(2 * (1 - delta_2) / delta_2)

certificate = float((1 - (margin - 1 / m) / omega).clamp(0, 1).mean())
certificate += math.sqrt(math.log(1 / delta_1) / (2 * m))
certificate += (1 + chi) * root_nu / (omega * m)

terms = certificates.class_mean_terms(
    margin, omega, certificates.spread_limit(x, delta), delta
)
assert math.isclose(certificate, sum(terms.values()))  # lesutil agrees

# %% [markdown]
# The figure puts it beside four other limits for the same classifier. The step from the third bar to the first is what local elasticity gains on these features, which were chosen to suit the first
# bar. The third bar has its own best $\omega$, and the fourth shares that of the first. The last bar uses the test images.

# %% tags=["hide-input"]
bars, test_error = page.headline(run, task, plan, weights, delta)
run.figure(
    "risk",
    figures.risk_bounds(bars, test_error),
    alt="Five limits on the error rate of one classifier, beside guessing and the test error.",
    caption="Limits on the error rate of the class means. A bar stops at 1, past which it says nothing.",
)
found = run.metrics
run.say(rf"""
    The proved $B/M_\beta$ is at most {page.at_most(root_nu)}. The certificate allows {found["gap_bound"]:.4f} for the gap in the ramp loss, and the test images show
    {found["measured_gap"]:.4f}. As a check, we trained again without each of five points. The largest change in a loss was {found["refit_ratio"]:.3f} of its proved bound.
""")

# %% [markdown]
# <div class="warning">
#
# **Warning**
#
# Three assumptions are only roughly true, and no term pays for them.
#
# - **Independence.** The images of a class are taken to be independent draws from one distribution, and the error rate is
#   that under this distribution. Collected images, CIFAR-10 among them, hold near-duplicates.
# - **Choices in advance.** We wrote the features, the grids and the split of $\delta$ with these public images at hand. The
#   pretrained network below is taken to be independent of them.
# - **Exact arithmetic.** We neglect floating-point rounding.
#
# Each limit holds for one draw of the sample. Running many seeds and reporting the best would void it.
#
# </div>
#
# ## Theorem 5: softmax regression
#
# The same argument covers a classifier that is fitted to the cross-entropy, with a penalty. The table of rivals below includes its limit.

# %% [markdown] tags=["aside"]
# ### The statement and its proof
#
# Let $\ell(w, z)$ be the cross-entropy of the softmax of the scores, and
# $\|w\|^2 = \sum_c \|w_c\|^2$. For a fixed $\lambda > 0$, let $w$ minimise
#
# $$
# \frac1m \sum_j \ell(w, z_j) + \lambda\|w\|^2.
# $$
#
# With two classes this is logistic regression. As before, $\varrho_j$ is the margin of $w$ at $z_j$, and dropping a term keeps the
# divisor $m$.
#
# <div class="theorem" id="theorem-5">
#
# **Theorem 5**
#
# Let $d_j = \|\nabla\ell(w, z_j)\|/(2\lambda m)$, with the mean $\bar d$. With the draws, the split, $H_m$ and $\bar\nu$ of
# Theorem 5′, and with probability at least $1 - \delta$, the error rate is at most
#
# $$
# \begin{aligned}
# & \frac1m \sum_j \psi\big(\varrho_j - \sqrt2\, d_j\big) + H_m + \frac{\sqrt{2\bar\nu}\; \bar d}{\omega} \\
# & \qquad + \frac{1}{\lambda\omega m} \sqrt{\frac{\bar\nu\,(1 - \delta_2) \log C}{\delta_2}}.
# \end{aligned}
# $$
#
# </div>
#
# **Idea.** [Lemma 4.1](kernels.ipynb#lemma-4-1) lets the weights move straight towards every test point at once. But the move that
# $z_i$ causes is independent of another point $z_j$, and a mean square is all that the remainder needs.
#
# <div class="proof">
#
# **Proof**
#
# **1. Margins and gradients.** Add $h$ to the weights. The vector of scores moves by $s = (h_c^\top\phi(x))_c$, and the margin by
# at most $\max_{c \ne y} |s_y - s_c| \le \sqrt2\,\|s\|$. Here $\|s\| \le \|h\|$. Over a point that is independent of $h$, the mean of
# $\|s\|^2$ is at most $\nu\|h\|^2$.
#
# Let the softmax give the true class the probability $1 - q$. The other classes share $q$, so $\|\nabla\ell\|^2 \le 2q^2$. And
# $2q^2 \le -\log(1 - q) = \ell$, because both sides vanish at 0, and their slopes obey $4q \le 1/(1 - q)$. So
# $\|\nabla\ell\|^2 \le \ell$.
#
# **2. Dropping a term.** Without the term of $z_j$, the objective is still $2\lambda$-strongly convex, and its gradient at $w$ is
# $-\nabla\ell(w, z_j)/m$. So its minimiser $w^{-j}$ is within $d_j$ of $w$. The same holds when a second term is dropped.
#
# **3. The first three terms.** Put $f_j = \psi(\varrho(w^{-j}, z_j))$, so that $(\ddagger)$ holds again. By steps 1 and 2,
# $f_j \le \psi(\varrho_j - \sqrt2\,d_j)$ and $R(w) \le R(w^{-j}) + \sqrt{2\nu}\,d_j/\omega$. Hoeffding's inequality gives $H_m$ as before.
#
# **4. The remainder.** Let $f_j^i$ use the weights $w^{-ij}$, fitted without both points. The move $w^{-j} - w^{-ij}$ is independent of
# $z_j$. So by steps 1 and 2,
#
# $$
# \mathbb{E}(f_j - f_j^i)^2 \le \frac{2\nu}{\omega^2} \cdot \frac{\mathbb{E}\,\ell(w^{-j}, z_i)}{(2\lambda m)^2}.
# $$
#
# Zero weights have the loss $\log C$ everywhere and no penalty, and $w^{-j}$ does at least as well on its objective. So
# $\sum_{i \ne j} \ell(w^{-j}, z_i) \le m \log C$. The [lemma on the remainder](finite_sample.ipynb#lemma-remainder) now gives
# $\mathbb{E}W^2 \le \nu \log C/(\lambda\omega)^2$. Apply Cantelli's inequality, and put $\bar\nu$ for $\nu$. ∎
#
# </div>
#
# **The solver is not exact.** By strong convexity, computed weights are within $\epsilon = \|\text{gradient}\|/(2\lambda)$ of $w$, where
# the gradient is that of the objective. The gradient of $\ell$ is $\frac12$-Lipschitz. So we add $\epsilon/2$ to each gradient's norm in $d_j$,
# subtract $\sqrt2\,\epsilon$ from each margin, and add $\sqrt2\,\epsilon/\omega$ for the risk. The last two hold because no margin
# moves by more than $\sqrt2\,\epsilon$ between the two sets of weights. The limit then covers the computed weights.

# %% tags=["aside"]
check(certificate_checks.THEOREM_5)

# %% [markdown] tags=["aside"]
# <div class="exercise">
#
# **Exercise**
#
# Fix an image on which class means have no tie. Show that softmax regression makes the same prediction, once $\lambda$ is large enough.
#
# </div>

# %% tags=["hide-cell", "aside"]
fitted = certificates.softmax_fit(x, y, classes=2, penalty=100.0).weights
agree = float(((x @ fitted).argmax(1) == scores.argmax(1)).double().mean())
run.say(f"""
    Small weights give each class a probability near $1/C$. A zero gradient then makes $2\\lambda w_c$ the class mean, less a vector
    that all classes share. At $\\lambda = 100$ the two agree on {agree:.2%} of the training images.
""")

# %% [markdown] tags=["aside"]
# ### Which terms are needed?
#
# Two problems test the terms of these certificates. In *noisy labels*, $\phi = 1$ and the class is a coin with the chance 3/4;
# we take the sample at the lucky 5% quantile. In *orthogonal points*, every point has a direction of its own, and
# $\delta = 0.6$. There every fresh point is a tie, so the error rate is 1. The table deletes a term, and shows where the rest falls below the true error rate. For the other terms we know no
# such problem, and they rest on the proof alone.

# %% tags=["remove-input", "aside"]
run.table("needed_terms", page.term_rows())

# %% [markdown]
# ## Rivals, and better features
#
# Stability is one of several ways to certify a classifier. We compute four others for a softmax regression, in their textbook forms, which we do not prove.
#
# | Rival | What it charges for |
# |---|---|
# | Rademacher | the size of the weights, over the margin and $\sqrt m$ |
# | PAC-Bayes | the divergence of Gaussian weights from a Gaussian prior at 0; it certifies the *randomised* classifier |
# | Occam | the number of bits in the weights, after rounding |
# | Held-out fifth | the chance error of testing on one fifth of the sample; it trains on the rest |
#
# With `pretrained`, we repeat this comparison on the features of an ImageNet ResNet-18, for two classes and for all ten. In the table, each cell is a limit on an error rate, with that classifier's test error
# in brackets. Here *worst case only* chooses its own features, so it gives the fairer measure of what elasticity gains.

# %%
tasks = {"edges, 2 classes": task}
if pretrained and (body := imagenet_body()):
    features = page.training_features(body, images, run)
    for each in feature_tasks(images, features, seed):
        tasks[f"ResNet, {each.classes} classes"] = each
elif pretrained:
    run.notice(
        "The ImageNet weights cannot be had, so the pretrained features are left out."
    )

page.keep(run, {title: page.certify_task(each, delta) for title, each in tasks.items()})


# %% tags=["remove-input"]
def show_limits(source):
    run.table("limits", page.limit_rows(source), source=source)


# %% tags=["remove-input", "recorded"]
record = run.paper_record()
show_limits(record)

# %% [markdown] tags=["recorded"]
# In the recorded run, local elasticity tightens the certificate of class means on each task<!-- elasticity_tightens -->: from 0.236<!-- edges_plain --> to 0.192<!-- edges_best --> on
# edges, from 0.127<!-- two_plain --> to 0.098<!-- two_best --> on the ResNet's features, and from 0.473<!-- ten_plain --> to 0.391<!-- ten_best --> with ten classes. That beats
# the Rademacher and PAC-Bayes limits every time<!-- beats_two_rivals -->, and Occam's only with ten classes<!-- beats_occam_once -->. Holding out a fifth is always
# tighter<!-- held_out_wins -->.

# %% tags=["remove-input", "this-run"]
show_limits(run.snapshot())

# %% [markdown] tags=["aside"]
# ### How the comparison is made
#
# Rademacher, PAC-Bayes and Occam may tune themselves on the training sample, and pay for that by a union bound. Sharper forms of each exist. They
# try only two penalties and four embeddings, so a close result could change with a wider search. Past two classes, PAC-Bayes uses a
# quadrature, whose error we neglect.
#
# Every stability row has a plan from the design part, and Theorem 5 takes the features of the class means. The ResNet sees the images at 128 pixels. For its tasks the design part, the sample and the test set
# all come from the data set's training images. There the data set's classes are equally likely, so the two sides need not be.
#
# A test error is an estimate, and may exceed a tight limit by chance. Each limit holds at its own $\delta$, so to report the least of them would need a union bound.
#
# These are the plans for class means and softmax regression. A $\lambda$ at the top of its grid means that Theorem 5 asks for class means, as in the exercise on it.


# %% tags=["remove-input", "aside"]
def show_plans(source):
    run.table("plans", page.plan_rows(source), source=source)


# %% tags=["remove-input", "aside", "recorded"]
show_plans(record)

# %% tags=["remove-input", "aside", "this-run"]
show_plans(run.snapshot())

# %% [markdown] tags=["aside", "recorded"]
# ### What the proved β looks like
#
# The figure averages the proved $\beta$ over the design images of each pair of classes. Its lower row has our influence estimates from
# [the paper's experiment](influence.ipynb). Those are for other classifiers and another loss, so compare the patterns and not the
# scales. Look for a brighter diagonal, and for brighter cells where two classes look alike. A class is a coarse
# measure of resemblance: the worst case, $1/\omega$, needs two images with parallel features.

# %% tags=["remove-input", "aside", "recorded"]
run.figure(
    "beta_maps",
    page.beta_maps(record, run.committed("influence")),
    alt="Class maps of the proved beta of class means, above those of the influence estimates.",
    source=record,
    caption="Mean β by class, proved and estimated.",
)

# %% [markdown] tags=["aside", "recorded"]
# In the recorded run, the mean proved $\beta$ within a class is 1.14<!-- edges_diagonal --> times that between classes for edges, and 1.48<!-- ten_diagonal --> times
# for the ResNet's features.
# The proved $\beta$ never looks at a label. So any diagonal that it has comes from resemblance between the images.

# %% [markdown]
# ## Your own features
#
# `lesutil.certify` makes a certificate in one call. It sets a random tenth of the rows aside for the design, trains class means on the
# rest, and returns the classifier with its limit by form (b). The rows must be i.i.d., and whatever made the features must not have
# been trained on them. [The manual](../book/library.md) has the details.

# %%
mine = lesutil.certify(
    task.train.features, task.train.labels, delta=delta, device=str(run.device)
)
mine

# %% [markdown]
# <div class="exercise">
#
# **Exercise**
#
# Suppose that we chose among 100 plans by their limits on the *training* sample. What would that cost?
#
# </div>

# %% tags=["hide-cell"]
shared = certificates.class_mean_terms(
    margin, omega, certificates.spread_limit(x, delta / 100), delta / 100
)
run.say(f"""
    A union bound gives each plan $\\delta/100$. Hoeffding's term grows only with the root of a logarithm, but the remainder grows
    tenfold. The limit would rise from {page.at_most(certificate)} to {page.at_most(sum(shared.values()))}.
""")

# %% [markdown]
# ## So, can stability certify a classifier?

# %% [markdown] tags=["recorded"]
# Yes, a linear one. On CIFAR-10, with a ResNet's features and two classes, the error rate is at most 0.098<!-- two_best --> with 95% confidence, under
# the three assumptions of the warning. Local elasticity helps: the worst case alone gives
# 0.127<!-- two_plain -->. It makes a small $\omega$ cheaper. The two plans also choose different features, so these limits are for different classifiers.
# But to certify one model on these tasks, holding data out is still tighter<!-- held_out_wins -->.

# %% tags=["remove-input", "this-run"]
run.say(f"""
    In this run, on the edge features, the error rate is at most **{page.at_most(certificate)}** with {100 * (1 - delta):g}% confidence, which
    {"beats guessing" if certificate < 0.5 else "does not beat guessing, on these data and at this size"}. On the same features, the worst case alone gives {page.at_most(found["worst_case_only"])}.
""")

# %% tags=["remove-input"]
run.finish()
