"""The published attacks, the variants that the papers ran under their names, and ours."""

from onfold.attacks import proposers as propose
from onfold.attacks.constraints import FewTypos, Similar, same_part_of_speech
from onfold.attacks.gradient_search import gradient_ranked
from onfold.attacks.searches import beam, by_deletion, by_unknown, by_weighted_saliency, greedy, hard_label, insertion
from onfold.attacks.space import ATTACKS, Recipe

_POS = (same_part_of_speech,)
_SIMILAR = (Similar(),)
_WORDNET = (propose.wordnet_lemmas, propose.wordnet_inflected)
_NEIGHBOURS = (propose.neighbours,)
_UNMASKED = (propose.unmasked_predictions,)

_PUBLISHED = {
    "textfooler": Recipe("words", _NEIGHBOURS, greedy(by_deletion), _POS, _SIMILAR),
    "pwws": Recipe("words", (propose.wordnet_lemmas,), greedy(by_weighted_saliency)),
    "bert-attack": Recipe("masked-lm", _UNMASKED, greedy(by_unknown), (), (Similar(0.2),), max_changed_share=0.4),
    "bae": Recipe("masked-lm", (propose.masked_predictions,), greedy(by_deletion, lazy=True), _POS, (Similar(0.936),)),
    "textbugger": Recipe(
        "characters", (propose.bugs, propose.five_neighbours), greedy(by_deletion), (), (Similar(0.809),)
    ),
    "deepwordbug": Recipe("characters", (propose.typos,), greedy(by_unknown), (), (FewTypos(30),)),
}
# Li et al. 2021, whom TMD follows, give every attack TextFooler's similarity bound, and two its neighbours.
_AS_IN_THE_PAPERS = {
    "paper-pwws": Recipe("words", _NEIGHBOURS, greedy(by_weighted_saliency), (), _SIMILAR),
    "paper-textbugger": Recipe("characters", (propose.bugs, propose.neighbours), greedy(by_deletion), (), _SIMILAR),
    "paper-bert-attack": Recipe("masked-lm", _UNMASKED, greedy(by_unknown), (), _SIMILAR),
}
_OURS = {
    "fast": Recipe("words", (propose.wordnet_lemmas,), gradient_ranked),
    "fast-inflected": Recipe("words", _WORDNET, gradient_ranked),
    "fast-neighbours": Recipe("words", _NEIGHBOURS, gradient_ranked, _POS, _SIMILAR),
    "fast-masked-lm": Recipe("masked-lm", _UNMASKED, gradient_ranked, (), _SIMILAR),
    "fast-characters": Recipe("characters", (propose.typos, propose.disguises), gradient_ranked),
    "beam": Recipe("words", (*_WORDNET, *_NEIGHBOURS), beam, _POS, _SIMILAR),
    "hard-label": Recipe("words", (*_WORDNET, *_NEIGHBOURS), hard_label, _POS, _SIMILAR),
    "unicode": Recipe("characters", (propose.disguises,), greedy(by_unknown)),
    "insertion": Recipe("insertion", (propose.harmless_words,), insertion, sites=propose.gaps),
}

for _name, _recipe in (_PUBLISHED | _AS_IN_THE_PAPERS | _OURS).items():
    ATTACKS.register(_name)(_recipe)
