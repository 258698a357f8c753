"""A command line, sorted into its models, tables, options and the question's own parameters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from xplain_cli.cli.flags import CommandFlags, as_groups, flags_of
from xplain_cli.core.model_file import Stated, read_models
from xplain_cli.core.options import Options
from xplain_cli.questions import Parameters


@dataclass(frozen=True)
class Call:
    question: type[Parameters]
    given: Mapping[str, Any]  # the arguments and flags that were typed, by keyword

    def _values(self, names: Sequence[str]) -> dict[str, Any]:
        return {name: self.given.get(name) for name in names}

    @property
    def flags(self) -> CommandFlags:
        return CommandFlags.from_keywords(**self._values(list(CommandFlags.declared())))

    @property
    def own(self) -> dict[str, Any]:
        return self._values(list(self.question.declared()))

    @property
    def tables(self) -> list[str]:
        names = ("data", "second", "background", "wording")
        return [self.given[name] for name in names if name in self.given]

    def read_models(self) -> tuple[list[Stated], dict[str, Any]]:
        """The models, and the options' keywords. A `.toml` file fills in those not typed."""
        taken = flags_of(self.question).keys() - self.own.keys()
        keywords = self._values([name for name in Options.declared() if name in taken])
        keywords["group"] = as_groups(keywords["group"] or ()) or None
        models = [self.given[name] for name in ("model", "model_b") if name in self.given]
        stated, keywords = read_models(models, keywords)
        return stated, {name: value for name, value in keywords.items() if name in taken}
