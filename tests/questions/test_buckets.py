"""How a feature's values are sorted into buckets."""

import numpy as np
import pandas as pd

from xplain_cli.questions.buckets import bucket


def test_a_group_whose_combinations_are_all_rare_is_bucketed_by_its_first_column():
    places = pd.Series([{"latitude": n, "longitude": -n} for n in range(100)])
    names, codes = bucket(places, quantiles=2)
    assert names == ["latitude=0 to 49", "latitude=50 to 99"]
    assert codes.tolist() == [0] * 50 + [1] * 50


def test_a_group_with_few_combinations_has_a_bucket_for_each():
    coats = pd.Series([{"hair": n % 2, "feathers": 1 - n % 2} for n in range(100)])
    assert np.bincount(bucket(coats).codes).tolist() == [50, 50]


def test_a_very_common_number_is_a_bucket_of_its_own():
    gains = pd.Series([0] * 90 + list(range(1, 11)))
    assert bucket(gains).names == ["0", "1 to 10"]
