"""Models that are a link over a sum, as practitioners train them."""

import lightgbm
import numpy as np
import shap
import xgboost
from cases import Case, adult, ames, coded, german, one_hot, telco
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression


def link_cases(folder):
    def fitted(name, model, frame, target):
        return Case(name, model.fit(frame, target), frame)

    def boosted(**size):
        return xgboost.XGBClassifier(n_jobs=1, random_state=0, **size)

    people, income = adult(folder)
    customers, churn = telco(folder)
    houses, log_price = ames(folder)
    people, customers, houses = map(coded, (people, customers, houses))
    yield fitted("XGBoost 100 × depth 6, Adult", boosted(), people, income)
    model = boosted(n_estimators=300, max_depth=4, learning_rate=0.05)
    yield fitted("XGBoost 300 × depth 4, Telco", model, customers, churn)
    model = boosted(n_estimators=200, max_depth=5, learning_rate=0.1)
    yield fitted("XGBoost 200 × depth 5, Ames", model, houses, log_price > log_price.quantile(0.7))
    model = lightgbm.LGBMClassifier(n_jobs=1, verbose=-1)
    contract = customers.drop(columns="Contract"), customers.Contract.astype(int)
    yield fitted("LightGBM, 3 classes, Telco", model, *contract)
    model = CalibratedClassifierCV(boosted(max_depth=4), method="isotonic", cv=3)
    yield fitted("Calibrated XGBoost, 3 folds, Adult", model, people, income)
    model = HistGradientBoostingRegressor(random_state=0)
    model = TransformedTargetRegressor(model, func=np.log, inverse_func=np.exp)
    yield fitted("Boosting on a log target, Ames", model, houses, np.exp(log_price))
    frame, target = german(folder)
    yield fitted(
        "Logistic pipeline, German credit", one_hot(frame, LogisticRegression()), frame, target
    )


def same_terms(case):
    """For every tool: 1,000 background rows, and an error of 0.5% of their range."""
    background = case.frame.sample(1000, random_state=0)
    return background, {
        "error": 0.005 * float(np.ptp(case.predict(background))),
        "class_": case.class_,
    }


def with_shap(case, rows, background):
    """shap's probability mode, or None for a model that it does not take."""
    if not isinstance(case.model, xgboost.XGBClassifier):
        return None
    masker = shap.maskers.Independent(background, max_samples=len(background))
    settings = {"model_output": "probability", "feature_perturbation": "interventional"}
    return shap.TreeExplainer(case.model, masker, **settings).shap_values(rows)
