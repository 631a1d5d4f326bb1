"""Files of the Hugging Face hub. They live in its own cache, which other libraries share, and only it writes there."""

import hashlib
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from huggingface_hub import constants, get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache
from huggingface_hub.errors import HfHubHTTPError

from lesutil.data.download import DownloadError, downloading, warn_of_damage
from lesutil.data.settling import Found


def model_file(repository: str, name: str) -> Found:
    """A model's file. Once it is in the cache, it needs no network."""
    if path := _cached(repository, name, "model"):
        return Found(path, "which were in the Hugging Face cache")
    return Found(_download(repository, name, "model"), "downloaded now from the Hugging Face hub")


def cached_data_set(repository: str, names: Sequence[str]) -> Path | None:
    """The folder of the cache that holds these files, if all are there and sound."""
    paths = [path for name in names if (path := _cached(repository, name, "dataset"))]
    return paths[0].parent if len(paths) == len(names) else None


def download_data_set(repository: str, names: Sequence[str]) -> Path:
    """Download those of these files that the cache lacks, and return their common folder."""
    paths = [_download(repository, name, "dataset") for name in names]
    return paths[0].parent


def _cached(repository: str, name: str, kind: str) -> Path | None:
    path = _place_in_cache(repository, name, kind)
    if path and _is_damaged(path):
        warn_of_damage(path)
        return None
    return path


def _download(repository: str, name: str, kind: str) -> Path:
    earlier = _place_in_cache(repository, name, kind)
    must_replace = earlier is not None and _is_damaged(earlier)
    with downloading(constants.HF_HUB_CACHE):
        # With no network this raises at once, where hf_hub_download would try for minutes. Any answer will do.
        with suppress(HfHubHTTPError):
            get_hf_file_metadata(hf_hub_url(repository, name, repo_type=kind), timeout=constants.HF_HUB_ETAG_TIMEOUT)
        path = Path(hf_hub_download(repository, name, repo_type=kind, force_download=must_replace))
    if _is_damaged(path):
        raise DownloadError(f"the bytes that it sent for {name} do not have the hash that it declares")
    return path


def _place_in_cache(repository: str, name: str, kind: str) -> Path | None:
    found = try_to_load_from_cache(repository, name, repo_type=kind)
    return Path(found) if isinstance(found, str) else None


def _is_damaged(path: Path) -> bool:
    """Whether a cached file differs from the SHA-256 that names its blob. The hub's own check needs the network."""
    # Only the first link is followed: the blob may link on to the shared store, whose names are another kind of hash.
    blob = path.readlink().name if path.is_symlink() else ""
    if not re.fullmatch(r"[0-9a-f]{64}", blob):
        return False  # a system without links keeps no hash
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() != blob
