"""The objects that a model is made of, whichever library it comes from."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from xplain_cli.models.libraries import BY_MODULE
from xplain_cli.models.structure import OwnWrapper, is_a, library_of

_MOST_ITEMS = 2000  # read of one list or dict, which may be as large as a vocabulary


def parts(estimator: Any) -> Iterator[Any]:
    """The estimator, and the estimators and transformers that it holds, at any depth."""
    pending = [estimator]
    seen = set()
    while pending:
        thing = pending.pop()
        if id(thing) in seen or isinstance(thing, type):
            continue
        seen.add(id(thing))
        if isinstance(thing, Mapping | list | tuple):
            items = thing.values() if isinstance(thing, Mapping) else thing
            pending += list(items)[:_MOST_ITEMS]
        elif isinstance(thing, OwnWrapper):
            pending += thing.members
        elif thing is estimator or _is_estimator(thing):
            yield thing
            if not is_a(thing, "BaseForest"):  # It holds many trees, and nothing else.
                pending += getattr(thing, "__dict__", {}).values()


def _is_estimator(thing: Any) -> bool:
    """Whether it predicts or transforms. A pandas table has a `transform` too, and is none."""
    kind = type(thing)
    acts = any(hasattr(kind, name) for name in ("predict", "predict_proba", "transform"))
    return acts and not kind.__module__.startswith("pandas")


def runs_unknown_code(estimator: Any) -> bool:
    """Whether any part is not from a library that is known to score each row by itself."""
    return not all(map(_is_row_by_row, parts(estimator)))


def _is_row_by_row(part: Any) -> bool:
    if is_a(part, "FunctionTransformer"):
        # scikit-learn wraps its own helpers in one too.
        is_helper = str(getattr(part.func, "__module__", "")).startswith("sklearn.utils")
        return part.func is None or isinstance(part.func, np.ufunc) or is_helper
    library = BY_MODULE.get(library_of(part) or "")
    return library is not None and library.scores_row_by_row
