"""The file of a saved result: a NumPy .npz with a JSON header, and no pickle."""

import json
import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lesutil.base.errors import InputError
from lesutil.base.files import atomic_path
from lesutil.inputs.identity import Identity
from lesutil.inputs.labels import Classes
from lesutil.results.calibration import Calibration
from lesutil.results.cautions import cautions, is_unfinished
from lesutil.results.contents import ByRow, Contents, Details, Targets
from lesutil.results.facts import Design, Facts, Kind, Sample
from lesutil.results.limits import Evidence
from lesutil.results.matrix import Matrix
from lesutil.results.names import Names
from lesutil.results.predictions import Predictions
from lesutil.results.words import plain_facts

# A file gets a later number only if an earlier release would misread it: would take groups for rows, or would give
# constants from the noisy values of folds, or take predicted values for exact.
FORMAT, FORMAT_OF_GROUPS, FORMAT_OF_FOLDS = 1, 2, 3
_NAMED = ("index", "test_index", "groups")
_FOR_TESTS = ("test_labels", "test_targets", "test_index")
# What the first release treated as trained, which its files do not say; and how later ones said that it was all.
_TRAINED = {"leave_one_out": "the last linear layer only", "sgd_step": "every parameter that requires a gradient"}
_SAVED_WHOLE_MODEL = "the last linear layer, which is the whole model"

PathLike = str | os.PathLike[str]


def write_result(path: PathLike, contents: Contents) -> None:
    arrays = {"values": contents.matrix.whole(), "rows": contents.rows, **contents.by_row.arrays()}
    if contents.errors is not None:
        arrays["standard_errors"] = contents.errors.whole()
    if contents.targets is not None:
        arrays["train_targets"], arrays["test_targets"] = contents.targets
    if contents.classes is not None:
        arrays["train_labels"], arrays["test_labels"] = contents.classes.train, contents.classes.test
    stored: dict[str, Any] = {name: array.cpu().numpy() for name, array in arrays.items()}
    try:
        with atomic_path(Path(path).expanduser()) as partial, partial.open("wb") as file:
            np.savez(file, header=np.array(json.dumps(_header(contents))), **stored)
    except OSError as error:
        raise InputError(f"The result cannot be saved as {path}: {error.strerror}.") from None


def _header(contents: Contents) -> dict[str, Any]:
    version = FORMAT if contents.groups is None else FORMAT_OF_GROUPS
    if contents.facts.design in (Design.FOLDS, Design.PREDICTED):
        version = FORMAT_OF_FOLDS
    details = vars(contents.details) | {"design": contents.facts.design}
    if contents.facts.reruns is not None:
        details["sample"] = contents.facts.reruns.sample
    if contents.details.calibration is not None:
        details["calibration"] = vars(contents.details.calibration)
    if contents.details.identity is not None:
        details["identity"] = contents.details.identity.to_json()
    if contents.predictions is not None:  # no arrays, which an earlier release would take for the rows'
        details["predictions"] = vars(contents.predictions)
    named = {"index": contents.index, "test_index": contents.test_index, "groups": contents.groups}
    return {
        "format": version,
        "kind": contents.facts.kind,
        "facts": plain_facts(contents.facts),
        "class_names": None if contents.classes is None else contents.classes.names,
        "cautions": contents.doubts,
        "details": {name: value for name, value in details.items() if value is not None},
        **{name: names.to_json() for name, names in named.items() if names is not None},
    }


def read_result(path: PathLike) -> Contents:
    try:
        with Path(path).expanduser().open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as stored:
            header = json.loads(stored["header"].item())
            arrays = {name: torch.from_numpy(stored[name]) for name in stored if name != "header"}
        if header["format"] not in (FORMAT, FORMAT_OF_GROUPS, FORMAT_OF_FOLDS):
            raise InputError(f"{path} has format {header['format']}, and this release reads 1 to 3. Upgrade lesutil.")
        named = {name: Names.from_json(header[name]) for name in _NAMED if name in header}
        _require_every_part(path, header, arrays)
        _require_shapes(path, arrays, named)
        return _contents(header, arrays, named)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    except (zipfile.BadZipFile, EOFError, KeyError, TypeError, ValueError):
        raise InputError(f"{path} is not a saved lesutil result, or it is damaged or cut short.") from None


def _require_every_part(path: PathLike, header: Mapping[str, Any], arrays: Mapping[str, Tensor]) -> None:
    has = {"kind": "kind" in header, "values": "values" in arrays, "rows": "rows" in arrays}
    if header.get("kind") != Kind.SGD_STEP:
        has["m"] = "m" in header.get("facts", {})
    if header.get("class_names"):
        has["train_labels"] = "train_labels" in arrays
        has["test_labels"] = "test_labels" in arrays
    missing = [name for name, is_there in has.items() if not is_there]
    if missing:
        raise InputError(f"{path} lacks {', '.join(missing)}. The manual's page on formats lists what a result holds.")


def _require_shapes(path: PathLike, arrays: Mapping[str, Tensor], named: Mapping[str, Names]) -> None:
    def misfit(name: str) -> InputError:
        return InputError(f"In {path}, {name} has shape {shapes[name]}, which does not fit a matrix of values.")

    shapes = {name: tuple(array.shape) for name, array in arrays.items()}
    shapes |= {name: (len(names.labels),) for name, names in named.items()}
    if len(shapes["values"]) != 2:
        raise misfit("values")
    rows, tests = shapes["values"]
    for name, shape in shapes.items():
        length = tests if name in _FOR_TESTS else rows
        if shape[:1] != (length,):
            raise misfit(name)


def _contents(header: Mapping[str, Any], arrays: dict[str, Tensor], named: Mapping[str, Names]) -> Contents:
    kind, plain, details = header["kind"], header.get("facts", {}), header.get("details", {})
    plain.setdefault("trained", _TRAINED.get(kind, "not known"))
    design = Design(details.get("design", Design.SUBSETS if "subsets_own" in arrays else Design.REMOVALS))
    sample = Sample(*details["sample"]) if "sample" in details else None
    doubts = header.get("cautions")
    if doubts is None and "largest_leverage" in plain and "gradient_norm" in plain:  # the first release kept none
        doubts = cautions(plain, plain["largest_leverage"])

    matrix, rows = Matrix.of(arrays.pop("values")), arrays.pop("rows").long()
    errors = classes = targets = None
    if "standard_errors" in arrays:
        errors = Matrix.of(arrays.pop("standard_errors"))
    if header.get("class_names"):
        train, test = arrays.pop("train_labels").long(), arrays.pop("test_labels").long()
        classes = Classes(train, test, tuple(header["class_names"]))
    if "test_targets" in arrays:
        targets = Targets(arrays.pop("train_targets"), arrays.pop("test_targets"))
    return Contents(
        matrix=matrix,
        rows=rows,
        facts=Facts.from_plain(kind, plain, design, sample),
        errors=errors,
        known_by_row=ByRow.from_arrays(arrays),
        details=_details(details, plain),
        classes=classes,
        targets=targets,
        index=named.get("index"),
        test_index=named.get("test_index"),
        groups=named.get("groups"),
        doubts=tuple(doubts or ()),
        predictions=_predictions(details.get("predictions"), matrix.shape[1]),
    )


def _predictions(stored: Mapping[str, Any] | None, tests: int) -> Predictions | None:
    if stored is None:
        return None
    predictions = Predictions(stored["losses"], stored.get("labels"), stored.get("predicted"))
    if any(part is not None and len(part) != tests for part in vars(predictions).values()):
        raise ValueError("The predictions do not fit the test points.")
    return predictions


def _details(stored: Mapping[str, Any], plain: Mapping[str, Any]) -> Details:
    identity, evidence = stored.get("identity"), stored.get("evidence")
    was_linear_minimiser = plain["trained"] == _SAVED_WHOLE_MODEL and not is_unfinished(plain)
    return Details(
        identity=None if identity is None else Identity.from_json(identity),
        evidence={name: Evidence.from_json(each) for name, each in evidence.items()} if evidence else None,
        shared_error=stored.get("shared_error"),
        train_variance=stored.get("train_variance"),
        test_variance=stored.get("test_variance"),
        mean_square=stored.get("mean_square"),
        calibration=Calibration(**stored["calibration"]) if "calibration" in stored else None,
        start=stored.get("start"),
        origin=stored.get("origin"),
        is_linear_minimiser=stored.get("is_linear_minimiser", was_linear_minimiser),
    )
