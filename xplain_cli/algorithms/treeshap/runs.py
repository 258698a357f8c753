"""Divide a forest into units of work: whole large trees, and runs of pieces of small ones."""

from typing import NamedTuple

import numpy as np

from xplain_cli.algorithms.forest import Forest
from xplain_cli.algorithms.treeshap import pieces
from xplain_cli.algorithms.treeshap.masks import MAX_PLAYERS_ON_PATH
from xplain_cli.algorithms.treeshap.nodes import most_players
from xplain_cli.core.arrays import Array


class TreePart(NamedTuple):
    """A tree, or a piece of one."""

    root: int
    first_leaf: int
    end_leaf: int
    players_on_path: int  # at most
    splits: Array | None  # for a piece


class PartRun(NamedTuple):
    """One whole tree, or pieces that have few players between them."""

    parts: list[TreePart]
    players: Array | None  # for pieces


def runs_of(forest: Forest, roots: Array) -> list[PartRun]:
    """Neighbouring pieces go together for as long as their players fit one line of results."""
    parts = [part for root in roots.tolist() for part in _parts(forest, root)]
    player_of = forest.nodes["player"]
    groups: list[tuple[list[TreePart], set[int]]] = []
    for part in parts:
        if part.splits is not None:
            own = set(player_of[part.splits].tolist())
            full = not groups or len(groups[-1][0]) == pieces.MAX_RUN
            if full or len(groups[-1][1] | own) > pieces.WIDTH:
                groups.append(([], set()))
            groups[-1][0].append(part)
            groups[-1][1].update(own)
    whole = [PartRun([part], None) for part in parts if part.splits is None]
    return whole + [PartRun(run, np.array(sorted(own), np.uint32)) for run, own in groups]


def _parts(forest: Forest, root: int) -> list[TreePart]:
    nodes = forest.nodes
    depth = int(forest.heights[root])
    players_on_path = min(depth, forest.players_tested)
    if players_on_path > MAX_PLAYERS_ON_PATH:  # The true number may spare the tree `pairwise`.
        sizes = (depth + 1, depth + 1, forest.last_player + 1)
        players_on_path = most_players(nodes, root, *(np.zeros(n, np.int64) for n in sizes))
    if depth == 0:  # A tree with no split gives nothing to any player.
        return []
    if depth > pieces.MAX_SPLITS or nodes["leaves"][root] > pieces.MAX_LEAVES:
        return [TreePart(root, 0, len(nodes), players_on_path, None)]
    room, most = nodes["leaves"][root] + 1, min(max(depth + 6, 12), pieces.MAX_SPLITS)
    spans, splits = np.zeros((room, 3), np.int64), np.empty((room, most), np.int64)
    count = pieces.cut(nodes, root, spans, splits)
    return [
        TreePart(root, first, end, players_on_path, row[:size])
        for (first, end, size), row in zip(
            spans[:count].tolist(), splits[:count].copy(), strict=True
        )
    ]
