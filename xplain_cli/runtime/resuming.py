"""Whether a stopped batch may carry on, so that one file never mixes two models.

The files and options must be the same. Versions may differ. A library may then score
differently, so the first finished rows are explained again and compared.
"""

import io
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, BinaryIO, ClassVar, Protocol

import numpy as np
import orjson

from xplain_cli.core import feedback
from xplain_cli.core.errors import XplainError
from xplain_cli.core.options import NONE, Options
from xplain_cli.core.text import as_arguments, option
from xplain_cli.io.formats import Format, SavedRecord
from xplain_cli.runtime.executors import Executor
from xplain_cli.runtime.passes import Choice
from xplain_cli.runtime.provenance import OPENED, stored_options
from xplain_cli.runtime.tasks import ChunkResult

# A pass that gives a file's encoded chunks: for some rows or all, after a chunk, on these workers.
Run = Callable[[Choice | None, ChunkResult, Executor | None], Iterator[ChunkResult]]

START_AGAIN = f"leave out {option('resume')} to start again"
_ROWS_COMPARED = 3  # of the saved output, which are explained again
_ROUNDING = 1e-5  # of a record's size, which allows for models that compute in float32
_STANDARD_ERRORS = 6  # so that chance does not refuse a sound run


class Question(Protocol):
    """What resuming needs of a question's parameters."""

    # Options that name a file whose content is stored. They cannot be restored from that.
    stored_by_content: ClassVar[tuple[str, ...]]

    def stored(self) -> dict[str, Any]:
        """Its own options, as a file's provenance holds them."""


def stored_defaults(question: Question) -> dict[str, Any]:
    """Every option that a run of this question stores, as it is stored when it is not given."""
    of_question = type(question)().stored()
    return dict(orjson.loads(orjson.dumps(stored_options(Options()) | of_question)))


def with_saved_options(
    given: Mapping[str, Any], saved: Mapping[str, Any], question: Question
) -> dict[str, Any]:
    """The keywords given, and the `saved` options for the rest, since defaults may have changed."""
    defaults = stored_defaults(question)
    if saved.keys() - defaults.keys():
        problem = "The saved work has options from another command, or a later version of xplain"
        raise XplainError(problem, f"finish it with that, or {START_AGAIN}")
    changed = {
        "class_" if name == "class" else name: value
        for name, value in saved.items()
        if value != defaults[name] and name not in question.stored_by_content
    }
    taken = {name: value for name, value in changed.items() if given.get(name, ()) is None}
    if "where" in taken:  # The file would hold fewer rows than the command asks for.
        raise XplainError(
            "The run cannot be resumed, because it explained only some of the rows",
            f"give its {option('where')} again, or {START_AGAIN}",
            [{"where": taken["where"]}],
        )
    if taken:
        feedback.notice(f"Keeping the saved run's options: {as_arguments(taken)}.")
    return {**given, **taken}


def keeps_dropped(made: Mapping[str, Any]) -> bool:
    """Whether a run was begun by a release that gave a model's dropped columns as features."""
    return bool(made.get("dropped_columns", "features") == "features")


def keeps_unread(made: Mapping[str, Any]) -> bool:
    """Whether a run was begun by a release that gave columns that are never read as features."""
    return bool(made.get("unread_columns", "features") == "features")


def check_same_inputs(
    then: Mapping[str, Any], now: Mapping[str, Any], defaults: Mapping[str, Any]
) -> None:
    """Raise if the files or options of two provenances differ.

    An option that is newer than one of them counts as its default there.
    """
    files_now = now["files"]
    if keeps_dropped(then):  # That release did not record the files that a model opens.
        files_now = {
            role: file
            for role, file in files_now.items()
            if role in then["files"] or OPENED not in role
        }
    before = _hashes_by_name(then["files"]) | _options_by_name({**defaults, **then["options"]})
    after = _hashes_by_name(files_now) | _options_by_name({**defaults, **now["options"]})
    changed = [name for name in before | after if before.get(name) != after.get(name)]
    if changed:
        raise XplainError(
            f"The run cannot be resumed, because {' and '.join(changed)} changed",
            f"put that back, or {START_AGAIN}",
        )


def _hashes_by_name(files: Mapping[str, Any]) -> dict[str, Any]:
    """Each file's hash, under the name that a message gives the file."""
    return {
        file["name"] if role.startswith(OPENED) else f"the {role} file": file["sha256"]
        for role, file in files.items()
    }


def _options_by_name(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that may not change, under the names that a message gives them."""
    return {
        # To say that there is no step counts as saying nothing. The rows are compared in any case.
        option(name): [] if value == [NONE] else value
        for name, value in options.items()
        if name != "accept"
    }


def check_same_results(run: Run, encode: Format, options: Options, saved: BinaryIO) -> None:
    """Answer the first rows of the `saved` output again, and compare."""
    before = encode.read(saved, _ROWS_COMPARED)
    first_rows = Choice.exactly(np.unique([row for row, _ in before]))
    with feedback.collecting():  # The run proper says what there is to say.
        pieces = [chunk.result for chunk in run(first_rows, ChunkResult(), Executor())]
    header = pieces[0][0] if pieces else b""
    lines = b"".join(body for _header, body, *_counts in pieces)
    after = encode.read(io.BytesIO(header + lines), _ROWS_COMPARED)
    for key, record in before.items():
        if key not in after or not _agree(record, after[key], encode, options):
            raise XplainError(
                f"The run cannot be resumed, because row {key[0]} now gets another result than "
                "the saved one: the model's code, a library or the way the file is read changed",
                f"put that back, or {START_AGAIN}",
            )


def _agree(old: SavedRecord, new: SavedRecord, encode: Format, options: Options) -> bool:
    """Whether two records differ by no more than rounding and sampling account for."""
    size = abs(old.prediction) + abs(old.baseline) + sum(map(abs, old.contributions.values()))
    rounding = _ROUNDING * size
    sampling = rounding + _STANDARD_ERRORS * math.hypot(old.std_error, new.std_error)
    # A baseline over the background's rows is a plain mean. A uniform one may be sampled.
    baseline = sampling if options.reference == "uniform" else rounding
    # With --top, a near tie may put another feature among those shown.
    shared = old.contributions.keys() & new.contributions.keys()
    return (
        abs(old.prediction - new.prediction) <= rounding
        and abs(old.baseline - new.baseline) <= baseline
        and (encode.top is not None or old.contributions.keys() == new.contributions.keys())
        and all(abs(old.contributions[n] - new.contributions[n]) <= sampling for n in shared)
    )
