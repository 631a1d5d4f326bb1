"""Which of the cache's generations, if any, holds the runs of the algorithm as it is now.

A generation is known by two runs, which are made again and compared: its reference run, and one removal. The second
shows an edit that only the runs without a row can feel.
"""

import functools
from collections.abc import Callable

from lesutil.algorithms.algorithm import Outputs, Run
from lesutil.algorithms.change import WHOLE, Change
from lesutil.bank.making import distance
from lesutil.bank.sentinels import SPREADS_ALLOWED, Sentinels
from lesutil.bank.store import Kept, Store
from lesutil.base.errors import warn_the_caller

REFERENCE, WITNESS = "reference", "witness"  # the names of those two runs in the store


def choose_generation(store: Store, sentinels: Sentinels) -> None:
    """Make the store use the generation that matches, or else a new one."""

    @functools.cache
    def outputs_now(run: Run) -> Outputs:
        return sentinels.reference if run == sentinels.run else sentinels.fresh(run)

    while True:  # again if another process begins a generation at the same moment
        references = store.in_every_generation(REFERENCE)
        chosen = _matching(references, store.in_every_generation(WITNESS), sentinels, outputs_now)
        if chosen is not None:
            return store.use(chosen)
        if store.begin_generation(REFERENCE, as_reference(sentinels), known=len(references)):
            break
    if references:
        warn_the_caller("The algorithm has changed since its runs were cached, so they are made anew.")


def as_reference(sentinels: Sentinels) -> Kept:
    return Kept(sentinels.reference, {"seed": sentinels.run.seed, "spread": sentinels.spread})


def as_witness(run: Run, outputs: Outputs) -> Kept:
    change = run.change
    parts = {"weights": list(change.weights.items()), "labels": list(change.labels.items()), "scale": change.scale}
    outputs = outputs._replace(trace={})  # watching changes no output, so the run is repeated without
    return Kept(outputs, {"seed": run.seed, "is_subset": run.is_subset, "description": change.description, **parts})


def _witnessed_run(witness: Kept) -> Run:
    note = witness.note
    change = Change(dict(note["weights"]), dict(note["labels"]), note["scale"], note["description"])
    return Run(change, note["seed"], note["is_subset"])


def _matching(
    references: dict[str, Kept | None],
    witnesses: dict[str, Kept | None],
    sentinels: Sentinels,
    outputs_now: Callable[[Run], Outputs],
) -> str | None:
    def gap(run: Run, kept: Kept) -> float:
        return distance(outputs_now(run).test, kept.outputs.test)

    def reference_gap(reference: Kept) -> float:
        return gap(Run(WHOLE, reference.note["seed"]), reference)

    sound = {name: reference for name, reference in references.items() if reference is not None}
    for name, reference in sound.items():
        if reference.note["spread"] or reference_gap(reference) > sentinels.rounding:
            continue
        witness = witnesses.get(name)
        if witness is None or gap(_witnessed_run(witness), witness) <= sentinels.rounding:
            return name
    if sound:
        sentinels.check_that_it_repeats()
    if sentinels.repeats:
        return None
    # An algorithm that does not repeat can only be near its earlier self.
    nearness = {name: reference_gap(each) / max(sentinels.spread, each.note["spread"]) for name, each in sound.items()}
    near_enough = [name for name in nearness if nearness[name] <= SPREADS_ALLOWED]
    return min(near_enough, key=nearness.__getitem__, default=None)
