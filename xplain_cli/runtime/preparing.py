"""Read the tables once, choose the background, and make an engine for each model."""

import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from enum import Enum, auto
from functools import partial
from math import inf
from typing import NamedTuple

from xplain_cli.algorithms import cost
from xplain_cli.core.errors import XplainError
from xplain_cli.core.feedback import collecting, notice
from xplain_cli.core.options import Options
from xplain_cli.core.text import count, option
from xplain_cli.engine import Engine, ModelView
from xplain_cli.games.choosing import MaskerChoice, choose_masker, needs_other_rows
from xplain_cli.games.players import Players, find_players, with_related
from xplain_cli.games.related import ROWS_COMPARED
from xplain_cli.runtime.confirming import confirmed_in_every_row
from xplain_cli.runtime.drawing import Sample
from xplain_cli.runtime.job import Job
from xplain_cli.runtime.pairing import comparable
from xplain_cli.runtime.scanning import Rows, Table, new_table
from xplain_cli.runtime.selection import Selection
from xplain_cli.schema.inference import Schema
from xplain_cli.schema.matching import locate
from xplain_cli.schema.unread import confirmed, notice_presumed_unread, without_presumption

_ROWS_SAMPLED = 192  # to learn about a model


class Use(Enum):
    """What a question does with the background."""

    CONTRIBUTIONS = auto()  # It compares rows with it.
    WORDS = auto()  # The same, with the words of a text among the features.
    VALUES = auto()  # It only takes values from its rows.
    VALUES_IF_ANY = auto()  # The same, but a table of one row will do.
    NOTHING = auto()

    @property
    def has_contributions(self) -> bool:
        return self in (Use.CONTRIBUTIONS, Use.WORDS)


class BackgroundNeeds(NamedTuple):
    """All that makes one prepared background differ from another, under the same options."""

    use: Use = Use.CONTRIBUTIONS
    order: int = 0  # of the interactions wanted, which bears on its size
    group: Mapping[str, Sequence[str]] | None = None  # in place of the option
    # Adds conditions to its table. It is also handed a way to get such a table afresh.
    keep: Callable[[Table, Callable[[], Table]], None] | None = None

    @classmethod
    def by_words(cls, options: Options) -> "BackgroundNeeds":
        """For a question that shows the contributions of words, if the options name a text."""
        return cls(Use.CONTRIBUTIONS if options.words is None else Use.WORDS)


class Needs(NamedTuple):
    """What a question asks of the data and of the background, beyond the options."""

    one_row: bool = False  # The other rows then need not be valid.
    also_find: Sequence[int] = ()  # row numbers, for `Table.row`
    keep: Callable[[Selection], None] | None = None  # adds conditions on the rows to explain
    outcomes: bool = False  # The data's `target` is read.
    # The model's columns that get values of the user's own, which may act where no row's does.
    set_columns: Collection[int] = ()
    background: BackgroundNeeds = BackgroundNeeds()


PLAIN = Needs()


class _Scanned(NamedTuple):
    """The rows that were kept from reading the tables."""

    sample: Sample  # the rows that the background is to be taken from
    typical: Rows  # a few of those
    head: Rows  # a few of the rows to explain


class _SizeLimit(NamedTuple):
    rows: float
    reason: str  # a clause that says why the background has no more


def prepare(
    schemas: Sequence[Schema],
    options: Options,
    cleanup: ExitStack,
    needs: Needs,
    has_data: bool = True,
    keeps_dropped: bool = False,
) -> Job:
    """A job for these models, in which every column that acts on its rows is a feature.

    The schemas read the data and then any other background, or without `has_data` only that.
    """
    job = _make_job(schemas, options, cleanup, needs, has_data, keeps_dropped)
    corrected = corrected_schemas(job, needs, in_background=True, in_data=has_data)
    if corrected is not None:
        with collecting():  # It was all said before.
            job = prepare(corrected, options, cleanup, needs, has_data, keeps_dropped)
    for schema in job.schemas:
        notice_presumed_unread(schema)
    return job


def corrected_schemas(
    job: Job, needs: Needs, *, in_background: bool, in_data: bool
) -> list[Schema] | None:
    """The job's schemas with more features, or None if they need no more.

    A column that seemed unread becomes a feature if the user sets it, or if it acts in the rows
    that are tried: those of the background, those to explain, or both.
    """
    if not any(schema.presumed_unread for schema in job.schemas):
        return None
    background = job.sample.smallest(job.engine.background_rows)
    in_memory = [background] if in_background else []
    if in_data and needs.one_row:
        in_memory.append(job.table.picked(job.options))
    schemas = []
    for side, others in enumerate(background.frames):
        schema = without_presumption(job.schemas[side], needs.set_columns)
        schema = confirmed(schema, [rows.frames[side] for rows in in_memory], others)
        if in_data and not needs.one_row:
            schema = confirmed_in_every_row(job, side, schema, others)
        schemas.append(schema)
    return None if all(map(operator.is_, schemas, job.schemas)) else schemas


def _make_job(
    schemas: Sequence[Schema],
    options: Options,
    cleanup: ExitStack,
    needs: Needs,
    has_data: bool,
    keeps_dropped: bool,
) -> Job:
    """Find the players, scan the tables, and make an engine for each model."""
    options = _options_for(needs.background, options)
    readers = [schema.readers[0] for schema in schemas]
    players = find_players(readers, options.group, keeps_dropped)
    if has_data and _is_its_own_background(schemas[0], players[0], options, needs.background.use):
        options = replace(options, against_row=0)

    tables = _open_tables(schemas, options, needs, has_data)
    scanned = _scan(tables, schemas[0], options, needs, has_data)
    compared = scanned.sample.typical(ROWS_COMPARED).frames
    players = with_related(players, readers, compared, options.group, keeps_dropped)

    with (
        tables[0].locating_faults(lambda: scanned.head),
        tables[-1].locating_faults(lambda: scanned.sample.smallest(inf)),
    ):
        trials = scanned.head.then([scanned.typical]).frames
        views = [
            ModelView.of(schema.model, its_players, rows, options)
            for schema, its_players, rows in zip(schemas, players, trials, strict=True)
        ]
        engine_options = _engine_options(options, needs.background.use)
        masker = choose_masker(engine_options, players[0], scanned.typical.frames[0])
        limit = _size_limit(views, masker, scanned, options, needs.background.order)
        background = scanned.sample.smallest(limit.rows)
        engines = _make_engines(views, masker, background, scanned, engine_options)

    population = scanned.sample.population
    if options.reference == "uniform":
        _notice_what_uniform_leaves_out(background, population)
    reason = _reason_for_size(len(background), population, limit, options)
    return Job(schemas, engines, tables[0], options, cleanup, scanned.sample, compared, reason)


def _options_for(needs: BackgroundNeeds, options: Options) -> Options:
    """The options with the question's groups, and with no set-up that it has no use for."""
    options = replace(options, group=needs.group or options.group)
    if needs.use is Use.NOTHING:
        options = replace(options, background_size=_ROWS_SAMPLED)
    if not needs.use.has_contributions:  # This method needs no preparing.
        options = replace(options, method="enumerate", error=None, reference="data")
    return options


def _engine_options(options: Options, use: Use) -> Options:
    """One set of options may serve several questions, of which only some go by words."""
    return options if use is Use.WORDS else replace(options, words=None)


def _is_its_own_background(schema: Schema, players: Players, options: Options, use: Use) -> bool:
    """Whether the only table has one row, and the question needs no other."""
    if len(schema.readers) > 1 or len(schema.readers[0].source.first.cells) != 1:
        return False
    if use in (Use.VALUES_IF_ANY, Use.NOTHING):
        return True
    return not needs_other_rows(_engine_options(options, use), players)


def _open_tables(
    schemas: Sequence[Schema], options: Options, needs: Needs, has_data: bool
) -> list[Table]:
    """The data's table and any other background's, with the question's conditions, unscanned."""
    last = len(schemas[0].readers) - 1

    def table_at(place: int) -> Table:
        readers = [schema.readers[place] for schema in schemas]
        return new_table(schemas, readers, options, has_data and place == 0, place == last)

    tables = [table_at(place) for place in range(last + 1)]
    if needs.background.keep:
        needs.background.keep(tables[-1], partial(table_at, last))
    check_weight_named(tables, options)
    if needs.keep:
        needs.keep(tables[0].where)
    if needs.outcomes:
        tables[0].read_outcomes(schemas[0], options)
    return tables


def check_weight_named(tables: Sequence[Table], options: Options) -> None:
    """Raise if the option `weight` names a column that none of the tables has."""
    if options.weight is not None and all(table.weights is None for table in tables):
        header = tables[-1].validators[0].reader.source.header
        locate(options.weight, header, option("weight"), tables[-1].name)


def scan_data(table: Table, options: Options, needs: Needs, sample: Sample | None = None) -> None:
    """Check the table to explain, and find the rows that were asked for."""
    rows = [row for row in (options.row, options.against_row, *needs.also_find) if row is not None]
    table.scan(options, sample, rows, options.id, all_used=not needs.one_row)


def _scan(
    tables: list[Table], schema: Schema, options: Options, needs: Needs, has_data: bool
) -> _Scanned:
    """Check the tables in one pass over each, and draw the rows to take the background from."""
    table = tables[0]
    columns = schema.model.columns
    if options.background_size == "auto":
        used = [index for index, column in enumerate(columns) if column.is_feature]
        sample = Sample(cost.rows_held(len(columns)), options.seed, used)
    else:
        size = inf if options.background_size == "all" else options.background_size
        sample = Sample(size, options.seed, None)
    is_background = len(tables) == 1 and options.against_row is None
    if has_data:
        scan_data(table, options, needs, sample if is_background else None)
    else:
        table.scan(options, sample, all_used=False)
    if options.against_row is not None:
        sample.add(replace(table.rows_asked_for[options.against_row], weights=None))
    elif not is_background:
        tables[1].scan(options, sample)
        tables[1].notice_unweighted(options)
    elif sample.population == 1 and has_data and not options.background_where:
        raise XplainError(
            f"With only one row, {table.name} has nothing to compare that row with",
            f"add {option('background', 'FILE')}, such as the training data",
        )
    picked = table.picked(options) if needs.one_row else None
    typical = sample.typical(_ROWS_SAMPLED)
    return _Scanned(sample, typical, table.head or picked or typical)


def _size_limit(
    views: Sequence[ModelView],
    masker: MaskerChoice,
    scanned: _Scanned,
    options: Options,
    order: int,
) -> _SizeLimit:
    """The most rows of the sample that every model, and the masker, can afford as a background."""
    if options.background_size != "auto" or options.reference == "uniform":
        return _SizeLimit(inf, "that size was asked for")
    by_models = min(
        _SizeLimit(*view.background_limit(rows, options, order, scanned.sample.population))
        for view, rows in zip(views, scanned.typical.frames, strict=True)
    )
    if masker.most_rows < by_models.rows:
        return _SizeLimit(masker.most_rows, masker.limit_reason)
    return by_models


def _make_engines(
    views: Sequence[ModelView],
    masker: MaskerChoice,
    background: Rows,
    scanned: _Scanned,
    options: Options,
) -> list[Engine]:
    """An engine for each model. Any but the first explains the classes that the first one does."""
    population = scanned.sample.population
    engines: list[Engine] = []
    for view, rows, head in zip(views, background.frames, scanned.head.frames, strict=True):
        its_options = replace(options, class_=None) if engines else options
        engine = Engine.prepare(
            view, rows, population, head, its_options, background.weights, masker.make
        )
        if engines:
            engine = comparable(engines[0], engine, scanned.typical.frames)
        engines.append(engine)
    return engines


def _reason_for_size(rows: int, population: int, limit: _SizeLimit, options: Options) -> str:
    """A clause that says why the background has so many rows."""
    if options.against_row is not None:
        return "that row was asked for"
    if rows == population:
        return "it is the whole table"
    if options.background_size == "auto" and rows < limit.rows:
        return "more would take too much memory"
    return limit.reason


def _notice_what_uniform_leaves_out(background: Rows, population: int) -> None:
    """Say if the uniform reference misses the values of some rows, or ignores weights."""
    if len(background) < population:
        notice(
            f"The uniform reference has only the values in {len(background):,} of "
            f"{count(population, 'row')}, and no error bar covers those left out."
        )
    if background.weights is not None:
        notice("Under the uniform reference every value is equally likely, whatever its weight.")
