"""Our PWWS and fast attack beside TextAttack's PWWS, in one run, on the same rows.

TEXTATTACK_PYTHON names the interpreter of an environment that has TextAttack and NLTK's WordNet.
"""

import json
import os
import subprocess
from pathlib import Path

from common import SST2_MODEL, Bench, record, timed

import onfold

bench = Bench(__doc__)
rows = bench.rows("sst2", "test")[:200]


def theirs(victim, rows):
    command = [os.environ["TEXTATTACK_PYTHON"], Path(__file__).with_name("textattack_peer.py")]
    job = json.dumps({"victim": victim, "model": SST2_MODEL, "rows": rows})
    result = json.loads(subprocess.check_output(command, input=job, text=True).splitlines()[-1])
    return {"rows": len(rows), "seconds": result["seconds"], "broken": result["outcomes"].count("Successful")}


def ours(attack, rows):
    # TextAttack's PWWS has no limit on changed words.
    seconds, audit = timed(onfold.audit, model, rows, attack=attack, rows=len(rows), max_changed=1, full_precision=True)
    (step,) = audit["attacks"]
    return {"rows": len(rows), "seconds": seconds, "broken": step["broken"], "queries": step["mean_queries"]}


model = onfold.load(SST2_MODEL)
# Like theirs, our clock starts with the model and WordNet loaded.
ours("pwws", [{"text": "good films", "label": 1}])
record("attacks", "fast", ours("fast", rows))
record("attacks", "pwws", ours("pwws", rows))
record("attacks", "pwws, 5 rows", ours("pwws", rows[:5]))
record("attacks", "textattack as shipped", theirs("shipped", rows[:5]))
record("attacks", "textattack patched", theirs("patched", rows))
