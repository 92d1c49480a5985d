"""What a masked LM would put in place of the words of training texts."""

import time
from collections.abc import Sequence

import torch

from onfold.backbones.devices import mixed_precision
from onfold.backbones.masked_lm import MaskedLanguageModel
from onfold.core.progress import progress
from onfold.core.settings import MASKED_LM
from onfold.lexicon.words import content_words

OPTIONS = 48

# A word's first character -> its replacements.
Swaps = dict[int, list[str]]


class SwapsInContext:
    """Each text is read once, however many stages learn from it."""

    def __init__(self, source: str = MASKED_LM) -> None:
        self._source = source
        self._known: dict[str, Swaps] = {}

    def __call__(self, texts: Sequence[str], device: torch.device, seconds: float) -> list[Swaps]:
        """For as many of the first texts as there is time for, and at least one."""
        found: list[Swaps] = []
        deadline = time.monotonic() + seconds
        masked_lm = None
        with progress("Asking the masked LM", len(texts), "text") as bar, mixed_precision(device):
            for text in texts:
                if text not in self._known:
                    if found and time.monotonic() > deadline:
                        break
                    masked_lm = masked_lm or MaskedLanguageModel(self._source, device)
                    sites = content_words(text)
                    self._known[text] = {site.start: masked_lm.unmasked(text, sites, site, OPTIONS) for site in sites}
                found.append(self._known[text])
                bar.update()
        return found
