"""scikit-learn's estimators."""

import copy
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from xplain_cli.arrays import Array
from xplain_cli.errors import XplainError
from xplain_cli.models.adapters import adapter_for, scikit_learn_trees
from xplain_cli.models.adapters.base import RAW, SECONDS_PER_NODE, VALUE, Adapter
from xplain_cli.models.adapters.scikit_learn_svm import QuickMachines, has_machines
from xplain_cli.models.column import NUMBER, Column, Kind
from xplain_cli.models.structure import is_a, members
from xplain_cli.models.trees import TreeEnsemble

_LINEAR = (
    "LinearModel",
    "LinearClassifierMixin",
    "BaseSGDRegressor",
    "_GeneralizedLinearRegressor",
    "_PLS",
)


class ScikitLearn(Adapter):
    def check_usable(self) -> None:
        model = self.estimator
        if is_a(model, "ClusterMixin", "DensityMixin"):
            raise XplainError(
                f"{type(model).__name__} numbers its clusters, and those numbers are no score",
                "explain a classifier or a regressor",
            )
        try:
            check_is_fitted(model)
        except NotFittedError:
            raise self.unfitted() from None
        self.classes  # noqa: B018 - raises for several targets

    def _has_hidden_link(self) -> bool:
        """Whether there is a link function, but no public method that stops short of it."""
        model = self.estimator
        if is_a(model, "BaseMultilayerPerceptron"):
            return bool(model.out_activation_ != "identity")
        if is_a(model, "HistGradientBoostingRegressor"):
            return not is_a(model._loss.link, "IdentityLink")
        if is_a(model, "_GeneralizedLinearRegressor"):
            return not is_a(model._base_loss.link, "IdentityLink")
        return False

    def scale(self, raw: bool) -> str:
        return RAW if raw and self._has_hidden_link() else super().scale(raw)

    def scores(self, rows: Any, scale: str) -> Any:
        model = self.estimator
        if scale == RAW and getattr(model, "decision_function_shape", None) == "ovo":
            model = copy.copy(model)  # one score per class, not one per pair of classes
            model.decision_function_shape = "ovr"
            return model.decision_function(rows)
        if scale != RAW or not self._has_hidden_link():
            return super().scores(rows, scale)
        if is_a(model, "BaseMultilayerPerceptron"):
            model = copy.copy(model)
            model.out_activation_ = "identity"
            return model._forward_pass_fast(rows)
        if is_a(model, "HistGradientBoostingRegressor"):
            return model._raw_predict(rows)
        return model._linear_predictor(rows)

    def columns(self) -> list[Column] | None:
        width = self.width()
        if width is None or is_a(self.estimator, "DummyClassifier", "DummyRegressor"):
            return None
        columns = [NUMBER] * width
        for index, levels in scikit_learn_trees.category_levels(self.estimator).items():
            numeric = levels.dtype.kind in "fiu"
            columns[index] = Column(Kind.LEVELS, tuple(levels.tolist()), numeric, filled=True)
        return columns

    def absent_value(self) -> float | None:
        inner = {adapter_for(member).absent_value() for member in members(self.estimator)}
        return 0.0 if inner <= {0.0} else None

    def _is_linear(self) -> bool:
        model = self.estimator
        if is_a(model, "BaseLibSVM"):
            return model.kernel == "linear" and len(self.classes or ()) <= 2
        return is_a(model, *_LINEAR)

    def has_link(self) -> bool:
        model = self.estimator
        additive = self._is_linear() or is_a(model, *scikit_learn_trees.BOOSTED)
        return additive and (is_classifier(model) or self._has_hidden_link())

    def trees(self, scale: str) -> TreeEnsemble | None:
        if is_a(self.estimator, *scikit_learn_trees.BOOSTED):
            self._need_raw(scale)
        return scikit_learn_trees.read(self.estimator)

    def coefficients(self, scale: str) -> Array | None:
        if not self._is_linear():
            return None
        if scale != VALUE or self._has_hidden_link():
            self._need_raw(scale)
        weights = self.estimator.coef_
        dense = weights.toarray() if hasattr(weights, "toarray") else weights
        return np.atleast_2d(np.asarray(dense)).T

    def quicker(self) -> Adapter | None:
        return QuickMachines(self) if has_machines(self.estimator) else None

    def seconds_per_row(self) -> float:
        model, width = self.estimator, self.width() or 1
        if inner := members(model):
            return sum(adapter_for(member).seconds_per_row() for member in inner)
        if is_a(model, "Pipeline"):
            return 2e-6 + adapter_for(model.steps[-1][1]).seconds_per_row()
        if nodes := scikit_learn_trees.nodes_passed(model):
            return nodes * SECONDS_PER_NODE
        if is_a(model, "BaseMultilayerPerceptron"):
            return float(2e-7 + 1e-10 * sum(layer.size for layer in model.coefs_))
        if is_a(model, "BaseLibSVM") and callable(model.kernel):
            return float(8e-7 + len(model.support_) * (1e-8 + 5e-11 * width))
        # Kernel methods and neighbours compare each row with the rows that they keep.
        for name in ("support_vectors_", "_fit_X", "X_fit_", "X_train_", "X_"):
            if hasattr(getattr(model, name, None), "shape"):
                each = 1e-8 + 5e-10 * width if name == "support_vectors_" else 3e-9 + 1e-10 * width
                return float(getattr(model, name).shape[0] * each)
        return 1e-7 + 5e-9 * width


ADAPTER = ScikitLearn
