"""Independent jobs, done here or by workers."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from onfold.core.errors import import_extra
from onfold.core.settings import ClusterSettings

Job = TypeVar("Job")
Result = TypeVar("Result")


def run_jobs(
    start: Callable[[], Callable[[Job], Result]], jobs: Sequence[Job], cluster: ClusterSettings, device: str
) -> Iterator[tuple[int, Result]]:
    """Each job's number and result, once each, as they finish. `start` runs once a worker, and loads its model."""
    if jobs and cluster.is_used:
        yield from import_extra("onfold.runners.cluster", "ray").run_on_ray(start, jobs, cluster, device)
    elif jobs:
        yield from enumerate(map(start(), jobs))
