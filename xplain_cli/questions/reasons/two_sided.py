"""Stop before one sentence is given for both unusually low and unusually high values of a column.

"Amount is too high" cannot be true of both. Only the adverse rows at the two ends are explained.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import FloatArray, IndexArray
from xplain_cli.core.feedback import collecting, doubt
from xplain_cli.core.records import join, plain
from xplain_cli.core.text import name_key, number, option, quote
from xplain_cli.engine import Request
from xplain_cli.io.formats import csv_cell
from xplain_cli.models.column import Kind
from xplain_cli.questions.reasons.answer import Picker
from xplain_cli.questions.reasons.rules import Rules
from xplain_cli.runtime.drawing import Sample
from xplain_cli.runtime.job import Job
from xplain_cli.runtime.sampling_rows import rows_for_check
from xplain_cli.runtime.tasks import explaining

_UNUSUAL = 0.2  # the share of the background at each end
_ROWS_FOR_RANKS = 2000  # They place a fifth of the background to within about 1%.
_ROWS_BESIDE_ONE = 200  # The reasons for one row should not wait for more.
_CODES = (Kind.LEVELS, Kind.CATEGORY, Kind.LABEL)  # Such numbers have no low and high end.
_LOW = -1
_HIGH = 1


@dataclass(frozen=True)
class _Quantity:
    """A feature that is one column of numbers."""

    player: int
    column: int
    background: FloatArray  # its values there, in ascending order

    def ends(self, frame: pd.DataFrame) -> FloatArray:
        """For each row, `_LOW` or `_HIGH` if its value is unusual, and otherwise 0."""
        values = frame.iloc[:, self.column].to_numpy(float, na_value=np.nan)
        below = self.background.searchsorted(values)
        up_to = self.background.searchsorted(values, "right")
        from_middle = (below + up_to) / (2 * len(self.background)) - 0.5
        is_unusual = (np.abs(from_middle) > 0.5 - _UNUSUAL) & ~np.isnan(values)
        return np.where(is_unusual, np.sign(from_middle), 0)


class _Given(NamedTuple):
    """The reasons that some rows would be given."""

    frame: pd.DataFrame
    features: IndexArray  # (rows, reasons)
    sentences: IndexArray  # (rows, features) the place of each feature's sentence in its wording


class _Clash(NamedTuple):
    """A sentence that would be given for both low and high values."""

    evidence: str
    lines: list[str]  # for the wording file, which would settle it


def doubt_two_sided(job: Job, rules: Rules, pick: Picker) -> None:
    """Doubt the wording if one of its sentences would be given at both ends of a column.

    One picked row is compared with the background's adverse rows.
    """
    if not rules.wording or not job.table.valid_rows:
        return
    background = job.sample.typical(_ROWS_FOR_RANKS).frames[0]
    quantities = _worded_quantities(job, pick, background)
    if job.options.picks_row:
        row = job.table.picked(job.options).frames[0]
        quantities = _unusual_reasons(job, pick, row, quantities)
        opposites = _adverse_opposites(rules, row, background, quantities)
        frame = pd.concat([row, opposites[: min(rows_for_check(job), _ROWS_BESIDE_ONE)]])
        given = _reasons_beside_one(job, pick, frame) if len(frame) > 1 else None
    else:
        given = _reasons_at_ends(job, pick, quantities) if quantities else None
    if given is None:
        return

    clashes = [clash for quantity in quantities for clash in _clashes(job, pick, given, quantity)]
    if clashes:
        evidence = " ".join(clash.evidence for clash in clashes)
        lines = " | ".join(line for clash in clashes for line in clash.lines)
        doubt(
            "wording",
            f"{evidence} One sentence may not be true of both ends. In {option('wording')}, make "
            "the header code,wording,columns,when and write lines like these in place of "
            f"{'its' if len(clashes) == 1 else 'their'} own: {lines}.",
        )


def _worded_quantities(job: Job, pick: Picker, background: pd.DataFrame) -> list[_Quantity]:
    """The features of one column of numbers that have a sentence other than their name."""
    players = job.engine.game.players
    quantities = []
    for player, members in enumerate(players.members):
        name = name_key(players.names[player])
        sentences = pick.wordings[player].sentences
        if len(members) > 1 or all(name_key(sentence.text) == name for sentence in sentences):
            continue
        column = members[0]
        cells = background.iloc[:, column]
        holds_codes = job.engine.model.columns[column].kind in _CODES
        if cells.dtype.kind in "fiu" and not holds_codes and cells.nunique() > 2:
            quantities.append(_Quantity(player, column, np.sort(cells.dropna().to_numpy(float))))
    return quantities


def _unusual_reasons(
    job: Job, pick: Picker, row: pd.DataFrame, quantities: list[_Quantity]
) -> list[_Quantity]:
    """The quantities in which the one row is unusual, and which are among its reasons."""
    unusual = [quantity for quantity in quantities if quantity.ends(row)[0]]
    if not unusual:
        return []
    reasons = _reasons_beside_one(job, pick, row).features[0]
    return [quantity for quantity in unusual if quantity.player in reasons]


def _adverse_opposites(
    rules: Rules, row: pd.DataFrame, background: pd.DataFrame, quantities: list[_Quantity]
) -> pd.DataFrame:
    """The background's adverse rows that are at the other end from the row, in any quantity."""
    is_opposite = np.zeros(len(background), bool)
    for quantity in quantities:
        is_opposite |= quantity.ends(background) == -quantity.ends(row)
    opposites = background[is_opposite]
    if not len(opposites):
        return opposites
    return opposites[rules.threshold.holds(rules.scorer(opposites))]


def _reasons_beside_one(job: Job, pick: Picker, frame: pd.DataFrame) -> _Given:
    """The reasons for the picked row, which is the first, and for any rows of the background."""
    # Rows of two tables may share a number, and the engine sorts by it.
    renumbered = frame.reset_index(drop=True)
    request = Request(True, len(frame), job.cores)
    with collecting():  # The main run gives any notices.
        records = job.engine.explain(renumbered, np.full(len(frame), None), request)
    reasons = pick.choose(replace(records, row=frame.index.to_numpy()))
    return _Given(frame, reasons.feature, reasons.sentence)


def _reasons_at_ends(job: Job, pick: Picker, quantities: list[_Quantity]) -> _Given | None:
    """The reasons for a sample of the rows that are unusual in any quantity, if there are two."""
    size = rows_for_check(job)
    sample = Sample(size, job.options.seed, None)
    for rows in job.table.chunks(0, None):
        is_unusual = np.any([quantity.ends(rows.frames[0]) for quantity in quantities], axis=0)
        sample.add(replace(rows.take(is_unusual), weights=None))
    if sample.population < 2:
        return None

    unusual = sample.smallest(size)
    work = explaining(job.engines, Request(True, len(unusual)), itemgetter(0))
    with collecting():  # The main run gives any notices.
        answers = job.map(work, unusual)
        records = join([explained.result for _, explained in answers])
    reasons = pick.choose(records)
    reasons.check_worded()
    return _Given(unusual.frames[0], reasons.feature, reasons.sentence)


def _clashes(job: Job, pick: Picker, given: _Given, quantity: _Quantity) -> Iterator[_Clash]:
    """Each sentence for this quantity that would be given at both of its ends."""
    player = quantity.player
    name = job.engine.game.players.names[player]
    cells = given.frame.iloc[:, quantity.column]
    ends = quantity.ends(given.frame)
    is_reason = (given.features == player).any(axis=1)
    for place, sentence in enumerate(pick.wordings[player].sentences):
        has_sentence = is_reason & (given.sentences[:, player] == place)
        if job.options.picks_row and given.sentences[0, player] != place:
            continue
        low = cells[has_sentence & (ends == _LOW)]
        high = cells[has_sentence & (ends == _HIGH)]
        if not (len(low) and len(high)):
            continue
        evidence = (
            f"{quote(sentence.text)} would be given where {quote(name)} is {number(low.min())} "
            f"and where it is {number(high.max())}."
        )
        median = quantity.background[len(quantity.background) // 2]
        middle = plain(float(np.clip(median, low.max(), high.min())))
        is_low = f"{name}{'<' if middle == high.min() else '<='}{middle}"
        lines = [
            _csv_line(sentence.code, f"{name} is too low", name, is_low),
            _csv_line(sentence.code, f"{name} is too high", name, ""),
        ]
        yield _Clash(evidence, lines)


def _csv_line(*cells: object) -> str:
    return b",".join(map(csv_cell, cells)).decode()
