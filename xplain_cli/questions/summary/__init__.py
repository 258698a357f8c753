from dataclasses import dataclass

from xplain_cli.core.errors import UsageError
from xplain_cli.core.options import flag
from xplain_cli.core.text import option
from xplain_cli.questions import PICKING, FileParameters


@dataclass(frozen=True)
class SummaryParameters(FileParameters):
    """What drives the model over the whole file?"""

    feature: str | None = flag(None, "COL", "Show this feature's contribution against its value.")
    color: str | None = flag(
        None,
        "COL",
        "Colour the plot of --feature by this one. By default, the strongest interaction.",
    )

    without = PICKING
    takes_words = True
    examples = ("model.pkl data.csv --plot all.png", "model.pkl data.csv --feature age")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.feature is None and self.color is not None:
            problem = f"{option('color')} needs a feature"
            raise UsageError(problem, f"add {option('feature', 'COL')}")
