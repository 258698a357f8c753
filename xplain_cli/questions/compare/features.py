"""Two models' contributions, lined up by feature."""

from collections.abc import Sequence
from typing import NamedTuple

from xplain_cli.core.records import Records
from xplain_cli.questions.totals import Figures
from xplain_cli.runtime.job import Job


class SideBySide(NamedTuple):
    """Figures for the same features, in the same order."""

    a: Figures
    b: Figures
    difference: Figures  # B - A


def features_of(job: Job) -> list[str]:
    """The features of either model, each once. Model A's come first."""
    names = (name for engine in job.engines for name in engine.game.players.names)
    return list(dict.fromkeys(names))


def side_by_side(pair: Sequence[Records], features: list[str]) -> SideBySide:
    """Line up two models' (records, features) contributions for the same rows.

    A feature that a model does not take contributes nothing to it.
    """
    places = {name: place for place, name in enumerate(features)}

    def lined_up(records: Records) -> Figures:
        return Figures.of(records).placed([places[name] for name in records.features], len(places))

    a, b = map(lined_up, pair)
    return SideBySide(a, b, b - a)
