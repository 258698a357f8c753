from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from xplain_cli.core.options import flag
from xplain_cli.questions import Parameters

DEFAULT_WAYS = 3


@dataclass(frozen=True)
class WhatIfParameters(Parameters):
    """What if this row were different, and what would have to change?"""

    top: int = flag(DEFAULT_WAYS, "N", "The most ways to show.", kind=int)
    set: Sequence[str] | Mapping[str, Any] = flag(
        (), "COL=VALUE", "Make this change.", read=lambda changes: changes
    )
    above: float | None = flag(
        None, "T", "Find changes that take the prediction above T.", kind=float
    )
    below: float | None = flag(
        None, "T", "Find changes that take the prediction below T.", kind=float
    )
    fix: Sequence[str] = flag((), "COL", "Leave this column alone.")
    allow: Sequence[str] = flag((), "CONDITION", "Change a column only to such values.")

    without = ("method", "error", "confidence", "reference", "all_classes")
    examples = (
        "model.pkl data.csv --row 5 --set age=30",
        "model.pkl data.csv --row 5 --below 0.3 --fix sex",
    )
