# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Your own table
#
# Which rows of your table may be wrongly labelled, and does acting on them help? Give a CSV, Excel or Parquet file, and name the
# column to predict:
#
# ```bash
# lesutil run your_table -p table loans.csv -p target status
# ```
#
# Then open `runs/your_table/report.html`, a page that you can send to a colleague. [The manual](../book/data.md#tables) says how the file is read.

# %% tags=["hide-input"]
import lesutil.passive_threads

from typing import Literal

import skrub
from sklearn import ensemble, linear_model

import lesutil
from lesutil.chapters import your_table
from lesutil.notebook import Count, Index, Positive, Profile, start

# %% tags=["parameters", "hide-input"]
# fmt: off
profile: Profile = "quick"  # quick or paper; both are the same here
seed: Index = 0  # the seed of the split into three parts
table: str | None = None  # a CSV, Excel or Parquet file; else scikit-learn's table on breast cancer
target: str | None = None  # the column to predict
id_column: str | None = None  # a column that names the rows; else they go by their numbers in the file
group_column: str | None = None  # a column of groups, such as sites, which are also left out in turn
model: Literal["linear", "boosted"] = "linear"  # the model: logistic or ridge regression, or boosted trees
max_seconds: Positive = 120  # the budget in seconds
listed: Count = 20  # rows to name and to act on; at most a tenth of the training rows
kind: Literal["classes", "numbers"] | None = None  # what the target holds; else text, and up to ten whole numbers, are classes
categories: list[str] | None = None  # columns to read as categories, though they hold numbers
ignore: list[str] | None = None  # columns to leave out
decimal: Literal["point", "comma"] | None = None  # the decimal mark, where the file does not show it
# fmt: on

# %% tags=["hide-input"]
run = start("your_table", globals())

# %% [markdown]
# ## Three parts
#
# The model trains on the first part of the rows. The second shows which training rows help or harm. The third is kept to judge the
# advice, since a change tends to look too good on the rows that chose it. Only the first part is searched for wrong labels; another `seed` splits differently.
#
# skrub puts the columns into a form that the model takes. It is fitted once, without labels.

# %%
task = your_table.read(run)
parts = your_table.split(task, seed)

trees = {"categorical_features": "from_dtype", "early_stopping": False}
estimator = {
    ("linear", "classes"): linear_model.LogisticRegression(
        solver="newton-cg", tol=1e-7
    ),
    ("linear", "numbers"): linear_model.Ridge(),
    ("boosted", "classes"): ensemble.HistGradientBoostingClassifier(**trees),
    ("boosted", "numbers"): ensemble.HistGradientBoostingRegressor(**trees),
}[model, task.kind]

encoder = skrub.tabular_pipeline(estimator)[:-1]
encoder[0].set_params(high_cardinality=skrub.StringEncoder(random_state=seed))
train, test, fresh = your_table.encoded(encoder, task, parts)

# %% [markdown]
# ## Which labels look wrong?
#
# The *suspects* are the rows with the highest loss in a model that never saw them, so even a clean table has some. If the budget allows, each row is left out in turn, which also shows
# its effect on the second part. For a linear model, `leave_one_out` estimates that in seconds. A short budget buys ten folds, which only find the suspects.

# %%
budget = your_table.Budget(run, estimator, train, test)
train = budget.sample(train)

s = None
if budget.covers_every_row and model == "linear":
    s = your_table.linear_effects(estimator, train, test)
elif budget.covers_every_row:
    s = lesutil.rerun(estimator, train, test, max_seconds=budget.spare_seconds())
has_effects = s is not None and len(s.to_frame()) == len(train.labels)
if not has_effects:
    s = lesutil.rerun(estimator, train, test, only_folds=True)
suspects = your_table.suspects(s, estimator, train, listed)

# %% tags=["remove-input"]
your_table.describe(run, task, (train, test, fresh), s)
if not has_effects:
    run.say(f"""
        It used ten folds. Leaving out each row needs a `max_seconds` of at least {budget.seconds_for_every_row:,}.
    """)
your_table.show_suspects(run, suspects)

# %% [markdown]
# The column *predicted* comes from one more model, which lacks all the suspects, so it can disagree with the held-out loss.
# A hard row with the right label looks just like a wrong one, so check these rows against their source.
#
# ## Does acting on them help?
#
# `what_if` trains with each change and without it, and compares the loss on the third part. Below 0 is better. The
# same change to random rows is the control. If the third part has wrong labels too, a true correction can seem to do nothing.

# %%
advice = your_table.advice_on_suspects(suspects)
if has_effects:
    advice += your_table.advice_on_harm(run, s, train, listed)
if task.groups is not None:
    groups, seconds = task.groups[train.labels.index], budget.spare_seconds()
    by_group = lesutil.rerun(estimator, train, test, groups=groups, max_seconds=seconds)
    advice += your_table.advice_on_groups(run, by_group, train, groups)

trials = {
    each.title: lesutil.what_if(
        estimator, train, fresh, each.drop, each.relabel, seeds=your_table.SEEDS
    )
    for each in advice
}

cells = [task.inputs.loc[side.labels.index] for side in (train, test)]
s.with_examples(*cells).report(
    run.folder / "report.html",
    what_if=trials,
    data_name=f"{task.name}, predicting {task.labels.name}",
    model_name=f"a {model} model, scikit-learn's {type(estimator).__name__}",
    data_note=your_table.data_note(task, train),
)

# %% tags=["remove-input"]
your_table.show_trials(run, advice, trials)
run.say(f"""
    {your_table.conclusion(trials)} The run's folder has `report.html`, and in `tables` the rows that each piece of advice names.
""")
run.finish()
