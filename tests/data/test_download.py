"""Both ways to fetch a file, against servers that misbehave, and the hub's cache as its client keeps it."""

import hashlib
import shutil
import socket
import ssl
import subprocess
from pathlib import Path

import pytest
from huggingface_hub import constants
from torchvision.datasets import CIFAR10

from lesutil.data import cifar10, hub
from lesutil.data.download import DownloadError

CONTENT = bytes(range(256)) * 900
MODEL = {"/a/b/resolve/main/file": CONTENT}


@pytest.fixture(params=["archive", "hub"])
def source(request, serve, tmp_path, monkeypatch):
    """Starts a server, and gives it with a function that fetches its one file."""

    def start(*get, **options):
        if request.param == "hub":
            return serve(MODEL, hub=True, get=get, **options), lambda: hub.model_file("a/b", "file").path.read_bytes()
        server = serve({"/file": CONTENT}, get=get, **options)
        monkeypatch.setattr(CIFAR10, "url", f"{server.address}/file")
        monkeypatch.setattr(CIFAR10, "tgz_md5", hashlib.md5(CONTENT).hexdigest())
        return server, lambda: cifar10._download_archive(tmp_path / "got/file").read_bytes()

    return start


def test_a_slow_server_may_take_longer_in_all_than_it_may_be_silent(source, impatient):
    _, fetch = source("slow")
    assert fetch() == CONTENT


def test_a_silent_server_is_given_up(source, impatient):
    _, fetch = source("silent", head=["silent"])
    with pytest.raises(DownloadError, match="timed out"):
        fetch()
    assert socket.getdefaulttimeout() is None


@pytest.mark.parametrize(("behaviour", "cause"), [("404", "404"), ("wrong", "hash|corrupted")])
@pytest.mark.filterwarnings("ignore:.*is damaged")
def test_a_failure_gives_its_cause_and_does_not_spoil_the_next_try(source, behaviour, cause):
    server, fetch = source(behaviour)
    with pytest.raises(DownloadError, match=cause):
        fetch()
    server.behaviours["GET"] = ["good"]
    assert fetch() == CONTENT


@pytest.mark.parametrize("source", ["archive"], indirect=True)
def test_an_archive_that_is_cut_short_leaves_no_file(source, tmp_path):
    with pytest.raises(DownloadError, match="corrupted"):
        source("cut")[1]()
    assert not list((tmp_path / "got").iterdir())


def test_a_full_disk_is_not_taken_for_a_failed_source(source, full_disk):
    _, fetch = source("good")
    with full_disk(), pytest.raises(OSError, match="too large.*(got|hub)"):
        fetch()


@pytest.mark.skipif(shutil.which("openssl") is None, reason="needs openssl to make a certificate")
def test_a_bad_certificate_is_refused(source, tmp_path):
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=127.0.0.1 -keyout key.pem -out certificate.pem"
    subprocess.run(make.split(), cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "certificate.pem", tmp_path / "key.pem")
    server, fetch = source("good", tls=tls)
    with pytest.raises(DownloadError, match="CERTIFICATE_VERIFY_FAILED"):
        fetch()
    assert not server.requests


@pytest.fixture
def shared_blob(serve, monkeypatch):
    """A downloaded file, moved on to a store that repositories share, under a name that is not its SHA-256."""
    serve(MODEL, hub=True)
    blob = hub.model_file("a/b", "file").path.resolve()
    shared = blob.rename(Path(constants.HF_HUB_CACHE, "c" * 64))
    blob.symlink_to(shared)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    return shared


@pytest.mark.filterwarnings("error")
def test_a_file_in_the_shared_store_is_used_offline(shared_blob):
    assert hub.model_file("a/b", "file").path.resolve() == shared_blob


def test_a_damaged_file_in_the_shared_store_is_neither_used_nor_deleted(shared_blob):
    shared_blob.write_bytes(CONTENT[::-1])
    with pytest.warns(UserWarning, match="damaged"), pytest.raises(DownloadError, match="offline"):
        hub.model_file("a/b", "file")
    assert shared_blob.exists()
