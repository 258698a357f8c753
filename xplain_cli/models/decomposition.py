"""Read a whole model, steps included, as a link over sums.

The adapters give components, each of which may encode the rows in its own way. Here they are laid
side by side as one set of trees and one of linear terms, which is what the algorithms take.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from xplain_cli.core.arrays import Array
from xplain_cli.core.errors import describe
from xplain_cli.models.components import Component, Decomposition, Step, summed_weights
from xplain_cli.models.heads import Head
from xplain_cli.models.model import Model
from xplain_cli.models.model_code import model_code
from xplain_cli.models.pipelines import behind_mixing_steps
from xplain_cli.models.sums import LinearTerms, LinkedSum
from xplain_cli.models.trees import Tree, TreeEnsemble, UnsupportedModel


def decompose(model: Model, steps_done: int | None) -> LinkedSum | None:
    """The model as a function of the rows that leave its first `steps_done` steps.

    `steps_done` is None where the table's own columns are mixed. The result is None for a kind of
    model that is no sum, such as a function. `UnsupportedModel` says why one that could have been
    a sum is not.
    """
    try:
        parts = model.adapter.decompose(model.scale)
    except (AttributeError, KeyError) as error:
        raise UnsupportedModel(
            f"its library stores it in an unknown way ({describe(error)})"
        ) from error
    if parts is None:
        return None
    if steps_done is not None:
        parts = behind_mixing_steps(parts, model.steps[steps_done:])
    elif model.steps:
        raise UnsupportedModel("its steps give other results when run one column at a time")
    else:
        parts = parts.behind([partial(model.start, steps=0)], np.arange(len(model.columns)))
    return _lay_out(parts, model.adapter.absent_value() or 0.0)


def _lay_out(parts: Decomposition, absent: float) -> LinkedSum:
    """`absent` is what the caller takes an entry left out of a sparse matrix for."""
    forests = [each for each in parts.components if isinstance(each.body, TreeEnsemble)]
    linear = [each for each in parts.components if isinstance(each.body, LinearTerms)]
    trees = _trees(forests, parts.intercept, absent) if forests else None
    terms = _terms(linear, parts.intercept * (not forests)) if linear else None
    heads = tuple(
        (
            replace(each.body, recode=partial(_term_features, [each.steps]), sources=each.sources),
            each.mix,
        )
        for each in parts.components
        if isinstance(each.body, Head)
    )
    return LinkedSum(trees, terms, parts.link, heads, parts.intercept * (not forests + linear))


def _grouped(
    components: Sequence[Component], key: Callable[[Any], Hashable]
) -> list[list[Component]]:
    groups: dict[Hashable, list[Component]] = {}
    for component in components:
        groups.setdefault(key(component), []).append(component)
    return list(groups.values())


def _sources(group: Sequence[Component], features: Array) -> Array:
    """The input behind each of these features, for components that have the same steps."""
    known = [each.sources for each in group if each.sources is not None]
    return max(known, key=len)[features] if known else features


def _terms(components: Sequence[Component], intercept: Array) -> LinearTerms:
    groups = _grouped(components, lambda each: each.steps)
    weights = [summed_weights(group) for group in groups]
    # The type tells the algorithms how finely the model itself rounds.
    bodies: list[Any] = [each.body for each in components]
    single = any(body.weights.dtype == np.float32 for body in bodies)
    joined = np.vstack(weights).astype(np.float32 if single else float)
    if len(groups) == 1 and not groups[0][0].steps:
        return LinearTerms(joined, intercept)
    sources = [_sources(g, np.arange(len(w))) for g, w in zip(groups, weights, strict=True)]
    recode = partial(_term_features, [group[0].steps for group in groups])
    return LinearTerms(joined, intercept, recode, np.concatenate(sources))


def _term_features(encodings: Sequence[Sequence[Step]], rows: Any) -> Any:
    tables = [_encode(steps, rows) for steps in encodings]
    tables = [each if sparse.issparse(each) else _floats(each) for each in tables]
    if any(map(sparse.issparse, tables)):
        return sparse.hstack(list(map(sparse.csr_matrix, tables)), format="csr")
    return np.hstack(tables)


@dataclass(frozen=True)
class _TreeInput:
    """How some trees see the rows. Trees that see them alike share their features."""

    steps: tuple[Step, ...]
    absent_is_missing: bool
    single_precision: bool
    tiny: float
    zero_is_missing: frozenset[int]

    @classmethod
    def of(cls, part: Any) -> "_TreeInput":
        body, missing = part.body, bool(np.isnan(part.absent))
        return cls(part.steps, missing, body.single_precision, body.tiny, body.zero_is_missing)

    def numbers(self, rows: Any, features: Array) -> Array:
        """(rows, features), rounded as these trees round them, and NaN where they see a blank."""
        table = _encode(self.steps, rows)
        if sparse.issparse(table):
            entries = sparse.csr_matrix(table)[:, features].tocoo()
            numbers = np.full(entries.shape, np.nan if self.absent_is_missing else 0.0)
            numbers[entries.row, entries.col] = entries.data
        else:
            numbers = _floats(pd.DataFrame(table, copy=False).iloc[:, features])
        if self.tiny:
            numbers = np.where(np.abs(numbers) <= self.tiny, 0.0, numbers)
            numbers[(numbers == 0) & np.isin(features, list(self.zero_is_missing))] = np.nan
        with np.errstate(over="ignore"):
            return numbers.astype(np.float32) if self.single_precision else numbers


def _tree_features(inputs: Sequence[tuple[_TreeInput, Array]], rows: Any) -> Array:
    return np.hstack([each.numbers(rows, features) for each, features in inputs])


def _trees(components: Sequence[Component], intercept: Array, absent: float) -> TreeEnsemble:
    bodies: list[Any] = [each.body for each in components]
    tolerance = max(body.tolerance for body in bodies)
    groups = _grouped(components, _TreeInput.of)
    first = _TreeInput.of(components[0])
    if len(groups) == 1 and not first.steps and first.absent_is_missing == np.isnan(absent):
        trees = _mixed_trees([(each, None) for each in components])
        shared: TreeEnsemble = bodies[0]
        return replace(shared, trees=trees, intercept=intercept, tolerance=tolerance)
    inputs, sources, renumbered, start = [], [], [], 0
    for group in groups:
        features = np.unique(np.concatenate([each.features for each in group]))
        places = np.zeros(features[-1] + 1, np.intp)
        places[features] = start + np.arange(len(features))
        start += len(features)
        inputs.append((_TreeInput.of(group[0]), features))
        sources.append(_sources(group, features))
        renumbered += [(each, places) for each in group]
    return TreeEnsemble(
        _mixed_trees(renumbered),
        intercept,
        all(body.single_precision for body in bodies),
        tolerance,
        partial(_tree_features, inputs),
        sources=np.concatenate(sources),
    )


def _mixed_trees(components: Sequence[tuple[Any, Array | None]]) -> list[Tree]:
    """The trees with their leaves in the units of the sums, and their features at new places."""
    found = []
    for component, places in components:
        for tree in component.body.trees:
            mix = component.mix[tree.first_output :][: tree.value.shape[1]]
            if places is not None:
                tree = replace(tree, feature=places.take(tree.feature, mode="clip"))
            if len(sums := np.flatnonzero(mix.any(axis=0))):
                found.append((tree, sums.tolist(), tree.value @ mix[:, sums]))
    if not found:
        raise UnsupportedModel("it has no trees")
    # All trees must have one number of outputs. Failing that, each is repeated for each output.
    width = len(found[0][1])
    starts = [sums[0] - sums[0] % width for _, sums, _ in found]
    if any(
        sums != list(range(s, s + width)) for s, (_, sums, _) in zip(starts, found, strict=True)
    ):
        width = 1
    return [
        replace(tree, value=value[:, index : index + width], first_output=sums[index])
        for tree, sums, value in found
        for index in range(0, len(sums), width)
    ]


def _encode(steps: Sequence[Step], rows: Any) -> Any:
    if not steps:
        return rows
    with model_code():
        rows = rows.copy()  # A step may write to its input.
        for step in steps:
            rows = step(rows)
    return rows


def _floats(table: Any) -> Array:
    frame = pd.DataFrame(table, copy=False)
    single = (frame.dtypes == np.float32).all()
    return np.asarray(frame.to_numpy(np.float32 if single else float, na_value=np.nan))
