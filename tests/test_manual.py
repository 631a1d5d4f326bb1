"""The manual's examples run as they are printed."""

import re

import pytest
import torch

from lesutil.base.checkout import source_root
from lesutil.results.constants import relative_error


@pytest.fixture
def examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(page, chosen=slice(None), **given):
        text, names = (source_root() / page).read_text(encoding="utf-8"), {"__name__": "__main__", **given}
        with torch.random.fork_rng():
            torch.manual_seed(0)
            for block in re.findall(r"```python\n(.*?)```", text, re.DOTALL)[chosen]:
                exec(block, names)
        return names

    return run


def test_five_lines_of_the_readme_give_constants_and_bounds(examples):
    bounds = examples("README.md", slice(1))["s"].bounds()
    assert 0 < bounds.constants["B"] < bounds.constants["M_beta"] and bounds["theorem_1"].value > abs(bounds.gap)


@pytest.mark.parametrize(
    ("page", "blocks"), [("README.md", slice(1)), ("book/attribute.md", slice(None)), ("book/reruns.md", slice(-1))]
)
@pytest.mark.filterwarnings("error::lesutil.UnsafeEstimateWarning")
def test_each_example_prints_what_the_page_shows(page, blocks, examples, capsys):
    examples(page, blocks)
    shown = re.findall(r"```text\n(.*?)```", (source_root() / page).read_text(encoding="utf-8"), re.DOTALL)
    assert shown and capsys.readouterr().out.split() == "".join(shown).split()


def test_the_readme_explains_a_wrong_prediction(examples):
    script = examples("book/attribute.md")
    given = {
        "lesutil": script["lesutil"],
        "fit": script["fit"],
        "train_set": script["train"],
        "test_set": script["test"],
    }
    e = examples("README.md", slice(1, 2), **given)["e"]
    assert e.predicted != e.label and len(e.helping) == len(e.hurting) == 5
    assert e.helping[0].label == e.label and e.helping[0].effect < 0 < e.hurting[0].effect


def test_the_certificate(examples):
    assert examples("book/library.md", slice(2, 3))["certificate"].error_bound < 0.1


def test_the_text_classifier(examples):
    assert examples("book/library.md", slice(-1, None))["s"].by_class().shape == (2, 2)


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning", "ignore::UserWarning")
@pytest.mark.slow
def test_kronfluence_has_the_sign_and_scale_of_refits(examples):
    names = examples("book/reruns.md")
    values, truth = names["s"].values, names["refits"].values
    assert relative_error(values, truth) < 0.25
    assert relative_error(-values, truth) > 1.75 and relative_error(names["m"] * values, truth) > 150


def test_a_toy_estimator_gets_the_rest_for_free(examples, tmp_path):
    s = examples("book/package.md")["s"]
    assert s.constants().trained == "a bias on the outputs" and s.constants().M_beta <= 2
    assert list(tmp_path.glob("cache/rows/*.pt")) and (tmp_path / "result.npz").exists()
