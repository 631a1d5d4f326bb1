# %% tags=["parameters"]
profile: str = "quick"  # quick or paper
scale: float = 0.5  # of every number

# %%
from matplotlib.figure import Figure  # noqa: E402

from lesutil.report.run import start  # noqa: E402

run = start("small_run", globals())
run.metric("third", scale / 3)
run.array("small", [[scale / 3, float("inf")]])
run.array("names", ["café", "猫"])
run.array("unrecorded", range(5), recorded=False)
run.table("table", [{"name": "=a", "value": scale}])
run.figure("blank", Figure((0.2, 0.2)), "Nothing.")
run.finish()
