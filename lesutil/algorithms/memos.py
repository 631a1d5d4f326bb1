"""What a training function computes once and then keeps, such as a scale in a global.

Kept from the run on all the rows, that would carry each row into the run without it. So it is hidden from every run.
A memo is told from a log, which must be left alone, because the first run writes it and the second does not.
"""

import copy
import functools
import inspect
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, Protocol

from lesutil.base.fingerprint import is_library

Path = tuple[str, ...]  # the names that lead from the function to a place. They still do in a pickled copy
_UNSET = ...  # stands for a name with no value. Unlike a new object, it is itself after pickling
_DEEPEST = 8  # names in a path
_MOST_SETTINGS = 100  # entries of a dictionary. A larger one is data
_CONTAINERS = (dict, list, set)


class _Place(Protocol):
    def read(self) -> Any: ...
    def write(self, value: Any) -> None: ...


class _Name:
    """A global, or an attribute."""

    def __init__(self, namespace: dict[str, Any], name: str) -> None:
        self._namespace, self._name = namespace, name

    def read(self) -> Any:
        return self._namespace.get(self._name, _UNSET)

    def write(self, value: Any) -> None:
        if value is _UNSET:
            self._namespace.pop(self._name, None)
        else:
            self._namespace[self._name] = value


class _Cell:
    """A variable of an enclosing function."""

    def __init__(self, cell: CellType) -> None:
        self._cell = cell

    def read(self) -> Any:
        with suppress(ValueError):  # it has no value yet
            return self._cell.cell_contents
        return _UNSET

    def write(self, value: Any) -> None:
        if value is _UNSET:
            del self._cell.cell_contents
        else:
            self._cell.cell_contents = value


class _ClassAttribute:
    def __init__(self, owner: type, name: str) -> None:
        self._owner, self._name = owner, name

    def read(self) -> Any:
        return vars(self._owner).get(self._name, _UNSET)

    def write(self, value: Any) -> None:
        if value is not _UNSET:
            setattr(self._owner, self._name, value)
        elif self._name in vars(self._owner):
            delattr(self._owner, self._name)


class _Contents:
    """What a dictionary, a list or a set holds."""

    def __init__(self, container: Any) -> None:
        self.container = container

    def read(self) -> Any:
        return _Held(copy.copy(self.container))

    def write(self, value: Any) -> None:
        self.container.clear()
        refill = self.container.extend if isinstance(self.container, list) else self.container.update
        refill(value.members)

    def put_back(self, earlier: "_Held", hidden: "_Held") -> None:
        """Restore the earlier members, beside those that were added since they were replaced by `hidden`."""
        if isinstance(self.container, list):
            self.container[: len(hidden.members)] = earlier.members
        else:
            self.container.update(earlier.members)


class _Held:
    """A container's members at one moment."""

    def __init__(self, members: Any) -> None:
        self.members = members

    def identities(self) -> list[int]:
        values = self.members.values() if isinstance(self.members, dict) else ()
        return [id(member) for member in (*self.members, *values)]


State = Mapping[Path, Any]


def state_of(fit: object) -> State:
    """The value in each place that the function can reach through the user's own code."""
    return {path: place.read() for path, place in _places(fit, (), set())}


def find_memos(before: State, after_first: State, after_second: State) -> State:
    """The places that only the first run wrote, each with the value that it had before."""
    memos: dict[Path, Any] = {}
    for path, value in after_first.items():
        if path in before:
            was_written = not _is_same(before[path], value)
        else:  # a new attribute counts if its owner is not new as well
            was_written = path[-1].startswith(".") and _has_the_same_owner(path, before, after_first)
        is_within_a_memo = any(path[:length] in memos for length in range(len(path)))
        if was_written and not is_within_a_memo and _is_same(value, after_second.get(path, _UNSET)):
            memos[path] = before.get(path, _UNSET)
    return memos


@contextmanager
def hiding(fit: object, memos: State) -> Iterator[None]:
    """Run the block with the memos as they were at first. Afterwards a container has its entries again."""
    places = dict(_places(fit, (), set())) if memos else {}
    with ExitStack() as undo:
        for path in memos.keys() & places.keys():
            place = places[path]
            if isinstance(place, _Contents):
                undo.callback(place.put_back, place.read(), memos[path])
            place.write(memos[path])
        yield


def _has_the_same_owner(path: Path, before: State, after: State) -> bool:
    owners = (path[:length] for length in range(1, len(path)))
    return all(before.get(owner) is after.get(owner) for owner in owners)


def _is_same(one: Any, other: Any) -> bool:
    if isinstance(one, _Held) and isinstance(other, _Held):
        return one.identities() == other.identities()
    return one is other


def _places(value: Any, path: Path, seen: set[int]) -> Iterator[tuple[Path, _Place]]:
    if len(path) > _DEEPEST or id(value) in seen:
        return
    seen.add(id(value))
    if isinstance(value, _CONTAINERS):
        yield (*path, "[]"), _Contents(value)
    for name, place in _named_places(value).items():
        yield (*path, name), place
        yield from _places(place.read(), (*path, name), seen)
    for name, part in _fixed_parts(value).items():
        yield from _places(part, (*path, name), seen)


def _named_places(value: Any) -> dict[str, _Place]:
    """The attributes of an object, and for the user's function also its globals and enclosed variables."""
    is_code = isinstance(value, FunctionType | ModuleType)
    if (is_code or isinstance(value, type)) and _is_a_librarys(value):
        return {}
    if isinstance(value, type):
        names = [name for name in vars(value) if not name.startswith(("__", "_abc_"))]
        return {f".{name}": _ClassAttribute(value, name) for name in names}
    if hasattr(type(value), "forward"):  # a network that outlives its run is refused, and not reset
        return {}
    skipped_prefix = "_" if not is_code and _is_a_librarys(type(value)) else "__"
    attributes = getattr(value, "__dict__", {})
    names = [name for name in attributes if not name.startswith(skipped_prefix)]
    places: dict[str, _Place] = {f".{name}": _Name(attributes, name) for name in names}
    if isinstance(value, FunctionType):
        places |= {name: _Name(value.__globals__, name) for name in _names_in(value.__code__)}
        places |= dict(zip(value.__code__.co_freevars, map(_Cell, value.__closure__ or ()), strict=True))
    return places


def _fixed_parts(value: Any) -> dict[str, Any]:
    """What a callable, a class or a small dictionary of settings holds. The function may write into these."""
    if isinstance(value, dict) and len(value) <= _MOST_SETTINGS:
        return {f"[{key}]": part for key, part in value.items() if isinstance(key, str)}
    if isinstance(value, functools.partial):
        return {"function": value.func, **_numbered(value.args), **value.keywords}
    if isinstance(value, MethodType):
        return {"function": value.__func__, "self": value.__self__}
    if isinstance(value, FunctionType) and not _is_a_librarys(value):
        return {**_numbered(value.__defaults__ or ()), **(value.__kwdefaults__ or {})}
    if isinstance(value, staticmethod | classmethod):
        return {"function": value.__func__}
    if isinstance(value, type):  # its other methods are among its attributes
        hidden = {name: part for name, part in vars(value).items() if name[:2] == "__" and inspect.isfunction(part)}
        return {} if _is_a_librarys(value) else {**hidden, **_numbered(value.__bases__)}
    return {} if _is_a_librarys(type(value)) else {"class": type(value)}


def _is_a_librarys(code: Any) -> bool:
    return is_library(code.__name__ if isinstance(code, ModuleType) else code.__module__ or "")


def _numbered(values: tuple[Any, ...]) -> dict[str, Any]:
    return {f"argument {place}": value for place, value in enumerate(values)}


def _names_in(code: CodeType) -> list[str]:
    inner = (part for part in code.co_consts if isinstance(part, CodeType))
    return [*code.co_names, *(name for part in inner for name in _names_in(part))]
