"""The group level's rows of features.py: (work, Python, command, peer, floor), in seconds."""

import hashlib
import io
import sys
from contextlib import redirect_stderr, redirect_stdout

import numpy as np
import pandas as pd
import torch
from combat import neuro_combat
from matplotlib import pyplot
from matplotlib.figure import Figure
from nilearn.plotting import plot_matrix
from site_effects import AGES, Brain, none, short
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import KFold
from timing import command, seconds, time_inside

from bids_mrgan import MRGAN, ComBat, Transport, load_matrices, load_model
from bids_mrgan.derivatives.tsv import write_series
from bids_mrgan.evaluate import ridge
from bids_mrgan.harmonize.mrgan.training import Trainer
from bids_mrgan.reports.subject.page import write_subject_report
from bids_mrgan.workflows.cli.app import main

PEOPLE, PARCELS = {"tiny": (24, 18, 18), "large": (380, 240, 140)}, {"tiny": 56, "large": 333}


def write_study(bids, size):
    """Parcel series at three sites, of which two have shorter and noisier scans."""
    rng, rows = np.random.default_rng(1), []
    brain, names = Brain(PARCELS[size], rng), [f"parcel{n}" for n in range(PARCELS[size])]
    for (site, ages), count in zip(AGES.items(), PEOPLE[size], strict=True):
        measure = (none if site == "A" else short)(brain, rng)
        for person, age in ((f"sub-{site}{n}", rng.uniform(*ages)) for n in range(count)):
            values = measure(brain.series(brain.person(rng), age, 440, rng), age, rng.uniform(0.55, 1.45), rng)
            path = bids / person / "func" / f"{person}_task-rest_atlas-Own_timeseries.tsv"
            write_series(path, values, names, {"RepetitionTime": 2})
            rows.append({"participant_id": person, "site": site, "age": age})
    pd.DataFrame(rows).to_csv(bids / "participants.tsv", sep="\t", index=False)
    table = pd.DataFrame({"index": range(1, len(names) + 1), "name": names, "network": brain.members.argmax(1)})
    table.to_csv(bids / "parcels.tsv", sep="\t", index=False)


def rows(folder, size):
    bids, out = folder / "series", folder / "out"
    write_study(bids, size)
    participant = ("bids_mrgan", bids, out, "participant", "--atlas-labels", bids / "parcels.tsv")
    yield "`participant`, every scan", None, command(*participant), None, None

    whole = command("bids_mrgan", bids, out, "group", "--method", "combat")
    fc, scans, _ = load_matrices(out, "raw")
    ours = seconds(lambda: ComBat().fit_transform(fc, scans.site, scans[["age"]]))
    edges = fc[:, *np.triu_indices(fc.shape[1], 1)]
    peer = seconds(lambda: neuro_combat(edges, scans[["age"]], scans.site))
    yield "ComBat, fit and transform", ours, whole, peer, seconds(lambda: (fc.max(), fc.copy()))
    yield from reports(bids, out, participant)
    for kind in (Transport, MRGAN):
        yield from harmonizer(kind(), fc, scans, command("bids_mrgan", bids, out, "group", "--method", kind.method))

    model = out / "models" / "mrgan"
    next((out / "sub-B0").rglob("*desc-mrgan_relmat.tsv")).unlink()
    whole = command(*participant, "--participant-label", "B0", "--model", model)
    floor = seconds(lambda: [hashlib.sha256(file.read_bytes()) for file in model.iterdir()])
    yield "Loading the MR-GAN model", seconds(lambda: load_model(model)), whole, None, floor

    files = list(out.glob("sub-*/func/*desc-mrgan_relmat.tsv"))
    peer = seconds(lambda: np.stack([pd.read_csv(file, sep="\t", index_col=0).to_numpy("f4") for file in files]))
    floor = seconds(lambda: [len(file.read_bytes()) for file in files])
    yield "`load_matrices`", seconds(lambda: load_matrices(out)), None, peer, floor

    ages = scans.age.to_numpy()
    ours = seconds(lambda: ridge.Ridge().fit(fc, ages, scans.subject.to_numpy()))
    whole = command("mrgan", "evaluate", out, "--train", "A", "--test", "B", "C", "--method", "combat")
    peer = seconds(lambda: RidgeCV(ridge.PENALTIES * edges.var(0).sum(), cv=KFold(ridge.FOLDS)).fit(edges, ages))
    yield "`evaluate`: one ridge model", ours, whole, peer, seconds(lambda: edges @ edges.T)


def harmonizer(model, fc, scans, whole):
    name, threads = {"mrgan": "MR-GAN"}.get(model.method, "Transport"), torch.get_num_threads()
    with time_inside(torch.linalg, "eigh") as decomposing, time_inside(Trainer, "run") as training:
        fit = seconds(lambda: model.fit(fc, scans.site, scans[["age"]]), 1)
    yield f"{name}, fit", fit, whole, None, sum(decomposing) / threads + sum(training)
    with time_inside(torch.linalg, "eigh") as decomposing:
        transform = seconds(lambda: model.transform(fc, scans.site), 1)
    yield f"{name}, transform", transform, None, None, sum(decomposing) / threads


def reports(bids, out, participant):
    matrices = [pd.read_csv(file, sep="\t", index_col=0).to_numpy() for file in (out / "sub-B0").rglob("*relmat.tsv")]

    def peer():
        figure, panels = pyplot.subplots(1, 3, figsize=(11, 4))
        for axes, matrix in zip(panels, [*matrices, np.subtract(*matrices)], strict=True):
            plot_matrix(matrix, axes=axes)
        figure.savefig(io.BytesIO(), format="png")
        pyplot.close(figure)

    with time_inside(sys.modules["bids_mrgan.derivatives.tsv"], "read_matrix") as reading:
        ours = seconds(lambda: write_subject_report(out, "sub-B0"))
    (out / "sub-B0.html").unlink()
    yield "A subject report", ours, command(*participant, "--participant-label", "B0"), seconds(peer), 2 * min(reading)

    group = [str(bids), str(out), "group", "--method", "combat"]
    (out / "group.html").unlink()
    whole = command("bids_mrgan", *group)
    (out / "group.html").unlink()
    with time_inside(Figure, "savefig") as drawing, redirect_stdout(text := io.StringIO()), redirect_stderr(text):
        ours = seconds(lambda: main(group), 1)
    yield "The group report and tables", ours, whole, None, sum(drawing)
