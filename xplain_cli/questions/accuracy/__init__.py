"""The options of `accuracy`."""

from dataclasses import dataclass

from xplain_cli.questions import PICKING, Parameters


@dataclass(frozen=True)
class AccuracyParameters(Parameters):
    """Which features earn their place, and where is the model weak?"""

    without = (*PICKING, "raw", "all_classes", "against_row", "reference")
    takes_target = True
    examples = (
        "model.pkl test.csv --target churn",
        "model.pkl test.csv --target churn --metric auc --weight spend",
    )
