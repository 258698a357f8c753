"""Support vector machines with the RBF kernel, several times quicker than their own predict.

libsvm works out each kernel value by itself. Here one matrix product gives them all, and a copy of
the model takes them as a precomputed kernel, so its votes and probabilities are still its own.
"""

import copy
from typing import Any

import numpy as np
from scipy import sparse

from xplain_cli.arrays import Array
from xplain_cli.models.libraries.base import Predictor

MOST_CELLS = 20_000_000  # of the support vectors, which are held dense
_CELLS_PER_CALL = 300_000


class QuickSVM(Predictor):
    def __init__(self, own: Predictor) -> None:
        super().__init__(model := own.estimator)
        vectors = _dense(model.support_vectors_)
        self._centre = vectors.mean(axis=0)  # Large values would lose digits in the product.
        vectors = vectors - self._centre
        # -γ|x - v|² is the product of (x, |x|², 1) and γ(2v, -1, -|v|²).
        terms = [2 * vectors.T, -np.ones(len(vectors)), -(vectors**2).sum(axis=1)]
        self._terms = model._gamma * np.vstack(terms)
        model = copy.copy(model)
        model.kernel, model._sparse = "precomputed", False
        model.support_ = np.arange(len(vectors), dtype=np.int32)
        model.support_vectors_ = np.empty((0, 0))
        model._dual_coef_ = _dense(model._dual_coef_)
        model.n_features_in_, model.shape_fit_ = len(vectors), (len(vectors), len(vectors))
        self._from_kernel = type(own)(model)

    def scores(self, rows: Any, scale: str) -> Any:
        step = max(64, _CELLS_PER_CALL // max(self._terms.shape))
        rows = sparse.csr_matrix(rows) if sparse.issparse(rows) else np.asarray(rows, float)
        parts = (rows[start : start + step] for start in range(0, rows.shape[0], step))
        return np.concatenate([self._from_kernel.scores(self._kernel(p), scale) for p in parts])

    def _kernel(self, rows: Any) -> Array:
        centred = _dense(rows) - self._centre
        kernel = np.column_stack([centred, (centred**2).sum(axis=1), np.ones(len(centred))])
        kernel = kernel @ self._terms
        return np.asarray(np.exp(kernel, out=kernel))

    def seconds_per_row(self) -> float:
        width, vectors = self._terms.shape
        return float(8e-7 + vectors * (1e-8 + 5e-11 * width))


def _dense(matrix: Any) -> Array:
    return np.ascontiguousarray(matrix.toarray() if sparse.issparse(matrix) else matrix, float)
