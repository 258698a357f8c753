"""A fitted model of any library, behind one `predict`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import FloatArray
from xplain_cli.core.errors import ModelError, RowsDropped, XplainError
from xplain_cli.core.feedback import notice
from xplain_cli.core.labels import Position, Target
from xplain_cli.core.text import count, option
from xplain_cli.models.adapters import adapter_for
from xplain_cli.models.adapters.base import PROBABILITY, RAW, Adapter
from xplain_cli.models.chain.steps import in_front, steps_in_front
from xplain_cli.models.chunks import in_chunks
from xplain_cli.models.column import UNKNOWN, Column, Kind
from xplain_cli.models.lineage import model_inputs, separable_steps, trace
from xplain_cli.models.model_code import call_model, model_code
from xplain_cli.models.parts import runs_unknown_code
from xplain_cli.models.structure import OwnWrapper, takes_text, unroll


@dataclass(frozen=True)
class Model:
    """Transforming `steps`, then the estimator that `adapter` wraps.

    It takes a frame with one column for each of `columns`, in that order. These hold what the
    model itself stored, which may be nothing. The model of a `Schema` has the inferred ones.
    """

    estimator: Any
    steps: list[Any]
    adapter: Adapter
    scale: str  # which of its scores `predict` gives, such as PROBABILITY or RAW
    columns: tuple[Column, ...]
    named: bool  # it stored its columns' names
    takes_array: bool  # and not a DataFrame
    levels_by_name: dict[str, tuple[Any, ...]]  # those that its encoders know, by column name
    none_for_blank: tuple[int, ...]  # columns whose imputer or encoder knows None, and not NaN
    chunk_rows: int | None = None  # the most rows that its code is given in one call

    @classmethod
    def wrap(
        cls, estimator: Any, raw: bool, declared: Mapping[str, Column] | None = None
    ) -> "Model":
        """Make a `Model` of a fitted estimator. With `raw`, it gives the scores before the link.

        `declared` has columns that were saved beside it. They count where it is silent.
        """
        adapter = check_usable(estimator)
        for text in adapter.notices():
            notice(text)
        if raw and adapter.scale(raw) != RAW:
            notice(f"The model has no link function to undo, so {option('raw')} changes nothing.")
        return cls._traced(estimator, adapter, adapter.scale(raw), declared or {})

    @classmethod
    def _traced(
        cls, estimator: Any, adapter: Adapter, scale: str, declared: Mapping[str, Column]
    ) -> "Model":
        """Make a `Model`, and find what each column must hold by tracing it through the steps."""
        names, width = model_inputs(estimator)
        takes_array = not names and width is not None
        if not names and declared and width in (None, len(declared)):
            names = list(declared)
            width = len(declared)
        tracer = trace(estimator, width or 0)
        columns = tracer.columns()
        for index, name in enumerate(names or ()):
            column = columns[index]
            if column == UNKNOWN:
                column = replace(declared.get(name, column), optional=False)
            columns[index] = replace(column, name=name)
        none_for_blank = tuple(
            index
            for index, column in enumerate(columns)
            if any(level is None for level in column.levels)
        )
        steps, _ = unroll(estimator)
        return cls(
            estimator,
            steps,
            adapter,
            scale,
            tuple(columns),
            named=bool(names),
            takes_array=takes_array,
            levels_by_name=tracer.levels_by_name,
            none_for_blank=none_for_blank,
        )

    def behind(self, step: Any) -> "Model":
        """The same model with one more step before the others."""
        declared = {column.name: column for column in self.columns}
        model = self._traced(in_front(step, self.estimator), self.adapter, self.scale, declared)
        return replace(model, chunk_rows=self.chunk_rows)

    def with_last_step(self, step: Any) -> "Model":
        """The same model with one more step just before the estimator as it was saved."""
        steps, estimator = steps_in_front(self.estimator)
        for earlier in reversed([*steps, step]):
            estimator = in_front(earlier, estimator)
        return replace(self, estimator=estimator, steps=unroll(estimator)[0])

    def with_columns(self, columns: tuple[Column, ...], as_array: bool) -> "Model":
        """The same model with the columns that schema inference arrived at."""
        return replace(self, columns=columns, takes_array=self.takes_array or as_array)

    @property
    def description(self) -> str:
        if self.estimator is self.adapter.estimator:
            return self.adapter.description
        steps, _ = steps_in_front(self.estimator)
        if steps:
            return f"{self.adapter.description} behind {count(len(steps), 'step')}"
        return f"{type(self.estimator).__name__} ending in {self.adapter.description}"

    def labels(self, scores: FloatArray) -> list[str | None]:
        """The name of each column of these (rows, outputs) scores from `predict`.

        A lone output that is no class has None.
        """
        classes = self.adapter.classes
        outputs = scores.shape[1]
        if classes is not None and len(classes) == outputs:
            as_label = str if self.adapter.stores_labels else Position
            return [as_label(label) for label in classes]
        # A function may give the probabilities of classes, with nothing else to say so.
        are_shares = scores.min() >= 0 and np.allclose(scores.sum(axis=1), 1, atol=1e-4)
        kind = str if are_shares or self.scale == PROBABILITY else Target
        return [kind(index) for index in range(outputs)] if outputs > 1 else [None]

    def predict(
        self, frame: pd.DataFrame, columns: Sequence[Column] | None = None, as_array: bool = False
    ) -> FloatArray:
        """The model's (rows, outputs) scores for a frame.

        `columns` and `as_array` are for schema inference, which passes those that it is trying.
        """
        with model_code():
            rows = self._as_trained(frame, columns or self.columns, as_array or self.takes_array)
        return self.finish(rows, 0)

    def start(self, frame: pd.DataFrame, steps: int) -> Any:
        """Pass a frame through the first `steps` steps."""

        def transform(frame: pd.DataFrame) -> Any:
            rows = self._as_trained(frame, self.columns, self.takes_array)
            for step in self.steps[:steps]:
                rows = step.transform(rows)
            return rows

        call = partial(call_model, transform, may_fail_by_chance=self._may_fail_by_chance)
        return in_chunks(call, frame, self.chunk_rows)

    def finish(self, rows: Any, steps_done: int) -> FloatArray:
        """Pass the result of `start` through the rest of the model: (rows, outputs)."""
        call = partial(self._finish_in_one_call, steps_done=steps_done)
        return np.asarray(in_chunks(call, rows, self.chunk_rows))

    def _finish_in_one_call(self, rows: Any, steps_done: int) -> FloatArray:
        """Do `finish` for one chunk, and refuse any answer but finite numbers for each row."""
        size = rows.shape[0]

        def score(rows: Any) -> FloatArray:
            for step in self.steps[steps_done:]:
                rows = step.transform(rows)
            return np.asarray(without_labels(self.adapter.scores(rows, self.scale)))

        answer = call_model(score, rows, self._may_fail_by_chance)
        if answer.dtype.kind in "US" or (answer.size and isinstance(answer.flat[0], str)):
            raise ModelError(
                "The model answers with labels, not numbers",
                "give it a predict_proba method or a classes_ attribute",
            )
        if answer.ndim not in (1, 2) or len(answer) != size:
            is_short = answer.ndim in (1, 2) and len(answer) < size
            raise (RowsDropped if is_short else ModelError)(
                f"The model gave an answer of shape {answer.shape} for {count(size, 'row')}",
                "xplain needs one number, or one per class, for each row",
            )
        scores = answer.astype(float).reshape(size, -1)
        if not np.isfinite(scores).all():
            raise ModelError("The model returned NaN or infinity", "only numbers can be explained")
        return self.both_classes(scores)

    def both_classes(self, scores: FloatArray) -> FloatArray:
        """Give a binary model that scores only its second class a column for the first."""
        if scores.shape[1] == 1 and self.two_classes:
            first = -scores if self.scale == RAW else 1 - scores
            return np.hstack([first, scores])
        return scores

    @cached_property
    def two_classes(self) -> bool:
        """Whether it is a binary classifier. Probabilities with no stored classes count as one."""
        if self.adapter.multilabel:
            return False
        classes = self.adapter.classes
        return self.scale == PROBABILITY if classes is None else len(classes) == 2

    def separable_steps(self) -> tuple[int, list[int] | int]:
        """How many leading steps keep columns apart, and the input behind each column they give.

        A single number in place of the list is the input behind all of them.
        """
        return separable_steps(self.steps, [column.name for column in self.columns])

    @cached_property
    def _may_fail_by_chance(self) -> bool:
        return runs_unknown_code(self.estimator)

    @cached_property
    def _takes_text(self) -> bool:
        return takes_text(self.estimator)

    def _as_trained(self, frame: pd.DataFrame, columns: Sequence[Column], as_array: bool) -> Any:
        """The frame as the model was fitted on it: a frame, an array, or one column of text."""
        if self._takes_text:
            return frame.iloc[:, 0]
        # A copy, because a user's step may write to its input.
        frame = frame.copy().reset_index(drop=True)
        for column in columns:
            if column.kind == Kind.CATEGORY:
                frame[column.name] = _as_category(frame[column.name], column.levels)
        for index in self.none_for_blank:
            cells = frame.iloc[:, index].astype(object)
            frame[frame.columns[index]] = cells.where(cells.notna(), None)
        for name in (column.name for column in columns if column.kind == Kind.AS_GIVEN):
            # Parquet has one kind of blank, and an encoder behind custom code knows None or NaN.
            blanks = [level for level in self.levels_by_name.get(name, ()) if pd.isna(level)]
            if len(blanks) == 1 and frame[name].dtype == object:
                frame[name] = frame[name].where(frame[name].notna(), blanks[0])
        if as_array and not any(column.kind == Kind.CATEGORY for column in columns):
            return frame.to_numpy(copy=True)
        return frame


def check_usable(estimator: Any) -> Adapter:
    """Return the adapter of the estimator at the model's end, or raise if it gives no score."""
    final = unroll(estimator)[1]
    if not can_predict(final) and not isinstance(final, OwnWrapper):
        raise XplainError(
            f"The model is a {type(final).__name__}, which has no predict method",
            "save the fitted classifier, regressor or whole pipeline, or call it from a function",
        )
    adapter = adapter_for(final)
    adapter.check_usable()
    return adapter


def without_labels(answer: Any) -> Any:
    """Drop the predicted label from a DataFrame that has both it and scores.

    Columns of floats stay, and those of whole numbers unless they are named like a label. Any other
    kind of answer is returned as it is.
    """
    if not isinstance(answer, pd.DataFrame):
        return answer
    if not any(dtype.kind == "f" for dtype in answer.dtypes):
        return answer
    named_as_label = answer.columns.astype(str).str.contains("label|class|pred", case=False)
    kinds = np.array([dtype.kind for dtype in answer.dtypes])
    return answer.loc[:, (kinds == "f") | (np.isin(kinds, ["i", "u"]) & ~named_as_label)]


def can_predict(thing: Any) -> bool:
    return not isinstance(thing, type) and any(
        hasattr(type(thing), name) or callable(getattr(thing, name, None))
        for name in ("predict", "predict_proba", "decision_function")
    )


def _as_category(cells: pd.Series, levels: Sequence[Any]) -> pd.Categorical:
    """The cells as a category with the training `levels` first, so that those keep their codes.

    Any new levels come after them, for the model to deal with.
    """
    codes, present = pd.factorize(cells)
    known = set(levels)
    categories = pd.Index([*levels, *(value for value in present if value not in known)])
    recoded = np.append(categories.astype(object).get_indexer(present.astype(object)), -1)
    return pd.Categorical.from_codes(recoded[codes], categories)
