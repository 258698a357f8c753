from dataclasses import dataclass
from typing import ClassVar

from xplain_cli.core.options import flag
from xplain_cli.questions import PICKING, Parameters


@dataclass(frozen=True)
class GapParameters(Parameters):
    """Why does B score higher than A, on average?"""

    by: str | None = flag(None, "COL", "Compare the levels of this column, in place of two files.")

    arguments: ClassVar[dict[str, str]] = {"model": "MODEL", "data": "DATA_A", "second": "[DATA_B]"}
    # A is the background.
    without = (
        *PICKING,
        "background",
        "background_size",
        "background_where",
        "against_row",
        "reference",
    )
    examples = ("model.pkl january.csv june.csv", "model.pkl data.csv --by region")
