"""Every term that MR-GAN is trained on. Matrices are in standard units, and weights are already applied."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from ..transport.correlation import off_diagonal
from .network import Latent, Networks
from .presets import Preset
from .units import Units

Losses = dict[str, Tensor]


class Masked(NamedTuple):
    matrices: Tensor
    visible: Tensor  # (batch, k) ascending places in the sorted order


class Translation(NamedTuple):
    matrices: Tensor  # what the residual is added to
    tokens: Tensor
    corrections: Tensor  # (batch, mechanisms, parcels, parcels) for each unit of strength; no mechanisms if none act
    source: Tensor
    target: Tensor


class Paired(NamedTuple):
    tokens: Tensor
    strengths: Tensor
    weights: Tensor  # (batch, mechanisms) how much an error in each strength changes the matrix


def masked_losses(networks: Networks, batch: Masked, units: Units) -> Losses:
    generator, matrices = networks.generator, batch.matrices
    shown = torch.zeros_like(matrices[:, 0]).scatter(1, generator.order[batch.visible], 1)
    # Columns are hidden with their rows, or each hidden entry could be read from its mirror image.
    guess = generator.reconstruct(units.tokens(matrices * shown[:, None]), batch.visible, networks.mask_token)
    hidden = off_diagonal(1 - shown[:, :, None] * shown[:, None])
    return {"reconstruction": ((guess - matrices).square() * hidden).sum() / hidden.sum()}


def _translate(networks: Networks, batch: Translation) -> tuple[Latent, Tensor, Tensor]:
    """The latent split, the scans with their own strengths undone, and those with the residual added."""
    latent, strengths = networks.generator.encode(batch.tokens)
    start = batch.matrices
    if batch.corrections.shape[1]:
        start = start + (strengths[:, :, None, None] * batch.corrections).sum(1)
    return latent, start, start + networks.generator.residual(latent.content, batch.source, batch.target)


def _one_hot(sites: Tensor, like: Tensor) -> Tensor:
    return F.one_hot(sites, like.shape[1]).float()


def critic_losses(networks: Networks, batch: Translation, preset: Preset) -> Losses:
    """For the discriminator and the site adversary."""
    with torch.no_grad():
        latent, real, fake = _translate(networks, batch)
    losses = {}
    if preset.disentanglement:
        logits = networks.adversary(latent.content.mean(1)).float()
        losses["adversary"] = F.binary_cross_entropy_with_logits(logits, _one_hot(batch.source, logits))
    if preset.adversarial:
        verdicts, sites = networks.discriminator(torch.cat([fake, real])[:, networks.generator.order])
        losses["real_or_fake"] = F.cross_entropy(verdicts, torch.arange(len(verdicts), device=real.device) // len(real))
        losses["site_of_real"] = F.cross_entropy(sites[len(real) :], batch.source)
    return losses


def generator_losses(networks: Networks, batch: Translation, preset: Preset, units: Units) -> Losses:
    generator = networks.generator
    latent, start, fake = _translate(networks, batch)
    losses = {}
    if weight := preset.disentanglement:
        logits = networks.adversary(latent.content.mean(1)).float()
        chance = torch.full_like(logits, 1 / logits.shape[1])
        losses["excitation"] = weight * F.binary_cross_entropy_with_logits(latent.site, _one_hot(batch.source, logits))
        losses["inhibition"] = weight * F.binary_cross_entropy_with_logits(logits, chance)
    if preset.matrix_cycle or preset.content_cycle:
        content = generator.encode(units.tokens(fake))[0].content
        back = fake + generator.residual(content, batch.target, batch.source)
        losses["matrix_cycle"] = preset.matrix_cycle * F.l1_loss(back, start)
        losses["content_cycle"] = preset.content_cycle * F.l1_loss(content, latent.content.detach())
    if weight := preset.adversarial:
        verdicts, sites = networks.discriminator(fake[:, generator.order])
        losses["adversarial"] = weight * F.cross_entropy(verdicts, torch.ones_like(batch.target))
        losses["site_of_fake"] = weight * F.cross_entropy(sites, batch.target)
    return losses


def paired_losses(networks: Networks, batch: Paired) -> Losses:
    """The way back from a fitted scanner: to first order, the squared error of the harmonized matrix."""
    error = networks.generator.encode(batch.tokens)[1] - batch.strengths
    return {"paired_cycle": (batch.weights * error.square()).sum(1).mean()}
