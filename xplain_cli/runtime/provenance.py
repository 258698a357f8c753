"""How a result was made: file hashes, versions and options."""

import hashlib
import platform
import sys
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from xplain_cli.models.loaders.functions import split_reference
from xplain_cli.models.loaders.load import model_path
from xplain_cli.options import Options
from xplain_cli.runtime.job import Job
from xplain_cli.version import __version__

_LIBRARIES = (
    "numpy",
    "pandas",
    "sklearn",
    "xgboost",
    "lightgbm",
    "catboost",
    "statsmodels",
    "onnxruntime",
)


def provenance(job: Job, model: str | None, **more_options: Any) -> dict[str, Any]:
    """Files go by name alone, since a folder may say more than its owner wants to send.

    What is only in memory is left out.
    """
    files = {}
    if model is not None:
        path = model_path(model)
        files["model"] = (model if split_reference(model)[1] else path.absolute().name, path)
    for role, source in zip(("data", "background"), job.sources, strict=False):
        if source.path is not None:
            files[role] = (source.name, source.path)
    for index, script in enumerate(job.options.imports, start=1):
        files[f"import {index}"] = (script, Path(script))
    for index, step in enumerate(job.options.prepare, start=1):
        if isinstance(step, str) and Path(step).is_file():
            files[f"prepare {index}"] = (step, Path(step))
    libraries = {name: sys.modules[name].__version__ for name in _LIBRARIES if name in sys.modules}
    return {
        "files": {
            role: {"name": Path(name).name, "sha256": _hash(path)}
            for role, (name, path) in files.items()
        },
        "versions": {"xplain": __version__, "python": platform.python_version(), **libraries},
        "options": stored_options(job.options) | more_options,
    }


def stored_options(options: Options) -> dict[str, Any]:
    """Those that bear on the result. The imports are among the files."""
    steps = [Path(s).name if isinstance(s, str) else type(s).__name__ for s in options.prepare]
    stored = asdict(replace(options, prepare=tuple(steps)))
    del stored["jobs"], stored["strict"], stored["imports"], stored["trust"]
    stored["class"] = stored.pop("class_")
    return stored


def _hash(path: Path) -> str:
    """A folder's is the hash of its files' names and hashes."""
    if path.is_dir():
        # Importing a model's code leaves a cache beside it.
        held = [each for each in sorted(path.iterdir()) if each.name != "__pycache__"]
        listing = "".join(f"{_hash(each)} {each.name}\n" for each in held)
        return hashlib.sha256(listing.encode(errors="replace")).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
