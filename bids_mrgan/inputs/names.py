"""BIDS file names, taken apart without changing their spelling."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

# Entities that say how a run is represented. All the others say which run it is.
_REPRESENTATION = frozenset({"space", "cohort", "res", "den", "hemi", "desc", "atlas", "seg", "stat"})


@dataclass(frozen=True)
class BidsFile:
    """A file under its own name, even where it is a link to another."""

    path: Path

    @cached_property
    def entities(self) -> dict[str, str]:
        pairs = (part.partition("-") for part in self.path.name.partition(".")[0].split("_"))
        return {key: label for key, dash, label in pairs if dash}

    @cached_property
    def ending(self) -> str:
        """The suffix with the extension, as in `bold.nii.gz`."""
        return self.path.name.rpartition("_")[2]

    @cached_property
    def acquisition(self) -> dict[str, str]:
        return {key: label for key, label in self.entities.items() if key not in _REPRESENTATION}

    @property
    def run(self) -> str:
        return join(self.acquisition)

    @property
    def space(self) -> str | None:
        return self.entities.get("space", "").partition("+")[0] or None

    @property
    def cohort(self) -> str | None:
        """From either `space-MNIInfant_cohort-1` or `space-MNIInfant+1`."""
        return (self.entities.get("cohort") or self.entities.get("space", "").partition("+")[2]).lstrip("0") or None

    @property
    def full_space(self) -> str | None:
        return f"{self.space}+{self.cohort}" if self.cohort else self.space

    @property
    def atlas(self) -> str | None:
        return self.entities.get("atlas") or self.entities.get("seg")


def join(entities: dict[str, str]) -> str:
    return "_".join(f"{key}-{label}" for key, label in entities.items())


def without(entities: dict[str, str], *keys: str) -> dict[str, str]:
    return {key: label for key, label in entities.items() if key not in keys}
