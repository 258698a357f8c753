"""Choose the rounds of a booster that stopped early.

Training goes on for some rounds after the best one, and the model may keep them. Each library's
adapter knows whether its booster has such rounds, and how to make it use or skip them.
"""

import copy
from typing import Any

from xplain_cli.core.feedback import notice
from xplain_cli.core.text import option
from xplain_cli.models.adapters import adapter_for
from xplain_cli.models.parts import parts
from xplain_cli.models.structure import members, unroll


def with_rounds(model: Any, rounds: str | None) -> Any:
    """A copy of the model whose boosters use their "best" rounds, or "all" of them."""
    if rounds is None:
        return model
    boosters = [adapter for adapter in map(adapter_for, parts(model)) if adapter.has_spare_rounds()]
    if not boosters:
        notice(f"The model has no rounds after its best, so {option('rounds')} changes nothing.")
        return model
    # `deepcopy` puts these in the boosters' places, wherever the model holds them.
    replacements = {id(booster.estimator): booster.copy_using(rounds) for booster in boosters}
    return copy.deepcopy(model, replacements)


def check_rounds(model: Any) -> None:
    """Raise a doubt if the model has a booster whose rounds must be chosen, and have not been."""
    for predictor in _predictors(model):
        adapter_for(predictor).check_rounds()


def _predictors(model: Any) -> list[Any]:
    """The estimators at the ends of the model's pipelines and ensembles."""
    final = unroll(model)[1]
    return [inner for member in members(final) for inner in _predictors(member)] or [final]
