"""A fitted model of any library, behind one `predict`."""

import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import joblib
import numpy as np
import pandas as pd

from xplain_cli.arrays import Array
from xplain_cli.errors import ModelError, XplainError, describe
from xplain_cli.models.adapters import adapter_for, library_of
from xplain_cli.models.adapters.base import PROBABILITY, RAW, Adapter, stored_names
from xplain_cli.models.column import Column, Kind
from xplain_cli.models.lineage import MIXED, VECTORIZERS, Flows, Tracer
from xplain_cli.models.structure import is_a, members, unroll

_ONE_CALL_AT_A_TIME = threading.RLock()  # A model need not be safe to call from two threads.


@dataclass(frozen=True)
class Model:
    """Transforming `steps`, then the estimator that `adapter` wraps.

    It takes a frame with one column for each of `columns`, in that order. These hold what the
    model itself stored, which may be nothing. The model of a `Schema` has the inferred ones.
    """

    estimator: Any
    steps: list[Any]
    adapter: Adapter
    scale: str
    columns: tuple[Column, ...]
    named: bool  # it stored its columns' names
    takes_array: bool
    levels_by_name: dict[str, tuple[Any, ...]]

    @classmethod
    def wrap(cls, estimator: Any, raw: bool) -> "Model":
        steps, final = unroll(estimator)
        if not can_predict(final):
            raise XplainError(
                f"The model is a {type(final).__name__}, which has no predict method",
                "save the fitted classifier, regressor or whole pipeline",
            )
        adapter = adapter_for(final)
        adapter.check_usable()
        names, width = _inputs(estimator)
        tracer = Tracer(width or 0)
        tracer.finish(final, tracer.follow_all(steps, tracer.inputs))
        columns = tracer.columns()
        if names:
            columns = [replace(c, name=name) for c, name in zip(columns, names, strict=True)]
        return cls(
            estimator,
            steps,
            adapter,
            adapter.scale(raw),
            tuple(columns),
            named=bool(names),
            takes_array=not names and width is not None,
            levels_by_name=tracer.levels_by_name,
        )

    def with_columns(self, columns: tuple[Column, ...], as_array: bool) -> "Model":
        """The same model with the columns that schema inference arrived at."""
        return replace(self, columns=columns, takes_array=self.takes_array or as_array)

    @property
    def description(self) -> str:
        outer, final = type(self.estimator).__name__, type(self.adapter.estimator).__name__
        return outer if outer == final else f"{outer} ending in {final}"

    def labels(self, outputs: int) -> list[str | None]:
        """The name of each column of `predict`."""
        classes = self.adapter.classes
        if classes is not None and len(classes) == outputs:
            return [str(label) for label in classes]
        return [str(index) for index in range(outputs)] if outputs > 1 else [None]

    def predict(
        self, frame: pd.DataFrame, columns: Sequence[Column] | None = None, as_array: bool = False
    ) -> Array:
        """(rows, outputs). Schema inference passes the `columns` and the form that it is trying."""
        with _model_code():
            rows = self._as_trained(frame, columns or self.columns, as_array or self.takes_array)
        return self.finish(rows, 0)

    def start(self, frame: pd.DataFrame, steps: int) -> Any:
        """Pass a frame through the first `steps` steps."""
        with _model_code():
            rows = self._as_trained(frame, self.columns, self.takes_array)
            for step in self.steps[:steps]:
                rows = step.transform(rows)
        return rows

    def finish(self, rows: Any, steps_done: int) -> Array:
        """Pass the result of `start` through the rest of the model: (rows, outputs)."""
        size = rows.shape[0]
        with _model_code():
            for step in self.steps[steps_done:]:
                rows = step.transform(rows)
            answer = np.asarray(self.adapter.scores(rows, self.scale))
        if answer.dtype.kind in "US" or (answer.size and isinstance(answer.flat[0], str)):
            raise ModelError(
                "The model answers with labels, not numbers",
                "give it a predict_proba method or a classes_ attribute",
            )
        if answer.ndim not in (1, 2) or len(answer) != size:
            raise ModelError(
                f"The model gave an answer of shape {answer.shape} for {size:,} rows",
                "xplain needs one number, or one per class, for each row",
            )
        scores = answer.astype(float).reshape(size, -1)
        if not np.isfinite(scores).all():
            raise ModelError("The model returned NaN or infinity", "only numbers can be explained")
        return self.both_classes(scores)

    def both_classes(self, scores: Array) -> Array:
        """Give a binary model that scores only its second class a column for the first."""
        if scores.shape[1] == 1 and self.two_classes:
            first = -scores if self.scale == RAW else 1 - scores
            return np.hstack([first, scores])
        return scores

    @cached_property
    def two_classes(self) -> bool:
        classes = self.adapter.classes
        return self.scale == PROBABILITY if classes is None else len(classes) == 2

    def separable_steps(self) -> tuple[int, list[int] | int]:
        """How many leading steps keep columns apart, and the input behind each column they give.

        A single number in place of the list is the input behind all of them.
        """
        tracer = Tracer(len(self.columns))
        flows: Flows = tracer.inputs
        best: tuple[int, list[int] | int] = (0, list(range(len(self.columns))))
        for done, step in enumerate(self.steps, start=1):
            flows = tracer.follow(step, flows)
            sources = [flow.source for flow in flows] if isinstance(flows, list) else flows.source
            if MIXED in np.atleast_1d(sources):
                break
            best = (done, sources)
        return best

    def _as_trained(self, frame: pd.DataFrame, columns: Sequence[Column], as_array: bool) -> Any:
        """The frame as the model was fitted on it: a frame, an array, or one column of text."""
        if self.steps and is_a(self.steps[0], *VECTORIZERS):
            return frame.iloc[:, 0]
        # A copy, because a user's step may write to its input.
        frame = frame.copy().reset_index(drop=True)
        for column in columns:
            if column.kind == Kind.CATEGORY:
                frame[column.name] = _as_category(frame[column.name], column.levels)
        if as_array and not any(column.kind == Kind.CATEGORY for column in columns):
            return frame.to_numpy(copy=True)
        return frame


def can_predict(thing: Any) -> bool:
    return not isinstance(thing, type) and any(
        hasattr(type(thing), name) or callable(getattr(thing, name, None))
        for name in ("predict", "predict_proba", "decision_function")
    )


def _as_category(cells: pd.Series, levels: Sequence[Any]) -> pd.Categorical:
    """The training codes, with any new levels after them for the model to deal with."""
    codes, present = pd.factorize(cells)
    known = set(levels)
    categories = pd.Index([*levels, *(value for value in present if value not in known)])
    recoded = np.append(categories.astype(object).get_indexer(present.astype(object)), -1)
    return pd.Categorical.from_codes(recoded[codes], categories)


def _inputs(estimator: Any) -> tuple[list[str] | None, int | None]:
    """The names and the number of the columns that the model was fitted on, where stored."""
    steps, final = unroll(estimator)
    if steps:
        first = steps[0]
        while is_a(first, "Pipeline"):
            first = first.steps[0][1]
        if is_a(first, *VECTORIZERS):
            return None, 1
        names, width = stored_names(first), getattr(first, "n_features_in_", None)
        # A custom step that counts its columns but keeps no names may still want a frame.
        return names, len(names) if names else width if library_of(first) == "sklearn" else None
    adapter = adapter_for(final)
    found = [(adapter.names(), adapter.width())]
    if not is_a(final, "BaseBagging"):
        found += [_inputs(member) for member in members(final)]
    # LightGBM writes '_' for a space, so another member's spelling is the truer one.
    spellings = [names for names, _ in found if names]
    if spellings:
        names = max(spellings, key=lambda names: "".join(names).count(" "))
        return names, len(names)
    return None, next((width for _, width in found if width), None)


@contextmanager
def _model_code() -> Iterator[None]:
    """Run the model's own code. Its warnings would repeat for every block, so they are muted."""
    try:
        with (
            _ONE_CALL_AT_A_TIME,
            joblib.parallel_config(backend="sequential"),  # xplain shares out the cores itself
            warnings.catch_warnings(),
            np.errstate(all="ignore"),
        ):
            warnings.simplefilter("ignore")
            yield
    except (XplainError, MemoryError):
        raise
    except Exception as error:
        raise ModelError(f"The model raised {describe(error)}") from error
