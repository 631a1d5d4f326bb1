import os
import re
import resource
import tempfile
from contextlib import contextmanager, nullcontext

# Set before the hub's library reads them: no test downloads anything, or meets the user's own weights.
_HUB_HOME = tempfile.TemporaryDirectory()
os.environ.update(HF_HUB_OFFLINE="1", HF_HOME=_HUB_HOME.name, HF_HUB_CACHE=_HUB_HOME.name, no_proxy="127.0.0.1")

import pytest  # noqa: E402
import torch  # noqa: E402
from huggingface_hub import constants  # noqa: E402
from hypothesis import settings  # noqa: E402
from loopback import Server  # noqa: E402
from pretend_gpu import pretend_gpu  # noqa: E402
from safetensors.torch import save_file  # noqa: E402
from torchvision.datasets import CIFAR10  # noqa: E402

from lesutil.data import download  # noqa: E402
from lesutil.data.weights import IMAGENET_WEIGHTS, STARTING_WEIGHTS  # noqa: E402
from lesutil.models.resnet import random_body  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")
EVERYWHERE_PRETEND = bool(os.environ.get("LESUTIL_PRETEND_GPU"))  # as if the machine had one: see make test-slow


@pytest.fixture(params=["cpu", *["cuda"] * (torch.cuda.is_available() or EVERYWHERE_PRETEND)], scope="session")
def device(request):
    """Every device present."""
    return torch.device(request.param)


@pytest.fixture(autouse=True)
def private_environment(tmp_path_factory, monkeypatch):
    """No test reads the user's cache or data. One that wants a download starts a server of its own."""
    monkeypatch.setenv("LESUTIL_CACHE", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setenv("LESUTIL_DATA", "digits")
    for name in ("LESUTIL_OUT", "LESUTIL_REPOSITORY"):
        monkeypatch.delenv(name, raising=False)
    with pretend_gpu(8e9) if EVERYWHERE_PRETEND else nullcontext():
        yield


@pytest.fixture(autouse=True, scope="session")
def no_official_download():
    CIFAR10.url = "nowhere://cifar-10-python.tar.gz"


@pytest.fixture
def serve(monkeypatch, tmp_path_factory):
    """Starts a loopback server. With hub=True it is the hub, whose cache is empty, here and in new processes."""
    servers = []

    def start(files, *, hub=False, **options):
        servers.append(server := Server(files, **options))
        if hub:
            variables = {"HF_ENDPOINT": server.address, "HF_HUB_CACHE": str(tmp_path_factory.mktemp("hub"))}
            for name, value in (variables | {"HF_HUB_OFFLINE": "0"}).items():
                monkeypatch.setenv(name, value)
            template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, server.address)
            read = {"ENDPOINT": server.address, "HUGGINGFACE_CO_URL_TEMPLATE": template, "HF_HUB_OFFLINE": False}
            for name, value in (read | {"HF_HUB_CACHE": variables["HF_HUB_CACHE"]}).items():
                monkeypatch.setattr(constants, name, value)
        return server

    yield start
    for server in servers:
        server.close()


@pytest.fixture
def impatient(monkeypatch):
    """A silent server is given up after a second."""
    monkeypatch.setattr(download, "SILENCE_SECONDS", 1)
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 1)


def _transformers_name(name):
    for pattern, replacement in (
        (r"^(conv|bn)1", r"embedder.embedder.\g<1>"),
        (r"^layer(\d)", lambda match: f"encoder.stages.{int(match[1]) - 1}.layers"),
        (r"(conv|bn)(\d)", lambda match: f"layer.{int(match[2]) - 1}.{match[1]}"),
        (r"downsample\.(\d)", lambda match: f"shortcut.{('conv', 'bn')[int(match[1])]}"),
        (r"\.conv\.", ".convolution."),
        (r"\.bn\.", ".normalization."),
    ):
        name = re.sub(pattern, replacement, name)
    return f"resnet.{name}"


@pytest.fixture(scope="session")
def _stand_in_hub_cache(tmp_path_factory):
    folder, weights = tmp_path_factory.mktemp("weights"), random_body(1).state_dict()
    files = {
        IMAGENET_WEIGHTS: weights | {"fc.weight": torch.zeros(1000, 512), "fc.bias": torch.zeros(1000)},
        STARTING_WEIGHTS: {_transformers_name(name): value for name, value in weights.items()},
    }
    for repository, content in files.items():
        place = folder / f"models--{repository.replace('/', '--')}"
        for part in ("refs", "snapshots/0"):
            (place / part).mkdir(parents=True)
        (place / "refs/main").write_text("0")
        save_file(content, place / "snapshots/0/model.safetensors")
    return str(folder)


@pytest.fixture
def stand_in_weights(_stand_in_hub_cache, monkeypatch):
    """Untrained weights in the place of the published ones, so that the pretrained models are not left out."""
    monkeypatch.setenv("HF_HUB_CACHE", _stand_in_hub_cache)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", _stand_in_hub_cache)


@pytest.fixture
def full_disk():
    """Inside it, a write past 2,000 bytes of a file fails as it would on a full disk, with "File too large"."""

    @contextmanager
    def limited():
        before = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, before[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)

    return limited


@pytest.fixture
def snapshot():
    """Everything in a folder, hidden or not."""
    return lambda folder: {path.relative_to(folder): path.is_file() and path.read_bytes() for path in folder.rglob("*")}
