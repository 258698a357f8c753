"""What every method is asked, and what it answers."""

from dataclasses import dataclass

import numpy as np

from xplain_cli.arrays import Array
from xplain_cli.games.game import Batch, Game


@dataclass(frozen=True)
class Answer:
    """For n rows, c outputs of each, and p players."""

    contributions: Array  # (n, c, p)
    std_errors: Array  # (n, c, p)
    converged: Array  # (n,)
    evaluations: Array  # (n,)

    @classmethod
    def exact(cls, contributions: Array, evaluations: Array | int = 0) -> "Answer":
        rows = len(contributions)
        spent = np.broadcast_to(evaluations, rows).astype(np.int64)
        return cls(contributions, np.zeros(contributions.shape), np.ones(rows, bool), spent)


class Method:
    name: str
    game: Game
    baseline: Array  # (outputs,)
    # Estimates for a typical row, which depend on the model and data alone:
    evaluations: float = 0.0
    seconds: float
    # How far the model's own rounding may take it from the sum, relative to its scores.
    tolerance: float = 1e-9
    threads: int = 1  # for methods that can use them

    def cost_of_rows(self, play: Batch) -> Array:
        """The model rows that each row will need, where that is known beforehand."""
        return np.zeros(len(play))

    def explain(self, play: Batch, outputs: Array) -> Answer:
        """`outputs` is (rows, c): which of the model's outputs to explain for each row."""
        raise NotImplementedError
