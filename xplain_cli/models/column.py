"""What a model expects in one input column."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import Any


class Kind(str, Enum):
    """What a column must hold, which decides how its cells are converted."""

    # What a model can reveal:
    NUMBER = "number"
    LEVELS = "levels"  # goes to an encoder that knows a list of values
    CATEGORY = "category"  # the same, but it must arrive as a pandas category
    LABEL = "label"  # a category whose values the model keeps only as hashes
    TEXT = "text"
    UNUSED = "unused"
    UNKNOWN = "unknown"
    # What is inferred for a column of unknown kind:
    INTEGER = "integer"
    BOOLEAN = "boolean"
    DATE = "date"
    AS_GIVEN = "as given"  # already typed, in a DataFrame or a Parquet file


@dataclass(frozen=True)
class Column:
    """One input column, as the model must be given it."""

    kind: Kind
    levels: tuple[Any, ...] = ()  # the values that the model knows, if it keeps a list
    numeric: bool = False  # the levels were in a numeric array
    filled: bool = False  # blanks are expected: they are imputed, or routed by the trees
    blank: str | None = None  # the label that stood for a blank in training
    optional: bool = False  # a signature says that the table may lack it
    name: str = ""
    dtype: Any = None  # a pandas dtype to give the values, such as pandas 3's `str`
    respell: Callable[[str], str] | None = None  # turns a cell into the text that the model knows
    unread: bool = False  # The model must be given it, as `kind`, but it acts on no prediction.

    @property
    def is_feature(self) -> bool:
        """Whether the model reads the column. If not, its values are in no output."""
        return self.kind != Kind.UNUSED and not self.unread


NUMBER = Column(Kind.NUMBER)
UNKNOWN = Column(Kind.UNKNOWN)
