"""Encoded rows, in the forms that models take, and how each form is mixed.

`owners` gives the player behind each encoded column, so that dummies move together. A column that
the model must be given but never reads belongs to `NOBODY`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from typing_extensions import Self

from xplain_cli.core.arrays import Array, FloatArray, IndexArray, scramble
from xplain_cli.schema.conversion import factorize
from xplain_cli.schema.reader import as_frame

# For a player, the row to take its value from in each mixed row.
Sources = Callable[[int], IndexArray]
NOBODY = -1  # the owner of a column that is in no player
_CELLS_PER_CALL = 1 << 20  # about how many cells the model is given at once


def rows_per_call(cells_per_row: int) -> int:
    """How many rows of this width to give the model at once."""
    return int(np.clip(_CELLS_PER_CALL // cells_per_row, 512, 32_768))


def _rows_for(owner: int, sources: Sources, size: int) -> IndexArray:
    """The row that each mixed row takes a column from. Any row will do for nobody's column."""
    return np.zeros(size, np.intp) if owner == NOBODY else sources(owner)


@dataclass(frozen=True)
class Block:
    """Some encoded rows. Each subclass keeps them in one form."""

    data: Any
    owners: IndexArray  # (encoded columns,)

    def __len__(self) -> int:
        return int(self.whole().shape[0])

    def whole(self) -> Any:
        """The rows as the model takes them."""
        return self.data

    def rows(self, index: IndexArray) -> Self:
        """The rows at these places."""
        raise NotImplementedError

    def then(self, other: Self) -> Self:
        """These rows, followed by the other's."""
        raise NotImplementedError

    def mix(self, sources: Sources, size: int) -> Self:
        """`size` new rows, which take each player's value from the rows that `sources` gives."""
        raise NotImplementedError

    def numbers(self, columns: IndexArray) -> FloatArray:
        """Some encoded columns as numbers: (columns, rows)."""
        raise NotImplementedError

    def keys(self, players: int) -> Array:
        """(players, rows) hashes, equal where two rows' encodings of a player are."""
        keys = np.zeros((players, len(self)), np.uint64)
        for column, owner in enumerate(self.owners):
            if owner != NOBODY:
                keys[owner] = scramble(keys[owner]) ^ self._bits(column)
        return keys

    def input_owners(self, columns: IndexArray | None) -> IndexArray:
        """A player for each input of a part of a form, which takes these columns or else all.

        The result is safe to index with. Nobody's columns have no effect in a form, as their
        weights are zero and no tree splits on them, so they are counted with the first player's.
        """
        owners = self.owners if columns is None else self.owners[columns]
        return np.where(owners == NOBODY, 0, owners)

    def _bits(self, column: int) -> Array:
        """(rows,) a uint64 hash of each cell of one encoded column."""
        raise NotImplementedError

    @property
    def cells_per_row(self) -> int:
        return len(self.owners)

    @property
    def rows_per_call(self) -> int:
        return rows_per_call(self.cells_per_row)

    @cached_property
    def _runs(self) -> list[tuple[int, slice]]:
        """Stretches of encoded columns with one owner."""
        edges = [0, *(np.flatnonzero(np.diff(self.owners)) + 1), len(self.owners)]
        return [(int(self.owners[start]), slice(start, end)) for start, end in pairwise(edges)]


@dataclass(frozen=True)
class Dense(Block):
    """`data` is (columns, rows), which makes mixing a run of quick gathers."""

    names: pd.Index | None = None  # of the columns, if the model is to be given a DataFrame

    def whole(self) -> Any:
        if self.names is None:
            return self.data.T
        return pd.DataFrame(self.data.T, columns=self.names, copy=False)

    def __len__(self) -> int:
        return int(self.data.shape[1])

    def rows(self, index: IndexArray) -> Self:
        return replace(self, data=self.data.take(index, axis=1))

    def then(self, other: Self) -> Self:
        return replace(self, data=np.hstack([self.data, other.data]))

    def mix(self, sources: Sources, size: int) -> Self:
        mixed = np.empty((len(self.data), size), self.data.dtype)
        for owner, run in self._runs:
            rows = _rows_for(owner, sources, size)
            self.data[run].take(rows, axis=1, out=mixed[run], mode="clip")
        return replace(self, data=mixed)

    def numbers(self, columns: IndexArray) -> FloatArray:
        return np.asarray(self.data[columns], float)

    def _bits(self, column: int) -> Array:
        return _hash(self.data[column])


@dataclass(frozen=True)
class Sparse(Block):
    """`data` is a CSR matrix. Absent entries stay absent: to XGBoost they are not zeros."""

    absent: float = 0.0  # what `numbers` gives for an absent entry

    def rows(self, index: IndexArray) -> Self:
        return replace(self, data=self.data[index])

    def then(self, other: Self) -> Self:
        return replace(self, data=sparse.vstack([self.data, other.data], format="csr"))

    @cached_property
    def _parts(self) -> list[Any]:
        """The columns of each of the `_runs`, as a matrix of their own."""
        return [self.data[:, run] for _, run in self._runs]

    def mix(self, sources: Sources, size: int) -> Self:
        pairs = zip(self._runs, self._parts, strict=True)
        parts = [part[_rows_for(owner, sources, size)] for (owner, _), part in pairs]
        return replace(self, data=sparse.hstack(parts, format="csr"))

    def numbers(self, columns: IndexArray) -> FloatArray:
        entries = self.data[:, columns].tocoo()
        dense = np.full((len(columns), len(self)), self.absent, np.result_type(entries.dtype, "f"))
        dense[entries.col, entries.row] = entries.data
        return dense

    def keys(self, players: int) -> Array:
        """(players, rows) sums of a hash of each stored entry's column and value."""
        entries = self.data.tocoo()
        keys = np.zeros((players, len(self)), np.uint64)
        bits = scramble(scramble(entries.col.astype(np.uint64)) ^ _hash(entries.data))
        owners = self.owners[entries.col]
        is_owned = owners != NOBODY
        np.add.at(keys, (owners[is_owned], entries.row[is_owned]), bits[is_owned])
        return keys

    @property
    def cells_per_row(self) -> int:
        """Two for each entry of the average row, which stores a column and a value."""
        return int(1 + 2 * self.data.nnz // len(self))


@dataclass(frozen=True)
class Frame(Block):
    """`data` is a DataFrame whose columns have several types."""

    def _rebuild(self, columns: list[Any]) -> Self:
        """A block like this one, with these arrays as its columns."""
        return replace(
            self, data=as_frame(columns, self.data.columns, pd.RangeIndex(len(columns[0])))
        )

    @cached_property
    def _columns(self) -> list[Any]:
        """Each column as a NumPy or pandas array, without an index."""
        return [
            cells.to_numpy() if isinstance(cells.dtype, np.dtype) else cells.array
            for _, cells in self.data.items()
        ]

    def rows(self, index: IndexArray) -> Self:
        return self._rebuild([cells.take(index) for cells in self._columns])

    def then(self, other: Self) -> Self:
        pairs = zip(self._columns, other._columns, strict=True)
        return self._rebuild([_concatenate(first, second) for first, second in pairs])

    def mix(self, sources: Sources, size: int) -> Self:
        pairs = zip(self._columns, self.owners, strict=True)
        return self._rebuild(
            [cells.take(_rows_for(owner, sources, size)) for cells, owner in pairs]
        )

    def numbers(self, columns: IndexArray) -> FloatArray:
        return np.asarray(self.data.iloc[:, columns].to_numpy(float, na_value=np.nan).T)

    def _bits(self, column: int) -> Array:
        return _hash(self._columns[column])


def _concatenate(first: Any, second: Any) -> Any:
    """Two pieces of a column, end to end. Categories get the levels of both."""
    if isinstance(first, pd.Categorical) and isinstance(second, pd.Categorical):
        levels = first.categories.append(second.categories).unique()
        first = first.set_categories(levels)
        second = second.set_categories(levels)
    joined = pd.concat([pd.Series(part, dtype=part.dtype) for part in (first, second)])
    return joined.to_numpy() if isinstance(joined.dtype, np.dtype) else joined.array


def _hash(cells: Any) -> Array:
    """(cells,) a uint64 for each, which is the same for the same value in any chunk."""
    if cells.dtype.kind in "fb" and isinstance(cells, np.ndarray):
        return cells.astype(np.float64).view(np.uint64)
    if cells.dtype.kind in "iu" and isinstance(cells, np.ndarray):
        # Like the equal float, where there is one: a step's output type may vary by chunk.
        floats = cells.astype(np.float64)
        return np.where(np.abs(floats) < 2**53, floats.view(np.uint64), cells.astype(np.uint64))
    # By repr, so that 1 and '1' differ.
    codes, distinct = factorize(cells)
    texts = np.array([*map(repr, np.asarray(distinct, object)), ""], object)
    return np.asarray(pd.util.hash_array(texts, categorize=False)[codes])
