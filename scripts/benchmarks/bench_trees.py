"""Exact values for trees, against shap, shapiq and Woodelf. Every time includes the set-up."""

from unittest.mock import patch

import lightgbm
import numpy as np
import shap
import shapiq
import woodelf
from cases import adult, ames, boosted_trees, california, coded
from measuring import best_of, figure, print_header, print_row, timed
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

import xplain_cli
from xplain_cli.algorithms import compiling  # noqa: F401 - Even the warm-up then uses the kernels.
from xplain_cli.algorithms.treeshap.explainer import TreeSHAP

LONGEST_SECONDS = 25  # A row-by-row peer that would take longer is timed on fewer rows.


def cases(folder):
    def sample(frame, size, seed):
        return frame.sample(size, random_state=seed)

    frame, target = adult(folder)
    frame = coded(frame)
    model = boosted_trees().fit(frame, target)
    yield "XGBoost 100 × depth 6, all of Adult, 100", model, frame, sample(frame, 100, 0)
    yield "The same, all of Adult as background", model, frame, frame
    model = RandomForestClassifier(10, random_state=0).fit(frame, target)
    yield "Forest of 10, Adult 2,000, 100", model, sample(frame, 2000, 1), sample(frame, 100, 0)
    frame, target = california(folder)
    model = RandomForestRegressor(10, random_state=0).fit(frame, target)
    yield (
        "Forest of 10, California 5,000, 100",
        model,
        sample(frame, 5000, 1),
        sample(frame, 100, 0),
    )
    frame, target = ames(folder)
    frame = coded(frame)
    model = lightgbm.LGBMRegressor(n_estimators=500, verbose=-1).fit(frame, target)
    yield "LightGBM 500, all of Ames, 1,000", model, frame, sample(frame, 1000, 0)


def ours(model, rows, background, jobs):
    options = {"raw": True, "background_size": "all", "jobs": jobs}
    explanation = xplain_cli.explain(model, rows, background, **options)
    assert set(explanation.method) == {"tree"}
    return explanation.contributions


def in_kernels(case):
    """The part of xplain's time that computes the values, without its checks and predictions."""
    compute, spent = TreeSHAP.shapley, []

    def watched(*arguments):
        seconds, values = timed(lambda: compute(*arguments))
        spent.append(seconds)
        return values

    with patch.object(TreeSHAP, "shapley", watched):
        ours(*case, 1)
    return sum(spent)


def with_shap(model, background):
    masker = shap.maskers.Independent(background, max_samples=len(background))
    explainer = shap.TreeExplainer(model, masker, feature_perturbation="interventional")
    return lambda rows: explainer.shap_values(rows, check_additivity=False)


def with_shapiq(model, background):
    explainer = shapiq.TreeExplainer(
        model,
        mode="interventional",
        reference_dataset=background.to_numpy(),
        class_index=1 if hasattr(model, "classes_") else None,
        backend="shapiq",
    )
    return lambda rows: np.array(
        [explainer.explain(row).get_n_order_values(1) for row in rows.to_numpy()]
    )


def with_woodelf(model, background):
    explainer = woodelf.WoodelfExplainer(model, background)
    return lambda rows: explainer.shap_values(rows, verbose=False)


def time_peer(peer, model, rows, background):
    """Returns the seconds, whether they were scaled up, and the values that it computed."""
    set_up, run = timed(lambda: peer(model, background))
    size = len(rows)
    if peer is not with_woodelf:
        run(rows[:1])
        each = timed(lambda: run(rows[:3]))[0] / 3
        size = size if each * size < LONGEST_SECONDS else max(3, int(8 / each))
    seconds, values = timed(lambda: run(rows[:size]))
    values = np.asarray(values)
    scaled = set_up + seconds * len(rows) / size
    return scaled, size < len(rows), values if values.ndim == 2 else values[:, :, -1]


def main(folder):
    titles = (
        "xplain",
        "In kernels",
        "All cores",
        "shap",
        "shapiq",
        "Woodelf",
        "Ratio",
        "Largest gap",
    )
    print_header("Model, rows, background rows", *titles)
    for name, *case in cases(folder):
        ours(case[0], case[1][:2], case[2][:2], 1)  # Compiling is timed apart.
        one, values = best_of(3, lambda case=case: ours(*case, 1))
        every = best_of(3, lambda case=case: ours(*case, None))[0]
        kernels = min(in_kernels(case) for _ in range(3))
        peers = [time_peer(peer, *case) for peer in (with_shap, with_shapiq, with_woodelf)]
        fastest, _, theirs = min(peers, key=lambda peer: peer[0])
        gap = np.abs(theirs - values[: len(theirs)]).max() / np.abs(values).max()
        times = [figure(seconds) + "*" * scaled for seconds, scaled, _ in peers]
        print_row(name, one, kernels, every, *times, f"{fastest / one:.0f}×", f"{gap:.0e}")
