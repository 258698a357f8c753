"""The engine's seams: weights, offers, and the check that values add up."""

from dataclasses import replace

import numpy as np
import oracle
import pytest
import xgboost
from numpy.testing import assert_allclose
from samples import numbers
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.svm import SVR

from xplain_cli import Explainer, XplainError, explain
from xplain_cli.algorithms import planner
from xplain_cli.algorithms.base import Algorithm, Attribution, Offer
from xplain_cli.algorithms.enumeration import Enumeration
from xplain_cli.algorithms.grid import GridEnumeration
from xplain_cli.algorithms.link.sampler import LinkSampler
from xplain_cli.algorithms.sampling.sampler import Sampler
from xplain_cli.algorithms.sums import ExactSums, Weighted
from xplain_cli.engine import Engine, ModelView, Request

FRAME, TARGET = numbers(40, 5, decimals=0)
MODELS = {
    "additive": Ridge().fit(FRAME, TARGET),
    "tree": RandomForestRegressor(4, random_state=0).fit(FRAME, TARGET),
    "neighbours": KNeighborsRegressor(3, weights="distance", p=3).fit(FRAME + 0.1, TARGET),
    "kernel": SVR().fit(FRAME, TARGET),
    "logistic": LogisticRegression().fit(FRAME, TARGET > 0),
    "booster": xgboost.XGBClassifier(n_estimators=8).fit(FRAME, TARGET > 0),
}
CASES = [
    ("additive", {}, ExactSums),
    ("tree", {}, ExactSums),
    ("neighbours", {}, Enumeration),
    ("neighbours", {"method": "sample"}, Sampler),
    ("kernel", {"method": "sample"}, LinkSampler),
    ("logistic", {"method": "sample"}, LinkSampler),
    ("booster", {"method": "sample"}, LinkSampler),
]


def predictor(model):
    return oracle.probability(model) if hasattr(model, "predict_proba") else model.predict


def records(model, rows, background, weights=None, population=None, **options):
    job = Explainer(model, FRAME, **options)._prepared[0][1]
    schema, players = job.schemas[0], job.engine.game.players
    view = ModelView.of(schema.model, players, FRAME, job.options)
    size = population or len(background)
    engine = Engine.prepare(view, background, size, rows, job.options, weights)
    return engine.explain(rows, np.full(len(rows), None), Request())


def assert_within_errors(found, expected):
    assert (np.abs(found.contributions - expected) <= 4 * found.std_errors + 2e-7).all()


@pytest.mark.parametrize("scale", [1, 0.37])
@pytest.mark.parametrize(("name", "options", "_"), CASES)
def test_weights_equal_repeated_rows_in_any_unit(name, options, _, scale):
    model, counts = MODELS[name], np.random.default_rng(0).integers(0, 5, len(FRAME))
    repeated = FRAME.loc[FRAME.index.repeat(counts)]
    found = records(model, FRAME[:3], FRAME, counts * scale, **options)
    assert_within_errors(found, oracle.shapley(predictor(model), FRAME[:3], repeated))
    assert_allclose(found.baseline, predictor(model)(repeated).mean(), rtol=1e-6)


def test_a_cut_backgrounds_error_goes_by_its_effective_rows():
    weights = np.random.default_rng(0).lognormal(size=len(FRAME))
    errors = [
        records(MODELS["additive"], FRAME[:1], FRAME, each, population=10**6).background_errors
        for each in (None, np.full(len(FRAME), 0.2), weights, weights * 1000)
    ]
    assert_allclose(errors[1], errors[0])
    assert_allclose(errors[3], errors[2])
    assert errors[2].mean() > 1.1 * errors[0].mean()


def test_an_algorithm_needs_only_to_make_an_offer(monkeypatch):
    class EvenSplit(Algorithm):
        name = "even"

        def __init__(self, game):
            self.game = game

        def explain(self, batch, outputs, background_error):
            return Attribution((batch.predictions - self.baseline)[:, :, None].repeat(5, 2) / 5)

    def offer(problem):
        return Offer("even", lambda: EvenSplit(problem.samples.game), 0, 1e-6)

    monkeypatch.setattr(planner, "EXACT", (lambda problem: None, offer, *planner.EXACT))
    found = explain(MODELS["tree"], FRAME, row=0)
    assert found.method[0] == "even" and np.ptp(found.contributions) < 1e-12


@pytest.mark.parametrize(
    ("name", "options", "algorithm"),
    [*CASES, ("neighbours", {"reference": "uniform"}, GridEnumeration)],
)
def test_planted_junk_fails_the_check_that_values_add_up(monkeypatch, name, options, algorithm):
    model, honest = MODELS[name], algorithm.explain

    def with_junk(*arguments):
        found = honest(*arguments)
        return replace(found, values=found.values + 2e-4 * np.eye(5)[1])

    monkeypatch.setattr(algorithm, "explain", with_junk)
    if algorithm.reads_form:  # Another method takes over.
        with pytest.warns(UserWarning, match="miss its own prediction by 0.0002"):
            found = explain(model, FRAME[:2], FRAME, **options)
        assert_within_errors(found, oracle.shapley(predictor(model), FRAME[:2], FRAME))
    else:
        with pytest.raises(XplainError, match=r"miss its own prediction by 0\.0002"):
            explain(model, FRAME[:2], FRAME, **options)


def test_junk_in_the_link_samplers_exact_part_is_not_absorbed(monkeypatch):
    honest = Weighted.linear_shapley
    monkeypatch.setattr(Weighted, "linear_shapley", lambda *given: honest(*given) + 1e-3)
    with pytest.warns(UserWarning, match="contributions miss by 0.005"):
        explain(MODELS["booster"], FRAME[:2], FRAME, method="sample")
