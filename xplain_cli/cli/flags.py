"""The arguments and flags that commands share. Most come from the fields of `Options`."""

import csv
from collections.abc import Callable, Iterable
from dataclasses import MISSING, Field, fields
from pathlib import Path
from typing import Any

import click

from xplain_cli.cli.guard import run_guarded
from xplain_cli.cli.suggestions import Typed
from xplain_cli.options import AUTO, Options
from xplain_cli.text import flag_of, quote


def flag(
    name: str, metavar: str | None, help: str, *spellings: str, kind: Any = str, **settings: Any
) -> click.Option:
    """A flag that is passed on as `name`. One with no `metavar` is a switch."""
    settings |= {"metavar": metavar, "type": kind} if metavar else {"is_flag": True}
    help += " Repeatable." * settings.get("multiple", False)
    return click.Option([*(spellings or [flag_of(name)]), name], help=help, **settings)


def _from_field(field: Field[Any]) -> click.Option:
    settings: dict[str, Any] = dict(field.metadata, multiple=field.default in ((), MISSING))
    if field.name == "group":
        settings["callback"] = lambda _context, _flag, texts: _groups(texts)
    elif field.default not in (None, ()) and settings["metavar"]:
        settings["help"] += f" By default, {field.default}."
    return flag(field.name, **settings)


def _groups(texts: Iterable[str]) -> dict[str, list[str]] | None:
    groups: dict[str, list[str]] = {}
    for text in texts:
        if text.strip().lower() == AUTO and not groups.setdefault(AUTO, []):
            continue
        name, _, listed = text.partition("=")
        columns = [column for column in next(csv.reader([listed]), []) if column.strip()]
        if not name.strip() or not columns:
            raise click.UsageError(
                f"--group cannot be {quote(text)}; write it as NAME=a,b,c or auto"
            )
        if groups.setdefault(name.strip(), columns) is not columns:
            raise click.UsageError(f"Two groups are called {quote(name)}; rename one")
    return groups or None


MODEL = click.Argument(["models"], metavar="MODEL", callback=lambda _context, _flag, path: [path])
DATA = click.Argument(["data"])
ROWS = flag("rows", "N|all", "Rows to explain. By default, a sample if all would take long.")
TOP = flag("top", "N", "Show the N largest, and the rest as one line. Tables show 15.", kind=int)
PLOT = flag("plot", "FILE", "Also draw the answer, to a .png or .svg file.", kind=Path)
ROW, ID, *_OPTIONS = map(_from_field, fields(Options))  # Not every command picks a row.
_COMMON = [
    flag("json", None, "Write JSON to standard output."),
    flag("background", "FILE", "The rows that stand for 'unknown'. By default, DATA."),
    *_OPTIONS,
    flag("quiet", None, "No progress or notices. Accepted doubts are still shown."),
    flag("debug", None, "Show the traceback of an error."),
]
_FILES = (
    "MODEL is a pickle, joblib or skops file; an XGBoost, LightGBM, CatBoost or ONNX file; an "
    "MLflow folder; a folder of saved objects; a model's .toml file; or a function, as "
    "score.py:predict. DATA is a CSV, JSON Lines, Parquet, Feather or Excel file, or - for "
    "standard input."
)


def command(*parameters: click.Parameter) -> Callable[[Callable[..., None]], click.Command]:
    """Make a function a command, with these parameters and the common flags.

    It is called with a `Run`, which holds the shared ones, and with those of its own that the
    user gave as keywords.
    """

    def decorate(function: Callable[..., None]) -> click.Command:
        def call(**values: Any) -> int:
            given = {k: v for k, v in values.items() if v not in (None, ()) and v is not False}
            context = click.get_current_context()
            spellings = {
                spelling: (str(each.name), each.is_flag)
                for each in context.command.params
                if isinstance(each, click.Option)
                for spelling in each.opts
            }
            return run_guarded(function, given, Typed(context.obj, spellings))

        return click.Command(
            function.__name__,
            callback=call,
            params=[*parameters, *_COMMON],
            help=f"{function.__doc__}\n\n{_FILES}",
            short_help=function.__doc__,
        )

    return decorate
