"""The choices that denoising leaves to the user."""

import math
from dataclasses import dataclass

from ..errors import UsageError

STRATEGIES = ("36P", "32P", "27P", "26P", "24P", "acompcor", "acompcor_gsr", "gsr_only", "none")
MIN_DEGREES_OF_FREEDOM = 10  # with fewer, the standard error of r is over 0.3
_INFANT_HEAD_RADIUS = 35.0  # mm, as XCP-D recommends
MOTION_FILTERS = ("none", "notch", "lp", "age")
# Breaths a minute below each age in years, as XCP-D recommends.
_BREATHING = (
    (1, (30, 60)),
    (2, (25, 50)),
    (6, (20, 35)),
    (12, (15, 25)),
    (19, (12, 20)),
    (65, (12, 18)),
    (80, (12, 28)),
    (math.inf, (10, 30)),
)


@dataclass(frozen=True)
class Denoising:
    """Distances are in mm, the band-stop in breaths a minute and the band-pass in Hz. A limit of 0 is off."""

    strategy: str = "36P"
    dummy_scans: int | str = "auto"
    fd_thresh: float = 0.3
    head_radius: float = 50.0
    motion_filter_type: str = "none"
    band_stop_min: float | None = None
    band_stop_max: float | None = None
    lower_bpf: float = 0.01
    upper_bpf: float = 0.0

    def __post_init__(self) -> None:
        if self.strategy not in STRATEGIES:
            raise UsageError(f"There is no strategy {self.strategy!r}. Choose from {', '.join(STRATEGIES)}.")
        if 0 < self.upper_bpf <= self.lower_bpf:
            raise UsageError(f"--upper-bpf ({self.upper_bpf:g}) must be above --lower-bpf ({self.lower_bpf:g}), or 0.")
        if self.head_radius <= 0:
            raise UsageError("--head-radius must be above 0. It is in mm: 50 for adults, 35 for infants.")
        self._check_band_stop()

    def _check_band_stop(self) -> None:
        low, high = self.band_stop_min, self.band_stop_max
        if self.motion_filter_type == "notch" and not (low and high and low < high):
            raise UsageError("A notch needs --band-stop-min and a higher --band-stop-max, in breaths a minute.")
        if self.motion_filter_type == "lp" and not low:
            raise UsageError("The filter lp needs --band-stop-min, its cut-off in breaths a minute.")
        if self.motion_filter_type in ("none", "age") and (low or high):
            raise UsageError("--band-stop-min and --band-stop-max need --motion-filter-type notch or lp.")

    @property
    def needs_motion(self) -> bool:
        return self.fd_thresh > 0 or self.strategy not in ("none", "gsr_only")

    @property
    def needs_confounds(self) -> bool:
        return self.fd_thresh > 0 or self.strategy != "none"


def default_head_radius(*, infant: bool) -> float:
    """In mm, for a dataset that is or is not of infants."""
    return _INFANT_HEAD_RADIUS if infant else Denoising.head_radius


def breathing_band(age: float) -> tuple[float, float]:
    """The range of breaths a minute at an `age` in years. A baby before its due date counts as a newborn."""
    return next(band for limit, band in _BREATHING if age < limit)
