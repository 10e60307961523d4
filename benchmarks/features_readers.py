"""The readers alone, in processor time, which other jobs on the machine disturb less than features.py's clock.

    POLARS_MAX_THREADS=1 python benchmarks/features_readers.py [OUT_DIR ...]

The runs are those of features.py. Each OUT_DIR is a finished study, whose raw matrices `load_matrices` reads.
A process parses numbers with polars at first. Once it has read many, it loads the kernel, which is not timed here.
"""

import argparse
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
import pandas as pd
from features_inputs import FRAMES, WRITERS, one_run
from timing import parser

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


def compare_parsers(what, *calls, repeats):
    for name in ("polars", "kernel"):
        with parser(name):
            compare(f"{what}, {name}", *calls, repeats=repeats)


def time_study(out):
    group = load_group(out)
    files = group.files("raw")[0]

    def peer():
        return np.stack([pd.read_csv(file, sep="\t", index_col=0).to_numpy("f4") for file in group.raw_files])

    def floor():
        return [len(file.read_bytes()) for file in group.raw_files]

    compare(f"load_matrices, {files.shape}", lambda: load_matrices(out, "raw"), peer, floor, repeats=2)
    compare_parsers("Its TSV files, as without the cache", lambda: list(chunks(files, "")), peer, floor, repeats=2)


def main():
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("studies", type=Path, nargs="*")
    studies, atlas = options.parse_args().studies, Atlas(AtlasStore.at())
    for name, timer, repeats in (("CIFTI", compare, 5), ("GIFTI", compare, 3), ("Parcel series", compare_parsers, 30)):
        for size in FRAMES:
            with tempfile.TemporaryDirectory() as folder:
                calls = one_run(Path(folder), WRITERS[name], atlas, size, np.random.default_rng(1))
                timer(f"{name}, {size}", *calls, repeats=repeats)
    for out in studies:
        time_study(out.resolve())


if __name__ == "__main__":
    main()
