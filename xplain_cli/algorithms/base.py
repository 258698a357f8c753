"""What every algorithm is asked, and what it answers."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from xplain_cli.arrays import Array
from xplain_cli.games.game import Batch, Game
from xplain_cli.uncertainty import Uncertainty


@dataclass(frozen=True)
class Attribution:
    """Shapley values for n rows, c outputs of each, and p players. No error given means none."""

    values: Array  # (n, c, p)
    evaluations: Array | int = 0  # (n,)
    converged: Array | bool = True  # (n,)
    sampling_error: Uncertainty | None = None
    background_error: Uncertainty | None = None


class Algorithm:
    """Prepared once for a game, and never changed after, so threads may share it."""

    name: str  # the `method` field of its results
    game: Game

    @property
    def baseline(self) -> Array:
        """(outputs,) the value of the empty coalition."""
        return self.game.background.baseline

    def tolerance(self, predictions: Array) -> Array:
        """How far the values' total may be from these (n, outputs) predictions by rounding."""
        # A float32 model rounds a row differently from one batch to the next.
        last = self.game.background.scores[:200, -1]
        with np.errstate(over="ignore"):
            is_single = (last == last.astype(np.float32)).all() and (last * 1024 % 1).any()
        relative = 1e-5 if is_single else 1e-9
        return np.asarray(relative * np.maximum(np.abs(predictions), self.game.magnitudes))

    def cost_of_rows(self, batch: Batch) -> Array:
        """The model rows that each row will need, where that is known beforehand."""
        return np.zeros(len(batch))

    def explain(self, batch: Batch, outputs: Array, background_error: bool) -> Attribution:
        """`outputs` is (n, c): which of the model's outputs to explain for each row."""
        raise NotImplementedError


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
