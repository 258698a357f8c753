"""Check a reading of a table against what the model remembers of its training table.

A poor fit alone is weak evidence, since people rightly explain drifted data and small segments. So
a doubt needs one of two things. Either a rival reading fits where this one does not: in another
unit, as logarithms, in another order, or with a code or the zeros as blanks. Or the values are of a
kind that no drift gives: orders of magnitude away, or raw where the training values were scaled.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from xplain_cli.arrays import Array
from xplain_cli.feedback import Doubt
from xplain_cli.models.lineage import MIXED
from xplain_cli.models.memory import Memory, Moments, Shares
from xplain_cli.models.model import Model
from xplain_cli.schema.observation import Observed, Place, observe, spare_values
from xplain_cli.schema.probing import Probe
from xplain_cli.schema.reader import Reader
from xplain_cli.schema.zeros import fits_better_turned, takes_absent_for_blank
from xplain_cli.text import names, number, option, quote

_ROWS_FOR_SHAPE = 20  # With fewer, a column has no distribution to match.
_MANY_ROWS = 100  # So many are seldom the very end of a tail.
_POOR = 0.3  # A column that lies wholly to one side has a misfit of about 0.5.
_UNITS = np.array([10, 12, 24, 30, 52, 60, 100, 365, 1e3, 3600, 1e4, 1e5, 1e6])
_MOST_REORDERED = 150
_STEP = option("prepare", "STEP")


def noise(rows: int) -> float:
    """The misfit that rows drawn from the training table stay below."""
    return float(0.1 + 0.5 / np.sqrt(rows))


def looks_scaled(memory: Memory) -> bool:
    """Whether training had this column standardised, or between 0 and 1."""
    if isinstance(memory, Moments):
        return abs(memory.mean) < 0.3 and 0.6 < memory.deviation < 1.5 and memory.is_detailed
    is_standard = memory.low < 0 and abs(memory.centre) < 2 and memory.reach < 60
    is_share = memory.low >= -1e-6 and memory.high <= 1 + 1e-6
    return (is_standard or is_share) and memory.has_fractions


def doubts_about(
    model: Model, places: Sequence[Place], reader: Reader, rows: pd.DataFrame
) -> Iterator[Doubt]:
    """For a sample of a table's valid rows."""
    table, vouched = reader.source.name, dict[int, float]()
    for place in places:
        columns = observe(model, place, reader, rows)
        if place.by_position and (moved := misplaced(columns, spare_values(model, place, rows))):
            yield _order(moved, table)
            return
        # Drift that an earlier part has let pass may look like anything once it is transformed.
        later = [each for each in columns if each.remembered.source in vouched]
        first = [each for each in columns if each not in later]
        codes = {each: code for each in first if (code := code_for_blanks(each)) is not None}
        yield from _coded_blanks(codes, model, reader, rows)
        first = [each for each in first if each not in codes]
        if off := off_scale(first) or _scaled_already(later) or _changed_by_steps(later, vouched):
            yield _scale(off, table, after_steps=place.steps > 0)
        elif not model.steps and takes_absent_for_blank(model) and _seems_sparse(columns):
            text = (
                "This XGBoost model seems to have been trained on a sparse matrix, where zeros "
                f"count as missing, but {table} gives them as numbers. If so, add "
                f"{option('missing', 0)}."
            )
            yield Doubt("sparse", text, [{"missing": [*reader.source.missing, "0"]}])
        vouched |= {e.remembered.source: e.misfit for e in first if e.remembered.source != MIXED}


def off_scale(columns: Sequence[Observed]) -> list[Observed]:
    return _scaled_for_training(columns) or _scaled_already(columns) or _in_other_units(columns)


def _seems_sparse(columns: Sequence[Observed]) -> bool:
    return fits_better_turned(columns, to_blanks=True)


def _scale(columns: Sequence[Observed], table: str, after_steps: bool) -> Doubt:
    worst = max(columns, key=lambda each: each.misfit)
    memory, labels = worst.memory, dict.fromkeys(each.label for each in columns)
    example = (
        f"{quote(worst.label)} runs from {_span(*worst.values[[0, -1]])}, and {memory.origin} "
        f"from {_span(memory.low, memory.high)}"
    )
    return Doubt(
        "scale",
        f"The values of {names(labels, 8)} in {table} are{', after the steps,' * after_steps} far "
        f"from those that the model was trained on: {example}. Check their units, and give each "
        f"step of training once, with {_STEP} or {option('derive', 'COL=FORMULA')}.",
    )


def _span(low: float, high: float) -> str:
    return f"{number(float(f'{low:.4g}'))} to {number(float(f'{high:.4g}'))}"


def _size(values: Array) -> float:
    """The typical size of those that are not zero, which no unit changes."""
    sizes = np.abs(values[values != 0])
    return float(np.median(sizes)) if len(sizes) else 0.0


def _are_whole(values: Array) -> bool:
    return bool((values == values.round()).all())


def _median(each: Observed) -> float:
    return float(np.median(np.abs(each.values)))


def _scaled_for_training(columns: Sequence[Observed]) -> list[Observed]:
    """The columns that are raw, where the model remembers scaled ones."""
    scaled = [each for each in columns if looks_scaled(each.memory)]
    if standard := [each for each in scaled if each.memory.low < -0.05]:
        # About half of a standardised column lies a little below zero, and no raw one does.
        values = np.concatenate([each.values for each in standard])
        if np.mean((values < 0) & (values > -4) & (values != values.round())) > 0.05:
            return []
    raw = [each for each in scaled if _is_raw(each, bool(standard))]
    # One column between 0 and 1 among unscaled ones is a ratio, which may have a long tail.
    others = sum(each.memory.is_detailed for each in columns if each not in scaled)
    is_clear = standard or len(scaled) > others or len(raw) > 1
    return raw if is_clear or any(_median(each) > 20 for each in raw) else []


def _is_raw(each: Observed, is_standard: bool) -> bool:
    """Scaling leaves few whole numbers, and no large ones."""
    values, memory = each.values, each.memory
    if _are_whole(values):
        return bool(values[-1] > max(1, memory.high) and each.misfit > 0.15)
    if not is_standard:
        return _median(each) > 2.5
    return _median(each) > max(8, 2 * memory.reach) and _median(each) > 20 * (memory.low > 0)


def _scaled_already(columns: Sequence[Observed]) -> list[Observed]:
    """The columns that are scaled, where the model remembers large or whole numbers."""
    raw = [each for each in columns if each.memory.reach > 5 or not each.memory.has_fractions]
    standard = [each for each in columns if looks_scaled(each.memory) and each.memory.low < 0]
    raw = [each for each in raw if each not in standard and each.memory.reach > 1e-9]
    off = [each for each in raw if each.misfit > 0.1]
    small = [each for each in off if _median(each) < 2.5 and not _are_whole(each.values)]
    if not small or len(small) < 0.7 * len(off) or len(standard) > len(small) / 3:
        return []
    large = [each for each in small if abs(each.memory.centre) > max(5, 6 * _median(each))]
    pooled = np.concatenate([each.values for each in small])
    is_standard = abs(pooled.mean()) < 0.1 + 2 / np.sqrt(len(pooled)) and 0.7 < pooled.std() < 1.4
    is_share = pooled.min() >= 0 and pooled.max() <= 1 and all(e.memory.high > 1 for e in small)
    # One column may be a segment, such as the infants among the passengers.
    is_clear = len(large) > 1 or any(each.values[0] < 0 for each in large)
    are_several = len(small) > 1 and len(pooled) >= 15
    return small if is_clear or (are_several and (is_standard or is_share)) else []


def is_standardised(values: Array) -> bool:
    slack = 0.1 + 3 / np.sqrt(len(values))
    return bool(abs(values.mean()) < slack and abs(values.std() - 1) < slack < 0.8)


def _in_other_units(columns: Sequence[Observed]) -> list[Observed]:
    converted = [each for each in columns if _fits_when_converted(each)]
    # A rival must make the whole table fit. In a segment, related columns are off as well.
    rest = [e for e in columns if e not in converted and e.memory.is_reliable]
    is_whole_table = min((len(each.values) for each in converted), default=0) >= _MANY_ROWS
    if not is_whole_table and (converted[1:] or any(each.misfit > _POOR for each in rest)):
        converted = []
    return [each for each in columns if each in converted or _is_out_of_reach(each)]


def _is_out_of_reach(each: Observed) -> bool:
    """Further off than the end of any tail. A tree's thresholds stop well short of that end."""
    memory, values = each.memory, each.values[each.values != 0]
    if len(values) < 2 or not (memory.is_detailed or memory.low > 2):
        return False
    factor = 25 if not memory.from_splits else 60 if memory.is_detailed else 200
    # A long tail starts near zero, so a column that stays well clear of zero has none.
    is_compact = memory.low * memory.high > 0 and memory.reach < 5 * abs(memory.low)
    if isinstance(memory, Shares):
        is_compact &= bool((memory.shares[memory.weights > 0.05] < 0.5).any())
    is_compact &= not looks_scaled(memory) and memory.reach > 2 * memory.from_splits
    if _size(values) > (factor / 5 if is_compact else factor) * memory.reach:
        return True
    largest, nearest = np.abs(values).max(), min(abs(memory.low), abs(memory.high))
    # Whole numbers in a smaller unit are no longer whole, unlike those at the low end of a tail.
    if _are_whole(values) or looks_scaled(memory) or values[0] < 0 < memory.low:
        return False
    is_small = not memory.has_fractions and largest < abs(memory.centre) / 20
    return bool(is_small or (is_compact and largest < nearest / 8))


def _fits_when_converted(each: Observed) -> bool:
    """Whether the column has the training column's distribution, in another unit or as a log."""
    memory, values = each.memory, each.values
    if len(values) < _ROWS_FOR_SHAPE or len(np.unique(values)) < 5 or not memory.is_detailed:
        return False
    if np.mean(values == np.median(values)) > 0.5 and each.misfit < 0.3 * (not _is_cut(memory)):
        return False
    # With the ordinary rows among them, those that are not zero are no tail either.
    if np.mean(values == 0) > 0.5:
        ratio = _size(values) / memory.reach
        return ratio > 5 or (ratio < 1 / 200 and not _are_whole(values))
    ratio = _size(values) / (abs(memory.centre) or np.inf)
    is_shifted_zero = np.mean(values == values[0]) > 0.5
    if 1 / 6 < ratio < 6 or is_shifted_zero or (looks_scaled(memory) and memory.low < 0):
        return False
    rivals = [values * factor for factor in (*_UNITS, *1 / _UNITS)]
    rivals += [np.log1p(values)] if values[0] >= 0 else []
    rivals += [np.expm1(values)] if values[-1] < 30 else []
    is_many = len(values) >= _MANY_ROWS
    limit = min(each.misfit / 2, 0.15 if is_many else 0.06) if memory.is_reliable else 0
    if is_many and _is_cut(memory) and not _spans(values, memory) and not looks_scaled(memory):
        inside = np.mean((values >= memory.low) & (values <= memory.high))
        limit = np.inf if inside < 0.02 else limit
    return any(_spans(r, memory) and memory.misfit(r, each.blanks) < limit for r in rivals)


def _is_cut(memory: Memory) -> bool:
    return isinstance(memory, Shares)


def _spans(values: Array, memory: Memory) -> bool:
    """Whether the values reach both ends of most of the cuts. A shifted column reaches only one."""
    if not isinstance(memory, Shares):
        return True
    low, high = np.quantile(memory.distinct, [0.05, 0.9])
    return bool(values[0] <= low + abs(low) / 10 and values[-1] >= high)


def _changed_by_steps(later: Sequence[Observed], vouched: dict[int, float]) -> list[Observed]:
    """The columns that fit the steps, whose output does not fit what follows them."""
    sound = [
        each
        for each in later
        if len(each.values) >= _ROWS_FOR_SHAPE and vouched[each.remembered.source] < 0.08
        if each.memory.is_detailed
    ]
    off = [each for each in sound if each.misfit > _POOR]
    return off if len(off) > len(sound) / 2 else []


def misplaced(columns: Sequence[Observed], spare: Sequence[Array]) -> list[Observed]:
    """The inputs that other columns fit far better. Nothing is remembered of the `spare` ones."""
    if not any(each.misfit > 0.15 for each in columns) or len(columns) > _MOST_REORDERED:
        return []
    from scipy.optimize import linear_sum_assignment

    offered = [each.values for each in columns] + list(spare)[:_MOST_REORDERED]
    costs = np.array([[each.memory.misfit(values) for values in offered] for each in columns])
    costs += [[_is_elsewhere(values, each.memory) for values in offered] for each in columns]
    # A column moves only for a clear gain.
    chosen = linear_sum_assignment(costs - 0.05 * np.eye(*costs.shape))[1]
    now, then = np.diag(costs), costs[np.arange(len(columns)), chosen]
    limit = noise(max(map(len, offered)))
    mended = np.flatnonzero((now > 1) & (then < limit + 0.1))
    if len(mended) > 1 and then.mean() < limit:
        return [columns[index] for index in mended]
    # Among columns of one size, only the shares can tell, and scaled columns are too much alike.
    sound = np.array([e.memory.is_reliable and not looks_scaled(e.memory) for e in columns])
    gains = np.flatnonzero(sound & (now - then > limit) & (then < limit))
    if len(gains) < max(2, len(columns) / 6) or sound.mean() < 0.4 or limit > 0.19:
        return []
    is_clear = then[sound].mean() < min(0.08, now[sound].mean() / (3 if len(gains) > 3 else 5))
    return [columns[index] for index in gains] if is_clear else []


def _is_elsewhere(values: Array, memory: Memory) -> bool:
    """Whether a column is of another order of magnitude than the one that is remembered."""
    if looks_scaled(memory) or not values.any():
        return False
    if abs(memory.centre) > 5 and np.abs(values).max() < abs(memory.centre) / 8:
        is_raw = memory.is_detailed and _are_whole(values) and len(np.unique(values)) < 8
        return bool(is_raw or (memory.low > 0 and values[0] >= 0))
    return abs(float(np.median(values))) > (5 if memory.is_detailed else 12) * max(memory.reach, 1)


def _order(moved: Sequence[Observed], table: str) -> Doubt:
    return Doubt(
        "column-order",
        f"The model stored no column names, and the columns of {table} fit it far better in "
        f"another order: other columns fit where {names((each.label for each in moved), 5)} "
        "stand. Put them in training's order, or list their names in that order in a text file, "
        f"one on a line, and give it to {option('prepare')}.",
    )


def code_for_blanks(each: Observed) -> float | None:
    """A whole number that repeats at one end of the values, far from them and from training's."""
    memory, values = each.memory, each.values
    width = memory.high - memory.low
    for code in values[[0, -1]].tolist():
        rest = values[values != code]
        times, is_nines = len(values) - len(rest), bool(re.fullmatch("-99+", f"{code:.0f}"))
        if times < (1 if is_nines else 2) or len(rest) < 3 or code % 1 or -9 < code < 99:
            continue
        spread, outside = rest[-1] - rest[0], max(memory.low - code, code - memory.high)
        if code < 0 <= rest[0]:
            is_apart = is_nines or -code > spread / 10
            is_unseen = outside > (width / 10 if isinstance(memory, Moments) else 0)
        else:  # A column of mostly zeros, such as capital gains, often has a real ceiling.
            apart = max(rest[0] - code, code - rest[-1])
            is_apart = apart > 3 * spread and (is_nines or np.median(rest) > rest[0])
            is_unseen = outside > 4 * width
        # Thresholds and quartiles need not show a code that training had, but its share does.
        may_hide_it = memory.from_splits or getattr(memory, "robust", False)
        is_unseen &= not may_hide_it or (memory.knew_blanks and not each.blanks)
        fits_without = (
            len(rest) >= 50 and memory.misfit(rest) < each.misfit - 0.02 and times < len(rest)
        )
        is_new = fits_without and (outside > 0 or isinstance(memory, Moments)) and is_nines
        if is_apart and (is_unseen or is_new):
            return float(code)
    return None


def _coded_blanks(
    codes: dict[Observed, float], model: Model, reader: Reader, rows: pd.DataFrame
) -> Iterator[Doubt]:
    by_code = defaultdict(list)
    for each, code in codes.items():
        by_code[code].append(each)
    for code, columns in by_code.items():
        fix: dict[str, object] = {"missing": [*reader.source.missing, number(code)]}
        advice = f"add {option('missing', number(code))}"
        coded = rows[(is_code := rows.isin([code])).any(axis=1)]
        if len(coded) and Probe(model).scores(coded.mask(is_code.loc[coded.index])) is None:
            fix["skip_invalid"] = True
            advice += f" {option('skip_invalid')}, since the model takes no blanks"
        yield Doubt(
            "blank-code",
            f"In {reader.source.name}, {number(code)} stands far apart from the other values of "
            f"{names((each.label for each in columns), 5)}, and from those of training. If it is "
            f"a code for a blank, {advice}.",
            [fix],
        )
