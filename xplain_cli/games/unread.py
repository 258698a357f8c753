"""Find the features that custom code is given but never reads, such as a name or the target."""

import numpy as np
import pandas as pd

from xplain_cli.games.players import Players
from xplain_cli.models.model import Model
from xplain_cli.models.parts import runs_unknown_code
from xplain_cli.schema.probing import Probe, tolerance

_ROWS, _PLAYERS_AT_ONCE = 32, 100


def unread_players(model: Model, players: Players, background: pd.DataFrame) -> frozenset[str]:
    """Those whose values can be passed round some rows with no change to any score."""
    size, probe, found = min(_ROWS, len(background)), Probe(model), []
    rows = background.iloc[np.linspace(0, len(background) - 1, size).astype(int)]
    if not runs_unknown_code(model.estimator) or (scores := probe.scores(rows)) is None:
        return frozenset()
    for start in range(0, len(players), _PLAYERS_AT_ONCE):
        some = np.arange(start, min(start + _PLAYERS_AT_ONCE, len(players)))
        moves = players.of_column[:, None] == some.repeat(size)
        places = (np.tile(np.arange(size), len(some)) + moves) % size
        columns = (cells.take(own) for (_, cells), own in zip(rows.items(), places, strict=True))
        mixed = pd.concat([each.reset_index(drop=True) for each in columns], axis=1)
        if (moved := probe.scores(mixed)) is not None:
            changes = np.abs(moved.reshape(len(some), size, -1) - scores) > tolerance(scores)
            found += some[~changes.any(axis=(1, 2))].tolist()
    return frozenset(players.names[player] for player in found)
