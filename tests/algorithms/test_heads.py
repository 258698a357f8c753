"""Models that are a wide sum and a head, against brute force on their own predict."""

import warnings

import catboost
import numpy as np
import oracle
import pandas as pd
import pytest
from interpret.glassbox import ExplainableBoostingClassifier, ExplainableBoostingRegressor
from numpy.testing import assert_allclose, assert_array_equal
from samples import encoded, mixed, numbers, thirds
from sklearn import naive_bayes, svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.cluster import KMeans
from sklearn.compose import TransformedTargetRegressor
from sklearn.decomposition import PCA
from sklearn.ensemble import (
    AdaBoostClassifier,
    BaggingRegressor,
    RandomForestClassifier,
    VotingClassifier,
)
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

from xplain_cli import Explainer, explain
from xplain_cli.algorithms.link.sampler import LinkSampler

TABLE, TARGET = mixed(400)
NUMBERS, _ = numbers(400, 6)
COUNTS = NUMBERS.abs().round().astype(int)
TWO, THREE = TARGET > 1, thirds(TARGET)
LABELS = TABLE.assign(shade=COUNTS.x4.astype(str), kind=COUNTS.x5)


def network(kind=MLPClassifier, layers=(20,), **settings):
    return kind(
        hidden_layer_sizes=layers, max_iter=60, learning_rate_init=0.02, random_state=0, **settings
    )


def in_a_pipeline(model, target=TWO):
    return lambda: (encoded(model, TABLE).fit(TABLE, target), TABLE)


def bare(model, target=TWO, table=NUMBERS):
    return lambda: (model.fit(table, target), table)


def with_counters(kind, target, **settings):
    quiet = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
    return bare(
        kind(250, 0.1, 4, cat_features=["colour", "size", "shade", "kind"], **quiet, **settings),
        target,
        LABELS,
    )


def boosting_machine(kind, target, **settings):
    return bare(kind(outer_bags=1, max_rounds=40, n_jobs=1, **settings), target, TABLE)


RBF = 2.0 * kernels.RBF(np.arange(1.0, 7)) + kernels.WhiteKernel() + 0.5
CASES = {
    "network": in_a_pipeline(network()),
    "deep network of three classes": in_a_pipeline(network(layers=(70, 33, 5)), THREE),
    "tanh network": bare(network(MLPRegressor, (9, 80), activation="tanh"), TARGET),
    "wide logistic network": bare(network(layers=(300,), activation="logistic")),
    "network of no hidden layer": bare(network(layers=())),
    "calibrated network": in_a_pipeline(CalibratedClassifierCV(network(), cv=2, method="isotonic")),
    "network behind PCA": bare(make_pipeline(StandardScaler(), PCA(4), network())),
    "network on a log target": bare(
        TransformedTargetRegressor(network(MLPRegressor), func=np.log, inverse_func=np.exp),
        np.exp(TARGET / 4),
    ),
    "SVC": in_a_pipeline(svm.SVC()),
    "SVC of three classes": bare(svm.SVC(), THREE),
    "SVC's probabilities": in_a_pipeline(svm.SVC(probability=True, random_state=0)),
    "SVC's three probabilities": bare(svm.SVC(probability=True, random_state=0), THREE),
    "linear SVC's probabilities": bare(svm.SVC(kernel="linear", probability=True, random_state=0)),
    "SVC behind PCA": bare(make_pipeline(PCA(4), svm.SVC())),
    "polynomial SVR": bare(svm.SVR(kernel="poly", coef0=1), TARGET),
    "sigmoid SVC": bare(svm.SVC(kernel="sigmoid")),
    "SVR far from the origin": bare(svm.SVR(), TARGET, NUMBERS + 2000),
    "one-class SVM": bare(svm.OneClassSVM()),
    "bagged SVRs": bare(BaggingRegressor(svm.SVR(), 3, max_features=4, random_state=0), TARGET),
    "Laplacian kernel ridge": bare(KernelRidge(kernel="laplacian"), TARGET),
    "Gaussian process": bare(
        GaussianProcessRegressor(RBF, optimizer=None, normalize_y=True), TARGET
    ),
    "neighbours": in_a_pipeline(KNeighborsClassifier(), THREE),
    "neighbours by distance": bare(KNeighborsRegressor(12, weights="distance", p=1), TARGET),
    "neighbours with many ties": bare(KNeighborsClassifier(algorithm="kd_tree"), TWO, COUNTS),
    "many neighbours": bare(KNeighborsRegressor(30), TARGET),
    "unscaled neighbours": bare(KNeighborsRegressor(1), TARGET, NUMBERS * [1, 1, 1, 1, 1, 1e4]),
    "Gaussian naive Bayes": in_a_pipeline(naive_bayes.GaussianNB(), THREE),
    "naive Bayes with no spread": bare(
        naive_bayes.GaussianNB(), THREE, NUMBERS.assign(x4=THREE == 0, x5=THREE == 2) * 1.0
    ),
    "multinomial naive Bayes": bare(naive_bayes.MultinomialNB(), THREE, COUNTS),
    "complement naive Bayes": bare(naive_bayes.ComplementNB(), TWO, COUNTS),
    "Bernoulli naive Bayes": in_a_pipeline(naive_bayes.BernoulliNB()),
    "categorical naive Bayes": bare(naive_bayes.CategoricalNB(), TWO, COUNTS),
    "mixture": bare(GaussianMixture(3, covariance_type="diag", random_state=0)),
    "k-means": bare(KMeans(3, n_init=1, random_state=0)),
    "AdaBoost": in_a_pipeline(AdaBoostClassifier(n_estimators=20)),
    "AdaBoost of three classes": bare(
        AdaBoostClassifier(DecisionTreeClassifier(max_depth=3), n_estimators=9), THREE
    ),
    "boosting machine": boosting_machine(ExplainableBoostingClassifier, TWO),
    "boosting machine of three classes": boosting_machine(ExplainableBoostingClassifier, THREE),
    "CatBoost": with_counters(catboost.CatBoostClassifier, TWO),
    "CatBoost of three classes": with_counters(catboost.CatBoostClassifier, THREE),
    "CatBoost regressor": with_counters(catboost.CatBoostRegressor, TARGET, one_hot_max_size=3),
    "vote of every kind": in_a_pipeline(
        VotingClassifier(
            [
                ("a", network()),
                ("b", RandomForestClassifier(3)),
                ("c", LogisticRegression()),
                ("d", KNeighborsClassifier()),
            ],
            voting="soft",
        )
    ),
}


def last_output(model):
    if isinstance(model, KMeans):
        return lambda rows: -model.transform(rows)[:, -1]
    method = next(
        getattr(model, n)
        for n in ("predict_proba", "decision_function", "predict")
        if hasattr(model, n)
    )
    return lambda rows: np.reshape(method(rows), (len(rows), -1))[:, -1]


def fitted(name):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return CASES[name]()


ONE_OF_EACH_HEAD = ["network", "SVC", "neighbours", "CatBoost", "Gaussian naive Bayes"]


@pytest.mark.parametrize(
    "name",
    [
        name if name in ONE_OF_EACH_HEAD else pytest.param(name, marks=pytest.mark.slow)
        for name in CASES
    ],
)
def test_the_compiled_sampler_finds_the_true_values(name):
    model, table = fitted(name)
    rows, background = table[:4], table[-25:]
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always", UserWarning)
        explainer = Explainer(model, background, method="sample", all_classes=True)
        found = explainer.explain(rows)
    assert not [each.message for each in said if "general method" in str(each.message)]
    assert isinstance(explainer._prepared[0][1].engine.plan.sampler, LinkSampler)
    last = found[found.class_ == found.class_[-1]]
    truth = oracle.shapley(last_output(model), rows, background)
    assert (
        np.abs(last.contributions - truth) <= 4.5 * last.std_errors + 1e-3 * np.abs(truth).max()
    ).all()
    assert last.converged.all() and last.std_errors.max() < 0.05 * np.abs(truth).max()
    alone = explainer.explain(rows[2:3])
    assert_allclose(alone.contributions, found[found.row == 2].contributions, rtol=0, atol=1e-12)


@pytest.mark.parametrize("name", ONE_OF_EACH_HEAD)
@pytest.mark.slow
def test_intervals_hold_their_share(name):
    model, table = fitted(name)
    rows, background = table[:20], table[-20:]
    truth = oracle.shapley(last_output(model), rows, background)
    options = {"method": "sample", "class_": model.classes_[-1]}
    runs = [explain(model, rows, background, seed=seed, **options) for seed in range(6)]
    assert (
        0.93
        <= np.mean([np.abs(r.contributions - truth) <= 1.96 * r.std_errors for r in runs])
        <= 0.98
    )


@pytest.mark.parametrize("name", ["network", "SVC", "neighbours", "CatBoost"])
def test_the_number_of_cores_changes_no_digit(name):
    model, table = fitted(name)
    one, two = (
        explain(model, table[:150], table, method="sample", error=0.05, jobs=n) for n in (1, 2)
    )
    assert_array_equal(one.contributions, two.contributions)


@pytest.mark.parametrize(
    ("name", "method", "raw"),
    [
        ("complement naive Bayes", "additive", lambda m, x: np.diff(m.predict_log_proba(x))[:, 0]),
        ("AdaBoost", "tree", lambda m, x: m.decision_function(x)),
        ("boosting machine", "tree", lambda m, x: m.decision_function(x)),
    ],
)
def test_raw_scores_are_exact(name, method, raw):
    model, table = fitted(name)
    found = explain(model, table[:3], table[-25:], raw=True)
    truth = oracle.shapley(lambda rows: raw(model, rows), table[:3], table[-25:])
    assert set(found.method) == {method}
    assert_allclose(found.contributions, truth, atol=1e-8)


def test_a_boosting_machine_with_terms_of_three_features():
    model, table = boosting_machine(
        ExplainableBoostingRegressor, TARGET, interactions=[(0, 4), (1, 4, 5)]
    )()
    found = explain(model, table[:3], table[-25:])
    assert set(found.method) == {"tree"}
    assert_allclose(
        found.contributions, oracle.shapley(model.predict, table[:3], table[-25:]), atol=1e-8
    )


def test_catboost_takes_labels_that_neither_training_nor_the_background_had():
    model, table = fitted("CatBoost")
    explainer, rows = (
        Explainer(model, table[-25:], method="sample"),
        table[:2].assign(colour="teal"),
    )
    assert explainer._prepared[0][1].engine.plan.problem.form.heads
    found, truth = explainer.explain(rows), oracle.shapley(last_output(model), rows, table[-25:])
    assert (np.abs(found.contributions - truth) <= 4.5 * found.std_errors).all()


def test_weights_too_large_for_single_precision_go_to_the_general_sampler():
    model = KernelRidge(kernel="rbf", gamma=0.002, alpha=1e-9).fit(NUMBERS, TARGET)
    with pytest.warns(UserWarning, match="needs a general method"):
        found = explain(model, NUMBERS[:2], NUMBERS[-25:], method="sample")
    truth = oracle.shapley(model.predict, NUMBERS[:2], NUMBERS[-25:])
    assert (np.abs(found.contributions - truth) <= 4.5 * found.std_errors + 1e-5).all()


def test_thousands_of_support_vectors_fit_in_single_precision():
    table, _ = numbers(5000, 6)
    model = svm.SVC(gamma=0.02).fit(
        table, np.random.default_rng(0).random(5000) < 0.5 + table.x0 / 4
    )
    explainer = Explainer(model, table[-25:], method="sample")
    assert isinstance(explainer._prepared[0][1].engine.plan.sampler, LinkSampler)


def test_a_misread_head_is_caught_by_the_models_own_predict():
    class Doubled(MLPRegressor):
        def predict(self, rows):
            return super().predict(rows) * np.where(pd.DataFrame(rows).iloc[:, 0] > 0, 2, 1)

    model = network(Doubled).fit(NUMBERS, TARGET)
    found = explain(model, NUMBERS[:2], NUMBERS[-25:], method="sample")
    truth = oracle.shapley(model.predict, NUMBERS[:2], NUMBERS[-25:])
    assert (np.abs(found.contributions - truth) <= 4.5 * found.std_errors + 1e-9).all()


def test_a_huge_value_in_the_explained_row_costs_no_accuracy():
    model, row = network().fit(NUMBERS, TWO), NUMBERS[:1].assign(x5=1e8)
    with pytest.warns(UserWarning, match="in single precision"):
        found = explain(model, row, NUMBERS[-25:], method="sample", accept="all")
    truth = oracle.shapley(oracle.probability(model), row, NUMBERS[-25:])
    assert (np.abs(found.contributions - truth) <= 4.5 * found.std_errors + 1e-9).all()
