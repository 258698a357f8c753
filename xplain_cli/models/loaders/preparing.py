"""Join a model to the transformers and the feature names that were saved apart from it."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from xplain_cli.errors import XplainError
from xplain_cli.feedback import notice
from xplain_cli.models.adapters.base import stored_names
from xplain_cli.models.lineage import model_inputs
from xplain_cli.models.rebuilding import Codes, Part, Rebuild, in_front
from xplain_cli.models.structure import is_a
from xplain_cli.text import count, names, option, quote

_WHOLE_LIST = r"(feature|column|input)(s|_names|_columns|_cols)"


def listed_names(entries: Mapping[str, Any], width: int | None) -> list[str] | None:
    """The list of `width` feature names among the entries of a model's dict, if there is one."""
    # Without a width, nothing shows that a list is whole, so its key must say so.
    pattern = r".*(feat|col|input|predictor|var).*|\d+" if width else _WHOLE_LIST
    lists = {
        key: tuple(map(str, value))
        for key, value in entries.items()
        if re.fullmatch(pattern, key, re.I)
        and not re.search("class|label|target|import", key, re.I)
        if isinstance(value, list | tuple | pd.Index | np.ndarray)
        and getattr(value, "ndim", 1) == 1
        if all(isinstance(name, str) for name in value)
        if 0 < len(set(value)) == len(value) == (width or len(value))
    }
    if len(found := set(lists.values())) > 1:
        raise XplainError(
            f"The model stored no column names, and {names(lists)} could each be them",
            "keep only the right list in its dict",
        )
    return list(found.pop()) if found else None


def prepared(
    model: Any, transformer: Any, label: str, entries: Mapping[str, Any], declared: list[str]
) -> Any:
    """The model behind a transformer, which may have been fitted on only some of its columns.

    `transformer` may also be a dict with one for each column. `label` names it in messages.
    A model that stored no names may have them `declared`, or among the `entries` of its dict.
    """
    flag = option("prepare", label)
    own, width = model_inputs(model)
    if isinstance(transformer, Mapping) and transformer:
        parts = [_for_column(str(name), each, flag) for name, each in transformer.items()]
    elif is_a(transformer, "LabelEncoder"):
        parts = [_for_column(label, transformer, flag)]
    else:
        _check(transformer, flag)
        inputs, outputs = stored_names(transformer), _outputs(transformer)
        if own is None and (outputs is None or width in (None, len(outputs))):
            return in_front(transformer, model)
        if inputs and outputs and (own is None or set(outputs) & set(own)):
            parts = [Part(transformer, inputs, outputs)]
        elif outputs is not None and len(outputs) != width:
            raise _mismatch(flag, f"gives {count(len(outputs), 'column')}", width)
        else:  # Its outputs were given the model's names, in order.
            assert own is not None
            inputs = inputs or (own if _keeps_columns(transformer, outputs) else None)
            if inputs is None:
                return in_front(transformer, model)
            parts = [Part(transformer, inputs, own)]
    wanted = own or declared or listed_names(entries, width)
    if wanted is None:
        raise _mismatch(flag, "is for some columns, and nothing names the others", width)
    # A dict of encoders often has one for the target too.
    used = [part for part in parts if set(part.outputs) & set(wanted)]
    if not used:
        made = names(name for part in parts for name in part.outputs)
        raise XplainError(
            f"{flag} gives {made}, and the model takes {names(wanted)}",
            "give a transformer of its features; a LabelEncoder's key must be its column's name",
        )
    if unused := [part.inputs[0] for part in parts if part not in used]:
        notice(f"{flag} also holds {names(unused)}, which the model has no column for.")
    return in_front(Rebuild(used, wanted, as_array=own is None), model)


def _for_column(name: str, transformer: Any, flag: str) -> Part:
    _check(transformer, f"{quote(name)} in {flag}")
    if is_a(transformer, "LabelEncoder"):
        return Part(Codes(tuple(transformer.classes_.tolist())), [name], [name])
    return Part(transformer, [name], _outputs(transformer, [name]) or [name])


def _check(transformer: Any, what: str) -> None:
    kind = type(transformer).__name__
    if not hasattr(transformer, "transform") or isinstance(transformer, pd.DataFrame | pd.Series):
        raise XplainError(f"{what} is a {kind}, not a transformer", "give a scaler or an encoder")
    if is_a(transformer, "BaseEstimator") and not is_a(transformer, "FunctionTransformer"):
        from sklearn.exceptions import NotFittedError
        from sklearn.utils.validation import check_is_fitted

        try:
            if type(transformer).__module__.startswith("sklearn.") and kind != "Pipeline":
                check_is_fitted(transformer)
        except NotFittedError:
            hint = "call fit() before saving it"
            raise XplainError(f"The {kind} of {what} has not been fitted", hint) from None


def _outputs(transformer: Any, inputs: list[str] | None = None) -> list[str] | None:
    with suppress(AttributeError, ValueError, TypeError):
        return list(map(str, transformer.get_feature_names_out(inputs)))
    return None


def _keeps_columns(transformer: Any, outputs: list[str] | None) -> bool:
    """For one that stored no names. scikit-learn then calls its inputs x0, x1 and so on."""
    width = getattr(transformer, "n_features_in_", 0)
    return outputs == [f"x{index}" for index in range(width)]


def _mismatch(flag: str, problem: str, width: int | None) -> XplainError:
    takes = f", but the model takes {count(width, 'column')}" if width else ""
    return XplainError(
        f"{flag} {problem}{takes}",
        "give every step in order, with the feature names in the model's dict, or save a Pipeline",
    )
