"""Guards beside the transformers pipeline, in one run, on short and long test texts."""

import subprocess
import sys

import transformers
from common import Bench, race, record, timed, with_threshold

import onfold

bench = Bench(__doc__, "sst2", "ag_news", "imdb", "help")
TEXTS = {"sst2": 256, "ag_news": 384, "imdb": 16}
GUARDS = {"sst2": ("tmd", "mc2f", "default"), "ag_news": ("mc2f", "default"), "imdb": ("tmd",)}


def contenders(name, texts):
    # Long texts go to the SST-2 model, whose 512 tokens hold most of a review.
    source = "sst2" if name == "imdb" else name
    pipeline = transformers.pipeline("text-classification", str(bench.model(source)), truncation=True)
    found = {"pipeline": pipeline, "pipeline, batch 32": lambda texts: pipeline(texts, batch_size=32)}
    found["undefended"] = onfold.load(bench.model(source))
    for defense in GUARDS[name]:
        found[defense] = onfold.load(bench.cache / "guards" / f"{source}-{defense}")
    if "mc2f" in found:
        found["mc2f, all flagged"] = with_threshold(
            found["mc2f"], float(found["mc2f"].assess(texts).suspicion.min()) - 1
        )
    return found


for name in [part for part in bench.parts if part in TEXTS]:
    texts = bench.texts(name, "test")[: TEXTS[name]]
    classifiers = contenders(name, texts)
    for classify in classifiers.values():
        classify(bench.texts(name, "train")[:8])
    together = race({title: lambda c=classify, t=texts: c(t) for title, classify in classifiers.items()})
    record("speed", f"{name}, texts a second", {title: len(texts) / seconds for title, seconds in together.items()})
    few = texts[: len(texts) // 8]
    classifiers.pop("pipeline, batch 32")
    alone = race({title: lambda c=classify, t=few: list(map(c, t)) for title, classify in classifiers.items()})
    record("speed", f"{name}, ms for one text", {title: 1000 * seconds / len(few) for title, seconds in alone.items()})
if "help" in bench.parts:
    command = [sys.executable, "-m", "onfold", "--help"]
    record(
        "speed",
        "help, seconds",
        sorted(timed(subprocess.run, command, stdout=subprocess.DEVNULL)[0] for _ in range(5))[2],
    )
