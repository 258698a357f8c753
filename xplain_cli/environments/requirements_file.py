"""What has to be known of a requirements file without installing it.

The installer reads the file itself. Nothing here interprets a requirement: it only looks for the
files that an environment depends on, and for the few options on which uv and pip differ.
"""

import codecs
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_COMMENT = re.compile(r"(^|\s)#.*", re.MULTILINE)
_INCLUDED = re.compile(r"^(\s*(?:-r|-c|--requirement|--constraint)[=\s]*)(.+)", re.MULTILINE)
_LINKS = re.compile(r"^\s*(?:-f|--find-links)[=\s]*(?!.*:)(.+)", re.MULTILINE)
_INDEX = re.compile(r"(^|\s)(-i|--index-url)")
_HASH = re.compile(r"(^|\s)(--hash|--require-hashes)")


@dataclass(frozen=True)
class RequirementsFile:
    path: Path
    texts: dict[Path, str]  # its own and then each included file's, without comments

    @classmethod
    def at(cls, path: Path) -> "RequirementsFile":
        """Read the file, and every file that it includes with -r or -c."""
        texts: dict[Path, str] = {}
        waiting = [path.absolute()]
        while waiting:
            file = waiting.pop()
            with suppress(OSError):  # The installer reports a file that is missing.
                if file.resolve() not in map(Path.resolve, texts):
                    texts[file] = _read(file)
                    waiting += [
                        file.parent / _path(line[2]) for line in _INCLUDED.finditer(texts[file])
                    ]
        return cls(path, texts)

    @property
    def names_an_index(self) -> bool:
        return any(map(_INDEX.search, self.texts.values()))

    @property
    def has_hashes(self) -> bool:
        return any(map(_HASH.search, self.texts.values()))

    @property
    def state(self) -> object:
        """A value that changes with the file, with those that it includes, and with its wheels."""
        return list(map(os.path.expandvars, self.texts.values())), list(self._local_paths())

    def for_uv(self, scratch: Path) -> Path:
        """The file itself, or a copy if it gives `--find-links` a folder.

        pip looks for that beside the file and then in the user's folder, and passes over one that
        is not there. uv looks in only one place, which depends on its version. So in a copy, such
        a folder is written in full.
        """
        if not any(map(_LINKS.search, self.texts.values())):
            return self.path.absolute()
        copies = {file.resolve(): scratch / f"file-{n}.txt" for n, file in enumerate(self.texts)}
        for file, text in self.texts.items():
            copies[file.resolve()].write_text(_in_full(text, file.parent, copies), "utf-8")
        return copies[self.path.resolve()]

    def _local_paths(self) -> Iterator[tuple[str, int]]:
        """The folders and wheels that it names, each with a wheel's time of last change, or 0.

        The same text in another project names other ones, and a wheel may be built again.
        """
        for file, text in self.texts.items():
            for word in re.findall(r"[^\s='\"\[;]+", os.path.expandvars(text)):
                name = word.removeprefix("file:")
                for path in (file.parent / name, Path(name)):
                    with suppress(OSError, ValueError):
                        is_local = path.is_dir() or path.suffix in (".whl", ".gz", ".zip")
                        if is_local:
                            changed = path.stat().st_mtime_ns if path.is_file() else 0
                            yield str(path.resolve()), changed


def _path(written: str) -> Path:
    """A path as a requirements file writes it, without quotes and with variables expanded."""
    return Path(os.path.expandvars(written.strip().strip("'\"")))


def _in_full(text: str, folder: Path, copies: dict[Path, Path]) -> str:
    """A file's text with its folders of wheels as URLs, and with the copies of what it includes."""

    def links(line: re.Match[str]) -> str:
        if ":" in os.path.expandvars(line[1]):  # A variable holds a URL.
            return line[0]
        places = [folder / _path(line[1]), _path(line[1]).expanduser().absolute()]
        return next((f"--find-links {place.as_uri()}" for place in places if place.exists()), "")

    def included(line: re.Match[str]) -> str:
        file = (folder / _path(line[2])).resolve()
        return line[0] if "://" in line[2] else f"{line[1]}{copies.get(file, file)}"

    return _INCLUDED.sub(included, _LINKS.sub(links, text))


def _read(file: Path) -> str:
    """A file's text without comments and with continued lines joined, as pip reads it.

    It is in UTF-16 if PowerShell wrote it.
    """
    content = file.read_bytes()
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = content.decode("utf-16" if is_wide else "utf-8-sig", "replace")
    return _COMMENT.sub("", re.sub(r"\\\r?\n", "", text))
