"""Find the columns that a model is given and never reads, such as names or the target.

Such a column is no feature, so its values reach no output. To leave out a column that does act
would credit its effect to another feature, so two things must both hold:

1. There is a reason to think that the column is not read. For known steps, column lineage shows
   that nothing made from it reaches the predictor. Custom code must run just the same without the
   column, or without touching its cells. Or the column is an identifier, which a model that did
   read it could hardly ignore in every row.
2. No prediction changes when the column's values are taken from other rows.

Lineage holds for every row. What is seen of custom code holds only for the rows that were tried,
so `confirmed` tries it again on the rows that a run uses, and a column to which the user gives a
new value stays a feature.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import NoReturn

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import FloatArray, IndexArray
from xplain_cli.core.errors import XplainError
from xplain_cli.core.feedback import notice
from xplain_cli.core.text import names
from xplain_cli.models.column import Column, Kind
from xplain_cli.models.lineage import trace
from xplain_cli.models.model import Model
from xplain_cli.models.parts import runs_unknown_code
from xplain_cli.schema.inference import Schema
from xplain_cli.schema.matching import match
from xplain_cli.schema.probing import Probe, tolerance
from xplain_cli.schema.reader import as_frame

# Enough rows for most columns that are read to show it, and few enough for a slow model.
_SCREENING_ROWS = 32
# For a model that responded to nothing in those. A rule for one row in a thousand shows in these.
_MOST_SCREENING_ROWS = 5000
# Bounds the size of one call while a wide table is screened.
_COLUMNS_PER_CALL = 100
# Rows that mix a tried row with another, as the Shapley values' coalitions do. An effect on one
# mixed row in fifty is then missed less than one time in a hundred.
_MIXED_ROWS = 256
# Surnames, postcodes and dates of birth repeat more often than identity numbers do. A lower share
# for numbers would take in quantities such as age.
_DISTINCT_SHARE_OF_TEXTS = 0.5
_DISTINCT_SHARE_OF_NUMBERS = 0.9
# With fewer values, a column of a few levels could pass for an identifier.
_FEWEST_IDENTIFIERS = 8


class Untouchable:
    """A cell that raises at any use, even a comparison."""

    def _refuse(self, *_: object) -> NoReturn:
        raise TypeError("the column is read")

    __eq__ = __ne__ = __hash__ = __str__ = __repr__ = __bool__ = __float__ = _refuse


def with_unread_marked(schema: Schema, words: str | None = None) -> Schema:
    """The schema, with a mark on each column that its model is given and never reads.

    The column of `words` is taken to be read, since only a few rare words may act.
    """
    model = schema.model
    given = {index for index, column in enumerate(model.columns) if column.is_feature}
    dropped = given - trace(model.estimator, len(model.columns)).read
    is_custom = runs_unknown_code(model.estimator)
    if not dropped and not is_custom:
        return schema
    rows = _screening_rows(schema, _SCREENING_ROWS)
    if rows is None:
        return schema

    candidates = given if is_custom else dropped
    if words is not None:
        (positions,) = match([words], [column.name for column in model.columns])
        candidates = candidates.difference(positions)
    silent = candidates - _responding_one_by_one(model, rows, sorted(candidates))
    presumed = {index for index in silent - dropped if _seems_unread(model, rows, index)}
    if (silent & dropped) | presumed == given:
        # Nothing has acted yet, as when a rule holds in few rows.
        more_rows = _screening_rows(schema, _MOST_SCREENING_ROWS)
        if presumed and more_rows is not None:
            presumed -= responding_columns(model, more_rows, more_rows, presumed)
    unread = (silent & dropped) | presumed
    if unread == given:  # A constant model keeps its features, each with no contribution.
        return schema
    return _marked(schema, unread, presumed)


def confirmed(schema: Schema, tables: Iterable[pd.DataFrame], others: pd.DataFrame) -> Schema:
    """The schema, less the mark of each presumed unread column that acts in one of the tables.

    `others` are the rows that the tables' rows will be mixed with. The result is `schema` itself if
    nothing changes.
    """
    presumed = set(schema.presumed_unread)
    for rows in tables:
        if not presumed:
            break
        presumed -= responding_columns(schema.model, rows, others, presumed)
    return without_presumption(schema, schema.presumed_unread - presumed)


def without_presumption(schema: Schema, columns: Collection[int]) -> Schema:
    """The schema in which these columns are features again, if they were only presumed unread."""
    restored = schema.presumed_unread.intersection(columns)
    if not restored:
        return schema
    marked = {index for index, column in enumerate(schema.model.columns) if column.unread}
    return _marked(schema, marked - restored, set(schema.presumed_unread - restored))


def notice_presumed_unread(schema: Schema) -> None:
    """Name the columns that custom code was not seen to read, in case it was meant to."""
    if schema.presumed_unread:
        labels = map(schema.readers[0].label, sorted(schema.presumed_unread))
        notice(f"Left out of the features, since no prediction depends on them: {names(labels)}.")


def _marked(schema: Schema, unread: set[int], presumed: set[int]) -> Schema:
    """The schema with just these columns marked `unread`, of which some are only `presumed` so."""

    def mark(columns: Sequence[Column]) -> tuple[Column, ...]:
        return tuple(
            replace(column, unread=index in unread) for index, column in enumerate(columns)
        )

    return replace(
        schema,
        model=replace(schema.model, columns=mark(schema.model.columns)),
        readers=tuple(replace(reader, columns=mark(reader.columns)) for reader in schema.readers),
        presumed_unread=frozenset(presumed),
    )


def _screening_rows(schema: Schema, size: int) -> pd.DataFrame | None:
    """Up to `size` rows that the model takes, from the largest table: the data may be one row."""
    readers = sorted(schema.readers, key=lambda reader: -len(reader.source.first.cells))
    for reader in readers:
        sample = Probe(schema.model).sample(reader, size)
        if sample is not None:
            return sample.frame
    return None


def _responding_one_by_one(model: Model, rows: pd.DataFrame, columns: list[int]) -> set[int]:
    """The columns for which a score changes when each row takes the next row's value."""
    scores = _scores(model, rows)
    if scores is None:
        return set(columns)
    responding: set[int] = set()
    for start in range(0, len(columns), _COLUMNS_PER_CALL):
        tried = np.array(columns[start : start + _COLUMNS_PER_CALL])
        # A copy of the rows for each tried column, one below the other.
        is_shifted = np.arange(rows.shape[1])[:, None] == tried.repeat(len(rows))
        sources = (np.tile(np.arange(len(rows)), len(tried)) + is_shifted) % len(rows)
        shifted = _scores(model, _mixed(rows, sources))
        if shifted is None:
            # The model refuses some mixes, so one column must not speak for the others.
            responding |= responding_columns(model, rows, rows, tried.tolist())
            continue
        changes = np.abs(shifted.reshape(len(tried), len(rows), -1) - scores)
        responding.update(tried[(changes > tolerance(scores)).any(axis=(1, 2))].tolist())
    return responding


def responding_columns(
    model: Model, rows: pd.DataFrame, others: pd.DataFrame, columns: Collection[int]
) -> set[int]:
    """The columns for which a score changes when `rows` take their values from `others`.

    Every row is tried as it is. Mixes of the two tables are tried too, since a value may act only
    beside another row's.
    """
    if rows.empty:
        return set()
    rng = np.random.default_rng(0)
    pool = pd.concat([rows, others])
    # Each tried row takes its cells from two rows of the pool. The first ones are `rows`, unmixed.
    own_rows = np.append(np.arange(len(rows)), rng.integers(len(rows), size=_MIXED_ROWS))
    other_rows = len(rows) + rng.integers(len(others), size=len(own_rows))
    is_other = rng.random((rows.shape[1], len(own_rows))) < rng.random(len(own_rows))
    is_other[:, : len(rows)] = False
    is_other[list(columns)] = False
    sources = np.where(is_other, other_rows, own_rows)

    scores = _scores(model, _mixed(pool, sources))
    if scores is None:  # The model refuses rows whose other columns do not go together.
        sources = sources[:, : len(rows)]
        other_rows = other_rows[: len(rows)]
        scores = _scores(model, _mixed(pool, sources))
    if scores is None:
        return set()  # A row is at fault. That is reported where the row can be named.

    def responds_to(replaced_columns: Collection[int]) -> bool:
        replaced = sources.copy()
        replaced[list(replaced_columns)] = other_rows
        return not _agree(scores, _scores(model, _mixed(pool, replaced)))

    if not responds_to(columns):
        return set()
    # Columns may also act only together, and then none can be cleared.
    return {column for column in columns if responds_to([column])} or set(columns)


def _seems_unread(model: Model, rows: pd.DataFrame, index: int) -> bool:
    """Whether more than chance explains that custom code has not responded to this column.

    A tree with one rare split on a column responds to few rows, but cannot do without the column.
    """
    if _is_identifier(rows.iloc[:, index]):
        return True
    scores = _scores(model, rows)
    assert scores is not None  # They were screened.
    column = model.columns[index]

    untouchable = rows.copy()
    untouchable[column.name] = Untouchable()
    as_given = list(model.columns)
    as_given[index] = replace(column, kind=Kind.TEXT)  # so that xplain itself converts nothing
    if _agree(scores, _scores(model, untouchable, as_given)):
        return True

    remaining = [other for other in model.columns if other is not column]
    return _agree(scores, _scores(model, rows.drop(columns=column.name), remaining))


def _is_identifier(cells: pd.Series) -> bool:
    """Whether the cells that are not blank are texts, dates or whole numbers, mostly different."""
    values = cells.dropna()
    is_number = values.dtype.kind in "fiu"
    if is_number and not (values % 1 == 0).all():
        return False
    share = _DISTINCT_SHARE_OF_NUMBERS if is_number else _DISTINCT_SHARE_OF_TEXTS
    return bool(values.astype(str).nunique() >= max(_FEWEST_IDENTIFIERS, share * len(values)))


def _mixed(pool: pd.DataFrame, sources: IndexArray) -> pd.DataFrame:
    """New rows, whose cells come from these (columns, rows) positions in the pool."""
    columns = [
        cells.take(positions).reset_index(drop=True)
        for (_, cells), positions in zip(pool.items(), sources, strict=True)
    ]
    return as_frame(columns, pool.columns, pd.RangeIndex(sources.shape[1]))


def _scores(
    model: Model, rows: pd.DataFrame, columns: Sequence[Column] | None = None
) -> FloatArray | None:
    """The (rows, outputs) scores, or None on any error: a service may refuse with any status."""
    try:
        return model.predict(rows, columns)
    except XplainError:
        return None


def _agree(scores: FloatArray, other: FloatArray | None) -> bool:
    if other is None or other.shape != scores.shape:
        return False
    return bool((np.abs(other - scores) <= tolerance(scores)).all())
