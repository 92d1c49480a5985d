import re
import subprocess
import sys
from pathlib import Path

import polars
import pytest
import toy

import onfold

ROOT = Path(__file__).parents[1]


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, (name, size) in enumerate({"train": 200, "validation": 100, "test": 20}.items(), 1):
        polars.DataFrame(toy.rows(size, seed)).write_csv(f"{name}.csv")


def test_the_how_to_runs(workspace, model_folder):
    scope = {"MODEL": model_folder}
    for block in re.findall(r"```python\n(.*?)```", (ROOT / "docs/how-to.md").read_text(), re.DOTALL):
        exec(block, scope)
    assert scope["audit"]["comparison"]["gain"] == 0
    assert Path("guard/README.md").exists()


def test_a_plugin_adds_a_defense_and_an_attack(workspace, model_folder):
    # In processes of their own, since a plugin stays registered.
    for command in (
        ["fit", model_folder, "train.csv", "--defense", "unmirror", "--out", "guard"],
        ["audit", "guard", "test.csv", "--attack", "mirror", "--out", "audit"],
    ):
        subprocess.run([sys.executable, "-m", "onfold", *command, "--plugin", ROOT / "examples/plugin.py"], check=True)
    audit = onfold.load_audit("audit")
    assert audit["worst_case_accuracy"] == audit["clean_accuracy"] > audit["undefended"]["worst_case_accuracy"]
    with pytest.raises(onfold.OnfoldError, match="load the plugin"):
        onfold.load("guard")
