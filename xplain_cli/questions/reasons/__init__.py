from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from xplain_cli.core.options import BACKGROUND, check_choice, flag, word
from xplain_cli.questions import StreamParameters

DEFAULT_REASONS = 4


@dataclass(frozen=True)
class ReasonsParameters(StreamParameters):
    """Why is each of these rows on the wrong side of the cut-off?"""

    top: int = flag(DEFAULT_REASONS, "N", "The most reasons for a row.", kind=int)
    above: float | None = flag(
        None, "T", "Rows whose prediction is above T get reasons.", kind=float
    )
    below: float | None = flag(
        None, "T", "Rows whose prediction is below T get reasons.", kind=float
    )
    wording: Any = flag(
        None,
        "FILE",
        "Your own reason codes: a table of code,wording,columns,when.",
        read=lambda table: table,
    )
    protected: Sequence[str] = flag(
        (), "COL", "Mark and count the reasons that involve this column."
    )
    against: str = flag(
        "all",
        "all|passing|near",
        "Compare with all rows, those that pass the cut-off, or those that just pass.",
        BACKGROUND,
        read=word,
    )

    without = ("plot", "all_classes")
    stored_by_content: ClassVar[tuple[str, ...]] = ("wording",)
    examples = (
        "model.pkl data.csv --above 0.3 -o reasons.csv",
        "model.pkl data.csv --above 0.3 --row 5 --wording codes.csv",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("against", self.against, ("all", "passing", "near"))

    def stored(self) -> dict[str, Any]:
        """The parameters to save for `--resume`, with None for the default `top`.

        `wording` is left empty, as for a run with no such file. `run.write` fills in its lines.
        """
        top = None if self.top == DEFAULT_REASONS else self.top
        return super().stored() | {"top": top, "wording": {}}
