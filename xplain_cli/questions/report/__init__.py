from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from xplain_cli.core.errors import UsageError
from xplain_cli.core.options import check_whole, flag, refuse
from xplain_cli.core.text import option
from xplain_cli.questions import FileParameters

_MOST_ROWS_SHOWN = 20


@dataclass(frozen=True)
class ReportParameters(FileParameters):
    """Write one HTML page about the model, to send to someone."""

    output: Path | None = flag(None, "FILE", "The .html file to write. Required.", kind=Path)
    row: Sequence[int] = flag((), "N", "A row to show as a waterfall.", kind=int)
    explore: bool = flag(
        False, None, "Put the explained rows in the page, to search and click through."
    )
    by: Sequence[str] = flag((), "COL", "Add a section that compares the groups in this column.")
    expect: Sequence[str] = flag(
        (),
        "COL=increasing|decreasing",
        "Test that the prediction is monotonic in COL. Exit with status 3 if not.",
    )

    takes_target = True
    takes_words = True
    examples = (
        "model.pkl data.csv -o report.html",
        "model.pkl test.csv -o report.html --target churn --by region",
        "model.pkl data.csv -o rows.html --explore",
    )

    @property
    def expectations(self) -> list[tuple[str, str]]:
        """(column, direction) for each `expect`, such as ("income", "decreasing")."""
        parts = (text.rpartition("=") for text in self.expect)
        return [(name.strip(), direction.strip().lower()) for name, _, direction in parts]

    def __post_init__(self) -> None:
        super().__post_init__()
        for text, (name, direction) in zip(self.expect, self.expectations, strict=True):
            if not name or direction not in ("increasing", "decreasing"):
                refuse("expect", text, "write it as COL=increasing or COL=decreasing")
        for row in self.row:
            check_whole("row", row, 0)
        if len(set(self.row)) > _MOST_ROWS_SHOWN:
            problem = f"A report shows at most {_MOST_ROWS_SHOWN} rows"
            raise UsageError(problem, f"give fewer {option('row')}")
