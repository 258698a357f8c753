"""Find what belongs after the predictor: a calibrator, the target's scaler, and its labels."""

from typing import Any

import numpy as np
import pandas as pd

from xplain_cli.core.errors import Fix
from xplain_cli.core.feedback import Doubt
from xplain_cli.core.options import NONE
from xplain_cli.core.text import name_key, names, option, quote
from xplain_cli.models.adapters.base import VALUE, stored_names
from xplain_cli.models.chain.kinds import as_labels, says, words
from xplain_cli.models.loaders.project import Project, calibrates
from xplain_cli.models.parts import parts
from xplain_cli.models.structure import is_a
from xplain_cli.schema.chains.ownership import names_the_target, ownership
from xplain_cli.schema.chains.table import RawTable
from xplain_cli.schema.chains.trial import Trial, applied_by
from xplain_cli.schema.matching import match

_LARGEST_SCALED = 10  # A model of a scaled target has a median prediction of at most this size.
# A note may name the transform of the target, or already its inverse.
_INVERSES = {"log": "exp", "log1p": "expm1", "exp": "exp", "expm1": "expm1"}
# How far the scores of the true labels must pass chance, as a share of the scores' range.
_LEAD_OVER_CHANCE = 0.05


def steps_after(
    trial: Trial, project: Project, table: RawTable
) -> tuple[list[tuple[str, Any]], list[Doubt]]:
    """The labelled steps to apply after the predictor, and doubts about any that may belong there.

    If the user has named such steps, they are the answer.
    """
    chain = trial.chain
    if project.finish is not None or trial.schema is None:
        return list(project.finish or ()), []
    spare = _unused_entries(trial, project)
    is_regressor = trial.schema.model.scale == VALUE
    classes = len(trial.schema.model.adapter.classes or ())

    possible = _target_scalers(spare, trial, table) if is_regressor else {}
    is_for_another = classes > 2 and len(project.models) > 1  # A calibrator takes two classes.
    if not is_a(chain.predictor, "CalibratedClassifierCV") and not is_for_another:
        possible |= {key: thing for key, thing in spare.items() if calibrates(thing)}
    claimed = {
        key: thing
        for key, thing in possible.items()
        if ownership(key, chain.key, project.models) > 0
    }
    possible = claimed or possible

    encoder = _target_encoder(spare, trial, project, table)
    labels = [] if encoder is None else [encoder]
    fix = chain.as_fix(project)
    if not possible:
        return labels, _doubts_about_logged_target(spare, fix) if is_regressor else []
    key, thing = next(iter(possible.items()))
    may_be_anothers = len(project.models) > 1 and not claimed and _has_peers(trial, project)
    if len(possible) > 1 or may_be_anothers or (calibrates(thing) and classes != 2):
        fixes = [{**fix, "finish": [label]} for label in (*possible, NONE)] if classes <= 2 else []
        text = (
            f"The model was saved with {names(possible)}, and nothing shows which of them, if any, "
            f"is applied to its output. Say so with {option('finish', 'STEP')}, or "
            f"{option('finish', 'none')}."
        )
        return labels, [Doubt("unused-step", text, fixes)]
    return [(key, thing), *labels], []


def _unused_entries(trial: Trial, project: Project) -> dict[str, Any]:
    """By key, the saved objects that the chain does not use and that are not another model's."""
    assert trial.schema
    chain = trial.chain
    used = {id(part) for part in parts(chain.predictor)}
    used |= {id(step.action) for step in chain.steps}
    used |= applied_by(trial.schema.model.estimator)
    return {
        key: thing
        for key, thing in project.entries.items()
        if id(thing) not in used and ownership(key, chain.key, project.models) >= 0
    }


def _has_peers(trial: Trial, project: Project) -> bool:
    """Whether another saved model is, like this one, a classifier or a regressor."""
    are_classifiers = [hasattr(model, "classes_") for model in project.models.values()]
    is_mean = trial.chain.key not in project.models
    return not is_mean and are_classifiers.count(hasattr(trial.chain.predictor, "classes_")) > 1


def _target_scalers(spare: dict[str, Any], trial: Trial, table: RawTable) -> dict[str, Any]:
    """By key, the spare objects that could have scaled the target.

    Such a one is as wide as the output, which must look scaled unless it is a function such as a
    log. Either its key names the target, or it was fitted on none of the features.
    """
    assert trial.schema and trial.sample
    scores = trial.sample.scores
    inputs = trial.input_keys
    scalers = {}
    for key, thing in spare.items():
        is_log = is_a(thing, "FunctionTransformer")
        width = getattr(thing, "n_features_in_", scores.shape[1] if is_log else None)
        if width != scores.shape[1] or not hasattr(thing, "inverse_transform"):
            continue
        if np.median(np.abs(scores)) > _LARGEST_SCALED and not is_log:
            continue
        columns = stored_names(thing) or table.fitting(thing) or []
        is_from_statistics = getattr(thing, "n_samples_seen_", None) == 2  # as xplain builds one
        is_feature = any(name_key(name) in inputs for name in columns)
        if names_the_target(key) or not (
            is_feature or is_log or (is_from_statistics and not columns)
        ):
            scalers[key] = thing
    return scalers


def _doubts_about_logged_target(spare: dict[str, Any], fix: Fix) -> list[Doubt]:
    """One doubt, if a spare object suggests that the target was logged, and otherwise none.

    That is a note such as `"target_transform": "log1p"`, or NumPy's function itself.
    """
    for key, value in spare.items():
        name = value.__name__ if isinstance(value, np.ufunc) else value
        about_target = says(key, "y|target|inverse|use|transform(ed|ation)?")
        if name is True and about_target and says(key, "log"):
            name = "log1p" if "1" in words(key) else "log"
        names_a_transform = isinstance(name, str) and name in _INVERSES
        if names_a_transform and (about_target or isinstance(value, np.ufunc)):
            # A bare yes does not say whether 1 was added.
            inverses = ["exp", "expm1"] if value is True and name == "log" else [_INVERSES[name]]
            text = (
                f"{quote(key)} suggests that the model predicts the log of its target. For "
                f"the target's own units, add {option('finish')} with the inverse. For the "
                f"log, add {option('finish', 'none')}."
            )
            fixes = [{**fix, "finish": [inverse]} for inverse in inverses]
            return [Doubt("unused-step", text, fixes)]
    return []


def _target_encoder(
    spare: dict[str, Any], trial: Trial, project: Project, table: RawTable
) -> tuple[str, Any] | None:
    """The target's `LabelEncoder` with its key, if just one could be it.

    It changes the names of the classes, and no number.
    """
    assert trial.schema and trial.sample
    classes = trial.schema.model.adapter.classes
    if not classes or classes != list(range(len(classes))) or project.options.classes:
        return None
    keys_by_labels: dict[object, str] = {}
    for key, thing in spare.items():
        labels = as_labels(thing) if is_a(thing, "LabelEncoder") else None
        if labels is None or len(labels) != len(classes) or labels == classes:
            continue
        if not _is_for_a_feature(key, trial) and _is_for_target(key, labels, trial, project, table):
            keys_by_labels.setdefault(tuple(labels), key)
    keys = list(keys_by_labels.values())
    keys = [key for key in keys if names_the_target(key.rpartition(".")[2])] or keys
    return (keys[0], spare[keys[0]]) if len(keys) == 1 else None


def _is_for_a_feature(key: str, trial: Trial) -> bool:
    """Whether the encoder under this key is a step of the chain, or is named after an input."""
    name = key.rpartition(".")[2]
    inputs = trial.input_keys
    if any(step.label == key for step in trial.chain.steps) or name_key(name) in inputs:
        return True
    return any(set(words(column)) <= set(words(name)) for column in inputs if words(column))


def _is_for_target(
    key: str, labels: list[Any], trial: Trial, project: Project, table: RawTable
) -> bool:
    """Whether an encoder's key names the target, or the model predicts a column of its labels.

    If no spare column holds the labels, it is enough that no other model could own the encoder.
    """
    name = key.rpartition(".")[2]
    inputs = trial.input_keys
    holders = [column for column in table.holding(labels) if name_key(column) not in inputs]
    holders = [column for column in holders if name_key(column) == name_key(name)] or holders
    if names_the_target(name):
        return True
    if holders:
        return _predicts(trial, holders[0], labels)
    return trial.chain.key not in project.models or len(project.models) == 1


def _predicts(trial: Trial, column: str, labels: list[Any]) -> bool:
    """Whether the model scores each row's label in this column above what chance would give."""
    assert trial.sample
    sample = trial.sample
    hits = match([column], sample.reader.source.header)[0]
    if not hits:
        return False
    codes = pd.Index(map(str, labels)).get_indexer(sample.raw.cells[hits[0]].astype(str))
    scores = sample.scores[codes >= 0]
    codes = codes[codes >= 0]
    if not len(codes):
        return False
    for_true_labels = scores[np.arange(len(codes)), codes].mean()
    by_chance = scores.mean(axis=0)[codes].mean()
    return bool(for_true_labels - by_chance > _LEAD_OVER_CHANCE * np.ptp(scores))
