"""A model, its players and a background; and some rows to explain with them.

The model-agnostic algorithms see a model only through a `Batch`: its `predictions` for the
full coalition, and its `stream` or `values` for the others.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import Array
from xplain_cli.core.errors import XplainError
from xplain_cli.core.feedback import progress
from xplain_cli.games.background import Background
from xplain_cli.games.blocks import Block
from xplain_cli.games.encoder import Encoder, magnitudes
from xplain_cli.games.masker import MaskedSamples
from xplain_cli.games.players import Players


@dataclass(frozen=True)
class Game:
    encoder: Encoder
    players: Players
    background: Background

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Another process imports the model's code afresh, and that may have been edited."""
        vars(self).update(state)
        background = self.background
        found = self.encoder.predict_mixes(background.pool, background.sources[:, :64])
        if not (np.abs(found - background.scores[:64]) <= 1e-5 * self.magnitudes).all():
            raise XplainError(
                "The model gives other predictions in a worker than it did at the start",
                "check that its code has not changed, and is the same on every machine",
            )

    @property
    def rows_per_call(self) -> int:
        return self.background.pool.rows_per_call

    @cached_property
    def magnitudes(self) -> Array:
        """(outputs,) the sizes against which the model's rounding is judged."""
        return magnitudes(self.encoder.model, self.background.scores)

    def evaluate(self, pool_then_rows: Block, samples: MaskedSamples) -> Array:
        """(m, outputs), from the background's pool followed by the explained rows."""
        own = samples.row + len(self.background.pool)

        def sources(player: int) -> Array:
            other = self.background.pool_rows(player, samples.background_row)
            # By arithmetic, which is quicker than `where` on random masks.
            return np.asarray(other + (own - other) * samples.coalition[player])

        return self.encoder.predict_mixed(pool_then_rows.mix(sources, len(own)))


def _evaluate_task(game: Game, task: tuple[Block, MaskedSamples]) -> Array:
    rows, samples = task
    return game.evaluate(game.background.pool.then(rows), samples)


# An executor's `map`: calls a function of (game, task) on each task, and keeps their order.
OrderedMap = Callable[[Game, Callable[[Game, Any], Any], Iterable[Any]], Iterator[Any]]


@dataclass(frozen=True)
class Batch:
    """Some rows to explain in a game."""

    game: Game
    frame: pd.DataFrame
    rows: Block
    predictions: Array  # (rows, outputs) the model's own
    threads: int = 1  # for the compiled algorithms
    distribute: OrderedMap | None = None  # shares out the model calls for a job of one row
    shows_progress: bool = False  # True where no other chunk will.

    def __len__(self) -> int:
        return len(self.frame)

    def only(self, index: Array) -> "Batch":
        if len(index) == len(self):
            return self
        frame, predictions = self.frame.iloc[index], self.predictions[index]
        return replace(self, frame=frame, rows=self.rows.rows(index), predictions=predictions)

    @cached_property
    def keys(self) -> Array:
        """(rows, players). Where one equals a background row's, that player is null against it."""
        return np.ascontiguousarray(self.rows.keys(len(self.game.players)).T)

    @cached_property
    def _pool_then_rows(self) -> Block:
        return self.game.background.pool.then(self.rows)

    def differing(self, row: int) -> Array:
        """(background rows, players): those that are not null against each."""
        return np.asarray(self.game.background.keys != self.keys[row])

    def stream(self, blocks: Iterable[MaskedSamples], total: int) -> Iterator[Array]:
        """The outputs for each block, from one model call each. `total` counts their samples."""
        done = 0
        if self.distribute is None:
            yield from (self.game.evaluate(self._pool_then_rows, each) for each in blocks)
            return
        tasks = ((self.rows, each) for each in blocks)
        for scores in self.distribute(self.game, _evaluate_task, tasks):
            done += len(scores)
            progress("Evaluating the model", done, total)
            yield scores

    def values(self, row: int, background_row: Array, coalition: Array) -> Array:
        """(m, outputs) for any number of one row's masked samples."""
        size, step = len(background_row), self.game.rows_per_call
        own = np.full(size, row)
        parts = (slice(start, start + step) for start in range(0, size, step))
        blocks = (MaskedSamples(own[p], background_row[p], coalition[:, p]) for p in parts)
        return np.vstack([self.predictions[:0], *self.stream(blocks, size)])
