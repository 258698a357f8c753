"""Carry a decomposition back through the steps that come before its estimator."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import Array
from xplain_cli.models.adapters import adapter_for
from xplain_cli.models.components import Decomposition
from xplain_cli.models.heads import KernelSum, Layer, Network
from xplain_cli.models.lineage import mixing_step, separable_steps
from xplain_cli.models.model_code import model_code
from xplain_cli.models.structure import is_a, library_of, pipeline_steps, unroll
from xplain_cli.models.sums import LinearTerms
from xplain_cli.models.trees import UnsupportedModel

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
_FOLDABLE = (LinearTerms, Network, KernelSum)
_WIDEST = 3000  # An affine step is read from the image of a square matrix this wide.


def decompose_member(member: Any, scale: str, names: Sequence[str]) -> Decomposition | None:
    """A wrapper's member, with any steps of its own, as a function of the named columns."""
    steps, final = unroll(member)
    parts = adapter_for(final).decompose(scale)
    return None if parts is None else behind_steps(parts, steps, names)


def behind_steps(parts: Decomposition, steps: Sequence[Any], names: Sequence[str]) -> Decomposition:
    """An estimator's form as a function of the named columns that enter the steps before it."""
    if not steps:
        return parts
    done, sources = separable_steps(steps, names)
    parts = behind_mixing_steps(parts, steps[done:])
    known = sources if isinstance(sources, int) else np.array(sources)
    return parts.behind([step.transform for step in steps[:done]], known) if done else parts


def is_affine(step: Any) -> bool:
    """Whether a transformer is known to be a matrix product plus a constant."""
    if is_a(step, "Pipeline"):
        return all(map(is_affine, pipeline_steps(step)))
    if is_a(step, "FunctionTransformer"):
        return step.func is None and step.inverse_func is None
    unclipped = is_a(step, "MinMaxScaler", "MaxAbsScaler") and not getattr(step, "clip", False)
    return library_of(step) == "sklearn" and (unclipped or is_a(step, *_AFFINE))


def inverted(part: Decomposition, transformer: Any) -> Decomposition:
    """Follow a regressor with the inverse of its target's transform."""
    inverse = partial(_inverse_transform, transformer)
    if is_affine(transformer):
        # A long step keeps the slope's digits beside a large offset.
        images = inverse(np.eye(part.outputs, part.outputs + 1, 1) * 2.0**20).T
        return part.affine((images[1:] - images[0]) / 2.0**20, images[0])
    function = getattr(transformer, "inverse_func", None)
    elementwise = isinstance(function, np.ufunc) and not transformer.inv_kw_args
    return part.then(function if elementwise else inverse)


def _inverse_transform(transformer: Any, sums: Array) -> Array:
    """The transformer gets (rows, targets) in float64, as in training."""
    with model_code():
        targets = transformer.inverse_transform(np.array(sums.reshape(len(sums), -1).T, float))
    return np.asarray(pd.DataFrame(targets), sums.dtype).T.reshape(sums.shape)


def behind_mixing_steps(parts: Decomposition, steps: Sequence[Any]) -> Decomposition:
    """Fold `steps`, the first of which mixes columns, into the weights that come first."""
    if not steps:
        return parts
    foldable = all(isinstance(e.body, _FOLDABLE) and not e.steps for e in parts.components)
    for step in steps:
        if not (
            foldable and is_affine(step) and getattr(step, "n_features_in_", np.inf) <= _WIDEST
        ):
            raise UnsupportedModel(mixing_step(steps[0]) + _unless_affine(steps, step, foldable))
    for step in reversed(steps):
        basis: Any = np.eye(step.n_features_in_ + 1, step.n_features_in_, -1)
        if hasattr(step, "feature_names_in_"):
            basis = pd.DataFrame(basis, columns=step.feature_names_in_)
        images = np.asarray(step.transform(basis), float)
        first, folded, intercept = Layer(images[1:] - images[0], images[0]), [], parts.intercept
        for each in parts.components:
            if isinstance(body := each.body, LinearTerms):
                intercept = intercept + first.bias @ body.weights @ each.mix
                folded.append(
                    replace(each, body=replace(body, weights=first.weights @ body.weights))
                )
            else:
                folded.append(replace(each, body=_behind_layer(first, body)))
        parts = replace(parts, components=tuple(folded), intercept=intercept)
    return parts


def _behind_layer(first: Layer, head: Any) -> Network:
    if isinstance(head, Network):
        own, *later = head.layers
        merged = own._replace(
            weights=first.weights @ own.weights, bias=first.bias @ own.weights + own.bias
        )
        return Network.of(merged, *later)
    if head.power != 2:
        raise UnsupportedModel("its kernel comes after a step that mixes columns")
    centre = head.stored.mean(axis=0)
    stored = (head.stored - centre) * head.scales
    return Network.of(
        Layer(first.weights * head.scales, (first.bias - centre) * head.scales),
        Layer(2 * stored.T, -(stored**2).sum(axis=1), "exp", -1.0),
        Layer(head.weights, np.zeros(head.weights.shape[1])),
    )


def _unless_affine(steps: Sequence[Any], step: Any, linear: bool) -> str:
    """The rest of the reason, where the step that mixes columns is not the one at fault."""
    if linear and is_affine(step):
        return f", and its {type(step).__name__} step is too wide to fold into the coefficients"
    later = linear and step is not steps[0]
    return f", and the {type(step).__name__} step after it is not linear" if later else ""
