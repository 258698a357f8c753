"""Links from a score for each pair of classes, as libsvm gives them, to one for each class."""

from itertools import combinations

import numpy as np

from xplain_cli.core.arrays import FloatArray

# These are libsvm's own limits, so that the results match its digits.
_LEAST_PROBABILITY = 1e-7
_TOLERANCE = 0.005  # It is divided by the number of classes.
_ITERATIONS = 100  # or the number of classes, if that is more


def votes(classes: int, scores: FloatArray) -> FloatArray:
    """Count each class's wins, from (pairs, ...) scores to (classes, ...).

    A tie is broken by the margins, as in scikit-learn's `decision_function`.
    """
    wins, margins = np.zeros((2, classes, *scores.shape[1:]), scores.dtype)
    for score, (first, second) in zip(scores, combinations(range(classes), 2), strict=True):
        wins[first] += score >= 0
        wins[second] += score < 0
        margins[first] += score
        margins[second] -= score
    # The second term lies within a third of 0, so it cannot outweigh a vote.
    return np.asarray(wins + margins / (3 * (np.abs(margins) + 1)))


def coupled(classes: int, chances: FloatArray) -> FloatArray:
    """Turn the (pairs, ...) chances that a first class beats a second into class probabilities.

    The result is (classes, ...), except that two classes give only the second's.

    This is the second method of Wu, Lin and Weng (JMLR 2004), which minimises pᵀQp one class at a
    time. It stops where libsvm does, which is well short of convergence, even for two classes.
    """
    q = _coupling_matrix(classes, chances)
    probabilities = np.full(q.shape[1:], 1 / classes, chances.dtype)  # (classes, cases)
    # `q` and `p` keep only the cases that have not yet converged.
    unfinished = np.arange(q.shape[2])
    p = probabilities.copy()
    for _ in range(max(_ITERATIONS, classes)):
        qp = (q * p).sum(axis=1)
        is_far = np.abs(qp - (p * qp).sum(axis=0)).max(axis=0) >= _TOLERANCE / classes
        if not is_far.all():
            q = q.compress(is_far, axis=-1)
            p = p.compress(is_far, axis=-1)
            unfinished = unfinished[is_far]
            if not len(unfinished):
                break
        for index in range(classes):
            qp = (q * p).sum(axis=1)
            p[index] += ((p * qp).sum(axis=0) - qp[index]) / q[index, index]
            p /= p.sum(axis=0)
        probabilities[:, unfinished] = p
    if classes == 2:
        probabilities = probabilities[1:]
    return probabilities.reshape(-1, *chances.shape[1:])


def _coupling_matrix(classes: int, chances: FloatArray) -> FloatArray:
    """The paper's Q, as (classes, classes, cases). The later axes of `chances` are flattened."""
    beats = np.zeros((classes, classes, chances[0].size), chances.dtype)
    first, second = np.triu_indices(classes, 1)
    by_pair = chances.reshape(len(chances), -1)
    beats[first, second] = np.clip(by_pair, _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
    beats[second, first] = 1 - beats[first, second]
    q: FloatArray = -beats * beats.transpose(1, 0, 2)
    q[range(classes), range(classes)] = (beats**2).sum(axis=0)
    return q
