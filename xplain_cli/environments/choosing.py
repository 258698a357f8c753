"""Choose where a command runs: here, in the active or a named environment, or in a built one."""

import json
import os
import sys
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from xplain_cli.core.errors import XplainError
from xplain_cli.core.feedback import aside
from xplain_cli.core.options import CURRENT, Options
from xplain_cli.core.text import listing, option
from xplain_cli.environments.installed import Environment
from xplain_cli.environments.versions import companions, conflicts, described, specifiers
from xplain_cli.models.loaders.needs import CORE, ENDS, Requirements, needs_of, release

# The package by which each extra is known to be installed.
EXTRAS = {
    "parquet": "pyarrow",
    "xlsx": "openpyxl",
    "plot": "matplotlib",
    "dask": "distributed",
}
_OLDEST_PYTHON = (3, 10)


@dataclass(frozen=True)
class Launch:
    """How to start the process that runs the command."""

    executable: str = sys.executable
    variables: dict[str, str] = field(default_factory=dict)  # "" unsets one


def choose(
    files: Sequence[Path], extras: Collection[str], options: Options, whole: bool = False
) -> Launch | None:
    """How to start a process that can load the model's `files`, or None to stay in this one.

    `extras` are those of xplain's that the command needs. `whole` reads all of each file for the
    versions that saved it, and not only its ends.
    """
    here = Environment.here()
    needs = _whole_needs(files) if whole else needs_of(files)
    # Bytecode from another Python can crash, and only a parent process can say so.
    in_this_environment = Launch() if needs.holds_code else None
    if options.python == CURRENT:
        return in_this_environment
    if options.python is not None:
        return _launch(_named(options.python), _whole_needs(files), extras)
    if options.requirements is None and _has(here, needs):
        has_extras = all(EXTRAS[extra] in here.versions for extra in extras)
        return in_this_environment if has_extras else _launch(here, needs, extras)

    needs = _whole_needs(files)
    if options.requirements is not None:
        chosen = _from_requirements(Path(options.requirements), needs)
    else:
        chosen = _fitting(here, needs)
    if chosen is not here:
        _announce(chosen, needs)
    return _launch(chosen, needs, extras)


def _from_requirements(path: Path, needs: Requirements) -> Environment:
    """The environment that a requirements file gives, if xplain can run on that."""
    from xplain_cli.environments.from_requirements import environment_from

    if not path.is_file():
        raise XplainError(f"There is no file {path}", "give a requirements file")
    environment = environment_from(path, needs)
    problem = _too_old(environment)
    if problem:
        raise XplainError(f"{path} gives {problem}", "allow a later version there")
    return environment


def _fitting(here: Environment, needs: Requirements) -> Environment:
    """The shell's active environment if it fits, or `here` if it can be added to, or a new one."""
    from xplain_cli.environments.building import environment_for

    active = Environment.active()
    if active and _has(active, needs) and not _too_old(active):
        return active
    if _can_add_to(here, needs):
        return here
    _check_floors(needs)
    return environment_for(needs)


def _announce(chosen: Environment, needs: Requirements) -> None:
    wanted = [name for name in (*CORE[:1], *needs.saved) if name in chosen.versions]
    shown = listing([f"{name} {chosen.versions[name]}" for name in dict.fromkeys(wanted)])
    libraries = f" with {shown}" if shown else ""
    aside(f"Running on Python {chosen.python}{libraries}, from {chosen.prefix}.")


def _whole_needs(files: Sequence[Path]) -> Requirements:
    """What the model needs, from reading all of each file. For large files, that is cached."""
    inside: list[Path] = []
    for path in files:
        inside += path.rglob("*") if path.is_dir() else [path]
    states = [
        (str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns)
        for file in inside
        if file.exists()
    ]
    if sum(size for _, size, _ in states) < ENDS / 4:
        return needs_of(files, whole=True)
    from xplain_cli.environments.building import cached

    def make(scratch: Path, _: Path) -> Path:
        (scratch / "needs").write_text(json.dumps(asdict(needs_of(files, whole=True))))
        return scratch / "needs"

    field_names = list(vars(Requirements()))  # Another release of xplain may have other fields.
    saved = cached("needs", (states, field_names), make)
    return Requirements(**json.loads(saved.read_text()))


def _has(environment: Environment, needs: Requirements) -> bool:
    """Whether the environment can run the model as it is, with every library in a fit version."""
    is_complete = needs.saved.keys() <= environment.versions.keys()
    return is_complete and not conflicts(needs, environment.versions) and _runs(environment, needs)


def _runs(environment: Environment, needs: Requirements) -> bool:
    """Whether its Python will do. That matters only if the model holds bytecode."""
    is_other = needs.python and release(needs.python)[:2] != release(environment.python)[:2]
    return not (is_other and needs.holds_code)


def _can_add_to(environment: Environment, needs: Requirements) -> bool:
    """Whether it only lacks some libraries, which would work with those that it has."""
    limits = Requirements(needs.saved, needs.floors, companions(needs, needs.saved))
    return not conflicts(limits, environment.versions) and _runs(environment, needs)


def _floors(python: str, extras: Sequence[str] = ()) -> dict[str, str]:
    """The oldest version that xplain runs with, for each of its dependencies."""
    from xplain_cli.environments.building import own_requirements

    return {
        name: specifier.lstrip(">=") for name, specifier in own_requirements(extras, python).items()
    }


def _too_old(environment: Environment) -> str:
    """A clause naming a Python or core library that is too old for xplain, or "" if none is.

    These could not be replaced without changing the model's libraries.
    """
    if release(environment.python) < _OLDEST_PYTHON:
        return f"Python {environment.python}, and xplain needs 3.10 or later"
    floors = _floors(environment.python)
    for name in conflicts(Requirements(floors={n: floors[n] for n in CORE}), environment.versions):
        return f"{name} {environment.versions[name]}, and xplain needs {floors[name]} or later"
    return ""


def _named(path: str) -> Environment:
    """The environment that the option `python` names, if xplain can run on it."""
    environment = Environment.at(Path(path).expanduser())
    problem = _too_old(environment)
    if problem:
        hint = f"without {option('python')}, it finds the nearest versions that it can run on"
        raise XplainError(f"{path} has {problem}", hint, [{"python": None}])
    return environment


def _check_floors(needs: Requirements) -> None:
    """Raise if the model was saved with a core library that is too old for xplain."""
    floors = _floors(sys.version.split()[0])
    for name in (name for name in CORE if needs.saved.get(name)):
        if release(needs.saved[name]) < release(floors[name]):
            raise XplainError(
                f"The model was saved with {described(needs, name)}, and xplain needs "
                f"{floors[name]} or later, which might misread it",
                "train it again with a later one, or export it to ONNX where it was trained",
            )


def _launch(environment: Environment, needs: Requirements, extras: Collection[str]) -> Launch:
    """How to run in an environment, with this xplain and whatever it lacks added from the cache."""
    from xplain_cli.environments.building import additions, cache_folder, copy_of_xplain

    installed = environment.versions
    wanted = specifiers(needs, exactly=False)
    is_here = environment.executable == sys.executable
    floors = _floors(environment.python, ["", *extras])
    if is_here:  # It has what xplain itself needs.
        floors = {EXTRAS[extra]: floors[EXTRAS[extra]] for extra in extras}
    outdated = conflicts(Requirements(floors=floors), installed)
    lacking = {
        name: f">={floor}"
        for name, floor in floors.items()
        if name not in installed or name in outdated
    }
    lacking |= {name: wanted[name] for name in needs.saved if name not in installed}
    paths = [] if is_here else [copy_of_xplain(environment)]
    if lacking:
        paths.append(additions(environment, lacking, needs))
    search = os.pathsep.join([*map(str, paths), *filter(None, [os.environ.get("PYTHONPATH")])])
    variables = {"PYTHONPATH": search}
    if not is_here:
        variables |= {"PYTHONDONTWRITEBYTECODE": "", "PYTHONHOME": ""}
    if not is_here and cache_folder().resolve() not in Path(environment.prefix).resolve().parents:
        # No bytecode is written into an environment of the user's.
        variables["PYTHONPYCACHEPREFIX"] = str(cache_folder() / "bytecode")
    return Launch(environment.executable, variables)
