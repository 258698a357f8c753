"""Notices for options that cannot act on this run. They are no error, so scripts keep working."""

from collections.abc import Iterable
from dataclasses import fields

from xplain_cli.core.feedback import notice
from xplain_cli.core.options import Options
from xplain_cli.core.text import option
from xplain_cli.io.source import Source
from xplain_cli.models.chain.steps import steps_in_front
from xplain_cli.runtime.inputs import Inputs
from xplain_cli.runtime.job import Job


def no_effect(names: Iterable[str], because: str) -> None:
    """Say that the options with these keywords change nothing, if there are any."""
    flags = [option(name) for name in names]
    if flags:
        verb = "has" if len(flags) == 1 else "have"
        notice(f"{' and '.join(flags)} {verb} no effect here, because {because}.")


def changed(options: Options, *names: str) -> list[str]:
    """The keywords among `names`, or among all if none is given, that are not at their defaults."""
    defaults = Options()
    names = names or tuple(field.name for field in fields(Options))
    return [name for name in names if getattr(options, name) != getattr(defaults, name)]


def notice_unused(
    inputs: Inputs, job: Job, draws_rows: bool = False, always_exact: bool = False
) -> None:
    """Give a notice for the options that were set, but cannot act on this job.

    `draws_rows` says that only a random sample of rows is explained, and `always_exact` that the
    question uses no sampler, whatever the plan says.
    """
    if inputs.is_reused:
        return
    options = job.options

    def notice_if_set(*names: str, because: str) -> None:
        no_effect(changed(options, *names), because)

    file_format = inputs.sources[0].details()["format"]
    if file_format != "CSV":
        layout = ["sep", "encoding"]
        if file_format != "Excel":
            layout.append("skip_rows")
        notice_if_set(*layout, because=f"the data is no text file ({file_format})")
    if not any(map(_holds_text, inputs.sources)):
        notice_if_set("decimal", because="the data holds no numbers as text")
    models = [engine.model for engine in job.engines]
    if all(model.named and not steps_in_front(model.estimator)[0] for model in models):
        notice_if_set("ignore", because="the model names its columns")
    if len(job.engine.labels) == 1:
        notice_if_set("all_classes", because="the model has one output")
    if options.against_row is not None:
        notice_if_set("background_size", "reference", because="the background is one row")
    if options.target is None:
        notice_if_set("metric", because="no target is given")

    methods = {engine.plan.typical.method for engine in job.engines}
    # Left to choose, the planner weighs the sampler's options, and may sample some rows.
    may_sample = "sample" in methods or ("enumerate" in methods and options.method == "auto")
    if always_exact or not (may_sample or options.words):
        names = ["error"]
        is_background_sampled = job.engine.background_rows < job.engine.background_of
        if not is_background_sampled and not draws_rows:
            names += ["seed", "confidence"]
        if not always_exact and "enumerate" not in methods:
            names.append("max_evals")
        notice_if_set(*names, because="nothing is sampled")


def _holds_text(source: Source) -> bool:
    """Whether the table is plain text, or has a column that may hold some."""
    return not source.typed or any(dtype.kind == "O" for dtype in source.first.cells.dtypes)
