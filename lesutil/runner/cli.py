"""The `lesutil` command. Each command imports what it needs once its extra is known to be there."""

import io
import os
import signal
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from threading import current_thread, main_thread
from typing import Any

from lesutil.base.checkout import source_root
from lesutil.base.errors import InputError
from lesutil.runner.errors import Failure, require_extra
from lesutil.runner.grammar import RECORDED, parse_arguments


def main(words: Sequence[str] | None = None) -> int:
    """Returns 0, or 1 if the work failed, 2 if its input was refused, and 130 if it was interrupted."""
    arguments = parse_arguments(sys.argv[1:] if words is None else words)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # titles and paths may not fit the terminal's encoding
    command, extra = _COMMANDS[arguments.command]
    try:
        require_extra(extra, arguments.command)
        with _interruptible():
            command(arguments)
    except BrokenPipeError:
        return 1  # as in `lesutil list | head`
    except (InputError, Failure, OSError) as error:
        print(f"lesutil: error: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        return 130
    return 0


@contextmanager
def _interruptible() -> Iterator[None]:
    """Answer Ctrl-C, or a request to end, before the cleaning up that it sets off."""

    def interrupt(*_: object) -> None:
        os.write(2, b"\nlesutil: interrupted. The same command resumes from the cache.\n")
        raise KeyboardInterrupt

    with ExitStack() as stack:
        for number in (signal.SIGINT, signal.SIGTERM) if current_thread() is main_thread() else ():
            stack.callback(signal.signal, number, signal.signal(number, interrupt))
        yield


def _list(arguments: Namespace) -> None:
    from lesutil.runner.execute.notebooks import Notebook, find_notebook, notebook_paths

    own = notebook_paths()
    for notebook in [
        Notebook.skim(own[name]) if name in own else find_notebook(name) for name in arguments.notebooks or own
    ]:
        print(f"{notebook.name}: {notebook.title}")
        lines = {f"{p.name}: {p.annotation} = {p.default!r}": p.help for p in notebook.parameters.values()}
        for declaration, meaning in lines.items():
            print(f"    {declaration:<{min(48, max(map(len, lines)))}}  {meaning}".rstrip())
        if notebook.meanings:
            print("  Metrics:")
        for metric in notebook.meanings:
            print(f"    {', '.join(metric.names)}: {metric.text}")
        print(flush=True)


def _run(arguments: Namespace) -> None:
    from lesutil.runner.execute.execution import execute
    from lesutil.runner.execute.notebooks import find_notebook
    from lesutil.runner.execute.parameter_files import describe

    notebook = find_notebook(arguments.notebook)
    parameters = notebook.checked(_given(arguments))
    out = arguments.out or Path("runs", notebook.name)
    print(f"Running {notebook.name}{describe(parameters)}", file=sys.stderr)
    execute(notebook, parameters, out, terminal=sys.stderr, has_page=True)
    if any("report.html" in source for source in notebook.code) and (out / "report.html").exists():
        print(f"The report is {out / 'report.html'}", file=sys.stderr)
    print(out / "results.json" if (out / "results.json").exists() else out)


def _book(arguments: Namespace) -> None:
    from lesutil.runner.book.build import build_book

    settings = {"profile": arguments.profile, "data": arguments.data, "device": arguments.device}
    print(build_book(source_root(), arguments.out, settings, arguments.only))


def _pdf(arguments: Namespace) -> None:
    from lesutil.runner.book.pdf import print_book

    print(print_book(source_root(), arguments.out))


def _sweep(arguments: Namespace) -> None:
    from lesutil.runner.execute.notebooks import find_notebook
    from lesutil.runner.execute.parameter_files import describe
    from lesutil.runner.sweep.grid import read_grid
    from lesutil.runner.sweep.run import sweep

    notebook = find_notebook(arguments.notebook)
    fixed, grid = notebook.checked(_given(arguments)), read_grid(notebook, arguments.grid)
    print(f"Sweeping {notebook.name}{describe({**fixed, **grid})}", file=sys.stderr)
    sweep(
        notebook,
        fixed,
        grid,
        arguments.out,
        scheduler=arguments.scheduler,
        workers=arguments.workers,
        view=_view(arguments),
    )


def _plot(arguments: Namespace) -> None:
    from lesutil.report.folder import RunFolder
    from lesutil.runner.sweep.plot import write_plot

    with (folder := RunFolder(arguments.out)).held():
        print(write_plot(folder, _view(arguments)))


def _view(arguments: Namespace) -> Any:
    from lesutil.runner.sweep.plot import View

    return View(arguments.metrics, arguments.x, arguments.by, arguments.log)


def _record(arguments: Namespace) -> None:
    from lesutil.runner.execute.recording import Recording, affordable_setups, record_runs

    root = source_root()
    recordings = [Recording.named(name, root) for name in arguments.notebooks]
    if arguments.notebooks is RECORDED:  # none was named
        recordings += affordable_setups(root, arguments.device)
    record_runs(recordings, {"data": arguments.data, "device": arguments.device}, root, arguments.out)


def _given(arguments: Namespace) -> dict[str, Any]:
    """As in papermill, -p overrides -y, which overrides -f."""
    from lesutil.runner.execute.parameter_files import read_yaml, read_yaml_file

    layers = [*map(read_yaml_file, arguments.f), *(read_yaml(text, "-y") for text in arguments.y), dict(arguments.p)]
    if arguments.profile:
        layers.append({"profile": arguments.profile})
    return {name: value for layer in layers for name, value in layer.items()}


_COMMANDS = {
    "list": (_list, "run"),
    "run": (_run, "run"),
    "book": (_book, "book"),
    "pdf": (_pdf, "pdf"),
    "sweep": (_sweep, "sweep"),
    "plot": (_plot, "run"),
    "record": (_record, "run"),
}
