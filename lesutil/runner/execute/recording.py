"""Running the `paper` profile, and keeping its records where the book reads them."""

import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lesutil.base.device import resolve_device
from lesutil.base.errors import InputError, unknown_name
from lesutil.data.settling import settling
from lesutil.report import records
from lesutil.report.folder import RunFolder
from lesutil.runner.errors import Failure
from lesutil.runner.execute.downloads import settle_data, settle_weights
from lesutil.runner.execute.execution import execute, read_results
from lesutil.runner.execute.notebooks import RECORDED, Notebook, find_notebook, notebook_paths
from lesutil.runner.execute.parameter_files import read_yaml_file
from lesutil.runner.execute.reuse import fallbacks

# Figures of images, which a record cannot hold.
_PICTURES = {"attribution": ("gallery", "gallery_controls")}


@dataclass(frozen=True)
class Recording:
    """A record to be made: a notebook's `paper` run, with the parameters of a set-up if it has one."""

    name: str
    notebook: Notebook
    setup: Mapping[str, Any] = field(default_factory=dict)

    @staticmethod
    def named(name: str, root: Path) -> "Recording":
        """`name` is a notebook's, or NOTEBOOK.SETUP for a parameter file beside the records."""
        files = records.setup_files(root)
        if name in files:
            notebook = find_notebook(name.partition(".")[0])
            return Recording(name, notebook, notebook.checked(read_yaml_file(files[name])))
        if name not in notebook_paths() and Path(name).suffix not in (".py", ".ipynb"):
            raise unknown_name("notebook or set-up", name, [*notebook_paths(), *files])
        notebook = find_notebook(name)
        return Recording(notebook.name, notebook)

    def parameters(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """The command's settings override the set-up's."""
        return {**self.setup, **self.notebook.declared_among({**settings, "profile": "paper"})}

    @property
    def reads_weights(self) -> bool:
        """Whether the set-up leaves in a model that starts from downloaded weights."""
        has_pretrained = "pretrained" in self.setup.get("models", ["pretrained"])
        return has_pretrained and self.setup.get("body") != "from_scratch"


def affordable_setups(root: Path, device: str | None) -> list[Recording]:
    """Every set-up, less those that ask for a GPU if the device is none."""
    has_gpu, kept = resolve_device(device or "auto").type == "cuda", []
    for name in records.setup_files(root):
        recording = Recording.named(name, root)
        if recording.setup.get("device") == "cuda" and not has_gpu:
            print(f"{name} needs a GPU, and is left out.", file=sys.stderr)
        else:
            kept.append(recording)
    return kept


@settling()
def record_runs(recordings: Sequence[Recording], settings: Mapping[str, Any], root: Path, out: Path) -> None:
    """Make each run in out/NAME, and copy its record to the book in `root` as soon as it ends."""
    for each in recordings:
        resolve_device(each.notebook.device(each.parameters(settings)))
        RunFolder(out / each.name).require_free(each.notebook.outputs)
    data = settle_data([each.notebook for each in recordings], settings)
    if data and not data.is_cifar10:
        raise InputError(
            f"Records are made on all of CIFAR-10, not on {data.name}. Name a copy with --data or LESUTIL_DATA."
        )
    readers = [each.notebook for each in recordings if each.reads_weights]
    if not settle_weights(readers, {**settings, "profile": "paper"}):
        raise InputError("Records need the pretrained weights, which cannot be had.")
    for each in recordings:
        print(f"{each.name}, profile paper", file=sys.stderr)
        # The cells that draw the old record might not find in it what they now ask for.
        execute(each.notebook.without(RECORDED), each.parameters(settings), out / each.name, terminal=sys.stderr)
        record = read_results(each.notebook, out / each.name)
        if notices := fallbacks(record, data):
            raise Failure(f"{each.name} is not recorded, since it did not run in full: {' '.join(notices)}")
        record.write(records.record_path(each.name, root), arrays=True)
        print(records.record_path(each.name, root))
        for name in _PICTURES.get(each.name, ()):
            shutil.copyfile(out / each.name / f"figures/{name}.png", records.picture_path(name, root))
