"""A defense and an attack of your own. Load them with --plugin, or import this file."""

from onfold.attacks.searches import by_deletion, greedy
from onfold.attacks.space import ATTACKS, Recipe
from onfold.defenses.base import DEFENSES, Rewrite, Rewriter


def doubled(space, word, rng):
    return [word.text + word.text]


ATTACKS.register("stutter")(Recipe("characters", (doubled,), greedy(by_deletion)))


@DEFENSES.register("unstutter")
class Unstutter(Rewriter):
    """Constructor arguments that are passed on to `super().__init__` are saved with the guard."""

    def __init__(self, settings, words):
        super().__init__(settings, words=words)
        self._originals = {word + word: word for word in words}

    @classmethod
    def fit(cls, material, settings):
        return cls(settings, [word for word in material.word_counts if len(word) > 2])

    def rewrite(self, text):
        repaired = " ".join(self._originals.get(word, word) for word in text.split(" "))
        return Rewrite(repaired, ("doubled words",), flagged=True) if repaired != text else Rewrite(text)
