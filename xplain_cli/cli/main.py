"""The `xplain` command."""

import os
import sys
import threading
from collections.abc import Collection, Sequence
from contextlib import redirect_stdout
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from xplain_cli.cli.compile import compile_kernels
from xplain_cli.cli.flags import as_command, name_of
from xplain_cli.core.errors import UsageError
from xplain_cli.core.text import printable
from xplain_cli.questions import Parameters
from xplain_cli.questions.accuracy import AccuracyParameters
from xplain_cli.questions.batch import BatchParameters
from xplain_cli.questions.compare import CompareParameters
from xplain_cli.questions.effect import EffectParameters
from xplain_cli.questions.explain import ExplainParameters
from xplain_cli.questions.gap import GapParameters
from xplain_cli.questions.inspect import InspectParameters
from xplain_cli.questions.interactions import InteractionsParameters
from xplain_cli.questions.reasons import ReasonsParameters
from xplain_cli.questions.report import ReportParameters
from xplain_cli.questions.summary import SummaryParameters
from xplain_cli.questions.whatif import WhatIfParameters
from xplain_cli.version import __version__

QUESTIONS = {
    name_of(question): question
    for question in (
        ExplainParameters,
        BatchParameters,
        InspectParameters,
        SummaryParameters,
        EffectParameters,
        AccuracyParameters,
        ReportParameters,
        InteractionsParameters,
        CompareParameters,
        ReasonsParameters,
        GapParameters,
        WhatIfParameters,
    )
}
# Typer does not export this class, and only its older releases take it from click.
_UsageError: Any = typer.BadParameter.__base__


def _with_bare_switches(parameters: list[Any]) -> list[Any]:
    """Keep Typer from showing <bool> beside its own switches, such as --help."""
    for parameter in parameters:
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
    return parameters


class _Group(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _with_bare_switches(super().get_params(ctx))


class _Command(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return _with_bare_switches(super().get_params(ctx))


def _show_version(is_asked: bool) -> None:
    if is_asked:
        print(f"xplain {__version__}")
        raise typer.Exit


def _start(
    context: typer.Context,
    version: Annotated[
        bool,
        typer.Option(
            "--version", metavar="", help="Show the version.", callback=_show_version, is_eager=True
        ),
    ] = False,
) -> None:
    """Says why a model made a prediction. Start with:

    xplain explain model.pkl data.csv --row 5

    Loading a pickle runs its code, so load only models that you trust.
    """
    if context.invoked_subcommand is None:
        with redirect_stdout(sys.stderr):  # Typer prints the help as it makes it.
            print(context.get_help())
        raise typer.Exit(2)


def make_app(with_flags: Collection[str] = QUESTIONS) -> typer.Typer:
    """Build the Typer app.

    A question's command only parses: it returns its arguments, for `run` to act on. `compile` does
    its work at once. Building flags is slow, so only the commands in `with_flags` get theirs.
    """
    app = typer.Typer(
        cls=_Group,
        callback=_start,
        invoke_without_command=True,
        rich_markup_mode="rich",  # for panels
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for name, question in QUESTIONS.items():
        command = app.command(name, cls=_Command, help=question.__doc__, epilog=_examples(question))
        command(as_command(question) if name in with_flags else lambda: None)
    app.command("compile", cls=_Command)(compile_kernels)
    return app


def _examples(question: type[Parameters]) -> str:
    """The end of a command's help. Typer wraps it, so an example must fit in 78 columns."""
    commands = [f"xplain {name_of(question)} {example}" for example in question.examples]
    # Each is a paragraph, since older releases of Typer join the lines within one.
    return "\n\n".join(["Examples:", *commands])


def run(arguments: Sequence[str]) -> int:
    """Run a command, and return its exit status."""
    app = make_app(arguments or QUESTIONS)  # A shell that asks for completions gives no arguments.
    try:
        parsed = app(list(arguments), "xplain", standalone_mode=False)
    except _UsageError as error:
        name = error.ctx.command_path if error.ctx else "xplain"
        message = printable(error.format_message())
        stop = "" if message.endswith((".", "?", ")")) else "."
        print(f"Error: {message}{stop} See: {name} --help", file=sys.stderr)
        return 2
    except typer.Abort:
        return 130
    if isinstance(parsed, int):  # from --help, --version or `compile`, which are already done
        return parsed

    # These are imported late, so that --help is quick.
    from xplain_cli.cli.call import Call
    from xplain_cli.cli.guard import run_guarded
    from xplain_cli.cli.suggestions import Typed

    question = QUESTIONS[type(parsed).__name__]
    try:
        call = Call.of(question, vars(parsed))
    except UsageError as error:
        print(f"Error: {printable(error.sentence)}", file=sys.stderr)
        return 2
    return run_guarded(call, Typed(list(arguments), question))


def main() -> None:
    status = run(sys.argv[1:])
    thread_names = [thread.name for thread in threading.enumerate()]
    if status and any(name.startswith("ThreadPoolExecutor") for name in thread_names):
        sys.stderr.flush()
        os._exit(status)  # A kernel cannot be interrupted, and its result is no longer wanted.
    sys.exit(status)
