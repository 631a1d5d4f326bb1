"""The caller's settings, in which every run is made: in this process or in a worker, which would lack them.

This module does without torch, as a worker may.
"""

import multiprocessing
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

from lesutil.base.seeds import keeping_randomness


@dataclass(frozen=True)
class Surroundings:
    torch: Mapping[str, Any]
    sklearn: Mapping[str, Any] | None
    start_method: str  # of a DataLoader's workers. joblib's own, which its workers would pass on, cannot start them

    @staticmethod
    def current() -> "Surroundings":
        """The settings as they are now, and on a GPU the kernels that give the same result twice."""
        from lesutil.base.precision import deterministic_kernels
        from lesutil.base.torch_settings import current_settings

        sklearn = sys.modules.get("sklearn")
        usual_method = multiprocessing.get_all_start_methods()[0]
        return Surroundings(
            torch={**current_settings(), **deterministic_kernels()},
            sklearn=sklearn.get_config() if sklearn else None,
            start_method=multiprocessing.get_start_method(allow_none=True) or usual_method,
        )

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Run the block as the caller's own code would run, and undo what it does to torch and to the generators."""
        with keeping_randomness(), ExitStack() as modes:
            if torch := sys.modules.get("torch"):
                from lesutil.base.torch_settings import using_settings

                modes.enter_context(using_settings(self.torch))
                modes.enter_context(torch.enable_grad())
            yield

    @contextmanager
    def in_a_worker(self) -> Iterator["Surroundings"]:
        """Set what only a worker lacks. It keeps the number of threads that joblib gave it."""
        with ExitStack() as modes:
            if self.sklearn and (sklearn := sys.modules.get("sklearn")):
                modes.enter_context(sklearn.config_context(**self.sklearn))
            before = multiprocessing.get_start_method(allow_none=True)
            if before not in (None, self.start_method):
                modes.callback(multiprocessing.set_start_method, before, force=True)
                multiprocessing.set_start_method(self.start_method, force=True)
            yield replace(self, torch={**self.torch, "threads": None})
