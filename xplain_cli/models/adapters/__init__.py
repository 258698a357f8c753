"""One `Adapter` for each model library. To support another, add a module and a line below."""

from importlib import import_module
from typing import Any

from xplain_cli.models.adapters.base import Adapter
from xplain_cli.models.structure import library_of

_MODULES = {
    "sklearn": "scikit_learn",
    "xgboost": "xgboost",
    "lightgbm": "lightgbm",
    "catboost": "catboost",
}
# xplain's own classes.
_OWN = {"OnnxModel": "onnx", "WithOffset": "offset", "Finished": "finished", "Mean": "mean"}


def adapter_for(estimator: Any) -> Adapter:
    module = _MODULES.get(library_of(estimator) or "")
    if type(estimator).__module__.startswith("xplain_cli."):
        module = _OWN.get(type(estimator).__name__)
    if type(estimator).__module__.startswith("statsmodels."):  # Its results forward `predict`.
        module = "statsmodels"
    if type(estimator).__name__.startswith("ExplainableBoosting"):
        module = "interpret"
    if module is None:
        return Adapter(estimator)
    adapter: Adapter = import_module(f"{__name__}.{module}").ADAPTER(estimator)
    return adapter
