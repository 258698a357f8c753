"""Encode once: run a model's column-by-column steps before mixing rows, not after."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from xplain_cli.arrays import Array
from xplain_cli.errors import ModelError
from xplain_cli.games.blocks import Block, Dense, Frame, Sparse
from xplain_cli.models.model import Model

_WIDEST_DENSE = 400  # Past this, a sparse matrix is quicker to mix and to predict from.
_TRIAL_ROWS = 256
_CLOSE = 1e-5  # float32 models round to about this, and a wrong shortcut is off by far more


@dataclass(frozen=True)
class Encoder:
    model: Model
    steps: int | None  # how many run before mixing; None mixes the table's own columns
    owners: list[int] | int

    @property
    def reaches_predictor(self) -> bool:
        return self.steps == len(self.model.steps)

    def encode(self, frame: pd.DataFrame) -> Block:
        if self.steps is None:
            return Frame(frame, np.arange(frame.shape[1]))
        return self._block(self.model.start(frame, self.steps))

    def encode_and_predict(self, frame: pd.DataFrame) -> tuple[Block, Array]:
        """The predictions take none of the block's shortcuts: they are the model's own."""
        if self.steps is None:
            return self.encode(frame), self.model.predict(frame)
        rows = self.model.start(frame, self.steps)
        return self._block(rows), self.model.finish(rows, self.steps)

    def predict(self, block: Block) -> Array:
        if self.steps is None:
            return self.model.predict(block.whole())
        return self.model.finish(block.whole(), self.steps)

    def _block(self, rows: Any) -> Block:
        if len(getattr(rows, "shape", ())) != 2 or np.size(self.owners) not in (1, rows.shape[1]):
            raise ModelError("A step of the model gave something other than the expected table")
        owners = np.broadcast_to(self.owners, rows.shape[1])
        absent = None
        if self.reaches_predictor:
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


def choose_encoder(model: Model, samples: pd.DataFrame) -> Encoder:
    """The shortcut, if on mixes of the sample rows it gives what the whole model gives."""
    plain = Encoder(model, None, list(range(len(model.columns))))
    shortcut = Encoder(model, *model.separable_steps())
    sources = np.random.default_rng(0).integers(len(samples), size=(samples.shape[1], _TRIAL_ROWS))
    # The shortcut gets the mixes in another order, and fewer, so agreement also shows that the
    # model is repeatable and takes each row by itself.
    some = np.arange(_TRIAL_ROWS - 1, _TRIAL_ROWS // 8, -1)
    with suppress(ModelError):
        expected = plain.predict(plain.encode(samples).mix(sources.__getitem__, _TRIAL_ROWS))
        mixes = shortcut.encode(samples).mix(sources[:, some].__getitem__, len(some))
        if (
            np.abs(shortcut.predict(mixes) - expected[some]).max()
            <= _CLOSE * np.abs(expected).max()
        ):
            return shortcut
    _check_repeatable(model, samples)
    return plain


def rounding(scores: Array) -> float:
    """How far apart two honest computations of these scores may be."""
    single = np.mean(scores == scores.astype(np.float32)) >= 0.5
    return float((1e-5 if single else 1e-9) * np.abs(scores).max())


def _check_repeatable(model: Model, samples: pd.DataFrame) -> None:
    first = model.predict(samples)
    if np.abs(model.predict(samples) - first).max() > rounding(first):
        raise ModelError(
            "The model gives a different answer each time for the same rows",
            "switch off its randomness, such as dropout, and save it again",
        )
    # Near ties can flip with a row's place in a block, so a stray difference is let pass.
    some = np.arange(len(samples))[::-2]
    moved = np.abs(model.predict(samples.iloc[some]) - first[some]).max(axis=1)
    if np.mean(moved > 1e-4 * np.abs(first).max()) > 0.1:
        raise ModelError(
            "The model's answer for a row depends on which other rows it is given",
            "make its steps learn from the data in fit, not in transform or predict",
        )
