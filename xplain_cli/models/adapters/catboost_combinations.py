"""Read CatBoost's symmetric trees from its JSON, where counters combine several columns.

A counter (CTR) is a target statistic of some labels. It is looked up by the hash h ← M (h + M v),
over its labels' hashes and then its yes-or-no tests v. That is a sum with one term for each, so a
changed column changes one term. Source: CatBoost's own export of a model as Python.

A row passes three stages. Its columns become whole numbers, called readings here. Lookups turn
readings into binned features. The trees compare those with thresholds.
"""

import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import catboost
import numpy as np
import orjson
import pandas as pd

from xplain_cli.core.arrays import FloatArray, IndexArray
from xplain_cli.models.heads import Lookup, ObliviousTrees
from xplain_cli.models.trees import UnsupportedModel

_MULTIPLIER = 0x4906BA494954CB65  # M in the hash above
_NO_KEY = 2**64 - 1  # the key of an empty slot in a counter's hash table
_NEVER = 2**15 - 1  # a threshold that no bin exceeds


class _Borders(NamedTuple):
    """Bins a number by how many of the `borders` it exceeds."""

    borders: tuple[float, ...]
    blank: float  # what a blank counts as


class _Reading(NamedTuple):
    """How one column becomes a whole number."""

    column: int
    # None gives the label's hash. A hash gives whether the label has it. Borders give a bin.
    test: int | _Borders | None


class _Split(NamedTuple):
    binned_feature: int
    threshold: int  # A row goes right if its bin is higher.


def read_combined(dump: dict[str, Any]) -> ObliviousTrees:
    """The trees that sum to the raw scores of the model whose JSON is `dump`.

    Each of its "oblivious_trees" has one of "splits" for each level, and "leaf_values" that are
    (leaves, outputs), flattened. A split's "split_index" counts through the float borders, the
    one-hot values and then the counters' borders, all of which are in "features_info".
    """
    if "oblivious_trees" not in dump:
        raise UnsupportedModel("its counters combine columns, and its trees are not symmetric")
    info = dump["features_info"]
    numbering = _ReadingNumbers(info)
    lookups, splits = _direct_lookups(info, numbering)
    counter_lookups, counter_splits = _counter_lookups(dump, numbering, len(lookups))
    lookups += counter_lookups
    splits += counter_splits

    trees = dump["oblivious_trees"]
    weight, bias = dump["scale_and_bias"]
    depth = max(len(tree["splits"] or ()) for tree in trees)
    outputs = len(trees[0]["leaf_values"]) >> len(trees[0]["splits"] or ())
    # A shallower tree is padded with splits that no row passes.
    tests = np.full((len(trees), depth, 2), (0, _NEVER))
    leaves = np.zeros((len(trees), 2**depth, outputs))
    for tree, tree_tests, tree_leaves in zip(trees, tests, leaves, strict=True):
        for level, split in enumerate(tree["splits"] or ()):
            tree_tests[level] = splits[split["split_index"]]
        tree_leaves.flat[: len(tree["leaf_values"])] = tree["leaf_values"]
    readings = list(numbering.numbers)
    return ObliviousTrees(
        width=len(readings),
        intercept=np.zeros(outputs) + (bias or 0.0),
        recode=_Readings(readings),
        sources=np.array([reading.column for reading in readings]),
        lookups=lookups,
        tested=tests[..., 0],
        thresholds=tests[..., 1],
        leaves=leaves * weight,
    )


class _ReadingNumbers:
    """Numbers the distinct readings, in the order in which they are first asked for.

    The JSON counts float and category features apart. A "flat_feature_index" is the input column.
    """

    def __init__(self, info: dict[str, Any]) -> None:
        self.numbers: dict[_Reading, int] = {}
        self.floats = {entry["feature_index"]: entry for entry in info.get("float_features", ())}
        self._category_columns = {
            entry["feature_index"]: entry["flat_feature_index"]
            for entry in info["categorical_features"]
        }

    def of_float(self, index: int, borders: list[float]) -> int:
        entry = self.floats[index]
        blank = np.inf if entry["nan_value_treatment"] == "AsTrue" else -np.inf
        return self._number(_Reading(entry["flat_feature_index"], _Borders(tuple(borders), blank)))

    def of_category(self, index: int, one_hot_value: int | None) -> int:
        return self._number(_Reading(self._category_columns[index], one_hot_value))

    def of_element(self, element: dict[str, Any]) -> int:
        """The number for one part of a counter: a float's border, a label or a one-hot value."""
        if "border" in element:
            return self.of_float(element["float_feature_index"], [element["border"]])
        return self.of_category(element["cat_feature_index"], element.get("value"))

    def _number(self, reading: _Reading) -> int:
        return self.numbers.setdefault(reading, len(self.numbers))


def _direct_lookups(
    info: dict[str, Any], numbering: _ReadingNumbers
) -> tuple[list[Lookup], list[_Split]]:
    """The lookups and splits of the floats and one-hot values, whose readings are bins already."""
    lookups: list[Lookup] = []
    splits: list[_Split] = []

    def add(reading: int, border_count: int) -> None:
        splits.extend(_Split(len(lookups), passed) for passed in range(border_count))
        keys = np.arange(border_count + 1, dtype=np.uint64)
        bins = np.append(keys, 0).astype(np.int16)[:, None]
        lookups.append(Lookup(np.array([reading]), np.ones(1, np.uint64), keys, bins))

    for index, entry in numbering.floats.items():
        if entry.get("borders"):
            add(numbering.of_float(index, entry["borders"]), len(entry["borders"]))
    for entry in info["categorical_features"]:
        for value in entry.get("values", ()):
            add(numbering.of_category(entry["feature_index"], value), 1)
    return lookups, splits


def _counter_lookups(
    dump: dict[str, Any], numbering: _ReadingNumbers, first_binned: int
) -> tuple[list[Lookup], list[_Split]]:
    """A lookup for each combination of readings that has counters, and the counters' splits.

    Each counter is one binned feature. They are numbered from `first_binned`, lookup by lookup.
    """
    counters = dump["features_info"]["ctrs"]
    by_combination: dict[tuple[int, ...], list[dict[str, Any]]] = {}
    for counter in counters:
        combination = tuple(map(numbering.of_element, counter["elements"]))
        by_combination.setdefault(combination, []).append(counter)

    lookups = []
    binned = first_binned
    for combination, its_counters in by_combination.items():
        lookups.append(_lookup(combination, its_counters, dump["ctr_data"]))
        for counter in its_counters:
            counter["binned"] = binned
            binned += 1
    splits = [
        _Split(counter["binned"], passed)
        for counter in counters
        for passed in range(len(counter["borders"]))
    ]
    return lookups, splits


def _lookup(
    combination: tuple[int, ...], counters: list[dict[str, Any]], tables: dict[str, Any]
) -> Lookup:
    """The lookup from a combination's hash to the bin of each of its counters.

    A table's "hash_map" is a flat list, with "hash_stride" cells for each slot: a key, and then
    its counts. The tables of one combination have the same keys.
    """
    bins = []
    for counter in counters:
        table = tables[counter["identifier"]]
        slots = np.array(table["hash_map"], object).reshape(-1, table["hash_stride"])
        keys = np.array(list(map(int, slots[:, 0])), np.uint64)
        order = keys.argsort()[: (keys != _NO_KEY).sum()]
        keys = keys[order]
        # A last row of zeros is for any hash that training never saw.
        counts = np.pad(slots[order, 1:].astype(float), ((0, 1), (0, 0)))
        values = _counter_values(counter, table, counts)
        bins.append(np.array(counter["borders"], np.float32).searchsorted(values))
    factors = [pow(_MULTIPLIER, power, 2**64) for power in range(len(combination) + 1, 1, -1)]
    return Lookup(
        np.array(combination),
        np.array(factors, np.uint64),
        keys,
        np.column_stack(bins).astype(np.int16),
    )


def _counter_values(
    counter: dict[str, Any], table: dict[str, Any], counts: FloatArray
) -> FloatArray:
    """(keys,) the counter's statistic in float32, from its table's (keys, cells) counts."""
    kind = counter["ctr_type"]
    target = counter["target_border_idx"]
    if kind == "Borders":
        good = counts[:, target + 1 :].sum(axis=1)
        total = counts.sum(axis=1)
    elif kind == "Buckets":
        good = counts[:, target]
        total = counts.sum(axis=1)
    elif "Mean" in kind:
        good = counts[:, 0]
        total = counts[:, 1]
    else:
        good = counts[:, 0]
        total = np.full(len(good), table["counter_denominator"])
    numerator = good.astype("f4") + np.float32(counter["prior_numerator"])
    denominator = total.astype("f4") + np.float32(counter["prior_denomerator"])  # its spelling
    shifted = numerator / denominator + np.float32(counter["shift"])
    return np.asarray(shifted * np.float32(counter["scale"]))


class _Readings:
    """Maps rows to the (rows, readings) whole numbers that the lookups take."""

    def __init__(self, readings: list[_Reading]) -> None:
        self._readings = readings
        self._hashes: dict[str, int] = {}  # of the labels met so far

    def __call__(self, rows: Any) -> FloatArray:
        frame = pd.DataFrame(rows)
        hashes: dict[int, IndexArray] = {}  # by column
        numbers = np.empty((len(frame), len(self._readings)), order="F")
        for index, (column, test) in enumerate(self._readings):
            if isinstance(test, _Borders):
                with np.errstate(over="ignore"):
                    values = frame.iloc[:, column].to_numpy(np.float32, na_value=np.nan)
                values = np.where(np.isnan(values), test.blank, values)
                numbers[:, index] = np.array(test.borders, np.float32).searchsorted(values)
                continue
            if column not in hashes:
                codes, labels = pd.factorize(frame.iloc[:, column].to_numpy(object, na_value="nan"))
                hashes[column] = self._hashed(list(map(str, labels)))[codes]
            numbers[:, index] = hashes[column] if test is None else hashes[column] == test
        return numbers

    def _hashed(self, labels: list[str]) -> IndexArray:
        """(labels,) CatBoost's hash of each, as int32."""
        new_labels = [label for label in labels if label not in self._hashes]
        if new_labels:
            self._hashes.update(_ask_for_hashes(new_labels))
        return np.array([self._hashes[label] for label in labels], np.int64).astype(np.int32)


def _ask_for_hashes(labels: list[str]) -> dict[str, int]:
    """CatBoost's hash of each label, and of two more that let a throwaway model be trained.

    CatBoost tells its hashes only when it saves a model together with a table.
    """
    cells = [[label] for label in (*labels, "a", "b")]
    pool = catboost.Pool(cells, np.arange(len(cells)) % 2, cat_features=[0], thread_count=1)
    settings = {"iterations": 1, "depth": 1, "thread_count": 1, "allow_writing_files": False}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.json")
        model = catboost.CatBoost(settings).fit(pool, silent=True)
        model.save_model(str(path), format="json", pool=pool)
        listed = orjson.loads(path.read_bytes())["features_info"]["cat_features_hash"]
    return {entry["value"]: entry["hash"] for entry in listed}
