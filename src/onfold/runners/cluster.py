"""Jobs on Ray. A worker that dies is started again, and its job is repeated."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from ipaddress import ip_address
from typing import Any

import ray
import ray.cloudpickle
from ray.util import ActorPool

from onfold.core.errors import OnfoldError, SettingsError, first_line
from onfold.core.registry import REGISTRIES
from onfold.core.settings import ClusterSettings
from onfold.runners.jobs import LOOPBACK_SWITCH

_RESTARTS = 3


class _Worker:
    def __init__(self, parcel: bytes, threads: int) -> None:
        self._parcel = parcel
        self._threads = threads
        self._work: Callable[[Any], Any] | None = None

    def run(self, number: int, job: Any) -> tuple[int, Any]:
        # Started here, since an error in a constructor would reach the user as a dead worker.
        if self._work is None:
            import torch

            torch.set_num_threads(self._threads)
            start, registered = ray.cloudpickle.loads(self._parcel)
            for registry in REGISTRIES.values():
                registry.adopt(registered.get(registry.kind, {}))
            self._work = start()
        return number, self._work(job)


def run_on_ray(
    start: Callable[[], Callable[[Any], Any]], jobs: Sequence[Any], cluster: ClusterSettings, device: str
) -> Iterator[tuple[int, Any]]:
    parcel = _pack(start)
    with _connected(cluster.address):
        count, cores, gpus = _share_out(cluster.workers, len(jobs), device)
        kind = ray.remote(_Worker).options(num_cpus=cores, num_gpus=gpus, max_restarts=_RESTARTS, max_task_retries=-1)
        # Held to the end, since a restarted worker reads it again.
        stored = ray.put(parcel)
        workers = [kind.remote(stored, max(1, int(cores))) for _ in range(count)]
        try:
            yield from ActorPool(workers).map_unordered(lambda worker, job: worker.run.remote(*job), enumerate(jobs))
        except ray.exceptions.RayTaskError as error:
            raise error.cause from error
        except ray.exceptions.RayActorError as error:
            raise OnfoldError(
                f"A worker kept dying ({first_line(error)}), perhaps for lack of memory. Run again with fewer "
                "--workers: finished work is kept."
            ) from error
        finally:
            for worker in workers:
                ray.kill(worker)


def _pack(start: Callable[[], Any]) -> bytes:
    """With the registries' entries, which may come from a plugin file that the workers have not read."""
    try:
        return ray.cloudpickle.dumps((start, {kind: registry.entries() for kind, registry in REGISTRIES.items()}))
    except TypeError as error:
        raise SettingsError(
            f"The function cannot be sent to workers ({error}). Let it load its model on first use, or drop --workers."
        ) from error


@contextmanager
def _connected(address: str | None) -> Iterator[None]:
    """A connection that the caller has made is used and left open."""
    if ray.is_initialized():
        yield
        return
    if not address and not ip_address(ray.util.get_node_ip_address()).is_loopback:
        raise SettingsError(
            "Ray was imported too early to be kept on the loopback address. Call ray.init() yourself, or set "
            f"{LOOPBACK_SWITCH}=0 before importing it."
        )
    local = {} if address else {"include_dashboard": False}
    try:
        ray.init(address or "local", logging_level=logging.ERROR, log_to_driver=False, **local)
    except (ConnectionError, ValueError) as error:
        raise SettingsError(f"Cannot reach Ray at {address}: {first_line(error)} Check --address.") from error
    try:
        yield
    finally:
        ray.shutdown()


def _share_out(wanted: int | None, jobs: int, device: str) -> tuple[int, float, int]:
    """How many workers, and the cores and GPUs of each. By default, one a GPU, or else one for every two cores."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    cores = sum(node["CPU"] for node in nodes)
    gpus = 0 if device == "cpu" else int(sum(node.get("GPU", 0) for node in nodes))
    count = min(wanted or gpus or max(1, int(cores) // 2), gpus or int(cores) or 1, jobs)
    if gpus:
        return count, 1, 1
    return count, max(1, min([cores // count, *(node["CPU"] for node in nodes)])), 0
