"""Build one chain, try it on the table, and keep the evidence for and against it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import FloatArray
from xplain_cli.core.errors import Fix, UsageError, XplainError
from xplain_cli.core.feedback import Doubt, collecting
from xplain_cli.core.options import NONE, Options
from xplain_cli.core.text import name_key, quote
from xplain_cli.io.source import RawChunk
from xplain_cli.models.chain.finishing import finished
from xplain_cli.models.chain.kinds import Step
from xplain_cli.models.chain.preparing import NamesNeeded, prepared
from xplain_cli.models.chain.steps import Rebuild, steps_in_front
from xplain_cli.models.chunks import TooManyRows
from xplain_cli.models.column import Kind
from xplain_cli.models.lineage import model_inputs
from xplain_cli.models.loaders.project import Project
from xplain_cli.models.memory import noise
from xplain_cli.models.model import Model
from xplain_cli.schema.chains.table import FirstChunk, RawTable
from xplain_cli.schema.doubts.comparison import doubts_about
from xplain_cli.schema.doubts.observation import Memories, Observed, as_table, observe
from xplain_cli.schema.inference import Schema, infer_schema
from xplain_cli.schema.matching import match
from xplain_cli.schema.probing import Probe, ProbeRows
from xplain_cli.schema.reader import Reader
from xplain_cli.schema.validation import CODE_THE_WORDS, holds_words

_ROWS = 1000  # A chain is tried on at most so many rows.
# To lead another, a chain must gain so many times the misfit that it loses on other columns.
_GAIN_TO_LOSS = 4
# Where the columns fit on average, the worst one's misfit may pass the sampling noise by this.
_WORST_COLUMN_SLACK = 0.12
_SPREAD_OF_TERMS = 1.3  # the deviation of the logs of a linear model's terms, in a typical model


@dataclass(frozen=True, eq=False)
class Chain:
    """A predictor, with the `steps` before it and, in `finish`, the labelled steps after it."""

    key: str  # the predictor's, as the option takes it; "" for a lone model
    predictor: Any
    steps: tuple[Step, ...] = ()
    ignore: tuple[str, ...] = ()  # beyond those that the user ignores
    finish: tuple[tuple[str, Any], ...] = ()
    chosen_by: str | None = None  # the outcome column that told it from another reading

    def options(self, project: Project) -> Options:
        """The user's options, with this chain's ignored columns added."""
        return replace(project.options, ignore=(*project.options.ignore, *self.ignore))

    def estimator(self, project: Project, table: RawTable | None) -> Any:
        """The chain as one estimator, from the user's formulas to the last step."""
        options = project.options
        estimator = finished(self.predictor, self.finish, options.classes, options.chunk_rows)
        formulas = table.typed(project.derived) if table else project.derived
        steps = [*formulas, *self.steps]
        if project.declared and model_inputs(estimator)[0] is None:
            if not steps:
                return estimator
            steps.append(Step("signature", list(project.declared)))
        if table and self.ignore:
            table = RawTable(table.sources, self.options(project))
        return prepared(estimator, steps, table)

    def model(self, project: Project, table: RawTable | None) -> Model:
        """The chain as a `Model`, whose columns are not yet inferred from the table."""
        estimator = self.estimator(project, table)
        declared = {} if steps_in_front(estimator)[0] else project.declared
        if table and model_inputs(estimator) == (None, None):
            # An optional column of a signature is an input only if the table has it.
            hits = dict(zip(declared, match(list(declared), table.names), strict=True))
            declared = {
                name: column
                for name, column in declared.items()
                if hits[name] or not column.optional
            }
        model = Model.wrap(estimator, project.options.raw, declared)
        return replace(model, chunk_rows=project.options.chunk_rows)

    def as_fix(self, project: Project) -> Fix:
        """The options that state this chain, so that nothing is left to search for."""
        fix: dict[str, Any] = {"key": self.key} if len(project.models) > 1 else {}
        if project.prepare is None and any(not step.is_list for step in project.saved_steps):
            fix["prepare"] = [step.label for step in self.steps] or [NONE]
        elif self.steps and self.steps != tuple(project.prepare or ()):
            fix["prepare"] = [step.label for step in self.steps]
        if self.ignore:
            fix["ignore"] = list(self.options(project).ignore)
        finish = [label for label, _ in self.finish]
        if finish != [label for label, _ in project.finish or ()]:
            fix["finish"] = finish
        return fix


@dataclass(frozen=True, eq=False)
class Trial:
    """What came of trying one chain on a sample of the table.

    With an `error`, the chain cannot be built or does not take the table, and there is no schema
    or sample. `observed` sets the sample's columns beside the model's training statistics. It is
    empty for a model that stores none.
    """

    chain: Chain
    error: XplainError | None = None
    schema: Schema | None = None
    sample: ProbeRows | None = None
    doubts: Sequence[Doubt] = ()
    observed: dict[tuple[int, int], Observed] = field(default_factory=dict)

    @property
    def fits(self) -> bool:
        """Whether the chain takes the table, and the sample raises no doubt."""
        return self.error is None and not self.doubts

    @cached_property
    def inputs(self) -> pd.DataFrame:
        """The sample as it reaches the estimator that was saved."""
        assert self.schema and self.sample
        model = self.schema.model
        return as_table(model.start(self.sample.frame, len(steps_in_front(model.estimator)[0])))

    @property
    def input_keys(self) -> set[str]:
        """The names of the columns that the chain takes, as `name_key` spells them."""
        assert self.schema
        return {name_key(column.name) for column in self.schema.model.columns}

    def agrees_with(self, other: "Trial") -> bool:
        """Whether the two predict alike, on the rows that both take."""
        assert self.sample and other.sample
        scores = pd.DataFrame(self.sample.scores, self.sample.frame.index)
        other_scores = pd.DataFrame(other.sample.scores, other.sample.frame.index)
        rows = scores.index.intersection(other_scores.index)
        if not len(rows) or scores.shape[1] != other_scores.shape[1]:
            return False
        return bool(np.allclose(scores.loc[rows], other_scores.loc[rows], rtol=1e-9, atol=0))

    def lead_over(self, other: "Trial") -> int:
        """How many columns fit their training statistics far better in this trial than in `other`.

        Only the statistics of parts that both chains have are compared. It is 0 unless this trial
        also fits far better on the whole.
        """
        assert self.sample
        shared = self.observed.keys() & other.observed.keys()
        gains = np.array([other.observed[key].misfit - self.observed[key].misfit for key in shared])
        won = gains[gains > 0].sum()
        lost = -gains[gains < 0].sum()
        if won > _GAIN_TO_LOSS * lost:
            clear_gain = noise(len(self.sample.frame)) / 1.5
            return int((gains > clear_gain).sum())
        return 0

    def shows_fit(self, for_scaling: bool) -> bool:
        """Whether the training statistics show that the table needs no more steps.

        With `for_scaling`, the question is only whether it needs a scaler. Drift makes any column
        fit poorly, so then only the columns that were scaled in training are asked to fit.
        """
        if not self.fits or not self.observed or not self.sample:
            return False
        columns = self.observed.values()
        misfits = [
            column.misfit for column in columns if column.memory.looks_scaled or not for_scaling
        ]
        limit = noise(len(self.sample.frame))
        return not misfits or bool(
            np.mean(misfits) < limit and max(misfits) < limit + _WORST_COLUMN_SLACK
        )

    @cached_property
    def unevenness(self) -> float | None:
        """For a linear model, minus the log-likelihood of the sizes of its terms.

        A coefficient is small where its column was large. So the terms are of like sizes when the
        columns are scaled as in training, and otherwise differ as much as the columns' scales do.
        """
        weights = getattr(self.chain.predictor, "coef_", None)
        if not isinstance(weights, np.ndarray) or weights.shape[-1] != self.inputs.shape[1]:
            return None
        inputs = self.inputs.astype(float)
        # Rounding leaves a constant column a deviation near 1e-16, whose log would outweigh all.
        spreads = inputs.std().where(inputs.max() > inputs.min(), 0).to_numpy()
        terms: FloatArray = np.abs(np.atleast_2d(weights)).mean(axis=0) * spreads
        logs = np.log(terms[terms > 0])
        return float(logs.var() * len(logs) / (2 * _SPREAD_OF_TERMS**2)) if len(logs) else None


class Trials:
    """Tries a project's chains on one table."""

    def __init__(self, project: Project, table: RawTable) -> None:
        self.project = project
        self.table = table
        self.known: Memories = {}  # the training statistics read so far, which the chains share

    def built(self, chain: Chain) -> tuple[Chain, Any]:
        """Build the chain, and return it with its estimator.

        If the model stored no names and the table has too many columns, the chain that is returned
        ignores those that it was evidently not trained on.
        """
        try:
            with collecting():
                return chain, chain.estimator(self.project, self.table)
        except NamesNeeded as need:
            width = model_inputs(need.estimator)[1] or 0
            extra = None if chain.ignore else self.table.not_trained_on(need, width)
            if not extra:
                raise
        return self.built(replace(chain, ignore=tuple(extra)))

    def run(self, chain: Chain) -> Trial:
        """Try the chain on the table. An error that speaks against it is kept in the trial."""
        try:
            chain = self.built(chain)[0]
        except UsageError:
            raise
        except XplainError as error:
            return Trial(chain, error)
        try:
            with collecting():  # The chain that is chosen says what there is to say.
                return self._run(chain)
        except TooManyRows:  # That says nothing against this chain.
            raise
        except XplainError as error:
            return Trial(chain, error)

    def _run(self, chain: Chain) -> Trial:
        """Infer the chain's schema from the first chunks, and gather evidence on a sample."""
        project = self.project
        first_chunks = list(map(FirstChunk, self.table.sources))
        without_raw = replace(project, options=replace(project.options, raw=False))
        model = chain.model(without_raw, self.table)
        schema = infer_schema(model, first_chunks, chain.options(project), self.known)

        reader = max(schema.readers, key=lambda reader: len(reader.source.first.cells))
        _check_no_words_for_numbers(reader)
        sample = Probe(schema.model).sample(reader, _ROWS)
        if sample is None:
            raise XplainError(f"The model takes hardly any row of {reader.source.name}")

        doubts = list(doubts_about(schema.model, schema.places, reader, sample.frame))
        observed = {
            column.remembered.key: column
            for place in schema.places
            for column in observe(schema.model, place, reader, sample.frame)
        }
        return Trial(chain, schema=schema, sample=sample, doubts=doubts, observed=observed)


def _check_no_words_for_numbers(reader: Reader) -> None:
    """Raise if a column that the model takes as numbers holds only words and blanks."""
    converted = reader.convert(RawChunk(reader.source.first.cells[:_ROWS]))
    for index, column in enumerate(reader.columns):
        if column.kind != Kind.UNUSED and holds_words(converted, index):
            raise XplainError(
                f"Column {quote(reader.label(index))} of {reader.source.name} holds words, "
                "and the model takes a number there",
                CODE_THE_WORDS,
            )


def applied_by(estimator: Any) -> set[int]:
    """The ids of the transformers that a chain applies to some of its columns."""
    rebuilds = [step for step in steps_in_front(estimator)[0] if isinstance(step, Rebuild)]
    return {id(part.transformer) for step in rebuilds for part in step.parts}
