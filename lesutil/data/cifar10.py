"""Where CIFAR-10 comes from, in order of preference."""

import tempfile
from functools import cache, partial
from pathlib import Path

from lesutil.base.files import atomic_path, is_writable
from lesutil.data import hub
from lesutil.data.download import DownloadError, downloading, limited_silence, warn_of_damage
from lesutil.data.settling import Found, settled

REPOSITORY = "uoft-cs/cifar10"
FILES = tuple(f"plain_text/{split}-00000-of-00001.parquet" for split in ("train", "test"))
_HUB, _OFFICIAL = f"the Hugging Face data set {REPOSITORY}", "the official archive"


def find_cifar10(cache_folder: Path | None) -> Found:
    """A copy on this machine, downloaded if there is none. Raises a DownloadError that gives each source's fault."""
    return settled("cifar10", partial(_find, cache_folder / "downloads" if cache_folder else _scratch_folder()))


def _find(folder: Path) -> Found:
    from torchvision.datasets import CIFAR10  # slow to import
    from torchvision.datasets.utils import check_integrity

    # The copies order their images differently, so whoever has the archive keeps it, and with it their draws.
    archive = folder / CIFAR10.filename
    if check_integrity(archive, CIFAR10.tgz_md5):
        return Found(archive, f"{_OFFICIAL}, which was in the cache")
    if archive.is_file():
        warn_of_damage(archive)
    if cached := hub.cached_data_set(REPOSITORY, FILES):
        return Found(cached, f"{_HUB}, which was in the cache")
    if not is_writable(folder) and folder != _scratch_folder():
        return _find(_scratch_folder())

    try:
        return Found(hub.download_data_set(REPOSITORY, FILES), f"{_HUB}, downloaded now")
    except DownloadError as error:
        hub_fault = f"{_HUB} failed ({error})"
    try:
        return Found(_download_archive(archive), f"{_OFFICIAL}, downloaded now since {hub_fault}")
    except DownloadError as error:
        raise DownloadError(
            f"CIFAR-10 could not be downloaded: {hub_fault}, and {_OFFICIAL} failed ({error}). To use a local copy, "
            f"get {CIFAR10.url} by other means, and give its path as LESUTIL_DATA or as the data parameter."
        ) from None


def _download_archive(archive: Path) -> Path:
    from torchvision.datasets import CIFAR10
    from torchvision.datasets.utils import download_url

    # torchvision writes in place, where another run would meet half a file.
    with downloading(archive.parent), limited_silence(), atomic_path(archive) as unfinished:
        download_url(CIFAR10.url, unfinished.parent, unfinished.name, md5=CIFAR10.tgz_md5)
    return archive


@cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="lesutil-")


def _scratch_folder() -> Path:
    """Stands in for a cache that is absent or read-only, until this process ends."""
    return Path(_scratch().name)
