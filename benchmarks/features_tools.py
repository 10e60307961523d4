"""The parts of features.py for starting up, and for the tools of `mrgan`."""

import hashlib

import numpy as np
import pandas as pd
from features_study import after_group, series_study
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import KFold
from timing import command, seconds

from bids_mrgan import estimate_effect, load_matrices
from bids_mrgan.atlas.atlas import Atlas
from bids_mrgan.atlas.catalog import DEFAULT, FSL, FSLR, MNI_2009C
from bids_mrgan.atlas.store import AtlasStore
from bids_mrgan.evaluate import ridge


def start(folder, size):
    def importing(statement):
        return command("python", "-c", statement, repeats=3)

    if size == "tiny":
        yield "`--help`", None, command("bids_mrgan", "--help", repeats=3), None, importing("pass")
        for name, needs in (("ComBat", "pandas, numba"), ("MRGAN", "pandas, torch")):
            ours = importing(f"from bids_mrgan import {name}")
            peer = importing("import neuroCombat") if name == "ComBat" else None
            yield f"Importing `{name}`", ours, None, peer, importing(f"import {needs}")


def demo(folder, size):
    if size == "tiny":
        yield "`demo`", None, command("mrgan", "demo", folder / "demo"), None, None


def atlas(folder, size):
    """The files are there already, so this times their check and not a download."""

    def fetch():
        return [path for space in (FSL, MNI_2009C, FSLR) for path in Atlas(AtlasStore.at()).fetch(space)]

    if size == "tiny":
        files, whole = fetch(), command("mrgan", "atlas", "--atlas", DEFAULT)
        floor = seconds(lambda: [hashlib.sha256(file.read_bytes()) for file in files])
        yield "`atlas`: checking its files", seconds(fetch), whole, None, floor


def slurm(folder, size):
    bids = series_study(folder, size)
    whole = command("mrgan", "slurm", bids, folder / "slurm", "--atlas-labels", bids / "parcels.tsv")
    yield "`slurm`: writing the jobs", None, whole, None, None


def exchange(folder, size):
    """exchange.py has the same work in Python, beside its floor."""
    bids, out = series_study(folder, size), after_group(folder, size, "combat").out
    scans = pd.read_csv(bids / "participants.tsv", sep="\t")
    scans["path"] = [next((bids / person).rglob("*.tsv")) for person in scans.participant_id]
    scans.assign(tr=2).to_csv(folder / "files.csv", index=False)
    whole = command(
        "mrgan", "import", folder / "files.csv", folder / "imported", "--atlas-labels", bids / "parcels.tsv"
    )
    yield "`import`", None, whole, None, None
    yield "`export`", None, command("mrgan", "export", out, folder / "study.npz"), None, None


def stats(folder, size):
    """stats_speed.py has the peers."""
    out = after_group(folder, size, "combat").out
    fc, scans, parcels = load_matrices(out, "raw")
    ours = seconds(lambda: estimate_effect(fc, scans.site, scans[["age"]], "age", parcels=parcels), 1)
    yield "`stats`", ours, command("mrgan", "stats", out, "--effect", "age"), None, None


def evaluate(folder, size):
    """age_models.py has BC-GCN in Python. A whole training would take hours on a processor."""
    out = after_group(folder, size, "combat").out
    fc, scans, _ = load_matrices(out, "raw")
    edges, ages = fc[:, *np.triu_indices(fc.shape[1], 1)], scans.age.to_numpy()
    words = ("mrgan", "evaluate", out, "--train", "A", "--test", "B", "C", "--method", "combat")
    ours = seconds(lambda: ridge.Ridge().fit(fc, ages, scans.subject.to_numpy()))
    peer = seconds(lambda: RidgeCV(ridge.PENALTIES * edges.var(0).sum(), cv=KFold(ridge.FOLDS)).fit(edges, ages))
    yield "`evaluate`: one ridge model", ours, command(*words), peer, seconds(lambda: edges @ edges.T)
    whole = command(*words, "--model", "bcgcn", "--epochs", 1, "--folds", 2, "--name", "bcgcn")
    yield "`evaluate`: BC-GCN, 2 folds of 1 epoch", None, whole, None, None


PARTS = {part.__name__: part for part in (start, demo, atlas, slurm, exchange, stats, evaluate)}
