"""Everything that was saved for a model, and the steps that the user has named.

A project is a lone model, or a dict, tuple or folder of objects. Nothing is chosen here:
`schema/chains` finds which of them make the model's chain.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, is_dataclass
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from xplain_cli.core.errors import XplainError
from xplain_cli.core.options import NONE, Options
from xplain_cli.core.text import names, option, quote
from xplain_cli.models.adapters.base import stored_names
from xplain_cli.models.chain.finishing import ScoreKind
from xplain_cli.models.chain.kinds import (
    Step,
    as_step,
    contents,
    from_statistics,
    is_calibrator,
    says,
)
from xplain_cli.models.chain.steps import Formula
from xplain_cli.models.column import Column
from xplain_cli.models.lineage import model_inputs
from xplain_cli.models.loaders.functions import Function, as_model, load_function
from xplain_cli.models.loaders.load import load, load_step
from xplain_cli.models.loaders.opened import noting_files
from xplain_cli.models.loaders.paths import (
    model_files,
    split_reference,
    step_file,
)
from xplain_cli.models.loaders.user_code import offering
from xplain_cli.models.model import can_predict, check_usable
from xplain_cli.models.rounds import with_rounds
from xplain_cli.models.structure import unroll

_DEEPEST = 5  # the levels of nested containers that are searched
_MOST_ENTRIES = (
    1000  # An inner container with more is data, such as a vocabulary, and is not entered.
)
# A model whose only column is named so takes another model's score.
_SCORE_WORDS = "scores?|prob.*|pred.*|logits?|logodds|odds|margin|decision|p"
_FUNCTIONS = {"exp": np.exp, "expm1": np.expm1}  # that `finish` knows by name


@dataclass(frozen=True)
class Project:
    """The loaded objects that a model's chain may be built from."""

    given: str | None  # MODEL, unless it was an object in memory
    options: Options
    entries: dict[str, Any]  # all that it holds, by dotted key; a lone model's key is ""
    models: dict[str, Any]  # the predictors among them
    saved_steps: list[Step]  # the rest that could prepare a table
    declared: dict[str, Column]  # columns that were declared beside a lone model
    # The steps that the user has named. None leaves them to be found.
    prepare: list[Step] | None
    finish: list[tuple[str, Any]] | None
    opened: set[Path]  # the files that were read to load it, and on its first calls

    @property
    def other_files(self) -> list[Path]:
        """The files that the model's own code has read, beyond those that the user named."""
        named = [path.resolve() for path in model_files(self.given, self.options).values()]
        return sorted(file for file in self.opened if not any(map(file.is_relative_to, named)))

    @cached_property
    def derived(self) -> list[Step]:
        """A step for each formula of `derive`."""
        return [Step(quote(text), Formula.parse(text)) for text in self.options.derive]

    @cached_property
    def column_names(self) -> list[str]:
        """The names to look for in a table's header: the models' columns, and then the steps'."""
        of_steps = [name for step in self.derived for name in step.action.inputs]
        for step in [*(self.prepare or ()), *self.saved_steps]:
            if isinstance(step.action, list | dict):
                of_steps += step.action
            else:
                of_steps += stored_names(step.action) or ()
        of_models: list[str] = []
        for model in self.models.values():
            with suppress(XplainError):
                stored, _ = model_inputs(model)
                of_models += stored or self.declared
        return list(dict.fromkeys([*of_models, *of_steps]))


def open_project(model: Any, options: Options) -> Project:
    """Load a model, whatever was saved with it, and the steps that the options name.

    `model` is a path, a function's `score.py:predict`, or an object already loaded.
    """
    given = str(model) if isinstance(model, str | Path) else None
    declared: dict[str, Column] = {}
    opened: set[Path] = set()
    # The scripts of `imports` also serve a step's file, so the steps are loaded here too.
    with noting_files(opened), offering(options.imports, Path(given or "")):
        if given is not None:
            model, declared = load(given, options.trust)
        entries = dict(_flattened(model))
        prepare = [_resolve("prepare", step, entries, options.trust) for step in options.prepare]
        finish = [_resolve("finish", step, entries, options.trust) for step in options.finish]

    if entries:
        models = _predictors(entries, [thing for _, thing in prepare + finish])
        saved_steps = list(_steps_in(model, "", models))
    else:
        models = {"": as_model(model)}
        saved_steps = []
        check_usable(models[""])
        if options.key is not None:
            raise XplainError("The model file holds no dict", f"leave out {option('key')}")

    before = []
    for label, thing in prepare:
        if label != NONE:
            step, lists = _one_step(label, thing)
            before.append(step)
            saved_steps += lists
    after = [(label, _unwrapped(thing)) for label, thing in finish if label != NONE]
    return Project(
        given=given,
        options=options,
        entries=entries,
        models=with_rounds(models, options.rounds),
        saved_steps=saved_steps,
        declared=declared,
        prepare=before if prepare else None,
        finish=after if finish else None,
        opened=opened,
    )


def is_predictor(thing: Any) -> bool:
    """Whether it can predict, and so can the estimator at its end.

    A pipeline of transformers has a `predict` attribute too, and is no predictor.
    """
    with suppress(XplainError, AttributeError):
        return can_predict(thing) and can_predict(unroll(thing)[1])
    return can_predict(thing)


def is_unfitted(thing: Any) -> bool:
    """Whether it is a model that was never trained."""
    if not hasattr(type(thing), "fit") or not is_predictor(thing):
        return False
    try:
        check_usable(thing)
    except XplainError as error:
        # Any other reason why it cannot be explained is given if it is chosen.
        return "has not been fitted" in error.message
    return False


def _held_by(thing: Any) -> dict[str, Any]:
    """What a container holds, by key. A model, a transformer or a function holds nothing.

    A container is a dict, list or tuple, a plain record, or the folds of LightGBM's `cv`.
    """
    if type(thing).__name__ == "CVBooster":  # It answers to any name, `predict` included.
        return contents(thing.boosters)
    if can_predict(thing):
        return {}
    is_record = isinstance(thing, SimpleNamespace) or is_dataclass(thing)
    has_fields = is_record and hasattr(thing, "__dict__")
    if has_fields and not hasattr(thing, "transform") and not callable(thing):
        return contents(vars(thing))
    return contents(thing)


def _is_searched(held: Mapping[str, Any], depth: int) -> bool:
    return depth == 0 or len(held) <= _MOST_ENTRIES


def _flattened(thing: Any, path: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Yield everything that nested containers hold, each with its dotted key."""
    held = _held_by(thing)
    if depth < _DEEPEST and _is_searched(held, depth):
        scalers = from_statistics(held)  # Each stands in for the first of its two statistics.
        for key, value in held.items():
            yield path + key, scalers.get(key, value)
            yield from _flattened(value, f"{path}{key}.", depth + 1)


def _predictors(entries: Mapping[str, Any], steps: Sequence[Any]) -> dict[str, Any]:
    """The fitted models among the entries, other than those that the user named as `steps`.

    A calibrator counts only if there is no other model.
    """
    predictors = {
        key: thing
        for key, thing in entries.items()
        if not _held_by(thing) and is_predictor(thing) and not any(thing is step for step in steps)
    }
    if not predictors:
        raise XplainError(
            f"What was saved holds no entry with a predict method, only {names(entries)}",
            "save the fitted model itself",
        )
    # A script may also save the untrained model that it gave to a search.
    fitted = {key: thing for key, thing in predictors.items() if not is_unfitted(thing)}
    if not fitted:
        check_usable(next(iter(predictors.values())))  # This raises, and says so.
    return {key: thing for key, thing in fitted.items() if not calibrates(thing)} or fitted


def calibrates(thing: Any) -> bool:
    """Whether it is a fitted calibrator of another model's score.

    A logistic regression on one named column is a model, unless that column is named as a score.
    """
    if not is_calibrator(thing) or is_unfitted(thing):
        return False
    inputs = stored_names(thing) or ["score"]
    return says(inputs[0], _SCORE_WORDS)


def _steps_in(thing: Any, path: str, models: Mapping[str, Any], depth: int = 0) -> Iterator[Step]:
    """Yield whatever in nested containers could prepare a table, labelled by its dotted key."""
    held = _held_by(thing)
    for key, scaler in from_statistics(held).items():
        yield Step(path + key, scaler, is_plain_data=True)
    if not _is_searched(held, depth):
        return
    for key, value in held.items():
        label = path + key
        if label in models or calibrates(value) or is_unfitted(value):
            continue
        holds_model = any(name.startswith(f"{label}.") for name in models)
        step = None if holds_model else as_step(label, value)
        if step is not None:
            yield step
        elif depth < _DEEPEST:
            yield from _steps_in(value, f"{label}.", models, depth + 1)


def _resolve(
    keyword: str, given: Any, entries: Mapping[str, Any], trust: Sequence[str]
) -> tuple[str, Any]:
    """Find what one value of `prepare` or `finish` stands for, and return its label and object.

    `keyword` says which of the two. The value may be the object itself, a word with a fixed
    meaning, a key of the `entries`, a script's function, or a file with perhaps a key in it.
    """
    if not isinstance(given, str):
        return getattr(given, "__name__", type(given).__name__), given
    if keyword == "finish" and given in [kind.value for kind in ScoreKind]:
        return given, ScoreKind(given)
    if given == NONE or given in entries:
        return given, entries.get(given)
    script, function = split_reference(given)
    if function is not None:
        loaded = load_function(script, function)
        if not isinstance(loaded, Function):
            return given, loaded
        return given, _Called(loaded)
    file, key = step_file(given)
    if file.is_file():
        loaded = load_step(file, trust)
        held = dict(_flattened(loaded))
        if key and key not in held:
            raise XplainError(f"{file} holds no {quote(key)}", f"choose from {names(held)}")
        return given, held[key] if key else loaded
    if keyword == "finish" and given in _FUNCTIONS:
        return given, _FUNCTIONS[given]
    if entries:
        raise XplainError(
            f"{option(keyword, given)} is neither a file nor in the model's dict or folder",
            f"give a path, or one of {names(key for key in entries if '.' not in key)}",
        )
    hint = f"give {option(keyword)} the path of a saved step, or a function as FILE.py:NAME"
    raise XplainError(f"There is no file {file}", hint)


class _Called:
    """A script's function, in the form that workers can be sent."""

    def __init__(self, function: Function) -> None:
        self._function = function
        self.feature_names_in_ = function.feature_names_in_

    def __call__(self, rows: Any) -> Any:
        return self._function.predict(rows)


def _one_step(label: str, thing: Any) -> tuple[Step, list[Step]]:
    """The step that this is or holds, and any lists of columns that were saved with it."""
    whole = as_step(label, thing)
    if whole is not None:
        return whole, []
    separator = ":" if Path(label).is_file() else "."
    held = list(_steps_in(thing, label + separator, {}))
    # A fitted object is meant before plain data, and plain data before a list of names.
    fitted = [step for step in held if not step.is_plain_data]
    candidates = fitted or [step for step in held if not step.is_list] or held
    if len(candidates) == 1:
        chosen = candidates[0]
        return chosen, [step for step in held if step.is_list and step is not chosen]
    if candidates:
        problem = f"{option('prepare', label)} holds {names(step.label for step in candidates)}"
        raise XplainError(problem, f"give each to its own {option('prepare')}, in training's order")
    raise XplainError(
        f"{option('prepare', label)} is a {type(thing).__name__}, not a transformer",
        "give a scaler, an encoder, a mapping, a list of column names or a function",
    )


def _unwrapped(thing: Any) -> Any:
    """The one fitted object, or scaler's statistics, that a container holds. Or else `thing`."""
    fitted = [entry for entry in contents(thing).values() if hasattr(entry, "fit")]
    fitted = fitted or list(from_statistics(thing).values())
    return fitted[0] if len(fitted) == 1 else thing
