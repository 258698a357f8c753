"""Turn an error's fix into a whole command, from the one that the user typed."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields

from xplain_cli.errors import Fix
from xplain_cli.options import Options
from xplain_cli.text import as_arguments

_INSPECT_TAKES = {each.name for each in fields(Options)} - {"row", "id"} | {"background"}


@dataclass(frozen=True)
class Typed:
    """A command line. `flags` has each spelling's keyword, and whether it takes no value."""

    words: Sequence[str]
    flags: Mapping[str, tuple[str, bool]]

    def with_fix(self, fix: Fix) -> str:
        """The fix's options replace any that were typed. With `save`, it is one for `inspect`."""
        if "command" in fix:
            return str(fix["command"])
        name, *rest = self.words
        pieces = list(self._pieces(rest))
        arguments = [words[0] for keyword, words in pieces if keyword is None]
        kept = [(k, words) for k, words in pieces if k is not None and k not in fix]
        if "save" in fix:
            name, arguments = "inspect", [arguments[0], arguments[-1]]
            kept = [(keyword, words) for keyword, words in kept if keyword in _INSPECT_TAKES]
        arguments[0] = fix.get("model", arguments[0])
        start = ["xplain", name, *arguments, *(word for _, words in kept for word in words)]
        added = as_arguments({keyword: fix[keyword] for keyword in fix if keyword != "model"})
        return f"{shlex.join(start)} {added}".rstrip()

    def _pieces(self, words: Sequence[str]) -> Iterator[tuple[str | None, list[str]]]:
        """Each argument, with None, and each flag with its keyword and its value."""
        left = iter(words)
        for word in left:
            flag = word.partition("=")[0] if word.startswith("--") else word[:2]
            if flag in self.flags:
                keyword, is_switch = self.flags[flag]
                yield keyword, [word] if is_switch or word != flag else [word, next(left, "")]
            elif word != "--":
                yield None, [word]
