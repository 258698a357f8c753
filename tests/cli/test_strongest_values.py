"""Which of a feature's values a summary names as pushing up and down."""

from xplain_cli.questions.buckets import OTHER
from xplain_cli.questions.summary.answer import BucketMean, strongest


def test_a_rare_value_and_the_bucket_of_other_values_are_passed_over():
    common_up = BucketMean("urban", 400, 0.1)
    common_down = BucketMean("rural", 500, -0.1)
    typo = BucketMean("urbna", 2, 0.9)
    others = BucketMean(OTHER, 98, -0.5)
    assert strongest([common_up, common_down, typo, others]) == (common_up, common_down)


def test_the_bucket_of_other_values_is_named_if_every_value_is_rare():
    others = BucketMean(OTHER, 998, -0.5)
    assert strongest([BucketMean("id 7", 2, 0.9), others]) == (None, others)
