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
# Do we get the paper's results? This page sets every figure, table and number of Appendix B of [Deng et al. (2021)](../book/bibliography.md#deng2021toward) beside our [recorded](../book/glossary.md#record) runs. We ran the
# set-up that the paper **states**, with three departures, named below. After seeing what that missed, we **inferred** another, with a CIFAR-style ResNet-18 and a Hessian in float32, and ran again the experiments that it changes.
#
# In the picture, each mark is one of the paper's numbers against our median, and its bar is the range of our seeds. A mark on the dotted line agrees exactly.

# %% tags=["remove-input"]
import lesutil.passive_threads

from lesutil.chapters.replication import page
from lesutil.chapters.replication.figure import ours_against_the_papers
from lesutil.chapters.replication.page import Cause
from lesutil.notebook import Profile, start

# %% tags=["parameters", "remove-input"]
profile: Profile = "quick"  # quick or paper; this page only draws records

# %% tags=["remove-input"]
run = start("replication", globals())
names = ("influence", "stepwise", "two_layer", "fine_grained")
recorded = {name: run.committed(name) for name in names}
influence, stepwise, two_layer, fine_grained = recorded.values()
claims = page.claims(recorded)
groups = page.claims_by_experiment(recorded)
inferred = page.inferred_claims()
for prefix, found in {"": claims, "inferred_": inferred.values()}.items():
    for verdict, count in page.tally(found).items():
        run.metric(prefix + verdict.replace(" ", "_"), count)
run.figure(
    "ours_against_the_paper",
    ours_against_the_papers({"Stated": claims, "Inferred": list(inferred.values())}),
    alt="Our accuracies and sensitivities against the paper's, coloured by verdict.",
    caption="""Our accuracies and sensitivities against the paper's, coloured by verdict. Two numbers that form one claim both take the worse verdict.
        The lower panels have only what we ran again. For the paper's Table 2,
        ours are multiplied by the number of training images $m$, or by $-m$ if signed. We infer that unit and sign.""",
    source=influence,
    data=f"{influence.provenance['data']}, and synthetic points",
)

# %% [markdown]
# ## The rules
#
# A claim is *reproduced* if our numbers are close to the paper's, and *reproduced in kind* if only the pattern or the rough size agrees. A distance is from the paper's value to the range of our
# seeds. A range is *narrow* if its ends differ by less than a factor of 3<!-- far -->, or for accuracies by less than 20<!-- wide_points --> points.
#
# | Kind of claim | Reproduced | Reproduced in kind |
# |---|---|---|
# | Accuracies, train and test both | within 3<!-- near_points --> points of our median, or of a narrow range | within 10<!-- far_points --> points of a narrow range |
# | The size of a sensitivity | our median is within a factor of 1.25<!-- near -->, or the value lies inside a narrow range | within a factor of 3<!-- far --> of a narrow range |
# | A figure | (never) | its pattern holds in every seed and listed epoch that we keep |
#
# A wide range takes in almost any value, so any other number that lies in or near one is *inconclusive*. Anything else is not reproduced. Each of the paper's numbers counts once, so we do not count those that
# follow from others. Nor do we count the formula for the largest loss, or the accuracies before training.
#
# We had the text of the paper's appendices, but neither its main text nor its pictures. So **the pattern that a figure shows is our inference**. We take it to be a diagonal, except for the linear
# model in Figure 4, whose printed maxima have none; so that verdict is not independent of theirs. For a signed figure, it is that classes help themselves on average. Getting the paper's picture does not show that a model is locally elastic, since
# the [labels alone](../book/glossary.md#labels-alone) also give a diagonal.
#
# <div class="warning">
#
# **Warning**
#
# **We set these rules after we had seen the results, and later changed two.** Our first rule took Table 2 as printed, and asked that each difference be beyond noise in every seed. Six<!-- failed_first_rule --> of its
# ten rows failed that. The paper claims no significance, so we now judge the sizes, in the unit that we infer, and report significance apart. And accuracies needed no narrow
# range at first, which passed a ResNet whose seeds lie from 13<!-- resnet_lowest --> to 100%<!-- resnet_highest -->. **We also chose the inferred set-up after
# seeing the misses**, so its agreement is weaker evidence than a prediction would be. The rules are the same for both set-ups.
#
# </div>
#
# ## The two set-ups
#
# Both follow every size, optimiser and rate that the paper states.
#
# | Setting | The stated set-up | The inferred set-up |
# |---|---|---|
# | The ResNet-18 | torchvision's, as the paper says | the variant that is common on CIFAR-10: a 3 × 3 first layer of stride 1, no max-pooling, and the smaller first weights of a plain `nn.Conv2d` |
# | The linear model's Hessian | solved in float64; the paper names no precision | solved in float32 |
# | The pretrained body | ImageNet weights (our choice), fine-tuned on all of CIFAR-10 | that variant, trained from scratch on all of CIFAR-10 |
#
# The last two lines below compare their verdicts, on the claims that were run in both.

# %% tags=["remove-input"]
run.table("tally", page.tally_rows(claims, inferred), source=influence)

# %% [markdown] tags=["aside"]
# ### Our choices, and our three departures
#
# These choices are the same in both set-ups. The JPEG copy, the axis for the class maxima and the first-order steps depart from what the paper states. No verdict uses the variations of them that the chapters try.
#
# | Setting | The paper states | Our choice |
# |---|---|---|
# | The images | CIFAR-10, drawn at random | a JPEG copy of it, at 32 pixels, standardised, with no augmentation, except for [the pretrained bodies](influence.ipynb) |
# | The random body | random weights | in eval mode |
# | Last layer: the penalty | $\lambda = 10^{-7}$ | on weight and bias, and left out of an example's own loss |
# | The inverse Hessian | nothing | a direct solve, with no further damping, even where it is indefinite |
# | The axis of the mean in $B$ | test points for two layers, and training points for the class maxima | test points for both, as in the theorem. The paper's axis would make three<!-- worse_on_the_other_axis --> verdicts worse, over the two set-ups |
# | Two layers: the weights | in $[-1, 1]$ | drawn uniformly, and clipped after each step |
# | Stepwise: SGD | the rates | no momentum and no penalty |
# | Stepwise: the ResNet's steps | exact | first-order, checked against exact steps |
# | Stepwise: the random features' rate | cut at thirds | thirds of 500 epochs |
# | Table 2: the training | from scratch, then the last layer | Adam, then the pretrained model's recipe |

# %% [markdown]
# ## What we missed, and why
#
# A *miss* is a claim that is inconclusive or not reproduced, in either set-up. Each stands below, with what we know of its cause. In the tables, *ours* is the stated set-up.
#
# ### The linear model has a diagonal

# %% tags=["remove-input"]
misses = page.misses(claims, inferred, Cause.ROUNDING)
run.table("misses_linear", page.side_by_side(misses, inferred), source=influence)

# %% [markdown]
# The paper's maxima are no larger on the diagonal than off it. In float64 ours are at least 2.0<!-- linear_diagonal --> times larger there on average, in every seed, and in the first under every scaling, damping and
# length of training that we tried.
#
# **Rounding can produce this difference.** The Hessian is too ill-conditioned for float32. When [the influence experiment](influence.ipynb) solves it in that precision, for the same trained models, the diagonal
# all but vanishes. The worst of our five medians is then off by a factor of 1.5<!-- float32_factor -->, against 18<!-- float64_factor --> in float64.
#
# The verdicts do not improve on the whole. A faint diagonal stays beyond noise in two<!-- faint_diagonals --> of the three seeds, which fails our rule. And rounding scrambles the signs, so that Figure 5, as we read it, becomes a new miss. Nor can we confirm the cause: in the one
# seed that we tried, the same solve blurs the pretrained model's diagonal<!-- blurs_pretrained -->, which the paper does see.
#
# **One seed makes the ranges wide.** It has changes in the thousands in both precisions<!-- one_wild_seed -->, so most ranges are too wide to confirm a size. In float32 they come from
# the training image that this seed fits worst<!-- wild_is_worst_fitted -->, whose label gets a probability of 0.0001<!-- wild_probability -->. The next image's largest change is about 160<!-- next_largest -->.
#
# ### The ResNet learns sooner

# %% tags=["remove-input"]
misses = page.misses(claims, inferred, Cause.RESNET_VARIANT)
run.table("misses_resnet", page.side_by_side(misses, inferred), source=stepwise)

# %% [markdown]
# **The kind of ResNet can explain most of this**, as [the stepwise experiment](stepwise.ipynb) finds. With the same recipe, the CIFAR variant brings the largest of these gaps from 62<!-- stated_gap --> points down to
# 7<!-- inferred_gap -->. Its smaller first weights alone are not enough: with them, torchvision's network still reaches 90.7 / 38.6<!-- small_weights_50 --> at epoch 50, in the one seed that we tried. The variant also reproduces the random features' final
# accuracies in both experiments<!-- features_reproduced -->, where torchvision's does so only in kind.
#
# ### The inferred set-up has misses of its own
#
# The stated set-up reproduces these four<!-- new_misses --> claims, at least in kind<!-- stated_has_them -->. **We have confirmed no cause for any of them.**

# %% tags=["remove-input"]
misses = page.misses(claims, inferred, None)
run.table("misses_inferred", page.side_by_side(misses, inferred), source=stepwise)

# %% [markdown]
# - The head on the new body fits its images better<!-- scratch_fits_better -->. On the other body, training the head for longer lowered the maxima too, in the one seed that we tried.
# - The ResNet's training is unsteady: one seed falls from 72%<!-- before_the_fall --> at epoch 75 to 13%<!-- resnet_lowest --> at epoch 100.
# - The random features miss by a hair: their best seed is 10.2<!-- features_distance --> points short, where the rule allows 10.
# - In that row of Table 2, the value between classes cannot be told from zero in any seed<!-- between_is_noise -->, so its size varies widely.
#
# ## Table 2: sizes and significance
#
# In [this experiment](fine_grained.ipynb), *within* is the effect on a test image of the same fine class, and *between* is that on the other fine class with the same label. As printed, the paper's values are
# over a thousand times ours<!-- far_as_printed -->. They roughly agree once ours are multiplied by $m$, so the table gives ours in that unit, as medians over the seeds. Help is negative in our signed values, so we flip their sign: we read the paper's positive ones as help.

# %% tags=["remove-input"]
run.table("verdicts_table_2", page.table_2_rows(fine_grained), source=fine_grained)

# %% [markdown]
# Every size is reproduced, at least in kind<!-- sizes_agree -->, and the effect within a fine class is the larger in 29<!-- in_direction --> of our 30<!-- estimates --> estimates. But only 3<!-- signed_beyond_noise --> of the 15 signed differences
# are beyond noise, against 14<!-- absolute_beyond_noise --> of the 15 absolute ones. Each seed's images are resampled on their own. All three seeds have the same test images<!-- same_test_images -->, so they are not
# independent checks, and we do not pool them. With the CIFAR variant, all 30<!-- cifar_in_direction --> estimates point the paper's way, and 11<!-- cifar_signed_beyond_noise --> signed and
# 13<!-- cifar_absolute_beyond_noise --> absolute differences are beyond noise.

# %% [markdown] tags=["aside"]
# ### The same table with the CIFAR variant

# %% tags=["remove-input", "aside"]
in_cifar = run.committed("fine_grained.cifar")
run.table("verdicts_table_2_cifar", page.table_2_rows(in_cifar), source=in_cifar)

# %% [markdown]
# ## The other verdicts
#
# Our values are medians, with the range over seeds in brackets. In the stated set-up there are five seeds for the two-layer network, and three elsewhere. [The status page](../book/status.md) says what made each record.

# %% [markdown] tags=["aside"]
# ### Influence in the last layer: Figures 4 and 5, and the class-level maxima
#
# These rows come from [the influence experiment](influence.ipynb). The seeds of the pretrained model share one body.

# %% tags=["remove-input", "aside"]
rows = page.side_by_side(groups["influence"], inferred)
run.table("verdicts_influence", rows, source=influence)

# %% [markdown] tags=["aside"]
# In the stated set-up our pretrained model is less accurate than the paper's 93.1%. It reaches 90.3%<!-- body_whole_accuracy --> on all 10,000 test images, and 88.9%<!-- body_lowest --> to 91.1%<!-- body_highest --> on the 1,000 that a seed draws. Its body
# was fine-tuned for three epochs on a CPU, on a JPEG copy of CIFAR-10. The body that is trained from scratch reaches 88.7%<!-- scratch_lowest --> to 90.5%<!-- scratch_highest -->.
# We have not separated the effect of the compression from that of the short trainings.
#
# The fine-tuned model's maxima follow how well the head fits. In the first seed we trained the head for a fifth of the epochs, for as many, and for four times as many. The largest change was then 56<!-- shorter -->, 1.2<!-- as_long --> and
# 0.45<!-- longer -->, beside the paper's 3.05.

# %% [markdown] tags=["aside"]
# ### One step of SGD: Figures 6 and 7, and the accuracies
#
# These rows come from [the stepwise experiment](stepwise.ipynb).

# %% tags=["remove-input", "aside"]
rows = page.side_by_side(groups["stepwise"], inferred)
run.table("verdicts_stepwise", rows, source=stepwise)

# %% [markdown] tags=["aside"]
# The paper does not say how it scales or resizes its images. That alone moves the random features' accuracies by as much as our gaps, so it is a possible cause, though not a confirmed one. In the first
# seed they end at 94.9 / 24.8<!-- features_at_32 -->. With the images enlarged to 224 pixels they end at 67.4 / 35.1<!-- features_at_224 -->, which does not match the paper's 90.2 / 30.1 either.

# %% [markdown] tags=["aside"]
# ### The two-layer network
#
# These rows come from [the chapter on that network](two_layer.ipynb), and repeat the paper's estimate. Its maximum varies from seed to seed.
# Training again without each of a sample of points gives a median $M_\beta$ of only 81<!-- rerun_M_beta -->.

# %% tags=["remove-input", "aside"]
run.table("verdicts_two_layer", page.table_rows(groups["two_layer"]), source=two_layer)

# %% [markdown]
# ## So, do we get the paper's results?
#
# Mostly. In the stated set-up, of the 45<!-- counted --> claims that count, 15<!-- reproduced --> are reproduced, 22<!-- in_kind --> are reproduced in kind, 5<!-- inconclusive --> are inconclusive and 3<!-- not_reproduced --> are not reproduced. Of those in
# kind, 11<!-- unseen_figures --> are figures that we never saw, and that is weak agreement. The inferred set-up mends the ResNet's two misses<!-- resnet_misses_go -->, but has 10<!-- inferred_misses --> in all, so it is no closer overall.
# Five<!-- missed_in_both --> claims are missed in both, all on the linear model's influence<!-- only_linear_is_missed -->. This page only reads the records, so it is the same in every profile.

# %% tags=["remove-input"]
run.finish()
