"""An audit's rows in chunks, which are saved as they finish and can be shared among workers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from onfold.attacks.victim import Victim
from onfold.auditing.cascade import Case, Plan, attack_cases
from onfold.auditing.folder import AuditFolder
from onfold.auditing.records import Record
from onfold.core.progress import progress
from onfold.core.settings import ClusterSettings
from onfold.runners.jobs import run_jobs

# Fixed, so that a resumed or shared run pools the same texts as a plain one.
_CHUNK_ROWS = 20

_Attack = Callable[[Sequence[Case]], list[Record]]


@dataclass(frozen=True)
class Crew:
    """Who attacks the chunks, and the device that each worker asks for."""

    cluster: ClusterSettings = field(default_factory=ClusterSettings)
    device: str = "auto"


def attack_in_chunks(
    victim: Victim, cases: list[Case], plan: Plan, folder: AuditFolder | None, crew: Crew
) -> list[Record]:
    chunks = [cases[start : start + _CHUNK_ROWS] for start in range(0, len(cases), _CHUNK_ROWS)]
    done = {number: records for number in range(len(chunks)) if folder and (records := folder.chunk(number))}
    pending = [number for number in range(len(chunks)) if number not in done]
    with progress("Attacking", len(cases), "text") as bar:
        bar.update(sum(len(chunks[number]) for number in done))
        here = partial(attack_cases, victim, plan=plan, tick=lambda: bar.update(0))
        start = _elsewhere(victim, plan, crew.device) if crew.cluster.is_used and pending else lambda: here
        for job, records in run_jobs(start, [chunks[number] for number in pending], crew.cluster, crew.device):
            done[pending[job]] = records
            if folder:
                folder.save_chunk(pending[job], records)
            bar.update(len(chunks[pending[job]]))
    return [record for number in sorted(done) for record in done[number]]


def _elsewhere(victim: Victim, plan: Plan, device: str) -> Callable[[], _Attack]:
    make_victim, make_tools, suite, attacked_field = victim.portable(), plan.tools.portable(), plan.suite, plan.field
    return lambda: partial(
        attack_cases, make_victim(device), plan=Plan(suite, make_tools(device), attacked_field), tick=lambda: None
    )
