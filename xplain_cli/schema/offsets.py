"""Give a model the table's column of exposures or offsets."""

from collections.abc import Sequence
from dataclasses import replace

from xplain_cli.core.errors import XplainError
from xplain_cli.core.feedback import doubt
from xplain_cli.core.options import Options
from xplain_cli.core.text import option, quote
from xplain_cli.io.source import Source
from xplain_cli.models.adapters import adapter_for
from xplain_cli.models.column import NUMBER, Column, Kind
from xplain_cli.models.links import softmax
from xplain_cli.models.model import Model
from xplain_cli.models.offsets import WithOffset
from xplain_cli.schema.matching import locate, match


def with_offsets(
    model: Model, columns: Sequence[Column], source: Source, options: Options
) -> Model:
    """The model, set to add any exposure or offset that the options name to its raw score.

    `columns` are the model's, with names. The result has those, and then any new ones.
    """
    asked = {"exposure": options.exposure, "offset": options.offset}
    given = {kind: name for kind, name in asked.items() if name is not None}
    if not given:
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
    all_columns = list(columns)
    terms = []  # for each, the column's index and whether its log is what is added
    for kind, name in given.items():
        position = locate(name, source.header, option(kind), source.name)
        places = match([column.name for column in all_columns], source.header)
        index = places.index([position]) if [position] in places else len(all_columns)
        if index == len(all_columns):
            all_columns.append(replace(NUMBER, name=source.header[position]))
        elif all_columns[index].kind in (Kind.UNUSED, Kind.UNKNOWN):
            all_columns[index] = replace(NUMBER, name=all_columns[index].name)
        elif (
            all_columns[index].kind not in (Kind.NUMBER, Kind.INTEGER)
            and not all_columns[index].numeric
        ):
            raise XplainError(
                f"{option(kind)} names {quote(name)}, which the model does not take as a number",
                f"name the column that holds the {kind}",
            )
        terms.append((index, kind == "exposure"))
    names = tuple(column.name for column in all_columns)
    whole = WithOffset(
        model.steps,
        model.adapter.estimator,
        model.description,
        len(columns),
        model.takes_array,
        names,
        tuple(terms),
    )
    return replace(
        model,
        estimator=whole,
        steps=[],
        adapter=adapter_for(whole),
        columns=tuple(all_columns),
        takes_array=False,
    )
