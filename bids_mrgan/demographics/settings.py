"""Where a dataset's demographics are. Nothing here imports a numerical library."""

from dataclasses import dataclass
from pathlib import Path

UNITS_PER_YEAR = {"days": 365.25, "weeks": 365.25 / 7, "months": 12.0, "years": 1.0}


@dataclass(frozen=True)
class Demographics:
    """Where one dataset's sites, ages and covariates are. None asks for the default, which may be absent."""

    participants: Path | None = None
    site_column: str | None = None
    site_pattern: str | None = None
    age_column: str | None = None
    age_unit: str | None = None
    covariates: tuple[str, ...] | None = None
    state_column: str | None = None
    dataset_name: str | None = None
