"""The examples, and the `python`, `sh` and `yaml` blocks of the manual, as a reader would run them."""

import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from helpers import ROOT

import jaxsweep
from jaxsweep.cli.main import dispatch

PAGES = [
    ROOT / "README.md",
    ROOT / "CONTRIBUTING.md",
    ROOT / "benchmarks/README.md",
    *sorted(ROOT.glob("docs/**/*.md")),
]
BLOCK = re.compile(r"^```(python|sh|yaml)\n(.*?)^```", re.DOTALL | re.MULTILINE)
SHORTER = {"three_modes": ["train.epochs=20"], "world_8": ["train.steps=20", "transitions.test=500"]}


def run_command(line):
    words = shlex.split(line.removeprefix("uv run "), comments=True)
    if words[:3] == ["python", "-m", "jaxsweep"]:
        experiment = re.search(r"\+experiment=(\w+)", line)
        reduced = SHORTER.get(experiment[1], ["scale=smoke"]) if experiment else []
        assert dispatch([*words[3:], *reduced]) == 0


@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name)
def test_the_code_on_a_page_runs(page, monkeypatch):
    shutil.copytree(ROOT / "examples", "examples")
    monkeypatch.setattr(sys, "path", sys.path.copy())
    namespace = {"__name__": "page"}
    for language, code in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(compile(code, str(page), "exec"), namespace)
        elif language == "yaml":
            Path(code.split()[1]).write_text(code)
        else:
            for line in code.replace("\\\n", "").splitlines():
                run_command(line)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\(([^)#]+)", page.read_text()):
        assert target.startswith("https:") or (page.parent / target).exists(), target


@pytest.mark.parametrize(
    "name, metric, least",
    [
        ("ppo", "final_return", 120),
        ("digits_linen", "accuracy", 0.9),
        ("digits_nnx", "accuracy", 0.88),
        ("optimizers", "accuracy", 0.9),
    ],
)
def test_an_example_learns(name, metric, least):
    runpy.run_path(f"{ROOT}/examples/{name}.py")
    best = jaxsweep.load("outputs/store").best(metric, maximize=True)
    assert best.table[metric].mean() > least and best.arrays()["params"]
    assert Path(f"outputs/{name}/figures/learning_curves.png").exists()
