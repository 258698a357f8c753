"""Build an environment from the user's requirements file.

The file goes to the installer as it is, and always holds. Where it leaves a version open, the model
is served best by the one that saved it. So each such preference is tried beside the file, and is
kept if the two can both be met. Whatever xplain then still lacks, as when the file's own index does
not have it, is added as it is to any environment of the user's.
"""

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from packaging.specifiers import SpecifierSet

from xplain_cli.core.errors import XplainError
from xplain_cli.core.feedback import aside
from xplain_cli.core.text import option
from xplain_cli.environments import uv
from xplain_cli.environments.building import (
    PYTHONS,
    cached_environment,
    distribution,
    own_requirements,
    python_needed,
    pythons_for,
)
from xplain_cli.environments.installed import Environment
from xplain_cli.environments.requirements_file import RequirementsFile
from xplain_cli.environments.versions import companions, specifiers
from xplain_cli.models.libraries import PICKLED_PACKAGES
from xplain_cli.models.loaders.needs import CORE, Requirements, package

# The user's own packages may need building, but these would take hours, or a compiler.
_COMPILED = (*CORE, *PICKLED_PACKAGES, "numba", "llvmlite", "orjson", "psutil")
_WHEELS_OF_COMPILED = ("--only-binary", ",".join(_COMPILED))


def environment_from(path: Path, needs: Requirements) -> Environment:
    """A cached environment with what the file lists, and the libraries that the model needs."""
    file = RequirementsFile.at(path)
    shown = f"the packages of {path}"

    def make(scratch: Path, final: Path) -> Path:
        aside(f"Fetching an environment with {shown} into {final}. This is done once.")
        python, resolution = _best_python(file, needs, scratch, shown)
        uv.create(scratch, python)
        target = ["--python", scratch / "env", *_WHEELS_OF_COMPILED]
        if file.has_hashes:  # To pip, one hash means that every package must have one.
            uv.run_with_file(scratch, file, ["install", "--require-hashes", *target])
        uv.run_with_file(scratch, file, ["install", *target], resolution.added, resolution.limits)
        return scratch / "env"

    wanted = sorted(specifiers(needs, exactly=True).items())
    key = (wanted, file.state, needs.python, own_requirements((), PYTHONS[0]))
    return cached_environment("requirements", key, make)


@dataclass
class _Resolution:
    """What would be installed for one version of Python, as preferences are added to the file."""

    file: RequirementsFile
    python: str
    scratch: Path
    added: list[str] = field(default_factory=list)  # requirements beyond the file's
    limits: list[str] = field(default_factory=list)  # constraints
    versions: dict[str, str] = field(default_factory=dict)  # by distribution
    unmet: int = 0  # how many of the model's libraries are not in a version that it can use

    def resolve(self, added: Sequence[str] = (), limits: Sequence[str] = ()) -> None:
        """Add these lines. If they cannot be met, this raises `NoSolution` and changes nothing."""
        arguments = ["compile", "--python-version", self.python, *_WHEELS_OF_COMPILED]
        listed = uv.run_with_file(
            self.scratch, self.file, arguments, [*self.added, *added], [*self.limits, *limits]
        )
        self.versions = dict(re.findall(r"^([\w.-]+)==([^\s;]+)", listed, re.MULTILINE))
        self.added += added
        self.limits += limits

    def prefer(self, added: Sequence[str] = (), limits: Sequence[str] = ()) -> bool:
        """Add these lines if they can be met, and say whether they could."""
        try:
            self.resolve(added, limits)
        except uv.NoSolution:
            return False
        return True

    def prefer_limit(self, name: str, specifier: str) -> None:
        """Add a constraint on a package, unless it cannot be met along with the rest."""
        version = self.versions.get(name)
        if version is None or SpecifierSet(specifier).contains(version, prereleases=True):
            self.limits.append(name + specifier)
        else:
            self.prefer(limits=[name + specifier])

    def listed_as(self, name: str) -> str | None:
        """The distribution that gives a package, which may be its build for the CPU."""
        return next((listed for listed in self.versions if package(listed) == name), None)


def _resolve_for(
    file: RequirementsFile, needs: Requirements, python: str, scratch: Path
) -> _Resolution:
    """Resolve the file for one Python, and add each preference that can be met along with it.

    In order, those are the model's libraries, xplain's own dependencies, and then known limits.
    """
    resolution = _Resolution(file, python, scratch)
    resolution.resolve()

    exact = specifiers(needs, exactly=True)
    near = specifiers(needs, exactly=False)
    for name in needs.saved:
        listed = resolution.listed_as(name) or distribution(name, needs)
        lines = dict.fromkeys([listed + exact[name], listed + near[name]])
        if not any(resolution.prefer([line]) for line in lines):
            resolution.unmet += 1

    # A file may pin an old version of one of xplain's tools, such as Typer. Then only those are
    # added here that must suit its NumPy.
    of_xplain = {name: name + floor for name, floor in own_requirements((), python).items()}
    if not resolution.prefer(list(of_xplain.values())):
        resolution.prefer([line for name, line in of_xplain.items() if name in _COMPILED])

    for name, floor in needs.floors.items():
        resolution.prefer_limit(name, f">={floor}")
    # Old wheels do not state which later releases break them, whoever chose those wheels.
    for name in (*PICKLED_PACKAGES, *CORE):
        listed_as = resolution.listed_as(name)
        if listed_as:
            for other, cap in companions(needs, {name: resolution.versions[listed_as]}).items():
                resolution.prefer_limit(other, f"<{cap}")
    return resolution


def _best_python(
    file: RequirementsFile, needs: Requirements, scratch: Path, shown: str
) -> tuple[str, _Resolution]:
    """The interpreter on which the file can be installed with the most of the model's versions."""
    running = "{}.{}".format(*sys.version_info)
    resolutions = []
    failures = []
    interpreters = {}
    for python in pythons_for(needs):
        try:
            resolution = _resolve_for(file, needs, python, scratch)
        except uv.NoSolution as error:
            failures.append(error.message)
            continue
        interpreter = sys.executable if python == running else uv.find_python(python, scratch)
        if interpreter and not resolution.unmet:
            return interpreter, resolution
        resolutions.append(resolution)
        interpreters[python] = interpreter

    if not resolutions:
        raise XplainError(
            f"What {file.path} lists cannot be installed ({failures[0]})",
            f"correct it, or give the environment that trained the model with "
            f"{option('python', 'PATH')}",
        )
    best = min(resolutions, key=lambda tried: (tried.unmet, not interpreters[tried.python]))
    interpreter = interpreters[best.python]
    if interpreter:
        return interpreter, best
    raise python_needed(best.python, shown)
