"""Every flag that commands share, declared once."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

ModelFile = Annotated[str, typer.Argument(metavar="MODEL", help="A pickle, joblib or skops file.")]
DATA_HELP = "A CSV (perhaps compressed) or Parquet file, or - for standard input."
DataFile = Annotated[str, typer.Argument(metavar="DATA", help=DATA_HELP)]


def _flag(
    name: str, kind: Any, default: Any, metavar: str | None, help: str, flag: str = ""
) -> Any:
    flag = flag or f"--{name.rstrip('_').replace('_', '-')}"
    option = typer.Option(flag, metavar=metavar, help=help, show_default=bool(default))
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, option]
    )


def _text(name: str, metavar: str, help: str) -> Any:
    return _flag(name, str | None, None, metavar, help)


def _whole(name: str, help: str) -> Any:
    return _flag(name, int | None, None, "N", help)


def _switch(name: str, help: str) -> Any:
    return _flag(name, bool, False, None, help)


def _repeated(name: str, metavar: str, help: str, flag: str = "") -> Any:
    return _flag(name, list[str] | None, None, metavar, f"{help} Repeatable.", flag)


ROW = [_whole("row", "The row to explain, counted from 0.")]
ID = [_text("id", "VALUE", "Pick the row by its text in --id-column.")]
ROWS = [_text("rows", "N|all", "Rows to explain. By default, a sample if all would take long.")]
TOP = [_whole("top", "Show the N largest, and the rest as one line. Tables show 15.")]
PLOT = [_flag("plot", Path | None, None, "FILE", "Also draw the answer, to a .png or .svg file.")]
_EVERYWHERE = [
    _switch("json", "Write JSON to standard output."),
    _text("id_column", "COL", "Carry this column's text into the output."),
    _text(
        "class_", "LABEL", "The class to explain. By default the second of two, else the predicted."
    ),
    _switch("all_classes", "Explain every class."),
    _switch("raw", "Explain the score before the link function, such as log-odds."),
    _text("background", "FILE", "The rows that stand for 'unknown'. By default, DATA."),
    _flag("background_size", str, "1000", "N|all|auto", "Cut the background to a random sample."),
    _whole("against_row", "Use this one row of DATA as the background."),
    _flag(
        "reference", str, "data", "data|uniform", "Background rows, or all mixes of their values."
    ),
    _repeated("group", "NAME=a,b", "Let these columns play as one feature."),
    _flag("method", str, "auto", "NAME", "auto, exact, enumerate or sample."),
    _flag("error", float | None, None, "E", "Sample until within E. By default 0.5% of the range."),
    _flag("confidence", float, 0.95, "C", "The confidence for --error and for error bars."),
    _whole("max_evals", "The most model rows to evaluate per explained row."),
    _flag("seed", int, 0, "N", "Seeds the background and all sampling."),
    _whole("jobs", "Cores to use. By default, all."),
    _text("sep", "CHAR", "DATA's separator, or the word tab."),
    _text("decimal", "CHAR", "DATA's decimal mark."),
    _text("encoding", "NAME", "DATA's text encoding."),
    _whole("skip_rows", "Lines above DATA's header."),
    _repeated("ignore", "COL", "Leave out a column, for a model that stored no names."),
    _switch("skip_invalid", "Leave out, and name, the rows that the model cannot take."),
    _repeated("imports", "FILE.py", "Code that the pickle refers to.", "--import"),
    _text("key", "NAME", "The model's entry in a pickled dict."),
    _repeated("missing", "TEXT", "Also read this as a blank, such as ? or -200."),
    _switch("strict", "Stop at a warning, with exit status 1."),
    _switch("quiet", "No progress or notices."),
    _switch("debug", "Show the traceback of an error."),
]

Command = Callable[..., None]


def command(*flags: inspect.Parameter) -> Callable[[Command], Command]:
    """Add these flags and the common ones. The command gets them as its first argument, a Run."""

    def decorate(function: Command) -> Command:
        own = list(inspect.signature(function).parameters.values())[1:]
        shared = [*flags, *_EVERYWHERE]

        @functools.wraps(function)
        def wrapper(**given: Any) -> None:
            from xplain_cli.cli.guard import guarded

            values = {flag.name: given.pop(flag.name) for flag in shared}
            raise typer.Exit(guarded(functools.partial(function, **given), values))

        vars(wrapper)["__signature__"] = inspect.Signature([*own, *shared])
        del wrapper.__wrapped__
        wrapper.__annotations__ = {each.name: each.annotation for each in (*own, *shared)}
        return wrapper

    return decorate
