"""Writes what the tests hold us to for a release: its public surface, and small files made by its own code.

Run it once for each release, with that commit's package first on the path:

    mkdir /tmp/release && git archive COMMIT | tar -x -C /tmp/release
    PYTHONPATH=/tmp/release:tests python tests/release/freeze.py tests/release/COMMIT
"""

import json
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import torch
from release.surface import describe_result, describe_surface

import lesutil


def saved_results():
    torch.manual_seed(0)
    x, y = torch.randn(20, 4, dtype=torch.float64), torch.arange(20) % 3
    classes, binary, regression = (((x[:14], t[:14]), (x[14:], t[14:])) for t in (y, y % 2, x[:, 0].sin()))
    three, one, names = torch.nn.Linear(4, 3), torch.nn.Linear(4, 1), ["café", "$b$", "猫"]
    return {
        "influence": lesutil.leave_one_out(three, *classes, l2=0.1, class_names=names),
        "newton_ramp": lesutil.leave_one_out(three, *classes, l2=0.1, method="newton", eval_loss="ramp"),
        "retrain_rows": lesutil.leave_one_out(one, *binary, l2=0.1, method="retrain", loss="binary", rows=[5, 2, 9]),
        "regression": lesutil.leave_one_out(one, *regression, l2=0.1, method="newton", loss="squared"),
        "step_exact": lesutil.sgd_step(three, *classes, class_names=names, rows=[3, 1]),
        "step_regression": lesutil.sgd_step(one, *regression, method="first-order", loss="squared"),
    }


def main(folder):
    folder.mkdir()
    (folder / "surface.json").write_text(json.dumps(describe_surface(), indent=1) + "\n")
    numbers = {}
    for name, result in saved_results().items():
        result.save(folder / f"{name}.npz")
        numbers[name] = describe_result(result)
    (folder / "numbers.json").write_text(json.dumps(numbers) + "\n")
    with tempfile.TemporaryDirectory() as elsewhere:  # so that the checkout is not on the path
        command = [sys.executable, "-m", "lesutil", "run", Path(__file__).with_name("small_run.py").resolve()]
        subprocess.run([*command, "--out", folder.resolve() / "run"], cwd=elsewhere, check=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore", lesutil.UnsafeEstimateWarning)
    main(Path(sys.argv[1]))
