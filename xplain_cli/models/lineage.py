"""Column lineage: trace each input column through a model's steps.

One walk answers three questions: what must a column hold, which inputs does each transformed
column depend on, and which inputs reach a predictor at all? Only steps known to keep columns apart
count as doing so. Trying a step on a few rows could miss a rare case, and so give wrong
contributions.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from xplain_cli.core.text import option, quote
from xplain_cli.models.adapters import adapter_for
from xplain_cli.models.adapters.base import Adapter, stored_names
from xplain_cli.models.chain.steps import (
    Codes,
    Dummies,
    Fill,
    Formula,
    Rebuild,
    TableFunction,
    Zeros,
)
from xplain_cli.models.column import NUMBER, UNKNOWN, Column, Kind
from xplain_cli.models.libraries import LIKE_SCIKIT_LEARN
from xplain_cli.models.named_steps import named_outputs
from xplain_cli.models.offsets import WithOffset
from xplain_cli.models.structure import (
    ENCODERS,
    ONE_TO_ONE,
    STACKING,
    VECTORIZERS,
    is_a,
    library_of,
    members,
    pipeline_steps,
    takes_text,
    unroll,
)
from xplain_cli.models.table_view import TableView

MIXED = -1  # in place of an input's position, for a column that depends on several, or on none

# Where a column has several uses, the kind that comes first here wins.
_MOST_DEMANDING_FIRST = (
    Kind.CATEGORY,
    Kind.LEVELS,
    Kind.LABEL,
    Kind.TEXT,
    Kind.BOOLEAN,
    Kind.INTEGER,
    Kind.NUMBER,
    Kind.UNKNOWN,
)


@dataclass(frozen=True)
class Lineage:
    """Where one column of a step's input or output came from."""

    inputs: frozenset[int]  # the model's input columns that it may depend on
    unchanged: bool = False  # it still holds the input's own values
    filled: bool = False  # an imputer has filled its blanks
    name: str = ""  # where it is known

    @property
    def source(self) -> int:
        """The one input column that it depends on, or MIXED."""
        return next(iter(self.inputs)) if len(self.inputs) == 1 else MIXED


# Where their number is not known, one lineage stands for all the columns.
Lineages = list[Lineage] | Lineage


class LineageTracer:
    """Walks a model, and notes each use of an input column that is still unchanged."""

    def __init__(self, width: int, names: Sequence[str] = ()) -> None:
        self.inputs = [
            Lineage(frozenset([index]), unchanged=True, name=names[index] if names else "")
            for index in range(width)
        ]
        self.read: set[int] = set()  # the inputs on which some predictor's columns depend
        # Each step of a fixed width and each predictor's adapter, with the columns that reach it.
        self.readers: list[tuple[Any, list[Lineage]]] = []
        # The levels that encoders know, by column name, even behind steps that hide the lineage.
        self.levels_by_name: dict[str, tuple[Any, ...]] = {}
        self.first_to_mix: Any = None  # the first step with an output that has several inputs
        self._uses: list[list[Column]] = [[] for _ in range(width)]

    def columns(self) -> list[Column]:
        """What each input must hold, given every use met so far."""
        return [_merge(uses) for uses in self._uses]

    def through_all(self, steps: Iterable[Any], lineages: Lineages) -> Lineages:
        """The lineages of the columns that leave the last of these steps."""
        for step in steps:
            lineages = self.through(step, lineages)
        return lineages

    def through(self, step: Any, lineages: Lineages) -> Lineages:
        """The lineages of the columns that leave a step, given those that enter it."""
        leaving = self._leaving(step, lineages)
        if self.first_to_mix is None and any(
            len(lineage.inputs) > 1 for lineage in _listed(leaving)
        ):
            self.first_to_mix = step
        return leaving

    def _leaving(self, step: Any, lineages: Lineages) -> Lineages:
        """Do the work of `through`, by the kind of step."""
        if isinstance(step, str):
            return lineages if step == "passthrough" else []
        if isinstance(step, Rebuild):
            return self._rebuild(step, _per_column(lineages, len(step.feature_names_in_)))
        if isinstance(step, Dummies | Codes):
            return self._all_to_all(lineages, step.column)
        if isinstance(step, Fill):
            return [replace(lineage, filled=True) for lineage in _listed(lineages)]
        if isinstance(step, Zeros):
            return lineages
        if library_of(step) not in LIKE_SCIKIT_LEARN:
            return self._step_of_other_library(step, lineages)
        if is_a(step, "Pipeline"):
            return self.through_all(pipeline_steps(step), lineages)
        if is_a(step, "FrozenEstimator"):
            return self.through(step.estimator, lineages)
        if is_a(step, "FunctionTransformer"):
            return self._function_transformer(step, lineages)
        if is_a(step, *VECTORIZERS):
            return self._all_to_all(lineages, Column(Kind.TEXT))
        if is_a(step, "FeatureUnion"):
            return _concatenate([self.through(part, lineages) for _, part in step.transformer_list])
        if not hasattr(step, "n_features_in_"):
            return self._all_to_all(lineages, UNKNOWN)
        return self._fixed_width(step, _per_column(lineages, step.n_features_in_))

    def into_estimator(self, estimator: Any, lineages: Lineages) -> None:
        """Note what the predicting estimator expects of the columns that reach it."""
        if is_a(estimator, "Pipeline"):
            *steps, last = pipeline_steps(estimator)
            self.into_estimator(last, self.through_all(steps, lineages))
        elif isinstance(estimator, WithOffset):
            self._into_model_with_offset(estimator, lineages)
        elif is_a(estimator, "RFE"):
            self.into_estimator(estimator.estimator_, self.through(estimator, lineages))
        elif is_a(estimator, "BaggingClassifier", "BaggingRegressor"):
            self._into_bagging(estimator, lineages)
        elif members(estimator):
            for member in members(estimator):
                self.into_estimator(member, lineages)
            if is_a(estimator, *STACKING) and estimator.passthrough:
                self._into_end_of_stack(estimator.final_estimator_, lineages)
        else:
            self._into_predictor(adapter_for(estimator), lineages)

    def _into_model_with_offset(self, model: WithOffset, lineages: Lineages) -> None:
        entering = _per_column(lineages, len(model.names))
        self._read([entering[column] for column, _ in model.terms])
        features = _listed(lineages)[: model.width]
        self.into_estimator(model.final, self.through_all(model.steps, features))

    def _into_bagging(self, bagging: Any, lineages: Lineages) -> None:
        """Follow each member's subset of the columns into that member."""
        lineages = _per_column(lineages, bagging.n_features_in_)
        self._use(lineages, UNKNOWN)
        self._read(lineages)  # Only chance leaves a column out of every member's subset.
        for member, subset in zip(members(bagging), bagging.estimators_features_, strict=True):
            self.into_estimator(member, [lineages[index] for index in subset])

    def _into_end_of_stack(self, final: Any, lineages: Lineages) -> None:
        """Follow the columns into a final estimator that gets them after the members' scores."""
        _, width = model_inputs(final)
        if width is None or not isinstance(lineages, list):
            self._read(self._all_to_all(lineages, UNKNOWN))
            return
        # What the scores depend on has been noted with the members.
        scores = [Lineage(frozenset())] * (width - len(lineages))
        self.into_estimator(final, scores + lineages)

    def _into_predictor(self, adapter: Adapter, lineages: Lineages) -> None:
        """Note which columns an estimator with no members reads, and what each must hold."""
        columns = adapter.columns()
        if columns is None:
            self._read(self._all_to_all(lineages, UNKNOWN))
            return
        lineages = _per_column(lineages, len(columns))
        ignored = set(adapter.ignored_columns())
        self._read([lineage for index, lineage in enumerate(lineages) if index not in ignored])
        for lineage, column in zip(lineages, columns, strict=True):
            self._use([lineage], column)
        for name, column in zip(adapter.names() or (), columns, strict=False):
            self.levels_by_name.setdefault(name, column.levels)
        self.readers.append((adapter, lineages))

    def _read(self, lineages: Lineages) -> None:
        """Note that a prediction depends on these columns."""
        self.read.update(_common(_listed(lineages)).inputs)

    def _use(self, lineages: Lineages, column: Column) -> None:
        """Note that these columns must be as `column` describes."""
        for lineage in _listed(lineages):
            if lineage.unchanged:
                self._uses[lineage.source].append(
                    replace(column, filled=column.filled or lineage.filled)
                )

    def _all_to_all(self, lineages: Lineages, column: Column) -> Lineage:
        """Note a use of these columns as `column`, and return a lineage that blends them all.

        This is for a step in which every output may depend on every input.
        """
        self._use(lineages, column)
        return _common(_listed(lineages))

    def _step_of_other_library(self, step: Any, lineages: Lineages) -> Lineages:
        """Trace another library's step by its outputs' names. An unknown step mixes them all."""
        blended = self._all_to_all(lineages, UNKNOWN)
        names = stored_names(step) or [lineage.name for lineage in _listed(lineages)]
        outputs = named_outputs(step, names) if all(names) else None
        if outputs is None:
            return blended
        entering = dict(zip(names, _per_column(lineages, len(names)), strict=True))
        return [
            Lineage(entering.get(made_from or "", blended).inputs, name=name)
            for name, made_from in outputs.items()
        ]

    def _function_transformer(self, step: Any, lineages: Lineages) -> Lineages:
        """Trace a `FunctionTransformer`. Only the identity and ufuncs keep columns apart."""
        if step.func is None:
            return lineages
        if isinstance(step.func, np.ufunc) and isinstance(lineages, list):
            self._use(lineages, NUMBER)
            return _one_to_many(lineages, 1)
        return self._all_to_all(lineages, UNKNOWN)

    def _fixed_width(self, step: Any, lineages: list[Lineage]) -> Lineages:
        """Trace a scikit-learn step that stored its number of inputs, with a lineage for each."""
        self.readers.append((step, lineages))
        if is_a(step, "ColumnTransformer"):
            return self._column_transformer(step, lineages)
        if is_a(step, "SimpleImputer"):
            return self._imputer(step, lineages)
        if is_a(step, *ENCODERS):
            return self._encoder(step, lineages)
        if is_a(step, "MissingIndicator"):
            self._use(lineages, UNKNOWN)
            return [Lineage(lineages[index].inputs) for index in step.features_]
        if is_a(step, "SelectorMixin"):
            pairs = list(zip(lineages, step.get_support(), strict=True))
            self._use([lineage for lineage, is_kept in pairs if not is_kept], UNKNOWN)
            return [lineage for lineage, is_kept in pairs if is_kept]
        blended = self._all_to_all(lineages, NUMBER)
        if is_a(step, *ONE_TO_ONE):
            return _one_to_many(lineages, 1)
        if is_a(step, "KBinsDiscretizer"):
            return _one_to_many(lineages, 1 if step.encode == "ordinal" else step.n_bins_)
        if is_a(step, "SplineTransformer"):
            return _one_to_many(lineages, step.n_features_out_ // len(lineages))
        return blended

    def _column_transformer(self, step: Any, lineages: list[Lineage]) -> list[Lineage]:
        """Trace each part's selection of the columns through it, and join their outputs."""
        leaving: list[Lineage] = []
        unused = list(range(len(lineages)))
        for name, part, selection in step.transformers_:
            places = unused if name == "remainder" else _selected(step, selection)
            unused = sorted(set(unused).difference(places))
            entering = [lineages[index] for index in places]
            if entering:
                span = step.output_indices_[name]
                leaving += _per_column(self.through(part, entering), span.stop - span.start)
        return leaving

    def _rebuild(self, step: Rebuild, lineages: list[Lineage]) -> list[Lineage]:
        """Trace the columns that the step's parts make. Its other outputs pass through."""
        entering = dict(zip(step.feature_names_in_, lineages, strict=True))
        leaving = dict(entering)
        for part in step.parts:
            made = self.through(part.transformer, [entering[name] for name in part.inputs])
            leaving.update(zip(part.outputs, _per_column(made, len(part.outputs)), strict=True))
        return [leaving[name] for name in step.outputs]

    def _imputer(self, step: Any, lineages: list[Lineage]) -> list[Lineage]:
        """The filled columns, and then any flags of blanks that the imputer adds."""
        if step.strategy in ("mean", "median"):
            self._use(lineages, NUMBER)
        marker = step.missing_values
        # A word such as '?', or None, stands for a blank. That makes it a known value too.
        if marker is None or isinstance(marker, str):
            self._use(lineages, Column(Kind.UNKNOWN, (marker,)))
        leaving = []
        for lineage, fill in zip(lineages, step.statistics_, strict=True):
            has_fill = fill == fill  # It may be text or None, and only NaN means that it has none.
            if has_fill or getattr(step, "keep_empty_features", False):
                leaving.append(replace(lineage, filled=True))
            else:  # It was blank throughout training, and is dropped.
                self._use([lineage], UNKNOWN)
        flagged = step.indicator_.features_ if step.add_indicator else []
        return leaving + [Lineage(lineages[index].inputs) for index in flagged]

    def _encoder(self, step: Any, lineages: list[Lineage]) -> list[Lineage]:
        """Note each column's known levels, and return the columns that the encoder makes of it."""
        for lineage, levels in zip(lineages, step.categories_, strict=True):
            known = tuple(levels.astype(object) if levels.dtype.kind != "M" else levels)
            self._use([lineage], Column(Kind.LEVELS, known, numeric=levels.dtype.kind in "fiu"))
        for name, levels in zip(stored_names(step) or (), step.categories_, strict=False):
            self.levels_by_name[name] = tuple(levels.tolist())
        if is_a(step, "OneHotEncoder"):
            return _one_to_many(lineages, _dummy_counts(step))
        multiclass = getattr(step, "target_type_", None) == "multiclass"
        return _one_to_many(lineages, len(step.classes_) if multiclass else 1)


def trace(estimator: Any, width: int) -> LineageTracer:
    """Follow `width` input columns through the whole model."""
    steps, final = unroll(estimator)
    tracer = LineageTracer(width)
    tracer.into_estimator(final, tracer.through_all(steps, tracer.inputs))
    return tracer


def separable_steps(steps: Sequence[Any], names: Sequence[str]) -> tuple[int, list[int] | int]:
    """How many leading steps keep columns apart, and the input behind each column they give.

    `names` has a name for each input, or "". A single number in place of the list is the
    input behind all of them.
    """
    tracer = LineageTracer(len(names), names)
    lineages: Lineages = tracer.inputs
    best: tuple[int, list[int] | int] = (0, list(range(len(names))))
    for done, step in enumerate(steps, start=1):
        lineages = tracer.through(step, lineages)
        sources = _sources(lineages)
        if MIXED in np.atleast_1d(sources):
            break
        best = (done, sources)
    return best


def _sources(lineages: Lineages) -> list[int] | int:
    """The input behind each column, or behind all of them if their number is not known.

    A constant adds nothing, so it goes with any other column.
    """
    if not isinstance(lineages, list):
        return lineages.source
    any_source = next((lineage.source for lineage in lineages if lineage.inputs), MIXED)
    return [lineage.source if lineage.inputs else any_source for lineage in lineages]


def mixing_step(step: Any) -> str:
    """Why this step counts as mixing columns, as a clause that names the part at fault."""
    tracer = LineageTracer(getattr(step, "n_features_in_", 2))
    tracer.through(step, tracer.inputs)
    part = step if tracer.first_to_mix is None else tracer.first_to_mix
    name = type(part).__name__
    if isinstance(part, Formula):
        return f"{quote(part.name)} is computed from several columns"
    if isinstance(part, TableFunction):
        return f"the function of {option('prepare')} may mix columns"
    if is_a(part, "FunctionTransformer"):
        name += f"({getattr(part.func, '__name__', '...')})"
    elif library_of(part) == "sklearn":
        return f"its {name} step mixes columns"
    return f"its {name} step runs code that xplain does not know, which may mix columns"


def model_inputs(estimator: Any) -> tuple[list[str] | None, int | None]:
    """The names and the number of the columns that the model was fitted on, or None for either."""
    if takes_text(estimator):
        return None, 1
    steps, final = unroll(estimator)
    if not steps:
        return _inputs_of_predictor(final)
    if isinstance(steps[0], Zeros):
        return model_inputs(final)
    return _inputs_of_step(steps[0])


def _inputs_of_step(step: Any) -> tuple[list[str] | None, int | None]:
    """`model_inputs` for a model that starts with this step."""
    while is_a(step, "Pipeline"):
        _, step = step.steps[0]
    names = stored_names(step)
    if names:
        return names, len(names)
    # A custom step that counts its columns but keeps no names may still want a frame.
    if library_of(step) != "sklearn":
        return names, None
    return names, getattr(step, "n_features_in_", None)


def _inputs_of_predictor(predictor: Any) -> tuple[list[str] | None, int | None]:
    """`model_inputs` for a model with no steps, from what it or its members stored."""
    adapter = adapter_for(predictor)
    stored = [(adapter.names(), adapter.width())]
    if not is_a(predictor, "BaseBagging", "RFE"):  # Their members take only some of the columns.
        stored += [model_inputs(member) for member in members(predictor)]
    # LightGBM writes '_' for a space, so another member's spelling is the truer one.
    spellings = [names for names, _ in stored if names]
    if spellings:
        names = max(spellings, key=lambda names: "".join(names).count(" "))
        return names, len(names)
    return None, next((width for _, width in stored if width), None)


def complete_columns(
    estimator: Any, columns: Sequence[Column], table: TableView
) -> tuple[Column, ...]:
    """The columns, once each predictor has found in the table what its library did not store."""
    completed = list(columns)
    for reader, lineages in trace(estimator, len(columns)).readers:
        if isinstance(reader, Adapter):
            sources = [lineage.source if lineage.unchanged else None for lineage in lineages]
            completed = reader.complete_columns(completed, sources, table)
    return tuple(completed)


def _selected(step: Any, selection: Any) -> list[int]:
    """The places of the columns that a `ColumnTransformer` gives one of its parts."""
    places = pd.Series(range(step.n_features_in_), getattr(step, "feature_names_in_", None))
    keys = [selection.start, selection.stop] if isinstance(selection, slice) else selection
    by_name = any(isinstance(key, str) for key in np.ravel(np.array(keys, object)))
    if not isinstance(selection, slice):
        selection = np.ravel(selection).tolist()
    return list((places.loc if by_name else places.iloc)[selection])


def _dummy_counts(encoder: Any) -> list[int]:
    """How many columns a `OneHotEncoder` makes of each. Rare levels share one."""
    nothing = [None] * len(encoder.categories_)
    rare = getattr(encoder, "infrequent_categories_", nothing)
    dropped = nothing if encoder.drop_idx_ is None else encoder.drop_idx_
    counts = []
    for levels, rare_levels, dropped_level in zip(encoder.categories_, rare, dropped, strict=True):
        dummies = len(levels)
        if rare_levels is not None:
            dummies -= len(rare_levels) - 1
        if dropped_level is not None:
            dummies -= 1
        counts.append(dummies)
    return counts


def _listed(lineages: Lineages) -> list[Lineage]:
    return lineages if isinstance(lineages, list) else [lineages]


def _common(lineages: Sequence[Lineage]) -> Lineage:
    """The lineage of a column computed from all of these."""
    distinct = {lineage.inputs for lineage in lineages}
    return Lineage(frozenset().union(*distinct))


def _per_column(lineages: Lineages, width: int) -> list[Lineage]:
    """One lineage for each of `width` columns: the common one, unless each has its own."""
    if isinstance(lineages, list) and len(lineages) == width:
        return lineages
    return [_common(_listed(lineages))] * width


def _one_to_many(lineages: list[Lineage], widths: Any) -> list[Lineage]:
    """The lineages once each column has become `widths` new ones: one number, or one for each."""
    places = np.repeat(np.arange(len(lineages)), widths)
    return [Lineage(lineages[place].inputs) for place in places.tolist()]


def _concatenate(parts: list[Lineages]) -> Lineages:
    """The parts' columns side by side, or one lineage for all if a part's width is not known."""
    flat = [lineage for part in parts for lineage in _listed(part)]
    return flat if all(isinstance(part, list) for part in parts) else _common(flat)


def _merge(uses: list[Column]) -> Column:
    """One description that serves every use of a column: the most demanding."""
    if not uses:
        return Column(Kind.UNUSED)
    first = min(uses, key=lambda use: _MOST_DEMANDING_FIRST.index(use.kind))
    levels = dict.fromkeys(level for use in (first, *uses) for level in use.levels)
    numeric = first.numeric or any(use.kind == Kind.NUMBER for use in uses)
    return replace(first, levels=tuple(levels), numeric=numeric)
