import sqlite3
from contextlib import closing

import pytest
import torch
from pretend_gpu import any_gpu


@pytest.fixture
def gpu():
    with any_gpu(8e9) as device:
        yield device


@pytest.fixture
def halve():
    """Removes every other entry of each kind from a cache, as if a run had been interrupted."""

    def remove(folder, first=1):
        kinds = [sorted(kind.glob("*.pt"), key=lambda path: path.stat().st_mtime_ns) for kind in folder.iterdir()]
        stores = list(folder.glob("reruns/*.sqlite"))
        assert any(kinds) or stores
        for store in stores:
            with closing(sqlite3.connect(store)) as file, file:
                file.execute("DELETE FROM runs WHERE rowid % 2 = ? AND name != 'reference'", (first,))
        for path in (path for entries in kinds for path in entries[first::2]):
            path.unlink()

    return remove


@pytest.fixture(autouse=True)
def fixed_draws():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield
