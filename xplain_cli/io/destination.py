"""Output files: checked before the work starts, and never left half written."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from xplain_cli.errors import UsageError, XplainError


def check_destination(
    path: Path, flag: str, suffixes: Sequence[str], inputs: Iterable[str]
) -> None:
    if path.exists():
        for each in inputs:
            if (
                os.path.samestat(path.stat(), os.fstat(0))
                if each == "-"
                else _same(path, Path(each))
            ):
                raise XplainError(f"{flag} names {path}, which is an input", "choose another name")
        if not path.is_file():
            raise XplainError(f"{path} is not a file", f"give {flag} a file name")
    if path.suffix.lower() not in suffixes:
        raise UsageError(
            f"{flag} cannot write {path.name}", f"end the name in {' or '.join(suffixes)}"
        )
    folder = path.resolve().parent
    if not folder.is_dir():
        raise XplainError(f"There is no folder {path.parent}", f"create it, or change {flag}")
    if not os.access(folder, os.W_OK):
        raise XplainError(f"The folder {path.parent} is not writable", f"change {flag}")


def _same(first: Path, second: Path) -> bool:
    return second.exists() and first.samefile(second)


@contextmanager
def writing(name: object) -> Iterator[None]:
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
    """The two must be on one file system. A link at `path` is followed, not replaced."""
    with finished.open("rb+") as file:
        os.fsync(file.fileno())
    if path.exists():
        shutil.copymode(path, finished)
    finished.replace(path.resolve())


def write_whole(path: Path, content: bytes) -> None:
    with (
        writing(path),
        tempfile.TemporaryDirectory(".partial", ".", path.resolve().parent) as folder,
    ):
        draft = Path(folder, "draft")
        draft.write_bytes(content)
        put_in_place(draft, path)
