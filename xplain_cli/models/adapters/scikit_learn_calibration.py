"""The link that `CalibratedClassifierCV` puts after one fold's classifier.

A fold is one of its `calibrated_classifiers_`, and has a `method` and `calibrators`. For "sigmoid"
and "isotonic" there is a calibrator for each class, or one for two classes. A sigmoid one gives
1 / (1 + exp(a_ · score + b_)), and an isotonic one interpolates between its thresholds. For
"temperature" there is one, whose `beta_` multiplies the logits.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import sklearn

from xplain_cli.models import links
from xplain_cli.models.adapters.base import PROBABILITY, RAW
from xplain_cli.models.components import Component, Decomposition
from xplain_cli.models.structure import calibrated_estimator
from xplain_cli.models.trees import TreeEnsemble, UnsupportedModel

# From 1.10 it calibrates probabilities where it can, and Platt's method takes their log-odds.
_PREFERS_PROBABILITY = tuple(map(int, sklearn.__version__.split(".")[:2])) >= (1, 10)
_LEAST_BEFORE = 1e-12  # what earlier versions add to a probability before taking its log


def response_scale(classifier: Any) -> str:
    """The scale of the scores that the calibrators are given."""
    if _PREFERS_PROBABILITY:
        return PROBABILITY if hasattr(classifier, "predict_proba") else RAW
    return RAW if hasattr(classifier, "decision_function") else PROBABILITY


def calibrated(scores: Decomposition, fold: Any) -> Decomposition:
    """The form of a fold's probabilities. `scores` is its classifier's, on the `response_scale`."""
    classes = len(fold.classes)
    calibrators = fold.calibrators
    if scores.outputs != (1 if classes == 2 else classes):
        raise UnsupportedModel("one of its folds never saw one of the classes")
    from_probability = response_scale(calibrated_estimator(fold)) == PROBABILITY
    if from_probability and _is_float32(scores):
        scores = replace(scores, components=tuple(map(_loosened, scores.components)))
    takes_log = fold.method == "temperature" or (fold.method == "sigmoid" and _PREFERS_PROBABILITY)
    if from_probability and takes_log and scores.link is None:
        # The sampler rounds its sums, and the log of a rounding error is far from the log of 0.
        raise UnsupportedModel(
            "its calibrator takes the log of probabilities that can be exactly 0"
        )

    if fold.method == "temperature":
        return _with_temperature(scores, float(calibrators[0].beta_), classes, from_probability)
    if fold.method == "sigmoid":
        slopes = -np.array([calibrator.a_ for calibrator in calibrators], float)
        offsets = -np.array([calibrator.b_ for calibrator in calibrators], float)
        logits = _log_odds(scores) if from_probability and _PREFERS_PROBABILITY else scores
        shares = logits.affine(np.diag(slopes), offsets).then(links.sigmoid)
    else:
        curves = [links.Isotonic(curve.X_thresholds_, curve.y_thresholds_) for curve in calibrators]
        shares = scores.then(
            curves[0] if classes == 2 else links.side_by_side(curves, [1] * classes)
        )
    return shares.then(None if classes == 2 else links.normalise)


def _with_temperature(
    scores: Decomposition, beta: float, classes: int, from_probability: bool
) -> Decomposition:
    """The form of softmax(beta · logits). Two classes share one output, the second's."""
    if classes == 2:
        # A raw score s stands for the logits -s and s.
        logits = _log_odds(scores).affine(beta) if from_probability else scores.affine(2 * beta)
        return logits.then(links.sigmoid)
    logits = scores
    if from_probability:
        logits = scores.then(links.clip(_least_probability(scores), 1)).then(np.log)
    return logits.affine(beta).then(links.softmax)


def _log_odds(probabilities: Decomposition) -> Decomposition:
    link = links.log_odds(probabilities.link, _least_probability(probabilities))
    return replace(probabilities, link=link)


def _least_probability(probabilities: Decomposition) -> float:
    """How far from 0 scikit-learn keeps a probability before it takes its log."""
    if not _PREFERS_PROBABILITY:
        return _LEAST_BEFORE
    return float(np.finfo(np.float32 if _is_float32(probabilities) else float).eps)


def _is_float32(scores: Decomposition) -> bool:
    """Whether the classifier computes in float32, as XGBoost does."""
    return any(getattr(component.body, "tolerance", 0) > 1e-8 for component in scores.components)


def _loosened(part: Component) -> Component:
    """The component, with a wider tolerance if it is a sum of trees.

    A float32 probability near 1 keeps few digits of its sum, and a calibrator shows the loss.
    """
    if not isinstance(part.body, TreeEnsemble):
        return part
    return replace(part, body=replace(part.body, tolerance=max(part.body.tolerance, 1e-4)))
