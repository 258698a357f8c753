"""Output files: checked before the work starts, and never left half written."""

import errno
import os
import shutil
import stat
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from xplain_cli.core.errors import UsageError, XplainError


def check_destination(
    path: Path, flag: str, suffixes: Sequence[str], inputs: Iterable[str]
) -> None:
    """Refuse a path that cannot be written, or whose writing would harm one of the `inputs`."""
    inputs = list(inputs)
    check_not_input(path, flag, inputs)
    if path.exists():
        if not path.is_file():
            raise XplainError(f"{path} is not a file", f"give {flag} a file name")
        if not path.stat().st_mode & stat.S_IWUSR:  # Renaming over it would succeed.
            raise XplainError(f"{path} is read-only", "choose another name, or make it writable")
    parents = (parent for parent in path.resolve().parents if parent.exists())
    if any(_is_among(parent.stat(), inputs) for parent in parents):
        raise XplainError(f"{path} would become part of an input folder", "choose another folder")
    if path.suffix.lower() not in suffixes:
        raise UsageError(
            f"{flag} cannot write {path.name}", f"end the name in {' or '.join(suffixes)}"
        )
    folder = path.resolve().parent
    if not folder.is_dir():
        raise XplainError(f"There is no folder {path.parent}", f"create it, or change {flag}")
    if not os.access(folder, os.W_OK):
        raise XplainError(f"The folder {path.parent} is not writable", f"change {flag}")


def check_not_input(path: Path, flag: str, inputs: Iterable[str]) -> None:
    if path.exists() and _is_among(path.stat(), inputs):
        raise XplainError(f"{flag} names {path}, which is an input", "choose another name")


def check_standard_output(inputs: Iterable[str], output: os.stat_result | None = None) -> None:
    """Refuse to write onto an input, as `>> data.csv` would."""
    output = output or os.fstat(1)
    if stat.S_ISREG(output.st_mode) and _is_among(output, inputs):
        raise XplainError("Standard output goes to one of the input files", "send it elsewhere")


def _is_among(file: os.stat_result, inputs: Iterable[str]) -> bool:
    """Whether this file or folder is one of the inputs, of which "-" is standard input."""
    paths = [path for path in inputs if path == "-" or Path(path).exists()]
    statuses = (os.fstat(0) if path == "-" else Path(path).stat() for path in paths)
    return any(os.path.samestat(file, status) for status in statuses)


@contextmanager
def writing(name: object) -> Iterator[None]:
    """Turn a failure to write into an error that names the file."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            problem = f"There is no room left on the disk for {name} ({os.strerror(error.errno)})"
            raise XplainError(problem, "free some space") from error
        problem = f"{name} cannot be written ({error.strerror or error})"
        raise XplainError(problem, "check its folder and permissions") from error


def put_in_place(finished: Path, path: Path) -> None:
    """Flush a `finished` file to disk, and rename it to `path` with any older file's permissions.

    The two must be on one file system. A link at `path` is followed, not replaced.
    """
    with finished.open("rb+") as file:
        os.fsync(file.fileno())
    if path.exists():
        shutil.copymode(path, finished)
    finished.replace(path.resolve())


def write_whole(path: Path, content: bytes) -> None:
    """Write a file in one step: an older one at `path` stays until the new one is complete."""
    with (
        writing(path),
        tempfile.TemporaryDirectory(".partial", ".", path.resolve().parent) as folder,
    ):
        draft = Path(folder, "draft")
        draft.write_bytes(content)
        put_in_place(draft, path)
