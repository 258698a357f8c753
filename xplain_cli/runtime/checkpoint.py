"""A batch's work in progress, kept in a folder beside the output until it is complete.

The folder holds `rows`, the output so far, and `state.json`, which says how much of it is whole.
docs/batches.md gives the format.
"""

import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import filelock
import orjson

from xplain_cli.errors import XplainError
from xplain_cli.feedback import notice
from xplain_cli.io.destination import put_in_place, writing
from xplain_cli.io.formats import arrow_to_parquet
from xplain_cli.runtime.job import ChunkResult
from xplain_cli.text import count

FORMAT = 1
_START_AGAIN = "leave out --resume to start again"


class Checkpoint:
    def __init__(self, output: Path) -> None:
        self._output = output
        target = output.resolve()
        self._folder = target.with_name(f"{target.name}.partial")
        self._rows, self._state, self._draft, self._parquet, lock = (
            self._folder / name for name in ("rows", "state.json", "state.new", "parquet", "lock")
        )
        self._lock = filelock.FileLock(lock, timeout=0)
        self._made: dict[str, Any] = {}
        self._size = self._checksum = 0

    def __enter__(self) -> Self:
        with writing(self._output):
            self._folder.mkdir(exist_ok=True)
            try:
                self._lock.acquire()
            except filelock.Timeout:
                raise XplainError(
                    f"Another run is writing {self._output}", "wait for it, or choose another -o"
                ) from None
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        saved = self._state.exists()
        if saved and error is not None and self._size:
            error.add_note("The finished rows are saved: run again with --resume to carry on.")
        # Only xplain's own files go, and the lock last, so that a second run cannot slip in.
        for path in (self._draft, self._parquet, *(() if saved else (self._rows,))):
            path.unlink(missing_ok=True)
        if not saved:
            with suppress(OSError):
                Path(self._lock.lock_file).unlink()
        self._lock.release()
        with suppress(OSError):
            self._folder.rmdir()

    def begin(self, made: dict[str, Any], resume: bool) -> ChunkResult | None:
        """Returns the last chunk that an earlier run finished, if this one is to carry on."""
        self._made = orjson.loads(orjson.dumps(made))
        if not self._state.exists():
            return None
        if not resume:
            notice(f"Starting {self._output} again. With --resume, an unfinished run carries on.")
            return None
        try:
            state = orjson.loads(self._state.read_bytes())
            self._check_same_run(state)
            whole = self._holds(state["bytes"], state["crc32"])
            done = ChunkResult(None, state["next_row"], state["rows"], state["unconverged"])
        except (orjson.JSONDecodeError, KeyError, TypeError):
            whole = False
        if not whole:
            notice("The saved work is damaged, so this run starts from the first row.")
            return None
        self._size, self._checksum = state["bytes"], state["crc32"]
        notice(f"Resuming after {count(done.rows, 'finished row')}.")
        return done

    def _check_same_run(self, state: dict[str, Any]) -> None:
        if state["format"] != FORMAT:
            problem = f"The saved work has format {state['format']}, from another xplain version"
            raise XplainError(problem, f"finish it with that version, or {_START_AGAIN}")
        then, now = _facts(state["made"]), _facts(self._made)
        if changed := [fact for fact in then | now if then.get(fact) != now.get(fact)]:
            raise XplainError(
                f"The run cannot be resumed, because {' and '.join(changed)} changed",
                f"put that back, or {_START_AGAIN}",
            )

    def _holds(self, size: int, checksum: int) -> bool:
        """After a power cut the state may be ahead of the rows."""
        if not self._rows.exists() or self._rows.stat().st_size < size:
            return False
        found = 0
        with self._rows.open("rb") as file:
            for start in range(0, size, 1 << 24):
                found = zlib.crc32(file.read(min(1 << 24, size - start)), found)
        return found == checksum

    def append(self, chunk: ChunkResult) -> None:
        header, body = chunk.result
        content = body if self._size else header + body
        size, checksum = self._size + len(content), zlib.crc32(content, self._checksum)
        state = {
            "format": FORMAT,
            "made": self._made,
            "next_row": chunk.next_row,
            "rows": chunk.rows,
            "unconverged": chunk.unconverged,
            "bytes": size,
            "crc32": checksum,
        }
        with writing(self._output):
            if not self._size:  # An earlier run's work is kept until there is new work to save.
                self._state.unlink(missing_ok=True)
            with self._rows.open("ab") as file:
                file.truncate(self._size)
                file.write(content)
            self._draft.write_bytes(orjson.dumps(state))
            self._draft.replace(self._state)
        self._size, self._checksum = size, checksum

    def finish(self) -> None:
        with writing(self._output):
            finished = self._rows
            if self._output.suffix.lower() == ".parquet":
                finished = self._parquet
                arrow_to_parquet(self._rows, finished, self._made)
            put_in_place(finished, self._output)
            self._state.unlink()


def _facts(made: dict[str, Any]) -> dict[str, Any]:
    return {
        **{f"the {role} file": file["sha256"] for role, file in made["files"].items()},
        **{f"the {name} version": version for name, version in made["versions"].items()},
        **{f"--{name.replace('_', '-')}": value for name, value in made["options"].items()},
    }
