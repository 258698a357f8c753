"""Column lineage for the steps of category_encoders, feature-engine and skrub.

These work on DataFrames and name their outputs after their inputs. Only steps known to treat each
column by itself are listed.
"""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from xplain_cli.models.structure import ENCODERS, ONE_TO_ONE, is_a, library_of

_FEATURE_ENGINE_PACKAGES = (
    "discretisation",
    "encoding",
    "imputation",
    "outliers",
    "preprocessing",
    "scaling",
    "selection",
    "transformation",
)
_FEATURE_ENGINE_STEPS = ("CyclicalFeatures", "DatetimeFeatures", "DatetimeOrdinal")
# These drop rows, draw at random, or hash several columns together.
_EXCEPTIONS = ("DropMissingData", "OutlierTrimmer", "RandomSampleImputer", "HashingEncoder")


def named_outputs(step: Any, inputs: Sequence[str]) -> dict[str, str | None] | None:
    """The input behind each output, in order: None for several. None for a step not known here."""
    library = library_of(step)
    if library not in ("category_encoders", "feature_engine", "skrub"):
        return None
    own = next(c for c in type(step).__mro__ if c.__module__.startswith(library))
    try:
        if own.__name__ in _EXCEPTIONS:
            return None
        if library == "skrub":
            return _skrub(step, own.__name__, inputs)
        if library == "category_encoders":
            return _category_encoder(step, inputs) if own.__name__.endswith("Encoder") else None
        known = own.__module__.split(".")[1] in _FEATURE_ENGINE_PACKAGES
        if known or own.__name__ in _FEATURE_ENGINE_STEPS or _wraps_by_column(step):
            return _feature_engine(step, inputs)
    except AttributeError:  # Another version keeps its names elsewhere.
        pass
    return None


def _wraps_by_column(step: Any) -> bool:
    inner = getattr(step, "transformer_", None)
    by_column = is_a(inner, *ONE_TO_ONE, "SimpleImputer", *ENCODERS, "SelectorMixin")
    return by_column and library_of(inner) == "sklearn"


def _category_encoder(step: Any, inputs: Sequence[str]) -> dict[str, str | None]:
    tables = getattr(step, "mapping", None)
    stated = {
        name: entry["col"]
        for entry in (tables if isinstance(tables, list) else ())
        if isinstance(entry["mapping"], pd.DataFrame)
        for name in entry["mapping"]
    }
    return _by_name(step.get_feature_names_out(), inputs, step.cols, stated)


def _feature_engine(step: Any, inputs: Sequence[str]) -> dict[str, str | None]:
    stated = {
        f"{column}_{level}": column
        for column, levels in getattr(step, "encoder_dict_", {}).items()
        if isinstance(levels, list)  # It makes a column for each level.
        for level in levels
    }
    changed = getattr(step, "variables_", None) or ()
    return _by_name(step.get_feature_names_out(), inputs, changed, stated)


def _skrub(step: Any, kind: str, inputs: Sequence[str]) -> dict[str, str | None] | None:
    if kind == "SquashingScaler":
        return {name: name for name in inputs}
    if kind in ("SelectCols", "DropCols"):
        return _by_name(step.columns_ if kind == "SelectCols" else step.kept_cols_, inputs, (), {})
    if kind == "Cleaner" or hasattr(step, "output_to_input_"):
        return _by_name(step.all_outputs_, inputs, (), getattr(step, "output_to_input_", {}))
    if kind in ("ApplyToCols", "ApplyToFrame") and _wraps_by_column(step):
        return _by_name(step.all_outputs_, inputs, step.used_inputs_, {})
    return None


def _by_name(
    outputs: Sequence[Any], inputs: Sequence[str], changed: Sequence[Any], stated: dict[Any, Any]
) -> dict[str, str | None]:
    """Where the step does not state it, an output has its input's name, perhaps with a suffix."""

    def origin(name: Any) -> str | None:
        if name in stated or str(name) in inputs:
            return str(stated.get(name, name))
        stems = [str(column) for column in changed if str(name).startswith(f"{column}_")]
        return max(stems, key=len, default=None)

    return {str(name): origin(name) for name in outputs}
