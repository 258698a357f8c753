"""Choose among a column's candidate readings by how the model responds to them.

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

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import Array
from xplain_cli.core.feedback import doubt, notice
from xplain_cli.core.records import plain
from xplain_cli.core.text import loose, names, quote
from xplain_cli.models.column import Column, Kind
from xplain_cli.schema.candidates import LEADING_ZERO, Candidates, Profile
from xplain_cli.schema.probing import Columns, Probe, ProbeRows, changed, tolerance

SETTLE_IT = "To settle it, give the data as Parquet or a DataFrame, typed as it was for training."
_CELLS = 12  # of each sort: doubtful and ordinary
_FEW_LEVELS = 30
_COMMON = 5  # times in the sample
_NUMBERS = (Kind.NUMBER, Kind.INTEGER, Kind.BOOLEAN)
# Both numbers are small as nanoseconds, so a model that takes them for dates answers them alike.
_MADE_UP = {
    Kind.DATE: ["1973-02-07", "2061-11-25"],
    Kind.BOOLEAN: [],
    **dict.fromkeys((Kind.NUMBER, Kind.INTEGER), ("987653", "9876541")),
}
_MADE_UP_WORDS = ["qzxj", "Zvwkyy 7 jxqh"]


@dataclass(frozen=True)
class _Response:
    scores: Array  # (cells, sample rows × outputs); NaN for a cell that the model refuses
    unknown: Array | None  # the scores for both made-up values, if they are the same
    open_ended: bool  # the made-up values differ, so any value at all has an effect
    tolerance: Array

    @property
    def accepted(self) -> Array:
        return np.asarray(~np.isnan(self.scores[:, 0]))

    @property
    def known(self) -> Array:
        return self.accepted & (True if self.unknown is None else self.differs(self.unknown))

    @property
    def varies(self) -> bool:
        return bool(self.differs(self.scores[0]).any())

    def differs(self, scores: Array) -> Array:
        """(cells,)."""
        return np.asarray(~(np.abs(self.scores - scores) <= self.tolerance).all(axis=1))


def choose_readings(
    probe: Probe, sample: ProbeRows, choices: Sequence[Candidates], profiles: dict[int, Profile]
) -> Columns:
    """The sample's columns, with each doubtful one read as the model knows it best."""
    before = sample.columns
    undecided = [i for i in profiles if len(choices[i]) > 1 and before[i].kind != Kind.LEVELS]
    odd = {index: _odd_cells(before[index], profiles[index]) for index in undecided}
    ignored = _ignored(probe, sample, undecided)
    texts = [index for index in undecided if before[index].kind == Kind.TEXT]
    recognised, plain_blanks = _screen_texts(probe, sample, texts, ignored, profiles)
    ignored = [index for index in ignored if index not in recognised]
    # Codes as a category can pass for a response: a booster would read them as other numbers.
    kinds = [
        name for name in {n: 0 for i in undecided for n in choices[i]} if name != "coded category"
    ]
    rivals: dict[int, list[Column]] = {index: [] for index in undecided}
    for name in kinds:
        readings = {
            i: choices[i][name] for i in undecided if choices[i].get(name, before[i]) != before[i]
        }
        # An experiment takes several calls, so the ignored columns are first tried as a group.
        group = {i: column for i, column in readings.items() if i in ignored and not odd[i]}
        for index in (*filter(odd.get, readings), *_with_effect(probe, sample, group)):
            rivals[index].append(readings[index])
    for index in undecided:
        column, profile = before[index], profiles[index]
        if rivals[index]:
            column = _best(probe, sample, index, rivals[index], odd[index], profile)
        if "text" in choices[index] and (index not in plain_blanks or column != before[index]):
            column = _keep_words(probe, sample, index, column, choices[index]["text"], profile)
        if column != before[index]:
            sample = sample.read_as(probe, {index: column}) or sample
    unread = [
        sample.reader.label(index)
        for index in ignored
        if sample.columns[index] == before[index] and before[index].kind == Kind.TEXT
        if sample.frame.iloc[:, index].nunique() > 1 and not before[index].levels
    ]
    if unread and probe.model.named:
        notice(
            f"The model did not respond to {names(unread, 5)} in a sample of rows. If it should, "
            "check that the values are spelled as they were for training."
        )
    return sample.columns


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
    cells = sample.raw.cells[sample.reader.positions[index]].dropna().tolist()
    counts = Counter(str(plain(cell)) for cell in cells).most_common()
    return [cell for cell, _ in counts if cell not in profile.blanks][:_CELLS]


def _ignored(probe: Probe, sample: ProbeRows, indexes: list[int]) -> list[int]:
    """The columns whose values can be shuffled among the rows to no effect."""
    if not indexes:
        return []
    rng, trials = np.random.default_rng(0), []
    for index in indexes:
        # Blanks stay where they are: a model may know them, and no value.
        cells, order = sample.frame.iloc[:, index], np.arange(len(sample.frame))
        filled = np.flatnonzero(cells.notna())
        order[filled] = rng.permutation(filled)
        trials.append((index, cells.iloc[order]))
    if (scores := _one_at_a_time(probe, sample, trials)) is None:
        return []  # It refuses some mixes of values, so it reads them.
    moved = np.abs(scores - sample.scores)
    responds = (moved > tolerance(sample.scores)).any(axis=(1, 2))
    return [index for index, each in zip(indexes, responds, strict=True) if not each]


def _screen_texts(
    probe: Probe,
    sample: ProbeRows,
    texts: list[int],
    ignored: list[int],
    profiles: dict[int, Profile],
) -> tuple[set[int], set[int]]:
    """Spare most text columns an experiment of their own, with one call for them all.

    Returns the `ignored` ones whose values the model tells from a made-up word after all, and those
    whose blanks, if kept as words, it treats like a made-up word.
    """
    trials: dict[tuple[int, str], pd.Series] = {}
    for index in texts:
        cells, blanks = sample.frame.iloc[:, index], sorted(profiles[index].blanks)
        # One made-up word may score like a blank by chance, as 'qzxj' has the length of 'None'.
        words = [*_MADE_UP_WORDS, *blanks] if blanks else _MADE_UP_WORDS[: index in ignored]
        for word in words:
            trials[index, word] = pd.Series([word] * len(cells), dtype=cells.dtype)
    found = _one_at_a_time(probe, sample, [(index, cells) for (index, _), cells in trials.items()])
    if found is None:
        return set(), set()
    scores, limit = dict(zip(trials, found, strict=True)), tolerance(sample.scores)
    recognised, plain_blanks = set(), set()
    for index in {index for index, _ in trials}:
        unknown, filled = scores[index, _MADE_UP_WORDS[0]], sample.frame.iloc[:, index].notna()
        if (np.abs(unknown - sample.scores)[filled] > limit).any():
            recognised.add(index)
        alike = (np.abs(unknown - each) <= limit for (at, _), each in scores.items() if at == index)
        if all(each.all() for each in alike):
            plain_blanks.add(index)
    return recognised, plain_blanks


def _one_at_a_time(
    probe: Probe, sample: ProbeRows, trials: list[tuple[int, pd.Series]]
) -> Array | None:
    """(trials, rows, outputs) scores for the sample, each with other cells in one column."""
    if not trials:
        return None
    frame = sample.frame
    stacked = frame.iloc[np.tile(np.arange(len(frame)), len(trials))].reset_index(drop=True)
    for index in {index for index, _ in trials}:
        own = frame.iloc[:, index]
        blocks = [cells if column == index else own for column, cells in trials]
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
        yield from readings if other else ()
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
    column, cells = sample.columns[index], _common_cells(sample, index, profile)
    if not (profile.dates and profile.words):  # Another table may write its dates another way.
        cells = list(dict.fromkeys(odd + cells))
    if not cells:
        return column
    ours, unclear = _respond(probe, sample, index, column, cells), None
    for rival in rivals:
        if rival.respell and column.kind == Kind.TEXT and set(cells) >= set(profile.examples):
            # Every cell is being tried, so those that the model knows can be left as they are.
            as_given = column.levels if column.respell else compress(cells, ours.known)
            rival = replace(rival, levels=tuple({*rival.levels, *as_given}))
        theirs = _respond(probe, sample, index, rival, cells, like=ours)
        if _wins(column, ours, rival, theirs):
            column, ours, unclear = rival, theirs, None
        elif column.kind in _NUMBERS and rival.kind == Kind.TEXT and not rival.respell:
            disputed = compress(cells, ours.known & theirs.known & ours.differs(theirs.scores))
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
    """A common spelling may be a level of its own, which trees happen to score as unknown."""
    counts = Counter(sample.raw.cells[sample.reader.positions[index]].dropna().tolist())
    for cell, times in counts.items():
        if not column.respell or not isinstance(cell, str) or cell in column.levels:
            continue
        if times >= _COMMON and (other := column.respell(cell)) != cell and other in counts:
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
    """Read as text the cells, such as 'None', that look like blanks but that the model knows."""
    words = sorted(profile.blanks.difference(column.levels))
    if column.kind == Kind.TEXT:
        text, others = column, []
    elif (
        column.kind in _NUMBERS
        and any(map(str.strip, words))
        and len(profile.examples) <= _FEW_LEVELS
    ):
        others = _common_cells(sample, index, profile)
    else:
        return column
    if not words:
        return column
    ours = _respond(probe, sample, index, column, words + others)
    theirs = _respond(
        probe, sample, index, replace(text, levels=tuple(words)), words + others, ours
    )
    differs = ours.differs(theirs.scores)
    if differs[len(words) :].any():
        return column
    # Unless the model shows how it treats unknown values, taking an empty cell proves nothing.
    telling = [bool(word.strip()) or theirs.unknown is not None for word in words + others]
    known = list(compress(words, theirs.known & differs & (telling | ~ours.accepted)))
    if known and (not theirs.open_ended or not ours.accepted[0]):
        return replace(text, levels=(*text.levels, *known))
    if known:
        notice(
            f"In column {quote(sample.reader.label(index))}, {names(known)} could be a word or a "
            f"blank to this model. It is read as a blank, as pandas reads it. {SETTLE_IT}"
        )
    return column


def _wins(column: Column, ours: _Response, rival: Column, theirs: _Response) -> bool:
    """Whether the `rival` reading is better than `column`."""
    differs = ours.differs(theirs.scores)
    if (differs & ours.known & ~theirs.known).any():
        return False
    if column.kind == Kind.TEXT and rival.kind == Kind.DATE:
        # A model that parses dates itself may swap day and month, or go by a batch's first row.
        loses_detail = ours.varies and not theirs.varies
        return bool(theirs.known.any() and not ours.open_ended and not loses_detail)
    gains = differs & theirs.known & ~ours.known
    if column.kind in _NUMBERS and rival.kind == Kind.TEXT and theirs.unknown is None:
        gains &= ~ours.accepted  # Arithmetic on text can give a number too: '7' * 2 is '77'.
    return bool(gains.any() and not (differs & ours.known).any())


def _respond(
    probe: Probe,
    sample: ProbeRows,
    index: int,
    column: Column,
    cells: list[str],
    like: _Response | None = None,
) -> _Response:
    """Put each cell, read as `column`, into every row of the sample.

    A rival of the response `like` is dropped at once if it is refused for cells that were taken.
    """
    columns, size = changed(sample.columns, {index: column}), len(sample.frame)
    made_up = list(_MADE_UP.get(column.kind, _MADE_UP_WORDS))
    values = pd.concat(
        [
            sample.reader.convert_texts(index, column, cells),
            replace(sample.reader, date_formats={}).convert_texts(index, column, made_up),
        ][: 1 + bool(made_up)],
        ignore_index=True,
    )
    scores = np.full((len(values), sample.scores.size), np.nan)

    def ask(places: Array) -> bool:
        trial = sample.frame.iloc[np.tile(np.arange(size), len(places))].reset_index(drop=True)
        trial[trial.columns[index]] = values.iloc[places.repeat(size)].reset_index(drop=True)
        if (found := probe.scores(trial, columns)) is not None:
            scores[places] = found.reshape(len(places), -1)
        return found is not None

    def bisect(places: Array) -> None:
        if not ask(places) and len(places) > 1:
            for half in np.array_split(places, 2):
                bisect(half)

    places = np.arange(len(cells))
    if not ask(np.arange(len(values))):
        taken = places[:0] if like is None else places[like.accepted]
        if not len(taken) or ask(taken):
            rest = np.setdiff1d(places, taken)
            if len(rest):
                bisect(rest)
    limit = np.tile(tolerance(sample.scores), size)
    # No truth value can be made up, but to treat both alike is to know neither.
    first, last = scores[len(cells) :] if made_up else scores[[0, -1]]
    gap = np.abs(first - last)
    unknown = first if (gap <= limit).all() else None
    return _Response(scores[: len(cells)], unknown, bool((gap > limit).any()), limit)


def check_category_codes(probe: Probe, sample: ProbeRows) -> None:
    """Stop if the model reads the codes of a category whose levels were taken from the table."""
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
