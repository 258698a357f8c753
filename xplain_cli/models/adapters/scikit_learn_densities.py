"""Read naive Bayes, diagonal mixtures and k-means, whose score for a class is a sum of terms.

Their fitted means, variances and log-probabilities are (classes, inputs), where a cluster counts as
a class. CategoricalNB has a (classes, levels) table for each input.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from xplain_cli.core.arrays import FloatArray, IndexArray, dense
from xplain_cli.models import links
from xplain_cli.models.adapters.base import RAW
from xplain_cli.models.components import Decomposition
from xplain_cli.models.structure import is_a
from xplain_cli.models.sums import LinearTerms

K_MEANS = ("_BaseKMeans", "KMeans")


def decompose(model: Any, scale: str) -> Decomposition | None:
    """The form of one of these models, or None for any other."""
    if is_a(model, *K_MEANS):
        centres = model.cluster_centers_
        squared_distances = _quadratic(centres, np.ones(centres.shape), 0.0)
        return Decomposition.of(squared_distances).then(_minus_root)
    terms = _log_likelihoods(model)
    if terms is None:
        return None
    scores = Decomposition.of(terms)
    if scores.outputs == 2:  # Their difference is the second class's log-odds.
        return scores.affine([[-1], [1]]).then(None if scale == RAW else links.sigmoid)
    return scores.then(None if scale == RAW else links.softmax)


def raw_scores(model: Any, rows: Any) -> FloatArray:
    """Naive Bayes's (rows,) log-odds for two classes, or (rows, classes) joint log-likelihoods."""
    scores = np.asarray(model._joint_log_likelihood(model._check_X(rows)))
    return np.asarray(scores[:, 1] - scores[:, 0]) if scores.shape[1] == 2 else scores


def _log_likelihoods(model: Any) -> LinearTerms | None:
    """Terms that sum to each class's joint log-likelihood, or None for another kind of model."""
    if is_a(model, "GaussianNB"):
        return _gaussian(model.theta_, model.var_, model.class_prior_)
    if is_a(model, "GaussianMixture") and model.covariance_type in ("diag", "spherical"):
        variances = model.covariances_.reshape(len(model.means_), -1) * np.ones(model.means_.shape)
        return _gaussian(model.means_, variances, model.weights_)
    if is_a(model, "CategoricalNB"):
        tables = [table.T for table in model.feature_log_prob_]
        sizes = np.array(list(map(len, tables)))
        sources = np.arange(len(sizes)).repeat(sizes)
        return LinearTerms(
            np.vstack(tables), model.class_log_prior_, partial(_one_hot, sizes), sources
        )
    if is_a(model, "BernoulliNB"):
        absent = np.log1p(-np.exp(model.feature_log_prob_))
        terms = LinearTerms(
            (model.feature_log_prob_ - absent).T, model.class_log_prior_ + absent.sum(axis=1)
        )
        if model.binarize is None:
            return terms
        return replace(terms, recode=partial(_above, model.binarize))
    if is_a(model, "MultinomialNB", "ComplementNB"):
        prior_weight = 1 if is_a(model, "MultinomialNB") else 0  # ComplementNB leaves it out.
        return LinearTerms(model.feature_log_prob_.T, model.class_log_prior_ * prior_weight)
    return None


def _gaussian(means: FloatArray, variances: FloatArray, priors: FloatArray) -> LinearTerms:
    """Terms for log(prior · density), where each class has independent normal inputs."""
    constants = np.log(priors) - np.log(2 * np.pi * variances).sum(axis=1) / 2
    return _quadratic(means, -0.5 / variances, constants)


def _quadratic(
    centres: FloatArray, factors: FloatArray, constants: FloatArray | float
) -> LinearTerms:
    """For each class, constant + Σ factor · (x − centre)², as terms in x and x².

    `centres` and `factors` are (classes, inputs).
    """
    # Measured from the narrowest class, whose huge terms would otherwise have to cancel.
    origin = np.take_along_axis(centres, np.abs(factors).argmax(axis=0)[None], axis=0)
    centres = centres - origin.astype(float)
    weights = np.hstack([-2 * factors * centres, factors]).T
    intercept = constants + (factors * centres**2).sum(axis=1)
    return LinearTerms(
        weights, intercept, partial(_with_squares, origin), np.tile(np.arange(origin.size), 2)
    )


def _with_squares(origin: FloatArray, rows: Any) -> FloatArray:
    """(rows, 2 · inputs) the rows measured from `origin`, and then their squares."""
    moved = dense(rows) - origin
    return np.hstack([moved, moved**2])


def _above(threshold: float, rows: Any) -> Any:
    return ((rows if sparse.issparse(rows) else dense(rows)) > threshold).astype(float)


def _one_hot(sizes: IndexArray, rows: Any) -> Any:
    """The sparse one-hot matrix for rows of codes, where input j has `sizes[j]` levels."""
    places = dense(rows).astype(np.intp) + sizes.cumsum() - sizes
    starts = np.arange(0, places.size + 1, len(sizes))
    return sparse.csr_matrix(
        (np.ones(places.size), places.ravel(), starts), (len(places), sizes.sum())
    )


def _minus_root(squares: FloatArray) -> FloatArray:
    return np.asarray(-np.sqrt(np.maximum(squares, 0)))
