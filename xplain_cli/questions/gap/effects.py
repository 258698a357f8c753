"""Estimates of a gap's shares, with their errors: exact where that is quick, and else sampled."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from xplain_cli.algorithms import cost
from xplain_cli.core.arrays import Array
from xplain_cli.core.errors import XplainError
from xplain_cli.core.feedback import progress, shortfall
from xplain_cli.core.options import Options
from xplain_cli.core.text import option
from xplain_cli.core.uncertainty import student_widening
from xplain_cli.engine import Engine, ModelView, Request
from xplain_cli.questions.gap.pairs import pairs_in_pass, sample_pairs

_SECONDS, _FEWEST_EVALUATIONS, _MOST_EVALUATIONS = 5.0, 100_000, 2_000_000
_FEWEST_PASSES, _MOST_PASSES = 6, 64
_ENOUGH_PAIRS = 30_000  # Over all passes. The error is then far below that of chance.
_MOST_DOUBLINGS = 6  # of the work, to reach a stated error
_ROWS_SAMPLED = 96
_MOST_ROWS_ENUMERATED = 2000


class Effects(NamedTuple):
    """For c outputs and p players. `of_output` drops the axis of outputs."""

    passes: Array  # (passes, c, p) independent estimates; a single one is exact
    # For A and for B, (2, rows, c, p): two independent estimates of the mean over a row's pairs.
    by_row: tuple[Array, Array]
    sizes: tuple[int, int]  # of the whole tables, of which those rows are a sample

    def of_output(self, place: int) -> "Effects":
        a, b = (each[:, :, place] for each in self.by_row)
        return Effects(self.passes[:, place], (a, b), self.sizes)

    def errors(self) -> Array:
        """The standard errors of the computing, and of drawing both tables again, stacked."""
        passes = len(self.passes)
        computing, population = np.zeros((2, *self.passes.shape[1:]))
        if passes > 1:
            computing += student_widening(passes) ** 2 * self.passes.var(axis=0, ddof=1) / passes
        for by_row, size in zip(self.by_row, self.sizes, strict=True):
            if (rows := by_row.shape[1]) == 1:
                # One row shows no spread, so its error is taken to be as large as its values.
                variance = by_row[:, 0].mean(axis=0) ** 2
            else:
                # The two estimates' own noise is independent, and drops out of their covariance.
                one, two = by_row - by_row.mean(axis=1, keepdims=True)
                variance = np.maximum((one * two).sum(axis=0) / (rows - 1), 0)
                variance *= student_widening(rows) ** 2
            computing += variance * (1 / rows - 1 / size)
            population += variance / size
        return np.asarray(np.sqrt([computing, population]))

    def added_up(self, shares: Array, gap: float, rounding: float) -> Array:
        """For one output, share out what is left of the whole tables' gap.

        After sampling rows, each feature takes the part that its regression on the rows' totals
        predicts: the known gap is a control variate. Otherwise only rounding is left.
        """
        weights = np.zeros(len(shares))
        is_whole = [each.shape[1] for each in self.by_row] == list(self.sizes)
        if is_whole and not abs(miss := gap - shares.sum()) <= rounding:
            raise XplainError(
                f"The gap cannot be explained: its shares miss it by {abs(miss):.2g}",
                "check that the model gives the same answer for the same row every time",
            )
        for by_row, size in zip(self.by_row, self.sizes, strict=True):
            rows = by_row.mean(axis=0)
            rows = rows - rows.mean(axis=0)
            weights += (1 / len(rows) - 1 / size) * rows.sum(axis=1) @ rows / len(rows)
        if not weights.sum() > 1e-9 * np.abs(weights).sum():
            weights = np.abs(shares) if shares.any() else np.ones(len(shares))
        return np.asarray(shares + (gap - shares.sum()) * weights / weights.sum())


def find_effects(
    view: ModelView,
    frames: list[pd.DataFrame],
    sizes: tuple[int, int],
    outputs: list[int],
    options: Options,
    cores: int,
    effort: float,
) -> Effects:
    """`frames` are samples of the two tables, in random order. `effort` scales the budget."""
    encoder = view.encoder
    seconds = cost.seconds_per_evaluation(encoder, encoder.encode(frames[0][:_ROWS_SAMPLED]))
    budget = max(int(effort * min(_SECONDS / seconds, _MOST_EVALUATIONS)), _FEWEST_EVALUATIONS)
    budget = (
        min(budget, options.max_evals or budget) if options.error else options.max_evals or budget
    )
    if (by_row := _exact(view, frames, outputs, options, cores, budget)) is None:
        effects = _sampled(view, frames, sizes, outputs, options, budget)
    else:
        of_a, of_b = (np.broadcast_to(each, (2, *each.shape)) for each in (-by_row[0], by_row[1]))
        effects = Effects(by_row[1].mean(axis=0)[None], (of_a, of_b), sizes)
    if options.error and options.z * effects.errors()[0].max() > options.error:
        shortfall(f"Sampling stopped short of {option('error')}; the errors say how close it is.")
    return effects


def _exact(
    view: ModelView,
    frames: list[pd.DataFrame],
    outputs: list[int],
    options: Options,
    cores: int,
    budget: int,
) -> list[Array] | None:
    """Each table's (rows, outputs, players) contributions against the other, if that is quick."""
    rows, is_auto = sum(map(len, frames)), options.method == "auto"
    options = replace(options, reference="data", class_=None, all_classes=True)
    if options.method == "sample":
        return None
    if is_auto and (view.sums is None or not view.sums.is_plain):
        if rows > _MOST_ROWS_ENUMERATED:
            return None
        keys = [view.encoder.encode(frame).keys(len(view.players)).T for frame in frames]
        if 2 * len(frames[0]) * cost.typical_evaluations(*keys) > budget:
            return None
        view, options = (
            view._replace(sums=None),
            replace(options, method="enumerate", max_evals=None),
        )
    by_row = []
    for frame, other in (frames, frames[::-1]):
        engine = Engine.prepare(view, other, len(other), frame[:_ROWS_SAMPLED], options)
        engine = replace(engine, fixed_outputs=outputs)
        if options.method == "auto" and engine.seconds_per_row * rows > _SECONDS:
            return None
        engine.plan.check_affordable(rows)
        request, parts = Request(False, rows, cores), []
        for start in range(0, len(frame), engine.rows_per_task):
            some = frame[start : start + engine.rows_per_task].reset_index(drop=True)
            found = engine.explain(some, np.full(len(some), None), request)
            if "sample" in found.method:  # The model failed its check as a sum.
                return None
            parts.append(found.contributions)
            progress("Explaining", start + len(some), len(frame))
        by_row.append(np.vstack(parts).reshape(len(frame), len(outputs), -1))
    return by_row


def _sampled(
    view: ModelView,
    frames: list[pd.DataFrame],
    sizes: tuple[int, int],
    outputs: list[int],
    options: Options,
    budget: int,
) -> Effects:
    """With a stated error, the work doubles until that is reached or out of reach."""
    encoder, players, lengths = view.encoder, len(view.players), list(map(len, frames))
    some = np.arange(_ROWS_SAMPLED)
    # Equal tables are in the same order, so the second one's rows are shifted.
    keys = [
        encoder.encode(frame.iloc[(some + shift) % len(frame)]).keys(players)
        for shift, frame in enumerate(frames)
    ]
    per_pair = 2 * max((keys[0] != keys[1]).sum(axis=0).mean() - 1, 1)
    limit = options.max_evals or np.inf
    for doubling in range(_MOST_DOUBLINGS + 1):
        affordable = min(budget << doubling, limit) / per_pair
        most = max(2, int(affordable / _FEWEST_PASSES))
        if min(lengths) < most < pairs_in_pass(*lengths):  # Unequal sizes make more pairs.
            most = max(2, most // 2, most - min(lengths))
        a, b = (encoder.encode(frame[:most]) for frame in frames)
        pairs = pairs_in_pass(len(a), len(b))
        wanted = min(_ENOUGH_PAIRS / pairs, _MOST_PASSES) if options.error != 0 else np.inf
        passes = min(affordable / pairs, max(wanted, _FEWEST_PASSES) * 2**doubling)
        passes = max(_FEWEST_PASSES, int(passes) // 2 * 2)
        totals, by_row = sample_pairs(encoder, a, b, players, outputs, passes, options.seed)
        effects = Effects(totals, by_row, sizes)
        if not options.error or budget << doubling >= limit:
            break
        # More passes cannot shrink the error that comes from holding only some of the rows.
        floor = effects._replace(passes=totals[:1]).errors()[0].max() * (most >= max(lengths))
        if not options.z * floor <= options.error < options.z * effects.errors()[0].max():
            break
    return effects
