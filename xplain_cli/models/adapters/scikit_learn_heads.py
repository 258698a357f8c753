"""Read scikit-learn's networks, kernel methods and neighbours, as a wide sum and a head.

The wide sum is a network's first layer, or the distance to each stored row, and the head reduces it
to the scores. A network has a matrix in `coefs_` and a bias in `intercepts_` for each layer. The
other models store (stored rows, inputs) training rows, with weights or outcomes for each.
"""

from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from xplain_cli.core.arrays import FloatArray, dense
from xplain_cli.models import links, pairwise
from xplain_cli.models.adapters.base import PROBABILITY, RAW
from xplain_cli.models.components import Decomposition
from xplain_cli.models.heads import KernelSum, Layer, Neighbours, Network
from xplain_cli.models.model_code import model_code
from xplain_cli.models.structure import is_a
from xplain_cli.models.sums import LinearTerms

# By a network's `out_activation_`.
_OUTPUT_LINKS: dict[str, links.Link] = {
    "logistic": links.sigmoid,
    "softmax": links.softmax,
    "exp": np.exp,
}
# The metrics that rank rows as Σ |difference|^power does.
_POWERS = {"euclidean": 2, "l2": 2, "manhattan": 1, "cityblock": 1, "l1": 1}
_MOST_STORED_CELLS = 20_000_000  # The stored rows are made dense, so a larger model is not read.


def decompose(model: Any, scale: str) -> Decomposition | None:
    """The form of one of these models.

    It is None for any other model, for one that stores too many rows, and for a kernel or distance
    that is no sum over the features.
    """
    if is_a(model, "BaseMultilayerPerceptron"):
        *hidden, last = map(Layer, model.coefs_, model.intercepts_)
        hidden = [layer._replace(activation=model.activation) for layer in hidden]
        scores = Decomposition.of(Network.of(*hidden, last))
        return scores.then(None if scale == RAW else _OUTPUT_LINKS.get(model.out_activation_))
    if is_a(model, "BaseLibSVM"):
        return _support_vectors(model, scale)
    if is_a(model, "KernelRidge") and not model.kernel_params:
        gamma = 1 / model.X_fit_.shape[1] if model.gamma is None else model.gamma
        return _kernel(model, gamma, model.X_fit_, model.dual_coef_)
    if is_a(model, "GaussianProcessRegressor"):
        return _gaussian_process(model)
    if is_a(model, "KNeighborsClassifier", "KNeighborsRegressor"):
        return _neighbours(model)
    return None


def _kernel(model: Any, gamma: float, stored: Any, weights: FloatArray) -> Decomposition | None:
    """The form of Σ weight · kernel(row, stored row), or None if it cannot be read.

    `stored` is (stored rows, inputs), and `weights` (stored rows,) or (stored rows, outputs).
    """
    if np.prod(stored.shape) > _MOST_STORED_CELLS or not stored.shape[0]:
        return None
    stored = dense(stored)
    weights = weights.reshape(stored.shape[0], -1)
    kind = model.kernel
    no_intercept = np.zeros(weights.shape[1])
    if kind == "linear":
        return Decomposition.of(LinearTerms(stored.T @ weights, no_intercept))
    if kind in ("rbf", "laplacian"):
        power = 2 if kind == "rbf" else 1
        return _kernel_sum(stored, gamma ** (1 / power), power, weights)
    if kind == "sigmoid" or (kind in ("poly", "polynomial") and model.degree % 1 == 0):
        # These are networks, with a hidden unit for each stored row.
        activation: str | int = "tanh" if kind == "sigmoid" else int(model.degree)
        hidden = Layer(gamma * stored.T, np.full(len(stored), model.coef0), activation)
        return Decomposition.of(Network.of(hidden, Layer(weights, no_intercept)))
    return None


def _kernel_sum(stored: FloatArray, scales: Any, power: int, weights: FloatArray) -> Decomposition:
    """The form of Σ weight · exp(−Σ |scale · difference|^power), over the stored rows.

    `scales` is one number, or one for each input.
    """
    width = stored.shape[1]
    head = KernelSum(
        width=width,
        intercept=np.zeros(weights.shape[1]),
        stored=stored,
        scales=np.ones(width) * scales,
        power=power,
        weights=weights,
    )
    return Decomposition.of(head)


def _support_vectors(model: Any, scale: str) -> Decomposition | None:
    """The form of a libsvm model. A classifier has a score for each pair of classes."""
    classes = len(getattr(model, "classes_", ()))
    weights = _weights_by_pair(model, classes) if classes > 2 else dense(model.dual_coef_).T
    scores = _kernel(model, model._gamma, model.support_vectors_, weights)
    if scores is None:
        return None
    scores = scores.affine(1.0, model.intercept_)
    if scale == PROBABILITY:
        # scikit-learn turns the sign of a binary score, after libsvm has fitted Platt's curve.
        slopes = -model._probA if classes > 2 else model._probA
        scores = scores.affine(np.diag(slopes), -model._probB).then(links.sigmoid)
        return scores.then(partial(pairwise.coupled, classes), classes if classes > 2 else 1)
    return scores.then(partial(pairwise.votes, classes), classes) if classes > 2 else scores


def _weights_by_pair(model: Any, classes: int) -> FloatArray:
    """(support vectors, pairs of classes) weights, which are zero outside a pair's two classes.

    The support vectors are sorted by class. `dual_coef_` is (classes - 1, support vectors): a
    vector's weight against each class but its own.
    """
    coefficients = dense(model.dual_coef_)
    class_of = np.repeat(np.arange(classes), model.n_support_)
    by_pair = [
        coefficients[second - 1] * (class_of == first) + coefficients[first] * (class_of == second)
        for first, second in combinations(range(classes), 2)
    ]
    return np.column_stack(by_pair)


def _gaussian_process(model: Any) -> Decomposition | None:
    """The form of a Gaussian process's mean, which is Σ `alpha_` · kernel(row, training row).

    It is None unless the kernel is constants times one RBF, plus any noise and constants.
    """
    summands = _operands(model.kernel_, "Sum")
    varying = [kernel for kernel in summands if not is_a(kernel, "WhiteKernel", "ConstantKernel")]
    if len(varying) != 1:
        return None
    factors = _operands(varying[0], "Product")
    shapes = [kernel for kernel in factors if not is_a(kernel, "ConstantKernel")]
    if [type(kernel).__name__ for kernel in shapes] != ["RBF"]:
        return None

    weights = model.alpha_.reshape(len(model.alpha_), -1) * model._y_train_std
    offset = sum(_constants(summands)) * weights.sum(axis=0)
    scales = np.sqrt(0.5) / np.asarray(shapes[0].length_scale)
    scores = _kernel_sum(dense(model.X_train_), scales, 2, weights * np.prod(_constants(factors)))
    return scores.affine(1.0, offset + model._y_train_mean)


def _operands(kernel: Any, operation: str) -> list[Any]:
    """The kernels that a nested "Sum" or "Product" joins. Any other kernel gives only itself."""
    if type(kernel).__name__ != operation:
        return [kernel]
    return _operands(kernel.k1, operation) + _operands(kernel.k2, operation)


def _constants(kernels: list[Any]) -> list[float]:
    return [kernel.constant_value for kernel in kernels if is_a(kernel, "ConstantKernel")]


def _neighbours(model: Any) -> Decomposition | None:
    """The form of a nearest-neighbours model, or None for a metric or weights that are not read.

    `_fit_X` holds the training rows, and `_y` their outcomes or the places of their classes.
    """
    power = _POWERS.get(str(model.effective_metric_))
    stored = model._fit_X
    if power is None or model.metric_params:
        return None
    if model.weights not in ("uniform", "distance", None) or getattr(model, "outputs_2d_", False):
        return None
    if model.n_neighbors >= stored.shape[0] or np.prod(stored.shape) > _MOST_STORED_CELLS:
        return None
    classes = len(getattr(model, "classes_", ()))
    values = np.eye(classes)[model._y] if classes else model._y.reshape(len(model._y), -1)
    values = np.asarray(values[:, 1:] if classes == 2 else values, float)
    head = Neighbours(
        width=stored.shape[1],
        intercept=np.zeros(values.shape[1]),
        stored=dense(stored),
        power=power,
        values=values,
        count=model.n_neighbors,
        by_distance=model.weights == "distance",
        own_predict=partial(_vote, model, values.shape[1]),
    )
    return Decomposition.of(head)


def _vote(model: Any, outputs: int, rows: FloatArray) -> FloatArray:
    """(rows, outputs) a neighbours model's own scores. Of two classes, only the second's.

    The rows go in as the stored ones did, since the model's rounding decides its ties.
    """
    table: Any = rows.astype(np.float32 if model._fit_X.dtype == np.float32 else float)
    if sparse.issparse(model._fit_X):
        table = sparse.csr_matrix(table)
    elif hasattr(model, "feature_names_in_"):
        table = pd.DataFrame(table, columns=model.feature_names_in_)
    with model_code():
        scores = getattr(model, "predict_proba", model.predict)(table)
    return np.asarray(scores, float).reshape(len(rows), -1)[:, -outputs:]
