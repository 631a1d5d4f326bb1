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
# This page sets every figure, table and number of Appendix B of [Deng et al. (2021)](../book/bibliography.md#deng2021toward) beside our recorded `paper` runs. In the
# picture, each mark is one of the paper's numbers against our median, and its bar is the range of our seeds. A mark on the dotted line
# agrees exactly.

# %% tags=["remove-input"]
from lesutil.chapters.replication import page, verdicts
from lesutil.chapters.replication.figure import ours_against_the_papers
from lesutil.notebook import Profile, start

# %% tags=["parameters", "remove-input"]
profile: Profile = "quick"  # quick or paper; this page only draws records

# %% tags=["remove-input"]
run = start("replication", globals())
names = ("influence", "stepwise", "two_layer", "fine_grained")
recorded = {name: run.committed(name) for name in names}
claims = page.claims(recorded)
groups = page.claims_by_experiment(recorded)
for verdict in verdicts.VERDICTS:
    run.metric(
        verdict.replace(" ", "_"), sum(claim.verdict == verdict for claim in claims)
    )
run.figure(
    "ours_against_the_paper",
    ours_against_the_papers(claims),
    alt="Our accuracies and sensitivities against the paper's, coloured by verdict.",
    data=recorded["influence"].provenance["data"],
    caption="""Our accuracies and sensitivities against the paper's, coloured by the verdict on their row. For the paper's Table 2, ours
        are multiplied by $m$, as $\\beta$ is. We infer that unit: the paper does not state it.""",
)

# %% [markdown]
# Of the 48<!-- counted --> claims that count, 12<!-- reproduced --> are reproduced, 21<!-- in_kind --> are reproduced in kind, 6<!-- inconclusive --> are inconclusive and
# 9<!-- not_reproduced --> are not reproduced. These are the ones that failed:

# %% tags=["remove-input"]
failed = [claim for claim in claims if claim.verdict == verdicts.VERDICTS[-1]]
run.table(
    "failed",
    [
        {"claim": claim.item, "cause, explained below": claim.cause or "none found"}
        for claim in failed
    ],
)

# %% [markdown]
# A row of Table 2 fails if, in any seed, the difference is within noise. That does not contradict the paper: 29<!-- in_direction --> of our
# 30<!-- estimates --> estimates have its direction.
#
# The page shows only records, so it is the same in every profile. [The status page](../book/status.md) says what made each.
#
# ## The rule
#
# A claim is *reproduced* if our numbers are close to the paper's. It is *reproduced in kind* if only the pattern or the rough size
# agrees. Claims of the same type share one rule. **We set these rules after we had seen the results.** A distance is from the paper's
# value to the range of our seeds, unless the rule names the median.

# %% tags=["remove-input"]
(near, far), (close, wide) = verdicts.ACCURACY_POINTS, verdicts.SIZE_FACTORS
run.say(f"""
    | Kind of claim | Reproduced | Reproduced in kind |
    |---|---|---|
    | Accuracies, train and test both | within {near} points | within {far} points |
    | The size of a sensitivity | our median is within a factor of {close}, or the value lies inside a narrow range | within a factor of {wide} of a narrow range |
    | A pair of Table 2 | the rule on the right holds, and both values meet the rule for a size | in every seed, an image matters more to its own fine class than to the other one with its label, by more than noise |
    | A figure | (never) | its pattern holds in every seed and listed epoch that we keep |

    A range is *narrow* if its ends differ by less than a factor of {wide}.
""")

# %% [markdown]
# A wider range takes in almost any value, so a size that lies in or near it is **inconclusive**. Anything else is not reproduced. We do
# not count the formula for the largest loss $M_l$, nor the accuracies before training, which are those of guessing.
#
# We had the text of the paper's appendices, but neither its main text nor its pictures. So a figure can be reproduced in kind at
# best, and **the pattern that it shows is our inference**. We take it to be a diagonal (the ratio's interval lies above 1),
# except for the linear model in Figure 4, whose printed maxima have none. For a signed figure it is that classes help themselves on average.
# These verdicts say whether we get the paper's picture. They do not say that a model is locally elastic, since labels alone
# also give a diagonal ([a control shows it](stability.ipynb)). For that, see the test of resemblance in the recorded runs of
# [influence](influence.ipynb) and of [one step](stepwise.ipynb).
#
# ## The verdicts
#
# Our values are medians, with the range over seeds in brackets. There are five seeds for the two-layer network, and three elsewhere.
# All of them are estimates, as the paper's are. The notes under the tables explain the causes that the last column names. Where we found no cause,
# the note says so.
#
# ### Influence in the last layer
#
# These rows come from [the influence experiment](influence.ipynb). The seeds of the pretrained model share one body, which takes about
# half an hour to train.

# %% tags=["remove-input"]
run.table("verdicts_influence", page.table_rows(groups["influence"]))

# %% [markdown]
# **body.** Our pretrained model is less accurate than the paper's 93.1%. It reaches 90.3%<!-- body_whole_accuracy --> on all 10,000 test images, and
# 88.9%<!-- body_lowest --> to 91.1%<!-- body_highest --> on the 1,000 that a seed draws. Its body was fine-tuned for three epochs on a
# CPU, on a JPEG copy of CIFAR-10. We have not separated the effect of the compression from that of the short training.
#
# The maxima follow how well the head fits. We trained it for a fifth of the epochs, for as many, and for four times as many. The
# largest change was then 56<!-- shorter -->, 1.2<!-- as_long --> and 0.45<!-- longer -->, beside the paper's 3.05.
#
# **linear.** The linear model's largest change runs from 22<!-- linear_lowest --> to 2,739<!-- linear_highest --> over our three seeds. So wide a range takes in most
# of the paper's maxima, and confirms none of them. The pattern does differ. The paper's maxima are no larger on the diagonal than off
# it: its means are 77 and 82. Ours are at least 2.0<!-- linear_diagonal --> times larger on the diagonal, in every seed and under every
# scaling, damping and length of training that we tried. [Rerunning Adam](accuracy.ipynb) confirms our diagonal.
#
# Rounding can take away most of that diagonal. At $\lambda = 10^{-7}$ this Hessian is too ill-conditioned for float32. Solving it in that
# precision gives means of 46.4<!-- float32_diagonal_mean --> on the diagonal and 35.2<!-- float32_off_diagonal_mean --> off it, with a
# maximum of 256<!-- float32_max --> beside the paper's 314. These are rounding errors, so their sizes change with the machine. This is
# a possible cause, and not a confirmed one. The paper does not state its precision. The same solve also blurs the pretrained model's
# diagonal, which the paper does see.
#
# ### One step of SGD
#
# These rows come from [the stepwise experiment](stepwise.ipynb).

# %% tags=["remove-input"]
run.table("verdicts_stepwise", page.table_rows(groups["stepwise"]))

# %% [markdown]
# **images.** This is a possible cause, and not a confirmed one. The paper does not say how it scales or resizes its images. In this
# experiment, that alone moves the accuracies of the linear and random-feature models by as much as our gaps. In the first seed, the random
# features end this run at 94.9 / 24.8<!-- features_at_32 -->. With the images enlarged to 224 pixels they end at 67.4 / 35.1<!-- features_at_224 -->, which does
# not match the paper's 90.2 / 30.1 either.
#
# **pace.** Our ResNet without batch normalisation ends close to the paper's, but gets there much sooner. Its first weights, which the
# paper does not give, explain a part. From the smaller ones of a plain `nn.Conv2d`, in place of torchvision's, it reaches
# 23.5 / 24.0<!-- small_weights_10 --> at epoch 10, beside the paper's 22.0 / 20.2. But at epoch 50 it has 90.7 / 38.6<!-- small_weights_50 -->, still
# far ahead of the paper's 37.6 / 24.3. We did not find the rest of the cause. The verdicts keep our first choice.
#
# ### The two-layer network
#
# These rows come from [the chapter on that network](two_layer.ipynb).

# %% tags=["remove-input"]
run.table("verdicts_two_layer", page.table_rows(groups["two_layer"]))

# %% [markdown]
# These rows repeat the paper's estimate. Its maximum comes from the Hessian's eigenvalues nearest zero, and so varies
# from seed to seed. Training again without a point gives an $M_\beta$ of 81<!-- rerun_M_beta -->.
#
# ### Classes that the model was never told
#
# These rows come from [our run of the paper's Table 2](fine_grained.ipynb). *Within* is the effect on a test image of the same fine
# class, and *between* on one of the other fine class with the same label. Signed values are shown as help, which is minus our usual sign.

# %% tags=["remove-input"]
run.table("verdicts_table_2", page.table_rows(groups["fine_grained"]))

# %% [markdown]
# **table 2.** Our values are changes in loss, and are far smaller than the paper's. Multiplied by the number of training images $m$,
# the first seed's absolute ones are 1.08<!-- least_times_m --> to 1.40<!-- most_times_m --> times the paper's. So its table seems to leave out the factor $1/m$. The rule takes
# it as printed, so these rows are reproduced in kind at best. The effect within a fine class is the larger one in
# 29<!-- in_direction --> of 30<!-- estimates --> estimates. Where a row is not reproduced, the interval of the difference holds 0 for at least one seed.
# These verdicts are for the paper's estimate. In the first seed, the absolute difference is beyond noise in 5<!-- by_influence --> of the five
# compositions by that estimate, and in 1<!-- by_newton --> by the more accurate Newton step.
#
# ## What the paper leaves open
#
# | Setting | Our choice |
# |---|---|
# | The images | a seeded draw of each class, from the copy of CIFAR-10 that is named under Figure 1 |
# | Their preparation | 32 pixels, each channel standardised by ImageNet's mean and deviation, no augmentation |
# | The pretrained body | ImageNet weights, with all but the first layer fine-tuned on all training images |
# | The random body | torchvision's initialisation, in eval mode |
# | The penalty | on weight and bias, and left out of an example's own loss |
# | The inverse Hessian | exact, in float64, with no damping beyond $\lambda$ |
# | The axis of $\sup \mathbb E\,\beta$ | the mean over test points; the chapters give both axes |
# | Two layers: the weights | drawn from $U[-1, 1]$, and clipped to it after each step |
# | Two layers: the Hessian | the true, indefinite one |
# | Stepwise: the ResNet's first weights | torchvision's initialisation |
# | Stepwise: SGD | no momentum and no penalty |
# | Stepwise: the random features' schedule | that of the influence experiment, stopped at the last probe |
# | Table 2: both recipes | Adam from scratch, then the pretrained model's recipe for the last layer |

# %% tags=["remove-input"]
run.finish()
