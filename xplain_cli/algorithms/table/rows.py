"""Rows that stand for a table, and how far a mean over them may be from the table's."""

from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import Array, effective_size
from xplain_cli.games.background import data_background
from xplain_cli.games.encoder import Encoder
from xplain_cli.games.game import Batch, Game
from xplain_cli.games.masker import BackgroundMasker
from xplain_cli.games.players import Players


class SampleSizes(NamedTuple):
    """The effective numbers of rows in a sample and in its table. See `effective_size`."""

    sample: float
    table: float
    is_whole: bool  # The sample has every row.

    @property
    def variance_factor(self) -> float:
        """The variance of the sample's mean about the table's, for rows with a variance of 1."""
        return 0.0 if self.is_whole else max(1 / self.sample - 1 / self.table, 0.0)


class TableRows(NamedTuple):
    """All of a table's rows, or a sample of them."""

    frame: pd.DataFrame
    weights: Array | None
    table_rows: int  # how many rows the whole table has
    table_size: float  # and their effective number

    @property
    def weights_or_ones(self) -> Array:
        """The weights, or 1 for each row."""
        return np.ones(len(self.frame)) if self.weights is None else self.weights

    @property
    def shares(self) -> Array:
        """The weights, scaled to add up to 1."""
        return np.asarray(self.weights_or_ones / self.weights_or_ones.sum())

    @property
    def sizes(self) -> SampleSizes:
        is_whole = len(self.frame) == self.table_rows
        return SampleSizes(effective_size(self.weights_or_ones), self.table_size, is_whole)


class RowSource(Protocol):
    """The rows that have been kept of a table. Their choice and order ignore the file's order."""

    @property
    def kept(self) -> TableRows:
        """All of them."""

    def take(self, count: int) -> TableRows:
        """A sample of at most so many. A smaller sample is the start of a larger one."""


def game_against(
    encoder: Encoder, players: Players, frame: pd.DataFrame, weights: Array | None
) -> Game:
    """The game in which these rows stand for unknown values."""
    listed = data_background(encoder, players, frame, len(frame), weights)
    return Game(players, BackgroundMasker(encoder, listed))


def batch_of(game: Game, frame: pd.DataFrame) -> Batch:
    """The rows, encoded and predicted."""
    return Batch(game, frame, *game.encoder.encode_and_predict(frame))
