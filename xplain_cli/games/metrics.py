"""Metrics as a loss for each row, whose weighted mean gives the score.

Predictions are (outputs, ..., rows), and the truth (outputs, rows): the outcome itself, or for each
class whether it is the outcome. Two classes share one output. The scores equal scikit-learn's.

AUC is no mean over rows. A row's loss is 1 - AUC plus that row's influence on it, as in DeLong and
others (Biometrics, 1988), so the losses have the right mean and also give its error.
"""

from dataclasses import dataclass

import numpy as np

from xplain_cli.core.arrays import Array, FloatArray, Mask

_LEAST = float(np.finfo(float).eps)  # what stands in for zero in a logarithm
_TITLES = {
    "log-loss": "log loss",
    "brier": "Brier score",
    "auc": "AUC",
    "mse": "mean squared error",
    "mae": "mean absolute error",
    "poisson": "Poisson deviance",
}


@dataclass(frozen=True)
class Metric:
    """A measure of how well some of a model's outputs predict the outcomes."""

    name: str  # a key of `_TITLES`
    outputs: tuple[int, ...]  # of the model
    has_classes: bool  # Each outcome is a class, given as its place among the model's outputs.
    # Log loss keeps probabilities this far from 0 and 1. As in scikit-learn, it is the machine
    # epsilon of the type that the model answers in.
    epsilon: float = _LEAST
    lowest_grade: float | None = None  # For a ranker: a row is relevant if its outcome is higher.

    @property
    def title(self) -> str:
        return _TITLES[self.name]

    @property
    def is_auc(self) -> bool:
        return self.name == "auc"

    @property
    def is_squared(self) -> bool:
        return self.name in ("mse", "brier")

    def score(self, loss: float) -> float:
        """The figure to show for a mean loss: the loss itself, or for AUC one minus it."""
        return float(1 - loss if self.is_auc else loss)

    def truth(self, outcomes: Array) -> FloatArray:
        """(outputs, rows) what the predictions are compared with, from the (rows,) outcomes."""
        if self.has_classes:
            return np.asarray(outcomes == np.array(self.outputs)[:, None], float)
        if self.lowest_grade is not None:
            return np.asarray(outcomes > self.lowest_grade, float)[None]
        return outcomes[None]

    def losses(self, predictions: FloatArray, truth: FloatArray, weights: FloatArray) -> FloatArray:
        """(..., rows) each row's loss. Only AUC uses the (rows,) weights.

        AUC is averaged over the outputs whose truth varies.
        """
        if self.is_auc:
            varying = np.flatnonzero(np.ptp(truth, axis=1))
            by_output = [_auc_losses(predictions[i], truth[i] > 0, weights) for i in varying]
            return np.asarray(np.mean(by_output, axis=0))
        truth = _shaped_like(truth, predictions)
        if self.is_squared:
            return np.asarray(((truth - predictions) ** 2).sum(axis=0))
        if self.name == "mae":
            return np.asarray(np.abs(truth - predictions)[0])
        if self.name == "log-loss":
            probabilities = _probability_of_outcome(predictions, truth)
            return np.asarray(-np.log(np.clip(probabilities, self.epsilon, 1 - self.epsilon)))
        return _poisson_deviance(truth[0], predictions[0])

    def is_steep(self, predictions: FloatArray, truth: FloatArray, least: float) -> Mask:
        """Mark the (..., rows) where a small error in the prediction is a large one in the loss.

        For log loss, the true class has a probability under `least`. For Poisson deviance, the
        count is positive and the prediction is under `least` times the mean count. No other metric
        is steep.
        """
        truth = _shaped_like(truth, predictions)
        if self.name == "log-loss":
            return np.asarray(_probability_of_outcome(predictions, truth) < least)
        is_small = (truth[0] > 0) & (predictions[0] < least * truth.mean())
        return np.asarray(is_small) if self.name == "poisson" else np.zeros_like(is_small)


def _poisson_deviance(counts: FloatArray, predictions: FloatArray) -> FloatArray:
    mean = np.maximum(predictions, _LEAST)
    return np.asarray(2 * (counts * np.log(np.maximum(counts, _LEAST) / mean) - counts + mean))


def _shaped_like(truth: FloatArray, predictions: FloatArray) -> FloatArray:
    """The (outputs, rows) truth, with axes added so that it broadcasts against the predictions."""
    return truth.reshape(len(truth), *[1] * (predictions.ndim - 2), -1)


def _probability_of_outcome(probabilities: FloatArray, truth: FloatArray) -> FloatArray:
    """(..., rows) the probability that was given to each row's true class."""
    if len(truth) == 1:
        return np.asarray(np.where(truth[0] > 0, probabilities[0], 1 - probabilities[0]))
    return np.asarray((truth * probabilities).sum(axis=0))


def share_below(values: Array, weights: FloatArray) -> FloatArray:
    """(rows,): the share of the weight that lies on smaller values. A tie counts half."""
    ranks = np.unique(values, return_inverse=True)[1]
    shares = np.bincount(ranks, weights) / weights.sum()
    return np.asarray((shares.cumsum() - shares / 2)[ranks])


def _misranked(scores: FloatArray, is_positive: Mask, weights: FloatArray) -> FloatArray:
    """(..., rows): the share of the other class that is on the wrong side. A tie counts half."""
    order = scores.argsort(axis=-1)
    rises = np.diff(np.take_along_axis(scores, order, axis=-1)) > 0
    edge = np.ones((*rises.shape[:-1], 1), bool)
    # In sorted order, where each run of equal scores starts and ends.
    starts_run = np.concatenate([edge, rises], axis=-1)
    ends_run = np.concatenate([rises, edge], axis=-1)

    def class_share_below(class_weights: FloatArray) -> FloatArray:
        """In sorted order: the mean of the class's shares before a row's run and through it."""
        shares = (class_weights / class_weights.sum())[order]
        through = shares.cumsum(axis=-1)
        before_run = np.maximum.accumulate(np.where(starts_run, through - shares, 0), -1)
        backwards = np.where(ends_run, through, 1)[..., ::-1]
        through_run = np.minimum.accumulate(backwards, -1)[..., ::-1]
        return np.asarray((before_run + through_run) / 2)

    positives_below = class_share_below(weights * is_positive)
    negatives_below = class_share_below(weights * ~is_positive)
    in_sorted_order = np.where(is_positive[order], 1 - negatives_below, positives_below)
    misranked = np.empty(scores.shape)
    np.put_along_axis(misranked, order, in_sorted_order, -1)
    return misranked


def _auc_losses(scores: FloatArray, is_positive: Mask, weights: FloatArray) -> FloatArray:
    """(..., rows): 1 - AUC, plus each row's influence on it."""
    misranked = _misranked(scores, is_positive, weights)
    positive_weights = weights * is_positive
    loss = np.asarray(misranked @ positive_weights / positive_weights.sum())[..., None]
    positive_share = positive_weights.sum() / weights.sum()
    class_share = np.where(is_positive, positive_share, 1 - positive_share)
    return np.asarray(loss + (misranked - loss) / class_share)
