"""The plain adapter, for any object with `predict`. Each library has a subclass.

An estimator's *inputs* are its own columns, after any preprocessing. Its *form* is its scores
written as a link over sums of trees or terms, which the fast algorithms work from.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import FloatArray
from xplain_cli.core.errors import XplainError
from xplain_cli.models.blanks import BlankHistory
from xplain_cli.models.column import Column
from xplain_cli.models.components import Decomposition
from xplain_cli.models.links import Link
from xplain_cli.models.table_view import TableView

# The scales on which a model's scores can be explained.
PROBABILITY = "probability"  # of each class
VALUE = "value"  # what a regressor predicts
RAW = "raw"  # the score before the link, such as log-odds

RISK = "This survival model gives a risk, so a higher output means an earlier event."
TIME = "This survival model gives a time, so a higher output means a later event."

# The rough time for one row to pass one node, for estimates that must not depend on a clock.
SECONDS_PER_NODE = 3e-9


class Adapter:
    """The estimator at the end of a model. An adapter only reads it, and never changes."""

    gives_labels = False  # It has `own_labels`, against which its scores can be checked.
    cuts_midway = False  # Its trees put a threshold between two of training's values, not on one.

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    @property
    def description(self) -> str:
        return type(self.estimator).__name__

    def check_usable(self) -> None:
        """Refuse a model that is unfitted, or of a kind that has no score to explain."""

    def notices(self) -> list[str]:
        """What a user should know of how this model predicts."""
        if hasattr(self.estimator, "predict_survival_function"):  # scikit-survival's
            return [RISK if getattr(self.estimator, "_predict_risk_score", True) else TIME]
        return []

    def own_labels(self, rows: Any) -> Any:
        """The class that the model itself predicts for each row. Only if it `gives_labels`."""
        raise NotImplementedError

    def unfitted(self) -> XplainError:
        """The error to raise for a model that has not been fitted."""
        return XplainError(
            f"This {type(self.estimator).__name__} has not been fitted",
            "call fit() before saving it",
        )

    @cached_property
    def classes(self) -> list[Any] | None:
        """A classifier's classes, in the order of its outputs. None for any other model."""
        classes = getattr(self.estimator, "classes_", None)
        if classes is None:
            return None
        if isinstance(classes, list) and any(np.ndim(labels) for labels in classes):
            raise XplainError(
                "This classifier predicts several targets at once, and not all are yes-or-no",
                "save and explain one classifier per target",
            )
        return list(np.asarray(classes).tolist())

    @property
    def stores_labels(self) -> bool:
        """Whether `classes` are the labels of training, and not only positions."""
        return True

    @property
    def multilabel(self) -> bool:
        """Whether each of `classes` is a yes-or-no question of its own."""
        return False

    @property
    def only_ranks(self) -> bool:
        """Whether it was trained to order rows, so that its scores estimate no outcome."""
        return type(self.estimator).__name__.endswith("Ranker")

    def decision_threshold(self) -> float | None:
        """The score above which it predicts the second class, if that was chosen or tuned.

        It is NaN where it has no equal among the probabilities.
        """
        return None

    def scale(self, raw: bool) -> str:
        """The scale to explain on. Asking for `raw` gives RAW only if there is a link to undo."""
        has_probability = hasattr(self.estimator, "predict_proba")
        if hasattr(self.estimator, "decision_function") and (raw or not has_probability):
            return RAW
        return PROBABILITY if has_probability or self.classes else VALUE

    def scores(self, rows: Any, scale: str) -> Any:
        """The model's (rows,) or (rows, outputs) scores on this scale.

        Two classes may share one column: the second's. A classifier that gives only labels scores 1
        for the class that it predicts, and 0 for the others.
        """
        if scale == RAW:
            return self.estimator.decision_function(rows)
        if hasattr(self.estimator, "predict_proba"):
            return self.estimator.predict_proba(rows)
        answers = self.estimator.predict(rows)
        if scale == VALUE:
            return answers
        votes = np.asarray(answers, object).reshape(-1, 1) == np.array(self.classes, object)
        # An answer that is no class must not pass for a vote against all of them.
        return np.where(votes.any(axis=1, keepdims=True), votes, np.nan)

    def names(self) -> list[str] | None:
        """The names of its inputs, if it stored them."""
        return stored_names(self.estimator)

    def width(self) -> int | None:
        """The number of its inputs, if it stored that."""
        width = getattr(self.estimator, "n_features_in_", None)
        return int(width) if width else None

    def columns(self) -> list[Column] | None:
        """What each input must hold, if the model says."""
        return None

    def ignored_columns(self) -> Sequence[int]:
        """The inputs that it must be given, but was told to leave out of training."""
        return ()

    def complete_columns(
        self, columns: list[Column], sources: list[int | None], table: TableView
    ) -> list[Column]:
        """The whole model's `columns`, with what this library did not store found from the table.

        `sources` has, for each input of this estimator, the column that reaches it unchanged.
        """
        return columns

    def as_numbers(self, rows: Any) -> Any:
        """`rows` in the form that is quickest to mix and gives the same scores."""
        return rows

    def absent_value(self) -> float | None:
        """What an entry left out of a sparse matrix means, if that is known."""
        return None

    def decompose(self, scale: str) -> Decomposition | None:
        """The scores as a link over sums of trees or terms, or None for another kind of model.

        Raises `UnsupportedModel` if a model of such a kind cannot be read so.
        """
        return None

    def has_link(self) -> bool:
        """Whether the model ends in a link, and its raw scores are a plain sum."""
        return False

    def offsets_in_training(self) -> list[str]:
        """Those of "exposure" and "offset" that it shows signs of having been fitted with."""
        return []

    def may_need_offset(self) -> bool:
        """Whether it is of a kind often fitted with an offset, and does not show if it was."""
        return False

    def link_after_offset(self) -> Link | None:
        """The link that turns its raw score, once an offset is added, into its usual output.

        None means that it needs no link. Raises an error if the model can take no offset.
        """
        if self.scale(False) != self.scale(True) or self.scale(True) == PROBABILITY:
            raise self.takes_no_offset()
        return None

    def takes_no_offset(self) -> XplainError:
        """The error to raise if an offset is given for a model that cannot take one."""
        return XplainError(
            f"This {self.description} has no single raw score that xplain can add an offset to",
            "add it in a Python function, and give that as score.py:predict",
        )

    def raw_with_offset(self, rows: Any, offset: FloatArray) -> FloatArray:
        """(rows,) the raw scores with a (rows,) offset added."""
        raw = np.asarray(self.scores(rows, self.scale(True)), float)
        if raw.size != len(offset):
            raise self.takes_no_offset()
        return np.asarray(raw.ravel() + offset)

    def decompose_before_offset(self) -> Decomposition | None:
        """The form of the raw score to which an offset is added."""
        return self.decompose(self.scale(True))

    def blank_history(self) -> BlankHistory | None:
        """Which inputs had blanks in training, if it shows that. It may raise as `decompose`."""
        return None

    def has_spare_rounds(self) -> bool:
        """Whether this is a library's own booster, not a wrapper, with rounds after its best."""
        return False

    def copy_using(self, rounds: str) -> Any:
        """A copy of a booster with spare rounds that predicts with its "best" ones, or "all"."""
        raise NotImplementedError

    def check_rounds(self) -> None:
        """Raise a doubt if nothing says which of its rounds it should predict with."""

    def as_logged_by_mlflow(self, flavour: Mapping[str, Any], file: Path) -> Any:
        """The estimator, which came from `file`, as the class that an MLmodel's flavour names.

        A booster's own file does not say which class saved it, and each predicts differently.
        """
        return self.estimator

    def seconds_per_row(self) -> float:
        """A rough cost, worked out from the model's size."""
        return 2e-6


class Boosted(Adapter):
    """For a library whose model is a bare Booster, or a scikit-learn wrapper around one."""

    booster_type: type

    @property
    def _bare(self) -> bool:
        """Whether the estimator is the library's own Booster, with no wrapper."""
        return isinstance(self.estimator, self.booster_type)

    def check_usable(self) -> None:
        if not self._bare and not self.estimator.__sklearn_is_fitted__():
            raise self.unfitted()


def stored_names(estimator: Any) -> list[str] | None:
    """The column names that a scikit-learn estimator or step was fitted with, if it has them."""
    names = getattr(estimator, "feature_names_in_", None)
    return None if names is None else [str(name) for name in names]


def category_codes(rows: pd.DataFrame, levels: Sequence[Sequence[Any] | None]) -> FloatArray:
    """A frame as floats, with each category column's values replaced by their training codes.

    `levels` has each column's labels by code. Without them, a category keeps the frame's own codes.
    A blank or an unknown label becomes NaN.
    """
    numbers = np.empty(rows.shape, order="F")
    for index, known in enumerate(levels):
        cells = rows.iloc[:, index]
        if isinstance(cells.dtype, pd.CategoricalDtype):
            codes = (cells.cat.set_categories(known) if known else cells).cat.codes
            numbers[:, index] = np.where(codes < 0, np.nan, codes)
        else:
            numbers[:, index] = cells.to_numpy(float, na_value=np.nan)
    return numbers
