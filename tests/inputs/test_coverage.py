"""What counts as covered in a volume."""

import nibabel as nib
import numpy as np
import pytest
from preprocessed import FSL, Phantom, func_path, paint, signals, write_itk_transform, write_volume

from bids_mrgan.atlas.atlas import Atlas
from bids_mrgan.atlas.store import AtlasStore
from bids_mrgan.errors import DataError
from bids_mrgan.inputs.discovery import find_dataset
from bids_mrgan.inputs.images import extract
from bids_mrgan.inputs.selection import RunFilter

RUN = "sub-1_task-rest"
DATA = paint(Phantom.labels, signals(20, 8))


@pytest.fixture
def read(tmp_path):
    """Writes a run on the cubes, and extracts it."""
    phantom = Phantom(tmp_path)
    image = phantom.image.rename(tmp_path / f"space-{FSL}_dseg.nii.gz")
    atlas = Atlas.own(AtlasStore(tmp_path, templateflow=tmp_path), image, phantom.table)

    def read(data, space=FSL, mask=None, mask_name=None):
        write_volume(phantom.bids, f"{RUN}_space-{space}", data, getattr(data, "affine", phantom.affine), mask=mask)
        own = func_path(phantom.bids, f"{RUN}_space-{space}_desc-brain_mask.nii.gz")
        own.rename(own.with_name(mask_name or own.name))
        return extract(find_dataset(phantom.bids, RunFilter(), atlas).scans[0].runs[0], atlas)

    return read


@pytest.mark.parametrize("crop", [np.s_[:, :, :4], np.s_[2:], np.s_[1:5, :5, 2:]])
@pytest.mark.parametrize("layout", ["plain", "turned", "infant"])
def test_a_cropped_volume_equals_one_with_those_slices_zeroed(read, tmp_path, crop, layout):
    space, affine = ("MNIInfant+1", np.diag([3.2, 3.2, 3.2, 1])) if layout == "infant" else (FSL, Phantom.affine)
    write_itk_transform(tmp_path / f"tpl-MNIInfant/cohort-1/tpl-MNIInfant_cohort-1_from-{FSL}_mode-image_xfm.h5", 1.25)
    zeroed = np.zeros_like(DATA)
    zeroed[crop] = DATA[crop]
    cropped = nib.Nifti1Image(DATA, affine).slicer[crop]
    cropped = cropped.as_reoriented([[2, -1], [0, 1], [1, -1]]) if layout == "turned" else cropped
    found, expected = read(cropped, space), read(nib.Nifti1Image(zeroed, affine), space)
    np.testing.assert_allclose(found.coverage, np.bincount(Phantom.labels[crop].ravel())[1:] / 27)
    np.testing.assert_allclose(found.series, expected.series, rtol=1e-6)
    assert np.isnan(found.series).any()


def test_a_run_in_other_units_is_refused_quickly(read):
    with pytest.raises(DataError, match="affine and its units"):
        read(nib.Nifti1Image(DATA, np.diag([0.004, 0.004, 0.004, 1])))


def test_a_mask_at_another_resolution_serves(read):
    found = read(DATA, mask=Phantom.labels != 3, mask_name=f"{RUN}_space-{FSL}_res-04_desc-brain_mask.nii.gz")
    assert found.coverage.tolist() == [1, 1, 0, 1, 1, 1, 1, 1]


def test_without_a_mask_air_is_not_brain(read):
    air = np.random.default_rng(0).rayleigh(2, DATA.shape).astype(np.float32)
    found = read(np.where(Phantom.labels[..., None] == 3, air, DATA), mask_name="elsewhere")
    assert found.coverage.tolist() == [1, 1, 0, 1, 1, 1, 1, 1]


def test_without_a_mask_centred_data_lose_nothing(read):
    np.testing.assert_allclose(read(DATA - 100, mask_name="elsewhere").series, signals(20, 8), atol=1e-4)


def test_a_scan_with_no_parcel_covered_is_excluded_for_that(tmp_path):
    phantom = Phantom(tmp_path)
    phantom.add(RUN, mask=np.indices(Phantom.labels.shape)[0] % 3 == 0)
    assert phantom.run() == 0 and phantom.record().frames_kept == 120
    assert (
        "0 of 8 have a signal in --min-coverage 0.5 of their extent, and the best has 0.33" in phantom.record().reason
    )


def test_the_log_tells_of_many_missing_parcels(tmp_path, capsys):
    phantom = Phantom(tmp_path)
    phantom.add(RUN, mask=Phantom.labels > 5)
    phantom.add("sub-2_task-rest")
    assert phantom.run() == 0
    assert f"5 of the 8 parcels are missing in 1 scan ({RUN})" in capsys.readouterr().err
