"""A model's `.toml` file: the options that say how to load and feed it, written once.

docs/projects.md gives the format.
"""

import json
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from xplain_cli.core.errors import UsageError, XplainError
from xplain_cli.core.options import CHAIN, CURRENT, Options
from xplain_cli.core.text import names, nearest, option, quote

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

FORMAT = 1  # the version of the file's layout
# In a comparison, each model may have its own of these. The others hold for both models.
_PER_MODEL = (*CHAIN, "exposure", "offset", "chunk_rows")
_READING = ("missing", "sep", "decimal", "encoding", "skip_rows", "id_column", "weight", "accept")
# The options that a saved file holds.
SAVED = (*_PER_MODEL, *_READING, "python", "requirements", "raw", "class_", "group")
# In the file, paths are relative to its own folder.
_ONE_PATH = ("model", "python", "requirements")  # keys whose value is a path
_WITH_PATHS = ("imports", "prepare", "finish")  # keys whose value is a list that may hold paths
# For these, a file that says nothing differs from one that gives a value.
_MUST_BE_IN_BOTH = ("missing", "raw")


@dataclass(frozen=True)
class Stated:
    """One MODEL argument, with any `.toml` file read."""

    model: Any
    keywords: Mapping[str, Any]  # those that hold for this model alone
    file: Path | None = None

    def options(self, shared: Options) -> Options:
        """The run's `shared` options, with this model's keywords in their place."""
        parsed = Options.from_keywords(**self.keywords)
        return replace(shared, **{name: getattr(parsed, name) for name in self.keywords})


def is_model_file(model: Any) -> bool:
    return isinstance(model, str | Path) and Path(model).suffix.lower() == ".toml"


def read_models(
    models: Sequence[Any], keywords: Mapping[str, Any]
) -> tuple[list[Stated], dict[str, Any]]:
    """The models, and the keywords for the whole run. Those given override the files'."""
    given = {name: value for name, value in keywords.items() if value is not None}
    if given.keys() & {"python", "requirements"}:  # Either replaces the file's choice of the other.
        given = {"python": None, "requirements": None, **given}
    files = [_read(Path(model)) if is_model_file(model) else {"model": model} for model in models]
    stated = []
    shared = {}
    for model, file in zip(models, files, strict=True):
        rest = {name: value for name, value in file.items() if name not in ("model", *given)}
        of_model = {}
        if len(models) > 1:
            of_model = {name: rest.pop(name) for name in _PER_MODEL if name in rest}
        for name, value in rest.items():
            _check_files_agree(files, name, value)
            shared[name] = value
        path = Path(model) if is_model_file(model) else None
        stated.append(Stated(file["model"], of_model, path))
    return stated, {**keywords, **shared}


def _check_files_agree(files: Sequence[Mapping[str, Any]], name: str, value: Any) -> None:
    """Raise if a file has another value for an option that holds for both models."""
    for file in files:
        other = file.get(name)
        if other != value and (other is not None or name in _MUST_BE_IN_BOTH):
            problem = f"The two models need different values of {option(name)}"
            raise UsageError(problem, "give one for both")


def _read(path: Path) -> dict[str, Any]:
    """A .toml file's checked keywords, with its paths made to work from the current folder."""
    content = _parse(path)
    _check_keys(path, content)
    for name in content.keys() & _WITH_PATHS:
        steps = content[name] if isinstance(content[name], list) else [content[name]]
        content[name] = [_moved(str(step), path.parent, Path()) for step in steps]
    for name in content.keys() & _ONE_PATH:
        if (name, content[name]) != ("python", CURRENT):
            content[name] = str(path.parent / str(content[name]))
    try:
        Options.from_keywords(**{name: content[name] for name in content.keys() - {"model"}})
    except UsageError as error:
        raise XplainError(f"In {path}, {error.message}", error.hint) from error
    return content


def _parse(path: Path) -> dict[str, Any]:
    """The file's keys and values, except `format`, which must be the one that this reads."""
    if not path.is_file():
        raise XplainError(f"There is no file {path}", "give the path of the model's .toml file")
    try:
        content: dict[str, Any] = tomllib.loads(path.read_text("utf-8-sig"))
    except ValueError as error:
        raise XplainError(f"{path} is not valid TOML ({error})", "correct it") from error
    version = content.pop("format", None)
    if version != FORMAT:
        if isinstance(version, int) and version > FORMAT:
            raise XplainError(f"{path} has format {version}", "read it with a later xplain")
        raise XplainError(f"{path} does not state its format", f"add the line: format = {FORMAT}")
    return content


def _check_keys(path: Path, content: Mapping[str, Any]) -> None:
    """Raise if the file has a key that it may not hold, or names no model."""
    known = [
        field.name for field in fields(Options) if field.name not in ("row", "id", "against_row")
    ]
    for name in content.keys() - {"model", *known}:
        close = nearest(name, ["model", *known])
        hint = f"the nearest is {quote(close)}" if close else f"choose from {names(SAVED, 30)}"
        raise XplainError(f"{path} has the unknown key {quote(name)}", hint)
    if not isinstance(content.get("model"), str):
        raise XplainError(f"{path} names no model", 'add a line such as: model = "model.pkl"')


def _moved(step: str, start: Path, end: Path) -> str:
    """Rewrite a step's path, which is relative to the folder `start`, as relative to `end`.

    The step may be FILE or FILE:NAME. One that names no file, such as a key of a saved dict, stays
    as it is.
    """
    file = step if (start / step).exists() else step.rpartition(":")[0]
    if not file or not (start / file).exists():
        return step
    # A link is kept as it is, since a virtual environment is known by its link to Python.
    whole = (start / file).parent.resolve() / (start / file).name
    return Path(os.path.relpath(whole, end.resolve())).as_posix() + step.removeprefix(file)


def as_toml(path: Path, model: str, keywords: Mapping[str, Any], keys: Sequence[str]) -> bytes:
    """The content of a .toml file at `path`. A step that is among the model's `keys` is no path."""
    lines = [f"format = {FORMAT}"]
    for name, value in {"model": model, **keywords}.items():
        if name in _ONE_PATH:
            value = _moved(value, Path(), path.parent)
        elif name in _WITH_PATHS:
            value = [step if step in keys else _moved(step, Path(), path.parent) for step in value]
        lines.append(f"{name} = {_as_value(value)}")
    return "\n".join([*lines, ""]).encode()


def _as_value(value: Any) -> str:
    """A value in TOML, which writes texts, numbers and lists as JSON does."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_as_value(k)} = {_as_value(v)}" for k, v in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
