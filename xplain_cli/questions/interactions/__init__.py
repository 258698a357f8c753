"""The options of `interactions`."""

from collections.abc import Sequence
from dataclasses import dataclass

from xplain_cli.core.options import check_whole, flag
from xplain_cli.questions import FileParameters


@dataclass(frozen=True)
class InteractionsParameters(FileParameters):
    """Which features matter only together, in one row or over the whole file?"""

    order: int = flag(2, "N", "The most features in a set.", kind=int)
    pair: Sequence[str] = flag(
        (), "COL", "Give it twice, to plot this pair in place of the largest."
    )

    examples = ("model.pkl data.csv --row 5", "model.pkl data.csv --plot pairs.png")

    def __post_init__(self) -> None:
        super().__post_init__()
        check_whole("order", self.order, 1)
