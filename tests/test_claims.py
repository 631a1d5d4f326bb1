import pytest
from claims import MARK, check_claims

from lesutil.base.checkout import source_root


@pytest.mark.parametrize(
    ("said", "true", "false"),
    [
        ("It is **0.027**", 0.0274, 0.0276),
        ("about 2,800", 2767.0, 2749.0),
        ("all 10,000", 10_000, 10_001),
        ("some 100", 104.0, 140.0),
        ("a slope of −0.38", -0.381, 0.381),
        ("in 90%", 90.3, 0.903),
        ("four", 4.2, 4.6),
        ("cat and\n# dog", "cat and dog", "ship"),
        ("is useful", True, False),
    ],
)
def test_a_claim_passes_with_its_value_and_fails_with_another(tmp_path, said, true, false):
    (page := tmp_path / "page.md").write_text(f"{said}<!-- it -->, we say.", encoding="utf-8")
    check_claims(page, it=true)
    for values in ({"it": false}, {}, {"it": true, "unmarked": 1}):
        with pytest.raises(AssertionError):
            check_claims(page, **values)


def test_every_page_that_marks_a_claim_has_a_test():
    root = source_root()
    tests = "".join("".join(path.read_text(encoding="utf-8").split()) for path in root.glob("tests/**/test_*.py"))
    pages = {path.stem: path for path in root.glob("notebooks/*.py")}
    pages |= {path.relative_to(root).as_posix(): path for path in (root / "README.md", *root.glob("book/*.md"))}
    del pages["book/package.md"]  # which explains the marks
    marked = [name for name, path in pages.items() if MARK.search(path.read_text(encoding="utf-8"))]
    assert [name for name in marked if f'check_claims("{name}"' not in tests] == []
