"""CatBoost's splits on category columns, as splits on numbers.

A one-hot split tests for one label, and a counter (CTR) split compares a label's target statistic
with a border. Both go through CatBoost's hashes and tables. So a copy of the model, with a stump
for each such split, says which way each label goes. A counter becomes one feature: the number of
its borders that the label passes.
"""

from pathlib import Path
from typing import Any

import catboost
import numpy as np
import orjson
import pandas as pd

from xplain_cli.core.arrays import Array


class CategoryFeatures:
    """Maps rows to their own columns, followed by a feature for each one-hot value and counter."""

    def __init__(self, dump: dict[str, Any], width: int, scratch: Path) -> None:
        info = dump["features_info"]
        columns = {
            e["feature_index"]: e["flat_feature_index"] for e in info["categorical_features"]
        }
        self._labelled = list(columns.values())
        groups = [  # Each is a category column's number, and one feature's splits.
            (entry["feature_index"], [_one_hot(entry["feature_index"], value)])
            for entry in info["categorical_features"]
            for value in entry.get("values", ())
        ]
        for counter in info.get("ctrs", ()):
            splits = [_counter(counter, border) for border in counter["borders"]]
            groups.append((counter["elements"][0]["cat_feature_index"], splits))
        self.sources = np.array([*range(width), *(columns[column] for column, _ in groups)])
        # Splits are numbered through the float borders, the one-hot values and then the counters.
        first = sum(len(entry.get("borders") or ()) for entry in info.get("float_features", ()))
        self.tests: dict[int, tuple[int, float, bool]] = {}  # by that number
        stumps: list[dict[str, Any]] = []
        for feature, (_, splits) in enumerate(groups, width):
            for passed, split in enumerate(splits):
                split["split_index"] = first + len(stumps)
                self.tests[split["split_index"]] = (feature, passed + 0.5, True)
                stumps.append({"splits": [split], "leaf_values": [0, 1], "leaf_weights": [1, 1]})
        self._starts = np.cumsum([0] + [len(splits) for _, splits in groups])[:-1]
        self._stumps = catboost.CatBoost()
        if stumps:
            kept: dict[str, Any] = {
                key: dump[key] for key in ("features_info", "ctr_data") if key in dump
            }
            kept |= {"model_info": {}, "oblivious_trees": stumps, "scale_and_bias": [1, [0]]}
            scratch.write_bytes(orjson.dumps(kept))
            self._stumps.load_model(str(scratch), format="json")

    def __call__(self, rows: Any) -> Array:
        frame = pd.DataFrame(rows)
        width = frame.shape[1]
        features = np.zeros((len(frame), len(self.sources)), np.float32, order="F")
        for index in set(range(width)) - set(self._labelled):
            features[:, index] = frame.iloc[:, index].to_numpy(float, na_value=np.nan)
        if not self.tests:
            return features
        coded = {
            i: pd.factorize(frame.iloc[:, i].to_numpy(object, na_value="nan"))
            for i in self._labelled
        }
        trial = np.zeros((max(len(labels) for _, labels in coded.values()), width), object)
        for index, (_, labels) in coded.items():
            trial[:, index] = np.resize(np.asarray(labels, object), len(trial))
        pool = catboost.Pool(trial, cat_features=self._labelled, thread_count=1)
        sides = self._stumps.calc_leaf_indexes(pool, thread_count=1)
        for feature, passed in enumerate(np.add.reduceat(sides, self._starts, axis=1).T, width):
            features[:, feature] = passed[coded[self.sources[feature]][0]]
        return features


def _one_hot(column: int, value: int) -> dict[str, Any]:
    return {"split_type": "OneHotFeature", "cat_feature_index": column, "value": value}


def _counter(counter: dict[str, Any], border: float) -> dict[str, Any]:
    target = counter["target_border_idx"]
    return {"split_type": "OnlineCtr", "border": border, "ctr_target_border_idx": target}
