"""The registry of the libraries that a model may come from, with one entry for each.

Every list of libraries elsewhere is derived from `LIBRARIES`. An entry holds the facts that are
needed before the library is imported. What it takes the library to know belongs in its adapter.

`--help` and the choice of an environment read this module, so it imports no model library, NumPy or
pandas. That is why it gives adapters and loaders by name, as `module:name` under this package.
"""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from xplain_cli.models import saved_versions
from xplain_cli.models.saved_versions import SavedVersion


@dataclass(frozen=True, kw_only=True)
class FileFormat:
    """A kind of file that a library writes itself. It is known by its `start` or its `member`."""

    name: str  # as messages give it
    start: bytes | None = None  # a pattern for its first bytes
    member: str | None = None  # for a zip archive, the name of a file in it
    suffixes: tuple[str, ...] = ()  # those that mark it as worth opening, in a folder
    # A function from a path to the model. None for a file that holds any objects, as a pickle does.
    loader: str | None
    also_needs: tuple[str, ...] = ()  # the packages that reading it takes, besides the library's


@dataclass(frozen=True)
class Incompatibility:
    """Releases of a package `before` this one need other packages to stay below their `caps`."""

    before: str
    caps: Mapping[str, str]


@dataclass(frozen=True)
class CpuBuild:
    """A far smaller distribution of the same module, for every system but macOS."""

    package: str
    since: str  # the first release that has one


@dataclass(frozen=True, kw_only=True)
class Library:
    """What xplain knows of one library without importing it."""

    title: str  # as messages give it
    module: str  # as Python imports it
    package: str  # as pip installs it, in lower case and with hyphens

    # Reading its files.
    sign_in_pickle: bytes | None = None  # a pattern that a pickle of one of its objects holds
    formats: tuple[FileFormat, ...] = ()
    mlflow_flavour: str | None = None

    # Choosing its version.
    # This is given a file's content, and whether the file is a pickle.
    read_version: Callable[[bytes, bool], SavedVersion] | None = None
    misreads_later_files: bool = False  # It loads them with no error, and then predicts wrongly.
    incompatibilities: tuple[Incompatibility, ...] = ()  # those that its old wheels do not state
    cpu_build: CpuBuild | None = None
    # Whether its version is recorded with a result, and must be the same on a cluster's workers.
    affects_predictions: bool = True

    # Using its objects.
    adapter: str | None = None  # a subclass of `Adapter`
    # A pattern for the start of `module.Class`, for the classes that get the adapter. Without one,
    # an object gets it if all its predicting methods are the library's.
    adapted_classes: str | None = None
    scores_row_by_row: bool = False  # No row's result depends on the other rows of a call.
    has_scikit_learn_steps: bool = False  # Its pipelines and steps act as scikit-learn's do.


LIBRARIES = (
    Library(
        title="scikit-learn",
        module="sklearn",
        package="scikit-learn",
        mlflow_flavour="sklearn",
        adapter="adapters.scikit_learn:ScikitLearn",
        scores_row_by_row=True,
        has_scikit_learn_steps=True,
    ),
    Library(
        title="skops",
        module="skops",
        package="skops",
        formats=(
            FileFormat(name="skops", member="schema.json", suffixes=(".skops",), loader=None),
        ),
        affects_predictions=False,
    ),
    Library(
        title="XGBoost",
        module="xgboost",
        package="xgboost",
        sign_in_pickle=rb"xgboost\.(core|sklearn)",
        formats=(
            FileFormat(
                name="XGBoost",
                start=rb'\{\s*"learner"|\{(L\0{7}|[iU])\x07learner|binf',
                suffixes=(".json", ".ubj", ".bst"),
                loader="loaders.native:load_xgboost",
            ),
        ),
        mlflow_flavour="xgboost",
        read_version=saved_versions.of_xgboost,
        misreads_later_files=True,  # It may lose the intercept.
        incompatibilities=(
            Incompatibility("1.7", {"scikit-learn": "1.4", "pandas": "2"}),
            Incompatibility("2.1", {"numpy": "2"}),
            Incompatibility("2.1.4", {"scikit-learn": "1.6"}),
            Incompatibility("3.1", {"pandas": "3"}),
        ),
        cpu_build=CpuBuild("xgboost-cpu", since="2.1.1"),
        adapter="adapters.xgboost:XGBoost",
        scores_row_by_row=True,
    ),
    Library(
        title="LightGBM",
        module="lightgbm",
        package="lightgbm",
        sign_in_pickle=rb"lightgbm\.(basic|sklearn|engine)",
        formats=(
            FileFormat(
                name="LightGBM",
                start=rb"(\xef\xbb\xbf)?tree\r?\nversion=",
                suffixes=(".txt", ".lgb"),
                loader="loaders.native:load_lightgbm",
            ),
            FileFormat(
                name="LightGBM folds",
                start=rb'\{\s*("best_iteration":\s*-?\d+,\s*)?"boosters":\s*\[\s*"tree',
                suffixes=(".json",),
                loader="loaders.native:load_lightgbm_folds",
            ),
        ),
        mlflow_flavour="lightgbm",
        read_version=saved_versions.of_lightgbm,
        incompatibilities=(
            Incompatibility("4", {"scikit-learn": "1.6", "numpy": "2", "pandas": "2.2"}),
        ),
        adapter="adapters.lightgbm:LightGBM",
        scores_row_by_row=True,
    ),
    Library(
        title="CatBoost",
        module="catboost",
        package="catboost",
        sign_in_pickle=rb"catboost\.core",
        formats=(
            FileFormat(
                name="CatBoost",
                start=rb"CBM1",
                suffixes=(".cbm",),
                loader="loaders.native:load_catboost",
            ),
            FileFormat(
                name="CatBoost JSON",
                start=rb'\{\s*"(ctr_data|features_info|model_info)"',
                suffixes=(".json",),
                loader="loaders.native:load_catboost_json",
            ),
        ),
        mlflow_flavour="catboost",
        incompatibilities=(Incompatibility("1.2.8", {"numpy": "2"}),),
        adapter="adapters.catboost:CatBoost",
        scores_row_by_row=True,
    ),
    Library(
        title="statsmodels",
        module="statsmodels",
        package="statsmodels",
        sign_in_pickle=rb"statsmodels\.\w+\.\w",
        mlflow_flavour="statsmodels",
        incompatibilities=(Incompatibility("0.14.2", {"numpy": "2", "scipy": "1.13"}),),
        adapter="adapters.statsmodels:Statsmodels",
        adapted_classes=r"statsmodels\.",  # Its results have no `predict`, but forward the call.
    ),
    Library(
        title="ONNX",
        module="onnxruntime",
        package="onnxruntime",
        formats=(
            FileFormat(
                name="ONNX",
                start=rb"\x08[\x01-\x20][\x12\x1a\x22\x28\x32\x3a\x42]",
                suffixes=(".onnx",),
                loader="loaders.onnx:load_onnx",
                also_needs=("onnx",),
            ),
        ),
        mlflow_flavour="onnx",
        adapter="adapters.onnx:Onnx",
        adapted_classes=r"xplain_cli\.models\.loaders\.onnx\.OnnxModel",
    ),
    Library(
        title="imbalanced-learn",
        module="imblearn",
        package="imbalanced-learn",
        sign_in_pickle=rb"imblearn\.(pipeline|\w+\._)",
        scores_row_by_row=True,
        has_scikit_learn_steps=True,
    ),
    Library(
        title="category_encoders",
        module="category_encoders",
        package="category-encoders",
        sign_in_pickle=rb"category_encoders\.\w",
    ),
    Library(
        title="feature-engine",
        module="feature_engine",
        package="feature-engine",
        sign_in_pickle=rb"feature_engine\.\w",
    ),
    Library(title="skrub", module="skrub", package="skrub", sign_in_pickle=rb"skrub\._"),
    Library(
        title="InterpretML",
        module="interpret",
        package="interpret-core",
        sign_in_pickle=rb"interpret\.glassbox",
        adapter="adapters.interpret:ExplainableBoosting",
        adapted_classes=r".*\.ExplainableBoosting",
    ),
    # These three hold a model's code or data. Often they are loaded for another reason.
    Library(
        title="dill",
        module="dill",
        package="dill",
        sign_in_pickle=rb"dill\._dill",
        affects_predictions=False,
    ),
    Library(
        title="Polars",
        module="polars",
        package="polars",
        sign_in_pickle=rb"polars\.(expr|dataframe|series|datatypes|functions)|\x06polars\x94\x85",
        affects_predictions=False,
    ),
    Library(
        title="pyarrow",
        module="pyarrow",
        package="pyarrow",
        sign_in_pickle=rb"pyarrow\.lib",
        affects_predictions=False,
    ),
)

BY_MODULE = {library.module: library for library in LIBRARIES}
BY_PACKAGE = {library.package: library for library in LIBRARIES}
FORMATS = {form.name: form for library in LIBRARIES for form in library.formats}
MLFLOW_FLAVOURS = tuple(library.mlflow_flavour for library in LIBRARIES if library.mlflow_flavour)
# The only packages that a pickle or a script can make xplain install.
PICKLED_PACKAGES = tuple(library.package for library in LIBRARIES if library.sign_in_pickle)
# The modules whose pipelines and steps xplain can take apart.
LIKE_SCIKIT_LEARN = frozenset(
    library.module for library in LIBRARIES if library.has_scikit_learn_steps
)


def resolve(reference: str) -> Any:
    """Import the adapter or loader that `module:name` stands for."""
    module, _, name = reference.partition(":")
    return getattr(import_module(f"{__package__}.{module}"), name)


def titles_with_own_files() -> str:
    """The libraries whose own files xplain reads, as in "skops, XGBoost or ONNX"."""
    *others, last = [library.title for library in LIBRARIES if library.formats]
    return f"{', '.join(others)} or {last}"


def loaded_versions() -> dict[str, str]:
    """By module, the version of each library that affects predictions and has been imported."""
    versions = {}
    for library in LIBRARIES:
        # A user's own module may have the same name, and then has no version.
        version = getattr(sys.modules.get(library.module), "__version__", None)
        if library.affects_predictions and version is not None:
            versions[library.module] = version
    return versions
