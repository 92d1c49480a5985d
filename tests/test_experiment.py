"""Grids, on tiny models."""

import csv
import json
import shutil
import sys
from pathlib import Path

import pytest
import toy

import onfold
from onfold import api
from onfold.cli.main import run
from onfold.experiments.grid import check_grid, read_grid
from onfold.geometry import gan_networks

GRIDS = sorted(Path(__file__).parents[1].glob("grids/*/*.toml"))
FAMILIES = ("xlnet", "roberta", "bert")
TINY = {
    "tmd": {"epochs": 1, "batch_size": 2, "descent_steps": 1, "critic_steps": 1},
    "mc2f": toy.QUICK["mc2f"] | {"training_steps": 2, "solver_steps": 2},
    "subspace": {"training_steps": 2},
    "augmentation": {"retrain_epochs": 0.1, "attacked_texts": 2},
    **{name: {"retrain_epochs": 0.1} for name in ("freelb", "ascc")},
    **{name: {"retrain_epochs": 0.1, "votes": 2} for name in ("dne", "safer")},
}
GRID = """
title = "<b>50% & more</b>"
seeds = [0, 1]
models.toy = {{ classifier = "{model}" }}
data.toy_reviews = {{ train = "train.jsonl", test = "test.jsonl" }}
defenses = {{ none = {{}}, near = {{ defense = "knn" }} }}
attacks.quick = {{ attack = "fast", rows = 6 }}
reported."toy/toy_reviews/near" = {{ quick = 12.5 }}
"""


@pytest.fixture(scope="module")
def home(tmp_path_factory, model_folder):
    home = tmp_path_factory.mktemp("grid")
    for name, rows in {"train": toy.rows(80), "test": toy.rows(200, seed=3)}.items():
        (home / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (home / "lexicon.json").write_text(
        json.dumps(dict.fromkeys(toy.PRAISE + toy.BLAME, toy.PRAISE[:2] + toy.BLAME[1:3]))
    )
    (home / "small.toml").write_text(GRID.format(model=model_folder))
    for family in FAMILIES:
        model, tokenizer = toy.classifier(family)
        model.save_pretrained(home / family)
        tokenizer.save_pretrained(home / family)
    return home


@pytest.fixture(scope="module")
def finished(home):
    assert run(["experiment", str(home / "small.toml"), "--out", str(home / "out")]) == 0
    return home / "out"


def shrunk(path, home, model_folder, helpers):
    """Tiny models, data and steps. Every defense and attack runs on one model, and every model with the last."""
    grid = check_grid(read_grid(path)).model_dump(exclude_none=True)
    data = next(iter(grid["data"]))
    grid["data"] = {data: grid["data"][data] | {"train": "train.jsonl", "test": "test.jsonl", "test_split": None}}
    for name, model in grid["models"].items():
        family = next(family for family in FAMILIES if name.startswith(family) or family == "bert")
        model |= {"base": str(model_folder) if family == "bert" else family, "training": {"epochs": 1}}
    for name, defense in grid["defenses"].items():
        tiny = TINY.get(defense.get("defense", name), {})
        defense["settings"] |= tiny
        defense["settings_for"] = {key: settings | tiny for key, settings in defense["settings_for"].items()}
    grid["attacks"] = {name: attack | helpers | {"max_queries": 4} for name, attack in grid["attacks"].items()}
    grid |= {"clean_rows": 4, "lexicon": "lexicon.json"}
    if "geometry" in grid:
        grid["geometry"] |= {"attack": "fast-inflected"}
    return grid


@pytest.mark.parametrize("path", GRIDS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_each_shipped_grid_runs(path, home, model_folder, helpers, small_networks):
    grid = shrunk(path, home, model_folder, helpers)
    first, *others = grid["models"]
    parts = [{"models": [first]}, {"models": others, "defenses": [*grid["defenses"]][-1:]}]
    # A model with random weights has too few right answers for a geometry study.
    for only in parts[: 1 + bool(others and "geometry" not in grid)]:
        results = onfold.experiment(grid | {"only": only}, out=home / "shared", data=home, rows=1)
        defenses = only.get("defenses", grid["defenses"])
        found = {(figure["model"], figure["defense"], figure["measure"]) for figure in results["figures"]}
        assert found >= {(m, d, a) for m in only["models"] for d in defenses for a in ("clean", *grid["attacks"])}
        assert bool(results["studies"]) == ("geometry" in grid)


@pytest.fixture
def small_networks(monkeypatch):
    """The convolutional networks have their own tests, and UMAP takes long to compile."""
    monkeypatch.setattr(gan_networks, "conv_generator", gan_networks.dense_generator)
    monkeypatch.setattr(gan_networks, "conv_trunk", gan_networks.dense_trunk)
    monkeypatch.setitem(sys.modules, "umap", None)


@pytest.mark.parametrize("path", GRIDS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_reported_figure_belongs_to_a_cell(path):
    grid = check_grid(read_grid(path))
    cells = {f"{cell.model}/{cell.data}/{cell.defense}" for cell in grid.cells}
    assert set(grid.reported) <= cells
    assert {name for figures in grid.reported.values() for name in figures} <= {"clean", *grid.attacks, *grid.measures}


def test_a_variant_keeps_table_6_but_for_its_own_settings():
    cells = check_grid(read_grid(GRIDS[0].parents[1] / "tmd/table2.toml")).cells
    full, connected = (cell.settings for cell in cells if cell.model == "roberta" and cell.fitting)
    assert (full["noise"], full["codes"], full["network"]) == (200, 20, "conv")
    assert connected == full | {"codes": 1}


def test_the_tables_hold_the_audits_figures(finished):
    figures = [row for row in csv.DictReader((finished / "small.table.csv").open()) if row["measure"] == "quick"]
    assert [(row["defense"], row["seed"]) for row in figures] == [(d, s) for d in ("none", "near") for s in "01"]
    (folder,) = finished.glob("audits/*near-1-quick-*")
    audit = onfold.load_audit(folder)
    assert [float(figures[3][key]) for key in ("low", "high")] == audit["worst_case_interval"]
    mean = f"{(float(figures[2]['value']) + float(figures[3]['value'])) / 2:.1%}"
    assert f"| 12.5% | {mean} (" in (finished / "small.table.md").read_text()
    assert mean.replace("%", r"\%") in (finished / "small.table.tex").read_text()


@pytest.mark.parametrize(("suffix", "escaped"), [("html", "&lt;b&gt;50"), ("md", r"\<b\>50"), ("tex", r"50\% \& more")])
def test_a_title_stays_text(finished, suffix, escaped):
    assert escaped in (finished / f"small.table.{suffix}").read_text()


def test_it_resumes_and_redoes_only_what_changed(home, finished, tmp_path, monkeypatch):
    out, calls = shutil.copytree(finished, tmp_path / "out"), []
    for name in ("fit", "audit"):
        real = getattr(api, name)
        monkeypatch.setattr(api, name, lambda *a, name=name, real=real, **k: calls.append(name) or real(*a, **k))
    shutil.rmtree(next(out.glob("audits/*near-1-*")))
    onfold.experiment(home / "small.toml", out=out)
    assert calls == ["audit"]
    assert (out / "small.table.csv").read_text() == (finished / "small.table.csv").read_text()
    grid = read_grid(home / "small.toml") | {"seeds": [0]}
    grid["defenses"]["near"]["settings"] = {"neighbours": 3}
    onfold.experiment(grid, out=out, data=home)
    assert calls == ["audit", "fit", "audit"]


def test_an_estimate_writes_nothing_and_grows_with_the_rows(home, tmp_path, monkeypatch):
    monkeypatch.setattr("onfold.experiments.cost._operations_a_second", lambda device: 1e9)
    few, many = (onfold.experiment(home / "small.toml", out=tmp_path / "out", estimate=True, rows=n) for n in (1, 6))
    assert not (tmp_path / "out").exists()
    assert few["estimate"]["cells"] == 4
    assert 0 < few["estimate"]["attack_seconds"] < many["estimate"]["attack_seconds"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"modles": {}}, "modles is wrong"),
        ({"only": {"defenses": ["tdm"]}}, "names 'tdm'"),
        ({"defenses": {"../up": {}}}, "is wrong"),
        ({"defenses": {"tmd": {"settings": {"kk": 1}}}}, "toy/toy_reviews/tmd: Unknown setting 'kk'"),
        ({"defenses": {"a": {"like": "b"}}}, "like 'b'"),
        ({"attacks": {"a": {"attack": "pws"}}}, "Unknown attack"),
        ({"models": {"m": {}}}, "either a base"),
        ({"lexicon": "nowhere.json"}, "no lexicon file"),
    ],
)
def test_a_mistake_is_named_before_anything_runs(home, tmp_path, change, message):
    with pytest.raises(onfold.OnfoldError, match=message):
        onfold.experiment(read_grid(home / "small.toml") | change, out=tmp_path / "out", data=home)
    assert not (tmp_path / "out").exists()
