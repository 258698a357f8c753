"""Naive Bayes, diagonal mixtures and k-means, whose score for a class is a sum of terms."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from xplain_cli.core.arrays import Array, dense
from xplain_cli.models import links
from xplain_cli.models.adapters.base import RAW
from xplain_cli.models.components import Decomposition
from xplain_cli.models.structure import is_a
from xplain_cli.models.sums import LinearTerms

K_MEANS = ("_BaseKMeans", "KMeans")


def decompose(model: Any, scale: str) -> Decomposition | None:
    if is_a(model, *K_MEANS):
        centres = model.cluster_centers_
        return Decomposition.of(_quadratic(centres, np.ones(centres.shape), 0.0)).then(_minus_root)
    if (terms := _log_likelihoods(model)) is None:
        return None
    scores = Decomposition.of(terms)
    if scores.outputs == 2:
        return scores.affine([[-1], [1]]).then(None if scale == RAW else links.sigmoid)
    return scores.then(None if scale == RAW else links.softmax)


def raw_scores(model: Any, rows: Any) -> Array:
    """Naive Bayes: the log-odds of two classes, or each one's joint log-likelihood."""
    scores = np.asarray(model._joint_log_likelihood(model._check_X(rows)))
    return np.asarray(scores[:, 1] - scores[:, 0]) if scores.shape[1] == 2 else scores


def _log_likelihoods(model: Any) -> LinearTerms | None:
    if is_a(model, "GaussianNB"):
        return _gaussian(model.theta_, model.var_, model.class_prior_)
    if is_a(model, "GaussianMixture") and model.covariance_type in ("diag", "spherical"):
        variances = model.covariances_.reshape(len(model.means_), -1) * np.ones(model.means_.shape)
        return _gaussian(model.means_, variances, model.weights_)
    if is_a(model, "CategoricalNB"):
        tables = [each.T for each in model.feature_log_prob_]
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
        return (
            terms
            if model.binarize is None
            else replace(terms, recode=partial(_above, model.binarize))
        )
    if is_a(model, "MultinomialNB", "ComplementNB"):
        return LinearTerms(
            model.feature_log_prob_.T, model.class_log_prior_ * is_a(model, "MultinomialNB")
        )
    return None


def _gaussian(means: Array, variances: Array, priors: Array) -> LinearTerms:
    return _quadratic(
        means, -0.5 / variances, np.log(priors) - np.log(2 * np.pi * variances).sum(axis=1) / 2
    )


def _quadratic(centres: Array, factors: Array, constants: Array | float) -> LinearTerms:
    """For each class, constant + Σ factor · (x − centre)², as terms in x and x²."""
    # Measured from the narrowest class, whose huge terms would otherwise have to cancel.
    origin = np.take_along_axis(centres, np.abs(factors).argmax(axis=0)[None], axis=0)
    centres = centres - origin.astype(float)
    weights = np.hstack([-2 * factors * centres, factors]).T
    intercept = constants + (factors * centres**2).sum(axis=1)
    return LinearTerms(
        weights, intercept, partial(_with_squares, origin), np.tile(np.arange(origin.size), 2)
    )


def _with_squares(origin: Array, rows: Any) -> Array:
    moved = dense(rows) - origin
    return np.hstack([moved, moved**2])


def _above(threshold: float, rows: Any) -> Any:
    return ((rows if sparse.issparse(rows) else dense(rows)) > threshold).astype(float)


def _one_hot(sizes: Array, rows: Any) -> Any:
    places = dense(rows).astype(np.intp) + sizes.cumsum() - sizes
    starts = np.arange(0, places.size + 1, len(sizes))
    return sparse.csr_matrix(
        (np.ones(places.size), places.ravel(), starts), (len(places), sizes.sum())
    )


def _minus_root(squares: Array) -> Array:
    return np.asarray(-np.sqrt(np.maximum(squares, 0)))
