"""A text's distinct words as players, beside the other features of its row.

A word outside the coalition is deleted wherever it occurs, and with none left the text is empty.
Any other absent player has its value in a background row. Each row has words of its own, so the
table's `TextMasker` gives each row a game of its own, with a `WordMasker`.
"""

import copy
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import Array, FloatArray, Mask
from xplain_cli.core.errors import ModelError, XplainError
from xplain_cli.core.records import Span, Words
from xplain_cli.core.text import option, quote
from xplain_cli.games.background import data_background
from xplain_cli.games.blocks import NOBODY, Block, Frame, rows_per_call
from xplain_cli.games.encoder import Encoder, magnitudes
from xplain_cli.games.game import Batch, Game
from xplain_cli.games.masker import (
    BackgroundMasker,
    BackgroundRows,
    MaskedSamples,
    Masker,
    mix_rows,
)
from xplain_cli.games.players import Players
from xplain_cli.games.text import Text, WordCounter, find_vectorizer
from xplain_cli.models.model import Model
from xplain_cli.models.structure import is_a

MOST_WORDS = 1000  # distinct ones in a text, each of which is a player
# Counting must give the model's own scores on so many masked samples, to within float64 rounding.
_SAMPLES_CHECKED = 12
_ROUNDING = 1e-9
# The cost model's time for a cell that still has to go through the model's steps.
_SECONDS_PER_WORD = 1e-7
# The sampler's budget for a quick model. The cost model takes a wide vocabulary for a slow one.
_MOST_COUNTED_SAMPLES = 1_000_000


def text_column(players: Players, name: str, rows: pd.DataFrame) -> int:
    """The model's column that the option `words` names."""
    members = players.members[players.named(name, "words")]
    if len(members) > 1 or rows.dtypes.iloc[members[0]].kind not in "OU":
        raise XplainError(f"{quote(name)} is no column of text", f"give {option('words')} one")
    return members[0]


@dataclass(frozen=True)
class TextMasker(BackgroundMasker):
    """For the table, in which the text is still one player. The background's texts are empty."""

    column: int
    vectorizer: Any

    mixes_rows = False  # The games of its rows do not.
    has_row_games = True

    @classmethod
    def with_empty_texts(
        cls,
        encoder: Encoder,
        players: Players,
        rows: BackgroundRows,
        column: int,
        typical: pd.DataFrame,
    ) -> "TextMasker":
        """A masker whose background is these rows, with the text `column` emptied.

        The default error goes by the range of the predictions for the `typical` real rows.
        """
        model = encoder.model
        # A text must be changed before any of the model's steps has seen it.
        encoder = Encoder.plain(model, players)
        empty = pd.Series("", rows.frame.index, rows.frame.dtypes.iloc[column])
        frame = rows.frame.assign(**{str(rows.frame.columns[column]): empty})
        background = data_background(encoder, players, frame, rows.population, rows.weights)
        extremes = np.quantile(model.predict(typical), [0, 1], axis=0)
        vectorizer = find_vectorizer(model, model.columns[column].name)
        return cls(encoder, replace(background, extremes=extremes), column, vectorizer)

    def check_rows(self, frame: pd.DataFrame) -> None:
        """Refuse a text with more than `MOST_WORDS` distinct words."""
        for row, cell in frame.iloc[:, self.column].items():
            if not isinstance(cell, str) or len(cell) <= MOST_WORDS:
                continue
            size = len(Text.of(cell, self.vectorizer).words)
            if size > MOST_WORDS:
                raise XplainError(
                    f"The text of row {row} has {size:,} distinct words, and {option('words')} "
                    f"takes up to {MOST_WORDS:,}",
                    "shorten it, or leave that row out",
                )

    def for_row(self, batch: Batch) -> Batch:
        """The batch's one row in its own game, of the table's other players and then its words."""
        table_players = batch.game.players
        text = Text.of(batch.frame.iloc[0, self.column], self.vectorizer)
        text_player = int(table_players.of_column[self.column])
        players = _players_with_words(table_players, text_player, text)

        # No one word owns the text's column, and the players after the text move up.
        owners = table_players.of_column
        owners = np.where(owners == text_player, NOBODY, owners - (owners > text_player))
        background = replace(
            self.background,
            pool=Frame(self.background.pool.data, owners),
            sources=np.broadcast_to(
                self.background.sources[0], (len(players), len(self.background))
            ),
        )
        masker = WordMasker(
            Encoder(self.encoder.model, None, owners), background, self.column, text
        )
        values = _values_with_words(table_players.values(batch.frame), text_player, text)
        values = values.set_axis(list(players.names), axis=1).set_axis(batch.frame.index, axis=0)
        by_words = Batch(
            Game(players, masker), values, Frame(batch.frame, owners), batch.predictions
        )
        return replace(
            by_words, game=Game(players, masker.with_counting(self.vectorizer, by_words))
        )


def _players_with_words(table_players: Players, text_player: int, text: Text) -> Players:
    """Players for the columns of `_values_with_words`."""
    others = list(table_players.names)
    column = others.pop(text_player)
    names = (*others, *(f"{column}: {word}" for word in text.words))
    spans = [Span(start, end, f"{column}: {word}") for start, end, word in text.spans]
    members = tuple((place,) for place in range(len(names)))
    words = Words(column, text.string, spans, len(others))
    return Players(names, members, names, frozenset(), words)


def _values_with_words(values: pd.DataFrame, text_player: int, text: Text) -> pd.DataFrame:
    """One row: the other players' values, and then how often each word occurs."""
    columns: list[Any] = [cells for _, cells in values.items()]
    del columns[text_player]
    columns += [[times] for times in np.bincount(text.word_of_span).tolist()]
    return pd.DataFrame(dict(enumerate(columns)))


class _Counting(NamedTuple):
    """A copy of the model, in which the `counter` has the vectorizer's place."""

    model: Model
    counter: WordCounter


@dataclass(frozen=True)
class WordMasker(Masker):
    """For one row, whose last players are the words of its `text`."""

    column: int
    text: Text
    counting: _Counting | None = None

    def mask(self, batch: Batch, samples: MaskedSamples) -> Block:
        """Rows that mix the other players as usual, and whose text has only the words present."""
        mixed = mix_rows(batch, samples)
        kept_words = self._kept_words(samples)
        # Many samples differ only in their other players, so each distinct text is built once.
        packed = np.packbits(kept_words, axis=1)
        as_one_value = packed.view(f"V{packed.shape[1]}")[:, 0]
        _, first, which = np.unique(as_one_value, return_index=True, return_inverse=True)
        texts = np.array(self.text.keeping(kept_words[first]), object)[which]
        frame = mixed.whole()
        frame[frame.columns[self.column]] = pd.Series(texts, dtype=frame.dtypes.iloc[self.column])
        return Frame(frame, mixed.owners)

    def predict(self, batch: Batch, samples: MaskedSamples) -> FloatArray:
        if self.counting is None:
            return self.encoder.model.predict(self.mask(batch, samples).whole())
        self.counting.counter.coalitions = self._kept_words(samples)
        return self.counting.model.predict(mix_rows(batch, samples).whole())

    def with_counting(self, vectorizer: Any, batch: Batch) -> "WordMasker":
        """A masker that adds up counts and builds no texts, if that gives the model's scores."""
        if not is_a(vectorizer, "CountVectorizer") or not isinstance(self.text.cell, str):
            return self
        chances = np.linspace(0, 1, _SAMPLES_CHECKED)
        shape = (len(batch.game.players), _SAMPLES_CHECKED)
        first = np.zeros(_SAMPLES_CHECKED, np.intp)
        samples = MaskedSamples(first, first, np.random.default_rng(0).random(shape) < chances)
        expected = self.predict(batch, samples)
        model = self.encoder.model
        with suppress(ModelError, TypeError, ValueError, AttributeError, copy.Error):
            counter = WordCounter(vectorizer, self.text)
            steps = copy.deepcopy(model.steps, {id(vectorizer): counter})
            quick = replace(self, counting=_Counting(replace(model, steps=steps), counter))
            gaps = np.abs(quick.predict(batch, samples) - expected)
            if (gaps <= _ROUNDING * magnitudes(model, expected)).all():
                return quick
        return self

    @cached_property
    def draw_keys(self) -> Array:
        """The background's keys. A word owns no column, so its key is 0 in every draw."""
        return self.background.keys

    def row_keys(self, batch: Batch) -> Array:
        keys = np.ascontiguousarray(batch.rows.keys(len(batch.game.players)).T)
        # A word that the vectorizer ignores is provably null, so it keeps the draws' key.
        matters = True if self.counting is None else self.counting.counter.matters
        keys[:, -len(self.text.words) :] = matters
        return keys

    @property
    def rows_per_call(self) -> int:
        return rows_per_call(cells_per_row=len(self.background.sources))

    @property
    def seconds_per_sample(self) -> float:
        """The time for each word but one, since the text itself is already counted as a cell."""
        return _SECONDS_PER_WORD * (len(self.text.words) - 1)

    @property
    def default_max_evals(self) -> int | None:
        return None if self.counting is None else _MOST_COUNTED_SAMPLES

    def _kept_words(self, samples: MaskedSamples) -> Mask:
        """A (samples, words) mask."""
        return np.ascontiguousarray(samples.coalition[-len(self.text.words) :].T, bool)
