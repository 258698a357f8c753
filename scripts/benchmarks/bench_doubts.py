"""How often a right reading is stopped, and how often a planted fault gets through."""

import os
import warnings
from collections import Counter, defaultdict
from contextlib import ExitStack
from itertools import chain

import catboost
import joblib
import lightgbm
import numpy as np
import pandas as pd
import xgboost
from measuring import print_header, print_row
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import LabelEncoder, MinMaxScaler, OneHotEncoder, StandardScaler
from sklearn.svm import SVR
from sklearn.tree import DecisionTreeRegressor

from xplain_cli import XplainError
from xplain_cli.core.feedback import collecting
from xplain_cli.core.model_file import Stated
from xplain_cli.core.options import Options
from xplain_cli.runtime.inputs import Inputs
from xplain_cli.runtime.scanning import new_table

SEED = int(os.environ.get("SEED", 7))
# The target first, and then other columns to leave out.
TABLES = {
    "monks1": ["class"],
    "zoo": ["type", "animal"],
    "titanic": ["survived", "name", "ticket", "cabin", "boat", "body", "home.dest"],
    "adult": ["income"],
    "german_credit": ["credit_risk"],
    "california_housing": ["median_house_value"],
    "ames_housing": ["SalePrice", "Order", "PID"],
    "penguins": ["species"],
    "telco_churn": ["Churn", "customerID"],
    "winequality-red": ["quality"],
    "winequality-white": ["quality"],
    "bank": ["y"],
}
MODELS = {
    "ridge": Ridge,
    "tree": lambda: DecisionTreeRegressor(max_depth=5, random_state=0),
    "forest": lambda: RandomForestRegressor(15, max_depth=10, max_features=0.5, random_state=0),
    "histogram": lambda: HistGradientBoostingRegressor(max_iter=30, random_state=0),
    "xgboost": lambda: xgboost.XGBRegressor(n_estimators=30, max_depth=4),
    "lightgbm": lambda: lightgbm.LGBMRegressor(n_estimators=30, verbose=-1),
    "catboost": lambda: catboost.CatBoostRegressor(40, verbose=0, allow_writing_files=False),
    "neighbours": KNeighborsRegressor,
    "svm": SVR,
}


def load(folder, name, rng):
    """At most 3,000 rows, with blanks filled, and a standardised target."""
    table = pd.read_csv(folder / f"{name}.csv", sep=";" if name[:4] in ("wine", "bank") else ",")
    if name == "telco_churn":
        table["TotalCharges"] = pd.to_numeric(table.TotalCharges, errors="coerce")
    table = table.iloc[rng.permutation(len(table))[:3000]].reset_index(drop=True)
    target = pd.factorize(table[TABLES[name][0]], sort=True)[0]
    frame = table.drop(columns=TABLES[name])
    numbers = list(frame.select_dtypes("number"))
    frame = frame.fillna(frame[numbers].median()).astype(dict.fromkeys(numbers, float))
    text = [column for column in frame if column not in numbers]
    frame[text] = frame[text].fillna("none").astype(str)
    frame[text] = frame[text].replace(r"[][<]", "~", regex=True)  # XGBoost refuses such names.
    return frame, (target - target.mean()) / target.std(), numbers, text


def outcome(model, rows, expected):
    """Reads and checks the rows as every command does, and compares the predictions."""
    options = Options()
    try:
        with ExitStack() as cleanup, collecting(stops=False):
            (schema,) = Inputs([Stated(model, {})], rows, None, options, cleanup).schemas
            table = new_table([schema], schema.readers, options, True, True)
            table.scan(options)
            found = schema.model.predict(next(table.chunks(0, None)).frames[0])
    except XplainError as error:
        return "stopped", str(error)
    return "right" if np.allclose(found[:, 0], expected, atol=1e-4) else "wrong", ""


def right_tables(test, numbers, rng):
    """Tables that a user may rightly explain."""
    column = rng.choice(numbers)
    ordered, spread = test.sort_values(column), test[numbers].std()
    amounts = [name for name in numbers if spread[name] > abs(test[name].mean()) / 5]
    size = max(10, len(test) // 40)
    yield "Held-out rows", test
    yield "Five rows", test.sample(5, random_state=rng)
    yield "An extreme segment", ordered[:size]
    yield "An extreme segment", ordered[-size:]
    yield "The five most extreme rows", test.nlargest(5, rng.choice(numbers))
    yield "Drifted", test.assign(**(test[numbers] + spread * rng.choice([-1, 1], len(numbers))))
    yield "Drifted", test.assign(**(test[amounts] * 1.4))
    yield "Drifted", test.assign(**{column: test[column] + 3 * spread[column]})


def sweep(frame, target, numbers, text, kind, rng):
    """Yields whether a fault is planted, the case, the saved model, the rows and the truth."""
    cut = len(frame) * 6 // 10
    train, test, target = frame[:cut], frame[cut:], target[:cut]
    encoders = {column: LabelEncoder().fit(frame[column]) for column in text}

    def coded(rows):
        return rows.assign(**{c: each.transform(rows[c]) for c, each in encoders.items()})

    def fitted(rows):
        return MODELS[kind]().fit(rows, target)

    def scaled(scaler, rows):
        return pd.DataFrame(scaler.transform(coded(rows)), columns=frame.columns)

    standard, unit = StandardScaler().fit(coded(train)), MinMaxScaler().fit(coded(train))
    steps = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), text),
        remainder=make_pipeline(SimpleImputer(), StandardScaler()),
    )
    pipeline = make_pipeline(steps, MODELS[kind]()).fit(train, target)
    bare, on_array = fitted(coded(train)), fitted(coded(train).to_numpy())
    on_standard, on_unit = fitted(scaled(standard, train)), fitted(scaled(unit, train))
    last = fitted(standard.transform(coded(train)))
    project = {"model": last, "scaler": standard, "encoders": encoders}
    columns = pd.get_dummies(train, drop_first=True, dtype=float).columns
    on_dummies = fitted(pd.get_dummies(train, dtype=float)[columns])

    def with_code(rows):
        return rows.assign(**{numbers[0]: rows[numbers[0]].mask(rows.index % 7 == 0, -999)})

    knew_code = fitted(with_code(coded(train)))

    def through_project(rows):
        return last.predict(standard.transform(coded(rows)))

    for case, rows in right_tables(test, numbers, rng):
        yield False, case, pipeline, rows, pipeline.predict(rows)
        yield False, case, on_array, coded(rows), on_array.predict(coded(rows).to_numpy())
        yield False, case, project, rows, through_project(rows)
        for model, scaler in ((on_standard, standard), (on_unit, unit)):
            yield False, case, model, scaled(scaler, rows), model.predict(scaled(scaler, rows))
        dummies = pd.get_dummies(rows, dtype=float).reindex(columns=columns, fill_value=0)
        yield False, case, on_dummies, rows, on_dummies.predict(dummies)
    for rows in (test, test.sample(5, random_state=rng)):
        rows = with_code(coded(rows))
        yield False, "A code that training had too", knew_code, rows, knew_code.predict(rows)

    for rows, few in ((test, ""), (test.sample(5, random_state=rng), ", five rows")):
        faults = [("A scaler saved with the model", project, rows, through_project(rows))]
        if kind != "ridge":  # Alone, it stores nothing to check against.
            truth = bare.predict(coded(rows))
            order = rng.permutation(frame.columns)
            faults += [
                (
                    "A scaler lost",
                    on_standard,
                    coded(rows),
                    on_standard.predict(scaled(standard, rows)),
                ),
                ("A scaler lost", on_unit, coded(rows), on_unit.predict(scaled(unit, rows))),
                ("A scaled file for a raw model", bare, scaled(standard, rows), truth),
                ("Columns in another order", on_array, coded(rows)[order], truth),
            ]
        if varied := [column for column in numbers if frame[column].nunique() > 20]:
            column, factor = rng.choice(varied), rng.choice([0.001, 0.01, 12, 100, 1000])
            is_coded = np.arange(len(rows)) % 4 == 0
            readers = [(pipeline, rows), (bare, coded(rows))][: 1 + (kind != "ridge")]
            for model, own in readers:
                truth, cells = model.predict(own), own[column]
                faults += [
                    (
                        "One column in another unit",
                        model,
                        own.assign(**{column: cells * factor}),
                        truth,
                    ),
                    (
                        "A code for blanks",
                        model,
                        own.assign(**{column: cells.mask(is_coded, -9999)}),
                        truth,
                    ),
                ]
        if kind == "xgboost":
            model = fitted(sparse.csr_matrix(coded(train).to_numpy(float)))
            truth = model.predict(sparse.csr_matrix(coded(rows).to_numpy(float)))
            faults.append(("Trained on a sparse matrix", model, coded(rows), truth))
        for case, *rest in faults:
            yield True, case + few, *rest


def outcomes(folder, name, number):
    """Whether a fault is planted, the case and how it ended, for every run on one table."""
    warnings.simplefilter("ignore")
    rng, found = np.random.default_rng([SEED, number]), []
    table = load(folder, name, rng)
    for kind in MODELS:
        for is_fault, case, model, rows, truth in sweep(*table, kind, rng):
            end, message = outcome(model, rows, truth)
            # A fault that changes no prediction is none.
            if not is_fault or end != "right" or isinstance(model, dict):
                found.append((is_fault, case, end))
            if os.environ.get("VERBOSE") and end != "right" and (end == "wrong" or not is_fault):
                print(f"{name}, {kind}, {case}, {type(model).__name__}: {end} {message[:330]}")
    return found


def main(folder):
    counts = {False: defaultdict(Counter), True: defaultdict(Counter)}
    jobs = [joblib.delayed(outcomes)(folder, name, number) for number, name in enumerate(TABLES)]
    for is_fault, case, end in chain.from_iterable(joblib.Parallel(-1)(jobs)):
        counts[is_fault][case][end] += 1
    print_header("Right readings", "Runs", "Stopped", "Wrong")
    for case, each in [*counts[False].items(), ("All", sum(counts[False].values(), Counter()))]:
        print_row(case, each.total(), each["stopped"], each["wrong"])
    print_header(
        "Planted faults", "Runs", "Caught or mended", "Five rows: runs", "Caught or mended"
    )
    whole = {case: each for case, each in counts[True].items() if not case.endswith("five rows")}
    few = {case: counts[True][f"{case}, five rows"] for case in whole}
    for group in (whole, few):
        group["All"] = sum(group.values(), Counter())
    for case in whole:
        cells = [(e.total(), f"{1 - e['wrong'] / e.total():.1%}") for e in (whole[case], few[case])]
        print_row(case, *cells[0], *cells[1])
