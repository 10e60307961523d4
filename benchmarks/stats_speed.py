"""The speed and memory of `estimate_effect` and `mrgan stats`, beside nilearn and bctpy. The scans are simulated.

    OMP_NUM_THREADS=1 POLARS_MAX_THREADS=1 python benchmarks/stats_speed.py [--only call command nbs memory]

Times are processor seconds for 10,000 draws. A peer would take up to hours over those, so it is timed on two small
numbers of draws, and the line through them is extended. Ours also holds the network-based statistic, the parcels, the
network pairs and each site's estimates.
"""

import argparse
import contextlib
import io
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from bids_mrgan import estimate_effect
from bids_mrgan.stats.edges import to_edges, to_matrices

DRAWS = 10_000


class Simulated:
    """A stack of matrices that are made when they are read, as a study's cache is read."""

    def __init__(self, scans, parcels):
        self.shape = scans, parcels, parcels

    def __getitem__(self, rows):
        shape = len(rows), self.shape[1] * (self.shape[1] - 1) // 2
        return to_matrices(0.2 + 0.15 * np.random.default_rng(rows[0]).standard_normal(shape, np.float32))


def tables(scans, parcels):
    rng, names = np.random.default_rng(0), [f"p{number}" for number in range(parcels)]
    table = {"site": rng.choice(list("ABCDEFGHIJ"), scans), "group": rng.choice(["a", "b"], scans)}
    table |= {"age": rng.uniform(1, 9, scans), "sex": rng.choice(["F", "M"], scans), "mean_fd": rng.random(scans) / 4}
    atlas = {"index": range(1, parcels + 1), "name": names, "network": [f"n{n % 17}" for n in range(parcels)]}
    return pd.DataFrame(table), pd.DataFrame(atlas | dict(zip("xyz", rng.uniform(-60, 60, (3, parcels)), strict=True)))


def seconds(call):
    start = time.process_time()
    call()
    return time.process_time() - start


def extended(call, few, more):
    call(2)
    short, long = seconds(lambda: call(few)), seconds(lambda: call(more))
    return short + (long - short) / (more - few) * (DRAWS - few)


def nilearn_seconds(fc, table):
    from nilearn.mass_univariate import permuted_ols

    tested, others = (table[["group"]] == "b").to_numpy(float), table.drop(columns="group")
    arrays = tested, to_edges(fc), pd.get_dummies(others, drop_first=True).to_numpy(float)
    return extended(lambda draws: permuted_ols(*arrays, n_perm=draws, random_state=0), 5, 65)


def run(name, *arguments):
    """Processor seconds, and peak memory in GB."""
    words = [Path(sys.executable).with_name(name), *map(str, arguments)]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, words
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9


def report(what, ours, peer_name, peer, more=""):
    print(f"{what}: {ours:.2f} s; {peer_name} {peer:.0f} s, {peer / ours:.0f}x{more}", flush=True)


def call():
    fc, (table, parcels) = Simulated(1000, 200)[np.arange(1000)], tables(1000, 200)
    estimate_effect(fc[:, :9, :9], None, table, "group", permutations=9)
    ours = seconds(lambda: estimate_effect(fc, None, table, "group", parcels=parcels))
    edges = to_edges(fc)
    floor = seconds(lambda: [edges[:, :1000] @ edges for _ in range(DRAWS // 1000)])
    report("1,000 scans of 200 parcels", ours, "nilearn", nilearn_seconds(fc, table), f"; the products {floor:.2f} s")


def command():
    fc, (table, parcels) = Simulated(500, 200)[np.arange(500)], tables(500, 200)
    with tempfile.TemporaryDirectory() as scratch:
        files, atlas, bids, out = (Path(scratch, name) for name in ("files.csv", "atlas.tsv", "bids", "out"))
        np.savez(Path(scratch, "fc.npz"), **{f"s{number}": matrix for number, matrix in enumerate(fc)})
        labels = [f"s{number}" for number in range(len(fc))]
        table.assign(participant_id=labels, variable=labels, path="fc.npz", kind="z").to_csv(files, index=False)
        parcels.to_csv(atlas, sep="\t", index=False)
        run("mrgan", "import", files, bids, "--atlas-labels", atlas)
        run("bids_mrgan", bids, out, "participant", "--nprocs", 1)
        run("bids_mrgan", bids, out, "group", "--method", "combat", "--covariates", "sex", "--nprocs", 1)
        peer = nilearn_seconds(fc, table)
        for method in ("raw", "combat"):
            ours, _ = run(
                "mrgan", "stats", out, "--effect", "group", "--method", method, "--name", method, "--nprocs", 1
            )
            report(f"mrgan stats --method {method}, 500 scans of 200 parcels", ours, "nilearn", peer)


def nbs():
    import bct

    fc, table = Simulated(100, 200)[np.arange(100)], tables(100, 200)[0][["group"]]
    estimate_effect(fc[:, :9, :9], None, table, "group", permutations=9)
    ours = seconds(lambda: estimate_effect(fc, None, table, "group"))
    groups = [fc[table.group == level].T.astype(float) for level in "ab"]
    with contextlib.redirect_stdout(io.StringIO()):
        peer = extended(lambda draws: bct.nbs_bct(*groups, 3.39, k=draws, seed=0), 1, 5)  # t at p = 0.001
    report("Network-based statistic, 100 scans of 200 parcels", ours, "bctpy", peer)


def largest():
    table, parcels = tables(12_000, 400)
    estimate_effect(Simulated(12_000, 400), None, table, "group", parcels=parcels, permutations=1000)


def memory():
    cpu, peak = run("python", __file__, "--only", "largest")
    print(f"12,000 scans of 400 parcels, 1,000 draws: {cpu:.0f} s with making them, and {peak:.1f} GB", flush=True)


PARTS = {part.__name__: part for part in (call, command, nbs, memory, largest)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS)[:-1])
    for name in parser.parse_args().only:
        PARTS[name]()
