"""Train the sample models on sample_data/, into the folder given (by default, models/)."""

import sys
from pathlib import Path

import joblib
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.naive_bayes import CategoricalNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import LabelEncoder, OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

DATA = Path(__file__).resolve().parent.parent / "sample_data"


def titanic():
    table = pd.read_csv(DATA / "titanic.csv")
    columns = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["sex", "embarked"]),
        (SimpleImputer(strategy="median"), ["pclass", "age", "sibsp", "parch", "fare"]),
    )
    forest = RandomForestClassifier(max_depth=6, random_state=0)
    features = table[["pclass", "sex", "age", "sibsp", "parch", "fare", "embarked"]]
    yield "titanic", make_pipeline(columns, forest).fit(features, table["survived"])


def titanic_project():
    """A model as people often save it: fitted on an array, with its steps in other files."""
    table = pd.read_csv(DATA / "titanic.csv")
    features = table[["pclass", "sex", "age", "sibsp", "parch", "fare"]]
    medians = features[["age", "fare"]].median().to_dict()
    encoders = {"sex": LabelEncoder().fit(features["sex"])}
    features = features.fillna(medians).assign(sex=encoders["sex"].transform(features["sex"]))
    scaler = StandardScaler().fit(features)
    forest = RandomForestClassifier(max_depth=6, random_state=0)
    forest.fit(scaler.transform(features), table["survived"])
    saved = {"medians": medians, "encoders": encoders, "scaler": scaler, "model": forest}
    return [(f"titanic_project/{name}", thing) for name, thing in saved.items()]


def monks():
    features = pd.read_csv(DATA / "monks1.csv")
    target = features.pop("class")
    yield "monks_bayes", CategoricalNB().fit(features, target)
    boosting = GradientBoostingClassifier(max_depth=6, subsample=0.7, random_state=0)
    yield "monks_boosted", boosting.fit(features, target)


def zoo():
    features = pd.read_csv(DATA / "zoo.csv").drop(columns="animal")
    target = features.pop("type")
    yield "zoo_bayes", CategoricalNB().fit(features, target)
    yield "zoo_tree", DecisionTreeClassifier(random_state=0).fit(features, target)


def main(folder):
    (folder / "titanic_project").mkdir(parents=True, exist_ok=True)
    for name, model in (*titanic(), *titanic_project(), *monks(), *zoo()):
        joblib.dump(model, folder / f"{name}.pkl")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "models"))
