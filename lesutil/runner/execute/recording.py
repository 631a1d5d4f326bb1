"""Running the `paper` profile, and keeping its records where the book reads them."""

import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lesutil.base.errors import InputError
from lesutil.data.settling import settling
from lesutil.report import records
from lesutil.report.folder import RunFolder
from lesutil.runner.errors import Failure
from lesutil.runner.execute.downloads import settle_data, settle_weights
from lesutil.runner.execute.execution import execute, read_results
from lesutil.runner.execute.notebooks import RECORDED, Notebook
from lesutil.runner.execute.reuse import fallbacks

# Figures of images, which a record cannot hold.
_PICTURES = {"attribution": ("gallery", "gallery_controls")}


@settling()
def record_runs(notebooks: Sequence[Notebook], settings: Mapping[str, Any], root: Path, out: Path) -> None:
    """Run each notebook in out/NAME, and copy its record to the book in `root` as soon as it ends."""
    parameters = [notebook.declared_among({**settings, "profile": "paper"}) for notebook in notebooks]
    for notebook in notebooks:
        RunFolder(out / notebook.name).require_free(notebook.outputs)
    data = settle_data(notebooks, settings)
    if data and not data.is_cifar10:
        raise InputError(
            f"Records are made on all of CIFAR-10, not on {data.name}. Name a copy with --data or LESUTIL_DATA."
        )
    if not settle_weights(notebooks, {**settings, "profile": "paper"}):
        raise InputError("Records need the pretrained weights, which cannot be had.")
    for notebook, values in zip(notebooks, parameters, strict=True):
        print(f"{notebook.name}, profile paper", file=sys.stderr)
        # The cells that draw the old record might not find in it what they now ask for.
        execute(notebook.without(RECORDED), values, out / notebook.name, terminal=sys.stderr)
        record = read_results(notebook, out / notebook.name)
        if notices := fallbacks(record, data):
            raise Failure(f"{notebook.name} is not recorded, since it did not run in full: {' '.join(notices)}")
        record.write(records.record_path(notebook.name, root), arrays=True)
        print(records.record_path(notebook.name, root))
        for name in _PICTURES.get(notebook.name, ()):
            shutil.copyfile(out / notebook.name / f"figures/{name}.png", records.picture_path(name, root))
