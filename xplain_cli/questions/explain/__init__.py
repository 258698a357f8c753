from dataclasses import dataclass

from xplain_cli.questions import Parameters


@dataclass(frozen=True)
class ExplainParameters(Parameters):
    """Why this prediction?"""

    takes_words = True
    examples = (
        "model.pkl data.csv --row 5",
        "model.pkl data.csv --id-column customer --id C17",
        "model.pkl new.csv --row 5 --background train.csv --plot why.png",
    )
