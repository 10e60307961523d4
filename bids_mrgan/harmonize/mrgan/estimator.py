"""`MRGAN`: the Mamba residual GAN as a harmonizer."""

import hashlib
import logging
import zlib
from dataclasses import asdict, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ... import __version__
from ...nn.backends import scan_backend
from ...nn.device import resolve_device
from ...nn.memory import reusing_memory
from ..base import Harmonizer, Study
from ..chunks import read, refuse_infinite, spans
from ..records import from_arrays, to_arrays
from ..storage import Arrays, nest, unnest
from ..transport.fitting import ClosedForm
from .adapter import Adapter, estimate, trust
from .checkpoint import History
from .launch import announce_time, training_device
from .material import ScannerSite, carried_material, raw_material, usual_frames
from .model import Model
from .network import Generator, Networks, sort_order, stored_sizes
from .newcomer import read_newcomer
from .presets import Preset, resolve_preset
from .selection import residual_helps
from .training import Trainer

log = logging.getLogger(__name__)


class MRGAN(Harmonizer):
    """The Mamba residual GAN of Xia et al. (2025). Covariates are used only in fitting.

    Parameters
    ----------
    reference_site : str, optional
        The site with the most scans, by default.
    random_state : int
        On a CPU, the same seed gives the same model.
    preset : "default", "paper" or Preset
        The default starts from `Transport` and learns how strongly the scanner acted on each scan. Its outputs are
        valid correlation matrices, and the reference site's scans pass unchanged. "paper" is the model as published:
        a free residual that ignores the covariates and changes every site.
    epochs : int, optional
        Of each training stage, in place of the preset's.
    device : str
        "auto", "cpu", "cuda" or "cuda:N".
    checkpoint_dir : path, optional
        Training is saved here every minute, and the same fit resumes from it.

    Attributes
    ----------
    history_ : list of dict
        Stage, step and losses, for about 100 steps of each stage.
    network_acts_ : bool
        False if neither the strengths nor the residual passed their checks, so that the result is `Transport`'s.
    """

    method = "mrgan"
    unstored = ("device", "checkpoint_dir")

    def __init__(
        self,
        reference_site: str | None = None,
        random_state: int = 0,
        preset: str | Preset = "default",
        epochs: int | None = None,
        device: str = "auto",
        checkpoint_dir: str | PathLike[str] | None = None,
    ) -> None:
        super().__init__(reference_site, random_state)
        self.preset, self.epochs, self.device, self.checkpoint_dir = preset, epochs, device, checkpoint_dir

    @reusing_memory()
    def _fit(self, study: Study) -> None:
        preset, seed = resolve_preset(self.preset, self.epochs), self.random_state
        device = training_device(self.device)
        log.info("MR-GAN runs on %s, with the %s scan.", device, scan_backend(device))
        if not preset.closed_form and device.type == "cpu":
            announce_time(preset, *study.fc.shape[:2])
        closed_form = ClosedForm.fit(study, seed, idle=not preset.closed_form)
        frames = usual_frames(study, 0, closed_form.maps[0])
        if preset.closed_form:
            material = carried_material(study, closed_form, frames, preset, seed)
        else:
            material = raw_material(study, closed_form)
        units, sites = material.units, len(closed_form.maps)
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(seed)
            order = sort_order(units.mean) if preset.sort else torch.arange(len(units.mean))
            networks = Networks(preset, Generator(preset, order, units.features, sites)).to(device)
        self.history_: History = []
        if sites > 1:
            trainer = Trainer(networks, preset, units, material.scans, material.pairs, seed)
            self.history_ = trainer.run(self._checkpoint_path(study, preset))
        self.preset_, self.generator_ = preset, networks.generator.requires_grad_(False)

        adapters = [adapter for site in material.sites.items() if (adapter := self._adapter(*site))]
        model = Model(closed_form, units, adapters, torch.tensor(frames), torch.tensor(sites > 1))
        if preset.closed_form:
            model = replace(model, closed_form=closed_form.with_mixings(study, seed, model.strengths(self.generator_)))
            helps = sites > 1 and residual_helps(model, self.generator_, study, material.held_rows)
            model = replace(model, adds_residual=torch.tensor(helps))
        self.model_ = model

    @property
    def network_acts_(self) -> bool:
        return bool(self.model_.adapters or self.model_.adds_residual)

    def _adapter(self, code: int, site: ScannerSite) -> Adapter | None:
        if not len(site.held_tokens):
            return None
        real, paired = (estimate(self.generator_, tokens.float()) for tokens in (site.tokens, site.held_tokens))
        gain = trust(real, site.people, paired, site.held_strengths)
        return Adapter.calibrated(code, site.route.probe, site.baseline, real, gain) if gain.any() else None

    def _checkpoint_path(self, study: Study, preset: Preset) -> Path | None:
        """Named by all that the run depends on, so that no other run can resume from it."""
        if self.checkpoint_dir is None:
            return None
        digest = hashlib.sha256(repr((__version__, preset, self.random_state)).encode())
        for part in (study.sites, study.subjects, study.covariates.round(6), _fingerprint(study)):
            digest.update(part.tobytes())
        return Path(self.checkpoint_dir) / f"mrgan-{digest.hexdigest()[:16]}.safetensors"

    def _placed(self) -> Generator:
        return self.generator_.to(resolve_device(self.device))

    def _add_site(self, study: Study) -> None:
        model, seed, code = self.model_, self.random_state, len(self.sites_)
        draft, generator = model.closed_form.draft_site(study, seed), self._placed()
        if draft.scanner is not None and model.adapters:
            adapter = self._adapter(code, read_newcomer(study, draft, model, seed))
            model = replace(model, adapters=[*model.adapters, adapter] if adapter else model.adapters)
        strengths = model.strengths(generator).get(code)
        self.model_ = replace(model, closed_form=model.closed_form.with_site(study, draft, seed, strengths))

    def _transform(
        self, fc: np.ndarray, rows: np.ndarray, sites: np.ndarray, covariates: np.ndarray, out: np.ndarray
    ) -> None:
        refuse_infinite(np.isinf(fc).any((1, 2)), rows)
        generator = self._placed()
        for site in np.unique(sites).tolist():
            out[sites == site] = self.model_.harmonize(generator, site, fc[sites == site])

    def _state(self) -> tuple[dict[str, Any], Arrays]:
        weights = {name: value.cpu().numpy() for name, value in self.generator_.state_dict().items()}
        details = {"preset": asdict(self.preset_), "history": self.history_}
        return details, nest("generator", weights) | nest("model", to_arrays(self.model_))

    def _restore(self, details: dict[str, Any], arrays: Arrays) -> None:
        self.preset_, self.history_ = resolve_preset(details["preset"], None), details["history"]
        self.model_ = from_arrays(Model, unnest("model", arrays))
        self.model_.closed_form.check(len(self.sites_), self.parcels_)
        weights = {name: torch.tensor(value) for name, value in unnest("generator", arrays).items()}
        trained_sites = len(self.sites_) - len(self.added_sites_)
        # Checked first, so that sizes from a damaged description allocate nothing.
        if stored_sizes(weights) != (self.preset_.encoder, self.preset_.decoder):
            raise ValueError("the sizes of the network differ")
        with torch.random.fork_rng([]):
            generator = Generator(self.preset_, weights["order"], self.model_.units.features, trained_sites)
        generator.load_state_dict(weights, assign=True)
        self.generator_ = generator.requires_grad_(False)


def _fingerprint(study: Study) -> np.ndarray:
    """A checksum of each scan."""
    return np.array([zlib.crc32(z) for rows in spans(study.fc) for z in read(study.fc, rows)])
