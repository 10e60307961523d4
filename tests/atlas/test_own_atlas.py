import nibabel as nib
import numpy as np
import pytest
from preprocessed import PLAIN, Phantom, func_path, paint, read_tsv, series_of, signals, write_cifti

from bids_mrgan.atlas.atlas import Atlas
from bids_mrgan.atlas.parcels import read_labels
from bids_mrgan.atlas.store import AtlasStore
from bids_mrgan.derivatives.dataset import write_parcels
from bids_mrgan.errors import DataError

RUN = "sub-1_task-rest"


def test_the_table_sets_the_order_whatever_the_values(tmp_path):
    phantom = Phantom(tmp_path)
    phantom.add(RUN)
    nib.Nifti1Image(phantom.labels.astype(np.float32) * 1000, phantom.affine).to_filename(phantom.image)
    phantom.table.write_text("Index,Name\n0,Background\n8000,h\n2000,b\n5000,e\n9000,absent\n")
    assert phantom.run(*PLAIN) == 0
    expected = np.column_stack([signals(120, 8)[:, [7, 1, 4]] + 100, np.full(120, np.nan)])
    np.testing.assert_allclose(series_of(phantom.out), expected, atol=1e-4)


def test_a_dlabel_may_have_subcortical_parcels(tmp_path):
    phantom, axis = Phantom(tmp_path), nib.cifti2.BrainModelAxis
    cortex, voxels = (
        axis.from_mask(np.ones(12), "CortexLeft"),
        axis.from_mask(np.ones((2, 2, 1)), "ThalamusLeft", np.eye(4)),
    )
    labels = np.arange(1, 9).repeat(2)
    phantom.image = tmp_path / "Mine.dlabel.nii"
    header = (nib.cifti2.LabelAxis(["parcels"], {0: ("none", (0, 0, 0, 0))}), cortex + voxels)
    nib.Cifti2Image(labels[None].astype(np.float32), header).to_filename(phantom.image)
    order = [15, 14, 13, 12, *range(1, 12)]
    path = func_path(phantom.bids, f"{RUN}_space-fsLR_den-91k_bold.dtseries.nii")
    write_cifti(path, paint(labels[order], signals(20, 8)), (cortex + voxels)[order], tr=0.8)
    assert phantom.run(*PLAIN) == 0
    np.testing.assert_allclose(series_of(phantom.out), signals(20, 8) + 100, atol=1e-4)
    assert (phantom.record().atlas, phantom.record().repetition_time) == ("Mine", 0.8)
    write_cifti(path, paint(labels[1:], signals(20, 8)), (cortex + voxels)[1:])
    assert phantom.run(*PLAIN) == 0
    assert read_tsv(phantom.out, "*coverage*.tsv")["coverage"].tolist() == [0.5] + [1] * 7
    write_cifti(path, paint(labels, signals(20, 8)), axis.from_mask(np.ones(16), "CortexLeft"))
    assert phantom.run(*PLAIN) == 65
    assert "different meshes" in phantom.record().reason


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ("0\ta\n1\tb", "index 0"),
        ("11\ta\n12\tb", "do not occur"),
        ("1\ta\n1\tb", "the index 1"),
        ("1\ta\n2\ta", "the name a"),
        ("1\ta\n2.5\tb", "line 3"),
        ("1\ta\n2\t=cmd()", "cannot name a parcel"),
        ("1\ta", "3 to 2000"),
    ],
)
def test_a_wrong_table_is_refused(tmp_path, rows, words):
    phantom = Phantom(tmp_path)
    phantom.table.write_text(f"index\tname\n{rows}\n8\tlast\n")
    with pytest.raises(DataError, match=words):
        _ = Atlas.own(AtlasStore(tmp_path), phantom.image, phantom.table).parcels


@pytest.mark.parametrize("options", [[], ["--dry-run"]])
def test_two_parcels_are_refused_before_anything_is_written(tmp_path, capsys, options):
    phantom = Phantom(tmp_path)
    phantom.add(RUN)
    phantom.table.write_text("index\tname\n1\ta\n2\tb\n")
    assert phantom.run(*options) == 65
    assert "3 to 2000" in capsys.readouterr().err
    assert not phantom.out.exists()


def test_an_interpolated_image_is_refused(tmp_path, capsys):
    phantom = Phantom(tmp_path)
    phantom.add(RUN)
    nib.Nifti1Image(phantom.labels * 0.9, phantom.affine).to_filename(phantom.image)
    assert phantom.run() == 65
    assert "fractions" in capsys.readouterr().err


def test_the_stored_table_reads_back(tmp_path):
    phantom = Phantom(tmp_path)
    parcels = Atlas.own(AtlasStore(tmp_path), phantom.image, phantom.table).parcels
    assert parcels.centroids[1] == (4, 4, 16)
    write_parcels(phantom.out, parcels)
    assert read_labels(phantom.out / "atlas-Cubes_dseg.tsv", "Cubes") == parcels


def test_centres_may_have_decimal_commas(tmp_path):
    rows = [f"{n};P{n};-12,345;{n},5;7" for n in (1, 2, 3)]
    (tmp_path / "labels.csv").write_text("\n".join(["index;name;x;y;z", *rows]))
    assert read_labels(tmp_path / "labels.csv", "A").centroids[1] == (-12.345, 2.5, 7)


@pytest.mark.parametrize("heading", ["Yeo7_network", "Networks"])
def test_the_one_column_of_networks_is_found_and_two_are_asked_about(tmp_path, heading):
    (path := tmp_path / "parcels.csv").write_text(f"index,name,{heading}\n1,a,Vis\n2,b,Vis\n3,c,Default")
    assert read_labels(path, "A").networks == ("Vis", "Vis", "Default")
    path.write_text(f"index,name,{heading},network17\n1,a,Vis,A\n2,b,Vis,B\n3,c,Default,C")
    with pytest.raises(DataError, match=f"{heading} or network17"):
        read_labels(path, "A")
