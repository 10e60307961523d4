"""A fitted MR-GAN, apart from its generator's weights, and how it harmonizes a scan."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ..parallel import each
from ..transport.correlation import nearest_correlation, to_correlation, to_fisher
from ..transport.fitting import ClosedForm
from ..transport.sitemap import Strengths
from .adapter import Adapter
from .network import Generator
from .units import Units


@dataclass(frozen=True)
class Model:
    closed_form: ClosedForm
    units: Units
    adapters: list[Adapter]  # for the sites whose strengths vary from scan to scan
    frames: Tensor  # the usual length of the reference site's scans
    adds_residual: Tensor

    @property
    def is_free(self) -> bool:
        """Whether the residual is all there is, as published."""
        return self.units.basis is None

    def strengths(self, generator: Generator) -> dict[int, Strengths]:
        return {int(adapter.site): partial(adapter.strengths, generator) for adapter in self.adapters}

    def start(self, generator: Generator, site: int, fc: np.ndarray) -> Tensor:
        """Some of a site's scans, complete, and ready for the residual."""
        steps = self.closed_form.maps[site]
        if site == 0 or (self.is_free and not steps.acts):
            return steps.filling.measure(fc)
        return steps.measure(fc, self.strengths(generator).get(site))

    @torch.no_grad()
    def residual(self, generator: Generator, site: int, fc: np.ndarray, start: Tensor) -> Tensor:
        """In Fisher z. A site that joined later has been carried to the reference site, and goes on as one of its."""
        adapter = next((adapter for adapter in self.adapters if adapter.site == site), None)
        if adapter is None:
            tokens = self.units.tokens(self.units.standardize(start))
        else:
            tokens = adapter.tokens(each(self.closed_form.maps[site].filling.complete, fc))
        source, target = torch.tensor([[site * (site < generator.sites)], [0]], device=generator.order.device)
        contents = (generator.encode(scan[None].to(source.device))[0].content for scan in tokens)
        return torch.cat([generator.residual(content, source, target) for content in contents]).cpu() * self.units.scale

    def harmonize(self, generator: Generator, site: int, fc: np.ndarray) -> np.ndarray:
        if site == 0 and not self.is_free:
            return fc
        result = self.start(generator, site, fc)
        if self.adds_residual and (self.is_free or site < generator.sites):
            result += self.residual(generator, site, fc, result)
            if not self.is_free:
                result = torch.stack(each(lambda z: to_fisher(nearest_correlation(to_correlation(z))), result))
        return self.closed_form.maps[site].filling.restore(result, fc)
