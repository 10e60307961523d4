"""`MRGAN`: the Mamba residual GAN as a harmonizer."""

import hashlib
import logging
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ... import __version__
from ...nn.backends import scan_backend
from ...nn.device import resolve_device
from ...nn.memory import reusing_memory
from ...stats.edges import spans
from ...wording import some
from ..base import Scans
from ..storage import Arrays, from_arrays, nest, stored, to_arrays, unnest
from ..training import TrainingData
from ..transport.correlation import nearest_correlation, to_correlation, to_fisher
from ..transport.estimator import Fitting, Strengths, Transport
from .checkpoint import History
from .gains import GainNetwork, fit_gains
from .network import Generator, PublishedNetworks, check_size, sort_order
from .presets import Preset, resolve_preset
from .published import PublishedTraining, Units, residual
from .readings import FEATURES, ROW_PATTERNS
from .strengths import Calibration, StrengthNetwork, calibrate_new_site, fit_strengths, recentre, usual_frames
from .training import training_device

SCALE_SCANS = 200  # enough to set the published model's one scale

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _NetworkInputs:
    """What the networks need beside their weights."""

    calibrations: list[Calibration] = stored("calibrations")  # for the sites whose strengths vary
    frames: Tensor | None = stored("frames", optional=True)  # the usual length of the reference site's scans
    units: Units | None = stored("units", optional=True)  # of the free residual
    # Only in a default model of format version 1 that adds a free residual: the patterns that it read rows along.
    row_patterns: Tensor | None = stored("row_patterns", optional=True)


class MRGAN(Transport):
    """The Mamba residual GAN of Xia et al. (2025), by default on top of `Transport`.

    The default trains two small Mamba networks, each only where it could change the result, and uses each only where it
    passes a check on held-out participants. One estimates how strongly a scanner acted on each scan. The other is
    trained against a discriminator, and adjusts each scan's variance. Covariates are used only in fitting.

    Parameters
    ----------
    reference_site : str, optional
        By default the largest site that is not much noisier than the others.
    random_state : int
        On a CPU, the same seed gives the same model.
    preset : "default", "paper" or Preset
        The default's outputs are valid correlation matrices, and the reference site's scans pass unchanged. "paper" is
        the model as published: a free residual that ignores the covariates and changes every site.
    epochs : int, optional
        Of each training stage, in place of the preset's.
    device : str
        "auto", "cpu", "cuda" or "cuda:N".
    checkpoint_dir : path, optional
        Training is saved here every minute, and the same fit resumes from it.

    Attributes
    ----------
    history_ : list of dict
        Stage, step and losses, for about 100 steps of each stage that was trained.
    network_acts_ : bool
        False if no network was trained or none passed its check, so that the result is `Transport`'s.
    """

    method, label = "mrgan", "MR-GAN"
    is_random = True
    machine_settings = ("device", "checkpoint_dir")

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

    @property
    def protects_covariates(self) -> bool:
        return resolve_preset(self.preset, None).closed_form

    @property
    def history_(self) -> History:
        return self._history

    @property
    def network_acts_(self) -> bool:
        return bool(self.networks_)

    @property
    def corrections_(self) -> dict[str, list[str]]:
        corrections, varying = super().corrections_, self._strengths()
        for code, steps in enumerate(corrections.values()):
            steps += ["each scan's own strengths (neural network)"] * (code in varying)
            steps += ["each scan's own gains (neural network)"] * (code in self._gain_sites[1])
            steps += ["free residual (neural network)"] * self._adds_residual(code)
        return corrections

    def describe(self) -> str:
        if not self.preset_.closed_form:
            return (
                "MR-GAN, as published (Xia et al., 2025), added a residual from a Mamba (Gu and Dao, 2023) "
                f"encoder and decoder, trained for {self.preset_.epochs} epochs without regard to age or covariates."
            )
        strengths, gains = (
            some([self.sites_[code] for code in codes], 20) for codes in (self._strengths(), self._gain_sites[1])
        )
        parts = [f"estimated the scanner's strength in each scan at {strengths}"] * bool(strengths)
        parts += [f"adjusted each scan's variance, against a discriminator, at {gains}"] * bool(gains)
        networks = f" Mamba neural networks (Gu and Dao, 2023), after MR-GAN (Xia et al., 2025), {' and '.join(parts)}."
        return super().describe() + (
            networks if parts else " No neural network was applied, since none was found to help."
        )

    @reusing_memory()
    def _fit(self, data: TrainingData) -> None:
        self.preset_, device = resolve_preset(self.preset, self.epochs), training_device(self.device)
        self.networks_: dict[str, Any] = {}
        self._history: History = []
        self._inputs = _NetworkInputs([])
        self._gain_sites: tuple[list[int], list[int]] = [], []  # trained for, and helped
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(self.random_state)
            (self._fit_default if self.preset_.closed_form else self._fit_published)(self._fitting(data), device)
        if self._history:
            log.info("MR-GAN trained on %s, with the %s scan.", device, scan_backend(device))

    def _fit_default(self, fitting: Fitting, device: torch.device) -> None:
        preset, seed, data, template = self.preset_, self.random_state, fitting.data, self._template
        fitting.fit_mechanisms()
        if template:
            template._place_networks()
            lent = [one for one in template._inputs.calibrations if fitting.maps[int(one.site)].scanner]
            if lent:
                self.networks_["strengths"] = network = template.networks_["strengths"]
                self._inputs = replace(template._inputs, calibrations=[recentre(one, fitting, network) for one in lent])
        elif preset.pairs and preset.paired_steps and any(steps.scanner for steps in fitting.maps):
            network = StrengthNetwork(torch.arange(data.parcels), preset.encoder).to(device)
            calibrations, self._history = fit_strengths(
                fitting, network, preset, seed, self._checkpoint(data, "strengths")
            )
            if calibrations:
                self.networks_["strengths"] = network
                self._inputs = _NetworkInputs(calibrations, torch.tensor(usual_frames(fitting, 0)))
        fitting.undo_mechanisms(self._strengths())
        self.maps_ = fitting.fit_remainder()
        if preset.adversarial and (template is None or "gains" in template.networks_):
            gains, trained, helped, history = fit_gains(
                data, self.maps_, fitting.moments.power, preset, seed, device, partial(self._checkpoint, data, "gains")
            )
            self._history, self._gain_sites = self._history + history, (trained, helped)
            for site in helped:
                self.maps_.sites[site] = replace(self.maps_.sites[site], dispersion=fitting.dispersions[site])
            self.networks_ |= {"gains": gains} if gains else {}

    def _fit_published(self, fitting: Fitting, device: torch.device) -> None:
        preset, data, self.maps_ = self.preset_, fitting.data, fitting.unchanged()

        def scans(rows: np.ndarray) -> Tensor:
            return torch.stack([to_fisher(fitting.complete(row)) for row in rows])

        mean = to_fisher(self.maps_.population.pooled)
        sample = scans(np.random.default_rng(0).permutation(len(data.sites))[:SCALE_SCANS])
        units = Units(mean, (sample - mean).square().mean().sqrt().clamp(min=1e-6))
        if data.site_count > 1:
            order = sort_order(mean) if preset.sort else torch.arange(data.parcels)
            networks = PublishedNetworks(preset, Generator(preset, order, data.parcels, data.site_count)).to(device)
            training = PublishedTraining(networks, preset, lambda rows: units.standardize(scans(rows)), data.sites)
            self._history = training.run(self.random_state, self._checkpoint(data, "published"))
            self.networks_["residual"] = networks.generator.requires_grad_(False)
            self._inputs = _NetworkInputs([], units=units)

    def _checkpoint(self, data: TrainingData, stage: str) -> Path | None:
        """Named by all that the run depends on, so that no other run can resume from it."""
        if self.checkpoint_dir is None:
            return None
        digest = hashlib.sha256(repr((__version__, self.preset_, self.random_state)).encode())
        for part in (data.sites, data.clusters, data.covariates.round(6), data.dof):
            digest.update(part.tobytes())
        for rows in spans(data.edges):
            digest.update(data.edges[rows[0] : rows[-1] + 1].data)
        return Path(self.checkpoint_dir) / f"mrgan-{stage}-{digest.hexdigest()[:16]}.safetensors"

    def _strengths(self) -> dict[int, Strengths]:
        return {int(one.site): partial(one.strengths, self.networks_["strengths"]) for one in self._inputs.calibrations}

    def _place_networks(self) -> None:
        for network in self.networks_.values():
            network.to(resolve_device(self.device))

    def _add_site(self, data: TrainingData) -> None:
        fitting, code, inputs = Fitting(data, self.maps_), len(self.sites_), self._inputs
        self._place_networks()
        fitting.fit_mechanisms()
        if fitting.maps[0].scanner and inputs.frames is not None and "strengths" in self.networks_:
            found = calibrate_new_site(
                fitting, code, self.networks_["strengths"], float(inputs.frames), self.random_state
            )
            self._inputs = replace(inputs, calibrations=[*inputs.calibrations, *filter(None, [found])])
        fitting.undo_mechanisms({0: own} if (own := self._strengths().get(code)) else {})
        self.maps_ = fitting.fit_remainder()

    def _transform(self, scans: Scans, out: np.ndarray) -> None:
        self._place_networks()
        super()._transform(scans, out)

    def _adds_residual(self, site: int) -> bool:
        generator = self.networks_.get("residual")
        return generator is not None and (not self.preset_.closed_form or 0 < site < generator.sites)

    def _harmonize(self, site: int, z: np.ndarray, dof: float) -> Tensor | None:
        steps, (trained, helped) = self.maps_.sites[site], self._gain_sites
        if not self.preset_.closed_form and not steps.steps:
            result = to_fisher(steps.imputation.complete(z))
        elif site:
            gains = partial(self.networks_["gains"].log_gains, trained.index(site)) if site in helped else None
            result = self.maps_.harmonize(site, z, dof, self._strengths().get(site), gains)
        else:
            return None
        return self._with_residual(site, z, result) if self._adds_residual(site) else result

    def _with_residual(self, site: int, z: np.ndarray, result: Tensor) -> Tensor:
        units, patterns = self._inputs.units, self._inputs.row_patterns
        assert units is not None
        tokens = units.standardize(result)
        if patterns is None:
            return result + units.scale * residual(self.networks_["residual"], tokens, site)
        tokens = nn.functional.pad(tokens @ patterns * (ROW_PATTERNS / len(z)) ** 0.5, (0, FEATURES - ROW_PATTERNS))
        for calibration in (one for one in self._inputs.calibrations if one.site == site):
            tokens = calibration.tokens(self.maps_.sites[site].imputation.complete(z))[0]
        result = result + units.scale * residual(self.networks_["residual"], tokens, site)
        return to_fisher(nearest_correlation(to_correlation(result)))

    def _state(self) -> tuple[dict[str, Any], Arrays]:
        arrays = nest("maps", super()._state()[1]) | nest("inputs", to_arrays(self._inputs))
        for name, network in self.networks_.items():
            arrays |= nest(name, {key: value.cpu().numpy() for key, value in network.state_dict().items()})
        return {"preset": asdict(self.preset_), "history": self._history, "gain_sites": self._gain_sites}, arrays

    def _restore(self, details: dict[str, Any], arrays: Arrays) -> None:
        super()._restore(details, unnest("maps", arrays))
        preset = self.preset_ = resolve_preset(details["preset"], None)
        self._history, self._gain_sites = details["history"], tuple(details["gain_sites"])
        self._inputs = from_arrays(_NetworkInputs, unnest("inputs", arrays), torch.tensor)
        features = self.parcels_ if self._inputs.row_patterns is None else FEATURES
        trained = len(self.sites_) - len(self.added_sites_)
        builders: dict[str, tuple[dict[str, tuple[int, int]], Callable[[dict[str, Tensor]], nn.Module]]] = {
            "strengths": ({"encoder": preset.encoder}, lambda own: StrengthNetwork(own["order"], preset.encoder)),
            "gains": (
                {"stack": preset.decoder},
                lambda own: GainNetwork(len(own["sd"]), len(self._gain_sites[0]), preset.decoder),
            ),
            "residual": (
                {"encoder": preset.encoder, "decoder": preset.decoder},
                lambda own: Generator(preset, own["order"], features, trained),
            ),
        }
        self.networks_ = {}
        for name, (sizes, build) in builders.items():
            if weights := {key: torch.tensor(value) for key, value in unnest(name, arrays).items()}:
                for stack, size in sizes.items():
                    check_size(weights, stack, size)
                with torch.random.fork_rng([]):
                    self.networks_[name] = build(weights).requires_grad_(False)
                self.networks_[name].load_state_dict(weights)
