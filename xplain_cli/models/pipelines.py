"""Carry a decomposition back through the steps that come before its estimator."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import FloatArray
from xplain_cli.models.adapters import adapter_for
from xplain_cli.models.components import Decomposition
from xplain_cli.models.heads import KernelSum, Layer, Network
from xplain_cli.models.lineage import mixing_step, separable_steps
from xplain_cli.models.model_code import model_code
from xplain_cli.models.structure import is_a, library_of, pipeline_steps, unroll
from xplain_cli.models.sums import LinearTerms
from xplain_cli.models.trees import UnsupportedModel

# Transformers that are a matrix product plus a constant, whatever their settings.
_AFFINE = (
    "PCA",
    "IncrementalPCA",
    "TruncatedSVD",
    "FastICA",
    "FactorAnalysis",
    "BaseRandomProjection",
    "LinearDiscriminantAnalysis",
    "SelectorMixin",
    "StandardScaler",
    "RobustScaler",
)
_FOLDABLE = (LinearTerms, Network, KernelSum)  # the bodies that can absorb an affine step
_WIDEST = 3000  # An affine step is read from the image of a square matrix this wide.
_LONG_STEP = 2.0**20  # A slope that is read over this keeps its digits beside a large offset.


def decompose_member(member: Any, scale: str, names: Sequence[str]) -> Decomposition | None:
    """The form of a wrapper's member and its steps, as a function of the named columns.

    It is None for a member that is no sum.
    """
    steps, final = unroll(member)
    form = adapter_for(final).decompose(scale)
    return None if form is None else behind_steps(form, steps, names)


def behind_steps(form: Decomposition, steps: Sequence[Any], names: Sequence[str]) -> Decomposition:
    """An estimator's form as a function of the named columns that enter the steps before it."""
    if not steps:
        return form
    done, sources = separable_steps(steps, names)
    form = behind_mixing_steps(form, steps[done:])
    known = sources if isinstance(sources, int) else np.array(sources)
    return form.behind([step.transform for step in steps[:done]], known) if done else form


def is_affine(step: Any) -> bool:
    """Whether a transformer is known to be a matrix product plus a constant."""
    if is_a(step, "Pipeline"):
        return all(map(is_affine, pipeline_steps(step)))
    if is_a(step, "FunctionTransformer"):
        return step.func is None and step.inverse_func is None
    unclipped = is_a(step, "MinMaxScaler", "MaxAbsScaler") and not getattr(step, "clip", False)
    return library_of(step) == "sklearn" and (unclipped or is_a(step, *_AFFINE))


def inverted(form: Decomposition, transformer: Any) -> Decomposition:
    """A regressor's form, followed by the inverse of its target's transform."""
    inverse = partial(_inverse_transform, transformer)
    if is_affine(transformer):
        # The images of the origin, and then of a step along each axis.
        images = inverse(np.eye(form.outputs, form.outputs + 1, 1) * _LONG_STEP).T
        return form.affine((images[1:] - images[0]) / _LONG_STEP, images[0])
    function = getattr(transformer, "inverse_func", None)
    elementwise = isinstance(function, np.ufunc) and not transformer.inv_kw_args
    return form.then(function if elementwise else inverse)


def _inverse_transform(transformer: Any, sums: FloatArray) -> FloatArray:
    """Apply `inverse_transform` as a link, to (targets, ...) sums.

    The transformer gets (rows, targets) in float64, as in training.
    """
    with model_code():
        targets = transformer.inverse_transform(np.array(sums.reshape(len(sums), -1).T, float))
    return np.asarray(pd.DataFrame(targets), sums.dtype).T.reshape(sums.shape)


def behind_mixing_steps(form: Decomposition, steps: Sequence[Any]) -> Decomposition:
    """Fold `steps`, the first of which mixes columns, into the form's first weights.

    That takes affine steps before linear terms, a network or a kernel. For anything else,
    `UnsupportedModel` says what is in the way.
    """
    if not steps:
        return form
    foldable = all(isinstance(part.body, _FOLDABLE) and not part.steps for part in form.components)
    for step in steps:
        can_fold = foldable and is_affine(step)
        if not (can_fold and getattr(step, "n_features_in_", np.inf) <= _WIDEST):
            raise UnsupportedModel(mixing_step(steps[0]) + _further_reason(steps, step, foldable))
    for step in reversed(steps):
        form = _form_behind_layer(_as_layer(step), form)
    return form


def _as_layer(step: Any) -> Layer:
    """Read an affine step's matrix and constant from its images of the origin and unit vectors."""
    basis: Any = np.eye(step.n_features_in_ + 1, step.n_features_in_, -1)
    if hasattr(step, "feature_names_in_"):
        basis = pd.DataFrame(basis, columns=step.feature_names_in_)
    images = np.asarray(step.transform(basis), float)
    return Layer(weights=images[1:] - images[0], bias=images[0])


def _form_behind_layer(first: Layer, form: Decomposition) -> Decomposition:
    """The form with an affine layer folded into each of its components."""
    folded = []
    intercept = form.intercept
    for part in form.components:
        body = part.body
        if isinstance(body, LinearTerms):
            intercept = intercept + first.bias @ body.weights @ part.mix
            folded.append(replace(part, body=replace(body, weights=first.weights @ body.weights)))
        else:
            folded.append(replace(part, body=_head_behind_layer(first, body)))
    return replace(form, components=tuple(folded), intercept=intercept)


def _head_behind_layer(first: Layer, head: Any) -> Network:
    """The network that computes an affine layer and then a `Network` or a `KernelSum`."""
    if isinstance(head, Network):
        second, *later = head.layers
        merged = second._replace(
            weights=first.weights @ second.weights, bias=first.bias @ second.weights + second.bias
        )
        return Network.of(merged, *later)
    if head.power != 2:
        raise UnsupportedModel("its kernel comes after a step that mixes columns")
    centre = head.stored.mean(axis=0)
    stored = (head.stored - centre) * head.scales
    return Network.of(
        Layer(first.weights * head.scales, (first.bias - centre) * head.scales),
        # exp(−|x − stored|²) is exp(2 x · stored − |stored|² − |x|²).
        Layer(2 * stored.T, -(stored**2).sum(axis=1), "exp", squares=-1.0),
        Layer(head.weights, np.zeros(head.weights.shape[1])),
    )


def _further_reason(steps: Sequence[Any], step: Any, foldable: bool) -> str:
    """A clause on why `step` cannot be folded, or "" if the mixing of columns is reason enough."""
    if not foldable:
        return ""
    if is_affine(step):
        return f", and its {type(step).__name__} step is too wide to fold into the coefficients"
    if step is not steps[0]:
        return f", and the {type(step).__name__} step after it is not linear"
    return ""
