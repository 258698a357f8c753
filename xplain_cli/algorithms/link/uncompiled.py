"""The trees' part of the sampler in numpy alone, so that a few rows never wait for the compiler.

The functions give the same digits as their namesakes in `kernel`, with the draws as the long axis
in place of the rows.
"""

from math import prod

import numpy as np
import pandas as pd

from xplain_cli.algorithms.forest import Forest
from xplain_cli.algorithms.link.leaf_sets import PLACE_OF_SET, Pieces
from xplain_cli.core.arrays import Array, FloatArray, IndexArray


def allowed_leaves(forest: Forest, tests: Array, table: FloatArray) -> IndexArray:
    """The (slots, rows) sets of leaves that each row of `table` allows, from `Pieces.tests`."""
    nodes, places = forest.distinct_tests
    left = forest.goes_left(nodes[:, None], table[forest.nodes["column"][nodes]])
    sets = left.take(places[tests["node"]], axis=0) * (tests["left"] ^ tests["right"])[:, None]
    sets ^= tests["right"][:, None]
    starts = np.flatnonzero(np.diff(tests["slot"].astype(int), prepend=-1))
    return np.bitwise_and.reduceat(sets, starts)


def add_steps(
    pieces: Pieces,
    sets: IndexArray,
    background_sets: IndexArray,
    orders: IndexArray,
    out: FloatArray,
) -> None:
    """Add the trees' steps to `out`, which is (2, draws, sums, players + 1, lanes) float32.

    `sets` is (slots, lanes), `background_sets` is (draws, slots), and `orders` is (draws, players).
    Lanes with equal sets, such as those that only pad, are worked out once.
    """
    draws, players = orders.shape
    kinds, _ = pd.factorize(np.array([row.tobytes() for row in sets.T], object))
    _, distinct_lanes, lane_of = np.unique(kinds, return_index=True, return_inverse=True)

    # Put each piece's slots in the order of each draw's permutation.
    piece = pieces.piece.astype(np.intp)
    places = orders.argsort(axis=1)
    slots = (piece * players + places.take(pieces.player, axis=1)).argsort(axis=1, kind="stable")
    draw_sets = background_sets.take(slots + len(piece) * np.arange(draws)[:, None])
    row_sets = sets.T[distinct_lanes].take(slots, axis=1)
    tile = pieces.first_piece.searchsorted(piece, "right") - 1
    shape = (len(pieces.units), draws, players, len(distinct_lanes))

    # The leaves that a piece's other players allow when each one takes its step.
    forward = _before(row_sets, piece) & _after(draw_sets, piece)
    backward = _after(row_sets, piece) & _before(draw_sets, piece)
    for reverse, allowed in enumerate((forward, backward)):
        # Few steps change a piece's leaf, so only those are looked up.
        changed = np.flatnonzero((allowed & (row_sets ^ draw_sets)) != 0)
        row, cell = np.divmod(changed, slots.size)
        draw = cell // len(piece)
        slot = slots.take(cell)
        allowed = allowed.take(changed)
        now, before = (
            16 * piece.take(slot) + PLACE_OF_SET.take(allowed & slot_set)
            for slot_set in (row_sets.take(changed), draw_sets.take(cell))
        )
        place = places[draw, pieces.player.take(slot)]
        place = players - 1 - place if reverse else place
        bins = np.ravel_multi_index((tile.take(slot), draw, place, row), shape)
        for output, values in enumerate(pieces.values.transpose(1, 0, 2)):
            steps = np.bincount(bins, values.take(now) - values.take(before), prod(shape))
            for index, tile_steps in enumerate(steps.astype(np.float32).reshape(shape)):
                scaled = tile_steps * pieces.units[index, output]
                out[reverse, :, pieces.first_sum[index] + output, 1:] += scaled[..., lane_of]


def accumulate(walks: FloatArray) -> None:
    """Take the cumulative sum of (walks, players + 1, rows) in place, along the second axis.

    Its last place is left out, since the caller knows the sums there.
    """
    if walks[:, 0].size < 500:
        np.cumsum(walks[:, :-1], axis=1, out=walks[:, :-1])
        return
    for place in range(1, walks.shape[1] - 1):  # cumsum takes ten times as long for each number.
        walks[:, place] += walks[:, place - 1]


def _before(sets: IndexArray, piece: IndexArray) -> IndexArray:
    """Along the last axis, the AND of the earlier sets of the same piece, by doubling."""
    earlier = np.full_like(sets, 255)
    # A set from another piece becomes 255, which rules nothing out.
    earlier[..., 1:] = sets[..., :-1] | (piece[1:] != piece[:-1]) * np.uint8(255)
    step = 1
    while True:
        apart = piece[step:] != piece[:-step]
        if apart.all():
            return earlier
        earlier[..., step:] &= earlier[..., :-step] | apart * np.uint8(255)
        step *= 2


def _after(sets: IndexArray, piece: IndexArray) -> IndexArray:
    """As `_before`, for the later sets."""
    # Reversed views would be read a byte at a time.
    return _before(sets[..., ::-1].copy(), piece[::-1])[..., ::-1]
