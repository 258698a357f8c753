"""The Python API."""

import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from typing_extensions import Unpack

from xplain_cli import feedback
from xplain_cli.analysis.common import RowCount
from xplain_cli.analysis.compare import compare_file, compare_row
from xplain_cli.analysis.dependence import check_color, dependence
from xplain_cli.analysis.gap import gap_between, gap_by
from xplain_cli.analysis.inspection import inspect
from xplain_cli.analysis.interactions import interactions
from xplain_cli.analysis.reasons import DEFAULT_REASONS, Rules, reasons_for_table
from xplain_cli.analysis.summary import notice_related, summarise
from xplain_cli.analysis.whatif import DEFAULT_OPTIONS, whatif
from xplain_cli.arrays import Array
from xplain_cli.errors import UsageError, XplainError, in_python
from xplain_cli.explanation import Explanation, join, without_replicates
from xplain_cli.io.destination import check_destination, write_whole
from xplain_cli.keywords import ExplainerKeywords, Keywords, Texts
from xplain_cli.model_file import Stated, read_models
from xplain_cli.models.loaders.paths import model_files
from xplain_cli.models.loaders.project import open_project
from xplain_cli.options import CURRENT, Options, check_whole
from xplain_cli.render import questions, results
from xplain_cli.render.notebook import ProgressBar, Result
from xplain_cli.render.wording import DEFAULT_TOP
from xplain_cli.runtime.job import Job
from xplain_cli.runtime.provenance import provenance, stored_options
from xplain_cli.runtime.scanning import Rows
from xplain_cli.runtime.selection import Threshold
from xplain_cli.runtime.unused import notice_unused
from xplain_cli.text import as_arguments, as_keywords, option


class Explainer:
    """A model and its background, prepared once, so that each call costs only its own rows.

    Args:
        model: A fitted model, a dict that holds one with its steps, or the path of either.
        background: The rows that stand for "unknown", such as the training data. Here and in every
            method, a table is a pandas or Polars DataFrame, an Arrow table, an array or a path.
        **keywords: Each does what the command line's flag of that name does. The usual ones:
            `raw=True` explains the score before the link, such as log-odds;
            `class_="yes"` or `all_classes=True` chooses the class;
            `group={"family": ["sibsp", "parch"]}` or `group="auto"` lets columns play as one;
            `id_column="name"` carries a column's text into the results;
            `error=0.01` says how closely to sample, and `accept="scale"` carries on past a doubt.

    Notices come as `UserWarning`. A fault in the input, or a doubt about the result, raises
    `XplainError`, and an accepted doubt is an `XplainWarning`. Long work shows a progress bar in a
    terminal or a notebook.

    Example:
        explainer = Explainer(model, training_rows)
        explainer.explain(new_rows)[0].plot()
    """

    def __init__(self, model: Any, background: Any, **keywords: Unpack[ExplainerKeywords]) -> None:
        (stated,), self._options = _stated([model], keywords)
        options = self._options
        for name in ("row", "id", "against_row"):
            if getattr(options, name) is not None:
                hint = (
                    "give those rows as the background"
                    if name == "against_row"
                    else "give it to explain()"
                )
                raise UsageError(f"An Explainer takes no {option(name)}", hint)
        with _call(options) as cleanup, _recording() as self._said:
            self._project = open_project(stated.model, options)
            self._job = Job([self._project], None, background, options, cleanup).prepare()
            notice_unused(self._job)
        self._for_order: dict[int, Job] = {}
        self._for_reasons: tuple[object, Job] | None = None  # the latest other background

    def __repr__(self) -> str:
        engine = self._job.engine
        return (
            f"<Explainer: {engine.model.description}, {engine.background_rows:,} background rows>"
        )

    @contextmanager
    def _on(self, rows: Any, base: Job | None = None, **changes: Any) -> Iterator[Job]:
        """The prepared job, on these rows and with these changes to its options."""
        if changes.get("id") is not None:
            changes["id"] = str(changes["id"])
        options = replace(self._options, **changes)
        with _call(options) as cleanup:
            yield (base or self._job).on(rows, options, cleanup)

    def explain(self, rows: Any, *, row: int | None = None, id: Any = None) -> Explanation:
        """Why these predictions? Explains every row of a table.

        `row` picks only one by its position, from 0, and `id` by its text in `id_column`.
        """
        with self._on(rows, row=row, id=id) as job:
            return _explain(job, rows)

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
        check_whole("sample", sample, 1, ["all"])
        check_color(feature, color)
        with self._on(rows) as job:
            if feature is not None:
                parts = dependence(job, sample, str(feature), None if color is None else str(color))
                return results.dependence_result(parts, job.options)
            notice_related(job, summary := summarise(job, sample))
            return results.summary_result([summary], job.options)

    def interactions(
        self, rows: Any, *, row: int | None = None, id: Any = None, order: int = 2
    ) -> Result[Any]:
        """Which features matter only together, for one row?

        Give a table of one row, or pick one with `row` or `id`. `order` is the most features in a
        set. The first call for an order prepares a background of a size that suits it.
        """
        check_whole("order", order, 1)
        if order not in self._for_order:
            with _call(self._options) as cleanup, feedback.collecting():  # It was all said before.
                (chain,), background = self._job.chains, self._job.sources[0]
                job = Job([self._project], None, background, self._options, cleanup, chain)
                self._for_order[order] = job.prepare(order=order)
        with self._on(rows, self._for_order[order], row=row, id=id) as job:
            return results.interactions_result(interactions(job, order), job.options)

    def reasons(
        self,
        rows: Any,
        *,
        above: float | None = None,
        below: float | None = None,
        against: Literal["all", "passing", "near"] = "all",
        top: int = DEFAULT_REASONS,
        wording: Any = None,
        protected: Texts = None,
    ) -> Result[Any]:
        """Why is each of these rows on the wrong side of a cut-off? The other rows are left out.

        Args:
            above, below: Give one. Rows with a prediction on this side get reasons. It is a
                classifier's probability, also under `raw=True`.
            against: Compare with all the background, with its rows on the other side ("passing"),
                or with the fifth of those that lie nearest the cut-off ("near").
            top: The most reasons for a row.
            wording: A table with the columns `code`, `wording` and `columns`. The columns of one
                line, parted by ";", play as one.
            protected: Mark the reasons that involve these columns. None is hidden.
        """
        threshold = Threshold.of(above, below)
        with _call(self._options) as cleanup:
            job = self._job.within(self._options, cleanup)
            rules = Rules.of(job, threshold, against, top, wording, protected, cleanup)
            if (key := rules.background_key) is not None:
                if self._for_reasons is None or self._for_reasons[0] != key:
                    with feedback.collecting():  # It was all said before.
                        self._for_reasons = key, rules.applied(job).prepare()
                job = self._for_reasons[1]
            found = reasons_for_table(job, rows, rules, cleanup)
            return questions.reasons_result(found, rules.opening(job), self._options)

    def gap(self, a: Any, b: Any = None, *, by: str | None = None) -> Result[Any]:
        """Why does table `b` score higher than table `a`, on average?

        Or give one table, and in `by` the column whose levels to compare. Table `a` takes the place
        of the background. The result has a part for each class, and for each of over two levels.
        """
        if (b is None) == (by is None):
            fix = f"give either a second table or {option('by', 'COL')}"
            raise UsageError("A gap lies between two sets of rows", fix)
        with _call(self._options) as cleanup:
            job = self._job.within(self._options, cleanup)
            parts = gap_between(job, a, b) if by is None else gap_by(job, a, str(by))
        return questions.gap_result(parts, self._options)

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
        top: int = DEFAULT_OPTIONS,
    ) -> Result[Any]:
        """What if one row were different, and what would have to change?

        Give a table of one row, or pick one with `row` or `id`. The `status` in `to_dict()` is
        "found", "none_exists" after a complete search, or "none_found".

        Args:
            set: Make these changes, such as `{"age": 30}`. A search starts from them.
            above, below: Find the fewest and smallest changes that take the prediction there. New
                values come from the background.
            fix: Leave these columns alone.
            allow: Change a column only to values that meet a condition, such as `"age>=30"`.
            top: The most ways to give.
        """
        threshold = Threshold.of(above, below)
        with self._on(rows, row=row, id=id) as job:
            return questions.whatif_result(whatif(job, set or {}, threshold, top, fix, allow))

    def inspect(self, rows: Any = None, *, save: str | Path | None = None) -> Result[Any]:
        """What does the model need, how will these rows be read, and which method will run?

        With no `rows`, it is about the background. Unlike the other methods, it prepares afresh.
        `save` names a `.toml` file to write, which can then be given as the model.
        """
        own = self._job.sources[0]
        data, background = (own, None) if rows is None else (rows, own)
        with _call(self._options) as cleanup:
            path, chain = None if save is None else Path(save), self._job.chains[0]
            if path is not None:
                check_destination(path, option("save"), (".toml",), ())
            found = inspect(self._project, data, background, cleanup, in_python, chain, path)
        return results.inspection_result(found)

    def report(
        self,
        rows: Any,
        path: str | Path,
        *,
        row: int | Sequence[int] = (),
        explore: bool = False,
        top: int | None = None,
        sample: RowCount = None,
    ) -> Result[Any]:
        """Write one offline HTML page about these rows to `path`, and return their summary.

        Args:
            row: The positions of up to 20 rows to show as waterfalls. By default, three are chosen.
            explore: The page also holds the explained rows, to search and click through. This needs
                the `explore` extra.
            top: How many features to show. By default, 15.
            sample: As for `summary`.
        """
        from xplain_cli.render.report import Report, check_report

        check_whole("top", top, 1)
        check_whole("sample", sample, 1, ["all"])
        background = self._job.sources[0]
        given = [*model_files(self._project.given, self._options).values(), rows, background.path]
        given += self._project.other_files
        inputs = [str(each) for each in given if isinstance(each, str | Path)]
        numbers = check_report(Path(path), "report()", inputs, np.ravel(row).tolist(), explore)
        with _call(self._options), _recording() as said, self._on(rows) as job:
            chosen = [_row(job, number) for number in numbers]
            job.sources = [*job.sources, background]
            made = Report.of(job, chosen, sample, top or DEFAULT_TOP, explore)
        origin = provenance(job)
        asked = {"row": numbers, "explore": explore, "top": top, "sample": sample}
        call = _as_call(origin, asked)
        said = feedback.Collected(
            list(dict.fromkeys(map(as_keywords, self._said.warnings + said.warnings))),
            list(dict.fromkeys(map(as_keywords, self._said.notices + said.notices))),
        )
        write_whole(Path(path), made.page(origin, call, said.without_folders(inputs)))
        return results.summary_result([made.summary], job.options)


def explain(
    model: Any, frame: Any, background: Any = None, **keywords: Unpack[Keywords]
) -> Explanation:
    """Explain a model's prediction for every row of `frame`, or for one `row` or `id`.

    The background defaults to `frame`. The other arguments are those of `Explainer`, which is
    quicker for more than one call.
    """
    (stated,), options = _stated([model], keywords)
    with _call(options) as cleanup:
        job = Job([open_project(stated.model, options)], frame, background, options, cleanup)
        notice_unused(job.prepare(one_row=options.row is not None or options.id is not None))
        return _explain(job, frame)


def compare(
    model_a: Any,
    model_b: Any,
    rows: Any,
    background: Any = None,
    *,
    sample: RowCount = None,
    **keywords: Unpack[Keywords],
) -> Result[Any]:
    """Do two models agree for the same reasons? Differences are B minus A.

    Compares them over all the `rows`, or on one `row` or `id`. The background defaults to `rows`.
    `sample` is as for `Explainer.summary`, and the keywords are those of `explain`.
    """
    stated, options = _stated([model_a, model_b], keywords)
    check_whole("sample", sample, 1, ["all"])
    one_row = options.row is not None or options.id is not None
    if one_row and sample is not None:
        raise UsageError(f"{option('sample')} is for a whole table, not one row", "leave it out")
    with _call(options) as cleanup:
        projects = [open_project(each.model, each.options(options)) for each in stated]
        job = Job(projects, rows, background, options, cleanup).prepare(one_row)
        parts = compare_row(job) if one_row or job.table.size == 1 else compare_file(job, sample)
        notice_unused(job, draws_rows=parts[0].rows < parts[0].rows_in_file)
    names = [
        Path(given).name if isinstance(given, str | Path) else schema.model.description
        for given, schema in zip((model_a, model_b), job.schemas, strict=True)
    ]
    return results.comparison_result(parts, names, options)


def _stated(models: Sequence[Any], keywords: Mapping[str, Any]) -> tuple[list[Stated], Options]:
    stated, keywords = read_models(models, keywords)
    options = Options.from_keywords(**keywords)
    if options.python not in (None, CURRENT) or options.requirements is not None:
        own = {"python": options.python, "requirements": options.requirements}
        paths = [str(each) for each in models if isinstance(each, str | Path)]
        commands = [f"xplain inspect {shlex.quote(each)} {as_arguments(own)}" for each in paths]
        raise XplainError(
            "A running Python cannot change its libraries",
            f"use the xplain command, or stay here with {option('python', CURRENT)}",
            [{"command": command} for command in commands[:1]],
        )
    return stated, options


@contextmanager
def _call(options: Options) -> Iterator[ExitStack]:
    with feedback.judging(options.strict, options.accept), ExitStack() as cleanup:
        if "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty()):
            cleanup.enter_context(feedback.watching(cleanup.enter_context(closing(ProgressBar()))))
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


def _as_call(origin: dict[str, Any], asked: dict[str, Any]) -> str:
    """The Python that makes a report again, in a folder that holds any files that it came from."""
    names = {role: file["name"] for role, file in origin["files"].items()}
    model, background, rows = (
        repr(names[role]) if role in names else role for role in ("model", "background", "data")
    )
    defaults = stored_options(Options())
    given = {k: v for k, v in origin["options"].items() if v != defaults.get(k)}
    given["imports"] = [name for role, name in names.items() if role.startswith("import")] or None
    given["class_"] = given.pop("class", None)
    first = "".join(f", {name}={value!r}" for name, value in given.items() if value is not None)
    second = "".join(f", {name}={value!r}" for name, value in asked.items() if value)
    return (
        f"xplain_cli.Explainer({model}, {background}{first}).report({rows}, 'report.html'{second})"
    )


def _row(job: Job, number: int) -> Rows:
    for rows in job.table.chunks(number, np.array([number])):
        if len(rows):
            return rows
    raise XplainError(f"There is no row {number:,} to explain", "count the rows from 0")


def _explain(job: Job, table: Any) -> Explanation:
    if job.options.row is not None or job.options.id is not None or job.table.size == 1:
        result = job.explain_row()[0]
    else:
        result = join([chunk.result for chunk in job.run(_for_keeping)])
    index = None
    if isinstance(table, pd.DataFrame):
        index = table.index[result.row]
    elif isinstance(table, pd.Series) and table.name is not None:
        index = pd.Index([table.name] * len(result))
    again = partial(_for_every_class, job) if job.engine.classes is None else None
    return replace(result, _index=index, _confidence=job.options.confidence, _every_class=again)


def _for_every_class(job: Job, rows: Array) -> Explanation:
    """These rows, in their order."""
    with _call(job.options) as cleanup, feedback.collecting():  # It was all said before.
        job, numbers = job.within(job.options, cleanup).for_every_class(), np.unique(rows)
        found = join([chunk.result for chunk in job.run(_for_keeping, numbers)])
    by_row = np.arange(len(found)).reshape(len(numbers), -1)
    return found[by_row[numbers.searchsorted(rows)].ravel()]


def _for_keeping(explanations: list[Explanation]) -> Explanation:
    return without_replicates(explanations[0])
