"""TextAttack's side of versus_textattack.py. It runs in TextAttack's own environment: JSON in, JSON out."""

import json
import sys
import time
from pathlib import Path

import nltk

nltk.download = lambda *arguments, **options: True

import torch  # noqa: E402
import transformers  # noqa: E402
from textattack.attack_recipes import PWWSRen2019  # noqa: E402
from textattack.models.wrappers import HuggingFaceModelWrapper  # noqa: E402


class DynamicPadding(HuggingFaceModelWrapper):
    @torch.no_grad()
    def __call__(self, texts):
        return self.model(**self.tokenizer(texts, padding=True, truncation=True, return_tensors="pt")).logits


def victim(job):
    if job["victim"] == "served":
        # The adapter of docs/api.md, on a guard that `onfold serve` is running.
        scope = {}
        exec(Path(job["adapter"]).read_text(), scope)
        return scope["ServedGuard"](job["url"])
    model = transformers.AutoModelForSequenceClassification.from_pretrained(job["model"]).eval()
    wrapper = DynamicPadding if job["victim"] == "patched" else HuggingFaceModelWrapper
    return wrapper(model, transformers.AutoTokenizer.from_pretrained(job["model"]))


job = json.load(sys.stdin)
attack = PWWSRen2019.build(victim(job))
nltk.corpus.wordnet.ensure_loaded()
start = time.perf_counter()
results = [attack.attack(row["text"], row["label"]) for row in job["rows"]]
outcomes = [type(result).__name__.removesuffix("AttackResult") for result in results]
print(json.dumps({"seconds": time.perf_counter() - start, "outcomes": outcomes}))
