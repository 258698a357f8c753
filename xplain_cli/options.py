"""The options that the commands and the Python API share.

A field of `Options` is the only declaration of its flag and of its keyword.
"""

import csv
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from os import PathLike
from statistics import NormalDist
from typing import Any, Literal, NoReturn

from typing_extensions import Self

from xplain_cli.errors import UsageError
from xplain_cli.feedback import DOUBTS
from xplain_cli.text import nearest, option, quote

METHODS = ("auto", "exact", "enumerate", "sample")
AUTO = "auto"  # In `group`, this name with no columns stands for groups that are to be found.
REFERENCES = ("data", "uniform")
NONE = "none"  # In `prepare` or `finish`, this says that there is no such step.
CURRENT = "current"  # As `python`, this says to stay in this environment.
# The options that state a model's chain. In a comparison, each model may have its own.
CHAIN = ("imports", "trust", "key", "derive", "prepare", "ignore", "finish", "classes")


def _option(default: Any, metavar: str | None, help: str, kind: type = str) -> Any:
    """`kind` is what the command line reads. A default of () makes the flag repeatable."""
    return field(default=default, metadata={"metavar": metavar, "help": help, "kind": kind})


@dataclass(frozen=True)
class Options:
    """Checked when made. docs/reference.md says what each one means."""

    row: int | None = _option(None, "N", "The row to explain, counted from 0.", int)
    id: str | None = _option(None, "VALUE", "Pick the row by its text in --id-column.")
    id_column: str | None = _option(None, "COL", "Carry this column's text into the output.")
    where: Sequence[str] = _option((), "CONDITION", "Keep only rows such as 'age>=30'.")
    class_: str | None = _option(
        None, "LABEL", "The class to explain. By default the second of two, else the predicted."
    )
    all_classes: bool = _option(False, None, "Explain every class.")
    raw: bool = _option(False, None, "Explain the score before the link, such as log-odds.")
    background_size: int | Literal["all", "auto"] = _option(
        "auto", "N|all|auto", "How many rows of the background to use."
    )
    background_where: Sequence[str] = _option(
        (), "CONDITION", "Keep only such rows for the background."
    )
    against_row: int | None = _option(None, "N", "Use this row of DATA as the background.", int)
    reference: str = _option(
        "data", "data|uniform", "Background rows, or all mixes of their values."
    )
    group: Mapping[str, Sequence[str]] = field(
        default_factory=dict,
        metadata={
            "metavar": "NAME=a,b|auto",
            "help": "Let these columns, or related ones, play as one feature.",
        },
    )
    method: str = _option("auto", "NAME", "auto, exact, enumerate or sample.")
    error: float | None = _option(None, "E", "Sample until each value is within E.", float)
    confidence: float = _option(0.95, "C", "The confidence for --error and error bars.", float)
    max_evals: int | None = _option(None, "N", "The most model rows per explained row.", int)
    seed: int = _option(0, "N", "Seeds the background and all sampling.", int)
    jobs: int | None = _option(None, "N", "Cores to use. By default, all.", int)
    sep: str | None = _option(None, "CHAR", "DATA's separator, or the word tab.")
    decimal: str | None = _option(None, "CHAR", "DATA's decimal mark.")
    encoding: str | None = _option(None, "NAME", "DATA's text encoding.")
    skip_rows: int | None = _option(None, "N", "Lines above DATA's header.", int)
    missing: Sequence[str] = _option((), "TEXT", "Also read this as a blank, such as ? or -200.")
    ignore: Sequence[str] = _option((), "COL", "Leave out a column, if the model stored no names.")
    skip_invalid: bool = _option(False, None, "Leave out the rows that the model cannot take.")
    imports: Sequence[str] = _option((), "FILE.py", "Code that the pickle refers to.")
    key: str | None = _option(
        None, "NAME|all", "The model's entry in a dict or folder, or the mean of all."
    )
    trust: Sequence[str] = _option((), "TYPE|all", "Let a .skops file hold this type.")
    python: str | None = _option(
        None, "PATH|current", "Use this interpreter's or environment's libraries."
    )
    requirements: str | None = _option(
        None, "FILE", "Use a cached environment with these versions."
    )
    derive: Sequence[str] = _option((), "COL=FORMULA", "Compute a column that the model needs.")
    prepare: Sequence[Any] = _option(
        (), "STEP|none", "Apply this first: a file, a key, FILE:KEY or FILE.py:function."
    )
    finish: Sequence[Any] = _option(
        (), "STEP|none", "Apply this to the output: a calibrator, a target's scaler, exp."
    )
    classes: Sequence[str] | None = _option(None, "a,b,c", "Labels, for a model that stores none.")
    exposure: str | None = _option(None, "COL", "Add this column's log to the raw score.")
    offset: str | None = _option(None, "COL", "Add this column to the raw score.")
    accept: Sequence[str] = _option((), "NAME|all", "Carry on past this doubt, with a warning.")
    strict: bool = _option(False, None, "Also fail on skipped or unconverged rows and new levels.")

    @classmethod
    def from_keywords(cls, **keywords: Any) -> Self:
        """From values as callers write them, such as one text for a list. None means not given."""
        known = [each.name for each in fields(cls)]
        for name in keywords.keys() - known:
            guess = f"; did you mean {close!r}?" if (close := nearest(name, known)) else ""
            raise TypeError(f"unexpected keyword argument {name!r}{guess}")
        given = {name: value for name, value in keywords.items() if value is not None}
        return cls(**{name: _normalise(name, value) for name, value in given.items()})

    @property
    def z(self) -> float:
        """Standard errors in half an interval."""
        return -NormalDist().inv_cdf((1 - self.confidence) / 2)

    def __post_init__(self) -> None:
        self._check_values()
        self._check_pairs()

    def _check_values(self) -> None:
        for name in ("row", "against_row", "seed", "skip_rows"):
            check_whole(name, getattr(self, name), 0)
        check_whole("max_evals", self.max_evals, 1)
        if self.jobs != -1:  # joblib's spelling of "all cores"
            check_whole("jobs", self.jobs, 1)
        check_whole("background_size", self.background_size, 1, ("all", "auto"))
        for name in (each.name for each in fields(self) if each.default is False):
            if getattr(self, name) not in (False, True):  # The text "false" would count as true.
                _refuse(name, getattr(self, name), "give true or false")
        if self.seed >= 2**63:
            _refuse("seed", self.seed, "give a number below 2^63")
        for name, allowed in (("method", METHODS), ("reference", REFERENCES)):
            if getattr(self, name) not in allowed:
                _refuse(name, getattr(self, name), f"choose from {', '.join(allowed)}")
        for name in set(self.accept) - {*DOUBTS, "all"}:
            _refuse("accept", name, f"choose from {', '.join(DOUBTS)}, or all")
        for name in ("prepare", "finish"):
            steps = getattr(self, name)
            if len(steps) > 1 and any(isinstance(step, str) and step == NONE for step in steps):
                _refuse(name, NONE, "give either that or steps")
        if self.classes is not None and not 2 <= len(set(self.classes)) == len(self.classes):
            _refuse("classes", ",".join(self.classes), "give two or more different labels")
        error: object = 0 if self.error is None else self.error
        if not (isinstance(error, Real) and 0 <= float(error) < math.inf):
            _refuse("error", error, "give 0 or a positive number")
        confidence: object = self.confidence
        if not (isinstance(confidence, Real) and 0 < float(confidence) < 1):
            _refuse("confidence", confidence, "give a number between 0 and 1, such as 0.95")
        if self.decimal not in (None, ".", ","):
            _refuse("decimal", self.decimal, "give '.' or ','")
        if self.sep is not None and (len(self.sep) != 1 or self.sep in '"\r\n'):
            _refuse("sep", self.sep, "give one character, or the word tab")

    def _check_pairs(self) -> None:
        if self.row is not None and self.id is not None:
            problem = f"{option('row')} and {option('id')} both pick the row"
            raise UsageError(problem, "give only one")
        if self.id is not None and self.id_column is None:
            problem = f"{option('id')} needs to know where to look"
            raise UsageError(problem, f"add {option('id_column', 'COL')}")
        if self.class_ is not None and self.all_classes:
            problem = f"{option('class_')} and {option('all_classes')} contradict each other"
            raise UsageError(problem, "give only one")
        if self.exposure is not None and self.exposure == self.offset:
            problem = f"{option('exposure')} and {option('offset')} name the same column"
            raise UsageError(problem, "give only one")
        if self.python is not None and self.requirements is not None:
            problem = f"{option('python')} and {option('requirements')} both choose the environment"
            raise UsageError(problem, "give only one")
        if self.error == 0 and self.max_evals is None:
            problem = f"{option('error', 0)} would sample for ever"
            raise UsageError(problem, f"add {option('max_evals', 'N')}")


def _normalise(name: str, value: Any) -> Any:
    """One option's value, in the type that `Options` holds."""
    match name:
        case (
            "id"
            | "id_column"
            | "class_"
            | "exposure"
            | "offset"
            | "key"
            | "python"
            | "requirements"
        ):
            return str(value)
        case "method" | "reference":
            return str(value).lower()
        case "background_size":
            return number_or_word(value)
        case "sep":
            return "\t" if value in ("tab", "\\t") else str(value)
        case "where" | "background_where" | "derive" | "accept":
            return _texts(value)
        case "ignore" | "imports" | "missing" | "trust":
            return _texts(value)
        case "classes":
            is_text = isinstance(value, str)
            return _texts(next(csv.reader([value], skipinitialspace=True)) if is_text else value)
        case "prepare" | "finish":  # In Python, a step may be the object itself.
            steps = value if isinstance(value, list | tuple) else [value]
            return tuple(str(step) if isinstance(step, PathLike) else step for step in steps)
        case "group" if isinstance(value, str) and value.lower() == AUTO:
            return {AUTO: ()}
        case "group" if value and not isinstance(value, Mapping):
            _refuse(name, value, "give a dict from each group's name to its columns, or 'auto'")
        case "group":
            return {str(group): _texts(columns) for group, columns in dict(value).items()}
    return value


def _texts(value: Any) -> tuple[str, ...]:
    is_list = isinstance(value, Iterable) and not isinstance(value, str)
    return tuple(map(str, value if is_list else [value]))


def number_or_word(value: Any) -> Any:
    """Read a count that may also be a word, such as "all"."""
    if not isinstance(value, str):
        return value
    return int(value) if value.strip().isdecimal() else value.strip().lower()


def check_whole(name: str, value: object, least: int, words: Sequence[str] = ()) -> None:
    """Refuse all but None, a whole number from `least` up, and the `words`."""
    is_whole = isinstance(value, Integral) and int(value) >= least
    if not (is_whole or value is None or (isinstance(value, str) and value in words)):
        _refuse(name, value, ", or ".join([f"give a whole number of {least} or more", *words]))


def _refuse(name: str, value: object, hint: str) -> NoReturn:
    shown = quote(value) if isinstance(value, str) else value
    raise UsageError(f"{option(name)} cannot be {shown}", hint)
