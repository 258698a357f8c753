"""Tell two readings of a project apart by how well they predict the table's outcome column.

A reading is one way to join the saved objects, and its predictions.

Most tables still hold the outcome, in a column that the model does not take. It is taken to be the
spare column that either reading predicts best, if that is beyond chance. The readings are then
compared by their log-likelihoods: the log loss for classes, and the squared error for numbers.

A better score alone proves little, for three reasons:

- Class weights, or a change in the share of a class, move all log-odds by a constant. So each
  reading is scored again with the constant that suits it best, and must lead both times.
- A column that is only related to the outcome favours the less confident reading.
- Training rows, and a column of saved predictions, favour the more confident one.

So a reading wins only if it is also calibrated on the column: a new slope for its log-odds gains
little (Cox, 1958, "Two further applications of a model for binary regression"). One that only
leads is grounds to stop. The limits come from the benchmarks `strays` and `calibrators`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from xplain_cli.core.arrays import FloatArray
from xplain_cli.models.adapters.base import PROBABILITY, VALUE
from xplain_cli.schema.chains.trial import Trial
from xplain_cli.schema.matching import match
from xplain_cli.schema.outcomes import Outcome, as_outcomes
from xplain_cli.schema.spare_columns import SpareColumn, spare_columns

# A false hypothesis reaches this likelihood ratio at most once in so many tries (Markov's bound).
_ODDS = 1000
# Probabilities are kept above this, so that one mislabelled row cannot decide.
_LEAST_PROBABILITY = 1e-3
# A stop costs less than a wrong answer, so these odds are enough for one.
_ODDS_TO_STOP = 20
# The leader must be ahead by these shares of its gain over a constant, to win or to stop the run.
_WINNING_LEAD = 0.3
_STOPPING_LEAD = 0.1
# A calibrated reading gains at most this share more from being fitted to the column anew.
_MOST_MISCALIBRATION = 0.1
# The share of a constant's loss that a calibrated model removes. With less, the column may be only
# related to the outcome. With more, it may be memorised, or a column of saved predictions.
_LEAST_EXPLAINED = 0.05
_MOST_EXPLAINED = 0.7
# Where a column of numbers is cut into two classes, and a bound on the work for a wide table.
_CUT_QUANTILES = (0.1, 0.25, 0.5, 0.75, 0.9)
_MOST_CUTS = 100


@dataclass(frozen=True)
class Lead:
    """One of two readings predicts the outcome clearly better than the other."""

    place: int  # 0 for the first reading, and 1 for the second
    column: str
    is_decisive: bool


@dataclass(frozen=True)
class _Gains:
    """A reading's log-likelihood on a column, less that of the best constant."""

    plain: float
    shifted: float  # with the best constant added to its log-odds
    refitted: float  # with the best slope as well


def outcomes_of(trial: Trial, target: str | None) -> list[Outcome]:
    """The spare columns that could be the outcome on the trial's rows, or just the named one."""
    assert trial.schema and trial.sample
    model = trial.schema.model
    columns = _spare(trial, target)
    scores = trial.sample.scores
    return [outcome for column in columns for outcome in as_outcomes(column, model, scores)]


def lead_between(
    first: Trial, second: Trial, target: str | None, may_be_reweighted: bool = True
) -> Lead | None:
    """Which of two trials the table's outcome column favours, if it has one and favours either."""
    if first.sample is None or second.sample is None:
        return None
    readings = [first.sample.scores, second.sample.scores]
    have_same_rows = first.sample.frame.index.equals(second.sample.frame.index)
    if not have_same_rows or readings[0].shape != readings[1].shape:
        return None
    spare_in_second = {outcome.name for outcome in outcomes_of(second, target)}
    outcomes = [
        outcome for outcome in outcomes_of(first, target) if outcome.name in spare_in_second
    ]
    lead = lead_on(outcomes, readings, may_be_reweighted)
    if lead is not None or outcomes or not may_be_reweighted or readings[0].shape[1] != 2:
        return lead
    # One of many cuts may suit a reading by luck, so a cut can stop the run but settles nothing.
    cuts = [cut for column in _spare(first, target) for cut in _cuts(column)][:_MOST_CUTS]
    lead = lead_on(cuts, readings, may_be_reweighted, needs_skill=True)
    return None if lead is None else replace(lead, is_decisive=False)


def _spare(trial: Trial, target: str | None) -> list[SpareColumn]:
    """The columns that the trial does not take, or none if its outputs cannot be scored."""
    assert trial.schema and trial.sample
    model = trial.schema.model
    if model.scale not in (VALUE, PROBABILITY) or model.adapter.multilabel:
        return []
    columns = spare_columns(trial.sample.reader, trial.sample.frame.index)
    if target is None:
        return columns
    return [columns[hit] for hit in match([target], [column.name for column in columns])[0]]


def _cuts(column: SpareColumn) -> Iterator[Outcome]:
    """Yields the yes-or-no outcomes that a column of numbers gives, such as `quality > 5`."""
    is_known = ~np.isnan(column.numbers)
    values = column.numbers[is_known]
    if not len(values):
        return
    for limit in np.unique(np.quantile(values, _CUT_QUANTILES)):
        is_above = values > limit
        if is_above.any():
            yield Outcome(column.name, is_known, np.eye(2)[is_above.astype(int)], are_classes=True)


def lead_on(
    outcomes: Sequence[Outcome],
    readings: Sequence[FloatArray],
    may_be_reweighted: bool,
    needs_skill: bool = False,
) -> Lead | None:
    """Which of two readings, each (rows, outputs), clearly leads, if either does.

    They are compared on the column that one of them predicts best. Without `may_be_reweighted`,
    they are a calibrator's: on probabilities, then on raw scores. With `needs_skill`, a reading
    that only has the column's level does not lead.
    """
    if not outcomes or not all(np.isfinite(reading).all() for reading in readings):
        return None
    # The gain in log-likelihood that chance hardly ever reaches, on any of the columns.
    by_chance = np.log(_ODDS * len(outcomes))
    scored = [(outcome, [_gains(outcome, reading) for reading in readings]) for outcome in outcomes]
    outcome, gains = max(scored, key=lambda pair: max(gain.shifted for gain in pair[1]))
    place = int(gains[1].shifted > gains[0].shifted)
    leader = gains[place]
    if leader.shifted > by_chance:  # The column is evidently the outcome.
        if _is_decisive(outcome, gains, place, by_chance, may_be_reweighted):
            return Lead(place, outcome.name, is_decisive=True)
        shifted_lead = leader.shifted - gains[1 - place].shifted
        if shifted_lead > max(np.log(_ODDS_TO_STOP), _STOPPING_LEAD * leader.shifted):
            return Lead(place, outcome.name, is_decisive=False)

    # In an extreme segment no reading beats a constant, but only the right one has its level.
    place = int(gains[1].plain > gains[0].plain)
    has_level = gains[place].plain > -by_chance
    margin = max(by_chance, _WINNING_LEAD * leader.shifted)
    if has_level and not needs_skill and gains[place].plain - gains[1 - place].plain > margin:
        return Lead(place, outcome.name, is_decisive=False)
    return None


def _is_decisive(
    outcome: Outcome, gains: Sequence[_Gains], place: int, by_chance: float, may_be_reweighted: bool
) -> bool:
    """Whether the reading at `place` is calibrated on the column, and far ahead of the other."""
    leader = gains[place]
    shifted_lead = leader.shifted - gains[1 - place].shifted
    plain_lead = leader.plain - gains[1 - place].plain
    achieved = leader.shifted if may_be_reweighted else leader.plain
    is_calibrated = leader.refitted - achieved <= _MOST_MISCALIBRATION * leader.refitted
    leads_both_times = min(shifted_lead, plain_lead) > by_chance
    is_far_ahead = max(shifted_lead, plain_lead) > _WINNING_LEAD * leader.shifted
    if not (is_calibrated and leads_both_times and is_far_ahead):
        return False
    if may_be_reweighted or not outcome.are_classes:
        return True
    explained = leader.refitted / _entropy(outcome)
    # A penalty makes a sigmoid of probabilities too timid, so the other reading may score better.
    # It leaves the mean right, so only a wrong mean rules that sigmoid out.
    is_ruled_out = place == 0 or plain_lead - shifted_lead > by_chance
    return is_ruled_out and _LEAST_EXPLAINED < explained < _MOST_EXPLAINED


def _gains(outcome: Outcome, outputs: FloatArray) -> _Gains:
    """Score (rows, outputs) predictions against the outcome column."""
    if not outcome.are_classes:
        # With normal errors of unknown variance. Nothing shifts a regressor, so it is not refitted.
        relative_loss = max(outcome.fit(outputs).loss, np.finfo(float).eps)
        gain = -len(outcome.values) / 2 * float(np.log(relative_loss))
        return _Gains(gain, gain, gain)
    truth = outcome.values
    logs = np.log(np.maximum(outputs[outcome.is_known], _LEAST_PROBABILITY))
    constant = -_entropy(outcome)
    return _Gains(
        plain=float(np.sum(truth * log_softmax(logs, axis=1))) - constant,
        shifted=_best_likelihood(truth, logs, slopes=(1, 1)) - constant,
        refitted=_best_likelihood(truth, logs, slopes=(0, None)) - constant,
    )


def _entropy(outcome: Outcome) -> float:
    """The total log loss of the best constant, on a column of classes."""
    return float(-np.sum(outcome.values * np.log(outcome.values.mean(axis=0))))


def _best_likelihood(
    truth: FloatArray, logs: FloatArray, slopes: tuple[float, float | None]
) -> float:
    """The greatest log-likelihood of softmax(slope * logs + intercepts), within these slopes."""

    def loss_and_gradient(parameters: FloatArray) -> tuple[float, FloatArray]:
        fitted = log_softmax(parameters[0] * logs + parameters[1:], axis=1)
        residuals = np.exp(fitted) - truth
        return -np.sum(truth * fitted), np.append(np.sum(residuals * logs), residuals.sum(axis=0))

    classes = truth.shape[1]
    start = np.append(1.0, np.zeros(classes))
    bounds = [slopes, *[(None, None)] * classes]
    return -float(minimize(loss_and_gradient, start, jac=True, bounds=bounds).fun)
