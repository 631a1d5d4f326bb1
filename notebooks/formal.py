# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # The main theorem, proved in Coq
#
# The paper's proof has [three false steps](errata.ipynb), and a written proof of ours could have one too. Why believe the theorem? Because a
# *proof assistant* has checked a proof of it, for distributions on finitely many points. Coq takes a statement and a proof, and a small *kernel* verifies every step down to the
# axioms. What is left for you is to check that the statement is the right one. This chapter does that, line by line.

# %% tags=["hide-input"]
import lesutil.passive_threads

from lesutil.chapters.proofs import coq
from lesutil.notebook import Profile, start

# %% tags=["parameters", "remove-input"]
profile: Profile = "quick"  # quick or paper; they are the same here

# %% tags=["remove-input"]
run = start("formal", globals())

# %% [markdown]
# ## What was checked
#
# The files are in `book/proofs`, and `make proofs` checks them. It fails if a proof is missing, or uses an axiom beyond the four that
# Coq's library of real analysis uses.

# %% tags=["hide-input"]
proofs, is_checked_now = coq.check_or_recall()
run.table("theorems", coq.theorem_rows(proofs))
if is_checked_now:
    when = "in this build"
else:
    when = "earlier, and **not in this build**, which has no Coq"
axioms = ", ".join(f"`{axiom}`" for axiom in coq.axioms(proofs))
run.say(f"""
    Coq {proofs["coq"]} checked these {when}. The files' digest starts with `{proofs["digest"][:12]}`. The axioms are {axioms}.
""")

# %% [markdown]
# ## What you must audit
#
# Only [Statement.v](../book/proofs/Statement.v), which is shown here from the file. A distribution is a list of atoms with their masses. A sample is a list of
# $m$ independent draws, so a mean over samples is a finite sum. `prob_le m F b` is $\mathbb P(F(S) \le b)$.

# %% tags=["remove-input"]
run.say(
    coq.source(
        "sum", "distribution", "Context {Z : Type} (P", "mean", "sample_mean", "prob_le"
    )
)

# %% [markdown]
# `loss s z` is $l(\mathcal A_S, z)$, and `gap` is $\Delta$, the risk minus the training loss. `INR m` is $m$ as a real number. In
# [H2](definitions.ipynb#hypotheses), the sample is cut into the points before the removed one, `s1`, and those after it, `s2`. So
# the algorithm may depend on their order. `loss_out s1 s2 z` is the loss of the run without that point. A `Context` line names what the definitions after it depend on.

# %% tags=["remove-input"]
run.say(coq.source("Context (m", "gap", "H1", "H2"))

# %% [markdown]
# ### Theorem 3

# %% tags=["remove-input"]
run.say(coq.source("bound_3", "Theorem_3"))

# %% [markdown]
# | In Coq | In [Theorem 3](finite_sample.ipynb#theorem-3) |
# |---|---|
# | `(1 <= m)`, `H1`, `H2` | for every $m$, under H1 and H2 |
# | `mean P (beta x) <= B` | $B = \sup_{z'} \mathbb E_z\, \beta(z', z)$ |
# | `mean P (fun z => beta z z) <= D` | $D = \mathbb E\, \beta(z, z)$ |
# | `sqrt (mean ...) <= Q` | $Q^2 = \mathbb E\, \beta(z', z)^2$ |
# | `0 < delta1`, `0 < delta2` | any split $\delta = \delta_1 + \delta_2$ |
# | `prob_le ... >= 1 - (delta1 + delta2)` | $\Delta$ is at most the bound, with probability at least $1 - \delta$ |
#
# Coq's constants may be any upper limits, so the book's are a special case. A test reads `bound_3` from this file, and requires it to
# equal the formula that `lesutil.bounds` computes. The same goes for the next two formulas, and the certificate's is compared on an example.
#
# ### The paper's theorem, and why uniform stability suffices
#
# "For large enough $m$" becomes `exists m0`. It stands before the distribution and the algorithm, so one threshold serves them all.

# %% tags=["remove-input"]
run.say(
    coq.source("bound_3_1", "Theorem_3_1_for_large_m", "Uniform_stability_suffices")
)

# %% [markdown]
# The first is [Theorem 3.1](main_theorem.ipynb#theorem-a1). In the second, [our corollary](finite_sample.ipynb#corollary-uniform),
# $\beta$ is a constant, and $B$ is any number from 0. So the same bound holds with no elasticity at all.
# That is in fact Coq's route: it derives the second from Theorem 3, and the first from the second, using of $B$ only that it is not negative.
#
# The file has three more claims.

# %% [markdown] tags=["aside"]
# ### The baseline
#
# [The bound of Bousquet and Elisseeff](finite_sample.ipynb#theorem-uniform) is proved by way of McDiarmid's inequality. Neither is new to
# proof assistants: Lean's library [FormalSLT](https://github.com/Robby955/FormalSLT) has the first, and the entry *Concentration Inequalities*
# of Isabelle's Archive of Formal Proofs has the second.

# %% tags=["remove-input", "aside"]
run.say(coq.source("bound_uniform", "Uniform_stability_bound"))

# %% [markdown] tags=["aside"]
# ### The first false step
#
# The paper's proof uses $\mathbb E \Delta \le 2B/m$. This says that some algorithm breaks it: [the memoriser](main_theorem.ipynb).

# %% tags=["remove-input", "aside"]
run.say(coq.source("Expected_gap_can_exceed_2B_over_m"))

# %% [markdown] tags=["aside"]
# ### The certificate
#
# This is [Theorem 5′(b)](certified.ipynb#theorem-5-prime), whose number `lesutil.certify` prints. `nu s` stands for $\hat\nu$, or any
# number above it. `forall z, In z (atoms P)` says that the space is finite.

# %% tags=["remove-input", "aside"]
names = [
    "Context {Z : Type} (k",
    "inner",
    "score",
    "largest",
    "margin",
    "mistake",
    "above_the_eigenvalues",
]
run.say(coq.source(*names, "ramp", "allowance_5", "Theorem_5_prime_b"))

# %% [markdown]
# ## The theorem is not empty
#
# Hypotheses that nothing meets would prove anything. So [Examples.v](../book/proofs/Examples.v) takes the memoriser: the points are $K + 1$ equally likely cells, and the loss
# at a cell is 1 less its share of the sample. Coq proves that it meets H1 and H2 at *every* $m$ with the same constants, as Theorem 3.1 asks. For 100 cells it gets a number from Theorem 3. It also
# confirms a probability that one can count by hand.

# %% tags=["remove-input"]
examples = ["memoriser_at_every_size", "memoriser_bound", "hand_count"]
run.say(coq.source("uniform", "same", "memoriser", *examples, file="Examples"))

# %% [markdown]
# ## What is left out
#
# - Distributions with infinitely many atoms, and random algorithms. Images stored as bytes do form a finite set.
# - Theorem 3.1's three explicit conditions on $m$. Coq shows only that some threshold exists.
# - The paper's own route to its theorem, our written repair of it, and the book's other results. The line under each gives its mark: *proved in Coq*, *algebra checked by SymPy*, or *checked on examples*.
# - Our Python, and its rounding. Only its formulas are tied to these statements.
#
# This is the first formal proof that we know of for Theorem 3.1. You need trust only Coq's kernel, those four axioms, and your own reading
# of the lines above.

# %% tags=["remove-input"]
run.finish()
