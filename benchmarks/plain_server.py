"""The peer of serving.py: a plain FastAPI app around the transformers pipeline. Usage: MODEL PORT"""

import sys
import threading

import transformers
import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel

app, pipeline = FastAPI(), transformers.pipeline("text-classification", sys.argv[1])
# The tokenizer is not safe to share between threads.
one_at_a_time = threading.Lock()


class Request(BaseModel):
    inputs: str


@app.post("/")
def classify(request: Request):
    with one_at_a_time:
        return [pipeline(request.inputs, top_k=None)]


@app.get("/health")
def health():
    return {}


uvicorn.run(app, port=int(sys.argv[2]), access_log=False)
