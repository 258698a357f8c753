"""Load a model in any format, and say what is wrong with one that will not load."""

import csv
import json
import re
import shlex
import struct
import sys
import traceback
import warnings
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import joblib
import numpy as np

from xplain_cli.core.errors import OtherLibraries, XplainError, describe, require
from xplain_cli.core.feedback import notice
from xplain_cli.core.text import option, quote
from xplain_cli.models.column import Column
from xplain_cli.models.libraries import BY_MODULE, FORMATS, LIBRARIES, PICKLED_PACKAGES, resolve
from xplain_cli.models.loaders.functions import load_function
from xplain_cli.models.loaders.mlflow import load_mlflow
from xplain_cli.models.loaders.needs import needs_of, release
from xplain_cli.models.loaders.paths import (
    PICKLES,
    PLAIN,
    is_project_folder,
    keys_of_files,
    model_path,
    split_reference,
)
from xplain_cli.models.loaders.recognition import damaged, no_file, recognise

_LARGEST_PLAIN = 20_000_000  # bytes; a larger JSON, text or NumPy file is data, and no step
_LOADERS = {form.name: form.loader for form in FORMATS.values() if form.loader}


def load(model: str, trust: Sequence[str]) -> tuple[Any, dict[str, Column]]:
    """Load what MODEL names, and return it with any columns that were declared beside it.

    A folder gives a dict of its files' objects. `trust` names the types that a skops file may hold.
    """
    if re.match(r"(runs|models):/|\w\w+://", model):
        raise XplainError(
            f"{model} is not on this machine", "download the model, and give its file or folder"
        )
    path = model_path(model)
    _, function = split_reference(model)
    if function is not None:
        return load_function(path, function), {}
    if (path / "MLmodel").is_file():
        return load_mlflow(path, lambda file, listed: _load_file(file, [*trust, *listed]))
    if is_project_folder(path):
        return _load_folder(path, trust), {}
    return _load_file(path, trust), {}


def _load_folder(folder: Path, trust: Sequence[str]) -> dict[str, Any]:
    """Load each of a folder's saved files, by its key."""
    loaded = {}
    for key, file in keys_of_files(folder).items():
        # A note or a table may have such a suffix too.
        may_be_other = file.suffix.lower() not in PICKLES and format_of(file) is None
        try:
            loaded[key] = load_step(file, trust)
        except XplainError:
            if not may_be_other:
                raise
    if not loaded:
        raise no_file(folder)
    return loaded


def holds_native_model(path: Path) -> bool:
    """Whether the file is in a library's own format for a model, and is no pickle or skops file."""
    return format_of(path) in _LOADERS


def format_of(path: Path) -> str | None:
    """The name of a file's format, or None if xplain does not read it as a model."""
    with suppress(XplainError):
        return recognise(path)
    return None


def load_step(path: Path, trust: Sequence[str]) -> Any:
    """Load any saved object, which may also be JSON, NumPy's arrays, or a text file of names."""
    suffix = path.suffix.lower()
    if suffix not in PLAIN or not path.is_file() or format_of(path) is not None:
        return _load_file(path, trust)
    if path.stat().st_size > _LARGEST_PLAIN:
        raise XplainError(f"{path} is too large for a list or a mapping", "give the saved step")
    try:
        if suffix in (".npy", ".npz"):
            arrays = np.load(path, allow_pickle=True)
            if suffix == ".npz":
                return dict(arrays)
            return arrays if arrays.ndim else arrays.item()  # `np.save` wraps a dict in an array.
        text = path.read_text("utf-8-sig")
        if suffix == ".json":
            return json.loads(text)
        lines = list(filter(str.strip, text.splitlines()))
        return next(csv.reader(lines, skipinitialspace=True)) if len(lines) == 1 else lines
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise damaged(path, suffix, error) from error


def _load_file(path: Path, trust: Sequence[str]) -> Any:
    """Load one file in any model format, and refuse it if it needs other versions of libraries."""
    kind = recognise(path)
    if kind in _LOADERS:
        loaded = resolve(_LOADERS[kind])(path)
        _check_not_from_later_release(path)
        return loaded
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            loaded = _load_skops(path, trust) if kind == "skops" else joblib.load(path)
        except (XplainError, MemoryError):
            raise
        except (Exception, SystemExit) as error:
            _check_scikit_learn_version(path, caught)
            raise _diagnose(path, error) from error
    _check_scikit_learn_version(path, caught)
    _check_not_from_later_release(path)
    return loaded


def _load_skops(path: Path, trust: Sequence[str]) -> Any:
    """Load a skops file, if each type that skops does not trust is named in `trust`."""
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


def _check_scikit_learn_version(path: Path, caught: list[warnings.WarningMessage]) -> None:
    """Refuse a file if the warnings from loading it show that another release saved it.

    Such a pickle may load and then predict wrongly. Another patch of this release gets a notice.
    """
    for warning in caught:
        saved = getattr(warning.message, "original_sklearn_version", None)
        here = getattr(warning.message, "current_sklearn_version", None)
        if saved is None or here is None:
            continue
        problem = f"{path} was saved with scikit-learn {saved}, and this environment has {here}"
        if saved.split(".")[:2] != here.split(".")[:2]:
            raise _needs_others(path, problem)
        notice(f"{problem}. They differ only in mended faults.")
        return


def _check_not_from_later_release(path: Path) -> None:
    """Refuse a file that is newer than its library here, if that would misread it in silence."""
    for library in LIBRARIES:
        if not library.misreads_later_files or library.module not in sys.modules:
            continue
        needs = needs_of([path])
        saved = needs.saved.get(library.package) or needs.floors.get(library.package, "")
        here = sys.modules[library.module].__version__
        if release(saved)[:2] > release(here)[:2]:
            problem = (
                f"{path} was saved with {library.title} {saved}, and this environment has {here}"
            )
            raise _needs_others(path, problem)


def _needs_others(path: Path, problem: str) -> OtherLibraries:
    """The error for a file that needs other libraries, or versions, than this environment has."""
    hint = "the xplain command finds the libraries that saved it, and leaves these as they are"
    return OtherLibraries(
        problem, hint, [{"command": shlex.join(["xplain", "inspect", str(path)])}]
    )


def _diagnose(path: Path, error: BaseException) -> XplainError:
    """Turn what unpickling raised into an error that gives the likely cause and what to do."""
    text = str(error)
    if isinstance(error, ModuleNotFoundError) and error.name:
        top = error.name.partition(".")[0]
        problem = f"{path} needs the module {error.name}, which is not installed"
        is_known = top in BY_MODULE and BY_MODULE[top].package in PICKLED_PACKAGES
        if top != error.name or top.startswith("_") or is_known:
            return _needs_others(path, problem)
        return XplainError(
            problem,
            f"if that is your own code, add {option('imports', f'{top}.py')}; otherwise give an "
            f"environment that has it with {option('python', 'PATH')}, or list its package in "
            f"{option('requirements', 'FILE')}",
        )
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
            f"give the Python that saved it with {option('python', 'PATH')}",
        )
    return XplainError(
        f"{path} does not load as a model ({describe(error)})",
        "give a whole file saved by pickle, joblib, cloudpickle or skops, and if need be the "
        f"environment that saved it, with {option('python', 'PATH')}",
    )


def _ran_out_of_bytes(error: BaseException) -> bool:
    """Whether the error means that the file ended early.

    The unpickler fails in many ways at an early end, depending on what it was reading.
    """
    in_unpickler = Path(traceback.extract_tb(error.__traceback__)[-1].filename).name == "pickle.py"
    short_read = in_unpickler and isinstance(error, IndexError | struct.error | UnicodeDecodeError)
    return (
        short_read
        or isinstance(error, EOFError)
        or bool(re.search("truncated|EOF|exhausted", str(error)))
    )
