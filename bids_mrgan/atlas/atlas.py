"""The atlas of a study, and its parcels on each kind of data.

Placed on data, the atlas gives parcel numbers: 1 for the table's first row, and 0 for no parcel.
"""

import hashlib
import re
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, reduce
from pathlib import Path
from typing import Any

import numpy as np
from nibabel.affines import from_matvec, voxel_sizes
from nibabel.freesurfer.io import read_annot
from numpy.typing import NDArray

from ..errors import DataError, UsageError
from ..files.reading import read_json, reading
from . import published
from .catalog import DEFAULT, FSL, FSLR, INFANT, MNI_2009C, PARCELLATIONS, REFERENCES, title_of
from .cifti import Cifti, carry_labels, open_cifti, sample_voxels
from .parcels import Parcels, label_from_name, read_labels
from .store import AtlasStore
from .volumes import MAX_VOXELS, Volume, centroids, padding_to_span, read_volume, resample_each

Numbers = NDArray[np.int16]
_FINE_MM = 1.9  # runs with voxels under 2 mm take the 1 mm atlas, which would otherwise be blown up from 2 mm
_NUMBERED = re.compile(r"(\D*)(\d+)(?:\.0*)?")
_PLACING = threading.Lock()  # a scan's runs share one warp, and should not each make it at once


@dataclass(frozen=True)
class Placement:
    """The parcel `numbers` at a run's voxels or vertices, and the `sizes` of the whole parcels, in such locations.

    A size also counts the part of a parcel that lies beyond the run's grid, or on vertices that the run leaves out.
    """

    numbers: Numbers
    sizes: NDArray[np.intp]


def parcel_sizes(numbers: Numbers, parcels: int) -> NDArray[np.intp]:
    """How many locations each of the `parcels` has."""
    return np.bincount(numbers.ravel(), minlength=parcels + 1)[1:]


@dataclass(frozen=True)
class Atlas:
    """A `cortex`, and after its parcels those of a built-in `subcortex`, if one is named.

    The cortex is built in or, with a `table`, the user's own. Only parcel series can be read without its `image`.
    """

    store: AtlasStore
    cortex: str = DEFAULT
    table: Path | None = None
    image: Path | None = None
    subcortex: str = ""
    _columns: dict[tuple[str, ...], list[int] | None] = field(default_factory=dict, compare=False, repr=False)

    @classmethod
    def own(cls, store: AtlasStore, image: Path | None, table: Path | None, subcortex: str = "") -> Atlas:
        """The user's atlas. A table that cannot serve is refused here."""
        if image and not image.name.endswith((".nii", ".nii.gz")):
            raise UsageError(f"--atlas takes a label volume (.nii, .nii.gz) or a .dlabel.nii, not {image.name}.")
        if not table:
            raise UsageError(
                "--atlas needs --atlas-labels, a table with the columns index, name and optionally network."
            )
        return cls(store, read_labels(table, label_from_name(image or table)).label, table, image, subcortex)

    @property
    def label(self) -> str:
        return self.cortex + self.subcortex

    @property
    def built_in(self) -> list[str]:
        """The names of its parts that are in the catalog, in order."""
        return [self.cortex] * (not self.table) + [self.subcortex] * bool(self.subcortex)

    def exists_in(self, space: str | None) -> bool:
        """Whether every built-in part has an image in `space`."""
        return all(_source_space(space) in PARCELLATIONS[name].images for name in self.built_in)

    @property
    def is_dlabel(self) -> bool:
        return self.image is not None and self.image.name.endswith(".dlabel.nii")

    @property
    def named_space(self) -> str | None:
        """The space that the name of the user's image states, with `+cohort` if it has one."""
        name = self.image.name if self.image else ""
        match = re.search(r"(?:^|_)(?:space|tpl)-([A-Za-z0-9+]+)(?:_cohort-(\d+))?", name)
        return "+".join(filter(None, match.groups())) if match else FSL if "FSLMNI152" in name else None

    @cached_property
    def parts(self) -> list[Parcels]:
        """The parcels of the cortex, and of the subcortex if there is one. Their `indices` are their own images'."""
        own = [self._own_parcels(self.table)] if self.table else []
        return own + [published.read_parcels(self.store, name, PARCELLATIONS[name]) for name in self.built_in]

    @cached_property
    def parcels(self) -> Parcels:
        return reduce(Parcels.followed_by, self.parts)

    @cached_property
    def digest(self) -> str:
        """Changes whenever the parcels do."""
        image = self.image.read_bytes() if self.parcels and self.image else b""
        return hashlib.sha256(repr(self.parcels).encode() + image).hexdigest()[:16]

    @property
    def description(self) -> dict[str, Any]:
        """Its description, as BIDS 1.11 defines it. One that lies with the user's table is taken over."""
        folders = self.table.parents[:3] if self.table else ()
        found = [path for folder in folders if (path := folder / f"atlas-{self.cortex}_description.json").is_file()]
        own = read_json(found[0]) if found else {}
        title = title_of(self.label)
        licenses = [str(own.get("License", "n/a"))] * bool(self.table) + [
            PARCELLATIONS[n].license for n in self.built_in
        ]
        described = {
            "Name": self.label,
            "Description": f"The {len(self.parcels)} parcels of the {title}.",
            "License": " and ".join(licenses),
            "ReferencesAndLinks": [reference for citation, reference in REFERENCES.items() if citation in title],
        }
        return described if self.subcortex else described | own

    def fetch(self, space: str | None) -> list[Path]:
        """The files that place the atlas in `space`, downloaded and checked: one for each part, or two for a mesh."""
        for name in self.built_in if space == MNI_2009C else ():
            published.check_numbering(self.store, PARCELLATIONS[name])
        return self._images(space)

    def on_grid(
        self, space: str | None, shape: tuple[int, ...], affine: NDArray[np.float64], transforms: Sequence[Path] = ()
    ) -> Placement:
        """The atlas on a run's voxels. `transforms` take the run's points to MNI152NLin6Asym."""
        sources = self._images(space, fine=space != MNI_2009C and voxel_sizes(affine).min() < _FINE_MM)
        with reading(sources[0]):
            versions = tuple(path.stat().st_ctime_ns for path in (*sources, *transforms) if path.exists())
        indices = tuple(part.indices for part in self.parts)
        with _PLACING:
            return _on_grid(tuple(sources), indices, shape, tuple(affine.ravel()), tuple(transforms), versions)

    def on_grayordinates(self, run: Cifti) -> Placement:
        """The atlas on a CIFTI run's columns. A subcortical parcel is as large as its share of the run's voxels."""
        cortex, *subcortex = self._images(FSLR)
        indices = [part.indices for part in self.parts]
        with reading(cortex):
            dlabel, own_sizes = _dlabel(cortex, indices[0], cortex.stat().st_ctime_ns)
        voxels = [sample_voxels(read_volume(path), run) for path in subcortex]
        numbers = _stacked([carry_labels(dlabel, run), *voxels], indices)
        sizes = parcel_sizes(numbers, len(self.parcels))
        sizes[: len(own_sizes)] = own_sizes
        return Placement(numbers, sizes)

    def on_hemispheres(self, space: str | None) -> list[Placement]:
        """The atlas on the left and right vertices of an fsaverage mesh. Each side's file counts from 1."""
        left, right = map(_annotation, self._images(space))
        sides = left, np.where(right > 0, right + len(self.parcels) // 2, right)
        return [Placement(numbers, parcel_sizes(numbers, len(self.parcels))) for numbers in sides]

    def find_columns(self, header: Sequence[str], label: str) -> list[int] | None:
        """Where each parcel is in the `header` of a series of atlas `label`, or None if they cannot be identified."""
        key = (label, *header)
        if key not in self._columns:
            found = [self._columns_of(part, header, label) for part in self.parts]
            self._columns[key] = [column for own in found for column in own or ()] if all(found) else None
        return self._columns[key]

    def _columns_of(self, part: Parcels, header: Sequence[str], label: str) -> list[int] | None:
        columns = _named_columns(header, part.names)
        if columns or (self.table and part is self.parts[0]):
            return columns
        return published.find_columns(self.store, PARCELLATIONS[part.label], part, header, label)

    def _images(self, space: str | None, *, fine: bool = False) -> list[Path]:
        atlases = [PARCELLATIONS[name] for name in self.built_in]
        files = ([one.fine] if fine and one.fine else one.images[_source_space(space)] for one in atlases)
        return [*filter(None, [self.image]), *(self.store.fetch(file) for own in files for file in own)]

    def _own_parcels(self, table: Path) -> Parcels:
        """Checked against the user's image. A volume supplies the centres that the table lacks."""
        parcels = read_labels(table, self.cortex)
        if self.image is None:
            return parcels
        if self.is_dlabel:
            dlabel = open_cifti(self.image)
            self._check_values(carry_labels(dlabel, dlabel), parcels)
            return parcels
        volume = read_volume(self.image)
        self._check_values(volume.values, parcels)
        centres = centroids(Volume(_number(volume.values, parcels.indices), volume.affine), len(parcels))
        if parcels.centroids or centres is None:
            return parcels
        return replace(parcels, centroids=tuple(map(tuple, centres.round(1).tolist())))

    def _check_values(self, values: NDArray[Any], parcels: Parcels) -> None:
        present = np.unique(np.nan_to_num(values))
        if not np.allclose(present, present.round(), atol=0.01, rtol=0):
            raise DataError(f"{self.image} holds fractions. An atlas needs one whole number for each parcel.")
        if 0 in parcels.indices:
            raise DataError(f"{self.table} gives a parcel the index 0, which is background. Use the image's values.")
        if np.isin(parcels.indices, present.round()).mean() < 0.5:  # a few may have been lost to resampling
            raise DataError(f"Most indices of {self.table} do not occur in {self.image}. Give the image's own table.")


@lru_cache(maxsize=4)
def _on_grid(
    sources: tuple[Path, ...],
    indices: tuple[tuple[int, ...], ...],
    shape: tuple[int, ...],
    affine: tuple[float, ...],
    transforms: tuple[Path, ...],
    versions: tuple[int, ...],
) -> Placement:
    """Cached, since most runs of a study share a grid; `versions` renews the entry when a file changes."""
    volumes, to_mm = list(map(read_volume, sources)), np.reshape(affine, (4, 4))
    # Infant templates lie within the adult's field of view, so this also spans the atlas once it is warped.
    before, after = np.max([padding_to_span(volume, shape, to_mm) for volume in volumes], axis=0)
    if np.prod(before + shape + after, dtype=float) > MAX_VOXELS:
        raise DataError(
            f"The run's voxels are too small, or too far from those of {sources[0]}, for the two to be in one space. "
            "Check the run's affine and its units."
        )
    padded = resample_each(volumes, tuple(before + shape + after), to_mm @ from_matvec(np.eye(3), -before), transforms)
    numbers = _stacked(padded, indices)
    return Placement(
        numbers[tuple(map(slice, before, before + shape, strict=True))], parcel_sizes(numbers, sum(map(len, indices)))
    )


@lru_cache(maxsize=4)
def _dlabel(path: Path, indices: tuple[int, ...], version: int) -> tuple[Cifti, NDArray[np.intp]]:
    """Its header and its parcels' sizes. Cached as `_on_grid` is."""
    dlabel = open_cifti(path)
    return dlabel, parcel_sizes(_number(carry_labels(dlabel, dlabel), indices), len(indices))


@lru_cache(maxsize=4)
def _annotation(path: Path) -> Numbers:
    """Cached, since it takes as long as a short run does. The store has just checked the file."""
    return read_annot(path)[0].clip(0).astype(np.int16)


def _source_space(space: str | None) -> str:
    """The space whose image serves data in `space`."""
    return FSL if space == INFANT else space or ""


def _stacked(images: Sequence[NDArray[Any]], indices: Sequence[Sequence[int]]) -> Numbers:
    """Parcel numbers from each part's values. The subcortex wins an overlap: its parcels are the smaller."""
    numbers, start = np.zeros(images[0].shape, np.int16), 0
    for values, own in zip(images, indices, strict=True):
        part = _number(values, own)
        numbers[part > 0] = part[part > 0] + start
        start += len(own)
    return numbers


def _named_columns(header: Sequence[str], names: Sequence[str]) -> list[int] | None:
    if _numbered_otherwise(header, names) or published.is_finer_schaefer(header, names):
        return None
    for spell in (str, str.casefold):
        where = {spell(name): column for column, name in enumerate(header)}
        columns = [where.get(spell(name), -1) for name in names]
        if -1 not in columns and len(set(columns)) == len(columns):
            return columns
    return None


def _numbered_otherwise(header: Sequence[str], names: Sequence[str]) -> bool:
    """Whether the parcels are named only by number, and the header shows that it may count them in another way.

    Bare numbers say nothing of the atlas, so none may be left over. Names such as ROI_1 may be a selection,
    but not from columns that start at ROI_0.
    """
    own, found = ([_NUMBERED.fullmatch(name.casefold()) for name in listed] for listed in (names, header))
    stems = {match and match[1] for match in own}
    numbers = {int(match[2]) for match in own if match}
    extra = {int(match[2]) for match in found if match and {match[1]} == stems} - numbers
    return bool(extra) if stems == {""} else 0 in extra


def _number(values: NDArray[Any], indices: Sequence[int]) -> Numbers:
    order = np.argsort(indices)
    known, whole = np.asarray(indices)[order], np.rint(values)
    nearest = np.searchsorted(known, whole).clip(max=len(known) - 1)
    return np.where(known[nearest] == whole, order[nearest] + 1, 0).astype(np.int16)
