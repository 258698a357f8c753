"""`--words`, against brute force on the model's own predict."""

import io
import re
from pathlib import Path

import numpy as np
import oracle
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import xplain_cli
from xplain_cli.games.text import Text
from xplain_cli.questions.summary import answer as summary

RNG = np.random.default_rng(0)
WORDS = ["good", "great", "bad", "awful", "not", "film", "plot", "café", "very", "the"]
TEXTS = pd.Series(
    [" ".join(RNG.choice(WORDS, 6)).capitalize() + "!" for _ in range(200)], name="review"
)
LIKED = TEXTS.str.count("(?i)good|great") > TEXTS.str.count("(?i)bad|awful|not")
TABLE = pd.DataFrame(
    {"stars": LIKED + RNG.integers(1, 4, 200), "review": TEXTS, "shop": RNG.choice(["a", "b"], 200)}
)
TEXT, OWN = "Not bad, NOT good: a <great> zzz café", ["not", "bad", "good", "great", "zzz", "café"]
ALONE = {
    "tf-idf": make_pipeline(TfidfVectorizer(sublinear_tf=True), LogisticRegression()),
    "pairs of words": make_pipeline(CountVectorizer(ngram_range=(1, 2)), MultinomialNB()),
    "hashing": make_pipeline(HashingVectorizer(n_features=64), RandomForestClassifier(5)),
}
BESIDE = make_pipeline(
    make_column_transformer(
        (OneHotEncoder(), ["shop"]), (TfidfVectorizer(), "review"), remainder="passthrough"
    ),
    LogisticRegression(),
).fit(TABLE, LIKED)


def kept(flags):
    """The text with only the flagged words."""
    return [
        re.sub(r"\w\w+", lambda m, row=row: m[0] * row[m[0].lower()], TEXT)
        for _, row in flags[OWN].astype(int).iterrows()
    ]


def sizes(record, names, field="contribution"):
    return pd.DataFrame(record["contributions"]).set_index("feature")[field][names].to_numpy()


@pytest.mark.parametrize("method", ["auto", "sample"])
@pytest.mark.parametrize("name", ALONE)
def test_a_text_alone_equals_brute_force(xplain, save, name, method):
    model, flags = ALONE[name].fit(TEXTS, LIKED), pd.DataFrame(1, [0], OWN)
    files = save(model, pd.DataFrame({"review": [TEXT]}))
    found = xplain("explain", *files, "--words", "review", "--method", method, "--json").json
    (expected,) = oracle.shapley(lambda t: model.predict_proba(kept(t))[:, 1], flags, 0 * flags)
    names = [f"review: {word}" for word in OWN]
    assert (
        abs(sizes(found, names) - expected) <= 1e-9 + 4 * sizes(found, names, "std_error")
    ).all()
    assert found["baseline"] == pytest.approx(model.predict_proba([""])[0, 1])
    assert (
        list(sizes(found, names, "value")) == [2, 1, 1, 1, 1, 1]
        and len(found["contributions"]) == 6
    )


@pytest.mark.parametrize(
    "settings",
    [{}, {"ngram_range": (1, 3), "binary": True}, {"ngram_range": (2, 2), "stop_words": ["bad"]}],
    ids=str,
)
def test_a_vectorizer_gets_no_text_for_each_coalition(monkeypatch, settings):
    model, built = make_pipeline(TfidfVectorizer(**settings), MultinomialNB()), []
    explainer = xplain_cli.Explainer(model.fit(TEXTS, LIKED), TEXTS, words="review")
    monkeypatch.setattr(Text, "keeping", lambda *a, own=Text.keeping: built.append(1) or own(*a))
    flags = pd.DataFrame(1, [0], OWN)
    expected = oracle.shapley(lambda t: model.predict_proba(kept(t))[:, 1], flags, 0 * flags)
    assert explainer.explain([TEXT]).contributions == pytest.approx(expected)
    assert len(built) == 1, "only the check of the shortcut builds texts"


@pytest.mark.slow
def test_a_long_texts_intervals_hold():
    """Against the mean over many permutations, taken here on the model's own predict."""
    words = np.array([f"w{n}" for n in range(60)])
    texts = pd.Series([" ".join(RNG.choice(words, 8)) for _ in range(300)], name="review")
    model = make_pipeline(TfidfVectorizer(), MultinomialNB(alpha=0.1)).fit(
        texts, texts.str.contains("w1")
    )
    truth = np.zeros(len(words))
    for order in (RNG.permutation(len(words)) for _ in range(1500)):
        growing = [" ".join(words[order[:size]]) for size in range(len(words) + 1)]
        truth[order] += np.diff(model.predict_proba(growing)[:, 1]) / 1500
    found = xplain_cli.explain(model, [" ".join(words)], words="review", error=0.02)
    assert (abs(found.contributions - truth) <= 1.96 * found.std_errors).mean() >= 0.88


def test_words_beside_columns_equal_brute_force():
    background, row = TABLE[:12], TABLE[20:21].assign(review=TEXT)
    found = xplain_cli.Explainer(BESIDE, background, words="review").explain(row)
    wide = [
        t.drop(columns="review").assign(**dict.fromkeys(OWN, n))
        for t, n in ((row, 1), (background, 0))
    ]
    expected = oracle.shapley(
        lambda t: BESIDE.predict_proba(t.assign(review=kept(t))[list(TABLE)])[:, 1], *wide
    )
    assert found.features == ("stars", "shop", *(f"review: {word}" for word in OWN))
    assert found.contributions == pytest.approx(expected)
    shown = found._repr_html_()
    assert (
        "with review empty" in shown
        and re.search(r"background-color[^>]*>great<", shown)
        and "&lt;" in shown
    )


def test_a_function_gets_plain_words_and_a_series_is_a_column():
    texts = pd.Series(["Don't stop, don't", "stop", "", "?!"], index=[7, 8, 9, 10], name="note")
    found = xplain_cli.explain(
        lambda t: t.note.fillna("").str.lower().str.count("don't") * 2.0, texts, words="note"
    )
    assert list(found.index) == [7, 8, 9, 10] and list(found.prediction) == [4, 0, 0, 0]
    lines = [
        {e["feature"]: e["contribution"] for e in r["contributions"]} for r in found.to_records()
    ]
    assert lines[:2] == [{"note: don't": 4, "note: stop": 0}, {"note: stop": 0}]
    assert found[1].features == ("note: stop",) and found.to_frame()[
        "phi_note: don't"
    ].tolist() == [4, 0, 0, 0]


@pytest.mark.slow
def test_batch_summary_and_report_agree_with_single_rows(xplain, save, monkeypatch):
    command = (*save(BESIDE, TABLE[:14]), "--words", "review", "--jobs", 1)
    records = xplain("batch", *command, "--json").records
    assert records[9] == xplain("explain", *command, "--row", 9, "--json").json
    table = pd.read_csv(io.StringIO(xplain("batch", *command).out))
    assert list(table.feature) == [e["feature"] for r in records for e in r["contributions"]]
    expected = table.contribution.abs().groupby(table.feature).sum() / 14
    found = xplain("summary", *command, "--json").json["features"]
    assert {e["feature"]: e["mean_abs_contribution"] for e in found} == pytest.approx(
        expected.to_dict()
    )
    monkeypatch.setattr(summary, "_MOST_WORDS", 3)
    names = [each["feature"] for each in xplain("summary", *command, "--json").json["features"]]
    assert len(names) == 6 and "review: (other words)" in names
    assert xplain("report", *command, "-o", "r.html", "--explore").status == 0
    assert "<mark" in Path("r.html").read_text("utf-8")
    assert xplain("batch", *command, "--layout", "wide").fails("no wide table", status=2)


def test_a_leading_text_names_the_flag_and_a_long_one_is_refused(xplain, save):
    files = save(ALONE["tf-idf"].fit(TEXTS, LIKED), TEXTS[:5].to_frame())
    assert "add --words review" in xplain("explain", *files, "--row", 0).err
    long = TEXTS[:9].mask(TEXTS[:9].index == 8, " ".join(f"w{n}" for n in range(1001)))
    assert xplain("batch", *save(BESIDE, TABLE[:9].assign(review=long)), "--words", "review").fails(
        "row 8", "1,000"
    )
    assert xplain("explain", *files, "--row", 0, "--words", "stars").fails("no column of text")


def test_words_are_not_suggested_for_a_few_long_levels(xplain):
    pd.DataFrame({"status": ["no checking account", "in the red"] * 30}).to_csv(
        "d.csv", index=False
    )
    Path("score.py").write_text("def predict(rows):\n    return rows.status.str.len()\n")
    answer = xplain("explain", "score.py:predict", "d.csv", "--row", 0)
    assert answer.status == 0 and "--words" not in answer.err
