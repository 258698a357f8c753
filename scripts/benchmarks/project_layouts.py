"""Ways in which public projects save a model, rebuilt on the public tables.

Each function trains a project, saves it under `saved/`, and returns a `Layout`.
"""

import json
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import catboost
import joblib
import lightgbm
import numpy as np
import pandas as pd
import xgboost
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import KFold, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import LabelEncoder, OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeRegressor


@dataclass
class Layout:
    title: str
    model_file: str  # the one that a newcomer would name
    table: pd.DataFrame  # the raw file
    predict: Callable  # the project's own code, for the class that xplain explains by default
    formulas: tuple[str, ...] = ()  # flags for what was done by hand, and never saved


def save(**things):
    """A key's suffix follows two underscores."""
    Path("saved").mkdir(exist_ok=True)
    for key, thing in things.items():
        name, _, suffix = key.partition("__")
        path = Path("saved", f"{name}.{suffix or 'pkl'}")
        if suffix == "json":
            path.write_text(json.dumps(thing))
        elif suffix == "pickle":
            path.write_bytes(pickle.dumps(thing))
        else:
            joblib.dump(thing, path)


def fit(model, features, target):
    train, _, known, _ = train_test_split(features, target, test_size=0.2, random_state=0)
    return model.fit(train, known)


def text_columns(frame):
    return [name for name in frame if not pd.api.types.is_numeric_dtype(frame[name])]


def encode(frame, encoders):
    return frame.assign(**{name: each.transform(frame[name]) for name, each in encoders.items()})


def encoders_and_a_partial_scaler(read):
    table = read("telco_churn")
    table["TotalCharges"] = pd.to_numeric(table.TotalCharges, errors="coerce")
    table = table.dropna()
    encoders = {name: LabelEncoder().fit(table[name]) for name in text_columns(table)[1:]}
    amounts, columns = ["tenure", "MonthlyCharges", "TotalCharges"], table.columns[1:-1]
    scaler = StandardScaler().fit(table[amounts])

    def prepare(rows):
        made = encode(rows, encoders)[columns]
        made[amounts] = scaler.transform(made[amounts])
        return made

    forest = RandomForestClassifier(30, random_state=0)
    model = fit(forest, prepare(table), encoders["Churn"].transform(table.Churn))
    save(churn_model=model, scaler=scaler, label_encoders=encoders, feature_columns=columns)
    title = "A forest, a scaler of three columns, encoders with the target's, and the names"
    return Layout(title, "churn_model.pkl", table, lambda f: model.predict_proba(prepare(f))[:, 1])


def a_scaler_and_a_lost_mapping(read):
    table = read("adult")
    columns = ["sex", "age", "education-num", "capital-gain", "hours-per-week"]

    def coded(rows):
        return rows[columns].assign(sex=rows.sex.map({"Male": 1, "Female": 0}))

    scaler = StandardScaler().fit(coded(table))
    model = LogisticRegression().fit(scaler.transform(coded(table)), table.income)
    save(loan_model=model, scaler=scaler)
    return Layout(
        "A logistic regression and a scaler, with a mapping that was not saved",
        "loan_model.pkl",
        table,
        lambda f: model.predict_proba(scaler.transform(coded(f)))[:, 1],
        ("--derive", "sex=sex=='Male'"),
    )


def a_scaler_and_test_data(read):
    table = read("winequality-red")
    columns = list(table)[1:-1]
    train, test = train_test_split(table, random_state=0)
    scaler = StandardScaler().fit(train[columns])
    train = pd.concat([train, *[train[train.quality > 6]] * 5])  # oversampled after scaling
    model = xgboost.XGBClassifier(n_estimators=40)
    model.fit(scaler.transform(train[columns]), train.quality > 6)
    held_out = (scaler.transform(test[columns]), test.quality > 6)
    save(xgb_model__pickle=model, scaler__pickle=scaler, test_data__pickle=held_out)
    return Layout(
        "XGBoost on oversampled rows, a scaler, and the test set",
        "xgb_model.pickle",
        table,
        lambda f: model.predict_proba(scaler.transform(f[columns]))[:, 1],
    )


def two_models_and_bare_encoders(read):
    table = read("penguins").dropna()
    encoders = {name: LabelEncoder().fit(table[name]) for name in ("island", "sex")}
    columns = list(table)[1:-1]
    forest = RandomForestClassifier(30, random_state=0)
    model = fit(forest, encode(table, encoders)[columns], table.species)
    wine = read("winequality-red")
    other = fit(RandomForestClassifier(10, random_state=0), wine.iloc[:, :7], wine.quality)
    save(species_model=model, wine_model=other, le_place=encoders["island"], le_2=encoders["sex"])
    return Layout(
        "Two unrelated forests, and a file for each encoder",
        "species_model.pkl",
        table,
        lambda f: model.predict_proba(encode(f, encoders)[columns]).max(axis=1),
    )


def a_bundle_with_labels(read):
    table = read("penguins")
    columns, labels = list(table)[2:6], LabelEncoder().fit(table.species)
    model = xgboost.XGBClassifier(n_estimators=20)
    fit(model, table[columns], labels.transform(table.species))
    save(bundle={"model": model, "label_encoder": labels, "features": columns})
    title = "A dict of XGBoost, the target's encoder and the names"
    return Layout(title, "bundle.pkl", table, lambda f: model.predict_proba(f[columns]).max(axis=1))


def dummies_with_no_prefix(read):
    table = read("ames_housing")[["Neighborhood", "Gr Liv Area", "Full Bath", "SalePrice"]]
    common = table.Neighborhood.map(table.Neighborhood.value_counts()) > 40
    places = sorted(set(table.Neighborhood[common]))

    def prepare(rows):
        dummies = pd.get_dummies(rows.Neighborhood).reindex(columns=places, fill_value=False)
        return rows[["Gr Liv Area", "Full Bath"]].join(dummies)

    model = fit(LinearRegression(), prepare(table), table.SalePrice)
    names = {"columns": [name.lower() for name in prepare(table)]}
    save(price_model__pickle=model, data_columns__json=names)
    title = "A linear model of dummies with no prefix and rare levels pooled, and names as JSON"
    return Layout(title, "price_model.pickle", table, lambda f: model.predict(prepare(f)))


def a_preprocessor(read):
    table = read("california_housing")
    features = table.drop(columns="median_house_value")
    words = [SimpleImputer(strategy="most_frequent"), OneHotEncoder()]
    steps = ColumnTransformer(
        [
            ("numbers", make_pipeline(SimpleImputer(), StandardScaler()), list(features)[:-1]),
            ("words", make_pipeline(*words, StandardScaler(with_mean=False)), ["ocean_proximity"]),
        ]
    ).fit(features)
    model = fit(LinearRegression(), steps.transform(features), table.median_house_value)
    save(model=model, proprocessor=steps)
    title = "A linear model and a ColumnTransformer"
    return Layout(title, "model.pkl", table, lambda f: model.predict(steps.transform(f)))


def a_dict_of_everything(read):
    table = read("bank")
    numbers, words = ["age", "balance", "contacts", "log_duration"], ["job", "marital", "poutcome"]

    def computed(rows):
        return rows.assign(
            contacts=rows.campaign + rows.previous, log_duration=np.log1p(rows.duration)
        )

    scaler = StandardScaler().fit(computed(table)[numbers])
    columns = list(pd.get_dummies(computed(table)[numbers + words]))

    def prepare(rows):
        made = computed(rows)[numbers + words]
        made[numbers] = scaler.transform(made[numbers])
        return pd.get_dummies(made, dtype=int).reindex(columns=columns, fill_value=0)

    model = fit(LogisticRegression(), prepare(table), (table.y == "yes").astype(int))
    bundle = {
        "model": model,
        "model_name": "logistic",
        "scaler": scaler,
        "model_columns": columns,
        "numeric_features": numbers,
        "categorical_features": words,
        "train_medians": computed(table)[numbers].median().to_dict(),
        "threshold": 0.2,
        "metrics": {"auc": 0.86, "recall": 0.61},
        "feature_importance": [{"feature": name, "importance": 0.1} for name in columns],
    }
    save(model_data__joblib=bundle, metrics__json=bundle["metrics"])
    return Layout(
        "A dict of a model, a scaler, medians, lists and metrics, with computed columns",
        "model_data.joblib",
        table,
        lambda f: model.predict_proba(prepare(f))[:, 1],
        ("--derive", "contacts=campaign+previous", "--derive", "log_duration=log1p(duration)"),
    )


def two_scalers_and_no_names(read):
    table = read("winequality-white")
    features, target = table.to_numpy()[:, :-1], table.to_numpy()[:, -1:]
    before, after = StandardScaler().fit(features), StandardScaler().fit(target)
    forest = RandomForestRegressor(20, max_depth=12, random_state=0)
    model = fit(forest, before.transform(features), after.transform(target)[:, 0])

    def predict(rows):
        scaled = model.predict(before.transform(rows.to_numpy()[:, :-1]))
        return after.inverse_transform(scaled[:, None])[:, 0]

    save(bike_model=model, scaler_x=before, scaler_y=after)
    title = "A forest and scalers of the features and the target, with no names anywhere"
    return Layout(title, "bike_model.pkl", table, predict)


def native_boosters_and_a_calibrator(read):
    table = read("german_credit")
    features = table.drop(columns="credit_risk")
    types = features.astype(dict.fromkeys(text_columns(features), "category")).dtypes
    coded, bad = features.astype(types), (table.credit_risk == "bad").astype(int)
    risk = lightgbm.train(
        {"objective": "binary", "verbose": -1}, lightgbm.Dataset(coded[:700], bad[:700]), 40
    )
    settings = {"objective": "multiclass", "num_class": 4, "verbose": -1}
    cause = lightgbm.train(settings, lightgbm.Dataset(coded, table.age % 4), 5)
    curve = IsotonicRegression(out_of_bounds="clip").fit(risk.predict(coded[700:]), bad[700:])
    levels = {name: list(types[name].categories) for name in text_columns(features)}
    facts = {"features": list(features), "categories": levels, "decision_threshold": 0.3}
    save(calibrator__pickle=curve, metadata__json=facts)
    risk.save_model("saved/risk_model.txt")
    cause.save_model("saved/cause_model.txt")
    return Layout(
        "Two LightGBM text files, an isotonic calibrator, and JSON",
        "risk_model.txt",
        table,
        lambda f: curve.predict(risk.predict(f[list(features)].astype(types))),
    )


def folds_of_a_logged_target(read):
    table = read("california_housing")
    encoders = {"ocean_proximity": LabelEncoder().fit(table.ocean_proximity)}

    def prepare(rows):
        made = encode(rows, encoders).drop(columns="median_house_value")
        return made.rename(columns={"ocean_proximity": "ocean_proximity_enc"})

    features, target = prepare(table), np.log1p(table.median_house_value)
    models = [
        lightgbm.LGBMRegressor(n_estimators=30, verbose=-1).fit(features.iloc[rows], target[rows])
        for rows, _ in KFold(5, shuffle=True, random_state=0).split(table)
    ]
    facts = {"use_log": True, "feature_list": list(features), "n_folds": 5}
    save(lgb_models=models, le_dict=encoders, model_meta__json=facts)
    return Layout(
        "Five folds, encoders into new columns, and a note that the target was logged",
        "lgb_models.pkl",
        table,
        lambda f: np.expm1(np.mean([model.predict(prepare(f)) for model in models], axis=0)),
    )


def catboost_with_ratios(read):
    table = read("california_housing").dropna()

    def prepare(rows):
        return rows.drop(columns="median_house_value").assign(
            rooms_each=rows.total_rooms / rows.households
        )

    model = catboost.CatBoostRegressor(
        60, cat_features=["ocean_proximity"], verbose=0, allow_writing_files=False
    )
    fit(model, prepare(table), table.median_house_value)
    medians = {"total_bedrooms_median": 435.0}
    save(tuned__joblib=model, feature_columns__json=list(prepare(table)), medians__json=medians)
    return Layout(
        "CatBoost with a computed ratio, and names and medians as JSON",
        "tuned.joblib",
        table,
        lambda f: model.predict(prepare(f)),
        ("--derive", "rooms_each=total_rooms/households"),
    )


def a_tuple_with_dummies(read):
    table = read("german_credit")
    features = table.drop(columns="credit_amount")
    columns = list(pd.get_dummies(features, drop_first=True))

    def prepare(rows):
        return pd.get_dummies(rows[list(features)]).reindex(columns=columns, fill_value=False)

    model = fit(DecisionTreeRegressor(random_state=0), prepare(table), table.credit_amount)
    save(model__pickle=(model, columns))
    title = "A tuple of a tree and the names of its dummies"
    return Layout(title, "model.pickle", table, lambda f: model.predict(prepare(f)))


def three_files_for_each_fold(read):
    table = read("bank")
    features, models = table.drop(columns="y"), []
    encoders = {name: LabelEncoder().fit(table[name].astype(str)) for name in features}
    coded = encode(features.astype(str), encoders)
    for fold, (rows, _) in enumerate(KFold(3, shuffle=True, random_state=0).split(table)):
        forest = RandomForestClassifier(30, max_depth=8, random_state=0)
        models.append(forest.fit(coded.iloc[rows], table.y[rows] == "yes"))
        files = {"": models[-1], "_label_encoder": encoders, "_columns": features.columns}
        save(**{f"forest_{fold}{end}": thing for end, thing in files.items()})

    def predict(rows):
        made = encode(rows[list(features)].astype(str), encoders)
        return np.mean([model.predict_proba(made)[:, 1] for model in models], axis=0)

    title = "A forest, encoders of every column as text, and the names, for each of three folds"
    return Layout(title, "", table, predict)


LAYOUTS = [
    encoders_and_a_partial_scaler,
    a_scaler_and_a_lost_mapping,
    a_scaler_and_test_data,
    two_models_and_bare_encoders,
    a_bundle_with_labels,
    dummies_with_no_prefix,
    a_preprocessor,
    a_dict_of_everything,
    two_scalers_and_no_names,
    native_boosters_and_a_calibrator,
    folds_of_a_logged_target,
    catboost_with_ratios,
    a_tuple_with_dummies,
    three_files_for_each_fold,
]
