"""Exact interactions I(S), for every set of up to a few players.

I(S) is what S adds beyond its subsets: the Möbius transform of the coalitions' values (`mobius`).
Those values come from the model's sums where they have a closed form, and else from its predict.
Source: Štrumbelj and Kononenko (JMLR 2010), definition 2.

Results are (weightings, sets, outputs): first for the background and then, if it was cut, for each
of its folds. The empty set's interaction is the baseline.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from xplain_cli.algorithms import cost
from xplain_cli.algorithms.fallback import with_fallback
from xplain_cli.algorithms.grid import MAX_GRID, GridEnumeration
from xplain_cli.algorithms.mobius import Subsets, count_sets
from xplain_cli.algorithms.planner import Plan
from xplain_cli.algorithms.refusals import raw_is_exact
from xplain_cli.algorithms.sums import ExactSums
from xplain_cli.core.arrays import FloatArray, IndexArray
from xplain_cli.core.errors import XplainError
from xplain_cli.core.text import amount, duration, option
from xplain_cli.games.background import UniformBackground
from xplain_cli.games.game import Batch
from xplain_cli.games.masker import MaskedSamples
from xplain_cli.models.sums import LinkedSum

MAX_SETS = 1_000_000  # An order that makes more is refused.
_VALUES_HELD = 1_000_000  # background rows times sets, in one part of the work
_COALITIONS_AT_ONCE = 256  # Each has an entry for every player, so this bounds the memory.


def find_interactions(
    plan: Plan, batch: Batch, outputs: IndexArray, order: int
) -> tuple[Subsets, FloatArray]:
    """The sets of up to `order` players, and their interactions for the one row of `batch`."""
    players = len(batch.game.players)
    sets = count_sets(players, order)
    if sets > MAX_SETS:
        raise XplainError(
            f"Order {order} with {players} features makes {amount(sets)} sets, each needing a "
            f"model row per background row, and the limit is {amount(MAX_SETS)} sets",
            f"lower {option('order')}, or join features with {option('group')}",
        )
    subsets = Subsets(players, order)

    def compute(form: LinkedSum | None) -> FloatArray:
        exact = plan.exact
        if form is not None and isinstance(exact, ExactSums) and _is_affordable(exact, order):
            return _from_sums(exact, batch, outputs, subsets)
        return _by_predicting(plan, batch, outputs, subsets)

    return subsets, with_fallback(compute, plan.problem.form)


def _by_predicting(plan: Plan, batch: Batch, outputs: IndexArray, subsets: Subsets) -> FloatArray:
    """The interactions from the model's own predict, unless that would cost too much."""
    space = batch.game.masker.space
    if space is not None:
        return _on_grid(plan, batch, space, outputs, subsets)[None]
    sizes = batch.differing(0).sum(axis=1).tolist()
    _check_cost(plan, sum(count_sets(size, subsets.order) for size in sizes), subsets.order)
    return _against_rows(batch, outputs, subsets)


def _is_affordable(exact: ExactSums, order: int) -> bool:
    """Whether interactions from the model's sums would be done within the limit on time.

    Only trees against background rows are costed. Anything else passes.
    """
    forest = exact.form.forest
    background = exact.game.background
    if forest is None or exact.game.masker.space is not None:
        return True
    sizes = (forest.size_of(forest.roots), count_sets(forest.players_on_path, order))
    seconds = cost.tree_interactions_seconds(*sizes, len(background))
    return seconds < cost.LONGEST_INTERACTIONS_SECONDS


def _shares(batch: Batch) -> FloatArray:
    """The (weightings, background rows) weights, which add up to 1 for each weighting."""
    background = batch.game.background
    weightings = [background.weights]
    if background.variance_factor:
        weightings.append(background.folds)
    weights = np.vstack(weightings)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def _check_cost(plan: Plan, evaluations: float, order: int) -> None:
    """Refuse so many model rows if they pass --max-evals or, without it, would take too long."""
    need = f"Order {order} needs {amount(evaluations)} model rows"
    most = plan.problem.options.max_evals
    fix = f"lower {option('order')} or {option('background_size')}, "
    fix += f"or join features with {option('group')}"
    if most is not None:
        if evaluations > most:
            raise XplainError(f"{need}, and {option('max_evals')} is {amount(most)}", fix)
    else:
        seconds = cost.seconds_to_predict(plan.problem.samples.game, evaluations)
        if seconds > cost.LONGEST_INTERACTIONS_SECONDS:
            raise XplainError(
                f"{need}, which takes {duration(seconds)} on one core",
                f"{fix}, or set {option('max_evals')} high enough to run it anyway",
            )


def _from_sums(exact: ExactSums, batch: Batch, outputs: IndexArray, subsets: Subsets) -> FloatArray:
    """The interactions from the model's trees and linear terms. Terms add only to sets of one."""
    form = exact.form
    background = batch.game.background
    row = form.check(batch).features
    if form.forest is not None and batch.game.masker.space is not None:
        parts = np.array_split(subsets.members, 1 + len(subsets) // _COALITIONS_AT_ONCE)
        values = [exact.coalition_values(batch.rows, subsets.as_coalitions(part)) for part in parts]
        return subsets.to_interactions(np.vstack(values))[:, outputs][None]

    weightings = exact.weightings(bool(background.variance_factor))
    in_sums = np.zeros((len(weightings), len(subsets), len(form.intercept)))
    singles = slice(1, 1 + subsets.players)
    for place, weighting in enumerate(weightings):
        if weighting.trees:
            in_sums[place] += weighting.trees.interactions(row.tested, subsets)
        for index in range(len(form.intercept)):
            in_sums[place, singles, index] += weighting.linear_shapley(row, index)[0]

    interactions = form.output_map.changes(in_sums, outputs, axis=2)
    interactions[:, 0] = (_shares(batch) @ background.scores)[:, outputs]
    interactions[0, 0] = exact.baseline[outputs]
    return interactions


def _on_grid(
    plan: Plan, batch: Batch, space: UniformBackground, outputs: IndexArray, subsets: Subsets
) -> FloatArray:
    """The (sets, outputs) interactions under the uniform reference, from the grid of its space."""

    def check(size: float) -> None:
        """Refuse so many model rows if they are past the grid's limit, or cost too much."""
        if size > MAX_GRID:
            raw = f"{option('raw')} or " if raw_is_exact(plan.problem) else ""
            raise XplainError(
                f"Under the uniform reference, exact interactions for this model need "
                f"{amount(size)} model rows, and the limit is {amount(MAX_GRID)}",
                f"use {raw}{option('reference', 'data')}",
            )
        _check_cost(plan, size, subsets.order)

    check(space.grid_size)
    grid = plan.exact
    if not isinstance(grid, GridEnumeration):
        grid = GridEnumeration(batch.game, space)
    check(grid.cost_of_rows(batch)[0])
    table, varying = grid.coalition_values(replace(batch, game=grid.game), 0, outputs)

    # Each player's bit in a coalition's number. The padding, -1, reads the 0 at the end.
    bits = np.zeros(subsets.players + 1, np.int64)
    bits[varying] = 2 ** np.arange(len(varying))[::-1]
    return subsets.to_interactions(table[bits[subsets.members].sum(axis=1)])


def _against_rows(batch: Batch, outputs: IndexArray, subsets: Subsets) -> FloatArray:
    """The interactions against each background row by the model's predict, and then their means.

    Against one background row, only sets of the players that differ can interact.
    """
    background = batch.game.background
    differing = batch.differing(0)
    shares = _shares(batch)
    sizes = differing.sum(axis=1)
    starts = background.scores[:, outputs]
    total = np.zeros((len(shares), len(subsets), len(outputs)))
    for size in np.unique(sizes[sizes > 0]).tolist():
        local = Subsets(size, subsets.order)
        alike = np.flatnonzero(sizes == size)
        parts = min(len(alike), 1 + len(alike) * len(local) // _VALUES_HELD)
        for background_rows in np.array_split(alike, parts):
            # Each background row's own players, and a -1 at the end for the padding to pick.
            players = np.nonzero(differing[background_rows])[1].reshape(len(background_rows), size)
            members = np.pad(players, ((0, 0), (0, 1)), constant_values=-1)[:, local.members[1:]]
            blocks = _blocks(batch, subsets, background_rows, members)
            scores = np.vstack(list(batch.stream(blocks, len(background_rows) * (len(local) - 1))))
            scores = scores[:, outputs].reshape(len(background_rows), -1, len(outputs))
            values = np.concatenate([starts[background_rows, None], scores], axis=1)
            interactions = local.to_interactions(values.transpose(1, 0, 2).copy()).transpose(
                1, 0, 2
            )
            numbers = subsets.number(members)
            for weighting_total, weights in zip(total, shares[:, background_rows], strict=True):
                weighted = np.flatnonzero(weights)
                np.add.at(
                    weighting_total,
                    numbers[weighted],
                    interactions[weighted, 1:] * weights[weighted, None, None],
                )
    total[:, 0] = shares @ starts
    total[0, 0] = background.baseline[outputs]
    return total


def _blocks(
    batch: Batch, subsets: Subsets, background_rows: IndexArray, members: IndexArray
) -> Iterator[MaskedSamples]:
    """Yield the masked samples of (background rows, sets, order) `members`, one model call each."""
    background_row = np.repeat(background_rows, members.shape[1])
    flat = members.reshape(-1, members.shape[2])
    for start in range(0, len(flat), batch.game.rows_per_call):
        part = slice(start, start + batch.game.rows_per_call)
        coalition = np.ascontiguousarray(subsets.as_coalitions(flat[part]).T)
        yield MaskedSamples(
            np.zeros(len(background_row[part]), np.intp), background_row[part], coalition
        )
