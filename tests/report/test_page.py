import json
import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from helpers import Descent, line

import jaxsweep

HOSTILE = ["<script>document.title='ran'</script>", "=1+1", r"\input{x} 5% $a_b$ & #"]


def names(folder):
    return {path.name for path in Path(folder).iterdir()}


def summary():
    return json.loads(Path("out/summary.json").read_text())


def test_any_sweep_gets_figures_tables_and_curves():
    jaxsweep.sweep(Descent, {"lr": [0.01, 0.1], "noise": [0.01, 0.1]}, 5).report("out")
    stems = ["loss_by_axis", "loss_heat_maps", "learning_curves"]
    assert names("out/figures") == {f"{stem}.{kind}" for stem in stems for kind in ("png", "pdf")}
    assert names("out/tables") == {f"{stem}_loss.{kind}" for stem in ("best", "importance") for kind in ("csv", "tex")}
    assert summary()["finding"][0].startswith("loss is lowest at lr=0.1, noise=0.01")


@pytest.mark.parametrize(
    "grid, seeds, finding",
    [
        ({"slope": [1, 2]}, 1, "y is lowest at slope="),
        ({}, 3, "The mean of y over 3 seed(s)"),
        ({}, 1, "The mean of y over 1 seed(s)"),
        ({"slope": [np.inf, -np.inf]}, 2, "No run ended ok"),
    ],
)
def test_degenerate_sweeps_get_a_sensible_page(grid, seeds, finding):
    page = jaxsweep.sweep(line, grid, seeds).report("out")
    assert summary()["finding"][0].startswith(finding) and finding in page.read_text()


def test_a_hundred_thousand_runs_fit_in_ten_megabytes():
    def run(key, a: float, b: float):
        return {"y": a * b + jax.random.normal(key), "z": jnp.sin(a)}

    page = jaxsweep.sweep(run, {"a": np.linspace(0, 1, 200), "b": np.linspace(0, 1, 100)}, 5).report("out")
    assert page.stat().st_size < 10e6 and len(pd.read_csv("out/runs.csv")) == 100_000


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    def run(key, note: str, x: float):
        return {"y": x * len(note) + 0.01 * jax.random.uniform(key)}

    results = jaxsweep.sweep(run, {"note": HOSTILE, "x": [-1, 2, 10]}, 3, name=HOSTILE[0])
    return results.report(tmp_path_factory.mktemp("hostile")).parent


def test_a_users_text_stays_text_in_csv_and_latex(hostile):
    runs = pd.read_csv(hostile / "runs.csv")
    assert set(runs["note"]) == {HOSTILE[0], "'=1+1", HOSTILE[2]} and runs["x"].min() == -1
    latex = (hostile / "tables/best_y.tex").read_text()
    assert r"\textbackslash{}input\{x\} 5\% \$a\_b\$ \& \#" in latex and "<script>" not in latex


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium on the PATH")
def test_the_table_sorts_and_filters_in_a_browser(hostile):
    from playwright.sync_api import expect, sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_viewport_size({"width": 390, "height": 800})
        fetched = []
        page.on("request", lambda request: fetched.append(request.url))
        page.goto((hostile / "report.html").as_uri())
        expect(page.locator("#shown")).to_have_text("1–20 of 27")
        assert page.title() == HOSTILE[0] and len([url for url in fetched if not url.startswith("blob:")]) == 1
        assert page.evaluate("document.documentElement.scrollWidth") == 390

        def column(number):
            return page.locator(f"#runs tbody td:nth-child({number})").all_inner_texts()

        expected = pd.read_csv(hostile / "runs.csv")["y"].sort_values().to_numpy()
        for ordered in (expected, expected[::-1]):
            page.get_by_role("button", name="y", exact=True).click()
            np.testing.assert_allclose(np.array(column(5), float), ordered[:20], rtol=1e-5)
        page.fill("#filter", "script x>=2")
        assert column(1) == [HOSTILE[0]] * 6 and set(column(2)) == {"2", "10"}
