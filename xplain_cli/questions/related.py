"""The notice that leading features are closely related, for every question that ranks features."""

from collections.abc import Sequence

import numpy as np

from xplain_cli.core.arrays import FloatArray
from xplain_cli.core.feedback import notice
from xplain_cli.core.options import AUTO
from xplain_cli.core.text import names, option, quote
from xplain_cli.games.players import ungrouped
from xplain_cli.games.related import related_groups
from xplain_cli.runtime.job import Job

# Features past this rank carry too little for a split between them to mislead.
_LEADING = 15


def notice_related(
    job: Job, features: Sequence[str], sizes: FloatArray, advice: str | None = None
) -> None:
    """Say which of the leading features are closely related, and how to group them as one.

    `sizes` has the importance of each of `features`, which is 0 or more. `advice` replaces the
    usual advice, for a run that cannot take groups as an option.
    """
    table = ungrouped(job.engine.game.players, job.schemas[0].readers[0], job.compared[0])
    ranked = np.argsort(-sizes, kind="stable")[:_LEADING]
    leading = [features[index] for index in ranked if sizes[index]]
    groups = related_groups(table.loc[:, table.columns.isin(leading)], features)
    if not groups:
        return
    sets = "; ".join(
        names(columns[:-1]) + f" and {quote(columns[-1])}" for columns in groups.values()
    )
    if advice is None:
        advice = f"add {option('group', groups)} or {option('group', AUTO)}"
    notice(
        "These features are closely related, so the model may split one effect between them: "
        f"{sets}. To see each set as one, {advice}."
    )
