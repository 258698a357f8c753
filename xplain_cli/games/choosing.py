"""Which masker the options ask for. A new masker gets a line in `choose_masker`."""

from collections.abc import Callable
from functools import partial
from math import inf
from typing import NamedTuple

import pandas as pd

from xplain_cli.core.options import Options
from xplain_cli.games.encoder import Encoder
from xplain_cli.games.masker import BackgroundMasker, BackgroundRows, Masker, UniformMasker
from xplain_cli.games.players import Players
from xplain_cli.games.words import TextMasker, text_column

# Each text's game holds a copy of the background.
_MOST_ROWS_BESIDE_WORDS = 1000

MakeMasker = Callable[[Encoder, Players, BackgroundRows], Masker]


class MaskerChoice(NamedTuple):
    """A masker that is still to be given its background rows."""

    make: MakeMasker
    most_rows: float = inf  # that the `auto` size of the background may be
    limit_reason: str = ""  # a clause that says why


def choose_masker(options: Options, players: Players, typical: pd.DataFrame) -> MaskerChoice:
    """The masker for these options. `typical` has a few rows of the background's table."""
    if options.words is not None:
        column = text_column(players, options.words, typical)
        make = partial(TextMasker.with_empty_texts, column=column, typical=typical)
        most_rows = _MOST_ROWS_BESIDE_WORDS if needs_other_rows(options, players) else inf
        return MaskerChoice(make, most_rows, "each text is a game of its own")
    if options.reference == "uniform" and options.against_row is None:
        return MaskerChoice(UniformMasker.of)
    return MaskerChoice(BackgroundMasker.of)


def needs_other_rows(options: Options, players: Players) -> bool:
    """Whether the masker takes anything from other rows. A lone text needs only the empty text."""
    return options.words is None or len(players) > 1
