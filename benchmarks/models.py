"""Fine-tune MiniLM on each data set with `onfold train`, once."""

import json

from common import Bench

import onfold

# Token limit and epochs.
RECIPES = {"sms_spam": (128, 2), "ag_news": (128, 1), "yelp_polarity": (256, 2), "imdb": (256, 1)}

bench = Bench(__doc__, *RECIPES)
for name in bench.parts:
    if not bench.model(name).exists():
        max_length, epochs = RECIPES[name]
        labels = json.loads((bench.data / name / "labels.json").read_text())
        options = {"max_length": max_length, "epochs": epochs, "learning_rate": 1e-4, "labels": labels}
        base = "sentence-transformers/all-MiniLM-L6-v2"
        print(name, onfold.train(base, bench.file(name, "train"), out=bench.model(name), **options))
