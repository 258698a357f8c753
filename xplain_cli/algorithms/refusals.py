"""Refuse at once exact values that are past a limit or would take hours."""

from xplain_cli.algorithms import cost
from xplain_cli.algorithms.base import Problem
from xplain_cli.core.errors import XplainError
from xplain_cli.core.text import amount, count, duration, option


def check_exact(problem: Problem, evaluations: float, rows: int, limit: float) -> None:
    """Refuse `rows` rows of so many model rows each, if that is past the limit or takes hours.

    The time is the cost model's, so a run is refused on every machine or on none.
    """
    game = problem.samples.game
    options = problem.options
    total = evaluations * rows
    seconds = cost.seconds_to_predict(game, total)
    if evaluations > limit:
        limit_name = option("max_evals") if limit == options.max_evals else "the limit"
        why = f"and {limit_name} is {amount(limit)}"
        last_resort = ""
    elif options.max_evals is None and seconds > cost.LONGEST_EXACT_SECONDS:
        why = f"which takes {duration(seconds)} on one core"
        last_resort = f", or set {option('max_evals')} high enough to run it anyway"
    else:
        return

    work = f"{amount(total)} model rows"
    if rows > 1:
        work += f" for {count(rows, 'row')}"
    fixes = [f"{option('raw')} (exact and fast)"] if raw_is_exact(problem) else []
    fixes.append(option("method", "sample"))
    fixes.append(option("group") if game.masker.space is None else option("reference", "data"))
    hint = f"use {', '.join(fixes)} or a smaller {option('background_size')}{last_resort}"
    raise XplainError(f"Exact values need {work}, {why}", hint)


def raw_is_exact(problem: Problem) -> bool:
    """Whether the score before the model's link would be exact and fast."""
    form = problem.form
    adapter = problem.samples.game.encoder.model.adapter
    return form is not None and form.link is not None and not form.heads and adapter.has_link()
