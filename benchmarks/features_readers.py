"""The readers alone, in processor time, which other jobs on the machine disturb less than features.py's clock.

    POLARS_MAX_THREADS=1 python benchmarks/features_readers.py [OUT_DIR ...]

The runs are those of features.py. Each OUT_DIR is a finished study, whose raw matrices `load_matrices` reads.
"""

import argparse
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
import pandas as pd
from features_inputs import FRAMES, WRITERS, one_run

from bids_mrgan import load_matrices
from bids_mrgan.atlas.atlas import Atlas
from bids_mrgan.atlas.store import AtlasStore
from bids_mrgan.cohort.matrices import chunks
from bids_mrgan.cohort.output import load_group


def compare(what, *calls, repeats):
    """Ours, the peer and the floor take turns, so that all meet the same load."""
    rounds = [[timeit.timeit(call, timer=time.process_time, number=1) for call in calls] for _ in range(repeats)]
    ours, peer, floor = 1000 * np.min(rounds, axis=0)
    print(f"{what}: {ours:.1f} ms; peer {peer:.1f} ms, {peer / ours:.1f}x; floor {floor:.2f} ms", flush=True)


def time_study(out):
    group = load_group(out)
    files = group.files("raw")[0]

    def peer():
        return np.stack([pd.read_csv(file, sep="\t", index_col=0).to_numpy("f4") for file in group.raw_files])

    def floor():
        return [len(file.read_bytes()) for file in group.raw_files]

    compare(f"load_matrices, {files.shape}", lambda: load_matrices(out, "raw"), peer, floor, repeats=2)
    compare("Its TSV files, as without the cache", lambda: list(chunks(files, "Reading")), peer, floor, repeats=1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", type=Path, nargs="*")
    studies, atlas = parser.parse_args().studies, Atlas(AtlasStore.at())
    for name, repeats in (("CIFTI", 3), ("GIFTI", 3), ("Parcel series", 30)):
        for size in FRAMES:
            with tempfile.TemporaryDirectory() as folder:
                calls = one_run(Path(folder), WRITERS[name], atlas, size, np.random.default_rng(1))
                compare(f"{name}, {size}", *calls, repeats=repeats)
    for out in studies:
        time_study(out.resolve())


if __name__ == "__main__":
    main()
