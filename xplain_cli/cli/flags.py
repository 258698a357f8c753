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
    ESSENTIAL,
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
_ARGUMENTS = {
    "model": _MODEL,
    "model_b": "The model to compare it with.",
    "data": _DATA,
    "second": "The table to compare it with.",
}
# The few flags that a newcomer to each command needs. Its help lists them first, in this order.
_ESSENTIAL_FLAGS = {
    "explain": ("row", "background", "class_", "plot", "json"),
    "batch": ("output", "id_column", "background", "top", "json"),
    "inspect": ("save", "json"),
    "summary": ("feature", "rows", "class_", "plot", "json"),
    "effect": ("feature", "expect", "plot", "json"),
    "accuracy": ("target", "metric", "plot", "json"),
    "report": ("output", "target", "by", "row", "explore", "json"),
    "interactions": ("row", "top", "plot", "json"),
    "compare": ("row", "target", "above", "below", "plot", "json"),
    "reasons": ("above", "below", "row", "output", "wording", "json"),
    "gap": ("by", "target", "fail_above", "plot", "json"),
    "whatif": ("row", "set", "above", "below", "fix", "json"),
}
# What each command does without --class, if the model has more than two classes.
_OF_MANY_CLASSES = {
    "explain": "it is the predicted one",
    "batch": "it is each row's predicted one",
    "summary": "every class is shown",
    "effect": "every class is shown",
    "accuracy": "every class is scored",
    "report": "every class is shown",
    "reasons": "one must be given",
    "gap": "every class is shown",
    "whatif": "--above and --below need one",
}


@dataclass(frozen=True)
class CommandFlags(Flags):
    """The flags that have no keyword in Python."""

    json: bool = flag(False, None, "Write JSON to standard output.")
    plot: Path | None = flag(
        None, "FILE", "Also draw the answer, to a .png, .svg or .pdf file.", kind=Path
    )
    background: str | None = flag(
        None,
        "FILE",
        "The rows to compare with, such as the training data. By default, DATA.",
        BACKGROUND,
    )
    quiet: bool = flag(False, None, "Hide progress and notices. Warnings still show.", MESSAGES)
    debug: bool = flag(False, None, "Show the traceback of an error.", MESSAGES)


def name_of(question: type[Parameters]) -> str:
    """The question's command, which is the name of its folder."""
    return question.__module__.rpartition(".")[2]


def flags_of(question: type[Parameters]) -> dict[str, Field[Any]]:
    """The fields of the flags that a command uses, by keyword and sorted by panel.

    A question's own flag replaces a shared one of the same name.
    """
    top, *specific = fields(question)
    common = [field for field in fields(Options) if _panel_of(field) == COMMON]
    # A name keeps the place of its first mention here, and the field of its last.
    mentions = [*specific, *common, top, *fields(CommandFlags), *fields(Options), *specific]
    by_name = {field.name: field for field in mentions}
    ordered = sorted(by_name.values(), key=lambda field: PANELS.index(_panel_of(field)))

    unused = list(question.without)
    if not question.takes_target:
        unused += ["target", "metric"]
    if not question.takes_words:
        unused.append("words")
    return {field.name: field for field in ordered if field.name not in unused}


def _panel_of(field: Field[Any]) -> str:
    declared: Flag = field.metadata["flag"]
    return declared.panel


def idle_flags_of(question: type[Parameters]) -> dict[str, Field[Any]]:
    """The flags that a command cannot use and yet takes, with a notice, and leaves out of its help.

    These are settings that a script may pass to every command. A flag that asks for another kind
    of answer, such as `--row` or `--plot`, is refused where it cannot act.
    """
    return {
        field.name: field
        for field in (*fields(CommandFlags), *fields(Options))
        if field.name in question.without
        and (_panel_of(field) in (COMPUTING, BACKGROUND) or field.name == "all_classes")
    }


def spellings(keyword: str) -> list[str]:
    """The ways to type a keyword's flag, such as ["-o", "--output"]."""
    if keyword == "output":
        return ["-o", flag_of(keyword)]
    return [flag_of(keyword)]


def as_command(question: type[Parameters]) -> type:
    """A dataclass of a command's arguments and flags, for Typer to fill in.

    The class is named after the command. A flag that is not given stays None.
    """
    parameters: list[Any] = []
    for name, metavar in question.arguments.items():
        bare_metavar = metavar.strip("[]")  # Typer adds brackets of its own.
        argument = typer.Argument(metavar=bare_metavar, help=_ARGUMENTS[name], show_default=False)
        is_optional = metavar.startswith("[")
        if is_optional:
            parameters.append((name, Annotated[str | None, argument], None))
        else:
            parameters.append((name, Annotated[str, argument]))

    command = name_of(question)
    flags = flags_of(question)
    for name in dict.fromkeys([*_ESSENTIAL_FLAGS[command], *flags]):
        parameters.append((name, _annotation(flags[name], command), None))
    for name, field in idle_flags_of(question).items():
        parameters.append((name, _annotation(field, command, hidden=True), None))
    return make_dataclass(command, parameters)


def _annotation(field: Field[Any], command: str, hidden: bool = False) -> Any:
    """The annotated type from which Typer makes a flag and its line of help.

    Every flag with a value is parsed as a list. Otherwise Typer would keep only the last of
    several, and a flag that is given twice could not be refused.
    """
    declared: Flag = field.metadata["flag"]
    value_type: Any = declared.kind
    kind: Any = list[value_type] if declared.metavar else bool
    help = declared.help
    if declared.repeatable:
        help += " Repeatable."
    elif declared.metavar and field.default is not None:
        help += f" By default, {field.default}."
    if field.name == "class_" and command in _OF_MANY_CLASSES:
        help += f" Of more, {_OF_MANY_CLASSES[command]}."
    option = typer.Option(
        *spellings(field.name),
        metavar=declared.metavar or "",  # Given None, Typer would show a switch as <bool>.
        help=help,
        rich_help_panel=ESSENTIAL if field.name in _ESSENTIAL_FLAGS[command] else declared.panel,
        show_default=False,
        hidden=hidden,
    )
    return Annotated[kind | None, option]


def as_groups(texts: Iterable[str]) -> dict[str, list[str]]:
    """Parse the values of --group into each group's columns, by name. `auto` has no columns."""
    groups: dict[str, list[str]] = {}
    for text in texts:
        # If a group of columns is already called auto, a bare auto is refused below.
        if text.strip().lower() == AUTO and not groups.get(AUTO):
            groups[AUTO] = []
            continue
        name, _, listed = text.partition("=")
        columns = [column for column in next(csv.reader([listed]), []) if column.strip()]
        if not name.strip() or not columns:
            raise UsageError(f"--group cannot be {quote(text)}", "write it as NAME=a,b,c or auto")
        if name.strip() in groups:
            raise UsageError(f"Two groups are called {quote(name)}", "rename one")
        groups[name.strip()] = columns
    return groups
