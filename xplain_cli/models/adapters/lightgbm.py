"""LightGBM, as a scikit-learn wrapper or a bare Booster."""

import copy
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import lightgbm
import numpy as np
import pandas as pd

from xplain_cli.core.arrays import Array
from xplain_cli.core.text import option
from xplain_cli.models import links
from xplain_cli.models.adapters.base import (
    PROBABILITY,
    RAW,
    SECONDS_PER_NODE,
    VALUE,
    Boosted,
    category_codes,
)
from xplain_cli.models.adapters.lightgbm_categories import place_levels
from xplain_cli.models.blanks import BlankHistory
from xplain_cli.models.column import NUMBER, Column, Kind
from xplain_cli.models.components import Decomposition
from xplain_cli.models.table_view import TableView
from xplain_cli.models.trees import Tree, TreeEnsemble, UnsupportedModel

# By a word in the objective. "binary" and "multiclassova" also have a slope, called sigmoid.
_LINKS: dict[str, links.Link] = {
    **dict.fromkeys(("binary", "multiclassova", "cross_entropy"), links.sigmoid),
    **dict.fromkeys(("poisson", "gamma", "tweedie"), np.exp),
    "multiclass": links.softmax,
    "cross_entropy_lambda": links.softplus,
    "sqrt": links.signed_square,
}
# The bits of a node's `decision_type`.
_CATEGORY, _DEFAULT_LEFT, _MISSING_TYPE = 1, 2, 12
_NOTHING_MISSING, _ZERO_MISSING, _NAN_MISSING = 0, 4, 8


class LightGBM(Boosted):
    booster_type = lightgbm.Booster
    cuts_midway = True

    @property
    def _booster(self) -> Any:
        return self.estimator if self._bare else self.estimator.booster_

    @cached_property
    def _outline(self) -> str:
        """The model's text form, with one round of trees."""
        return str(self._booster.model_to_string(num_iteration=1))

    @cached_property
    def _header(self) -> dict[str, str]:
        return _fields(self._outline.partition("\nTree=")[0])

    @property
    def _objective(self) -> list[str]:
        return self._header.get("objective", "custom").split()

    @property
    def _averaged_rounds(self) -> int:
        if "average_output" not in self._header:
            return 1
        return int(max(self._booster.best_iteration, 0) or self._booster.current_iteration())

    @cached_property
    def classes(self) -> list[Any] | None:
        if hasattr(self.estimator, "classes_"):
            return list(self.estimator.classes_.tolist())
        if self._bare and self._objective[0] in ("binary", "multiclass", "multiclassova"):
            return list(range(max(2, int(self._header["num_class"]))))
        return None

    @property
    def stores_labels(self) -> bool:
        return not self._bare  # The wrapper numbers any labels, and its Booster forgets them.

    def notices(self) -> list[str]:
        if self.stores_labels or len(self.classes or ()) <= 2:
            return []
        return [f"The model stored no labels, so classes go by position; see {option('classes')}."]

    @property
    def only_ranks(self) -> bool:
        return self._objective[0] in ("lambdarank", "rank_xendcg")

    def has_link(self) -> bool:
        return self.classes is not None or any(word in _LINKS for word in self._objective)

    def scale(self, raw: bool) -> str:
        # With a custom objective it does not know the link, and returns raw scores.
        if self.has_link() and (raw or self._objective[0] == "custom"):
            return RAW
        return PROBABILITY if self.classes else VALUE

    def scores(self, rows: Any, scale: str) -> Any:
        model = self.estimator
        if scale == RAW:
            # In rf mode `raw_score` is the trees' sum, but the link is applied to their mean.
            return model.predict(rows, raw_score=True, num_threads=1) / self._averaged_rounds
        if scale == PROBABILITY and not self._bare:
            return model.predict_proba(rows, num_threads=1)
        return model.predict(rows, num_threads=1)

    def names(self) -> list[str] | None:
        names = list(self._booster.feature_name())
        return None if names == [f"Column_{i}" for i in range(len(names))] else names

    def width(self) -> int:
        return int(self._booster.num_feature())

    @cached_property
    def _declared_categories(self) -> list[int]:
        found = re.search(r"^\[categorical_feature: ([\d,]*)\]$", self._outline, re.MULTILINE)
        return sorted(int(index) for index in found[1].split(",") if index) if found else []

    @cached_property
    def _ranges(self) -> list[tuple[float, float]]:
        """Each input's least and greatest number in training: NaN if it was of no use."""
        infos = self._header["feature_infos"].replace("none", "nan").split()
        values = [list(map(float, info.strip("[]").split(":"))) for info in infos]
        return [(min(each), max(each)) for each in values]

    def columns(self) -> list[Column]:
        """The usual case, in which the declared columns are those of category type."""
        columns = [NUMBER] * self.width()
        levels = self._booster.pandas_categorical or []
        if len(levels) == len(self._declared_categories):
            for index, known in zip(self._declared_categories, levels, strict=True):
                columns[index] = Column(Kind.CATEGORY, tuple(known), filled=True)
        return columns

    def complete_columns(
        self, columns: list[Column], sources: list[int | None], table: TableView
    ) -> list[Column]:
        lists = self._booster.pandas_categorical
        if not lists:
            return columns
        placed = place_levels(lists, sources, self._declared_categories, self._ranges, table)
        found = list(columns)
        for index, (source, usual) in enumerate(zip(sources, self.columns(), strict=True)):
            if source is None or tuple(placed.get(index, ())) == usual.levels:
                continue
            known = tuple(placed.get(index, ()))
            column = Column(Kind.CATEGORY, known, filled=True) if index in placed else NUMBER
            found[source] = replace(column, name=columns[source].name)
        return found

    @cached_property
    def _numbers(self) -> "_AsFloats":
        return _AsFloats(tuple(map(tuple, self._booster.pandas_categorical or ())))

    def as_numbers(self, rows: Any) -> Any:
        return self._numbers(rows)

    def absent_value(self) -> float:
        return 0.0

    def seconds_per_row(self) -> float:
        return float(3e-7 + self._booster.num_trees() * 15 * SECONDS_PER_NODE)

    @property
    def _slope_and_link(self) -> tuple[float, links.Link | None]:
        settings = dict(word.partition(":")[::2] for word in self._objective)
        link = next((_LINKS[word] for word in settings if word in _LINKS), None)
        return float(settings.get("sigmoid", 1)), link

    def decompose(self, scale: str) -> Decomposition:
        sums, (slope, link) = Decomposition.of(self._trees()), self._slope_and_link
        return sums if scale == RAW else sums.affine(slope).then(link)

    def link_after_offset(self) -> links.Link | None:
        slope, link = self._slope_and_link
        if link is None or slope == 1:
            return link
        return links.chain(links.affine(np.array([[slope]]), np.zeros(1)), link)

    @property
    def _shows_offsets(self) -> bool:
        """Without an `init_score`, the first tree holds the mean, and its shrinkage is set to 1."""
        return all(s in self._outline for s in ("[boost_from_average: 1]", "[boosting: gbdt]"))

    def offsets_in_training(self) -> list[str]:
        if self._slope_and_link[1] is not np.exp or not self._shows_offsets:
            return []
        shrinkage = re.search(r"^shrinkage=(.*)$", self._outline, re.MULTILINE)
        return ["offset"] if shrinkage and float(shrinkage[1]) != 1 else []

    def may_need_offset(self) -> bool:
        return self._slope_and_link[1] is np.exp and not self._shows_offsets

    def has_spare_rounds(self) -> bool:
        if not self._bare:
            return False
        return bool(0 < self._booster.best_iteration < self._booster.current_iteration())

    def copy_using(self, rounds: str) -> Any:
        chosen = copy.deepcopy(self._booster)  # The copy has forgotten which round was the best.
        if rounds == "best":
            chosen.best_iteration = self._booster.best_iteration
        else:
            chosen.best_iteration = chosen.current_iteration()
        return chosen

    def blank_history(self) -> BlankHistory | None:
        if "[use_missing: 0]" in self._outline or "[zero_as_missing: 1]" in self._outline:
            return None  # Training took blanks for zeros.
        ensemble = self._trees()
        if not ensemble.trees:
            return None
        split_on = frozenset(ensemble.joined("feature")[ensemble.joined("left") >= 0].tolist())
        return BlankHistory(ensemble.saw_blanks, split_on - ensemble.saw_blanks)

    def _trees(self) -> TreeEnsemble:
        text = self._booster.model_to_string().partition("\nend of trees")[0]
        outputs, weight = int(self._header["num_tree_per_iteration"]), 1 / self._averaged_rounds
        blocks = list(map(_fields, text.split("\nTree=")[1:]))
        trees = [_tree(block, weight, index % outputs) for index, block in enumerate(blocks)]
        kinds, features = (
            np.array(" ".join(block.get(key, "") for block in blocks).split(), int)
            for key in ("decision_type", "split_feature")
        )
        kinds &= _MISSING_TYPE | _CATEGORY
        return TreeEnsemble(
            trees,
            np.zeros(outputs),
            single_precision=False,
            recode=self._numbers if self._numbers.levels else None,
            zero_is_missing=frozenset(features[kinds == _ZERO_MISSING].tolist()),
            saw_blanks=frozenset(features[kinds & _MISSING_TYPE == _NAN_MISSING].tolist()),
            tiny=float(np.float32(1e-35)),
        )


@dataclass(frozen=True)
class _AsFloats:
    """Maps a frame to numbers. `levels` is for its columns of category type, in their order."""

    levels: tuple[tuple[Any, ...], ...]

    def __call__(self, rows: Any) -> Any:
        if not isinstance(rows, pd.DataFrame):
            return rows
        stored = iter(self.levels)
        levels = [
            next(stored, None) if isinstance(dtype, pd.CategoricalDtype) else None
            for dtype in rows.dtypes
        ]
        return category_codes(rows, levels)


def _fields(block: str) -> dict[str, str]:
    return {key: value for key, _, value in (line.partition("=") for line in block.split("\n"))}


def _tree(fields: dict[str, str], weight: float, output: int) -> Tree:
    if fields.get("is_linear") == "1":
        raise UnsupportedModel("its leaves are linear models")

    def numbers(key: str, dtype: type = np.int64) -> Array:
        return np.array(fields.get(key, "").split(), dtype)

    leaves, kind = numbers("leaf_value", float), numbers("decision_type")
    feature, threshold = numbers("split_feature"), numbers("threshold", float)
    by_category, missing = kind & _CATEGORY > 0, kind & _MISSING_TYPE
    # Where training saw nothing missing, NaN is compared as a zero.
    missing_left = np.where(missing == _NOTHING_MISSING, threshold >= 0, kind & _DEFAULT_LEFT > 0)
    bounds, words = numbers("cat_boundaries"), numbers("cat_threshold").astype("<u4")
    categories: dict[int, Sequence[int]] = {}
    for node in np.flatnonzero(by_category).tolist():
        start, end = bounds[int(threshold[node]) :][:2]
        bits = np.unpackbits(words[start:end].view(np.uint8), bitorder="little")
        categories[node] = np.flatnonzero(bits).tolist()

    def then_leaves(splits: Array, fill: int) -> Array:
        return np.concatenate([splits, np.full(len(leaves), fill, splits.dtype)])

    # A negative child ~i is leaf i. The leaves are numbered after the splits.
    left, right = (
        then_leaves(np.where(child < 0, len(kind) + ~child, child), -1)
        for child in (numbers("left_child"), numbers("right_child"))
    )
    return Tree(
        left,
        right,
        then_leaves(feature, 0),
        then_leaves(threshold, 0),
        then_leaves(missing_left & ~by_category, 0),
        np.concatenate([np.zeros(len(kind)), leaves * weight])[:, None],
        output,
        categories,
        np.concatenate([numbers("internal_count"), numbers("leaf_count")])
        if len(kind)
        else np.ones(1),
    )
