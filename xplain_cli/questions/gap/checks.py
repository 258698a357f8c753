"""The check that `gap --fail-above` asks for: has any feature shifted by more than the limit?"""

from collections.abc import Sequence

from xplain_cli.core.checks import Check
from xplain_cli.core.feedback import notice
from xplain_cli.core.labels import label_words
from xplain_cli.core.options import Options
from xplain_cli.core.text import number, option, quote
from xplain_cli.questions.gap.answer import Gap


def drift_checks(gap: Gap, options: Options) -> list[Check]:
    """The check of one comparison's most shifted feature, or no check if no limit was set."""
    if gap.limit is None:
        return []
    feature = gap.most_shifted.feature
    shift = gap.most_shifted.shift or 0.0
    margin = _margin_of_largest_shift(gap, options)

    group_a, group_b = gap.groups
    comparison = f"From {group_a.name} to {group_b.name}"
    of_class = "" if gap.class_ is None else f" for {label_words(gap.class_)}"
    limit = f"the limit of {gap.limit:.12g}"
    shown = _shift_words(gap.limit, shift)
    if gap.passed:
        finding = f"the largest shift{of_class} is {shown}, of {quote(feature)}, within {limit}"
    else:
        finding = f"{quote(feature)} has a shift of {shown}{of_class}, past {limit}"

    check = Check(
        name="drift",
        subject=feature,
        value=shift,
        low=max(shift - margin, 0.0),  # A shift is a distance.
        high=shift + margin,
        limit=gap.limit,
        status="passed" if gap.passed else "failed",
        message=f"{comparison}, {finding}.",
    )
    return [check]


def notice_shift_near_limit(gaps: Sequence[Gap], options: Options) -> None:
    """Give a notice if the largest shift of all is within its error of the limit."""
    worst = max(gaps, key=lambda gap: gap.most_shifted.shift or 0.0)
    if worst.limit is None:
        return
    shift = worst.most_shifted.shift or 0.0
    margin = _margin_of_largest_shift(worst, options)
    if abs(shift - worst.limit) < margin:
        limit = f"{option('fail_above')} {number(worst.limit)}"
        notice(f"The largest shift, {shift:.3f} ±{margin:.3f}, is within its error of {limit}.")


def _shift_words(limit: float, shift: float) -> str:
    """The shift to three decimals, or to as many more as tell it from the limit."""
    decimals = next((n for n in range(3, 10) if round(shift, n) != round(limit, n)), 3)
    return f"{shift:.{decimals}f}"


def _margin_of_largest_shift(gap: Gap, options: Options) -> float:
    return options.z * (gap.most_shifted.shift_error or 0.0)
