"""Tell what kind of step a saved object is."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from xplain_cli.models.chain.steps import Codes, Fill, TableFunction
from xplain_cli.models.structure import ONE_TO_ONE, is_a


class _PairOfStatistics(NamedTuple):
    """Patterns for a word in the keys of the two statistics that make a scaler."""

    first: str
    second: str
    is_range: bool  # the least and the greatest value, and not a mean and a deviation


_STATISTICS = (
    _PairOfStatistics(
        "mean|means|mu|avg|center|centre",
        "std|stds|sd|stdev|stddev|sigma|scale|scales|deviations?",
        is_range=False,
    ),
    _PairOfStatistics("min|mins|minimum", "max|maxs|maxes|maximum", is_range=True),
)
# A mapping with one of these words in its key holds the value that fills each column's blanks.
_FILLS = "medians?|modes?|fill|fills|fillna|impute|imputer|imputation"
_MOST_COLUMNS = 5000  # A DataFrame with more rows is data, and not a row of statistics per column.


@dataclass(frozen=True, eq=False)
class Step:
    """Something saved or named that may prepare the table for the model.

    `action` is a transformer, a formula, a list of column names, or a dict of transformers by
    column.
    """

    label: str  # as `prepare` takes it
    action: Any
    is_plain_data: bool = False  # Such as means or a mapping, which may be only a record.

    @property
    def is_list(self) -> bool:
        return isinstance(self.action, list)

    @property
    def is_scaler(self) -> bool:
        return is_a(self.action, *ONE_TO_ONE)


def words(key: str) -> list[str]:
    """The words and numbers of a key or a file's name, in lower case."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", key)]


def says(key: str, pattern: str) -> bool:
    """Whether one of the key's words matches the pattern in full."""
    return any(re.fullmatch(pattern, word) for word in words(key))


def contents(thing: Any) -> dict[str, Any]:
    """What a dict, list or tuple holds, by its key or position as text. Empty for anything else."""
    if not isinstance(thing, Mapping | list | tuple):
        return {}
    pairs = thing.items() if isinstance(thing, Mapping) else enumerate(thing)
    return {str(key): value for key, value in pairs}


def as_step(label: str, thing: Any) -> Step | None:
    """Read a saved object as a step, or return None if it cannot prepare a table."""
    key = label.rpartition(".")[2] if "." in label and not _is_file(label) else label
    scalers = from_statistics(thing)
    codes = None if scalers else as_codes(thing)
    if codes is not None and codes.values and says(key, _FILLS):
        pairs = zip(codes.levels, codes.values, strict=True)
        return Step(label, {str(name): Fill(value) for name, value in pairs}, is_plain_data=True)
    if codes is not None:
        return Step(label, {key: codes}, is_plain_data=not is_transformer(thing))
    if is_transformer(thing):
        return Step(label, thing)
    if _is_list_of_names(thing):
        return Step(label, list(map(str, thing)), is_plain_data=True)
    if len(scalers) == 1:
        return Step(label, next(iter(scalers.values())), is_plain_data=True)
    if isinstance(thing, Mapping) and thing:
        by_column = {str(name): as_codes(entry) or entry for name, entry in thing.items()}
        if _take_one_column_each(list(by_column.values())):
            is_fitted = any(map(is_transformer, thing.values()))
            return Step(label, by_column, is_plain_data=not is_fitted)
    if callable(thing) and not isinstance(thing, type):
        return Step(label, TableFunction(thing, getattr(thing, "feature_names_in_", None)))
    return None


def _take_one_column_each(entries: Sequence[Any]) -> bool:
    """Whether these are all `Codes`, or all transformers that were fitted on a single column."""
    are_codes = set(map(type, entries)) == {Codes}
    are_narrow = all(getattr(entry, "n_features_in_", 0) == 1 for entry in entries)
    return are_codes or (are_narrow and all(map(is_transformer, entries)))


def _is_file(label: str) -> bool:
    return bool(re.search(r"\.(pkl|pickle|joblib|sav|json|skops)$", label))


def is_transformer(thing: Any) -> bool:
    is_data = isinstance(thing, pd.Series | pd.DataFrame | type)
    return not is_data and callable(getattr(thing, "transform", None))


def as_codes(thing: Any) -> Codes | None:
    """Read a fitted `LabelEncoder`, or a mapping between single values, as `Codes`. Else None."""
    if is_a(thing, "LabelEncoder"):
        return Codes(tuple(thing.classes_.tolist())) if hasattr(thing, "classes_") else None
    if isinstance(thing, Mapping | pd.Series) and len(thing):
        levels, values = zip(*thing.items(), strict=True)
        if all(isinstance(value, Real | str | np.bool_) for value in values):
            return Codes(levels, values)
    return None


def _is_list_of_names(thing: Any) -> bool:
    """Whether it is a flat list of texts, with at least one and none twice."""
    is_sequence = isinstance(thing, list | tuple | pd.Index | np.ndarray)
    if not is_sequence or getattr(thing, "ndim", 1) != 1:
        return False
    return all(isinstance(name, str) for name in thing) and 0 < len(set(thing)) == len(thing)


def from_statistics(thing: Any) -> dict[str, Any]:
    """Build scalers from saved means and deviations, or else least and greatest values.

    Each is under the key of its first statistic, such as `x_mean`. The result is empty if the
    object holds no such pair.
    """
    for table, pair in product(_tables_by_statistic(thing), _STATISTICS):
        firsts = [key for key in table if isinstance(key, str) and says(key, pair.first)]
        scalers = {
            first: _scaler(table[first], table[second], pair.is_range)
            for first, second in product(firsts, table)
            if _are_pair(first, str(second), pair)
        }
        scalers = {key: scaler for key, scaler in scalers.items() if scaler is not None}
        if scalers:
            return scalers
    return {}


def _tables_by_statistic(thing: Any) -> list[Any]:
    """Each way to read an object as a table from a statistic's name to its values by column.

    It may have been saved that way, or by column and then statistic, or as a bare (means,
    deviations) pair.
    """
    if isinstance(thing, list | tuple | np.ndarray):
        is_pair = getattr(thing, "ndim", 2) == 2 and len(thing) == 2
        if is_pair and all(isinstance(vector, np.ndarray | pd.Series) for vector in thing):
            return [{"mean": thing[0], "std": thing[1]}]
    if isinstance(thing, pd.DataFrame):
        return [thing, thing.T] if len(thing) <= _MOST_COLUMNS else [thing]
    if not isinstance(thing, Mapping):
        return []
    if all(isinstance(entry, Mapping | tuple | list) for entry in thing.values()):
        with suppress(ValueError, TypeError):
            by_column = pd.DataFrame(thing)
            if by_column.index.tolist() == [0, 1]:  # Each column has a bare pair.
                by_column = by_column.set_axis(["mean", "std"])
            return [thing, by_column.T]
    return [thing]


def name_statistics(keys: Sequence[str]) -> bool:
    """Whether two of the keys are a scaler's pair of statistics, such as `mean` and `std`."""
    return any(
        _are_pair(first, second, pair)
        for pair in _STATISTICS
        for first, second in product([key for key in keys if says(key, pair.first)], keys)
    )


def _are_pair(first: str, second: str, pair: _PairOfStatistics) -> bool:
    """Whether `second` names the partner of the statistic `first`: `x_std` for `x_mean`."""
    rest_of_first = [word for word in words(first) if not re.fullmatch(pair.first, word)]
    rest_of_second = [word for word in words(second) if not re.fullmatch(pair.second, word)]
    return says(second, pair.second) and rest_of_first == rest_of_second


def _scaler(first: Any, second: Any, is_range: bool) -> Any:
    """scikit-learn's own scaler, fitted on two rows that have these statistics.

    They are means and deviations or, if `is_range`, least and greatest values. The result is None
    if they cannot be that.
    """
    try:
        first = pd.Series(first, dtype=float)
        second = pd.Series(second, dtype=float)
    except (ValueError, TypeError):
        return None
    second = second.reindex(first.index)
    if not len(first) or not np.isfinite(first + second).all():
        return None
    least_allowed = first if is_range else 0
    if (second < least_allowed).any():
        return None
    from sklearn.preprocessing import MinMaxScaler, StandardScaler

    scaler = MinMaxScaler() if is_range else StandardScaler()
    rows = pd.DataFrame([first, second] if is_range else [first - second, first + second])
    is_named = all(isinstance(name, str) for name in first.index)
    return scaler.fit(rows if is_named else rows.values)


def is_calibrator(thing: Any) -> bool:
    """Whether it is a kind of model that can calibrate another's score.

    Platt's method is a logistic regression on that one input.
    """
    one_input = is_a(thing, "LogisticRegression") and np.shape(getattr(thing, "coef_", 0)) == (1, 1)
    is_beta = type(thing).__name__ == "BetaCalibration"
    return one_input or is_beta or is_a(thing, "IsotonicRegression", "_SigmoidCalibration")


def as_labels(thing: Any) -> list[Any] | None:
    """The names of the classes 0, 1 and so on, from an encoder, a mapping either way or a list.

    The result is None for any other object.
    """
    if _is_list_of_names(thing):
        return list(thing)
    codes = as_codes(thing)
    if codes is None:
        return None
    if codes.values is None:
        return list(codes.levels)
    positions = list(map(str, range(len(codes.levels))))
    for numbers, labels in ((codes.values, codes.levels), (codes.levels, codes.values)):
        by_number = dict(zip(map(str, numbers), labels, strict=True))
        if set(by_number) == set(positions):
            return [by_number[position] for position in positions]
    return None
