# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Replication: a verdict on each claim
#
# This page sets every figure, table and number of Appendix B of {cite:t}`deng2021toward` beside our recorded `paper` runs.
# It is generated from those records, so it is the same in every profile. The {doc}`status page <../book/status>` says what
# made each of them.

# %% tags=["remove-input"]
from lesutil.chapters import replication, verdicts
from lesutil.report.parameters import Profile
from lesutil.report.run import start

# %% tags=["parameters", "remove-input"]
profile: Profile = "quick"  # quick or paper; this page only draws records

# %% tags=["remove-input"]
run = start("replication", globals())
names = ("influence", "stepwise", "two_layer", "stability", "fine_grained", "accuracy")
recorded = {name: run.committed(name) for name in names}
claims = replication.claims(recorded)
headlines = replication.headlines(recorded, claims) | replication.rerun_headlines(recorded)
for name, text in (headlines | replication.evidence(recorded)).items():
    run.glue(name, text)
for kind, limits in {"points": verdicts.ACCURACY_POINTS, "factor": verdicts.SIZE_FACTORS}.items():
    run.glue(f"near_{kind}", limits[0])
    run.glue(f"far_{kind}", limits[1])
for verdict in verdicts.VERDICTS:
    run.metric(verdict.replace(" ", "_"), sum(claim.verdict == verdict for claim in claims))

# %% [markdown]
# ## The rule
#
# One rule serves every row of a kind. **We set these rules after we had seen the results.** A distance is from the paper's
# value to the range of our seeds, unless the rule names the median.
#
# | Kind of claim | Reproduced | Reproduced in kind |
# |---|---|---|
# | Accuracies, train and test both | within {glue:text}`near_points` points | within {glue:text}`far_points` points |
# | The size of a sensitivity | our median is within a factor of {glue:text}`near_factor`, or the value lies inside a narrow range | within a factor of {glue:text}`far_factor` of a narrow range |
# | A pair of Table 2 | as in kind, and both sizes reproduced | within is above between, beyond noise, in every seed |
# | A figure | (never) | its pattern holds in every seed and listed epoch that we keep |
#
# A range is *narrow* if its ends differ by less than a factor of {glue:text}`far_factor`. A wider one takes in almost any
# value, so a size that lies in or near it is **inconclusive**. Anything else is not reproduced. We do not count the formula for
# $M_l$, nor the accuracies before training, which are those of guessing.
#
# We had the paper's text but not its pictures, so a figure can be reproduced in kind at
# best, and **the pattern that it shows is our inference**. We take it to be a diagonal (the ratio's interval lies above 1),
# except for the linear model in Figure 4, whose printed maxima have none. For a signed figure it is that a class helps itself.
# These verdicts say whether we get the paper's picture. They do not say that a model is locally elastic, since labels alone
# also give a diagonal ({doc}`stability`).
#
# ## The verdicts
#
# Of the {glue:text}`counted` rows that count, {glue:text}`tally`. Our values are medians, with the range over seeds in brackets: five seeds for the
# two-layer network and three elsewhere. The seeds of the pretrained model share one body, which takes over half an
# hour to train. The signed values of Table 2 are shown as help, which is
# minus our usual sign. All of them are estimates, as the paper's are.

# %% tags=["remove-input"]
run.table("verdicts", replication.table_rows(claims))

# %% [markdown]
# ## Causes
#
# The last column names one of these notes. Where we found no cause, the note says so.
#
# **body.** Our pretrained model's accuracy, in per cent, is {glue:text}`body_whole_accuracy` on all 10,000 test images and
# {glue:text}`body_accuracy` on the 1,000 that a seed draws, short of the paper's 93.1.
# Its body was fine-tuned for three epochs on a CPU, on JPEG copies; we
# have not separated the effect of the copy from that of the short training. The maxima follow how well the head fits: with a
# fifth of the epochs, as many and four times as many, the largest change is {glue:text}`pretrained_by_epochs`, beside the paper's 3.05
# ({doc}`influence`).
#
# **linear.** The linear model's largest change runs from {glue:text}`linear_range` over our three seeds. So wide a range takes in
# most of the paper's maxima, and confirms none of them. The pattern does differ. The paper's maxima are no larger on the diagonal
# than off it (its means are 77 and 82), while ours are at least {glue:text}`linear_diagonal` times larger in every seed and under every scaling, damping and
# length of training that we tried. Rounding gives the paper's pattern. At $\lambda = 10^{-7}$ this Hessian is too ill-conditioned for
# float32, and solving it in that precision gives means of {glue:text}`float32_diagonal_mean` on the diagonal and
# {glue:text}`float32_off_diagonal_mean` off it, with a maximum of {glue:text}`float32_max` beside the paper's 314.
# These are rounding errors, so their sizes change with the machine. This is a possible cause, not a
# confirmed one: the paper does not state its precision, and the same solve also blurs the pretrained model's diagonal, which the
# paper does see. Rerunning Adam confirms our diagonal ({doc}`accuracy`).
#
# **images.** The paper does not say how it scales or resizes its images. That alone moves the accuracies of the linear and
# random-feature models by as much as our gaps: enlarged to 224 pixels, the random features end the stepwise run at
# {glue:text}`features_at_224` in place of {glue:text}`features_at_32`, beside the paper's 90.2 / 30.1 ({doc}`stepwise`).
#
# **pace.** Our ResNet without batch normalisation ends close to the paper's, but gets there much sooner. Its first weights, which
# the paper does not give, explain a part. From the smaller ones of a plain `nn.Conv2d`, in place of torchvision's, it reaches
# {glue:text}`small_weights_10` at epoch 10, beside the paper's 22.0 / 20.2. But at epoch 50 it has {glue:text}`small_weights_50`, still far
# ahead of the paper's 37.6 / 24.3, and we did not find the rest of the cause. The verdicts keep our first choice.
#
# **two layers.** These rows repeat the paper's estimate. Its maximum comes from the Hessian's eigenvalues nearest zero, and so
# varies from seed to seed. Training again without a point gives an $M_\beta$ of {glue:text}`rerun_M_beta` ({doc}`two_layer`).
#
# **table 2.** Our values are changes in loss, and are far smaller than the paper's. Multiplied by $m$, the absolute ones are
# {glue:text}`table_2_times_m` times the paper's, so its table seems to leave out the factor $1/m$. The rule takes it as printed, so these
# rows are reproduced in kind at best. Within is above between in {glue:text}`table_2_direction` estimates; where a row is not
# reproduced, the interval from resampling images includes zero for at least one seed.
#
# ## What the paper leaves open
#
# | Setting | Our choice |
# |---|---|
# | The images | {glue:text}`data`; a seeded draw of each class |
# | Their preparation | 32 pixels, each channel standardised by ImageNet's mean and deviation, no augmentation |
# | The pretrained body | ImageNet weights, with all but the first layer fine-tuned on all training images ({doc}`influence`) |
# | The random body | torchvision's initialisation, in eval mode |
# | The penalty | on weight and bias, and left out of an example's own loss |
# | The inverse Hessian | exact, in float64, with no damping beyond $\lambda$ |
# | The axis of $\sup \mathbb E\,\beta$ | the mean over test points; the chapters give both axes |
# | Two layers: the weights | drawn from $U[-1, 1]$, and clipped to it after each step |
# | Two layers: the Hessian | the true, indefinite one |
# | Stepwise: the ResNet's first weights | torchvision's initialisation |
# | Stepwise: SGD | no momentum and no penalty |
# | Stepwise: the random features' schedule | that of the influence experiment, stopped at the last probe |
# | Table 2: both recipes | Adam from scratch, then the pretrained model's recipe for the last layer ({doc}`fine_grained`) |

# %% tags=["remove-input"]
run.finish()
