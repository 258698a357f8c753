"""Notices for options that cannot act on this run. They are no error, so scripts keep working."""

from collections.abc import Iterable
from dataclasses import fields

from xplain_cli.core.feedback import notice
from xplain_cli.core.options import Options
from xplain_cli.core.text import option
from xplain_cli.models.chain.steps import steps_in_front
from xplain_cli.runtime.inputs import Inputs
from xplain_cli.runtime.job import Job


def no_effect(names: Iterable[str], because: str) -> None:
    """Say that the options with these keywords change nothing, if there are any."""
    if flags := [option(name) for name in names]:
        verb = "has" if len(flags) == 1 else "have"
        notice(f"{' and '.join(flags)} {verb} no effect here, because {because}.")


def changed(options: Options, *names: str) -> list[str]:
    """Those of the options, or of all, that are not at their defaults."""
    defaults = Options()
    names = names or tuple(each.name for each in fields(Options))
    return [name for name in names if getattr(options, name) != getattr(defaults, name)]


def notice_unused(
    inputs: Inputs, job: Job, draws_rows: bool = False, always_exact: bool = False
) -> None:
    """`draws_rows` says that only a random sample of rows is explained."""
    if inputs.is_reused:
        return
    options, engines = job.options, job.engines

    def check(applies: bool, because: str, *names: str) -> None:
        no_effect(changed(options, *names) * applies, because)

    form = inputs.sources[0].details()["format"]
    layout = ["sep", "encoding"] + ["skip_rows"] * (form != "Excel")
    check(form != "CSV", f"the data is no text file ({form})", *layout)
    no_text = all(dtype.kind != "O" for each in inputs.sources for dtype in each.first.cells.dtypes)
    no_text &= all(source.typed for source in inputs.sources)
    check(no_text, "the data holds no numbers as text", "decimal")
    named = all(
        each.model.named and not steps_in_front(each.model.estimator)[0] for each in engines
    )
    check(named, "the model names its columns", "ignore")
    check(len(job.engine.labels) == 1, "the model has one output", "all_classes")
    one_row = options.against_row is not None
    check(one_row, "the background is one row", "background_size", "reference")
    check(options.target is None, "no target is given", "metric")

    methods = {each.plan.typical.method for each in engines}
    # Left to choose, the planner weighs the sampler's options, and may sample some rows.
    may_sample = "sample" in methods or ("enumerate" in methods and options.method == "auto")
    if always_exact or not (may_sample or options.words):
        is_cut = job.engine.background_rows < job.engine.background_of
        names = ["error"] + ["seed", "confidence"] * (not is_cut and not draws_rows)
        names += ["max_evals"] * (not always_exact and "enumerate" not in methods)
        check(True, "nothing is sampled", *names)
