"""Load a model in any format, and say what is wrong with one that will not load."""

import re
import struct
import traceback
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import pandas as pd

from xplain_cli.errors import XplainError, describe, require
from xplain_cli.feedback import notice, warn
from xplain_cli.models.column import UNKNOWN, Column
from xplain_cli.models.lineage import model_inputs
from xplain_cli.models.loaders import native
from xplain_cli.models.loaders.functions import as_model, load_function, split_reference
from xplain_cli.models.loaders.mlflow import load_mlflow
from xplain_cli.models.loaders.onnx import load_onnx
from xplain_cli.models.loaders.preparing import listed_names, prepared
from xplain_cli.models.loaders.recognition import recognise
from xplain_cli.models.loaders.user_code import offering
from xplain_cli.models.model import Model, can_predict, check_usable
from xplain_cli.models.parts import parts
from xplain_cli.models.structure import is_a
from xplain_cli.options import Options
from xplain_cli.text import names, option, quote

_PACKAGES = {"sklearn": "scikit-learn", "imblearn": "imbalanced-learn"}
_LIBRARIES = {"xgboost", "lightgbm", "catboost", "cloudpickle", "dill", "pyarrow", *_PACKAGES}
_READERS: dict[str, Callable[[Path], Any]] = {
    "XGBoost": native.load_xgboost,
    "LightGBM": native.load_lightgbm,
    "CatBoost": native.load_catboost,
    "CatBoost JSON": partial(native.load_catboost, form="json"),
    "ONNX": load_onnx,
}


def open_model(model: Any, options: Options) -> Model:
    """`model` is a path, a function's `score.py:predict`, or an object already loaded."""
    declared: dict[str, Column] = {}
    path = Path(model) if isinstance(model, str | Path) else None
    # The scripts also serve a transformer's file.
    with offering(options.imports if path else (), path or Path()):
        if path is not None:
            model, declared = _load(str(model), options.trust)
        entries = _entries(model)
        steps = [_step(each, entries, options.trust) for each in options.prepare]
    estimator = _pick(model, options.key, [step for step, _ in steps])
    check_usable(estimator)
    for step, label in reversed(steps):
        estimator, declared = prepared(estimator, step, label, entries, list(declared)), {}
    if entries and not declared:
        stored, width = model_inputs(estimator)
        declared = {} if stored else dict.fromkeys(listed_names(entries, width) or (), UNKNOWN)
    return Model.wrap(estimator, options.raw, declared)


def model_path(model: str) -> Path:
    """The file or folder that a MODEL argument stands for."""
    path = split_reference(model)[0]
    return path.parent if path.name == "MLmodel" else path


def model_files(model: str | None, options: Options) -> list[str]:
    """The files and folders that a model is read from. It is None if it was given in memory."""
    own = [] if model is None else [str(model_path(model))]
    steps = [step for step in options.prepare if isinstance(step, str) and Path(step).is_file()]
    return [*own, *steps, *options.imports]


def _load(model: str, trust: Sequence[str]) -> tuple[Any, dict[str, Column]]:
    """What was saved, and any columns that were declared beside it."""
    if re.match(r"(runs|models):/|\w\w+://", model):
        raise XplainError(
            f"{model} is not on this machine", "download the model, and give its file or folder"
        )
    path, function = model_path(model), split_reference(model)[1]
    if function is not None:
        return load_function(path, function), {}
    if (path / "MLmodel").is_file():
        return load_mlflow(path, lambda file, listed: _load_file(file, [*trust, *listed]))
    return _load_file(path, trust), {}


def _load_file(path: Path, trust: Sequence[str]) -> Any:
    kind = recognise(path)
    if kind in _READERS:
        return _READERS[kind](path)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            loaded = _load_skops(path, trust) if kind == "skops" else joblib.load(path)
        except (XplainError, MemoryError):
            raise
        except (Exception, SystemExit) as error:
            _check_version(path, caught)
            raise _diagnose(path, error) from error
    _check_version(path, caught)
    return loaded


def _load_skops(path: Path, trust: Sequence[str]) -> Any:
    skops = require("skops.io", "A .skops file")
    # skops leaves out some of scikit-learn's own parts, such as trees, and plain dtypes.
    untrusted = skops.get_untrusted_types(file=path)
    refused = [] if "all" in trust else [name for name in untrusted if name not in trust]
    if refused:
        raise XplainError(
            f"{path} holds types that skops does not trust",
            f"if you trust them, add {' '.join(option('trust', name) for name in refused)}",
        )
    return skops.load(path, trusted=untrusted)


def _step(given: Any, entries: Mapping[str, Any], trust: Sequence[str]) -> tuple[Any, str]:
    """One value of `prepare` as a transformer, and its name for messages."""
    if not isinstance(given, str):
        return given, type(given).__name__
    if given in entries:
        return entries[given], given
    if entries and not Path(given).exists():
        raise XplainError(
            f"{option('prepare', given)} is neither a file nor in the model's dict",
            f"give a path, or one of {names(entries)}",
        )
    if not Path(given).is_file():
        hint = f"give {option('prepare')} the path of a saved transformer"
        raise XplainError(f"There is no file {given}", hint)
    return _load_file(Path(given), trust), given


def _check_version(path: Path, caught: list[warnings.WarningMessage]) -> None:
    """Another scikit-learn's pickle may load and then predict wrongly, so it is refused."""
    for warning in caught:
        saved = getattr(warning.message, "original_sklearn_version", None)
        here = getattr(warning.message, "current_sklearn_version", None)
        if saved is None or here is None:
            continue
        problem = f"{path} was saved with scikit-learn {saved}, and this environment has {here}"
        fix = f"run: pip install scikit-learn=={saved}"
        if saved.split(".")[:2] != here.split(".")[:2]:
            raise XplainError(problem, f"install xplain where the model was trained, or {fix}")
        notice(f"{problem}; to match them, {fix}.")
        return


def _diagnose(path: Path, error: BaseException) -> XplainError:
    text = str(error)
    if isinstance(error, ModuleNotFoundError) and error.name:
        package = error.name.partition(".")[0]
        install = f"run: pip install {_PACKAGES.get(package, package)}"
        if package != error.name or package.startswith("_"):
            hint = "it was saved with other library versions: install xplain where it was trained"
        elif package in _LIBRARIES:
            hint = install
        else:
            script = option("imports", f"{package}.py")
            hint = f"if that is your own code, add {script}; otherwise {install}"
        return XplainError(f"{path} needs the module {error.name}, which is not installed", hint)
    if isinstance(error, AttributeError) and "__main__" in text:
        missing = next(name for name in re.findall(r"'([\w.]+)'", text) if "__main__" not in name)
        return XplainError(
            f"{path} refers to {quote(missing)} from the script that trained it",
            f"add {option('imports', 'FILE.py')}, naming the file that defines it",
        )
    if _ran_out_of_bytes(error):
        return XplainError(f"{path} is cut off before its end", "copy or save the model again")
    if re.search(r"^code(\(\)| expected|:)", text):
        return XplainError(
            f"{path} holds code from another version of Python",
            "run xplain with the Python that saved it",
        )
    return XplainError(
        f"{path} does not load as a model ({describe(error)})",
        "give a whole file saved by pickle, joblib, cloudpickle or skops, "
        "with the library versions installed here",
    )


def _ran_out_of_bytes(error: BaseException) -> bool:
    """The unpickler fails in many ways at an early end, depending on what it was reading."""
    in_unpickler = Path(traceback.extract_tb(error.__traceback__)[-1].filename).name == "pickle.py"
    short_read = in_unpickler and isinstance(error, IndexError | struct.error | UnicodeDecodeError)
    return (
        short_read
        or isinstance(error, EOFError)
        or bool(re.search("truncated|EOF|exhausted", str(error)))
    )


def _entries(loaded: Any) -> dict[str, Any]:
    """What was saved together in a dict, list or tuple."""
    if can_predict(loaded) or not isinstance(loaded, Mapping | list | tuple):
        return {}
    pairs = loaded.items() if isinstance(loaded, Mapping) else enumerate(loaded)
    return {str(name): value for name, value in pairs}


def _pick(loaded: Any, key: str | None, steps: Sequence[Any]) -> Any:
    """The model itself, where it was saved with other things. The `steps` will be applied."""
    if not (entries := _entries(loaded)):
        if key is not None:
            raise XplainError("The model file holds no dict", f"leave out {option('key')}")
        return as_model(loaded)
    models = [name for name, value in entries.items() if can_predict(value)]
    models = [name for name in models if not any(entries[name] is step for step in steps)]
    if not models:
        raise XplainError(
            f"The model file holds no entry with a predict method, only {names(entries)}",
            "save the fitted model itself",
        )
    if key is None and len(models) == 1:
        key = models[0]
    if key is None or key not in models:
        problem = "several models" if key is None else f"no model under {quote(key)}"
        raise XplainError(
            f"The model file holds {problem}", f"give {option('key')} one of {names(models)}"
        )
    # A transformer that the model holds too is applied by it.
    held = {id(part) for each in (entries[key], *steps) for part in parts(each)}
    beside = [
        name
        for name, value in entries.items()
        if name not in models
        and any(_transforms(each) and id(each) not in held for each in _items(value))
    ]
    if beside:
        flags = " ".join(option("prepare", name) for name in beside)
        warn(
            f"The model file also holds {names(beside)}, which xplain does not apply. Unless the "
            f"data is already transformed, the results are wrong: add {flags}, in training's order."
        )
    return entries[key]


def _items(value: Any) -> list[Any]:
    """The value, or what it holds if it is a container, such as a dict of encoders by column."""
    if isinstance(value, Mapping | list | tuple):
        return list(value.values() if isinstance(value, Mapping) else value)
    return [value]


def _transforms(thing: Any) -> bool:
    """A label encoder is for the target. Were it for a feature, its words would be refused."""
    is_for_target = is_a(thing, "LabelEncoder", "LabelBinarizer", "MultiLabelBinarizer")
    is_data = isinstance(thing, pd.Series | pd.DataFrame)
    return hasattr(thing, "transform") and not is_for_target and not is_data
