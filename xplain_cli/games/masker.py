"""What it means for a player to be absent.

A masker has some weighted *draws*. For an explained row x, a coalition S and a draw b it makes one
encoded row, the *masked sample* m(x, S, b). The value of the coalition is

    v(S) = Σ_b weight(b) f(m(x, S, b)).

The two ends are fixed, so that they cost no call of the model: with every player present the masked
sample is x, and with none it is row b of the masker's `background`. In between a masker is free.
It may make cells that no row has, and they may depend on the players that are present.

Enumeration and the general sampler serve any masker. The quicker algorithms assume more, and are
used only where `mixes_rows` or `space` says that they may be. `choose_masker` lists the maskers.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, NamedTuple, final

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import Array, FloatArray, IndexArray, Mask
from xplain_cli.games.background import (
    Background,
    UniformBackground,
    data_background,
    uniform_background,
)
from xplain_cli.games.blocks import Block
from xplain_cli.games.encoder import Encoder
from xplain_cli.games.players import Players

if TYPE_CHECKING:
    from xplain_cli.games.game import Batch


class MaskedSamples(NamedTuple):
    """Which m masked samples are wanted."""

    row: IndexArray  # (m,) among the explained rows
    background_row: IndexArray  # (m,) among the draws
    coalition: Mask  # (players, m) True where a player is present


class BackgroundRows(NamedTuple):
    """The rows of a table that a masker is made from."""

    frame: pd.DataFrame
    population: int  # the number of rows that they were drawn from
    weights: FloatArray | None = None


@dataclass(frozen=True)
class Masker(ABC):
    """Makes masked samples. A subclass needs only `mask`: every default is right for any masker."""

    encoder: Encoder
    background: Background  # each draw's weight, and its row when every player is absent

    # Every masked sample takes each player's columns whole from the explained row or from the
    # draw. Only then may the model's form stand in for its predict, or prove a player null.
    mixes_rows: ClassVar[bool] = False
    # Each explained row has players of its own, and is explained in the game of `for_row`.
    has_row_games: ClassVar[bool] = False

    @abstractmethod
    def mask(self, batch: "Batch", samples: MaskedSamples) -> Block:
        """The m masked samples of these explained rows, as the `encoder` would encode them."""

    def predict(self, batch: "Batch", samples: MaskedSamples) -> FloatArray:
        """The model's (m, outputs) for the masked samples, from one call."""
        return self.encoder.predict_mixed(self.mask(batch, samples))

    @cached_property
    def draw_keys(self) -> Array:
        """(draws, players) integers, to compare with `row_keys`.

        Where a row's key equals a draw's, that player is null for the row against that draw: its
        presence changes no masked sample. By default no two keys of a player are equal.
        """
        players, draws = self.background.sources.shape
        return np.repeat(np.arange(1, draws + 1)[:, None], players, axis=1)

    def row_keys(self, batch: "Batch") -> Array:
        """(rows, players) integers, to compare with `draw_keys`."""
        return np.zeros((len(batch), len(batch.game.players)), int)

    @property
    def space(self) -> UniformBackground | None:
        """The product space that the draws are only a trial of. None if they are all there is."""
        return None

    def listed(self, draws: int, seed: int, largest_grid: int) -> "Masker":
        """A masker whose draws are all there is, and so has no `space`.

        A space of at most `largest_grid` rows is listed whole. From any other, `draws` are drawn.
        """
        return self

    def for_row(self, batch: "Batch") -> "Batch":
        """A batch of one row, in the game that it is to be explained in."""
        return batch

    def check_rows(self, frame: pd.DataFrame) -> None:  # noqa: B027 - Most maskers take any row.
        """Raise an error if one of these rows cannot be masked."""

    @property
    def rows_per_call(self) -> int:
        """How many masked samples to make at once."""
        return self.background.pool.rows_per_call

    @property
    def seconds_per_sample(self) -> float:
        """For the cost model: what making a masked sample takes, beyond mixing two rows."""
        return 0.0

    @property
    def default_max_evals(self) -> int | None:
        """The most masked samples for one row, where the cost model would misjudge that."""
        return None


def mix_rows(batch: "Batch", samples: MaskedSamples) -> Block:
    """Rows that take each player's columns from the explained row if present, or else the draw."""
    background = batch.game.background
    explained = samples.row + len(background.pool)

    def sources(player: int) -> IndexArray:
        drawn = background.pool_rows(player, samples.background_row)
        # By arithmetic, which is quicker than `where` on random masks.
        return np.asarray(drawn + (explained - drawn) * samples.coalition[player])

    return batch.pool_then_rows.mix(sources, len(explained))


@dataclass(frozen=True)
class BackgroundMasker(Masker):
    """An absent player has its value in a background row, whatever the others' are."""

    mixes_rows = True

    @classmethod
    def of(cls, encoder: Encoder, players: Players, rows: BackgroundRows) -> "BackgroundMasker":
        background = data_background(encoder, players, rows.frame, rows.population, rows.weights)
        return cls(encoder, background)

    @final  # A subclass that masked in another way would inherit a false `mixes_rows`.
    def mask(self, batch: "Batch", samples: MaskedSamples) -> Block:
        return mix_rows(batch, samples)

    @cached_property
    def draw_keys(self) -> Array:
        return self.background.keys

    def row_keys(self, batch: "Batch") -> Array:
        return np.ascontiguousarray(batch.rows.keys(len(batch.game.players)).T)


@dataclass(frozen=True)
class UniformMasker(BackgroundMasker):
    """An absent player has each of its distinct values equally often, whatever the others' are."""

    background: UniformBackground

    @classmethod
    def of(cls, encoder: Encoder, players: Players, rows: BackgroundRows) -> "UniformMasker":
        return cls(encoder, uniform_background(encoder, players, rows.frame))

    @property
    def space(self) -> UniformBackground:
        return self.background

    def listed(self, draws: int, seed: int, largest_grid: int) -> Masker:
        if self.space.grid_size <= largest_grid:
            return BackgroundMasker(self.encoder, self.space.grid(self.encoder))
        return BackgroundMasker(self.encoder, self.space.draw(self.encoder, draws, seed))
