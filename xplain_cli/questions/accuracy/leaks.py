"""Features that give away the outcome, in all the rows or in a part of them.

Each leading feature is made the only one that is known, and the model's mean prediction is then
compared with the outcomes. A whole leak ranks all the rows almost perfectly. A partial one settles
the outcome of many rows and says little of the rest, as a flag does that is only ever set after a
default.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xplain_cli.core.arrays import FloatArray, IndexArray, Mask, effective_size
from xplain_cli.games.metrics import Metric
from xplain_cli.questions.accuracy.calibration import every_class
from xplain_cli.questions.accuracy.gains import TableGains

# A leak takes a large share of the gain, so only the leading features are tried.
_FEATURES_TRIED = 3
# Among fewer rows, a perfect score may be luck.
_FEWEST_ROWS = 30
_FEWEST_RARE_ROWS = 10  # outside the commonest class
_NEARLY_PERFECT = 0.97  # an AUC, or a correlation
# A partial leak takes this share of the gains, and settles this share of a class. In Adult, a high
# capital gain is an honest sign of a high income, and has about a fifth of each.
_LEAST_SHARE_OF_GAIN = 1 / 3
_LEAST_SHARE_SETTLED = 0.25
# The rows that it settles are this many times commoner in their class than in the others,
_LEAST_LIKELIHOOD_RATIO = 200
# and still this many with three more exceptions, which is the 95% bound on a count of none.
_LEAST_CAUTIOUS_RATIO = 30
_UNSEEN_EXCEPTIONS = 3


class Leak(NamedTuple):
    feature: str
    share: float | None  # of a class, or of the rows, that it settles; None for a whole leak


def possible_leaks(table: TableGains, features: Sequence[str], seed: int) -> list[Leak]:
    """The leading features whose value alone gives away the outcome. `features` names them all."""
    all_truth = table.game.outcomes.truth
    has_classes = bool(np.isin(all_truth, (0, 1)).all())
    classes = np.zeros(all_truth.shape[1], np.intp)
    if has_classes:
        classes = every_class(all_truth).argmax(axis=0)
    gains = table.breakdown.values.clip(0)
    leading = np.argsort(-gains)[:_FEATURES_TRIED].tolist()

    # A sample of the rows, with their (outputs, rows) predictions from each leading player alone.
    rows, weights, by_player = table.game.known_alone(leading, classes, seed)
    truth = all_truth[:, rows]
    if len(rows) < _FEWEST_ROWS or not np.ptp(truth, axis=1).any():
        return []
    if has_classes and len(rows) - np.bincount(classes[rows]).max() < _FEWEST_RARE_ROWS:
        return []

    leaks = []
    for player, predictions in zip(leading, by_player, strict=True):
        if has_classes:
            fit = _auc(predictions, truth, weights)
            is_dominant = gains[player] > _LEAST_SHARE_OF_GAIN * gains.sum()
            share = _share_of_a_class_settled(predictions, truth, weights) if is_dominant else 0
        else:
            fit = _correlation(predictions[0], truth[0], weights)
            share = _share_of_amounts_settled(predictions[0], truth[0], weights)
        if fit >= _NEARLY_PERFECT:
            leaks.append(Leak(features[player], None))
        elif share >= _LEAST_SHARE_SETTLED:
            leaks.append(Leak(features[player], share))
    return leaks


def _auc(predictions: FloatArray, truth: FloatArray, weights: FloatArray) -> float:
    losses = Metric("auc", (), has_classes=False).losses(predictions, truth, weights)
    return 1 - float(np.average(losses, weights=weights))


def _correlation(predictions: FloatArray, truth: FloatArray, weights: FloatArray) -> float:
    """Pearson's correlation of two (rows,) arrays, or 0 if either is constant."""
    covariance = np.cov(predictions, truth, aweights=weights, ddof=0)
    return float(covariance[0, 1] / (np.sqrt(covariance[0, 0] * covariance[1, 1]) or 1))


def _share_of_a_class_settled(
    predictions: FloatArray, truth: FloatArray, weights: FloatArray
) -> float:
    """The largest share of any class that lies above a cut-off with almost no other row."""
    largest = 0.0
    for scores, is_member in zip(every_class(predictions), every_class(truth) > 0, strict=True):
        if min(is_member.sum(), (~is_member).sum()) < _FEWEST_ROWS:
            continue
        ranks = np.unique(-scores, return_inverse=True)[1]
        members = _share_above_each_cut(ranks, weights, is_member)
        exceptions = _share_above_each_cut(ranks, weights, ~is_member)
        unseen = _UNSEEN_EXCEPTIONS / effective_size(weights[~is_member])
        is_settled = members >= _LEAST_LIKELIHOOD_RATIO * exceptions
        is_settled &= members >= _LEAST_CAUTIOUS_RATIO * (exceptions + unseen)
        largest = max(largest, members[is_settled].max(initial=0))
    return float(largest)


def _share_above_each_cut(ranks: IndexArray, weights: FloatArray, is_counted: Mask) -> FloatArray:
    """For each rank, from the highest score down, the share of the counted rows at or above it."""
    return np.asarray(np.bincount(ranks, weights * is_counted).cumsum() / (weights @ is_counted))


def _share_of_amounts_settled(
    predictions: FloatArray, truth: FloatArray, weights: FloatArray
) -> float:
    """The share of rows where the feature is filled in, if it gives nearly their exact amounts.

    Its commonest value, usually a blank or 0, counts as not filled in.
    """
    ranks = np.unique(predictions, return_inverse=True)[1]
    is_filled = ranks != np.bincount(ranks, weights).argmax()
    if is_filled.sum() < _FEWEST_ROWS:
        return 0.0
    fit = _correlation(predictions[is_filled], truth[is_filled], weights[is_filled])
    return float(np.average(is_filled, weights=weights)) if fit >= _NEARLY_PERFECT else 0.0
