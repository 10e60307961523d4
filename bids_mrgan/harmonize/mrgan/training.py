"""The one training loop: masked pretraining, then the adversarial stage.

Each step draws from a generator seeded by its number, so a resumed run sees what an unbroken one would have.
"""

import logging
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from ...errors import DataError
from ...nn import takes_weight_decay
from ...nn.device import autocast
from ...progress import progress
from . import distributed
from .batches import PairBank, Scans
from .checkpoint import Checkpoint, History
from .losses import Losses, critic_losses, generator_losses, masked_losses, paired_losses
from .network import Networks
from .presets import Preset
from .units import Units

WARM_UP = 0.05
WEIGHT_DECAY = 0.05
HISTORY_ROWS = 100  # for each stage
# Tokens x blocks x width in one pass on a CPU. Larger batches are taken in parts, which bounds the memory.
CPU_PASS = 20_000_000
log = logging.getLogger(__name__)


def warm_cosine(done: float) -> float:
    return min(done / WARM_UP, 1) * (1 + math.cos(math.pi * max(done - WARM_UP, 0) / (1 - WARM_UP))) / 2


def flat_then_linear(done: float) -> float:
    return min(1, 2 * (1 - done))


def stage_steps(preset: Preset, scans: int) -> tuple[int, int]:
    """Of pretraining, and of the adversarial stage."""
    scans = min(scans, preset.epoch_scans or scans)
    pretraining, adversarial = (preset.epochs * -(-scans // size) for size in (preset.pretraining_batch, preset.batch))
    return pretraining * preset.pretraining, adversarial


def _decaying(module: nn.Module, extra: list[nn.Parameter], betas: tuple[float, float]) -> torch.optim.AdamW:
    groups: dict[bool, list[nn.Parameter]] = {True: [], False: [*extra]}
    for name, parameter in module.named_parameters():
        groups[takes_weight_decay(name, parameter) and not name.endswith("positions")].append(parameter)
    settings = [{"params": parameters, "weight_decay": WEIGHT_DECAY * decays} for decays, parameters in groups.items()]
    return torch.optim.AdamW(settings, betas=betas, fused=True)


class Trainer:
    def __init__(
        self, networks: Networks, preset: Preset, units: Units, scans: Scans, pairs: PairBank | None, seed: int
    ) -> None:
        self.networks, self.preset, self.units, self.scans, self.pairs = networks, preset, units, scans, pairs
        self.seed, self.device = seed, networks.mask_token.device
        self.critics = nn.ModuleList([networks.discriminator, networks.adversary])
        self.optimizers: dict[str, torch.optim.Optimizer] = {
            "pretraining": _decaying(networks.generator, [networks.mask_token], (0.9, 0.95)),
            "critic": torch.optim.Adam(self.critics.parameters(), betas=(0.5, 0.999), fused=True),
            "generator": torch.optim.Adam(networks.generator.parameters(), betas=(0.5, 0.999), fused=True),
            "paired": _decaying(networks.generator, [], (0.9, 0.99)),
        }
        self.model: nn.Module = networks

    def run(self, checkpoint_path: Path | None) -> History:
        checkpoint = Checkpoint(checkpoint_path, self.networks, self.optimizers)
        taken, history = checkpoint.resume()
        if distributed.world_size() > 1:
            self.model = DistributedDataParallel(self.networks, find_unused_parameters=True)
        first, second = stage_steps(self.preset, len(self.scans.sites))
        stages = [("pretraining", self._pretrain, 0, first), ("adversarial", self._oppose, first, second)]
        with checkpoint.stopping_between_steps():
            for stage, take_step, before, steps in stages:
                for step in progress(range(max(taken - before, 0), steps), f"MR-GAN {stage}"):
                    if step == 0 and stage == "adversarial":
                        self.networks.generator.start_as_identity()
                    losses = take_step(np.random.default_rng([self.seed, before + step]), step, steps)
                    if step % -(-steps // HISTORY_ROWS) == 0 or step == steps - 1:
                        history.append({"stage": stage, "step": step + 1, **losses})
                    checkpoint.reached(before + step + 1, history, last=before + step + 1 == first + second)
        return history

    def _pretrain(self, rng: np.random.Generator, step: int, steps: int) -> dict[str, float]:
        batch = self._draw(self.scans.masked, rng, self.preset.pretraining_batch)
        rate = self.preset.pretraining_rate * warm_cosine((step + 0.5) / steps)
        return self._update("pretraining", rate, masked_losses, batch, self.units)

    def _oppose(self, rng: np.random.Generator, step: int, steps: int) -> dict[str, float]:
        preset = self.preset
        losses: dict[str, float] = {}
        batch = self._draw(self.scans.translation, rng, preset.batch)
        rate = preset.rate * flat_then_linear(step / steps)
        if preset.adversarial or preset.disentanglement:
            losses |= self._update("critic", rate, critic_losses, batch, preset)
        self.critics.requires_grad_(False)
        losses |= self._update("generator", rate, generator_losses, batch, preset, self.units)
        self.critics.requires_grad_(True)
        if self.pairs is not None:
            for turn in range(preset.paired_steps):
                rate = preset.paired_rate * warm_cosine((step + (turn + 0.5) / preset.paired_steps) / steps)
                losses |= self._update(
                    "paired", rate, paired_losses, self._draw(self.pairs.draw, rng, preset.paired_batch)
                )
        return losses

    def _draw(self, draw: Callable[..., Any], rng: np.random.Generator, size: int) -> Any:
        """This process's equal share of a batch."""
        ranks = distributed.world_size()
        batch = draw(rng, -(-size // ranks) * ranks, slice(distributed.rank(), None, ranks))
        return type(batch)(*(part.to(self.device) for part in batch))

    def _update(self, owner: str, rate: float, find: Callable[..., Losses], batch: Any, *rest: Any) -> dict[str, float]:
        optimizer, size = self.optimizers[owner], len(batch[0])
        cost = len(self.units.mean) * sum(map(math.prod, (self.preset.encoder, self.preset.decoder)), 1)
        part_size = max(1, CPU_PASS // cost) if self.device.type == "cpu" else size
        totals = torch.zeros((), device=self.device)
        for parts in zip(*(field.split(part_size) for field in batch), strict=True):
            with autocast(self.device, on_cpu=self.preset.cpu_bfloat16):
                losses = self.model(find, type(batch)(*parts), *rest)
            terms = torch.stack(list(losses.values())) * (len(parts[0]) / size)
            terms.sum().backward()
            totals = totals + terms.detach()
        norm = nn.utils.clip_grad_norm_([p for group in optimizer.param_groups for p in group["params"]], 1)
        *values, gradient = torch.cat([totals, norm[None]]).tolist()
        if not math.isfinite(sum(values) + gradient):
            raise DataError(
                f"MR-GAN's {owner} loss stopped being a finite number, so no model was made. Look for extreme values "
                "in the matrices, try another random seed, or use the method transport."
            )
        for group in optimizer.param_groups:
            group["lr"] = rate
        optimizer.step()
        self.networks.zero_grad()
        return dict(zip(losses, values, strict=True))
