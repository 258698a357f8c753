"""XGBoost, as a scikit-learn wrapper or a bare Booster."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import orjson
import pandas as pd
import xgboost
from scipy import sparse

from xplain_cli.arrays import Array
from xplain_cli.errors import ModelError
from xplain_cli.feedback import notice, warn
from xplain_cli.models import links
from xplain_cli.models.adapters.base import (
    PROBABILITY,
    RAW,
    SECONDS_PER_NODE,
    VALUE,
    Boosted,
    category_codes,
)
from xplain_cli.models.adapters.xgboost_categories import (
    Labels,
    are_codes,
    check_assumed,
    read_labels,
    restore_labels,
)
from xplain_cli.models.column import NUMBER, Column, Kind
from xplain_cli.models.components import Decomposition
from xplain_cli.models.sums import LinearTerms
from xplain_cli.models.table_view import TableView
from xplain_cli.models.trees import Tree, TreeEnsemble
from xplain_cli.text import names, option

_LOGIT = ("binary:logistic", "reg:logistic")
_LOG = ("count:poisson", "reg:gamma", "reg:tweedie", "survival:cox", "survival:aft")
_NO_PROBABILITY = ("binary:logitraw", "binary:hinge")


class XGBoost(Boosted):
    booster_type = xgboost.Booster

    @property
    def _booster(self) -> Any:
        return self.estimator if self._bare else self.estimator.get_booster()

    @cached_property
    def _config(self) -> Any:
        return orjson.loads(self._booster.save_config())["learner"]

    @property
    def _objective(self) -> str:
        return str(self._config["objective"]["name"])

    def _dump(self) -> Any:
        # The text form spells an infinite threshold in a way that JSON does not allow.
        text = bytes(self._booster.save_raw("json")).replace(b"Infinity", b"1e300")
        return orjson.loads(text.replace(b"NaN", b"null"))["learner"]

    @cached_property
    def classes(self) -> list[Any] | None:
        if hasattr(self.estimator, "classes_"):
            return list(self.estimator.classes_.tolist())
        if self._bare and self._objective.startswith(("binary:", "multi:")):
            sizes = self._config["learner_model_param"]
            return list(range(max(2, int(sizes["num_class"]), int(sizes.get("num_target", 1)))))
        return None

    @property
    def multilabel(self) -> bool:
        targets = int(self._config["learner_model_param"].get("num_target", 1))
        return targets > 1 and self.classes is not None

    def notices(self) -> list[str]:
        best, rounds = self._booster.attr("best_iteration"), self._booster.num_boosted_rounds()
        if not self._bare or best is None or int(best) + 1 == rounds:
            return []
        return [
            f"This Booster stopped early with best_iteration {best}, but its predict uses all "
            f"{rounds} rounds, as xplain does. For the best, save booster[:{int(best) + 1}]."
        ]

    def has_link(self) -> bool:
        return self.classes is not None or self._objective in _LOGIT + _LOG

    def scale(self, raw: bool) -> str:
        only_labels = self._bare and self._objective == "multi:softmax"
        if (raw and self.has_link()) or only_labels or self._objective in _NO_PROBABILITY:
            return RAW
        return PROBABILITY if self.classes else VALUE

    def scores(self, rows: Any, scale: str) -> Any:
        model = self.estimator
        if isinstance(rows, pd.DataFrame) and any(each.remains for each in self._labels.values()):
            # It would match the labels by their garbled forms, and so take a new one for another.
            rows = self.as_numbers(rows)
            if any((rows[:, i] >= len(each.levels)).any() for i, each in self._labels.items()):
                raise ModelError("The model takes only the levels that it was trained on")
        if self._bare:
            matrix = xgboost.DMatrix(
                rows, feature_types=model.feature_types, enable_categorical=True
            )
            return model.predict(matrix, output_margin=scale == RAW, validate_features=False)
        if scale == PROBABILITY:
            return model.predict_proba(rows)
        return model.predict(rows, output_margin=scale == RAW)

    def names(self) -> list[str] | None:
        names = self._booster.feature_names
        return list(names) if names else None

    def width(self) -> int:
        return int(self._booster.num_features())

    @cached_property
    def _labels(self) -> dict[int, Labels]:
        """By input, for those that are categories."""
        kinds = self._booster.feature_types or []
        if "c" not in kinds:
            return {}
        stored = _tree_model(self._dump()).get("cats", {}).get("enc") or [{}] * len(kinds)
        return {i: read_labels(stored[i]) for i, kind in enumerate(kinds) if kind == "c"}

    @property
    def _declared_types(self) -> bool:
        """Whether `feature_types` was given by hand, which is how columns of codes are marked."""
        kinds = set(self._booster.feature_types or ())
        return "q" in kinds or (
            kinds == {"c"} and not self._bare and bool(self.estimator.feature_types)
        )

    def columns(self) -> list[Column]:
        columns = [NUMBER] * self.width()
        for index, labels in self._labels.items():
            if labels.levels or not (self.names() is None or self._declared_types):
                columns[index] = Column(Kind.CATEGORY, labels.levels, filled=True)
        return columns

    def complete_columns(
        self, columns: list[Column], sources: list[int | None], table: TableView
    ) -> list[Column]:
        if self.names() is None and not self._labels and None not in sources:
            self._warn_if_sparse(table.rows(columns).iloc[:, sources], table)
        found, assumed = list(columns), []
        for index, labels in self._labels.items():
            if (source := sources[index]) is None or self.names() is None:
                continue
            column, name = columns[source], table.label(source)
            if labels.remains and set(labels.levels) <= set(column.levels):
                levels = restore_labels(labels, table.levels(source), name)
                found[source] = replace(column, levels=levels)
            elif not column.levels:
                levels, tested = table.levels(source), self._codes_tested.get(index, Counter())
                text = any(isinstance(level, str) for level in levels)
                if not text and (self._declared_types or are_codes(levels, tested)):
                    found[source] = replace(NUMBER, name=column.name)
                    continue
                check_assumed(levels, tested, name)
                found[source] = replace(column, kind=Kind.CATEGORY, levels=levels, filled=True)
                assumed.append(name)
        if assumed:
            notice(
                f"This XGBoost model stored no category labels for {names(assumed, 5)}. Their "
                "sorted values are taken as the training levels, which is right only if the data "
                "and background hold just those."
            )
        return found

    def _all_trees(self) -> list[Tree]:
        return [_tree(dump, 1.0, 0) for dump in _tree_model(self._dump()).get("trees", [])]

    @cached_property
    def _codes_tested(self) -> dict[int, Counter[int]]:
        """By input, how many splits name each category code."""
        tested: dict[int, Counter[int]] = {}
        for tree in self._all_trees():
            for node, codes in tree.categories.items():
                tested.setdefault(int(tree.feature[node]), Counter()).update(codes)
        return tested

    def _warn_if_sparse(self, rows: pd.DataFrame, table: TableView) -> None:
        """In a sparse matrix zeros are missing, and the model does not store that it had one.

        The sign is splits that part blanks from all of a column's values, in a table that has zeros
        and no blanks.
        """
        numbers = rows.select_dtypes("number").to_numpy(float)
        with_zeros = (numbers == 0).any(axis=0) & (numbers != 0).any(axis=0)
        if numbers.shape != rows.shape or np.isnan(numbers).any() or not with_zeros.any():
            return
        low, high = numbers.min(axis=0), numbers.max(axis=0)
        nearest = np.where(numbers > 0, numbers, np.inf).min(axis=0)
        tested, part_blanks, part_zeros = np.zeros((3, rows.shape[1]), bool)
        for tree in self._all_trees():
            splits = tree.left >= 0
            feature, cut = tree.feature[splits], tree.threshold[splits]
            tested[feature] = True
            alone = np.where(tree.missing_left[splits], cut < low[feature], cut >= high[feature])
            part_blanks[feature[alone]] = True
            part_zeros[feature[(cut >= 0) & (cut < nearest[feature])]] = True
        if 2 * (with_zeros & part_blanks & ~part_zeros).sum() > (with_zeros & tested).sum():
            warn(
                "This XGBoost model seems to have been trained on a sparse matrix, where zeros "
                f"count as missing, but {table.name} gives them as numbers. If so, add "
                f"{option('missing', 0)}."
            )

    @cached_property
    def _numbers(self) -> "_Numbers":
        # Without all of its labels, a column keeps the codes that it comes with.
        whole = {i: labels.levels for i, labels in self._labels.items() if not labels.remains}
        missing = getattr(self.estimator, "missing", None)
        return _Numbers(
            tuple(map(whole.get, range(self.width()))), None if pd.isna(missing) else missing
        )

    def as_numbers(self, rows: Any) -> Any:
        return (
            category_codes(rows, self._numbers.levels) if isinstance(rows, pd.DataFrame) else rows
        )

    def absent_value(self) -> float | None:
        return None if self._config["gradient_booster"]["name"] == "gblinear" else np.nan

    def seconds_per_row(self) -> float:
        outputs = max(1, int(self._config["learner_model_param"]["num_class"]))
        return float(3e-7 + self._booster.num_boosted_rounds() * outputs * 3 * SECONDS_PER_NODE)

    def decompose(self, scale: str) -> Decomposition:
        learner = self._dump()
        sizes = learner["learner_model_param"]
        outputs = max(int(sizes["num_class"]), int(sizes.get("num_target", 1)))
        start = np.zeros(outputs) + orjson.loads(sizes["base_score"])
        link: links.Link | None = links.softmax if self._objective.startswith("multi:") else None
        if self._objective in _LOGIT:
            start, link = np.log(start / (1 - start)), links.sigmoid
        elif self._objective in _LOG:
            start, link = np.log(start), np.exp
        if "trees" in (model := _tree_model(learner)):
            sums = Decomposition.of(self._trees(learner, start), absent=np.nan)
        else:
            weights = np.array(model["weights"], np.float32).reshape(-1, outputs)
            recode = replace(self._numbers, blank=0.0)
            sums = Decomposition.of(LinearTerms(weights[:-1], start + weights[-1], recode))
        return sums.then(None if scale == RAW else link)

    def _trees(self, learner: Any, start: Array) -> TreeEnsemble:
        model = _tree_model(learner)
        used = len(model["trees"])
        # A wrapper predicts with the best rounds; a bare Booster, with all of them.
        if not self._bare and (best := self._booster.attr("best_iteration")) is not None:
            used = model["iteration_indptr"][int(best) + 1]
        weights = model.get("weight_drop") or learner["gradient_booster"].get("weight_drop")
        trees = [
            _tree(model["trees"][i], weights[i] if weights else 1.0, model["tree_info"][i])
            for i in range(used)
        ]
        recode = self._numbers if self._labels or self._numbers.missing is not None else None
        # It adds its leaves in float32.
        ensemble = TreeEnsemble(trees, start, True, 2e-7 * (4 + np.sqrt(used)), recode)
        # Where training saw no blanks, they go the same way at every split.
        splits = ensemble.joined("left") >= 0
        feature, left = ensemble.joined("feature")[splits], ensemble.joined("missing_left")[splits]
        return replace(
            ensemble, saw_blanks=frozenset(np.intersect1d(feature[left], feature[~left]).tolist())
        )


@dataclass(frozen=True)
class _Numbers:
    """Maps rows to the numbers that the booster sees."""

    levels: tuple[tuple[Any, ...] | None, ...]
    missing: float | None  # the number that stands for a blank
    blank: float = np.nan  # what a blank becomes

    def __call__(self, rows: Any) -> Any:
        if sparse.issparse(rows):
            rows = sparse.csr_matrix(rows)
            return sparse.csr_matrix((self(rows.data), rows.indices, rows.indptr), rows.shape)
        if isinstance(rows, pd.DataFrame):
            rows = category_codes(rows, self.levels)
        numbers = np.asarray(rows, np.float32)
        missing = np.float32(np.nan if self.missing is None else self.missing)
        return np.where(np.isnan(numbers) | (numbers == missing), np.float32(self.blank), numbers)


def _tree_model(learner: Any) -> Any:
    booster = learner["gradient_booster"]
    return booster.get("gbtree", booster)["model"]


def _tree(tree: dict[str, Any], weight: float, output: int) -> Tree:
    left, right = np.array(tree["left_children"]), np.array(tree["right_children"])
    with np.errstate(over="ignore"):
        conditions = np.array(tree["split_conditions"], float).astype(np.float32)
    size = int(tree["tree_param"]["size_leaf_vector"])
    if size <= 1:
        value = conditions[:, None]
    elif "leaf_weights" in tree:
        value = np.array(tree["leaf_weights"], np.float32).reshape(-1, size)[right * (left < 0)]
    else:
        value = np.array(tree["base_weights"], np.float32).reshape(-1, size)
    missing_left = np.array(tree["default_left"], bool)
    categories: dict[int, Sequence[int]] = {}
    spans = zip(tree["categories_segments"], tree["categories_sizes"], strict=True)
    for node, (start, length) in zip(tree["categories_nodes"], spans, strict=True):
        if left[node] >= 0:  # The listed codes go right, so the two sides swap.
            categories[node] = tree["categories"][start : start + length]
            left[node], right[node] = right[node], left[node]
            missing_left[node] = not missing_left[node]
    # Its test is x < t, which in float32 is x <= the number before t.
    threshold = np.nextafter(conditions, np.float32(-np.inf))
    value = np.where(left[:, None] < 0, value.astype(float) * weight, 0.0)
    feature = np.array(tree["split_indices"])
    return Tree(left, right, feature, threshold, missing_left, value, output, categories)


ADAPTER = XGBoost
