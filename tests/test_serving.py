"""Real servers on loopback."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import pytest
import toy
import uvicorn
from huggingface_hub import InferenceClient
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.support.ui import WebDriverWait

import onfold

GOOD, BAD, DISGUISED = "the film was good", "the film was awful", "the film was g o o d"


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@contextmanager
def running(guard, **options):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(onfold.create_app(guard, **options), log_level="warning"))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            wait_until(lambda: server.started)
            with httpx.Client(base_url=f"http://127.0.0.1:{listener.getsockname()[1]}", timeout=30) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="module")
def repairing(plain):
    return onfold.fit(plain, toy.rows(100), defense="repair+windows")


@pytest.fixture(scope="module")
def client(repairing):
    with running(repairing) as client:
        yield client


def scores(entries):
    return {entry["label"]: pytest.approx(entry["score"], abs=1e-4) for entry in entries}


def metric(client, name):
    return float(
        next(line.split()[1] for line in client.get("/metrics").text.splitlines() if line.startswith(name + " "))
    )


def test_the_inference_client_works(client, repairing):
    remote = InferenceClient(model=str(client.base_url), token="unused")
    assert {e.label: e.score for e in remote.text_classification(GOOD)} == scores(repairing(GOOD, top_k=None))
    (best,) = remote.text_classification(BAD, top_k=1, function_to_apply="none")
    assert {best.label: best.score} == scores(repairing(BAD, function_to_apply="none"))


def test_tei_inputs(client, repairing):
    def predict(inputs, **options):
        return client.post("/predict", json={"inputs": inputs, **options}).json()

    def found(entries):
        return {entry["label"]: entry["score"] for entry in entries}

    assert found(predict(GOOD)) == found(predict([GOOD])) == scores(repairing(GOOD, top_k=None))
    assert found(predict([GOOD, BAD])) == scores(repairing({"text": GOOD, "text_pair": BAD}, top_k=None))
    assert [entries[0]["label"] for entries in predict([[GOOD], [BAD]])] == ["positive", "negative"]
    assert predict(GOOD, raw_scores=True)[0]["score"] == pytest.approx(repairing.logits([GOOD]).max(), abs=1e-4)


def test_verdicts_are_in_a_header_and_on_inspect(client):
    assert client.post("/", json={"inputs": [GOOD, DISGUISED]}).headers["X-Onfold-Flagged"] == "false,true"
    (found,) = client.post("/inspect", json={"inputs": DISGUISED}).json()
    assert (found["cleaned_text"], found["reasons"]) == (GOOD, ["spaced-out letters"])


def test_it_describes_itself(client):
    assert client.get("/health").status_code == 200
    assert client.get("/info").json()["defenses"] == ["repair", "windows"]
    assert {"/", "/predict", "/inspect"} < set(client.get("/openapi.json").json()["paths"])
    assert 'onfold_requests_total{route="/info",status="200"}' in client.get("/metrics").text


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b'{"inputs": []}', 400),
        (b'{"inputs": ""}', 400),
        (b'{"inputs": ["a", "b", "c"]}', 422),
        (b'{"inputs": 5}', 422),
        (b'{"inputs": ', 422),
        (b"[" * 100_000, 400),
        (b"\xff\xfe\xfd", 400),
        (b'{"inputs": [' + b",".join([b'["a"]'] * 33) + b"]}", 413),
        (b'{"inputs": "' + b"a" * 50_001 + b'"}', 413),
        (b'{"inputs": "' + b"a" * 10_000_000 + b'"}', 413),
        (iter([b"a" * 1_000_000] * 3), 413),
    ],
    ids=range(11),
)
def test_a_bad_request_gets_teis_error(client, body, status):
    response = client.post("/predict", content=body, headers={"Content-Type": "application/json"})
    assert (response.status_code, set(response.json())) == (status, {"error", "error_type"})


def test_truncation_can_be_ruled_out(plain):
    with running(plain) as client:
        assert client.post("/predict", json={"inputs": "good " * 99, "truncate": False}).status_code == 422
        assert client.post("/predict", json={"inputs": "good " * 99, "truncate": True}).status_code == 200


def test_many_at_once_get_the_answers_of_one_at_a_time(client, repairing):
    texts = toy.texts(96, seed=3)
    with ThreadPoolExecutor(32) as pool:
        answers = list(pool.map(lambda text: client.post("/", json={"inputs": text}).json()[0], texts))
    assert [{e["label"]: e["score"] for e in found} for found in answers] == [
        scores(repairing(t, top_k=None)) for t in texts
    ]


def test_the_key_guards_all_but_health(plain):
    with running(plain, api_key="sesame") as client:
        refused = client.post("/", json={"inputs": GOOD}, headers={"Authorization": "Bearer wrong"})
        assert (refused.status_code, refused.content) == (401, b"")
        assert [client.get(route).status_code for route in ("/health", "/info", "/metrics")] == [200, 401, 401]
        assert client.post("/", json={"inputs": GOOD}, headers={"Authorization": "Bearer sesame"}).status_code == 200


def test_shadow_mode_answers_as_the_model_and_counts_disagreements(plain, repairing):
    texts = [f"the film was {' '.join(word)}" for word in toy.PRAISE + toy.BLAME]
    with running(repairing, shadow=True) as client:
        labels = [entries[0]["label"] for entries in client.post("/", json={"inputs": texts}).json()]
        assert labels == [answer["label"] for answer in plain(texts)]
        differing = sum(answer["label"] != label for answer, label in zip(repairing(texts), labels, strict=True))
        assert metric(client, "onfold_shadow_disagreements_total") == differing > 0


@pytest.fixture
def stalling(repairing, monkeypatch):
    """A guard that waits on a text that says "wait", and fails on one that says "secret"."""
    stage, started, release = repairing.rewriters[0], threading.Event(), threading.Event()
    rewrite = stage.rewrite

    def slow(text):
        if "secret" in text:
            raise RuntimeError(text)
        if "wait" in text:
            started.set()
            release.wait(30)
        return rewrite(text)

    monkeypatch.setattr(stage, "rewrite", slow)
    return repairing, started, release


def test_a_full_queue_answers_429_and_a_failure_spares_its_batch(stalling, caplog):
    guard, started, release = stalling
    with running(guard, max_waiting=2) as client, ThreadPoolExecutor() as pool:
        sent = [pool.submit(client.post, "/", json={"inputs": "wait"})]
        started.wait(30)
        sent += [pool.submit(client.post, "/", json={"inputs": text}) for text in ("my secret", GOOD)]
        wait_until(lambda: metric(client, "onfold_waiting") == 2)
        assert client.post("/", json={"inputs": GOOD}).json()["error_type"] == "overloaded"
        release.set()
        assert [request.result().status_code for request in sent] == [200, 424, 200]
        assert client.get("/health").status_code == 200
    assert "RuntimeError" in caplog.text
    assert "my secret" not in caplog.text + sent[1].result().text


def test_a_long_request_holds_up_neither_health_nor_short_ones(stalling):
    guard, started, release = stalling
    with running(guard) as client, ThreadPoolExecutor() as pool:
        long = pool.submit(client.post, "/", json={"inputs": "wait " * 2000})
        started.wait(30)
        assert client.get("/health").status_code == client.post("/", json={"inputs": GOOD}).status_code == 200
        assert not long.done()
        release.set()
        assert long.result().status_code == 200


def test_sigterm_finishes_the_request_in_flight(model_folder):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    command = [sys.executable, "-m", "onfold", "serve", model_folder, "--port", str(port)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert any(f"http://127.0.0.1:{port}" in line for line in server.stderr)
            body = b'{"inputs": "good"}'
            with socket.create_connection(("127.0.0.1", port), timeout=30) as connection:
                head = (
                    f"POST / HTTP/1.1\r\nHost: x\r\nContent-Type: application/json\r\nContent-Length: {len(body)}\r\n"
                )
                connection.sendall(f"{head}Expect: 100-continue\r\n\r\n".encode())
                assert b"100 Continue" in connection.recv(99)
                server.send_signal(signal.SIGTERM)
                assert any("Waiting for connections" in line for line in server.stderr)
                connection.sendall(body)
                assert b"200 OK" in connection.recv(999)
            assert server.wait(30) == 0
        finally:
            server.kill()


@pytest.mark.skipif(not shutil.which("chromedriver"), reason="needs Chromium and its driver")
def test_the_page_shows_both_verdicts_in_a_browser(client):
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium") or ""
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--disable-background-networking",
        "--disable-component-update",
    ]
    for flag in flags + ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0):
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as browser:
        browser.get(str(client.base_url))
        browser.find_element(By.ID, "text").send_keys(f"{DISGUISED} <b>today</b>")
        browser.find_element(By.TAG_NAME, "button").click()
        WebDriverWait(browser, 20).until(lambda _: browser.find_element(By.ID, "result").is_displayed())
        assert browser.find_element(By.ID, "label").text == "positive"
        assert browser.find_element(By.ID, "undefended").text in ("positive", "negative")
        assert browser.find_element(By.ID, "cleaned").text == f"{GOOD} <b>today</b>"
        assert browser.find_element(By.TAG_NAME, "ins").text == "good"
