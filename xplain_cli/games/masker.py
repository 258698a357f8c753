"""Masked samples: an explained row's values on a coalition of players, and others elsewhere."""

from typing import NamedTuple

from xplain_cli.core.arrays import Array


class MaskedSamples(NamedTuple):
    row: Array  # (m,) among the explained rows
    background_row: Array  # (m,)
    coalition: Array  # (players, m) bool
