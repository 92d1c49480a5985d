"""Time and peak memory of each command, at a usual size and at ten times that, with MiniLM on SMS messages."""

import json
import os
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

from common import Bench, record

bench = Bench(__doc__, "predict", "fit", "audit", "train", "geometry")
bench.guard("sms_spam", "text", defense="repair+windows", protect="spam")
model, guard = bench.model("sms_spam"), bench.cache / "guards/sms_spam-text"
COMMANDS = {
    "predict": (10_000, ["predict", guard, "{data}", "--out", "{out}.jsonl"]),
    "fit": (1_000, ["fit", model, "{data}", "--out", "{out}", "--defense", "tmd"]),
    "audit": (20, ["audit", guard, "{data}", "--out", "{out}", "--suite", "quick", "--rows", "{size}"]),
    "train": (400, ["train", "sentence-transformers/all-MiniLM-L6-v2", "{data}", "--out", "{out}", "--epochs", "1"]),
    "geometry": (400, ["geometry", model, "{data}", "--out", "{out}", "--attack", "unicode"]),
}

for name in bench.parts:
    usual, arguments = COMMANDS[name]
    for size in (usual, 10 * usual):
        with tempfile.TemporaryDirectory() as folder:
            data = Path(folder, "data.jsonl")
            # Numbered, so that repeating the data set does not repeat its texts.
            rows = enumerate(islice(cycle(bench.rows("sms_spam", "train")), size))
            data.write_text("".join(json.dumps(row | {"text": f"{row['text']} {n // 4000}"}) + "\n" for n, row in rows))
            filled = [str(part).format(data=data, out=Path(folder, "out"), size=size) for part in arguments]
            start = time.perf_counter()
            _, status, usage = os.wait4(
                os.posix_spawn(sys.executable, [sys.executable, "-m", "onfold", *filled], os.environ), 0
            )
            assert status == 0
            record(
                "commands",
                f"{name} {size}",
                {"seconds": time.perf_counter() - start, "megabytes": usage.ru_maxrss >> 10},
            )
