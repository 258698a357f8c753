"""The models and tables that the benchmarks share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
import xgboost
from sklearn import datasets
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC


@dataclass
class Case:
    name: str
    model: Any
    frame: pd.DataFrame
    raw: bool = False

    def predict(self, frame):
        """The one output that every tool explains."""
        if self.raw:
            scores = self.model.decision_function(frame)
        elif hasattr(self.model, "predict_proba"):
            scores = self.model.predict_proba(frame)
        else:
            scores = self.model.predict(frame)
        return scores if scores.ndim == 1 else scores[:, 1]

    @property
    def class_(self):
        return self.model.classes_[1] if hasattr(self.model, "classes_") else None

    def split(self, rows, background):
        order = np.random.default_rng(0).permutation(len(self.frame))
        return self.frame.iloc[order[:rows]], self.frame.iloc[order[-background:]]


def adult(folder: Path):
    frame = pd.read_csv(folder / "adult.csv")
    return frame, (frame.pop("income") == ">50K").astype(int)


def telco(folder: Path):
    frame = pd.read_csv(folder / "telco_churn.csv", na_values=" ").drop(columns="customerID")
    return frame, (frame.pop("Churn") == "Yes").astype(int)


def german(folder: Path):
    frame = pd.read_csv(folder / "german_credit.csv")
    return frame, (frame.pop("credit_risk") == "bad").astype(int)


def california(folder: Path):
    frame = pd.read_csv(folder / "california_housing.csv").dropna()
    target = frame.pop("median_house_value")
    return frame.drop(columns="ocean_proximity"), target


def ames(folder: Path):
    frame = pd.read_csv(folder / "ames_housing.csv").drop(columns=["Order", "PID"])
    frame.columns = frame.columns.str.replace(r"\W", "_", regex=True)
    return frame, np.log(frame.pop("SalePrice"))


def text_columns(frame):
    return [name for name in frame if not pd.api.types.is_numeric_dtype(frame[name])]


def coded(frame):
    """Text as integer codes and no blanks: the form that every peer takes."""
    codes = {name: frame[name].astype("category").cat.codes for name in text_columns(frame)}
    return frame.assign(**codes).astype(float).fillna(-1)


def one_hot(frame, estimator):
    encoder = OneHotEncoder(handle_unknown="ignore")
    columns = make_column_transformer((encoder, text_columns(frame)), remainder=StandardScaler())
    return make_pipeline(columns, estimator)


def boosted_trees():
    return xgboost.XGBClassifier(n_estimators=100, max_depth=6, random_state=0)


def adult_network(folder: Path):
    frame, target = adult(folder)
    model = one_hot(frame, MLPClassifier((64,), max_iter=20, random_state=0))
    return Case("MLP pipeline, Adult", model.fit(frame, target), frame)


def sampling_cases(folder: Path):
    def fitted(name, model, table, raw=False):
        return Case(name, model.fit(*table), table[0], raw)

    def pipeline(name, estimator, table):
        return fitted(name, one_hot(table[0], estimator), table)

    def bundled(load):
        return load(return_X_y=True, as_frame=True)

    wine, cancer = bundled(datasets.load_wine), bundled(datasets.load_breast_cancer)
    network = make_pipeline(StandardScaler(), MLPClassifier(max_iter=500, random_state=0))
    yield fitted("MLP, wine", network, wine)
    yield fitted("SVC, wine", make_pipeline(StandardScaler(), SVC()), wine, raw=True)
    yield pipeline("XGBoost pipeline, Adult", boosted_trees(), adult(folder))
    yield adult_network(folder)
    boosting = HistGradientBoostingClassifier(random_state=0)
    yield pipeline("Boosting pipeline, Telco", boosting, telco(folder))
    yield pipeline("Logistic pipeline, German credit", LogisticRegression(), german(folder))
    yield fitted("Forest, breast cancer", RandomForestClassifier(random_state=0), cancer)
    boosting = GradientBoostingClassifier(random_state=0)
    yield fitted("Boosting (raw), breast cancer", boosting, cancer, raw=True)
    yield fitted(
        "Forest, digits", RandomForestClassifier(random_state=0), bundled(datasets.load_digits)
    )
    frame, target = ames(folder)
    yield fitted("LightGBM, Ames", lightgbm.LGBMRegressor(verbose=-1), (coded(frame), target))
    numbers, target = datasets.make_classification(3000, 150, n_informative=30, random_state=0)
    frame = pd.DataFrame(numbers).add_prefix("x")
    yield fitted(
        "Forest, synthetic", RandomForestClassifier(max_depth=8, random_state=0), (frame, target)
    )
