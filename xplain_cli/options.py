"""The options that the commands and the Python API share, checked once."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from statistics import NormalDist
from typing import Literal

from xplain_cli.errors import UsageError
from xplain_cli.text import quote

METHODS = ("auto", "exact", "enumerate", "sample")
REFERENCES = ("data", "uniform")


@dataclass(frozen=True)
class Options:
    row: int | None = None
    id_column: str | None = None
    id: str | None = None
    class_: str | None = None
    all_classes: bool = False
    raw: bool = False
    background_size: int | Literal["all", "auto"] = 1000
    against_row: int | None = None
    reference: str = "data"
    group: Mapping[str, Sequence[str]] = field(default_factory=dict)
    method: str = "auto"
    error: float | None = None
    confidence: float = 0.95
    max_evals: int | None = None
    seed: int = 0
    jobs: int | None = None
    sep: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    skip_rows: int | None = None
    ignore: Sequence[str] = ()
    skip_invalid: bool = False
    imports: Sequence[str] = ()
    key: str | None = None
    missing: Sequence[str] = ()
    strict: bool = False

    def __post_init__(self) -> None:
        self._check_values()
        self._check_pairs()

    @property
    def z(self) -> float:
        """Standard errors in half an interval."""
        return -NormalDist().inv_cdf((1 - self.confidence) / 2)

    def _check_values(self) -> None:
        for name in ("row", "against_row", "seed", "skip_rows"):
            check_whole(name, getattr(self, name), 0)
        check_whole("max_evals", self.max_evals, 1)
        if self.jobs != -1:  # joblib's spelling of "all cores"
            check_whole("jobs", self.jobs, 1)
        if self.background_size not in ("all", "auto"):
            check_whole("background_size", self.background_size, 1)
        if self.seed >= 2**63:
            raise UsageError("--seed is too large", "give a number below 2^63")
        for name, allowed in (("method", METHODS), ("reference", REFERENCES)):
            if getattr(self, name) not in allowed:
                raise UsageError(
                    f"--{name} cannot be {quote(getattr(self, name))}",
                    f"choose from {', '.join(allowed)}",
                )
        if self.error is not None and not 0 <= self.error < math.inf:
            raise UsageError(f"--error cannot be {self.error}", "give 0 or a positive number")
        if not 0 < self.confidence < 1:
            raise UsageError(
                f"--confidence cannot be {self.confidence}",
                "give a number between 0 and 1, such as 0.95",
            )
        if self.decimal not in (None, ".", ","):
            raise UsageError(f"--decimal cannot be {quote(self.decimal)}", "give '.' or ','")
        if self.sep is not None and (len(self.sep) != 1 or self.sep in '"\r\n'):
            raise UsageError(
                f"--sep cannot be {quote(self.sep)}", "give one character, or the word tab"
            )

    def _check_pairs(self) -> None:
        if self.row is not None and self.id is not None:
            raise UsageError("--row and --id both pick the row", "give only one")
        if self.id is not None and self.id_column is None:
            raise UsageError("--id needs to know where to look", "add --id-column COL")
        if self.class_ is not None and self.all_classes:
            raise UsageError("--class and --all-classes contradict each other", "give only one")
        if self.error == 0 and self.max_evals is None:
            raise UsageError("--error 0 would sample for ever", "add --max-evals N")


def check_whole(name: str, value: object, least: int) -> None:
    if value is not None and not (isinstance(value, Integral) and int(value) >= least):
        raise UsageError(
            f"--{name.replace('_', '-')} cannot be {value}",
            f"give a whole number of {least} or more",
        )
