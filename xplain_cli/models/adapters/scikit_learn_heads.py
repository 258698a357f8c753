"""scikit-learn's networks, kernel methods and neighbours, as a wide sum and a head."""

from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from xplain_cli.core.arrays import Array, dense
from xplain_cli.models import links, pairwise
from xplain_cli.models.adapters.base import PROBABILITY, RAW
from xplain_cli.models.components import Decomposition
from xplain_cli.models.heads import KernelSum, Layer, Neighbours, Network
from xplain_cli.models.model_code import model_code
from xplain_cli.models.structure import is_a
from xplain_cli.models.sums import LinearTerms

_OUTPUT_LINKS: dict[str, links.Link] = {
    "logistic": links.sigmoid,
    "softmax": links.softmax,
    "exp": np.exp,
}
_POWERS = {"euclidean": 2, "l2": 2, "manhattan": 1, "cityblock": 1, "l1": 1}
_MOST_STORED_CELLS = 20_000_000


def decompose(model: Any, scale: str) -> Decomposition | None:
    """None for any other model, or for a kernel or distance that is no sum over the features."""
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


def _kernel(model: Any, gamma: float, stored: Any, weights: Array) -> Decomposition | None:
    if np.prod(stored.shape) > _MOST_STORED_CELLS or not stored.shape[0]:
        return None
    stored, weights = dense(stored), weights.reshape(stored.shape[0], -1)
    kind, nothing = model.kernel, np.zeros(weights.shape[1])
    if kind == "linear":
        return Decomposition.of(LinearTerms(stored.T @ weights, nothing))
    if kind in ("rbf", "laplacian"):
        power = 2 if kind == "rbf" else 1
        return _kernel_sum(stored, gamma ** (1 / power), power, weights)
    if kind == "sigmoid" or (kind in ("poly", "polynomial") and model.degree % 1 == 0):
        activation: str | int = "tanh" if kind == "sigmoid" else int(model.degree)
        first = Layer(gamma * stored.T, np.full(len(stored), model.coef0), activation)
        return Decomposition.of(Network.of(first, Layer(weights, nothing)))
    return None


def _kernel_sum(stored: Array, scales: Any, power: int, weights: Array) -> Decomposition:
    width, nothing = stored.shape[1], np.zeros(weights.shape[1])
    scales = np.ones(width) * scales
    return Decomposition.of(
        KernelSum(
            width=width,
            intercept=nothing,
            stored=stored,
            scales=scales,
            power=power,
            weights=weights,
        )
    )


def _support_vectors(model: Any, scale: str) -> Decomposition | None:
    """libsvm has a score for each pair of classes, from the support vectors of those two."""
    coefficients, classes = dense(model.dual_coef_), len(getattr(model, "classes_", ()))
    weights = coefficients.T
    if classes > 2:
        owner = np.repeat(np.arange(classes), model.n_support_)
        pairs = combinations(range(classes), 2)
        weights = np.column_stack(
            [coefficients[b - 1] * (owner == a) + coefficients[a] * (owner == b) for a, b in pairs]
        )
    if (scores := _kernel(model, model._gamma, model.support_vectors_, weights)) is None:
        return None
    scores = scores.affine(1.0, model.intercept_)
    if scale == PROBABILITY:
        # scikit-learn turns the sign of a binary score, after libsvm has fitted Platt's curve.
        slopes = -model._probA if classes > 2 else model._probA
        scores = scores.affine(np.diag(slopes), -model._probB).then(links.sigmoid)
        return scores.then(partial(pairwise.coupled, classes), classes if classes > 2 else 1)
    return scores.then(partial(pairwise.votes, classes), classes) if classes > 2 else scores


def _gaussian_process(model: Any) -> Decomposition | None:
    """For constants times one RBF kernel, plus any noise and constants."""

    def leaves(kernel: Any, operation: str) -> list[Any]:
        if type(kernel).__name__ != operation:
            return [kernel]
        return leaves(kernel.k1, operation) + leaves(kernel.k2, operation)

    terms = [
        e for e in leaves(model.kernel_, "Sum") if not is_a(e, "WhiteKernel", "ConstantKernel")
    ]
    factors = leaves(terms[0], "Product") if len(terms) == 1 else []
    shapes = [each for each in factors if not is_a(each, "ConstantKernel")]
    if [type(each).__name__ for each in shapes] != ["RBF"]:
        return None

    def constants(kernels: list[Any]) -> list[float]:
        return [each.constant_value for each in kernels if is_a(each, "ConstantKernel")]

    weights = model.alpha_.reshape(len(model.alpha_), -1) * model._y_train_std
    offset = sum(constants(leaves(model.kernel_, "Sum"))) * weights.sum(axis=0)
    scales = np.sqrt(0.5) / np.asarray(shapes[0].length_scale)
    scores = _kernel_sum(dense(model.X_train_), scales, 2, weights * np.prod(constants(factors)))
    return scores.affine(1.0, offset + model._y_train_mean)


def _neighbours(model: Any) -> Decomposition | None:
    power, stored = _POWERS.get(str(model.effective_metric_)), model._fit_X
    is_plain = model.weights in ("uniform", "distance", None) and not getattr(
        model, "outputs_2d_", False
    )
    if not (power and is_plain and model.n_neighbors < stored.shape[0]) or model.metric_params:
        return None
    if np.prod(stored.shape) > _MOST_STORED_CELLS:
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


def _vote(model: Any, outputs: int, rows: Array) -> Array:
    """The rows go in as the stored ones did, since the model's rounding decides its ties."""
    table: Any = rows.astype(np.float32 if model._fit_X.dtype == np.float32 else float)
    if sparse.issparse(model._fit_X):
        table = sparse.csr_matrix(table)
    elif hasattr(model, "feature_names_in_"):
        table = pd.DataFrame(table, columns=model.feature_names_in_)
    with model_code():
        scores = getattr(model, "predict_proba", model.predict)(table)
    return np.asarray(scores, float).reshape(len(rows), -1)[:, -outputs:]
