"""A model's form, link(trees + terms + heads), prepared for a game and checked against `predict`.

Adapters read the form from a library's internals, so nothing in it is trusted until it has matched
the model's own predict: on the background, on masked samples and on every explained row. A
mismatch raises `UnsupportedModel`, which `fallback.with_fallback` handles.

Three kinds of number are kept apart. The *sums* are what the trees, terms and heads add up to. The
link turns them into *scores*. The *outputs* are the columns of the model's predict: they are the
scores, except that two classes may share one score (see `OutputMap`).
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xplain_cli.algorithms.fallback import report_fallback
from xplain_cli.algorithms.forest import Forest
from xplain_cli.algorithms.linear import player_terms
from xplain_cli.algorithms.prediction import sum_of_leaves
from xplain_cli.algorithms.treeshap.fixed_point import weight_rounding
from xplain_cli.core.arrays import FloatArray, IndexArray, Mask, dense
from xplain_cli.core.options import Options
from xplain_cli.games.blocks import Block
from xplain_cli.games.encoder import Encoder
from xplain_cli.games.game import Batch, Game
from xplain_cli.models.adapters.base import PROBABILITY
from xplain_cli.models.decomposition import decompose
from xplain_cli.models.heads import Head
from xplain_cli.models.model import Model
from xplain_cli.models.sums import LinearTerms, LinkedSum
from xplain_cli.models.trees import UnsupportedModel

# These bound the cost of the checks. A misreading shows on nearly every row that it touches.
_MASKED_SAMPLES_PER_ROW = 32
_MOST_MASKED_SAMPLES = 256
_BACKGROUND_ROWS_CHECKED = 4096

# How far rounding may move a number, as a share of its size.
_FLOAT64_PRECISION = 1e-9  # with room for a sum of thousands of leaves
_FLOAT32_PRECISION = 1e-5  # Heads are sampled in float32, and some libraries' links are float32.
_FLOAT64_TERM_PRECISION = 1e-14  # of the terms' total size, for one dot product
_FLOAT32_TERM_PRECISION = 2e-6
_LINK_INPUT_PRECISION = 1e-4  # of a sum's spread: a link's parts may round to float32 in between.


def read_form(encoder: Encoder, options: Options) -> LinkedSum | None:
    """The form that the model's adapter states, not yet checked.

    The result is None if the model has none, or if the options leave no use for one.
    """
    if options.method == "enumerate":
        return None
    try:
        form = decompose(encoder.model, encoder.steps)
        if form is not None and form.trees is not None and not form.trees.trees:
            raise UnsupportedModel("it has no trees")
    except UnsupportedModel as reason:
        report_fallback(reason)
        return None
    return form


@dataclass(frozen=True)
class OutputMap:
    """Which of a form's scores gives each of the model's outputs: offset + sign * scores[index].

    Each output usually has a score of its own. But two classes may share the second's score. The
    first's output is then 1 or 0 less that score, so every change in it has the opposite sign.
    Without a link, the scores are the sums. Each array is (outputs,).
    """

    index: IndexArray
    sign: IndexArray
    offset: FloatArray

    @classmethod
    def of(cls, model: Model, scores: int) -> "OutputMap":
        """For a form of `model` that has so many scores."""
        at_zero = model.both_classes(np.zeros((1, scores)))[0]
        if len(at_zero) > scores:
            return cls.sharing(score=0, total=at_zero.sum())
        return cls(np.arange(scores), np.ones(scores, int), np.zeros(scores))

    @classmethod
    def sharing(cls, score: int, total: float) -> "OutputMap":
        """For two classes whose outputs add up to `total`, and of which the second is `score`."""
        return cls(np.array([score, score]), np.array([-1, 1]), np.array([total, 0.0]))

    def level(self, scores: FloatArray, output: int) -> FloatArray:
        """One output's values, (...), from (scores, ...). The float type is kept."""
        score = scores[self.index[output]]
        if self.sign[output] > 0:
            return np.asarray(score)
        return np.asarray(float(self.offset[output]) - score)

    def changes(
        self, score_changes: FloatArray, outputs: IndexArray | list[int], axis: int = 0
    ) -> FloatArray:
        """Changes in the `outputs`, from changes in the scores, which lie along `axis`.

        It serves anything that is linear in differences, such as Shapley values and interactions.
        """
        picked = score_changes.take(self.index[outputs], axis=axis)
        np.moveaxis(picked, axis, 0)[self.sign[outputs] < 0] *= -1
        return picked


class Features(NamedTuple):
    """Rows as the form reads them. A part that the model lacks is empty."""

    tested: FloatArray  # (columns, rows) what the trees compare with their thresholds
    terms: FloatArray  # (players, rows, sums) each measured from the first background row's
    inputs: tuple[FloatArray, ...]  # (features, rows) for each head

    def take(self, rows: IndexArray) -> "Features":
        return Features(
            self.tested.take(rows, axis=1),
            self.terms.take(rows, axis=1),
            tuple(inputs.take(rows, axis=1) for inputs in self.inputs),
        )


class CheckedRows(NamedTuple):
    """Rows on which the form has matched the model's own predict."""

    features: Features
    sums: FloatArray  # (rows, sums)


class CheckedForm:
    """A stated form, prepared for one game. Making it checks it on the background.

    Pass each batch through `check` before computing anything for its rows.
    """

    def __init__(self, stated: LinkedSum, game: Game) -> None:
        assert game.masker.mixes_rows, "a form stands in for predict only on mixes of two rows"
        self.stated = stated
        self.game = game
        background = game.background
        self.forest: Forest | None = None
        self.intercept: FloatArray = np.zeros(1) + stated.constant  # (sums,)
        self._precision = _FLOAT32_PRECISION if stated.heads else _FLOAT64_PRECISION
        if stated.trees is not None:
            self.forest = Forest(stated.trees, background.pool.input_owners(stated.trees.sources))
            self.intercept = self.intercept + stated.trees.intercept
            heads_precision = _FLOAT32_PRECISION if stated.heads else 0.0
            self._precision = max(stated.trees.tolerance, heads_precision)
        self._origin = self._terms(background.pool.rows(np.zeros(1, np.intp)))
        self.pool = self.features(background.pool)

        # The model's rounding follows its largest partial sum, which may dwarf its scores.
        self._rounding = self._precision * np.abs(self.intercept)
        if stated.terms is not None:
            self.intercept = self.intercept + stated.terms.intercept + self._origin.sum(axis=(0, 1))
            self._rounding = self._rounding + self._rounding_of_terms(stated.terms)

        step = 1 + len(background) // _BACKGROUND_ROWS_CHECKED if stated.is_plain else 1
        compared = slice(None, None, step)
        sums = self.predict(self.features(background.rows(compared)))
        self._rounding = np.maximum(self._rounding, self._precision * np.abs(sums).max(axis=0))
        if stated.link is not None:
            self._rounding = np.maximum(self._rounding, _LINK_INPUT_PRECISION * sums.std(axis=0))
        self.compare(sums, background.scores[compared], "the background")

        self.background_sums = sums  # (rows, sums). A plain form may skip rows.
        self.output_map = self._map_outputs(sums)
        self.weight_rounding = weight_rounding(background.weights)
        self.used = used_players(stated, game)

    def check(self, batch: Batch) -> CheckedRows:
        """Compare with the model's predict on the batch's rows and on masked samples of them."""
        self.check_masked_samples(batch)
        features = self.features(batch.rows)
        sums = self.predict(features)
        self.compare(sums, batch.predictions, "the explained rows")
        return CheckedRows(features, sums)

    def check_masked_samples(self, batch: Batch) -> None:
        """The first half of `check`. It is enough where the rows' values are added up anyway."""
        rng = np.random.default_rng(0)
        size = min(_MASKED_SAMPLES_PER_ROW * len(batch), _MOST_MASKED_SAMPLES)
        background = self.game.background
        explained = batch.rows.rows(rng.integers(len(batch), size=size))
        both = explained.then(background.rows(rng.integers(len(background), size=size)))
        absent = rng.random((len(self.game.players), size)) < rng.random(size)
        mixed = both.mix((np.arange(size) + size * absent).__getitem__, size)
        predictions = self.game.encoder.predict_mixed(mixed)
        self.compare(self.predict(self.features(mixed)), predictions, "mixed rows")

    def compare(self, sums: FloatArray, predictions: FloatArray, where: str) -> None:
        """Check (rows, sums) against the model's own (rows, outputs) for the same rows."""
        outputs = self.outputs(sums)
        if outputs.shape != predictions.shape:
            raise UnsupportedModel("as read, it has other outputs than its own predict")
        if not (np.abs(outputs - predictions) <= self._tolerance(sums, outputs)).all():
            # The words are the same for every batch, so that the user is told only once.
            raise UnsupportedModel(f"as read, it differs from its own predict on {where}")

    def features(self, block: Block) -> Features:
        """Encoded rows as the form reads them, with no check."""
        tested = np.zeros((0, len(block))) if self.forest is None else self.forest.table(block)
        # Measured from one row, so that a constant column's term is exactly 0.
        terms = self._terms(block) - self._origin
        inputs = tuple(_head_inputs(head, block) for head, _ in self.stated.heads)
        return Features(tested, terms, inputs)

    def predict(self, rows: Features) -> FloatArray:
        """The (rows, sums)."""
        pairs = zip(self.stated.heads, rows.inputs, strict=True)
        heads = sum(head.predict(inputs.T) @ mix for (head, mix), inputs in pairs)
        return np.asarray(self.without_heads(rows) + heads)

    def without_heads(self, rows: Features) -> FloatArray:
        """The part of the (rows, sums) that the intercept, terms and trees make."""
        leaves = 0.0 if self.forest is None else sum_of_leaves(self.forest, rows.tested)
        return np.asarray(self.intercept + rows.terms.sum(axis=0) + leaves)

    def link(self, sums: FloatArray) -> FloatArray:
        """(scores, ...) from (sums, ...). Without a link, the result is `sums` itself."""
        return sums if self.stated.link is None else self.stated.link(sums)

    def outputs(self, sums: FloatArray) -> FloatArray:
        """(rows, outputs) from (rows, sums)."""
        return self.game.encoder.model.both_classes(self.link(sums.T).T)

    def rounding(self, sums: FloatArray) -> FloatArray:
        """How far the model's own arithmetic may take these (rows, sums)."""
        return np.asarray(np.maximum(self._rounding, self._precision * np.abs(sums)))

    def _map_outputs(self, background_sums: FloatArray) -> OutputMap:
        """Which score gives each output, with one sum for two classes where that is enough."""
        model = self.game.encoder.model
        scores = len(self.link(background_sums[:1].T))
        # A forest has a sum for each of two classes' probabilities, and one of them is enough.
        if self.stated.is_plain and scores == 2 and model.scale == PROBABILITY:
            totals = background_sums.sum(axis=1)
            if model.two_classes and np.abs(totals - 1).max() <= self._precision:
                return OutputMap.sharing(score=1, total=1.0)
        return OutputMap.of(model, scores)

    def _tolerance(self, sums: FloatArray, outputs: FloatArray) -> FloatArray:
        """(rows, outputs): how far rounding, in these sums and the link, moves their outputs."""
        rounding = self.rounding(sums)
        relative = _FLOAT64_PRECISION if self.stated.link is None else _FLOAT32_PRECISION
        total = relative * np.maximum(np.abs(outputs), self.game.magnitudes)
        for step in np.eye(sums.shape[1]):
            moved = [self.outputs(sums + sign * step * rounding) for sign in (-1, 1)]
            total += np.abs(np.array(moved) - outputs).max(axis=0)
        return np.asarray(total)

    def _terms(self, block: Block) -> FloatArray:
        """(players, rows, sums), with no players if the form has no linear terms."""
        linear = self.stated.terms
        if linear is None:
            return np.zeros((0, len(block), len(self.intercept)))
        owners = block.input_owners(linear.sources)
        if len(owners) != len(linear.weights):
            raise UnsupportedModel("its coefficients do not match its columns")
        return player_terms(linear, block, owners, len(self.game.players))

    def _rounding_of_terms(self, linear: LinearTerms) -> FloatArray:
        """(sums,): how far rounding may move the total of the linear terms."""
        sizes = np.abs(self.pool.terms + self._origin).sum(axis=0).max(axis=0)
        sizes += np.abs(linear.intercept)
        types = (getattr(self.game.background.pool.data, "dtype", None), linear.weights.dtype)
        precision = _FLOAT32_TERM_PRECISION if np.float32 in types else _FLOAT64_TERM_PRECISION
        return np.asarray(precision * sizes)


def used_players(form: LinkedSum | None, game: Game) -> Mask:
    """A mask of the players that some split or coefficient reads. The rest are provably null."""
    if form is None:
        return np.ones(len(game.players), bool)
    used = np.zeros(len(game.players), bool)
    pool = game.background.pool
    if form.trees is not None:
        owners = pool.input_owners(form.trees.sources)
        tested = form.trees.joined("feature")[form.trees.joined("left") >= 0]
        used[owners[tested[tested < len(owners)]]] = True
    if form.terms is not None:
        used[pool.input_owners(form.terms.sources)[form.terms.weights.any(axis=1)]] = True
    for head, _ in form.heads:
        used[pool.input_owners(head.sources)] = True
    return used


def _head_inputs(head: Head, block: Block) -> FloatArray:
    """The (features, rows) that a head reads, for some encoded rows."""
    assert head.recode is not None
    numbers = head.recode(block.whole())
    if not numbers.shape[1] == head.width == len(block.input_owners(head.sources)):
        raise UnsupportedModel("its weights do not match its columns")
    return np.ascontiguousarray(dense(numbers).T)
