"""Encode once: run a model's column-by-column steps before mixing rows, not after."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from xplain_cli.core.arrays import FloatArray, IndexArray
from xplain_cli.core.errors import ModelError
from xplain_cli.core.text import option
from xplain_cli.games.blocks import Block, Dense, Frame, Sparse
from xplain_cli.games.players import Players
from xplain_cli.models.adapters.base import VALUE
from xplain_cli.models.model import Model

_WIDEST_DENSE = 400  # Past this, a sparse matrix is quicker to mix and to predict from.
_TRIAL_ROWS = 256  # the mixed rows on which encoding once is put to the test
_CLOSE = 1e-5  # float32 models round to about this, and a wrong shortcut is off by far more


@dataclass(frozen=True)
class Encoder:
    """Turns rows of a table into a `Block`, and gives the model's scores for such blocks."""

    model: Model
    steps: int | None  # how many run before mixing; None mixes the table's own columns
    owners: IndexArray  # the player behind each encoded column, or one behind them all

    @classmethod
    def plain(cls, model: Model, players: Players) -> "Encoder":
        """An encoder that runs no step before mixing."""
        return cls(model, None, players.of_column[: len(model.columns)])

    @property
    def runs_every_step(self) -> bool:
        return self.steps == len(self.model.steps)

    def encode(self, frame: pd.DataFrame) -> Block:
        """The rows after the steps that run before mixing."""
        frame = self._model_columns(frame)
        if self.steps is None:
            return Frame(frame, self.owners)
        return self._block(self.model.start(frame, self.steps))

    def encode_and_predict(self, frame: pd.DataFrame) -> tuple[Block, FloatArray]:
        """The encoded rows, and their (rows, outputs) predictions.

        The predictions take none of the block's shortcuts: they are the model's own.
        """
        frame = self._model_columns(frame)
        if self.steps is None:
            return self.encode(frame), self.model.predict(frame)
        rows = self.model.start(frame, self.steps)
        return self._block(rows), self.model.finish(rows, self.steps)

    def predict_mixed(self, block: Block) -> FloatArray:
        """(rows, outputs) for encoded rows that mix the values of real ones."""
        try:
            if self.steps is None:
                return self.model.predict(block.whole())
            return self.model.finish(block.whole(), self.steps)
        except ModelError as error:
            raise ModelError(
                f"{error.message} on a row that mixes the values of real rows",
                f"join the columns that must stay consistent with {option('group')}",
            ) from error

    def predict_mixes(self, pool: Block, sources: IndexArray) -> FloatArray:
        """(n, outputs) for rows that take their values from these (players, n) rows of the pool."""
        step = pool.rows_per_call
        scores = []
        for part in np.split(sources, range(step, sources.shape[1], step), axis=1):
            scores.append(self.predict_mixed(pool.mix(part.__getitem__, part.shape[1])))
        return np.vstack(scores)

    def _model_columns(self, frame: pd.DataFrame) -> pd.DataFrame:
        """The model's own columns. Any that come after them are only for the masker."""
        width = len(self.model.columns)
        return frame if frame.shape[1] == width else frame.iloc[:, :width]

    def _block(self, rows: Any) -> Block:
        """The output of the steps, in the kind of block that is quickest to mix."""
        if len(getattr(rows, "shape", ())) != 2 or np.size(self.owners) not in (1, rows.shape[1]):
            raise ModelError("A step of the model gave something other than the expected table")
        owners = np.broadcast_to(self.owners, rows.shape[1])
        absent = None
        if self.runs_every_step:
            rows = self.model.adapter.as_numbers(rows)
            absent = self.model.adapter.absent_value()
        if sparse.issparse(rows):
            block = Sparse(sparse.csr_matrix(rows), owners, absent or 0.0)
            if absent is None or len(owners) > _WIDEST_DENSE:
                return block
            return Dense(block.numbers(np.arange(len(owners))), owners)
        if not isinstance(rows, pd.DataFrame):
            return Dense(np.array(np.asarray(rows).T, order="C"), owners)
        if set(map(str, rows.dtypes)) in ({"float64"}, {"float32"}):
            return Dense(np.array(rows.to_numpy().T, order="C"), owners, rows.columns)
        return Frame(rows.copy(), owners)


def choose_encoder(model: Model, players: Players, samples: pd.DataFrame) -> Encoder:
    """An encoder that runs the column-by-column steps before mixing, or else the plain one.

    The first is chosen if, on mixes of the sample rows, it gives what the whole model gives.
    """
    steps, columns = model.separable_steps()
    plain = Encoder.plain(model, players)
    shortcut = Encoder(model, steps, players.of_column[columns])
    sources = np.random.default_rng(0).integers(len(samples), size=(len(players), _TRIAL_ROWS))
    # The shortcut gets the mixes in another order, and fewer, so agreement also shows that the
    # model is repeatable and takes each row by itself.
    compared = np.arange(_TRIAL_ROWS - 1, _TRIAL_ROWS // 8, -1)
    with suppress(ModelError):
        expected = plain.predict_mixes(plain.encode(samples), sources)
        scores = shortcut.predict_mixes(shortcut.encode(samples), sources[:, compared])
        if (np.abs(scores - expected[compared]) <= _CLOSE * magnitudes(model, expected)).all():
            return shortcut
    return plain


def magnitudes(model: Model, scores: FloatArray) -> FloatArray:
    """(outputs,) the largest of (rows, outputs) scores. Classes share a scale; targets do not."""
    largest = np.abs(scores).max(axis=0)
    return np.asarray(largest if model.scale == VALUE else np.full_like(largest, largest.max()))


def precision(scores: FloatArray) -> float:
    """The relative gap to allow between two correct computations of these scores.

    It is wide if at least half of them are float32 numbers, since the model then computes in those.
    """
    with np.errstate(over="ignore"):
        return 1e-5 if np.mean(scores == scores.astype(np.float32)) >= 0.5 else 1e-9
