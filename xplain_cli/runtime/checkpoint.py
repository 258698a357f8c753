"""A batch's work in progress, kept in a folder beside the output until it is complete.

The folder holds `rows`, the output so far, and `state.json`, which says how much of it is whole.
docs/batches.md gives the format.
"""

import zlib
from collections.abc import Sequence
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path
from typing import Any

import filelock
import orjson
from typing_extensions import Self

from xplain_cli.core.errors import XplainError
from xplain_cli.core.feedback import notice
from xplain_cli.core.options import Options
from xplain_cli.core.text import count, option
from xplain_cli.io.destination import put_in_place, writing
from xplain_cli.io.formats import Format, arrow_to_parquet
from xplain_cli.runtime.executors import Executor
from xplain_cli.runtime.resuming import (
    START_AGAIN,
    Run,
    check_same_inputs,
    check_same_results,
)
from xplain_cli.runtime.tasks import ChunkResult

FORMAT = 1  # the version of the layout of `state.json`
_BYTES_PER_READ = 1 << 24  # in taking a checksum, so that a large output need not fit in memory
_KEYS = {"made", "next_row", "rows", "unconverged", "bytes", "crc32"}  # "made" is the provenance
_RESUME = option("resume")


def add_counts(totals: Sequence[int], more: Sequence[int]) -> list[int]:
    """Add a chunk's counts to the totals, entry by entry. The shorter list is padded with zeros.

    A chunk's result is its header and its lines, which may be followed by such counts.
    """
    return list(map(sum, zip_longest(totals, more, fillvalue=0)))


class Checkpoint:
    """Writes an output file a chunk at a time, so that a run which is stopped can be resumed.

    It is a context manager, which holds the lock on the output.
    """

    def __init__(self, output: Path) -> None:
        self._output = output
        target = output.resolve()
        self._folder = target.with_name(f"{target.name}.partial")
        self._rows = self._folder / "rows"
        self._state = self._folder / "state.json"
        self._draft = self._folder / "state.new"  # the next state, until it is written whole
        self._parquet = self._folder / "parquet"
        self._lock = filelock.FileLock(self._folder / "lock", timeout=0)
        self._provenance: dict[str, Any] = {}
        self._resumed: dict[str, Any] | None = None  # the saved state that this run carries on from
        self._size = 0  # of the finished part of `rows`, in bytes
        self._checksum = 0  # the CRC-32 of those bytes
        self._counts: list[int] = []

    def __enter__(self) -> Self:
        """Make the folder and take the lock. It is an error if another run holds that."""
        with writing(self._output):
            self._folder.mkdir(exist_ok=True)
            try:
                self._lock.acquire()
            except filelock.Timeout:
                raise XplainError(
                    f"Another run is writing {self._output}", "wait for it, or choose another -o"
                ) from None
            except NotImplementedError:
                notice(f"This file system has no locks, so let no other run write {self._output}.")
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        """Release the lock, and remove the folder unless it holds work that can be resumed."""
        saved = self._state.exists()
        if saved and error is not None and self._size:
            note = f"The finished rows are saved: run again with {_RESUME} to carry on."
            vars(error).setdefault("__notes__", []).append(note)  # `add_note`, before Python 3.11
        # Only xplain's own files go, and the lock last, so that a second run cannot slip in.
        self._draft.unlink(missing_ok=True)
        self._parquet.unlink(missing_ok=True)
        if not saved:
            self._rows.unlink(missing_ok=True)
            with suppress(OSError):
                Path(self._lock.lock_file).unlink()
        self._lock.release()
        with suppress(OSError):
            self._folder.rmdir()

    def saved(self) -> dict[str, Any] | None:
        """The provenance of the unfinished run, if there is one."""
        state = self._read_state()
        return dict(state["made"]) if state else None

    def begin(self, provenance: dict[str, Any], defaults: dict[str, Any], resume: bool) -> None:
        """Note this run's provenance and, to `resume`, load the saved state.

        A saved run that had other files or options is refused. `defaults` stand in for the options
        that its release did not have.
        """
        self._provenance = orjson.loads(orjson.dumps(provenance))
        if resume:
            self._resumed = self._state_to_resume(defaults)
        elif self._state.exists():
            notice(f"Starting {self._output} again. With {_RESUME}, an unfinished run carries on.")

    def write(
        self, run: Run, encode: Format, options: Options, workers: Executor | None
    ) -> list[int]:
        """Answer the rows that are left, saving each chunk, and put the output in place.

        Returns the totals of the chunks' counts, those of the earlier runs included.
        """
        after = ChunkResult()
        state = self._resumed
        if state:
            with self._rows.open("rb+") as saved:
                saved.truncate(state["bytes"])
                check_same_results(run, encode, options, saved)
            self._size = state["bytes"]
            self._checksum = state["crc32"]
            self._counts = state.get("counts", [])
            after = ChunkResult(None, state["next_row"], state["rows"], state["unconverged"])
            notice(f"Resuming after {count(after.rows, 'finished row')}.")
        for chunk in run(None, after, workers):
            self._append(chunk)
        self._finish()
        return self._counts

    def _read_state(self) -> dict[str, Any] | None:
        """The content of `state.json`, or None if it is missing or damaged."""
        try:
            state = orjson.loads(self._state.read_bytes())
            if state["format"] != FORMAT:
                problem = f"The saved work has format {state['format']}, from another version"
                raise XplainError(problem, f"finish it with that xplain, or {START_AGAIN}")
            is_whole = state.keys() >= _KEYS and state["made"].keys() >= {"files", "options"}
        except (FileNotFoundError, orjson.JSONDecodeError, KeyError, TypeError, AttributeError):
            return None
        return dict(state) if is_whole else None

    def _state_to_resume(self, defaults: dict[str, Any]) -> dict[str, Any] | None:
        """The saved state, or None if there is none or `rows` does not match it."""
        state = self._read_state()
        if state:
            check_same_inputs(state["made"], self._provenance, defaults)
            if self._holds(state["bytes"], state["crc32"]):
                return state
        if self._state.exists():
            notice("The saved work is damaged, so this run starts from the first row.")
        return None

    def _holds(self, size: int, checksum: int) -> bool:
        """Whether `rows` starts with these bytes. After a power cut, it may lag the state."""
        if not self._rows.exists() or self._rows.stat().st_size < size:
            return False
        actual = 0
        with self._rows.open("rb") as file:
            for start in range(0, size, _BYTES_PER_READ):
                actual = zlib.crc32(file.read(min(_BYTES_PER_READ, size - start)), actual)
        return actual == checksum

    def _append(self, chunk: ChunkResult) -> None:
        """Add a chunk's lines to `rows`, and then save the state that counts them.

        In that order, a kill between the two loses only this chunk.
        """
        header, body, *counts = chunk.result
        self._counts = add_counts(self._counts, counts)
        content = body if self._size else header + body
        size = self._size + len(content)
        checksum = zlib.crc32(content, self._checksum)
        state = {
            "format": FORMAT,
            "made": self._provenance,
            "next_row": chunk.next_row,
            "rows": chunk.rows,
            "unconverged": chunk.unconverged,
            "bytes": size,
            "crc32": checksum,
        }
        if counts:
            state["counts"] = self._counts
        with writing(self._output):
            if not self._size:  # An earlier run's work is kept until there is new work to save.
                self._state.unlink(missing_ok=True)
            with self._rows.open("ab") as file:
                file.truncate(self._size)
                file.write(content)
            self._draft.write_bytes(orjson.dumps(state))
            self._draft.replace(self._state)
        self._size = size
        self._checksum = checksum

    def _finish(self) -> None:
        """Move the finished rows to the output's path, as Parquet if its name asks for that."""
        with writing(self._output):
            finished = self._rows
            if self._output.suffix.lower() == ".parquet":
                finished = self._parquet
                arrow_to_parquet(self._rows, finished, self._provenance)
            put_in_place(finished, self._output)
            self._state.unlink()
