"""The default guard on DistilBERT SST-2, and its repair on people's own spellings of toxic comments."""

import numpy as np
from common import Bench, record

import onfold

bench = Bench(__doc__, "sst2", "toxic")

if "sst2" in bench.parts:
    with bench.remembered("sst2") as plain:
        guard = bench.guard("sst2", "auto", model=plain).remembering(plain.backbone.memory)
        rows = bench.rows("sst2", "test")
        seen = guard.assess([row["text"] for row in rows])
        accuracy = np.mean(seen.logits.argmax(1) == [row["label"] for row in rows])
        record("default", "clean", {"rows": len(rows), "accuracy": accuracy, "flagged": seen.flagged.mean()})
        record("default", "standard", bench.audit("auto", guard, "sst2", rows=100)[1])
        for attack in ("unicode", "deepwordbug"):
            record("default", attack, bench.audit(f"auto-{attack}", guard, "sst2", rows=100, attack=attack)[1])
if "toxic" in bench.parts:
    texts, plain = bench.texts("toxic_comments", "train"), onfold.load("unitary/toxic-bert").remembering()
    guard = onfold.fit(plain, texts[20:], validation=texts[:20], defense="repair").remembering(plain.backbone.memory)
    pairs = bench.rows("attacked", "toxic_human_spellings")
    groups = {key: [pair[key] for pair in pairs] for key in ("original", "text")}
    groups["harmless"] = [row["text"] for row in bench.rows("toxic_comments", "test") if not row["label"]][:400]
    for name, model in (("undefended", plain), ("repair", guard)):
        record(
            "default", f"toxic, {name}", {key: np.mean(model.logits(part)[:, 0] > 0) for key, part in groups.items()}
        )
