"""The built-in atlases, a row each: their files in every space, and how to cite them. Nothing here reads a file."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from .files import PUBLISHED, Download

FSL, MNI_2009C, INFANT, FSLR = "MNI152NLin6Asym", "MNI152NLin2009cAsym", "MNIInfant", "fsLR"
MESHES = ("fsaverage", "fsaverage6", "fsaverage5")
DEFAULT = "Schaefer400"
FOUR_S_SUBCORTEX = 56  # the parcels that each of XCP-D's 4S atlases adds to Schaefer's
_FOUR_S = r"4S\d+Parcels"
REFERENCES = {
    "Glasser et al., 2016": "Glasser MF, et al. A multi-modal parcellation of human cerebral cortex. "
    "Nature 2016;536:171-178.",
    "Gordon et al., 2016": "Gordon EM, et al. Generation and evaluation of a cortical area parcellation from "
    "resting-state correlations. Cerebral Cortex 2016;26:288-303.",
    "Myers et al., 2024": "Myers MJ, Labonte AK, et al. Functional parcellation of the neonatal cortical surface. "
    "Cerebral Cortex 2024. doi:10.1093/cercor/bhae047.",
    "Schaefer et al., 2018": "Schaefer A, et al. Local-global parcellation of the human cerebral cortex from "
    "intrinsic functional connectivity MRI. Cerebral Cortex 2018;28:3095-3114.",
    "Tian et al., 2020": "Tian Y, Margulies DS, Breakspear M, Zalesky A. Topographic organization of the human "
    "subcortex unveiled with functional connectivity gradients. Nature Neuroscience 2020. "
    "doi:10.1038/s41593-020-00711-6.",
    "Tu et al., 2024": "Tu JC, et al. Early life neuroimaging: the generalizability of cortical area parcellations "
    "across development. bioRxiv 2024. doi:10.1101/2024.09.09.612056.",
}
# XCP-D's atlases, whose series can be read though their images are not built in.
_OTHERS = {
    _FOUR_S: "4S atlas of XCP-D, which adds subcortex and cerebellum to Schaefer's (Schaefer et al., 2018)",
    "Gordon": "Gordon atlas (Gordon et al., 2016)",
    "Glasser": "Glasser atlas (Glasser et al., 2016)",
    "Tian": "Melbourne subcortex atlas (Tian et al., 2020)",
}


@dataclass(frozen=True)
class Parcellation:
    """One published atlas, of the cortex or of the subcortex.

    Attributes
    ----------
    family : str
        Which of the readers in `published` knows the layout of its `tables`.
    title : str
        What a methods paragraph calls it, with a citation from `REFERENCES`.
    images : mapping
        By space: one label image or, for a mesh, the left and the right. MNI152NLin6Asym's is warped to MNIInfant.
    fine : Download, optional
        The 1 mm image in MNI152NLin6Asym, if `images` has a coarser one.
    """

    family: str
    title: str
    license: str
    count: int
    tables: tuple[Download, ...]
    images: Mapping[str, tuple[Download, ...]]
    fine: Download | None = None

    @property
    def files(self) -> list[Download]:
        images = (file for files in self.images.values() for file in files)
        return list(dict.fromkeys([*self.tables, *images, *filter(None, [self.fine])]))


def _files(*names: str) -> tuple[Download, ...]:
    return tuple(PUBLISHED[name] for name in names)


def _schaefer(count: int) -> Parcellation:
    own, seven = (f"Schaefer2018_{count}Parcels_{networks}Networks_order" for networks in (17, 7))
    return Parcellation(
        "Schaefer",
        "Schaefer atlas (Schaefer et al., 2018)",
        "MIT",
        count,
        _files(f"{own}.txt", f"{seven}.txt", f"{seven}_FSLMNI152_2mm.nii.gz"),
        {
            FSLR: _files(f"{own}.dlabel.nii"),
            FSL: _files(f"{own}_FSLMNI152_2mm.nii.gz"),
            MNI_2009C: _files(f"tpl-{MNI_2009C}_res-02_atlas-Schaefer2018_desc-{count}Parcels17Networks_dseg.nii.gz"),
            **{mesh: _files(f"{mesh}/lh.{own}.annot", f"{mesh}/rh.{own}.annot") for mesh in MESHES},
        },
        PUBLISHED[f"{own}_FSLMNI152_1mm.nii.gz"],
    )


def _tian(scale: int) -> Parcellation:
    stem = f"tian/Tian_Subcortex_S{scale}_3T"
    volume = _files(f"{stem}_1mm.nii.gz")  # a CIFTI file's voxels are in MNI152NLin6Asym too
    return Parcellation(
        "Tian",
        f"Melbourne subcortex atlas at scale {'I' * scale} (Tian et al., 2020)",
        "Melbourne Subcortex Atlas License",
        16 * scale,
        _files(f"{stem}_label.txt"),
        {FSLR: volume, FSL: volume, MNI_2009C: _files(f"{stem}_2009cAsym.nii.gz")},
    )


CORTEX = {
    **{f"Schaefer{count}": _schaefer(count) for count in (100, 200, 300, 400)},
    "MyersLabonte": Parcellation(
        "MyersLabonte",
        "Myers-Labonte neonatal atlas (Myers et al., 2024)",
        "MIT",
        283,
        _files(
            *(
                f"myers-labonte/{name}"
                for name in ("parcel_assignments.txt", "network_info.csv", "parcel_centroids.csv")
            )
        ),
        {FSLR: _files("myers-labonte/elabe_n131_parcels_height0.5.dlabel.nii")},
    ),
    "Tu326": Parcellation(
        "Tu",
        "Tu atlas of two-year-olds (Tu et al., 2024)",
        "MIT",
        326,
        _files("tu/IM_Tu326_12Networks.mat"),
        {
            FSLR: _files(
                "tu/eLABE_Y2_N92_healthyterm_avg_corrofcorr_allgrad_LR_smooth2.55_wateredge_avg_global_"
                "edgethresh_0.65_heightperc_0.9_minsize_15_relabelled.dlabel.nii"
            )
        },
    ),
}
SUBCORTEX = {"Tian16": _tian(1), "Tian32": _tian(2)}
PARCELLATIONS = CORTEX | SUBCORTEX


def split_label(label: str) -> tuple[str, str]:
    """The cortex and the subcortex in a label such as Schaefer400Tian16. The second may be empty."""
    subcortex = next((name for name in SUBCORTEX if label.endswith(name) and label != name), "")
    return label.removesuffix(subcortex), subcortex


def four_s(labels: Iterable[str]) -> str | None:
    """The first of `labels` that is one of XCP-D's 4S atlases."""
    return next((label for label in labels if re.fullmatch(_FOUR_S, label)), None)


def pooling_routes(labels: Iterable[str]) -> str:
    """For messages: how XCP-D's series and other data come by one subcortex. `labels` may name the 4S atlas in use."""
    label = four_s(labels) or "4S456Parcels"
    return (
        "To pool XCP-D's series with other data and keep the subcortex, either run on the fMRIPrep or NiBabies folder "
        f"that XCP-D read, with --subcortex; or give XCP-D's folder --atlas {label}, and the other data --atlas "
        f"tpl-fsLR_atlas-{label}_den-91k_dseg.dlabel.nii (from XCP-D's AtlasPack) --atlas-labels "
        f"XCPD_DIR/atlases/atlas-{label}/atlas-{label}_dseg.tsv."
    )


def title_of(label: str) -> str:
    """What follows "the" where a methods paragraph names the atlas, with a citation for each part that has one."""
    known = {name: one.title for name, one in PARCELLATIONS.items()} | _OTHERS
    titles = (
        next((title for pattern, title in known.items() if re.fullmatch(pattern, part)), f"{part} atlas")
        for part in filter(None, split_label(label))
    )
    return " and the ".join(titles)
