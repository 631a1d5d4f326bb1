import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lesutil import fingerprint as module
from lesutil.fingerprint import code_fingerprint, fingerprint

nested = st.recursive(st.none() | st.integers() | st.text(max_size=3), lambda inner: st.lists(inner, max_size=3))


@given(nested, nested)
def test_digests_are_equal_exactly_when_values_are(a, b):
    assert (fingerprint(a) == fingerprint(b)) == (a == b)


def test_a_tensor_counts_by_content_shape_and_type(device):
    x = torch.arange(6.0).view(2, 3)
    assert fingerprint(x.T.to(device)) == fingerprint(x.T.contiguous())
    assert fingerprint(x[:1, 1]) == fingerprint(torch.ones(1))
    assert len({fingerprint(v) for v in (x, x.view(3, 2), x.double(), x + 1e-6, x.view(torch.int32))}) == 5


def test_a_model_counts_by_weights_and_by_what_is_trainable():
    model = torch.nn.Linear(2, 2)
    seen = {fingerprint(model)}
    model.bias.requires_grad_(False)
    seen.add(fingerprint(model))
    model.bias.add_(1)
    assert len(seen | {fingerprint(model)}) == 3


def test_an_unknown_type_is_refused():
    with pytest.raises(TypeError, match="no fingerprint"):
        fingerprint(object())


def test_the_key_follows_imported_code_and_ignores_comments(tmp_path, monkeypatch):
    package = tmp_path / "lesutil"
    package.mkdir()
    monkeypatch.setattr(module, "_PACKAGE", package)
    (package / "top.py").write_text("from lesutil.helper import step\n")

    def key(helper):
        (package / "helper.py").write_text(helper)
        return code_fingerprint.__wrapped__("lesutil.top")

    plain = key("def step(x):\n    return x + 1\n")
    assert key('"""About."""\ndef step(x):\n    """Steps."""\n    return (x+1)  # up\n') == plain
    assert key("def step(x):\n    return x + 2\n") != plain
