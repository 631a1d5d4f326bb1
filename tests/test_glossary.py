"""A link to a term reaches it, in JupyterLab as in the book."""

import re

from lesutil.base.checkout import source_root

GLOSSARY = (source_root() / "book/glossary.md").read_text(encoding="utf-8")
TERMS = re.findall(r"^### (.+)$", GLOSSARY, re.MULTILINE)


def test_both_front_ends_give_a_term_the_same_anchor():
    """The book lowers a heading's letters and drops its punctuation. JupyterLab does neither."""
    assert TERMS and len(set(TERMS)) == len(TERMS)
    assert [term for term in TERMS if not re.fullmatch(r"[a-z -]+", term)] == []


def test_every_link_names_a_term():
    linked = set(re.findall(r"\]\(#([^)]*)\)", GLOSSARY))
    for page in [*source_root().glob("notebooks/*.py"), *source_root().glob("book/*.md")]:
        linked.update(re.findall(r"glossary\.md#([^)]*)\)", page.read_text(encoding="utf-8")))
    assert linked - {term.replace(" ", "-") for term in TERMS} == set()
