from types import SimpleNamespace

import nibabel as nib
import numpy as np
import pytest
from preprocessed import schaefer_grayordinates, write_gifti

from bids_mrgan.atlas.atlas import Atlas, parcel_sizes
from bids_mrgan.atlas.store import AtlasStore
from bids_mrgan.errors import DataError
from bids_mrgan.inputs.gifti import count_gifti_frames, read_gifti_frames
from bids_mrgan.inputs.images import extract, sum_frames, sum_locations


@pytest.mark.parametrize("seed", range(20))
def test_block_sums_equal_plain_means_over_the_good_locations(seed):
    rng = np.random.default_rng(seed)
    numbers = rng.integers(0, 6, 30).astype(np.int16) * (seed > 0)
    data = rng.standard_normal((9, 30))
    data[:, rng.random(30) < 0.2] = rng.choice([0, 7, np.nan])
    data[rng.random(data.shape) < 0.02] = rng.choice([np.nan, np.inf, -np.inf])
    good = np.isfinite(data).all(axis=0) & (data != data[0]).any(axis=0)
    members = [good & (numbers == number) for number in range(1, 8)]
    expected = np.column_stack([data[:, own].mean(axis=1) if own.any() else np.full(9, np.nan) for own in members])
    by_frame = sum_frames(lambda: np.array_split(data, seed % 4 + 1), numbers, 7)
    for sums in (by_frame, sum_locations(np.array_split(data.T, seed % 4 + 1), numbers, 7)):
        np.testing.assert_allclose(sums.means(parcel_sizes(numbers, 7), 0)[0], expected, atol=1e-9)


@pytest.mark.parametrize("dtype", ["i2", "f8"])
def test_a_cifti_run_of_any_type_gives_nibabels_means_after_its_dummy_frames(shared, tmp_path, dtype):
    (labels, models), path = schaefer_grayordinates(shared), tmp_path / "run.dtseries.nii"
    data = np.random.default_rng(0).normal(500, 20, (40, len(labels)))
    nib.Cifti2Image(data, (nib.cifti2.SeriesAxis(0, 2, 40), models)).to_filename(path, dtype=dtype)
    image = nib.load(path)
    assert (image.dataobj.slope != 1) == (dtype == "i2")
    stored = image.get_fdata()[3:]
    found = extract(SimpleNamespace(kind="cifti", data=[path]), Atlas(AtlasStore(shared / "atlas")), dummy_frames=3)
    expected = np.column_stack([stored[:, labels == number].mean(axis=1) for number in range(1, 401)])
    np.testing.assert_allclose(found.series, expected, rtol=1e-12)


@pytest.mark.parametrize("encoding", ["GIFTI_ENCODING_B64GZ", "GIFTI_ENCODING_B64BIN", "GIFTI_ENCODING_ASCII"])
def test_gifti_is_read_in_each_encoding_and_refused_when_wrong(tmp_path, encoding):
    path, data = tmp_path / "run.func.gii", np.arange(60, dtype=np.float32).reshape(20, 3)
    write_gifti(path, data, encoding)
    assert count_gifti_frames(path) == 3
    np.testing.assert_array_equal(np.concatenate(list(read_gifti_frames(path, 20))), data.T)
    with pytest.raises(DataError, match="21 vertices"):
        list(read_gifti_frames(path, 21))
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(DataError, match="cut short"):
        list(read_gifti_frames(path, 20))


@pytest.mark.parametrize("chunk", [1, 7, 100, 1 << 20])
@pytest.mark.parametrize(
    ("opening", "closing"),
    [
        (b"<Data>", b"</Data>"),
        (b"<Data>\n  ", b"\n</Data>"),
        (b"<Data>&#10;", b"</Data>"),
        (b"<Data ><![CDATA[", b"]]></Data>"),
        (b"<!-- <Data>AAAA</Data> <Data> --><Data><![CDATA[", b"]]></Data>"),
    ],
)
def test_gifti_reads_alike_however_its_xml_is_spelled_or_cut_into_chunks(
    tmp_path, monkeypatch, chunk, opening, closing
):
    monkeypatch.setattr("bids_mrgan.inputs.gifti._CHUNK_BYTES", chunk)
    path, data = tmp_path / "run.func.gii", np.arange(100, dtype=np.float32).reshape(20, 5)
    write_gifti(path, data)
    path.write_bytes(path.read_bytes().replace(b"</Data>", closing).replace(b"<Data>", opening))
    np.testing.assert_array_equal(np.concatenate(list(read_gifti_frames(path, 20))), data.T)
