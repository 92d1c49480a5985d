"""A guard as an attacker who knows everything about it sees it."""

from collections.abc import Callable, Sequence

import numpy as np

from onfold.attacks.space import Space
from onfold.attacks.victim import DIRECT, EVASIVE, Observation, Question, Victim
from onfold.core.texts import Text
from onfold.guard import storage
from onfold.guard.guard import Guard
from onfold.lexicon.words import Span
from onfold.victims.slopes import SwapEstimator

# A word-level model's own scores; the adapted encoder's; and their sum without the bound, which hides the
# encoder's slope both where it is spared and where it is sure.
WORDS, ENCODER, JOINT = "word-model", "encoder", "joint"
# The retrained encoder's scores without the vote, which is noisy and flat.
UNSMOOTHED = "unsmoothed"
# A logit margin at which an encoder's probabilities have all but saturated.
_SURE_MARGIN = 4


class GuardVictim(Victim):
    """Searches run in half precision if that is faster and answers the `probes` alike. Verdicts are in full."""

    def __init__(self, guard: Guard, probes: Sequence[Text] = (), undefended: Victim | None = None) -> None:
        guard = guard.remembering()
        self._guard = guard.in_half_precision(probes)
        self._probes = probes
        self._given_undefended = undefended
        self._fresh = guard.forgetting()
        self._estimator = SwapEstimator(self._guard)
        self._encoder_weight = float(guard.word_model.bound) / _SURE_MARGIN if guard.word_model else 1.0
        self.task = guard.task
        self.is_random = guard.is_random
        self.has_detector = guard.stages.policy.detector is not None
        self.certificate = guard.certificate
        self.departures = tuple(note for stage in guard.stages.defenses.values() for note in stage.departures)
        self.undefended = undefended or (GuardVictim(Guard(guard.backbone), probes) if guard.stages.defenses else None)
        if guard.word_model:
            self.stage_views = (JOINT, WORDS) if guard.encoder is guard.backbone else (JOINT, WORDS, ENCODER)
        if guard.voter:
            self.stage_views = (UNSMOOTHED, *self.stage_views)

    def identity(self) -> str:
        return storage.identity(self._guard.backbone, self._guard.stages)

    def portable(self) -> Callable[[str], Victim]:
        files, probes = storage.pack(self._guard.backbone, self._guard.stages), self._probes
        make_undefended = self._given_undefended and self._given_undefended.portable()
        return lambda device: GuardVictim(
            Guard(*storage.unpack(files, device)), probes, make_undefended(device) if make_undefended else None
        )

    def certifies(self, text: Text) -> bool:
        return self._guard.certifies(text)

    def withstands(self, space: Space) -> bool:
        certifier = self._guard.certifier
        if not certifier or space.recipe.family != "words" or not set(space.sites) <= set(space.words):
            return False
        swaps: dict[str, tuple[str, ...]] = {}
        for number, site in enumerate(space.sites):
            swaps[site.text] = tuple(dict.fromkeys([*swaps.get(site.text, ()), *space.options(number)]))
        return certifier.withstands(space.text, swaps, space.max_edits)

    def certificate_covers(self, text: Text, edits: Sequence[Span]) -> bool:
        certifier = self._guard.certifier
        return bool(certifier and isinstance(text, str) and certifier.covers(text, edits))

    def _observe(self, texts: Sequence[Text], view: str, fresh: bool) -> Observation:
        guard = self._fresh if fresh else self._guard
        seen = guard.assess(texts, with_flags=fresh or view == EVASIVE, ask_always=view in (ENCODER, JOINT))
        steering = seen.encoder_logits if view == ENCODER else seen.logits
        if seen.word_logits is not None and view in (WORDS, JOINT):
            steering = seen.word_logits + (self._encoder_weight * seen.encoder_logits if view == JOINT else 0)
        if view == UNSMOOTHED:
            steering = guard.encoder.encode(seen.cleaned).logits.cpu().numpy()
        policy = guard.stages.policy
        excess = np.nan_to_num((seen.suspicion - policy.threshold) / policy.spread, nan=-np.inf)
        # A flag from a rewriter has no score to descend, so it is a fixed cost.
        excess = np.where(seen.flagged & (excess <= 0), _SURE_MARGIN, excess)
        return Observation(seen.logits, steering, seen.flagged, seen.suspicion, excess)

    def _estimate(self, questions: Sequence[Question], view: str) -> Sequence[np.ndarray | None]:
        has_words = self._guard.word_model is not None
        if not questions or not self._guard.encoder.tokenize.has_spans:
            return [None] * len(questions)
        if not has_words or view in (ENCODER, UNSMOOTHED):
            return self._estimator.on_encoder(questions)
        estimates = list(map(self._estimator.on_words, questions))
        rows = [] if view == WORDS else list(range(len(questions)))
        if view in (DIRECT, EVASIVE):
            now = self._guard.assess([q.space.render(q.request.edits) for q in questions], with_flags=False)
            rows = np.flatnonzero(~np.isnan(now.encoder_logits[:, 0])).tolist()
        for row, slope in zip(rows, self._estimator.on_encoder([questions[row] for row in rows]), strict=True):
            estimates[row] = estimates[row] + self._encoder_weight * slope
        return estimates
