"""kronfluence and dattri's TRAK. Each gives, for each of its dampings, how much each row raises each test margin."""

import copy
import tempfile
from collections.abc import Sequence
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader

from benchmarks.attribution.problems import Problem
from benchmarks.attribution.truth import margins

_BATCH = 500


class Scores(NamedTuple):
    by_damping: dict[Any, Tensor]  # rows x test points, in the mean over the networks
    seconds: float  # for one network and one damping


def kronfluence(problem: Problem, networks: Sequence[nn.Module]) -> Scores:
    """With EK-FAC. On each of the four small problems, one of these two dampings beat 0.01 and its own rule."""
    from kronfluence import Analyzer, ScoreArguments, Task, prepare_model

    class Margin(Task):
        def compute_train_loss(self, batch: Any, model: nn.Module, sample: bool = False) -> Tensor:
            logits = model(batch[0])
            labels = torch.multinomial(logits.detach().softmax(1), 1)[:, 0] if sample else batch[1]
            return functional.cross_entropy(logits, labels, reduction="sum")

        def compute_measurement(self, batch: Any, model: nn.Module) -> Tensor:
            return -margins(model(batch[0]), batch[1]).sum()

    totals, times = dict.fromkeys((1e-4, 1e-3), torch.zeros(())), []
    for network in networks:
        with tempfile.TemporaryDirectory() as folder:
            model = prepare_model(copy.deepcopy(network).to(memory_format=torch.contiguous_format), Margin())
            analyzer = Analyzer(
                "run", model, Margin(), cpu=problem.device == "cpu", output_dir=folder, disable_tqdm=True
            )
            started = problem.clock()
            analyzer.fit_all_factors("ekfac", problem.train, per_device_batch_size=_BATCH)
            to_fit = problem.clock() - started
            for damping in totals:
                started, name = problem.clock(), f"scores {damping}"
                arguments = ScoreArguments(damping_factor=damping)
                analyzer.compute_pairwise_scores(
                    name, "ekfac", problem.test, problem.train, _BATCH, _BATCH, score_args=arguments
                )
                times.append(to_fit + problem.clock() - started)
                totals[damping] = totals[damping] + analyzer.load_pairwise_scores(name)["all_modules"].T
    return Scores(totals, float(torch.tensor(times).median()))


@torch.no_grad()
def trak(problem: Problem, networks: Sequence[nn.Module]) -> Scores:
    """With a projection to 1,024 numbers. dattri runs once, and its projections serve for the other dampings."""
    from dattri.algorithm import trak
    from dattri.task import AttributionTask

    def log_chance(parameters: dict[str, Tensor], example: Any) -> Tensor:
        logits = torch.func.functional_call(networks[0], parameters, example[0][None])
        return -functional.cross_entropy(logits, example[1][None])

    def margin(parameters: dict[str, Tensor], example: Any) -> Tensor:
        logits = torch.func.functional_call(networks[0], parameters, example[0][None])[0]
        is_label = torch.arange(len(logits)) == example[1]
        return (logits * is_label).sum() - logits.masked_fill(is_label, -torch.inf).logsumexp(0)

    projected: list[Tensor] = []  # batch by batch, network by network
    project = trak.random_project

    def keeping(*arguments: Any, **options: Any) -> Any:
        def projection(gradients: Tensor, ensemble_id: int) -> Tensor:
            projected.append(project(*arguments, **options)(gradients, ensemble_id=ensemble_id))
            return projected[-1]

        return projection

    def by_network() -> Sequence[Tensor]:
        joined = torch.cat(projected).chunk(len(networks))
        projected.clear()
        return joined

    networks = [copy.deepcopy(network).to(memory_format=torch.contiguous_format) for network in networks]
    task = AttributionTask(margin, networks[0], [copy.deepcopy(network.state_dict()) for network in networks])
    started, settings = problem.clock(), {"proj_dim": 1024, "device": "cpu"}
    attributor = trak.TRAKAttributor(task, lambda *given: log_chance(*given).exp(), settings, regularization=100.0)
    with patch.object(trak, "random_project", keeping), patch.object(trak, "tqdm", lambda items, **_: items):
        attributor.cache(DataLoader(problem.train, 2000))
        trains = by_network()
        its_own = attributor.attribute(DataLoader(problem.test, _BATCH))
        tests = by_network()
    seconds = (problem.clock() - started) / len(networks)

    totals = dict.fromkeys((1e-3, 1.0, 10.0, 100.0, 1e3, 1e4, 1e5), torch.zeros(()))
    for train, test in zip(trains, tests, strict=True):
        kernel = train.T @ train
        for damping in totals:
            solved = torch.linalg.solve(kernel + damping * torch.eye(len(kernel)), test.T)
            totals[damping] = totals[damping] + attributor.Q[:, None] * (train @ solved) / len(networks)
    if (totals[100.0] - its_own).norm() > 0.01 * its_own.norm():
        raise RuntimeError("These scores are no longer dattri's own.")
    return Scores(totals, seconds)
