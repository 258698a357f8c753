"""Typer commands, made from the fields that declare each question's parameters and options."""

import csv
from collections.abc import Iterable
from dataclasses import Field, dataclass, fields, make_dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from xplain_cli.core.errors import UsageError
from xplain_cli.core.options import (
    AUTO,
    BACKGROUND,
    COMMON,
    COMPUTING,
    MESSAGES,
    PANELS,
    Flag,
    Flags,
    Options,
    flag,
)
from xplain_cli.core.text import flag_of, quote
from xplain_cli.models.libraries import titles_with_own_files
from xplain_cli.questions import Parameters

_MODEL = (
    f"A pickle, joblib, {titles_with_own_files()} file; an MLflow folder; a folder of saved "
    "objects; a model's .toml file; or a function, as score.py:predict."
)
_DATA = "A CSV, JSON Lines, Parquet, Feather or Excel file, or - for standard input."
_ARGUMENTS = {"model": _MODEL, "model_b": "Another.", "data": _DATA, "second": "Another."}


@dataclass(frozen=True)
class CommandFlags(Flags):
    """The flags that have no keyword in Python."""

    json: bool = flag(False, None, "Write JSON to standard output.")
    plot: Path | None = flag(
        None, "FILE", "Also draw the answer, to a .png, .svg or .pdf file.", kind=Path
    )
    background: str | None = flag(
        None, "FILE", "The rows that stand for 'unknown'. By default, DATA.", BACKGROUND
    )
    quiet: bool = flag(False, None, "No progress or notices. Accepted doubts still show.", MESSAGES)
    debug: bool = flag(False, None, "Show the traceback of an error.", MESSAGES)


def name_of(question: type[Parameters]) -> str:
    return question.__module__.rpartition(".")[2]


def flags_of(question: type[Parameters]) -> dict[str, Field[Any]]:
    """By keyword, in the order of `--help`. The question's own replace any of the same name."""
    top, *own = fields(question)
    common = [each for each in fields(Options) if each.metadata["flag"].panel == COMMON]
    found = {e.name: e for e in [*own, *common, top, *fields(CommandFlags), *fields(Options)]}
    found |= {each.name: each for each in own}
    ordered = sorted(found.values(), key=lambda each: PANELS.index(each.metadata["flag"].panel))
    without = [*question.without, *["target", "metric"] * (not question.takes_target)]
    without += ["words"] * (not question.takes_words)
    return {each.name: each for each in ordered if each.name not in without}


def idle_flags_of(question: type[Parameters]) -> dict[str, Field[Any]]:
    """The flags that a command cannot use and yet takes, with a notice, and leaves out of its help.

    These are settings that a script may pass to every command. A flag that asks for another kind
    of answer, such as `--row` or `--plot`, is refused where it cannot act.
    """
    return {
        field.name: field
        for field in (*fields(CommandFlags), *fields(Options))
        if field.name in question.without
        and (field.metadata["flag"].panel in (COMPUTING, BACKGROUND) or field.name == "all_classes")
    }


def spellings(keyword: str) -> list[str]:
    return ["-o"] * (keyword == "output") + [flag_of(keyword)]


def as_command(question: type[Parameters]) -> type:
    """A dataclass for Typer to fill in. A flag that is not given stays None."""
    found: list[Any] = []
    for name, metavar in question.arguments.items():
        is_optional = metavar.startswith("[")
        bare_metavar = metavar.strip("[]")  # Typer adds brackets of its own.
        argument = typer.Argument(metavar=bare_metavar, help=_ARGUMENTS[name], show_default=False)
        found.append(
            (name, Annotated[str | None, argument], None)
            if is_optional
            else (name, Annotated[str, argument])
        )
    found += [(name, _annotation(each), None) for name, each in flags_of(question).items()]
    for name, field in idle_flags_of(question).items():
        found.append((name, _annotation(field, hidden=True), None))
    return make_dataclass(name_of(question), found)


def _annotation(field: Field[Any], hidden: bool = False) -> Any:
    """Every flag with a value is parsed as a list, since Typer would else keep only the last."""
    declared: Flag = field.metadata["flag"]
    value_type: Any = declared.kind
    kind: Any = list[value_type] if declared.metavar else bool
    help = declared.help
    if declared.repeatable:
        help += " Repeatable."
    elif declared.metavar and field.default is not None:
        help += f" By default, {field.default}."
    option = typer.Option(
        *spellings(field.name),
        metavar=declared.metavar or "",  # Given None, Typer would show a switch as <bool>.
        help=help,
        rich_help_panel=declared.panel,
        show_default=False,
        hidden=hidden,
    )
    return Annotated[kind | None, option]


def as_groups(texts: Iterable[str]) -> dict[str, list[str]]:
    """From the values of --group to the keyword's."""
    groups: dict[str, list[str]] = {}
    for text in texts:
        if text.strip().lower() == AUTO and not groups.setdefault(AUTO, []):
            continue
        name, _, listed = text.partition("=")
        columns = [column for column in next(csv.reader([listed]), []) if column.strip()]
        if not name.strip() or not columns:
            raise UsageError(f"--group cannot be {quote(text)}", "write it as NAME=a,b,c or auto")
        if groups.setdefault(name.strip(), columns) is not columns:
            raise UsageError(f"Two groups are called {quote(name)}", "rename one")
    return groups
