"""The files that a MODEL argument and its steps stand for. Nothing is opened."""

import re
from collections import Counter
from pathlib import Path

from xplain_cli.core.options import Options
from xplain_cli.models.libraries import FORMATS

# The suffixes of files that may hold any objects, and not only a model.
PICKLES = (
    ".pkl",
    ".pickle",
    ".joblib",
    *(suffix for form in FORMATS.values() if form.loader is None for suffix in form.suffixes),
)
PLAIN = (".json", ".txt", ".npy", ".npz")  # These may hold a list, a mapping or statistics.
# Other suffixes that people save a model or a step under.
_OTHER_NAMES = (".sav", ".p", ".pk", ".jbl", ".dill", ".bin", ".dat", ".model", "")
_NATIVE = [suffix for form in FORMATS.values() for suffix in form.suffixes]
_SUFFIXES = {*PICKLES, *PLAIN, *_OTHER_NAMES, ".save", *_NATIVE}
_COMPRESSED = (".gz", ".z", ".bz2", ".xz", ".lzma", ".lz4", ".zlib")  # as joblib names them
_TABLES = (".csv", ".tsv", ".jsonl")
# A list of lines in one of these is no list of columns.
_ABOUT_THE_PROJECT = re.compile(
    r"(.*[-_])?(requirements|constraints|runtime|readme|licen[cs]e)([-_].*)?(\.txt)?", re.IGNORECASE
)


def split_reference(model: str) -> tuple[Path, str | None]:
    """The file that MODEL names, and the name after its colon if it has the form FILE.py:NAME."""
    match = re.fullmatch(r"(.+\.py):([\w.]*)", model, re.IGNORECASE)
    if match is None or Path(model).exists():
        return Path(model), None
    return Path(match[1]), match[2]


def model_path(model: str) -> Path:
    """The file or folder that a MODEL argument stands for."""
    path = split_reference(model)[0]
    return path.parent if path.name == "MLmodel" else path


def is_project_folder(path: Path) -> bool:
    """Whether it is a folder of saved objects, and not an MLflow model."""
    return path.is_dir() and not (path / "MLmodel").is_file()


def has_saved_suffix(file: Path) -> bool:
    """Whether a file is named as a saved model or step could be."""
    suffix = file.suffix.lower()
    if suffix in _COMPRESSED:
        return Path(file.stem).suffix.lower() not in _TABLES
    if suffix in (".txt", "") and _ABOUT_THE_PROJECT.fullmatch(file.name):
        return False
    return suffix in _SUFFIXES


def saved_files(folder: Path) -> list[Path]:
    """Those of a folder's files that may hold a model or a step. Nothing is run."""
    files = sorted(path for path in folder.iterdir() if path.is_file())
    return [file for file in files if has_saved_suffix(file) and not file.name.startswith(".")]


def keys_of_files(folder: Path) -> dict[str, Path]:
    """A folder's saved files by key: the name, without the suffix where that leaves it unique."""
    files = saved_files(folder)
    stems = Counter(file.stem for file in files)
    return {file.stem if stems[file.stem] == 1 else file.name: file for file in files}


def model_files(model: str | None, options: Options) -> dict[str, Path]:
    """The files and folders that a model is read from, by their role."""
    files: dict[str, Path] = {}
    if model is not None:
        path = model_path(model)
        if is_project_folder(path):
            files = {f"model's {file.name}": file for file in saved_files(path)}
        else:
            files = {"model": path}
    for number, script in enumerate(options.imports, start=1):
        files[f"import {number}"] = Path(script)
    for name in ("prepare", "finish"):
        for number, step in enumerate(getattr(options, name), start=1):
            if isinstance(step, str):
                file, _ = step_file(step)
                if file.is_file():
                    files[f"{name} {number}"] = file
    return files


def step_file(step: str) -> tuple[Path, str]:
    """The file that a step names, and any key or function after its colon."""
    file, _, key = step.rpartition(":")
    return (Path(file), key) if file and not Path(step).exists() else (Path(step), "")
