"""What every algorithm is asked, what it offers, and what it answers."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from xplain_cli.core.arrays import Array, FloatArray, IndexArray, Mask
from xplain_cli.core.options import Options
from xplain_cli.core.uncertainty import Uncertainty
from xplain_cli.games.game import Batch, Game
from xplain_cli.models.sums import LinkedSum


@dataclass(frozen=True)
class Attribution:
    """Shapley values for n rows, c outputs of each, and p players. No error given means none."""

    values: FloatArray  # (n, c, p)
    evaluations: Array | int = 0  # (n,)
    converged: Mask | bool = True  # (n,)
    sampling_error: Uncertainty | None = None
    background_error: Uncertainty | None = None


class Algorithm:
    """Prepared once for a game, and never changed after, so threads may share it."""

    name: str  # the `method` field of its results
    game: Game
    reads_form = False  # It works from the model's form, so a failed check means a misreading.

    @property
    def baseline(self) -> FloatArray:
        """(outputs,) the value of the empty coalition."""
        return self.game.background.baseline

    def tolerance(self, predictions: FloatArray) -> FloatArray:
        """How far the values' total may be from these (n, outputs) predictions by rounding."""
        # A float32 model rounds a row differently from one batch to the next.
        last = self.game.background.scores[:200, -1]
        with np.errstate(over="ignore"):
            # Round numbers, such as votes, fit float32 without having been computed in it.
            is_single = (last == last.astype(np.float32)).all() and (last * 1024 % 1).any()
        relative = 1e-5 if is_single else 1e-9
        return np.asarray(relative * np.maximum(np.abs(predictions), self.game.magnitudes))

    def cost_of_rows(self, batch: Batch) -> FloatArray:
        """The model rows that each row will need, where that is known beforehand."""
        return np.zeros(len(batch))

    def uncompiled_seconds(self, rows: int, outputs: int, background_error: bool) -> float:
        """What numpy would spend on the part of a job that the kernels could do."""
        return 0.0

    def expect_single_rows(self) -> None:
        """Do now what would otherwise be repeated for each row. The kernels are in use."""

    def explain(self, batch: Batch, outputs: IndexArray, background_error: bool) -> Attribution:
        """The batch's Shapley values. `outputs` is (n, c): the outputs to explain for each row."""
        raise NotImplementedError


class Problem(NamedTuple):
    """What an algorithm is asked to make an offer for."""

    samples: Batch  # a few of the rows to explain
    form: LinkedSum | None  # as the model's adapter states it
    options: Options
    has_quick_sampler: bool = False  # Exact values are then worth less work.


class Offer(NamedTuple):
    """What an algorithm would spend on a typical row. One that declines offers None."""

    method: str
    make: Callable[[], Algorithm]
    evaluations: float  # model rows
    seconds: float
    compiled: bool = False  # The work is outside the interpreter, so threads can share it.
    row_limit: float = np.inf  # An exact algorithm leaves rows of more evaluations to a sampler.
    per_output: float = 0.25  # the share of the time that each further output adds


def with_totals(values: FloatArray, totals: FloatArray) -> FloatArray:
    """Return (..., players) values adjusted to add up to `totals`.

    What is lacking is shared out in proportion to their sizes, so that 0 stays 0.
    """
    sizes = np.abs(values)
    whole = sizes.sum(axis=-1)
    sizes *= ((totals - values.sum(axis=-1)) / np.where(whole > 0, whole, 1))[..., None]
    sizes += values
    sizes += 0.0  # turns -0.0 into 0.0
    return np.asarray(sizes)


def in_threads(work: Callable[[Any], Any], tasks: Iterable[Any], threads: int) -> Iterator[Any]:
    """An ordered map. One thread means the caller's own, so that pools never nest."""
    if threads == 1:
        yield from map(work, tasks)
        return
    executor = ThreadPoolExecutor(threads)
    try:
        yield from executor.map(work, tasks)
    finally:  # A kernel cannot be interrupted, so Ctrl-C does not wait for one.
        executor.shutdown(wait=False, cancel_futures=True)
