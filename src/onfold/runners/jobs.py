"""Independent jobs, done here or by workers."""

import os
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import TypeVar

from onfold.core.errors import import_extra
from onfold.core.settings import ClusterSettings

Job = TypeVar("Job")
Result = TypeVar("Result")

# Despite its name, at 0 it keeps Ray on the loopback address on every system.
LOOPBACK_SWITCH = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"


def import_cluster(address: str | None) -> ModuleType:
    """Ray reads these settings when it is imported."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if address is None:
        os.environ[LOOPBACK_SWITCH] = "0"
    return import_extra("onfold.runners.cluster", "ray")


def run_jobs(
    start: Callable[[], Callable[[Job], Result]], jobs: Sequence[Job], cluster: ClusterSettings, device: str
) -> Iterator[tuple[int, Result]]:
    """Each job's number and result, once each, as they finish. `start` runs once a worker, and loads its model."""
    if jobs and cluster.is_used:
        yield from import_cluster(cluster.address).run_on_ray(start, jobs, cluster, device)
    elif jobs:
        yield from enumerate(map(start(), jobs))
