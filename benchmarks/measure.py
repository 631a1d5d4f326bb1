"""One contender in a process of its own, so that its time and peak memory are its own."""

import importlib
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import psutil
import torch

_KINDS = {
    "matrix products": ("mm", "mm_", "convolution", "convolution_backward"),
    "solves and factorisations": ("solve_triangular", "cholesky_ex"),
}


class Measured(NamedTuple):
    values: torch.Tensor
    seconds: float  # the median of five repeats or more, else the best
    peak_gb: float  # of the whole process
    working_gb: float  # the peak, less what the process held after its imports and inputs
    profile: dict[str, float]  # the share of the time that each kind of work takes, if asked for
    operations: float  # in the matrix products of the profiled call
    times: list[float]


def measure(
    function: str,
    *arguments: Any,
    repeats: int = 1,
    imports: tuple[str, ...] = (),
    packages: Path | None = None,
    profiled: bool = False,
) -> Measured:
    """Run `benchmarks.MODULE.FUNCTION(*arguments)`. It returns values, or values and its own count of seconds.

    `packages` is a folder of packages that come before this environment's. `profiled` adds one call, untimed.
    """
    environment = os.environ | ({"PYTHONPATH": str(packages)} if packages else {})
    with tempfile.TemporaryDirectory() as folder:
        job = Path(folder, "job.pt")
        torch.save((function, arguments, repeats, imports, profiled), job)
        command = [sys.executable, "-m", "benchmarks.measure", str(job)]
        done = subprocess.run(command, cwd=Path(__file__).parents[1], env=environment, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"{function} failed:\n{done.stderr[-3000:]}")
        measured = Measured(*torch.load(job))
    print(f"{function}: {measured.seconds:.3g} s, {measured.peak_gb:.2f} GB", flush=True)
    return measured


def matmul_rate(dtype: torch.dtype) -> float:
    """This machine's GFLOP/s on a large matrix product: the best of five."""
    matrix, times = torch.randn(3000, 3000, dtype=dtype), []
    for _ in range(5):
        started = time.perf_counter()
        matrix @ matrix
        times.append(time.perf_counter() - started)
    return 2 * 3000**3 / min(times) / 1e9


def _peak_bytes() -> int:
    status = Path("/proc/self/status")
    if status.exists():  # on Linux, getrusage would count the parent's memory too
        return 1024 * int(status.read_text().split("VmHWM:")[1].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _profile(call: Callable[[], object]) -> tuple[dict[str, float], float]:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], with_flops=True) as profiler:
        started = time.perf_counter()
        call()
        seconds = time.perf_counter() - started
    # The raw events, since torch's own summary takes minutes for a million of them.
    events = [event for event in profiler.profiler.kineto_results.events() if event.name().startswith("aten::")]

    def share(ends: tuple[str, ...]) -> float:
        total = reached = 0
        for start, end in sorted((each.start_ns(), each.end_ns()) for each in events if each.name().endswith(ends)):
            total, reached = total + max(0, end - max(start, reached)), max(end, reached)
        return total / 1e9 / seconds

    shares, in_torch = {kind: share(ends) for kind, ends in _KINDS.items()}, share(("",))
    shares |= {"other operations": in_torch - sum(shares.values()), "Python": 1 - in_torch}
    return shares, sum(event.flops() for event in events if event.name().endswith("mm"))


def _work(job: Path) -> None:
    name, arguments, repeats, imports, profiled = torch.load(job, weights_only=False)  # written by `measure` just now
    module, function = name.rsplit(".", 1)
    contender = getattr(importlib.import_module(f"benchmarks.{module}"), function)
    for library in imports:
        importlib.import_module(library)
    before, times, peak = psutil.Process().memory_info().rss, [], 0
    for _ in range(repeats):
        started = time.perf_counter()
        values = contender(*arguments)
        values, seconds = values if isinstance(values, tuple) else (values, time.perf_counter() - started)
        times.append(seconds)
        peak = peak or _peak_bytes()
    profile, operations = _profile(lambda: contender(*arguments)) if profiled else ({}, 0)
    seconds = statistics.median(times) if repeats >= 5 else min(times)
    torch.save((values.detach(), seconds, peak / 1e9, (peak - before) / 1e9, profile, operations, times), job)


if __name__ == "__main__":
    _work(Path(sys.argv[1]))
