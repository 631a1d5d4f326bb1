"""Run the named studies, or all of them, and write their tables under book/records/calibration."""

import argparse
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import joblib
import pandas as pd
import torch

from benchmarks.calibration import elasticity, gap, limits, problems, provenance
from lesutil.base.progress import track

Trial = Callable[[int], list[dict[str, Any]]]
_OF_LIMITS = ["problem", "budget", "constant"]


def _quietly(trial: Trial, number: int) -> list[dict[str, Any]]:
    torch.set_num_threads(1)
    with warnings.catch_warnings(action="ignore"):
        return trial(number)


class Studies:
    """Each gives a table with a line for each setting: medians over the trials, and the shares of them that passed."""

    def __init__(self, jobs: int, share: float, only: list[str] | None) -> None:
        self._jobs, self._share, self._only = jobs, share, only

    def known(self) -> pd.DataFrame:
        kinds = product((0.02, 0.3, 2, 10), (False, True))
        trials = [partial(limits.known_truth, times=times, is_heavy=is_heavy) for times, is_heavy in kinds]
        return self._table([*trials, limits.only_noise], 200, _OF_LIMITS)

    def real(self) -> pd.DataFrame:
        trials = [
            partial(limits.real, name=name, truth=self._truth(build), compares=name in ("ReLU network", "forest"))
            for name, build in self._chosen(problems.REAL)
        ]
        return self._table(trials, 20, _OF_LIMITS)

    def ordinary(self) -> pd.DataFrame:
        each = self._chosen(problems.ORDINARY)
        trials = [partial(limits.real, name=name, truth=self._truth(build, 8), budget=5) for name, build in each]
        return self._table(trials, 5, _OF_LIMITS)

    def versus(self) -> pd.DataFrame:
        return self._table(
            [partial(limits.versus, times=times) for times in (0.02, 0.1, 0.3)], 200, ["against", "noise"]
        )

    def gap(self) -> pd.DataFrame:
        return self._table([partial(gap.gap, name=name) for name in gap.CASES], 200, ["problem"])

    def elasticity(self) -> pd.DataFrame:
        return self._table([partial(elasticity.elasticity, kind=kind) for kind in elasticity.KINDS], 400, ["call"])

    def _chosen(self, named: dict[str, Any]) -> list[tuple[str, Any]]:
        return [(name, build) for name, build in named.items() if not self._only or name in self._only]

    def _truth(self, build: Callable[[], problems.Problem], screen: int = 20) -> limits.Truth:
        torch.set_num_threads(1)  # as on the workers, so that they round alike
        with warnings.catch_warnings(action="ignore"):
            return limits.many_removals(build(), max(20, int(600 * self._share)), self._jobs, screen)

    def _table(self, trials: Iterable[Trial], count: int, by: list[str]) -> pd.DataFrame:
        tasks = list(product(trials, range(max(1, int(count * self._share)))))
        done = joblib.Parallel(self._jobs, return_as="generator")(joblib.delayed(_quietly)(*task) for task in tasks)
        lines = pd.DataFrame([line for each in track(done, "trials", len(tasks)) for line in each])
        if "high" in lines:
            lines["high over low"] = lines.high / lines.low
        how = {name: "mean" if kind == "bool" else "median" for name, kind in lines.dtypes.items() if name not in by}
        groups = lines.groupby(by, sort=False)
        return groups.agg(how).assign(trials=groups.size()).reset_index()


def main() -> None:
    names = [name for name in vars(Studies) if not name.startswith("_")]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", metavar="STUDY", help=", ".join(names))
    parser.add_argument("--jobs", type=int, default=-1, help="processes")
    parser.add_argument("--share", type=float, default=1, help="of the trials, for a quick look that is not recorded")
    parser.add_argument("--only", nargs="+", metavar="PROBLEM", help="of real or ordinary; the other lines are kept")
    parser.add_argument("--vouch", action="store_true", help="after a change to the source: rerun only sample trials")
    parser.add_argument("--out", type=Path, default=provenance.FOLDER)
    options = parser.parse_args()
    if unknown := set(options.studies) - set(names):
        parser.error(f"no study is called {unknown.pop()!r}")
    chosen = options.studies or names
    if options.vouch:
        if changed := " ".join(name for name in chosen if not provenance.vouch(name, options.out)):
            parser.exit(1, f'Sample trials give other numbers now. Run: make calibrate ARGS="{changed}"\n')
        print("The recorded studies speak for today's source.")
        return
    for name in chosen:
        # Taken first, since the source may be edited while the study runs. A part of a study renews nothing.
        is_whole = options.share == 1 and not options.only
        entry = provenance.of_todays_code(name) if is_whole else None
        table = getattr(Studies(options.jobs, options.share, options.only), name)()
        print(table.to_string(index=False, float_format="{:.3g}".format), flush=True)
        if options.share == 1:
            options.out.mkdir(parents=True, exist_ok=True)
            if (path := options.out / f"{name}.csv").exists() and options.only and "constant" in table:
                table = pd.concat([pd.read_csv(path), table]).drop_duplicates(_OF_LIMITS, keep="last")
            table.to_csv(path, index=False, float_format="%.4g")
        if entry is not None:
            provenance.keep(name, entry, options.out)


if __name__ == "__main__":
    main()
