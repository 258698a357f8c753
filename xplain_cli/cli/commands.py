"""The commands. Each imports what it needs late, so that `--help` does not wait for pandas."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from xplain_cli.cli.flags import DATA, ID, MODEL, PLOT, ROW, ROWS, TOP, command, flag
from xplain_cli.errors import UsageError
from xplain_cli.options import CHAIN, check_whole

if TYPE_CHECKING:
    from xplain_cli.analysis.dependence import Dependence
    from xplain_cli.analysis.summary import Summary
    from xplain_cli.cli.run import Run


@command(MODEL, DATA, ROW, ID, TOP, PLOT)
def explain(run: Run) -> None:
    """Why this prediction?"""
    from xplain_cli.explanation import records, split
    from xplain_cli.render.tables import explanation_table
    from xplain_cli.runtime.unused import notice_unused

    notice_unused(job := run.open().prepare(one_row=True))
    results = split(job.explain_row()[0])
    if run.plot:
        from xplain_cli.render.plots.bars import waterfall

        run.draw([waterfall(each, run.options, run.shown) for each in results])
    run.answer(
        results,
        lambda each: next(records(each, run.top)),
        lambda each: explanation_table(each, run.options, run.shown),
    )


@command(
    MODEL,
    click.Argument(["data"], required=False),
    flag("save", "FILE", "Write how to load and feed the model to this .toml file.", kind=Path),
)
def inspect(run: Run, save: Path | None = None) -> None:
    """What does this model need, and how will my file be read?"""
    from xplain_cli.analysis.inspection import inspect
    from xplain_cli.io.destination import check_destination
    from xplain_cli.render.inspection import inspection_table
    from xplain_cli.runtime.unused import changed, no_effect

    if save is not None:
        check_destination(save, "--save", (".toml",), run.inputs)
    if run.data is not None:
        no_effect(changed(run.options, "jobs"), "no row is explained")
    elif save is None:
        given = changed(run.options) + ["background"] * bool(run.background)
        about_model = ("raw", "strict", "python", "requirements", *CHAIN)
        no_effect([name for name in given if name not in about_model], "no DATA is given")
    (project,) = run.projects()
    found = inspect(project, run.data, run.background, run.cleanup, run.spell, save=save)
    run.answer([found], dict, inspection_table)


@command(
    MODEL,
    DATA,
    flag("order", "N", "The most features in a set. By default, 2.", kind=int),
    *(ROW, ID, TOP, PLOT),
)
def interactions(run: Run, order: int = 2) -> None:
    """Which features matter only together?"""
    from xplain_cli.analysis.interactions import interactions
    from xplain_cli.render.tables import interactions_table
    from xplain_cli.runtime.unused import notice_unused

    check_whole("order", order, 1)
    job = run.open().prepare(one_row=True, order=order)
    results = interactions(job, order)
    notice_unused(job, always_exact=True)
    if run.plot:
        from xplain_cli.render.plots.bars import interaction_bars

        run.draw([interaction_bars(each, run.options, run.shown) for each in results])
    run.answer(
        results,
        lambda each: each.to_json(run.top),
        lambda each: interactions_table(each, run.options, run.shown),
    )


@command(
    click.Argument(["models"], metavar="MODEL_A MODEL_B", nargs=2), DATA, ROW, ID, ROWS, TOP, PLOT
)
def compare(run: Run) -> None:
    """Do two models agree for the same reasons? Differences are B - A."""
    from xplain_cli.analysis.compare import compare_file, compare_row
    from xplain_cli.render.tables import comparison_table
    from xplain_cli.runtime.unused import notice_unused

    if run.options.row is None and run.options.id is None:
        results = compare_file(job := run.open().prepare(), run.rows)
    elif run.rows is None:
        results = compare_row(job := run.open().prepare(one_row=True))
    else:
        raise UsageError("--rows is for a whole file, and --row for one row", "give only one")
    notice_unused(job, draws_rows=results[0].rows < results[0].rows_in_file)
    names = [Path(model).name for model in run.models]
    names = names if names[0] != names[1] else list(run.models)
    if run.plot:
        from xplain_cli.render.plots.bars import paired_bars

        run.draw([paired_bars(each, names, run.options, run.shown) for each in results])
    run.answer(
        results,
        lambda each: each.to_json(run.top),
        lambda each: comparison_table(each, names, run.options, run.shown),
    )


@command(
    MODEL,
    DATA,
    flag("feature", "COL", "Show this feature's contribution against its value."),
    flag("color", "COL", "Colour that by this feature. By default, by the one that says most."),
    *(ROWS, TOP, PLOT),
)
def summary(run: Run, feature: str | None = None, color: str | None = None) -> None:
    """What drives the model over the whole file?"""
    from xplain_cli.analysis.dependence import check_color, dependence
    from xplain_cli.analysis.summary import notice_related, summarise
    from xplain_cli.runtime.unused import changed, no_effect, notice_unused

    check_color(feature, color)
    job = run.open().prepare()
    parts = [] if feature is None else dependence(job, run.rows, feature, color)
    result = parts[0].summary if parts else summarise(job, run.rows)
    notice_unused(job, draws_rows=result.rows < result.rows_in_file)
    if job.engine.model.named:  # Otherwise it keeps the column from the model.
        no_effect(changed(run.options, "id_column"), "a summary shows no single row")
    if parts:
        no_effect(["top"] * (run.top is not None), "one feature is shown")
        _show_dependence(run, parts)
    else:
        notice_related(job, result)
        _show_summary(run, result)


def _show_dependence(run: Run, parts: list[Dependence]) -> None:
    from xplain_cli.render.tables import dependence_table

    if run.plot:
        from xplain_cli.render.plots.dependence import dependence_plot

        run.draw([dependence_plot(each, run.options) for each in parts])
    run.answer(parts, lambda each: each.to_json(), lambda each: dependence_table(each, run.options))


def _show_summary(run: Run, result: Summary) -> None:
    from xplain_cli.render.tables import summary_table

    if run.plot:
        from xplain_cli.render.plots.points import beeswarm

        run.draw([beeswarm(result, each, run.options, run.shown) for each in result.classes])
    run.answer(
        [result],
        lambda each: each.to_json(run.top),
        lambda each: summary_table(each, run.options, run.shown),
    )


@command(
    MODEL,
    DATA,
    flag("output", "FILE", "The .html file to write.", "-o", "--output", kind=Path, required=True),
    flag("chosen", "N", "A row to show as a waterfall.", "--row", kind=int, multiple=True),
    flag("explore", None, "The page also holds the explained rows, to search and click through."),
    *(ID, ROWS, TOP, PLOT),
)
def report(run: Run, output: Path, chosen: tuple[int, ...] = (), explore: bool = False) -> None:
    """All of it, in one HTML file to send to someone."""
    from xplain_cli.io.destination import write_whole
    from xplain_cli.render.report import Report, as_command, check_report
    from xplain_cli.runtime.provenance import provenance
    from xplain_cli.runtime.unused import notice_unused

    numbers = check_report(output, "-o", run.inputs, chosen, explore)
    job = run.open().prepare(also_find=numbers)
    numbers += job.table.rows_with_id
    made = Report.of(job, list(map(job.table.row, numbers)), run.rows, run.shown, explore)
    notice_unused(job, draws_rows=made.summary.rows < made.summary.rows_in_file)
    asked = {"row": numbers, "id": None, "rows": run.rows, "top": run.top, "explore": explore}
    origin = provenance(job, **asked)
    said = run.messages.said.without_folders(run.inputs)
    write_whole(output, made.page(origin, as_command(origin), said))
    _show_summary(run, made.summary)
