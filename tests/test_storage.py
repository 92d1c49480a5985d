import json
import shutil
from dataclasses import replace
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import toy

import onfold
from onfold.core.errors import ModelError, OutputError
from onfold.guard import storage

TEXTS = toy.texts(6, seed=2)
FIXTURES = Path(__file__).parent / "format_1"


@pytest.fixture
def saved(guard, tmp_path):
    guard.save(tmp_path / "guard")
    return tmp_path / "guard"


def test_a_guard_of_format_1_opens_and_answers_as_it_did():
    expected = json.loads((FIXTURES / "answers.json").read_text())
    found = onfold.load(FIXTURES / "guard", device="cpu").inspect([answer["text"] for answer in expected])
    for answer, before in zip(found, expected, strict=True):
        assert answer.scores == pytest.approx(before["scores"], abs=1e-3)
        assert [answer.flagged, answer.certified, answer.cleaned_text] == before["verdict"]


def test_every_detector_of_format_1_scores_as_it_did():
    guard = onfold.load(FIXTURES / "guard", device="cpu")
    for name, before in json.loads((FIXTURES / "suspicions.json").read_text()).items():
        detector = guard.stages.defenses[name]
        found = detector.suspicion(guard.encoder.encode(["what a dull story"], detector.tap))
        assert found.item() == pytest.approx(before, rel=1e-2, abs=1e-3)


def test_an_audit_of_format_1_opens_whole():
    audit = onfold.load_audit(FIXTURES / "audit")
    assert audit.summary == json.loads((FIXTURES / "audit/summary.json").read_text())
    stored = map(json.loads, (FIXTURES / "audit/records.jsonl").read_text().splitlines())
    assert all(line.items() <= vars(record).items() for line, record in zip(stored, audit.records, strict=True))


def test_a_guard_of_format_1_still_matches_its_audit(tmp_path):
    card = onfold.write_card(shutil.copytree(FIXTURES / "guard", tmp_path / "guard"), FIXTURES / "audit")
    assert "certified" in card.read_text()


def test_saving_keeps_a_guards_identity_and_a_change_does_not(guard, saved):
    loaded = onfold.load(saved, device="cpu").stages
    changed = replace(loaded, policy=replace(loaded.policy, threshold=-1.0))
    fitted, same, other = (storage.identity(guard.backbone, stages) for stages in (guard.stages, loaded, changed))
    assert fitted == same != other


def test_a_guard_is_json_and_safetensors(saved):
    assert sorted(path.suffix for path in saved.iterdir()) == [".json", ".safetensors"]


def edit(path, old, new):
    path.write_bytes(path.read_bytes().replace(old, new, 1))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: next(folder.glob("stages*")).unlink(), "is missing"),
        (lambda folder: edit(next(folder.glob("stages*")), b"bank", b"tank"), "checksum"),
        (lambda folder: (folder / "guard.json").unlink(), "cannot be read"),
        (lambda folder: (folder / "guard.json").write_text("{"), "cannot be read"),
        (lambda folder: edit(folder / "guard.json", b'"gated": false', b'"gated": true'), "was changed"),
        (lambda folder: edit(folder / "guard.json", b'"format_version": 1', b'"format_version": 99'), "Upgrade onfold"),
    ],
)
def test_a_damaged_guard_is_refused_with_the_reason(saved, damage, message):
    damage(saved)
    with pytest.raises(ModelError, match=message):
        onfold.load(saved)


def test_a_model_that_moved_or_changed(model_folder, tmp_path):
    shutil.copytree(model_folder, tmp_path / "model")
    guard = onfold.fit(tmp_path / "model", toy.rows(60), defense="knn", device="cpu")
    guard.save(tmp_path / "guard")
    (tmp_path / "model").rename(tmp_path / "moved")
    with pytest.raises(ModelError, match="--model"):
        onfold.load(tmp_path / "guard")
    assert onfold.load(tmp_path / "guard", model=tmp_path / "moved").labels == guard.labels
    guard.backbone.model.classifier.bias.data += 1e-3
    guard.backbone.model.save_pretrained(tmp_path / "model")
    guard.backbone.tokenizer.save_pretrained(tmp_path / "model")
    with pytest.raises(ModelError, match="weights changed"):
        onfold.load(tmp_path / "guard")


def test_a_guard_with_its_model_stands_alone_even_when_saved_again(guard, tmp_path):
    guard.save(tmp_path / "first", with_model=True)
    onfold.load(tmp_path / "first").save(tmp_path / "second")
    shutil.rmtree(tmp_path / "first")
    assert np.array_equal(onfold.load(tmp_path / "second", device="cpu").logits(TEXTS), guard.logits(TEXTS))


def test_a_guard_loads_from_the_hub(guard, saved, monkeypatch):
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda name, file: str(saved / file))
    monkeypatch.setattr(huggingface_hub, "snapshot_download", {"team/guard": str(saved)}.get)
    assert onfold.load("team/guard", device="cpu")(TEXTS) == guard(TEXTS)


def test_an_interrupted_save_leaves_the_earlier_guard(guard, plain, saved, monkeypatch):
    other = onfold.fit(plain, toy.rows(60), defense="knn")
    (saved / "notes.txt").write_text("mine")

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(storage, "write_json", interrupt)
        for folder in (saved, saved.with_name("new")):
            with pytest.raises(KeyboardInterrupt):
                other.save(folder)
    assert [path.name for path in saved.parent.iterdir()] == ["guard"]
    assert onfold.load(saved, device="cpu")(TEXTS) == guard(TEXTS)
    other.save(saved)
    assert list(onfold.load(saved).stages.defenses) == ["knn"]
    assert sorted(path.suffix for path in saved.iterdir()) == [".json", ".safetensors", ".txt"]


def test_no_command_writes_into_a_folder_that_it_did_not_make(guard, base_folder, tmp_path):
    for name in ("guard.json", "run.json", "geometry.json"):
        (tmp_path / name).write_text('{"mine": true}')
    rows = toy.rows(80)
    for write in (
        lambda: guard.save(tmp_path),
        lambda: onfold.audit(guard, rows, out=tmp_path),
        lambda: onfold.study_geometry(guard, rows, out=tmp_path),
        lambda: onfold.train(base_folder, rows, out=tmp_path),
    ):
        with pytest.raises(OutputError, match="will not replace"):
            write()
    assert [path.read_text() for path in tmp_path.iterdir()] == ['{"mine": true}'] * 3


def test_a_card_holds_the_audit_and_keeps_the_users_words(guard, plain, saved):
    audit = onfold.audit(guard, toy.rows(4), suite="quick")
    card = onfold.write_card(saved, audit)
    card.write_text(card.read_text() + "Our own notes.\n")
    before = card.read_text()
    assert "| Worst case |" in before
    assert onfold.write_card(saved, audit).read_text() == before
    with pytest.raises(OutputError, match="another guard"):
        onfold.write_card(saved, onfold.audit(plain, toy.rows(4), suite="quick"))
