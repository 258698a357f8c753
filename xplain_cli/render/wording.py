"""Numbers and captions, written the same way in tables, plots and the report."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from xplain_cli.analysis.common import Setting
from xplain_cli.analysis.summary import Effect
from xplain_cli.explanation import Explanation, as_text
from xplain_cli.text import count, number, shorten

DEFAULT_TOP = 15


@dataclass(frozen=True)
class Digits:
    """One number of decimals for a whole table, so that its figures line up and compare."""

    spec: str

    @classmethod
    def fitting(cls, sizes: Iterable[float]) -> "Digits":
        largest = max(map(abs, sizes), default=0.0) or 0.1
        if not 1e-5 <= largest < 1e11:
            return cls(".2e")
        return cls(f",.{max(0, (2 if largest < 1 else 3) - math.floor(math.log10(largest)))}f")

    def plain(self, value: float) -> str:
        return format(value, ".4e" if abs(value) >= 1e13 else self.spec)

    def signed(self, value: float) -> str:
        return format(value, f"+{self.spec}") if value else "0"


def cell(value: Any) -> str:
    """A plain value, for people."""
    if value is None:
        return "(blank)"
    if isinstance(value, dict):
        return ", ".join(map(cell, value.values()))
    return number(value) if isinstance(value, float) else str(as_text(value))


def row_title(row: int, id: str | None) -> str:
    return f"Row {row}" if id is None else f"Row {row}: {shorten(id, 60)}"


def rows_title(rows: int, rows_in_file: int) -> str:
    if rows == rows_in_file:
        return f"all {count(rows, 'row')}"
    return f"a random {rows:,} of {count(rows_in_file, 'row')}"


def setting_of(explanation: Explanation) -> Setting:
    """For an explanation of one record."""
    each = explanation
    return Setting(
        each.class_[0], each.scale, each.reference, each.background_rows, each.background_of
    )


def method_words(method: str, confidence: float | None = None) -> str:
    if method != "sample":
        return f"exact ({method})"
    return "sampled" if confidence is None else f"sampled, ± at {100 * confidence:g}%"


def caption(setting: Setting, method: str = "") -> str:
    """One line for the class, scale, method and background."""
    class_ = "" if setting.class_ is None else f"class {shorten(setting.class_, 30)}"
    rows = count(setting.background_rows, "row")
    background = f"uniform from {rows}" if setting.reference == "uniform" else f"background {rows}"
    scale = "raw score" if setting.scale == "raw" else setting.scale
    return " · ".join(filter(None, (class_, scale, method, background)))


def axis_label(setting: Setting) -> str:
    score = {"raw": "raw score", "value": "prediction"}.get(setting.scale, setting.scale)
    return score if setting.class_ is None else f"{score} of class {shorten(setting.class_, 30)}"


def strongest(effects: list[Effect]) -> tuple[Effect | None, Effect | None]:
    """The values that push furthest up and down. A value on under 1% of the rows is passed over."""
    rows = sum(effect.rows for effect in effects)
    common = [effect for effect in effects if effect.rows >= 0.01 * rows]
    down, *_, up = sorted(common * 2, key=lambda effect: effect.mean_contribution)
    return up if up.mean_contribution > 0 else None, down if down.mean_contribution < 0 else None
