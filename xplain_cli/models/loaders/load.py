"""Load a model file, and say what is wrong with one that will not load."""

import re
import struct
import traceback
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import joblib
import pandas as pd

from xplain_cli.errors import XplainError, describe, require
from xplain_cli.feedback import notice, warn
from xplain_cli.models.loaders.user_code import offering
from xplain_cli.models.model import can_predict
from xplain_cli.models.parts import parts
from xplain_cli.models.structure import is_a
from xplain_cli.text import names, option, quote

_TABLE_SUFFIXES = {".csv", ".tsv", ".parquet", ".pq"}
_PACKAGES = {"sklearn": "scikit-learn", "imblearn": "imbalanced-learn"}
_LIBRARIES = {"xgboost", "lightgbm", "catboost", "cloudpickle", "dill", "pyarrow", *_PACKAGES}


def load(path: Path, imports: Sequence[str], key: str | None) -> Any:
    _check_file(path)
    with offering(imports, path), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            loaded = _load_skops(path) if path.suffix.lower() == ".skops" else joblib.load(path)
        except (XplainError, MemoryError):
            raise
        except (Exception, SystemExit) as error:
            _check_version(path, caught)
            raise _diagnose(path, error) from error
    _check_version(path, caught)
    return pick(loaded, key)


def _check_file(path: Path) -> None:
    if not path.is_file():
        problem = f"{path} is not a file" if path.exists() else f"There is no file {path}"
        raise XplainError(problem, "give the path of the saved model")
    with path.open("rb") as file:
        head = file.read(64)
    if not head:
        raise XplainError(f"{path} is empty", "save the model again")
    if head.startswith(b"version https://git-lfs"):
        raise XplainError(f"{path} is a Git LFS pointer, not the model", "run: git lfs pull")
    if _TABLE_SUFFIXES.intersection(map(str.lower, path.suffixes[-2:])) or head[:4] == b"PAR1":
        raise XplainError(
            f"{path} is a table, not a model, so the arguments may be swapped",
            "give the model first and the data second",
        )


def _load_skops(path: Path) -> Any:
    skops = require("skops.io", "A .skops file")
    # skops leaves out some of scikit-learn's own parts, such as trees, and plain dtypes.
    untrusted = skops.get_untrusted_types(file=path)
    if untrusted:
        raise XplainError(
            f"{path} holds types that skops does not trust: {names(untrusted)}",
            "if you trust them, load it with skops.io.load(trusted=...) and save it with joblib",
        )
    return skops.load(path)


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


def pick(loaded: Any, key: str | None) -> Any:
    """The model itself, where it was saved inside a dict, list or tuple."""
    if can_predict(loaded) or not isinstance(loaded, Mapping | list | tuple):
        if key is not None:
            raise XplainError("The model file holds no dict", f"leave out {option('key')}")
        return loaded
    pairs = loaded.items() if isinstance(loaded, Mapping) else enumerate(loaded)
    entries = {str(name): value for name, value in pairs}
    models = [name for name, value in entries.items() if can_predict(value)]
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
    held = {id(part) for part in parts(entries[key])}
    beside = [
        name
        for name, value in entries.items()
        if name not in models
        and any(_transforms(each) and id(each) not in held for each in _items(value))
    ]
    if beside:
        warn(
            f"The model file also holds {names(beside)}, which xplain does not apply. Unless the "
            "data is already transformed, the results are wrong: save one Pipeline instead."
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
