"""The class, scale and background that every result states."""

from dataclasses import dataclass
from typing import Any

from xplain_cli.core.records import SCHEMA, Records, background_json


@dataclass(frozen=True)
class Setting:
    """What a result was computed for."""

    class_: str | None
    scale: str
    reference: str
    background_rows: int
    background_of: int  # the number of rows that the background was drawn from
    lacks_offset: bool = False  # The model may have been fitted with one, and none was added.
    weighted_by: str | None = None  # the column of the background's weights
    empty_text: str | None = None  # the column whose words are features

    @classmethod
    def of(cls, record: Records) -> "Setting":
        """The setting of the first record."""
        return cls(
            class_=record.class_[0],
            scale=record.scale,
            reference=record.reference,
            background_rows=record.background_rows,
            background_of=record.background_of,
            lacks_offset=record._lacks_offset,
            weighted_by=record._weighted_by,
            empty_text=None if record._words is None else record._words[0].column,
        )

    @property
    def is_whole(self) -> bool:
        """Whether the background is its whole table."""
        return self.background_rows == self.background_of

    def to_json(self) -> dict[str, Any]:
        return {
            "schema": SCHEMA,
            "class": self.class_,
            "scale": self.scale,
            "background": background_json(
                self.reference, self.background_rows, self.background_of, self.weighted_by
            ),
        }
