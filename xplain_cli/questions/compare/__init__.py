"""The options of `compare`."""

from dataclasses import dataclass
from typing import ClassVar

from xplain_cli.core.options import flag
from xplain_cli.questions import FileParameters


@dataclass(frozen=True)
class CompareParameters(FileParameters):
    """Do two models agree for the same reasons? Differences are B - A."""

    above: float | None = flag(
        None, "T", "Show the rows that only one model puts above T.", kind=float
    )
    below: float | None = flag(
        None, "T", "Show the rows that only one model puts below T.", kind=float
    )

    takes_target = True
    arguments: ClassVar[dict[str, str]] = {"model": "MODEL_A", "model_b": "MODEL_B", "data": "DATA"}
    examples = (
        "old.pkl new.pkl data.csv",
        "old.pkl new.pkl data.csv --row 5",
        "old.pkl new.pkl data.csv --target churn --above 0.5",
    )
