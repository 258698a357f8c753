"""How long the explorable page takes to open. It needs Chromium."""

import shutil
import tempfile
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
from cases import ames, coded
from measuring import print_header, print_row, timed
from playwright.sync_api import sync_playwright

from xplain_cli import Explainer

ROWS, FEATURES = 20_000, 81
PAINTED = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"


def tables(folder):
    frame, target = ames(folder)
    frame = coded(frame).assign(a=frame.index, b=frame.index % 7).assign(y=target)
    frame = frame.sample(ROWS, replace=True, random_state=0)
    yield "Rows drawn from Ames", frame, frame.pop("y")
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(ROWS, FEATURES))).add_prefix("x")
    yield "Random numbers, all distinct", frame, frame @ 0.95 ** np.arange(FEATURES)


def main(folder):
    print_header(
        f"{ROWS:,} rows × {FEATURES} features",
        "MB",
        "Seconds to a usable screen",
        "To add a condition",
    )
    with tempfile.TemporaryDirectory() as name, sync_playwright() as playwright:
        for title, frame, target in tables(folder):
            path, times = Path(name, "page.html"), []
            model = lightgbm.LGBMRegressor(verbose=-1).fit(frame, target)
            Explainer(model, frame).report(frame, path, explore=True, sample="all")
            for _ in range(3):
                with playwright.chromium.launch(
                    executable_path=shutil.which("chromium")
                ) as browser:
                    page = browser.new_page()

                    def start(page=page, path=path):
                        page.goto(path.as_uri(), wait_until="commit")
                        page.wait_for_selector("#rows button")
                        page.evaluate(PAINTED)

                    def narrow(page=page):
                        page.evaluate(f"amount.value = 1, filter.requestSubmit(), {PAINTED}")

                    times.append((timed(start)[0], timed(narrow)[0]))
            print_row(title, path.stat().st_size / 1e6, *np.median(times, axis=0))
