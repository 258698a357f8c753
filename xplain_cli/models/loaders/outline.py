"""Read what a saved file holds, without importing or calling anything that it names.

A pickle is a program that looks up classes and functions by name, and calls them. Here every name
stands for a placeholder that only records what it is given. What comes out is the outline of the
saved object: the same nesting, class names and plain values, and no behaviour.
"""

import io
import json
import math
import pickle
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

_NUMPY_FILE = b"\x93NUMPY"
_LONGEST_FRAME = 1 << 17  # pickle ends a frame once it has passed half of this
_HOLDS_OBJECTS = 1  # a bit of the flags in the pickled state of a NumPy dtype
_BYTES_PER_CHARACTER = 4  # NumPy keeps text as UTF-32.


class Saved:
    """The placeholder for an object of a class that is named in a file."""

    module = ""
    name = ""
    contents: list[Any]  # its arguments, items and state

    def __new__(cls, *arguments: Any, **_: Any) -> "Saved":
        saved = super().__new__(cls)
        saved.contents = list(arguments)
        if cls.name == "_reconstructor":  # The oldest protocols make every object through this.
            saved.module = arguments[0].module
            saved.name = arguments[0].name
        return saved

    def __call__(self, *arguments: Any) -> "Saved":
        return Saved(self, *arguments)

    def __setitem__(self, key: Any, value: Any) -> None:
        self.contents.append({key: value})

    def append(self, item: Any) -> None:
        self.contents.append(item)

    add = append
    __setstate__ = append

    def attribute(self, name: str) -> Any:
        """The saved value of an attribute, or None."""
        states = [state for state in self.contents if isinstance(state, dict)]
        return next((state[name] for state in states if name in state), None)


def _placeholder(module: str, name: str, base: type[Saved] = Saved) -> type[Saved]:
    """A class that stands for `module.name`, and only records what it is given."""
    return type("Saved", (base,), {"module": module, "name": name})


class _Outliner(pickle.Unpickler):
    """An unpickler that finds only placeholders. `classes` has those that it was asked for."""

    def __init__(self, stream: io.BytesIO) -> None:
        # joblib writes an array's bytes between two opcodes, so the stream must not be read ahead.
        exact = SimpleNamespace(read=stream.read, readline=stream.readline)
        super().__init__(exact, encoding="latin-1")
        self._stream = stream
        self.classes: list[type[Saved]] = []

    def find_class(self, module: str, name: str) -> type[Saved]:
        """Give a placeholder for the name, where pickle would import it."""
        stream = self._stream

        class JoblibArray(Saved):
            def __setstate__(self, state: Any) -> None:
                self.contents = [_read_joblib_array(stream, state)]

        base = JoblibArray if name == "NumpyArrayWrapper" else Saved
        self.classes.append(_placeholder(module, name, base))
        return self.classes[-1]


def _read_joblib_array(stream: io.BytesIO, state: dict[str, Any]) -> Any:
    """Read past the array that follows in the stream, and return any objects or texts in it."""
    code = state["dtype"].contents[0]
    flags = state["dtype"].contents[-1][7]
    if flags & _HOLDS_OBJECTS:
        return _Outliner(stream).load()
    if state.get("numpy_array_alignment_bytes"):
        stream.read(stream.read(1)[0])
    is_text = code.startswith("U")
    item_size = int(code[1:]) * (_BYTES_PER_CHARACTER if is_text else 1)
    content = stream.read(math.prod(state["shape"]) * item_size)
    return _texts_of_array(content, code) if is_text else None


def _texts_of_array(content: bytes, code: str) -> list[str]:
    """The cells of a NumPy array whose type has a code such as U12."""
    characters = content.decode("utf-32-le", "replace")
    width = max(1, int(code[1:]))
    starts = range(0, len(characters), width)
    return [characters[start : start + width].rstrip("\0") for start in starts]


def outline_of_pickle(content: bytes) -> Any:
    """The outline of a pickle, as pickle or joblib writes it.

    If it cannot be read to its end, this is a flat list of an object for each class until there.
    """
    # The unpickler reads a whole frame before it looks at any of it, so a cut one is filled up.
    outliner = _Outliner(io.BytesIO(content + bytes(_LONGEST_FRAME)))
    with suppress(Exception):  # A cut or damaged pickle may raise anything.
        return outliner.load()
    return [kind() for kind in outliner.classes if kind.name != "_reconstructor"]


def outline_of_array(content: bytes) -> Any:
    """The outline of a `.npy` file's objects or texts. An array of numbers has none."""
    header = re.match(_NUMPY_FILE + rb".{4,6}\{'descr': '[<|](O|U\d+)'[^\n]*\n", content, re.DOTALL)
    if header is None:
        return None
    code = header[1].decode()
    cells = content[header.end() :]
    return outline_of_pickle(cells) if code == "O" else _texts_of_array(cells, code)


def outline_of_archive(path: Path, schema_bytes: int, array_bytes: int) -> Any:
    """The outline of a skops file, or of NumPy's file of several arrays. None if it is unreadable.

    At most `schema_bytes` are read of a skops file's schema, and `array_bytes` of each NumPy array.
    """
    # A damaged or encrypted archive may raise the errors of any of the decompressors.
    with suppress(Exception), zipfile.ZipFile(path) as archive:

        def read(member: str, size: int) -> bytes:
            with archive.open(member) as file:
                return file.read(size)

        if "schema.json" in archive.namelist():
            return _outline_of_skops(read("schema.json", schema_bytes))
        arrays = [member for member in archive.namelist() if member.endswith(".npy")]
        keys = [member.removesuffix(".npy") for member in arrays]
        return [*keys, *(outline_of_array(read(member, array_bytes)) for member in arrays)]
    return None


def _outline_of_skops(schema: bytes) -> Any:
    """The outline of a `.skops` archive, from its `schema.json`."""

    def from_node(node: dict[str, Any]) -> Any:
        """The outline of one JSON object, whose inner ones are already outlined."""
        if "__loader__" not in node:
            return node
        content = node.get("content")
        if node["__loader__"] == "JsonNode":
            return json.loads(node["content"])
        if node["__module__"] == "builtins":
            return content
        return _placeholder(node["__module__"], node["__class__"])(content)

    return json.loads(schema, object_hook=from_node)


def walk(outline: Any, is_leaf: Callable[[Saved], object] | None = None) -> Iterator[Any]:
    """Yield everything in an outline in its saved order, but nothing inside an `is_leaf` object."""
    pending = [outline]
    seen = set()  # A pickle may hold itself.
    while pending:
        thing = pending.pop()
        if isinstance(thing, Saved | dict | list | tuple):
            if id(thing) in seen:
                continue
            seen.add(id(thing))
        yield thing
        if isinstance(thing, Saved):
            if not (is_leaf and is_leaf(thing)):
                pending += reversed(thing.contents)
        elif isinstance(thing, dict):
            pending += reversed([part for pair in thing.items() for part in pair])
        elif isinstance(thing, list | tuple):
            pending += reversed(thing)


def texts_in(outline: Any) -> Iterator[str]:
    """Yield every text in an outline. An array gives its cells, if those are texts."""
    for thing in walk(outline, _is_array):
        if isinstance(thing, str):
            yield thing
        elif isinstance(thing, Saved) and _is_array(thing):
            yield from _texts_of_pickled_array(thing)


def _is_array(saved: Saved) -> bool:
    """Whether it is one of the functions through which pickle makes NumPy's arrays and scalars."""
    is_numpy = saved.module.startswith("numpy")
    return is_numpy and saved.name in ("_reconstruct", "_frombuffer", "scalar")


def _texts_of_pickled_array(array: Saved) -> Iterator[str]:
    """Yield the texts among the cells of a pickled NumPy array or scalar."""
    # Its type and its cells stand side by side: in its state if it has one, else in its arguments.
    fields = (
        array.contents[-1] if array.name == "_reconstruct" and array.contents else array.contents
    )
    if not isinstance(fields, list | tuple):
        return
    types = [field for field in fields if isinstance(field, Saved) and field.name == "dtype"]
    code = str(types[0].contents[0]) if types else ""
    for field in fields:
        if isinstance(field, Saved) and field.name == "encode":  # how protocol 2 writes bytes
            field = str(field.contents[0]).encode("latin-1", "replace")
        if isinstance(field, list):
            yield from (cell for cell in field if isinstance(cell, str))
        elif isinstance(field, bytes | bytearray) and re.fullmatch(r"U\d+", code):
            yield from _texts_of_array(bytes(field), code)
