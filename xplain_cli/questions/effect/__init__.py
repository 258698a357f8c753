"""The options of `effect`."""

from dataclasses import dataclass

from xplain_cli.core.options import check_choice, flag, word
from xplain_cli.questions import OF_BACKGROUND, PICKING, FileParameters


@dataclass(frozen=True)
class EffectParameters(FileParameters):
    """What happens when only this feature moves?"""

    top: int | None = flag(None, "N", "The most values in the table. By default, 15.", kind=int)
    feature: str | None = flag(None, "COL", "The feature to move. Required.")
    expect: str | None = flag(
        None,
        "increasing|decreasing",
        "Exit with status 3 if any row moves the other way.",
        read=word,
    )

    without = (*PICKING, *OF_BACKGROUND, "method", "error", "max_evals")
    examples = (
        "model.pkl data.csv --feature income --plot income.png",
        "model.pkl data.csv --feature income --expect decreasing",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.expect is not None:
            check_choice("expect", self.expect, ("increasing", "decreasing"))
