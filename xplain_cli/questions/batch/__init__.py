from dataclasses import dataclass
from typing import Any

from xplain_cli.core.options import LAYOUTS, check_choice, flag, word
from xplain_cli.questions import PICKING, StreamParameters


@dataclass(frozen=True)
class BatchParameters(StreamParameters):
    """Explain every row."""

    layout: str | None = flag(
        None, "wide|long", "A line per row, or per row and feature. By default, wide.", read=word
    )

    without = (*PICKING, "plot")
    takes_words = True
    examples = ("model.pkl data.csv -o out.csv", "model.pkl data.csv --json --top 3")

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("layout", self.layout or "wide", LAYOUTS)

    def stored(self) -> dict[str, Any]:
        return super().stored() | {"layout": self.layout or "wide"}
