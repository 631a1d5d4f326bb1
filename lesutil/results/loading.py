"""Opening a saved result."""

import os
from typing import Any

from lesutil.results.attribution import Attribution
from lesutil.results.facts import Kind
from lesutil.results.groups import LeaveGroupsOut
from lesutil.results.leave_one_out import LeaveOneOut
from lesutil.results.sensitivity import Sensitivity
from lesutil.results.storage import read_result


def load(path: str | os.PathLike[str]) -> Any:
    """Read a result that `save` wrote, as the class that it had. It keeps all but `check`, and the images."""
    contents = read_result(path)
    if contents.groups is not None:
        return LeaveGroupsOut(contents)
    if contents.facts.kind == Kind.SGD_STEP:
        return Sensitivity(contents)
    if contents.facts.kind == Kind.ATTRIBUTE:
        return Attribution(contents)
    return LeaveOneOut(contents)
