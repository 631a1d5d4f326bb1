"""The parts of the manual that are written at build time, as Markdown."""

from collections.abc import Iterable, Mapping, Sequence

from lesutil.report.outputs import literal
from lesutil.report.records import Record
from lesutil.runner.execute.notebooks import Notebook


def parameter_tables(notebooks: Iterable[Notebook]) -> str:
    sections = []
    for notebook in notebooks:
        rows = [
            (f"`{p.name}`", _code(p.annotation), _code(repr(p.default)), literal(p.help))
            for p in notebook.parameters.values()
        ]
        table = _table(("Parameter", "Kind", "Default", "Meaning"), rows)
        sections.append(f"### `{notebook.name}`\n\n{notebook.title}\n\n{table}")
    return "\n".join(sections)


def run_table(runs: Mapping[str, Record]) -> str:
    """What made each run, then the versions, once for each set of them."""
    if not runs:
        return "None in this build.\n"
    rows, software = [], dict[str, list[str]]()
    for name, run in runs.items():
        made = run.provenance
        commit = made["commit"].replace("+", " +")  # so that a marked one can wrap
        facts = (run.parameters["profile"], made["data"], made["device"], commit, made["date"])
        seconds = (f"{made['seconds']:,.0f}", f"{made['cached_seconds']:,.0f}")
        wrapping_name = f"`{name}`".replace(".", "`<wbr>`.")  # before a set-up's name
        rows.append((wrapping_name, *map(literal, facts), *seconds))
        versions = ", ".join(f"{package} {version}" for package, version in made["versions"].items())
        software.setdefault(versions, []).append(f"`{name}`")
    table = _table(("Notebook", "Profile", "Data", "Device", "Commit", "Date", "Seconds", "Reused seconds"), rows)
    lines = [
        f"Versions{' for ' + ', '.join(names) if len(software) > 1 else ''}: {literal(versions)}.\n"
        for versions, names in software.items()
    ]
    notices = dict.fromkeys(notice for run in runs.values() for notice in run.provenance.get("notices", ()))
    return "\n".join([table, *lines, *(f"**Notice.** {literal(notice)}\n" for notice in notices)])


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))


def _code(text: str) -> str:
    return "`{}`".format(text.replace("|", r"\|"))
