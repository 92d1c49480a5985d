"""A manifold in pieces, learned by an InfoGAN with a learnable prior (Nguyen and Luu 2022, section 3)."""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from onfold.core.progress import progress
from onfold.core.settings import Count, Positive, Weight
from onfold.geometry import gan_networks

# Table 4 of the paper.
SEARCH_SPACE = {
    "generator_rate": (1e-5, 3e-5, 5e-5, 7e-5, 9e-5, 1e-4, 3e-4, 5e-4),
    "critic_rate": (7e-5, 9e-5, 1e-4, 3e-4, 5e-4, 7e-4, 9e-4, 1e-3),
    "prior_rate": (0.0, 1e-4, 1e-3, 1e-2),
    "noise": (50, 100, 200),
    "codes": (10, 20, 30, 40),
    "critic_steps": (1, 2, 3, 4, 5),
}
_BETAS = (0.5, 0.999)
_MIN_STEPS_AN_EPOCH = 10


@dataclass(frozen=True, kw_only=True)
class GanSettings:
    """The paper's α_g, α_d, α_p, K, d, d/g and λ, by name. One code gives the connected DCGAN."""

    network: Literal["dense", "conv"] = "dense"
    generator_rate: Positive = 5e-4
    critic_rate: Positive = 5e-4
    prior_rate: Weight = 1e-2
    noise: Count = 50
    codes: Count = 20
    critic_steps: Count = 1
    information_weight: Weight = 1.0
    # Noise on what D and Q see in training, in standard deviations of the data. Without it, each code
    # collapses to a small clump and projection flips answers near the boundary.
    instance_noise: Weight = 1.0
    epochs: Count = 60
    batch_size: Count = 256


class InfoGan(nn.Module):
    """G(z, c) with its code reader Q and prior r. Points go in and come out in the data's own units."""

    center: Tensor
    scale: Tensor

    def __init__(self, width: int, settings: GanSettings) -> None:
        super().__init__()
        self.settings = settings
        self._blur = 0.0
        conv = settings.network == "conv"
        make_generator = gan_networks.conv_generator if conv else gan_networks.dense_generator
        self.generator = make_generator(settings.noise + settings.codes, width)
        self.trunk, features = gan_networks.conv_trunk(width) if conv else gan_networks.dense_trunk(width)
        self.critic = nn.Linear(features, 1)
        self.reader = nn.Sequential(nn.Linear(features, 128), nn.LeakyReLU(0.2), nn.Linear(128, settings.codes))
        self.prior_logits = nn.Parameter(torch.zeros(settings.codes))
        self.register_buffer("center", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))

    @property
    def prior(self) -> Tensor:
        return self.prior_logits.softmax(0)

    def draw_noise(self, *shape: int) -> Tensor:
        return torch.randn(*shape, self.settings.noise, device=self.center.device)

    def generate(self, noise: Tensor, codes: Tensor) -> Tensor:
        """(n, k, noise), (n,) -> (n, k, width)"""
        points = self._generate(noise.flatten(0, 1), codes.repeat_interleave(noise.shape[1]))
        return points.unflatten(0, noise.shape[:2]) * self.scale + self.center

    def code_of(self, points: Tensor) -> Tensor:
        """argmax Q(c | t)"""
        return self.reader(self.trunk((points - self.center) / self.scale)).argmax(1)

    def project(self, points: Tensor, k: int, steps: int = 0, rate: float = 0.1) -> Tensor:
        """Equation 8 on k fresh draws. With `steps`, each draw first descends its distance (TMD-GD)."""
        parts = []
        for part in points.split(max(1, 1024 // k)):
            codes, noise = self.code_of(part), self.draw_noise(len(part), k)
            for _ in range(steps):
                with torch.enable_grad():
                    distance = (self.generate(noise.requires_grad_(), codes) - part[:, None]).norm(dim=-1)
                    noise = (noise - rate * torch.autograd.grad(distance.sum(), noise)[0]).detach()
            candidates = self.generate(noise, codes)
            parts.append(candidates[torch.arange(len(part)), (candidates - part[:, None]).norm(dim=-1).argmin(1)])
        return torch.cat(parts)

    @torch.no_grad()
    def draw_bank(self, k: int) -> Tensor:
        """(codes, k, width): k points of each piece."""
        codes = torch.arange(self.settings.codes, device=self.center.device)
        return torch.cat([self.generate(self.draw_noise(1, k), code) for code in codes.split(1)])

    def project_onto(self, bank: Tensor, points: Tensor) -> Tensor:
        """Equation 8 with the draws made beforehand."""
        codes, nearest = self.code_of(points), torch.empty_like(points)
        for code in set(codes.tolist()):
            members = codes == code
            distances = torch.cdist(points[members], bank[code], compute_mode="donot_use_mm_for_euclid_dist")
            nearest[members] = bank[code, distances.argmin(1)]
        return nearest

    def learn(self, points: Tensor) -> None:
        """Optimise equation 7, with the non-saturating loss for G."""
        settings = self.settings
        real = self._rescale(points)
        self._blur = settings.instance_noise * float(real.var(0, correction=0).mean().sqrt())
        critic_side = [*self.trunk.parameters(), *self.critic.parameters(), *self.reader.parameters()]
        critic = torch.optim.Adam(critic_side, settings.critic_rate, _BETAS, fused=True)
        generator = torch.optim.Adam(self.generator.parameters(), settings.generator_rate, _BETAS, fused=True)
        prior = torch.optim.Adam([self.prior_logits], settings.prior_rate, _BETAS)
        size = max(2, min(settings.batch_size, len(real)))
        steps = settings.epochs * max(_MIN_STEPS_AN_EPOCH, math.ceil(len(real) / size))
        self.train()
        with progress("Learning the manifold", steps, "step") as bar:
            for step in range(steps):
                for _ in range(settings.critic_steps):
                    loss, posterior = self._critic_loss(real[torch.randint(len(real), (size,))])
                    _descend(critic, loss)
                _descend(generator, self._generator_loss(size))
                _descend(prior, self._prior_loss(posterior, step))
                bar.update()
        self.eval()

    def _rescale(self, points: Tensor) -> Tensor:
        if self.settings.network == "conv":
            # The paper's G ends in tanh, which could not reach values outside ±1.
            low, high = points.aminmax(dim=0)
            self.center.copy_((high + low) / 2)
            self.scale.copy_(((high - low) / 1.8).clamp(min=1e-6))
        else:
            # One scale for all coordinates keeps the distances that projection will use.
            self.center.copy_(points.mean(0))
            self.scale.fill_(float(points.var(0, correction=0).mean().sqrt().clamp(min=1e-6)))
        return (points - self.center) / self.scale

    def _generate(self, noise: Tensor, codes: Tensor) -> Tensor:
        # A one-hot code of unit length would be drowned by the noise, whose length is √K.
        one_hot = functional.one_hot(codes, self.settings.codes) * math.sqrt(self.settings.noise)
        return self.generator(torch.cat([noise, one_hot], 1))

    def _fake(self, size: int) -> tuple[Tensor, Tensor]:
        codes = torch.multinomial(self.prior.detach(), size, replacement=True)
        return self._generate(self.draw_noise(size), codes), codes

    def _features(self, points: Tensor) -> Tensor:
        # Uniform noise is cheaper to draw than Gaussian, and has unit variance on ±√3.
        return self.trunk(points + self._blur * torch.empty_like(points).uniform_(-(3**0.5), 3**0.5))

    def _information_loss(self, features: Tensor, codes: Tensor) -> Tensor:
        return self.settings.information_weight * functional.cross_entropy(self.reader(features), codes)

    def _critic_loss(self, real: Tensor) -> tuple[Tensor, Tensor]:
        """D's and Q's loss, and the mean of Q over the real points."""
        with torch.no_grad():
            fake, codes = self._fake(len(real))
        on_real, on_fake = self._features(real), self._features(fake)
        loss = functional.softplus(-self.critic(on_real)).mean() + functional.softplus(self.critic(on_fake)).mean()
        return loss + self._information_loss(on_fake, codes), self.reader(on_real).detach().softmax(1).mean(0)

    def _generator_loss(self, size: int) -> Tensor:
        fake, codes = self._fake(size)
        features = self._features(fake)
        return functional.softplus(-self.critic(features)).mean() + self._information_loss(features, codes)

    def _prior_loss(self, posterior: Tensor, step: int) -> Tensor:
        """Equation 6, less the authors' fading entropy bonus, which keeps codes alive while Q is still wrong."""
        log_prior = self.prior_logits.log_softmax(0)
        return -(posterior * log_prior).sum() + 100 * 0.999**step * (log_prior.exp() * log_prior).sum()


def _descend(optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    optimizer.zero_grad()
    loss.backward(inputs=optimizer.param_groups[0]["params"])
    optimizer.step()
