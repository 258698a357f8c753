"""Turn an error's fix into a whole command, from the one that the user typed."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xplain_cli.cli.flags import flags_of, idle_flags_of, spellings
from xplain_cli.core.errors import Fix
from xplain_cli.core.options import Options
from xplain_cli.core.text import as_arguments
from xplain_cli.questions import Parameters
from xplain_cli.questions.inspect import InspectParameters

_INSPECT_TAKES = Options.declared().keys() - set(InspectParameters.without) | {"background"}


class _TypedFlag(NamedTuple):
    keyword: str
    words: list[str]  # the flag, and its value if that is a word of its own


@dataclass(frozen=True)
class Typed:
    """A command line as the user typed it, from the command's name on."""

    words: Sequence[str]
    question: type[Parameters]

    def with_fix(self, fix: Fix) -> str:
        """The command line again, with the fix's options in place of any that were typed.

        A fix with `save` gives a command for `inspect`, which alone has that flag. One with
        `command` is already a whole command.
        """
        if "command" in fix:
            return str(fix["command"])
        command, *rest = self.words
        arguments, flags = self._split(rest)
        flags = [flag for flag in flags if flag.keyword not in fix]
        if "save" in fix:
            command = "inspect"
            arguments = [arguments[0], arguments[-1]]  # the model and a table
            flags = [flag for flag in flags if flag.keyword in _INSPECT_TAKES]
        arguments[0] = fix.get("model", arguments[0])
        start = ["xplain", command, *arguments, *(word for flag in flags for word in flag.words)]
        added = as_arguments({keyword: fix[keyword] for keyword in fix if keyword != "model"})
        return f"{shlex.join(start)} {added}".rstrip()

    def _split(self, words: Sequence[str]) -> tuple[list[str], list[_TypedFlag]]:
        """Sort the words into positional arguments and flags."""
        taken = flags_of(self.question) | idle_flags_of(self.question)
        fields = {spelling: field for name, field in taken.items() for spelling in spellings(name)}
        arguments = []
        flags = []
        remaining = iter(words)
        for word in remaining:
            # A value may be attached, as in --row=5 or -oout.csv.
            spelling = word.partition("=")[0] if word.startswith("--") else word[:2]
            if spelling in fields:
                field = fields[spelling]
                flag_words = [word]
                if field.metadata["flag"].metavar and word == spelling:
                    flag_words.append(next(remaining, ""))
                flags.append(_TypedFlag(field.name, flag_words))
            elif word != "--":
                arguments.append(word)
        return arguments, flags
