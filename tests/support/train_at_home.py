"""Train models with whatever library versions run this, and save their own predictions.

Usage: python train_at_home.py TITANIC.csv FOLDER. It imports nothing of xplain's.
"""

import importlib.util
import json
import sys
from pathlib import Path

import joblib
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

table, folder = pd.read_csv(sys.argv[1]), Path(sys.argv[2])
numbers = ["pclass", "age", "sibsp", "fare"]
features = table[["sex", *numbers]]
models = {
    "forest": RandomForestClassifier(20, max_depth=6, random_state=0),
    "boosting": GradientBoostingClassifier(n_estimators=20, random_state=0),
    "logistic": LogisticRegression(),
}
if importlib.util.find_spec("xgboost"):
    from xgboost import XGBClassifier

    models = {"xgboost": XGBClassifier(n_estimators=20)}
if importlib.util.find_spec("lightgbm"):
    from lightgbm import LGBMClassifier

    models = {"lightgbm": LGBMClassifier(n_estimators=20)}

folder.mkdir(parents=True, exist_ok=True)
for name, model in models.items():
    filled = make_pipeline(SimpleImputer(), StandardScaler())
    steps = ColumnTransformer([("words", OneHotEncoder(), ["sex"]), ("numbers", filled, numbers)])
    pipeline = make_pipeline(steps, model).fit(features, table.survived)
    joblib.dump(pipeline, folder / f"{name}.pkl", compress=3 * (name == "boosting"))
    (folder / f"{name}.out").write_text(json.dumps(pipeline.predict_proba(features)[:, 1].tolist()))
