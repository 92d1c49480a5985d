"""Finds swapped words by how they sit in their context, from the encoder's own inner states.

By the last embedding an attack looks like a text of the other class. Inside the encoder, each swapped word still
looks out of place.
"""

from dataclasses import dataclass
from random import Random
from typing import Self

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor, nn
from torch.nn import functional

from onfold.backbones.backbone import Backbone, Encoded
from onfold.backbones.tokens import Batch
from onfold.core.errors import DataError, ModelError
from onfold.core.progress import progress
from onfold.core.settings import Count
from onfold.core.texts import Text, fields, with_field
from onfold.defenses.base import DEFENSES, Detector, Material
from onfold.lexicon.swaps import Synonyms, random_swaps
from onfold.lexicon.words import Span, apply_edits, find_words, shifted

_HIDDEN = 96
_TOP = 4
_FEATURES = _TOP + 3
_BATCH = 512


@dataclass(frozen=True, kw_only=True)
class TokenProbeSettings:
    # By default, the last block but one.
    probe_layer: int | None = None
    probe_tokens: Count = 250_000
    probe_epochs: Count = 4


@DEFENSES.register("token-probe")
class TokenProbe(Detector):
    """A small network scores each token as swapped or not; a linear model weighs the top scores and the confidence."""

    Settings = TokenProbeSettings
    reason = "has words that do not fit their context"
    rarity: Tensor

    def __init__(
        self, settings: TokenProbeSettings, layer: int, width: int, vocabulary: int, multi_label: bool
    ) -> None:
        super().__init__(settings, layer=layer, width=width, vocabulary=vocabulary, multi_label=multi_label)
        self.layer = layer
        self.probe = nn.Sequential(nn.Linear(width + 1, _HIDDEN), nn.GELU(), nn.Linear(_HIDDEN, 1), nn.Flatten(0))
        self.verdict = nn.Linear(_FEATURES + 1, 1)
        self.register_buffer("rarity", torch.zeros(vocabulary))

    @classmethod
    def fit(cls, material: Material, settings: TokenProbeSettings) -> Self:
        backbone = material.backbone
        if not backbone.tokenize.has_spans:
            raise ModelError("token-probe needs a tokenizer that reports offsets. Use --detector mahalanobis.")
        layer = backbone.resolve_layer(settings.probe_layer or max(1, backbone.depth - 1))
        vocabulary, multi_label = len(backbone.tokenizer), backbone.task.multi_label
        detector = cls(settings, layer, backbone.model.config.hidden_size, vocabulary, multi_label).to(backbone.device)
        attacked = {pair.clean for pair in material.pairs}
        if len(attacked) < 2:
            raise DataError("token-probe learns from attacks, and too few succeeded. Use --detector mahalanobis.")
        # The verdict is fitted on texts that neither the counts nor the probe have seen.
        natural = [text for text in material.texts if text not in attacked] or material.texts
        detector._learn_tokens(natural, material)
        detector._learn_verdict(material)
        return detector

    @property
    def tap(self) -> Self:
        return self

    def read(self, states: Tensor, batch: Batch) -> Tensor:
        scores = self.probe(_inputs(states, self.rarity[batch.ids]))
        top = functional.pad(batch.pad(scores, -10.0), (0, _TOP), value=-10.0).topk(_TOP).values.clamp(min=-10)
        expected = batch.pad(scores.sigmoid(), 0).sum(1)
        return torch.column_stack([top, expected.log1p(), (expected / batch.sizes).sqrt(), batch.sizes.log()])

    def suspicion(self, encoded: Encoded) -> Tensor:
        return self.verdict(self._evidence(encoded))[:, 0]

    def _evidence(self, encoded: Encoded) -> Tensor:
        logits = encoded.logits
        margin = logits.abs().amin(1) if self.layout["multi_label"] else -logits.topk(2).values.diff()[:, 0]
        return torch.column_stack([encoded.readings, margin])

    def _learn_tokens(self, texts: list[Text], material: Material) -> None:
        inputs, swapped = self._token_examples(texts, material)
        steps = max(100, self.settings.probe_epochs * len(inputs) // _BATCH)
        optimizer = torch.optim.AdamW(self.probe.parameters(), 2e-3, weight_decay=0.1, fused=True)
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.01, steps)
        for rows in torch.randint(len(inputs), (steps, _BATCH)):
            optimizer.zero_grad()
            functional.binary_cross_entropy_with_logits(self.probe(inputs[rows].float()), swapped[rows]).backward()
            optimizer.step()
            schedule.step()

    def _token_examples(self, texts: list[Text], material: Material) -> tuple[Tensor, Tensor]:
        """The inner states of randomly swapped texts, and which of their tokens were swapped."""
        backbone, rng = material.backbone, Random(int(torch.randint(1 << 30, ())))
        originals = backbone.tokenize(texts)
        counts = torch.bincount(
            torch.tensor([i for text in originals for i in set(text.ids)]), minlength=len(self.rarity)
        )
        self.rarity.copy_(_rarity(counts))
        size = min(4 * len(texts), self.settings.probe_tokens * len(texts) // sum(len(text.ids) for text in originals))
        rows = [row % len(texts) for row in range(max(1, size))]
        candidates = _candidates(material, rng)
        inputs, swapped = [], []
        with progress("Reading swapped words", len(rows), "text") as bar:
            for start in range(0, len(rows), 256):
                part = rows[start : start + 256]
                edited = [_swap(texts[row], candidates, rng) for row in part]
                for row, (_, spans), (tokens, states) in zip(
                    part, edited, backbone.token_states([text for text, _ in edited], self.layer), strict=True
                ):
                    # A text does not count itself, or its own rare words would look commoner than a new text's.
                    own = set(originals[row].ids)
                    seen = counts[list(tokens.ids)] - torch.tensor([int(token in own) for token in tokens.ids])
                    inputs.append(_inputs(states, _rarity(seen).to(states)).half())
                    field = len(fields(texts[row])) - 1
                    swapped += [f == field and any(s.start < end <= s.end for s in spans) for f, _, end in tokens.spans]
                bar.update(len(part))
        return torch.cat(inputs), torch.tensor(swapped, dtype=torch.float32, device=backbone.device)

    @torch.no_grad()
    def _learn_verdict(self, material: Material) -> None:
        backbone: Backbone = material.backbone
        texts = [pair.clean for pair in material.pairs] + [pair.attacked for pair in material.pairs]
        evidence = self._evidence(backbone.encode(texts, self)).cpu().numpy()
        mean, spread = evidence.mean(0), evidence.std(0) + 1e-6
        model = LogisticRegression().fit((evidence - mean) / spread, np.arange(len(texts)) >= len(material.pairs))
        self.verdict.weight.copy_(torch.tensor(model.coef_ / spread))
        self.verdict.bias.copy_(torch.tensor(model.intercept_ - (model.coef_ * mean / spread).sum()))


def _rarity(counts: Tensor) -> Tensor:
    return 3 - counts.log1p()


def _inputs(states: Tensor, rarity: Tensor) -> Tensor:
    return torch.column_stack([functional.layer_norm(states, states.shape[1:]), rarity])


def _candidates(material: Material, rng: Random) -> Synonyms:
    """Synonyms, and now and then words that are close in the model's embeddings, which look more natural."""
    common = [word for word, _ in material.word_counts.most_common(12_000)]
    vectors = material.backbone.word_directions(common)
    nearest = torch.cat([(part @ vectors.T).topk(min(13, len(common))).indices for part in vectors.split(2048)])
    close = {word: [common[at] for at in row[1:]] for word, row in zip(common, nearest.tolist(), strict=True)}
    return lambda word: (rng.random() < 0.4 and close.get(word)) or material.synonyms(word) or close.get(word, ())


def _swap(text: Text, candidates: Synonyms, rng: Random) -> tuple[Text, list[Span]]:
    """Swap up to a quarter of the words of the last field. Returns where the new words lie."""
    field = len(fields(text)) - 1
    original = fields(text)[field]
    edits = random_swaps(original, rng.randint(0, len(find_words(original)) // 4 + 1), candidates, rng)
    return with_field(text, field, apply_edits(original, edits)), shifted(edits)
