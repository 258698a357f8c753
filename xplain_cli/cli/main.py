"""The `xplain` command."""

import os
import sys
import threading
from collections.abc import Sequence
from typing import Annotated

import typer

from xplain_cli.cli.batch import batch
from xplain_cli.cli.compare import compare
from xplain_cli.cli.explain import explain
from xplain_cli.cli.inspect import inspect
from xplain_cli.cli.interactions import interactions
from xplain_cli.cli.report import report
from xplain_cli.cli.summary import summary
from xplain_cli.text import printable
from xplain_cli.version import __version__

app = typer.Typer(
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for each in (explain, batch, inspect, interactions, compare, summary, report):
    app.command()(each)


@app.callback(invoke_without_command=True)
def _overview(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
) -> None:
    """Says why a model made a prediction. Start with:

    xplain explain model.pkl data.csv --row 5

    Loading a pickle runs its code, so load only models that you trust.
    """
    if version or context.invoked_subcommand is None:
        typer.echo(f"xplain {__version__}" if version else context.get_help(), err=not version)
        raise typer.Exit(0 if version else 2)


def run(arguments: Sequence[str]) -> int:
    """Returns the exit status."""
    try:
        return int(app(list(arguments), prog_name="xplain", standalone_mode=False) or 0)
    except Exception as error:
        # By its methods, since typer's usage errors have moved between its versions.
        if not hasattr(error, "format_message"):
            raise
        name = getattr(getattr(error, "ctx", None), "command_path", "xplain")
        message = printable(error.format_message())
        stop = "" if message.endswith((".", "?", ")")) else "."
        print(f"Error: {message}{stop} See: {name} --help", file=sys.stderr)
        return 2


def main() -> None:
    status = run(sys.argv[1:])
    if status and any(each.name.startswith("ThreadPoolExecutor") for each in threading.enumerate()):
        sys.stderr.flush()
        os._exit(status)  # A kernel cannot be interrupted, and its result is no longer wanted.
    sys.exit(status)
