"""The adapter for scikit-learn's estimators.

It reads linear models itself, from `coef_` and `intercept_`. The `scikit_learn_*` modules beside it
read trees, networks and kernel methods, densities, and estimators that wrap others. Classes are
recognised by name, with `is_a`.
"""

import copy
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import sklearn
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from xplain_cli.core.errors import XplainError
from xplain_cli.models import links
from xplain_cli.models.adapters import (
    adapter_for,
    scikit_learn_densities,
    scikit_learn_heads,
    scikit_learn_trees,
    scikit_learn_wrappers,
)
from xplain_cli.models.adapters.base import PROBABILITY, RAW, SECONDS_PER_NODE, VALUE, Adapter
from xplain_cli.models.adapters.scikit_learn_blanks import read_blank_history
from xplain_cli.models.adapters.scikit_learn_densities import K_MEANS
from xplain_cli.models.blanks import BlankHistory, first_trees
from xplain_cli.models.column import NUMBER, Column, Kind
from xplain_cli.models.components import Decomposition
from xplain_cli.models.structure import is_a, members, unroll
from xplain_cli.models.sums import LinearTerms
from xplain_cli.models.trees import UnsupportedModel

# The classes and base classes whose raw score is linear in the inputs.
_LINEAR = (
    "LinearModel",
    "LinearClassifierMixin",
    "BaseSGDRegressor",
    "PoissonRegressor",
    "GammaRegressor",
    "TweedieRegressor",
    "PLSRegression",
    "PLSCanonical",
    "CCA",
)
_SCORED_CLUSTERS = (*K_MEANS, "BaseMixture")  # They give each cluster a score.


class ScikitLearn(Adapter):
    cuts_midway = True

    def check_usable(self) -> None:
        model = self.estimator
        if is_a(model, "ClusterMixin", "DensityMixin") and not is_a(model, *_SCORED_CLUSTERS):
            raise XplainError(
                f"{type(model).__name__} numbers its clusters, and those numbers are no score",
                "explain one that gives distances or probabilities, such as KMeans",
            )
        try:
            check_is_fitted(model)
        except NotFittedError:
            raise self.unfitted() from None
        self.classes  # noqa: B018 - raises for several targets

    def notices(self) -> list[str]:
        if not is_a(self.estimator, *K_MEANS):
            return super().notices()
        return ["A cluster's score is minus the distance to its centre, so higher means nearer."]

    @cached_property
    def classes(self) -> list[Any] | None:
        """The class labels. Clusters are numbered, and so are several yes-or-no targets."""
        model = self.estimator
        if is_a(model, *_SCORED_CLUSTERS):
            centres = model.means_ if hasattr(model, "means_") else model.cluster_centers_
            return list(range(len(centres)))
        return list(range(len(model.classes_))) if self._lists_labels else super().classes

    @cached_property
    def _lists_labels(self) -> bool:
        """Whether `classes_` has two classes for each of several labels, as a forest's may."""
        classes = getattr(self.estimator, "classes_", None)
        return isinstance(classes, list) and {np.shape(labels) for labels in classes} == {(2,)}

    @property
    def multilabel(self) -> bool:
        model = self.estimator
        if self._lists_labels:
            return True
        if is_a(model, "MLPClassifier"):
            return bool(model.out_activation_ == "logistic" and model.n_outputs_ > 1)
        if is_a(model, "RidgeClassifier", "RidgeClassifierCV"):
            # Two classes of one target would share a single intercept.
            return len(self.classes or ()) == 2 and np.size(model.intercept_) == 2
        return is_a(model, "OneVsRestClassifier") and model.multilabel_

    def decision_threshold(self) -> float | None:
        """A fixed or tuned threshold classifier's cut-off, restated for the second class.

        It is a probability if the classifier has those, and else a decision score. A cut-off on
        the decision function gives NaN, unless the probability is the sigmoid of that function.
        """
        model = self.estimator
        threshold = getattr(model, "best_threshold_", getattr(model, "threshold", "auto"))
        is_chosen = is_a(model, "BaseThresholdClassifier") and threshold != "auto"
        if not is_chosen:
            return None
        inner = _final_estimator(members(model)[0])
        scorer = getattr(model, "_curve_scorer", None)  # A tuned one keeps its label there.
        positive = scorer._get_pos_label() if scorer else getattr(model, "pos_label", None)
        is_for_first_class = positive is not None and positive == model.classes_[0]
        if model.response_method != "decision_function" and hasattr(inner, "predict_proba"):
            return 1 - float(threshold) if is_for_first_class else float(threshold)
        score = -float(threshold) if is_for_first_class else float(threshold)
        if not hasattr(inner, "predict_proba"):
            return score
        is_logistic = getattr(inner, "loss", "log_loss") == "log_loss" and not is_a(inner, "SVC")
        return float(links.sigmoid(np.array([score]))[0]) if is_logistic else np.nan

    def _has_log_link(self) -> bool:
        model = self.estimator
        if is_a(model, "TweedieRegressor"):
            return bool(model.link == "log" or (model.link == "auto" and model.power > 0))
        if is_a(model, "HistGradientBoostingRegressor", "MLPRegressor"):
            return getattr(model, "loss", None) in ("poisson", "gamma")
        return is_a(model, "PoissonRegressor", "GammaRegressor")

    def scale(self, raw: bool) -> str:
        model = self.estimator
        if is_a(model, *K_MEANS):
            return RAW
        # These have a link, but no method that stops short of it.
        hides_raw_score = self._has_log_link() or is_a(model, "MLPClassifier", "_BaseNB")
        raw = raw or (self._lists_labels and not hasattr(model, "predict_proba"))
        if raw and (hides_raw_score or scikit_learn_wrappers.has_raw_members(model)):
            return RAW
        return super().scale(raw)

    def scores(self, rows: Any, scale: str) -> Any:
        if scale == RAW:
            return self._raw_scores(rows)
        if self._lists_labels:
            return self._second_class_scores(rows)
        return super().scores(rows, scale)

    def _second_class_scores(self, rows: Any) -> Any:
        """(rows, targets) the probability of each yes-or-no target, or else its prediction."""
        model = self.estimator
        if not hasattr(model, "predict_proba"):
            return model.predict(rows) == [classes[1] for classes in model.classes_]
        shares = model.predict_proba(rows)  # A chain's has only the second classes already.
        return np.transpose(shares)[1] if isinstance(shares, list) else shares

    def _raw_scores(self, rows: Any) -> Any:
        """The scores before the link, even for a model that has no method to give them."""
        model = self.estimator
        if is_a(model, *K_MEANS):
            return -model.transform(rows)
        if is_a(model, "_BaseNB"):
            return scikit_learn_densities.raw_scores(model, rows)
        if self._has_log_link():
            return np.log(model.predict(rows))
        if is_a(model, "MLPClassifier"):
            model = copy.copy(model)
            model.out_activation_ = "identity"
            return model.predict_proba(rows)[:, -model.n_outputs_ :]
        if not hasattr(model, "decision_function"):
            return scikit_learn_wrappers.raw_scores(model, rows)
        if getattr(model, "decision_function_shape", None) == "ovo":
            model = copy.copy(model)  # one score per class, not one per pair of classes
            model.decision_function_shape = "ovr"
        return model.decision_function(rows)

    def link_after_offset(self) -> links.Link | None:
        if self._has_log_link():
            return np.exp
        link = super().link_after_offset()
        # An ensemble joins its members after their links, where an offset would come too late.
        if any(adapter.link_after_offset() for adapter in self._member_adapters()):
            raise self.takes_no_offset()
        return link

    def _member_adapters(self) -> Iterator[Adapter]:
        """For each member of an ensemble or wrapper, the adapter of its final estimator."""
        return (adapter_for(_final_estimator(member)) for member in members(self.estimator))

    def columns(self) -> list[Column] | None:
        """Numbers, except in the columns that a tree model itself treats as categories."""
        width = self.width()
        if width is None or is_a(self.estimator, "DummyClassifier", "DummyRegressor"):
            return None
        columns = [NUMBER] * width
        try:
            categories = scikit_learn_trees.category_levels(self.estimator)
        except AttributeError:  # Their levels are then inferred from the table.
            return None
        for index, levels in categories.items():
            numeric = levels.dtype.kind in "fiu"
            columns[index] = Column(Kind.LEVELS, tuple(levels.tolist()), numeric, filled=True)
        return columns

    def absent_value(self) -> float | None:
        """Zero, unless a member may read a sparse matrix in another way, as XGBoost does."""
        values = [adapter.absent_value() for adapter in self._member_adapters()]
        return 0.0 if all(value == 0 for value in values) else None

    def blank_history(self) -> BlankHistory | None:
        ensemble = first_trees(self.decompose(self.scale(True)))
        return None if ensemble is None else read_blank_history(ensemble)

    def _is_linear(self) -> bool:
        model = self.estimator
        if is_a(model, "BaseLibSVM"):
            return model.kernel == "linear" and len(self.classes or ()) <= 2
        return is_a(model, *_LINEAR)

    def has_link(self) -> bool:
        if self.scale(False) != RAW and self.scale(True) == RAW:
            with suppress(UnsupportedModel):
                raw = self.decompose(RAW)
                return raw is not None and raw.is_plain
        return False

    def decompose(self, scale: str) -> Decomposition | None:
        """The model's form, from the first of the readers that knows its kind."""
        model = self.estimator
        if is_a(model, "AdaBoostClassifier"):
            return _ada_boost(model, scale)
        if members(model):
            return scikit_learn_wrappers.decompose(model, scale)
        if is_a(model, "BaseLibSVM") and scale == PROBABILITY:
            return scikit_learn_heads.decompose(model, scale)
        body = self._terms() if self._is_linear() else scikit_learn_trees.read(model)
        if body is None:
            with_head = scikit_learn_heads.decompose(model, scale)
            return with_head or scikit_learn_densities.decompose(model, scale)
        sums = Decomposition.of(body)
        if scale == PROBABILITY and hasattr(model, "decision_function"):
            return _probabilities(model, sums)
        return sums.then(np.exp if scale == VALUE and self._has_log_link() else None)

    def _terms(self) -> LinearTerms:
        """A linear model's terms. Its `coef_` is (inputs,) or (outputs, inputs), maybe sparse."""
        model = self.estimator
        if is_a(model, "PLSRegression", "PLSCanonical", "CCA"):
            # Its coefficients are for centred rows, and their form varies with the version.
            # So they are measured, on a row of zeros and a row with a 1 for each input.
            width = model.n_features_in_
            corners = pd.DataFrame(np.eye(width + 1, width, -1), columns=self.names())
            scores = model.predict(corners).reshape(width + 1, -1)
            return LinearTerms(scores[1:] - scores[0], scores[0])
        dense = model.coef_.toarray() if hasattr(model.coef_, "toarray") else model.coef_
        weights = np.atleast_2d(np.asarray(dense)).T
        return LinearTerms(weights, np.zeros(weights.shape[1]) + np.ravel(model.intercept_))

    def seconds_per_row(self) -> float:
        """A rough cost, from the model's members, nodes, weights or stored rows."""
        model = self.estimator
        width = self.width() or 1
        inner = members(model)
        if inner:
            return sum(adapter_for(member).seconds_per_row() for member in inner)
        if is_a(model, "Pipeline"):
            _, final = model.steps[-1]
            return 2e-6 + adapter_for(final).seconds_per_row()
        nodes = scikit_learn_trees.nodes_passed(model)
        if nodes:
            return nodes * SECONDS_PER_NODE
        if is_a(model, "BaseMultilayerPerceptron"):
            return float(2e-7 + 1e-10 * sum(layer.size for layer in model.coefs_))
        if is_a(model, "GaussianProcessClassifier"):
            return adapter_for(model.base_estimator_).seconds_per_row()
        if is_a(model, "_BinaryGaussianProcessClassifierLaplace"):
            # A row is compared with each kept one, and then a triangular system is solved. It took
            # 6e-5 s with 1,000 kept rows of 61 columns.
            kept = len(model.X_train_)
            return float(kept * _seconds_to_compare(model.X_train_.shape[1]) + 5e-11 * kept**2)
        if is_a(model, "KNeighborsMixin", "RadiusNeighborsMixin"):
            return float(model.n_samples_fit_ * _seconds_to_compare(width))
        # Kernel methods compare each row with the rows that they keep.
        if hasattr(getattr(model, "support_vectors_", None), "shape"):
            return float(model.support_vectors_.shape[0] * (1e-8 + 5e-10 * width))
        for name in ("X_fit_", "X_train_", "X_"):
            if hasattr(getattr(model, name, None), "shape"):
                return float(getattr(model, name).shape[0] * _seconds_to_compare(width))
        return 1e-7 + 5e-9 * width


def _seconds_to_compare(width: int) -> float:
    """The rough time for the distance between two rows of this width."""
    return 3e-9 + 1e-10 * width


def _final_estimator(model: Any) -> Any:
    _, final = unroll(model)
    return final


def _probabilities(model: Any, scores: Decomposition) -> Decomposition | None:
    """The form of a linear or boosted classifier's `predict_proba`, from its raw `scores`."""
    loss = getattr(model, "loss", None)
    is_binary = scores.outputs == 1
    if loss == "modified_huber":
        shares = scores.affine(0.5, 0.5).then(links.clip(0, 1))
        return shares.then(None if is_binary else links.normalise)
    if is_binary:
        is_doubled = loss == "exponential" or getattr(model, "multi_class", None) == "multinomial"
        return scores.affine(2.0 if is_doubled else 1.0).then(links.sigmoid)
    if _is_one_vs_rest(model):  # Each class's sigmoid is divided by their sum.
        return scores.then(links.log_sigmoid).then(links.softmax)
    return scores.then(links.softmax)


def _ada_boost(model: Any, scale: str) -> Decomposition | None:
    """The form of an AdaBoost classifier, or None unless its members are decision trees."""
    if not is_a(model.estimators_[0], "DecisionTreeClassifier") or model.n_classes_ < 2:
        return None
    scores = Decomposition.of(scikit_learn_trees.weighted_votes(model))
    if model.n_classes_ == 2:
        return scores.affine([[-1], [1]]).then(None if scale == RAW else links.sigmoid)
    return scores if scale == RAW else scores.affine(1 / (model.n_classes_ - 1)).then(links.softmax)


def _is_one_vs_rest(model: Any) -> bool:
    """Whether a classifier of several classes was fitted as a binary one for each."""
    if not is_a(model, "LogisticRegression"):
        return is_a(model, "SGDClassifier")
    chosen = getattr(model, "multi_class", "auto")
    binary_solvers = ["liblinear"]
    if sklearn.__version__.startswith("1.5."):
        binary_solvers.append("newton-cholesky")
    return chosen in ("ovr", "warn") or (chosen != "multinomial" and model.solver in binary_solvers)
