"""The docs' commands run, give the right answers, and print what the docs say."""

import re
import shlex

import joblib
import numpy as np
import oracle
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from page_text import everything_in
from samples import ROOT, TITANIC, ZOO
from sklearn.metrics import log_loss, roc_auc_score

import xplain_cli
from xplain_cli.cli.flags import flags_of, spellings
from xplain_cli.cli.main import QUESTIONS
from xplain_cli.core.feedback import DOUBTS

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
FEATURES = ["pclass", "sex", "age", "sibsp", "parch", "fare", "embarked"]
FIGURE = re.compile(r"[+-]?\d+\.\d+")
BAR = re.compile("[█▌▐│]")
LAST_DIGIT = 0.001  # Tables of probabilities have three decimals.


def blocks(kind):
    pattern = re.compile(rf"^```{kind}\n(.*?)^```", re.DOTALL | re.MULTILINE)
    return [block for page in PAGES for block in pattern.findall(page.read_text("utf-8"))]


def figures_in(text):
    return [float(figure) for figure in FIGURE.findall(text)]


def assert_shown(printed, label, *values):
    """Some line starts with the label and has all these values, to three decimals."""
    lines = [line for line in printed.splitlines() if line.strip().startswith(f"{label} ")]
    rounded = {round(float(value), 3) for value in values}
    assert any(rounded <= set(figures_in(line)) for line in lines), (label, rounded, printed)


def assert_is_a_picture(path):
    from matplotlib.image import imread

    assert imread(path).std() > 0


class Titanic:
    """What the sample model of the Titanic's passengers should be said to do."""

    def __init__(self, model):
        self.model = model
        self.table = pd.read_csv(TITANIC)
        self.features = self.table[FEATURES]
        self.predict = oracle.probability(model)
        self.predictions = self.predict(self.features)
        self.interactions_of_row_5 = oracle.interactions(
            self.predict, self.features.iloc[[5]], self.features
        )

        # Brute force on every row would take many minutes. So these are xplain's own values, once
        # they match brute force on one row and add up to the prediction on all.
        values = xplain_cli.explain(model, self.features).contributions
        self.contributions = pd.DataFrame(values, columns=FEATURES)
        for name in FEATURES:
            sets = self.interactions_of_row_5.items()
            share = sum(size / len(members) for members, size in sets if name in members)
            assert self.contributions.loc[5, name] == pytest.approx(share, abs=1e-9)
        assert_allclose(values.sum(axis=1), self.predictions - self.predictions.mean(), atol=1e-9)

    def shares_of_gap(self, in_a, in_b):
        """The mean contributions of the rows in B, with those in A as the background."""
        explained = xplain_cli.explain(self.model, self.features[in_b], self.features[in_a])
        return explained.contributions.mean(axis=0)

    def predict_changed(self, row, **cells):
        return self.predict(self.features.iloc[[row]].assign(**cells))[0]


@pytest.fixture(scope="module")
def titanic(models):
    return Titanic(joblib.load(models / "titanic.pkl"))


@pytest.fixture
def checkout(xplain, models, tmp_path):
    (tmp_path / "models").symlink_to(models)
    (tmp_path / "sample_data").symlink_to(ROOT / "sample_data")
    return lambda command: xplain(*shlex.split(command)[1:])


def check_inspect(printed, titanic):
    types = dict(re.findall(r"^(\w+) +(number|category) ", printed, re.MULTILINE))
    assert types == dict.fromkeys(FEATURES, "number") | {"sex": "category", "embarked": "category"}
    for words in (
        "RandomForestClassifier",
        "1,309 rows",
        "exact (tree)",
        "female, male",
        "C, Q, S",
    ):
        assert words in printed


def check_saved_chain(printed, titanic):
    assert "medians → encoders → scaler → model" in printed
    names = ("medians", "encoders", "scaler", "model")
    saved = {name: joblib.load(f"models/titanic_project/{name}.pkl") for name in names}
    prepared = titanic.features.drop(columns="embarked").fillna(saved["medians"])
    prepared["sex"] = saved["encoders"]["sex"].transform(prepared["sex"])
    expected = saved["model"].predict_proba(saved["scaler"].transform(prepared))[5, 1]
    explained = xplain_cli.explain("titanic.toml", titanic.table.iloc[[5]], titanic.table)
    assert_allclose(explained.prediction, [expected])


def check_explain(printed, titanic):
    assert_shown(printed, "Baseline", titanic.predictions.mean())
    for name in FEATURES:
        assert_shown(printed, name, titanic.contributions.loc[5, name])
    assert_shown(printed, "Prediction", titanic.predictions[5])
    assert_is_a_picture("why.png")


def check_batch(printed, titanic):
    written = pd.read_csv("contributions.csv")
    assert_allclose(written.prediction, titanic.predictions)
    assert_allclose(written[[f"phi_{name}" for name in FEATURES]], titanic.contributions, atol=1e-9)


def check_batch_with_names(printed, titanic):
    check_batch(printed, titanic)
    assert list(pd.read_csv("contributions.csv").id) == list(titanic.table.name)


def check_top_three(printed, titanic):
    written = pd.read_json("top.jsonl", lines=True, precise_float=True)
    assert_allclose(written.prediction, titanic.predictions)
    for row, entries in enumerate(written.contributions):
        expected = titanic.contributions.loc[row]
        largest = expected.abs().nlargest(3).index
        assert [entry["feature"] for entry in entries] == [*largest, "(4 other features)"]
        values = [entry["contribution"] for entry in entries]
        assert values == pytest.approx([*expected[largest], expected.drop(largest).sum()], abs=1e-9)


def check_interactions(printed, titanic):
    for names in (["sex"], ["pclass"], ["pclass", "fare"], ["pclass", "sex"], ["sex", "age"]):
        assert_shown(printed, " × ".join(names), titanic.interactions_of_row_5[frozenset(names)])


def check_summary(printed, titanic):
    for name in FEATURES:
        assert_shown(printed, name, titanic.contributions[name].abs().mean())
    assert_shown(printed, "sex", *titanic.contributions.sex.groupby(titanic.table.sex).mean())


def check_compare(printed, titanic):
    animals = pd.read_csv(ZOO).drop(columns=["animal", "type"])
    bayes = joblib.load("models/zoo_bayes.pkl")
    tree = joblib.load("models/zoo_tree.pkl")
    agreeing = (bayes.predict(animals) == tree.predict(animals)).sum()
    assert f"agree on {agreeing} rows" in printed
    sizes = np.abs(xplain_cli.explain(tree, animals).contributions).mean(axis=0)
    for name in ("milk", "feathers", "legs", "toothed"):
        assert_shown(printed, name, sizes[animals.columns.get_loc(name)])


def check_report(printed, titanic):
    check_summary(printed, titanic)
    page = everything_in("report.html")
    for name in FEATURES:
        assert f"{titanic.contributions[name].abs().mean():.3f}" in page


def check_report_with_outcomes(printed, titanic):
    check_report(printed, titanic)
    page = everything_in("report.html")
    means = pd.Series(titanic.predictions).groupby(titanic.table.sex).mean()
    loss = log_loss(titanic.table.survived, titanic.predictions)
    for value in (loss, means["female"], means["male"], means["female"] - means["male"]):
        assert f"{value:.3f}" in page


def check_report_with_a_row(printed, titanic):
    check_report(printed, titanic)
    page = everything_in("report.html")
    assert titanic.table.name[0] in page
    loss = log_loss(titanic.table.survived, titanic.predictions)
    for value in (loss, titanic.predictions[0], titanic.contributions.sex[0]):
        assert f"{value:.3f}" in page


def check_gap_in_auc(printed, titanic):
    auc = {
        sex: roc_auc_score(rows.survived, titanic.predictions[rows.index])
        for sex, rows in titanic.table.groupby("sex")
    }
    assert_shown(printed, "A: female", auc["female"])
    assert_shown(printed, "B: male", auc["male"])
    assert_shown(printed, "Gap", auc["male"] - auc["female"])


def check_gap_by_age(printed, titanic):
    bands = re.findall(r"^([\d.]+) to ([\d.]+) ", printed, re.MULTILINE)
    age = titanic.table.age
    levels = {f"{low} to {high}": age.between(float(low), float(high)) for low, high in bands}
    levels["(blank)"] = age.isna()
    assert (sum(levels.values()) == 1).all()  # Each row is in one level.

    (first_label, in_first), *later = levels.items()
    first_mean = titanic.predictions[in_first].mean()
    assert_shown(printed, first_label, first_mean)
    for label, in_level in later:
        mean = titanic.predictions[in_level].mean()
        shares = titanic.shares_of_gap(in_first, in_level)
        assert_shown(printed, label, mean, mean - first_mean, max(shares, key=abs))
    assert_is_a_picture("trend.png")


def check_gap_in_rates(printed, titanic):
    shares = titanic.shares_of_gap(titanic.table.sex == "male", titanic.table.sex == "female")
    for name, share in zip(FEATURES, shares, strict=True):
        assert_shown(printed, name, share)
    rates = pd.Series(titanic.predictions > 0.5).groupby(titanic.table.sex).mean()
    assert f"{rates['male']:.1%} for male and {rates['female']:.1%} for female" in printed
    assert f"{rates['female'] / rates['male']:.2f}" in printed


def check_reasons(printed, titanic):
    written = pd.read_csv("reasons.csv")
    is_adverse = titanic.predictions < 0.2
    assert list(written.row) == list(np.flatnonzero(is_adverse))
    assert_allclose(written.prediction, titanic.predictions[is_adverse])

    # The background is the fifth of the other rows that lies nearest the cut-off.
    edge = np.quantile(titanic.predictions[~is_adverse], 0.2)
    near = titanic.features[~is_adverse & (titanic.predictions <= edge)]
    first = written.iloc[0]
    (values,) = oracle.shapley(titanic.predict, titanic.features.iloc[[first.row]], near)
    for place, index in enumerate(np.argsort(values)[:4], start=1):
        assert first[f"reason_{place}"] == FEATURES[index]
        assert first[f"contribution_{place}"] == pytest.approx(values[index])


def check_changed_row(printed, titanic):
    now = titanic.predictions[700]
    with_class = titanic.predict_changed(700, pclass=1)
    with_fare = titanic.predict_changed(700, fare=80)
    with_both = titanic.predict_changed(700, pclass=1, fare=80)
    assert_shown(printed, "Now:", now)
    assert_shown(printed, "fare", (with_fare - now + with_both - with_class) / 2)
    assert_shown(printed, "pclass", (with_class - now + with_both - with_fare) / 2, with_both)


def check_ways(printed, titanic):
    written = pd.read_csv("ways.csv")
    is_asked = (titanic.table.age < 10) & (titanic.predictions <= 0.5)
    assert sorted(set(written.row)) == list(np.flatnonzero(is_asked))
    assert_allclose(written.prediction, titanic.predictions[written.row])
    assert (written.status == "found").any()
    for (row, _), changes in written.dropna(subset="feature").groupby(["row", "option"]):
        cells = dict(zip(changes.feature, changes.to, strict=True))
        prediction = titanic.predict_changed(row, **cells)
        assert prediction > 0.5
        assert_allclose(changes.new_prediction, prediction)
        assert "sex" not in cells
        assert float(cells.get("age", np.inf)) > titanic.table.age[row]

    # A row that is given no way has none that changes just one of the free features.
    for row in written.row[written.feature.isna()]:
        for name in ("pclass", "sibsp", "parch", "fare", "embarked"):
            values = titanic.features[name].dropna().unique()
            changed = titanic.features.iloc[[row] * len(values)].assign(**{name: values})
            assert titanic.predict(changed).max() <= 0.5


# Each command in the docs' `sh` blocks, without its files, and the check of its answer.
CHECKS = {
    "inspect": check_inspect,
    "inspect --id-column name": check_inspect,
    "inspect --save titanic.toml": check_saved_chain,
    "explain --row 5 --plot why.png": check_explain,
    "batch -o contributions.csv": check_batch,
    "batch --id-column name -o contributions.csv": check_batch_with_names,
    "batch --json --top 3 -o top.jsonl": check_top_three,
    "interactions --row 5": check_interactions,
    "summary": check_summary,
    "compare": check_compare,
    "report -o report.html": check_report,
    "report --target survived --by sex -o report.html": check_report_with_outcomes,
    "report --target survived --id-column name --row 0 -o report.html": check_report_with_a_row,
    "gap --by sex --target survived --metric auc": check_gap_in_auc,
    "gap --by age --against first --plot trend.png": check_gap_by_age,
    "gap --by sex --against-level male --above 0.5": check_gap_in_rates,
    "reasons --below 0.2 --against near -o reasons.csv": check_reasons,
    "whatif --row 700 --set pclass=1 --set fare=80": check_changed_row,
    "whatif --where 'age<10' --above 0.5 --only-up age --fix sex -o ways.csv": check_ways,
}


def without_files(command):
    return re.sub(r"^xplain | (models|sample_data)/\S+", "", command)


COMMANDS = [line for block in blocks("sh") for line in block.splitlines()]


def test_every_command_has_a_check():
    assert sorted(map(without_files, COMMANDS)) == sorted(CHECKS)


@pytest.mark.slow
@pytest.mark.parametrize("command", COMMANDS, ids=without_files)
def test_a_command_gives_the_right_answer(checkout, titanic, command):
    outcome = checkout(command)
    assert outcome.status == 0, outcome.err
    CHECKS[without_files(command)](outcome.out, titanic)


def lines_by_words(output):
    """Each line of an output, under what is left of it without its figures, bar and padding.

    The order of the lines is dropped, and so are the rows of a chart whose figures are all zero:
    where values tie, the rounding in a scikit-learn release decides which comes first.
    """
    lines = {}
    for line in output.splitlines():
        is_zero_row = BAR.search(line) and not any(figures_in(line))
        if line and not is_zero_row:
            words = " ".join(BAR.sub("", FIGURE.sub("#", line)).split())
            lines.setdefault(words, []).append(line)
    return lines


def sampling_error(row):
    """The first error in a row of a sampled table."""
    return float(re.search(r"±(\d+\.\d+)", row)[1])


@pytest.mark.parametrize("block", blocks("console"), ids=lambda block: block.split()[2])
def test_a_command_prints_what_is_shown(checkout, block):
    command, _, shown = block.removeprefix("$ ").partition("\n")
    outcome = checkout(command)
    for notice in re.findall(r"^Notice: .*\n", shown, re.MULTILINE):
        assert notice in outcome.err
        shown = shown.replace(notice, "")
    footer = shown.splitlines()[-1]
    assert outcome.out.splitlines()[-1] == footer

    shown_lines = lines_by_words(shown)
    printed_lines = lines_by_words(outcome.out)
    assert sorted(printed_lines) == sorted(shown_lines)
    for words in shown_lines:
        for expected, printed in zip(shown_lines[words], printed_lines[words], strict=True):
            tolerance = 0
            if "sampled" in footer and BAR.search(expected):
                # Another NumPy may draw other samples. The two intervals must then overlap.
                tolerance = sampling_error(expected) + sampling_error(printed) + 1.5 * LAST_DIGIT
            assert figures_in(printed) == pytest.approx(figures_in(expected), abs=tolerance), words


@pytest.mark.slow
def test_the_python_example(checkout, titanic, capfd):
    (example,) = blocks("python")
    names = {}
    exec(example, names)
    printed = capfd.readouterr().out
    assert all(words in printed for words in ("10 rows", "is adverse", "wanted: above 0.5"))

    result = names["result"].to_frame()
    assert_allclose(result.prediction, titanic.predictions[:10])
    players = [["sibsp", "parch"], ["pclass"], ["sex"], ["age"], ["fare"], ["embarked"]]
    (values,) = oracle.shapley(titanic.predict, titanic.features[:1], titanic.features, players)
    assert_allclose(result[["phi_family", "phi_pclass", "phi_sex"]].iloc[0], values[:3])
    assert_is_a_picture("waterfall.png")
    first_adverse = 690 + np.argmax(titanic.predictions[690:710] < 0.2)
    assert_shown(printed, titanic.table.name[first_adverse], titanic.predictions[first_adverse])
    assert_shown(printed, "Now:", titanic.predictions[700])


@pytest.mark.slow
def test_the_example_for_users_of_shap_gets_the_same_values_as_shap(checkout):
    pytest.importorskip("shap")
    pytest.importorskip("xgboost")
    (example,) = [block for block in blocks("py") if "import shap" in block]
    exec(example, {})  # It ends with its own assertions.


def test_every_command_and_flag_is_in_the_reference():
    reference = (ROOT / "docs/reference.md").read_text("utf-8")
    for name, question in QUESTIONS.items():
        assert re.search(f"`xplain {name}[` ]", reference), name
        for flag in (flag for keyword in flags_of(question) for flag in spellings(keyword)):
            assert re.search(f"`{flag}[` ]", reference), flag


def test_every_doubt_is_described():
    page = (ROOT / "docs/doubts.md").read_text("utf-8")
    assert sorted(re.findall(r"^\| `([a-z-]+)` \|", page, re.MULTILINE)) == sorted(DOUBTS)


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\(([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), target


def anchors_of(page):
    """The fragments that link to a page's headings, spelled as GitHub does."""
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_to_sections_lead_to_headings():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\(([^)#]*)#([^)]+)\)", page.read_text("utf-8")):
            linked_page = page.parent / target if target else page
            assert anchor in anchors_of(linked_page), (page.name, target, anchor)
