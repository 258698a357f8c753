"""What a mean, an offset and steps on the output pass on from the model that they wrap."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import xgboost
from answers import check
from sklearn.ensemble import BaggingRegressor, VotingRegressor
from sklearn.linear_model import LinearRegression, PoissonRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from xplain_cli.models.adapters.base import Adapter
from xplain_cli.models.adapters.delegating import Delegating

RANDOM = np.random.default_rng(0)
FEATURES = pd.DataFrame(RANDOM.normal(size=(300, 2)), columns=["age", "power"])
YEARS = RANDOM.uniform(0.2, 3, 300)
CLAIMS = RANDOM.poisson(YEARS * np.exp(0.5 + FEATURES["age"] / 2))
TABLE = FEATURES.assign(years=YEARS, log_years=np.log(YEARS))
FOLDS = (slice(0, 200), slice(100, 300))
SMALL = {"n_estimators": 8, "max_depth": 2, "n_jobs": 1}

# What `Delegating` leaves to `Adapter`, by the reason.
TAKES_ROWS = {"scores", "own_labels", "gives_labels", "as_numbers", "raw_with_offset"}
OF_INPUTS = {"names", "width", "columns", "ignored_columns", "complete_columns", "absent_value"}
OF_FORM = {"decompose", "decompose_before_offset", "link_after_offset"}
OF_INNER_ESTIMATOR = {
    *("blank_history", "cuts_midway", "as_logged_by_mlflow"),
    *("has_spare_rounds", "copy_using", "check_rounds"),
}
NAMES_THE_WRAPPER = {"description", "unfitted", "takes_no_offset"}


def test_each_method_of_an_adapter_is_either_passed_on_or_known_not_to_be():
    public = {name for name in vars(Adapter) if not name.startswith("_")}
    passed_on = set(vars(Delegating)) - Delegating.__abstractmethods__
    left = TAKES_ROWS | OF_INPUTS | OF_FORM | OF_INNER_ESTIMATOR | NAMES_THE_WRAPPER
    assert public - passed_on == left


def lightgbm_fold(rows, objective="poisson"):
    model = lightgbm.LGBMRegressor(objective=objective, verbose=-1, **SMALL)
    model.fit(FEATURES[rows], CLAIMS[rows], init_score=np.log(YEARS[rows]))
    link = np.exp if objective == "poisson" else np.asarray
    return model, lambda table: link(
        model.predict(table[list(FEATURES)], raw_score=True) + table["log_years"]
    )


def xgboost_fold(rows, objective="count:poisson"):
    model = xgboost.XGBRegressor(objective=objective, base_score=0.7, **SMALL)
    model.fit(FEATURES[rows], CLAIMS[rows], base_margin=np.log(YEARS[rows]))
    return model, lambda table: model.predict(table[list(FEATURES)], base_margin=table["log_years"])


def pipeline_fold(rows):
    model = make_pipeline(StandardScaler(), PoissonRegressor()).fit(FEATURES[rows], CLAIMS[rows])
    return model, lambda table: model.predict(table[list(FEATURES)]) * np.exp(table["log_years"])


@pytest.mark.parametrize(
    "fold",
    [
        lightgbm_fold,
        xgboost_fold,
        pipeline_fold,
        lambda rows: xgboost_fold(rows, "reg:squarederror"),
    ],
    ids=["LightGBM", "XGBoost", "pipeline", "no link"],
)
def test_an_offset_is_added_to_each_model_of_a_mean(xplain, save, fold):
    models, predictors = zip(*map(fold, FOLDS), strict=True)
    table = TABLE.drop(columns="years")[:40]

    def predict(rows):
        return np.mean([predictor(rows) for predictor in predictors], axis=0)

    check(xplain, save(list(models)), table, predict, "--key", "all", "--offset", "log_years")


def test_a_mean_of_models_that_had_an_offset_asks_for_it(xplain, save):
    models, predictors = zip(*map(lightgbm_fold, FOLDS), strict=True)
    files = save(list(models), TABLE.drop(columns="log_years"))
    command = ["explain", *files, "--key", "all", "--row", 3, "--json"]
    assert xplain(*command).fails("was fitted with an offset")
    expected = np.mean([predictor(TABLE)[3] for predictor in predictors])
    assert xplain(*command, "--exposure", "years").json["prediction"] == pytest.approx(expected)


def test_a_mean_of_models_with_different_links_takes_no_offset(xplain, save):
    models = [lightgbm_fold(FOLDS[0])[0], lightgbm_fold(FOLDS[1], "regression")[0]]
    flags = ["--key", "all", "--offset", "log_years", "--row", 3]
    assert xplain("explain", *save(models, TABLE), *flags).fails("The mean", "no single raw score")


def test_a_model_with_an_exposure_and_an_offset_asks_for_the_one_not_given(xplain, save):
    table = FEATURES.assign(years=YEARS, bonus=np.linspace(0, 1, len(YEARS)))
    extra = {"exposure": table["years"], "offset": table["bonus"]}
    model = sm.GLM(CLAIMS, FEATURES, sm.families.Poisson(), **extra).fit()
    command = ["explain", *save(model, table), "--row", 3, "--json", "--exposure", "years"]
    assert xplain(*command).fails("an exposure and an offset", "--offset COL")
    expected = model.predict(FEATURES, **extra)[3]
    assert xplain(*command, "--offset", "bonus").json["prediction"] == pytest.approx(expected)


def test_a_mean_of_boosters_that_stored_no_labels_doubts_a_class(xplain, save):
    grades = np.minimum(CLAIMS, 2)
    settings = {"objective": "multiclass", "num_class": 3, "verbose": -1, "num_threads": 1}
    boosters = [
        lightgbm.train(settings, lightgbm.Dataset(FEATURES[rows], grades[rows]), 3)
        for rows in FOLDS
    ]
    files = save(boosters, FEATURES.assign(grade=grades + 1))
    command = ["explain", *files, "--key", "all", "--row", 3, "--json", "--class", 1]
    assert xplain(*command).fails("stored no labels")
    done = xplain(*command, "--classes", "1,2,3")
    assert "stored no labels" not in done.err
    expected = np.mean([booster.predict(FEATURES)[3, 0] for booster in boosters])
    assert done.json["prediction"] == pytest.approx(expected)


def test_a_booster_that_stored_no_labels_doubts_a_class_with_an_offset_too(xplain, save):
    settings = {"objective": "binary", "verbose": -1, "num_threads": 1}
    booster = lightgbm.train(settings, lightgbm.Dataset(FEATURES, CLAIMS > 1), 3)
    files = save(booster, TABLE.assign(grade=(CLAIMS > 1) + 1))
    flags = ["--offset", "log_years", "--row", 3, "--class", 1]
    assert xplain("explain", *files, *flags).fails("stored no labels")


@pytest.mark.parametrize("flags", [["--key", "all"], ["--key", "0", "--offset", "log_years"]])
def test_a_wrapped_ranker_is_still_scored_by_its_order(xplain, save, flags):
    is_relevant = (CLAIMS > 1).astype(int)
    rankers = [
        lightgbm.LGBMRanker(verbose=-1, **SMALL).fit(
            FEATURES[rows], is_relevant[rows], group=[20] * 10
        )
        for rows in FOLDS
    ]
    files = save(rankers, TABLE.assign(relevant=is_relevant)[:60])
    assert (
        xplain("accuracy", *files, *flags, "--target", "relevant", "--json").json["metric"] == "auc"
    )


def test_a_model_that_was_not_fitted_is_called_so_behind_steps_on_its_output(xplain, save):
    files = save(LinearRegression(), FEATURES)
    assert xplain("explain", *files, "--row", 3, "--finish", "exp").fails("has not been fitted")


@pytest.mark.parametrize(
    "ensemble",
    [
        VotingRegressor([("plain", LinearRegression()), ("counts", PoissonRegressor())]),
        BaggingRegressor(make_pipeline(StandardScaler(), PoissonRegressor()), 3, random_state=0),
    ],
    ids=["voting", "bagging"],
)
def test_an_ensemble_takes_no_offset_after_the_links_of_its_members(xplain, save, ensemble):
    files = save(ensemble.fit(FEATURES, CLAIMS / YEARS), TABLE)
    assert xplain("explain", *files, "--offset", "log_years", "--row", 3).fails("no single raw")


def test_an_ensemble_whose_members_have_no_link_takes_an_offset(xplain, save):
    model = BaggingRegressor(LinearRegression(), 3, random_state=0).fit(FEATURES, CLAIMS - YEARS)
    outcome = xplain("explain", *save(model, TABLE), "--offset", "years", "--row", 3, "--json")
    assert outcome.json["prediction"] == pytest.approx(model.predict(FEATURES)[3] + YEARS[3])
