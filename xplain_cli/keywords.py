"""The Python API's keywords, for editors and type checkers. A test holds them to `Options`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypedDict

Texts = str | Sequence[str] | None


class ExplainerKeywords(TypedDict, total=False):
    """Each does what the flag of its name does. None stands for the default."""

    id_column: str | None
    where: Texts
    class_: Any
    all_classes: bool | None
    raw: bool | None
    background_size: int | Literal["all", "auto"] | None
    background_where: Texts
    reference: Literal["data", "uniform"] | None
    group: Mapping[str, str | Sequence[str]] | Literal["auto"] | None
    method: Literal["auto", "exact", "enumerate", "sample"] | None
    error: float | None
    confidence: float | None
    max_evals: int | None
    seed: int | None
    jobs: int | None
    sep: str | None
    decimal: Literal[".", ","] | None
    encoding: str | None
    skip_rows: int | None
    missing: str | float | Sequence[str | float] | None
    ignore: Texts
    skip_invalid: bool | None
    imports: str | Path | Sequence[str | Path] | None
    key: str | None
    trust: Texts
    python: Literal["current"] | None
    requirements: None
    derive: Texts
    prepare: Any
    finish: Any
    classes: str | Sequence[Any] | None
    exposure: str | None
    offset: str | None
    accept: Texts
    strict: bool | None


class Keywords(ExplainerKeywords, total=False):
    """With those that pick rows of the table to explain."""

    row: int | None
    id: Any
    against_row: int | None
