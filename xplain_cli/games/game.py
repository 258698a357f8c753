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

from xplain_cli.core.arrays import Array, FloatArray, IndexArray, Mask
from xplain_cli.core.errors import changed_in_worker
from xplain_cli.core.feedback import progress
from xplain_cli.games.background import Background
from xplain_cli.games.blocks import Block
from xplain_cli.games.encoder import Encoder, magnitudes
from xplain_cli.games.masker import MaskedSamples, Masker
from xplain_cli.games.players import Players

_DRAWS_RECHECKED = 64  # After unpickling, the model must repeat its scores for so many draws.
_RECHECK_TOLERANCE = 1e-5  # as a share of the scores' size, which allows for float32


@dataclass(frozen=True)
class Game:
    """Who shares out a prediction, and what it means for one of them to be absent."""

    players: Players
    masker: Masker

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Unpickle the game, and check that the model still gives the background's scores.

        Another process imports the model's code afresh, and that may have been edited.
        """
        vars(self).update(state)
        background = self.background
        sources = background.sources[:, :_DRAWS_RECHECKED]
        scores = self.encoder.predict_mixes(background.pool, sources)
        gaps = np.abs(scores - background.scores[:_DRAWS_RECHECKED])
        if not (gaps <= _RECHECK_TOLERANCE * self.magnitudes).all():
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
    def magnitudes(self) -> FloatArray:
        """(outputs,) the sizes against which the model's rounding is judged."""
        return magnitudes(self.encoder.model, self.background.scores)


class _Task(NamedTuple):
    """One model call for a worker, which already has the game."""

    frame: pd.DataFrame
    rows: Block
    predictions: FloatArray
    samples: MaskedSamples


def _evaluate_task(game: Game, task: _Task) -> FloatArray:
    return Batch(game, task.frame, task.rows, task.predictions).evaluate(task.samples)


# An executor's `map`: calls a function of (game, task) on each task, and keeps their order.
OrderedMap = Callable[[Game, Callable[[Game, Any], Any], Iterable[Any]], Iterator[Any]]


@dataclass(frozen=True)
class Batch:
    """Some rows to explain in a game."""

    game: Game
    frame: pd.DataFrame  # the columns that the players are made of
    rows: Block  # the model's columns, encoded
    predictions: FloatArray  # (rows, outputs) the model's own
    threads: int = 1  # for the compiled algorithms
    distribute: OrderedMap | None = None  # shares out the model calls for a job of one row
    shows_progress: bool = False  # True where no other chunk will.

    def __len__(self) -> int:
        return len(self.frame)

    def only(self, index: IndexArray) -> "Batch":
        """The batch of the rows at these places. Asking for all of them gives this same batch."""
        if len(index) == len(self):
            return self
        return replace(
            self,
            frame=self.frame.iloc[index],
            rows=self.rows.rows(index),
            predictions=self.predictions[index],
        )

    @cached_property
    def keys(self) -> Array:
        """(rows, players) keys. A player whose key equals a draw's is null against that draw."""
        return self.game.masker.row_keys(self)

    @cached_property
    def pool_then_rows(self) -> Block:
        """The background's pool, followed by the explained rows."""
        return self.game.background.pool.then(self.rows)

    def differing(self, row: int) -> Mask:
        """(draws, players): a mask of the players that may not be null for this row."""
        return np.asarray(self.game.masker.draw_keys != self.keys[row])

    def evaluate(self, samples: MaskedSamples) -> FloatArray:
        """(m, outputs) from one model call, for at most the game's `rows_per_call` samples."""
        return self.game.masker.predict(self, samples)

    def stream(self, blocks: Iterable[MaskedSamples], total: int) -> Iterator[FloatArray]:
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

    def values(self, row: int, background_row: IndexArray, coalition: Mask) -> FloatArray:
        """(m, outputs) for any number of one row's masked samples.

        Each has one of the (m,) draws `background_row`, and a column of the (players, m) mask.
        """
        size = len(background_row)
        step = self.game.rows_per_call
        rows = np.full(size, row)
        parts = (slice(start, start + step) for start in range(0, size, step))
        blocks = (
            MaskedSamples(rows[part], background_row[part], coalition[:, part]) for part in parts
        )
        no_scores = self.predictions[:0]  # This gives the shape when there are no samples.
        return np.vstack([no_scores, *self.stream(blocks, size)])
