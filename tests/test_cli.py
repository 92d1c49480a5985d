import csv
import io
import json
import subprocess
import sys

import polars
import pytest
import torch
import toy

import onfold
from onfold.cli.main import run


@pytest.fixture
def cli(capsys):
    def call(*arguments):
        status = run(list(map(str, arguments)))
        return status, *capsys.readouterr()

    return call


@pytest.fixture
def data(tmp_path):
    polars.DataFrame(toy.rows(160, seed=1)).write_csv(tmp_path / "rows.csv")
    return tmp_path / "rows.csv"


def test_fit_predict_audit_and_card(cli, model_folder, data, tmp_path):
    guard, audit = tmp_path / "guard", tmp_path / "audit"
    status, out, _ = cli("fit", model_folder, data, "--out", guard, "--defense", "tmd", "--set", "epochs=10")
    assert (status, "held-out" in out) == (0, True)
    answers = [json.loads(line) for line in cli("predict", guard, data, "--format", "jsonl")[1].splitlines()]
    assert [(a["text"], a["label"]) for a in answers] == [(r["text"], r["label"]) for r in toy.rows(160, seed=1)]
    assert {"score", "flagged"} < set(answers[0])
    command = ["audit", guard, data, "--out", audit, "--suite", "quick", "--rows", 6]
    status, out, _ = cli(*command, "--fail-under", 0)
    assert (status, "Worst case" in out, "Undefended" in out) == (0, True, True)
    assert cli(*command, "--fail-under", 1)[0] == 1
    assert cli("card", guard, audit)[0] == 0


def test_train_searches_learning_rates_and_keeps_the_best(cli, base_folder, data, tmp_path):
    status, out, _ = cli("train", base_folder, data, "--out", tmp_path / "model", "--search", "--epochs", 1)
    trials = json.loads((tmp_path / "model/training.json").read_text())["trials"]
    assert (status, len({trial["learning_rate"] for trial in trials})) == (0, 5)
    assert f"{max(trial['validation_accuracy'] for trial in trials):.1%}" in out
    assert len((tmp_path / "model/validation.jsonl").read_text().splitlines()) == 16
    assert onfold.load(tmp_path / "model").labels == ["negative", "positive"]


def test_train_makes_a_multi_label_model_from_lists(base_folder, tmp_path):
    rows = [{"text": text, "labels": [word for word in ("film", "meal") if word in text]} for text in toy.texts(60)]
    onfold.train(base_folder, rows, out=tmp_path / "model", epochs=1)
    assert onfold.load(tmp_path / "model").task.multi_label


def test_geometry_writes_one_page_with_every_measure(cli, guard, tmp_path):
    guard.save(tmp_path / "guard")
    (tmp_path / "texts.txt").write_text("\n".join(toy.texts(300, seed=4)))
    status, out, _ = cli("geometry", tmp_path / "guard", tmp_path / "texts.txt", "--out", tmp_path / "study")
    assert (status, "from the manifold" in out) == (0, True)
    summary, html = (
        json.loads((tmp_path / "study/geometry.json").read_text()),
        (tmp_path / "study/geometry.html").read_text(),
    )
    assert summary["distributions"]["attacked"]["mmd"] > summary["distributions"]["clean"]["mmd"]
    assert summary["margin"]["unsure"]["mean"] < summary["margin"]["clean"]["mean"]
    assert html.count("<svg") == 6
    assert torch.get_num_threads() == 1


def test_text_stays_text_in_a_spreadsheet_and_a_terminal(cli, model_folder):
    texts = ["=1+1", " @SUM(A1)", "-2", "a;=2", "\x1b[2J[red]x"]
    arguments = ["predict", model_folder, *(f"--text={text}" for text in texts)]
    rows = csv.DictReader(io.StringIO(out := cli(*arguments, "--format", "csv")[1]))
    assert [row["text"] for row in rows][:3] == ["'=1+1", "' @SUM(A1)", "'-2"]
    assert '"a;=2"' in out
    assert "<U+001B>[2J[red]x" in cli(*arguments)[1]


def test_a_failing_predict_leaves_the_earlier_output(cli, model_folder, tmp_path):
    (tmp_path / "rows.jsonl").write_text('{"text": "good"}\n' * 1500 + "{oops\n")
    (tmp_path / "out.csv").write_text("earlier")
    status, _, error = cli("predict", model_folder, tmp_path / "rows.jsonl", "--out", tmp_path / "out.csv")
    assert (status, "Line 1501" in error) == (2, True)
    assert (tmp_path / "out.csv").read_text() == "earlier"
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("predict {model}", "either DATA or --text"),
        ("predict {model} missing.csv", "no file missing.csv"),
        ("predict ./missing --text a", "no model folder"),
        ("predict {model} {data} --out {data}", "would replace the input"),
        ("predict {model} --text a --device tpu", "Choose from: auto"),
        ("fit {model} {data} --out {out} --set k", "--set k=30"),
        ("fit {model} {data} --out {data}", "is a file"),
        ("fit {model} {data} --out {out} --lexicon none.json", "no lexicon file"),
        ("audit {model} {data} --out {out} --rows 0", "rows"),
        ("audit {model} {data} --out {out} --fail-under 60", "from 0 to 1"),
        ("audit {model} {data} --out {out} --protect spam", "Choose from: negative, positive"),
        ("audit {model} {data} --out {out} --suite best", "--suite"),
    ],
)
def test_a_mistake_gets_a_message(cli, model_folder, data, tmp_path, arguments, message):
    status, _, error = cli(*arguments.format(model=model_folder, data=data, out=tmp_path / "out").split())
    assert status == 2
    assert message in error
    assert not (tmp_path / "out").exists()


def test_help_does_not_import_torch():
    code = "import sys; from onfold.cli.main import run; run(['fit', '--help']); assert 'torch' not in sys.modules"
    assert b"--defense" in subprocess.run([sys.executable, "-c", code], check=True, capture_output=True).stdout


@pytest.mark.hub
def test_the_demo_ends_with_a_before_and_after_table(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("onfold.demo._AUDITED", 8)
    status, out, _ = cli("demo", "--out", tmp_path)
    assert (status, "Undefended" in out, "Guard" in out) == (0, True, True)
    assert onfold.load_audit(tmp_path / "audit")["clean_accuracy"] > 0.8
