"""Choose among a column's candidate readings by how the model responds to them.

A reading is a way to convert a column's cells: as numbers, as text, as dates, in lower case.

An encoder gives every value that it does not know the same treatment. So some cells of the column
are each put into the same sample of rows, and so are two made-up values. If the model answers the
made-up values alike, it knows just the cells that it answers otherwise. A rival reading wins if
the model knows more cells under it, and answers no known cell differently. Nothing here depends
on the encoder's library.
"""

import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import NamedTuple

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import FloatArray, IndexArray, Mask
from xplain_cli.core.feedback import doubt, notice
from xplain_cli.core.records import plain
from xplain_cli.core.text import loose, names, quote
from xplain_cli.models.column import Column, Kind
from xplain_cli.schema.candidates import LEADING_ZERO, Candidates, Profile
from xplain_cli.schema.probing import Columns, Probe, ProbeRows, changed, tolerance

SETTLE_IT = "To settle it, give the data as Parquet or a DataFrame, typed as it was for training."
_CELLS = 12  # An experiment tries at most so many doubtful cells, and as many ordinary ones.
_FEW_LEVELS = 30  # A column of numbers with no more distinct cells may be a category.
_COMMON = 5  # A spelling that stands so often in the sample may be a level of its own.
_NUMBERS = (Kind.NUMBER, Kind.INTEGER, Kind.BOOLEAN)
# Both numbers are small as nanoseconds, so a model that takes them for dates answers them alike.
_MADE_UP = {
    Kind.DATE: ["1973-02-07", "2061-11-25"],
    Kind.BOOLEAN: [],
    **dict.fromkeys((Kind.NUMBER, Kind.INTEGER), ("987653", "9876541")),
}
_MADE_UP_WORDS = ["qzxj", "Zvwkyy 7 jxqh"]  # for every other kind of column


class _Screening(NamedTuple):
    """What one call to the model shows of many text columns. Both sets hold their indexes."""

    recognised: set[int]  # The model tells their values from a made-up word.
    plain_blanks: set[int]  # It treats their blanks, if kept as words, like a made-up word.


@dataclass(frozen=True)
class _Response:
    """The model's scores when each of some cells is put into every row of the sample."""

    scores: FloatArray  # (cells, sample rows × outputs); NaN for a cell that the model refuses
    unknown: FloatArray | None  # the scores for both made-up values, if they are the same
    open_ended: bool  # the made-up values differ, so any value at all has an effect
    tolerance: FloatArray  # (sample rows × outputs,)

    @property
    def accepted(self) -> Mask:
        return np.asarray(~np.isnan(self.scores[:, 0]))

    @property
    def known(self) -> Mask:
        """The cells that the model accepts, and does not treat as it does the made-up values."""
        if self.unknown is None:
            return self.accepted
        return self.accepted & self.differs(self.unknown)

    @property
    def varies(self) -> bool:
        """Whether the scores depend on the cell."""
        return bool(self.differs(self.scores[0]).any())

    def differs(self, scores: FloatArray) -> Mask:
        """For each cell, whether its scores differ from these. A refusal always differs."""
        return np.asarray(~(np.abs(self.scores - scores) <= self.tolerance).all(axis=1))


def choose_readings(
    probe: Probe, sample: ProbeRows, choices: Sequence[Candidates], profiles: dict[int, Profile]
) -> Columns:
    """The sample's columns, with each doubtful one read as the model knows it best.

    `choices` has each column's candidate readings, and `profiles` what its cells look like.
    """
    before = sample.columns
    undecided = [
        index for index in profiles if len(choices[index]) > 1 and before[index].kind != Kind.LEVELS
    ]
    odd = {index: _odd_cells(before[index], profiles[index]) for index in undecided}
    ignored = _ignored(probe, sample, undecided)
    texts = [index for index in undecided if before[index].kind == Kind.TEXT]
    screening = _screen_texts(probe, sample, texts, ignored, profiles)
    ignored = [index for index in ignored if index not in screening.recognised]
    rivals = _rivals(probe, sample, {index: choices[index] for index in undecided}, ignored, odd)

    for index in undecided:
        column = before[index]
        profile = profiles[index]
        if rivals[index]:
            column = _best(probe, sample, index, rivals[index], odd[index], profile)
        blanks_may_be_words = index not in screening.plain_blanks or column != before[index]
        if "text" in choices[index] and blanks_may_be_words:
            column = _keep_words(probe, sample, index, column, choices[index]["text"], profile)
        if column != before[index]:
            sample = sample.read_as(probe, {index: column}) or sample

    still_ignored = [index for index in ignored if sample.columns[index] == before[index]]
    _notice_ignored_texts(probe, sample, still_ignored)
    return sample.columns


def _rivals(
    probe: Probe,
    sample: ProbeRows,
    choices: dict[int, Candidates],
    ignored: list[int],
    odd: dict[int, list[str]],
) -> dict[int, list[Column]]:
    """For each column in `choices`, the other readings that are worth an experiment.

    All are, if it has `odd` cells. If the model has `ignored` it, those are that change the scores.
    """
    reading_names = dict.fromkeys(name for candidates in choices.values() for name in candidates)
    # Codes as a category can pass for a response: a booster would read them as other numbers.
    reading_names.pop("coded category", None)
    rivals: dict[int, list[Column]] = {index: [] for index in choices}
    for name in reading_names:
        readings = {
            index: candidates[name]
            for index, candidates in choices.items()
            if name in candidates and candidates[name] != sample.columns[index]
        }
        with_odd_cells = [index for index in readings if odd[index]]
        # An experiment takes several calls, so the ignored columns are first tried as a group.
        group = {
            index: column
            for index, column in readings.items()
            if index in ignored and not odd[index]
        }
        for index in (*with_odd_cells, *_with_effect(probe, sample, group)):
            rivals[index].append(readings[index])
    return rivals


def _notice_ignored_texts(probe: Probe, sample: ProbeRows, ignored: list[int]) -> None:
    """Name the text columns that vary to no effect, since their values may be misspelled."""
    labels = []
    for index in ignored:
        column = sample.columns[index]
        if (
            column.kind == Kind.TEXT
            and sample.frame.iloc[:, index].nunique() > 1
            and not column.levels
        ):
            labels.append(sample.reader.label(index))
    if labels and probe.model.named:
        notice(
            f"The model did not respond to {names(labels, 5)} in a sample of rows. If it should, "
            "check that the values are spelled as they were for training."
        )


def _odd_cells(column: Column, profile: Profile) -> list[str]:
    """Cells that the model could have known in another form than this reading gives them."""
    cells = profile.examples
    if column.kind == Kind.TEXT:
        spellings = Counter(map(loose, cells))
        mostly_numbers = profile.numbers > profile.words
        odd = [
            cell
            for cell, number in cells.items()
            if profile.dates
            or (mostly_numbers and number is None)
            or cell != unicodedata.normalize("NFC", cell.strip())
            or spellings[loose(cell)] > 1
        ]
    elif column.kind == Kind.NUMBER and len(cells) <= _FEW_LEVELS and not profile.integers:
        odd = [cell for cell, number in cells.items() if str(number) != cell]
    else:
        odd = list(filter(LEADING_ZERO.fullmatch, cells))
    return odd[:_CELLS]


def _common_cells(sample: ProbeRows, index: int, profile: Profile) -> list[str]:
    """The commonest cells of a column in the sample, as text, less the blanks."""
    cells = sample.raw.cells[sample.reader.positions[index]].dropna().tolist()
    counts = Counter(str(plain(cell)) for cell in cells).most_common()
    return [cell for cell, _ in counts if cell not in profile.blanks][:_CELLS]


def _ignored(probe: Probe, sample: ProbeRows, indexes: list[int]) -> list[int]:
    """The columns whose values can be shuffled among the rows to no effect."""
    if not indexes:
        return []
    rng = np.random.default_rng(0)
    trials = []
    for index in indexes:
        cells = sample.frame.iloc[:, index]
        order = np.arange(len(sample.frame))
        # Blanks stay where they are: a model may know them, and no value.
        filled = np.flatnonzero(cells.notna())
        order[filled] = rng.permutation(filled)
        trials.append((index, cells.iloc[order]))
    scores = _scores_with_replacements(probe, sample, trials)
    if scores is None:
        return []  # It refuses some mixes of values, so it reads them.
    moved = np.abs(scores - sample.scores)
    responds = (moved > tolerance(sample.scores)).any(axis=(1, 2))
    return list(compress(indexes, ~responds))


def _screen_texts(
    probe: Probe,
    sample: ProbeRows,
    texts: list[int],
    ignored: list[int],
    profiles: dict[int, Profile],
) -> _Screening:
    """Try made-up words and blanks in the text columns, with one call for them all.

    That spares most an experiment of their own. Only those are tried that have blanks, or that the
    model has `ignored`.
    """
    trials: dict[tuple[int, str], pd.Series] = {}  # by the column, and the word that fills it
    for index in texts:
        blanks = sorted(profiles[index].blanks)
        if blanks:
            # One made-up word may score like a blank by chance: 'qzxj' has the length of 'None'.
            words = [*_MADE_UP_WORDS, *blanks]
        elif index in ignored:
            words = _MADE_UP_WORDS[:1]
        else:
            continue
        cells = sample.frame.iloc[:, index]
        for word in words:
            trials[index, word] = pd.Series([word] * len(cells), dtype=cells.dtype)

    screening = _Screening(set(), set())
    replacements = [(index, cells) for (index, _), cells in trials.items()]
    answers = _scores_with_replacements(probe, sample, replacements)
    if answers is None:
        return screening
    scores = dict(zip(trials, answers, strict=True))
    limit = tolerance(sample.scores)
    for index in {index for index, _ in trials}:
        unknown = scores[index, _MADE_UP_WORDS[0]]
        filled = sample.frame.iloc[:, index].notna()
        if (np.abs(unknown - sample.scores)[filled] > limit).any():
            screening.recognised.add(index)
        for_words = [answer for (column, _), answer in scores.items() if column == index]
        if all((np.abs(unknown - answer) <= limit).all() for answer in for_words):
            screening.plain_blanks.add(index)
    return screening


def _scores_with_replacements(
    probe: Probe, sample: ProbeRows, trials: list[tuple[int, pd.Series]]
) -> FloatArray | None:
    """Score the sample once for each trial: a column's index, and the cells to put in it.

    The scores are (trials, rows, outputs). They are None if there are no trials, or the model
    refuses any row.
    """
    if not trials:
        return None
    frame = sample.frame
    stacked = frame.iloc[np.tile(np.arange(len(frame)), len(trials))].reset_index(drop=True)
    for index in {index for index, _ in trials}:
        original = frame.iloc[:, index]
        blocks = [cells if column == index else original for column, cells in trials]
        stacked[stacked.columns[index]] = pd.concat(blocks, ignore_index=True)
    scores = probe.scores(stacked, sample.columns)
    return None if scores is None else scores.reshape(len(trials), *sample.scores.shape)


def _with_effect(probe: Probe, sample: ProbeRows, readings: dict[int, Column]) -> Iterator[int]:
    """The columns whose new reading changes the sample's scores, found by bisection."""
    if not readings:
        return
    other = sample.read_as(probe, readings)
    if other and (np.abs(other.scores - sample.scores) <= tolerance(sample.scores)).all():
        return
    if len(readings) == 1:
        if other:  # Otherwise the model refuses the reading.
            yield from readings
        return
    items = list(readings.items())
    for half in (items[: len(items) // 2], items[len(items) // 2 :]):
        yield from _with_effect(probe, sample, dict(half))


def _best(
    probe: Probe,
    sample: ProbeRows,
    index: int,
    rivals: list[Column],
    odd: list[str],
    profile: Profile,
) -> Column:
    """The sample's reading of a column, or the last of the `rivals` that improves on it."""
    column = sample.columns[index]
    cells = _common_cells(sample, index, profile)
    if not (profile.dates and profile.words):  # Another table may write its dates another way.
        cells = list(dict.fromkeys(odd + cells))
    if not cells:
        return column
    response = _respond(probe, sample, index, column, cells)
    unclear = None  # a cell such as '007' that the model knows both as text and as a number
    for rival in rivals:
        if rival.respell and column.kind == Kind.TEXT and set(cells) >= set(profile.examples):
            # Every cell is being tried, so those that the model knows can be left as they are.
            as_given = column.levels if column.respell else compress(cells, response.known)
            rival = replace(rival, levels=tuple({*rival.levels, *as_given}))
        rival_response = _respond(probe, sample, index, rival, cells, like=response)
        if _wins(column, response, rival, rival_response):
            column = rival
            response = rival_response
            unclear = None
        elif column.kind in _NUMBERS and rival.kind == Kind.TEXT and not rival.respell:
            known_both_ways = response.known & rival_response.known
            disputed = compress(cells, known_both_ways & response.differs(rival_response.scores))
            unclear = next(filter(LEADING_ZERO.fullmatch, disputed), None)
    if unclear:
        doubt(
            "column-type",
            f"The model takes {quote(unclear)} in column {quote(sample.reader.label(index))} both "
            "as text and as a number, and answers differently. It is read as a number, as pandas "
            f"reads it. {SETTLE_IT}",
        )
    _check_merged_levels(sample, index, column)
    return column


def _check_merged_levels(sample: ProbeRows, index: int, column: Column) -> None:
    """Raise a doubt if the reading merges a common spelling into another that the sample has too.

    That spelling may be a level of its own, which trees happen to score as unknown.
    """
    counts = Counter(sample.raw.cells[sample.reader.positions[index]].dropna().tolist())
    for cell, times in counts.items():
        if not column.respell or not isinstance(cell, str) or cell in column.levels:
            continue
        if times < _COMMON:
            continue
        other = column.respell(cell)
        if other != cell and other in counts:
            doubt(
                "levels",
                f"Column {quote(sample.reader.label(index))} has both {quote(cell)} and "
                f"{quote(other)}. The model answers the first as it does a made-up value, so both "
                f"are read as the second, which is wrong if training kept them apart. {SETTLE_IT}",
            )
            return


def _keep_words(
    probe: Probe, sample: ProbeRows, index: int, column: Column, text: Column, profile: Profile
) -> Column:
    """The column, set to read as words any cells like 'None' that the model knows as words.

    They would otherwise be blanks. To keep them, a column of numbers switches to its `text`
    reading, if its other cells score the same that way.
    """
    words = sorted(profile.blanks.difference(column.levels))
    may_be_category = column.kind in _NUMBERS and len(profile.examples) <= _FEW_LEVELS
    if column.kind == Kind.TEXT:
        text = column
        others = []
    elif may_be_category and any(map(str.strip, words)):
        others = _common_cells(sample, index, profile)
    else:
        return column
    if not words:
        return column

    cells = words + others
    as_blanks = _respond(probe, sample, index, column, cells)
    as_words = _respond(probe, sample, index, replace(text, levels=tuple(words)), cells, as_blanks)
    differs = as_blanks.differs(as_words.scores)
    if differs[len(words) :].any():
        return column
    # Unless the model shows how it treats unknown values, taking an empty cell proves nothing.
    is_telling = [bool(cell.strip()) or as_words.unknown is not None for cell in cells]
    known = list(compress(words, as_words.known & differs & (is_telling | ~as_blanks.accepted)))
    if not known:
        return column
    if not as_words.open_ended or not as_blanks.accepted[0]:
        return replace(text, levels=(*text.levels, *known))
    notice(
        f"In column {quote(sample.reader.label(index))}, {names(known)} could be a word or a "
        f"blank to this model. It is read as a blank, as pandas reads it. {SETTLE_IT}"
    )
    return column


def _wins(column: Column, response: _Response, rival: Column, rival_response: _Response) -> bool:
    """Whether the `rival` reading is better than `column`, given the model's response to each.

    It is if the model knows more cells under it, and scores no known cell differently.
    """
    differs = response.differs(rival_response.scores)
    if (differs & response.known & ~rival_response.known).any():
        return False
    if column.kind == Kind.TEXT and rival.kind == Kind.DATE:
        # A model that parses dates itself may swap day and month, or go by a batch's first row.
        loses_detail = response.varies and not rival_response.varies
        return bool(rival_response.known.any() and not response.open_ended and not loses_detail)
    gains = differs & rival_response.known & ~response.known
    if column.kind in _NUMBERS and rival.kind == Kind.TEXT and rival_response.unknown is None:
        gains &= ~response.accepted  # Arithmetic on text can give a number too: '7' * 2 is '77'.
    return bool(gains.any() and not (differs & response.known).any())


def _respond(
    probe: Probe,
    sample: ProbeRows,
    index: int,
    column: Column,
    cells: list[str],
    like: _Response | None = None,
) -> _Response:
    """The model's response to each cell, read as `column` and put into every row of the sample.

    `like` is its response to the same cells under another reading. If it refuses cells now that it
    took then, no more are tried.
    """
    columns = changed(sample.columns, {index: column})
    size = len(sample.frame)
    made_up = list(_MADE_UP.get(column.kind, _MADE_UP_WORDS))
    converted = [sample.reader.convert_texts(index, column, cells)]
    if made_up:
        iso_reader = replace(sample.reader, date_formats={})
        converted.append(iso_reader.convert_texts(index, column, made_up))
    values = pd.concat(converted, ignore_index=True)
    scores = np.full((len(values), sample.scores.size), np.nan)

    def ask(places: IndexArray) -> bool:
        """Fill in the scores of these values with one call, and say whether the model took them."""
        trial = sample.frame.iloc[np.tile(np.arange(size), len(places))].reset_index(drop=True)
        trial[trial.columns[index]] = values.iloc[places.repeat(size)].reset_index(drop=True)
        answer = probe.scores(trial, columns)
        if answer is None:
            return False
        scores[places] = answer.reshape(len(places), -1)
        return True

    def bisect(places: IndexArray) -> None:
        if not ask(places) and len(places) > 1:
            for half in np.array_split(places, 2):
                bisect(half)

    if not ask(np.arange(len(values))):
        places = np.arange(len(cells))
        taken_before = places[:0] if like is None else places[like.accepted]
        if not len(taken_before) or ask(taken_before):
            rest = np.setdiff1d(places, taken_before)
            if len(rest):
                bisect(rest)

    limit = np.tile(tolerance(sample.scores), size)
    # No truth value can be made up, but to treat both alike is to know neither.
    first, last = scores[len(cells) :] if made_up else scores[[0, -1]]
    gap = np.abs(first - last)
    return _Response(
        scores=scores[: len(cells)],
        unknown=first if (gap <= limit).all() else None,
        open_ended=bool((gap > limit).any()),
        tolerance=limit,
    )


def check_category_codes(probe: Probe, sample: ProbeRows) -> None:
    """Raise a doubt if the model reads the codes of a category whose levels came from the table.

    It does if its scores change when the levels are listed in another order.
    """
    for index, column in enumerate(sample.columns):
        if isinstance(column.dtype, pd.CategoricalDtype):
            shifted = pd.CategoricalDtype(np.roll(np.array(column.levels, object), 1).tolist())
            if list(_with_effect(probe, sample, {index: replace(column, dtype=shifted)})):
                doubt(
                    "levels",
                    f"The model reads the category codes of {quote(sample.reader.label(index))}, "
                    "and stored no levels. The sorted values are taken as the levels, which is "
                    f"right only if training had just those, in that order. {SETTLE_IT}",
                )
