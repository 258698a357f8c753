"""A folder for each question, which the command line and Python both call.

Its `__init__` declares the question's parameters, and imports little so that `--help` is quick.
Its `run` module has the function `run(inputs, parameters)`, which gives a `Result`.
"""

from __future__ import annotations

from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from xplain_cli.core.options import Flags, Options, check_whole, flag, number_or_word

if TYPE_CHECKING:
    from xplain_cli.render.result import Result
    from xplain_cli.runtime.inputs import Inputs
    from xplain_cli.runtime.streaming import Stream

RowCount = int | Literal["all"] | None  # None means all, or a sample if all would take long.
PICKING = ("row", "id")  # the options that pick one row
# The options that choose the background.
OF_BACKGROUND = ("background", "background_size", "background_where", "against_row", "reference")


@dataclass(frozen=True)
class Parameters(Flags):
    """A question's own options. A subclass's docstring is the question, as `--help` gives it."""

    top: int | None = flag(
        None,
        "N",
        "Show the N largest, and the rest as one line. The terminal shows 15 by default.",
        kind=int,
    )

    # The command's arguments by name, with their metavars. Brackets mark an optional one.
    arguments: ClassVar[dict[str, str]] = {"model": "MODEL", "data": "DATA"}
    without: ClassVar[tuple[str, ...]] = ()  # the shared flags that cannot act on it
    takes_target: ClassVar[bool] = False  # whether it has --target and --metric
    takes_words: ClassVar[bool] = False  # whether it has --words
    examples: ClassVar[tuple[str, ...]]  # what follows the command's name

    def __post_init__(self) -> None:
        check_whole("top", self.top, 1)

    def ask(self, inputs: Inputs) -> Result[Any]:
        """Answer the question, by calling `run` in its folder's `run` module."""
        answer: Result[Any] = import_module(f"{self.__module__}.run").run(inputs, self)
        return answer


@dataclass(frozen=True)
class FileParameters(Parameters):
    """Parameters of a question about a whole file, which a sample of its rows can answer."""

    rows: RowCount = flag(
        None,
        "N|all",
        "Rows to explain. By default, a sample if all would take long.",
        read=number_or_word,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        check_whole("rows", self.rows, 1, ["all"])


@dataclass(frozen=True)
class StreamParameters(Parameters):
    """Parameters of a question that writes a line for each row as it goes.

    Its `run` module also has `write(inputs, parameters, stream)`.
    """

    output: Path | None = flag(
        None, "FILE", "Write to this .csv, .jsonl or .parquet file.", kind=Path
    )
    resume: bool = flag(False, None, "Carry on from where a run to -o stopped.")
    scheduler: str | None = flag(None, "ADDRESS", "Run on the Dask cluster at tcp://HOST:PORT.")

    # Options that name a file whose content is stored in their place, by `Stream.begin`.
    stored_by_content: ClassVar[tuple[str, ...]] = ()

    def stored(self) -> dict[str, Any]:
        """The parameters that shape the output, which are saved with it for `--resume`."""
        of_destination = ("output", "resume", "scheduler")
        return {name: getattr(self, name) for name in self.declared() if name not in of_destination}

    def streams(self, options: Options) -> bool:
        """Whether this call goes to `write`, for many rows, and not to `ask`."""
        return not options.picks_row

    def write(self, inputs: Inputs, stream: Stream) -> None:
        import_module(f"{self.__module__}.run").write(inputs, self, stream)
