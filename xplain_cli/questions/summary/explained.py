"""Summaries of records that are already explained, which need no model."""

from dataclasses import replace

import numpy as np

from xplain_cli.core.errors import UsageError
from xplain_cli.core.records import Records, weights_of
from xplain_cli.core.setting import Setting
from xplain_cli.core.text import option
from xplain_cli.core.uncertainty import FOLDS, GROUPS
from xplain_cli.questions.buckets import bucket
from xplain_cli.questions.summary.answer import ClassSummary, Summary, effects_by_value
from xplain_cli.questions.summary.dependence import Dependence, dependence_in
from xplain_cli.questions.totals import Figures, MeanSize
from xplain_cli.schema.matching import locate

# Bounds the arrays of errors, which hold a few dozen numbers for each contribution.
_CONTRIBUTIONS_AT_ONCE = 100_000


def summaries_of(explanation: Records) -> list[Summary]:
    """A summary for each class, or a single one if each row has only one record."""
    explanation = explanation[weights_of(explanation) > 0]
    if not len(explanation):
        raise UsageError("There is no record with a weight above 0", "pick at least one")
    if len(np.unique(explanation.row)) == len(explanation):
        return [_summary(explanation)]
    classes = dict.fromkeys(explanation.class_)
    return [_summary(explanation[explanation.class_ == class_]) for class_ in classes]


def dependences_of(explanation: Records, feature: str, color: str | None) -> list[Dependence]:
    """One feature's contribution against its value, for each of `summaries_of`."""

    def position(name: str, keyword: str) -> int:
        return locate(name, explanation.features, option(keyword), "the explanation")

    index = position(feature, "feature")
    color_index = None if color is None else position(color, "color")
    return [
        dependence
        for summary in summaries_of(explanation)
        for dependence in dependence_in(summary, index, color_index)
    ]


def _summary(records: Records) -> Summary:
    """The summary of records that hold each row once, perhaps each for its own class."""
    setting = Setting.of(records)
    if len(set(records.class_)) > 1:
        setting = replace(setting, class_=None, scale=f"{records.scale} of the predicted class")
    sizes = _mean_sizes(records)
    effects = [
        effects_by_value(*bucket(cells, weights=records._weights), records, feature)
        for feature, (_, cells) in enumerate(records.values.items())
    ]
    return Summary(
        setting,
        records.features,
        rows=len(records),
        rows_in_file=len(records),
        methods=sorted(set(records.method)),
        sizes=sizes,
        classes=[ClassSummary(setting.class_, sizes, effects, records)],
    )


def _mean_sizes(records: Records) -> Figures:
    """Each feature's mean absolute contribution, with its errors.

    The records no longer say how their errors go together. So sampling errors are taken as
    independent, and background errors as wholly shared, which is the most that they can be.
    """
    mean = MeanSize(len(records.features))
    step = max(1, _CONTRIBUTIONS_AT_ONCE // len(records.features))
    for start in range(0, len(records), step):
        chunk = slice(start, start + step)
        contributions = records.contributions[chunk]
        errors = np.stack([records.std_errors[chunk], records.background_errors[chunk]], axis=1)
        no_replicates = np.zeros((len(contributions), GROUPS + FOLDS, len(records.features)))
        mean.add(Figures(contributions, no_replicates, errors**2), records[chunk])
    return mean.result(share_of_file=1.0)
