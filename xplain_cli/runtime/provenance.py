"""How a result was made: file hashes, versions and options."""

import hashlib
import platform
from collections.abc import Sequence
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
    """Files go by name alone, since a folder may say more than its owner wants to send.

    What is only in memory is left out.
    """
    # Settling it makes the model's first calls, which may open more files.
    project, _ = inputs.projects[0], inputs.settled
    model, files = project.given, {}
    held = model_files(model, inputs.options)
    if model is not None:
        path = model_path(model)
        name = (
            model
            if split_reference(model)[1]
            else path.resolve().name
            if path.is_dir()
            else path.name
        )
        # A project's folder may also hold the data, and the output that is being written.
        own = [file for role, file in held.items() if role.startswith("model")]
        files["model"] = (name, _hash(path, own) if is_project_folder(path) else _hash(path))
    for role, source in zip(("data", "background"), inputs.sources, strict=False):
        if source.path is not None:
            files[role] = (source.name, _hash(source.path))
    files |= {role: (str(p), _hash(p)) for role, p in held.items() if not role.startswith("model")}
    for number, file in enumerate(project.other_files, start=1):
        files[f"{OPENED} {number}"] = (file.name, _hash(file))
    libraries = {"numpy": np.__version__, "pandas": pd.__version__, **loaded_versions()}
    return {
        "files": {
            role: {"name": Path(name).name, "sha256": digest}
            for role, (name, digest) in files.items()
        },
        "versions": {"xplain": __version__, "python": platform.python_version(), **libraries},
        "options": stored_options(inputs.options) | more_options,
        "dropped_columns": "features" if inputs.keeps_dropped else "left out",
        "unread_columns": "features" if inputs.keeps_unread else "left out",
    }


def stored_options(options: Options) -> dict[str, Any]:
    """Those that bear on the result. The imports are among the files."""
    prepare, finish = (
        tuple(Path(step).name if isinstance(step, str) else type(step).__name__ for step in steps)
        for steps in (options.prepare, options.finish)
    )
    stored = asdict(replace(options, prepare=prepare, finish=finish))
    for name in ("jobs", "chunk_rows", "strict", "imports", "trust", "python", "requirements"):
        del stored[name]
    stored["class"] = stored.pop("class_")
    return stored


def _hash(path: Path, only: Sequence[Path] = ()) -> str:
    """A folder's is the hash of the names and hashes of its files, or of `only` some."""
    if path.is_dir():
        # Importing a model's code leaves a cache beside it.
        held = only or [each for each in sorted(path.iterdir()) if each.name != "__pycache__"]
        listing = "".join(f"{_hash(each)} {each.name}\n" for each in held)
        return hashlib.sha256(listing.encode(errors="replace")).hexdigest()
    with path.open("rb") as file:
        digest = hashlib.sha256()
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()
