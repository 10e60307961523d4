"""Which files hold a run, which of them the atlas fits, and which is best."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from ..atlas.atlas import FSL, INFANT, MNI_2009C, Atlas
from .names import BidsFile, join, without
from .run import Kind

BEST_FIRST = ("fsLR", FSL, MNI_2009C, "fsaverage", "fsaverage6", "fsaverage5", INFANT)
_OWN_ANATOMY = (None, "T1w", "T2w", "anat", "fsnative", "boldref", "func", "run", "orig", "scanner", "individual")


def kind_of(file: BidsFile) -> Kind | None:
    """How `file` holds a run, or None if it does not hold one."""
    desc = file.entities.get("desc")
    if "sub" not in file.entities or file.entities.get("part", "mag") != "mag":
        return None
    if file.ending == "timeseries.tsv":
        return "series" if file.atlas and file.entities.get("stat", "mean") == "mean" else None
    if file.ending in ("bold.nii.gz", "bold.nii"):
        return "volume" if desc == "preproc" else None
    surfaces: dict[str, Kind] = {"bold.dtseries.nii": "cifti", "bold.func.gii": "gifti"}
    return surfaces.get(file.ending) if desc in (None, "preproc") else None


def run_key(file: BidsFile) -> str:
    """The same for every representation of one run; fMRIPrep leaves `part` out of CIFTI names."""
    return join(without(file.acquisition, "part"))


def in_template(file: BidsFile) -> bool:
    return file.space not in _OWN_ANATOMY


@dataclass(frozen=True)
class Fit:
    """Where an atlas may be used. `space` is that of a user's volume, and `series` the labels of matching series."""

    atlas: Atlas
    space: str | None = None
    series: tuple[str, ...] = ()

    def accepts(self, file: BidsFile) -> bool:
        kind = kind_of(file)
        if kind == "series":
            return file.atlas in self.series
        if self.atlas.table:
            direct = self.space is not None and self.space in (file.space, file.full_space)
            return kind == "cifti" if self.atlas.is_dlabel else kind == "volume" and (direct or self.is_warped(file))
        if kind == "cifti":
            return file.space == "fsLR" and file.entities.get("den", "91k") == "91k"
        if kind == "gifti":
            return file.space in ("fsaverage", "fsaverage6", "fsaverage5")
        return kind == "volume" and (file.space in (FSL, MNI_2009C) or self.is_warped(file))

    def is_warped(self, file: BidsFile) -> bool:
        return file.space == INFANT and file.cohort is not None and (not self.atlas.table or self.space == FSL)


def rank_spaces(files: Iterable[BidsFile]) -> list[str | None]:
    """The spaces of `files`, starting with the one that the most runs have: a mixture would act as a site effect."""
    fetched, named = set(), set()
    for file in files:
        named.add((file.space, run_key(file)))
        if file.path.exists():
            fetched.add((file.space, run_key(file)))
    here, listed = (Counter(space for space, _ in runs) for runs in (fetched, named))
    merit = {space: place for place, space in enumerate(BEST_FIRST)}
    return sorted(
        listed, key=lambda space: (-here[space], -listed[space], merit.get(space or "", len(merit)), space or "")
    )


def preference(file: BidsFile, spaces: list[str | None], fit: Fit) -> tuple[object, ...]:
    """Sorts the representations of one run, the best first. Those that tie differ only in `desc` or `hemi`."""
    resolution = file.entities.get("res", "").lstrip("0")
    return (
        fit.series.index(file.atlas) if file.atlas in fit.series else -1,
        spaces.index(file.space),
        not file.path.exists(),
        (resolution != "2", resolution, file.entities.get("den") != "91k", file.cohort or "", file.ending),
    )
