"""Decide whether a chain has a reason to leave out a saved step.

Each rule is for one case. It returns True if the step may be left out, False if it may not, and
None if the case is another. The first rule in `_RULES` that answers decides.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from xplain_cli.core.arrays import FloatArray
from xplain_cli.core.text import name_key
from xplain_cli.models.adapters.base import stored_names
from xplain_cli.models.chain.kinds import Step
from xplain_cli.models.chain.steps import Codes, TableFunction
from xplain_cli.models.column import Kind
from xplain_cli.models.lineage import model_inputs
from xplain_cli.models.loaders.project import Project
from xplain_cli.models.structure import ENCODERS, is_a, unroll
from xplain_cli.schema.chains.candidates import are_rivals
from xplain_cli.schema.chains.ownership import names_the_target, ownership
from xplain_cli.schema.chains.trial import Trial
from xplain_cli.schema.doubts.scale import is_standardised

# A column that was scaled to between 0 and 1 may reach this on new rows.
_MOST_AFTER_MIN_MAX = 1.2
# In a scaled table, every column's mean absolute value is below this.
_MOST_MEAN_SIZE = 5


@dataclass(frozen=True)
class _Omission:
    """A saved step, and the trial of a chain that leaves it out."""

    step: Step
    trial: Trial
    project: Project
    trials_with_step: list[Trial]


def is_excused(step: Step, trial: Trial, project: Project, others: Sequence[Trial]) -> bool:
    """Whether the trial's chain may leave out this saved step. `others` were tried too."""
    trials_with_step = [other for other in others if step in other.chain.steps]
    omission = _Omission(step, trial, project, trials_with_step)
    for rule in _RULES:
        verdict = rule(omission)
        if verdict is not None:
            return verdict
    # Any other step, such as a scaler, is needed unless the model or the table shows otherwise.
    return needs_no_step(trial, step.is_scaler) or _looks_scaled(trial)


def _record_of_training(omission: _Omission) -> bool | None:
    """Excuse plain data, such as a dict of medians, which may be only a record.

    Means and deviations that some chain can apply as a scaler are not excused so.
    """
    step = omission.step
    is_usable_scaler = step.is_scaler and bool(omission.trials_with_step)
    return True if step.is_plain_data and not is_usable_scaler else None


def _step_of_another_model(omission: _Omission) -> bool | None:
    """Excuse a step whose key points to another model, as `clf_scaler` does beside `reg`."""
    owned = ownership(omission.step.label, omission.trial.chain.key, omission.project.models)
    return True if owned < 0 else None


def _step_for_the_output(omission: _Omission) -> bool | None:
    """Excuse what belongs after the predictor, such as `np.expm1` or `scaler_y`.

    Any function may belong there, once the user has said what follows the predictor.
    """
    step = omission.step
    if isinstance(step.action, TableFunction):
        is_ufunc = isinstance(step.action.function, np.ufunc)
        is_for_output = is_ufunc or omission.project.finish is not None
    else:
        takes_one_column = getattr(step.action, "n_features_in_", 1) == 1
        is_for_output = takes_one_column and names_the_target(step.label.rpartition(".")[2])
    return True if is_for_output else None


def _rival_of_an_applied_step(omission: _Omission) -> bool | None:
    """Judge a step whose job the chain does already, such as a second scaler of its columns.

    It is an alternative if it may be another model's, if a chain with it fits, or if the user
    named the steps. Otherwise it may have come after its rival.
    """
    if not any(are_rivals(omission.step, applied) for applied in omission.trial.chain.steps):
        return None
    project = omission.project
    fits_too = any(trial.fits for trial in omission.trials_with_step)
    return len(project.models) > 1 or fits_too or project.prepare is not None


def _encoder_of_words(omission: _Omission) -> bool | None:
    """Excuse an encoder of words, such as towns: a model that needed it would have refused them.

    That shows nothing if it also codes an input of numbers, such as a term of 6, 12 or 24 months,
    or if the model hashes its categories and so takes any word.
    """
    action = omission.step.action
    if not _codes_by_column(action):
        return None
    trial = omission.trial
    assert trial.schema
    coded_numbers = [name for name, levels in _levels_by_column(action) if not _are_words(levels)]
    takes_any_word = any(column.kind == Kind.LABEL for column in trial.schema.model.columns)
    codes_an_input = not trial.input_keys.isdisjoint(map(name_key, coded_numbers))
    return None if takes_any_word or codes_an_input else True


def _step_for_other_columns(omission: _Omission) -> bool | None:
    """Excuse a transformer that shares no column with the model, where both stored their names."""
    action = omission.step.action
    if _codes_by_column(action):
        return None
    columns = stored_names(action)
    if not columns or not model_inputs(omission.trial.chain.predictor)[0]:
        return None
    return True if omission.trial.input_keys.isdisjoint(map(name_key, columns)) else None


def _imputer(omission: _Omission) -> bool | None:
    """Excuse an imputer only if no blank reaches the predictor."""
    if not is_a(omission.step.action, "_BaseImputer"):
        return None
    return not omission.trial.inputs.isna().any(axis=None)


def _function(omission: _Omission) -> bool | None:
    """Excuse a function only if it was tried, and the training statistics fit without it."""
    if not isinstance(omission.step.action, TableFunction):
        return None
    return bool(omission.trials_with_step) and omission.trial.shows_fit(for_scaling=False)


_RULES: tuple[Callable[[_Omission], bool | None], ...] = (
    _record_of_training,
    _step_of_another_model,
    _step_for_the_output,
    _rival_of_an_applied_step,
    _encoder_of_words,
    _step_for_other_columns,
    _imputer,
    _function,
)


def _codes_by_column(action: Any) -> bool:
    return isinstance(action, dict) or is_a(action, *ENCODERS)


def _levels_by_column(action: Any) -> Iterator[tuple[str, Sequence[Any]]]:
    """Yield each column's name and levels, from an encoder or a dict of them by column."""
    if not isinstance(action, dict):
        columns = stored_names(action) or []
        yield from zip(columns, getattr(action, "categories_", ()), strict=False)
        return
    for name, encoder in action.items():
        if isinstance(encoder, Codes):
            yield name, encoder.levels
        else:
            yield name, getattr(encoder, "categories_", [[]])[0]


def _are_words(levels: Sequence[Any]) -> bool:
    return any(isinstance(level, str) and not level.isdecimal() for level in levels)


def needs_no_step(trial: Trial, for_scaling: bool) -> bool:
    """Whether the model shows that it takes the table as it is: unscaled, if `for_scaling`.

    Its training statistics may show that. And a pipeline that fits has its own steps, though on
    scaling its statistics decide, if it has any.
    """
    has_steps = bool(unroll(trial.chain.predictor)[0])
    is_whole_pipeline = has_steps and trial.fits and (not trial.observed or not for_scaling)
    return is_whole_pipeline or trial.shows_fit(for_scaling)


def _looks_scaled(trial: Trial) -> bool:
    """Whether the table reaches the predictor as a scaler's output would. Flags do not count."""
    numbers = trial.inputs.select_dtypes("number")
    columns = [cells.dropna().to_numpy() for _, cells in numbers.items() if cells.nunique() > 2]
    fractional = [values for values in columns if (values != values.round()).any()]
    if not fractional or not all(map(_is_scaled_column, fractional)):
        return False
    return all(np.abs(values).mean() < _MOST_MEAN_SIZE for values in columns)


def _is_scaled_column(values: FloatArray) -> bool:
    return bool(is_standardised(values) or 0 <= values.min() < values.max() <= _MOST_AFTER_MIN_MAX)
