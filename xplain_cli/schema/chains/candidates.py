"""The chains that a project's objects could make, going by their kinds, names and widths."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations, islice, permutations, product
from typing import Any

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
_MOST_BUILT, _MOST_TRIED = 3000, 80


def steps_apart(project: Project, predictor: Any) -> list[Step]:
    """The saved steps, less those that the predictor holds, or holds a copy of."""
    held = list(parts(predictor))

    def is_held(thing: Any) -> bool:
        alike = [part for part in held if type(part) is type(thing)]
        return any(part is thing or joblib.hash(part) == joblib.hash(thing) for part in alike)

    return [step for step in project.saved_steps if not is_held(step.action)]


def are_rivals(one: Step, other: Step) -> bool:
    """Whether they would do the same job on the same columns."""
    if isinstance(one.action, dict) and isinstance(other.action, dict):
        return _role(one) == _role(other) and bool(one.action.keys() & other.action.keys())
    if type(one.action) is not type(other.action) and not (one.is_scaler and other.is_scaler):
        return False
    ours, theirs = stored_names(one.action), stored_names(other.action)
    if ours and theirs:
        return bool(set(ours) & set(theirs))
    widths = {getattr(step.action, "n_features_in_", None) for step in (one, other)}
    return len(widths) == 1 and not one.is_list


def candidates(start: Chain, trials: Trials) -> tuple[list[Chain], XplainError | None]:
    """The chains that can be built, and otherwise why the fullest cannot."""
    project = trials.project
    saved = steps_apart(project, start.predictor)
    lists = _choices_of_lists(saved, start, project)
    if project.prepare is None:
        orders = _orders(_groups(saved), may_stack=len(project.models) == 1)
    else:
        orders = iter([[[step] for step in project.prepare]])
    found: dict[object, Chain] = {}
    errors = []
    for groups, named in islice(product(orders, lists), _MOST_BUILT):
        steps = (*map(_as_one, groups), *named)
        try:
            chain, estimator = trials.built(replace(start, steps=steps))
        except UsageError:
            raise
        except XplainError as error:
            errors.append((sum(not step.is_plain_data for step in steps), error))
            continue
        applied = applied_by(estimator)
        used = [
            step
            for group in groups
            for step in group
            if len(group) == 1 or applied & set(map(id, step.action.values()))
        ]
        chain = replace(chain, steps=(*used, *named))
        found.setdefault(_effect(chain, estimator), chain)
    if len(found) > _MOST_TRIED:
        raise XplainError(
            f"The saved objects could be joined in {len(found):,} ways, which is too many to try",
            f"name the steps with {option('prepare', 'STEP')}, in training's order",
        )
    return list(found.values()), max(errors, key=lambda each: each[0])[1] if errors else None


def _role(step: Step) -> int:
    """Where such a step usually stands. Of chains that predict alike, the usual one is shown."""
    action = step.action
    if isinstance(action, TableFunction):
        return 0
    if isinstance(action, dict):
        return 1 if any(isinstance(each, Fill) for each in action.values()) else 3
    return 2 if is_a(action, "_BaseImputer") else 4 if is_a(action, *ENCODERS) else 5


def _groups(saved: Sequence[Step]) -> list[list[Step]]:
    """Steps for single columns are tried together, since there may be one for every column."""
    groups: list[list[Step]] = []
    for step in sorted(saved, key=_role):
        if step.is_list or isinstance(getattr(step.action, "function", None), np.ufunc):
            continue
        for group in groups if isinstance(step.action, dict) else ():
            is_alike = (_role(group[0]), group[0].is_plain_data) == (
                _role(step),
                step.is_plain_data,
            )
            if is_alike and not any(are_rivals(step, each) for each in group):
                group.append(step)
                break
        else:
            groups.append([step])
    return groups


def _as_one(group: Sequence[Step]) -> Step:
    if len(group) == 1:
        return group[0]
    return replace(group[0], action={k: v for step in group for k, v in step.action.items()})


def _orders(groups: list[list[Step]], may_stack: bool) -> Iterator[Sequence[list[Step]]]:
    """Two rivals are tried in a row only if no other model could own one of them."""
    may_stack &= len(groups) <= _LONGEST
    for size in range(min(len(groups), _LONGEST) + 1):
        for chosen in combinations(groups, size):
            pairs = combinations([group[0] for group in chosen], 2)
            if not any(are_rivals(*p) and not (may_stack and p[0].is_scaler) for p in pairs):
                yield from permutations(chosen)


def _choices_of_lists(saved: Sequence[Step], start: Chain, project: Project) -> list[list[Step]]:
    """For each width at which something stored no names, a list of that length, or none."""
    named = project.prepare or []
    actions = [step.action for step in [*named, *saved] if not isinstance(step.action, list | dict)]
    widths = {getattr(each, "n_features_in_", 0) for each in actions if not stored_names(each)}
    own, width = model_inputs(start.predictor)
    widths = (widths | {None if own else width}) - {len(s.action) for s in named if s.is_list}
    by_width: dict[int, dict[tuple[str, ...], Step]] = defaultdict(dict)
    for step in (step for step in saved if step.is_list):
        # Without a width, nothing shows that a list is whole, so its key must say so.
        is_whole = not (own or width) and says(step.label, "features|columns|inputs|names|cols")
        is_other = says(step.label, "class.*|labels?|targets?|importan.*|metrics?|cat.*|num.*")
        if len(step.action) in widths or (is_whole and not is_other):
            by_width[len(step.action)].setdefault(tuple(step.action), step)
    options = [[None, *lists.values()] for lists in by_width.values()]
    return [[step for step in choice if step] for choice in product(*options)]


def _effect(chain: Chain, estimator: Any) -> object:
    """The same for chains that differ only in the order of steps on different columns."""
    history: dict[str, tuple[int, ...]] = defaultdict(tuple)
    for step in steps_in_front(estimator)[0]:
        if not isinstance(step, Rebuild) or step.as_array:
            history["#"] += (hash(tuple(getattr(step, "outputs", [id(step)]))), len(history))
        for part in getattr(step, "parts", ()):
            before = hash(tuple(history[name] for name in part.inputs))
            history.update(dict.fromkeys(part.outputs, (before, id(part.transformer))))
    return frozenset(chain.steps), chain.ignore, frozenset(history.items())
