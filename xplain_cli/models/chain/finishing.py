"""What comes after a predictor: the mean of several, calibration, the target's units and labels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any

import numpy as np

from xplain_cli.core.errors import ModelError, UsageError, XplainError
from xplain_cli.core.text import names, option
from xplain_cli.models.adapters import adapter_for
from xplain_cli.models.adapters.base import VALUE
from xplain_cli.models.chain.kinds import as_labels, is_calibrator
from xplain_cli.models.lineage import model_inputs
from xplain_cli.models.model import check_usable
from xplain_cli.models.structure import OwnWrapper, pipeline_of, unroll


@dataclass(frozen=True, eq=False)
class Mean(OwnWrapper):
    """The mean of some models' outputs, such as those of the folds of a cross-validation."""

    members: Sequence[Any]

    @classmethod
    def of(cls, members: Sequence[Any]) -> "Mean":
        """The mean of these models, which must take the same columns and give the same outputs."""
        adapters = [check_usable(member) for member in members]
        if len({(adapter.scale(False), str(adapter.classes)) for adapter in adapters}) > 1:
            problem = "The models have different classes or kinds of output, so they have no mean"
        elif len({str(model_inputs(member)) for member in members}) > 1:
            problem = "The models take different columns, so xplain cannot take their mean"
        else:
            return cls(members)
        raise XplainError(problem, f"pick one with {option('key', 'NAME')}")


class ScoreKind(Enum):
    """Among the steps of `finish`, this says what the calibrator after it was fitted on."""

    PROBABILITY = "probability"
    RAW = "raw-score"  # the score before the model's link, or else its probability's log-odds


@dataclass(frozen=True)
class Calibration:
    """Turns a binary classifier's score into a calibrated probability."""

    calibrator: Any
    on_raw_score: bool  # or else on the second class's probability


@dataclass(frozen=True)
class Inverse:
    """Undoes the scaling of a regressor's target."""

    transformer: Any


@dataclass(frozen=True, eq=False)
class Finished(OwnWrapper):
    """One predictor, which is its only member, and then steps on its output."""

    members: Sequence[Any]
    steps: tuple[Calibration | Inverse | Callable[[Any], Any], ...] = ()
    labels: Sequence[Any] | None = None  # the classes' names, in place of the predictor's
    chunk_rows: int | None = None  # the most rows that a function is given in one call


def finished(
    estimator: Any,
    steps: Sequence[tuple[str, Any]],
    classes: Sequence[str] | None,
    chunk_rows: int | None,
) -> Any:
    """The estimator followed by these steps, and with `classes` as its labels.

    Each step comes with its name for messages.
    """
    if not steps and not classes:
        return estimator
    before, final = unroll(estimator)
    result = Finished([final], chunk_rows=chunk_rows)
    things = [thing for _, thing in steps]
    for place, (label, thing) in enumerate(steps):
        if not isinstance(thing, ScoreKind):
            on_raw_score = place > 0 and things[place - 1] is ScoreKind.RAW
            result = _followed_by(result, option("finish", label), thing, on_raw_score)
            continue
        calibrator_follows = place + 1 < len(things) and is_calibrator(things[place + 1])
        if result.steps or not calibrator_follows:
            raise UsageError(
                f"{option('finish', label)} says which of the model's scores a calibrator takes",
                f"give it first, and the calibrator next, with one more {option('finish', 'STEP')}",
            )
    if classes:
        result = _labelled(result, option("classes"), classes)
    named = [(str(place), step) for place, step in enumerate(before)]
    return pipeline_of([*named, ("model", result)]) if before else result


def _followed_by(model: Finished, flag: str, thing: Any, on_raw_score: bool) -> Finished:
    """The model with one more step on its output, or with labels if `thing` holds those.

    `flag` names the step for messages. `on_raw_score` applies if it is a calibrator.
    """
    adapter = adapter_for(model)
    step: Any
    labels = as_labels(thing)
    if labels is not None:
        return _labelled(model, flag, labels)
    if is_calibrator(thing):
        if adapter.classes and len(adapter.classes) != 2:
            raise XplainError(
                f"{flag} calibrates two classes, and the model has {len(adapter.classes)}",
                "calibrate them in a function, and give that as FILE.py:NAME",
            )
        step = Calibration(thing, on_raw_score)
    elif callable(getattr(thing, "inverse_transform", None)):
        if adapter.scale(False) != VALUE:
            problem = f"{flag} scales a target, and the model is no regressor"
            raise XplainError(problem, f"if it is for a feature, give it to {option('prepare')}")
        step = Inverse(thing)
    elif callable(thing):
        step = thing
    else:
        raise XplainError(
            f"{flag} is a {type(thing).__name__}",
            "give a calibrator, the target's scaler or label encoder, or a function",
        )
    return replace(model, steps=(*model.steps, step))


def _labelled(model: Finished, flag: str, labels: Sequence[Any]) -> Finished:
    """The model with these names for its classes, unless it stores others than 0, 1 and so on."""
    stored = adapter_for(Finished(model.members)).classes
    if stored is not None:
        if len(stored) != len(labels):
            problem = f"{flag} names {len(labels)} classes, and the model has {len(stored)}"
            raise XplainError(problem, "give one label for each, in the model's order")
        are_positions = stored == list(range(len(stored)))
        if not are_positions and list(map(str, stored)) != list(map(str, labels)):
            problem = f"The model stores its own labels, {names(stored)}"
            raise XplainError(problem, f"leave out {flag}")
    return replace(model, labels=labels)


def called(function: Callable[[Any], Any], outputs: Any) -> Any:
    """Apply the user's function to (rows, outputs) scores, and return (rows, its outputs).

    A single output is given to it as a flat array.
    """
    answer = np.asarray(function(outputs[:, 0] if outputs.shape[1] == 1 else outputs), float)
    if answer.shape[:1] != outputs.shape[:1]:
        problem = f"The function of {option('finish')} does not return a value for each row"
        raise ModelError(problem, "have it take and return an array")
    return answer.reshape(len(outputs), -1)
