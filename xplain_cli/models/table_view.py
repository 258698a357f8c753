"""What an adapter may ask of the user's tables, where its library stored too little."""

from collections.abc import Sequence
from typing import Any, Protocol

import pandas as pd

from xplain_cli.core.arrays import FloatArray
from xplain_cli.models.column import Column


class TableView(Protocol):
    """The data and the background together. An index counts the whole model's input columns."""

    @property
    def name(self) -> str:
        """The table's name, for messages."""

    def apart(self) -> Sequence["TableView"]:
        """The data alone, and then the background if that is another table."""

    def states_levels(self, index: int) -> bool:
        """Whether the column has the category type, which lists its levels in order."""

    def label(self, index: int) -> str:
        """The table's own name for a column."""

    def cells(self, index: int) -> dict[str, float | None]:
        """The distinct cells of the first rows, as spelled.

        Each maps to its number, to NaN if it reads as a blank, or to None if it is other text.
        """

    def levels(self, index: int) -> tuple[Any, ...]:
        """The categories that pandas would give the whole column."""

    def rows(self, columns: Sequence[Column]) -> pd.DataFrame:
        """The first rows, converted for a model with these columns."""

    def predict(self, columns: Sequence[Column], rows: pd.DataFrame) -> FloatArray | None:
        """The whole model's (rows, outputs) scores, or None if it refuses the rows."""
