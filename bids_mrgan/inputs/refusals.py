"""Saying truly why a folder has nothing to process, and what to do about it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..atlas.atlas import Atlas
from ..atlas.catalog import PARCELLATIONS, four_s, pooling_routes
from ..errors import AppError, InvalidDatasetError, NoMatchError
from .listing import functional_files
from .names import IMPORT_THEM, TABLES, BidsFile
from .selection import RunFilter
from .spaces import BEST_FIRST, AtlasFit, in_template, kind_of

_LOOKED_FOR = (
    "Looked in sub-*/[ses-*/]func/ for *_space-*_desc-preproc_bold.nii.gz, *_bold.dtseries.nii, *_bold.func.gii "
    "and *_atlas-*_timeseries.tsv."
)
_RESAMPLE = "Run fMRIPrep or NiBabies again with --output-spaces MNI152NLin6Asym or --cifti-output"


def nothing_found(root: Path, selection: RunFilter, listed: Sequence[BidsFile]) -> AppError:
    """The error for a selection that holds no run in any space."""
    if any(map(kind_of, listed)):
        present = "; ".join(_labels(key, [file for file in listed if kind_of(file)]) for key in ("ses", "task"))
        return NoMatchError(f"No run in {root} has {selection.describe()}. Change the filters; present are {present}.")
    own = [file for file in listed if file.path.parent.name == "func"]
    if selection.subjects and not own and any(map(kind_of, functional_files(root))):
        return NoMatchError(f"{scope(root, selection)} has no functional run. Choose another --participant-label.")
    cause = _cause(own or functional_files(root))
    return InvalidDatasetError(
        f"{scope(root, selection)} has no preprocessed run. {cause} {_LOOKED_FOR}{_nearby(root)}"
    )


def scope(root: Path, selection: RunFilter) -> str:
    """The dataset, or the part of it that was asked for."""
    return f"{root} (sub-{', sub-'.join(selection.subjects)})" if selection.subjects else str(root)


def unknown_subjects(root: Path, labels: Sequence[str]) -> NoMatchError:
    """The error for --participant-label values that have no folder."""
    present = sorted(folder.name for folder in root.glob("sub-*/"))
    return NoMatchError(
        f"{root} has no {', '.join(f'sub-{label}' for label in labels)}. Check --participant-label against its "
        f"{len(present)} subjects: {', '.join(present[:5])}{', ...' if len(present) > 5 else ''}."
    )


def no_fit(where: object, found: Sequence[BidsFile], fit: AtlasFit, selection: RunFilter) -> AppError:
    """The error for runs that are there, but not in a space that the atlas and --space allow."""
    spaces = ", ".join(sorted({_describe(file) for file in found}))
    if not any(map(selection.allows_space, found)):
        return NoMatchError(f"{where} is not in space {selection.space}, only in: {spaces}. Change --space.")
    if any(map(fit.is_misplaced, found)):
        remedy = (
            "XCP-D before 0.12 laid its atlases on every MNIInfant cohort by one affine, so these are not the right "
            "parcels. Run XCP-D 0.12 or later, or run it on CIFTI, or give NiBabies' own output"
        )
    elif not fit.atlas.table or (fit.atlas.subcortex and any(map(_without_subcortex(fit).accepts, found))):
        own = ", ".join(filter(fit.atlas.exists_in, BEST_FIRST))
        remedy = f"The atlas {' with '.join(fit.atlas.built_in)} exists in {own} (fsLR as den-91k CIFTI). "
        if others := _atlases_for(found, fit):
            remedy += f"These exist in the data's space: {', '.join(others)}. Choose from those"
        else:
            remedy += _RESAMPLE
        if not others and any(map(in_template, found)):
            remedy += ", or give an atlas in the data's own space with --atlas, --atlas-labels and --space"
    elif fit.atlas.image:
        own = "CIFTI" if fit.atlas.is_dlabel else f"volumes in {fit.space or 'one template'}"
        remedy = f"The atlas {fit.atlas.image.name} is for {own}. Give one in the data's space"
    else:
        remedy = "With images, --atlas-labels needs --atlas, the label image"
        remedy += f". {pooling_routes([fit.atlas.cortex]).removesuffix('.')}" if four_s([fit.atlas.cortex]) else ""
    return InvalidDatasetError(f"{where} has data only in: {spaces}. {remedy}.")


def _without_subcortex(fit: AtlasFit) -> AtlasFit:
    return replace(fit, atlas=replace(fit.atlas, subcortex=""))


def _atlases_for(found: Sequence[BidsFile], fit: AtlasFit) -> list[str]:
    """The built-in atlases that some of the files could take."""
    return [name for name in PARCELLATIONS if any(map(AtlasFit(Atlas(fit.atlas.store, name)).accepts, found))]


def no_bold(confounds: BidsFile) -> str:
    """Why a run that is only a confounds table cannot be used."""
    return f"{confounds.path} has no preprocessed BOLD beside it. Copy the rest of the run, or preprocess it again."


def _cause(files: Sequence[BidsFile]) -> str:
    names = [file.path.name for file in files]
    if any("_bold_space-" in name or name.endswith("_bold_confounds.tsv") for name in names):
        return "Its names are those of fMRIPrep 1.1.8 or older. Run a later fMRIPrep."
    if any("_desc-confounds_" in name for name in names):
        return (
            "It has confounds but no BOLD in a template, as --level minimal or resampling leaves it. "
            f"{_RESAMPLE}, at --level full."
        )
    if any("_desc-denoised_" in name for name in names):
        return "It is XCP-D output without parcel series. Run XCP-D with --atlases 4S456Parcels, or give its input."
    if any(file.ending.startswith("bold.nii") and "desc" not in file.entities for file in files):
        return "It is a raw BIDS dataset, and preprocessed derivatives are needed. Run fMRIPrep or NiBabies first."
    return f"Give the folder of preprocessed derivatives that fMRIPrep, NiBabies or XCP-D wrote. {IMPORT_THEM}"


def _nearby(root: Path) -> str:
    folders = (folder for pattern in ("*/", "derivatives/*/", "derivatives/*/*/") for folder in root.glob(pattern))
    likely = sorted(str(f) for f in folders if not f.name.startswith("sub-") and any(map(kind_of, functional_files(f))))
    return f" This looks like the right folder: {' or '.join(likely)}" if likely else ""


def _describe(file: BidsFile) -> str:
    if kind_of(file) in TABLES:
        return f"series of atlas {file.atlas}" + (f" from {file.space}" if file.space else "")
    details = [f"{key}-{label}" for key, label in (("cohort", file.cohort), ("den", file.entities.get("den"))) if label]
    return "_".join([file.space or "native space", *details])


def _labels(key: str, files: Sequence[BidsFile]) -> str:
    labels = sorted({file.entities[key] for file in files if key in file.entities})
    return f"{key} = {', '.join(labels[:12]) or 'none'}"
