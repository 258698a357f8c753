"""How far a group's score would move if its rows were drawn again.

A score is a mean of the rows' losses, and for AUC that gives DeLong's error. In a small group most
of the variance comes from the few rows of the rarer outcome. The plain error is then far too small
whenever those rows happen to be easy, so it is widened.
"""

import math

import numpy as np

from xplain_cli.core.arrays import Mask, effective_size
from xplain_cli.core.moments import RunningMean
from xplain_cli.core.uncertainty import student_widening
from xplain_cli.questions.scoring import Scores

# Rows added to a small count, one of each kind, as in Laplace's rule of succession.
_ADDED_ROWS = 2


def score_error(scores: Scores) -> float:
    """The standard error of the score. NaN if there is only one row.

    It may be widened where the outcomes are classes, or a regressor's are all 0 or 1.
    """
    mean_loss = RunningMean.of(scores.losses[:, None], scores.weights)
    error = float(mean_loss.std_error.item())
    if math.isnan(error) or not np.isin(scores.truth, (0, 1)).all():
        return error

    is_common = _has_commonest_outcome(scores)
    common_rows = effective_size(scores.weights[is_common])
    rare_rows = 0.0 if is_common.all() else effective_size(scores.weights[~is_common])
    if scores.metric.is_auc:
        return max(error, _auc_error(scores.score, rare_rows, common_rows))
    # Student's t, with degrees of freedom from the rarer outcome in place of from all rows.
    widening = student_widening(rare_rows + _ADDED_ROWS + 1) / student_widening(mean_loss.size)
    # A few rows may hold no mistake at all. The model's own probabilities then say how far losses
    # vary, and that counts for less with each row of the rarer outcome.
    model_share = _ADDED_ROWS / (rare_rows + _ADDED_ROWS)
    least_variance = model_share * _variance_expected_by_model(scores) / mean_loss.size
    least_error = student_widening(mean_loss.size) * math.sqrt(least_variance)
    return max(error * max(widening, 1), least_error)


def _variance_expected_by_model(scores: Scores) -> float:
    """The variance of a row's loss, were its outcome drawn with the model's probabilities.

    It is 0 if the predictions are not the probabilities of classes that exclude each other.
    """
    probabilities = scores.predictions.clip(0, 1)
    outcomes = np.eye(len(probabilities))
    if len(probabilities) == 1:  # Two classes share one output.
        probabilities = np.vstack([probabilities, 1 - probabilities])
        outcomes = np.array([[1.0], [0.0]])
    if not (scores.has_probabilities and np.allclose(probabilities.sum(axis=0), 1, atol=1e-4)):
        return 0.0
    truths = (outcome[:, None].repeat(len(scores), axis=1) for outcome in outcomes)
    losses = np.array(
        [scores.metric.losses(scores.predictions, truth, scores.weights) for truth in truths]
    )
    expected = (probabilities * losses).sum(axis=0)
    return float(scores.mean_of((probabilities * (losses - expected) ** 2).sum(axis=0)))


def _has_commonest_outcome(scores: Scores) -> Mask:
    """A mask of the rows whose outcome is the one that most rows have."""
    truth = scores.truth
    if len(truth) == 1:  # Two classes share one output.
        truth = np.vstack([truth, 1 - truth])
    return np.asarray(truth[truth.sum(axis=1).argmax()] > 0)


def _auc_error(auc: float, rare_rows: float, common_rows: float) -> float:
    """The standard error that an AUC usually has, from its size and the numbers of rows alone.

    This is the formula of Hanley and McNeil (Radiology, 1982), in the symmetric form of Newcombe
    (Statistics in Medicine, 2006). The AUC is first moved toward a half, since 1 has no error.
    """
    auc = (auc * rare_rows + _ADDED_ROWS / 2) / (rare_rows + _ADDED_ROWS)
    mean_rows = (rare_rows + common_rows) / 2
    overlap = (1 - auc) / (2 - auc) + auc / (1 + auc)
    variance = auc * (1 - auc) * (1 + (mean_rows - 1) * overlap) / (rare_rows * common_rows)
    return math.sqrt(variance)
