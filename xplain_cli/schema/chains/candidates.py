"""The chains that a project's objects could make, going by their kinds, names and widths."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from enum import IntEnum
from itertools import combinations, islice, permutations, product
from typing import Any, NamedTuple

import joblib
import numpy as np

from xplain_cli.core.errors import UsageError, XplainError
from xplain_cli.core.text import option
from xplain_cli.models.adapters.base import stored_names
from xplain_cli.models.chain.kinds import Step, says
from xplain_cli.models.chain.steps import Fill, Rebuild, TableFunction, steps_in_front
from xplain_cli.models.lineage import model_inputs
from xplain_cli.models.loaders.project import Project
from xplain_cli.models.parts import parts
from xplain_cli.models.structure import ENCODERS, is_a
from xplain_cli.schema.chains.trial import Chain, Trials, applied_by

_LONGEST = 5  # steps that are tried in every order
_MOST_BUILT = 3000  # This bounds the time spent on building chains. Any more are passed over.
_MOST_TRIED = 80  # With more chains than this to try, the user is asked to name the steps.


class _Role(IntEnum):
    """Kinds of step, in their usual order. Of chains that predict alike, the usual one is shown."""

    FUNCTION = 0
    FILL_VALUES = 1
    IMPUTER = 2
    BY_COLUMN = 3  # a dict of encoders or other transformers
    ENCODER = 4
    OTHER = 5


class BuiltChains(NamedTuple):
    chains: list[Chain]
    error: XplainError | None  # why the fullest of the other chains cannot be built


def steps_apart(project: Project, predictor: Any) -> list[Step]:
    """The saved steps, less those that the predictor holds, or holds a copy of."""
    held = list(parts(predictor))

    def is_held(thing: Any) -> bool:
        alike = [part for part in held if type(part) is type(thing)]
        return any(part is thing or joblib.hash(part) == joblib.hash(thing) for part in alike)

    return [step for step in project.saved_steps if not is_held(step.action)]


def are_rivals(first: Step, second: Step) -> bool:
    """Whether two steps would do the same job on the same columns, as two scalers might."""
    if isinstance(first.action, dict) and isinstance(second.action, dict):
        return _role(first) == _role(second) and bool(first.action.keys() & second.action.keys())
    if type(first.action) is not type(second.action) and not (first.is_scaler and second.is_scaler):
        return False
    first_names = stored_names(first.action)
    second_names = stored_names(second.action)
    if first_names and second_names:
        return bool(set(first_names) & set(second_names))
    widths = {getattr(step.action, "n_features_in_", None) for step in (first, second)}
    return len(widths) == 1 and not first.is_list


def candidates(start: Chain, trials: Trials) -> BuiltChains:
    """The distinct chains that can be built by putting saved steps before `start`'s predictor.

    If the user has named the steps, only saved lists of column names are added to those.
    """
    project = trials.project
    saved = steps_apart(project, start.predictor)
    choices_of_lists = _choices_of_lists(saved, start, project)
    if project.prepare is None:
        orders = _orders(_groups(saved), may_stack=len(project.models) == 1)
    else:
        orders = iter([[[step] for step in project.prepare]])

    by_effect: dict[object, Chain] = {}
    fullest_error = None
    most_fitted_steps = -1
    for groups, lists in islice(product(orders, choices_of_lists), _MOST_BUILT):
        steps = (*map(_as_one, groups), *lists)
        try:
            chain, estimator = trials.built(replace(start, steps=steps))
        except UsageError:
            raise
        except XplainError as error:
            fitted_steps = sum(not step.is_plain_data for step in steps)
            if fitted_steps > most_fitted_steps:
                fullest_error = error
                most_fitted_steps = fitted_steps
            continue
        chain = replace(chain, steps=(*_applied_steps(groups, estimator), *lists))
        by_effect.setdefault(_effect(chain, estimator), chain)
    if len(by_effect) > _MOST_TRIED:
        raise XplainError(
            f"The saved objects could be joined in {len(by_effect):,} ways, which is too many to "
            "try",
            f"name the steps with {option('prepare', 'STEP')}, in training's order",
        )
    return BuiltChains(list(by_effect.values()), fullest_error)


def _applied_steps(groups: Sequence[list[Step]], estimator: Any) -> list[Step]:
    """The groups' steps, less those of a larger group that the estimator applies to no column."""
    applied = applied_by(estimator)
    return [
        step
        for group in groups
        for step in group
        if len(group) == 1 or applied & set(map(id, step.action.values()))
    ]


def _role(step: Step) -> _Role:
    """The step's kind, which sets where it usually stands in a chain."""
    action = step.action
    if isinstance(action, TableFunction):
        return _Role.FUNCTION
    if isinstance(action, dict):
        fills = any(isinstance(part, Fill) for part in action.values())
        return _Role.FILL_VALUES if fills else _Role.BY_COLUMN
    if is_a(action, "_BaseImputer"):
        return _Role.IMPUTER
    return _Role.ENCODER if is_a(action, *ENCODERS) else _Role.OTHER


def _groups(saved: Sequence[Step]) -> list[list[Step]]:
    """The steps in groups that are each tried as one step, in their usual order.

    Steps for single columns are grouped, since there may be one for every column. Lists of names
    and NumPy's functions are left out.
    """
    groups: list[list[Step]] = []
    for step in sorted(saved, key=_role):
        if step.is_list or isinstance(getattr(step.action, "function", None), np.ufunc):
            continue
        group = next((group for group in groups if _may_join(step, group)), None)
        if group is None:
            groups.append([step])
        else:
            group.append(step)
    return groups


def _may_join(step: Step, group: Sequence[Step]) -> bool:
    """Whether a step is a dict by column like the group's, for columns that the group lacks."""
    if not isinstance(step.action, dict):
        return False
    is_alike = _role(group[0]) == _role(step) and group[0].is_plain_data == step.is_plain_data
    return is_alike and not any(are_rivals(step, member) for member in group)


def _as_one(group: Sequence[Step]) -> Step:
    if len(group) == 1:
        return group[0]
    return replace(
        group[0],
        action={column: action for step in group for column, action in step.action.items()},
    )


def _orders(groups: list[list[Step]], may_stack: bool) -> Iterator[Sequence[list[Step]]]:
    """Yield every order of every choice of a few groups, the shortest first.

    Two rivals come together only if they are scalers and `may_stack`, which says that no other
    model could own one of them.
    """
    may_stack &= len(groups) <= _LONGEST
    for size in range(min(len(groups), _LONGEST) + 1):
        for chosen in combinations(groups, size):
            pairs = combinations([group[0] for group in chosen], 2)
            has_rivals = any(
                are_rivals(first, second) and not (may_stack and first.is_scaler)
                for first, second in pairs
            )
            if not has_rivals:
                yield from permutations(chosen)


def _choices_of_lists(saved: Sequence[Step], start: Chain, project: Project) -> list[list[Step]]:
    """Every way to choose among the saved lists of column names.

    For each width at which a step or the model stored no names, a choice has one list of that
    length, or none.
    """
    named = project.prepare or []
    actions = [step.action for step in [*named, *saved] if not isinstance(step.action, list | dict)]
    widths = {
        getattr(action, "n_features_in_", 0) for action in actions if not stored_names(action)
    }
    model_names, width = model_inputs(start.predictor)
    if not model_names:
        widths.add(width)
    widths -= {len(step.action) for step in named if step.is_list}
    by_width: dict[int, dict[tuple[str, ...], Step]] = defaultdict(dict)
    for step in (step for step in saved if step.is_list):
        # Without a width, nothing shows that a list is whole, so its key must say so.
        is_whole = not (model_names or width) and says(
            step.label, "features|columns|inputs|names|cols"
        )
        is_other = says(step.label, "class.*|labels?|targets?|importan.*|metrics?|cat.*|num.*")
        if len(step.action) in widths or (is_whole and not is_other):
            by_width[len(step.action)].setdefault(tuple(step.action), step)
    options = [[None, *lists.values()] for lists in by_width.values()]
    return [[step for step in choice if step] for choice in product(*options)]


def _effect(chain: Chain, estimator: Any) -> object:
    """A key shared by chains that differ only in the order of steps on different columns."""
    # By column, a fingerprint of what has made it. Under "#" are the steps on the whole table.
    history: dict[str, tuple[int, ...]] = defaultdict(tuple)
    for step in steps_in_front(estimator)[0]:
        if not isinstance(step, Rebuild) or step.as_array:
            history["#"] += (hash(tuple(getattr(step, "outputs", [id(step)]))), len(history))
        for part in getattr(step, "parts", ()):
            before = hash(tuple(history[name] for name in part.inputs))
            history.update(dict.fromkeys(part.outputs, (before, id(part.transformer))))
    return frozenset(chain.steps), chain.ignore, frozenset(history.items())
