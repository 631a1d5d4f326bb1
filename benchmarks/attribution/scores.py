"""How well `attribute` and its peers foretell true retraining, and how long each takes."""

from typing import Any

import torch
from torch import nn
from torch.utils.data import Dataset

import lesutil
from benchmarks.attribution import peers
from benchmarks.attribution.problems import Problem
from benchmarks.attribution.truth import Halves, size_ratio
from benchmarks.calibration.problems import relu_network
from lesutil.base.cache import default_cache_folder

NETWORKS = 10
_TRUE_RUNS = 12_000


def timed_attribution(problem: Problem) -> tuple[lesutil.Attribution, float]:
    """With the seconds beyond the trainings, for each network. They include the search for a damping."""
    in_training = []

    def fit(dataset: Dataset, seed: int) -> nn.Module:
        started = problem.clock()
        network = problem.fit(dataset, seed)
        in_training.append(problem.clock() - started)
        return network

    started = problem.clock()
    found = lesutil.attribute(lesutil.Loop(fit), problem.train, problem.test, runs=NETWORKS, device=problem.device)
    return found, (problem.clock() - started - sum(in_training)) / NETWORKS


def beside_the_peers(problem: Problem) -> dict[str, Any]:
    """The peers get ten networks trained on all the rows, and the damping that scores best on the truth itself."""
    halves = Halves.of(problem)
    found, seconds = timed_attribution(problem)
    line = {"lesutil": halves.score(-found.values), "lesutil seconds": seconds}
    line |= {"agreement": found.calibration.agreement, "size ratio": size_ratio(problem, found.values)}
    print(line, flush=True)
    every_row = torch.ones(len(problem.train), dtype=torch.bool)
    networks = [problem.fit_rows(every_row, seed) for seed in range(NETWORKS)]
    for name, peer in (("kronfluence", peers.kronfluence), ("TRAK", peers.trak)):
        scores = peer(problem, networks)
        by_damping = {damping: halves.score(values) for damping, values in scores.by_damping.items()}
        print(name, by_damping, flush=True)
        line |= {name: max(by_damping.values()), f"{name} seconds": scores.seconds}
    return line


def matrix_errors(runs: int) -> dict[str, Any]:
    """The error of the whole matrix of a small ReLU network, over the true matrix's size.

    The truth is itself a mean over many runs. So its own noise, which is known, is taken off both squared norms.
    """
    problem = relu_network()
    truth = problem.rerun(max_runs=_TRUE_RUNS, cache=default_cache_folder())
    noise = truth.standard_errors.square().sum()
    found = lesutil.attribute(
        problem.algorithm, problem.train, problem.test, runs=runs, device="cpu", **problem.options
    )
    true_size = truth.values.square().sum() - noise
    error = ((found.values - truth.values).square().sum() - noise) / true_size
    subsets_need = truth.facts["runs"] * float(noise / true_size / error)  # their squared error falls as 1 / runs
    return {"runs": runs, "error": float(error.sqrt()), "true runs": truth.facts["runs"], "subsets need": subsets_need}
