"""Read a whole model, steps included, as a link over sums.

The adapters give components, each of which may encode the rows in its own way. Here they are laid
side by side as one set of trees and one of linear terms, which is what the algorithms take.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from xplain_cli.core.arrays import FloatArray, IndexArray
from xplain_cli.core.errors import describe
from xplain_cli.models.components import Component, Decomposition, Transform, summed_weights
from xplain_cli.models.heads import Head
from xplain_cli.models.model import Model
from xplain_cli.models.model_code import model_code
from xplain_cli.models.pipelines import behind_mixing_steps
from xplain_cli.models.sums import LinearTerms, LinkedSum
from xplain_cli.models.trees import Tree, TreeEnsemble, UnsupportedModel


def decompose(model: Model, steps_done: int | None) -> LinkedSum | None:
    """The model as a link over sums, of the rows that leave its first `steps_done` steps.

    `steps_done` is None where the table's own columns are mixed. The result is None for a kind of
    model that is no sum, such as a function. `UnsupportedModel` says why one that could have been a
    sum is not.
    """
    try:
        form = model.adapter.decompose(model.scale)
    except (AttributeError, KeyError) as error:
        raise UnsupportedModel(
            f"its library stores it in an unknown way ({describe(error)})"
        ) from error
    if form is None:
        return None
    if steps_done is not None:
        form = behind_mixing_steps(form, model.steps[steps_done:])
    elif model.steps:
        raise UnsupportedModel("its steps give other results when run one column at a time")
    else:
        form = form.behind([partial(model.start, steps=0)], np.arange(len(model.columns)))
    return _lay_out(form, model.adapter.absent_value() or 0.0)


def _lay_out(form: Decomposition, absent: float) -> LinkedSum:
    """Join the components into one set of trees, one of linear terms, and a list of heads.

    `absent` is what the caller takes an entry left out of a sparse matrix for.
    """
    forests = [part for part in form.components if isinstance(part.body, TreeEnsemble)]
    linear = [part for part in form.components if isinstance(part.body, LinearTerms)]

    # The trees take the intercept, or else the terms do. What follows them gets zeros.
    intercept = form.intercept
    trees = None
    if forests:
        trees = _joined_trees(forests, intercept, absent)
        intercept = 0 * intercept
    terms = None
    if linear:
        terms = _joined_terms(linear, intercept)
        intercept = 0 * intercept

    heads = []
    for part in form.components:
        if isinstance(part.body, Head):
            recode = partial(_term_features, [part.steps])
            heads.append((replace(part.body, recode=recode, sources=part.sources), part.mix))
    return LinkedSum(trees, terms, form.link, tuple(heads), intercept)


def _grouped(
    components: Sequence[Component], key: Callable[[Any], Hashable]
) -> list[list[Component]]:
    groups: dict[Hashable, list[Component]] = {}
    for component in components:
        groups.setdefault(key(component), []).append(component)
    return list(groups.values())


def _sources(group: Sequence[Component], features: IndexArray) -> IndexArray:
    """The input behind each of these features, for components that have the same steps."""
    known = [part.sources for part in group if part.sources is not None]
    return max(known, key=len)[features] if known else features


def _joined_terms(components: Sequence[Component], intercept: FloatArray) -> LinearTerms:
    """Join linear components. Those with the same steps share features, and add their weights."""
    groups = _grouped(components, lambda part: part.steps)
    weights = [summed_weights(group) for group in groups]
    # The type tells the algorithms how finely the model itself rounds.
    bodies: list[Any] = [part.body for part in components]
    is_single = any(body.weights.dtype == np.float32 for body in bodies)
    joined = np.vstack(weights).astype(np.float32 if is_single else float)
    encodings = [group[0].steps for group in groups]
    if len(groups) == 1 and not encodings[0]:
        return LinearTerms(joined, intercept)
    sources = [
        _sources(group, np.arange(len(group_weights)))
        for group, group_weights in zip(groups, weights, strict=True)
    ]
    recode = partial(_term_features, encodings)
    return LinearTerms(joined, intercept, recode, np.concatenate(sources))


def _term_features(encodings: Sequence[Sequence[Transform]], rows: Any) -> Any:
    """The rows as each run of steps encodes them, side by side: (rows, features).

    The result is sparse if any of the encodings is.
    """
    tables = [_encode(steps, rows) for steps in encodings]
    tables = [table if sparse.issparse(table) else _floats(table) for table in tables]
    if any(map(sparse.issparse, tables)):
        return sparse.hstack(list(map(sparse.csr_matrix, tables)), format="csr")
    return np.hstack(tables)


@dataclass(frozen=True)
class _TreeInput:
    """How some trees see the rows. Trees that see them alike share their features."""

    steps: tuple[Transform, ...]
    absent_is_missing: bool
    single_precision: bool
    tiny: float
    zero_is_missing: frozenset[int]

    @classmethod
    def of(cls, part: Any) -> "_TreeInput":
        return cls(
            steps=part.steps,
            absent_is_missing=bool(np.isnan(part.absent)),
            single_precision=part.body.single_precision,
            tiny=part.body.tiny,
            zero_is_missing=part.body.zero_is_missing,
        )

    def numbers(self, rows: Any, features: IndexArray) -> FloatArray:
        """The (rows, features) that these trees test: rounded their way, and NaN for a blank."""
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


def _tree_features(inputs: Sequence[tuple[_TreeInput, IndexArray]], rows: Any) -> FloatArray:
    """The features that each group of trees tests, side by side: (rows, features)."""
    return np.hstack([tree_input.numbers(rows, features) for tree_input, features in inputs])


def _joined_trees(
    components: Sequence[Component], intercept: FloatArray, absent: float
) -> TreeEnsemble:
    """Join components of trees into one ensemble.

    Unless all of them take the rows as they are, each group that sees the rows alike gets its own
    run of features, and the ensemble's `recode` computes those.
    """
    bodies: list[Any] = [part.body for part in components]
    tolerance = max(body.tolerance for body in bodies)
    groups = _grouped(components, _TreeInput.of)
    first = _TreeInput.of(components[0])
    if len(groups) == 1 and not first.steps and first.absent_is_missing == np.isnan(absent):
        trees = _trees_of_sums([(part, None) for part in components])
        shared: TreeEnsemble = bodies[0]
        return replace(shared, trees=trees, intercept=intercept, tolerance=tolerance)

    inputs = []
    sources = []
    renumbered = []
    start = 0
    for group in groups:
        features = np.unique(np.concatenate([part.features for part in group]))
        new_places = np.zeros(features[-1] + 1, np.intp)
        new_places[features] = start + np.arange(len(features))
        start += len(features)
        inputs.append((_TreeInput.of(group[0]), features))
        sources.append(_sources(group, features))
        renumbered += [(part, new_places) for part in group]
    return TreeEnsemble(
        _trees_of_sums(renumbered),
        intercept,
        single_precision=all(body.single_precision for body in bodies),
        tolerance=tolerance,
        recode=partial(_tree_features, inputs),
        sources=np.concatenate(sources),
    )


class _Addend(NamedTuple):
    """A tree, and what it adds to the model's sums."""

    tree: Tree
    sums: list[int]  # those that it adds to
    values: FloatArray  # (nodes, those sums)

    def fills_block(self, width: int) -> bool:
        """Whether its sums are `width` in a row, from a multiple of `width`."""
        start = self.sums[0] - self.sums[0] % width
        return self.sums == list(range(start, start + width))


def _trees_of_sums(components: Sequence[tuple[Any, IndexArray | None]]) -> list[Tree]:
    """The components' trees, with each one's `mix` applied to its leaves.

    Each component comes with the new place of each of its features, or None if they stay.
    """
    addends = []
    for component, new_places in components:
        for tree in component.body.trees:
            mix = component.mix[tree.first_output :][: tree.value.shape[1]]
            if new_places is not None:
                tree = replace(tree, feature=new_places.take(tree.feature, mode="clip"))
            sums = np.flatnonzero(mix.any(axis=0))
            if len(sums):
                addends.append(_Addend(tree, sums.tolist(), tree.value @ mix[:, sums]))
    if not addends:
        raise UnsupportedModel("it has no trees")
    # All trees must have one number of outputs. Failing that, each is repeated for each output.
    width = len(addends[0].sums)
    if not all(addend.fills_block(width) for addend in addends):
        width = 1
    return [
        replace(tree, value=values[:, index : index + width], first_output=sums[index])
        for tree, sums, values in addends
        for index in range(0, len(sums), width)
    ]


def _encode(steps: Sequence[Transform], rows: Any) -> Any:
    """Pass the rows through these steps, in order."""
    if not steps:
        return rows
    with model_code():
        rows = rows.copy()  # A step may write to its input.
        for step in steps:
            rows = step(rows)
    return rows


def _floats(table: Any) -> FloatArray:
    """A table as an array: of float32 if all its columns are, and otherwise of float64."""
    frame = pd.DataFrame(table, copy=False)
    is_single = (frame.dtypes == np.float32).all()
    return np.asarray(frame.to_numpy(np.float32 if is_single else float, na_value=np.nan))
