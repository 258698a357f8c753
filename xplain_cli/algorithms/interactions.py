"""The paper's I(S), exactly, for every set of up to a few players."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from xplain_cli.algorithms.checking import check_formula
from xplain_cli.algorithms.grid import MAX_POINTS, Grid, grid_size
from xplain_cli.algorithms.linear import Additive
from xplain_cli.algorithms.planner import Choice
from xplain_cli.algorithms.subsets import Subsets, count_sets
from xplain_cli.arrays import Array
from xplain_cli.errors import XplainError
from xplain_cli.games.game import Batch, MaskedSamples
from xplain_cli.models.trees import UnsupportedModel
from xplain_cli.text import amount, duration

MAX_SETS = 1_000_000
_LONGEST_SECONDS = 600
_VALUES_HELD = 1_000_000


def find_interactions(
    choice: Choice, play: Batch, outputs: Array, order: int, max_evals: int | None
) -> tuple[Subsets, Array]:
    """Returns the sets, and (sets, outputs) interactions. The empty set's is the baseline."""
    players = len(play.game.players)
    if (sets := count_sets(players, order)) > MAX_SETS:
        raise XplainError(
            f"Order {order} with {players} features makes {amount(sets)} sets, each needing a "
            f"model row per background row, and the limit is {amount(MAX_SETS)} sets",
            "lower --order, or join features with --group",
        )
    subsets = Subsets(players, order)
    try:
        if (found := _from_formula(choice, play, outputs, subsets)) is not None:
            return subsets, found
    except UnsupportedModel as reason:
        choice.give_up_formula(reason)
    if play.game.levels is None:
        sizes = play.differing(0).sum(axis=1).tolist()
        _check_cost(choice, sum(count_sets(size, order) for size in sizes), order, max_evals)
        return subsets, _against_points(play, outputs, subsets)
    return subsets, _on_grid(choice, play, outputs, subsets, max_evals)


def _check_cost(choice: Choice, evaluations: float, order: int, max_evals: int | None) -> None:
    need = f"Order {order} needs {amount(evaluations)} model rows"
    fix = "lower --order or --background-size, or join features with --group"
    if max_evals is not None:
        if evaluations > max_evals:
            raise XplainError(f"{need}, and --max-evals is {amount(max_evals)}", fix)
    elif evaluations > 100_000:
        seconds = evaluations * choice.measured_seconds
        if seconds > _LONGEST_SECONDS:
            problem = f"{need}, which takes {duration(seconds)} on one core"
            raise XplainError(problem, f"{fix}, or set --max-evals high enough to run it anyway")


def _from_formula(choice: Choice, play: Batch, outputs: Array, subsets: Subsets) -> Array | None:
    formula = choice.formula
    if isinstance(formula, Additive):
        values = np.zeros((len(subsets), len(outputs)))
        values[0] = formula.baseline[outputs]
        values[1 : 1 + subsets.players] = formula.explain(play, outputs[None]).contributions[0].T
        return values
    if formula is None or play.game.levels is None:
        return None
    from xplain_cli.algorithms.treeshap.method import Trees

    assert isinstance(formula, Trees)
    check_formula(formula, play)
    parts = np.array_split(subsets.members, 1 + len(subsets) // 256)
    values = np.vstack(
        [formula.coalition_values(play.rows, subsets.as_coalitions(p)) for p in parts]
    )
    return subsets.to_interactions(values[:, outputs])


def _on_grid(
    choice: Choice, play: Batch, outputs: Array, subsets: Subsets, max_evals: int | None
) -> Array:
    def check(points: float) -> None:
        if points > MAX_POINTS:
            raise XplainError(
                f"Under the uniform reference, exact interactions for this model need "
                f"{amount(points)} model rows, and the limit is {amount(MAX_POINTS)}",
                f"use {'--raw or ' * choice.raw_is_exact}--reference data",
            )
        _check_cost(choice, points, subsets.order, max_evals)

    check(grid_size(play.game))
    grid = Grid(play.game)
    play = replace(play, game=grid.game)
    check(grid.cost_of_rows(play)[0])
    table, varying, _ = grid.coalition_values(play, 0, outputs)
    bits = np.zeros(subsets.players + 1, np.int64)
    bits[varying] = 2 ** np.arange(len(varying))[::-1]
    return subsets.to_interactions(table[bits[subsets.members].sum(axis=1)])


def _against_points(play: Batch, outputs: Array, subsets: Subsets) -> Array:
    """A set that holds a player on which the row and a point agree has no interaction there."""
    background, differing = play.game.background, play.differing(0)
    sizes = differing.sum(axis=1)
    total = np.zeros((len(subsets), len(outputs)))
    for size in np.unique(sizes[sizes > 0]).tolist():
        local, alike = Subsets(size, subsets.order), np.flatnonzero(sizes == size)
        for points in np.array_split(
            alike, min(len(alike), 1 + len(alike) * len(local) // _VALUES_HELD)
        ):
            # Each point's own players, and a -1 at the end for the padding to pick.
            players = np.nonzero(differing[points])[1].reshape(len(points), size)
            members = np.pad(players, ((0, 0), (0, 1)), constant_values=-1)[:, local.members[1:]]
            blocks = _blocks(play, subsets, points, members)
            scores = np.vstack(list(play.stream(blocks, len(points) * (len(local) - 1))))
            scores = scores[:, outputs].reshape(len(points), -1, len(outputs))
            values = np.concatenate([background.scores[points][:, None, outputs], scores], axis=1)
            found = local.to_interactions(values.transpose(1, 0, 2).copy()).transpose(1, 0, 2)
            weighted = found[:, 1:] * background.shares[points, None, None]
            np.add.at(total, subsets.number(members), weighted)
    total[0] = background.baseline[outputs]
    return total


def _blocks(
    play: Batch, subsets: Subsets, points: Array, members: Array
) -> Iterator[MaskedSamples]:
    point, flat = np.repeat(points, members.shape[1]), members.reshape(-1, members.shape[2])
    for start in range(0, len(flat), play.game.rows_per_call):
        part = slice(start, start + play.game.rows_per_call)
        coalition = np.ascontiguousarray(subsets.as_coalitions(flat[part]).T)
        yield MaskedSamples(np.zeros(len(point[part]), np.intp), point[part], coalition)
