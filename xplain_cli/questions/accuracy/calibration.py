"""How a model's predictions compare with the outcomes on average, and what loss it should expect.

A classifier's loss is high wherever the risk is near a half, even if every probability is right.
So a group of rows is judged against the loss that it would have if its outcomes were drawn from the
model's own probabilities. For log loss that is their entropy.

A model that was trained on reweighted classes, or that is too confident, is wrong about every group
in the same way. That is one fault, and says nothing of any group. So probabilities that are clearly
off are first recalibrated over all the rows, by a logistic regression on their log odds (Platt,
1999). The test for "clearly" is the likelihood ratio of the two (Cox, Biometrika, 1958).

A regressor gives no spread of its own. The errors of an amount that cannot be negative usually grow
with it, so its expected loss is a power of the prediction, as in Tweedie's family of distributions.
Where many outcomes are 0, as for claims, the errors also change shape with the prediction, so rows
are then compared only within narrow bands of it.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from xplain_cli.core.arrays import FloatArray, IndexArray, Mask, effective_size
from xplain_cli.games.metrics import share_below
from xplain_cli.questions.scoring import Scores

# A mean prediction is off if chance would put it so far away in only 3 tables of 1,000,
_OFF_BY_ERRORS = 3.0
# and if that is enough to matter, in standard deviations of the outcome: 1 point at a rate of 50%.
_OFF_BY_DEVIATIONS = 0.02
# The chance that probabilities which are right get recalibrated. That does little harm.
_SIGNIFICANCE = 0.01
# No class is taken to be less likely, in any row, than this share of its overall rate. A forest's
# probability of exactly 0 would otherwise make a single row look like certain evidence.
_LEAST_RELATIVE_RISK = 0.01
# The variance is constant at 0, a Poisson count's at 1, and proportional to the square at 2.
_VARIANCE_POWERS = np.linspace(0, 2, 21)
# A linear model may predict an amount of 0 or less, where its errors do not vanish.
_LEAST_SHARE_OF_MEAN = 0.02
# A Poisson count with a mean of 3 has this share of zeros, and is already nearly normal.
_MANY_ZEROS = 0.05
_BANDS = 20  # of equal weight, as in a table of calibration


class MeanCalibration(NamedTuple):
    """The model's mean prediction beside the mean outcome, for one class or one amount."""

    class_: str | None  # of more than two, the one whose means differ most
    mean_prediction: float
    mean_outcome: float
    population_error: float  # of their difference, if the rows were drawn again
    is_off: bool  # The difference is beyond chance, and large enough to matter.

    def to_json(self) -> dict[str, Any]:
        return {
            "class": self.class_,
            "mean_prediction": self.mean_prediction,
            "mean_outcome": self.mean_outcome,
            "population_error": self.population_error,
        }


def calibration_of(scores: Scores, labels: Sequence[str | None]) -> MeanCalibration:
    """Compare the mean prediction with the mean outcome. `labels` name the model's outputs."""
    residuals = scores.truth - scores.predictions
    differences = np.abs(scores.mean_of(residuals))
    worst = int(differences.argmax())
    error = scores.error_of(residuals[worst])
    mean_outcome = scores.mean_of(scores.truth[worst])
    deviation = np.sqrt(scores.mean_of((scores.truth[worst] - mean_outcome) ** 2))
    tolerance = max(_OFF_BY_ERRORS * error, _OFF_BY_DEVIATIONS * deviation)
    return MeanCalibration(
        class_=labels[scores.metric.outputs[worst]] if len(residuals) > 1 else None,
        mean_prediction=float(scores.mean_of(scores.predictions[worst])),
        mean_outcome=float(mean_outcome),
        population_error=error,
        is_off=bool(differences[worst] > tolerance),
    )


@dataclass(frozen=True)
class ExpectedClasses:
    """The probabilities that the outcomes should follow, if no group of rows is special."""

    scores: Scores
    probabilities: FloatArray  # (classes, rows), with both of two classes
    is_recalibrated: bool

    def loss(self, rows: Mask) -> float:
        """The loss that the rows in this mask would have, with outcomes drawn in this way."""
        group = self.scores.only(rows)
        probabilities = self.probabilities[:, rows]
        outputs = len(group.truth)  # Of two classes, only the last is an output.
        if group.metric.is_auc:
            aucs = [
                _expected_auc(predictions, of_class, group.weights)
                for predictions, of_class in zip(
                    group.predictions, probabilities[-outputs:], strict=True
                )
            ]
            return 1 - float(np.mean(aucs))
        losses = np.zeros(len(group))
        for outcome, probability in zip(np.eye(len(probabilities)), probabilities, strict=True):
            truth = np.broadcast_to(outcome[-outputs:, None], group.truth.shape)
            losses += probability * group.metric.losses(group.predictions, truth, group.weights)
        return float(np.average(losses, weights=group.weights))


@dataclass(frozen=True)
class ExpectedErrors:
    """The loss that each row of a regressor should have, if no group of rows is special."""

    scores: Scores
    losses: FloatArray  # (rows,)
    bands: IndexArray  # (rows,) Those in one band have errors of the same shape.
    is_recalibrated: bool = False

    def loss(self, rows: Mask) -> float:
        """The loss that the rows in this mask should have."""
        return float(np.average(self.losses[rows], weights=self.scores.weights[rows]))


Expected = ExpectedClasses | ExpectedErrors


def expected_of(scores: Scores, is_ordinary: Mask | None = None) -> Expected:
    """What the model should score on any group of these rows.

    If the mask `is_ordinary` is given, that is fitted to those rows alone.
    """
    ordinary = scores
    if is_ordinary is not None:
        ordinary = replace(scores, weights=scores.weights * is_ordinary)
    if scores.has_classes:
        probabilities, is_recalibrated = _probabilities(ordinary)
        return ExpectedClasses(scores, probabilities, is_recalibrated)
    bands = _bands(scores)
    return ExpectedErrors(scores, _losses_by_size(ordinary, bands), bands)


def _probabilities(scores: Scores) -> tuple[FloatArray, bool]:
    """The (classes, rows) probabilities to expect, and whether they had to be recalibrated."""
    outcomes = every_class(scores.truth)
    floor = _LEAST_RELATIVE_RISK * np.maximum(scores.mean_of(outcomes), 1 / len(scores))[:, None]
    if not scores.has_probabilities:
        return _recalibrated(scores.predictions, scores, floor), True

    from scipy.special import chdtri, logit

    stated = _floored(every_class(scores.predictions), floor)
    log_odds = logit(stated[-len(scores.truth) :])
    fitted = _recalibrated(log_odds, scores, floor)
    # The likelihood-ratio test of the fitted probabilities against the stated ones.
    log_ratios = (outcomes * np.log(fitted / stated)).sum(axis=0)
    statistic = 2 * effective_size(scores.weights) * scores.mean_of(log_ratios)
    # For each class but one, an intercept and a slope on each log odds and on its rank.
    parameters = (len(outcomes) - 1) * (2 * len(log_odds) + 1)
    if statistic > chdtri(parameters, _SIGNIFICANCE):
        return fitted, True
    return stated, False


def every_class(shares: FloatArray) -> FloatArray:
    """(outputs, rows) probabilities or truths as (classes, rows).

    Where one class is scored against the rest, a first row is added for the rest.
    """
    return np.vstack([1 - shares, shares]) if len(shares) == 1 else shares


def _floored(probabilities: FloatArray, floor: FloatArray) -> FloatArray:
    """(classes, rows) probabilities, raised to a (classes, 1) floor and scaled to add up to 1."""
    raised = np.maximum(probabilities, floor)
    return np.asarray(raised / raised.sum(axis=0))


def _recalibrated(predictions: FloatArray, scores: Scores, floor: FloatArray) -> FloatArray:
    """(classes, rows): the probabilities from a logistic regression on these (outputs, rows).

    It is also given their ranks, which order the rows where the predictions are crowded at the
    extremes, as those of naive Bayes are.
    """
    from sklearn.linear_model import LogisticRegression
    from sklearn.preprocessing import scale

    outcomes = every_class(scores.truth)
    fitted = outcomes.astype(float)
    if scores.can_rank:
        ranks = [share_below(output, scores.weights) for output in scores.predictions]
        weights = scores.weights * effective_size(scores.weights) / scores.weights.sum()
        with warnings.catch_warnings():  # A fit that has nearly converged serves as well.
            warnings.simplefilter("ignore")
            inputs = scale(np.vstack([predictions, *ranks]).T)
            regression = LogisticRegression(C=10).fit(inputs, outcomes.argmax(axis=0), weights)
        fitted[regression.classes_] = regression.predict_proba(inputs).T
    return _floored(fitted, floor)


def _expected_auc(predictions: FloatArray, probabilities: FloatArray, weights: FloatArray) -> float:
    """The AUC if each row counted as a positive and as a negative, in these proportions."""
    negatives_below = share_below(predictions, weights * (1 - probabilities))
    return float(np.average(negatives_below, weights=weights * probabilities))


def _bands(scores: Scores) -> IndexArray:
    """(rows,): each row's band by prediction. There is one band, unless many outcomes are 0."""
    outcomes = scores.truth[0]
    if outcomes.min() < 0 or scores.mean_of(outcomes == 0) < _MANY_ZEROS:
        return np.zeros(len(scores), np.intp)
    return (share_below(scores.predictions[0], scores.weights) * _BANDS).astype(np.intp)


def _losses_by_size(scores: Scores, bands: IndexArray) -> FloatArray:
    """The (rows,) losses to expect of a regressor, given the size of each row's prediction.

    They follow the power of the prediction that fits best by gamma likelihood, scaled to the real
    losses within each band. If outcomes can be negative, every row gets the mean loss.
    """
    mean_outcome = scores.mean_of(scores.truth[0])
    if scores.truth.min() < 0 or not mean_outcome > 0 or not scores.loss > 0:
        return np.full(len(scores), scores.loss)
    sizes = np.maximum(scores.predictions[0] / mean_outcome, _LEAST_SHARE_OF_MEAN)
    mean_log_size = scores.mean_of(np.log(sizes))

    def misfit(power: float) -> float:
        return float(np.log(scores.mean_of(scores.losses / sizes**power)) + power * mean_log_size)

    growth = sizes ** min(_VARIANCE_POWERS, key=misfit)
    relative_losses = scores.losses / growth
    band_totals = np.bincount(bands, scores.weights * relative_losses)
    band_weights = np.bincount(bands, scores.weights)
    # A band with no weight keeps the overall mean.
    band_means = np.full(len(band_totals), scores.mean_of(relative_losses))
    np.divide(band_totals, band_weights, out=band_means, where=band_weights > 0)
    return np.asarray(growth * band_means[bands])
