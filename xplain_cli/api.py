"""The Python entry point."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from operator import itemgetter
from typing import Any, Literal

from xplain_cli.explanation import Explanation, join
from xplain_cli.options import Options
from xplain_cli.runtime.job import Job, open_model


def explain(
    model: Any,
    frame: Any,
    background: Any = None,
    *,
    row: int | None = None,
    id_column: str | None = None,
    id: Any = None,
    class_: Any = None,
    all_classes: bool = False,
    raw: bool = False,
    background_size: int | Literal["all"] = 1000,
    against_row: int | None = None,
    reference: str = "data",
    group: Mapping[str, Sequence[str]] | None = None,
    method: str = "auto",
    error: float | None = None,
    confidence: float = 0.95,
    max_evals: int | None = None,
    seed: int = 0,
    jobs: int | None = None,
    ignore: Sequence[str] = (),
    skip_invalid: bool = False,
    sep: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    skip_rows: int | None = None,
    imports: Sequence[str] = (),
    key: str | None = None,
) -> Explanation:
    """Explain a model's prediction for every row of `frame`, or for one `row` or `id`.

    `model` is a fitted model or the path of one. `frame` and `background` are DataFrames, arrays
    or paths; the background defaults to `frame`. Each keyword does what the flag of that name
    does. Notices come as warnings, and a fault in the input raises `XplainError`.
    """
    options = Options(
        row=row,
        id_column=id_column,
        id=None if id is None else str(id),
        class_=None if class_ is None else str(class_),
        all_classes=all_classes,
        raw=raw,
        background_size=background_size,
        against_row=against_row,
        reference=reference,
        group=group or {},
        method=method,
        error=error,
        confidence=confidence,
        max_evals=max_evals,
        seed=seed,
        jobs=jobs,
        ignore=[ignore] if isinstance(ignore, str) else list(map(str, ignore)),
        skip_invalid=skip_invalid,
        sep=sep,
        decimal=decimal,
        encoding=encoding,
        skip_rows=skip_rows,
        imports=[imports] if isinstance(imports, str) else imports,
        key=key,
    )
    with ExitStack() as cleanup:
        job = Job([open_model(model, options)], frame, background, options, cleanup)
        if row is not None or id is not None:
            return job.prepare(one_row=True).explain_row()[0]
        if job.prepare().table.size == 1:
            return job.explain_row()[0]
        return join([chunk.result for chunk in job.run(itemgetter(0))])
