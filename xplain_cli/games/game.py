"""The players and their masker; and some rows to explain with them.

The model-agnostic algorithms see a model only through a `Batch`: its `predictions` for the
full coalition, and its `evaluate`, `stream` or `values` for the others. These get their rows from
the game's masker.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import Array
from xplain_cli.core.errors import changed_in_worker
from xplain_cli.core.feedback import progress
from xplain_cli.games.background import Background
from xplain_cli.games.blocks import Block
from xplain_cli.games.encoder import Encoder, magnitudes
from xplain_cli.games.masker import MaskedSamples, Masker
from xplain_cli.games.players import Players


@dataclass(frozen=True)
class Game:
    players: Players
    masker: Masker

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Another process imports the model's code afresh, and that may have been edited."""
        vars(self).update(state)
        background = self.background
        scores = self.encoder.predict_mixes(background.pool, background.sources[:, :64])
        if not (np.abs(scores - background.scores[:64]) <= 1e-5 * self.magnitudes).all():
            raise changed_in_worker()

    @property
    def encoder(self) -> Encoder:
        return self.masker.encoder

    @property
    def background(self) -> Background:
        """The masker's draws."""
        return self.masker.background

    @property
    def rows_per_call(self) -> int:
        return self.masker.rows_per_call

    def listed(self, draws: int, seed: int, largest_grid: int) -> "Game":
        """The same game with draws that can be gone through. See `Masker.listed`."""
        return Game(self.players, self.masker.listed(draws, seed, largest_grid))

    def materialised(self) -> "Game":
        """The same game, with each of its listed draws as one row of the background's pool."""
        return Game(self.players, replace(self.masker, background=self.background.materialised()))

    @cached_property
    def magnitudes(self) -> Array:
        """(outputs,) the sizes against which the model's rounding is judged."""
        return magnitudes(self.encoder.model, self.background.scores)


class _Task(NamedTuple):
    """One model call for a worker, which already has the game."""

    frame: pd.DataFrame
    rows: Block
    predictions: Array
    samples: MaskedSamples


def _evaluate_task(game: Game, task: _Task) -> Array:
    return Batch(game, task.frame, task.rows, task.predictions).evaluate(task.samples)


# An executor's `map`: calls a function of (game, task) on each task, and keeps their order.
OrderedMap = Callable[[Game, Callable[[Game, Any], Any], Iterable[Any]], Iterator[Any]]


@dataclass(frozen=True)
class Batch:
    """Some rows to explain in a game."""

    game: Game
    frame: pd.DataFrame  # the columns that the players are made of
    rows: Block  # the model's columns, encoded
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
        """(rows, players). Where one equals a draw's key, that player is null against the draw."""
        return self.game.masker.row_keys(self)

    @cached_property
    def pool_then_rows(self) -> Block:
        """The background's pool, followed by the explained rows."""
        return self.game.background.pool.then(self.rows)

    def differing(self, row: int) -> Array:
        """(draws, players): a mask of the players that may not be null for this row."""
        return np.asarray(self.game.masker.draw_keys != self.keys[row])

    def evaluate(self, samples: MaskedSamples) -> Array:
        """(m, outputs) from one model call, for at most the game's `rows_per_call` samples."""
        return self.game.masker.predict(self, samples)

    def stream(self, blocks: Iterable[MaskedSamples], total: int) -> Iterator[Array]:
        """The outputs for each block, from one model call each. `total` counts their samples."""
        if self.distribute is None:
            yield from map(self.evaluate, blocks)
            return
        done = 0
        tasks = (_Task(self.frame, self.rows, self.predictions, samples) for samples in blocks)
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
