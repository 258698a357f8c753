"""Other tools' estimators behind one signature: (game, size, seed) gives one row's values.

`size` is the number of model rows aimed at. What a tool really spends is counted by the game.
"""

import lightshap
import numpy as np
import pandas as pd
import shap
import shapiq
from cases import text_columns


class CountingGame:
    """The glue that these tools need: text as codes, and a function from codes to one output."""

    def __init__(self, case, rows, background):
        self._case = case
        self._levels = {name: case.frame[name].unique() for name in text_columns(case.frame)}
        self.rows, self.background = self._coded(rows), self._coded(background)
        self.row = self.rows[0]
        self.spent = 0

    def _coded(self, frame):
        codes = {n: pd.Index(known).get_indexer(frame[n]) for n, known in self._levels.items()}
        return frame.assign(**codes).to_numpy(float)

    def __call__(self, codes):
        self.spent += len(codes)
        frame = pd.DataFrame(np.asarray(codes), columns=self._case.frame.columns)
        for name, known in self._levels.items():
            frame[name] = np.asarray(known, object)[frame[name].to_numpy(int)]
        return self._case.predict(frame).astype(float)


def paper(game, size, seed):
    """Algorithm 1 of the paper: for each feature, a random order and a random background row."""
    rng, width = np.random.default_rng(seed), len(game.row)
    draws = max(1, size // (2 * width))
    feature = np.repeat(np.arange(width), draws)
    order = rng.random((len(feature), width))
    own = order[np.arange(len(feature)), feature][:, None]
    others = game.background[rng.integers(len(game.background), size=len(feature))]
    gains = game(np.where(order <= own, game.row, others))
    gains -= game(np.where(order < own, game.row, others))
    return gains.reshape(width, draws).mean(axis=1)


def shap_sampling(game, size, seed):
    np.random.seed(seed)
    engine = shap.SamplingExplainer(game, game.background)
    return engine.shap_values(game.row[None], nsamples=size // 2, silent=True)[0]


def shap_permutation(game, size, seed):
    masker = shap.maskers.Independent(game.background, max_samples=len(game.background))
    engine = shap.PermutationExplainer(game, masker, seed=seed)
    masks = max(size // len(game.background), 2 * len(game.row) + 1)
    return engine(game.row[None], max_evals=masks, silent=True).values[0]


def shap_kernel(game, size, seed):
    np.random.seed(seed)
    engine = shap.KernelExplainer(game, game.background)
    coalitions = size // len(game.background)
    return engine.shap_values(game.row[None], nsamples=coalitions, l1_reg=False, silent=True)[0]


def _lightshap(method):
    def run(game, size, seed):
        rounds = max(1, size // (2 * len(game.row) * len(game.background)))
        result = lightshap.explain_any(
            game,
            game.row[None],
            bg_X=game.background,
            method=method,
            how="sampling",
            max_iter=rounds,
            tol=1e-12,
            random_state=seed,
            verbose=False,
        )
        return result.shap_values.ravel()

    return run


def _shapiq(name, **settings):
    def run(game, size, seed):
        width, points = len(game.row), len(game.background)

        def value(coalitions):
            mixed = np.where(np.atleast_2d(coalitions)[:, None], game.row, game.background)
            return game(mixed.reshape(-1, width)).reshape(-1, points).mean(axis=1)

        approximator = getattr(shapiq.approximator, name)(width, random_state=seed, **settings)
        found = approximator.approximate(size // points, value)
        return np.array([found[(feature,)] for feature in range(width)])

    return run


PEERS = {
    "paper": paper,
    "shap Sampling": shap_sampling,
    "shap Permutation": shap_permutation,
    "shap Kernel": shap_kernel,
    "lightshap permutation": _lightshap("permutation"),
    "lightshap kernel": _lightshap("kernel"),
    "shapiq OddSHAP": _shapiq("OddSHAP"),
    "shapiq LeverageSHAP": _shapiq("LeverageSHAP"),
    "shapiq KernelSHAP": _shapiq("KernelSHAP", pairing_trick=True),
    "shapiq RegressionMSR": _shapiq("RegressionMSR", index="SV"),
}


def on_every_row(peer, game, size, seed):
    """Returns the values, and the model rows spent per explained row."""
    values, game.spent = [], 0
    for index, row in enumerate(game.rows):
        game.row = row
        values.append(peer(game, size, 1000 * seed + index))
    return np.array(values), game.spent / len(game.rows)


def within_budget(peer, game, budget, seeds):
    """The values for each seed, at the setting that really spends about `budget` rows.

    None if no setting does. A tool may go a tenth over.
    """
    size, fitting = budget, None
    for _ in range(4):
        try:
            values, spent = on_every_row(peer, game, size, seeds[0])
        except (ValueError, np.linalg.LinAlgError):  # too few rows for this tool
            break
        if spent <= 1.1 * budget:
            fitting = (size, values)
            if spent >= 0.9 * budget:
                break
        size = int(size * min(budget / spent, 4))
    if fitting is None:
        return None
    return [fitting[1], *(on_every_row(peer, game, fitting[0], seed)[0] for seed in seeds[1:])]
