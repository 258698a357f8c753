"""One `Predictor` per model library. To support another, add a module and a line below."""

from importlib import import_module
from typing import Any

from xplain_cli.models.adapters.base import Adapter

_MODULES = {
    "sklearn": "scikit_learn",
    "xgboost": "xgboost",
    "lightgbm": "lightgbm",
    "catboost": "catboost",
}


def library_of(estimator: Any) -> str | None:
    """The package whose code does the predicting: None once a subclass overrides any of it."""
    packages = {
        next(c for c in type(estimator).__mro__ if name in vars(c)).__module__.partition(".")[0]
        for name in ("predict", "predict_proba", "decision_function", "transform")
        if any(name in vars(c) for c in type(estimator).__mro__)
    }
    return packages.pop() if len(packages) == 1 else None


def adapter_for(estimator: Any) -> Adapter:
    module = _MODULES.get(library_of(estimator) or "")
    if module is None:
        return Adapter(estimator)
    adapter: Adapter = import_module(f"{__name__}.{module}").ADAPTER(estimator)
    return adapter
