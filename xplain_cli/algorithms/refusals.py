"""Refuse at once exact values that are past a limit or would take hours."""

from xplain_cli.algorithms import cost
from xplain_cli.algorithms.base import Problem
from xplain_cli.core.errors import XplainError
from xplain_cli.core.feedback import notice
from xplain_cli.core.text import amount, count, duration, option
from xplain_cli.models.trees import UnsupportedModel


def check_exact(problem: Problem, evaluations: float, rows: int, limit: float) -> None:
    """Refuse `rows` rows of so many model rows each, if that is past the limit or takes hours."""
    game, options = problem.samples.game, problem.options
    total, last_resort = evaluations * rows, ""
    if evaluations > limit:
        whose = option("max_evals") if limit == options.max_evals else "the limit"
        why = f"and {whose} is {amount(limit)}"
    elif options.max_evals is not None or total <= cost.ENUMERATED_ROWS:
        return
    elif (seconds := total * cost.measured_seconds(game)) > cost.LONGEST_EXACT_SECONDS:
        why = f"which takes {duration(seconds)} on one core"
        last_resort = f", or set {option('max_evals')} high enough to run it anyway"
    else:
        return
    work = f"{amount(total)} model rows" + f" for {count(rows, 'row')}" * (rows > 1)
    fixes = [f"{option('raw')} (exact and fast)"] * raw_is_exact(problem) + [
        option("method", "sample")
    ]
    fixes.append(option("group") if game.background.is_listed else option("reference", "data"))
    hint = f"use {', '.join(fixes)} or a smaller {option('background_size')}{last_resort}"
    raise XplainError(f"Exact values need {work}, {why}", hint)


def raw_is_exact(problem: Problem) -> bool:
    """Whether the score before the model's link would be exact and fast."""
    form, adapter = problem.form, problem.samples.game.encoder.model.adapter
    return form is not None and form.link is not None and not form.heads and adapter.has_link()


def report_fallback(reason: UnsupportedModel) -> None:
    notice(f"This model needs a general method, which is slower, because {reason}.")
