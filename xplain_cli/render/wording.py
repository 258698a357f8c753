"""Numbers and captions, written the same way in tables, plots and the report."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from xplain_cli.core.arrays import FloatArray
from xplain_cli.core.labels import label_words
from xplain_cli.core.options import Options
from xplain_cli.core.records import Ranking, Records, as_text
from xplain_cli.core.setting import Setting
from xplain_cli.core.text import count, number, shorten

DEFAULT_TOP = 15
_LONGEST_NUMBER = 10  # characters; a shorter one is shown as it is
# Okabe and Ito's palette for colour-blind readers, without its yellow.
LEVEL_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")


@dataclass(frozen=True)
class Digits:
    """One number of decimals for a whole table, so that its figures line up and compare."""

    spec: str  # for `format`, such as ",.3f"

    @classmethod
    def fitting(cls, sizes: Iterable[float]) -> "Digits":
        """Decimals that give the largest size three significant digits, or four from 1 up."""
        largest = max(map(abs, sizes), default=0.0) or 0.1
        if not 1e-5 <= largest < 1e11:
            return cls(".2e")
        significant = 3 if largest < 1 else 4
        decimals = significant - 1 - math.floor(math.log10(largest))
        return cls(f",.{max(0, decimals)}f")

    def plain(self, value: float) -> str:
        text = format(value, ".4e" if abs(value) >= 1e13 else self.spec)
        return text if text.strip("-0.") else text.lstrip("-")  # What rounds to 0 has no sign.

    def signed(self, value: float) -> str:
        """The value with a + or a -. Exactly 0 is "0", and what only rounds to 0 has no sign."""
        if not value:
            return "0"
        text = format(value, f"+{self.spec}")
        return text if text.strip("+-0.") else text[1:]

    def margins(self, sizes: Iterable[float]) -> list[str]:
        """A column of ±, which is empty where there is no error at all."""
        sizes = list(sizes)
        return [f"±{self.plain(size)}" if any(sizes) else "" for size in sizes]


def cell(value: Any) -> str:
    """A value as it is shown to people. A long float is rounded, and a group's dict is listed."""
    if value is None:
        return "(blank)"
    if isinstance(value, dict):
        return ", ".join(f"{name}: {cell(member)}" for name, member in value.items())
    is_long = isinstance(value, float) and len(repr(value)) > _LONGEST_NUMBER
    return number(value) if is_long else str(as_text(value))


def capitalised(words: str) -> str:
    return words[:1].upper() + words[1:]


def titled(title: str, class_: str | None) -> str:
    """The title with its class, since the other class would have every sign reversed."""
    return title if class_ is None else f"{title} · {label_words(class_)}"


def row_title(row: int, id: str | None, class_: str | None) -> str:
    return titled(f"Row {row}" if id is None else f"Row {row}: {shorten(id, 60)}", class_)


def record_title(record: Records) -> str:
    row = record.row[0]
    id = record.id[0]
    label = str(record.index[0])
    if id is None and label != str(row):  # A DataFrame's rows are known by their labels.
        return titled(f"Index {shorten(label, 60)}", record.class_[0])
    return row_title(row, id, record.class_[0])


def rows_title(rows: int, rows_in_file: int) -> str:
    if rows == rows_in_file:
        return f"all {count(rows, 'row')}"
    return f"a random {rows:,} of {count(rows_in_file, 'row')}"


def margins(ranking: Ranking, options: Options) -> FloatArray:
    """The ± of the first record's lines, from sampling and from the background together."""
    return np.asarray(options.z * np.hypot(ranking.std_error[0], ranking.background_error[0]))


def method_words(methods: Sequence[str], nothing_left_out: bool) -> str:
    """Name the methods, as in "exact (tree), sampled".

    A method is called exact only if no row was left out, of the background or of a mean.
    """
    exact = [method for method in methods if method != "sample"]
    words = [f"exact ({name})" if nothing_left_out else f"{name} method" for name in exact]
    if "sample" in methods:
        words.append("sampled")
    return ", ".join(words)


def background_words(rows: int, of: int) -> str:
    return count(rows, "row") if rows == of else f"{rows:,} of {count(of, 'row')}"


def weight_words(column: str | None) -> str:
    return f", weighted by {shorten(column, 30)}" if column else ""


def caption(setting: Setting, method: str = "", confidence: float | None = None) -> str:
    """One line for the class, scale, method and background. `confidence` is for any ± shown."""
    class_ = "" if setting.class_ is None else label_words(setting.class_)
    rows = background_words(setting.background_rows, setting.background_of)
    background = f"uniform from {rows}" if setting.reference == "uniform" else f"background {rows}"
    background += weight_words(setting.weighted_by)
    if setting.empty_text:
        background += f", with {shorten(setting.empty_text, 30)} empty"
    scale = "raw score" if setting.scale == "raw" else setting.scale
    if setting.lacks_offset:
        scale += ", no offset added"
    interval = "" if confidence is None else f"± at {100 * confidence:g}%"
    method = ", ".join(filter(None, (method, interval)))
    return " · ".join(filter(None, (class_, scale, method, background)))


def record_caption(record: Records, options: Options) -> str:
    setting = Setting.of(record)
    has_errors = record.method[0] == "sample" or record.background_errors.any()
    method = method_words(list(record.method), setting.is_whole)
    return caption(setting, method, options.confidence if has_errors else None)


class OverRows(Protocol):
    """A result that may rest on a sample of a file's rows."""

    @property
    def setting(self) -> Setting: ...
    @property
    def rows(self) -> int: ...
    @property
    def rows_in_file(self) -> int: ...
    @property
    def methods(self) -> list[str]: ...


def file_caption(result: OverRows, options: Options, has_errors: bool) -> str:
    """The `caption` of a result over a file's rows."""
    complete = result.setting.is_whole and result.rows == result.rows_in_file
    exact = complete and "sample" not in result.methods
    confidence = options.confidence if has_errors else None
    return caption(result.setting, method_words(result.methods, exact), confidence)


class OnScale(Protocol):
    """A result that says which class its figures are for, and on which scale."""

    @property
    def class_(self) -> str | None: ...
    @property
    def scale(self) -> str: ...


def axis_label(result: OnScale) -> str:
    """What the figures measure, such as "probability of class 1"."""
    score = {"raw": "raw score", "value": "prediction"}.get(result.scale, result.scale)
    return score if result.class_ is None else f"{score} of {label_words(result.class_)}"
