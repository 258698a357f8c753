"""The commands `reasons`, `gap` and `whatif`. Like the others, they import what they need late."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from xplain_cli.cli.batch import OUTPUT, RESUME, SCHEDULER
from xplain_cli.cli.flags import DATA, ID, MODEL, PLOT, ROW, TOP, command, flag
from xplain_cli.errors import UsageError
from xplain_cli.feedback import notice

if TYPE_CHECKING:
    from xplain_cli.cli.run import Run


@command(
    MODEL,
    DATA,
    flag("above", "T", "Rows whose prediction is above T get reasons.", kind=float),
    flag("below", "T", "Rows whose prediction is below T get reasons.", kind=float),
    flag("against", "all|passing|near", "The rows to compare with. By default, all."),
    flag("top", "N", "The most reasons for a row. By default, 4.", kind=int),
    flag("wording", "FILE", "Your own reasons: a table of code,wording,columns."),
    flag("protected", "COL", "Mark and count the reasons that involve it.", multiple=True),
    *(OUTPUT, RESUME, SCHEDULER, ROW, ID),
)
def reasons(
    run: Run,
    output: Path | None = None,
    resume: bool = False,
    scheduler: str | None = None,
    wording: str | None = None,
    above: float | None = None,
    below: float | None = None,
    against: str | None = None,
    protected: tuple[str, ...] | None = None,
) -> None:
    """Why is each of these rows on the wrong side of the cut-off?"""
    from xplain_cli.analysis import reasons as analysis
    from xplain_cli.cli.streaming import Stream
    from xplain_cli.render.questions import reasons_table
    from xplain_cli.runtime.selection import Threshold
    from xplain_cli.runtime.unused import notice_unused

    one_row = run.options.row is not None or run.options.id is not None
    if one_row and (output or resume or scheduler):
        fix = "leave out -o, --resume and --scheduler, or pick rows with --where"
        raise UsageError("One row's reasons go to standard output", fix)
    stream = Stream(run, output, resume, [wording] if wording else [])
    own = stream.with_saved_options(above=above, below=below, against=against, protected=protected)
    threshold, top = Threshold.of(own["above"], own["below"]), run.top or analysis.DEFAULT_REASONS
    against, protected = own["against"] or "all", own["protected"] or ()
    stream.connect(scheduler)
    job = run.open()
    rules = analysis.Rules.of(job, threshold, against, top, wording, protected, run.cleanup)
    lines = {feature: [each.code, each.text] for feature, each in rules.wording.items()}
    own |= {"against": rules.against, "protected": protected, "wording": lines}
    stream.begin(job, **own, top=None if top == analysis.DEFAULT_REASONS else top)
    job = rules.applied(job)
    if not one_row:
        rules.keep_adverse(job.table.where)
    notice_unused(job.prepare(one_row))
    pick, opening = analysis.begin(job, rules), rules.opening(job)
    if run.json or not one_row:
        notice(opening)
    if one_row:
        run.answer(
            [analysis.reasons_for_row(job, rules, pick)],
            lambda each: next(each.records()),
            lambda each: reasons_table(each, opening, run.options),
        )
        return
    counts = stream.write(job, analysis.ReasonsFormat(stream.suffix, "wide", top, pick))
    analysis.report_counts(counts, rules)


@command(
    MODEL,
    click.Argument(["data"], metavar="DATA_A"),
    click.Argument(["second"], metavar="[DATA_B]", required=False),
    flag("by", "COL", "Compare the levels of this column, in place of two files."),
    *(TOP, PLOT),
)
def gap(run: Run, second: str | None = None, by: str | None = None) -> None:
    """Why does B score higher than A, on average?"""
    from xplain_cli.analysis.gap import gap_between, gap_by
    from xplain_cli.io.destination import check_destination, check_standard_output
    from xplain_cli.io.opening import open_source
    from xplain_cli.render.questions import gap_table
    from xplain_cli.runtime.job import Job
    from xplain_cli.runtime.unused import changed, no_effect

    if (second is None) == (by is None):
        raise UsageError("A gap lies between two sets of rows", "give either DATA_B or --by COL")
    if run.data == second == "-":
        raise UsageError(
            "Standard input can be only one of the tables", "name a file for the other"
        )
    unused = changed(run.options, "background_size", "background_where", "against_row", "reference")
    no_effect(["background"] * bool(run.background) + unused, "A is the background")
    options = replace(run.options, background_where=(), against_row=None)
    inputs = [*run.inputs, *filter(None, [second])]
    check_standard_output(inputs)
    if run.plot is not None:
        check_destination(run.plot, "--plot", (".png", ".svg"), inputs)
    (project,) = run.projects()
    # Opened here, B is read with the options for DATA, which a background is not.
    expected = project.column_names
    other = second and open_source(second, "second table", expected, options, run.cleanup)
    job = Job([project], run.data, other, options, run.cleanup)
    results = gap_between(job, *job.sources) if by is None else gap_by(job, job.sources[0], by)
    if run.plot:
        from xplain_cli.render.plots.questions import gap_waterfall

        run.draw([gap_waterfall(each, run.options, run.shown) for each in results])
    run.answer(
        results,
        lambda each: each.to_json(run.top),
        lambda each: gap_table(each, run.options, run.shown),
    )


@command(
    *(MODEL, DATA, ROW, ID),
    flag("settings", "COL=VALUE", "Make this change.", "--set", multiple=True),
    flag("above", "T", "Find changes that take the prediction above T.", kind=float),
    flag("below", "T", "Find changes that take the prediction below T.", kind=float),
    flag("fix", "COL", "Leave this column alone.", multiple=True),
    flag("allow", "CONDITION", "Change a column only to such values.", multiple=True),
    flag("top", "N", "The most ways to show. By default, 3.", kind=int),
    PLOT,
)
def whatif(
    run: Run,
    settings: tuple[str, ...] = (),
    above: float | None = None,
    below: float | None = None,
    fix: tuple[str, ...] = (),
    allow: tuple[str, ...] = (),
) -> None:
    """What if this row were different, and what would have to change?"""
    from xplain_cli.analysis import whatif as analysis
    from xplain_cli.render.questions import whatif_table
    from xplain_cli.runtime.selection import Threshold
    from xplain_cli.runtime.unused import changed, no_effect

    threshold = Threshold.of(above, below)
    no_effect(
        changed(run.options, "method", "error", "reference"), "no background is averaged over"
    )
    # This method needs no preparing, and the background only lends its values.
    run.options = replace(run.options, method="enumerate", error=None, reference="data")
    job = run.open()
    if threshold is None and [len(source.first.cells) for source in job.sources] == [1]:
        job = job.again(replace(run.options, against_row=0))  # A set change needs no other rows.
    job.prepare(one_row=True)
    top = run.top or analysis.DEFAULT_OPTIONS
    result = analysis.whatif(job, settings, threshold, top, fix, allow)
    if run.plot:
        from xplain_cli.render.plots.questions import whatif_waterfalls

        run.draw(whatif_waterfalls(result))
    run.answer([result], analysis.WhatIf.to_json, whatif_table)
