from dataclasses import dataclass

from xplain_cli.core.options import check_whole, flag
from xplain_cli.questions import Parameters


@dataclass(frozen=True)
class InteractionsParameters(Parameters):
    """Which features matter only together?"""

    order: int = flag(2, "N", "The most features in a set.", kind=int)

    without = ("error",)
    examples = ("model.pkl data.csv --row 5",)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_whole("order", self.order, 1)
