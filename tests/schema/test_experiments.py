"""Models that store nothing readable get the values they were trained on, or a refusal."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from samples import Formula
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

import xplain_cli

RNG = np.random.default_rng(0)
PLACE = RNG.integers(3, size=90)
X = RNG.normal(size=90).round(2)
TARGET = 10.0 * PLACE**2 + X
DAYS = pd.Series(pd.Timestamp("2004-03-10") + pd.to_timedelta(np.arange(90) * 11, "D"))


def coded(*levels):
    return pd.DataFrame({"code": [levels[place] for place in PLACE], "x": X})


@pytest.fixture
def batch(xplain, save):
    def call(model, table, *flags):
        return xplain("batch", *save(model, table), "--json", "--background-size", 3, *flags)

    return call


class MeanEncoder(TransformerMixin, BaseEstimator):
    def fit(self, frame, target):
        self.means_ = pd.Series(target).groupby(frame.code.to_numpy()).mean().to_dict()
        return self

    def transform(self, frame):
        return frame.assign(code=[self.means_.get(code, -1.0) for code in frame.code])


def foreign(name):
    if name == "hand-written":
        return make_pipeline(MeanEncoder(), RandomForestRegressor(3, random_state=0))
    if name == "explainable boosting":
        glassbox = pytest.importorskip("interpret.glassbox")
        settings = {"interactions": 0, "outer_bags": 1, "max_rounds": 60, "n_jobs": 1}
        types = ["nominal", "continuous"]
        return glassbox.ExplainableBoostingRegressor(feature_types=types, **settings)
    encoders = pytest.importorskip("category_encoders")
    return make_pipeline(getattr(encoders, name)(cols=["code"]), Ridge())


@pytest.mark.parametrize(
    "levels",
    [
        ("01", "02", "03"),
        ("07", "10", "11"),
        ("None", "Mild", "Bad"),
        ("1", "2", "None"),
        (1, 2, 3),
    ],
    ids=str,
)
@pytest.mark.parametrize(
    "name", ["TargetEncoder", "OrdinalEncoder", "explainable boosting", "hand-written"]
)
def test_an_encoder_of_any_library_gets_its_own_levels(batch, name, levels):
    frame = coded(*levels)
    model = foreign(name).fit(frame, TARGET)
    assert_allclose(batch(model, frame, "--strict").predictions, model.predict(frame))


@pytest.mark.parametrize(
    ("trained", "saved"),
    [
        (("01", "02", "10"), (1, 2, 10)),
        (("True", "False", "False"), None),
        (("1.10", "1.1", "2"), None),
        (("a", "b", "c"), ("A", "B", "C")),
        (("a", "b", "c"), (" a", " b", " c")),
        ((" a", " b", " c"), None),
        (("01", "02", "10"), (" 01", " 02", " 10")),
        (("Zürich", "b", "c"), ("Zu\u0308rich", "b", "c")),
        (("NA", np.nan, "EU"), None),
        ((np.nan, "b", "c"), ("None", "b", "c")),
        (("", "b", "c"), None),
    ],
    ids=str,
)
def test_other_spellings_of_levels(batch, trained, saved):
    model = foreign("TargetEncoder").fit(coded(*trained), TARGET)
    found = batch(model, coded(*(saved or trained)), "--strict")
    assert_allclose(found.predictions, model.predict(coded(*trained)))


def test_one_cell_in_another_case_or_that_is_no_number(batch):
    frame = coded("DC", "McLean", "Oslo")
    model = foreign("hand-written").fit(frame, TARGET)
    table = frame.astype(object)
    table.loc[PLACE.argmax(), "code"] = "OSLO"
    found = batch(model, table)
    assert_allclose(found.predictions, model.predict(frame))
    assert "'OSLO' as 'Oslo'" in found.err
    table.loc[7, "x"] = "?"
    assert batch(model, table).fails("Row 7", "'x'", "--missing '?'")


def test_one_row_and_a_background_that_show_one_level(xplain, save):
    frame = coded("01", "02", "03")
    model = foreign("hand-written").fit(frame, TARGET)
    rows = frame[frame.code == "03"]
    found = xplain("explain", *save(model, rows), "--row", 0, "--json")
    assert_allclose(found.predictions, model.predict(rows[:1]))


def by_length(frame):
    return frame.code.map(str).str.len() + frame.x


def test_a_reading_that_stays_in_doubt_is_named_and_can_be_settled(batch):
    frame, model = coded("007", "01", "2"), Formula(by_length)
    assert batch(model, frame).fails("'code'", "Parquet", "--accept column-type")
    frame.to_parquet("typed.parquet")
    found = batch(model, frame, "--background", "typed.parquet", "--strict")
    assert_allclose(found.predictions, by_length(frame))
    assert "'None' could be a word or a blank" in batch(model, coded("None", "a", "bb")).err


def lengths_of_text(frame):
    text = frame.select_dtypes("str" if pd.__version__ >= "3" else object)
    return frame[["x"]].assign(length=sum(text[name].str.len() for name in text))


def test_text_has_the_type_that_this_pandas_gives_it(batch):
    frame = coded("a", "bb", "cccc")
    model = make_pipeline(FunctionTransformer(lengths_of_text), Ridge()).fit(frame, TARGET)
    assert_allclose(batch(model, frame).predictions, model.predict(frame))


def by_codes(frame):
    return frame.code.cat.codes + frame.x


def test_a_wrapper_that_needs_categories(batch):
    frame = coded("a", "b", "c").astype({"code": "category"})
    booster = lightgbm.LGBMRegressor(n_estimators=3, min_data_per_group=2, verbose=-1)
    model = Formula(booster.fit(frame, TARGET).predict)
    some = frame[frame.code != "a"]
    assert_allclose(batch(model, some, "--strict").predictions, model.predict(some))
    assert batch(Formula(by_codes), some, "--strict").fails("category codes", "'code'")


def month(frame):
    return pd.to_datetime(frame.day, errors="coerce").dt.month.fillna(0) + frame.x


SAVED_DAYS = {
    "day first": DAYS.dt.strftime("%d-%m-%Y"),
    "Excel": (DAYS - pd.Timestamp("1899-12-30")).dt.days,
    "compact": DAYS.dt.strftime("%Y%m%d"),
    "Unix": (DAYS - pd.Timestamp("1970-01-01")).dt.days * 86400,
}


@pytest.mark.slow
@pytest.mark.parametrize("saved", SAVED_DAYS)
@pytest.mark.parametrize("name", ["skrub", "parser", "one-hot"])
def test_dates_are_parsed_once_for_the_whole_column(xplain, batch, name, saved):
    frame = pd.DataFrame({"day": DAYS, "x": X})
    if name == "parser":
        model = Formula(month)
    elif name == "skrub":
        step = pytest.importorskip("skrub").TableVectorizer()
        # skrub gives float32, whose sums round differently by memory layout on some processors.
        model = make_pipeline(step, FunctionTransformer(np.float64), StandardScaler(), Ridge())
        model.fit(frame, month(frame))
    else:
        step = make_column_transformer((OneHotEncoder(), ["day"]), remainder="passthrough")
        model = make_pipeline(step, Ridge()).fit(frame, month(frame))
    found = batch(model, frame.assign(day=SAVED_DAYS[saved])[:12], "--strict")
    assert_allclose(found.predictions, model.predict(frame[:12]))
    alone = xplain("explain", "model.pkl", "data.csv", "--row", 0, "--json")
    assert_allclose(alone.predictions, model.predict(frame[:1]))


def test_numbers_that_only_look_like_dates_or_dates_known_as_text(batch):
    for levels in ((45_000, 46_000, 47_000), ("01/02/2024", "02/01/2024", "03/04/2024")):
        frame = coded(*levels)
        model = foreign("hand-written").fit(frame, TARGET)
        assert_allclose(batch(model, frame).predictions, model.predict(frame))


def batch_codes(frame):
    return frame.assign(code=frame.code.astype("category").cat.codes)


def batch_mean(frame):
    return frame[["x"]].fillna(frame.x.mean()).fillna(0)


def batch_scale(frame):
    return frame[["x"]] / frame.x.std()


def previous_row(frame):
    return frame[["x"]].assign(change=frame.x.diff().fillna(0))


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (batch_codes, "'code'"),
        (batch_mean, "'x'"),
        (batch_scale, "raised"),
    ],
)
def test_a_row_must_score_the_same_in_any_company(xplain, save, step, words):
    frame = coded("a", "b", "c")
    if step is batch_mean:
        frame.loc[17, "x"] = np.nan
    model = make_pipeline(FunctionTransformer(step), Ridge()).fit(frame, TARGET)
    found = xplain("explain", *save(model, frame), "--row", 60)
    assert found.fails("depends on which other rows", words, "in fit")


def test_a_step_that_reads_the_previous_row_is_refused(xplain, save):
    frame = coded("a", "b", "c")
    model = make_pipeline(FunctionTransformer(previous_row), Ridge()).fit(frame, TARGET)
    found = xplain("explain", *save(model, frame), "--row", 60)
    assert found.fails("depends on which other rows", "'x'", "lags")


def test_a_random_model_is_refused():
    frame = coded(1, 2, 3)
    noisy = Formula(lambda f: f.x + np.random.default_rng().normal(size=len(f)) / 100)
    for model in (noisy, DummyClassifier(strategy="stratified").fit(frame, PLACE)):
        with pytest.raises(xplain_cli.XplainError, match="different answer each time"):
            xplain_cli.explain(model, frame, row=0)


def test_ties_between_neighbours_are_not_taken_for_dependence(batch):
    frame = pd.DataFrame(np.random.default_rng(1).integers(3, size=(90, 3)) / 10).add_prefix("x")
    neighbours = KNeighborsRegressor(3, algorithm="brute")
    model = make_pipeline(FunctionTransformer(pd.DataFrame.abs), StandardScaler(), neighbours)
    assert "other rows" not in batch(model.fit(frame, TARGET), frame).err
