"""The adapter for LightGBM, as a scikit-learn wrapper or a bare Booster.

It reads the text that `Booster.model_to_string` gives. That has a header of "key=value" lines, then
a block of such lines for each tree, which starts with "Tree=", and after "end of trees" the
training parameters as "[name: value]". In a tree's block, a value is a list with an entry for each
split or for each leaf.
"""

import copy
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import lightgbm
import numpy as np
import pandas as pd

from xplain_cli.core.arrays import Array, IndexArray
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
# The bits of a split's `decision_type`.
_CATEGORY = 0b0001  # It tests for a set of category codes.
_DEFAULT_LEFT = 0b0010  # A missing value goes left.
_MISSING_TYPE = 0b1100  # These two say what counts as missing, which is one of:
_NOTHING_MISSING = 0b0000
_ZERO_MISSING = 0b0100
_NAN_MISSING = 0b1000
_ZERO_THRESHOLD = float(np.float32(1e-35))  # LightGBM takes any number up to this size for zero.


class _SlopeAndLink(NamedTuple):
    """The output is link(slope · raw score)."""

    slope: float
    link: links.Link | None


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
        """The objective's name and then its settings, such as ["binary", "sigmoid:1"]."""
        return self._header.get("objective", "custom").split()

    @property
    def _averaged_rounds(self) -> int:
        """What the trees' sum is divided by: the rounds in use in random forest mode, or else 1."""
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
        """The inputs that training treated as categories."""
        line = re.search(r"^\[categorical_feature: ([\d,]*)\]$", self._outline, re.MULTILINE)
        return sorted(int(index) for index in line[1].split(",") if index) if line else []

    @cached_property
    def _ranges(self) -> list[tuple[float, float]]:
        """Each input's least and greatest number in training: NaN if it was of no use."""
        # An input's entry is "[least:greatest]", its category codes joined by colons, or "none".
        infos = self._header["feature_infos"].replace("none", "nan").split()
        by_input = [list(map(float, info.strip("[]").split(":"))) for info in infos]
        return [(min(numbers), max(numbers)) for numbers in by_input]

    def columns(self) -> list[Column]:
        """What each input must hold, if the declared categories are the columns of category type.

        That is the usual case. `complete_columns` checks it against the table.
        """
        columns = [NUMBER] * self.width()
        levels = self._booster.pandas_categorical or []
        if len(levels) == len(self._declared_categories):
            for index, known in zip(self._declared_categories, levels, strict=True):
                columns[index] = Column(Kind.CATEGORY, tuple(known), filled=True)
        return columns

    def complete_columns(
        self, columns: list[Column], sources: list[int | None], table: TableView
    ) -> list[Column]:
        """The columns, with each stored list of levels given to the column that it fits.

        `sources` has, for each input of the booster, the place in `columns` of the column that
        reaches it unchanged, or None.
        """
        level_lists = self._booster.pandas_categorical
        if not level_lists:
            return columns
        placed = place_levels(level_lists, sources, self._declared_categories, self._ranges, table)
        completed = list(columns)
        for index, (source, usual) in enumerate(zip(sources, self.columns(), strict=True)):
            if source is None or tuple(placed.get(index, ())) == usual.levels:
                continue
            known = tuple(placed.get(index, ()))
            column = Column(Kind.CATEGORY, known, filled=True) if index in placed else NUMBER
            completed[source] = replace(column, name=columns[source].name)
        return completed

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
    def _slope_and_link(self) -> _SlopeAndLink:
        settings = {}
        for word in self._objective:
            name, _, value = word.partition(":")
            settings[name] = value
        link = next((_LINKS[name] for name in settings if name in _LINKS), None)
        return _SlopeAndLink(float(settings.get("sigmoid", 1)), link)

    def decompose(self, scale: str) -> Decomposition:
        sums = Decomposition.of(self._trees())
        slope, link = self._slope_and_link
        return sums if scale == RAW else sums.affine(slope).then(link)

    def link_after_offset(self) -> links.Link | None:
        """The function from raw score plus offset to the usual output. None if they are equal."""
        slope, link = self._slope_and_link
        if link is None or slope == 1:
            return link
        return links.chain(links.affine(np.array([[slope]]), np.zeros(1)), link)

    @property
    def _shows_offsets(self) -> bool:
        """Whether the first tree shows if training had an offset, which is an `init_score`.

        With these settings and no offset, that tree holds the mean, and its shrinkage is set to 1.
        """
        return "[boost_from_average: 1]" in self._outline and "[boosting: gbdt]" in self._outline

    def offsets_in_training(self) -> list[str]:
        """Return ["offset"] if it has a log link and shows an `init_score`, and otherwise []."""
        if self._slope_and_link.link is not np.exp or not self._shows_offsets:
            return []
        shrinkage = re.search(r"^shrinkage=(.*)$", self._outline, re.MULTILINE)
        return ["offset"] if shrinkage and float(shrinkage[1]) != 1 else []

    def may_need_offset(self) -> bool:
        return self._slope_and_link.link is np.exp and not self._shows_offsets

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
        """Which inputs had blanks in training. Only their splits count NaN as missing."""
        if "[use_missing: 0]" in self._outline or "[zero_as_missing: 1]" in self._outline:
            return None  # Training took blanks for zeros.
        ensemble = self._trees()
        if not ensemble.trees:
            return None
        split_on = frozenset(ensemble.joined("feature")[ensemble.joined("left") >= 0].tolist())
        return BlankHistory(ensemble.saw_blanks, split_on - ensemble.saw_blanks)

    def _trees(self) -> TreeEnsemble:
        """The trees that it predicts with. Each round has one for each output, in turn."""
        text = self._booster.model_to_string().partition("\nend of trees")[0]
        outputs = int(self._header["num_tree_per_iteration"])
        weight = 1 / self._averaged_rounds
        blocks = list(map(_fields, text.split("\nTree=")[1:]))
        trees = [_tree(block, weight, index % outputs) for index, block in enumerate(blocks)]

        def of_all_splits(key: str) -> IndexArray:
            return np.array(" ".join(block.get(key, "") for block in blocks).split(), int)

        decision_types = of_all_splits("decision_type")
        features = of_all_splits("split_feature")
        missing_type = decision_types & _MISSING_TYPE
        by_category = decision_types & _CATEGORY > 0
        takes_zero_as_missing = (missing_type == _ZERO_MISSING) & ~by_category
        return TreeEnsemble(
            trees,
            np.zeros(outputs),
            single_precision=False,
            recode=self._numbers if self._numbers.levels else None,
            zero_is_missing=frozenset(features[takes_zero_as_missing].tolist()),
            saw_blanks=frozenset(features[missing_type == _NAN_MISSING].tolist()),
            tiny=_ZERO_THRESHOLD,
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
    """The "key=value" lines of a block of the model's text."""
    return {key: value for key, _, value in (line.partition("=") for line in block.split("\n"))}


def _tree(fields: dict[str, str], weight: float, output: int) -> Tree:
    """The tree in one block's `fields`, with its leaves times `weight`.

    LightGBM numbers splits and leaves apart. Here the leaves are numbered after the splits.
    """
    if fields.get("is_linear") == "1":
        raise UnsupportedModel("its leaves are linear models")

    def numbers(key: str, dtype: type = np.int64) -> Array:
        return np.array(fields.get(key, "").split(), dtype)

    leaves = numbers("leaf_value", float)
    decision_type = numbers("decision_type")
    threshold = numbers("threshold", float)
    split_count = len(decision_type)
    by_category = decision_type & _CATEGORY > 0
    # Where training saw nothing missing, NaN is compared as a zero.
    missing_left = np.where(
        decision_type & _MISSING_TYPE == _NOTHING_MISSING,
        threshold >= 0,
        decision_type & _DEFAULT_LEFT > 0,
    )

    # A category split's threshold is the number of a bitset, which has the codes that go left.
    bitset_bounds = numbers("cat_boundaries")
    bitset_words = numbers("cat_threshold").astype("<u4")
    categories: dict[int, Sequence[int]] = {}
    for node in np.flatnonzero(by_category).tolist():
        bitset = int(threshold[node])
        words = bitset_words[bitset_bounds[bitset] : bitset_bounds[bitset + 1]]
        bits = np.unpackbits(words.view(np.uint8), bitorder="little")
        categories[node] = np.flatnonzero(bits).tolist()

    def then_leaves(by_split: Array, fill: int) -> Array:
        return np.concatenate([by_split, np.full(len(leaves), fill, by_split.dtype)])

    def children(key: str) -> IndexArray:
        child = numbers(key)  # A negative child ~i is leaf i.
        return then_leaves(np.where(child < 0, split_count + ~child, child), -1)

    cover: Array = np.ones(1)  # for a tree that is only a leaf
    if split_count:
        cover = np.concatenate([numbers("internal_count"), numbers("leaf_count")])
    return Tree(
        left=children("left_child"),
        right=children("right_child"),
        feature=then_leaves(numbers("split_feature"), 0),
        threshold=then_leaves(threshold, 0),
        missing_left=then_leaves(missing_left & ~by_category, 0),
        value=np.concatenate([np.zeros(split_count), leaves * weight])[:, None],
        first_output=output,
        categories=categories,
        cover=cover,
    )
