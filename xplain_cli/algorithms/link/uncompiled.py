"""The trees' part of the sampler in numpy alone, so that a few rows never wait for the compiler.

The functions give the same digits as their namesakes in `kernel`, with the draws as the long axis
in place of the rows.
"""

import numpy as np
import pandas as pd

from xplain_cli.algorithms.forest import Forest
from xplain_cli.algorithms.link.leaf_sets import PLACE_OF_SET, Pieces
from xplain_cli.arrays import Array


def allowed_leaves(forest: Forest, tests: Array, table: Array) -> Array:
    """(slots, rows) for the slots of these tests."""
    nodes = tests["node"][:, None]
    left = forest.goes_left(nodes, table[forest.nodes["column"][nodes[:, 0]]])
    sets = np.where(left, tests["left"][:, None], tests["right"][:, None])
    starts = np.flatnonzero(np.diff(tests["slot"].astype(int), prepend=-1))
    return np.bitwise_and.reduceat(sets, starts)


def add_steps(pieces: Pieces, sets: Array, others: Array, orders: Array, out: Array) -> None:
    """As in `kernel`. Rows that only pad the lanes are worked out once."""
    draws, players = orders.shape
    _, first, lane_of = np.unique(
        pd.factorize(np.array([row.tobytes() for row in sets.T], object))[0], True, True
    )
    piece, places = pieces.piece.astype(np.intp), orders.argsort(axis=1)[:, pieces.player]
    slots = (piece * players + places).argsort(axis=1, kind="stable")
    theirs, places = (np.take_along_axis(each, slots, axis=1) for each in (others, places))
    tile = pieces.first_piece.searchsorted(piece, "right") - 1
    cells = (tile * draws + np.arange(draws)[:, None]) * players
    for reverse, way in enumerate((slice(None), slice(None, None, -1))):
        along, other, own = piece[way], theirs[:, way], sets.T[first][:, slots[:, way]]
        to_come, so_far = _before(other[:, ::-1], along[::-1])[:, ::-1], _before(own, along)
        now, before = PLACE_OF_SET[so_far & own & to_come], PLACE_OF_SET[so_far & other & to_come]
        bins = (cells + (players - 1 - places if reverse else places))[:, way].ravel()
        for output, values in enumerate(pieces.values.transpose(1, 0, 2)):
            changes = values.take(16 * along + now) - values.take(16 * along + before)
            size = len(pieces.units) * draws * players
            steps = np.array(
                [np.bincount(bins, each.ravel(), size) for each in changes], np.float32
            )
            for index, own_steps in enumerate(steps.T.reshape(-1, draws, players, len(first))):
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
