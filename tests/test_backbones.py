import threading

import numpy as np
import pytest
import torch
import toy
import transformers

import onfold
from onfold.backbones import packed
from onfold.backbones.backbone import Backbone
from onfold.backbones.devices import has_bfloat16
from onfold.backbones.pooling import Pooling
from onfold.core.errors import DataError, ModelError, SettingsError

FAMILIES = ["bert", "roberta", "xlnet", "distilbert", "deberta-v2", "modernbert", "gpt2", "llama", "electra"]
TEXTS = ["", "good", "what a dull story", "the [PAD] film was lovely , and the meal was awful !", "bad"]
PAIRS = [("the film was good", "bad"), ("dull", "what a lovely story today")]


def own_logits(model, tokenizer, texts):
    inputs = (tokenizer(*([text] if isinstance(text, str) else text), return_tensors="pt") for text in texts)
    with torch.no_grad():
        return torch.cat([model(**encoded).logits for encoded in inputs])


@pytest.fixture(scope="module", params=FAMILIES)
def loaded(request):
    model, tokenizer = toy.classifier(request.param, num_labels=3)
    return model, tokenizer, Backbone(model, tokenizer)


def test_head_of_embedding_is_the_models_own_answer(loaded):
    model, tokenizer, backbone = loaded
    expected = own_logits(model, tokenizer, TEXTS + PAIRS)
    torch.testing.assert_close(backbone.encode(TEXTS + PAIRS).logits, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("mode", ["first", "mean"])
def test_inner_states_are_the_models_own(loaded, mode):
    model, tokenizer, backbone = loaded
    readings = backbone.encode(TEXTS, Pooling(1, mode)).readings
    for text, reading in zip(TEXTS, readings, strict=True):
        states = model(**tokenizer(text, return_tensors="pt"), output_hidden_states=True).hidden_states[1][0]
        torch.testing.assert_close(reading, states.mean(0) if mode == "mean" else states[0], atol=1e-4, rtol=1e-4)


def test_rewriting_inner_states_reaches_the_head(loaded):
    backbone = loaded[2]
    plain = backbone.encode(TEXTS).embeddings
    torch.testing.assert_close(backbone.embed_rewritten(TEXTS, 1, lambda states, _: states), plain)
    assert not torch.allclose(backbone.embed_rewritten(TEXTS, 1, lambda states, _: -states), plain)


def test_slopes_match_autograd(loaded):
    model, tokenizer, backbone = loaded
    weights = torch.tensor([1.0, -1.0, 0.5])
    inputs = tokenizer(TEXTS[2], return_tensors="pt")
    vectors = model.get_input_embeddings()(inputs.pop("input_ids")).detach().requires_grad_()
    (expected,) = torch.autograd.grad(model(inputs_embeds=vectors, **inputs).logits[0] @ weights, vectors)
    found = backbone.slopes(TEXTS, weights.expand(len(TEXTS), 3))[2].gradients
    torch.testing.assert_close(found, expected[0], atol=1e-3, rtol=1e-3)


def test_a_tokenizer_without_a_limit_takes_the_models(loaded):
    model, tokenizer, backbone = loaded
    assert tokenizer.model_max_length > 1e9
    assert backbone.tokenize.limit == {"xlnet": 512, "roberta": 63}.get(model.config.model_type, 64)
    assert backbone.encode(["good " * 700]).logits.isfinite().all()


def test_the_fast_path_works_without_onednn(monkeypatch):
    monkeypatch.setattr(packed, "_ONEDNN", False)
    model, tokenizer = toy.classifier()
    assert packed.supports(model)
    logits = Backbone(model, tokenizer).encode(TEXTS).logits
    torch.testing.assert_close(logits, own_logits(model, tokenizer, TEXTS), atol=1e-4, rtol=1e-4)


def test_a_decoder_without_a_padding_token_is_batched():
    model, tokenizer = toy.classifier("gpt2", pad_token_id=None)
    tokenizer.pad_token = None
    logits = Backbone(model, tokenizer).encode(TEXTS[:3]).logits
    torch.testing.assert_close(logits, own_logits(model, tokenizer, TEXTS[:3]), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("width", [768, 1024])
def test_the_papers_widths_fit_with_its_networks(width):
    model, tokenizer = toy.classifier(hidden_size=width, num_hidden_layers=1, initializer_range=0.02)
    settings = {"network": "conv", "epochs": 1, "batch_size": 2, "codes": 2, "k": 2}
    guard = onfold.fit(model, toy.texts(24), tokenizer=tokenizer, defense="tmd", settings=settings)
    assert guard.stages.defenses["tmd"].bank.shape == (2, 2, width)
    assert np.isfinite(guard.logits(TEXTS)).all()


def test_a_cut_that_changes_the_logits_is_refused():
    model, tokenizer = toy.classifier()
    model.register_forward_hook(lambda _module, _inputs, output: (output.logits + 1,))
    with pytest.raises(ModelError, match="Cannot split"):
        Backbone(model, tokenizer)


def test_a_checkpoint_without_classifier_weights_is_refused(base_folder):
    with pytest.raises(ModelError, match=r"no weights for.*onfold train"):
        onfold.load(base_folder)


def test_a_folder_without_a_tokenizer_is_refused(tmp_path):
    toy.classifier()[0].save_pretrained(tmp_path)
    with pytest.raises(ModelError, match="tokenizer"):
        onfold.load(tmp_path)


def test_multi_label_scores_are_independent():
    model, tokenizer = toy.classifier(num_labels=3, problem_type="multi_label_classification")
    model.classifier.weight.data.zero_()
    model.classifier.bias.data = torch.tensor([3.0, 3.0, -3.0])
    scores = [entry["score"] for entry in onfold.load(model, tokenizer=tokenizer)("good", top_k=None)]
    assert scores == pytest.approx([0.9526, 0.9526, 0.0474], abs=1e-4)


@pytest.mark.parametrize("family", ["bert", "deberta-v2"])
def test_threads_get_the_same_answers_as_one_caller(family):
    model, tokenizer = toy.classifier(family)
    guard, texts, answers = onfold.load(model, tokenizer=tokenizer), toy.texts(32), {}
    threads = [threading.Thread(target=lambda t=text: answers.update({t: guard.logits([t] * 5)[0]})) for text in texts]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    np.testing.assert_allclose([answers[text] for text in texts], guard.logits(texts), atol=1e-4)


@pytest.mark.parametrize(
    ("device", "present"), [("cuda", torch.cuda.is_available()), ("mps", torch.backends.mps.is_available())]
)
def test_an_accelerator_agrees_with_the_cpu_or_is_refused(model_folder, plain, device, present):
    if not present:
        with pytest.raises(SettingsError, match="not available here"):
            onfold.load(model_folder, device=device)
        return
    np.testing.assert_allclose(onfold.load(model_folder, device=device).logits(TEXTS), plain.logits(TEXTS), atol=1e-3)
    for defense in ("tmd", "mc2f", "token-probe", "word-model", "adapters", "ascc", "dne", "freelb", "safer"):
        guard = onfold.fit(model_folder, toy.rows(200), device=device, defense=defense, settings=toy.QUICK[defense])
        assert onfold.audit(guard, toy.rows(4), suite="quick")["clean_accuracy"] == 1


@pytest.mark.parametrize(("value", "message"), [([None], "NoneType"), (["a" * 200_001], "limit is 200,000")])
def test_what_is_no_text_is_named(plain, value, message):
    with pytest.raises(DataError, match=message):
        plain(value)


@pytest.mark.hub
@pytest.mark.parametrize("name", ["distilbert/distilbert-base-uncased-finetuned-sst-2-english", "unitary/toxic-bert"])
def test_public_models_agree_with_the_pipeline(name):
    texts = ["What a lovely afternoon.", "You are a useless idiot and I hate this.", ""]
    expected = transformers.pipeline("text-classification", name, device="cpu")(texts, top_k=None)
    for ours, theirs in zip(onfold.load(name, device="cpu")(texts, top_k=None), expected, strict=True):
        assert {e["label"]: e["score"] for e in ours} == pytest.approx(
            {e["label"]: e["score"] for e in theirs}, abs=1e-4
        )


@pytest.mark.parametrize(("error", "is_taken"), [(0.5, True), (0.0, False)])
def test_half_precision_is_taken_only_where_the_answers_agree(monkeypatch, error, is_taken):
    monkeypatch.setattr("onfold.backbones.backbone._FLOAT16_DEVICES", ("cpu",))
    monkeypatch.setattr("onfold.backbones.backbone._HALF_PRECISION_ERROR", error)
    model, tokenizer = toy.classifier("electra")
    exact, texts = onfold.load(model, tokenizer=tokenizer), toy.texts(4)
    assert np.array_equal(exact.in_half_precision(texts).logits(texts), exact.logits(texts)) != is_taken


@pytest.mark.skipif(not has_bfloat16(torch.device("cpu")), reason="this processor has no bfloat16")
@pytest.mark.parametrize("family", ["bert", "distilbert"])
def test_bfloat16_keeps_scores_and_slopes_and_a_memory_of_its_own(monkeypatch, family):
    monkeypatch.setattr(packed, "_BFLOAT16_WIDTH", 0)
    exact, texts = Backbone(*toy.classifier(family, initializer_range=0.1)).remembering(), toy.texts(8)
    rounded = exact.in_half_precision(texts)
    assert 0 < (rounded.encode(texts).logits - exact.encode(texts).logits).abs().max() < 0.02
    assert torch.equal(exact.encode(texts).logits, exact.forgetting().encode(texts).logits)
    assert exact.in_half_precision(texts).memory is rounded.memory
    weights = torch.tensor([[1.0, -1.0]] * len(texts))
    slopes = (torch.cat([s.gradients for s in each.slopes(texts, weights)]).flatten() for each in (exact, rounded))
    assert torch.cosine_similarity(*slopes, dim=0) > 0.999
