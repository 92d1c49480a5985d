"""`onfold serve` on loopback: beside a plain app, under a mixed load, and as TextAttack's victim."""

import asyncio
import json
import os
import random
import socket
import statistics
import subprocess
import sys
import time
import urllib.request
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

from common import SST2_MODEL, Bench, record, timed

bench = Bench(__doc__, "race", "soak", "textattack")
HERE = Path(__file__).parent


@contextmanager
def started(*command):
    """The command's last argument will be a free port."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    with subprocess.Popen([sys.executable, *command, str(port)], stderr=subprocess.DEVNULL) as server:
        try:
            for _ in range(600):
                with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/health"):
                    break
                time.sleep(0.1)
            yield port, server.pid
        finally:
            server.terminate()


def served(guard):
    return started("-m", "onfold", "serve", bench.cache / "guards" / guard, "--port")


def body_of(text):
    return json.dumps({"inputs": text}).encode()


async def send(port, body, abandon=False, route="POST /"):
    """A bare client, since it shares two cores with the server. Returns the status, the body and the seconds."""
    start = time.perf_counter()
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    head = f"{route} HTTP/1.1\r\nHost: x\r\nContent-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
    writer.write(head.encode() + body)
    try:
        if abandon:
            return 0, b"", 0
        head = await reader.readuntil(b"\r\n\r\n")
        content = await reader.readexactly(int(head.lower().split(b"content-length: ")[1].split()[0]))
        return int(head.split()[1]), content, time.perf_counter() - start
    finally:
        writer.close()


def load(port, requests, clients):
    async def run():
        waiting, answers = iter(enumerate(requests)), {}

        async def client():
            for number, request in waiting:
                answers[number] = await send(port, *request)

        await asyncio.gather(*(client() for _ in range(clients)))
        return [answers[number] for number in range(len(requests))]

    return asyncio.run(run())


def race():
    requests = [(body_of(text),) for text in bench.texts("sst2", "test")]
    with started(HERE / "plain_server.py", SST2_MODEL) as (plain, _), served("sst2-default") as (ours, _):
        for name, port in (("plain app", plain), ("onfold serve", ours)):
            load(port, requests[-32:], 8)
            seconds, _ = timed(load, port, requests[:640], 32)
            latency = statistics.median(answer[2] for answer in load(port, requests[640:790], 1))
            record("serving", name, {"requests_a_second": 640 / seconds, "median_ms": 1000 * latency})


def soak():
    bench.guard("sms_spam", "text", defense="repair+windows", protect="spam")
    rng, texts = random.Random(0), bench.texts("sms_spam", "test")[:500]
    odd = [(b'{"inputs": ',), (b'{"inputs": 7}',), (b"\xff\xfe\xfd",), (body_of("a" * 60_000),), (body_of([]),)]
    odd += [(body_of(texts[0]), True), (body_of("\ud83d \u202e" + "\u200b" * 900),)]
    with served("sms_spam-text") as (port, pid):
        alone = {
            text: json.loads(answer[1])
            for text, answer in zip(texts, load(port, [(body_of(t),) for t in texts], 1), strict=True)
        }
        statuses, megabytes, worst = Counter(), [], 0
        for _ in range(4):
            chosen = [rng.choice(texts) if rng.random() < 0.7 else None for _ in range(5000)]
            requests = [(body_of(text),) if text else rng.choice(odd) for text in chosen]
            requests[::500] = [(body_of("a" * 3_000_000),)] * 10
            for number, (text, (status, content, _)) in enumerate(zip(chosen, load(port, requests, 32), strict=True)):
                statuses[status] += 1
                if text and number % 500:
                    expected, found = alone[text][0][0], json.loads(content)[0][0]
                    worst = max(worst, abs(found["score"] - expected["score"]) + (found["label"] != expected["label"]))
            megabytes.append(int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * 4096 >> 20)
        record("serving", "soak", {"statuses": statuses, "megabytes": megabytes, "largest_difference": worst})
        record("serving", "10 MB", load(port, [(body_of("a" * 10_000_000),)], 1)[0][::2])
        hostile = " ".join("".join(rng.choices("abcdefghijklmnopqrstuvwxyz", k=9)) for _ in range(4900))
        beside = [request for text in texts[:40] for request in ((body_of(text),), (b"", False, "GET /health"))]
        long, *others = (answer[2] for answer in load(port, [(body_of(hostile),), *beside], 2))
        record(
            "serving",
            "beside a hostile text",
            {"hostile": long, "short": max(others[::2]), "health": max(others[1::2])},
        )


def textattack():
    with served("sst2-default") as (port, _):
        job = {"victim": "served", "url": f"http://127.0.0.1:{port}", "rows": bench.rows("sst2", "test")[:5]}
        job["adapter"] = str(HERE.parent / "examples/textattack_adapter.py")
        command = [os.environ["TEXTATTACK_PYTHON"], HERE / "textattack_peer.py"]
        record("serving", "textattack", json.loads(subprocess.check_output(command, input=json.dumps(job), text=True)))


for part in (race, soak, textattack):
    if part.__name__ in bench.parts:
        part()
