"""Writing and reading a 400 x 400 matrix TSV, beside pandas, in processor time.

    POLARS_MAX_THREADS=1 python benchmarks/tsv.py

Ours also writes atomically with a sidecar, and checks the parcels of the rows and columns when it reads.
"""

import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
import pandas as pd

from bids_mrgan.connectivity import fisher_z_matrix
from bids_mrgan.derivatives.tsv import read_matrix, write_matrix


def milliseconds(call):
    return 1000 * min(timeit.repeat(call, timer=time.process_time, number=1, repeat=30))


def main():
    series = np.random.default_rng(0).standard_normal((300, 400))
    series[:, [17, 230]] = np.nan
    matrix, names = fisher_z_matrix([series]), [f"17Networks_LH_Parcel_{number}" for number in range(400)]
    with tempfile.TemporaryDirectory() as scratch:
        ours, theirs = Path(scratch, "ours.tsv"), Path(scratch, "theirs.tsv")
        table = pd.DataFrame(matrix, pd.Index(names, name="Node"), names)
        write = (
            milliseconds(lambda: write_matrix(ours, matrix, names, {})),
            milliseconds(lambda: table.to_csv(theirs, sep="\t", na_rep="n/a")),
        )
        read = (
            milliseconds(lambda: read_matrix(ours, names)),
            milliseconds(lambda: pd.read_csv(ours, sep="\t", index_col=0).to_numpy(np.float32)),
        )
    for what, (own, peer) in {"write": write, "read": read, "both": np.add(write, read)}.items():
        print(f"{what:6} {own:6.1f} ms   pandas {peer:6.1f} ms   {peer / own:4.1f}x")


if __name__ == "__main__":
    main()
