"""What fits the network to one site: how its scans are read, and how far the network's strengths are trusted."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from ..parallel import each
from .evidence import Baseline, Probe
from .network import Generator
from .pairs import SPREADS

MIN_PAIRS = 12
MAX_GAIN = 1.25
MAX_DEPARTURE = 3  # SDs of the strengths that the network was trained on


@torch.no_grad()
def estimate(generator: Generator, tokens: Tensor) -> Tensor:
    """Standardized log strengths. One scan at a time and in float32, so that none depends on another or the device."""
    return torch.cat([generator.encode(scan[None].to(generator.order.device))[1] for scan in tokens]).cpu()


def trust(estimates: Tensor, people: int, on_pairs: Tensor, truths: Tensor) -> Tensor:
    """The gain that turns a site's centred estimates into expected strengths.

    Pairs from people the network never saw give its slope and its error. Only as far as the site's real scans vary
    more than that error do their strengths vary at all: otherwise the gain is 0, and the closed form stands.
    """
    if len(truths) < MIN_PAIRS or people < 3:
        return torch.zeros(truths.shape[1])
    on_pairs, truths = on_pairs - on_pairs.mean(0), truths - truths.mean(0)
    slope = (on_pairs * truths).sum(0) / truths.square().sum(0).clamp(min=1e-6)
    error = (on_pairs - slope * truths).var(0)
    at_least = estimates.var(0) / (1 + (2 / (people - 1)) ** 0.5)
    return ((1 - error / at_least.clamp(min=1e-12)) / slope.clamp(min=0.1)).clamp(0, MAX_GAIN) * (slope > 0.1)


@dataclass(frozen=True)
class Adapter:
    site: Tensor
    probe: Probe
    baseline: Baseline
    centre: Tensor  # (mechanisms,) of the network's estimates at this site
    gain: Tensor
    offset: Tensor  # keeps the site's mean strength at 1

    @classmethod
    def calibrated(cls, site: int, probe: Probe, baseline: Baseline, estimates: Tensor, gain: Tensor) -> Self:
        centre = estimates.mean(0)
        offset = _log_strengths(estimates, centre, gain).exp().mean(0).log()
        return cls(torch.tensor(site), probe, baseline, centre, gain, offset)

    def tokens(self, scans: list[Tensor]) -> Tensor:
        return self.baseline.tokens(torch.stack(each(self.probe.read, scans)))

    def strengths(self, generator: Generator, scans: list[Tensor]) -> Tensor:
        """(scans, mechanisms) for correlation matrices of this site."""
        return (_log_strengths(estimate(generator, self.tokens(scans)), self.centre, self.gain) - self.offset).exp()


def _log_strengths(estimates: Tensor, centre: Tensor, gain: Tensor) -> Tensor:
    return SPREADS * (gain * (estimates - centre)).clamp(-MAX_DEPARTURE, MAX_DEPARTURE)
