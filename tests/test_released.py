"""Scripts and unfinished batches from version 0.1.0 keep working."""

import hashlib
import json
import shutil
from pathlib import Path

import joblib
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from released_cases import BATCH, RELEASED, STOPPED, interface, write_inputs

import xplain_cli

PINNED = json.loads((RELEASED / "interface.json").read_text())


@pytest.fixture(autouse=True)
def inputs(xplain):
    write_inputs()


@pytest.mark.slow
def test_every_flag_field_header_and_attribute_is_still_there(xplain):
    found = interface(lambda *arguments: xplain(*arguments).out)
    lost = {where: set(names) - set(found[where]) for where, names in PINNED["names"].items()}
    # This cannot act, so the help leaves it out. It is still taken, with a notice.
    lost["inspect --help"].remove("--jobs")
    assert not any(lost.values()), lost


def test_every_keyword_is_still_taken():
    keywords = PINNED["keywords"] | {"raw": True}
    found = xplain_cli.explain(model="model.pkl", frame="data.csv", background=None, **keywords)
    assert found.contributions.shape == (40, 6)


def restore(name):
    """A pickle's bytes vary with the libraries, so the state gets the hash of today's."""
    path = Path(shutil.copytree(RELEASED / name, f"{name}.partial"), "state.json")
    state = json.loads(path.read_text())
    digest = hashlib.sha256(Path("model.pkl").read_bytes()).hexdigest()
    state["made"]["files"]["model"]["sha256"] = digest
    path.write_text(json.dumps(state))
    return state


def read(name):
    if name.endswith(".jsonl"):
        records = [json.loads(line) for line in Path(name).read_text().splitlines()]
        lines = pd.json_normalize(records, "contributions", ["row", "baseline"]).infer_objects()
        return lines[["row", "baseline", "feature", "contribution"]]
    return pd.read_csv(name) if name.endswith(".csv") else pd.read_parquet(name)


@pytest.mark.parametrize("repeats_flags", [True, False])
@pytest.mark.parametrize("name", STOPPED)
def test_its_unfinished_batch_is_finished_with_the_saved_options(xplain, name, repeats_flags):
    state, flags = restore(name), STOPPED[name].split()
    assert 0 < state["next_row"] < 40
    resumed = xplain(*BATCH, "-o", name, "--resume", *flags * repeats_flags)
    assert resumed.status == 0 and f"Resuming after {state['rows']} " in resumed.err, resumed.err
    if not name.endswith(".parquet"):
        assert Path(name).read_bytes().startswith((RELEASED / name / "rows").read_bytes())
    assert xplain(*BATCH, "-o", f"new-{name}", "--background-size", 1000, *flags).status == 0
    found, expected = read(name), read(f"new-{name}")
    assert list(found.row) == list(expected.row)
    assert_allclose(found.baseline, expected.baseline, rtol=1e-12)
    pd.testing.assert_frame_equal(found, expected, atol=0.05 if "sample" in name else 1e-12)


def test_an_option_that_differs_from_the_saved_one_is_refused(xplain):
    restore("long.csv")
    for flags in ("--background-size all", "--layout wide", "--missing ?", "--class 1"):
        found = xplain(*BATCH, "-o", "long.csv", "--resume", *flags.split())
        assert found.fails(f"{flags.split()[0]} changed")


@pytest.mark.parametrize("name", STOPPED)
def test_a_model_that_now_scores_otherwise_is_refused_whatever_its_hash(xplain, name):
    model = joblib.load("model.pkl")
    model.coef_[0, 5] += 0.002
    joblib.dump(model, "model.pkl")
    restore(name)
    assert xplain(*BATCH, "-o", name, "--resume").fails("row 0", "another result")
    assert Path(f"{name}.partial/rows").read_bytes() == (RELEASED / name / "rows").read_bytes()
