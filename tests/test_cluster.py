"""A real Ray cluster on the loopback address."""

import json
import os
import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import toy

import onfold
from onfold.attacks.space import ATTACKS
from onfold.core.settings import ClusterSettings
from onfold.runners.jobs import import_cluster

ROWS = toy.rows(50, seed=6)
cluster = import_cluster(None)
ray = cluster.ray


@pytest.fixture(scope="module", autouse=True)
def local_cluster():
    # Ray lowers its workers' priority, which starves them beside the other tests.
    os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112
    with cluster._connected(None):
        yield


def exact_parts(audit):
    return [replace(record, confidence=None, suspicion=None) for record in audit.records]


def test_it_keeps_to_this_machine_and_reports_no_usage():
    assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"]
    assert ray.get(ray.remote(lambda: os.environ["RAY_USAGE_STATS_ENABLED"]).remote()) == "0"


def test_workers_give_the_records_of_a_local_run(guard, tmp_path, monkeypatch):
    (tmp_path / "table.json").write_text(json.dumps({"good": ["dull"], "lovely": ["ugly"]}))
    # As if a plugin file had registered it.
    monkeypatch.setitem(ATTACKS._entries, "mine", replace(ATTACKS["fast-neighbours"], constraints=()))
    options = {"attack": ["fast", "mine"], "lexicon": tmp_path / "table.json"}
    local, shared = onfold.audit(guard, ROWS, **options), onfold.audit(guard, ROWS, workers=2, **options)
    assert exact_parts(shared) == exact_parts(local)
    assert [r.confidence for r in shared.records] == pytest.approx([r.confidence for r in local.records], abs=1e-3)
    assert any(record.attack == "mine" and record.outcome == "broken" for record in shared.records)


def test_nothing_is_lost_or_doubled_when_a_worker_is_killed(tmp_path):
    driver, praise, calls = os.getpid(), toy.PRAISE, []

    def classify(texts):
        calls.append(None)
        if os.getpid() != driver and len(calls) > 60 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return np.array([[0.5, sum(word in praise for word in text.split())] for text in texts])

    options = {"attack": "pwws", "label_names": ["negative", "positive"]}
    shared = onfold.audit(classify, ROWS, out=tmp_path / "audit", workers=1, **options)
    assert (tmp_path / "killed").exists()
    assert (
        shared.records
        == onfold.audit(classify, ROWS, **options).records
        == onfold.load_audit(tmp_path / "audit").records
    )


def test_workers_give_the_table_of_a_local_run(model_folder, tmp_path):
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, ROWS)))
    grid = {
        "models": {"toy": {"classifier": str(model_folder)}},
        "data": {"toy": {"train": "rows.jsonl", "test": "rows.jsonl"}},
        "defenses": {"none": {}, "knn": {}},
        "attacks": {"fast": {"attack": "fast", "rows": 5}},
    }
    shared = onfold.experiment(grid, out=tmp_path / "shared", data=tmp_path, workers=1)
    assert shared == onfold.experiment(grid, out=tmp_path / "local", data=tmp_path)


@pytest.mark.parametrize(
    ("wanted", "device", "expected"), [(None, "auto", (3, 1, 1)), (8, "auto", (3, 1, 1)), (3, "cpu", (3, 4, 0))]
)
def test_a_worker_gets_a_gpu_where_there_is_one(monkeypatch, wanted, device, expected):
    nodes = [{"Alive": True, "Resources": {"CPU": 4, "GPU": 1}}, {"Alive": True, "Resources": {"CPU": 8, "GPU": 2}}]
    monkeypatch.setattr(ray, "nodes", lambda: nodes)
    assert cluster._share_out(wanted, 10, device) == expected


def test_a_workers_error_reaches_the_user_as_it_is():
    def start():
        raise onfold.OnfoldError("No such model.")

    with pytest.raises(onfold.OnfoldError, match=r"^No such model\.$"):
        list(cluster.run_on_ray(start, [1], ClusterSettings(workers=1), "cpu"))


def test_another_process_joins_the_cluster_by_its_address():
    script = (
        "import os, sys; from onfold.runners.jobs import ClusterSettings, run_jobs;"
        "cluster = ClusterSettings(address=sys.argv[1], workers=1);"
        "print(sorted(run_jobs(lambda: lambda job: (job, os.getppid()), 'ab', cluster, 'cpu')))"
    )
    found = subprocess.check_output([sys.executable, "-c", script, ray.get_runtime_context().gcs_address], text=True)
    node = ray.get(ray.remote(lambda: os.getppid()).remote())
    assert found.splitlines()[-1] == str([(0, ("a", node)), (1, ("b", node))])
