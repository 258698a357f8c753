"""The result: one record for each explained row and class."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pandas as pd

from xplain_cli.arrays import Array
from xplain_cli.errors import UsageError, require
from xplain_cli.text import count, quote

SCHEMA = 1
REST = "(other features)"


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """Shapley values for n records and p features.

    In each record, `baseline` plus the `contributions` is `prediction`.
    """

    features: tuple[str, ...]
    scale: str
    reference: str
    background_rows: int
    seed: int
    row: Array  # (n,)
    id: Array  # (n,) text or None
    class_: Array  # (n,) text or None
    prediction: Array  # (n,)
    baseline: Array  # (n,)
    contributions: Array  # (n, p)
    std_errors: Array  # (n, p)
    method: Array  # (n,)
    converged: Array  # (n,)
    evaluations: Array  # (n,)
    values: pd.DataFrame  # (n, p)
    _predicted: Array  # (n,) the class that scores highest for the row

    def __len__(self) -> int:
        return len(self.row)

    def __repr__(self) -> str:
        size = f"{count(len(self), 'record')}, {count(len(self.features), 'feature')}"
        return f"<Explanation: {size}, {self.scale} scale>"

    def to_frame(self, layout: str = "wide", top: int | None = None) -> pd.DataFrame:
        """The table that `xplain batch` writes, in the `wide` or `long` layout."""
        check_layout(layout)
        return _wide(self, top) if layout == "wide" else _long(self, top)

    def to_shap(self) -> Any:
        """A `shap.Explanation` with one line per record, for shap's own plots."""
        shap = require("shap", "to_shap()")
        numeric = all(dtype.kind in "fiub" for dtype in self.values.dtypes)
        cells = self.values.map(_as_cell).to_numpy(object)
        return shap.Explanation(
            values=self.contributions.copy(),
            base_values=self.baseline.copy(),
            data=self.values.to_numpy(float) if numeric else cells,
            feature_names=list(self.features),
        )


def _per_record(explanation: Explanation) -> list[str]:
    names = (field.name for field in fields(explanation))
    return [name for name in names if isinstance(getattr(explanation, name), np.ndarray)]


def select(explanation: Explanation, which: Array) -> Explanation:
    """The records picked by an index or a mask."""
    parts = {name: getattr(explanation, name)[which] for name in _per_record(explanation)}
    values = explanation.values.iloc[which].reset_index(drop=True)
    return replace(explanation, values=values, **parts)


def split(explanation: Explanation) -> list[Explanation]:
    """One for each record."""
    return [select(explanation, np.array([index])) for index in range(len(explanation))]


def join(parts: Sequence[Explanation]) -> Explanation:
    joined: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in parts])
        for name in _per_record(parts[0])
    }
    values = pd.concat([part.values for part in parts], ignore_index=True)
    return replace(parts[0], values=values, **joined)


def plain(value: Any) -> Any:
    """A cell as JSON can hold it. Blanks are None, and whole numbers have no decimals."""
    if isinstance(value, str | bool):
        return value
    if isinstance(value, float):
        if value.is_integer() and abs(value) < 2**53:
            return int(value)
        return None if value != value else float(value) if abs(value) < np.inf else str(value)
    if isinstance(value, int):
        return value if abs(value) < 2**63 else str(value)
    if isinstance(value, dict):
        return {name: plain(cell) for name, cell in value.items()}
    if value is None or value is pd.NA or value is pd.NaT:
        return None
    if isinstance(value, np.number | np.bool_):
        return plain(value.item())
    return str(value).removesuffix(" 00:00:00")


def as_text(value: Any) -> str | None:
    """A plain value as one cell of text."""
    if isinstance(value, dict):
        return ", ".join(f"{name}={as_text(cell) or ''}" for name, cell in value.items())
    return None if value is None else str(value)


def _as_cell(value: Any) -> Any:
    return as_text(plain(value)) if isinstance(value, dict | pd.Timestamp) else value


@dataclass(frozen=True)
class Ranking:
    """Each record's features, largest first. Arrays are (records, lines)."""

    feature: Array
    value: Array
    contribution: Array
    std_error: Array


def _by_size(explanation: Explanation) -> Array:
    return np.argsort(-np.abs(explanation.contributions), axis=1, kind="stable")


def rank(explanation: Explanation, top: int | None) -> Ranking:
    """Sort by size. Features past `top` become one last line, so that the total holds."""
    order = _by_size(explanation)
    cells = np.empty(order.shape, object)
    for index, (_, column) in enumerate(explanation.values.items()):
        cells[:, index] = [plain(cell) for cell in column.tolist()]
    feature = np.array(explanation.features, object)[order]
    value, size, error = (
        np.take_along_axis(array, order, axis=1)
        for array in (cells, explanation.contributions, explanation.std_errors)
    )
    if top is None or top >= order.shape[1]:
        return Ranking(feature, value, size, error)
    feature[:, top] = f"({count(order.shape[1] - top, 'other feature')})"
    value[:, top] = None
    size[:, top] = size[:, top:].sum(axis=1)
    error[:, top] = np.linalg.norm(error[:, top:], axis=1)
    return Ranking(*(array[:, : top + 1] for array in (feature, value, size, error)))


def records(explanation: Explanation, top: int | None = None) -> Iterator[dict[str, Any]]:
    """The JSON records."""
    ranking = rank(explanation, top)
    background = {"reference": explanation.reference, "rows": explanation.background_rows}
    for index in range(len(explanation)):
        lines = zip(
            ranking.feature[index].tolist(),
            ranking.value[index].tolist(),
            ranking.contribution[index].tolist(),
            ranking.std_error[index].tolist(),
            strict=True,
        )
        yield {
            "schema": SCHEMA,
            "row": int(explanation.row[index]),
            "id": explanation.id[index],
            "class": explanation.class_[index],
            "scale": explanation.scale,
            "prediction": float(explanation.prediction[index]),
            "baseline": float(explanation.baseline[index]),
            "contributions": [
                {"feature": name, "value": value, "contribution": size, "std_error": error}
                for name, value, size, error in lines
            ],
            "method": explanation.method[index],
            "converged": bool(explanation.converged[index]),
            "evaluations": int(explanation.evaluations[index]),
            "background": background,
            "seed": explanation.seed,
        }


def _leading_columns(explanation: Explanation, repeats: int) -> dict[str, Any]:
    def text(cells: Array) -> pd.Series:
        return pd.Series(np.repeat(cells, repeats), dtype=object)

    return {
        "row": np.repeat(explanation.row, repeats),
        "id": text(explanation.id),
        "class": text(explanation.class_),
        "scale": text(np.full(len(explanation), explanation.scale, object)),
        "prediction": np.repeat(explanation.prediction, repeats),
        "baseline": np.repeat(explanation.baseline, repeats),
    }


def check_layout(layout: str) -> None:
    if layout not in ("wide", "long"):
        raise UsageError(f"There is no layout {quote(layout)}", "choose wide or long")


def _wide(explanation: Explanation, top: int | None) -> pd.DataFrame:
    sizes, labels = explanation.contributions, list(explanation.features)
    if top is not None and top < len(labels):
        small = np.argsort(_by_size(explanation), axis=1) >= top
        sizes = np.column_stack([np.where(small, np.nan, sizes), (sizes * small).sum(axis=1)])
        labels.append(REST)
    leading = _leading_columns(explanation, 1)
    leading["max_std_error"] = explanation.std_errors.max(axis=1)
    phi = pd.DataFrame(sizes, columns=[f"phi_{label}" for label in labels])
    return pd.concat([pd.DataFrame(leading), phi], axis=1)


def _long(explanation: Explanation, top: int | None) -> pd.DataFrame:
    ranking = rank(explanation, top)
    lines = ranking.feature.shape[1]
    values = [as_text(cell) if isinstance(cell, dict) else cell for cell in ranking.value.flat]
    return pd.DataFrame(
        {
            **_leading_columns(explanation, lines),
            "feature": pd.Series(ranking.feature.ravel(), dtype=object),
            "value": pd.Series(values, dtype=object),
            "contribution": ranking.contribution.ravel(),
            "std_error": ranking.std_error.ravel(),
            "rank": np.tile(np.arange(1, lines + 1), len(explanation)),
        }
    )
