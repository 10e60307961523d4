"""Signals planted in each built-in atlas, by reading its published files here, come back in order in every space."""

import json
import shutil
from dataclasses import replace
from functools import cache

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from preprocessed import (
    FSL,
    PLAIN,
    func_path,
    paint,
    participant,
    read_tsv,
    series_of,
    signals,
    write_cifti,
    write_gifti,
    write_itk_transform,
    write_json,
    write_table,
    write_volume,
)
from scipy.io import loadmat

from bids_mrgan.atlas import published
from bids_mrgan.atlas.atlas import Atlas
from bids_mrgan.atlas.catalog import CORTEX, REFERENCES, title_of
from bids_mrgan.atlas.parcels import read_labels
from bids_mrgan.atlas.store import AtlasStore
from bids_mrgan.errors import DataError
from bids_mrgan.inputs.discovery import choose_atlas, find_dataset
from bids_mrgan.inputs.images import extract
from bids_mrgan.inputs.selection import RunFilter
from bids_mrgan.inputs.series import read_series

RUN, MNI_2009C = "sub-01_task-rest", "MNI152NLin2009cAsym"
SIZES = {"Schaefer100": 100, "Schaefer200": 200, "Schaefer400": 400, "MyersLabonte": 283, "Tu326": 326}
SIZES |= {"": 0, "Tian16": 16, "Tian32": 32}
Models = nib.cifti2.BrainModelAxis


def schaefer(shared, name, ending, networks=17):
    return shared / "atlas" / f"Schaefer2018_{SIZES[name]}Parcels_{networks}Networks_order{ending}"


@cache
def volume(shared, name, space):
    """On the 2 mm grid of the space."""
    if name.startswith("Tian"):
        ending = "1mm" if space == FSL else "2009cAsym"
        image = nib.load(shared / "atlas" / "tian" / f"Tian_Subcortex_S{SIZES[name] // 16}_3T_{ending}.nii.gz")
        image = image.slicer[::2, ::2, ::2] if space == FSL else image
    else:
        own = next((shared / "atlas").glob("tpl-*")) if space == MNI_2009C else None
        image = nib.load(own or schaefer(shared, name, "_FSLMNI152_2mm.nii.gz"))
    return np.asarray(image.dataobj).astype(int), image.affine


def both_volumes(shared, cortex, subcortex, space):
    """At 4 mm."""
    labels, affine = volume(shared, cortex, space)
    if subcortex:
        deep = volume(shared, subcortex, space)[0]
        labels = np.where(deep, deep + SIZES[cortex], labels)
    return labels[::2, ::2, ::2], affine @ np.diag([2, 2, 2, 1])


@cache
def vertices(shared, name):
    """The labels of the left and right 32k meshes."""
    if name.startswith("Schaefer"):
        values = np.frombuffer(schaefer(shared, name, ".dlabel.nii").read_bytes()[-4 * 64984 :], "<f4")
        return np.split(values.astype(int), 2)
    image = nib.load(next((shared / "atlas" / {"Tu326": "tu"}.get(name, "myers-labonte")).glob("*.dlabel.nii")))
    sides = np.zeros((2, 32492), int)
    for side, (_, columns, models) in zip(sides, image.header.get_axis(1).iter_structures(), strict=True):
        side[models.vertex] = image.get_fdata()[0, columns]
    return sides


@pytest.fixture
def bids(tmp_path):
    write_json(tmp_path / "bids" / "task-rest_bold.json", RepetitionTime=2)
    return tmp_path / "bids"


@pytest.fixture
def store(shared, tmp_path):
    return AtlasStore(shared / "atlas", tmp_path / "templateflow", offline=True)


def only_run(bids, store, *choice):
    dataset = find_dataset(bids, RunFilter(), choose_atlas(bids, store, *choice))
    return dataset.scans[0].runs[0], dataset.atlas


def planted(cortex, subcortex=""):
    return signals(12, SIZES[cortex] + SIZES[subcortex])


def assert_planted(bids, store, cortex, subcortex=""):
    found = extract(*only_run(bids, store, cortex, None, subcortex), min_coverage=0.9)
    np.testing.assert_allclose(found.series, planted(cortex, subcortex) + 100, atol=1e-4)


@pytest.mark.parametrize(
    ("cortex", "subcortex", "space"),
    [
        ("Schaefer100", "", FSL),
        ("Schaefer200", "Tian32", FSL),
        ("Schaefer400", "Tian16", MNI_2009C),
        ("Schaefer400", "Tian32", MNI_2009C),
        ("Schaefer100", "Tian16", "MNIInfant+2"),
    ],
)
def test_volumes(bids, store, shared, cortex, subcortex, space):
    labels, affine = both_volumes(shared, cortex, subcortex, space.replace("MNIInfant+2", FSL))
    if space == "MNIInfant+2":
        warp = f"tpl-MNIInfant/cohort-2/tpl-MNIInfant_cohort-2_from-{FSL}_mode-image_xfm.h5"
        write_itk_transform(store.templateflow / warp, 1.25, (16, -8, 4))
        affine = nib.affines.from_matvec(np.eye(3), (-16, 8, -4)) @ np.diag([0.8, 0.8, 0.8, 1]) @ affine
    image = nib.Nifti1Image(paint(labels, planted(cortex, subcortex)), affine).as_reoriented([[0, -1], [1, 1], [2, 1]])
    write_volume(bids, f"{RUN}_space-{space}", image, image.affine)
    assert_planted(bids, store, cortex, subcortex)


@pytest.mark.parametrize(
    ("cortex", "subcortex"),
    [("Schaefer100", "Tian16"), ("Schaefer200", ""), ("MyersLabonte", "Tian32"), ("Tu326", "")],
)
def test_cifti(bids, store, shared, cortex, subcortex):
    """The right hemisphere comes first, and the voxels are some of the atlas's, on a grid that is flipped."""
    left, right = vertices(shared, cortex)
    deep, affine = volume(shared, subcortex or "Tian16", FSL)
    deep, affine = deep[::-1], affine @ nib.affines.from_matvec(np.diag([-1, 1, 1]), [90, 0, 0])
    inside = (deep > 0) & (np.indices(deep.shape).sum(axis=0) % 3 > 0)
    models = Models.from_mask(right > 0, "CortexRight") + Models.from_mask(left > 0, "CortexLeft")
    models += Models.from_mask(inside, "ThalamusLeft", affine)
    labels = np.concatenate([right[right > 0], left[left > 0], (deep[inside] + SIZES[cortex]) * bool(subcortex)])
    path = func_path(bids, f"{RUN}_space-fsLR_den-91k_bold.dtseries.nii")
    write_cifti(path, paint(labels, planted(cortex, subcortex)), models)
    assert_planted(bids, store, cortex, subcortex)


@pytest.mark.parametrize("cortex", ["Schaefer100", "Schaefer200"])
def test_gifti(bids, store, shared, cortex):
    for hemi, start in (("L", 0), ("R", SIZES[cortex] // 2)):
        name = f"{hemi.lower()}h.{schaefer(shared, cortex, '.annot').name}"
        labels = nib.freesurfer.read_annot(shared / "atlas" / "fsaverage5" / name)[0]
        path = func_path(bids, f"{RUN}_hemi-{hemi}_space-fsaverage5_bold.func.gii")
        write_gifti(path, paint(np.where(labels > 0, labels + start, 0), planted(cortex)))
    assert_planted(bids, store, cortex)


def test_the_infant_atlases_have_their_published_networks(store, shared):
    myers, tu = (Atlas(store, name).parcels for name in ("MyersLabonte", "Tu326"))
    assert myers.names[:2] == ("LH_PosteriorDefaultMode_1", "LH_PosteriorPremotor_2")
    assert [myers.names[i] for i in (117, 146, 280)] == [
        "LH_Other_118",
        "RH_PosteriorDefaultMode_147",
        "RH_Auditory_281",
    ]
    stored = loadmat(shared / "atlas" / "tu" / "IM_Tu326_12Networks.mat", simplify_cells=True)["IM"]
    visual = {int(parcel) for parcel, network in zip(stored["order"], stored["key"][:, 1], strict=True) if network == 2}
    assert {index for index, network in zip(tu.indices, tu.networks, strict=True) if network == "Visual"} == visual
    assert np.median([tu.centroids[index - 1][1] for index in visual]) < -60
    for parcels, left in ((myers, 146), (tu, 168)):
        assert [name[:2] for name in parcels.names] == ["LH"] * left + ["RH"] * (len(parcels) - left)
        assert np.mean((np.array(parcels.centroids)[:, 0] < 0) == (np.array(parcels.indices) <= left)) > 0.98


def test_a_volume_that_is_numbered_otherwise_is_refused(store):
    atlas = CORTEX["Schaefer400"]
    published.check_numbering(store, atlas)
    with pytest.raises(DataError, match="parcel 1 lies where the authors have parcel 61"):
        published.check_numbering(store, replace(atlas, images={**atlas.images, MNI_2009C: atlas.tables[2:]}))


def test_the_command_names_describes_and_cites_the_atlas(bids, shared, tmp_path):
    labels, affine = both_volumes(shared, "Schaefer100", "Tian16", FSL)
    write_volume(bids, f"{RUN}_space-{FSL}", paint(labels, signals(14, 116)), affine)
    out, options = tmp_path / "out", ["--atlas-dir", shared / "atlas", *PLAIN]
    assert participant(bids, out, "--atlas", "schaefer-100", "--subcortex", "tian16", *options) == 0
    table = read_tsv(out, "atlas-Schaefer100Tian16_dseg.tsv")
    assert table.loc[100, ["index", "name", "network"]].tolist() == [101, "HIP-rh", "Subcortex"] and table.x[100] > 20
    sidecar = json.loads(next(out.rglob("*_relmat.json")).read_text())
    assert sidecar["NodeFiles"] == ["bids::atlas-Schaefer100Tian16_dseg.tsv"] and sidecar["ValidDiagonal"] is False
    cited = json.loads((out / "atlas-Schaefer100Tian16_description.json").read_text())["ReferencesAndLinks"]
    assert cited == [REFERENCES["Schaefer et al., 2018"], REFERENCES["Tian et al., 2020"]]
    assert title_of("MineTian32") == "Mine atlas and the Melbourne subcortex atlas at scale II (Tian et al., 2020)"
    # The same cortex as an atlas of the user's.
    image = shutil.copyfile(schaefer(shared, "Schaefer100", "_FSLMNI152_2mm.nii.gz"), tmp_path / "FSLMNI152.nii.gz")
    write_table(tmp_path / "own.tsv", table[["index", "name"]][:100])
    own = ["--atlas", image, "--atlas-labels", tmp_path / "own.tsv", "--subcortex", "Tian16"]
    assert participant(bids, tmp_path / "own", *own, *options) == 0
    np.testing.assert_allclose(series_of(tmp_path / "own"), signals(14, 116) + 100, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "options", "code", "message"),
    [
        (f"space-{FSL}_desc-preproc_bold.nii.gz", ["--atlas", "Tu326"], 16, "Schaefer400, Tian16, Tian32. Choose"),
        ("hemi-L_space-fsaverage5_bold.func.gii", ["--subcortex", "Tian16"], 16, "Schaefer300, Schaefer400. Choose"),
        ("space-fsLR_den-91k_bold.dtseries.nii", ["--atlas", "AAL"], 64, "Schaefer400, MyersLabonte, Tu326"),
    ],
)
def test_an_atlas_that_is_not_there_is_refused_with_those_that_are(bids, capsys, name, options, code, message):
    func_path(bids, f"{RUN}_{name}").touch()
    assert participant(bids, bids.with_name("out"), *options) == code
    assert message in capsys.readouterr().err


@pytest.fixture
def xcpd(bids, shared):
    """Series of two 4S atlases, in 7-network order. The coarser one's names are nearly all in the finer one too."""
    for name in ("Schaefer100", "Schaefer200"):
        cortex = pd.read_csv(schaefer(shared, name, ".txt", 7), sep="\t", header=None)[1].str[len("7Networks_") :]
        label, names = f"4S{len(cortex) + 56}Parcels", [*cortex, *(f"LH-Nucleus{number}" for number in range(56))]
        table = pd.DataFrame({"index": range(1, len(names) + 1), "label": names})
        table["network_label"] = cortex.str.split("_").str[1]
        table["atlas_name"] = ["4S"] * len(cortex) + ["ThalamusHCP"] * 46 + ["Cerebellum"] * 10
        (folder := bids / "sourcedata" / "atlases" / "tpl-fsLR").mkdir(parents=True, exist_ok=True)
        write_table(folder / f"tpl-fsLR_atlas-{label}_den-91k_dseg.tsv", table)
        series = pd.DataFrame(signals(12, len(names)), columns=names)
        write_table(func_path(bids, f"{RUN}_space-fsLR_atlas-{label}_stat-mean_timeseries.tsv"), series)
    return bids


@pytest.mark.parametrize("name", ["Schaefer100", "Schaefer200"])
def test_xcpd_gives_the_series_of_the_size_asked_for(xcpd, store, shared, name, caplog):
    seventeen, seven = (nib.load(schaefer(shared, name, "_FSLMNI152_2mm.nii.gz", n)).get_fdata() for n in (17, 7))
    order = pd.Series(seven.ravel()).groupby(seventeen.ravel()).first().to_numpy(int)[1:] - 1
    with caplog.at_level("INFO"):
        values = read_series(*only_run(xcpd, store, name)).values
    np.testing.assert_allclose(values, signals(12, SIZES[name] + 56)[:, order])
    assert f"56 are not in {name}, and are left out. --atlas 4S{SIZES[name] + 56}Parcels keeps them" in caplog.text


def test_xcpds_own_atlas_keeps_its_subcortex_and_networks(xcpd, store):
    run, atlas = only_run(xcpd, store, "4s156parcels")
    np.testing.assert_allclose(read_series(run, atlas).values, signals(12, 156))
    assert atlas.label == "4S156Parcels" and atlas.parcels.network_names[-3:] == (
        "Default",
        "ThalamusHCP",
        "Cerebellum",
    )
    with pytest.raises(DataError, match="Give --atlas 4S156Parcels for XCP-D's cortex and subcortex"):
        only_run(xcpd, store, "Schaefer100", None, "Tian16")
    finer = [*read_labels(atlas.table, "").names, "LH_Vis_90", "RH_Vis_90"]
    assert atlas.find_columns(finer, "4S256Parcels") is None


def test_xcpds_names_for_myers_labonte_are_taken_only_in_the_atlass_order(store, shared):
    networks = np.loadtxt(shared / "atlas" / "myers-labonte" / "parcel_assignments.txt", int)
    header = [f"{'LR'[place >= 146]}_Net{chr(65 + network)}_{place}" for place, network in enumerate(networks)]
    atlas = Atlas(store, "MyersLabonte")
    assert atlas.find_columns(["NetB", *header[1:]], "MyersLabonte") == list(range(283))
    assert atlas.find_columns(sorted(header), "MyersLabonte") is None
