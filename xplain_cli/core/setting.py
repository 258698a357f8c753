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
    background_of: int
    lacks_offset: bool = False
    weighted_by: str | None = None
    empty_text: str | None = None  # the column whose words are features

    @classmethod
    def of(cls, record: Records) -> "Setting":
        """That of the first record."""
        text = None if record._words is None else record._words[0].column
        sizes = (record.background_rows, record.background_of)
        facts = (*sizes, record._lacks_offset, record._weighted_by, text)
        return cls(record.class_[0], record.scale, record.reference, *facts)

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
