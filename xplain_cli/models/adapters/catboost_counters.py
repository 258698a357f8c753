"""CatBoost's splits on category columns, as splits on numbers.

A one-hot split tests for one label, and a counter (CTR) split compares a label's target statistic
with a border. Both go through CatBoost's hashes and tables. So a copy of the model, with a stump
for each such split, says which way each label goes. A counter becomes one feature: the number of
its borders that the label passes.
"""

from pathlib import Path
from typing import Any, NamedTuple

import catboost
import numpy as np
import orjson
import pandas as pd

from xplain_cli.core.arrays import FloatArray


class _AddedFeature(NamedTuple):
    """A one-hot value or a counter."""

    category: int  # the number of its column among the category columns
    splits: list[dict[str, Any]]  # as CatBoost's JSON writes them, by rising border


class CategoryFeatures:
    """Maps rows to their own columns, followed by a feature for each one-hot value and counter."""

    def __init__(self, dump: dict[str, Any], width: int, scratch: Path) -> None:
        """Build the stumps for a model with `width` inputs. The file `scratch` is overwritten."""
        info = dump["features_info"]
        column_of = {
            entry["feature_index"]: entry["flat_feature_index"]
            for entry in info["categorical_features"]
        }
        self._category_columns = list(column_of.values())
        added = _added_features(info)
        # The input column behind each feature.
        self.sources = np.array([*range(width), *(column_of[category] for category, _ in added)])

        # Splits are numbered through the float borders, the one-hot values and then the counters.
        first = sum(len(entry.get("borders") or ()) for entry in info.get("float_features", ()))
        # By that number: the split's feature, its threshold, and whether a blank goes left.
        self.tests: dict[int, tuple[int, float, bool]] = {}
        stumps: list[dict[str, Any]] = []
        for feature, (_, splits) in enumerate(added, width):
            for passed, split in enumerate(splits):
                split["split_index"] = first + len(stumps)
                self.tests[split["split_index"]] = (feature, passed + 0.5, True)
                stumps.append({"splits": [split], "leaf_values": [0, 1], "leaf_weights": [1, 1]})
        self._first_stumps = np.cumsum([0] + [len(splits) for _, splits in added])[:-1]
        self._stumps = _model_of_stumps(dump, stumps, scratch)

    def __call__(self, rows: Any) -> FloatArray:
        """(rows, features) in float32. The category columns themselves are left at zero."""
        frame = pd.DataFrame(rows)
        width = frame.shape[1]
        features = np.zeros((len(frame), len(self.sources)), np.float32, order="F")
        for column in set(range(width)) - set(self._category_columns):
            features[:, column] = frame.iloc[:, column].to_numpy(float, na_value=np.nan)
        if not self.tests:
            return features

        codes = {}
        labels = {}
        for column in self._category_columns:
            cells = frame.iloc[:, column].to_numpy(object, na_value="nan")
            codes[column], labels[column] = pd.factorize(cells)
        # The stumps see each distinct label once: row i holds every column's label i.
        trial = np.zeros((max(map(len, labels.values())), width), object)
        for column in self._category_columns:
            trial[:, column] = np.resize(np.asarray(labels[column], object), len(trial))
        pool = catboost.Pool(trial, cat_features=self._category_columns, thread_count=1)
        sides = self._stumps.calc_leaf_indexes(pool, thread_count=1)
        borders_passed = np.add.reduceat(sides, self._first_stumps, axis=1)
        for feature, by_label in enumerate(borders_passed.T, width):
            features[:, feature] = by_label[codes[self.sources[feature]]]
        return features


def _added_features(info: dict[str, Any]) -> list[_AddedFeature]:
    """The one-hot values and then the counters in the JSON's "features_info"."""
    added = [
        _AddedFeature(entry["feature_index"], [_one_hot_split(entry["feature_index"], value)])
        for entry in info["categorical_features"]
        for value in entry.get("values", ())
    ]
    for counter in info.get("ctrs", ()):
        splits = [_counter_split(counter, border) for border in counter["borders"]]
        added.append(_AddedFeature(counter["elements"][0]["cat_feature_index"], splits))
    return added


def _model_of_stumps(dump: dict[str, Any], stumps: list[dict[str, Any]], scratch: Path) -> Any:
    """A CatBoost model with the features and counters of `dump`, and these trees."""
    model = catboost.CatBoost()
    if stumps:
        kept: dict[str, Any] = {
            key: dump[key] for key in ("features_info", "ctr_data") if key in dump
        }
        kept |= {"model_info": {}, "oblivious_trees": stumps, "scale_and_bias": [1, [0]]}
        scratch.write_bytes(orjson.dumps(kept))
        model.load_model(str(scratch), format="json")
    return model


def _one_hot_split(column: int, value: int) -> dict[str, Any]:
    return {"split_type": "OneHotFeature", "cat_feature_index": column, "value": value}


def _counter_split(counter: dict[str, Any], border: float) -> dict[str, Any]:
    target = counter["target_border_idx"]
    return {"split_type": "OnlineCtr", "border": border, "ctr_target_border_idx": target}
