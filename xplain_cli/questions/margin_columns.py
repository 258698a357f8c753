"""The two columns of ± that the tables of `gap` and `accuracy` share, and the notes on them.

The first is the error of xplain's own estimate, for these very rows. The second is how far the
figure would move with another sample of rows from the same population.
"""

from xplain_cli.core.options import Options
from xplain_cli.render.layout import TableColumn
from xplain_cli.render.ranked import RankedTable, margin_column


def margin_columns(options: Options) -> list[TableColumn]:
    """Columns for lines whose margins are the Monte Carlo error and then the population's."""
    return [margin_column("MC error"), margin_column(_interval_title(options))]


def margin_notes(table: RankedTable, options: Options) -> list[str]:
    """What those columns mean. A table of exact figures has no Monte Carlo error to explain."""
    notes = []
    if any(line.margins and line.margins[0] for line in table.lines):
        notes.append("MC error: the Monte Carlo error, from xplain's own random sampling.")
    notes.append(
        f"{_interval_title(options)}: the margin of error, since the rows are only a sample."
    )
    return notes


def _interval_title(options: Options) -> str:
    return f"{100 * options.confidence:g}% CI"
