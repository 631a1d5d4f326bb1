"""The command line's grammar. It imports none of the extras, so that --help works without them."""

import argparse
import re
from collections.abc import Sequence
from pathlib import Path

RECORDED = (
    "influence",
    "stepwise",
    "two_layer",
    "stability",
    "scaling",
    "fine_grained",
    "accuracy",
    "certified",
    "attribution",
)


def parse_arguments(words: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="lesutil", description="Run the book's notebooks, and build the book.")
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, purpose: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)

    listing = command("list", "show the notebooks, with their parameters and metrics")
    listing.add_argument("notebooks", nargs="*", metavar="NOTEBOOK", help="only these")

    run = command("run", "run one notebook")
    _add_notebook(run)
    run.add_argument("--out", type=_folder, metavar="DIR", help="where the results go (default: runs/NOTEBOOK)")

    book = command("book", "run every notebook, and build the book")
    book.add_argument("--profile", default="quick", metavar="quick|paper", help="the scale (default: quick)")
    _add_settings(book)
    book.add_argument("--only", nargs="+", default=[], metavar="PAGE", help="build only these pages")
    book.add_argument("--out", type=_folder, default="_build", metavar="DIR", help="the book goes in DIR/html")

    pdf = command("pdf", "print the built book as one PDF, with Chromium")
    pdf.add_argument("--out", type=_folder, default="_build", metavar="DIR", help="from DIR/html, into DIR/pdf")

    sweep = command("sweep", "run one notebook at every point of a grid, through Dask")
    _add_notebook(sweep)
    sweep.add_argument(
        "--grid", nargs="+", action="extend", required=True, metavar="NAME=V1,V2", help="the values to try"
    )
    cluster = sweep.add_mutually_exclusive_group()
    cluster.add_argument("--scheduler", metavar="ADDRESS", help="a running Dask scheduler (default: start one here)")
    cluster.add_argument("--workers", type=int, metavar="N", help="workers to start (default: one a GPU, or a core)")
    sweep.add_argument("--out", type=_folder, required=True, metavar="DIR", help="where the results go")
    _add_view(sweep)

    plot = command("plot", "draw a finished sweep again")
    plot.add_argument("out", type=_folder, metavar="DIR", help="the sweep's folder")
    _add_view(plot)

    record = command("record", "run the paper profile on CIFAR-10, and write the records that the book draws")
    meaning = f"a notebook, or a set-up such as influence.cifar (default: {', '.join(RECORDED)}, and every set-up)"
    record.add_argument("notebooks", nargs="*", default=RECORDED, metavar="NOTEBOOK", help=meaning)
    _add_settings(record)
    record.add_argument("--out", type=_folder, default="runs/paper", metavar="DIR", help="where the full runs go")

    # argparse takes -1e-7 for an option, unless it starts with a space.
    return parser.parse_args([f" {word}" if re.match(r"-(\.?\d|inf)", word) else word for word in words])


def _add_notebook(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("notebook", metavar="NOTEBOOK", help="a name from `lesutil list`, or a .py or .ipynb file")
    parser.add_argument(
        "-p", nargs=2, action="append", default=[], type=str.strip, metavar=("NAME", "VALUE"), help="a parameter"
    )
    parser.add_argument("-y", action="append", default=[], metavar="YAML", help="parameters as YAML")
    parser.add_argument("-f", action="append", default=[], type=Path, metavar="FILE", help="parameters in a YAML file")
    parser.add_argument("--profile", metavar="quick|paper", help="the scale (default: quick)")


def _add_view(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--metrics", nargs="+", default=[], metavar="NAME", help="a panel for each")
    parser.add_argument("--x", metavar="NAME", help="the parameter on the horizontal axis")
    parser.add_argument("--by", nargs="*", metavar="NAME", help="a line for each setting of these parameters")
    parser.add_argument("--log", default="", choices=["x", "y", "xy"], help="logarithmic axes; xy also fits a slope")


def _add_settings(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", metavar="SOURCE", help="cifar10, digits or a path (default: LESUTIL_DATA)")
    parser.add_argument("--device", metavar="DEVICE", help="auto, cpu, cuda or cuda:N (default: auto)")


def _folder(text: str) -> Path:
    return Path(text).expanduser()
