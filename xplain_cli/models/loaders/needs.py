"""Read which libraries a saved model needs, and their versions, without running any of it.

A pickle spells the modules of its classes as text. Some libraries also write their versions. NumPy
and pandas have renamed modules, which dates them.
"""

import re
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from xplain_cli.core.errors import XplainError
from xplain_cli.models.libraries import (
    BY_MODULE,
    FORMATS,
    LIBRARIES,
    MLFLOW_FLAVOURS,
    PICKLED_PACKAGES,
    Library,
)
from xplain_cli.models.loaders.recognition import decompressed, recognise
from xplain_cli.models.saved_versions import SavedVersion

# The packages whose versions matter whatever the model's library is.
CORE = ("scikit-learn", "numpy", "pandas", "scipy", "joblib")
_SKLEARN = re.compile(rb"_sklearn_version.{1,200}?(\d+\.\d+(?:\.\d+)?)", re.S)
_PANDAS_3 = re.compile(rb"\x06pandas\x94\x8c.(DataFrame|Series|Index|RangeIndex|StringDtype)", re.S)
_KNOWN_FLAVOUR = re.compile(f"\n  ({'|'.join(MLFLOW_FLAVOURS)}):".encode())
_OF_CPU_BUILDS = {
    library.cpu_build.package: library.package for library in LIBRARIES if library.cpu_build
}
ENDS = 1 << 21  # bytes at each end of a file, which nearly always hold every sign
_WHOLE = 1 << 40  # more bytes than any file has


@dataclass
class Requirements:
    """The packages that some files need, and the limits on their versions, by package."""

    # The version that saved the files, which must match in its first two numbers. "" allows any.
    saved: dict[str, str] = field(default_factory=dict)
    floors: dict[str, str] = field(default_factory=dict)  # the first version that will do
    caps: dict[str, str] = field(default_factory=dict)  # the first version that will not do
    listed: dict[str, str] = field(default_factory=dict)  # The best versions, though others may do.
    python: str = ""  # the version that saved it, if that is stated
    holds_code: bool = False  # bytecode, which only the Python that saved it can run

    def add(self, name: str, version: str = "") -> None:
        """Require a package, at the `version` that saved a file if that is known.

        It is an error if an earlier file was saved by another release.
        """
        known = self.saved.get(name, "")
        if known and version and release(known)[:2] != release(version)[:2]:
            raise XplainError(
                f"The files were saved with both {name} {known} and {version}, and one run can "
                "load only one of them",
                "explain each model by itself, with only its own steps",
            )
        self.saved[name] = known or version

    def raise_floor(self, name: str, version: str) -> None:
        self.floors[name] = max(version, self.floors.get(name, ""), key=release)


def release(version: str) -> tuple[int, ...]:
    """The numbers at the start of a version, padded to three."""
    start = re.match(r"[\d.]*", version)
    return (*map(int, re.findall(r"\d+", start[0] if start else "")), 0, 0, 0)[:3]


def pins(requirements: str) -> dict[str, str]:
    """The versions that a requirements file fixes, for the packages that xplain knows."""
    pinned = re.findall(
        r"(?m)^\s*([\w.-]+)(?:\[.*\])?\s*==\s*(\d+(?:\.\d+)*)(?![.\d]*\*)", requirements
    )
    named = {package(name): version for name, version in pinned}
    return {name: named[name] for name in named if name in PICKLED_PACKAGES or name in CORE}


def package(name: str) -> str:
    """A distribution's name in its normal form. A build for the CPU goes by the full one's."""
    normal = re.sub(r"[-_.]+", "-", name.lower())
    return _OF_CPU_BUILDS.get(normal, normal)


def needs_of(paths: Iterable[Path], whole: bool = False) -> Requirements:
    """What it takes to load these files, scripts and MLflow folders.

    Unless `whole`, only the ends of a large file are read. The loaders report any damage.
    """
    needs = Requirements()
    for path in paths:
        if path.is_dir():
            _read_mlflow(path, needs, whole)
        elif path.suffix.lower() == ".py" and path.is_file():
            _read_script(path, needs)
        else:
            _read_file(path, needs, whole)
    return needs


def _read_script(path: Path, needs: Requirements) -> None:
    """Add the libraries that a script imports. A module beside it hides one of the same name."""
    imported = re.findall(rb"(?m)^(?:import|from) +(\w+)", path.read_bytes())
    for library in LIBRARIES:
        if library.package in PICKLED_PACKAGES and library.module.encode() in imported:
            beside = path.parent / library.module
            if not (beside.with_suffix(".py").is_file() or (beside / "__init__.py").is_file()):
                needs.add(library.package)


def _read_mlflow(folder: Path, needs: Requirements, whole: bool) -> None:
    """Add what an MLflow folder needs, from its MLmodel, its saved files and its requirements."""
    about = (folder / "MLmodel").read_bytes()
    needs.add("pyyaml")
    if not _KNOWN_FLAVOUR.search(about):
        needs.add("mlflow-skinny")
    python = re.search(rb"python_version: *['\"]?(\d+\.\d+)", about)
    if python:
        needs.python = python[1].decode()
    for file in [*folder.glob("*model*"), *folder.glob("artifacts/*")]:
        _read_file(file, needs, whole)
    with suppress(OSError):
        needs.listed |= pins((folder / "requirements.txt").read_text("utf-8", "replace"))
    if "mlflow-skinny" in needs.saved:  # Its code may use anything that it lists.
        for name in needs.listed.keys() & PICKLED_PACKAGES:
            needs.add(name)


def _read_file(path: Path, needs: Requirements, whole: bool) -> None:
    """Add what one saved file needs. One that cannot be read adds nothing."""
    try:
        kind = recognise(path)
        content = b"\0".join(_bytes_to_search(path, kind, _WHOLE if whole else ENDS))
    except (XplainError, OSError, zipfile.BadZipFile):
        return
    for library in LIBRARIES:
        for form in library.formats:
            if form.name == kind:
                for name in form.also_needs:
                    needs.add(name)
                _add_library(library, content, needs, is_pickle=False)
    if kind == "pickle" or FORMATS[kind].loader is None:
        _read_pickle(content, needs)


def _add_library(library: Library, content: bytes, needs: Requirements, is_pickle: bool) -> None:
    """Add a library that a file needs, with any limits that the file sets on its version."""
    version = library.read_version(content, is_pickle) if library.read_version else SavedVersion()
    needs.add(library.package, version.exact)
    if version.floor:
        needs.raise_floor(library.package, version.floor)
    if version.cap:
        needs.caps[library.package] = version.cap


def _bytes_to_search(path: Path, kind: str, size: int) -> Iterator[bytes]:
    """Yield the bytes that may name libraries and versions: `size` from each end of the file.

    Of a compressed file, or of the member that marks an archive's format, only the start is read.
    """
    member = FORMATS[kind].member if kind in FORMATS else None
    if member is not None:
        with zipfile.ZipFile(path) as archive:
            name = next(name for name in archive.namelist() if name.rpartition("/")[2] == member)
            with archive.open(name) as held:
                yield held.read(size)
        return
    length = path.stat().st_size
    with path.open("rb") as file:
        head = file.read(min(size, length))
        inside = decompressed(path, head, size)
        if inside is not None:
            yield inside
            return
        file.seek(max(len(head), length - size))
        yield head + file.read()


def _read_pickle(content: bytes, needs: Requirements) -> None:
    """Add the libraries whose modules a pickle's bytes name, and any versions that they show."""
    held = [
        library
        for library in LIBRARIES
        if library.sign_in_pickle and re.search(library.sign_in_pickle, content)
    ]
    for library in held:
        _add_library(library, content, needs, is_pickle=True)
    scikit_learn = _SKLEARN.search(content)
    if scikit_learn:
        needs.add("scikit-learn", scikit_learn[1].decode())
    if b"numpy._core" in content:  # The last release of NumPy 1 reads all but its generators.
        floor = "2" if b"numpy.random" in content else "1.26.1"
        needs.raise_floor("numpy", floor)
    if _PANDAS_3.search(content):
        needs.floors["pandas"] = "3"
    elif b"pandas.core.indexes.numeric" in content:
        needs.caps["pandas"] = "2"
    needs.holds_code |= b"cloudpickle" in content or BY_MODULE["dill"] in held
