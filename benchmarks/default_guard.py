"""The default guard on each data set. A part is DATA:MEASURE, such as ag_news:words."""

from dataclasses import replace

import numpy as np
from common import Bench, record

import onfold

FAMILIES = ("words", "masked-lm", "insertion")
# For each of those families.
ROWS = {"sst2": (200, 100, 100), "ag_news": (200, 200, 100), "yelp_polarity": (100, 50, 50), "imdb": (100, 50, 20)}
# Minutes, for all but the two main guards.
SHORT_BUDGET = 12
SAMPLE = 100


def fitted(name):
    return bench.guard(
        name, "default", lexicon=bench.lexicon, time_budget=20 if name in ("sst2", "ag_news") else SHORT_BUDGET
    )


def measure_clean(name):
    guard, rows = fitted(name), bench.rows(name, "test")
    texts, labels = [row["text"] for row in rows], [row["label"] for row in rows]
    seen, plain = guard.assess(texts), onfold.Guard(guard.backbone).logits(texts)
    return {
        "rows": len(rows),
        "accuracy": np.mean(seen.logits.argmax(1) == labels),
        "undefended": np.mean(plain.argmax(1) == labels),
        "flagged": seen.flagged.mean(),
        "spared": np.isnan(seen.encoder_logits[:, 0]).mean(),
        "certified": np.mean([guard.certifies(t) for t in texts] & (seen.logits.argmax(1) == labels)),
    }


def unwatched(guard):
    """A flag is not a correct answer, so the detector cannot change an accuracy. Without it an audit is faster."""
    return onfold.Guard(guard.backbone, replace(guard.stages, policy=replace(guard.stages.policy, detector=None)))


def measure_family(name, family):
    rows = ROWS[name][FAMILIES.index(family)]
    # The headline figure is also attacked through its detector.
    guard = fitted(name) if (name, family) == ("ag_news", "words") else unwatched(fitted(name))
    return bench.audit(f"default-{family}", guard, name, rows=rows, family=family)[1]


def measure_attack(name, attack):
    return bench.audit(f"default-{attack}", unwatched(fitted(name)), name, rows=SAMPLE, attack=attack)[1]


def measure_unseen(name):
    """Fitted without the neighbour table, and attacked with it."""
    guard = unwatched(bench.guard(name, "default-wordnet", time_budget=SHORT_BUDGET))
    return bench.audit("default-wordnet", guard, name, rows=SAMPLE, attack=["fast-neighbours", "textfooler"])[1]


def measure_stages(name):
    """Each stage on top of repair and windows, under one fast attack. The word model keeps the whole guard's bound."""
    whole = unwatched(fitted(name)).remembering()

    def only(*names):
        defenses = {key: whole.stages.defenses[key] for key in ("repair", "windows", *names)}
        return onfold.Guard(whole.backbone, replace(whole.stages, defenses=defenses))

    projection = {"defense": "repair+windows+word-projection", "lexicon": bench.lexicon}
    guards = {
        "none": only(),
        "word-projection": bench.guard(name, "projection", model=onfold.Guard(whole.backbone), **projection),
        "adapters": only("adapters"),
        "word-model": only("word-model"),
        "word-model+adapters": whole,
    }
    options = {"rows": SAMPLE, "attack": "fast-neighbours"}
    guards = {key: guard.remembering(whole.backbone.memory) for key, guard in guards.items()}
    return {key: bench.audit(f"stage-{key}", guard, name, **options)[1] for key, guard in guards.items()}


def measure_spam(name):
    guard, rows = bench.guard(name, "default", protect="spam", time_budget=SHORT_BUDGET), bench.rows(name, "test")
    spam = np.array([row["label"] for row in rows], bool)
    figures = {}
    for key, model in (("guard", guard), ("undefended", onfold.Guard(guard.backbone))):
        caught = model.logits([row["text"] for row in rows]).argmax(1) == 1
        figures[key] = {"recall": caught[spam].mean(), "false_positives": caught[~spam].mean()}
    return figures | {"audit": bench.audit("default", unwatched(guard), name, rows=40, protect="spam")[1]}


def measure_spellings(name):
    """People's own spellings of toxic comments. Only repair is fitted: the other stages do not concern spelling."""
    texts, plain = bench.texts(name, "train"), onfold.load("unitary/toxic-bert").remembering()
    guard = onfold.fit(plain, texts[20:], validation=texts[:20], defense="repair").remembering(plain.backbone.memory)
    pairs = bench.rows("attacked", "toxic_human_spellings")
    groups = {key: [pair[key] for pair in pairs] for key in ("original", "text")}
    groups["harmless"] = [row["text"] for row in bench.rows(name, "test") if not row["label"]][:400]
    models = {"undefended": plain, "repair": guard}
    return {key: {g: np.mean(m.logits(part)[:, 0] > 0) for g, part in groups.items()} for key, m in models.items()}


MEASURES = {
    **{f"{name}:fit": (lambda name: fitted(name).notes, name) for name in ROWS},
    **{f"{name}:clean": (measure_clean, name) for name in ROWS},
    **{f"{name}:{f}": (measure_family, name, f) for name in ROWS for f in FAMILIES},
    **{f"sst2:{attack}": (measure_attack, "sst2", attack) for attack in ("unicode", "deepwordbug")},
    "ag_news:unseen": (measure_unseen, "ag_news"),
    "ag_news:stages": (measure_stages, "ag_news"),
    "sms_spam:recall": (measure_spam, "sms_spam"),
    "toxic_comments:spellings": (measure_spellings, "toxic_comments"),
}
bench = Bench(__doc__, *MEASURES)
for part in bench.parts:
    measure, *arguments = MEASURES[part]
    record("default", part, measure(*arguments))
