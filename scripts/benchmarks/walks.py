"""The simple sampler that xplain's must not fall behind, on xplain's own fast model calls.

For each background row in turn, walk from it to the explained row in a random order, and back.
"""

import numpy as np

MOST_ROWS = 1_000_000  # as for xplain, by default


def walk(play, row, output, points, differing, rng):
    """(walks, players): each player's mean step, over an order and its reverse."""
    differing = differing[points]
    sizes = differing.sum(axis=1)
    rank = np.argsort(np.argsort(rng.random(differing.shape) + ~differing, axis=1), axis=1)
    steps = np.arange(differing.shape[1] + 1)
    which, step = np.nonzero((steps > 0) & (steps < sizes[:, None]))
    inside = (rank[which] < step[:, None]).T
    scores = play.values(row, np.tile(points[which], 2), np.hstack([inside, ~inside]))[:, output]
    total = play.predictions[row, output] - play.game.background.scores[points, output]
    levels = np.where(steps == 0, -1.0, 1.0) * total[:, None] / 2
    levels[which, step] = (scores[: len(which)] - scores[len(which) :]) / 2
    return np.take_along_axis(np.diff(levels, axis=1), rank, axis=1) * differing


def estimate(points, steps, shares):
    """Values and variances: between rows until every row has two walks, and then within rows.

    With fewer repeats than that, the intervals hold only 75% to 94% of the true values.
    """
    visits = np.bincount(points, minlength=len(shares))
    if len(points) < 2 * len(shares):
        return steps.mean(axis=0), steps.var(axis=0, ddof=1) / len(points)
    means = np.zeros((len(shares), steps.shape[1]))
    np.add.at(means, points, steps / visits[points, None])
    within = ((steps - means[points]) ** 2).sum(axis=0) / (len(points) - len(shares))
    return shares @ means, within * (shares**2 / visits).sum()


def to_default_error(engine, frame, errors):
    play, _ = engine.choice.sampler.quickest(engine.play(frame))
    rng, found = np.random.default_rng(0), []
    output, shares = engine.outputs(play.predictions)[0, 0], play.game.background.shares
    for row, error in enumerate(errors):
        order, steps, wanted = rng.permutation(len(shares)), np.empty((0, play.keys.shape[1])), 100
        differing = play.differing(row)
        most = MOST_ROWS // max(1, 2 * np.count_nonzero(differing) // len(shares) - 2)
        while True:
            points = np.resize(order, wanted)
            steps = np.vstack(
                [steps, walk(play, row, output, points[len(steps) :], differing, rng)]
            )
            values, variances = estimate(points, steps, shares)
            shortfall = 1.96**2 * variances.max() / error**2
            if shortfall <= 1 or wanted >= most:
                break
            wanted = min(most, int(wanted * np.clip(1.1 * shortfall, 1.2, 6)))
            if len(steps) < 2 * len(shares):
                wanted = min(wanted, 2 * len(shares))
        found.append(values)
    return np.array(found)
