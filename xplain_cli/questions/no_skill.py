"""Stop if a model has no skill on these outcomes, since its inputs are then probably wrong.

A score that is no better than a constant's does not show that. A classifier that was trained on
reweighted classes loses to a constant while it ranks the rows well, and so may any model on a few
rows. So the doubt also needs Spearman's correlation of the predictions with the outcomes to be
within chance of 0, and clearly below that of a model that is any use.
"""

import numpy as np

from xplain_cli.core.arrays import FloatArray, effective_size, quantiles
from xplain_cli.core.feedback import doubt
from xplain_cli.core.text import number
from xplain_cli.games.metrics import share_below
from xplain_cli.questions.scoring import Scorecard, Scores
from xplain_cli.runtime.job import Job

# In standard errors. Chance passes this, on a given side, once in about 330 times.
_ERRORS_BEYOND_CHANCE = 2.75
# The weakest classifiers that are put to use have about this AUC.
_USEFUL_AUC = 0.65
# A regressor keeps this share of the correlation that its spread implies, unless badly overfitted.
_LEFT_BY_OVERFITTING = 0.6
# Bounds on the correlation that is asked of a regressor.
_LEAST_USEFUL_CORRELATION = 0.2  # about that of a classifier with the AUC above
_MOST_USEFUL_CORRELATION = 0.45  # that for an R² of a fifth
# With fewer rows than this, the predictions may all miss the outcomes' range by chance.
_FEWEST_ROWS_FOR_RANGE = 20
# Outcomes rise by about 1 for each unit of a sound prediction, or by 2 or 3 for a timid one.
_STEEPEST_SLOPE = 5
# A number is at least e times its logarithm. Rows chosen for extreme outcomes are missed by less.
_LEAST_RATIO_OF_SCALES = 2.5


def doubt_if_no_skill(job: Job, card: Scorecard, scores: Scores, who: str = "The model") -> None:
    """Stop if the model cannot rank the rows, or if it predicts another quantity altogether."""
    problem = _problem(scores)
    if problem and job.table.where.conditions:
        # The rows that `where` keeps may be a weak segment, which is no fault in the inputs.
        background = card.scores_of(job.sample.smallest(np.inf))
        if background is not None and not _problem(background):
            return
    if problem:
        doubt(
            "accuracy",
            f"{who} {problem}. Check that the columns and the target are as in training, and that "
            "no saved step is missing.",
        )


def _problem(scores: Scores) -> str | None:
    """The evidence against the model, as the rest of a sentence about it. None if there is none."""
    if not scores.can_rank:  # One outcome says nothing of the inputs.
        return None
    constant = scores.best_constant_loss
    if scores.loss < constant and not scores.metric.is_auc:
        return None
    if _cannot_rank(scores):
        if scores.has_classes:
            figure = f"its AUC is {scores.under('auc').score:.3f}, where chance gives 0.5"
        else:
            figure = (
                f"its {scores.metric.title} is {number(scores.score)}, against {number(constant)}"
            )
        return f"does no better than a constant, and cannot rank the rows: {figure}"
    if _is_on_another_scale(scores):
        predictions = _range_words(scores.predictions)
        outcomes = _range_words(scores.truth)
        return (
            f"does no better than a constant: its predictions run {predictions}, and "
            f"the outcomes {outcomes}, as if the target was transformed for training"
        )
    return None


def _cannot_rank(scores: Scores) -> bool:
    """Whether the rank correlation is within chance of 0, and clearly below a useful one."""
    varies = np.ptp(scores.truth, axis=1) > 0
    outputs = scores.predictions[varies]
    if len(outputs) > 1 and not scores.has_probabilities:
        outputs = _leads(outputs)
    correlations = []
    useful = []
    for predictions, truth in zip(outputs, scores.truth[varies], strict=True):
        correlations.append(_rank_correlation(predictions, truth, scores.weights))
        useful.append(_useful_correlation(predictions, truth, scores))
    margin = _chance_correlation(scores)
    return bool(np.mean(correlations) < min(margin, np.mean(useful) - margin))


def _chance_correlation(scores: Scores) -> float:
    """How far chance may move a rank correlation over these rows."""
    return float(_ERRORS_BEYOND_CHANCE / np.sqrt(max(effective_size(scores.weights) - 1, 1)))


def _leads(raw_scores: FloatArray) -> FloatArray:
    """(classes, rows): how far each class's raw score is above the best of the others.

    That is what decides a row's class. A raw score alone need not rank the rows, as for a linear
    model's class that lies between two others.
    """
    second, first = np.sort(raw_scores, axis=0)[-2:]
    return np.asarray(raw_scores - np.where(raw_scores == first, second, first))


def _rank_correlation(predictions: FloatArray, truth: FloatArray, weights: FloatArray) -> float:
    """Spearman's correlation, which is taken as 0 for predictions that do not vary."""
    if not np.ptp(predictions):
        return 0.0
    ranks = [share_below(values, weights) for values in (predictions, truth)]
    covariance = np.cov(ranks, aweights=weights / weights.sum(), ddof=0)
    return float(covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1]))


def _useful_correlation(predictions: FloatArray, truth: FloatArray, scores: Scores) -> float:
    """The least rank correlation that one output should have, with inputs as in training."""

    def variance(values: FloatArray) -> FloatArray:
        return scores.mean_of((values - scores.mean_of(values)) ** 2)

    if scores.has_classes:
        # For outcomes of 0 and 1, Spearman's correlation is this function of the AUC.
        return float((_USEFUL_AUC - 0.5) * np.sqrt(12 * variance(truth)))
    # A calibrated regressor's correlation is the ratio of the two spreads.
    implied = np.sqrt(variance(predictions) / variance(truth))
    expected = _LEFT_BY_OVERFITTING * implied
    return float(np.clip(expected, _LEAST_USEFUL_CORRELATION, _MOST_USEFUL_CORRELATION))


def _is_on_another_scale(scores: Scores) -> bool:
    """Whether the predictions are of another quantity than the outcomes, such as their logarithm.

    Either the two ranges lie far apart, or no prediction reaches the median outcome and the
    outcomes rise many times faster than the predictions.
    """
    if scores.has_classes or len(scores) < _FEWEST_ROWS_FOR_RANGE:
        return False
    predictions = scores.predictions[0]
    truth = scores.truth[0]
    are_disjoint = predictions.max() < truth.min() or predictions.min() > truth.max()
    smaller, larger = sorted(np.abs([np.median(predictions), np.median(truth)]))
    if are_disjoint and larger > _LEAST_RATIO_OF_SCALES * smaller:
        return True
    low, median, high = quantiles(truth, scores.weights, [0.1, 0.5, 0.9])
    if predictions.min() <= median <= predictions.max():
        return False
    correlation = _rank_correlation(predictions, truth, scores.weights)
    least_rise = (correlation - _chance_correlation(scores)) * (high - low)
    predicted_rise = np.ptp(quantiles(predictions, scores.weights, [0.1, 0.9]))
    return bool(least_rise > _STEEPEST_SLOPE * predicted_rise)


def _range_words(values: FloatArray) -> str:
    return f"from {number(values.min())} to {number(values.max())}"
