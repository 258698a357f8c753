"""Two models' contributions, lined up by feature."""

from xplain_cli.core.records import Records
from xplain_cli.questions.totals import Figures
from xplain_cli.runtime.job import Job


def features_of(job: Job) -> list[str]:
    return list(dict.fromkeys(name for each in job.engines for name in each.game.players.names))


def side_by_side(pair: list[Records], features: list[str]) -> list[Figures]:
    """A, B and B - A. A feature that a model does not take contributes nothing to it."""
    place = {name: index for index, name in enumerate(features)}
    a, b = (Figures.of(e).placed([place[name] for name in e.features], len(place)) for e in pair)
    return [a, b, b - a]
