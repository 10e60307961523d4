"""Remove the site effect from functional connectivity, and keep development."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .charts.chart import GrowthChart
    from .charts.storage import load_charts
    from .cohort.output import load_matrices
    from .harmonize.combat import ComBat
    from .harmonize.covbat import CovBat
    from .harmonize.methods import load_model
    from .harmonize.mrgan.estimator import MRGAN
    from .harmonize.transport import Transport
    from .inference.findings import estimate_effect

__version__ = "0.2.0"
__all__ = [
    "MRGAN",
    "ComBat",
    "CovBat",
    "GrowthChart",
    "Transport",
    "estimate_effect",
    "load_charts",
    "load_matrices",
    "load_model",
]

_HOMES = {
    "MRGAN": "harmonize.mrgan.estimator",
    "ComBat": "harmonize.combat",
    "CovBat": "harmonize.covbat",
    "GrowthChart": "charts.chart",
    "load_charts": "charts.storage",
    "Transport": "harmonize.transport",
    "estimate_effect": "inference.findings",
    "load_model": "harmonize.methods",
    "load_matrices": "cohort.output",
}


def __getattr__(name: str) -> Any:
    # Deferred, so that `--help` and the participant level never wait for torch.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)
