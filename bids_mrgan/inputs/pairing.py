"""Finding, by their entities, the files that belong with a run."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from ..atlas.atlas import FSL
from .names import BidsFile, without
from .run import Kind, Run


class Companions:
    """The listed files, by folder and ending."""

    def __init__(self, files: Iterable[BidsFile]) -> None:
        self._files: dict[tuple[Path, str], list[BidsFile]] = defaultdict(list)
        for file in files:
            self._files[file.path.parent, file.ending].append(file)

    def pair(self, file: BidsFile, kind: Kind, *, is_warped: bool = False) -> Run:
        run = Run(file.run, kind, (file.path,), file.space, file.cohort, file.atlas or "", self._sidecars(file, kind))
        if kind == "series":
            outliers, motion = (_single(self._tables(file, ending)) for ending in ("outliers.tsv", "motion.tsv"))
            return replace(run, outliers=outliers, motion=motion)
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
        loosely = without(file.acquisition, "part", "echo")
        return [t for t in tables if t.acquisition == file.acquisition] or [
            t for t in tables if without(t.acquisition, "part", "echo") == loosely
        ]

    def _with_confounds(self, run: Run, file: BidsFile) -> Run:
        tables = self._tables(file, "timeseries.tsv", "regressors.tsv", desc="confounds")
        if len(tables) > 1:
            names = " and ".join(table.path.name for table in tables)
            return replace(run, problem=f"{file.path} could belong with {names}. Leave only its own confounds table.")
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
        masks = self._tables(file, "mask.nii.gz", "mask.nii", desc="brain")
        grid = (file.full_space, file.entities.get("res"))
        return next((mask.path for mask in masks if (mask.full_space, mask.entities.get("res")) == grid), None)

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


def _by_detail(files: Sequence[BidsFile]) -> list[BidsFile]:
    return sorted(files, key=lambda file: len(file.entities))


def _single(files: Sequence[BidsFile]) -> Path | None:
    return files[0].path if len(files) == 1 else None
