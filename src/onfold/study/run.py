"""Attack some rows, learn the manifold from others, and measure."""

from dataclasses import replace

from onfold.attacks.tools import Tools
from onfold.auditing.run import run_audit
from onfold.backbones.devices import seeded
from onfold.core.errors import DataError
from onfold.core.settings import AuditSettings, FitSettings, StudySettings
from onfold.data.labels import Labelled
from onfold.defenses.tmd import Tmd, TmdSettings
from onfold.fitting.fit import gather
from onfold.guard.guard import Guard
from onfold.lexicon.neighbours import known_synonyms
from onfold.study.groups import MIN_GROUP, make_groups
from onfold.study.measures import Study, measure
from onfold.victims.guards import GuardVictim

_MIN_ROWS = 8 * MIN_GROUP
_MAX_ROWS = 8000


def run_study(guard: Guard, data: Labelled, settings: StudySettings) -> Study:
    """The attacks run against the undefended model. A guard's own TMD stage serves as the manifold."""
    backbone = guard.backbone
    if len(data.texts) < _MIN_ROWS:
        raise DataError(f"The study needs at least {_MIN_ROWS} rows and the data has {len(data.texts)}. Add more.")
    data = data.sample(_MAX_ROWS, settings.seed)
    if not data.is_known:
        data = replace(data, truth=backbone.task.decide(guard.backbone.encode_all(data.texts).logits.cpu().numpy()))
    rows, tools = min(settings.rows, len(data.texts) // 4), Tools(settings.lexicon, device=str(backbone.device))
    attack = AuditSettings(attack=(settings.attack,), rows=rows, seed=settings.seed, lexicon=settings.lexicon)
    audit = run_audit(GuardVictim(Guard(backbone)), data, attack, tools, None)
    groups = make_groups(audit.records, data.texts, backbone, known_synonyms(tools.neighbours), settings.seed)
    kept = set(groups.reference)
    reference = data.take([row for row, text in enumerate(data.texts) if text in kept])
    material = gather(backbone, reference, reference, FitSettings(seed=settings.seed))
    with seeded(settings.seed):
        own = [stage for stage in guard.stages.playing(Tmd) if stage.tap is None]
        manifold = own[0] if own else Tmd.fit(material, TmdSettings())
        study = measure(groups, backbone, manifold, material.encoded().embeddings, settings.seed)
    study.summary["attack"] = settings.attack
    study.summary["departures"] += audit["departures"]
    return study
