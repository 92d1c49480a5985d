"""What the benchmarks share: their options, their models and a stopwatch."""

import argparse
import gzip
import json
import pickle
import statistics
import time
from collections import OrderedDict
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

SST2_MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
RESULTS = Path(__file__).parent / "results"


class Bench:
    """`--data` holds a folder for each data set. Models, guards and audits are cached under `--cache`."""

    def __init__(self, description, *choices):
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument("--data", type=Path, required=True)
        parser.add_argument("--cache", type=Path, default=Path.home() / ".cache/onfold")
        parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(choices)}; by default all")
        options = parser.parse_args()
        if unknown := set(options.parts) - set(choices):
            parser.error(f"unknown part {unknown.pop()}")
        self.data, self.cache, self.parts = options.data, options.cache, options.parts or choices
        self.lexicon = self.data / "lexicons/counterfitted_top8.json.gz"

    def file(self, name, split):
        return self.data / name / f"{split}.jsonl.gz"

    def rows(self, name, split):
        with gzip.open(self.file(name, split), "rt") as lines:
            return [json.loads(line) for line in lines]

    def texts(self, name, split):
        return [row["text"] for row in self.rows(name, split)]

    def model(self, name):
        return SST2_MODEL if name == "sst2" else self.cache / "models" / name

    def validation(self, name):
        """Rows that the model was not trained on."""
        return self.file(name, "validation") if name == "sst2" else self.model(name) / "validation.jsonl"

    def training_rows(self, name, limit=None):
        held_out = set() if name == "sst2" else {json.loads(line)["text"] for line in self.validation(name).open()}
        return [row for row in self.rows(name, "train") if row["text"] not in held_out][:limit]

    def guard(self, name, title, limit=None, model=None, **options):
        """Fit once. A fit that starts from nothing, without a `model` that has cached embeddings, is timed."""
        import onfold

        folder = self.cache / "guards" / f"{name}-{title}"
        if not folder.exists():
            rows = self.training_rows(name, limit)
            seconds, guard = timed(
                onfold.fit, model or self.model(name), rows, validation=self.validation(name), **options
            )
            guard.save(folder)
            timing = {} if model else {"seconds": round(seconds)}
            record("fit", f"{name}-{title}", {"rows": len(rows), **timing, "notes": guard.notes})
        return onfold.load(folder)

    @contextmanager
    def remembered(self, name):
        """The undefended model, with a cache of embeddings that outlives this run."""
        import onfold
        from onfold.backbones.backbone import Memory

        plain = onfold.load(self.model(name))
        path = self.cache / f"embeddings-{plain.backbone.fingerprint['weights'][:12]}.pickle"
        memory = Memory(8 << 30, pickle.loads(path.read_bytes()) if path.exists() else OrderedDict())
        try:
            yield plain.remembering(memory)
        finally:
            untapped = OrderedDict((key, vector) for key, vector in memory.vectors.items() if key[1] is None)
            path.write_bytes(pickle.dumps(untapped))

    def audit(self, title, target, name, **options):
        """Audit on test rows, resuming if need be. Returns the audit and its figures in brief."""
        import onfold

        out = self.cache / "audits" / f"{name}-{title}"
        audit = onfold.audit(target, self.file(name, "test"), out=out, **{"lexicon": self.lexicon} | options)
        return audit, brief(audit.summary)


def with_threshold(guard, threshold):
    """The same guard, flagging above another suspicion."""
    stages = deepcopy(guard.stages)
    stages.defenses[stages.policy.detector].calibrated(threshold)
    return type(guard)(guard.backbone, replace(stages, policy=replace(stages.policy, threshold=threshold)))


def brief(summary):
    kept = ("rows", "clean_accuracy", "worst_case_accuracy", "worst_case_interval", "untested_rows", "comparison")
    figures = {key: summary[key] for key in (*kept, "detection", "certified", "warnings") if key in summary}
    figures["families"] = {
        name: [family["worst_case_accuracy"], *family["worst_case_interval"]]
        for name, family in summary["families"].items()
    }
    return figures | ({"undefended": brief(summary["undefended"])} if "undefended" in summary else {})


def timed(function, *arguments, **options):
    start = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - start, result


def race(contenders, rounds=3):
    """Median seconds of each contender, taking turns so that all meet the same machine."""
    seconds = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, run in contenders.items():
            seconds[name].append(timed(run)[0])
    return {name: statistics.median(times) for name, times in seconds.items()}


def record(page, key, figures):
    """Print figures, and keep them in results/, from which the docs are written."""
    path = RESULTS / f"{page}.json"
    figures = json.loads(json.dumps(figures), parse_float=lambda number: float(f"{float(number):.4g}"))
    known = json.loads(path.read_text()) if path.exists() else {}
    lines = (f" {json.dumps(name)}: {json.dumps(value)}" for name, value in (known | {key: figures}).items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    print(key, json.dumps(figures), flush=True)
