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
from xplain_cli.schema.observation import Observed, Place, observe
from xplain_cli.schema.probing import Probe
from xplain_cli.schema.reader import Reader
from xplain_cli.schema.zeros import fits_better_turned, takes_absent_for_blank
from xplain_cli.text import names, number, option, quote

_ROWS_FOR_SHAPE = 20  # With fewer, a column has no distribution to match.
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
        # Drift that an earlier part has let pass may look like anything once it is transformed.
        later = [each for each in columns if each.remembered.source in vouched]
        first = [each for each in columns if each not in later]
        if place.by_position and (doubt := _order(columns, len(rows), table)):
            yield doubt
            return
        codes = {each: code for each in first if (code := _code_for_blanks(each)) is not None}
        yield from _coded_blanks(codes, model, reader, rows)
        first = [each for each in first if each not in codes]
        off = _scaled_for_training(first) or _scaled_already(columns) or _in_other_units(first)
        if off := off or _changed_by_steps(later, vouched):
            yield _scale(off, table, after_steps=place.steps > 0)
        elif not model.steps and takes_absent_for_blank(model) and _seems_sparse(columns):
            text = (
                "This XGBoost model seems to have been trained on a sparse matrix, where zeros "
                f"count as missing, but {table} gives them as numbers. If so, add "
                f"{option('missing', 0)}."
            )
            yield Doubt("sparse", text, [{"missing": [*reader.source.missing, "0"]}])
        vouched |= {e.remembered.source: e.misfit for e in first if e.remembered.source != MIXED}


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


def _scaled_for_training(columns: Sequence[Observed]) -> list[Observed]:
    """The columns that are raw, where the model remembers scaled ones."""
    scaled = [each for each in columns if looks_scaled(each.memory)]
    if standard := [each for each in scaled if each.memory.low < -0.05]:
        # About half of a standardised column lies a little below zero, and no raw one does.
        values = np.concatenate([each.values for each in standard])
        if np.mean((values < 0) & (values > -4) & (values != values.round())) > 0.05:
            return []
        return [each for each in scaled if _is_raw(each, len(standard))]
    far = [each for each in scaled if np.median(np.abs(each.values)) > 2.5]
    others = sum(each.memory.is_detailed for each in columns if each not in scaled)
    return (
        far
        if len(scaled) > others or len(far) > 1 or max(map(_median, far), default=0) > 20
        else []
    )


def _median(each: Observed) -> float:
    return float(np.median(np.abs(each.values)))


def _is_raw(each: Observed, standardised: int) -> bool:
    """Of a column that was standardised, in a table that has no small negative values."""
    values = each.values
    if _median(each) > max(6, each.memory.reach):
        return True
    if standardised < 2 or each.misfit < 0.2 or values[0] == values[-1]:
        return False
    return _are_whole(values) or (len(values) >= _ROWS_FOR_SHAPE and not 0.4 < values.std() < 2.5)


def _scaled_already(columns: Sequence[Observed]) -> list[Observed]:
    """The columns that are scaled, where the model remembers raw ones."""
    raw = [each for each in columns if each.memory.is_detailed and not looks_scaled(each.memory)]
    large = [each for each in raw if abs(each.memory.centre) > 5]
    small = [
        each
        for each in large
        if _median(each) < min(2, abs(each.memory.centre) / 6) and not _are_whole(each.values)
    ]
    # One column may be a segment, such as the infants among the passengers.
    if len(small) > len(large) / 2 and (len(small) > 1 or small[0].values[0] < 0):
        return small
    are_standard = (is_standardised(each.values) and each.misfit > 0.2 for each in raw)
    return raw if len(raw) > 1 and all(are_standard) else []


def is_standardised(values: Array) -> bool:
    slack = 0.1 + 3 / np.sqrt(len(values))
    return bool(abs(values.mean()) < slack and abs(values.std() - 1) < slack < 0.8)


def _in_other_units(columns: Sequence[Observed]) -> list[Observed]:
    detailed = [each for each in columns if each.memory.is_detailed and each.misfit > 0.1]
    return [each for each in detailed if _is_out_of_reach(each) or _fits_when_converted(each)]


def _is_out_of_reach(each: Observed) -> bool:
    """Further off than the end of any tail. A tree's thresholds stop well short of that end."""
    memory, values = each.memory, each.values
    if len(values) < 3 or np.mean(values == 0) > 0.5:
        return False
    factor = 60 if memory.origin == "split thresholds" else 25
    if _size(values) > factor * memory.reach:
        return True
    is_compact = memory.low * memory.high > 0 and abs(memory.centre) < 5 * abs(memory.low)
    nearest = min(abs(memory.low), abs(memory.high))
    return is_compact and not _are_whole(values) and np.abs(values).max() < nearest / 8


def _fits_when_converted(each: Observed) -> bool:
    """Whether the column has the training column's distribution, in another unit or as a log."""
    memory, values = each.memory, each.values
    if len(values) < _ROWS_FOR_SHAPE or each.misfit < 0.25 or len(np.unique(values)) < 5:
        return False
    # Cuts on one side of the distribution would fit anything that lies beyond them.
    is_bracketed = not isinstance(memory, Shares) or (
        memory.shares.min(initial=1) < 0.4 and memory.shares.max(initial=0) > 0.6
    )
    ratio = _size(values) / (abs(memory.centre) or np.inf)
    if (
        not is_bracketed
        or 1 / 5 < ratio < 5
        or (memory.low < _size(values) < memory.high and ratio > 1)
    ):
        return False
    rivals = [values * factor for factor in (*_UNITS, *1 / _UNITS)]
    rivals += [np.log1p(values)] if values[0] >= 0 else []
    rivals += [np.expm1(values)] if values[-1] < 30 else []
    return min(memory.misfit(rival, each.blanks) for rival in rivals) < min(0.12, each.misfit / 3)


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


def _order(columns: Sequence[Observed], rows: int, table: str) -> Doubt | None:
    """A doubt, if the columns fit far better in other places."""
    if sum(each.misfit > 0.2 for each in columns) < 2 or len(columns) > _MOST_REORDERED:
        return None
    from scipy.optimize import linear_sum_assignment

    costs = np.array([[to.memory.misfit(e.values, e.blanks) for to in columns] for e in columns])
    # A column moves only for a clear gain.
    places = linear_sum_assignment(costs - 0.1 * np.eye(len(columns)))[1]
    now, then = np.diag(costs), costs[np.arange(len(columns)), places]
    clear = [
        index
        for index in np.argsort(then - now).tolist()
        if then[index] < noise(rows) < now[index] - 0.05
        if _is_elsewhere(columns[index], columns[places[index]].memory)
    ]
    if len(clear) < 2 or then.mean() > noise(rows):
        return None
    moved, taken = columns[clear[0]], columns[places[clear[0]]]
    return Doubt(
        "column-order",
        f"The model stored no column names, and the columns of {table} fit it far better in "
        f"another order: {quote(moved.label)} fits the input that is given {quote(taken.label)}. "
        "Put them in training's order, or list their names in that order in a text file, one on a "
        f"line, and give it to {option('prepare')}.",
    )


def _is_elsewhere(each: Observed, other: Memory) -> bool:
    """Whether a column is of another size than its own place had, and of the `other`'s size."""
    memory, middle = each.memory, float(np.median(each.values))
    margin, its = (memory.high - memory.low) / 2, (other.high - other.low) / 2
    beyond = not memory.low - margin <= middle <= memory.high + margin
    is_sliver = np.abs(each.values).max() < abs(memory.centre) / 5
    within = other.low - its - 1 <= middle <= other.high + its + 1
    return (beyond or is_sliver) and within and (memory.is_detailed or other.is_detailed)


def _code_for_blanks(each: Observed) -> float | None:
    """A whole number that repeats at one end of the values, far from them and from training's."""
    memory, values = each.memory, each.values
    width, is_trees = memory.high - memory.low, memory.origin == "split thresholds"
    for code in values[[0, -1]].tolist():
        rest = values[values != code]
        times, is_nines = len(values) - len(rest), re.fullmatch("-99+", f"{code:.0f}")
        if times < (1 if is_nines else 2) or len(rest) < 3 or code % 1 or -9 < code < 99:
            continue
        spread, outside = rest[-1] - rest[0], max(memory.low - code, code - memory.high)
        if code < 0 <= rest[0]:
            is_far = -code > spread / 10 and outside > width / 10
        else:  # A column of mostly zeros, such as capital gains, often has a real ceiling.
            apart = max(rest[0] - code, code - rest[-1])
            is_far = apart > 3 * spread and outside > 4 * width and np.median(rest) > rest[0]
        # Trees need no threshold near a code that they were trained with, but its share shows.
        expects_blanks = memory.knew_blanks and not each.blanks
        is_new = memory.misfit(rest) < each.misfit - 0.02 and len(rest) >= _ROWS_FOR_SHAPE
        if is_far and (not is_trees or expects_blanks or is_new):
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
