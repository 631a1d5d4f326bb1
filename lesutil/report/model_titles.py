"""A notebook names its models by their titles. Their metrics and arrays need keys."""

import re
from collections.abc import Iterable, Mapping

from lesutil.report.records import Record
from lesutil.report.run import Run


def slug(title: str) -> str:
    return "_".join(re.findall(r"\w+", title.lower()))


def keep_titles(run: Run, titles: Iterable[str], papers: Mapping[str, str]) -> dict[str, str]:
    """Each title's key. `papers` has the titles of the paper's models, whose keys no other model may take."""
    keys, reserved = dict[str, str](), {title: key for key, title in papers.items()}
    for title in titles:
        key = reserved.get(title) or slug(title) or "model"
        while title not in reserved and (key in papers or key in keys.values()):
            key += "_2"
        keys[title] = key
    run.array("model_titles", [(key, title) for title, key in keys.items()])
    return keys


def kept_titles(record: Record) -> dict[str, str]:
    """By key."""
    return dict(record.arrays["model_titles"])
