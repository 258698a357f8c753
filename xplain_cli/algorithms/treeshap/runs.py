"""Divide a forest into units of work: whole large trees, and runs of pieces of small ones."""

from typing import NamedTuple

import numpy as np

from xplain_cli.algorithms.forest import Forest
from xplain_cli.algorithms.treeshap import pieces
from xplain_cli.algorithms.treeshap.masks import MAX_PLAYERS_ON_PATH
from xplain_cli.algorithms.treeshap.nodes import most_players
from xplain_cli.core.arrays import IndexArray


class TreePart(NamedTuple):
    """A tree, or a piece of one: its leaves from `first_leaf` to before `end_leaf`."""

    root: int
    first_leaf: int
    end_leaf: int
    players_on_path: int  # at most
    splits: IndexArray | None  # the splits above a piece's leaves; None for a whole tree


class PartRun(NamedTuple):
    """One whole tree, or pieces that have few players between them."""

    parts: list[TreePart]
    players: IndexArray | None  # those that the pieces test; None for a whole tree


class _Group(NamedTuple):
    """A run of pieces while it is being filled."""

    parts: list[TreePart]
    players: set[int]


def runs_of(forest: Forest, roots: IndexArray) -> list[PartRun]:
    """Divide these trees into units of work, with the whole trees first.

    Neighbouring pieces go together for as long as their players fit one line of results.
    """
    parts = [part for root in roots.tolist() for part in _parts(forest, root)]
    player_of = forest.nodes["player"]
    groups: list[_Group] = []
    for part in parts:
        if part.splits is not None:
            players = set(player_of[part.splits].tolist())
            is_full = not groups or len(groups[-1].parts) == pieces.MAX_RUN
            if is_full or len(groups[-1].players | players) > pieces.WIDTH:
                groups.append(_Group([], set()))
            groups[-1].parts.append(part)
            groups[-1].players.update(players)
    whole = [PartRun([part], None) for part in parts if part.splits is None]
    return whole + [PartRun(run, np.array(sorted(players), np.uint32)) for run, players in groups]


def _parts(forest: Forest, root: int) -> list[TreePart]:
    """A small tree's pieces, or a large tree as one part."""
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
    most_pieces = nodes["leaves"][root] + 1
    most_splits = min(max(depth + 6, 12), pieces.MAX_SPLITS)
    spans = np.zeros((most_pieces, 3), np.int64)
    splits = np.empty((most_pieces, most_splits), np.int64)
    count = pieces.cut(nodes, root, spans, splits)
    return [
        TreePart(root, first, end, players_on_path, row[:size])
        for (first, end, size), row in zip(
            spans[:count].tolist(), splits[:count].copy(), strict=True
        )
    ]
