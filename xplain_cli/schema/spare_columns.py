"""Read the columns of a table that the model does not take, such as the outcome or an exposure."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import FloatArray
from xplain_cli.models.column import NUMBER
from xplain_cli.schema.conversion import convert
from xplain_cli.schema.reader import Reader

# This bounds the work on a wide table. The outcome is nearly always at one end or the other.
_MOST_AT_EACH_END = 100


@dataclass(frozen=True)
class SpareColumn:
    name: str
    cells: pd.Series  # as the table gives them
    numbers: FloatArray  # NaN where a cell is blank or no number


def spare_columns(reader: Reader, row_numbers: pd.Index) -> list[SpareColumn]:
    """The columns that are no features, on these rows of the table's first chunk."""
    source = reader.source
    taken = {
        position
        for column, position in zip(reader.columns, reader.positions, strict=True)
        if column.is_feature
    }
    positions = [position for position in range(len(source.header)) if position not in taken]
    if len(positions) > 2 * _MOST_AT_EACH_END:
        positions = positions[:_MOST_AT_EACH_END] + positions[-_MOST_AT_EACH_END:]

    columns = []
    for position in positions:
        cells = source.first.cells[position].loc[row_numbers]
        values, _ = convert(cells, NUMBER, reader.decimal, source.typed)
        numbers = np.where(np.isfinite(values), values, np.nan).astype(float)
        columns.append(SpareColumn(source.header[position], cells, numbers))
    return columns
