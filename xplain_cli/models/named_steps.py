"""Column lineage for the steps of category_encoders, feature-engine and skrub.

These work on DataFrames and name their outputs after their inputs. Only steps known to treat each
column by itself are listed.
"""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from xplain_cli.models.structure import ENCODERS, ONE_TO_ONE, is_a, library_of

# The input behind each output, by name and in order. None stands for several, or for one not known.
Origins = dict[str, str | None]

# The parts of feature-engine, and its other steps, that treat each column by itself.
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


def named_outputs(step: Any, inputs: Sequence[str]) -> Origins | None:
    """The input behind each of a step's outputs, or None for a step that is not known here."""
    library = library_of(step)
    if library not in ("category_encoders", "feature_engine", "skrub"):
        return None
    # The library's own class, which the user may have subclassed.
    kind = next(base for base in type(step).__mro__ if base.__module__.startswith(library))
    try:
        if kind.__name__ in _EXCEPTIONS:
            return None
        if library == "skrub":
            return _skrub(step, kind.__name__, inputs)
        if library == "category_encoders":
            return _category_encoder(step, inputs) if kind.__name__.endswith("Encoder") else None
        in_known_package = kind.__module__.split(".")[1] in _FEATURE_ENGINE_PACKAGES
        if in_known_package or kind.__name__ in _FEATURE_ENGINE_STEPS or _wraps_by_column(step):
            return _feature_engine(step, inputs)
    except AttributeError:  # Another version keeps its names elsewhere.
        pass
    return None


def _wraps_by_column(step: Any) -> bool:
    """Whether the step wraps a scikit-learn transformer that treats each column by itself."""
    inner = getattr(step, "transformer_", None)
    by_column = is_a(inner, *ONE_TO_ONE, "SimpleImputer", *ENCODERS, "SelectorMixin")
    return by_column and library_of(inner) == "sklearn"


def _category_encoder(step: Any, inputs: Sequence[str]) -> Origins:
    """The origins of an encoder's outputs. Where a column becomes several, a table names them."""
    mappings = getattr(step, "mapping", None)
    stated = {}
    for entry in mappings if isinstance(mappings, list) else ():
        if isinstance(entry["mapping"], pd.DataFrame):
            stated.update(dict.fromkeys(entry["mapping"], entry["col"]))
    return _by_name(step.get_feature_names_out(), inputs, step.cols, stated)


def _feature_engine(step: Any, inputs: Sequence[str]) -> Origins:
    """The origins of a feature-engine step's outputs. It names a dummy COLUMN_LEVEL."""
    stated = {}
    for column, levels in getattr(step, "encoder_dict_", {}).items():
        if isinstance(levels, list):  # It makes a column for each level.
            stated.update({f"{column}_{level}": column for level in levels})
    changed = getattr(step, "variables_", None) or ()
    return _by_name(step.get_feature_names_out(), inputs, changed, stated)


def _skrub(step: Any, kind: str, inputs: Sequence[str]) -> Origins | None:
    """The origins of a skrub step's outputs, or None if its class, `kind`, is not known here."""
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
) -> Origins:
    """Match outputs to inputs: as the step has `stated`, or else by name.

    An output has its input's name or, if that input is one that the step `changed`, the name and a
    suffix.
    """

    def origin(name: Any) -> str | None:
        if name in stated or str(name) in inputs:
            return str(stated.get(name, name))
        stems = [str(column) for column in changed if str(name).startswith(f"{column}_")]
        return max(stems, key=len, default=None)

    return {str(name): origin(name) for name in outputs}
