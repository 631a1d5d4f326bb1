"""How many runs, and how much time, a call may spend."""

import math
import time
from dataclasses import dataclass, field

RUNS_A_UNIT, FEWEST_BY_DEFAULT = 5, 300  # the budget, if neither it nor the seeds are given


@dataclass(frozen=True)
class Budget:
    """A stage may spend until a *share* of the budget is used, counted from the start of the call."""

    runs: float = math.inf
    seconds: float = math.inf
    started: float = field(default_factory=time.perf_counter)

    @property
    def is_timed(self) -> bool:
        return math.isfinite(self.seconds)

    def deadline(self, share: float = 1) -> float:
        return self.started + share * self.seconds

    def has_time(self, share: float = 1) -> bool:
        return time.perf_counter() < self.deadline(share)
