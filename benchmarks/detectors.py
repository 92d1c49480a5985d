"""MC²F, its ablations, the detectors and the geometry study, on DistilBERT SST-2 and MiniLM AG News."""

import numpy as np
from common import Bench, record, with_threshold

import onfold
from onfold.auditing.statistics import separation
from onfold.core.settings import TableSettings
from onfold.data.tables import read_rows
from onfold.fitting.workbench import conformal_quantile

bench = Bench(
    __doc__, *(f"{name}:{part}" for name in ("sst2", "ag_news") for part in ("detect", "audit", "ablate", "study"))
)
FIT_ROWS = 7000
AUDIT_ROWS = {"sst2": 100, "ag_news": 40}
# The paper suite runs four slow attacks on every row.
PAPER_ROWS = {"sst2": 50, "ag_news": 20}
PAIR_ROWS = {"sst2": 260, "ag_news": 340}
LOSSES = ("likelihood", "topology", "causal")


def fitted(name, plain, defense, without=None):
    settings = {f"{without}_weight": 0} if without else {}
    title = f"{defense}-no-{without}" if without else defense
    # MC²F is timed from cold, pairs included. The others share the cache of embeddings.
    model = None if title == "mc2f" else plain
    return bench.guard(name, title, FIT_ROWS, model=model, defense=defense, settings=settings).remembering(
        plain.backbone.memory
    )


def attacked_texts(name, plain):
    """Detectors are fitted on WordNet swaps. These use counter-fitted neighbours, on test rows."""
    found = {}
    for title, confidence in (("just flipped", None), ("confident", 0.9)):
        options = {"attack": "fast-neighbours", "rows": PAIR_ROWS[name], "confidence": confidence, "max_queries": 150}
        audit, _ = bench.audit(f"pairs-{confidence}", plain, name, **options)
        found[title] = [(record.text, record.adversarial) for record in audit.records if record.outcome == "broken"]
    published = {"sst2": "sst2_textfooler", "ag_news": "ag_news_pwws"}[name]
    return found | {"published": [(row["original"], row["text"]) for row in bench.rows("attacked", published)]}


def clean_figures(name, guard):
    rows = bench.rows(name, "test")
    seen = guard.assess([row["text"] for row in rows])
    return {
        "accuracy": np.mean(seen.logits.argmax(1) == [row["label"] for row in rows]),
        "flagged": seen.flagged.mean(),
    }


def detection(score, attacks):
    return {
        title: {"pairs": len(pairs), **separation(*(score(list(texts)) for texts in zip(*pairs, strict=True)))}
        for title, pairs in attacks.items()
    }


def detect(name, plain):
    attacks = attacked_texts(name, plain)
    control = detection(lambda texts: -plain.task.confidence(plain.logits(texts)), attacks)
    record("mc2f", f"{name} low confidence", control | clean_figures(name, plain))
    for defense in ("mc2f", "tmd", "subspace", "mahalanobis", "knn", "token-probe"):
        guard = fitted(name, plain, defense)
        found = detection(lambda texts, guard=guard: guard.assess(texts).suspicion, attacks)
        record("mc2f", f"{name} {defense}", found | clean_figures(name, guard))
    guard = fitted(name, plain, "mc2f")
    suspicion = guard.assess([row.text for row in read_rows(bench.validation(name), TableSettings())]).suspicion
    for rate in (0.01, 0.005):
        stricter = with_threshold(guard, conformal_quantile(suspicion, rate))
        record("mc2f", f"{name} mc2f at {rate}", clean_figures(name, stricter))


def audit(name, plain):
    guard = fitted(name, plain, "mc2f")
    record("mc2f", f"{name} standard", bench.audit("mc2f-standard", guard, name, rows=AUDIT_ROWS[name])[1])
    record("mc2f", f"{name} paper", bench.audit("mc2f-paper", guard, name, suite="paper", rows=PAPER_ROWS[name])[1])


def ablate(name, plain):
    attacks = attacked_texts(name, plain)
    for loss in (None, *LOSSES):
        guard = fitted(name, plain, "mc2f", loss)
        figures = clean_figures(name, guard) | detection(
            lambda texts, guard=guard: guard.assess(texts).suspicion, attacks
        )
        for suite, chosen in (("paper", {"attack": "textfooler"}), ("standard", {"family": "words"})):
            _, found = bench.audit(f"mc2f-no-{loss}-{suite}", guard, name, suite=suite, rows=AUDIT_ROWS[name], **chosen)
            figures[suite] = [found["worst_case_accuracy"], *found["worst_case_interval"]]
            figures[f"{suite}, undefended"] = found["undefended"]["worst_case_accuracy"]
        record("mc2f", f"{name} without {loss}", figures)


def study(name, plain):
    out = bench.cache / "studies" / name
    options = {"attack": "fast-neighbours", "lexicon": bench.lexicon, "rows": 100}
    found = onfold.study_geometry(fitted(name, plain, "tmd"), bench.file(name, "test"), out=out, **options)
    record("geometry", name, found.summary)


for name in dict.fromkeys(part.split(":")[0] for part in bench.parts):
    with bench.remembered(name) as plain:
        for step in (detect, audit, ablate, study):
            if f"{name}:{step.__name__}" in bench.parts:
                step(name, plain)
