"""CatBoost's symmetric trees, where counters combine several columns.

A counter is looked up by the hash h ← M (h + M v), over its labels' hashes and then its yes-or-no
tests v. That is a sum with one term for each, so a changed column changes one term.
Source: CatBoost's own export of a model as Python.
"""

import tempfile
from pathlib import Path
from typing import Any

import catboost
import numpy as np
import orjson
import pandas as pd

from xplain_cli.core.arrays import Array
from xplain_cli.models.heads import Lookup, ObliviousTrees
from xplain_cli.models.trees import UnsupportedModel

_MULTIPLIER, _NO_KEY = 0x4906BA494954CB65, 2**64 - 1
_NEVER = 2**15 - 1  # a threshold that no bin exceeds
# A column, and how it becomes a number: a label's hash, whether that hash is this one, or how many
# of these borders its value exceeds, with what a blank counts as.
Reading = tuple[int, int | tuple[tuple[float, ...], float] | None]


def read_combined(dump: dict[str, Any]) -> ObliviousTrees:
    if "oblivious_trees" not in dump:
        raise UnsupportedModel("its counters combine columns, and its trees are not symmetric")
    info, readings = dump["features_info"], dict[Reading, int]()
    floats = {each["feature_index"]: each for each in info.get("float_features", ())}
    labelled = {
        each["feature_index"]: each["flat_feature_index"] for each in info["categorical_features"]
    }

    def of_float(index: int, borders: list[float]) -> int:
        blank = np.inf if floats[index]["nan_value_treatment"] == "AsTrue" else -np.inf
        return readings.setdefault(
            (floats[index]["flat_feature_index"], (tuple(borders), blank)), len(readings)
        )

    def of_element(element: dict[str, Any]) -> int:
        if "border" in element:
            return of_float(element["float_feature_index"], [element["border"]])
        return readings.setdefault(
            (labelled[element["cat_feature_index"]], element.get("value")), len(readings)
        )

    # Splits are numbered through the float borders, the one-hot values and then the counters.
    direct = [
        (of_float(i, e["borders"]), len(e["borders"]))
        for i, e in floats.items()
        if e.get("borders")
    ]
    direct += [
        (of_element({"cat_feature_index": each["feature_index"], "value": value}), 1)
        for each in info["categorical_features"]
        for value in each.get("values", ())
    ]
    lookups: list[Lookup] = []
    splits = []
    for feature, borders in direct:
        keys = np.arange(borders + 1, dtype=np.uint64)
        splits += [(len(lookups), passed) for passed in range(borders)]
        lookups.append(
            Lookup(
                np.array([feature]), keys[1:2], keys, np.append(keys, 0).astype(np.int16)[:, None]
            )
        )
    alike: dict[tuple[int, ...], list[dict[str, Any]]] = {}
    for counter in info["ctrs"]:
        alike.setdefault(tuple(map(of_element, counter["elements"])), []).append(counter)
    binned = len(lookups)
    for features, counters in alike.items():
        lookups.append(_lookup(features, counters, dump["ctr_data"]))
        for counter in counters:
            counter["binned"], binned = binned, binned + 1
    splits += [
        (each["binned"], passed) for each in info["ctrs"] for passed in range(len(each["borders"]))
    ]

    trees, (weight, bias) = dump["oblivious_trees"], dump["scale_and_bias"]
    depth = max(len(tree["splits"] or ()) for tree in trees)
    tests = np.full((len(trees), depth, 2), (0, _NEVER))
    outputs = len(trees[0]["leaf_values"]) >> len(trees[0]["splits"] or ())
    leaves = np.zeros((len(trees), 2**depth, outputs))
    for tree, own, values in zip(trees, tests, leaves, strict=True):
        for level, split in enumerate(tree["splits"] or ()):
            own[level] = splits[split["split_index"]]
        values.flat[: len(tree["leaf_values"])] = tree["leaf_values"]
    return ObliviousTrees(
        width=len(readings),
        intercept=np.zeros(outputs) + (bias or 0.0),
        recode=_Readings(list(readings)),
        sources=np.array([column for column, _ in readings]),
        lookups=lookups,
        tested=tests[..., 0],
        thresholds=tests[..., 1],
        leaves=leaves * weight,
    )


def _lookup(
    features: tuple[int, ...], counters: list[dict[str, Any]], tables: dict[str, Any]
) -> Lookup:
    """For the counters of one combination, whose tables have the same keys."""
    bins = []
    for counter in counters:
        table, kind, target = (
            tables[counter["identifier"]],
            counter["ctr_type"],
            counter["target_border_idx"],
        )
        cells = np.array(table["hash_map"], object).reshape(-1, table["hash_stride"])
        keys = np.array(list(map(int, cells[:, 0])), np.uint64)
        order = keys.argsort()[: (keys != _NO_KEY).sum()]
        keys, counts = keys[order], np.pad(cells[order, 1:].astype(float), ((0, 1), (0, 0)))
        if kind in ("Borders", "Buckets"):
            good = counts[:, target + 1 :].sum(axis=1) if kind == "Borders" else counts[:, target]
            total = counts.sum(axis=1)
        else:
            good = counts[:, 0]
            total = (
                counts[:, 1] if "Mean" in kind else np.full(len(good), table["counter_denominator"])
            )
        names = ("prior_numerator", "prior_denomerator", "shift", "scale")
        above, below, shift, scale = (np.float32(counter[name]) for name in names)
        values = ((good.astype("f4") + above) / (total.astype("f4") + below) + shift) * scale
        bins.append(np.array(counter["borders"], np.float32).searchsorted(values))
    factors = [pow(_MULTIPLIER, power, 2**64) for power in range(len(features) + 1, 1, -1)]
    return Lookup(
        np.array(features),
        np.array(factors, np.uint64),
        keys,
        np.column_stack(bins).astype(np.int16),
    )


class _Readings:
    """Maps rows to the whole numbers that the lookups take."""

    def __init__(self, readings: list[Reading]) -> None:
        self._readings, self._hashes = readings, dict[str, int]()

    def __call__(self, rows: Any) -> Array:
        frame, hashes = pd.DataFrame(rows), {}
        numbers = np.empty((len(frame), len(self._readings)), order="F")
        for index, (column, how) in enumerate(self._readings):
            if isinstance(how, tuple):
                with np.errstate(over="ignore"):
                    values = frame.iloc[:, column].to_numpy(np.float32, na_value=np.nan)
                values = np.where(np.isnan(values), how[1], values)
                numbers[:, index] = np.array(how[0], np.float32).searchsorted(values)
                continue
            if column not in hashes:
                codes, labels = pd.factorize(frame.iloc[:, column].to_numpy(object, na_value="nan"))
                hashes[column] = self._hashed(list(map(str, labels)))[codes]
            numbers[:, index] = hashes[column] if how is None else hashes[column] == how
        return numbers

    def _hashed(self, labels: list[str]) -> Array:
        """CatBoost tells its hashes only when it saves a model together with a table."""
        if new := [label for label in labels if label not in self._hashes]:
            cells = [[label] for label in (*new, "a", "b")]
            pool = catboost.Pool(cells, np.arange(len(cells)) % 2, cat_features=[0], thread_count=1)
            settings = {
                "iterations": 1,
                "depth": 1,
                "thread_count": 1,
                "allow_writing_files": False,
            }
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, "model.json")
                model = catboost.CatBoost(settings).fit(pool, silent=True)
                model.save_model(str(path), format="json", pool=pool)
                listed = orjson.loads(path.read_bytes())["features_info"]["cat_features_hash"]
            self._hashes.update({each["value"]: each["hash"] for each in listed})
        return np.array([self._hashes[label] for label in labels], np.int64).astype(np.int32)
