"""Results for Python callers: each shows itself as the table that its command prints."""

import io
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from html import escape
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import orjson
import pandas as pd
from rich.console import Console
from rich.text import Text
from typing_extensions import Self

from xplain_cli.errors import UsageError
from xplain_cli.options import check_whole
from xplain_cli.render.layout import Block, as_page, text
from xplain_cli.render.wording import DEFAULT_TOP
from xplain_cli.text import printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from xplain_cli.render.plots.canvas import Panel

Part = TypeVar("Part")
_PARTS_SHOWN = 10
_MOST_PANELS = 30


@dataclass(frozen=True, eq=False, repr=False)
class Result(Generic[Part]):
    """An answer. It prints as a table, and has `to_frame()`, `to_dict()` and `plot()`.

    It has one part for each line that the command's `--json` would write, such as one for each
    class. `len(result)` counts the parts, and `result[0]` picks one.
    """

    _parts: Sequence[Part]
    _as_json: Callable[[Part, int | None], dict[str, Any]]
    _as_table: Callable[[Part, int], list[Block]]
    _as_frame: Callable[[Part], pd.DataFrame]
    _as_panels: "Callable[[Part, int], list[Panel]] | None" = None

    def __len__(self) -> int:
        return len(self._parts)

    def __getitem__(self, index: int | slice) -> Self:
        parts = self._parts[index] if isinstance(index, slice) else [self._parts[index]]
        return replace(self, _parts=parts)

    def to_dict(self, top: int | None = None) -> Any:
        """What the command's `--json` writes: a dict, or a list of them for several lines."""
        lines = self.to_records(top)
        return lines[0] if len(lines) == 1 else lines

    def to_records(self, top: int | None = None) -> list[dict[str, Any]]:
        """The same, as a list of any number of dicts."""
        check_whole("top", top, 1)
        lines = [self._as_json(part, top) for part in self._parts]
        return list(orjson.loads(orjson.dumps(lines, option=orjson.OPT_SERIALIZE_NUMPY)))

    def to_frame(self) -> pd.DataFrame:
        """The figures as a pandas DataFrame, with nothing rounded or left out."""
        frames = [self._as_frame(part) for part in self._parts]
        return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()

    def plot(self, top: int = DEFAULT_TOP) -> "Figure":
        """What the command's `--plot` draws, with the `top` largest features."""
        from xplain_cli.render.plots.canvas import draw

        check_whole("top", top, 1)
        if self._as_panels is None or not self._parts:
            raise UsageError("This result has no picture", "use to_frame()")
        if len(self) > _MOST_PANELS:
            raise UsageError(f"{len(self):,} pictures are too many", "pick one, as in result[0]")
        return draw([panel for part in self._parts for panel in self._as_panels(part, top)])

    def _pages(self) -> list[list[Block]]:
        pages = [self._as_table(part, DEFAULT_TOP) for part in self._parts[:_PARTS_SHOWN]]
        if len(self) > _PARTS_SHOWN:
            pages.append([text(f"And {len(self) - _PARTS_SHOWN:,} more; to_frame() has all.")])
        return pages or [[text("There is nothing to show.")]]

    def __repr__(self) -> str:
        return "\n".join(as_page(page, None) for page in self._pages()).rstrip()

    def _repr_html_(self) -> str:
        return "".join(map(as_html, self._pages()))


def as_html(blocks: Sequence[Block]) -> str:
    """The terminal's lines and tables as HTML."""
    console = Console(file=io.StringIO())

    def spans(cell: Text) -> str:
        pieces = []
        for words, style, _ in Text.assemble(cell).render(console):
            # Not rich's own rule for "dim", which would be unreadable on a dark theme.
            css = "" if not style else "opacity: .7" if style.dim else style.get_html_style()
            pieces.append(f'<span style="{css}">{escape(words)}</span>' if css else escape(words))
        return "".join(pieces)

    looks = {
        "words": "text-align: left",
        "figures": "text-align: right; white-space: nowrap",
        "bars": "text-align: left; white-space: pre; font-family: monospace",
    }
    html = []
    for block in blocks:
        if isinstance(block, Text):
            html.append(f"<div>{spans(block)}</div>")
            continue
        html.append('<table style="margin: .5em 0">')
        for line in range(len(block[0][1])):
            tag = "td" if line else "th"
            cells = (f'<{tag} style="{looks[k]}">{spans(c[line])}</{tag}>' for k, c in block)
            html.append(f"<tr>{''.join(cells)}</tr>")
        html.append("</table>")
    # The classes keep MathJax from reading a name with dollar signs as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(html)}</div>'


class ProgressBar:
    """Appears on standard error once a piece of work has taken two seconds, and goes after it."""

    delay = 2

    def __init__(self) -> None:
        self._label, self._due, self._width = "", 0.0, 0

    def __call__(self, label: str, done: int, total: int | None) -> None:
        """One plain line, since rich's display needs ipywidgets in a notebook."""
        if label != self._label:
            self.close()
            self._label, self._due = label, time.monotonic() + self.delay
        if time.monotonic() >= self._due:
            bar = f"/{total:,} {'█' * (20 * done // total):░<20}" if total else ""
            line = f"{printable(label)} {done:,}{bar}".ljust(self._width)
            print(f"\r{line}", end="", file=sys.stderr, flush=True)
            self._due, self._width = time.monotonic() + 0.2, len(line)

    def close(self) -> None:
        if self._width:
            print(f"\r{' ' * self._width}\r", end="", file=sys.stderr, flush=True)
        self._width = 0
