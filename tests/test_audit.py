import json
import subprocess
import sys

import numpy as np
import pytest
import torch
import toy
from scipy.special import softmax

import onfold
from onfold.auditing.cascade import attack_cases
from onfold.auditing.statistics import interval, paired_gain, separation
from onfold.core.errors import DataError, OutputError, SettingsError

ROWS = toy.rows(30, seed=11)
LABELS = ["negative", "positive"]


@pytest.fixture(scope="module")
def audited(guard, helpers, tmp_path_factory):
    folder = tmp_path_factory.mktemp("audited")
    guard.save(folder / "guard")
    return folder, onfold.audit(guard, ROWS, out=folder / "audit", rows=12, **helpers)


def test_the_headline_is_the_worst_case_per_text(audited):
    folder, _ = audited
    summary = json.loads((folder / "audit/summary.json").read_text())
    records = [json.loads(line) for line in (folder / "audit/records.jsonl").read_text().splitlines()]
    for model, figures in (("target", summary), ("undefended", summary["undefended"])):
        own = [record for record in records if record["model"] == model]
        right = {record["row"] for record in own if record["outcome"] == "correct"}
        broken = {record["row"] for record in own if record["outcome"] == "broken"}
        assert broken
        assert figures["clean_accuracy"] == len(right) / 12
        assert figures["worst_case_accuracy"] == len(right - broken) / 12
        assert list(figures["families"]) == ["words", "masked-lm", "characters", "insertion"]
    assert {step["mode"] for step in summary["attacks"]} == {"direct", "transfer", "guided", "evasive"}
    assert len({(r["row"], r["model"], r["family"], r["attack"], r["mode"]) for r in records}) == len(records)


def test_successes_replay_in_a_new_process(audited):
    folder, audit = audited
    broken = [record for record in audit.records if record.model == "target" and record.outcome == "broken"]
    lines = "".join(json.dumps({"text": record.adversarial}) + "\n" for record in broken)
    command = [sys.executable, "-m", "onfold", "predict", folder / "guard", "-", "--format", "jsonl"]
    answers = subprocess.run(command, input=lines, text=True, capture_output=True, check=True).stdout.splitlines()
    assert all(json.loads(answer)["label"] != record.label for answer, record in zip(answers, broken, strict=True))


def placebos(plain):
    rng = np.random.default_rng(0)
    points = plain.backbone.encode(toy.texts(200))
    centroids = torch.stack([points.embeddings[points.logits.argmax(1) == label].mean(0) for label in (0, 1)])

    def snapped(texts):
        return plain.backbone.head(centroids[torch.cdist(plain.backbone.encode(texts).embeddings, centroids).argmin(1)])

    return {
        "label-only": lambda texts: np.eye(2)[plain.logits(texts).argmax(1)],
        "sharpened": lambda texts: softmax(1000 * plain.logits(texts), axis=1),
        "noise": lambda texts: plain.logits(texts) + rng.normal(0, 0.3, (len(texts), 2)),
        "centroids": snapped,
    }


@pytest.mark.parametrize("name", ["label-only", "sharpened", "noise", "centroids"])
def test_a_placebo_gains_nothing(plain, helpers, name):
    audit = onfold.audit(placebos(plain)[name], ROWS, undefended=plain, family="words", rows=20, **helpers)
    assert audit["undefended"]["worst_case_accuracy"] < audit["clean_accuracy"] - 0.2
    assert audit["comparison"]["gain"] <= 0.02
    assert any(("noisy" if name == "noise" else "flat") in warning for warning in audit["warnings"])


def two_step_model(texts):
    """Flips only when two words have changed, so a search that sees only labels finds nothing."""
    return np.array([[0, 1.5 - ("good" not in text.split()) - ("film" not in text.split())] for text in texts])


@pytest.mark.parametrize(("suite", "accuracy"), [("paper", 1), ("standard", 0)])
def test_hiding_scores_fools_only_the_paper_suite(suite, accuracy):
    def label_only(texts):
        return np.eye(2)[two_step_model(texts).argmax(1)]

    rows = [{"text": f"it is a good film , so it is {word}", "label": 1} for word in ("here", "there", "up")]
    audit = onfold.audit(label_only, rows, undefended=two_step_model, suite=suite, attack="pwws")
    assert audit["worst_case_accuracy"] == accuracy
    assert ("masked" if suite == "standard" else "naive") in " ".join(audit["warnings"])


def test_a_lucky_draw_is_not_a_success():
    rng = np.random.default_rng(0)
    audit = onfold.audit(
        lambda texts: rng.normal([0, 2.5], 1, (len(texts), 2)), ROWS[1:12:2], attack="pwws", label_names=LABELS
    )
    assert audit["worst_case_accuracy"] == 1


@pytest.mark.parametrize(("suite", "marks"), [("standard", []), ("paper", [["antonym"]])])
def test_antonyms_are_rejected_or_marked(suite, marks, helpers, tmp_path):
    def model(texts):
        return [[0, -1 if "acceptable" in text.split() else 1] for text in texts]

    (tmp_path / "table.json").write_text('{"unacceptable": ["acceptable"]}')
    options = {"suite": suite, "attack": "textfooler", "lexicon": tmp_path / "table.json"}
    audit = onfold.audit(model, ["all of this is so very unacceptable"], [1], **options, **helpers)
    assert [record.marks for record in audit.records if record.outcome == "broken"] == marks


def test_a_language_without_candidates_is_not_called_robust():
    audit = onfold.audit(lambda texts: [[0, 5]] * len(texts), ["这部电影很好看", "我很喜欢"], [1, 1], attack="pwws")
    assert (audit["clean_accuracy"], audit["coverage"], audit["worst_case_accuracy"]) == (1, 0, 0)
    assert "No candidates" in audit["warnings"][0]


def test_a_model_with_one_answer_draws_a_warning(plain):
    def warned(model, **options):
        audit = onfold.audit(model, ROWS, attack="fast", **options)
        return any("same answer" in warning for warning in audit["warnings"])

    assert warned(lambda texts: [[0, 5]] * len(texts), label_names=LABELS)
    assert not warned(plain)


def test_an_error_is_recorded_and_is_not_robust():
    def model(texts):
        if any(not text or ("story" in text and text != "a good story") for text in texts):
            raise RuntimeError("boom")
        return [[0, 5]] * len(texts)

    audit = onfold.audit(model, ["a good film", "a good story", "?!", ""], [1] * 4, attack="pwws")
    assert [r.outcome for r in audit.records if r.attack == "pwws"] == [
        "held",
        "error",
        "no_candidates",
        "wrong_already",
    ]
    assert (audit["clean_accuracy"], audit["worst_case_accuracy"]) == (0.75, 0.25)


@pytest.mark.parametrize("form", ["probabilities", "one probability", "pipeline"])
def test_a_function_may_give_its_scores_in_any_usual_form(plain, form):
    functions = {
        "probabilities": lambda texts: softmax(plain.logits(texts).astype(float), axis=1),
        "one probability": lambda texts: softmax(plain.logits(texts).astype(float), axis=1)[:, 1],
        "pipeline": lambda texts: plain(texts, top_k=None),
    }
    found, expected = (
        onfold.audit(f, ROWS[:8], attack="pwws", label_names=LABELS) for f in (functions[form], plain.logits)
    )
    assert [record.outcome for record in found.records] == [record.outcome for record in expected.records]


def test_a_function_of_the_wrong_shape_is_refused():
    with pytest.raises(DataError, match="a row of scores for each text"):
        onfold.audit(lambda texts: ["spam"] * len(texts), ROWS)


def test_protecting_a_label_audits_its_recall(plain):
    audit = onfold.audit(plain, ROWS, attack="fast", protect="negative", threshold=0.8)
    assert {record.label for record in audit.records} == {"negative"}
    evasions = [record.adversarial for record in audit.records if record.adversarial]
    assert evasions
    assert all(answer.scores["negative"] < 0.8 for answer in plain.predict(evasions))


def test_long_texts_get_the_fast_attacks_and_tighter_limits(plain, helpers):
    audit = onfold.audit(plain, ["the film was good and " * 22], ["positive"], family="words", **helpers)
    ran = [record for record in audit.records if record.queries]
    assert ran
    assert all(r.attack.startswith("fast") and r.queries <= 1000 and len(r.edits) <= 11 for r in ran)


def test_a_killed_audit_resumes_to_the_same_records(plain, tmp_path, monkeypatch):
    guard = onfold.fit(
        plain, toy.rows(100), defense="tmd", settings=toy.QUICK["tmd"] | {"projection": "sample", "k": 2}
    )
    options = {"attack": "deepwordbug", "rows": 6}
    monkeypatch.setattr("onfold.auditing.chunks._CHUNK_ROWS", 2)
    unbroken, chunks = onfold.audit(guard, ROWS, **options), []

    def dying(*arguments, **keywords):
        chunks.append(1)
        if len(chunks) == 2:
            raise KeyboardInterrupt
        return attack_cases(*arguments, **keywords)

    monkeypatch.setattr("onfold.auditing.chunks.attack_cases", dying)
    with pytest.raises(KeyboardInterrupt):
        onfold.audit(guard, ROWS, out=tmp_path, **options)
    assert not (tmp_path / "summary.json").exists()
    for target, changes, cause in ((guard, {"seed": 1}, "seed"), (plain, {}, "model")):
        with pytest.raises(OutputError, match=f"different settings.*{cause}"):
            onfold.audit(target, ROWS, out=tmp_path, **options | changes)
    assert onfold.audit(guard, ROWS, out=tmp_path, **options).records == unbroken.records
    assert len(chunks) == 4
    assert onfold.load_audit(tmp_path).records == unbroken.records


def test_an_unknown_attack_lists_the_known_ones(plain):
    with pytest.raises(SettingsError, match=r"bae, beam.*textfooler"):
        onfold.audit(plain, ROWS, attack="textfoolr")


def test_the_report_keeps_text_as_text(tmp_path):
    text = "<script>alert(1)</script> \u202e good film"
    onfold.audit(
        lambda texts: [[0, 1 if t == text else -1] for t in texts], [text], [1], attack="unicode", out=tmp_path
    )
    html = (tmp_path / "report.html").read_text()
    assert "<script" not in html
    assert "&lt;U+202E&gt;" in html
    assert "<ins>" in html
    assert "src=" not in html


def test_statistics():
    assert interval(0, 10) == pytest.approx([0, 0.2775], abs=1e-4)
    paired = paired_gain(set(range(30)), set(range(10, 32)), 100)
    assert (paired["gain"], paired["p_value"]) == pytest.approx((0.08, 2 * (1 + 12 + 66) / 2**12))
    assert paired["interval"][0] < 0.08 < paired["interval"][1]
    assert separation(range(100), [49.5, 200]) == {"auroc": 0.75, "detected": 0.5}
