"""The Python API."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from xplain_cli import feedback
from xplain_cli.errors import UsageError
from xplain_cli.explanation import Explanation, join, without_replicates
from xplain_cli.options import Options
from xplain_cli.runtime.job import Job, open_model
from xplain_cli.runtime.unused import notice_unused
from xplain_cli.text import option


class Explainer:
    """A model and its background, prepared once, so that each call costs only its own rows.

    `model` is a fitted model or the path of one. `background` holds the rows that stand for
    "unknown", such as the training data: a DataFrame, an array or a path. Each keyword does what
    the command line's flag of that name does, such as `raw=True` or `class_="yes"`.

    Notices come as `UserWarning`, doubts about the result as `XplainWarning`, and a fault in the
    input raises `XplainError`.
    """

    def __init__(self, model: Any, background: Any, **keywords: Any) -> None:
        self._options = options = Options.from_keywords(**keywords)
        for name in ("row", "id", "against_row"):
            if getattr(options, name) is not None:
                hint = (
                    "give those rows as the background"
                    if name == "against_row"
                    else "give it to explain()"
                )
                raise UsageError(f"An Explainer takes no {option(name)}", hint)
        with _call(options) as cleanup:
            self._job = Job(
                [open_model(model, options)], None, background, options, cleanup
            ).prepare()
            notice_unused(self._job)

    def explain(self, rows: Any, *, row: int | None = None, id: Any = None) -> Explanation:
        """Explain every row of a DataFrame, an array or a file, or only one `row` or `id`."""
        options = replace(self._options, row=row, id=None if id is None else str(id))
        with _call(options) as cleanup:
            return _explain(self._job.on(rows, options, cleanup))


def explain(model: Any, frame: Any, background: Any = None, **keywords: Any) -> Explanation:
    """Explain a model's prediction for every row of `frame`, or for one `row` or `id`.

    The background defaults to `frame`. The other arguments are those of `Explainer`, which is
    quicker for more than one call.
    """
    options = Options.from_keywords(**keywords)
    with _call(options) as cleanup:
        job = Job([open_model(model, options)], frame, background, options, cleanup)
        notice_unused(job.prepare(one_row=options.row is not None or options.id is not None))
        return _explain(job)


@contextmanager
def _call(options: Options) -> Iterator[ExitStack]:
    with feedback.strictly(options.strict), ExitStack() as cleanup:
        yield cleanup


def _explain(job: Job) -> Explanation:
    if job.options.row is not None or job.options.id is not None or job.table.size == 1:
        return job.explain_row()[0]
    return join([chunk.result for chunk in job.run(_for_keeping)])


def _for_keeping(explanations: list[Explanation]) -> Explanation:
    return without_replicates(explanations[0])
