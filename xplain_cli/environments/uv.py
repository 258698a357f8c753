"""The calls to uv, which resolves, downloads and installs."""

import os
import re
import subprocess
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from xplain_cli.core.errors import XplainError
from xplain_cli.core.text import option
from xplain_cli.environments.pip_settings import for_uv
from xplain_cli.environments.requirements_file import RequirementsFile

_INDEX_VARIABLES = ("UV_DEFAULT_INDEX", "UV_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL")


class NoSolution(XplainError):
    """The index answered, and has no such versions for that Python."""


@cache
def program() -> str:
    from uv import find_uv_bin

    return str(find_uv_bin())


def _run(arguments: Sequence[object], folder: Path, **more: str) -> str:
    """Run uv and return its output. It raises `NoSolution` if the versions cannot be met.

    It runs in `folder`, so that the settings of a project that the user is in do not apply. `more`
    holds environment variables, of which "" unsets one.
    """
    variables, flags = for_uv()
    variables = {"UV_HTTP_RETRIES": "1", **variables, **more, "UV_PYTHON_DOWNLOADS": "never"}
    variables = {name: value for name, value in variables.items() if more.get(name) != ""}
    command = [program(), *map(str, arguments)]
    if arguments[0] == "pip":
        command += flags
    done = subprocess.run(
        [*command, "--color=never"],
        cwd=folder,
        env=variables,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    if not done.returncode:
        return done.stderr if "--dry-run" in arguments else done.stdout
    # uv's error as one short line, without its drawing or any password in an address.
    said = done.stderr[max(done.stderr.find("error:"), done.stderr.find("×"), 0) :]
    said = " ".join(re.sub(r"[×╰├│─▶]|error:|//[^/\s]*@", " ", said).split())[:400].rstrip(".")
    if "No solution found" in done.stderr:
        raise NoSolution(said)
    raise XplainError(
        f"The libraries could not be fetched ({said})",
        "check the network and the index that pip or uv is set to use, or give an environment "
        f"that has them with {option('python', 'PATH')}",
    )


def find_python(version: str, folder: Path) -> str | None:
    """The path of an installed Python of this version, or None.

    uv looks on the PATH and among its own. pyenv's and conda's are added.
    """
    home = Path.home()
    pyenv = os.environ.get("PYENV_ROOT") or home / ".pyenv"
    roots = [Path(pyenv, "versions"), home / ".conda/envs"]
    conda = os.environ.get("CONDA_EXE")
    if conda:
        roots.append(Path(conda).parent.parent / "envs")
    others = [str(path) for root in roots for path in sorted(root.glob("*/bin"), reverse=True)]
    on_path = os.environ.get("PATH", "").split(os.pathsep)
    on_path = [entry for entry in on_path if not entry.endswith("shims")]
    arguments = ["python", "find", "--system", "--no-project", f"cpython{version}"]
    try:
        return _run(arguments, folder, PATH=os.pathsep.join(on_path + others)).strip()
    except XplainError:
        return None


def resolve(folder: Path, target: Sequence[object], **lists: Iterable[str]) -> list[str]:
    """Every package to install, as `name==version`, for the Python that the `target` flags name.

    The `lists` are `requirements`, and perhaps `constraints`.
    """
    for name in ("requirements", "constraints"):
        (folder / name).write_text("\n".join(lists.get(name, ())), "utf-8")
    arguments = ["pip", "compile", "requirements", "-c", "constraints"]
    flags = ["--no-header", "--no-annotate", *target]
    return [line for line in _run([*arguments, *flags], folder).splitlines() if line.strip()]


def missing(
    folder: Path, target: Sequence[object], requirements: Iterable[str], constraints: Iterable[str]
) -> list[str]:
    """As `resolve`, less what that Python has already, which therefore need not be on the index."""
    for name, lines in (("requirements", requirements), ("constraints", constraints)):
        (folder / name).write_text("\n".join(lines), "utf-8")
    arguments = ["pip", "install", "--dry-run", "--break-system-packages", "-r", "requirements"]
    said = _run([*arguments, "-c", "constraints", *target], folder)
    return re.findall(r"^ \+ (\S+==\S+)", said, re.MULTILINE)


def run_with_file(
    scratch: Path,
    file: RequirementsFile,
    arguments: Sequence[object],
    added: Sequence[str] = (),
    constraints: Sequence[str] = (),
) -> str:
    """Run `uv pip` on the user's file and some more lines, with the results that pip would give."""
    (scratch / "added").write_text("\n".join(added), "utf-8")
    (scratch / "constraints").write_text("\n".join(constraints), "utf-8")
    files = [file.for_uv(scratch), scratch / "added"]
    if arguments[0] == "install":
        listed = [word for path in files for word in ("-r", path)]
    else:
        listed = [*files]
    # pip takes the best version from all of its indexes, and uv by default from the first.
    variables = {"UV_INDEX_STRATEGY": os.environ.get("UV_INDEX_STRATEGY", "unsafe-best-match")}
    if file.names_an_index:  # To pip, that replaces the indexes of its settings. To uv, those win.
        variables |= dict.fromkeys(_INDEX_VARIABLES, "") | {"UV_NO_CONFIG": "1"}
    # A relative path is from the user's folder, but the settings of a project there must not apply.
    command = ["pip", *arguments, *listed, "-c", scratch / "constraints", "--project", scratch]
    try:
        return _run(command, Path.cwd(), **variables)
    except NoSolution:
        raise
    except XplainError as error:
        hint = f"check {file.path}, and that its indexes can be reached"
        raise XplainError(error.message, hint) from error


def create(folder: Path, python: str) -> None:
    """Make an empty virtual environment, `env` in this folder, that may be moved."""
    _run(["venv", "--no-project", "--relocatable", "--python", python, "env"], folder)


def install(folder: Path, packages: Sequence[str], *target: object) -> None:
    """Install exactly these packages, with no dependencies, where the `target` flags say."""
    (folder / "resolved").write_text("\n".join(packages), "utf-8")
    _run(["pip", "install", "--no-deps", "-r", "resolved", *target], folder)
