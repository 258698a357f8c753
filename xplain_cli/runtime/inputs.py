"""What a question is asked about: models, tables and options. Each is opened when first needed."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import pandas as pd

from xplain_cli.core.errors import Fix, UsageError, XplainError, in_python
from xplain_cli.core.feedback import Collected, collecting
from xplain_cli.core.model_file import Stated
from xplain_cli.core.options import Options
from xplain_cli.core.text import option
from xplain_cli.games.players import Players, find_players, with_related
from xplain_cli.io.opening import open_source
from xplain_cli.io.source import Source
from xplain_cli.models.loaders.paths import model_files
from xplain_cli.models.loaders.project import Project, open_project
from xplain_cli.runtime.executors import one_thread
from xplain_cli.runtime.job import Job
from xplain_cli.runtime.preparing import (
    PLAIN,
    Needs,
    check_weight_named,
    corrected_schemas,
    prepare,
    scan_data,
)
from xplain_cli.runtime.scanning import Table, new_table
from xplain_cli.schema.chains.settling import settle
from xplain_cli.schema.chains.trial import Chain
from xplain_cli.schema.dummies import suggest_groups
from xplain_cli.schema.inference import Schema
from xplain_cli.schema.unread import confirmed, with_unread_marked

_BACKGROUNDS_KEPT = 4  # by `ReusedInputs`, beside the plain one. The oldest goes first.


@dataclass(frozen=True)
class FrontEnd:
    """What differs between the command line and Python, whose ways are the defaults."""

    is_python: bool = True
    gives_json: bool = False
    spell: Callable[[str, Sequence[Fix]], str] = in_python  # a message with its fixes
    said: Callable[[], Collected] = Collected  # the messages so far
    loading: Callable[[], AbstractContextManager[None]] = nullcontext
    protect: Callable[[Sequence[str]], None] = lambda files: None  # from the outputs


@dataclass(frozen=True)
class Inputs:
    """The models, tables and options of one question, with the steps that make a `Job` of them.

    A table is a path, a DataFrame or the like. `cleanup` owns whatever gets opened.
    """

    models: Sequence[Stated]
    data: Any
    background: Any
    options: Options
    cleanup: ExitStack
    front: FrontEnd = field(default_factory=FrontEnd)
    second: Any = None  # another table like `data`, to compare it with
    also_read: Sequence[str] = ()  # files that the question opens itself
    keeps_dropped: bool = False  # Columns that the model drops are features, as in an older file.
    keeps_unread: bool = False  # So are those that it is given and never reads.
    earlier: "Inputs | None" = None  # has already loaded these models, and found their chains
    is_reused: ClassVar[bool] = False  # The options serve other calls too, so none is idle.

    def __post_init__(self) -> None:
        """Refuse options that each set the background."""
        others = {
            "background": self.background,
            "background_where": self.options.background_where or None,
        }
        for name, value in others.items():
            if value is not None and self.options.against_row is not None:
                both = f"{option(name)} and {option('against_row')}"
                raise UsageError(f"{both} both set the background", "give only one")

    @property
    def files(self) -> list[str]:
        """The paths of the input files, which no output may replace.

        More become known as the model loads and is called.
        """
        files: list[Any] = [stated.file for stated in self.models]
        for stated in self.models:
            path = str(stated.model) if isinstance(stated.model, str | Path) else None
            files += model_files(path, stated.options(self.options)).values()
        # `vars` gives the cached property only if it is there, so that this loads no model.
        for project in vars(self.earlier or self).get("projects", ()):
            files += project.other_files
        files += [self.data, self.second, self.background, *self.also_read]
        files = [file.path if isinstance(file, Source) else file for file in files]
        return list(dict.fromkeys(str(file) for file in files if isinstance(file, str | Path)))

    @cached_property
    def projects(self) -> list[Project]:
        """What was saved for each model."""
        if self.earlier:
            return self.earlier.projects
        with self.front.loading():
            return [
                open_project(stated.model, stated.options(self.options)) for stated in self.models
            ]

    @property
    def _column_names(self) -> list[str]:
        return [name for project in self.projects for name in project.column_names]

    def _open(self, table: Any, role: str) -> Source:
        return open_source(table, role, self._column_names, self.options, self.cleanup)

    @cached_property
    def data_source(self) -> Source:
        return self._open(self.data, "data" if self.second is None else "first table")

    @cached_property
    def sources(self) -> list[Source]:
        """The data if there is any, and then the second table or the background."""
        if self.data is None:
            return [self._open(self.background, "background")]
        first = self.data_source
        background = self.background
        if self.second is not None:
            return [first, self._open(self.second, "second table")]
        both_piped = all(
            isinstance(table, str) and table == "-" for table in (self.data, background)
        )
        if background is None or both_piped:
            return [first]
        # These options describe the data's file. The background's layout is detected.
        detected = replace(self.options, sep=None, encoding=None, skip_rows=None)
        header = self._column_names or first.header
        return [first, open_source(background, "background", header, detected, self.cleanup)]

    @cached_property
    def settled(self) -> list[tuple[Chain, Schema]]:
        """For each model, the chain of steps around it and the schema that reads the tables."""
        projects = self.projects
        known_chain = self.earlier.settled[0][0] if self.earlier else None
        self.front.protect(self.files)
        # One thread in every model call, here as in the workers, so that `jobs` changes no digit.
        self.cleanup.enter_context(one_thread())
        is_compared = len(projects) > 1
        settled = [_settle(project, self.sources, known_chain, is_compared) for project in projects]
        self.front.protect(self.files)  # Calling the model may have opened more.
        if not self.keeps_unread:
            words = self.options.words
            settled = [(chain, with_unread_marked(schema, words)) for chain, schema in settled]
        if not self.options.group:
            _, first_schema = settled[0]
            suggest_groups(first_schema.readers[-1])
        return settled

    @property
    def schemas(self) -> list[Schema]:
        return [schema for _, schema in self.settled]

    def table_of(self, source: Source) -> Table:
        """A table to explain, not yet scanned."""
        readers = [schema.reader_for(source, self.options) for schema in self.schemas]
        return new_table(self.schemas, readers, self.options, True, False)

    def check_weight_named(self, tables: Sequence[Table]) -> None:
        """Raise if no table has the `weight` column. A question that prepares no job calls this."""
        check_weight_named(tables, self.options)

    def players(self, tables: Iterable[pd.DataFrame], rows: pd.DataFrame) -> Players:
        """The players for a question that prepares no job, and mixes the rows of these tables.

        Related columns are looked for in `rows`, which are a sample of them.
        """
        readers = confirmed(self.schemas[0], tables, rows).readers[:1]
        groups = self.options.group
        return with_related(find_players(readers, groups), readers, [rows], groups)[0]

    def prepare(self, needs: Needs = PLAIN) -> Job:
        """Read the tables once, and make the engines."""
        has_data = self.data is not None
        return prepare(
            self.schemas, self.options, self.cleanup, needs, has_data, self.keeps_dropped
        )


@dataclass(frozen=True)
class ReusedInputs(Inputs):
    """Other tables for the `earlier` inputs' model, against backgrounds that are kept prepared."""

    # The plain background comes first. Any others were asked for by a question.
    prepared: list[tuple[Needs, Job]] = field(default_factory=list)
    is_reused = True

    @property
    def _column_names(self) -> list[str]:
        return [column.name for column in self.schemas[0].model.columns]

    @cached_property
    def settled(self) -> list[tuple[Chain, Schema]]:
        """The chains and schemas that the earlier inputs found."""
        assert self.earlier is not None
        self.cleanup.enter_context(one_thread())
        return self.earlier.settled

    @property
    def _plain_job(self) -> Job:
        _, job = self.prepared[0]
        return job

    def check_weight_named(self, tables: Sequence[Table]) -> None:
        """Do nothing, since the background was seen to have the `weight` column."""

    def players(self, tables: Iterable[pd.DataFrame], rows: pd.DataFrame) -> Players:
        """The plain job's players, with any column that seemed unread but acts in these tables."""
        job = self._plain_job
        schema = confirmed(job.schemas[0], tables, rows)
        if schema is not job.schemas[0]:
            job = self._prepare_background([schema], PLAIN)
        return job.engine.game.players

    def prepare(self, needs: Needs = PLAIN) -> Job:
        """Scan the data, against a background that is prepared only if none is kept for it."""
        background = needs.background
        if not background.use.has_contributions:  # The plain one has all the values needed.
            background = background._replace(use=PLAIN.background.use)
        wanted = Needs(background=background)
        job = next((job for met, job in self.prepared if met == wanted), None)
        if job is None:
            job = self._prepare_background(self.schemas, wanted)
            self.prepared[1:] = [(wanted, job), *self.prepared[1:_BACKGROUNDS_KEPT]]
        options = self.options
        if needs.background.group:
            options = replace(options, group=job.options.group)
        table = self.table_of(self.data_source)
        if needs.keep:
            needs.keep(table.where)
        if needs.outcomes:
            table.read_outcomes(self.schemas[0], options)
        scan_data(table, options, needs)
        job = replace(job, table=table, options=options, cleanup=self.cleanup)
        corrected = corrected_schemas(job, needs, in_background=False, in_data=True)
        if corrected is None:
            return job
        # This one is not kept, so that a call's features do not depend on the calls before it.
        job = self._prepare_background(corrected, wanted)
        return replace(job, table=table, options=options, cleanup=self.cleanup)

    def _prepare_background(self, schemas: Sequence[Schema], needs: Needs) -> Job:
        """A job with no data, prepared in silence under the plain job's options."""
        with collecting():  # It was all said before.
            options = self._plain_job.options
            return prepare(schemas, options, self.cleanup, needs, has_data=False)


def _settle(
    project: Project, sources: Sequence[Source], chain: Chain | None, is_compared: bool
) -> tuple[Chain, Schema]:
    """Find a model's chain and schema. In a comparison, an error's fixes save a .toml file."""
    try:
        return settle(project, sources, chain)
    except XplainError as error:
        if not is_compared or not error.fixes:
            raise
        # A flag would hold for both models, so each one's own go into a file.
        name = f"{Path(project.given or 'model').resolve().stem}.toml"
        fixes = [{"model": project.given, **fix, "save": name} for fix in error.fixes]
        hint = f"flags hold for both models, so save this one's and compare {name} in its place"
        raise XplainError(
            error.sentence.removesuffix("."), hint, fixes if project.given else ()
        ) from error
