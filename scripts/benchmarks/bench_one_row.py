"""One call of a prepared Explainer, beside the pipeline's own predict on that row."""

from functools import partial

import numpy as np
from cases import adult, boosted_trees, one_hot, telco
from measuring import print_header, print_row, timed
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression

from xplain_cli import Explainer

CALLS = 100


def main(folder):
    people, (customers, churn) = adult(folder), telco(folder)
    cases = {
        "XGBoost, Adult": (boosted_trees(), *people),
        "Logistic regression, Adult": (LogisticRegression(), *people),
        "Default forest, Telco": (
            RandomForestClassifier(random_state=0),
            customers.fillna(0),
            churn,
        ),
    }
    print_header("Milliseconds a call", "predict", "explain", "Ratio", "Slowest call", "Set-up, s")
    for name, (estimator, frame, target) in cases.items():
        model = one_hot(frame, estimator).fit(frame, target)
        for raw in (False,) if "forest" in name else (True, False):
            Explainer(model, frame, raw=raw)  # Compiling is timed apart.
            seconds, explainer = timed(partial(Explainer, model, frame, raw=raw))
            calls = (model.predict_proba, explainer.explain)
            times = [
                [timed(partial(call, frame[row : row + 1]))[0] for call in calls]
                for row in range(CALLS)
            ]
            own, ours = 1e3 * np.median(times, axis=0)
            label = name + ", `raw`" * raw
            print_row(
                label, own, ours, f"{ours / own:.1f}×", 1e3 * np.max(times, axis=0)[1], seconds
            )
