"""A Python interpreter and the packages that it has, read without importing any."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from xplain_cli.core.errors import XplainError
from xplain_cli.core.text import option
from xplain_cli.models.loaders.needs import package

# The script by which another interpreter reports its version, prefix and search path.
_ASK = (
    "import sys; del sys.path[0]; import json; "
    "print(json.dumps([sys.version.split()[0], sys.prefix, sys.path]))"
)
# The name of an installed package's metadata folder, with its name and version as groups.
_METADATA = re.compile(r"(.+?)-(\d[^-]*)(-py.*)?\.(dist|egg)-info")
# Where an environment's folder may keep its interpreter.
_INSIDE = ("bin/python", "bin/python3", "Scripts/python.exe", "python.exe")


@dataclass(frozen=True)
class Environment:
    executable: str
    python: str  # its version
    prefix: str
    versions: dict[str, str]  # by package

    @classmethod
    def here(cls) -> "Environment":
        return cls(sys.executable, sys.version.split()[0], sys.prefix, versions_in(sys.path))

    @classmethod
    def at(cls, path: Path) -> "Environment":
        """Run the interpreter at `path`, or in that folder, to learn what it has."""
        executable = interpreter(path) or path
        try:
            # A virtual environment is known by its link to Python, so that is not resolved.
            ask = [str(executable.absolute()), "-B", "-E", "-c", _ASK]
            answer = subprocess.run(ask, capture_output=True, stdin=subprocess.DEVNULL, timeout=60)
            python, prefix, folders = json.loads(answer.stdout.splitlines()[-1])
        except (OSError, ValueError, IndexError, TypeError, subprocess.TimeoutExpired):
            raise XplainError(
                f"{path} is not a Python interpreter or environment that runs",
                f"give {option('python')} one such as .venv or .venv/bin/python",
            ) from None
        return cls(str(executable.absolute()), python, prefix, versions_in(folders))

    @classmethod
    def active(cls) -> "Environment | None":
        """The virtual or conda environment that the shell has activated, if it is another."""
        folder = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
        with suppress(XplainError, OSError):
            if folder and not Path(folder).samefile(sys.prefix):
                return cls.at(Path(folder))
        return None


def interpreter(folder: Path) -> Path | None:
    """The Python inside an environment's folder, or None if there is none."""
    return next((folder / name for name in _INSIDE if (folder / name).is_file()), None)


def versions_in(folders: Iterable[str]) -> dict[str, str]:
    """The version of each package in these folders. An earlier folder wins, as in an import.

    They come from the names of the metadata folders, which is far quicker than opening each.
    """
    versions: dict[str, str] = {}
    for folder in filter(None, folders):
        with suppress(OSError):
            for entry in Path(folder).iterdir():
                match = _METADATA.fullmatch(entry.name)
                if match:
                    name, version = match.group(1, 2)
                    versions.setdefault(package(name), version)
    return versions
