"""How a result was made: file hashes, versions and options."""

import hashlib
import platform
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

from xplain_cli.runtime.job import Job
from xplain_cli.version import __version__

_LIBRARIES = ("numpy", "pandas", "sklearn", "xgboost", "lightgbm", "catboost")


def provenance(job: Job, model: str, **more_options: Any) -> dict[str, Any]:
    """Files go by name alone, since a folder may say more than its owner wants to send."""
    files = {"model": (Path(model).name, Path(model))}
    for role, source in zip(("data", "background"), job.sources, strict=False):
        assert source.path is not None
        files[role] = (Path(source.name).name, source.path)
    for index, script in enumerate(job.options.imports, start=1):
        files[f"import {index}"] = (Path(script).name, Path(script))
    options = asdict(job.options) | more_options
    del options["jobs"], options["imports"]  # One changes no result; the other is among the files.
    options["class"] = options.pop("class_")
    libraries = {name: sys.modules[name].__version__ for name in _LIBRARIES if name in sys.modules}
    return {
        "files": {
            role: {"name": name, "sha256": _hash(path)} for role, (name, path) in files.items()
        },
        "versions": {"xplain": __version__, "python": platform.python_version(), **libraries},
        "options": options,
    }


def _hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
