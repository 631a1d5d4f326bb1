"""Which copy of CIFAR-10 a run gets."""

import hashlib
import shutil
from pathlib import Path

import pytest
import torch
from huggingface_hub import constants, hf_hub_download
from loopback import as_parquet, data_set_files
from torchvision.datasets import CIFAR10

from lesutil.base.cache import Cache
from lesutil.base.errors import InputError
from lesutil.data import cifar10, sources
from lesutil.data.settling import settling

IMAGES = torch.randint(256, (30, 3, 32, 32), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
LABELS = torch.arange(30) * 7 % 10
FILES = data_set_files((IMAGES[:20], LABELS[:20]), (IMAGES[20:], LABELS[20:]))


@pytest.fixture(autouse=True)
def nothing_named(monkeypatch):
    monkeypatch.delenv("LESUTIL_DATA")
    monkeypatch.setattr(sources, "_CIFAR10_SIZES", (20, 10))
    cifar10._scratch.cache_clear()


@pytest.fixture
def cache(tmp_path):
    return Cache(tmp_path / "cache")


@pytest.fixture
def official(serve, folder, pets, tmp_path, monkeypatch):
    archive = Path(shutil.make_archive(str(tmp_path / "packed"), "gztar", folder(pets))).read_bytes()
    server = serve({"/cifar": archive})
    monkeypatch.setattr(CIFAR10, "url", f"{server.address}/cifar")
    monkeypatch.setattr(CIFAR10, "tgz_md5", hashlib.md5(archive).hexdigest())
    return server


@pytest.mark.parametrize("cached", [False, True])
def test_the_hub_comes_first_and_is_asked_once(serve, official, load, cache, cached):
    hub, cache = serve(FILES, hub=True), cache if cached else Cache(None)
    data = load(None, cache)
    assert (data.name, data.is_cifar10, data.notice) == ("CIFAR-10 (Hugging Face copy)", True, "")
    assert torch.equal(torch.cat([data.train.images, data.test.images]), IMAGES)
    assert torch.equal(torch.cat([data.train.labels, data.test.labels]), LABELS)
    again = load("cifar10", cache)
    assert "downloaded now" in data.origin and "in the cache" in again.origin and again.hash == data.hash
    assert hub.starts == [0, 0] and not official.requests


@pytest.mark.parametrize(("behaviour", "cause"), [("wrong", "hash"), ("404", "404")])
def test_the_archive_comes_second_and_then_keeps_its_place(serve, official, load, cache, behaviour, cause):
    serve(FILES, hub=True, get=[behaviour])
    data = load(None, cache)
    assert data.class_names == ("cat", "dog") and cause in data.origin
    hub = serve(FILES, hub=True)
    official.requests.clear()
    assert load(None, cache).hash == data.hash and not hub.requests and not official.requests


def test_a_copy_in_the_hubs_own_cache_is_used(serve, load, cache):
    hub = serve(FILES, hub=True)
    for name in cifar10.FILES:
        hf_hub_download(cifar10.REPOSITORY, name, repo_type="dataset")
    hub.requests.clear()
    assert load(None, cache).is_cifar10 and not hub.requests


def test_a_damaged_download_is_fetched_again_with_a_note(serve, load, cache):
    serve(FILES, hub=True)
    good = load(None, cache)
    file = next(Path(constants.HF_HUB_CACHE).rglob("test-*.parquet"))
    file.write_bytes(file.read_bytes()[:-1] + b"!")
    with pytest.warns(UserWarning, match="test-00000.* is damaged"):
        assert load(None, cache).hash == good.hash


def test_a_cache_that_takes_no_download_is_passed_by(serve, load, cache):
    serve(FILES, hub=True)
    (cache.folder / "downloads").touch()
    assert load(None, cache).is_cifar10


def test_silent_sources_are_each_tried_once_for_a_whole_command(serve, official, load, cache, impatient):
    hub = serve(FILES, hub=True, head=["silent"])
    official.behaviours = {"HEAD": ["silent"], "GET": ["silent"]}
    with settling():
        notices = {load(None, cache).notice for _ in range(3)}
    assert len(hub.requests) == len(official.requests) == len(notices) == 1
    assert notices.pop().count("timed out") == 2


@pytest.mark.parametrize(
    ("test", "cause"),
    [
        (None, "lacks test-00000"),
        (b"PAR1", "not a Parquet file of CIFAR-10"),
        (as_parquet(IMAGES[:2], LABELS[:2], "abcdefghij"), "classes are others"),
        (as_parquet(IMAGES[:2], torch.tensor([0, -1])), "classes are others"),
    ],
    ids=["missing", "cut", "names", "labels"],
)
def test_files_fetched_by_hand_are_checked(folder, load, test, cause):
    files = {Path(path).name: content for path, content in FILES.items()}
    assert load(place := folder(files)).is_cifar10
    (file,) = place.glob("test-*")
    file.write_bytes(test) if test else file.unlink()
    with pytest.raises(InputError, match=cause):
        load(place)
