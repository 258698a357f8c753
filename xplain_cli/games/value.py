"""Value functions: what is shared out among the players.

A masked sample has an explained row's values on a coalition of players, and a background row's
values elsewhere. A value function scores such samples, and a coalition's value is their mean score
over the background.
"""

from collections.abc import Callable
from typing import NamedTuple

from xplain_cli.core.arrays import Array


class MaskedSamples(NamedTuple):
    row: Array  # (m,) among the explained rows
    background_row: Array  # (m,)
    coalition: Array  # (players, m) bool


class ValueFunction:
    """The model's own outputs. A subclass overrides `__call__`, and clears `is_prediction`."""

    # Only then do a model's form and known scores apply, and equal values make a player null.
    is_prediction = True

    def __call__(
        self, predict: Callable[[MaskedSamples], Array], samples: MaskedSamples, numbers: Array
    ) -> Array:
        """(m, outputs). `numbers` are those of the explained rows, in their table."""
        return predict(samples)
