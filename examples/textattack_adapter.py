"""A served guard as a TextAttack victim. TextAttack needs transformers 4, so the two keep their own environments."""

import numpy as np
import requests
from textattack.models.wrappers import ModelWrapper


class ServedGuard(ModelWrapper):
    def __init__(self, url):
        self.model = None
        self._url, self._session = url, requests.Session()
        info = self._session.get(f"{url}/info").json()
        self._labels = list(info["model_type"]["classifier"]["id2label"].values())
        self._batch = info["max_client_batch_size"]

    def __call__(self, texts):
        rows = []
        for start in range(0, len(texts), self._batch):
            batch = texts[start : start + self._batch]
            inputs = [text if isinstance(text, str) else {"text": text[0], "text_pair": text[1]} for text in batch]
            response = self._session.post(
                self._url, json={"inputs": inputs, "parameters": {"function_to_apply": "none"}}
            )
            response.raise_for_status()
            rows += [{entry["label"]: entry["score"] for entry in entries} for entries in response.json()]
        return np.array([[row[label] for label in self._labels] for row in rows])
