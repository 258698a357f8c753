"""A command line, sorted into its models, tables, options and the question's own parameters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from xplain_cli.cli.flags import CommandFlags, as_groups, flags_of, idle_flags_of, name_of
from xplain_cli.core.errors import UsageError
from xplain_cli.core.model_file import Stated, read_models
from xplain_cli.core.options import Options
from xplain_cli.core.text import flag_of, names
from xplain_cli.questions import PICKING, Parameters


def _only_value(keyword: str, values: Sequence[Any], command: str) -> Any:
    """The value of a flag that is not repeatable. Saying the same thing twice does no harm."""
    distinct = list(dict.fromkeys(map(str, values)))
    if len(distinct) > 1:
        hint = f"{command} takes only one"
        if keyword in PICKING:
            hint += ", so run it once for each row"
        raise UsageError(f"{flag_of(keyword)} is given more than once, as {names(distinct)}", hint)
    return values[0]


@dataclass(frozen=True)
class Call:
    """One parsed command line."""

    question: type[Parameters]
    given: Mapping[str, Any]  # the arguments and flags that were typed, by keyword
    idle: Sequence[str] = ()  # the keywords of flags that were typed too, but cannot act

    @classmethod
    def of(cls, question: type[Parameters], typed: Mapping[str, Any]) -> "Call":
        """Sort what Typer parsed, in which a flag has a list of every value that it was given."""
        given = {name: value for name, value in typed.items() if value not in (None, [], ())}
        idle = [name for name in idle_flags_of(question) if name in given]
        for name in idle:
            del given[name]
        for name, field in flags_of(question).items():
            declared = field.metadata["flag"]
            if name in given and declared.metavar and not declared.repeatable:
                given[name] = _only_value(name, given[name], name_of(question))
        return cls(question, given, idle)

    def _values(self, names: Sequence[str]) -> dict[str, Any]:
        return {name: self.given.get(name) for name in names}

    @property
    def flags(self) -> CommandFlags:
        return CommandFlags.from_keywords(**self._values(list(CommandFlags.declared())))

    @property
    def question_keywords(self) -> dict[str, Any]:
        """The values of the question's own parameters, with None for those not given."""
        return self._values(list(self.question.declared()))

    @property
    def tables(self) -> list[str]:
        """The paths of all the tables that the command reads."""
        names = ("data", "second", "background", "wording")
        return [self.given[name] for name in names if name in self.given]

    def read_models(self) -> tuple[list[Stated], dict[str, Any]]:
        """The models, and the options' keywords. A `.toml` file fills in those not typed."""
        taken = flags_of(self.question).keys() - self.question_keywords.keys()
        keywords = self._values([name for name in Options.declared() if name in taken])
        keywords["group"] = as_groups(keywords["group"] or ()) or None
        models = [self.given[name] for name in ("model", "model_b") if name in self.given]
        stated, keywords = read_models(models, keywords)
        return stated, {name: value for name, value in keywords.items() if name in taken}
