"""The published files that the default atlas is made of, each pinned by its checksum."""

from dataclasses import dataclass

_CBIG = (
    "https://raw.githubusercontent.com/ThomasYeoLab/Standalone_CBIG_fMRI_Preproc2016/"
    "b8248679dd7f7560b97119b6261c3461ff0d7c2d/stable_projects/brain_parcellation/Schaefer2018_LocalGlobal/Parcellations"
)
_TEMPLATEFLOW = "https://templateflow.s3.amazonaws.com"
_SEVENTEEN = "Schaefer2018_400Parcels_17Networks_order"
_SEVEN = "Schaefer2018_400Parcels_7Networks_order"


@dataclass(frozen=True)
class Download:
    """`name` is the file's path in an atlas folder, and `source` the address of the folder that it comes from."""

    name: str
    source: str
    checksum: str
    algorithm: str = "sha256"

    @property
    def url(self) -> str:
        return f"{self.source}/{self.name.rpartition('/')[2]}"


NAMES = Download(
    f"{_SEVENTEEN}.txt", f"{_CBIG}/MNI/freeview_lut", "53982b50021d4966aa612da0fe31b585cbf54d2cd53d42b68c3e4237c1fe4765"
)
NAMES_SEVEN = Download(
    f"{_SEVEN}.txt", f"{_CBIG}/MNI/freeview_lut", "f62cdc9de9696e11bda9fe1cd51fc013b1da27ba180d2dcead8f3fd94bf3cbc1"
)
FSL_1MM = Download(
    f"{_SEVENTEEN}_FSLMNI152_1mm.nii.gz",
    f"{_CBIG}/MNI",
    "99fd6f176737a1032a33a737af1c0af62f72d611201c45aceebdabe0bb0bf98b",
)
FSL_2MM = Download(
    f"{_SEVENTEEN}_FSLMNI152_2mm.nii.gz",
    f"{_CBIG}/MNI",
    "b275e31a5052434a2202f5ef0d6fd2e3cfa539453ae3af3975bf9bbeef58fd4c",
)
FSL_2MM_SEVEN = Download(
    f"{_SEVEN}_FSLMNI152_2mm.nii.gz", f"{_CBIG}/MNI", "359da271b5d569ae76112693ef4f303cb744c5e060306ca45eca40bddacc85ac"
)
MNI_2009C = Download(
    "tpl-MNI152NLin2009cAsym_res-02_atlas-Schaefer2018_desc-400Parcels17Networks_dseg.nii.gz",
    f"{_TEMPLATEFLOW}/tpl-MNI152NLin2009cAsym",
    "3ee61016960fde4b1296fd6632da338d80561ff3610796189a568bb2c79e6948",
)
FSLR = Download(
    f"{_SEVENTEEN}.dlabel.nii",
    f"{_CBIG}/HCP/fslr32k/cifti",
    "0a5c9eb5e408f1570eae3a846c9e5bb664378b0fa5b96b889b8200d15497f78c",
)
_ANNOT_CHECKSUMS = {
    ("fsaverage", "lh"): "4121084967a6fb51bafe4ee1dd0e79aabfad90b20424866a6b46069efc1f2d51",
    ("fsaverage", "rh"): "515c9de716435fcedf7062c8116fb4e039e74b21a37191fa715d6c7712b62dad",
    ("fsaverage6", "lh"): "6ec21de7f30dfbb7485043c400b5c1c90cae72716919319f3e4eed5e20717418",
    ("fsaverage6", "rh"): "bbe88dfd431a4737662daae5c1df7a44444da9800a94b15854242ebb76e49610",
    ("fsaverage5", "lh"): "d3802ca644558a15bf516fcb4cb1b0137ecabaa0b02a6d109706ead3a78242d0",
    ("fsaverage5", "rh"): "d3f478247140acbc996ceb70cc0861daf7997b23a5234fb78cca5262b24a4741",
}
ANNOTS = {
    (space, side): Download(f"{space}/{side}.{_SEVENTEEN}.annot", f"{_CBIG}/FreeSurfer5.3/{space}/label", checksum)
    for (space, side), checksum in _ANNOT_CHECKSUMS.items()
}
ATLAS_FILES = (NAMES, NAMES_SEVEN, FSL_1MM, FSL_2MM, FSL_2MM_SEVEN, MNI_2009C, FSLR, *ANNOTS.values())

# TemplateFlow publishes only MD5 for these.
_WARP_CHECKSUMS = {
    "1": "c27d35dff75d59d605c8d786c985594e",
    "2": "81fabdc70c200bf099893bd1377ef0f7",
    "3": "c8f5b79b95f9aa65add5524e88601cc6",
    "4": "1e4b927115a76b031c46e6180fc76a30",
    "5": "25bfd0837a88db267762974c0a530535",
    "6": "7ed4732832ed6dd45dd2259d8b4454e7",
    "7": "a1244c38b7b4825abefc5834d0398b08",
    "8": "50d11fdac22c6589af8a7f61e4b3e41a",
    "9": "3184d91f8b3a386ca3ec913c365651d8",
    "10": "df6d40e5bbdca85f083866ad26507796",
    "11": "ff8435f06c0a44be88e050492b90ffea",
}
COHORT_WARPS = {
    cohort: Download(
        f"tpl-MNIInfant/cohort-{cohort}/tpl-MNIInfant_cohort-{cohort}_from-MNI152NLin6Asym_mode-image_xfm.h5",
        f"{_TEMPLATEFLOW}/tpl-MNIInfant/cohort-{cohort}",
        checksum,
        "md5",
    )
    for cohort, checksum in _WARP_CHECKSUMS.items()
}
