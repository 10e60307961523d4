"""Which files hold a run, which of them the atlas fits, and which is best."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from ..atlas.atlas import Atlas
from ..atlas.catalog import FSL, FSLR, INFANT, MESHES, MNI_2009C
from .names import IMPORTED, TABLES, BidsFile, Kind

BEST_FIRST = (FSLR, FSL, MNI_2009C, *MESHES, INFANT)
_OWN_ANATOMY = (None, "T1w", "T2w", "anat", "fsnative", "boldref", "func", "run", "orig", "scanner", "individual")


def kind_of(file: BidsFile) -> Kind | None:
    """How `file` holds a run, or None if it does not hold one."""
    desc = file.entities.get("desc")
    if "sub" not in file.entities or file.entities.get("part", "mag") != "mag" or file.entities.get("rec") == "phase":
        return None
    if file.ending == "timeseries.tsv":
        return "series" if file.atlas and file.entities.get("stat", "mean") == "mean" else None
    if file.ending == "relmat.tsv":
        return "matrix" if file.atlas and desc == IMPORTED else None
    if file.ending in ("bold.nii.gz", "bold.nii"):
        return "volume" if desc == "preproc" else None
    surfaces: dict[str, Kind] = {"bold.dtseries.nii": "cifti", "bold.func.gii": "gifti"}
    return surfaces.get(file.ending) if desc in (None, "preproc") else None


def in_template(file: BidsFile) -> bool:
    """Whether `file` is in a space that subjects share."""
    return file.space not in _OWN_ANATOMY


@dataclass(frozen=True)
class AtlasFit:
    """Where an atlas may be used. `space` is that of a user's volume, and `series` the labels of matching series.

    Series in MNIInfant are not accepted from an `old_xcpd`.
    """

    atlas: Atlas
    space: str | None = None
    series: tuple[str, ...] = ()
    old_xcpd: bool = False

    def accepts(self, file: BidsFile) -> bool:
        """Whether the atlas's parcels can be read from `file`."""
        kind = kind_of(file)
        if kind in TABLES:
            return file.atlas in self.series and not self.is_misplaced(file)
        if self.atlas.built_in and not (self.atlas.exists_in(file.space) and self._is_standard(file)):
            return False
        if self.atlas.table:
            direct = self.space is not None and self.space in (file.space, file.full_space)
            return kind == "cifti" if self.atlas.is_dlabel else kind == "volume" and (direct or self.is_warped(file))
        return True

    def _is_standard(self, file: BidsFile) -> bool:
        """Whether `file` is in the form that its space has for the built-in atlases."""
        kind = kind_of(file)
        if kind == "cifti":
            return file.space == FSLR and file.entities.get("den", "91k") == "91k"
        if kind == "gifti":
            return file.space in MESHES
        return kind == "volume" and (file.space in (FSL, MNI_2009C) or self.is_warped(file))

    def is_misplaced(self, file: BidsFile) -> bool:
        """Whether `file` is a series whose parcels were laid on the wrong part of an infant's brain."""
        return self.old_xcpd and kind_of(file) == "series" and file.space == INFANT

    def is_warped(self, file: BidsFile) -> bool:
        """Whether the atlas reaches `file` through a warp from the adult template."""
        return file.space == INFANT and file.cohort is not None and (not self.atlas.table or self.space == FSL)


@dataclass(frozen=True)
class Ranking:
    """A dataset's spaces and versions, each starting with the one that the most runs have.

    A mixture of either would act as a site effect.
    """

    fit: AtlasFit
    spaces: list[str]
    versions: list[str]

    @classmethod
    def of(cls, files: list[BidsFile], fit: AtlasFit) -> Ranking:
        """Ties go to the better space, and to the version with the fewest entities."""
        merit = {space: place for place, space in enumerate(BEST_FIRST)}
        spaces = _commonest(files, lambda file: file.space or "", lambda space: merit.get(space, len(merit)))
        return cls(fit, spaces, _commonest(files, lambda file: file.version, lambda version: version.count("-")))

    def place(self, file: BidsFile) -> tuple[object, ...]:
        """Sorts the files of one acquisition, the best first. Two hemispheres tie."""
        resolution, echo = (file.entities.get(key, "").lstrip("0") for key in ("res", "echo"))
        return (
            self.fit.series.index(file.atlas) if file.atlas in self.fit.series else -1,
            (echo != "", echo != "2"),  # combined echoes, or else the second, whose echo time is most like a single's
            self.spaces.index(file.space or ""),
            self.versions.index(file.version),
            not file.path.exists(),
            (resolution != "2", resolution, file.entities.get("den") != "91k", file.cohort or "", file.ending),
        )


def _commonest(files: list[BidsFile], label: Callable[[BidsFile], str], merit: Callable[[str], int]) -> list[str]:
    """The labels of `files` by their number of acquisitions, counting first those that DataLad has fetched."""
    listed = Counter(name for name, _ in {(label(file), file.acquisition) for file in files})
    here = Counter(name for name, _ in {(label(file), file.acquisition) for file in files if file.path.exists()})
    return sorted(listed, key=lambda name: (-here[name], -listed[name], merit(name), name))
