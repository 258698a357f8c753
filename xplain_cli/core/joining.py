"""Join explanations that were made apart, such as those of a cross-validation's folds."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from xplain_cli.core.errors import XplainError
from xplain_cli.core.records import Records, join, weights_of, with_features
from xplain_cli.core.text import names


def concatenated(parts: Sequence[Records]) -> Records:
    """The records of all the parts, as if their tables stood one below the other.

    A feature that only some parts have contributes 0 to the others, where its value is blank. The
    stated background is that of the part whose background was cut most, or else the smallest.
    """
    _check_comparable(parts)
    parts = [part for part in parts if len(part)] or parts[:1]
    columns = list(dict.fromkeys(name for part in parts for name in _columns(part)))
    is_weighted = any(part._weights is not None for part in parts)

    aligned = []
    first_row = 0
    for part in parts:
        weights = weights_of(part) if is_weighted else None
        moved = replace(part, row=part.row + first_row, _weights=weights)
        aligned.append(_with_columns(moved, columns))
        first_row += int(part.row.max(initial=-1)) + 1

    weakest = min(
        parts, key=lambda part: (part.background_rows / part.background_of, part.background_rows)
    )
    return replace(
        join(aligned),
        background_rows=weakest.background_rows,
        background_of=weakest.background_of,
        _index=parts[0].index.append([part.index for part in parts[1:]]),
        _lacks_offset=any(part._lacks_offset for part in parts),
        _every_class=None,  # That would explain every row with the first part's model.
    )


def _columns(part: Records) -> tuple[str, ...]:
    """The features that are not words. They come first."""
    if part._words is None or not len(part):
        return part.features
    return part.features[: part._words[0].others]


def _with_columns(part: Records, columns: Sequence[str]) -> Records:
    """The part with these features before its words. Those that it lacked have blank values."""
    features = [*columns, *part.features[len(_columns(part)) :]]
    widened = replace(with_features(part, features), values=part.values.reindex(columns=features))
    if part._words is None:
        return widened
    texts = np.array([replace(text, others=len(columns)) for text in part._words], object)
    return replace(widened, _words=texts)


def _check_comparable(parts: Sequence[Records]) -> None:
    """Raise unless the parts share a scale, a reference, any column of words, and classes.

    The classes may differ if every record is of its row's predicted class.
    """
    if not parts:
        raise XplainError("There are no explanations to join", "give at least one")
    if not all(isinstance(part, Records) for part in parts):
        raise XplainError("Only explanations can be joined", "give the results of explain")
    settings: dict[str, list[str | None]] = {
        "scales": [part.scale for part in parts],
        "references": [part.reference for part in parts],
        "columns of words": [
            None if part._words is None else part._words[0].column for part in parts if len(part)
        ],
    }
    for what, values in settings.items():
        if len(set(values)) > 1:
            raise XplainError(
                f"The explanations have different {what}: {names(dict.fromkeys(map(str, values)))}",
                "explain every part with the same options",
            )

    classes = {frozenset(part.class_) for part in parts if len(part)}
    all_predicted = all(np.array_equal(part.class_, part._predicted) for part in parts)
    if len(classes) > 1 and not all_predicted:
        raise XplainError(
            "The explanations are of different classes", "explain the same classes in every part"
        )
