"""torch's global settings as one plain value, which can be read, sent to a worker, and put back."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch

TorchSettings = Mapping[str, Any]  # by the names in SETTINGS. None stands for one that torch would not tell


class _Setting(NamedTuple):
    read: Callable[[], Any]
    write: Callable[[Any], object]


def _attribute(path: str) -> _Setting:
    """A setting that is an attribute below `torch`. Older versions lack some, and those read as None."""
    *owners, name = path.split(".")
    owner: Any = torch
    for child in owners:
        owner = getattr(owner, child, None)
    return _Setting(partial(getattr, owner, name, None), partial(setattr, owner, name))


def _precision_of(backend: str) -> _Setting:
    plain = _attribute(f"{backend}.fp32_precision")

    def write(value: str) -> None:
        plain.write("none")  # follows the wider setting, as this one may have done when it was read
        if plain.read() != value:
            plain.write(value)

    return _Setting(plain.read, write)


class Determinism(NamedTuple):
    is_on: bool
    only_warns: bool


def _read_determinism() -> Determinism:
    is_on = torch.are_deterministic_algorithms_enabled()
    return Determinism(is_on, only_warns=torch.is_deterministic_algorithms_warn_only_enabled())


def _write_determinism(setting: Determinism) -> None:
    torch.use_deterministic_algorithms(setting.is_on, warn_only=setting.only_warns)


def _write_default_device(device: torch.device) -> None:
    torch.set_default_device(None if device.type == "cpu" else device)  # naming the CPU would slow every call


def _attention(kernel: str) -> _Setting:
    cuda = torch.backends.cuda
    return _Setting(getattr(cuda, f"{kernel}_sdp_enabled"), getattr(cuda, f"enable_{kernel}_sdp"))


# torch 2.9 added a precision for each of these. The older settings write to them, so those come first below.
BACKENDS = (
    "backends",
    "backends.cudnn",
    "backends.cuda.matmul",
    "backends.cudnn.conv",
    "backends.cudnn.rnn",
    "backends.mkldnn.matmul",
    "backends.mkldnn.conv",
    "backends.mkldnn.rnn",
)
SETTINGS = {
    "matmul precision": _Setting(torch.get_float32_matmul_precision, torch.set_float32_matmul_precision),
    "cudnn tf32": _attribute("backends.cudnn.allow_tf32"),
    **{f"{backend} precision": _precision_of(backend) for backend in BACKENDS},
    "cpu autocast": _Setting(partial(torch.is_autocast_enabled, "cpu"), partial(torch.set_autocast_enabled, "cpu")),
    "cuda autocast": _Setting(partial(torch.is_autocast_enabled, "cuda"), partial(torch.set_autocast_enabled, "cuda")),
    "autocast cache": _Setting(torch.is_autocast_cache_enabled, torch.set_autocast_cache_enabled),
    "default dtype": _Setting(torch.get_default_dtype, torch.set_default_dtype),
    "default device": _Setting(torch.get_default_device, _write_default_device),
    "threads": _Setting(torch.get_num_threads, torch.set_num_threads),
    "anomaly detection": _Setting(torch.is_anomaly_enabled, torch.set_anomaly_enabled),
    "determinism": _Setting(_read_determinism, _write_determinism),
    "fills new memory": _attribute("utils.deterministic.fill_uninitialized_memory"),
    "cudnn": _attribute("backends.cudnn.enabled"),
    "cudnn benchmark": _attribute("backends.cudnn.benchmark"),
    "cudnn determinism": _attribute("backends.cudnn.deterministic"),
    "mkldnn": _attribute("backends.mkldnn.enabled"),
    "plain attention": _attention("math"),
    "flash attention": _attention("flash"),
    "efficient attention": _attention("mem_efficient"),
    "cudnn attention": _attention("cudnn"),
}


def current_settings() -> TorchSettings:
    return {name: _read(setting) for name, setting in SETTINGS.items()}


@contextmanager
def using_settings(settings: TorchSettings) -> Iterator[None]:
    """Run the block in these settings. Afterwards every setting is as before, whatever the block changed."""
    before = current_settings()
    try:
        _change(before, settings)
        yield
    finally:
        _change(current_settings(), before)


def restoring_settings() -> AbstractContextManager[None]:
    """Put back whatever the block changes."""
    return using_settings({})


def _change(current: TorchSettings, wanted: TorchSettings) -> None:
    has_written = False
    for name, setting in SETTINGS.items():
        if wanted.get(name) is None:
            continue
        now = _read(setting) if has_written else current[name]  # writing one can change another
        if now != wanted[name]:
            setting.write(wanted[name])
            has_written = True


def _read(setting: _Setting) -> Any:
    try:
        return setting.read()
    except RuntimeError:  # once a newer setting of precision is used, torch refuses to read an older one
        return None
