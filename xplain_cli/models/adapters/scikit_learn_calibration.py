"""The link that `CalibratedClassifierCV` puts after one fold's classifier."""

from dataclasses import replace
from typing import Any

import numpy as np
import sklearn

from xplain_cli.core.arrays import Array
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
    """`scores` is the fold's classifier on its `response_scale`."""
    classes, calibrators = len(fold.classes), fold.calibrators
    if scores.outputs != (1 if classes == 2 else classes):
        raise UnsupportedModel("one of its folds never saw one of the classes")
    from_probability = response_scale(calibrated_estimator(fold)) == PROBABILITY
    if from_probability and _is_single(scores):
        scores = replace(scores, components=tuple(map(_loosened, scores.components)))
    epsilon = float(np.finfo(np.float32 if _is_single(scores) else float).eps)
    least = epsilon if _PREFERS_PROBABILITY else _LEAST_BEFORE
    takes_log = fold.method == "temperature" or (fold.method == "sigmoid" and _PREFERS_PROBABILITY)
    if from_probability and takes_log and scores.link is None:
        # The sampler rounds its sums, and the log of a rounding error is far from the log of 0.
        raise UnsupportedModel(
            "its calibrator takes the log of probabilities that can be exactly 0"
        )
    log_odds = replace(scores, link=links.log_odds(scores.link, least))
    if fold.method == "temperature":
        beta = float(calibrators[0].beta_)
        if classes == 2:
            logits = log_odds.affine(beta) if from_probability else scores.affine(2 * beta)
            return logits.then(links.sigmoid)
        logits = scores.then(links.clip(least, 1)).then(np.log) if from_probability else scores
        return logits.affine(beta).then(links.softmax)
    if fold.method == "sigmoid":
        slopes, offsets = _negated(calibrators, "a_"), _negated(calibrators, "b_")
        logits = log_odds if from_probability and _PREFERS_PROBABILITY else scores
        shares = logits.affine(np.diag(slopes), offsets).then(links.sigmoid)
    else:
        curves = [links.Isotonic(each.X_thresholds_, each.y_thresholds_) for each in calibrators]
        shares = scores.then(
            curves[0] if classes == 2 else links.side_by_side(curves, [1] * classes)
        )
    return shares.then(None if classes == 2 else links.normalise)


def _negated(calibrators: list[Any], name: str) -> Array:
    return -np.array([getattr(each, name) for each in calibrators], float)


def _is_single(scores: Decomposition) -> bool:
    """Whether the classifier computes in float32, as XGBoost does."""
    return any(getattr(each.body, "tolerance", 0) > 1e-8 for each in scores.components)


def _loosened(part: Component) -> Component:
    """A float32 probability near 1 keeps few digits of its sum, and a calibrator shows the loss."""
    if not isinstance(part.body, TreeEnsemble):
        return part
    return replace(part, body=replace(part.body, tolerance=max(part.body.tolerance, 1e-4)))
