"""The options of `gap`."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import ClassVar

from xplain_cli.core.errors import UsageError
from xplain_cli.core.options import check_choice, flag, refuse, word
from xplain_cli.core.text import option
from xplain_cli.questions import OF_BACKGROUND, PICKING, Parameters


@dataclass(frozen=True)
class GapParameters(Parameters):
    """Why does B score higher than A, on average?"""

    by: str | None = flag(None, "COL", "Compare the levels of this column, in place of two files.")

    against: str = flag(
        "rest", "rest|first", "Compare each level with the others, or with the first.", read=word
    )
    against_level: str | None = flag(
        None, "VALUE", "The reference group: compare each other level of --by with this one."
    )
    above: float | None = flag(None, "T", "Also give the share of predictions above T.", kind=float)
    below: float | None = flag(None, "T", "Also give the share of predictions below T.", kind=float)
    fail_above: float | None = flag(
        None, "X", "Exit with status 3 if a feature's shift is above X.", kind=float
    )

    takes_target = True
    arguments: ClassVar[dict[str, str]] = {"model": "MODEL", "data": "DATA_A", "second": "[DATA_B]"}
    without = (*PICKING, *OF_BACKGROUND)  # A is the background.
    examples = (
        "model.pkl january.csv june.csv --fail-above 0.1",
        "model.pkl january.csv june.csv --target churn --metric auc",
        "model.pkl data.csv --by sex --against-level male --above 0.5",
        "model.pkl data.csv --by date --against first",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("against", self.against, ("rest", "first"))
        if self.against_level is not None and self.by is None:
            problem = f"{option('against_level')} names a level of a column"
            raise UsageError(problem, f"name that column with {option('by', 'COL')}")
        if self.against_level is not None and self.against == "first":
            both = f"{option('against_level')} and {option('against', 'first')}"
            raise UsageError(f"{both} both name the reference group", "give only one")
        limit: object = self.fail_above
        if limit is not None and not (isinstance(limit, Real) and 0 <= float(limit) < math.inf):
            refuse("fail_above", limit, "give a number of 0 or more, such as 0.1")
