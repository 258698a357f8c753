"""scikit-learn's estimators that hold others: their sums and links, from those of their members."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from xplain_cli.core.arrays import IndexArray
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

# The wrappers whose scores are those of their one member.
_DELEGATING = ("BaseThresholdClassifier", "SelfTrainingClassifier", "RANSACRegressor", "RFE")
_ONE_PER_OUTPUT = ("OneVsRestClassifier", "MultiOutputRegressor", "MultiOutputClassifier")
# By the method with which a stack calls a member.
_SCALES = {"predict_proba": PROBABILITY, "decision_function": RAW, "predict": VALUE}


def has_raw_members(model: Any) -> bool:
    """Whether the wrapper's link can be left out by asking its members for their scores."""
    if is_a(model, "TransformedTargetRegressor"):
        return not is_affine(model.transformer_)
    scales = {adapter_for(final).scale(True) for _, final in map(unroll, members(model))}
    return is_a(model, *_DELEGATING, *_ONE_PER_OUTPUT) and scales == {RAW}


def raw_scores(model: Any, rows: Any) -> Any:
    """The members' raw scores side by side, for a wrapper that `has_raw_members`."""
    if is_a(model, "TransformedTargetRegressor"):
        return model.regressor_.predict(rows)
    scores = []
    for steps, final in map(unroll, members(model)):
        prepared = rows
        if is_a(model, "RFE"):  # Its member sees only the columns that it kept.
            prepared = model.transform(prepared)
        for step in steps:
            prepared = step.transform(prepared)
        scores.append(adapter_for(final).scores(prepared, RAW))
    return np.column_stack(scores)


def decompose(model: Any, scale: str) -> Decomposition | None:
    """The wrapper's form, or None if it does more with its members' scores than a link can."""
    if is_a(model, "CalibratedClassifierCV"):
        return _mean_of_folds(model)
    if is_a(model, "TransformedTargetRegressor"):
        forms = _member_forms(model, [VALUE])
        if not forms:
            return None
        return forms[0] if scale == RAW else inverted(forms[0], model.transformer_)
    if is_a(model, *STACKING):
        return _stacked(model, scale)
    if _counts_votes(model, scale):
        return None
    if not is_a(model, *_DELEGATING, *_ONE_PER_OUTPUT, *VOTING, "BaseBagging"):
        return None

    forms = _member_forms(model, [scale] * len(members(model)))
    if not forms:
        return None
    if is_a(model, *_ONE_PER_OUTPUT):
        are_exclusive = len(forms) > 1 and not getattr(model, "multilabel_", True)
        link = links.normalise if are_exclusive and scale == PROBABILITY else None
        return side_by_side(forms).then(link)
    if is_a(model, "RFE"):
        return _on_columns(forms[0], model.get_support(indices=True), model, model.transform)
    if is_a(model, "BaseBagging"):
        return _bagged(model, forms)
    return mean(forms, _voting_weights(model))


def _mean_of_folds(model: Any) -> Decomposition | None:
    """The form of `CalibratedClassifierCV`: the mean of each fold's calibrated classifier."""
    forms = _member_forms(model, list(map(response_scale, members(model))))
    if not forms:
        return None
    folds = zip(forms, model.calibrated_classifiers_, strict=False)
    return mean([calibrated(form, fold) for form, fold in folds])


def _counts_votes(model: Any, scale: str) -> bool:
    """Whether it counts its members' predicted labels, in place of averaging their scores."""
    have_probabilities = (hasattr(member, "predict_proba") for member in members(model))
    if scale == PROBABILITY and not all(have_probabilities):
        return True
    return bool(getattr(model, "voting", "soft") != "soft")


def _voting_weights(model: Any) -> list[float] | None:
    """The weights of the members that were not dropped, or None if the wrapper has no weights."""
    weights = getattr(model, "weights", None)
    if weights is None:
        return None
    pairs = zip(weights, model.estimators, strict=True)
    return [weight for weight, (_, estimator) in pairs if estimator != "drop"]


def _bagged(model: Any, forms: list[Decomposition]) -> Decomposition:
    """The mean of the members' `forms`, each on the columns that were drawn for it."""
    if len({form.outputs for form in forms}) > 1 or _lacks_classes(model):
        raise UnsupportedModel("some of its members never saw one of the classes")
    pairs = zip(forms, model.estimators_features_, strict=True)
    return mean([_on_columns(form, kept, model, partial(_take, kept)) for form, kept in pairs])


def _lacks_classes(model: Any) -> bool:
    classes = len(getattr(model, "classes_", ()))
    return any(len(getattr(member, "classes_", ())) < classes for member in members(model))


def _member_forms(model: Any, scales: Sequence[str]) -> list[Decomposition]:
    """Each member's form on its scale, with one output for two classes.

    It is empty if no member has a form. Raises `UnsupportedModel` if only some have one.
    """
    forms = []
    unreadable = []
    for member, scale in zip(members(model), scales, strict=True):
        names, width = model_inputs(member)
        if not width:
            _, width = model_inputs(model)
        form = decompose_member(member, scale, names or [""] * (width or 0))
        if form is None:
            _, final = unroll(member)
            unreadable.append(type(final).__name__)
        elif scale == PROBABILITY and form.outputs == 2 and len(member.classes_) == 2:
            forms.append(form.affine([[0], [1]]))
        else:
            forms.append(form)
    if forms and unreadable:
        raise UnsupportedModel(f"its member {unreadable[0]} has no form that xplain reads")
    return forms


def _take(columns: IndexArray, rows: Any) -> Any:
    return (sparse.csr_matrix(rows) if sparse.issparse(rows) else np.asarray(rows))[:, columns]


def _on_columns(form: Decomposition, columns: IndexArray, model: Any, select: Any) -> Decomposition:
    """A member's form, restated for all of the wrapper's inputs.

    The member sees only these `columns` of them, which the function `select` picks from rows.
    """
    if any(
        component.steps
        or isinstance(component.body, Head)
        or getattr(component.body, "zero_is_missing", ())
        for component in form.components
    ):
        return form.behind([select], columns)

    # Renumbering lets all the members share one copy of the rows.
    def renumbered(component: Component) -> Component:
        body = component.body
        if isinstance(body, LinearTerms):
            weights = np.zeros((model.n_features_in_, len(component.mix)), body.weights.dtype)
            np.add.at(weights, columns, body.weights)
            return replace(component, body=replace(body, weights=weights))
        assert not isinstance(body, Head)
        trees = [
            replace(tree, feature=columns.take(tree.feature, mode="clip")) for tree in body.trees
        ]
        return replace(component, body=replace(body, trees=trees))

    return replace(form, components=tuple(map(renumbered, form.components)))


def _stacked(model: Any, scale: str) -> Decomposition | None:
    """The form of a stack, or None unless its final estimator is linear in the members' scores."""
    steps, final = unroll(model.final_estimator_)
    final_form = None if steps else adapter_for(final).decompose(scale)
    if final_form is None or len(final_form.components) > 1:
        return None
    (component,) = final_form.components
    if not isinstance(component.body, LinearTerms) or component.steps:
        return None
    methods = [method for method in model.stack_method_ if method != "drop"]
    if hasattr(model, "classes_") and "predict" in methods:  # A member gives it only labels.
        return None
    forms = _member_forms(model, [_SCALES[method] for method in methods])
    if not forms:
        return None

    # The final estimator's inputs are each member's outputs, and then any columns passed through.
    ends = np.cumsum([form.outputs for form in forms])
    *matrices, passed = np.split(component.body.weights @ component.mix, ends)
    if model.passthrough:
        forms.append(Decomposition.of(LinearTerms(passed, np.zeros(passed.shape[1]))))
        matrices.append(np.eye(passed.shape[1]))
    summed = weighted_sum(forms, matrices).affine(1.0, final_form.intercept)
    return replace(summed.then(final_form.link), outputs=final_form.outputs)
