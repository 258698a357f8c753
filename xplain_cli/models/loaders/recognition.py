"""Tell a model file's format from its content, without running any of it."""

import bz2
import gzip
import lzma
import pickletools
import re
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path

from xplain_cli.core.errors import XplainError, describe
from xplain_cli.models.libraries import FORMATS, titles_with_own_files

AS_FUNCTION = "call it from a Python function, and give that as score.py:predict"
_OR_ONNX = f"export it to ONNX, or {AS_FUNCTION}"
_HEAD = 4096  # the bytes at a file's start that its format is told from
_TABLE_SUFFIXES = {".csv", ".tsv", ".parquet", ".pq", ".xlsx"}
# Patterns for the start of a file. The first that fits decides.
_STARTS = {
    "PyTorch": rb"\x80.(\x95.{8})?\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19",
    "safetensors": rb'.{4}\0{4}\{"',
    **{form.name: form.start for form in FORMATS.values() if form.start},
    "pickle": rb"\x80[\x02-\x05]|\x04\x22\x4d\x18|ZF0x",  # also joblib's lz4 and its old form
    "PMML": rb"(\xef\xbb\xbf)?\s*(<.*)?<(\w+:)?PMML",
    "Keras or HDF5": rb"\x89HDF",
    "TensorFlow Lite": rb".{4}TFL3",
    "R": rb"RD[XAB]\d\n|[XB]\n\0\0\0[\x02\x03]|A\n[23]\n",
    "H2O": rb".{0,64}hex\.[a-z]+\.",
    "XGBoost dump": rb'booster\[0\]:|0:(\[|leaf)|\[\s*\{\s*"nodeid"',
    "LightGBM dump": rb'\{\s*"name":\s*"tree"',
}
# By the name of a file in an archive or a folder.
_MEMBERS = {
    "MLmodel": "MLflow archive",
    **{form.member: form.name for form in FORMATS.values() if form.member},
    "data.pkl": "PyTorch",
    "model.weights.h5": "Keras",
    "saved_model.pb": "TensorFlow",
    "model.ini": "H2O",
}
# The formats that are not read, and the way round each.
_NOT_READ = {
    **dict.fromkeys(("PyTorch", "safetensors", "Keras", "Keras or HDF5"), _OR_ONNX),
    **dict.fromkeys(("TensorFlow", "TensorFlow Lite"), _OR_ONNX),
    "PMML": f"load it with a scorer such as pypmml, {AS_FUNCTION}",
    "H2O": f"load it with the h2o package, {AS_FUNCTION}",
    "R": "save a booster with xgb.save, lgb.save or catboost.save_model, or load it with rpy2, "
    + AS_FUNCTION,
    **dict.fromkeys(("XGBoost dump", "LightGBM dump"), "save it with save_model, not dump_model"),
    "MLflow archive": "unpack it, and give the folder that holds MLmodel",
}


def recognise(path: Path) -> str:
    """The name of a format that xplain reads. Any other file gets an error that says what it is."""
    if not path.is_file():
        raise no_file(path)
    with path.open("rb") as file:
        head = file.read(_HEAD)
    if not head:
        raise XplainError(f"{path} is empty", "save the model again")
    if head.startswith(b"version https://git-lfs"):
        raise XplainError(f"{path} is a Git LFS pointer, not the model", "run: git lfs pull")
    kind = _format_of_file(path, head)
    if kind is None or kind in _NOT_READ:
        raise _not_read(path, kind, head)
    return kind


def _format_of_file(path: Path, head: bytes) -> str | None:
    """The format of a file that starts with `head`, whether or not xplain reads it, or None."""
    if head.startswith(b"PK\x03\x04"):
        return _format_of_zip(path)
    inside = decompressed(path, head)
    if inside is not None:
        return _format_of_compressed(path, inside)
    return _format_by_start(head) or ("pickle" if _is_old_pickle(path) else None)


def _format_of_compressed(path: Path, inside: bytes) -> str | None:
    """The format of what a compressed file holds. Only a pickle can be loaded without unpacking."""
    kind = _format_by_start(inside)
    if kind not in (None, "pickle", *_NOT_READ):
        raise XplainError(f"{path} is a compressed {kind} file", "unpack it first")
    if inside[257:262] == b"ustar":
        raise XplainError(f"{path} is a tar archive", "unpack it, and give the model in it")
    if re.match(rb"c(copy_reg|__builtin__)\n", inside):  # protocols 0 and 1
        return "pickle"
    return kind


def damaged(path: Path, kind: str, error: BaseException | None = None) -> XplainError:
    """The error for a file of this format that cannot be read."""
    cause = f" ({describe(error)})" if error else ""
    return XplainError(
        f"{path} is a damaged or cut off {kind} file{cause}", "copy or save the model again"
    )


def _format_by_start(head: bytes) -> str | None:
    return next((name for name, start in _STARTS.items() if re.match(start, head, re.S)), None)


def _format_by_members(members: list[str]) -> str | None:
    held = {member.rpartition("/")[2] for member in members}
    return next((kind for name, kind in _MEMBERS.items() if name in held), None)


def _format_of_zip(path: Path) -> str | None:
    try:
        with zipfile.ZipFile(path) as archive:
            return _format_by_members(archive.namelist())
    except zipfile.BadZipFile:
        raise damaged(path, "zip") from None


def decompressed(path: Path, head: bytes, size: int = 512) -> bytes | None:
    """The first `size` bytes that a compressed file holds, or None for another file.

    `head` is the start of the file as it is. A zlib stream, which joblib writes, is unpacked from
    `head` alone. If that yields nothing yet, the result is the mark that starts a pickle.
    """
    openers = {b"\x1f\x8b": gzip, b"BZh": bz2, b"\xfd7zXZ": lzma, b"]\0\0": lzma}
    try:
        if re.match(rb"x[\x01\x5e\x9c\xda]", head):
            return zlib.decompressobj().decompress(head, size) or b"\x80\x04"
        for start, library in openers.items():
            if head.startswith(start):
                with library.open(path) as file:
                    return bytes(file.read(size))
    except (EOFError, OSError, zlib.error, lzma.LZMAError):
        raise damaged(path, "compressed") from None
    return None


def _is_old_pickle(path: Path) -> bool:
    """Whether it is a pickle of protocol 0 or 1.

    Those have no mark at their start, so all their opcodes are read.
    """
    with suppress(ValueError, MemoryError, OverflowError), path.open("rb") as file:
        if file.read(1) in b"c(]}":
            file.seek(0)
            return all(pickletools.genops(file))
    return False


def no_file(path: Path) -> XplainError:
    """The error for a path that is no file, or for a folder that holds no model to load."""
    if not path.is_dir():
        problem = f"{path} is not a file" if path.exists() else f"There is no file {path}"
        return XplainError(problem, "give the path of the saved model")
    below = sorted([*path.glob("*/MLmodel"), *path.glob("*/*/MLmodel")])
    if below:
        return XplainError(f"{path} is not itself an MLflow model", f"give {below[0].parent}")
    kind = _format_by_members([member.name for member in path.iterdir()])
    if kind in _NOT_READ:
        return _not_read(path, kind, b"")
    return XplainError(
        f"{path} is a folder with no saved model in it",
        "give the path of the saved model",
    )


def _not_read(path: Path, kind: str | None, head: bytes) -> XplainError:
    """The error for a file that xplain does not read. `kind` is its format, if that is known."""
    if kind is not None:
        return XplainError(
            f"{path} is in the {kind} format, which xplain does not read", _NOT_READ[kind]
        )
    if _TABLE_SUFFIXES.intersection(map(str.lower, path.suffixes[-2:])) or head[:4] == b"PAR1":
        return XplainError(
            f"{path} is a table, not a model, so the arguments may be swapped",
            "give the model first and the data second",
        )
    if path.suffix.lower() == ".py":
        return XplainError(f"{path} is a script", f"name its function, as in {path}:predict")
    return XplainError(
        f"{path} does not load as a model: it is damaged, or in a format that xplain does not know",
        f"give a pickle, {titles_with_own_files()} file, or {AS_FUNCTION}",
    )
