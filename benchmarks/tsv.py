"""Writing and reading a 400 x 400 matrix TSV, beside pandas, in processor time.

    POLARS_MAX_THREADS=1 python benchmarks/tsv.py

Ours also writes atomically with a sidecar, and checks the parcels of the rows and columns when it reads.
A process reads its first 80 such matrices with polars, and the rest with the kernel.
"""

import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
import pandas as pd
from timing import parser

from bids_mrgan.connectivity import fisher_z_matrix
from bids_mrgan.derivatives.tsv import read_matrix, write_matrix


def compare(what, *calls):
    rounds = [[timeit.timeit(call, timer=time.process_time, number=1) for call in calls] for _ in range(30)]
    own, peer = 1000 * np.min(rounds, axis=0)
    print(f"{what:12} {own:6.1f} ms   pandas {peer:6.1f} ms   {peer / own:4.1f}x")


def main():
    series = np.random.default_rng(0).standard_normal((300, 400))
    series[:, [17, 230]] = np.nan
    matrix, names = fisher_z_matrix([series]), [f"17Networks_LH_Parcel_{number}" for number in range(400)]
    with tempfile.TemporaryDirectory() as scratch:
        ours, theirs = Path(scratch, "ours.tsv"), Path(scratch, "theirs.tsv")
        table = pd.DataFrame(matrix, pd.Index(names, name="Node"), names)
        compare(
            "write",
            lambda: write_matrix(ours, matrix, names, {}),
            lambda: table.to_csv(theirs, sep="\t", na_rep="n/a"),
        )
        for name in ("polars", "kernel"):
            with parser(name):
                compare(
                    f"read, {name}",
                    lambda: read_matrix(ours, names),
                    lambda: pd.read_csv(ours, sep="\t", index_col=0).to_numpy(np.float32),
                )


if __name__ == "__main__":
    main()
