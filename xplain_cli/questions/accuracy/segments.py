"""Weak segments: one or two conditions under which the loss is well above the expected loss.

`calibration` says what is expected. Each row gives a log likelihood ratio between a few ways of
doing worse than that, such as outcomes that are partly noise, and doing as expected. The sum over a
group of rows is the evidence against it. By Markov's inequality, a sound group's evidence passes
log(1 / p) with a chance of at most p, however small the group or rare the outcome. So every single
condition and every pair is tried on all the rows, and p is divided by their number (Bonferroni).

A segment's rows are set aside before the next is sought. Its figures come from the file's own
cells, as `where` reads the conditions, so that asking for it again gives the same score.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import FloatArray, IndexArray, Mask
from xplain_cli.core.errors import XplainError
from xplain_cli.games.metrics import share_below
from xplain_cli.questions.accuracy.calibration import (
    Expected,
    ExpectedClasses,
    every_class,
    expected_of,
)
from xplain_cli.questions.accuracy.splits import FEWEST_ROWS, Splits, splits_of
from xplain_cli.questions.scoring import Scores
from xplain_cli.runtime.conditions import CellTest, Condition
from xplain_cli.schema.matching import match
from xplain_cli.schema.reader import Reader

_MOST_SEGMENTS = 5  # A reader acts on no more.
# A bound for each way of doing worse, over all the segments tried. Many of those nearly coincide,
# so a sound model gets a segment far less often: see docs/accuracy.md.
_SIGNIFICANCE = 0.05
# A weak segment's loss is a fifth above the expected one, so that it matters in a large table too,
_LEAST_RATIO = 1.2
# and two standard errors above it, so that it does not rest on a few rows.
_LEAST_ERRORS = 2.0
_ROUNDING = 1e-6  # A loss below this share of a constant's is no more than float32's rounding.
_MOST_SHARE = 0.5  # of the rows. A larger group is the rule, and no exception.
# How far a classifier's log odds are drawn towards those of a guess. At 1 they say nothing.
_NOISE_SHARES = (0.25, 0.5, 1.0)
# How many times larger a regressor's squared errors are.
_ERROR_RATIOS = (1.3, 2.0, 4.0)
# Rows times pairs of columns, in one search. This takes about a second.
_CELLS_FOR_PAIRS = 40_000_000
_MOST_PAIRED_COLUMNS = 100  # Each pair also has a cost of its own, however few the rows.
_CANDIDATES_CHECKED = 50  # of those with the most evidence, until one is large enough to matter


class Segment(NamedTuple):
    conditions: list[str]  # as `where` reads them; a row must meet them all
    rows: int
    score: float | None  # None for an AUC where all have one outcome
    expected_score: float


class WeakSegments(NamedTuple):
    segments: list[Segment]
    is_recalibrated: bool  # The expected scores allow for a miscalibration of the whole model.


class _Split(NamedTuple):
    """One of a column's conditions."""

    column: Splits
    place: int  # among that column's conditions

    @property
    def condition(self) -> str:
        return self.column.conditions[self.place]


class _Candidate(NamedTuple):
    evidence: float  # beyond what the number of segments tried calls for
    splits: list[_Split]


def weak_segments(table: pd.DataFrame, scores: Scores, reader: Reader) -> WeakSegments:
    """Find the weak segments.

    `table` has the columns to search, for all the scored rows or a sample. Its index is the rows'
    numbers.
    """
    table = table.sort_index()
    sample = scores.only(scores.numbers.searchsorted(table.index))
    is_exact = scores.loss <= _ROUNDING * scores.best_constant_loss
    if len(sample) < 2 * FEWEST_ROWS or not sample.can_rank or is_exact:
        return WeakSegments([], False)
    expected = expected_of(scores)
    # Each row is one observation, whatever its weight. Weights count in the scores alone.
    can_reuse_fit = len(sample) == len(scores) and not np.ptp(scores.weights)
    observed = replace(sample, weights=np.ones(len(sample)))
    evidence = _evidence_by_row(expected if can_reuse_fit else expected_of(observed))

    columns = [splits_of(str(name), cells, reader.decimal) for name, cells in table.items()]
    columns = [splits for splits in columns if splits.conditions]
    in_sample = np.isin(scores.numbers, sample.numbers)
    chosen = list(_search(columns, evidence, expected, in_sample))

    located = list(_rows_in_file(chosen, scores.numbers, reader))
    if located:  # Weak rows would otherwise pass for a fault of the whole model, and lower the bar.
        is_ordinary = ~np.any([rows for _, rows in located], axis=0)
        if is_ordinary.mean() >= 1 - _MOST_SHARE:
            expected = expected_of(scores, is_ordinary)
    segments = []
    for conditions, rows in located:
        if _is_clearly_worse(expected, rows):
            group = scores.only(rows)
            score = group.score if group.can_rank or not group.metric.is_auc else None
            expected_score = group.metric.score(expected.loss(rows))
            segments.append(Segment(conditions, len(group), score, expected_score))
    return WeakSegments(segments, expected.is_recalibrated)


def _evidence_by_row(expected: Expected) -> FloatArray:
    """(ways, rows): the log likelihood ratio of each way of doing worse than expected."""
    scores = expected.scores
    if isinstance(expected, ExpectedClasses):
        outcomes = every_class(scores.truth)
        base_rates = scores.mean_of(expected.probabilities)[:, None]
        ratios = []
        for guess in (base_rates, 1.0):  # A guess may know the classes' overall rates, or not.
            for share in _NOISE_SHARES:
                noisy = expected.probabilities ** (1 - share) * guess**share
                ratios.append(noisy / noisy.sum(axis=0) / expected.probabilities)
        return np.asarray((np.log(ratios) * outcomes).sum(axis=1))
    # Ranks are uniform whatever the errors' distribution, so a heavy tail misleads nothing. The
    # alternatives are Lehmann's (1953), which for an exponential tail multiply the errors.
    relative = scores.losses / np.maximum(expected.losses, np.finfo(float).tiny)
    share_above = np.empty(len(scores))
    for band in np.unique(expected.bands):
        rows = expected.bands == band
        share_above[rows] = share_below(-relative[rows], scores.weights[rows])
    powers = 1 / np.array(_ERROR_RATIOS)[:, None]
    return np.asarray(np.log(powers) + (powers - 1) * np.log(share_above))


def _search(
    columns: list[Splits], evidence: FloatArray, expected: Expected, in_sample: Mask
) -> Iterator[list[str]]:
    """Yield each weak segment's conditions, the strongest first.

    `in_sample` is a mask over all the scored rows, of those that are searched. The `columns` and
    the (ways, rows) `evidence` are for those rows alone.
    """
    if not columns:
        return
    is_left = np.ones(evidence.shape[1], bool)  # the rows that are in no segment yet
    for _ in range(_MOST_SEGMENTS):
        candidates = list(_candidates(columns, evidence, is_left))
        candidates.sort(key=lambda candidate: -candidate.evidence)
        for candidate in candidates[:_CANDIDATES_CHECKED]:
            inside = np.all([split.column.rows(split.place) for split in candidate.splits], axis=0)
            rows = in_sample.copy()
            rows[in_sample] = inside & is_left
            if inside.mean() <= _MOST_SHARE and _is_clearly_worse(expected, rows):
                yield [split.condition for split in candidate.splits]
                is_left &= ~inside
                break
        else:  # No candidate matters.
            return


def _candidates(columns: list[Splits], evidence: FloatArray, is_left: Mask) -> Iterator[_Candidate]:
    """Yield the best segment of each column and of each pair, where its evidence is significant.

    Only the rows in the mask `is_left` count. Single conditions and pairs get half of the
    significance each, which favours the simpler.
    """
    # (1 + ways, rows). The first line is a 1 for each row, so that its sums count the rows.
    by_row = np.vstack([np.ones(len(is_left)), evidence]) * is_left
    most_rows = _MOST_SHARE * len(is_left)
    total_evidence = by_row[1:].sum(axis=1, keepdims=True)

    needed = np.log(2 * _count_conditions(columns) / _SIGNIFICANCE)
    prominences = []  # for each column, how far its most unusual condition stands out
    for column in columns:
        sums = _sums_by_bin(by_row, column.bins, column.meets.shape[1]) @ column.meets.T
        strengths = _strengths(sums, most_rows) - needed
        if strengths.max() > 0:
            yield _Candidate(strengths.max(), [_Split(column, int(strengths.argmax()))])
        row_counts = sums[0]
        excess = sums[1:] - row_counts * total_evidence / is_left.sum()
        prominences.append((excess[0] / np.sqrt(row_counts + 1)).max())

    # In a wide table, pairs are made of the columns whose own conditions stand out most.
    affordable = min(int(np.sqrt(2 * _CELLS_FOR_PAIRS / len(is_left))), _MOST_PAIRED_COLUMNS)
    paired = [columns[place] for place in sorted(np.argsort(prominences)[-affordable:])]
    yield from _pair_candidates(paired, by_row, most_rows)


def _pair_candidates(
    columns: list[Splits], by_row: FloatArray, most_rows: float
) -> Iterator[_Candidate]:
    """Yield the best two conditions for each pair of columns, if their evidence is significant.

    A column is also paired with itself, which gives its ranges.
    """
    needed = np.log(_count_conditions(columns) ** 2 / _SIGNIFICANCE)
    for first, second in combinations_with_replacement(columns, 2):
        first_bins = first.meets.shape[1]
        second_bins = second.meets.shape[1]
        joint_bins = first.bins * second_bins + second.bins
        by_bin = _sums_by_bin(by_row, joint_bins, first_bins * second_bins)
        sums = first.meets @ by_bin.reshape(-1, first_bins, second_bins) @ second.meets.T
        strengths = _strengths(sums, most_rows) - needed
        if strengths.max() > 0:
            first_place, second_place = np.unravel_index(strengths.argmax(), strengths.shape)
            splits = [_Split(first, int(first_place)), _Split(second, int(second_place))]
            distinct = {split.condition: split for split in splits}
            yield _Candidate(strengths.max(), list(distinct.values()))


def _count_conditions(columns: list[Splits]) -> int:
    return sum(len(column.conditions) for column in columns)


def _sums_by_bin(by_row: FloatArray, bins: IndexArray, bin_count: int) -> FloatArray:
    """The (lines, bins) sums of (lines, rows) values."""
    return np.array([np.bincount(bins, values, bin_count) for values in by_row])


def _strengths(sums: FloatArray, most_rows: float) -> FloatArray:
    """Each segment's evidence for its likeliest way, or -inf if it has too few or too many rows.

    `sums` is (1 + ways, ...): the segments' numbers of rows, and then their evidence for each way.
    """
    row_counts = sums[0]
    is_allowed = (row_counts >= FEWEST_ROWS) & (row_counts <= most_rows)
    return np.where(is_allowed, sums[1:].max(axis=0), -np.inf)


def _is_clearly_worse(expected: Expected, rows: Mask) -> bool:
    """Whether the score of the rows in this mask is far enough from the expected one to matter."""
    group = expected.scores.only(rows)
    if len(group) < FEWEST_ROWS:
        return False
    if group.metric.is_auc and not group.can_rank:  # There is no score, so the evidence decides.
        return True
    expected_loss = expected.loss(rows)
    error = group.error_of(group.losses)
    return group.loss > max(_LEAST_RATIO * expected_loss, expected_loss + _LEAST_ERRORS * error)


def _rows_in_file(
    segments: Sequence[list[str]], numbers: IndexArray, reader: Reader
) -> Iterator[tuple[list[str], Mask]]:
    """Read the file again, and yield each segment's conditions with the rows that meet them.

    Those are a mask over the rows with these `numbers`. A segment is left out if `where` could not
    read its conditions.
    """
    header = reader.source.header
    tests = {}
    for text in {text for conditions in segments for text in conditions}:
        with suppress(XplainError, ValueError):  # No condition can name its column.
            condition = Condition.parse(text, "where", header)
            (position,) = match([condition.column], header)[0]
            tests[text] = CellTest(condition, reader, position)
    if not tests:
        return

    masks_by_chunk: dict[str, list[Mask]] = {text: [] for text in tests}
    for raw in reader.source.chunks():
        cells = raw.cells[raw.cells.index.isin(numbers)]
        if not len(cells):
            continue
        for text, test in tests.items():
            masks_by_chunk[text].append(test(cells[test.position], lenient=True))
    for conditions in segments:
        if all(text in tests for text in conditions):
            masks = [np.concatenate(masks_by_chunk[text]) for text in conditions]
            yield conditions, np.all(masks, axis=0)
