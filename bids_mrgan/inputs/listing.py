"""What a dataset holds: who made it, the files that could matter, and which of them belong with each run."""

import re
import warnings
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from bids.layout import BIDSLayout, BIDSLayoutIndexer

from ..atlas.catalog import FSL, INFANT
from ..errors import InvalidDatasetError
from ..files.reading import read_json, reading
from .names import BidsFile, Kind, Run, without

_FUNCTIONAL = r"_(bold|timeseries|regressors|outliers|motion|design|mask|preproc|desc-imported_relmat)\."
_ANATOMICAL = r"(MNIInfant|from-MNI152NLin6Asym).*_xfm\.h5"
IMPORTER = "mrgan import"
_PIPELINES = {"fmriprep": "fMRIPrep", "nibabies": "NiBabies", "xcp": "XCP-D"}
_INFANT = re.compile("nibabies|infant|dhcp|neonat", re.IGNORECASE)  # as in MNIInfant, UNCInfant and dhcpAsym


@dataclass(frozen=True)
class Description:
    """The `programs` of a dataset's GeneratedBy, each a name and a version, from the last that ran to the first."""

    programs: tuple[tuple[str, str], ...]

    @classmethod
    def read(cls, root: Path) -> Description:
        path = root / "dataset_description.json"
        description = read_json(path) if path.exists() else {}
        try:
            entries = description.get("GeneratedBy") or [description.get("PipelineDescription", {})]
            return cls(tuple((str(entry.get("Name", "")).lower(), str(entry.get("Version", ""))) for entry in entries))
        except (AttributeError, TypeError) as error:
            raise InvalidDatasetError(f"In {path}, GeneratedBy must be a list of objects, each with a Name.") from error

    def pipeline(self, files: Sequence[BidsFile]) -> str:
        """fMRIPrep, NiBabies, XCP-D or unknown: whichever wrote `files`."""
        unnamed = "NiBabies" if any(file.space == INFANT for file in files) else "unknown"
        return next((name for key, name in _PIPELINES.items() if key in self.programs[0][0]), unnamed)

    def is_infant(self, files: Sequence[BidsFile]) -> bool:
        """Whether a pipeline for infants had a part in the dataset, or any of `files` is in an infant template."""
        return any(map(_INFANT.search, {name for name, _ in self.programs} | {file.space or "" for file in files}))

    @property
    def is_imported(self) -> bool:
        return self.programs[0][0] == IMPORTER

    @property
    def has_old_xcpd(self) -> bool:
        """Whether XCP-D before 0.12 ran, which laid its atlases on every MNIInfant cohort by one affine."""
        versions = (re.match(r"v?(\d+)\.(\d+)", version) for name, version in self.programs if "xcp" in name)
        return any(match and (int(match[1]), int(match[2])) < (0, 12) for match in versions)


def list_files(root: Path, subjects: Sequence[str] = ()) -> list[BidsFile]:
    """Runs with their tables, masks and transforms, and the sidecars that they may inherit.

    Only the folders of `subjects` are opened, or all if none is given.
    """
    labels = "|".join(map(re.escape, subjects)) or "[^/.]+"
    sidecar = r"([^/.]*_)?(bold|timeseries)\.json"
    folders = rf"func(/sub-[^/]*{_FUNCTIONAL}[^/]*)?|anat(/sub-[^/]*{_ANATOMICAL})?"
    wanted = rf"{sidecar}|sub-({labels})(/ses-[^/.]+)?(/({sidecar}|{folders}))?"
    indexer = BIDSLayoutIndexer(validate=False, index_metadata=False, ignore=[re.compile(rf"^/(?!({wanted})$)")])
    with reading(root), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # Entities are parsed from the names afterwards: pybids drops `cohort` and `hash`, and respells `run-01`.
        layout = BIDSLayout(root, validate=False, config=[{"name": "files", "entities": []}], indexer=indexer)
        return [BidsFile(Path(name)) for name in sorted(layout.get(return_type="filename"))]


def functional_files(root: Path, pattern: str = "sub-*") -> list[BidsFile]:
    """A quick look at names across all subjects, with no index."""
    return [BidsFile(path) for folder in ("func", "ses-*/func") for path in root.glob(f"sub-*/{folder}/{pattern}")]


class Companions:
    """The listed files, by folder and ending."""

    def __init__(self, files: Iterable[BidsFile]) -> None:
        self._files: dict[tuple[Path, str], list[BidsFile]] = defaultdict(list)
        for file in files:
            self._files[file.path.parent, file.ending].append(file)

    def pair(self, file: BidsFile, kind: Kind, *, is_warped: bool = False) -> Run:
        """The run in `file`, with its sidecars, tables, mask and transforms."""
        run = Run(file.run, kind, (file.path,), file.space, file.cohort, file.atlas or "", self._sidecars(file, kind))
        if kind == "matrix":
            return replace(run, sidecars=(file.path.with_suffix(".json"),))
        if kind == "series":
            return self._with_xcpd_tables(run, file)
        run = self._with_confounds(run, file)
        if kind == "gifti":
            return self._with_hemispheres(run, file)
        if kind == "volume":
            transforms = self._transforms(file) if is_warped else ()
            return replace(run, mask=self._mask(file), is_warped=is_warped, transforms=transforms)
        return run

    def _in(self, folder: Path, *endings: str) -> list[BidsFile]:
        return [file for ending in endings for file in self._files.get((folder, ending), ())]

    def _sidecars(self, file: BidsFile, kind: Kind) -> tuple[Path, ...]:
        """By the inheritance principle. A series also takes its timing from the image that it was made from."""
        own = file.entities.items()
        folders = list(reversed(file.path.parents[:4]))
        found = [s for folder in folders for s in _by_detail(self._in(folder, "bold.json"))]
        if kind != "series":
            return tuple(s.path for s in found if s.entities.items() <= own)
        images = [s for s in found if without(s.entities, "desc", "den", "res").items() <= own]
        found = [s for folder in folders for s in _by_detail(self._in(folder, "timeseries.json"))]
        return (
            *(s.path for s in images if s.entities.get("desc") in (None, "denoised", "preproc")),
            *(s.path for s in found if s.entities.items() <= own),
        )

    def _tables(self, file: BidsFile, *endings: str, desc: str | None = None) -> list[BidsFile]:
        tables = [t for t in self._in(file.path.parent, *endings) if desc in (None, t.entities.get("desc"))]
        # Combined echoes and CIFTI lack entities that their tables keep.
        loosely = without(file.run_entities, "part", "echo")
        return [t for t in tables if t.run_entities == file.run_entities] or [
            t for t in tables if without(t.run_entities, "part", "echo") == loosely
        ]

    def _with_xcpd_tables(self, run: Run, file: BidsFile) -> Run:
        outliers, sidecar, motion, design = (
            self._xcpd_tables(file, ending) for ending in ("outliers.tsv", "outliers.json", "motion.tsv", "design.tsv")
        )
        if len(outliers) > 1:
            return replace(run, problem=_ambiguous(file, outliers))
        censored = replace(run, outliers=_single(outliers), outliers_sidecar=_single(sidecar))
        return replace(censored, motion=_single(motion), design=_single(design))

    def _xcpd_tables(self, file: BidsFile, ending: str) -> list[BidsFile]:
        """The tables of the series' own version or, failing those, the ones that all its versions share."""
        shared = self._in(file.path.parent, ending)
        shared = [
            t for t in shared if t.acquisition == file.acquisition and t.run_entities.items() <= file.entities.items()
        ]
        tables = self._tables(file, ending) or shared
        return [table for table in tables if table.version == file.version] or tables

    def _with_confounds(self, run: Run, file: BidsFile) -> Run:
        tables = self._tables(file, "timeseries.tsv", "regressors.tsv", desc="confounds")
        if len(tables) > 1:
            return replace(run, problem=_ambiguous(file, tables))
        sidecars = self._tables(file, "timeseries.json", "regressors.json", desc="confounds")
        return replace(run, confounds=_single(tables), confounds_sidecar=_single(sidecars))

    def _with_hemispheres(self, run: Run, file: BidsFile) -> Run:
        others = self._in(file.path.parent, file.ending)
        sides = {
            o.entities.get("hemi"): o.path
            for o in others
            if without(o.entities, "hemi") == without(file.entities, "hemi")
        }
        if not {"L", "R"} <= sides.keys():
            return replace(run, problem=f"{file.path} lacks its other hemisphere. Add it, or choose another --space.")
        return replace(run, data=(sides["L"], sides["R"]))

    def _mask(self, file: BidsFile) -> Path | None:
        """The brain mask in the run's space: on its own grid if there is one, or else on another."""
        masks = self._tables(file, "mask.nii.gz", "mask.nii", desc="brain")
        masks = sorted(masks, key=lambda mask: mask.entities.get("res") != file.entities.get("res"))
        return next((mask.path for mask in masks if mask.full_space == file.full_space), None)

    def _transforms(self, file: BidsFile) -> tuple[Path, ...]:
        """The subject's own route from infant template to anatomy to adult template, if both legs are there."""
        folder = next(
            (parent / "anat" for parent in file.path.parents[1:3] if self._in(parent / "anat", "xfm.h5")), None
        )
        found = self._in(folder, "xfm.h5") if folder else []
        for infant in (leg for leg in found if leg.entities.get("to") == file.full_space):
            partner = infant.entities | {"from": FSL, "to": infant.entities.get("from")}
            for adult in (leg for leg in found if leg.entities == partner):
                return infant.path, adult.path
        return ()


def _ambiguous(file: BidsFile, tables: Sequence[BidsFile]) -> str:
    return f"{file.path} could belong with {' and '.join(table.path.name for table in tables)}. Leave only its own."


def _by_detail(files: Sequence[BidsFile]) -> list[BidsFile]:
    return sorted(files, key=lambda file: len(file.entities))


def _single(files: Sequence[BidsFile]) -> Path | None:
    return files[0].path if len(files) == 1 else None
