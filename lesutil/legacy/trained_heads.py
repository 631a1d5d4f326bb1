"""Two measurements that took a `TrainedHead`."""

from torch import Tensor

from lesutil.cache import NO_CACHE, Cache
from lesutil.chapters.accuracy import rerun_head
from lesutil.estimators.last_layer.single_precision import influence_in_float32
from lesutil.estimators.results import Sensitivity
from lesutil.models.heads import TrainedHead


def float32_influence(trained: TrainedHead, l2: float) -> Sensitivity | None:
    return influence_in_float32(trained.head, trained.train, trained.test, l2)


def rerun_changes(trained: TrainedHead, rows: Tensor, removed: Tensor, cache: Cache = NO_CACHE) -> Tensor:
    """The values when each row loses its share `removed` of its weight."""
    changes = removed.new_empty(len(rows), len(trained.test[1])).double()
    for share in removed.unique():
        changes[removed == share] = rerun_head(trained, rows[removed == share], cache, float(share)).values
    return changes
