"""A number such as -9999 that stands for a blank, where training had no such code.

A whole number that repeats far from a column's other values is a code. That alone is no fault,
since many models are trained with one. So the model's memory must also show that training did not
have it. The limits were chosen on the tuning set of `scripts/benchmarks/bench_doubts.py`.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import FloatArray
from xplain_cli.core.feedback import Doubt
from xplain_cli.core.text import names, number, option
from xplain_cli.models.lineage import MIXED
from xplain_cli.models.memory import MeanAndDeviation, Shares
from xplain_cli.models.model import Model
from xplain_cli.schema.doubts.observation import Observed
from xplain_cli.schema.probing import Probe
from xplain_cli.schema.reader import Reader

# The shares at so many thresholds say something together, even if all lie deep in the trees.
_CUTS_FOR_SHARES = 12
# Trees that have so many thresholds on a column spend one on a code that many rows had.
# The most that were seen without one are 28.
_CUTS_TO_SHOW_CODE = 40
# A code in fewer rows may be too rare for a split of its own.
_COMMON_SHARE = 0.1
# With fewer other values, the shares with a code and without it cannot be told apart.
_ROWS_FOR_SHARES = 50
# LightGBM's threshold at zero is 1e-35.
_NEAR_ZERO = 1e-30


@dataclass(frozen=True, eq=False)
class _Suspect:
    """A column's least or greatest value, which may be a code."""

    column: Observed
    code: float
    rest: FloatArray  # the column's other values, sorted

    @property
    def count(self) -> int:
        return len(self.column.values) - len(self.rest)

    @property
    def is_negative_nines(self) -> bool:
        """Whether it is -99, -999 or the like, which is seldom a real value."""
        return bool(re.fullmatch("-99+", f"{self.code:.0f}"))

    @property
    def is_alone_below(self) -> bool:
        """Whether it is the only negative value, or nines that repeat well below any other."""
        if self.code < 0 <= self.rest[0]:
            return True
        return bool(self.is_negative_nines and self.count > 1 and self.code < 2 * self.rest[0])

    @property
    def past_training(self) -> float:
        """How far it lies outside the remembered range. Inside, this is negative."""
        memory = self.column.memory
        return max(memory.low - self.code, self.code - memory.high)


def code_for_blanks(column: Observed) -> float | None:
    """The number, if any, that stands for blanks in this column and did not in training."""
    for code in column.values[[0, -1]].tolist():
        suspect = _Suspect(column, code, column.values[column.values != code])
        if not _looks_like_code(suspect) or _has_split_of_its_own(suspect):
            continue
        if _is_out_of_range(suspect) or _fits_better_without(suspect) or _lacks_a_split(suspect):
            return float(code)
    return None


def _looks_like_code(suspect: _Suspect) -> bool:
    """Whether it is a whole number that repeats, far from the column's other values."""
    code = suspect.code
    rest = suspect.rest
    if len(rest) < 3 or code % 1 or -9 < code < 99:
        return False
    if suspect.count < 2 and not suspect.is_negative_nines:
        return False
    spread = rest[-1] - rest[0]
    if suspect.is_alone_below:
        return bool(suspect.is_negative_nines or -code > spread / 10)
    # A column of mostly zeros, such as capital gains, often has a real ceiling.
    if np.median(rest) == rest[0] and not suspect.is_negative_nines:
        return False
    # A real maximum may repeat too, so any number but nines must stand further off.
    spreads = 3 if re.fullmatch("-?9+", f"{code:.0f}") else 10
    return bool(max(rest[0] - code, code - rest[-1]) > spreads * spread)


def _has_split_of_its_own(suspect: _Suspect) -> bool:
    """Whether a threshold lies about half way to the code, which shows that training had it."""
    memory = suspect.column.memory
    if not isinstance(memory, Shares) or not memory.from_splits:
        return False
    nearest = suspect.rest[0] if suspect.code < suspect.rest[0] else suspect.rest[-1]
    part_of_gap = (memory.distinct - nearest) / (suspect.code - nearest)
    return bool(np.any(np.abs(part_of_gap - 0.5) < 0.1))


def _is_out_of_range(suspect: _Suspect) -> bool:
    """Whether the code lies outside a remembered range that would have taken it in."""
    column = suspect.column
    memory = column.memory
    # Thresholds and quartiles need not show a code that training had. But where training had
    # blanks and the table has none, the code has taken their place.
    may_hide_code = memory.from_splits or (isinstance(memory, MeanAndDeviation) and memory.robust)
    if may_hide_code and (column.blanks or not memory.knew_blanks):
        return False
    # A rare code lies many deviations from the mean, even where training had it too.
    is_inflated = isinstance(memory, MeanAndDeviation) and memory.deviation > 3 * suspect.rest.std()
    if is_inflated and memory.misfit(suspect.rest) >= column.misfit:
        return False
    width = memory.high - memory.low
    if not suspect.is_alone_below:
        return suspect.past_training > 4 * width
    return suspect.past_training > (width / 10 if isinstance(memory, MeanAndDeviation) else 0)


def _fits_better_without(suspect: _Suspect) -> bool:
    """Whether the column is more like training's without the code, by more than chance."""
    column = suspect.column
    memory = column.memory
    has_enough_others = len(suspect.rest) >= max(_ROWS_FOR_SHARES, suspect.count + 1)
    if not suspect.is_negative_nines or not has_enough_others:
        return False
    if suspect.past_training <= 0 and not isinstance(memory, MeanAndDeviation):
        return False
    has_many_cuts = isinstance(memory, Shares) and len(memory.distinct) >= _CUTS_FOR_SHARES
    if not memory.is_reliable and not has_many_cuts:
        return False
    by_chance = max(0.02, 0.4 / np.sqrt(len(column.values)))  # about the sampling error of a share
    if isinstance(memory, Shares) and not has_many_cuts:
        # A share below the root is that of part of training's rows, and so is further off.
        by_chance /= np.sqrt(max(memory.weights.max(), 0.25))
    return bool(memory.misfit(suspect.rest) < column.misfit - by_chance)


def _lacks_a_split(suspect: _Suspect) -> bool:
    """Whether trees divide the column finely, and yet never set this common code apart."""
    memory = suspect.column.memory
    if not isinstance(memory, Shares) or len(memory.distinct) < _CUTS_TO_SHOW_CODE:
        return False
    is_common = suspect.count >= _COMMON_SHARE * len(suspect.column.values)
    if not (is_common and suspect.is_negative_nines and suspect.is_alone_below):
        return False
    # XGBoost sets a code apart at the least real value, which a sample need not share. The other
    # libraries do so at zero or below.
    highest_place = _NEAR_ZERO if memory.cuts_midway else np.quantile(suspect.rest, 0.05)
    return bool(memory.low > highest_place)


def code_doubts(
    codes: dict[Observed, float], model: Model, reader: Reader, rows: pd.DataFrame
) -> Iterator[Doubt]:
    """Yields a doubt for each code that a feature holds."""
    by_code = defaultdict(list)
    for column, code in codes.items():
        source = column.remembered.source
        if source == MIXED or reader.columns[source].is_feature:
            by_code[code].append(column)
    for code, columns in by_code.items():
        fix: dict[str, object] = {"missing": [*reader.source.missing, number(code)]}
        advice = f"add {option('missing', number(code))}"
        coded = rows[rows.isin([code]).any(axis=1)]
        if len(coded) and Probe(model).scores(coded.mask(coded.isin([code]))) is None:
            fix["skip_invalid"] = True
            advice += f" {option('skip_invalid')}, since the model takes no blanks"
        yield Doubt(
            "blank-code",
            f"In {reader.source.name}, {number(code)} stands far apart from the other values of "
            f"{names((column.label for column in columns), 5)}, and from those of training. If "
            f"it is a code for a blank, {advice}.",
            [fix],
        )
