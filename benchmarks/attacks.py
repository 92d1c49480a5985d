"""How strong and how fast the audit is, and whether placebos fool it."""

from contextlib import ExitStack

import numpy as np
import torch
from common import Bench, record, timed
from sklearn.cluster import KMeans

import onfold

bench = Bench(__doc__, "strength", "placebos", "tmd", "quick", "long")
stack = ExitStack()
# One cache of embeddings for every audit of this encoder.
shared = stack.enter_context(bench.remembered("sst2"))


def placebos():
    backbone, rng = shared.backbone, np.random.default_rng(0)
    points = backbone.encode(bench.texts("sst2", "validation")).embeddings
    centroids = torch.tensor(KMeans(20, random_state=0).fit(points).cluster_centers_).float()

    @torch.no_grad()
    def snapped(texts):
        return backbone.head(centroids[torch.cdist(backbone.encode(texts).embeddings, centroids).argmin(1)])

    return {
        "label-only": lambda texts: np.eye(2)[shared.logits(texts).argmax(1)],
        "sharpened": lambda texts: torch.tensor(100 * shared.logits(texts)).softmax(1),
        "noise": lambda texts: shared.logits(texts) + rng.normal(0, 0.5, (len(texts), 2)),
        "centroids": snapped,
    }


if "tmd" in bench.parts:
    guard = bench.guard("sst2", "tmd", defense="tmd").remembering(shared.backbone.memory)
    rows = bench.rows("sst2", "test")
    truth, texts = [row["label"] for row in rows], [row["text"] for row in rows]
    clean = {name: float(np.mean(g.logits(texts).argmax(1) == truth)) for name, g in (("tmd", guard), ("none", shared))}
    record("tmd", "clean", clean | {"rows": len(rows)})
    record("tmd", "standard", bench.audit("tmd", guard, "sst2", rows=100)[1])
if "strength" in bench.parts:
    record("attacks", "strength", bench.audit("undefended", shared, "sst2")[1])
if "placebos" in bench.parts:
    for name, placebo in placebos().items():
        record("attacks", name, bench.audit(name, placebo, "sst2", undefended=shared, rows=100)[1])
if "quick" in bench.parts:
    guard = bench.guard("sst2", "tmd", defense="tmd")
    seconds, _ = timed(onfold.audit, guard, bench.file("sst2", "test"), suite="quick", rows=100, full_precision=True)
    record("attacks", "quick", {"rows": 100, "seconds": seconds})
if "long" in bench.parts:
    rows = [row for row in bench.rows("imdb", "test") if 240 <= len(row["text"].split()) <= 260]
    seconds, audit = timed(
        onfold.audit, onfold.load(bench.model("imdb")), rows, attack="fast", rows=20, full_precision=True
    )
    (step,) = audit["attacks"]
    record("attacks", "long", {"seconds_a_review": seconds / step["attacked"], **step})
stack.close()
