"""Passes over a table's rows, and the questions that make them."""

from contextlib import ExitStack

import cloudpickle
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from samples import Formula, numbers
from sklearn.linear_model import LinearRegression

from xplain_cli import Explainer, XplainError, compare, explain
from xplain_cli.core import feedback
from xplain_cli.core.model_file import read_models
from xplain_cli.core.options import Options
from xplain_cli.io import source
from xplain_cli.runtime import inputs, predicting, processes
from xplain_cli.runtime.checkpoint import Checkpoint
from xplain_cli.runtime.executors import Threads
from xplain_cli.runtime.inputs import Inputs
from xplain_cli.runtime.passes import Choice, Work
from xplain_cli.runtime.sampling_rows import choose_rows

FRAME = numbers(100, 4)[0]
PRODUCT = Formula(lambda frame: frame.x0 * frame.x1 + frame.x2)


@pytest.fixture
def prepared():
    """Makes a job for a table, with these options."""

    def prepare(table, **keywords):
        models, keywords = read_models([PRODUCT], keywords)
        return Inputs(models, table, None, Options.from_keywords(**keywords), cleanup).prepare()

    with ExitStack() as cleanup:
        yield prepare


@pytest.fixture
def small_tasks(monkeypatch):
    monkeypatch.setattr(predicting, "_ROWS_FOR_UNKNOWN_CODE", 30)


def row_numbers(rows, _threads):
    return rows.numbers.tolist()


@pytest.mark.parametrize("is_compiled", [False, True])
def test_the_tasks_depend_on_neither_the_cores_nor_the_start(prepared, is_compiled):
    work = Work("Counting", row_numbers, 30, is_compiled)
    quarters = np.arange(100).reshape(4, 25).tolist()
    for jobs in (1, 2, 8):
        job = prepared(FRAME, jobs=jobs)
        assert [answer for _, answer in job.map(work)] == quarters
        resumed = [answer for _, answer in job.map(work, start=60)]
        assert resumed == [list(range(60, 75)), quarters[3]]


def test_progress_counts_the_rows_that_are_kept_and_those_done_before(prepared):
    job = prepared(FRAME.assign(place=range(100)), where="place>=20")
    shown = []
    with feedback.watching(lambda *step: shown.append(step)):
        list(job.map(Work("Counting", row_numbers, 20), start=60))
    assert shown == [("Counting", done, 80) for done in (40, 60, 80)]


def test_chosen_rows_come_with_the_weights_that_they_stand_for(prepared):
    choice = Choice(np.array([3, 50, 99]), np.array([2.0, 5.0, 7.0]), 3, 100)
    work = Work("Weighing", lambda rows, _: list(zip(rows.numbers, rows.weights, strict=True)), 2)
    answers = [pair for _, pairs in prepared(FRAME).map(work, choice) for pair in pairs]
    assert answers == [(3, 2.0), (50, 5.0), (99, 7.0)]


def test_rows_of_no_weight_are_never_chosen(prepared):
    job = prepared(FRAME.assign(w=[0, 1] * 50), weight="w")
    choice = choose_rows(job, 10)
    assert (choice.size, choice.of) == (10, 50) and (choice.numbers % 2 == 1).all()


def test_the_predictions_of_a_chunks_tasks_are_joined_without_the_unwanted(prepared, small_tasks):
    ((rows, [predictions]),) = prepared(FRAME).predictions(lambda rows: rows.numbers >= 40)
    assert len(rows) == 100
    assert_allclose(predictions[:, 0], PRODUCT.predict(FRAME[40:]), rtol=1e-14)


def test_an_error_in_reading_waits_for_the_tasks_before_it():
    def tasks():
        yield from range(2)
        raise XplainError("The third cannot be read", "")

    results = []
    with Threads(4) as workers, pytest.raises(XplainError, match="third"):
        for result in workers.map(None, lambda _, task: task, tasks()):
            results.append(result)
    assert results == [0, 1]


@pytest.mark.parametrize(
    ("seconds_to_copy", "tasks", "starts"), [(0.1, 40, True), (2.0, 40, False), (0.1, 3, False)]
)
def test_workers_start_only_if_they_would_save_time(monkeypatch, seconds_to_copy, tasks, starts):
    """By this clock, each task takes a second."""
    clock, started = iter(range(1000)), []
    monkeypatch.setattr(processes, "time", type("Clock", (), {"perf_counter": clock.__next__}))
    monkeypatch.setattr(processes, "_seconds_to_copy", lambda _: seconds_to_copy)
    monkeypatch.setattr(processes.Processes, "_start", started.append)
    results = processes.Processes(2, tasks).map("context", lambda _, task: task, range(tasks))
    assert list(results) == list(range(tasks)) and bool(started) == starts


def with_outcomes(frame):
    return frame.assign(y=PRODUCT.predict(frame) + frame.x0, group=frame.index % 2)


def test_a_score_and_a_threshold_share_one_prediction_of_each_row():
    table = with_outcomes(numbers(3000, 4)[0])
    sizes = []

    def counted(frame):
        sizes.append(len(frame))
        return PRODUCT.predict(frame)

    def whole_tables_predicted(**keywords):
        sizes.clear()
        compare(Formula(counted), PRODUCT, table, background=table[:20], sample=2, **keywords)
        return sizes.count(len(table))

    assert whole_tables_predicted(target="y", above=0) == whole_tables_predicted() + 1


@pytest.mark.parametrize(
    "ask",
    [
        lambda model, table: Explainer(model, FRAME).accuracy(table, target="y"),
        lambda model, table: Explainer(model, FRAME).gap(table, by="group"),
        lambda model, table: compare(model, PRODUCT, table, background=table[:20], above=0),
    ],
    ids=["accuracy", "gap", "compare"],
)
def test_a_row_that_the_model_refuses_is_named(ask):
    def choosy(frame):
        if (frame.x1 == 0.123).any():
            raise ValueError("not that")
        return PRODUCT.predict(frame)

    table = with_outcomes(numbers(3000, 4)[0])
    table.loc[2777, "x1"] = 0.123
    with pytest.raises(XplainError, match=r"Row 2777 .*0\.123.*x1"):
        ask(Formula(choosy), table)


def test_one_command_does_not_resume_the_work_of_another(xplain, save, monkeypatch):
    files = save(LinearRegression().fit(FRAME, FRAME.x0), FRAME)
    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "_finish", lambda _: 1 / 0)
        assert xplain("reasons", *files, "--above", 0, "-o", "out.csv").status == 1
    for command in (["batch"], ["whatif", "--above", 0]):
        assert xplain(*command, *files, "-o", "out.csv", "--resume").fails("another command")


def test_an_explainer_with_one_background_row_answers_effect_and_whatif():
    explainer = Explainer(PRODUCT, FRAME[:1])
    points = explainer.effect(FRAME, feature="x2").to_frame()
    expected = (FRAME.x0 * FRAME.x1).mean() + points.value.astype(float)
    assert_allclose(points.partial_dependence, expected)
    (way,) = explainer.whatif(FRAME[5:6], set={"x2": 9}).to_dict()["options"]
    assert_allclose(way["prediction"], PRODUCT.predict(FRAME[5:6].assign(x2=9)))


def test_an_explainer_may_have_one_text_as_its_background():
    model = Formula(lambda frame: frame.text.str.count("good"))
    texts = pd.DataFrame({"text": ["a bad day", "a good day"]})
    explanation = Explainer(model, texts[:1], words="text").explain(texts[1:])
    assert_allclose(explanation.contributions.sum(), 1)


def test_an_explainer_prepares_no_other_background_only_for_its_values(monkeypatch):
    explainer = Explainer(PRODUCT, FRAME)
    monkeypatch.setattr(inputs, "prepare", lambda *_, **__: pytest.fail("It was prepared again."))
    explainer.effect(FRAME, feature="x2")
    explainer.whatif(FRAME, row=0, above=2)
    explainer.accuracy(with_outcomes(FRAME), target="y")


@pytest.mark.parametrize(("against", "passes"), [("passing", 0), ("near", 1)])
def test_a_scan_predicts_each_row_once_for_all_its_conditions(
    xplain, save, monkeypatch, against, passes
):
    table = numbers(3000, 4)[0]
    files = save(LinearRegression().fit(table, table.x0 + table.x1), table)
    predict = LinearRegression.predict
    sizes = []

    def counted(model, frame):
        sizes.append(len(frame))
        return predict(model, frame)

    def large_calls(*flags):
        sizes.clear()
        # Few rows are adverse, so a large call is of the whole table or of the passing rows.
        outcome = xplain("reasons", *files, "--above", 3, "--background-size", 20, *flags)
        assert outcome.status == 0
        return sum(size > 2500 for size in sizes)

    monkeypatch.setattr(LinearRegression, "predict", counted)
    assert large_calls("--against", against) == large_calls() + passes


def test_near_says_so_if_no_row_is_on_the_other_side():
    with pytest.raises(XplainError, match=r"No row .* for the background"):
        Explainer(PRODUCT, FRAME).reasons(FRAME, above=-99, against="near")


def test_unread_columns_that_act_in_different_later_chunks_all_become_features(monkeypatch):
    def rare(frame):
        by_first = (frame.x0 == 77) * frame.first_id
        by_second = (frame.x0 == 88) * frame.second_id
        return frame.x0 + frame.x1 + by_first + by_second

    monkeypatch.setattr(source, "CELLS_PER_CHUNK", 600)
    table = numbers(400, 4)[0][["x0", "x1"]].assign(
        first_id=range(400), second_id=range(400), name=range(400)
    )
    table.loc[[150, 350], "x0"] = [77, 88]
    explanation = explain(Formula(rare), table, background=table[:20])
    assert list(explanation.features) == ["x0", "x1", "first_id", "second_id"]


def test_the_work_for_near_and_for_unread_columns_can_be_sent_to_workers(monkeypatch):
    model = Formula(lambda frame: frame.x0 + frame.x1)
    table = FRAME[["x0", "x1"]].assign(name=range(100))
    sent = set()

    def map_on_a_copy(_workers, context, work, tasks):
        sent.add(context[0].func.__name__)
        copy = cloudpickle.loads(cloudpickle.dumps(context))
        return (work(copy, task) for task in tasks)

    def reasons(jobs):
        explainer = Explainer(model, table, jobs=jobs)
        return explainer.reasons(table, above=1, against="near").to_frame()

    monkeypatch.setattr(processes.Processes, "map", map_on_a_copy)
    pd.testing.assert_frame_equal(reasons(jobs=2), reasons(jobs=1))
    assert {"_predict", "_acting_columns"} <= sent
