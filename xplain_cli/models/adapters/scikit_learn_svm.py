"""Support vector machines with the RBF kernel, several times quicker than their own predict.

libsvm works out each kernel value by itself. A copy of the machine gets them all from one matrix
product, as a custom kernel, so its votes and probabilities are still its own.
"""

import copy
from typing import Any

import numpy as np
from scipy import sparse

from xplain_cli.arrays import Array
from xplain_cli.models.adapters.base import Adapter
from xplain_cli.models.structure import is_a, members

_MOST_CELLS = 20_000_000  # of the support vectors, which are held dense
_CELLS_PER_CALL = 2_000_000


class QuickMachines(Adapter):
    """A copy of a model in which each such machine, however deep in a stack, is a quick one."""

    def __init__(self, own: Adapter) -> None:
        parts = _innermost(own.estimator)
        # As `deepcopy`'s record of what it has copied, this swaps the machines and shares the rest.
        copies = {id(part): _quick(part) if _is_machine(part) else part for part in parts}
        super().__init__(copy.deepcopy(own.estimator, copies))
        self._copy = type(own)(self.estimator)
        widest = max(max(part.support_vectors_.shape) for part in filter(_is_machine, parts))
        self._step = max(64, _CELLS_PER_CALL // widest)

    def scores(self, rows: Any, scale: str) -> Any:
        parts = (rows[start : start + self._step] for start in range(0, rows.shape[0], self._step))
        return np.concatenate([self._copy.scores(part, scale) for part in parts])

    def seconds_per_row(self) -> float:
        return self._copy.seconds_per_row()


def has_machines(estimator: Any) -> bool:
    return any(map(_is_machine, _innermost(estimator)))


def _innermost(estimator: Any) -> list[Any]:
    held = [estimator.steps[-1][1]] if is_a(estimator, "Pipeline") else members(estimator)
    return [part for member in held for part in _innermost(member)] or [estimator]


def _is_machine(model: Any) -> bool:
    if not is_a(model, "BaseLibSVM") or model.kernel != "rbf":
        return False
    return bool(0 < np.prod(model.support_vectors_.shape) <= _MOST_CELLS)


def _quick(own: Any) -> Any:
    model, vectors = copy.copy(own), _dense(own.support_vectors_)
    model.kernel, model._sparse = _Kernel(vectors, own._gamma), False
    model.support_vectors_ = model._BaseLibSVM__Xfit = vectors
    model.support_, model.shape_fit_ = np.arange(len(vectors), dtype=np.int32), vectors.shape
    model._dual_coef_ = _dense(own._dual_coef_)
    return model


class _Kernel:
    def __init__(self, vectors: Array, gamma: float) -> None:
        self._centre = vectors.mean(axis=0)  # Large values would lose digits in the product.
        vectors = vectors - self._centre
        # -γ|x - v|² is the product of (x, |x|², 1) and γ(2v, -1, -|v|²).
        terms = [2 * vectors.T, -np.ones(len(vectors)), -(vectors**2).sum(axis=1)]
        self._terms = gamma * np.vstack(terms)

    def __call__(self, rows: Any, _vectors: Array) -> Array:
        centred = _dense(rows) - self._centre
        squares = np.einsum("ij,ij->i", centred, centred)
        kernel = np.column_stack([centred, squares, np.ones(len(centred))]) @ self._terms
        return np.asarray(np.exp(kernel, out=kernel))


def _dense(matrix: Any) -> Array:
    return np.ascontiguousarray(matrix.toarray() if sparse.issparse(matrix) else matrix, float)
