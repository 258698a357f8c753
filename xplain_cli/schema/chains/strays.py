"""Tell whether a saved step may be left over from another experiment.

A model that remembers its training table shows which steps it needs. A linear model or a network
does not, and takes the table with a scaler as readily as without. Two signs remain:

- A classifier that has lost its scaler is absurdly sure of nearly every row. One that is given a
  scaler that it never had says nearly the same of every row, or is as absurdly sure.
- A linear model's terms are of like sizes only if its columns are scaled as in training.

A step that was saved with just this model is applied unless they speak against it. One that may
belong to another model is applied only if they speak for it. The same goes, with a lower bar, for a
scaler that gives arrays to a model that was fitted on a frame. The limits come from the sweep in
`scripts/benchmarks/bench_strays.py`.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import logit

from xplain_cli.core.arrays import FloatArray
from xplain_cli.models.adapters.base import RAW, VALUE
from xplain_cli.models.chain.kinds import Step
from xplain_cli.models.lineage import model_inputs
from xplain_cli.models.loaders.project import Project
from xplain_cli.models.memory import failed_in_training
from xplain_cli.schema.chains.ownership import names_a_fold, ownership
from xplain_cli.schema.chains.trial import Trial

# Limits for a classifier's median log-odds, in size. Few honest ones pass 4, or 98% sure.
_OVERCONFIDENT = 4
_MODEST = 2.5
_FLATTENED = 3  # Steps that shrink the spread of the log-odds so many times have changed the scale.
# Limits for the log-likelihood that the steps add to the sizes of a linear model's terms.
_CLEARLY_FOR = 8
_CLEARLY_AGAINST = -4


def may_do_without(chosen: Trial, shorter: Trial, project: Project) -> bool:
    """Whether `shorter`, which lacks some steps of `chosen`, could be the model's real chain."""
    if not set(shorter.chain.steps) < set(chosen.chain.steps):
        return False
    if not shorter.fits or shorter.observed or shorter.agrees_with(chosen):
        return False
    left_out = [step for step in chosen.chain.steps if step not in shorter.chain.steps]
    if _may_be_another_models(left_out, chosen.chain.key, project):
        return not _speaks_for_steps(chosen, shorter)
    if _would_have_lost_names(left_out, chosen):
        gain = _gain_in_evenness(chosen, shorter)
        return not _speaks_for_steps(chosen, shorter) if gain is None else gain < 0
    return _speaks_against_steps(chosen, shorter)


def _would_have_lost_names(steps: Sequence[Step], chosen: Trial) -> bool:
    """Whether the model stored column names, though a scaler of all its columns gives an array.

    Training then either left the scaler out, or put its output back in a frame.
    """
    stored, _ = model_inputs(chosen.chain.predictor)
    return stored is not None and any(
        step.is_scaler
        and getattr(step.action, "n_features_in_", None) == len(stored)
        and getattr(step.action, "_sklearn_output_config", {}).get("transform") in (None, "default")
        for step in steps
    )


def _may_be_another_models(steps: Sequence[Step], key: str, project: Project) -> bool:
    """Whether there are other models, not just folds, and no step's key points to this one."""
    if key not in project.models or len(project.models) == 1:
        return False
    are_alike = len(set(map(type, project.models.values()))) == 1
    if are_alike and all(map(names_a_fold, project.models)):
        return False
    return all(ownership(step.label, key, project.models) <= 0 for step in steps)


def _speaks_for_steps(chosen: Trial, shorter: Trial) -> bool:
    """Whether the model shows that it needs the steps that `shorter` lacks.

    Without them, a classifier is absurdly sure, or a linear regressor's terms are far less even.
    """
    gain = _gain_in_evenness(chosen, shorter)
    log_odds = _log_odds(shorter)
    if log_odds is None:
        return gain is not None and gain > _CLEARLY_FOR
    if failed_in_training(chosen.chain.predictor):
        return False
    return _confidence(log_odds) > _OVERCONFIDENT and (gain is None or gain > 0)


def _speaks_against_steps(chosen: Trial, shorter: Trial) -> bool:
    """Whether the model shows that it was trained without the steps that `shorter` lacks.

    They make a linear model's terms less even, or a modest classifier flat or absurdly sure.
    """
    gain = _gain_in_evenness(chosen, shorter)
    if gain is not None and gain < _CLEARLY_AGAINST:
        return True
    with_steps = _log_odds(chosen)
    without_steps = _log_odds(shorter)
    if with_steps is None or without_steps is None:
        return False
    if failed_in_training(chosen.chain.predictor):
        return True
    is_flattened = _FLATTENED * with_steps[:, -1].std() < without_steps[:, -1].std()
    is_overconfident = _confidence(with_steps) > _OVERCONFIDENT
    return bool((is_flattened or is_overconfident) and _confidence(without_steps) < _MODEST)


def _gain_in_evenness(chosen: Trial, shorter: Trial) -> float | None:
    """How much likelier the steps make the sizes of a linear model's terms, as a log."""
    if shorter.unevenness is None or chosen.unevenness is None:
        return None
    return shorter.unevenness - chosen.unevenness


def _log_odds(trial: Trial) -> FloatArray | None:
    """A classifier's (rows, classes) log-odds on the trial's sample, or None for a regressor."""
    assert trial.schema and trial.sample
    scale = trial.schema.model.scale
    if scale == VALUE:
        return None
    scores = trial.sample.scores
    return scores if scale == RAW else np.asarray(logit(scores.clip(1e-15, 1 - 1e-15)))


def _confidence(log_odds: FloatArray) -> float:
    """The median log-odds of the predicted class."""
    return float(np.median(log_odds.max(axis=1)))
