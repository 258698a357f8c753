"""Check that a model is a function of one row, and that its output varies.

Shapley values score mixes of rows, in batches of any size. They mean nothing if a row's score
depends on chance or on its neighbours, as it does after `astype("category").cat.codes`.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import FloatArray, IndexArray
from xplain_cli.core.errors import ModelError, RowsDropped
from xplain_cli.core.feedback import doubt, notice
from xplain_cli.core.text import option, quote
from xplain_cli.io.source import RawChunk
from xplain_cli.models.memory import failed_in_training
from xplain_cli.models.parts import parts, runs_unknown_code
from xplain_cli.models.structure import is_a
from xplain_cli.schema.probing import Probe, ProbeRows, tolerance
from xplain_cli.schema.reader import Reader

_LEARN_IN_FIT = "make its steps learn from the data in fit, not in transform or predict"
_ROWS_ALONE = 5  # of each sort: with blanks, and from across the scores
_ROWS_FOR_LAGS = 1000  # enough to leave some rows after a lag of a year of days
_FEWEST_FOR_CONSTANT = 20  # A constant output on fewer rows is only worth a notice.
_ROWS_FOR_CONSTANT = 20_000  # of each table, tried before the output is called constant
_MOST_COLUMNS_TRIED = 200  # for the one at fault; each takes a call


def check_row_independence(probe: Probe, sample: ProbeRows) -> None:
    """Score the sample's rows again in other company, and refuse a model whose answers move."""
    _check_in_other_batches(probe, sample)
    is_whole_table = len(sample.frame) == len(sample.reader.source.first.cells)
    if runs_unknown_code(probe.model.estimator) and not is_whole_table:
        # A lag that is looked up by date finds nothing among rows from far apart.
        consecutive = probe.sample(sample.reader, len(sample.frame), from_start=True)
        if consecutive is not None:
            _check_in_other_batches(probe, consecutive, thorough=False)


def _check_in_other_batches(probe: Probe, sample: ProbeRows, thorough: bool = True) -> None:
    """Score parts of the sample as batches of their own, and raise if the scores move.

    If `thorough`, a model with custom code gets more batches, some of a single row.
    """
    estimator = probe.model.estimator
    limit = 10 * tolerance(sample.scores) + 1e-5 * np.ptp(sample.scores, axis=0)
    # Rounding breaks a tie between neighbours differently from one batch to the next.
    has_neighbours = any(is_a(part, "NeighborsBase") for part in parts(estimator))
    may_move = len(sample.frame) // 5 if has_neighbours else 0
    moved: dict[int, FloatArray] = {}
    for batch in _batches(sample, thorough and runs_unknown_code(estimator)):
        again = probe.answer(sample.frame.iloc[batch], sample.columns)
        if isinstance(again, ModelError):
            raise refused_alone(again, _advice(probe, sample))
        far = (np.abs(again - sample.scores[batch]) > limit).any(axis=1)
        moved.update(zip(batch[far].tolist(), again[far], strict=True))
        if len(moved) > may_move:
            _check_repeatable(probe, sample, limit)
            raise _depends_on_batch(probe, sample, moved, limit)


def _check_repeatable(probe: Probe, sample: ProbeRows, limit: FloatArray) -> None:
    """Raise if the same batch gets scores that differ by more than the (outputs,) `limit`."""
    for _ in range(3):
        again = probe.scores(sample.frame, sample.columns)
        if again is None or (np.abs(again - sample.scores) > limit).any():
            raise ModelError(
                "The model gives a different answer each time for the same rows",
                "switch off its randomness, such as dropout, and save it again",
            )


def _depends_on_batch(
    probe: Probe, sample: ProbeRows, moved: dict[int, FloatArray], limit: FloatArray
) -> ModelError:
    """The error that quotes the row that moved most. `moved` has the new scores, by place."""
    scores = sample.scores
    place = max(moved, key=lambda place: np.abs(moved[place] - scores[place]).max())
    # Of outputs that move alike, as two classes do, the last is quoted.
    changes = np.abs(moved[place] - scores[place])
    output = len(limit) - 1 - int(changes[::-1].round(9).argmax())
    cause = _column_at_fault(probe, sample, place, limit)
    return ModelError(
        "The model's answer for a row depends on which other rows it is given"
        + (f", through column {quote(cause)}" if cause else "")
        + f": row {sample.frame.index[place]} of {sample.reader.source.name} scores "
        f"{scores[place, output]:.4g} in one batch and {moved[place][output]:.4g} in another",
        _advice(probe, sample, cause),
    )


def refused_alone(error: ModelError, advice: str = _LEARN_IN_FIT) -> ModelError:
    """The error for a model that takes a batch, and raised `error` for a part of it."""
    return ModelError(
        "The model's answer for a row depends on which other rows it is given: it takes a batch, "
        f"but for a part of it {error.message[0].lower()}{error.message[1:]}",
        advice,
    )


def check_needs_no_batch(probe: Probe, reader: Reader, error: ModelError) -> None:
    """For a model that raised `error` for a single row, raise a clearer one if it needs a batch."""
    batch = probe.sample(reader, _ROWS_FOR_LAGS, from_start=True)
    if batch is not None and len(batch.frame) > 1:
        raise refused_alone(error, _advice(probe, batch)) from error
    # After `shift().dropna()` a single row leaves none, and the error for that hides the cause.
    first_rows = RawChunk(reader.source.first.cells.iloc[:_ROWS_FOR_LAGS])
    answer = probe.answer(reader.convert(first_rows).frame, reader.columns)
    if isinstance(answer, RowsDropped):
        hint = f"{answer.hint}. If it drops rows because it computes lags, {_explain_lags(None)}"
        raise ModelError(answer.message, hint) from answer


def _advice(probe: Probe, sample: ProbeRows, column: str | None = None) -> str:
    """What to do about a model whose answer for a row depends on the other rows.

    The batch is scored with every row twice. A step that learns a statistic from the batch gives
    both copies one score. With lags or rolling windows, each copy has different rows before it.
    """
    twice = pd.concat([sample.frame, sample.frame], ignore_index=True)
    scores = probe.scores(twice, sample.columns)
    if scores is None:  # A lag that is looked up by date fails on a date that comes twice.
        return f"{_LEARN_IN_FIT}. If it computes lags, {_explain_lags(column)}"
    originals, copies = np.split(scores, 2)
    if (np.abs(originals - copies) > 10 * tolerance(scores)).any():
        return f"it seems to compute lags or rolling windows, so {_explain_lags(column)}"
    return _LEARN_IN_FIT


def _explain_lags(column: str | None) -> str:
    name = column or "sales"
    group = option("group", {name: [f"{name}_lag1", f"{name}_lag2"]})
    return (
        "save the table with the lags as columns, and explain the model that takes that table. "
        f"To count a column's lags as one feature, group them, as in {group}"
    )


def _batches(sample: ProbeRows, thorough: bool) -> list[IndexArray]:
    """The batches to score again, each as places in the sample.

    Sorting by score makes batches that are unlike the whole.
    """
    order = np.argsort(sample.scores[:, -1], kind="stable")
    low = order[: len(order) // 2]
    high = order[len(order) // 2 :][::-1]
    if not thorough:
        return [high]
    # One row for each pattern of blanks, which a step may fill from the batch.
    blanks = sample.frame.isna().reset_index(drop=True)
    with_blanks = blanks[blanks.any(axis=1)].drop_duplicates().index[:_ROWS_ALONE]
    spread = order[np.linspace(0, len(order) - 1, _ROWS_ALONE).astype(int)]
    alone = [np.array([place]) for place in dict.fromkeys([*spread, *with_blanks])]
    return [batch for batch in (high, low, *alone) if len(batch)]


def _column_at_fault(probe: Probe, sample: ProbeRows, place: int, limit: FloatArray) -> str | None:
    """A column whose values in the other rows are enough to move this row's score."""
    frame = sample.frame.reset_index(drop=True)
    copies = frame.iloc[[place] * len(frame)].reset_index(drop=True)
    among_copies = probe.scores(copies, sample.columns)
    for index in range(min(frame.shape[1], _MOST_COLUMNS_TRIED)):
        trial: pd.DataFrame = copies.copy()
        trial[trial.columns[index]] = frame.iloc[:, index]
        scores = probe.scores(trial, sample.columns)
        if scores is None:
            continue
        if among_copies is None or (np.abs(scores - among_copies)[place] > limit).any():
            return sample.reader.label(index)
    return None


def check_output_varies(
    probe: Probe, sample: ProbeRows, readers: Sequence[Reader], has_memory: bool
) -> None:
    """Report a model that gives every row the same output.

    A rare event may not show in the sample, so many more rows are tried first. It is a doubt only
    without `has_memory`: training statistics are a better check of the rows.
    """

    def is_constant(scores: FloatArray) -> bool:
        return bool((np.ptp(scores, axis=0) <= 1e-9 * probe.magnitudes(scores)).all())

    if not is_constant(sample.scores):
        return
    larger = [
        probe.sample(replace(reader, columns=sample.columns), _ROWS_FOR_CONSTANT)
        for reader in readers
    ]
    scores = np.vstack([rows.scores for rows in larger if rows] or [sample.scores])
    if len(scores) > 1 and is_constant(scores):
        text = f"The model gives the same output, {scores[0, -1]:.4g}, for all {len(scores):,} rows"
        is_expected = failed_in_training(probe.model.adapter.estimator)
        if has_memory or is_expected or len(scores) < _FEWEST_FOR_CONSTANT:
            notice(f"{text} that were tried, so they say little about it.")
        else:
            check = "Check that the columns are scaled and coded as for training."
            doubt("constant", f"{text} that were tried. {check}")
