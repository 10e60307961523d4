"""The kernel that takes over from polars once a process has read many numbers."""

from decimal import Decimal, localcontext

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bids_mrgan.derivatives.tsv import read_matrix, write_matrix
from bids_mrgan.errors import DataError
from bids_mrgan.files import numeric
from bids_mrgan.files.decimals import read_decimals

NUMBERS = st.one_of(
    st.from_regex(r"-?[0-9]{1,12}(\.[0-9]{0,24})?([eE][-+]?[0-9]{1,3})?", fullmatch=True),
    st.floats().map(repr),
    st.floats(-1e6, 1e6).map("{:.18e}".format),
)


@pytest.fixture(autouse=True, scope="module")
def _kernel_at_once():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(numeric, "_KERNEL_AFTER_CELLS", 0)
        yield


def parsed(cells, dtype=np.float64):
    text = "\t".join(cells).encode()
    return numeric.parse_rows(text, [(0, len(text))], len(cells), "\t", dtype)[0]


def bits(values):
    return np.where(np.isnan(values), np.nan, values).tobytes()


@settings(deadline=None, derandomize=True)
@given(st.lists(NUMBERS, min_size=1, max_size=12))
def test_numbers_are_those_of_float_to_the_last_bit(cells):
    assert bits(parsed(cells)) == bits(np.array(list(map(float, cells))))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_numbers_either_side_of_halfway_between_two_floats_go_to_the_nearer(dtype):
    rng = np.random.default_rng(0)
    below = (10 ** rng.uniform(-12, 15, 3000)).astype(dtype)
    above = np.nextafter(below, dtype(np.inf))
    with localcontext(prec=200):
        middles = [(Decimal(float(a)) + Decimal(float(b))) / 2 for a, b in zip(below, above, strict=True)]
    with localcontext(prec=19):
        assert bits(parsed([str(middle.next_minus()) for middle in middles], dtype)) == bits(below)
        assert bits(parsed([str(middle.next_plus()) for middle in middles], dtype)) == bits(above)


def test_a_tie_goes_to_the_even_float():
    ties = [2**53 + 1, 2**53 + 3]
    assert parsed(list(map(str, ties))).tolist() == [2**53, 2**53 + 4]
    assert parsed(["16777217", "16777219.0"], np.float32).tolist() == [2**24, 2**24 + 4]


@settings(deadline=None, derandomize=True, max_examples=200)
@given(st.text("019.-+eE n/a_", max_size=6))
def test_any_other_cell_is_read_or_refused_as_polars_does(cell):
    try:
        expected = numeric.parse_numbers(f"1\t{cell}\t2\t".encode(), "\t", np.float64)
    except ValueError:
        with pytest.raises(ValueError, match="not a number"):
            parsed(["1", cell, "2"])
    else:
        assert bits(parsed(["1", cell, "2"])) == bits(expected)


def test_the_kernel_itself_reads_what_programs_write():
    text = b"0,-12,0.5,-0.0012345678901234567,1e-05,-1.234567890123456789e+02,n/a,,NaN"
    unread, rest = read_decimals(text, np.array([[0, len(text)]]), ",", np.empty((1, 9)))
    assert (np.flatnonzero(unread).tolist(), rest) == ([8], b"NaN,")


def test_a_matrix_reads_back_exactly_and_a_shifted_cell_is_refused(tmp_path):
    path, names = tmp_path / "sub-1_atlas-A_relmat.tsv", [f"parcel{n}" for n in range(40)]
    matrix = np.random.default_rng(0).integers(0, 2**32, (40, 40), np.uint32).view(np.float32)
    matrix[3] = np.nan
    write_matrix(path, matrix, names, {})
    np.testing.assert_array_equal(read_matrix(path, names), matrix)
    path.write_bytes(path.read_bytes().replace(b"n/a\t", b"", 1).replace(b"\nparcel9", b"\t1\nparcel9"))
    with pytest.raises(DataError, match="in each cell"):
        read_matrix(path, names)


def test_a_messy_table_reads_through_the_kernel(tmp_path):
    (path := tmp_path / "table.csv").write_bytes(b"\xef\xbb\xbfa;b;c\r\n\r\n1.5; 2;NA\r\n  \r\n;-3e2;+4\r\n;;\r\n")
    np.testing.assert_array_equal(numeric.read_numeric(path).values([2, 1, 0]), [[np.nan, 2, 1.5], [4, -300, np.nan]])
