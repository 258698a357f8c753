"""Follow each input column through a model's steps.

One walk answers two questions: what must a column hold, and which input does each transformed
column depend on? Only steps known to keep columns apart count as doing so. Trying a step on a few
rows could miss a rare case, and so give wrong contributions.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from xplain_cli.models.adapters import adapter_for
from xplain_cli.models.adapters.base import Adapter, stored_names
from xplain_cli.models.column import NUMBER, UNKNOWN, Column, Kind
from xplain_cli.models.named_steps import named_outputs
from xplain_cli.models.structure import (
    ONE_TO_ONE,
    VECTORIZERS,
    is_a,
    library_of,
    members,
    pipeline_steps,
    takes_text,
    unroll,
)
from xplain_cli.models.table_view import TableView

MIXED = -1


@dataclass(frozen=True)
class Flow:
    """One column on its way through the model."""

    source: int  # the input column that it depends on, or MIXED
    intact: bool = False  # it still holds the input's own values
    filled: bool = False  # an imputer has filled its blanks
    name: str = ""  # where it is known


# A single Flow stands for any number of columns like it.
Flows = list[Flow] | Flow


class Tracer:
    def __init__(self, width: int, names: Sequence[str] = ()) -> None:
        self.inputs = [Flow(i, True, name=names[i] if names else "") for i in range(width)]
        # Each step of a fixed width and each predictor's adapter, with the columns that reach it.
        self.readers: list[tuple[Any, list[Flow]]] = []
        # The levels that encoders know, by column name, even behind steps that hide the lineage.
        self.levels_by_name: dict[str, tuple[Any, ...]] = {}
        self.first_to_mix: Any = None  # the first step with an output that has several inputs
        self._uses: list[list[Column]] = [[] for _ in range(width)]

    def columns(self) -> list[Column]:
        """What each input must hold, given every use met so far."""
        return [_merge(uses) for uses in self._uses]

    def follow_all(self, steps: Iterable[Any], flows: Flows) -> Flows:
        for step in steps:
            flows = self.follow(step, flows)
        return flows

    def follow(self, step: Any, flows: Flows) -> Flows:
        """The columns that leave a transforming step."""
        leaving = self._leaving(step, flows)
        if self.first_to_mix is None and any(flow.source == MIXED for flow in _listed(leaving)):
            self.first_to_mix = step
        return leaving

    def _leaving(self, step: Any, flows: Flows) -> Flows:
        if isinstance(step, str):
            return flows if step == "passthrough" else []
        if library_of(step) not in ("sklearn", "imblearn"):
            return self._other_library(step, flows)
        if is_a(step, "Pipeline"):
            return self.follow_all(pipeline_steps(step), flows)
        if is_a(step, "FrozenEstimator"):
            return self.follow(step.estimator, flows)
        if is_a(step, "FunctionTransformer"):
            return self._function(step, flows)
        if is_a(step, *VECTORIZERS):
            return self._blend(flows, Column(Kind.TEXT))
        if is_a(step, "FeatureUnion"):
            return _concatenate([self.follow(part, flows) for _, part in step.transformer_list])
        if not hasattr(step, "n_features_in_"):
            return self._blend(flows, UNKNOWN)
        return self._fixed_width(step, _widen(flows, step.n_features_in_))

    def finish(self, estimator: Any, flows: Flows) -> None:
        """Note what the predicting estimator expects of the columns that reach it."""
        if is_a(estimator, "Pipeline"):
            *steps, last = pipeline_steps(estimator)
            self.finish(last, self.follow_all(steps, flows))
        elif is_a(estimator, "RFE"):
            self.finish(estimator.estimator_, self.follow(estimator, flows))
        elif is_a(estimator, "BaseBagging"):
            flows = _widen(flows, estimator.n_features_in_)
            self._use(flows, UNKNOWN)
            for member, kept in zip(
                members(estimator), estimator.estimators_features_, strict=True
            ):
                self.finish(member, [flows[index] for index in kept])
        elif inner := members(estimator):
            for member in inner:
                self.finish(member, flows)
            if is_a(estimator, "_BaseStacking") and estimator.passthrough:
                # The final estimator gets the members' scores, and then the columns themselves.
                width = model_inputs(estimator.final_estimator_)[1]
                if width is None or not isinstance(flows, list):
                    self._use(flows, UNKNOWN)
                else:
                    scores = [Flow(MIXED)] * (width - len(flows))
                    self.finish(estimator.final_estimator_, scores + flows)
        elif (columns := (adapter := adapter_for(estimator)).columns()) is None:
            self._blend(flows, UNKNOWN)
        else:
            flows = _widen(flows, len(columns))
            for flow, column in zip(flows, columns, strict=True):
                self._use([flow], column)
            for name, column in zip(adapter.names() or (), columns, strict=False):
                self.levels_by_name.setdefault(name, column.levels)
            self.readers.append((adapter, flows))

    def _use(self, flows: Flows, column: Column) -> None:
        for flow in _listed(flows):
            if flow.intact:
                self._uses[flow.source].append(replace(column, filled=column.filled or flow.filled))

    def _blend(self, flows: Flows, column: Column) -> Flow:
        """A step in which every output may depend on every input."""
        self._use(flows, column)
        return _common(_listed(flows))

    def _other_library(self, step: Any, flows: Flows) -> Flows:
        blended = self._blend(flows, UNKNOWN)
        names = stored_names(step) or [flow.name for flow in _listed(flows)]
        outputs = named_outputs(step, names) if all(names) else None
        if outputs is None:
            return blended
        sources = {n: f.source for n, f in zip(names, _widen(flows, len(names)), strict=True)}
        return [Flow(sources.get(each or "", MIXED), name=name) for name, each in outputs.items()]

    def _function(self, step: Any, flows: Flows) -> Flows:
        if step.func is None:
            return flows
        if isinstance(step.func, np.ufunc) and isinstance(flows, list):
            self._use(flows, NUMBER)
            return _spread(flows, 1)
        return self._blend(flows, UNKNOWN)

    def _fixed_width(self, step: Any, flows: list[Flow]) -> Flows:
        self.readers.append((step, flows))
        if is_a(step, "ColumnTransformer"):
            return self._column_transformer(step, flows)
        if is_a(step, "SimpleImputer"):
            return self._imputer(step, flows)
        if is_a(step, "_BaseEncoder"):
            return self._encoder(step, flows)
        if is_a(step, "MissingIndicator"):
            self._use(flows, UNKNOWN)
            return [Flow(flows[index].source) for index in step.features_]
        if is_a(step, "SelectorMixin"):
            kept = step.get_support()
            self._use([flow for flow, keep in zip(flows, kept, strict=True) if not keep], UNKNOWN)
            return [flow for flow, keep in zip(flows, kept, strict=True) if keep]
        blended = self._blend(flows, NUMBER)
        if is_a(step, *ONE_TO_ONE):
            return _spread(flows, 1)
        if is_a(step, "KBinsDiscretizer"):
            return _spread(flows, 1 if step.encode == "ordinal" else step.n_bins_)
        if is_a(step, "SplineTransformer"):
            return _spread(flows, step.n_features_out_ // len(flows))
        return blended

    def _column_transformer(self, step: Any, flows: list[Flow]) -> list[Flow]:
        leaving: list[Flow] = []
        for name, part, _ in step.transformers_:
            if entering := [flows[index] for index in step._transformer_to_input_indices[name]]:
                span = step.output_indices_[name]
                leaving += _widen(self.follow(part, entering), span.stop - span.start)
        return leaving

    def _imputer(self, step: Any, flows: list[Flow]) -> list[Flow]:
        if step.strategy in ("mean", "median"):
            self._use(flows, NUMBER)
        marker = step.missing_values
        # A word such as '?', or None, stands for a blank. That makes it a known value too.
        if marker is None or isinstance(marker, str):
            self._use(flows, Column(Kind.UNKNOWN, (marker,)))
        leaving = []
        for flow, fill in zip(flows, step.statistics_, strict=True):
            if fill == fill or step.keep_empty_features:
                leaving.append(replace(flow, filled=True))
            else:  # It was blank throughout training, and is dropped.
                self._use([flow], UNKNOWN)
        flagged = step.indicator_.features_ if step.add_indicator else []
        return leaving + [Flow(flows[index].source) for index in flagged]

    def _encoder(self, step: Any, flows: list[Flow]) -> list[Flow]:
        for flow, levels in zip(flows, step.categories_, strict=True):
            known = tuple(levels.astype(object) if levels.dtype.kind != "M" else levels)
            self._use([flow], Column(Kind.LEVELS, known, numeric=levels.dtype.kind in "fiu"))
        for name, levels in zip(stored_names(step) or (), step.categories_, strict=False):
            self.levels_by_name[name] = tuple(levels.tolist())
        if is_a(step, "OneHotEncoder"):
            return _spread(flows, step._n_features_outs)
        multiclass = getattr(step, "target_type_", None) == "multiclass"
        return _spread(flows, len(step.classes_) if multiclass else 1)


def trace(estimator: Any, width: int) -> Tracer:
    """Follow `width` input columns through the whole model."""
    steps, final = unroll(estimator)
    tracer = Tracer(width)
    tracer.finish(final, tracer.follow_all(steps, tracer.inputs))
    return tracer


def separable_steps(steps: Sequence[Any], names: Sequence[str]) -> tuple[int, list[int] | int]:
    """How many leading steps keep columns apart, and the input behind each column they give.

    `names` has a name for each input, or "". A single number in place of the list is the
    input behind all of them.
    """
    tracer = Tracer(len(names), names)
    flows: Flows = tracer.inputs
    best: tuple[int, list[int] | int] = (0, list(range(len(names))))
    for done, step in enumerate(steps, start=1):
        flows = tracer.follow(step, flows)
        sources = [flow.source for flow in flows] if isinstance(flows, list) else flows.source
        if MIXED in np.atleast_1d(sources):
            break
        best = (done, sources)
    return best


def mixing_step(step: Any) -> str:
    """Why this step counts as mixing columns, as a clause that names the part at fault."""
    tracer = Tracer(getattr(step, "n_features_in_", 2))
    tracer.follow(step, tracer.inputs)
    part = step if tracer.first_to_mix is None else tracer.first_to_mix
    name = type(part).__name__
    if is_a(part, "FunctionTransformer"):
        name += f"({getattr(part.func, '__name__', '...')})"
    elif library_of(part) == "sklearn":
        return f"its {name} step mixes columns"
    return f"its {name} step runs code that xplain does not know, which may mix columns"


def model_inputs(estimator: Any) -> tuple[list[str] | None, int | None]:
    """The names and the number of the columns that the model was fitted on, where stored."""
    if takes_text(estimator):
        return None, 1
    steps, final = unroll(estimator)
    if steps:
        first = steps[0]
        while is_a(first, "Pipeline"):
            first = first.steps[0][1]
        names, width = stored_names(first), getattr(first, "n_features_in_", None)
        # A custom step that counts its columns but keeps no names may still want a frame.
        return names, len(names) if names else width if library_of(first) == "sklearn" else None
    adapter = adapter_for(final)
    found = [(adapter.names(), adapter.width())]
    if not is_a(final, "BaseBagging", "RFE"):
        found += [model_inputs(member) for member in members(final)]
    # LightGBM writes '_' for a space, so another member's spelling is the truer one.
    spellings = [names for names, _ in found if names]
    if spellings:
        names = max(spellings, key=lambda names: "".join(names).count(" "))
        return names, len(names)
    return None, next((width for _, width in found if width), None)


def complete_columns(
    estimator: Any, columns: Sequence[Column], table: TableView
) -> tuple[Column, ...]:
    """Let each estimator in the model find from the table what its library did not store."""
    found = list(columns)
    for part, flows in trace(estimator, len(columns)).readers:
        if isinstance(part, Adapter):
            sources = [flow.source if flow.intact else None for flow in flows]
            found = part.complete_columns(found, sources, table)
    return tuple(found)


def _listed(flows: Flows) -> list[Flow]:
    return flows if isinstance(flows, list) else [flows]


def _common(flows: Sequence[Flow]) -> Flow:
    sources = {flow.source for flow in flows}
    return Flow(sources.pop() if len(sources) == 1 else MIXED)


def _widen(flows: Flows, width: int) -> list[Flow]:
    if isinstance(flows, list) and len(flows) == width:
        return flows
    return [_common(_listed(flows))] * width


def _spread(flows: list[Flow], widths: Any) -> list[Flow]:
    """Each column becomes `widths` new ones."""
    return [Flow(source) for source in np.repeat([f.source for f in flows], widths).tolist()]


def _concatenate(parts: list[Flows]) -> Flows:
    flat = [flow for part in parts for flow in _listed(part)]
    return flat if all(isinstance(part, list) for part in parts) else _common(flat)


def _merge(uses: list[Column]) -> Column:
    """One description that serves every use of a column: the most demanding."""
    order = (Kind.CATEGORY, Kind.LEVELS, Kind.LABEL, Kind.TEXT, Kind.NUMBER, Kind.UNKNOWN)
    if not uses:
        return Column(Kind.UNUSED)
    first = min(uses, key=lambda use: order.index(use.kind))
    levels = dict.fromkeys(level for use in (first, *uses) for level in use.levels)
    numeric = first.numeric or any(use.kind == Kind.NUMBER for use in uses)
    return replace(first, levels=tuple(levels), numeric=numeric)
