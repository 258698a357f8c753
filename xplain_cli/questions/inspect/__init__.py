from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from xplain_cli.core.options import flag
from xplain_cli.questions import PICKING, Parameters


@dataclass(frozen=True)
class InspectParameters(Parameters):
    """What does this model need, and how will my file be read?"""

    save: Path | None = flag(
        None,
        "FILE",
        "Save the flags that load the model in a .toml file, to give as MODEL.",
        kind=Path,
    )

    arguments: ClassVar[dict[str, str]] = {"model": "MODEL", "data": "[DATA]"}
    without = (*PICKING, "top", "plot", "jobs")
    examples = ("model.pkl data.csv", "project/ data.csv --prepare scaler.pkl --save model.toml")
