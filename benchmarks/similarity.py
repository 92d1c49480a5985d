"""The MiniLM cosine that 90% of published TextFooler pairs pass."""

import numpy as np
from common import Bench, record

from onfold.attacks.tools import Tools

bench = Bench(__doc__)
pairs = bench.rows("attacked", "sst2_textfooler") + bench.rows("attacked", "imdb_textfooler")
cosines = [Tools().similarity(pair["original"], [pair["text"]])[0] for pair in pairs]
record("attacks", "similarity", {"pairs": len(pairs), "cosine": float(np.quantile(cosines, 0.1))})
