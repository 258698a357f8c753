"""The adapter for XGBoost, as a scikit-learn wrapper or a bare Booster.

It reads two pieces of JSON. `Booster.save_config` has the objective, and under
"learner_model_param" the number of outputs and the `base_score`. `Booster.save_raw` has the trees
or a linear booster's weights, and any category labels. The `xgboost_*` modules beside this one read
those.
"""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import pandas as pd
import xgboost
from scipy import sparse

from xplain_cli.core.arrays import FloatArray
from xplain_cli.core.errors import ModelError
from xplain_cli.core.feedback import doubt
from xplain_cli.core.options import ROUNDS
from xplain_cli.core.text import count, option
from xplain_cli.models import links
from xplain_cli.models.adapters.base import (
    PROBABILITY,
    RAW,
    RISK,
    SECONDS_PER_NODE,
    TIME,
    VALUE,
    Boosted,
    category_codes,
)
from xplain_cli.models.adapters.xgboost_blanks import read_blank_history
from xplain_cli.models.adapters.xgboost_categories import (
    Labels,
    are_codes,
    check_enough_levels,
    read_labels,
    restore_labels,
)
from xplain_cli.models.adapters.xgboost_codes import Routes, judge_codes, report_codes
from xplain_cli.models.adapters.xgboost_trees import (
    codes_tested,
    dump,
    ensemble_of,
    read_trees,
    tree_model,
)
from xplain_cli.models.blanks import BlankHistory, first_trees
from xplain_cli.models.column import NUMBER, Column, Kind
from xplain_cli.models.components import Decomposition
from xplain_cli.models.sums import LinearTerms
from xplain_cli.models.table_view import TableView
from xplain_cli.models.trees import Tree

# Objectives, by their link.
_LOGIT = ("binary:logistic", "reg:logistic")
_LOG = ("count:poisson", "reg:gamma", "reg:tweedie", "survival:cox", "survival:aft")
_NO_PROBABILITY = ("binary:logitraw", "binary:hinge")  # These are explained on the raw scale.
_ROUNDS_COMPARED = 60  # to confirm the codes of levels; later rounds take time and add little
# An attribute of a bare Booster that holds the choice of its rounds, "best" or "all". Slicing the
# Booster to its best rounds would lose its category labels.
_CHOSEN_ROUNDS = "xplain_rounds"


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
        survival = {"survival:cox": [RISK], "survival:aft": [TIME]}
        return survival.get(self._objective, [])

    @cached_property
    def _rounds(self) -> int:
        """How many rounds it predicts with, or 0 for all. A wrapper stops at the best."""
        best = self._booster.attr("best_iteration")
        if best is None or (self._bare and self._booster.attr(_CHOSEN_ROUNDS) != "best"):
            return 0
        return int(best) + 1

    def has_spare_rounds(self) -> bool:
        if not self._bare:
            return False
        best = self._booster.attr("best_iteration")
        # A linear booster keeps only the weights of its last round.
        if best is None or self._config["gradient_booster"]["name"] == "gblinear":
            return False
        return bool(int(best) + 1 < self._booster.num_boosted_rounds())

    def copy_using(self, rounds: str) -> Any:
        chosen = copy.deepcopy(self._booster)
        if rounds == "best":
            chosen.set_attr(**{_CHOSEN_ROUNDS: "best"})
        else:
            chosen.best_iteration = chosen.num_boosted_rounds() - 1
            chosen.set_attr(best_iteration=str(chosen.best_iteration))  # Before 2.0, both are read.
        return chosen

    def check_rounds(self) -> None:
        """Raise a doubt for a bare Booster with spare rounds, unless they have been chosen.

        It predicts with all its rounds, but it may have been taken from a wrapper, which stops at
        the best. Nothing in it says which of the two its user calls.
        """
        if not self.has_spare_rounds() or self._booster.attr(_CHOSEN_ROUNDS) is not None:
            return
        best_rounds = int(self._booster.attr("best_iteration")) + 1
        doubt(
            "early-stopping",
            f"This XGBoost Booster was trained with early stopping. It was at its best after "
            f"{count(best_rounds, 'round')}, and holds {self._booster.num_boosted_rounds():,}. An "
            "XGBClassifier or XGBRegressor predicts with the best rounds, and Booster.predict with "
            f"all of them. Say which your code uses, with {option('rounds', 'best')} or "
            f"{option('rounds', 'all')}.",
            *({"rounds": choice} for choice in ROUNDS),
        )

    def as_logged_by_mlflow(self, flavour: Mapping[str, Any], file: Path) -> Any:
        if not str(flavour.get("model_class")).startswith("xgboost.core.Booster"):
            return self.estimator
        self._booster.set_attr(**{_CHOSEN_ROUNDS: "all"})  # as MLflow's own predict does
        return self._booster

    def blank_history(self) -> BlankHistory | None:
        form = self.decompose(self.scale(False))  # The link is needed, for the hessians.
        ensemble = first_trees(form)
        return None if ensemble is None else read_blank_history(ensemble, form.link)

    @property
    def only_ranks(self) -> bool:
        return self._objective.startswith("rank:")

    def has_link(self) -> bool:
        return self.classes is not None or self._objective in _LOGIT + _LOG

    def scale(self, raw: bool) -> str:
        only_labels = self._bare and self._objective == "multi:softmax"
        if (raw and self.has_link()) or only_labels or self._objective in _NO_PROBABILITY:
            return RAW
        return PROBABILITY if self.classes else VALUE

    def scores(self, rows: Any, scale: str) -> Any:
        return self._predict(rows, scale, None)

    def raw_with_offset(self, rows: Any, offset: FloatArray) -> FloatArray:
        return np.asarray(self._predict(rows, RAW, offset), float)

    def link_after_offset(self) -> links.Link | None:
        if len(self._start) > 1:
            raise self.takes_no_offset()
        return self._link

    def may_need_offset(self) -> bool:
        return self._objective in _LOG and not self._objective.startswith("survival")

    def decompose_before_offset(self) -> Decomposition:
        """The raw score without `base_score`, since a `base_margin` takes the place of that."""
        form = self.decompose(self.scale(True))
        return replace(form, intercept=form.intercept - self._start)

    def _predict(self, rows: Any, scale: str, margin: FloatArray | None) -> Any:
        """The model's own scores. A (rows,) `margin` takes the place of its `base_score`."""
        model = self.estimator
        if isinstance(rows, pd.DataFrame) and self._has_cut_labels:
            # It would match the labels by their garbled forms, and so take a new one for another.
            rows = self.as_numbers(rows)
            for index, labels in self._labels.items():
                if (rows[:, index] >= len(labels.levels)).any():
                    raise ModelError("The model takes only the levels that it was trained on")
        if self._bare:
            matrix = xgboost.DMatrix(
                rows, base_margin=margin, feature_types=model.feature_types, enable_categorical=True
            )
            return model.predict(
                matrix,
                output_margin=scale == RAW,
                validate_features=False,
                iteration_range=(0, self._rounds),
            )
        if scale == PROBABILITY:
            return model.predict_proba(rows)
        return model.predict(rows, output_margin=scale == RAW, base_margin=margin)

    @property
    def _has_cut_labels(self) -> bool:
        """Whether some category labels were stored cut short, as versions before 3.4 may do."""
        return any(labels.remains for labels in self._labels.values())

    def names(self) -> list[str] | None:
        names = self._booster.feature_names
        return list(names) if names else None

    def width(self) -> int:
        return int(self._booster.num_features())

    @cached_property
    def _labels(self) -> dict[int, Labels]:
        """The stored labels of each input that is a category. Its feature type is then "c"."""
        kinds = self._booster.feature_types or []
        if "c" not in kinds:
            return {}
        stored = tree_model(dump(self._booster)).get("cats", {}).get("enc") or [{}] * len(kinds)
        return {i: read_labels(stored[i]) for i, kind in enumerate(kinds) if kind == "c"}

    @property
    def _declared_types(self) -> bool:
        """Whether `feature_types` was given by hand, which is how columns of codes are marked."""
        kinds = set(self._booster.feature_types or ())
        if "q" in kinds:  # From a frame, it would call a number "int" or "float".
            return True
        return kinds == {"c"} and not self._bare and bool(self.estimator.feature_types)

    def columns(self) -> list[Column]:
        """What each input must hold. A category that was given as codes stays a number."""
        columns = [NUMBER] * self.width()
        for index, labels in self._labels.items():
            if labels.levels or (self.names() is not None and not self._declared_types):
                columns[index] = Column(Kind.CATEGORY, labels.levels, filled=True)
        return columns

    def complete_columns(
        self, columns: list[Column], sources: list[int | None], table: TableView
    ) -> list[Column]:
        """The columns, with category labels that the model cut short or lacks taken from the table.

        Where the order of those labels is only a guess, it is checked against the trees.
        """
        if self.names() is None:  # An array holds codes, not labels.
            return columns
        completed = list(columns)
        assumed: dict[int, int] = {}  # the column of each input whose levels are only a guess
        lacks_labels = any(not labels.levels for labels in self._labels.values())
        trees = read_trees(dump(self._booster)) if lacks_labels else []
        tested = codes_tested(trees)
        for index, labels in self._labels.items():
            source = sources[index]
            if source is None:
                continue
            column = columns[source]
            name = table.label(source)
            if labels.remains and set(labels.levels) <= set(column.levels):
                levels = restore_labels(labels, table.levels(source), name)
                completed[source] = replace(column, levels=levels)
            elif not column.levels:
                levels = table.levels(source)
                has_text = any(isinstance(level, str) for level in levels)
                if not has_text and (self._declared_types or are_codes(levels, tested[index])):
                    completed[source] = replace(NUMBER, name=column.name)
                    continue
                completed[source] = replace(column, kind=Kind.CATEGORY, levels=levels, filled=True)
                check_enough_levels(levels, tested[index], name)
                if tested[index] and not table.states_levels(source):
                    assumed[index] = source
        if assumed:
            self._check_assumed(assumed, completed, sources, table, trees)
        return completed

    def _check_assumed(
        self,
        assumed: dict[int, int],
        columns: list[Column],
        sources: list[int | None],
        table: TableView,
        trees: list[Tree],
    ) -> None:
        """Compare the guessed codes with the trees, on the rows most like those of training."""
        data, *others = table.apart()
        background = others[0] if others else None
        if background is not None and any(
            background.levels(source) != columns[source].levels for source in assumed.values()
        ):
            background = None  # It cannot be the training table, or the data has a new level.
        numbers = _input_numbers((background or data).rows(columns), columns, sources)
        unknown = {index for index, source in enumerate(sources) if source is None}
        routes = self._routes(numbers, trees)
        findings = {
            table.label(source): judge_codes(
                routes, index, numbers[:, index], len(columns[source].levels), unknown
            )
            for index, source in assumed.items()
        }
        report_codes(findings, data.name, None if background is None else background.name)

    def _routes(self, numbers: FloatArray, trees: list[Tree]) -> Routes:
        """The leaves that these (rows, inputs) numbers reach in the first rounds' trees."""
        booster = self._booster
        matrix = xgboost.DMatrix(
            self._numbers(numbers), feature_types=booster.feature_types, enable_categorical=True
        )
        rounds = min(booster.num_boosted_rounds(), _ROUNDS_COMPARED)
        leaves = booster.predict(
            matrix, pred_leaf=True, validate_features=False, iteration_range=(0, rounds)
        )
        by_tree = leaves.reshape(len(numbers), -1).T.astype(np.intp)
        return Routes.of(trees[: len(by_tree)], by_tree, self._start, self._link)

    @cached_property
    def _numbers(self) -> "_Numbers":
        # Without all of its labels, a column keeps the codes that it comes with.
        whole = {i: labels.levels for i, labels in self._labels.items() if not labels.remains}
        levels = tuple(whole.get(index) for index in range(self.width()))
        missing = getattr(self.estimator, "missing", None)
        return _Numbers(levels, None if pd.isna(missing) else missing)

    def as_numbers(self, rows: Any) -> Any:
        is_frame = isinstance(rows, pd.DataFrame)
        return category_codes(rows, self._numbers.levels) if is_frame else rows

    def absent_value(self) -> float | None:
        """NaN, since trees take a sparse matrix's absent entry for a blank. None if linear."""
        return None if self._config["gradient_booster"]["name"] == "gblinear" else np.nan

    def seconds_per_row(self) -> float:
        outputs = max(1, int(self._config["learner_model_param"]["num_class"]))
        return float(3e-7 + self._booster.num_boosted_rounds() * outputs * 3 * SECONDS_PER_NODE)

    @property
    def _link(self) -> links.Link | None:
        if self._objective.startswith("multi:"):
            return links.softmax
        if self._objective in _LOGIT:
            return links.sigmoid
        return np.exp if self._objective in _LOG else None

    @property
    def _start(self) -> FloatArray:
        """(outputs,) the raw score before the first tree, from the `base_score`."""
        sizes = self._config["learner_model_param"]
        outputs = max(int(sizes["num_class"]), int(sizes.get("num_target", 1)))
        start = np.zeros(outputs) + orjson.loads(sizes["base_score"])
        if self._objective in _LOGIT:
            start = np.log(start / (1 - start))
        return np.asarray(np.log(start) if self._objective in _LOG else start)

    def decompose(self, scale: str) -> Decomposition:
        learner = dump(self._booster)
        model = tree_model(learner)
        start = self._start
        if "trees" in model:
            ensemble = ensemble_of(read_trees(learner, self._rounds), start)
            if self._labels or self._numbers.missing is not None:
                ensemble = replace(ensemble, recode=self._numbers)
            sums = Decomposition.of(ensemble, absent=np.nan)
        else:
            # A linear booster's weights are (inputs + 1, outputs), with the bias last.
            weights = np.array(model["weights"], np.float32).reshape(-1, len(start))
            recode = replace(self._numbers, blank=0.0)
            sums = Decomposition.of(LinearTerms(weights[:-1], start + weights[-1], recode))
        return sums.then(None if scale == RAW else self._link)


def _input_numbers(
    rows: pd.DataFrame, columns: list[Column], sources: list[int | None]
) -> FloatArray:
    """(rows, inputs) what the booster gets, with NaN for an input that a step computes."""
    numbers = np.full((len(rows), len(sources)), np.nan)
    for index, source in enumerate(sources):
        if source is None:
            continue
        cells = rows.iloc[:, source]
        if columns[source].kind == Kind.CATEGORY:
            codes = pd.Index(columns[source].levels, object).get_indexer(pd.Index(cells, object))
            numbers[:, index] = np.where(codes < 0, np.nan, codes)
        else:
            values = pd.to_numeric(cells, errors="coerce").to_numpy(float, na_value=np.nan)
            numbers[:, index] = np.where(np.abs(values) < np.finfo(np.float32).max, values, np.nan)
    return numbers


@dataclass(frozen=True)
class _Numbers:
    """Maps rows to the numbers that the booster sees."""

    levels: tuple[tuple[Any, ...] | None, ...]  # for each input, its labels by code if known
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
