"""The `xplain` command."""

import os
import sys
import threading
from collections.abc import Sequence

import click

from xplain_cli.cli.batch import batch
from xplain_cli.cli.commands import compare, explain, inspect, interactions, report, summary
from xplain_cli.cli.compile import compile_kernels
from xplain_cli.cli.questions import gap, reasons, whatif
from xplain_cli.text import printable
from xplain_cli.version import __version__


@click.group(
    commands=(
        explain,
        batch,
        inspect,
        interactions,
        compare,
        summary,
        report,
        reasons,
        gap,
        whatif,
        compile_kernels,
    ),
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, message="xplain %(version)s", help="Show the version.")
def app() -> None:
    """Says why a model made a prediction. Start with:

    xplain explain model.pkl data.csv --row 5

    Loading a pickle runs its code, so load only models that you trust.
    """
    context = click.get_current_context()
    if context.invoked_subcommand is None:
        click.echo(context.get_help(), err=True)
        context.exit(2)


def run(arguments: Sequence[str]) -> int:
    """Run a command, and return its exit status."""
    try:
        return int(app(list(arguments), "xplain", standalone_mode=False, obj=list(arguments)))
    except click.UsageError as error:
        name = error.ctx.command_path if error.ctx else "xplain"
        message = printable(error.format_message())
        stop = "" if message.endswith((".", "?", ")")) else "."
        print(f"Error: {message}{stop} See: {name} --help", file=sys.stderr)
        return 2
    except click.Abort:
        return 130


def main() -> None:
    status = run(sys.argv[1:])
    if status and any(each.name.startswith("ThreadPoolExecutor") for each in threading.enumerate()):
        sys.stderr.flush()
        os._exit(status)  # A kernel cannot be interrupted, and its result is no longer wanted.
    sys.exit(status)
