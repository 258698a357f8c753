"""The rules by which a table's levels stand in for labels that a booster stored in part."""

from collections import Counter
from types import SimpleNamespace

import pytest

from xplain_cli.core.errors import XplainError
from xplain_cli.models.adapters.lightgbm_categories import place_levels
from xplain_cli.models.adapters.xgboost_categories import Labels, are_codes, restore_labels


def test_numbers_with_gaps_that_the_splits_name_are_codes_themselves():
    assert are_codes([1, 5, 9], Counter([5, 9]))
    assert not are_codes([1, 5, 9], Counter([1, 2]))


def test_a_label_that_was_cut_short_needs_just_one_level_that_fits():
    labels = Labels(("Köln", "Ul\ue000"), remains=(b"Ul",))
    assert restore_labels(labels, ["Hof", "Köln", "Ulm"], "city") == ("Köln", "Ulm")
    with pytest.raises(XplainError, match="in doubt"):
        restore_labels(labels, ["Köln", "Ula", "Ulm"], "city")


def test_levels_that_fit_two_columns_equally_are_refused():
    table = SimpleNamespace(name="data.csv", cells=lambda index: {"low": None, "high": None})
    with pytest.raises(XplainError, match="does not settle it"):
        place_levels([["low", "high"]], [0, 1], [], [(0, 1), (0, 1)], table)
