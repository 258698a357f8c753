"""The game that a row plays against the background."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from xplain_cli.arrays import Array, scramble
from xplain_cli.errors import ModelError
from xplain_cli.feedback import progress
from xplain_cli.games.blocks import Block, Frame
from xplain_cli.games.encoder import Encoder
from xplain_cli.games.players import Players

_CELLS_PER_CALL = 1 << 20
_TRIAL_POINTS = 1024


@dataclass(frozen=True)
class Background:
    """The points that stand for "unknown". Each takes every column from some row of the pool."""

    points: Array  # (columns, points)
    weights: Array  # (points,) whole numbers under the data reference
    scores: Array  # (points, outputs)
    drawn: bool = False  # a random draw from the feature space, and not the reference itself

    def __len__(self) -> int:
        return len(self.weights)

    @cached_property
    def shares(self) -> Array:
        return np.asarray(self.weights / self.weights.sum())

    @cached_property
    def baseline(self) -> Array:
        # Measured from one point, so that the mean of equal scores is exactly that score.
        return np.asarray(self.scores[0] + self.shares @ (self.scores - self.scores[0]))


@dataclass(frozen=True)
class Game:
    encoder: Encoder
    players: Players
    pool: Block
    background: Background
    # Under the uniform reference, column c's distinct values are the pool's first levels[c] rows.
    levels: Array | None

    @cached_property
    def rows_per_call(self) -> int:
        return int(np.clip(_CELLS_PER_CALL // self.pool.cells_per_row, 512, 32_768))

    @cached_property
    def seconds_per_evaluation(self) -> float:
        """A rough cost of one model row, from the model's size and never from a clock."""
        model, steps = self.encoder.model, self.encoder.steps
        left_to_run = steps is None or steps < len(model.steps) or isinstance(self.pool, Frame)
        per_cell = 1e-7 if left_to_run else 3e-9
        return model.adapter.seconds_per_row() + per_cell * self.pool.cells_per_row

    @cached_property
    def pool_keys(self) -> Array:
        return self.pool.keys(len(self.players.labels))

    @cached_property
    def point_keys(self) -> Array:
        """(points, players)."""
        return self.by_player(np.take_along_axis(self.pool_keys, self.background.points, axis=1))

    def by_player(self, column_keys: Array) -> Array:
        """Merge (columns, rows) hashes into (rows, players)."""
        keys = np.zeros((len(self.players), column_keys.shape[1]), np.uint64)
        for player, columns in enumerate(self.players.members):
            for column in columns:
                keys[player] = scramble(keys[player]) ^ column_keys[column]
        return np.ascontiguousarray(keys.T)

    def score(self, points: Array) -> Array:
        """The model's output at (columns, n) points of the pool."""
        parts = np.split(points, range(self.rows_per_call, points.shape[1], self.rows_per_call), 1)
        return np.vstack([self.predict(self.pool.mix(p.__getitem__, p.shape[1])) for p in parts])

    def predict(self, mixed: Block) -> Array:
        try:
            return self.encoder.predict(mixed)
        except ModelError as error:
            raise ModelError(
                f"{error.message} on a row that mixes the values of real rows",
                "join the columns that must stay consistent with --group NAME=a,b",
            ) from error

    def with_draw(self, size: int, seed: int) -> "Game":
        """The uniform reference as random points, with each column's values in equal shares."""
        assert self.levels is not None
        rng = np.random.default_rng([seed, size])
        points = np.array(
            [rng.permutation(np.resize(rng.permutation(n), size)) for n in self.levels], np.int32
        )
        return replace(self, background=Background(points, np.ones(size), self.score(points), True))


def new_game(encoder: Encoder, players: Players, rows: pd.DataFrame, uniform: bool) -> Game:
    columns = rows.shape[1]
    if uniform:
        table = Frame(rows, np.arange(columns))
        firsts = [np.sort(np.unique(keys, return_index=True)[1]) for keys in table.keys(columns)]
        levels = np.array([len(first) for first in firsts])
        values = table.mix(lambda c: np.resize(firsts[c], levels.max()), int(levels.max()))
        nothing = Background(np.empty(0), np.empty(0), np.empty(0))
        game = Game(encoder, players, encoder.encode(values.whole()), nothing, levels)
        return game.with_draw(_TRIAL_POINTS, 0)
    pool, scores = encoder.encode_and_predict(rows)
    key = np.zeros(len(pool), np.uint64)
    for column_keys in pool.keys(columns):
        key = scramble(key) ^ column_keys
    codes, _ = pd.factorize(key)  # Equal rows become one, with a weight.
    first = np.unique(codes, return_index=True)[1]
    points = np.broadcast_to(np.arange(len(first)), (columns, len(first)))
    background = Background(points, np.bincount(codes).astype(float), scores[first])
    return Game(encoder, players, pool.rows(first), background, None)


@dataclass(frozen=True)
class MaskedSamples:
    """m rows to evaluate: an explained row's values on a coalition, and a point's elsewhere."""

    row: Array  # (m,) among the explained rows
    point: Array  # (m,) of the background
    coalition: Array  # (players, m) bool

    def __len__(self) -> int:
        return len(self.point)


def join_mixes(parts: list[MaskedSamples]) -> MaskedSamples:
    if len(parts) == 1:
        return parts[0]
    return MaskedSamples(
        np.concatenate([part.row for part in parts]),
        np.concatenate([part.point for part in parts]),
        np.hstack([part.coalition for part in parts]),
    )


def build(game: Game, pool_then_rows: Block, mixes: MaskedSamples) -> Block:
    own = mixes.row + len(game.pool)
    player_of, points = game.players.of_column, game.background.points
    shared = game.levels is None  # then every column of a point comes from the same row
    back = mixes.point - own

    def sources(column: int) -> Array:
        away = back if shared else points[column].take(mixes.point) - own
        return np.asarray(own + away * ~mixes.coalition[player_of[column]])

    return pool_then_rows.mix(sources, len(mixes))


def evaluate(game: Game, task: tuple[Block, MaskedSamples]) -> Array:
    """What a worker runs when one row's mixes are spread over processes."""
    rows, mixes = task
    return game.predict(build(game, game.pool.then(rows), mixes))


# Calls a function of (game, task) on each task, perhaps elsewhere, and keeps their order.
Spread = Callable[[Game, Callable[[Game, Any], Any], Iterable[Any]], Iterator[Any]]


@dataclass(frozen=True)
class Batch:
    """Some rows to explain, set against a game."""

    game: Game
    frame: pd.DataFrame
    rows: Block
    predictions: Array  # (rows, outputs)
    spread: Spread | None = None  # set when these rows are the whole job

    def __len__(self) -> int:
        return len(self.frame)

    def only(self, index: Array) -> "Batch":
        if len(index) == len(self):
            return self
        parts = (self.frame.iloc[index], self.rows.rows(index), self.predictions[index])
        return Batch(self.game, *parts, self.spread)

    @cached_property
    def column_keys(self) -> Array:
        return self.rows.keys(self.frame.shape[1])

    @cached_property
    def keys(self) -> Array:
        return self.game.by_player(self.column_keys)

    @cached_property
    def pool_then_rows(self) -> Block:
        return self.game.pool.then(self.rows)

    def differing(self, row: int) -> Array:
        """(points, players): where they agree, a player changes nothing and sits the game out."""
        return np.asarray(self.game.point_keys != self.keys[row])

    def stream(self, blocks: Iterable[MaskedSamples], total: int) -> Iterator[Array]:
        """The scores of each block, from one model call each. `total` counts their rows."""
        if self.spread is None:
            yield from (self.game.predict(build(self.game, self.pool_then_rows, m)) for m in blocks)
            return
        done = 0
        for scores in self.spread(self.game, evaluate, ((self.rows, mixes) for mixes in blocks)):
            done += len(scores)
            progress("Evaluating the model", done, total)
            yield scores

    def values(self, row: int, point: Array, coalition: Array) -> Array:
        """(m, outputs) for any number of one row's mixes."""
        if not len(point):
            return np.empty((0, self.predictions.shape[1]))
        calls = -(-len(point) // self.game.rows_per_call)
        parts = zip(np.array_split(point, calls), np.array_split(coalition, calls, 1), strict=True)
        blocks = (
            MaskedSamples(np.full(len(points), row), points, members) for points, members in parts
        )
        return np.vstack(list(self.stream(blocks, len(point))))
