"""A run whose numbers are probably not the ones meant stops, and an ordinary one does not."""

from pathlib import Path

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pyarrow.parquet
import pytest
import xgboost
from numpy.testing import assert_allclose
from projects import AMOUNTS, LOANS, RISK, advice_is_right, command, dumped, forest, is_right
from samples import TITANIC, Formula, encoded
from scipy import sparse
from sklearn.ensemble import RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR

import xplain_cli

PASSENGERS = pd.read_csv(TITANIC).sample(frac=1, random_state=0)
FRAME, TARGET = PASSENGERS[["age", "fare", "sibsp"]], PASSENGERS.survived
SCALED = (AMOUNTS - AMOUNTS.mean()) / AMOUNTS.std()
MODELS = {
    "forest": lambda: RandomForestRegressor(5, max_depth=6, random_state=0),
    "lightgbm": lambda: lightgbm.LGBMRegressor(n_estimators=10, verbose=-1),
    "scaler": lambda: make_pipeline(SimpleImputer(), StandardScaler(), Ridge()),
}
WITH_ROWS = {**MODELS, "neighbours": KNeighborsRegressor, "svm": SVR}


@pytest.fixture
def batch(xplain, save):
    return lambda model, table, *flags: xplain("batch", *save(model, table), "--json", *flags)


@pytest.mark.parametrize("rows", [200, 5, 1])
@pytest.mark.parametrize("name", WITH_ROWS)
def test_a_model_of_scaled_columns_given_the_raw_file(batch, name, rows):
    found = batch(WITH_ROWS[name]().fit(SCALED, RISK), AMOUNTS[:rows], "--quiet")
    assert found.fails("'loan'", "--prepare", "--accept scale")


@pytest.mark.slow
def test_an_accepted_doubt_is_shown_and_recorded(xplain):
    model = forest().fit(SCALED, RISK)
    files = command(dumped(model), AMOUNTS)[1:3]
    assert xplain("batch", *files, "-o", "out.csv").fails("--accept scale")
    assert not list(Path().glob("*out*"))
    assert xplain("batch", *files, "--accept", "offset").fails("--accept scale")
    assert xplain("batch", *files, "--accept", "scales").fails("choose from", status=2)
    for name in ("scale", "all"):
        found = xplain("batch", *files, "--json", "--quiet", "--strict", "--accept", name)
        assert_allclose(found.predictions, model.predict(AMOUNTS))
        assert found.err.startswith("Warning: The values of")
    xplain("batch", *files, "--accept", "scale", "-o", "out.parquet")
    assert b'"accept":["scale"]' in pyarrow.parquet.read_schema("out.parquet").metadata[b"xplain"]
    xplain("report", *files, "--accept", "scale", "-o", "report.html")
    assert "because you gave --accept scale" in Path("report.html").read_text("utf-8")
    assert "--accept scale" in xplain("inspect", *files, "--json").json["problems"][0]
    assert xplain("inspect", *files, "--strict").fails("--accept scale")


def test_a_doubt_in_python():
    model = forest().fit(SCALED, RISK)
    with pytest.raises(xplain_cli.XplainError, match="accept='scale'"):
        xplain_cli.explain(model, AMOUNTS, row=0)
    with pytest.warns(xplain_cli.XplainWarning, match="The values of"):
        xplain_cli.explain(model, AMOUNTS, row=0, accept="scale")


def test_strict_fails_on_an_answer_that_is_short(xplain, batch):
    model = encoded(KNeighborsRegressor(), LOANS).fit(LOANS, RISK)
    rows = LOANS[:30]
    for table, flags, word in [
        (rows.replace("east", "west"), [], "'west'"),
        (
            rows.astype({"age": object}).replace({"age": {rows.age[0]: "old"}}),
            ["--skip-invalid"],
            "row",
        ),
        (rows, ["--method", "sample", "--error", 1e-9, "--max-evals", 200], "--max-evals"),
    ]:
        assert batch(model, table, *flags).records
        assert batch(model, table, *flags, "--strict").fails(word, "--strict")


@pytest.mark.parametrize("name", MODELS)
def test_one_column_in_another_unit(batch, name):
    model = MODELS[name]().fit(FRAME, TARGET)
    assert batch(model, FRAME.assign(age=FRAME.age * 365)).fails("values of 'age' in")


@pytest.mark.parametrize("code", [-200, 9999])
@pytest.mark.parametrize("name", MODELS)
def test_a_code_where_the_model_knew_blanks(xplain, batch, name, code):
    model, rows = MODELS[name]().fit(FRAME, TARGET), FRAME[:200]
    stopped = batch(model, rows.fillna(code))
    assert stopped.fails("'age'", f"--missing {code}")
    assert_allclose(xplain(*stopped.suggestions[0]).predictions, model.predict(rows))
    assert batch(MODELS[name]().fit(FRAME.fillna(code), TARGET), rows.fillna(code)).records


def test_a_code_before_a_model_that_takes_no_blanks(xplain, batch):
    model, is_coded = (
        make_pipeline(StandardScaler(), Ridge()).fit(AMOUNTS, RISK),
        LOANS.index % 4 == 0,
    )
    stopped = batch(model, AMOUNTS.assign(income=AMOUNTS.income.mask(is_coded, -9999)))
    assert stopped.fails("'income'", "blank-code")
    assert_allclose(xplain(*stopped.suggestions[0]).predictions, model.predict(AMOUNTS[~is_coded]))


def test_the_models_own_code_for_blanks(batch):
    rows = FRAME.fillna(-999)
    model = xgboost.XGBRegressor(n_estimators=10, missing=-999).fit(rows, TARGET)
    assert_allclose(batch(model, rows).predictions, model.predict(rows), atol=1e-5)


def test_xgboost_trained_on_a_sparse_matrix(xplain):
    frame = PASSENGERS[["age", "fare", "sibsp", "parch"]].fillna(28).reset_index(drop=True)
    model = xgboost.XGBRegressor(n_estimators=10, max_depth=3)
    model.fit(sparse.csr_matrix(frame.to_numpy()), TARGET)
    stopped = xplain(*command(dumped(model), frame))
    assert stopped.fails("sparse")
    assert advice_is_right(
        xplain, stopped, frame, lambda f: model.predict(sparse.csr_matrix(f.to_numpy()))
    )


@pytest.mark.parametrize("name", WITH_ROWS)
def test_columns_in_another_order(batch, name):
    frame = AMOUNTS.iloc[:, ::-1]
    model = WITH_ROWS[name]().fit(frame.to_numpy(), RISK)
    assert batch(model, frame[sorted(frame)]).fails("column-order")


def test_an_id_is_never_a_feature(batch):
    model, file = Ridge().fit(AMOUNTS.to_numpy(), RISK), AMOUNTS.drop(columns="rate")
    assert batch(model, file.assign(id=range(400)), "--id-column", "id").fails("4 columns")


YEARS = np.random.default_rng(0).uniform(0.05, 1, 400).round(2)
CLAIMS = np.random.default_rng(0).poisson(YEARS * np.exp(RISK / 3))


def xgb():
    model = xgboost.XGBRegressor(n_estimators=5, objective="count:poisson")
    model.fit(AMOUNTS, CLAIMS, base_margin=np.log(YEARS))
    return model, lambda f: model.predict(f.iloc[:, :4], base_margin=np.log(f.iloc[:, 4]))


def lgbm():
    model = lightgbm.LGBMRegressor(
        boosting_type="dart", n_estimators=5, objective="poisson", verbose=-1
    )
    model.fit(AMOUNTS, CLAIMS, init_score=np.log(YEARS))
    return model, lambda f: model.predict(f.iloc[:, :4]) * f.iloc[:, 4]


def cat():
    model = catboost.CatBoostRegressor(
        5, loss_function="Poisson", verbose=0, allow_writing_files=False
    )
    model.fit(catboost.Pool(AMOUNTS, CLAIMS, baseline=np.log(YEARS)))
    return model, lambda f: model.predict(f.iloc[:, :4]) * f.iloc[:, 4]


@pytest.mark.parametrize("train", [xgb, lgbm, cat])
def test_an_exposure_that_is_left_out(xplain, train):
    model, predict = train()
    frame = AMOUNTS.assign(Exposure=YEARS)
    stopped = xplain(*command(dumped(model), frame))
    assert stopped.fails("'Exposure'", "--accept offset")
    assert advice_is_right(xplain, stopped, frame, predict)
    AMOUNTS.to_csv("data.csv", index=False)
    assert "no offset added" in xplain("explain", "model.pkl", "data.csv", "--row", 0).out


@pytest.mark.parametrize("name", WITH_ROWS)
def test_held_out_rows_segments_and_drift_pass(xplain, name):
    model, test = WITH_ROWS[name]().fit(AMOUNTS[:250].to_numpy(), RISK[:250]), AMOUNTS[250:]
    for rows in (
        test,
        test[:5],
        test.nlargest(5, "income"),
        test.nsmallest(20, "loan"),
        test.assign(income=test.income * 1.5, loan=test.loan * 1.5, rate=test.rate + 4),
    ):
        found = xplain(*command(dumped(model), rows))
        assert is_right(found, rows, lambda f: model.predict(f.to_numpy()))


def test_a_segment_that_lacks_every_level_with_a_dummy(xplain):
    table = LOANS.assign(town=LOANS.town.mask(LOANS.index % 100 == 7, "coast"))
    columns = pd.get_dummies(LOANS, drop_first=True).columns
    model = Ridge().fit(pd.get_dummies(LOANS)[columns], RISK)
    for rows in (table, table[table.town < "north"], table[table.town != "south"]):
        expected = model.predict(pd.get_dummies(rows).reindex(columns=columns, fill_value=False))
        assert_allclose(xplain(*command(dumped(model), rows)).predictions, expected)


def test_a_constant_output_stops_and_a_rare_event_does_not():
    frame = pd.DataFrame({"n": np.arange(5000.0)})
    with pytest.raises(xplain_cli.XplainError, match="same output, 1, for all 5,000 rows"):
        xplain_cli.explain(Formula(lambda f: f.n >= 0), frame, row=0)
    rare = xplain_cli.explain(Formula(lambda f: f.n == 4321), frame, row=4321, strict=True)
    assert rare.prediction.tolist() == [1]
