"""One `Adapter` for each model library. The registry in `models/libraries.py` names them."""

import re
from typing import Any

from xplain_cli.models.adapters.base import Adapter
from xplain_cli.models.libraries import BY_MODULE, LIBRARIES, resolve
from xplain_cli.models.structure import library_of

# The adapters of xplain's own wrappers around a model.
_OF_WRAPPERS = {
    "xplain_cli.models.offsets.WithOffset": "adapters.offset:Offset",
    "xplain_cli.models.chain.finishing.Finished": "adapters.finished:FinishedModel",
    "xplain_cli.models.chain.finishing.Mean": "adapters.mean:MeanOfModels",
}


def adapter_for(estimator: Any) -> Adapter:
    """The adapter of the estimator's library, or the plain one if xplain knows none."""
    reference = _name_of_adapter(estimator)
    adapter_class: type[Adapter] = Adapter if reference is None else resolve(reference)
    return adapter_class(estimator)


def _name_of_adapter(estimator: Any) -> str | None:
    """The adapter's "module:name", or None for an estimator that no adapter knows."""
    class_name = f"{type(estimator).__module__}.{type(estimator).__name__}"
    if class_name in _OF_WRAPPERS:
        return _OF_WRAPPERS[class_name]
    for library in LIBRARIES:
        if library.adapted_classes and re.match(library.adapted_classes, class_name):
            return library.adapter
    owner = BY_MODULE.get(library_of(estimator) or "")
    if owner is None or owner.adapted_classes:
        return None
    return owner.adapter
