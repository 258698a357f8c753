"""Links from a score for each pair of classes, as libsvm gives them, to one for each class."""

from itertools import combinations

import numpy as np

from xplain_cli.core.arrays import Array

_LEAST = 1e-7


def votes(classes: int, scores: Array) -> Array:
    """As scikit-learn's `decision_function`: a class's votes, with a tie broken by its margins."""
    won, margins = np.zeros((2, classes, *scores.shape[1:]), scores.dtype)
    for own, (first, second) in zip(scores, combinations(range(classes), 2), strict=True):
        won[first] += own >= 0
        won[second] += own < 0
        margins[first] += own
        margins[second] -= own
    return np.asarray(won + margins / (3 * (np.abs(margins) + 1)))


def coupled(classes: int, chances: Array) -> Array:
    """From the chance that each pair's first class beats its second, to probabilities.

    This is the second method of Wu, Lin and Weng (JMLR 2004). It stops where libsvm does, which is
    well short of convergence, even for two classes.
    """
    beats = np.zeros((classes, classes, chances[0].size), chances.dtype)
    first, second = np.triu_indices(classes, 1)
    beats[first, second] = np.clip(chances.reshape(len(chances), -1), _LEAST, 1 - _LEAST)
    beats[second, first] = 1 - beats[first, second]
    matrix = -beats * beats.transpose(1, 0, 2)
    matrix[range(classes), range(classes)] = (beats**2).sum(axis=0)
    found = np.full(beats.shape[1:], 1 / classes, chances.dtype)
    shares, going = found.copy(), np.arange(found.shape[1])
    for _ in range(max(100, classes)):
        slopes = (matrix * shares).sum(axis=1)
        is_far = np.abs(slopes - (shares * slopes).sum(axis=0)).max(axis=0) >= 0.005 / classes
        if not is_far.all():
            matrix, shares = (each.compress(is_far, axis=-1) for each in (matrix, shares))
            if not len(going := going[is_far]):
                break
        for own in range(classes):
            slopes = (matrix * shares).sum(axis=1)
            shares[own] += ((shares * slopes).sum(axis=0) - slopes[own]) / matrix[own, own]
            shares /= shares.sum(axis=0)
        found[:, going] = shares
    return found[classes == 2 :].reshape(-1, *chances.shape[1:])
