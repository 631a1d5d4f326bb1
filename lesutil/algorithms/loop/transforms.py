"""Training rows that the script finishes elsewhere than in its Dataset are read with the test set's transform.

timm's loader normalises whole batches, and a script may set its transform on a split. The Dataset's own items are then
not what the model takes. The test points are, since the caller has set them up.
"""

import copy
from typing import Any

from torch.utils import data
from torch.utils._pytree import tree_map

from lesutil.algorithms.loop.served import is_hugging_face
from lesutil.base.errors import raise_if_out_of_memory
from lesutil.base.seeds import keeping_randomness
from lesutil.inputs.loaders import item_of


def in_the_form_of(test: Any, train: Any) -> Any:
    """`train`, with the transform of `test` if it takes that to give items of the same types."""
    borrowed = _with_the_transform_of(test, train)
    if borrowed is None or not len(test) or _types_in(train) == (wanted := _types_in(test)):
        return train
    try:
        return borrowed if _types_in(borrowed) == wanted else train
    except Exception as error:  # the transform is for other raw data
        raise_if_out_of_memory(error)
        return train


def _with_the_transform_of(test: Any, train: Any) -> Any:
    """None if the two have no transform to share."""
    if isinstance(test, data.Subset):
        return _with_the_transform_of(test.dataset, train)
    if isinstance(train, data.Subset):
        whole = _with_the_transform_of(test, train.dataset)
        return None if whole is None else data.Subset(whole, train.indices)
    if is_hugging_face(test) and is_hugging_face(train):
        transform = test.format["format_kwargs"].get("transform")
        return None if transform is None else train.with_transform(transform)
    if not hasattr(test, "transform") or "transform" not in getattr(train, "__dict__", ()):
        return None
    borrowed = copy.copy(train)
    borrowed.transform = test.transform
    return borrowed


def _types_in(dataset: Any) -> Any:
    with keeping_randomness():
        return tree_map(lambda part: (type(part), str(getattr(part, "dtype", ""))), item_of(dataset, 0))
