"""The user's table before any model has typed it, as the search for a chain sees it."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import FloatArray
from xplain_cli.core.options import Options
from xplain_cli.core.records import plain
from xplain_cli.core.text import loose, option
from xplain_cli.io.numbers import MISSING, parse_number
from xplain_cli.io.source import RawChunk, Source
from xplain_cli.models.chain.kinds import Step
from xplain_cli.models.chain.preparing import NamesNeeded
from xplain_cli.models.memory import Memory, memories, noise
from xplain_cli.models.structure import unroll
from xplain_cli.schema.doubts.observation import remembered_inputs
from xplain_cli.schema.formula_inputs import with_file_types
from xplain_cli.schema.matching import locate, match

_ROWS = 1000  # in the sample that shows what a column holds
_MOST_PAIRS = 40_000  # of a table's column and a model's input; this bounds an alignment's work
_UNKNOWN_MISFIT = 0.15  # assumed where there are no statistics, or no cells, to compare
_NEVER = 1e6  # the misfit of words to a column of numbers


class _Misfits(NamedTuple):
    costs: FloatArray  # (columns, inputs): how badly each column fits each input's statistics
    margin: float  # the least difference between two costs that is no accident of sampling


class FirstChunk(Source):
    """A table's first chunk, which is enough to try a chain on."""

    def __init__(self, whole: Source) -> None:
        vars(self).update(vars(whole), typed=whole.typed, sep=whole.sep, first=whole.first)

    def chunks(self) -> Iterator[RawChunk]:
        yield self.first


class RawTable:
    """The names and a sample of the cells of the data, and of any background after it.

    `names` are the data's columns less the ignored ones. `features` also leaves out those that an
    option names, such as the target. The cells come from the table with the longer first chunk.
    """

    def __init__(self, sources: Sequence[Source], options: Options) -> None:
        self.sources = sources
        self.name = sources[0].name
        header = sources[0].header
        ignored = {locate(name, header, option("ignore"), self.name) for name in options.ignore}
        self.names = [name for place, name in enumerate(header) if place not in ignored]
        apart = {header[hit] for _, name in options.own_columns for hit in match([name], header)[0]}
        self.features = [name for name in self.names if name not in apart]
        self._typed: dict[tuple[Any, ...], list[Step]] = {}

    def typed(self, formulas: Sequence[Step]) -> list[Step]:
        """These formulas, set to compute on the types that the table's columns have."""
        key = tuple(step.action for step in formulas)
        if key not in self._typed:  # It may take a pass over the tables.
            self._typed[key] = with_file_types(formulas, self.sources)
        return self._typed[key]

    @cached_property
    def _cells(self) -> dict[str, pd.Series]:
        """For each column, how often each text stands in a sample of the rows."""
        counts: dict[str, pd.Series] = {}
        for source in sorted(self.sources, key=lambda source: len(source.first.cells)):
            rows = source.first.cells
            rows = rows.sample(min(len(rows), _ROWS), random_state=0)
            for name, hits in zip(self.names, match(self.names, source.header), strict=True):
                if hits:
                    texts = pd.Series([str(plain(cell)) for cell in rows[hits[0]].tolist()])
                    counts[name] = texts[~texts.str.strip().isin(MISSING)].value_counts()
        return counts

    def holding(self, levels: Sequence[Any]) -> list[str]:
        """The columns in which most cells are among these levels, with few other values."""
        known = {_level_key(str(plain(level))) for level in levels}
        holders = []
        for name, counts in self._cells.items():
            if len(counts) <= 2 * len(known):
                known_cells = sum(
                    times for text, times in counts.items() if _level_key(text) in known
                )
                if known_cells > counts.sum() / 2:
                    holders.append(name)
        return holders

    def numbers(self, name: str, encoded: bool = False) -> FloatArray | None:
        """A column's sampled values, sorted.

        For a column of words it is None or, if `encoded`, their codes in alphabetical order.
        """
        counts = self._cells[name].sort_index()
        for decimal in ".,":
            values = np.array([parse_number(text, decimal) for text in counts.index], float)
            if counts[np.isfinite(values)].sum() > counts.sum() / 2:
                return np.sort(np.repeat(values, counts.to_numpy() * np.isfinite(values)))
        return np.repeat(np.arange(len(counts), dtype=float), counts) if encoded else None

    def _misfits(
        self, offered: Sequence[str], inputs: Sequence[Memory | None], encoded: set[str]
    ) -> _Misfits:
        """Compare each offered column with the training statistics of each input."""
        costs = np.full((len(offered), len(inputs)), _UNKNOWN_MISFIT)
        rows = 1
        for place, name in enumerate(offered):
            if name not in self._cells:  # A step makes it.
                continue
            values = self.numbers(name, name in encoded)
            if values is None or not len(values):
                costs[place] = _NEVER
                continue
            rows = max(rows, len(values))
            for index, memory in enumerate(inputs):
                if memory:
                    costs[place, index] = memory.misfit(values)
        return _Misfits(costs, noise(rows))

    def fitting(self, scaler: Any) -> list[str] | None:
        """The columns that a scaler was fitted on, in its order, going by its statistics.

        It is None unless each input fits a column of its own, and far better than any other.
        """
        inputs = list(memories(scaler).values())
        if not inputs or len(inputs) != scaler.n_features_in_:
            return None
        costs, margin = self._misfits(self.features, inputs, set())
        best, second = np.sort(np.vstack([costs, np.ones(len(inputs))]), axis=0)[:2]
        chosen = [self.features[place] for place in costs.argmin(axis=0)]
        is_clear = (best < margin).all() and (second > 2 * best + 0.05).all()
        return chosen if is_clear and len(set(chosen)) == len(chosen) else None

    def not_trained_on(self, need: NamesNeeded, width: int) -> list[str] | None:
        """The columns to leave out so that the rest, in order, fit a model that stored no names.

        This aligns two sequences. It is None unless keeping any of those left out fits far worse.
        """
        known = remembered_inputs(*unroll(need.estimator), width, {})
        if len(known) < width / 2 or len(need.offered) * width > _MOST_PAIRS:
            return None
        inputs = [known[index].memory if index in known else None for index in range(width)]
        costs, margin = self._misfits(need.offered, inputs, need.encoded)
        before = _alignments(costs)
        after = _alignments(costs[::-1, ::-1])[::-1, ::-1]
        best = before[-1, -1]
        # For each column, the least cost of an alignment that uses it.
        if_kept = (before[:-1, :-1] + costs + after[1:, 1:]).min(axis=1)
        # A memory of drifted columns is a poor guide, so the margin grows with their misfit.
        worse = if_kept > best + max(margin / 2, best / width)
        left_out = [name for name, is_worse in zip(need.offered, worse, strict=True) if is_worse]
        is_clear = len(left_out) == len(need.offered) - width and best < width * margin
        return left_out if is_clear and set(left_out) <= set(self.names) else None


def _level_key(text: str) -> object:
    """What the spellings of one level share: its number, or else its loosely written text."""
    number = parse_number(text, ".")
    return loose(text) if number is None else number


def _alignments(costs: FloatArray) -> FloatArray:
    """The (columns + 1, inputs + 1) table of least costs, from (columns, inputs) `costs`.

    At [i, j] is the least cost of giving the first j inputs some of the first i columns, in order.
    """
    least = np.full((len(costs) + 1, costs.shape[1] + 1), np.inf)
    least[:, 0] = 0
    for place, column_costs in enumerate(costs):
        least[place + 1, 1:] = np.minimum(least[place, 1:], least[place, :-1] + column_costs)
    return least
