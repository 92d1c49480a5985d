"""Textual Manifold-based Defense (Nguyen and Luu, EMNLP 2022)."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import torch
from torch import Tensor

from onfold.backbones.backbone import Backbone, Encoded
from onfold.backbones.pooling import Pooling
from onfold.backbones.tokens import Batch
from onfold.core.progress import log
from onfold.core.settings import Count, Positive, Whole
from onfold.defenses.base import DEFENSES, Detector, Material, Purifier
from onfold.geometry.infogan import SEARCH_SPACE, GanSettings, InfoGan


@dataclass(frozen=True, kw_only=True)
class TmdSettings(GanSettings):
    projection: Literal["bank", "sample", "descent"] = "bank"
    k: Count | None = None
    # Q picks the code, as in the paper. Otherwise the whole bank is searched, which flips fewer clean answers.
    read_code: bool = False
    descent_steps: Count = 10
    descent_rate: Positive = 0.1
    layer: int | None = None
    pooling: Literal["token", "mean"] = "token"
    search: Whole = 0

    @property
    def candidates(self) -> int:
        """The paper draws 30. A bank is drawn once, so it can afford more."""
        return self.k or (128 if self.projection == "bank" else 30)


@DEFENSES.register("tmd")
class Tmd(Detector, Purifier):
    """Replaces an embedding by the nearest generated one. The distance moved is the suspicion."""

    Settings = TmdSettings
    settings: TmdSettings
    bank: Tensor
    bank_squares: Tensor

    def __init__(self, settings: TmdSettings, width: int, pooling: dict[str, Any] | None) -> None:
        super().__init__(settings, width=width, pooling=pooling)
        self.gan = InfoGan(width, settings)
        self._pooling = Pooling(**pooling) if pooling else None
        self.register_buffer("bank", torch.zeros(settings.codes, 0 if self.is_random else settings.candidates, width))
        self.register_buffer("bank_squares", torch.zeros(self.bank.shape[:2].numel()))

    @classmethod
    def fit(cls, material: Material, settings: TmdSettings) -> Self:
        """With `search`, the best of that many draws from Table 4, by held-out reconstruction loss."""
        if not settings.search:
            return cls._fit_once(material, settings)
        trials: list[tuple[float, Self]] = []
        for _ in range(settings.search):
            drawn: dict[str, Any] = {key: row[torch.randint(len(row), ())] for key, row in SEARCH_SPACE.items()}
            drawn |= {"codes": 1} if settings.codes == 1 else {}
            trial = cls._fit_once(material, replace(settings, **drawn))
            with torch.no_grad():
                loss = float(trial.suspicion(material.encoded(trial.tap, held_out=True)).mean())
            log.info("Reconstruction loss %.3f with %s", loss, drawn)
            trials = [min([*trials, (loss, trial)], key=lambda scored: scored[0])]
        return trials[0][1]

    @classmethod
    def _fit_once(cls, material: Material, settings: TmdSettings) -> Self:
        pooling = _pooling(settings, material.backbone)
        points = _points(material.encoded(pooling), pooling)
        tmd = cls(settings, points.shape[1], vars(pooling) if pooling else None).to(points.device)
        tmd.gan.learn(points)
        if not tmd.is_random:
            tmd.bank.copy_(tmd.gan.draw_bank(settings.candidates))
            tmd.bank_squares.copy_(tmd.bank.square().sum(2).flatten())
        return tmd

    @property
    def is_random(self) -> bool:
        return self.settings.projection != "bank"

    @property
    def tap(self) -> Pooling | None:
        return self._pooling

    @property
    def departures(self) -> list[str]:
        settings = self.settings
        differences = {
            "fully connected networks": settings.network == "dense",
            f"a fixed bank of {settings.candidates} points a code": not self.is_random,
            f"{settings.epochs} epochs at batch {settings.batch_size}": (settings.epochs, settings.batch_size)
            != (100, 1024),
            "the nearest point of any code": not self.is_random and not settings.read_code,
            "instance noise": settings.instance_noise > 0,
            "an inner layer": self._pooling is not None,
            "rescaled embeddings and codes": True,
        }
        return [f"TMD, unlike the paper, uses {', '.join(name for name, holds in differences.items() if holds)}."]

    def project(self, points: Tensor) -> Tensor:
        settings = self.settings
        if settings.projection == "bank" and settings.read_code:
            return self.gan.project_onto(self.bank, points)
        if settings.projection == "bank":
            bank = self.bank.flatten(0, 1)
            return bank[torch.addmm(self.bank_squares, points, bank.T, alpha=-2).argmin(1)]
        steps = settings.descent_steps if settings.projection == "descent" else 0
        return self.gan.project(points, settings.candidates, steps, settings.descent_rate)

    def suspicion(self, encoded: Encoded) -> Tensor:
        """Equation 9."""
        points = _points(encoded, self._pooling)
        return (points - self.project(points)).norm(dim=1)

    def purify(self, encoded: Encoded, backbone: Backbone) -> Tensor:
        pooling = self._pooling
        if pooling is None:
            return self.project(encoded.embeddings)

        def rewrite(states: Tensor, batch: Batch) -> Tensor:
            return pooling.write(states, batch, self.project(pooling.read(states, batch)))

        return backbone.embed_rewritten(encoded.texts, pooling.layer, rewrite)


def _pooling(settings: TmdSettings, backbone: Backbone) -> Pooling | None:
    if settings.layer is None and settings.pooling == "token":
        return None
    layer = backbone.resolve_layer(-1 if settings.layer is None else settings.layer)
    if settings.pooling == "mean":
        return Pooling(layer, "mean")
    return Pooling(layer, "last" if backbone.reads_last_token else "first")


def _points(encoded: Encoded, pooling: Pooling | None) -> Tensor:
    return encoded.readings if pooling else encoded.embeddings
