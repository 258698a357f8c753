"""The labels of XGBoost's category columns, which each version stores differently.

Before 3.1 it stores none. From 3.1 it joins them into one UTF-8 string, with offsets. Up to 3.3
it counts those offsets in characters but keeps only that many bytes, so every accent costs the end
of the string a byte. What the model lacks is taken from the table.
"""

import codecs
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import xgboost

from xplain_cli.core.errors import XplainError
from xplain_cli.core.feedback import notice
from xplain_cli.core.text import names, option, quote

_COUNTS_CHARACTERS = tuple(map(int, xgboost.__version__.split(".")[:2])) < (3, 4)
# The dtype of labels that are numbers, by the "type" in their JSON.
_TYPES = dict(enumerate(("f4", "f8", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"), start=7))
_PRIVATE_USE = 0xE000  # the first of Unicode's private characters, which no real label holds
_PRIVATE_USE_COUNT = 6400  # They end at U+F8FF.


@dataclass(frozen=True)
class Labels:
    """One column's labels, by code. Empty if the model stored none."""

    levels: tuple[Any, ...] = ()
    # For each of the last levels, which were cut short and are padded: the bytes that remain.
    remains: tuple[bytes, ...] = ()


def read_labels(entry: dict[str, Any]) -> Labels:
    """The labels in one column's entry in the model's JSON.

    Its "values" are the labels if they are numbers. Texts have their joined bytes there, and
    "offsets" for where each starts and the last ends.
    """
    if "offsets" not in entry:
        # It refuses a column whose categories have another type than in training.
        return Labels(tuple(np.array(entry.get("values", ()), _TYPES.get(entry.get("type", 0)))))
    data = np.array(entry["values"], np.int8).tobytes()
    spans = list(pairwise(entry["offsets"]))
    if not _COUNTS_CHARACTERS:
        try:
            return Labels(tuple(data[start:end].decode() for start, end in spans))
        except UnicodeDecodeError:  # An earlier version trained it.
            pass
    return _labels_by_characters(data, spans)


def _labels_by_characters(data: bytes, spans: list[tuple[int, int]]) -> Labels:
    """The labels whose `spans` count characters, though `data` may end before the last of them."""
    text, used = codecs.utf_8_decode(data, "strict", False)
    split_character = data[used:]  # the first bytes of a character that the cut fell within
    whole = [text[start:end] for start, end in spans if end <= len(text)]
    lost = spans[len(whole) :]
    remains = [
        text[start:].encode() + split_character if start <= len(text) else b"" for start, _ in lost
    ]
    # Padded to the right length, the labels still match the model's own record of them.
    padded = text + _whole_character(split_character)
    padded += "".join(chr(_PRIVATE_USE + place % _PRIVATE_USE_COUNT) for place in range(len(data)))
    return Labels((*whole, *(padded[start:end] for start, end in lost)), tuple(remains))


def _whole_character(start: bytes) -> str:
    """Some character whose UTF-8 form begins with these bytes."""
    endings = ((start + filler * 3).decode(errors="ignore") for filler in (b"\x80", b"\xa0"))
    return next(filter(None, endings), "")


def restore_labels(labels: Labels, seen: Sequence[Any], column: str) -> tuple[Any, ...]:
    """The labels, with each that was cut short replaced by the table's level that fits it.

    One of the levels `seen` fits if it has the label's length, and starts with what remains of it.
    A label that none fits keeps its padding. Raises an error if the choice is in doubt.
    """
    levels = list(labels.levels)
    first_cut = len(labels.levels) - len(labels.remains)
    remains = dict(enumerate(labels.remains, first_cut))
    whole = levels[:first_cut]
    were_sorted = whole == sorted(whole)
    spare = sorted(set(map(str, seen)) - set(whole))
    for code, start in remains.items():
        length = len(levels[code])
        fits = [level for level in spare if len(level) == length]
        if start:
            fits = [level for level in fits if level.encode().startswith(start)]
        if not fits:
            continue
        # the codes from this one on that need a label of this length
        rivals = [later for later in remains if later >= code and len(levels[later]) == length]
        is_only_choice = len(fits) == 1 and (bool(start) or len(rivals) == 1)
        # Of several, pandas would have sorted the labels. That settles it only if all are here.
        are_all_here = len(fits) <= len(rivals) if start else len(fits) == len(rivals)
        if not is_only_choice and not (were_sorted and are_all_here):
            raise XplainError(
                f"XGBoost before 3.4 cuts short the last labels of a column with accents, and in "
                f"column {quote(column)} the codes of {names(fits, 5)} are in doubt",
                f"give the training data as {option('background')}, or train with XGBoost 3.4",
            )
        levels[code] = fits[0]
        spare.remove(fits[0])

    wholly_lost = [levels[code] for code, start in remains.items() if not start]
    guessed = [level for level in wholly_lost if level not in labels.levels]
    if guessed:
        notice(
            f"XGBoost stored only the length of the last labels of column {quote(column)}. "
            f"They are taken to be {names(guessed, 5)}."
        )
    return tuple(levels)


def are_codes(seen: Sequence[Any], tested: Counter[int]) -> bool:
    """Whether the numbers `seen` in a column are themselves the codes that the splits test.

    That shows when the highest code is the highest number, and too high to be a place among them.
    """
    last = max(tested, default=-1)
    return last >= len(seen) and last == max(seen, default=0) and set(tested) <= {0, *seen}


def check_enough_levels(levels: Sequence[Any], tested: Counter[int], column: str) -> None:
    """Refuse a table that has fewer levels than the splits have codes."""
    needed = max(tested, default=-1) + 1
    if len(levels) < needed:
        raise XplainError(
            f"This XGBoost model stored no category labels, and column {quote(column)} holds only "
            f"{len(levels)} of the {needed} or more levels that it was trained on",
            f"give the training data as {option('background')}, or train with XGBoost 3.1 or later",
        )
