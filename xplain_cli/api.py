"""The Python API. Each method asks the same question as the command of its name."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import cloudpickle
import numpy as np
import pandas as pd

from xplain_cli.core import feedback
from xplain_cli.core.errors import UsageError, XplainError
from xplain_cli.core.model_file import Stated, read_models
from xplain_cli.core.options import CURRENT, Options
from xplain_cli.core.text import as_arguments, as_keywords, option
from xplain_cli.explanation import Explanation, as_explanation
from xplain_cli.questions import Parameters, RowCount
from xplain_cli.questions.accuracy import AccuracyParameters
from xplain_cli.questions.compare import CompareParameters
from xplain_cli.questions.effect import EffectParameters
from xplain_cli.questions.explain.run import explained
from xplain_cli.questions.gap import GapParameters
from xplain_cli.questions.inspect import InspectParameters
from xplain_cli.questions.interactions import InteractionsParameters
from xplain_cli.questions.reasons import DEFAULT_REASONS, ReasonsParameters
from xplain_cli.questions.report import ReportParameters
from xplain_cli.questions.summary import SummaryParameters
from xplain_cli.questions.whatif import DEFAULT_WAYS, WhatIfParameters
from xplain_cli.render.notebook import showing_progress
from xplain_cli.render.result import Result
from xplain_cli.runtime.executors import one_thread
from xplain_cli.runtime.inputs import FrontEnd, Inputs, ReusedInputs
from xplain_cli.runtime.preparing import PLAIN, BackgroundNeeds, Needs
from xplain_cli.runtime.unused import notice_unused

Texts = str | Sequence[str] | None
# A few background rows are explained at once, so that the first call need not wait for kernels.
_WARM_UP_ROWS = 9


class Explainer:
    """A model and its background, prepared once, so that each call costs only its own rows.

    Args:
        model: A fitted model, a dict that holds one with its steps, or the path of either.
        background: The rows that stand for "unknown", such as the training data. Here and in every
            method, a table is a pandas or Polars DataFrame, an Arrow table, an array or a path.
            A dict is one row.
        **keywords: Each does what the command line's flag of that name does. The usual ones:
            `raw=True` explains the score before the link, such as log-odds;
            `class_="yes"` or `all_classes=True` chooses the class;
            `group={"family": ["sibsp", "parch"]}` or `group="auto"` makes columns one feature;
            `id_column="name"` carries a column's text into the results;
            `weight="balance"` weights the rows;
            `words="review"` lets each word of that column be a feature;
            `error=0.01` says how closely to sample, and `accept="scale"` carries on past a doubt.

    Notices come as `UserWarning`. A fault in the input, or a doubt about the result, raises
    `XplainError`, and an accepted doubt is an `XplainWarning`. Long work shows a progress bar in a
    terminal or a notebook.

    Example:
        explainer = Explainer(model, training_rows)
        explainer.explain(new_rows)[0].plot()
    """

    def __init__(self, model: Any, background: Any, **keywords: Any) -> None:
        models, options = _read_arguments([model], keywords)
        for name in ("row", "id", "against_row"):
            if getattr(options, name) is not None:
                hint = (
                    "give those rows as the background"
                    if name == "against_row"
                    else "give it to explain()"
                )
                raise UsageError(f"An Explainer takes no {option(name)}", hint)
        with _call_context(options) as cleanup, _recording() as self._said:
            # Each later call reuses the model and the background that these first inputs load.
            self._first = Inputs(models, None, background, options, cleanup)
            job = self._first.prepare()
            notice_unused(self._first, job)
            job.engine.warm_up(job.sample.smallest(_WARM_UP_ROWS).frames[0])
            self._prepared = [(PLAIN, job)]  # each job, with the needs that it was prepared for
            if options.words is not None:
                by_words = Needs(background=BackgroundNeeds.by_words(options))
                self._prepared.append((by_words, self._first.prepare(by_words)))

    def __getstate__(self) -> bytes:
        """Pickle everything, with the background's rows and any code from a user's script."""
        return bytes(cloudpickle.dumps(vars(self)))

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(cloudpickle.loads(state))
        _, job = self._prepared[0]
        with one_thread():
            job.engine.warm_up(job.sample.smallest(_WARM_UP_ROWS).frames[0])

    def __repr__(self) -> str:
        _, job = self._prepared[0]
        engine = job.engine
        return (
            f"<Explainer: {engine.model.description}, {engine.background_rows:,} background rows>"
        )

    @contextmanager
    def _inputs_for(
        self, rows: Any, row: int | None = None, id: Any = None, **scoring: Any
    ) -> Iterator[Inputs]:
        """The inputs for one call, which reuse the prepared model and background.

        `scoring` has any `target` and `metric`.
        """
        first = self._first
        options = replace(first.options, row=row, id=None if id is None else str(id))
        given = {name: value for name, value in scoring.items() if value is not None}
        if given:
            checked = Options.from_keywords(**given)
            options = replace(options, **{name: getattr(checked, name) for name in given})
        with _call_context(options) as cleanup:
            yield ReusedInputs(
                first.models,
                rows,
                first.sources[0],
                options,
                cleanup,
                earlier=first,
                prepared=self._prepared,
            )

    def _ask(
        self, asked: Parameters, rows: Any, row: int | None = None, id: Any = None
    ) -> Result[Any]:
        with self._inputs_for(rows, row, id) as inputs:
            return asked.ask(inputs)

    def explain(self, rows: Any, *, row: int | None = None, id: Any = None) -> Explanation:
        """Why these predictions? Explains every row of a table.

        `row` picks only one by its position, from 0, and `id` by its text in `id_column`.
        """
        with self._inputs_for(rows, row, id) as inputs:
            return _explanation(inputs)

    def summary(
        self,
        rows: Any,
        *,
        feature: str | None = None,
        color: str | None = None,
        sample: RowCount = None,
    ) -> Result[Any]:
        """What drives the model over these rows? Gives each feature's mean absolute contribution.

        Args:
            feature: Show this one feature's contribution against its value instead.
            color: The feature to colour that by. By default, the one that best accounts for the
                spread.
            sample: How many of the rows to explain, or "all". By default, all unless that would
                take over a minute or so.
        """
        asked = SummaryParameters.from_keywords(feature=feature, color=color, rows=sample)
        return self._ask(asked, rows)

    def effect(
        self,
        rows: Any,
        *,
        feature: str,
        expect: Literal["increasing", "decreasing"] | None = None,
        sample: RowCount = None,
    ) -> Result[Any]:
        """What happens to these rows' predictions when only `feature` moves?

        Args:
            expect: Check that no row's own curve goes the other way. The verdict is in `checks`.
            sample: As for `summary`.
        """
        return self._ask(
            EffectParameters.from_keywords(feature=feature, expect=expect, rows=sample), rows
        )

    def accuracy(
        self, rows: Any, *, target: str | None = None, metric: str | None = None
    ) -> Result[Any]:
        """Which features earn their place, and where is the model weak?

        Args:
            target: The name of the column of `rows` that holds the true outcomes.
            metric: "log-loss", "brier" or "auc" for a classifier; "mse", "mae" or "poisson" for a
                regressor. By default, the first of each.
        """
        with self._inputs_for(rows, target=target, metric=metric) as inputs:
            return AccuracyParameters().ask(inputs)

    def interactions(
        self,
        rows: Any,
        *,
        row: int | None = None,
        id: Any = None,
        order: int = 2,
        pair: Texts = None,
        sample: RowCount = None,
    ) -> Result[Any]:
        """Which features matter only together? Measures every pair, over all these rows.

        Args:
            row, id: Pick one row, and get its own interactions. So does a table of one row.
            order: For one row, the most features in a set. The first call for an order prepares a
                background of a size that suits it.
            pair: Two features to plot in place of the largest pair.
            sample: As for `summary`.
        """
        asked = InteractionsParameters.from_keywords(order=order, pair=pair, rows=sample)
        return self._ask(asked, rows, row, id)

    def reasons(
        self,
        rows: Any,
        *,
        row: int | None = None,
        id: Any = None,
        above: float | None = None,
        below: float | None = None,
        against: Literal["all", "passing", "near"] = "all",
        top: int = DEFAULT_REASONS,
        wording: Any = None,
        protected: Texts = None,
    ) -> Result[Any]:
        """Why is each of these rows on the wrong side of a cut-off? The other rows are left out.

        Args:
            row, id: Pick one row, which must be on that side.
            above, below: Give one. Rows with a prediction on this side get reasons. It is a
                classifier's probability, also under `raw=True`.
            against: Compare with all the background, with its rows on the other side ("passing"),
                or with the fifth of those that lie nearest the cut-off ("near").
            top: The most reasons for a row.
            wording: A table with the columns `code`, `wording` and `columns`. The columns of one
                line, separated by ";", count as one feature.
            protected: Mark the reasons that involve these columns. None is hidden.
        """
        asked = ReasonsParameters.from_keywords(
            above=above, below=below, against=against, top=top, wording=wording, protected=protected
        )
        return self._ask(asked, rows, row, id)

    def gap(
        self,
        a: Any,
        b: Any = None,
        *,
        by: str | None = None,
        against: Literal["rest", "first"] = "rest",
        against_level: Any = None,
        above: float | None = None,
        below: float | None = None,
        fail_above: float | None = None,
        target: str | None = None,
        metric: str | None = None,
    ) -> Result[Any]:
        """Why does table `b` score higher than table `a`, on average?

        Or give one table, and in `by` the column whose levels to compare. Table `a` takes the place
        of the background. The result has a part for each class, and for each of over two levels.

        Args:
            against: Compare each of over two levels with all the others, or with the first.
            against_level: The reference group. Each other level is compared with this one.
            above, below: Also give each group's share of predictions on this side.
            fail_above: Check that no feature's shift is above this. The verdicts are in `checks`.
            target, metric: Explain the gap in the score instead, as for `accuracy`.
        """
        asked = GapParameters.from_keywords(
            by=by,
            against=against,
            against_level=against_level,
            above=above,
            below=below,
            fail_above=fail_above,
        )
        with self._inputs_for(a, target=target, metric=metric) as inputs:
            return asked.ask(replace(inputs, second=b))

    def whatif(
        self,
        rows: Any,
        *,
        row: int | None = None,
        id: Any = None,
        set: Mapping[str, Any] | None = None,
        above: float | None = None,
        below: float | None = None,
        fix: Texts = None,
        allow: Texts = None,
        only_up: Texts = None,
        only_down: Texts = None,
        levels: Mapping[str, Sequence[Any]] | None = None,
        top: int = DEFAULT_WAYS,
    ) -> Result[Any]:
        """What if a row were different, and what would have to change?

        Pick one with `row` or `id`, or get a part for each row that is not yet past the threshold.
        Its `status` is "found", "none_exists" after a complete search, or "none_found".

        Args:
            set: Make these changes, such as `{"age": 30}`. A search starts from them.
            above, below: Find the fewest and smallest changes that take the prediction there. New
                values come from the background.
            fix: Leave these columns alone.
            allow: Change a column only to values that meet a condition, such as `"age>=30"`.
            only_up, only_down: These columns may move only that way.
            levels: The order of a text column, such as `{"savings": ["low", "mid", "high"]}`.
            top: The most ways to give.
        """
        asked = WhatIfParameters.from_keywords(
            set=set,
            above=above,
            below=below,
            fix=fix,
            allow=allow,
            only_up=only_up,
            only_down=only_down,
            levels=levels,
            top=top,
        )
        result = self._ask(asked, rows, row, id)
        return replace(result, _row_labels=rows.index) if isinstance(rows, pd.DataFrame) else result

    def inspect(self, rows: Any = None, *, save: str | Path | None = None) -> Result[Any]:
        """What does the model need, how will these rows be read, and which method will run?

        With no `rows`, it is about the background. Unlike the other methods, it prepares afresh.
        `save` names a `.toml` file to write, which can then be given as the model.
        """
        first = self._first
        data = first.sources[0] if rows is None else rows
        background = None if rows is None else first.sources[0]
        with _call_context(first.options) as cleanup:
            inputs = Inputs(first.models, data, background, first.options, cleanup, earlier=first)
            return InspectParameters.from_keywords(save=save).ask(inputs)

    def report(
        self,
        rows: Any,
        path: str | Path,
        *,
        row: int | Sequence[int] = (),
        explore: bool = False,
        top: int | None = None,
        sample: RowCount = None,
        target: str | None = None,
        metric: str | None = None,
        by: Texts = None,
        expect: Texts = None,
    ) -> Result[Any]:
        """Write one offline HTML page about these rows to `path`, and return their summary.

        Args:
            row: The positions of up to 20 rows to show as waterfalls. By default, three are chosen.
            explore: The page also holds the explained rows, to search and click through.
            top: How many features to show. By default, 15.
            sample: As for `summary`.
            target, metric: Add a section on accuracy.
            by: Add a section that compares the levels of each of these columns.
            expect: Add a section that tests each of these, such as `"income=decreasing"`.
                The verdicts are also in the result's `checks`.
        """
        asked = ReportParameters.from_keywords(
            output=path,
            row=np.ravel(row).tolist(),
            explore=explore,
            top=top,
            rows=sample,
            by=by,
            expect=expect,
        )

        def said() -> feedback.Collected:
            """The messages for the page: those from preparing, and those from this call."""
            warnings = map(as_keywords, self._said.warnings + now.warnings)
            notices = map(as_keywords, self._said.notices + now.notices)
            return feedback.Collected(list(dict.fromkeys(warnings)), list(dict.fromkeys(notices)))

        with self._inputs_for(rows, target=target, metric=metric) as inputs, _recording() as now:
            return asked.ask(replace(inputs, front=FrontEnd(said=said)))


def explain(model: Any, frame: Any, background: Any = None, **keywords: Any) -> Explanation:
    """Explain a model's prediction for every row of `frame`, or for one `row` or `id`.

    The background defaults to `frame`. The other arguments are those of `Explainer`, which is
    quicker for more than one call.
    """
    models, options = _read_arguments([model], keywords)
    with _call_context(options) as cleanup:
        return _explanation(Inputs(models, frame, background, options, cleanup))


def compare(
    model_a: Any,
    model_b: Any,
    rows: Any,
    background: Any = None,
    *,
    sample: RowCount = None,
    above: float | None = None,
    below: float | None = None,
    **keywords: Any,
) -> Result[Any]:
    """Do two models agree for the same reasons? Differences are B minus A.

    Compares them over all the `rows`, or on one `row` or `id`. The background defaults to `rows`.
    `sample` is as for `Explainer.summary`, and the keywords are those of `explain`. With
    `target`, both are scored. `above` or `below` shows the rows that only one puts on that side.
    """
    models, options = _read_arguments([model_a, model_b], keywords)
    with _call_context(options) as cleanup:
        return CompareParameters(rows=sample, above=above, below=below).ask(
            Inputs(models, rows, background, options, cleanup)
        )


def _explanation(inputs: Inputs) -> Explanation:
    return as_explanation(explained(inputs, inputs.options.picks_row))


def _read_arguments(
    models: Sequence[Any], keywords: Mapping[str, Any]
) -> tuple[list[Stated], Options]:
    """The models and their options, with any `.toml` file read.

    A request for another Python environment is refused, since only the command can start one.
    """
    stated, keywords = read_models(models, keywords)
    options = Options.from_keywords(**keywords)
    if options.python not in (None, CURRENT) or options.requirements is not None:
        environment = {"python": options.python, "requirements": options.requirements}
        paths = [str(model) for model in models if isinstance(model, str | Path)]
        commands = [
            f"xplain inspect {shlex.quote(path)} {as_arguments(environment)}" for path in paths
        ]
        raise XplainError(
            "A running Python cannot change its libraries",
            f"use the xplain command, or stay here with {option('python', CURRENT)}",
            [{"command": command} for command in commands[:1]],
        )
    return stated, options


@contextmanager
def _call_context(options: Options) -> Iterator[ExitStack]:
    """Apply `strict` and `accept`, show progress, and close what was opened after one call."""
    with (
        feedback.judging(options.strict, options.accept),
        showing_progress(),
        ExitStack() as cleanup,
    ):
        yield cleanup


@contextmanager
def _recording() -> Iterator[feedback.Collected]:
    """Keeps the warnings and notices for a report, and passes them on at the end."""
    said = feedback.Collected()
    try:
        with feedback.collecting(stops=False) as said:
            yield said
    finally:
        said.replay()
