"""Tell from keys and file names which model a step belongs to.

That counts only where the table gives no evidence.
"""

import re
from collections.abc import Iterable

from xplain_cli.models.chain.kinds import says, words

_SHORTEST_STEM = 3  # letters in an abbreviation, such as `reg` for `regressor`
_GENERIC_WORDS = {"model", "models", "best", "final"}  # These tell no model from another.
_LISTED = re.compile(r"(^|\.)\d+($|\.)")  # the key of an entry in a list


def ownership(label: str, key: str, keys: Iterable[str]) -> int:
    """1 if a step's key, `label`, points to the model under `key`, -1 if only to another, or 0.

    `keys` are those of all the saved models. A step's key points to a model in the same container
    or, failing that, to one whose key it shares the most words with.
    """
    keys = list(keys)
    if key not in keys or len(keys) == 1:
        return 0
    containers = {model: model.rpartition(".")[0] for model in keys}
    owners = [
        model for model in keys if containers[model] and label.startswith(f"{containers[model]}.")
    ]
    if not 0 < len(owners) < len(keys):
        common = set.intersection(*(set(words(model)) for model in keys))
        shared = {model: _count_shared_words(label, set(words(model)) - common) for model in keys}
        owners = [model for model in keys if 0 < shared[model] == max(shared.values())]
    if not owners:
        return 0
    return 1 if key in owners else -1


def _count_shared_words(label: str, model_words: set[str]) -> int:
    return sum(
        _are_same_word(model_word, step_word)
        for model_word in model_words - _GENERIC_WORDS
        for step_word in words(label)
    )


def _are_same_word(first: str, second: str) -> bool:
    """Whether the words are equal, or one is the other cut short."""
    shorter, longer = sorted((first, second), key=len)
    return shorter == longer or (len(shorter) >= _SHORTEST_STEM and longer.startswith(shorter))


def names_a_fold(key: str) -> bool:
    """Whether a model's key marks it as a fold: it is in a list, or says `fold` or `cv`.

    A number is not enough, since `model_1` and `model_2` may be versions.
    """
    return bool(_LISTED.search(key)) or says(key, "folds?|cv")


def names_the_target(label: str) -> bool:
    return says(label, "y|targets?|outputs?|outcome|response|labels?|class(es)?")
