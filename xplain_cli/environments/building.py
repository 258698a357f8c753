"""Build environments, and folders of packages to add to one, and keep them in the cache.

Each is made in a scratch folder and then renamed. So a run that is killed, or two that run at once,
never leave half of one behind.
"""

import hashlib
import os
import platform
import shlex
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from xplain_cli.core.errors import XplainError
from xplain_cli.core.feedback import aside
from xplain_cli.core.text import listing, option
from xplain_cli.environments import uv
from xplain_cli.environments.installed import Environment, interpreter
from xplain_cli.environments.versions import companions, specifiers
from xplain_cli.models.libraries import BY_PACKAGE, PICKLED_PACKAGES
from xplain_cli.models.loaders.needs import CORE, Requirements, package, release

PYTHONS = ("3.12", "3.11", "3.10", "3.13", "3.14")  # those with the widest choice of wheels first
_PACKAGE = Path(__file__).parent.parent
_DAY = 86_400  # in seconds. A scratch folder that is older was left by a run that was killed.
_WHEELS_ONLY = ("--only-binary", ":all:")


def cache_folder() -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "xplain")
    return Path(os.environ.get("XPLAIN_CACHE_DIR") or home).absolute()


def cached(name: str, key: object, make: Callable[[Path, Path], Path]) -> Path:
    """The path of a file or folder in the cache, which is made if there is none for this `key`.

    `make` gets a scratch folder and the final path, and returns what to keep there.
    """
    digest = hashlib.sha256(repr((key, platform.machine())).encode()).hexdigest()[:12]
    final = cache_folder() / f"{name}-{digest}"
    if final.exists():
        return final
    try:
        final.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(prefix="unfinished-", dir=final.parent)
    except OSError as error:
        problem = f"The cache {final.parent} cannot be written ({error.strerror})"
        raise XplainError(problem, "set XPLAIN_CACHE_DIR to a folder that can") from error
    with scratch:
        for left in final.parent.glob("unfinished-*"):
            with suppress(OSError):
                if left.stat().st_mtime < time.time() - _DAY:
                    shutil.rmtree(left)
        made = make(Path(scratch.name), final)
        try:
            made.rename(final)
        except OSError:
            if not final.exists():  # Otherwise another run was quicker.
                raise
    return final


def own_requirements(extras: Sequence[str], python: str) -> dict[str, str]:
    """xplain's own dependencies on this Python, with these extras: a specifier for each package."""
    from importlib.metadata import requires

    from packaging.requirements import Requirement

    minor = ".".join(python.split(".")[:2])
    settings = [
        {"python_version": minor, "python_full_version": python, "extra": extra}
        for extra in extras or [""]
    ]
    return {
        package(requirement.name): str(requirement.specifier)
        for requirement in map(Requirement, requires("xplain-cli") or ())
        if requirement.name != "uv"
        and (not requirement.marker or any(map(requirement.marker.evaluate, settings)))
    }


def distribution(name: str, needs: Requirements) -> str:
    """What to install for a package: its build for the CPU, where the version needed has one."""
    build = BY_PACKAGE[name].cpu_build if name in BY_PACKAGE else None
    if build is None or sys.platform == "darwin":
        return name
    saved = needs.saved.get(name)
    return name if saved and release(saved) < release(build.since) else build.package


def _lines(wanted: Mapping[str, str], needs: Requirements) -> list[str]:
    """Lines for a requirements file, from a specifier for each package."""
    return [distribution(name, needs) + specifier for name, specifier in wanted.items()]


def copy_of_xplain(environment: Environment) -> Path:
    """A folder that holds only this package. Each environment compiles its own kernels there."""
    files = [
        path for path in _PACKAGE.rglob("*.*") if "__pycache__" not in path.parts and path.is_file()
    ]
    state = [(str(file), file.stat().st_mtime_ns) for file in sorted(files)]

    def make(scratch: Path, _: Path) -> Path:
        no_cache = shutil.ignore_patterns("__pycache__")
        return shutil.copytree(_PACKAGE, scratch / "copy" / _PACKAGE.name, ignore=no_cache).parent

    return cached("xplain", (state, environment.executable), make)


def additions(base: Environment, lacking: Mapping[str, str], needs: Requirements) -> Path:
    """A folder with the packages that an environment lacks, in versions that go with its own."""
    # The libraries that a model may depend on stay in the versions that the environment has.
    fixed = {
        name: version.partition("+")[0]
        for name, version in base.versions.items()
        if (name in CORE or name in PICKLED_PACKAGES) and name not in lacking
    }
    limits = [f"{name}=={version}" for name, version in fixed.items()]
    limits += [f"{name}<{cap}" for name, cap in companions(needs, fixed).items()]
    held = [f"{name}=={version}" for name, version in sorted(base.versions.items())]

    def make(scratch: Path, final: Path) -> Path:
        aside(f"Fetching {listing(sorted(lacking))} into {final}, to use with {base.prefix}.")
        python = ("--python", base.executable)
        try:
            needed = uv.missing(scratch, [*python, *_WHEELS_ONLY], _lines(lacking, needs), limits)
        except uv.NoSolution as error:
            problem = (
                f"{listing(sorted(lacking))} cannot be added to {base.prefix} ({error.message})"
            )
            raise XplainError(problem, "install what is lacking there yourself") from error
        new = [line for line in needed if line not in held and line.split("==")[0] not in fixed]
        uv.install(scratch, new, *python, "--target", "added")
        return scratch / "added"

    return cached("added", (base.python, held, sorted(lacking.items())), make)


def environment_for(needs: Requirements) -> Environment:
    """A cached environment with the versions that saved the model."""
    wanted = sorted(specifiers(needs, exactly=True).items())
    shown = listing(
        [name + specifier.replace("==", " ") for name, specifier in wanted if name in needs.saved]
    )
    shown = shown or "older libraries"

    def make(scratch: Path, final: Path) -> Path:
        aside(f"Fetching an environment with {shown} into {final}. This is done once.")
        python, packages = _first_that_resolves(needs, scratch, shown)
        uv.create(scratch, python)
        uv.install(scratch, packages, "--python", "env")
        return scratch / "env"

    version = needs.saved.get("scikit-learn")
    name = f"scikit-learn-{version}" if version else "libraries"
    return cached_environment(name, (wanted, needs.python, own_requirements((), PYTHONS[0])), make)


def cached_environment(name: str, key: object, make: Callable[[Path, Path], Path]) -> Environment:
    """As `cached`, for an environment. One whose Python has been removed is made again."""
    folder = cached(name, key, make)
    if interpreter(folder) is None:
        shutil.rmtree(folder, ignore_errors=True)
        cached(name, key, make)
    return Environment.at(folder)


def pythons_for(needs: Requirements) -> list[str]:
    """The versions of Python that could run the model, the likeliest first."""
    running = "{}.{}".format(*sys.version_info)
    stated = [needs.python] if release(needs.python) >= (3, 10) else []
    if stated and needs.holds_code:  # Only the Python that saved bytecode can run it.
        return stated
    return list(dict.fromkeys([*stated, running, *PYTHONS]))


def python_needed(python: str, purpose: str) -> XplainError:
    """The error for a version of Python that is not installed, with the command to install it."""
    command = shlex.join([uv.program(), "python", "install", python])
    problem = f"Python {python} is needed for {purpose}, and is not installed"
    return XplainError(problem, "install it, and run this again", [{"command": command}])


def _first_that_resolves(needs: Requirements, scratch: Path, shown: str) -> tuple[str, list[str]]:
    """The path of an installed Python on which the model's libraries resolve, and the packages.

    Exact versions are tried on each Python first, and then other patch releases. Pythons that are
    not installed come last, only so that the error can say which to install.
    """
    paths: dict[str, str | None] = {"{}.{}".format(*sys.version_info): sys.executable}
    failures = []

    def attempts() -> Iterator[tuple[str, bool]]:
        for exactly in (True, False):
            for python in pythons_for(needs):
                if python not in paths:
                    paths[python] = uv.find_python(python, scratch)
                if paths[python]:
                    yield python, exactly
        yield from ((python, False) for python in pythons_for(needs) if not paths[python])

    for python, exactly in attempts():
        try:
            packages = _resolved(needs, exactly, python, scratch)
        except uv.NoSolution as error:
            failures.append(error.message)
            if "not found in the" in error.message:  # No other Python would help.
                break
            continue
        path = paths[python]
        if path:
            return path, packages
        raise python_needed(python, shown)
    raise XplainError(
        f"The package index has no wheels of {shown} that go together ({failures[0]})",
        f"give the environment that trained the model with {option('python', 'PATH')}",
    )


def _resolved(needs: Requirements, exactly: bool, python: str, scratch: Path) -> list[str]:
    """Every package, as `name==version`, that xplain and the model need on this Python."""
    wanted = specifiers(needs, exactly)
    saved = {name: specifier for name, specifier in wanted.items() if name in needs.saved}
    return uv.resolve(
        scratch,
        ["--python-version", python, *_WHEELS_ONLY],
        requirements=_lines(own_requirements((), python), needs) + _lines(saved, needs),
        constraints=[name + specifier for name, specifier in wanted.items()],
    )
