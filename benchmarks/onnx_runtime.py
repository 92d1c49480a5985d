"""Would onnxruntime be faster than our own encoder? Needs the onnx and onnxruntime packages."""

import os
import tempfile
from pathlib import Path

import torch
import transformers
from common import SST2_MODEL, Bench, race, record

import onfold
from onfold.backbones.tokens import batches

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

bench, guard = Bench(__doc__), onfold.load(SST2_MODEL)
texts, tokenize = bench.texts("sst2", "test")[:256], guard.backbone.tokenize
model = transformers.AutoModelForSequenceClassification.from_pretrained(SST2_MODEL, attn_implementation="eager")
example = next(batches(tokenize(texts[:2]), model.device)).model_inputs(0)
names = ["input_ids", "attention_mask"]
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = torch.get_num_threads()
with tempfile.TemporaryDirectory() as folder:
    path, axes = Path(folder, "model.onnx"), {name: {0: "texts", 1: "tokens"} for name in names}
    torch.onnx.export(
        model, tuple(example[name] for name in names), path, input_names=names, dynamic_axes=axes, dynamo=False
    )
    session = onnxruntime.InferenceSession(path, options)


def with_onnx(texts):
    for batch in batches(tokenize(texts), model.device):
        inputs = batch.model_inputs(0)
        session.run(None, {name: inputs[name].numpy() for name in names})


runners = {"onfold": guard.logits, "onnxruntime": with_onnx}
together = race({name: lambda run=run: run(texts) for name, run in runners.items()})
alone = race({name: lambda run=run: [run([text]) for text in texts[:64]] for name, run in runners.items()})
record(
    "speed", "onnx", {name: {"texts_a_second": 256 / together[name], "ms": 1000 * alone[name] / 64} for name in runners}
)
