"""The answer to any question, which gives itself as JSON, a table, a DataFrame or a plot."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

import orjson
import pandas as pd
from typing_extensions import Self

from xplain_cli.core.checks import Check
from xplain_cli.core.errors import UsageError
from xplain_cli.core.options import Options, check_whole
from xplain_cli.render.axes import Panel
from xplain_cli.render.layout import Block, as_page, text
from xplain_cli.render.notebook import as_html
from xplain_cli.render.wording import DEFAULT_TOP

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Part = TypeVar("Part")
_PARTS_SHOWN = 10  # when a result is printed in Python
_MOST_PANELS = 30  # `plot` refuses a result with more parts.


@dataclass(frozen=True)
class Display(Generic[Part]):
    """The ways to show one part of an answer, and the checks that were made on that part.

    The number that `json`, `table` and `panels` are given is `top`.
    """

    json: Callable[[Part, int | None], dict[str, Any]]
    frame: Callable[[Part], pd.DataFrame]
    table: Callable[[Part, Options, int], list[Block]]
    panels: Callable[[Part, Options, int], list[Panel]] | None = None
    checks: Callable[[Part, Options], list[Check]] | None = None


class Overview(NamedTuple):
    """Tables and panels that show all the parts of an answer at once, in place of their own."""

    tables: list[list[Block]]
    panels: Callable[[int], list[Panel]]


@dataclass(frozen=True, eq=False, repr=False)
class Result(Generic[Part]):
    """An answer. It prints as a table, and has `to_frame()`, `to_dict()`, `plot()` and `checks`.

    It has one part for each line that the command's `--json` would write, such as one for each
    class. `len(result)` counts the parts, and `result[0]` picks one.
    """

    _parts: Sequence[Part]
    _options: Options
    _display: Display[Part]
    _overview: Overview | None = None
    _row_labels: pd.Index | None = None  # of the DataFrame whose positions `row` counts

    def __len__(self) -> int:
        return len(self._parts)

    def __getitem__(self, index: int | slice) -> Self:
        parts = self._parts[index] if isinstance(index, slice) else [self._parts[index]]
        return replace(self, _parts=parts, _overview=None)

    @property
    def checks(self) -> tuple[Check, ...]:
        """The verdict on each check that was asked for, passed or failed, in the parts' order."""
        checks_of = self._display.checks
        if checks_of is None:
            return ()
        return tuple(check for part in self._parts for check in checks_of(part, self._options))

    def to_dict(self, top: int | None = None) -> Any:
        """What the command's `--json` writes: a dict, or a list of them for several lines."""
        lines = self.to_records(top)
        return lines[0] if len(lines) == 1 else lines

    def to_records(self, top: int | None = None) -> list[dict[str, Any]]:
        """What the command's `--json` writes, always as a list of dicts."""
        check_whole("top", top, 1)
        lines = list(self._json_lines(top))
        return list(orjson.loads(orjson.dumps(lines, option=orjson.OPT_SERIALIZE_NUMPY)))

    def _json_lines(self, top: int | None) -> Iterator[dict[str, Any]]:
        return (self._display.json(part, top) for part in self._parts)

    def to_frame(self) -> pd.DataFrame:
        """The figures as a pandas DataFrame, with nothing rounded or left out."""
        frames = [self._display.frame(part) for part in self._parts]
        if not frames:
            return pd.DataFrame()
        frame = pd.concat(frames, ignore_index=True)
        if self._row_labels is None or "row" not in frame:
            return frame
        return frame.set_axis(self._row_labels[frame["row"]])

    def plot(self, top: int = DEFAULT_TOP, *, ax: Any = None) -> "Figure":
        """What the command's `--plot` draws, with the `top` largest features.

        `ax` is a matplotlib `Axes` to draw on, or one for each picture if there are several.
        """
        from xplain_cli.render.figures import draw, draw_into

        check_whole("top", top, 1)
        if self._display.panels is not None and len(self) > _MOST_PANELS and not self._overview:
            raise UsageError(f"{len(self):,} pictures are too many", "pick one, as in result[0]")
        panels = panels_of(self, top)
        return draw(panels) if ax is None else draw_into(panels, ax)

    def _pages(self) -> list[list[Block]]:
        """The tables that Python prints: the overview, or those of the first few parts."""
        if self._overview:
            return self._overview.tables
        pages = tables_of(self[:_PARTS_SHOWN], DEFAULT_TOP)
        if len(self) > _PARTS_SHOWN:
            pages.append([text(f"And {len(self) - _PARTS_SHOWN:,} more; to_frame() has all.")])
        return pages or [[text("There is nothing to show.")]]

    def __repr__(self) -> str:
        return "\n".join(as_page(page, None) for page in self._pages()).rstrip()

    def _repr_html_(self) -> str:
        return "".join(map(as_html, self._pages()))


def tables_of(result: Result[Any], top: int) -> list[list[Block]]:
    """The result's overview if it has one, and otherwise the table of each part."""
    if result._overview:
        return result._overview.tables
    return [result._display.table(part, result._options, top) for part in result._parts]


def panels_of(result: Result[Any], top: int) -> list[Panel]:
    """The plots of the result's overview if it has one, and otherwise those of each part."""
    if result._overview:
        return result._overview.panels(top)
    panels = result._display.panels
    if panels is None or not len(result):
        raise UsageError("This result has no picture", "use to_frame()")
    return [panel for part in result._parts for panel in panels(part, result._options, top)]
