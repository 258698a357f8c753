"""The rows and scripts that `report --explore` adds to the page. explore_data.js reads them.

The data is one gzip stream in base64, so no user's text is ever part of the page's markup. It holds
four bytes for the length of a JSON header, that header, and then little-endian arrays, which the
header lists. Each column's cells are positions in its list of distinct values.
"""

import base64
import gzip
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np
import orjson
import pandas as pd

from xplain_cli.core.arrays import Array, FloatArray, IndexArray, scramble
from xplain_cli.core.feedback import notice
from xplain_cli.core.labels import label_words
from xplain_cli.core.records import (
    Records,
    join,
    select,
    weights_of,
    without_replicates,
)
from xplain_cli.core.text import option, printable, shorten
from xplain_cli.questions.buckets import members, stand_in
from xplain_cli.questions.report.explore_columns import LONGEST_TEXT, page_column
from xplain_cli.questions.summary.answer import ClassSummary, Summary, with_words_folded
from xplain_cli.questions.summary.dependence import Spread
from xplain_cli.render.wording import (
    LEVEL_COLOURS,
    axis_label,
    caption,
    method_words,
    rows_title,
)
from xplain_cli.runtime.conditions import PREDICTION, written_name
from xplain_cli.runtime.job import Job

# These keep the page small enough to send and quick to open.
MOST_ROWS = 20_000
MOST_CONTRIBUTIONS = 2_000_000  # rows × features × classes
_FEWEST_ROWS = 100  # however many features and classes there are
# The scripts are joined in this order, and share one scope.
_SCRIPTS = (
    "explore_data.js",
    "explore_elements.js",
    "explore_conditions.js",
    "explore_state.js",
    "explore_scatter.js",
    "explore_rows.js",
    "explore_segment.js",
    "explore_feature.js",
    "explore_view.js",
)
_MOST_COLOURED = 600  # features, over all classes, for which the best colouring is sought


@dataclass(frozen=True)
class Explorable:
    """What explore.html is filled with."""

    held: str  # which rows, in words
    is_sample: bool
    has_ids: bool
    data: str  # packed as the module's docstring says
    script: str

    @classmethod
    def of(
        cls,
        summary: Summary,
        named: Sequence[Records],
        job: Job,
        top: int,
    ) -> "Explorable":
        """Pack a sample of the summary's rows, and the rows that the user `named`.

        Each of `named` has one row's records, one for each class.
        """
        options = job.options
        by_prediction = job.engine.classes is None  # Each row then opens on its predicted class.
        kept = _rows_that_fit(summary)
        classes = []
        for place, of_class in enumerate(summary.classes):
            named_records = [row[place] for row in named]
            sample = _with_named(select(of_class.sample, kept), named_records, summary.features)
            classes.append(replace(of_class, sample=sample))

        header, arrays = _contents(summary, classes, job, top)
        header["named"] = [header["rows"].index(records.row[0]) for records in named]
        header["byPrediction"] = by_prediction
        header.update(_for_flags(job, has_one_score=by_prediction or len(classes) == 1))

        held = rows_title(len(kept), summary.rows_in_file)
        if options.where:
            held += " that meet the condition"
        added = len(header["rows"]) - len(kept)
        if added:
            held += f", and {added} more by name"
        code = "\n".join(files(__package__).joinpath(name).read_text("utf-8") for name in _SCRIPTS)
        return cls(
            held=held,
            is_sample=len(kept) < summary.rows_in_file,
            has_ids=options.id_column is not None,
            data=_packed(header, arrays),
            script=f'"use strict";\n(async () => {{\n{code}}})();',
        )

    @property
    def digest(self) -> str:
        """The script's hash, for the page's security policy, which lets only this script run."""
        return base64.b64encode(hashlib.sha256(self.script.encode()).digest()).decode()


def _rows_that_fit(summary: Summary) -> IndexArray:
    """The positions in the summary's sample that the page holds, chosen by a hash of the rows."""
    per_row = len(summary.classes) * len(summary.features)
    most = min(MOST_ROWS, max(_FEWEST_ROWS, MOST_CONTRIBUTIONS // per_row))
    numbers = summary.classes[0].sample.row
    kept = np.sort(np.argsort(scramble(numbers.astype(np.uint64)))[:most])
    if len(kept) < summary.rows:
        notice(
            f"The page holds a random {len(kept):,} of the {summary.rows:,} explained rows, "
            f"since its limits are {MOST_ROWS:,} rows and {MOST_CONTRIBUTIONS:,} "
            f"contributions. {option('where', 'CONDITION')} chooses which rows are explained."
        )
    return kept


def _for_flags(job: Job, has_one_score: bool) -> dict[str, Any]:
    """What the page needs, beside its columns, to write a segment as `where` flags."""
    selection = job.table.where
    reader = selection.reader
    inherited: list[dict[str, str | None]] = []
    for test in selection.tests:
        name = written_name(reader.source.header[test.position].strip())
        equates = name if test.condition.op == "=" else None
        inherited.append({"text": str(test.condition), "equates": equates})
    inherited += [{"text": str(condition), "equates": None} for condition, _ in selection.limits]
    # A condition on the prediction is never about a raw score.
    shows_prediction = has_one_score and not job.options.raw
    return {
        "where": inherited,
        "decimal": reader.decimal or ".",
        "writtenPrediction": PREDICTION if shows_prediction else None,
    }


def _with_named(sample: Records, named: list[Records], features: Sequence[str]) -> Records:
    """The sample, followed by any named rows that it lacks.

    An added row has a weight of 0, so that means stay those of a random sample.
    """
    parts = [replace(sample, _weights=weights_of(sample))]
    for record in named:
        if record.row[0] not in sample.row:
            parts.append(replace(without_replicates(record), _weights=np.zeros(1)))
    return join([with_words_folded(part, features) for part in parts])


class _Columns(NamedTuple):
    """The page's columns: one for each feature, and then those inside any groups."""

    cells: list[pd.Series]
    members: list[list[int]]  # for each feature, the columns that hold its values
    drawn_by: list[int]  # for each feature, the column that gives its dots' places


def _columns_of(sample: Records) -> _Columns:
    features = [cells for _, cells in sample.values.items()]
    columns = _Columns(list(features), [], [])
    for index, cells in enumerate(features):
        first_member = len(columns.cells)
        columns.cells.extend(members(cells))  # Only a group has any.
        columns.members.append(list(range(first_member, len(columns.cells))) or [index])
        columns.drawn_by.append(index if stand_in(cells) is cells else first_member)
    return columns


def _take_numbers(descriptions: list[dict[str, Any]]) -> FloatArray:
    """Move the numeric columns' distinct values into one array, leaving each its [start, end].

    As JSON, they would take the browser seconds to read.
    """
    numbers = [np.empty(0)]
    start = 0
    for description in descriptions:
        if description["kind"] == "number":
            values = description["values"]
            numbers.append(values)
            description["values"] = [start, start + len(values)]
            start += len(values)
    return np.concatenate(numbers)


def _contents(
    summary: Summary, classes: list[ClassSummary], job: Job, top: int
) -> tuple[dict[str, Any], dict[str, Array]]:
    """The header and the arrays, whose axes are classes, features and rows, in that order."""
    options = job.options
    samples = [of_class.sample for of_class in classes]
    first = samples[0]
    columns = _columns_of(first)
    encoded = [page_column(cells, job.table.where.reader) for cells in columns.cells]
    descriptions = [column.description for column in encoded]
    numbers = _take_numbers(descriptions)

    contributions = np.array([sample.contributions.T for sample in samples])
    # A power of two, which changes no digit and lets float32 hold figures of any size.
    _, exponent = np.frexp(np.abs(contributions).max())
    unit = 2.0**exponent
    arrays = {
        "predictions": np.array([sample.prediction for sample in samples], "<f8"),
        "baselines": np.array([sample.baseline for sample in samples], "<f8"),
        "contributions": (contributions / unit).astype("<f4"),
        "codes": np.array([column.codes for column in encoded], "<u2"),
        "numbers": numbers.astype("<f8"),
        "weights": weights_of(first).astype("<f8"),
    }
    margins = options.z * np.array([_errors(sample, top).T for sample in samples])
    if margins.any():
        arrays["margins"] = (margins / unit).astype("<f4")

    predicted = pd.Index([of_class.class_ for of_class in classes]).get_indexer(first._predicted)
    score = axis_label(replace(summary.setting, class_=None))
    header = {
        "rows": first.row.tolist(),
        "ids": None if options.id_column is None else [_text(id or "") for id in first.id],
        "predicted": predicted.tolist() if len(classes) > 1 else None,
        "columns": descriptions,
        "members": columns.members,
        "drawnBy": columns.drawn_by,
        "classes": _describe_classes(
            summary, classes, options.confidence if margins.any() else None
        ),
        "predictedScore": f"{score} of the predicted class",
        "ranked": np.argsort(-summary.sizes.values, kind="stable").tolist(),
        "unit": float(unit),
        "top": top,
        "palette": LEVEL_COLOURS[:-1],  # Black would not show on a dark page.
    }
    return header, arrays


def _describe_classes(
    summary: Summary, classes: list[ClassSummary], confidence: float | None
) -> list[dict[str, Any]]:
    """Each class's name and captions, and for its leading features the one to colour them by."""
    method = method_words(summary.methods, summary.setting.is_whole)
    spread = Spread(replace(classes[0].sample, _weights=None))
    described = []
    for of_class in classes:
        class_ = of_class.class_
        setting = replace(summary.setting, class_=class_)
        leading = of_class.ranked[: max(3, _MOST_COLOURED // len(classes))]
        colours = {str(feature): spread.best(of_class, feature).feature for feature in leading}
        described.append(
            {
                "name": None if class_ is None else _text(class_),
                "words": None if class_ is None else _text(label_words(class_)),
                "score": _text(axis_label(setting)),
                "caption": _text(caption(setting, method, confidence)),
                "colours": colours,
            }
        )
    return described


def _errors(sample: Records, top: int) -> Array:
    """(rows, features + 1) standard errors. The last is that of the sum of all but the `top`."""
    rest = sample._tail_variances[:, :, top : top + 1].sum(axis=(1, 2))
    return np.column_stack([np.hypot(sample.std_errors, sample.background_errors), np.sqrt(rest)])


def _text(text: str) -> str:
    return printable(shorten(text, LONGEST_TEXT))


def _packed(header: dict[str, Any], arrays: dict[str, Array]) -> str:
    """The header and the arrays as one text, laid out as the module's docstring says."""
    listed = [(name, array.dtype.name, array.nbytes) for name, array in arrays.items()]
    start = orjson.dumps({**header, "arrays": listed})
    parts = [len(start).to_bytes(4, "little"), start]
    parts += [array.tobytes() for array in arrays.values()]
    return base64.b64encode(gzip.compress(b"".join(parts), 3, mtime=0)).decode()
