"""A model that was fitted with an exposure or offset, and is given none.

Some libraries keep a sign of one. XGBoost and CatBoost keep none, so for their models with a log
link the evidence is in the table's spare columns. A column is taken for an exposure if the model
predicts another spare column, the outcome, far better with it than without. Where no outcome
settles the matter, a column is suspected for its values or its name.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from xplain_cli.core.arrays import FloatArray
from xplain_cli.core.errors import Fix, XplainError
from xplain_cli.core.feedback import doubt, notice
from xplain_cli.core.options import Options
from xplain_cli.core.text import names, option
from xplain_cli.models.chain.kinds import says
from xplain_cli.models.model import Model
from xplain_cli.models.model_code import model_code
from xplain_cli.schema.doubts.observation import are_whole
from xplain_cli.schema.matching import match
from xplain_cli.schema.probing import Probe, ProbeRows
from xplain_cli.schema.reader import Reader
from xplain_cli.schema.spare_columns import SpareColumn, spare_columns

_KINDS = ("exposure", "offset")
# Claims are rare, so it takes some thousands of rows to show how they are predicted.
_ROWS = 3000
# With fewer rows, a column's values have no telling shape.
_FEWEST_ROWS = 20
_PLAIN_NAMES = "expo|exposures?|offset"
_NAMES_OF_SPANS = "years|yrs|months|weeks|days|hours|duration"
# These make a span of time something else, as in "age_years" or "days_since_claim".
_NAMES_OF_AGES = "age|since|ago|old"
# A whole year, in years, months, weeks and days.
_FULL_TERMS = (1, 12, 52, 365, 366)
# A gain in log-likelihood that chance does not give, with odds of about 20,000 to 1.
_CLEAR_GAIN = 10
# A mere suspicion gives way to less evidence: a loss with odds of about 20 to 1.
_CLEAR_LOSS = 3
# A model's total on new rows is within this factor of the true total, unless it has drifted.
_TOTAL_FACTOR = 1.5
# Two totals that have nothing to do with each other are seldom within this factor.
_CLOSE_FACTOR = 1.25


@dataclass(frozen=True)
class _Candidate:
    """A spare column, read as an exposure or as an offset."""

    kind: str
    name: str
    offsets: FloatArray  # what it adds to the raw score

    @property
    def fix(self) -> Fix:
        return {self.kind: self.name}


def check_offsets(model: Model, readers: Sequence[Reader], options: Options) -> None:
    """Raise a doubt if an exposure or offset seems to be left out. `readers[0]` is the data's."""
    given = [kind for kind in _KINDS if getattr(options, kind) is not None]
    trained = model.adapter.offsets_in_training()
    # One is the other's log, so either option may stand for either.
    if len(trained) > len(given):
        flags = " or ".join(option(kind, "COL") for kind in _KINDS if kind not in given)
        doubt(
            "offset",
            f"The model was fitted with an {' and an '.join(trained)}, which is left out of "
            f"these predictions. Name its column with {flags}.",
            *(_likely_columns(model, readers) if len(trained) == 1 else ()),
        )
    if given or not model.adapter.may_need_offset():
        return
    fixes = _likely_columns(model, readers)
    if fixes:
        columns = dict.fromkeys(name for fix in fixes for name in fix.values())
        doubt(
            "offset",
            "A model with a log link is often fitted with an exposure or offset, and "
            f"{readers[0].source.name} has {names(columns)}, which is no feature and looks like an "
            f"exposure or offset. If this model had one, name the column with {option('exposure')} "
            f"or {option('offset')}.",
            *fixes,
        )
    notice(
        "No offset was added. If the model was fitted with one, name its column with "
        f"{option('exposure', 'COL')} or {option('offset', 'COL')}."
    )


def _likely_columns(model: Model, readers: Sequence[Reader]) -> list[Fix]:
    """The options that name each of the data's columns that may be the exposure or offset."""
    data = readers[0]
    named: list[Fix] = [
        {"offset" if says(column.name, "log|ln|offset") else "exposure": column.name}
        for column in spare_columns(data, data.source.first.cells.index[:1])
        if says(column.name, _PLAIN_NAMES)
    ]
    if named:
        return named

    # The data may be a single row, which shows little.
    fullest = max(readers, key=lambda reader: len(reader.source.first.cells))
    sample = Probe(model).sample(fullest, _ROWS)
    if sample is None:
        return []
    spare = spare_columns(fullest, sample.frame.index)
    candidates = [candidate for candidate in map(_as_candidate, spare) if candidate is not None]
    outcomes = [column for column in spare if _could_be_outcome(column)]
    confirmed = []
    suspected = []
    for candidate in candidates:
        others = [outcome.numbers for outcome in outcomes if outcome.name != candidate.name]
        gains = _gains(model, sample, candidate, others)
        if any(gain > _CLEAR_GAIN for gain in gains):
            confirmed.append(candidate)
        elif _looks_like_exposure(candidate) and not any(gain < -_CLEAR_LOSS for gain in gains):
            suspected.append(candidate)
    likely = confirmed or suspected
    return [candidate.fix for candidate in likely if match([candidate.name], data.source.header)[0]]


def _as_candidate(column: SpareColumn) -> _Candidate | None:
    """The column as an exposure if it is positive, as an offset if it has negatives, or None."""
    values = column.numbers
    is_known = ~np.isnan(values)
    # A few policies may have lapsed at once, or have no record.
    is_positive = np.mean(values > 0) > 0.95
    if is_positive:
        return _Candidate("exposure", column.name, np.log(np.where(values > 0, values, 1)))
    if is_known.all() and values.min() < 0 and np.abs(values).max() < 30:  # Logs are small.
        return _Candidate("offset", column.name, values)
    return None


def _could_be_outcome(column: SpareColumn) -> bool:
    values = column.numbers
    return bool(np.all(values >= 0) and np.ptp(values) > 0)


def _looks_like_exposure(candidate: _Candidate) -> bool:
    """Whether the column holds parts of a year, or is named as a span of time."""
    if says(candidate.name, _NAMES_OF_AGES):
        return False
    if candidate.kind == "exposure" and says(candidate.name, _NAMES_OF_SPANS):
        return True
    spans = np.exp(candidate.offsets).round(6)
    if len(spans) < _FEWEST_ROWS or len(np.unique(spans)) < 5:
        return False
    # Many policies run their whole term, so that value is the commonest by far.
    is_full_term = np.isin(spans, _FULL_TERMS) & (spans >= np.quantile(spans, 0.95))
    if is_full_term.mean() > 0.2:
        return True
    is_part_of_year = 0.9 < np.quantile(spans, 0.99) < 1.05 and not are_whole(spans)
    return bool(is_part_of_year and not says(candidate.name, "pred.*|prob.*|score"))


def _gains(
    model: Model, sample: ProbeRows, candidate: _Candidate, outcomes: Sequence[FloatArray]
) -> list[float]:
    """How much better the model predicts each of these columns with the candidate."""
    if not outcomes or sample.scores.shape[1] != 1:
        return []
    try:
        rows = model.start(sample.frame, len(model.steps))
        link = model.adapter.link_after_offset()
        with model_code():
            raw = model.adapter.raw_with_offset(rows, candidate.offsets)
        without = Probe(replace(model, scale=model.adapter.scale(False))).scores(sample.frame)
    except XplainError:
        return []  # It is of a kind that takes no offset.
    if link is None or without is None:
        return []
    with np.errstate(all="ignore"):
        with_it = link(raw[None])[0]
        return [_gain(outcome, without[:, 0], with_it) for outcome in outcomes]


def _gain(outcome: FloatArray, without: FloatArray, with_it: FloatArray) -> float:
    """The Poisson log-likelihood that the candidate adds to the predictions of a column.

    It is 0 unless the better reading predicts this column, which may be no outcome at all.
    """
    likelihood_without = _log_likelihood(outcome, without)
    likelihood_with = _log_likelihood(outcome, with_it)
    better = with_it if likelihood_with > likelihood_without else without
    ratio_of_totals = better.sum() / outcome.sum()
    if not 1 / _TOTAL_FACTOR < ratio_of_totals < _TOTAL_FACTOR:
        return 0.0
    # Amounts vary more than counts do, which would overstate every gain.
    dispersion = max(1.0, float(np.mean((outcome - better) ** 2) / outcome.mean()))
    constant = _log_likelihood(outcome, np.full(len(outcome), outcome.mean()))
    beats_constant = max(likelihood_with, likelihood_without) > constant + dispersion
    # A model of noisy counts may not beat a constant, but it still gets their total right.
    sampling_error = 1 / np.sqrt(outcome.sum())  # of the logarithm of a Poisson count
    tolerance = np.log(_CLOSE_FACTOR) + 2 * sampling_error
    has_total = are_whole(outcome) and abs(np.log(ratio_of_totals)) < tolerance
    rules_it_out = has_total and likelihood_without > likelihood_with
    if not beats_constant and not rules_it_out:
        return 0.0
    return (likelihood_with - likelihood_without) / dispersion


def _log_likelihood(counts: FloatArray, means: FloatArray) -> float:
    return float(np.sum(counts * np.log(means) - means))
