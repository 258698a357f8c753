"""Draw a uniform sample of a table's rows in one pass, as the rows with the smallest hashes.

This is bottom-k sampling (Cohen and Kaplan, 2007). A hash of the row's number gives the sample for
a stated size. A hash of the row's values gives one that ignores the order of the file.

With weights, a hash is divided by its row's weight, so that rows are drawn in proportion. This is
priority sampling (Duffield, Lund and Thorup, 2007): a light row that is drawn stands for more.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import Array, IndexArray, scramble
from xplain_cli.games.blocks import Frame

if TYPE_CHECKING:
    from xplain_cli.runtime.scanning import Rows

_MOST_COUNTED = 2_000_000  # distinct rows whose copies are counted, at 16 bytes each
# Rows are held until there are this many times the sample's size, so that few chunks need a cut.
_SLACK = 1.5


class Sample:
    """A sample of at most `size` rows, to which a table's chunks are added one by one.

    Each row gets a key: its hash, divided by its weight if it has one. The rows with the smallest
    keys are kept.
    """

    def __init__(self, size: float, seed: int, columns: list[int] | None) -> None:
        """Rows are hashed by their values in the first model's `columns`, or else by number."""
        self._size = size
        self._columns = columns
        self._salt = scramble(np.array([seed], np.uint64))
        self._parts: list[Rows] = []
        self._keys: Array = np.empty(0, np.uint64)  # of the rows in `_parts`, in their order
        self._limit: Any = np.inf  # No row with a larger key can be in the sample.
        self._seen = np.empty(0, np.uint64)  # the distinct hashes of values so far, sorted
        self._times = np.empty(0, np.uint64)  # how many rows have had each of those
        self.population = 0  # the number of rows that were offered
        self.mass = 0.0  # their total weight

    def add(self, rows: "Rows") -> None:
        """Offer some rows, and keep those whose keys are small enough."""
        self.population += len(rows)
        self.mass += rows.weights_or_ones.sum()
        keys = scramble(self._identities(rows) ^ self._salt)
        if rows.weights is not None:
            keys = keys / 2.0**64 / rows.weights
        kept = keys <= self._limit
        self._parts.append(rows if kept.all() else rows.take(kept))
        self._keys = np.concatenate([self._keys, keys[kept]])
        if len(self._keys) > _SLACK * self._size:
            self._parts = [self._smallest(self._size)]
            self._keys = self._keys[self._places(self._size)]
            self._limit = self._keys.max()

    def add_samples(self, samples: Sequence["Sample"], size: float = np.inf) -> None:
        """Add about `size` rows of other samples, from each in proportion to its total weight."""
        size = min(size, self._size)
        total_mass = sum(sample.mass for sample in samples)
        all_fit = sum(sample.population for sample in samples) <= size
        for sample in samples:
            quota = sample.population if all_fit else round(size * sample.mass / total_mass)
            if not quota:
                continue
            rows = sample.smallest(quota)
            if rows.weights is not None:
                rows = replace(rows, weights=rows.weights * (sample.mass / rows.weights.sum()))
            self.add(rows)

    def smallest(self, size: float) -> "Rows":
        """At most `size` rows, those with the smallest keys, in the table's order.

        If only some of a weighted table's rows are taken, light ones get the weight that they stand
        for.
        """
        rows = self._smallest(size)
        if rows.weights is None or len(rows) == self.population:
            return rows
        least_weight = 1 / self._keys[self._places(len(rows))].max()
        return replace(rows, weights=np.maximum(rows.weights, least_weight))

    def _smallest(self, size: float) -> "Rows":
        """As `smallest`, with the rows' weights unchanged."""
        self._parts = [self._parts[0].then(self._parts[1:])]
        size = min(size, self._size)
        return self._parts[0].take(self._places(size)) if size < len(self._keys) else self._parts[0]

    def typical(self, size: int) -> "Rows":
        """The rows of `smallest`, ordered by key, so that the first few are a sample too."""
        rows = self.smallest(size)
        return rows.take(self._keys[self._places(len(rows))].argsort())

    def _places(self, size: float) -> IndexArray:
        """The positions of the `size` smallest keys, in ascending order of position."""
        return np.sort(np.argpartition(self._keys, int(size) - 1)[: int(size)])

    def _identities(self, rows: "Rows") -> Array:
        """(rows,) uint64 that tell the rows apart: their numbers, or hashes of their values."""
        if self._columns is None:
            return rows.numbers.astype(np.uint64)
        cells = rows.frames[0].iloc[:, self._columns]
        (hashes,) = Frame(cells, np.zeros(cells.shape[1], np.intp)).keys(1)
        return np.asarray(scramble(hashes) + self._earlier_copies(hashes))

    def _earlier_copies(self, hashes: Array) -> Array:
        """(rows,) how many equal rows came before each, so that each copy is drawn by itself.

        To bound memory, rows first met after two million distinct ones are numbered within their
        chunk only. The sample is then still uniform, but may depend on the order of those copies.
        """
        in_this_chunk = pd.Series(hashes).groupby(hashes, sort=False).cumcount().to_numpy(np.uint64)
        distinct, codes, counts = np.unique(hashes, return_inverse=True, return_counts=True)
        places = self._seen.searchsorted(distinct)
        known = places < len(self._seen)
        known[known] = self._seen[places[known]] == distinct[known]
        in_earlier_chunks = np.zeros(len(distinct), np.uint64)
        counts = counts.astype(np.uint64)
        in_earlier_chunks[known] = self._times[places[known]]
        self._times[places[known]] += counts[known]
        if len(self._seen) < _MOST_COUNTED:
            self._seen = np.insert(self._seen, places[~known], distinct[~known])
            self._times = np.insert(self._times, places[~known], counts[~known])
        return np.asarray(in_earlier_chunks[codes] + in_this_chunk)
