"""How a result was made: file hashes, versions and options."""

import hashlib
import platform
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from xplain_cli.core.options import Options
from xplain_cli.models.libraries import loaded_versions
from xplain_cli.models.loaders.paths import (
    is_project_folder,
    model_files,
    model_path,
    split_reference,
)
from xplain_cli.runtime.inputs import Inputs
from xplain_cli.version import __version__

OPENED = "opened"  # the role of a file that the model's code reads


def provenance(inputs: Inputs, **more_options: Any) -> dict[str, Any]:
    """A record, for JSON, of the files, versions and options that a result is made from.

    Files go by name and hash alone, since a folder may say more than its owner wants to send. What
    is only in memory is left out.
    """
    project = inputs.projects[0]
    _ = inputs.settled  # This makes the model's first calls, which may open more files.
    paths_by_role = model_files(project.given, inputs.options)

    files = {}
    if project.given is not None:
        files["model"] = _model_entry(project.given, paths_by_role)
    for role, source in zip(("data", "background"), inputs.sources, strict=False):
        if source.path is not None:
            files[role] = _entry(source.name, _hash(source.path))
    for role, path in paths_by_role.items():
        if not role.startswith("model"):
            files[role] = _entry(str(path), _hash(path))
    for number, path in enumerate(project.other_files, start=1):
        files[f"{OPENED} {number}"] = _entry(path.name, _hash(path))

    libraries = {"numpy": np.__version__, "pandas": pd.__version__, **loaded_versions()}
    return {
        "files": files,
        "versions": {"xplain": __version__, "python": platform.python_version(), **libraries},
        "options": stored_options(inputs.options) | more_options,
        "dropped_columns": "features" if inputs.keeps_dropped else "left out",
        "unread_columns": "features" if inputs.keeps_unread else "left out",
    }


def _entry(name: str, digest: str) -> dict[str, str]:
    return {"name": Path(name).name, "sha256": digest}


def _model_entry(model: str, paths_by_role: Mapping[str, Path]) -> dict[str, str]:
    """The name and hash of the MODEL argument: a file, a folder, or an object inside a file."""
    path = model_path(model)
    if split_reference(model)[1]:
        name = model
    elif path.is_dir():
        name = path.resolve().name
    else:
        name = path.name
    if not is_project_folder(path):
        return _entry(name, _hash(path))
    # A project's folder may also hold the data, and the output that is being written.
    of_model = [file for role, file in paths_by_role.items() if role.startswith("model")]
    return _entry(name, _hash(path, of_model))


def stored_options(options: Options) -> dict[str, Any]:
    """The options that bear on the result, by name. The imports are recorded among the files."""
    prepare = tuple(map(_step_name, options.prepare))
    finish = tuple(map(_step_name, options.finish))
    stored = asdict(replace(options, prepare=prepare, finish=finish))
    for name in ("jobs", "chunk_rows", "strict", "imports", "trust", "python", "requirements"):
        del stored[name]
    stored["class"] = stored.pop("class_")
    return stored


def _step_name(step: object) -> str:
    return Path(step).name if isinstance(step, str) else type(step).__name__


def _hash(path: Path, only: Sequence[Path] = ()) -> str:
    """The SHA-256 of a file, or of the names and hashes of a folder's files, or of `only` some."""
    if path.is_dir():
        # Importing a model's code leaves a cache beside it.
        children = only or [
            child for child in sorted(path.iterdir()) if child.name != "__pycache__"
        ]
        listing = "".join(f"{_hash(child)} {child.name}\n" for child in children)
        return hashlib.sha256(listing.encode(errors="replace")).hexdigest()
    with path.open("rb") as file:
        digest = hashlib.sha256()
        for block in iter(lambda: file.read(1 << 20), b""):
            digest.update(block)
    return digest.hexdigest()
