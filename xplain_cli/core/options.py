"""The options that the commands and the Python API share.

A field made by `flag` is the only declaration of a command-line flag and of its Python keyword.
"""

import csv
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from os import PathLike
from typing import Any, Literal, NamedTuple, NoReturn

from typing_extensions import Self

from xplain_cli.core.errors import UsageError
from xplain_cli.core.feedback import DOUBTS
from xplain_cli.core.text import nearest, option, quote

METHODS = ("auto", "exact", "enumerate", "sample")
AUTO = "auto"  # In `group`, this name with no columns stands for groups that are to be found.
METRICS = ("log-loss", "brier", "auc", "mse", "mae", "poisson")
LAYOUTS = ("wide", "long")
REFERENCES = ("data", "uniform")
ROUNDS = ("best", "all")
NONE = "none"  # In `prepare` or `finish`, this says that there is no such step.
CURRENT = "current"  # As `python`, this says to stay in this environment.
# The options that say how to load a model and which steps go before and after it: its chain. In a
# comparison, each model may have its own.
CHAIN = ("imports", "trust", "key", "rounds", "derive", "prepare", "ignore", "finish", "classes")

# The panels of `--help`. cli/flags.py chooses each command's flags for the first.
ESSENTIAL = "Options"  # Typer prints the panel of this name first, and puts --help in it.
COMMON = "More options"
SELECTING = "What to explain"
BACKGROUND = "The background: the rows that a prediction is compared with"
COMPUTING = "How to compute it"
READING = "How to read DATA"
LOADING = "How to load MODEL and preprocess its input"
MESSAGES = "Checks and messages"
PANELS = (ESSENTIAL, COMMON, SELECTING, BACKGROUND, COMPUTING, READING, LOADING, MESSAGES)


class Flag(NamedTuple):
    """How an option appears on the command line, and how its value is read."""

    metavar: str | None  # None for a switch
    help: str
    panel: str
    kind: type  # the type that the command line parses
    read: Callable[[Any], Any] | None  # converts a value, as a caller writes it, to the field's
    repeatable: bool


def flag(
    default: Any,
    metavar: str | None,
    help: str,
    panel: str = COMMON,
    kind: type = str,
    read: Callable[[Any], Any] | None = None,
) -> Any:
    """A dataclass field for an option. An empty tuple or dict as default makes it repeatable."""
    repeatable = default in ((), {})
    if read is None and metavar and kind not in (int, float):
        read = texts if repeatable else kind
    metadata = {"flag": Flag(metavar, help, panel, kind, read, repeatable)}
    if default == {}:
        return field(default_factory=dict, metadata=metadata)
    return field(default=default, metadata=metadata)


def texts(value: Any) -> tuple[str, ...]:
    """A repeatable option's values as a tuple of text. In Python, one may be given bare."""
    is_list = isinstance(value, Iterable) and not isinstance(value, str)
    return tuple(map(str, value if is_list else [value]))


def word(value: Any) -> str:
    """Read a choice such as "auto", in any case."""
    return str(value).lower()


def number_or_word(value: Any) -> Any:
    """Read a count that may also be a word, such as "all"."""
    if not isinstance(value, str):
        return value
    return int(value) if value.strip().isdecimal() else value.strip().lower()


def _column_name(value: Any) -> str:
    if isinstance(value, Iterable) and not isinstance(value, str):
        raise UsageError(f"{option('target')} is a column's name", "add the outcomes to the table")
    return str(value)


def _separator(value: Any) -> str:
    return "\t" if value in ("tab", "\\t") else str(value)


def _labels(value: Any) -> tuple[str, ...]:
    """Read class labels from a list, or from one line of CSV such as "a,b,c"."""
    if isinstance(value, str):
        value = next(csv.reader([value], skipinitialspace=True))
    return texts(value)


def _steps(value: Any) -> tuple[Any, ...]:
    """Read one step or several as a tuple. In Python, a step may be the object itself."""
    steps = value if isinstance(value, list | tuple) else [value]
    return tuple(str(step) if isinstance(step, PathLike) else step for step in steps)


def _groups(value: Any) -> dict[str, tuple[str, ...]]:
    """Read `group` as a dict from each group's name to its columns."""
    if isinstance(value, str) and value.lower() == AUTO:
        return {AUTO: ()}
    if value and not isinstance(value, Mapping):
        refuse("group", value, "give a dict from each group's name to its columns, or 'auto'")
    return {str(group): texts(columns) for group, columns in dict(value).items()}


@dataclass(frozen=True)
class Flags:
    """The base of a dataclass whose fields are all made by `flag`."""

    @classmethod
    def declared(cls) -> dict[str, Flag]:
        """Each field's flag, by keyword."""
        return {declared.name: declared.metadata["flag"] for declared in fields(cls)}

    @classmethod
    def from_keywords(cls, **keywords: Any) -> Self:
        """Build from values as callers write them, such as one text in place of a list.

        None means that the option was not given. An unknown keyword raises TypeError.
        """
        declared = cls.declared()
        given = {}
        for name, value in keywords.items():
            if name not in declared:
                closest = nearest(name, declared)
                guess = f"; did you mean {closest!r}?" if closest else ""
                raise TypeError(f"unexpected keyword argument {name!r}{guess}")
            if value is not None:
                read = declared[name].read
                given[name] = read(value) if read else value
        return cls(**given)


@dataclass(frozen=True)
class Options(Flags):
    """The options that every question shares. A bad value raises UsageError at once.

    docs/reference.md says what each one means.
    """

    row: int | None = flag(None, "N", "The row to explain, counted from 0.", kind=int)
    class_: str | None = flag(
        None, "LABEL", "The class to explain. Of two, the default is the second."
    )
    raw: bool = flag(False, None, "Explain the raw score, such as log-odds, not the probability.")

    words: str | None = flag(
        None, "COL", "Treat each distinct word of this text column as a feature."
    )
    target: str | None = flag(None, "COL", "The column of true outcomes.", read=_column_name)
    metric: str | None = flag(
        None,
        "NAME",
        "log-loss, brier, auc, mse, mae or poisson. By default, log-loss or mse.",
        read=word,
    )

    id: str | None = flag(
        None, "VALUE", "Pick the row that has this value in --id-column.", SELECTING
    )
    id_column: str | None = flag(
        None, "COL", "The column that identifies rows. It is copied to the output.", SELECTING
    )
    where: Sequence[str] = flag((), "CONDITION", "Keep only rows such as 'age>=30'.", SELECTING)
    all_classes: bool = flag(False, None, "Explain every class.", SELECTING)
    group: Mapping[str, Sequence[str]] = flag(
        {},
        "NAME=a,b|auto",
        "Count these columns as one feature. auto groups closely related ones.",
        SELECTING,
        read=_groups,
    )

    background_size: int | Literal["all", "auto"] = flag(
        "auto", "N|all|auto", "How many background rows to use.", BACKGROUND, read=number_or_word
    )
    background_where: Sequence[str] = flag(
        (), "CONDITION", "Keep only background rows such as 'age>=30'.", BACKGROUND
    )
    weight: str | None = flag(
        None, "COL", "The column of row weights, for the background and every mean.", BACKGROUND
    )
    against_row: int | None = flag(
        None, "N", "Use this one row of DATA as the background.", BACKGROUND, int
    )
    reference: str = flag(
        "data",
        "data|uniform",
        "Use the background's rows, or every combination of their values.",
        BACKGROUND,
        read=word,
    )

    method: str = flag("auto", "NAME", "auto, exact, enumerate or sample.", COMPUTING, read=word)
    error: float | None = flag(
        None, "E", "Sample until each margin of error is at most E.", COMPUTING, float
    )
    confidence: float = flag(
        0.95, "C", "The confidence level of --error and of each ±.", COMPUTING, float
    )
    max_evals: int | None = flag(
        None, "N", "The most model evaluations for one answer.", COMPUTING, int
    )
    seed: int = flag(0, "N", "The random seed for the background and all sampling.", COMPUTING, int)
    jobs: int | None = flag(None, "N", "Cores to use. By default, all.", COMPUTING, int)
    chunk_rows: int | None = flag(
        None, "N", "The most rows in one call of the model.", COMPUTING, int
    )

    sep: str | None = flag(
        None, "CHAR", "The separator, or the word tab.", READING, str, _separator
    )
    decimal: str | None = flag(None, "CHAR", "The decimal mark.", READING)
    encoding: str | None = flag(None, "NAME", "The text encoding.", READING)
    skip_rows: int | None = flag(None, "N", "The number of lines above the header.", READING, int)
    missing: Sequence[str] = flag(
        (), "TEXT", "Also read this as a missing value, such as ? or -200.", READING
    )
    ignore: Sequence[str] = flag(
        (), "COL", "Leave this column out, if the model stores no column names.", READING
    )
    skip_invalid: bool = flag(False, None, "Leave out rows that the model cannot take.", READING)

    imports: Sequence[str] = flag(
        (), "FILE.py", "A file with classes or functions that the pickle needs.", LOADING
    )
    key: str | None = flag(
        None, "NAME|all", "Which model of a dict or folder to use. all averages them.", LOADING
    )
    rounds: str | None = flag(
        None, "best|all", "The boosting rounds to use after early stopping.", LOADING, read=word
    )
    trust: Sequence[str] = flag((), "TYPE|all", "Let a .skops file hold this type.", LOADING)
    python: str | None = flag(
        None, "PATH|current", "Run with the libraries of this Python environment.", LOADING
    )
    requirements: str | None = flag(
        None, "FILE", "Run with these library versions, in a cached environment.", LOADING
    )
    derive: Sequence[str] = flag((), "COL=FORMULA", "Compute a column for the model.", LOADING)
    prepare: Sequence[Any] = flag(
        (),
        "STEP|none",
        "A preprocessing step: a file, a key or FILE.py:function.",
        LOADING,
        read=_steps,
    )
    finish: Sequence[Any] = flag(
        (),
        "STEP|none",
        "A step after the model: a calibrator, a target's scaler or exp.",
        LOADING,
        read=_steps,
    )
    classes: Sequence[str] | None = flag(
        None, "a,b,c", "Class labels, for a model that stores none.", LOADING, read=_labels
    )
    exposure: str | None = flag(None, "COL", "Add this column's log to the raw score.", LOADING)
    offset: str | None = flag(None, "COL", "Add this column to the raw score.", LOADING)

    accept: Sequence[str] = flag(
        (), "NAME|all", "Carry on past the check of this name, which would stop the run.", MESSAGES
    )
    strict: bool = flag(
        False,
        None,
        "Also fail on skipped rows, unseen categories, or an --error not reached.",
        MESSAGES,
    )

    @property
    def picks_row(self) -> bool:
        return self.row is not None or self.id is not None

    @property
    def wants_exact(self) -> bool:
        return self.method in ("exact", "enumerate")

    @property
    def own_columns(self) -> list[tuple[str, str]]:
        """(keyword, column) for each column that xplain itself reads, such as the weights."""
        keywords = ("id_column", "target", "weight", "exposure", "offset")
        return [(keyword, getattr(self, keyword)) for keyword in keywords if getattr(self, keyword)]

    @property
    def z(self) -> float:
        """The half-width of a confidence interval, in standard errors: 1.96 at 95%."""
        from statistics import NormalDist  # `--help` need not wait for it.

        return -NormalDist().inv_cdf((1 - self.confidence) / 2)

    def __post_init__(self) -> None:
        self._check_values()
        self._check_pairs()

    def _check_values(self) -> None:
        """Refuse a value that is out of range or of the wrong type."""
        for name in ("row", "against_row", "seed", "skip_rows"):
            check_whole(name, getattr(self, name), 0)
        check_whole("max_evals", self.max_evals, 1)
        check_whole("chunk_rows", self.chunk_rows, 1)
        if self.jobs != -1:  # joblib's spelling of "all cores"
            check_whole("jobs", self.jobs, 1)
        check_whole("background_size", self.background_size, 1, ("all", "auto"))
        switches = [declared.name for declared in fields(self) if declared.default is False]
        for name in switches:
            if getattr(self, name) not in (False, True):  # The text "false" would count as true.
                refuse(name, getattr(self, name), "give true or false")
        if self.seed >= 2**63:
            refuse("seed", self.seed, "give a number below 2^63")
        check_choice("method", self.method, METHODS)
        check_choice("reference", self.reference, REFERENCES)
        if self.words is not None and self.reference == "uniform":
            why = "an absent word is deleted, and takes no other value"
            refuse("reference", self.reference, f"{why}, so leave out this or {option('words')}")
        if self.rounds is not None:
            check_choice("rounds", self.rounds, ROUNDS)
        if self.metric is not None:
            check_choice("metric", self.metric, METRICS)
        for name in set(self.accept) - {*DOUBTS, "all"}:
            refuse("accept", name, f"choose from {', '.join(DOUBTS)}, or all")
        for name in ("prepare", "finish"):
            steps = getattr(self, name)
            if len(steps) > 1 and any(isinstance(step, str) and step == NONE for step in steps):
                refuse(name, NONE, "give either that or steps")
        if self.classes is not None and not 2 <= len(set(self.classes)) == len(self.classes):
            refuse("classes", ",".join(self.classes), "give two or more different labels")
        error: object = 0 if self.error is None else self.error
        if not (isinstance(error, Real) and 0 <= float(error) < math.inf):
            refuse("error", error, "give 0 or a positive number")
        confidence: object = self.confidence
        if not (isinstance(confidence, Real) and 0 < float(confidence) < 1):
            refuse("confidence", confidence, "give a number between 0 and 1, such as 0.95")
        if self.decimal not in (None, ".", ","):
            refuse("decimal", self.decimal, "give '.' or ','")
        if self.sep is not None and (len(self.sep) != 1 or self.sep in '"\r\n'):
            refuse("sep", self.sep, "give one character, or the word tab")

    def _check_pairs(self) -> None:
        """Refuse two options that conflict, or one that lacks another that it needs."""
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


def check_whole(name: str, value: object, least: int, words: Sequence[str] = ()) -> None:
    """Raise UsageError unless the value is None, an integer of `least` or more, or in `words`."""
    is_whole = isinstance(value, Integral) and int(value) >= least
    if not (is_whole or value is None or (isinstance(value, str) and value in words)):
        refuse(name, value, ", or ".join([f"give a whole number of {least} or more", *words]))


def check_choice(name: str, value: object, allowed: Sequence[str]) -> None:
    if value not in allowed:
        refuse(name, value, f"choose from {', '.join(allowed)}")


def refuse(name: str, value: object, hint: str) -> NoReturn:
    """Raise UsageError: the option with this keyword cannot have this value."""
    shown = quote(value) if isinstance(value, str) else value
    raise UsageError(f"{option(name)} cannot be {shown}", hint)
