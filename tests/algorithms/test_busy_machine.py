"""No answer, message or refusal depends on how long anything takes. The clocks are pretended."""

import itertools
import time

import numpy as np
import pytest
from samples import numbers
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVR

from xplain_cli import XplainError, explain

TABLE = numbers(300)[0]
OUTCOME = 1 * (TABLE.x0 + TABLE.x1 + np.random.default_rng(0).normal(size=300) > 0)
MODEL = LogisticRegression().fit(TABLE, OUTCOME)
CLOCKS = ("perf_counter", "process_time", "thread_time")


def set_clocks(monkeypatch, seconds_between_readings):
    readings = itertools.count(0.0, seconds_between_readings)
    for clock in CLOCKS:
        monkeypatch.setattr(time, clock, lambda: next(readings))


@pytest.mark.parametrize(
    "command",
    [
        "gap --by side",
        "gap --by side --target y --metric auc",
        "accuracy --target y",
        "batch",
        "batch --method exact --background-size 100",
        "interactions --row 0 --order 3",
        "interactions",
        "effect --feature x0",
        "whatif --row 0 --above 0.99",
        "summary",
    ],
)
def test_a_command_says_the_same_when_every_step_takes_an_hour(xplain, save, monkeypatch, command):
    name, *flags = command.split()
    files = save(MODEL, TABLE.assign(y=OUTCOME, side=["a", "b"] * 150))
    arguments = (name, *files, *flags, "--jobs", 1, "--json")
    quiet = xplain(*arguments)
    set_clocks(monkeypatch, 3600.0)
    busy = xplain(*arguments)
    assert busy.records == quiet.records
    assert notices(busy) == notices(quiet)


def notices(outcome):
    """What was said on standard error, apart from the progress of a long run."""
    return [line for line in outcome.err.splitlines() if line.startswith(("Notice", "Warning"))]


def test_a_refusal_is_the_same_on_an_idle_machine_and_a_busy_one(monkeypatch):
    frame, target = numbers(200, 26)
    model = SVR().fit(frame, target)
    messages = []
    for seconds_between_readings in (0.0, 3600.0):
        set_clocks(monkeypatch, seconds_between_readings)
        with pytest.raises(XplainError, match="on one core") as refusal:
            explain(model, frame, row=0, method="exact", jobs=1)
        messages.append(str(refusal.value))
    assert messages[0] == messages[1]
