from dataclasses import dataclass
from typing import ClassVar

from xplain_cli.questions import FileParameters


@dataclass(frozen=True)
class CompareParameters(FileParameters):
    """Do two models agree for the same reasons? Differences are B - A."""

    arguments: ClassVar[dict[str, str]] = {"model": "MODEL_A", "model_b": "MODEL_B", "data": "DATA"}
    examples = ("old.pkl new.pkl data.csv", "old.pkl new.pkl data.csv --row 5")
