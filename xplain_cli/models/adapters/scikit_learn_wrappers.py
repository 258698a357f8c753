"""scikit-learn's estimators that hold others: their sums and links, from those of their members."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from xplain_cli.core.arrays import Array
from xplain_cli.models import links
from xplain_cli.models.adapters import adapter_for
from xplain_cli.models.adapters.base import PROBABILITY, RAW, VALUE
from xplain_cli.models.adapters.scikit_learn_calibration import calibrated, response_scale
from xplain_cli.models.components import Component, Decomposition, mean, side_by_side, weighted_sum
from xplain_cli.models.heads import Head
from xplain_cli.models.lineage import model_inputs
from xplain_cli.models.pipelines import decompose_member, inverted, is_affine
from xplain_cli.models.structure import STACKING, VOTING, is_a, members, unroll
from xplain_cli.models.sums import LinearTerms
from xplain_cli.models.trees import UnsupportedModel

_DELEGATING = ("BaseThresholdClassifier", "SelfTrainingClassifier", "RANSACRegressor", "RFE")
_ONE_PER_OUTPUT = ("OneVsRestClassifier", "MultiOutputRegressor", "MultiOutputClassifier")
_SCALES = {"predict_proba": PROBABILITY, "decision_function": RAW, "predict": VALUE}


def has_raw_members(model: Any) -> bool:
    """Whether the wrapper's link can be left out by asking its members for their scores."""
    if is_a(model, "TransformedTargetRegressor"):
        return not is_affine(model.transformer_)
    scales = {adapter_for(unroll(member)[1]).scale(True) for member in members(model)}
    return is_a(model, *_DELEGATING, *_ONE_PER_OUTPUT) and scales == {RAW}


def raw_scores(model: Any, rows: Any) -> Any:
    """For a wrapper that `has_raw_members`."""
    if is_a(model, "TransformedTargetRegressor"):
        return model.regressor_.predict(rows)
    scores = []
    for steps, final in map(unroll, members(model)):
        own = rows
        for step in [model, *steps] if is_a(model, "RFE") else steps:
            own = step.transform(own)
        scores.append(adapter_for(final).scores(own, RAW))
    return np.column_stack(scores)


def decompose(model: Any, scale: str) -> Decomposition | None:
    """None for a wrapper that does more with its members' scores than a link can."""
    if is_a(model, "CalibratedClassifierCV"):
        parts = _members(model, list(map(response_scale, members(model))))
        folds = zip(parts, model.calibrated_classifiers_, strict=False)
        return mean([calibrated(part, fold) for part, fold in folds]) if parts else None
    if is_a(model, "TransformedTargetRegressor"):
        parts = _members(model, [VALUE])
        if not parts or scale == RAW:
            return parts[0] if parts else None
        return inverted(parts[0], model.transformer_)
    if is_a(model, *STACKING):
        return _stacked(model, scale)
    votes = scale == PROBABILITY and not all(hasattr(m, "predict_proba") for m in members(model))
    if votes or getattr(model, "voting", "soft") != "soft":
        return None
    if not is_a(model, *_DELEGATING, *_ONE_PER_OUTPUT, *VOTING, "BaseBagging"):
        return None
    if not (parts := _members(model, [scale] * len(members(model)))):
        return None
    if is_a(model, *_ONE_PER_OUTPUT):
        exclusive = len(parts) > 1 and not getattr(model, "multilabel_", True)
        return side_by_side(parts).then(
            links.normalise if exclusive and scale == PROBABILITY else None
        )
    if is_a(model, "RFE"):
        return _on_columns(parts[0], model.get_support(indices=True), model, model.transform)
    if is_a(model, "BaseBagging"):
        if len({part.outputs for part in parts}) > 1 or _lacks_classes(model):
            raise UnsupportedModel("some of its members never saw one of the classes")
        pairs = zip(parts, model.estimators_features_, strict=True)
        return mean([_on_columns(p, kept, model, partial(_take, kept)) for p, kept in pairs])
    weights = getattr(model, "weights", None)
    if weights is not None:
        weights = [
            w for w, (_, each) in zip(weights, model.estimators, strict=True) if each != "drop"
        ]
    return mean(parts, weights)


def _lacks_classes(model: Any) -> bool:
    classes = len(getattr(model, "classes_", ()))
    return any(len(getattr(member, "classes_", ())) < classes for member in members(model))


def _members(model: Any, scales: Sequence[str]) -> list[Decomposition]:
    """Each member on its scale, with one output for two classes. Empty if none is a sum."""
    parts, others = [], []
    for member, scale in zip(members(model), scales, strict=True):
        width = model_inputs(member)[1] or model_inputs(model)[1] or 0
        names = model_inputs(member)[0] or [""] * width
        if (part := decompose_member(member, scale, names)) is None:
            others.append(type(unroll(member)[1]).__name__)
        elif scale == PROBABILITY and part.outputs == 2 == len(member.classes_):
            parts.append(part.affine([[0], [1]]))
        else:
            parts.append(part)
    if parts and others:
        raise UnsupportedModel(f"its member {others[0]} has no form that xplain reads")
    return parts


def _take(columns: Array, rows: Any) -> Any:
    return (sparse.csr_matrix(rows) if sparse.issparse(rows) else np.asarray(rows))[:, columns]


def _on_columns(part: Decomposition, columns: Array, model: Any, select: Any) -> Decomposition:
    """For a member that sees only these of the wrapper's columns, which `select` picks."""
    if any(
        e.steps or isinstance(e.body, Head) or getattr(e.body, "zero_is_missing", ())
        for e in part.components
    ):
        return part.behind([select], columns)

    # Renumbering lets all the members share one copy of the rows.
    def renumbered(component: Component) -> Component:
        body = component.body
        if isinstance(body, LinearTerms):
            weights = np.zeros((model.n_features_in_, len(component.mix)), body.weights.dtype)
            np.add.at(weights, columns, body.weights)
            return replace(component, body=replace(body, weights=weights))
        assert not isinstance(body, Head)
        trees = [replace(t, feature=columns.take(t.feature, mode="clip")) for t in body.trees]
        return replace(component, body=replace(body, trees=trees))

    return replace(part, components=tuple(map(renumbered, part.components)))


def _stacked(model: Any, scale: str) -> Decomposition | None:
    """A stack is a link over sums if its final estimator is linear."""
    steps, final = unroll(model.final_estimator_)
    last = None if steps else adapter_for(final).decompose(scale)
    if last is None or len(last.components) > 1:
        return None
    (component,) = last.components
    if not isinstance(component.body, LinearTerms) or component.steps:
        return None
    methods = [method for method in model.stack_method_ if method != "drop"]
    if hasattr(model, "classes_") and "predict" in methods:
        return None
    if not (parts := _members(model, [_SCALES[method] for method in methods])):
        return None
    ends = np.cumsum([part.outputs for part in parts])
    *matrices, passed = np.split(component.body.weights @ component.mix, ends)
    if model.passthrough:
        parts.append(Decomposition.of(LinearTerms(passed, np.zeros(passed.shape[1]))))
        matrices.append(np.eye(passed.shape[1]))
    summed = weighted_sum(parts, matrices).affine(1.0, last.intercept)
    return replace(summed.then(last.link), outputs=last.outputs)
