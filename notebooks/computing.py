# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Speed and memory
#
# How long does a measurement take, and how does that compare with other ways to get the same values? `make bench` measures each case on a CPU with two cores, and this page shows its
# [records](../book/glossary.md#record). The table's last rows are from another machine, with a GPU.

# %% tags=["remove-input"]
import lesutil.passive_threads

from lesutil.chapters import computing
from lesutil.notebook import Profile, start

# %% tags=["parameters", "remove-input"]
profile: Profile = "quick"  # quick or paper; this page only draws a record

# %% tags=["remove-input"]
run = start("computing", globals())

# %% [markdown]
# ## Times
#
# A survey times each feature at a small size, and then with one thing at a time ten times as large. For those rows the *seconds* are for the small size, the ratio spans all the
# sizes, and the note says how each makes our time grow. Single cases follow, each at the size that it names, and beside the best peer if there is one.

# %% tags=["remove-input"]
survey, record = run.committed("survey"), run.committed("benchmarks")
lines = computing.survey_lines(survey)
on_a_gpu = computing.survey_lines(run.committed("gpu_survey"))
rows = [*computing.table_rows(lines, record), *computing.gpu_rows(on_a_gpu)]
run.table("benchmarks", rows, source=record)
run.table("survey", lines, source=survey, shown=False)
short = computing.shortfalls(lines)
run.say(f"""
    On the CPU, of {short["compared"]} comparisons with the plain way, `lesutil` is slower in {short["slower"]}, and by over {computing.NOTICEABLE} s in
    {short["noticeably"]}. It misses {short["missed"]} of its {short["targets"]} targets for a ratio; the table also has one in seconds.
""")

# %% [markdown]
# Beside its machine's CPU, the GPU wins every comparison but the reruns of a small network<!-- only_reruns_lose -->. For those, give `device="cpu"`.

# %% [markdown] tags=["aside"]
# ### The method in full
#
# - **The survey** is `make bench-survey`. This page's run saves all its lines as `tables/recorded_survey.csv`. The two ways take turns in one process, on
#   Gaussian classes. In the table, a small size has 200 rows, 200 test points, 4 classes, 10 features and 5 groups; `rerun` has 40 rows and 2 classes for an estimator and 100 rows
#   for a `Training`; `attribute` has 100 rows and 100 test points, and `certify` 5,000 rows. *Runs* are seeds: 10 for `attribute` and `what_if`, and otherwise 1. The small `Loop` is rerun for ten rows. The 200 MB are a
#   `Loop`'s data: 2,000 *wide* rows, or 16,000 as large as CIFAR-10's *images*. On those a run is one epoch of a linear layer. A median leaves out the first call's imports and the start of the workers.
# - **The plain ways** are in `benchmarks/`. A slow one is timed on a few rows, and scaled to all. They add no input checks, and make no run twice to see that it repeats.
#   A held-out limit answers `certify`'s question with a test set, `auto` and `newton` estimate the refits, and `attribute` only predicts what a training a row measures.
# - **The commands** run `your_network` from a cold cache, with 60 trainings on 300 digits. Their times include the imports.
# - **The rows for a GPU** are `make bench-survey ARGS=--gpu`. Data start and end on the CPU, and the error is against the CPU's values. The first-order step is in float32, and the
#   others in float64. That command also times `attribute` beside kronfluence, which is not recorded<!-- attribute_is_unrecorded -->. The commands, the estimators and the `Loop` of 200 MB have no such row.
# - **The large cases** each run in a new process. Their times are the median of five calls, or the best of up to three, on shared machines where a time can vary twofold. The last layers have ten
#   classes and 512 features in float64: the images named below through the ImageNet ResNet-18, with $\lambda = 10^{-7}$ unless said, or Gaussian features for the summaries. The SGD step uses
#   Gaussian images in float32. The two-layer network has the paper's sizes, and the CNN is that of [its chapter](stability.ipynb), on 1,000 images. The book's times leave out installing and downloading.
# - **The error** is the largest difference from a reference, over its largest value; a slow one covers only a few rows. The reference is dattri's dense Hessian, or else conjugate gradients for one training class's means;
#   scikit-learn at a tight tolerance for refits; and the plain loop or pyDVL's row means for reruns and the SGD step.
# - **Peers** for influence get one full batch in float64, where they are exact and fastest. A slow peer is timed on part of the work, and scaled. scikit-learn starts from the minimiser, and in the large cases only its `fit` is timed. Captum holds 200 gradients at a time, with
#   no random projection, and needs 19 GB. `book/records/benchmarks.json` has the slower peers, further cases, and each case's commit.

# %% tags=["remove-input", "aside"]
made = record.provenance
peers = ", ".join(
    f"{peer} {made['versions'][peer]}"
    for peer in ("dattri", "captum", "scikit-learn", "torch")
)
run.say(f"""
    The survey has {len(lines)} lines, each the median of at least {lines.repeats.min()} calls, on a {" or a ".join(lines.device.unique())}.
    The large cases ran on a {made["device"]}, with {peers} and pyDVL 0.10.0. Their images are {made["data"]}.
    The GPU was an {on_a_gpu.device[0]}.
""")

# %% [markdown]
# ## A random algorithm
#
# If training is random, what counts is how soon the [limits](../book/glossary.md#limits) get narrow. The figure compares the plan of `rerun` with a plain loop that gives each row the same number of seeds.

# %% tags=["remove-input"]
run.figure(
    "widths",
    computing.width_against_seconds(record),
    alt="The width of the limits on B against the seconds spent, for two plans, on logarithmic axes.",
    caption="A small ReLU network, with one call of each plan at 2, 5, 10 and 20 runs a row. The plain loop's seconds are scaled from a few of its runs. Lower left is better.",
    source=record,
    data="scikit-learn's digits",
)

# %% [markdown]
# With the same number of runs, `rerun`'s limits on $B$ are at least 5<!-- narrower --> times narrower, and they come at least 20<!-- sooner --> times sooner.
#
# ## Where the speed comes from
#
# A last layer with $C$ classes and $d$ features has a Hessian with $(Cd)^2$ entries: 7.5 GB for CIFAR-10's pixels. `lesutil` inverts
# it exactly, in float64, and with few examples can avoid forming it. Small networks are rerun many at a time. The folds derive each method.

# %% [markdown] tags=["aside"]
# ### The Hessian of a softmax head
#
# Let $X$ be the $m \times d$ features, with a column of ones for the bias, and $p_i$ the softmax output of example $i$. Its
# gradient is $r_i \otimes x_i$, where $r_i$ is $p_i$ minus the one-hot label, and
#
# $$
# H = \frac1m \sum_{i=1}^m \left(\operatorname{diag}(p_i) - p_i p_i^\top\right) \otimes x_i x_i^\top + \lambda I.
# $$
#
# **More features than examples.** Every training gradient, and the minimiser, lie in the span of the training rows. So we take the
# logits from the full features, and then change to an orthonormal basis of that span, by QR. From here on, $d \le m$.
#
# **Few examples: Woodbury's identity.** The $\operatorname{diag}(p_i)$ terms and the penalty are block diagonal, with one block
# $L_c L_c^\top$ for each class. The $p_i p_i^\top$ terms have rank at most $m$. Put $Z_c = X L_c^{-\top}$, let $Q_c$ be the
# diagonal matrix of the $p_{ic}/\sqrt m$, and let $U = [Q_1 Z_1, \dots, Q_C Z_C]$. Let $L$ have the blocks $L_c$ on its diagonal.
# Then $H = L (I - U^\top U) L^\top$, and
#
# $$
# H^{-1} = L^{-\top} \left(I + U^\top S^{-1} U\right) L^{-1}, \qquad S = I - U U^\top.
# $$
#
# That takes $C$ factorisations of size $d$ and one of size $m$. We want the *values*: the influence estimates for all pairs of
# a training and a test point. Write $U_c = Q_c Z_c$ and, with primes for
# the test side, $T_c = R'_c Z'_c$, where $R'_c$ is the diagonal matrix of the $r'_{jc}$. A training residual $r_{ic}$ equals
# $p_{ic}$ in every class but the row's own, $y_i$, where it is $\rho_i = (p_{iy_i} - 1)/p_{iy_i}$ times as large. So split each
# row of two sums into the term of its own class, $O$, and the others, $E$:
#
# $$
# \sum_c U_c U_c^\top = E + O, \qquad \sum_c U_c T_c^\top = E' + O'.
# $$
#
# Then $S = I - E - O$, and with $\rho$ as a diagonal matrix,
#
# $$
# -\sqrt m \cdot \text{values} = (E' + \rho O') + (E + \rho O)\, S^{-1} (E' + O').
# $$
#
# One class is held at a time, and its matrix products add straight into these sums. Keeping $O$ apart, rather than subtracting
# it later, saves the digits of a point that is fitted almost perfectly. $S$ still comes from a cancellation, which costs digits
# as $\|x\|^2/\lambda$ grows; past $10^{12}$, and at $\lambda = 0$, the next route takes over.
#
# **Many examples: Cholesky.** Each $r_i$ sums to zero, so we work in a basis of the $C - 1$ directions that do, which also
# removes the softmax's flat direction. There we form $H$, of size $N = (C-1)d$, and factor it. Binary and squared losses always
# go this way, with $N = Cd$. Rows are then computed in blocks. Past 256 MB, `by_class`, `constants` and `top` share one pass over
# those blocks, and `values` is built only if it is read.

# %% [markdown] tags=["aside"]
# ### Newton steps and refits, and the sizes that each route serves
#
# Both routes give a factor $F$ with $H^{-1} = F^\top F$. Removing example $i$ changes $H$ by a matrix of rank at most $C$. Let $J_i$ be the
# Jacobian of its outputs in the weights, and $A_i$ the Hessian of its loss in the outputs. With $M_i = J_i H^{-1} J_i^\top/m$ and $W_i = J_i F^\top$, Woodbury's identity gives
#
# $$
# H_{-i}^{-1} = F^\top \left(I + \tfrac1m W_i^\top (I - A_i M_i)^{-1} A_i W_i\right) F.
# $$
#
# So each Newton step costs one $C \times C$ solve on top of the shared factor. A block's $W_i$ are written out, except on the Cholesky route
# if $d \le \min(32, 2C)$. There $M_i$ takes $(Cd)^2$ operations, and a product with $W_i$ is a solve with the factor. A refit starts from that step and runs L-BFGS,
# with $H_{-i}^{-1}$ as its first guess at the curvature. A block of refits shares its features, so each iteration is a few matrix
# products. A refit ends when its next step would move the training logits by less than $10^{-6}$ of their move so far; `auto` starts at $10^{-2}$.
#
# | Route, for $n$ test points | Taken when | Operations grow as | Main memory terms, in float64 numbers |
# |---|---|---|---|
# | Woodbury, influence | $m < N/2$ | $Cd(m + n)(m + d) + m^2(m + n)$ | $3m^2 + 3mn$, or about $2m^2 + 4Cdm + n(Cd + m)$ in blocks |
# | Cholesky, influence | $m \ge N/2$ | $N^3 + (m + n)N^2 + mnN$ | $2N^2 + nN + md$ |
# | Newton | either | a factor for each of 10 to 20 steps of the fit, then about twice influence | about $2m^2 + 4Cdm$, or $3N^2$ |
# | Refits | either | Newton, and $Cd(m + d)$ or $N^2 + Cdm$ for each row and iteration | as Newton |
#
# Woodbury's influence goes in blocks past 256 MB of values, or with class weights or smoothing.
# Work that fits neither route is refused before the features are computed, with the size that it needs.

# %% [markdown] tags=["aside"]
# ### One SGD step
#
# A step has the size $\gamma$.
#
# **First order.** The values are $-\gamma\, \nabla l(z_i) \cdot \nabla l(z)$, a sum over the parameters, so `sgd_step` adds
# them up one layer at a time. Let a linear or convolutional layer have inputs $a_s$ at $S$ positions, and let $g_t$ be the
# gradient of the loss in its outputs at $T$ positions. A *tap* is one position within the kernel; a linear layer has one.
# If tap $k$ reads position $s(k, t)$, and $a = 0$ in the padding, the
# gradient in that tap's weights is $\sum_t g_t\, a_{s(k,t)}^\top$. For two examples, the layer therefore contributes
#
# $$
# \sum_k \Big\langle \sum_t g_t\, a_{s(k,t)}^\top,\ \sum_{t'} g'_{t'}\, a_{s(k,t')}'^\top \Big\rangle
# = \sum_{t, t'} (g_t \cdot g'_{t'}) \sum_k a_{s(k,t)} \cdot a'_{s(k,t')}.
# $$
#
# With $K$ taps that meet more than padding, the left side costs $K c_\text{in} c_\text{out}$ multiply-adds a pair. The
# right side costs $S^2 c_\text{in} + T^2 c_\text{out}$, and at most $K T^2$ additions, as each $a_s \cdot a'_{s'}$ serves
# every tap. Each layer takes the cheaper side. For ResNet-18 at 32 pixels that is about 0.5 million multiply-adds a pair,
# against 11 million for whole gradients, and only $a$ and $g$ are kept: 0.4 MB an example, against 45 MB. A weight that is used twice counts as
# one layer with the positions of both uses.
#
# Every other parameter (normalisation, embeddings, attention, grouped convolutions) has its per-example gradients written
# out, in blocks. So does any layer whose weight has another use, or whose rows are not the examples in order; a trial
# batch finds these. The answer is the same, and the time and memory grow with the number of such parameters.
#
# **Exact.** If only a final linear layer is trainable, a step on $z_i$ moves the outputs at features $x$ by
# $-\gamma\, (x_i \cdot x + 1)\, \partial l(z_i) / \partial f$, with no approximation. Otherwise each row takes a step on a
# float64 copy of the model, and runs it on every test point. On a CPU, plain 2-d convolutions are matrix products over the
# pixels under one row of the kernel. These are adjacent in memory, so no patch is copied and no padding is multiplied, unless that row has under 64 numbers.
# A small model with no convolution takes many steps side by side, through `torch.vmap`, if a trial with every weight moved matches the copy.
#
# | Route, for $m \times n$ values | Time grows as | Working memory |
# |---|---|---|
# | first order | $mn$, after $m + n$ backward passes | two blocks of at most 2,048 examples, and 0.8 GB each on a CPU |
# | exact, last layer | $mn$, after $m + n$ forward passes | the features, and one block of outputs |
# | exact, any model | $mn$ forward passes | three float64 copies of the weights, and one batch; side by side, about 16 MB on a CPU |
#
# Past one block, first order repeats the test points' backward passes for each block of training points. The inputs, and
# the values at 8 bytes each, are held whole; a matrix that would not fit is refused at once, and `rows=` takes a part.
# Exact values carry the rounding of the loss itself, about $10^{-16}$ times the logits, so smaller changes are lost.

# %% [markdown] tags=["aside"]
# ### Many reruns at once
#
# A plain rerun of a small model can spend much of its time between operations. `rerun` saves time in four ways.
#
# - **Runs go side by side.** Their weights are stacked along a new axis, and `torch.vmap` takes one step for all of them. Each has
#   its own seed, and its own weights for the rows. The stack's size follows the largest cache of a CPU, or the free
#   memory of a GPU. A short trial must first match the plain loop.
# - **A plain sequence of layers needs no graph.** Its gradients are written out, as batched matrix products. A convolution is such a
#   product on the image's patches. This serves linear layers, convolutions, max pooling, the usual activations and, on a CPU, BatchNorm.
# - **They share their start.** Until a row is first drawn, the run without it is the run with it. So the rows are sorted by that
#   step, and each stack of one seed branches off a common run. On average this saves up to half an epoch.
# - **The two-layer network's runs share their active units.** Runs that differ by one row stay close. So on a given input, a
#   ReLU is nearly always on in all of them, or off in all. The range of each weight over the stack proves which. One matrix product
#   then gives those units' outputs for every run, and one more their gradients. The few units in doubt are computed run by run,
#   so nothing is approximated.
#
# A model that `vmap` cannot follow runs one row at a time, and on a CPU so does one with convolutions and BatchNorm that is not a plain sequence, as `vmap` is slower there. So do scikit-learn's estimators and your own
# functions, for which `n_jobs` pays if the runs are many and long.

# %% tags=["remove-input"]
run.finish()
