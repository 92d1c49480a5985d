"""A defense and an attack of your own. Load them with --plugin, or import this file."""

from onfold.attacks.searches import by_deletion, greedy
from onfold.attacks.space import ATTACKS, Recipe
from onfold.defenses.base import DEFENSES, Rewrite, Rewriter


def backwards(space, word, rng):
    return [word.text[::-1]]


ATTACKS.register("mirror")(Recipe("characters", (backwards,), greedy(by_deletion)))


@DEFENSES.register("unmirror")
class Unmirror(Rewriter):
    """Constructor arguments that are passed on to `super().__init__` are saved with the guard."""

    def __init__(self, settings, words):
        super().__init__(settings, words=words)
        known = set(words)
        self._originals = {word[::-1]: word for word in words if word[::-1] not in known}

    @classmethod
    def fit(cls, material, settings):
        return cls(settings, [word for word in material.word_counts if len(word) > 2])

    def rewrite(self, text):
        repaired = " ".join(self._originals.get(word, word) for word in text.split(" "))
        return Rewrite(repaired, ("mirrored words",), flagged=True) if repaired != text else Rewrite(text)
