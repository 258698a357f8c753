"""Give a model the table's column of exposures or offsets."""

from collections.abc import Sequence
from dataclasses import replace

from xplain_cli.core.errors import Fix, XplainError
from xplain_cli.core.feedback import doubt, notice
from xplain_cli.core.options import Options
from xplain_cli.core.text import names, option, quote
from xplain_cli.io.source import Source
from xplain_cli.models.adapters import adapter_for
from xplain_cli.models.chain.kinds import says
from xplain_cli.models.column import NUMBER, Column, Kind
from xplain_cli.models.links import softmax
from xplain_cli.models.model import Model
from xplain_cli.models.offsets import WithOffset
from xplain_cli.schema.matching import locate, match


def with_offsets(
    model: Model, columns: Sequence[Column], source: Source, options: Options
) -> Model:
    """`columns` are the model's, with names. The result has those, and then any new ones."""
    asked = {"exposure": options.exposure, "offset": options.offset}
    given = {kind: name for kind, name in asked.items() if name is not None}
    # One is the other's log, so either option may stand for either.
    if len(trained := model.adapter.offsets_in_training()) > len(given):
        flags = " or ".join(option(kind, "COL") for kind in asked if kind not in given)
        doubt(
            "offset",
            f"The model was fitted with an {' and an '.join(trained)}, which is left out of "
            f"these predictions. Name its column with {flags}.",
            *(_named_like_offsets(columns, source) if len(trained) == 1 else ()),
        )
    if not given:
        if model.adapter.may_need_offset():
            _check_no_offset(columns, source)
        return replace(model, columns=tuple(columns))
    link = model.adapter.link_after_offset()
    if link is softmax or model.adapter.multilabel or len(model.adapter.classes or ()) > 2:
        raise model.adapter.takes_no_offset()
    if link is None and "exposure" in given:
        doubt(
            "offset",
            f"The model has no link, so {option('exposure')} adds a log to the prediction itself. "
            f"To add the column as it is, give it to {option('offset')}.",
        )
    found, terms = list(columns), []
    for kind, name in given.items():
        position = locate(name, source.header, option(kind), source.name)
        places = match([column.name for column in found], source.header)
        index = places.index([position]) if [position] in places else len(found)
        if index == len(found):
            found.append(replace(NUMBER, name=source.header[position]))
        elif found[index].kind in (Kind.UNUSED, Kind.UNKNOWN):
            found[index] = replace(NUMBER, name=found[index].name)
        elif found[index].kind not in (Kind.NUMBER, Kind.INTEGER) and not found[index].numeric:
            raise XplainError(
                f"{option(kind)} names {quote(name)}, which the model does not take as a number",
                f"name the column that holds the {kind}",
            )
        terms.append((index, kind == "exposure"))
    names = tuple(column.name for column in found)
    final, as_array = model.adapter.estimator, model.takes_array
    whole = WithOffset(
        model.steps, final, model.description, len(columns), as_array, names, tuple(terms)
    )
    return replace(
        model,
        estimator=whole,
        steps=[],
        adapter=adapter_for(whole),
        columns=tuple(found),
        takes_array=False,
    )


def _named_like_offsets(columns: Sequence[Column], source: Source) -> list[Fix]:
    """The options for the columns that are called an exposure or offset, and are no features."""
    used = [column.name for column in columns if column.kind != Kind.UNUSED]
    taken = {hit for hits in match(used, source.header) for hit in hits}
    return [
        {"offset" if says(name, "log|ln|offset") else "exposure": name}
        for place, name in enumerate(source.header)
        if place not in taken and says(name, "expo|exposures?|offset")
    ]


def _check_no_offset(columns: Sequence[Column], source: Source) -> None:
    """For a model that does not show whether it was fitted with one."""
    if fixes := _named_like_offsets(columns, source):
        doubt(
            "offset",
            f"{source.name} has {names(name for fix in fixes for name in fix.values())}, which is "
            "no feature, and a model with a log link is often fitted with an exposure or offset. "
            f"If this one was, name the column with {option('exposure')} or {option('offset')}.",
            *fixes,
        )
    notice(
        "No offset was added. If the model was fitted with one, name its column with "
        f"{option('exposure', 'COL')} or {option('offset', 'COL')}."
    )
