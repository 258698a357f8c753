"""The trees' part of the sampler in numpy alone, so that a few rows never wait for the compiler.

The functions give the same digits as their namesakes in `kernel`, with the draws as the long axis
in place of the rows.
"""

from math import prod

import numpy as np
import pandas as pd

from xplain_cli.algorithms.forest import Forest
from xplain_cli.algorithms.link.leaf_sets import PLACE_OF_SET, Pieces
from xplain_cli.core.arrays import Array


def allowed_leaves(forest: Forest, tests: Array, table: Array) -> Array:
    """(slots, rows) for the slots of these tests."""
    nodes, places = forest.distinct_tests
    left = forest.goes_left(nodes[:, None], table[forest.nodes["column"][nodes]])
    sets = left.take(places[tests["node"]], axis=0) * (tests["left"] ^ tests["right"])[:, None]
    sets ^= tests["right"][:, None]
    starts = np.flatnonzero(np.diff(tests["slot"].astype(int), prepend=-1))
    return np.bitwise_and.reduceat(sets, starts)


def add_steps(pieces: Pieces, sets: Array, others: Array, orders: Array, out: Array) -> None:
    """As in `kernel`. Rows that only pad the lanes are worked out once."""
    draws, players = orders.shape
    _, first, lane_of = np.unique(
        pd.factorize(np.array([row.tobytes() for row in sets.T], object))[0], True, True
    )
    piece, places = pieces.piece.astype(np.intp), orders.argsort(axis=1)
    slots = (piece * players + places.take(pieces.player, axis=1)).argsort(axis=1, kind="stable")
    theirs = others.take(slots + len(piece) * np.arange(draws)[:, None])
    own = sets.T[first].take(slots, axis=1)
    tile = pieces.first_piece.searchsorted(piece, "right") - 1
    shape = (len(pieces.units), draws, players, len(first))
    forward = _before(own, piece) & _after(theirs, piece)
    backward = _after(own, piece) & _before(theirs, piece)
    for reverse, allowed in enumerate((forward, backward)):
        # Few steps change a piece's leaf, so only those are looked up.
        changed = np.flatnonzero((allowed & (own ^ theirs)) != 0)
        row, cell = np.divmod(changed, slots.size)
        draw, slot, allowed = cell // len(piece), slots.take(cell), allowed.take(changed)
        now, before = (
            16 * piece.take(slot) + PLACE_OF_SET.take(allowed & each)
            for each in (own.take(changed), theirs.take(cell))
        )
        place = places[draw, pieces.player.take(slot)]
        place = players - 1 - place if reverse else place
        bins = np.ravel_multi_index((tile.take(slot), draw, place, row), shape)
        for output, values in enumerate(pieces.values.transpose(1, 0, 2)):
            steps = np.bincount(bins, values.take(now) - values.take(before), prod(shape))
            for index, own_steps in enumerate(steps.astype(np.float32).reshape(shape)):
                scaled = own_steps * pieces.units[index, output]
                out[reverse, :, pieces.first_sum[index] + output, 1:] += scaled[..., lane_of]


def accumulate(walks: Array) -> None:
    """Sum (walks, players + 1, rows) along the second axis, but for its last place."""
    if walks[:, 0].size < 500:
        np.cumsum(walks[:, :-1], axis=1, out=walks[:, :-1])
        return
    for place in range(1, walks.shape[1] - 1):  # cumsum takes ten times as long for each number.
        walks[:, place] += walks[:, place - 1]


def _before(sets: Array, piece: Array) -> Array:
    """Along the last axis, the AND of the earlier sets of the same piece, by doubling."""
    found, step = np.full_like(sets, 255), 1
    found[..., 1:] = sets[..., :-1] | (piece[1:] != piece[:-1]) * np.uint8(255)
    while not (apart := piece[step:] != piece[:-step]).all():
        found[..., step:] &= found[..., :-step] | apart * np.uint8(255)
        step *= 2
    return found


def _after(sets: Array, piece: Array) -> Array:
    # Reversed views would be read a byte at a time.
    return _before(sets[..., ::-1].copy(), piece[::-1])[..., ::-1]
