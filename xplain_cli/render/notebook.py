"""What Python callers see: tables as HTML, and a line of progress."""

import io
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from html import escape

from rich.console import Console
from rich.text import Text

from xplain_cli.core.feedback import watching
from xplain_cli.core.text import printable
from xplain_cli.render.layout import Block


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
        kinds = [kind for kind, _ in block]
        for line, row in enumerate(zip(*(cells for _, cells in block), strict=True)):
            tag = "td" if line else "th"
            cells = (
                f'<{tag} style="{looks[kind]}">{spans(cell)}</{tag}>'
                for kind, cell in zip(kinds, row, strict=True)
            )
            html.append(f"<tr>{''.join(cells)}</tr>")
        html.append("</table>")
    # The classes keep MathJax from reading a name with dollar signs as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(html)}</div>'


class ProgressBar:
    """Appears on standard error once a piece of work has taken two seconds, and goes after it."""

    delay = 2

    def __init__(self) -> None:
        self._label = ""
        self._due = 0.0  # the time of the next update
        self._width = 0  # of the line on the screen, which the next must cover

    def __call__(self, label: str, done: int, total: int | None) -> None:
        """Redraw the bar as one plain line, since rich's would need ipywidgets in a notebook."""
        if label != self._label:
            self.close()
            self._label = label
            self._due = time.monotonic() + self.delay
        if time.monotonic() >= self._due:
            bar = f"/{total:,} {'█' * (20 * done // total):░<20}" if total else ""
            line = f"{printable(label)} {done:,}{bar}".ljust(self._width)
            print(f"\r{line}", end="", file=sys.stderr, flush=True)
            self._due = time.monotonic() + 0.2
            self._width = len(line)

    def close(self) -> None:
        if self._width:
            print(f"\r{' ' * self._width}\r", end="", file=sys.stderr, flush=True)
        self._width = 0


@contextmanager
def showing_progress() -> Iterator[None]:
    """Show a progress bar for the work inside, if this is a notebook or a terminal."""
    if "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty()):
        with closing(ProgressBar()) as bar, watching(bar):
            yield
    else:
        yield
