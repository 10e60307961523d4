"""The parts of features.py that work on a study of parcel series. group_scale.py times larger studies."""

import hashlib
import io
import logging
import shutil
from contextlib import redirect_stderr, redirect_stdout
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from combat import neuro_combat
from matplotlib import pyplot
from matplotlib.figure import Figure
from nilearn.plotting import plot_matrix
from site_effects import AGES, Brain, none, short
from timing import command, seconds, time_inside

from bids_mrgan import MRGAN, ComBat, CovBat, Transport, load_charts, load_matrices, load_model
from bids_mrgan.derivatives.tsv import write_series
from bids_mrgan.harmonize.mrgan.training import Trainer
from bids_mrgan.reports.subject.page import write_subject_report
from bids_mrgan.sklearn import Harmonize, with_sites
from bids_mrgan.workflows import init_group_wf, init_participant_wf
from bids_mrgan.workflows.cli.app import main

PARCELS = {"tiny": 56, "large": 200}
PEOPLE = {"tiny": {"A": 24, "B": 18, "C": 18, "Late": 12}, "large": {"A": 150, "B": 90, "C": 60, "Late": 30}}


class Level(NamedTuple):
    """A level that has been run, and the seconds that its command took."""

    bids: Path
    out: Path
    seconds: float


def series_study(folder, size, sites="ABC"):
    """A dataset of parcel series. Every site but A has shorter and noisier scans."""
    bids, rng, rows = folder / f"series-{''.join(sites)}", np.random.default_rng(1), []
    if bids.exists():
        return bids
    brain, names = Brain(PARCELS[size], rng), [f"parcel{n}" for n in range(PARCELS[size])]
    for site in sites:
        measure, ages = (none if site == "A" else short)(brain, rng), AGES.get(site, AGES["A"])
        for person, age in ((f"sub-{site}{n}", rng.uniform(*ages)) for n in range(PEOPLE[size][site])):
            values = measure(brain.series(brain.person(rng), age, 440, rng), age, rng.uniform(0.55, 1.45), rng)
            path = bids / person / "func" / f"{person}_task-rest_atlas-Own_timeseries.tsv"
            write_series(path, values, names, {"RepetitionTime": 2})
            rows.append({"participant_id": person, "site": site, "age": age})
    pd.DataFrame(rows).to_csv(bids / "participants.tsv", sep="\t", index=False)
    table = pd.DataFrame({"index": range(1, len(names) + 1), "name": names, "network": brain.members.argmax(1)})
    table.to_csv(bids / "parcels.tsv", sep="\t", index=False)
    return bids


def participant_command(bids, out, *options):
    return command("bids_mrgan", bids, out, "participant", "--atlas-labels", bids / "parcels.tsv", *options)


@cache
def after_participant(folder, size, sites="ABC"):
    bids = series_study(folder, size, sites)
    return Level(bids, out := bids.with_name(f"{bids.name}-out"), participant_command(bids, out))


@cache
def after_group(folder, size, method):
    """Each method starts from its own copy of the participant level, so that none finds another's work done."""
    bids, out, _ = after_participant(folder, size)
    out = shutil.copytree(out, folder / method)
    return Level(bids, out, command("bids_mrgan", bids, out, "group", "--method", method))


def levels(folder, size):
    """Through Python they are the Nipype workflows, run one node at a time."""
    bids = series_study(folder, size)
    logging.getLogger("nipype.workflow").setLevel(logging.ERROR)

    def run(workflow):
        workflow.inputs.inputnode.bids_dir, workflow.inputs.inputnode.out_dir = bids, folder / "workflows"
        workflow.base_dir = folder / "work"
        return seconds(lambda: workflow.run("Linear"), 1)

    ours = run(init_participant_wf(["--atlas-labels", bids / "parcels.tsv"]))
    yield "`participant`, every scan", ours, after_participant(folder, size).seconds, None, None
    ours = run(init_group_wf(["--method", "combat"]))
    yield "`group --method combat`", ours, after_group(folder, size, "combat").seconds, None, None


def linear(kind, folder, size):
    level = after_group(folder, size, kind.method)
    fc, scans, _ = load_matrices(level.out, "raw")
    ours = seconds(lambda: kind().fit_transform(fc, scans.site, scans[["age"]]))
    edges = fc[:, *np.triu_indices(fc.shape[1], 1)]
    peer = seconds(lambda: neuro_combat(edges, scans[["age"]], scans.site)) if kind is ComBat else None
    yield f"{kind.label}, fit and transform", ours, level.seconds, peer, seconds(lambda: (fc.max(), fc.copy()))
    if kind is ComBat:
        step = seconds(lambda: Harmonize(kind()).fit_transform(with_sites(fc, scans.site, scans[["age"]])))
        yield "The same, as a step of scikit-learn", step, None, None, ours


def transporting(kind, folder, size):
    level, model, threads = after_group(folder, size, kind.method), kind(), torch.get_num_threads()
    fc, scans, _ = load_matrices(level.out, "raw")
    with time_inside(torch.linalg, "eigh") as decomposing, time_inside(Trainer, "run") as training:
        fit = seconds(lambda: model.fit(fc, scans.site, scans[["age"]]), 1)
    yield f"{kind.label}, fit", fit, level.seconds, None, sum(decomposing) / threads + sum(training)
    with time_inside(torch.linalg, "eigh") as decomposing:
        transform = seconds(lambda: model.transform(fc, scans.site), 1)
    yield f"{kind.label}, transform", transform, None, None, sum(decomposing) / threads


def models(folder, size):
    """The command that loads a model harmonizes one new scan with it, and places it on the chart."""
    bids, out, _ = after_group(folder, size, "mrgan")
    stored = out / "models" / "mrgan"
    whole = participant_command(bids, folder / "one", "--participant-label", "B0", "--model", stored)
    floor = seconds(lambda: [hashlib.sha256(file.read_bytes()) for file in stored.iterdir()])
    yield "Loading MR-GAN and its chart", seconds(lambda: (load_model(stored), load_charts(stored))), whole, None, floor
    model = load_model(stored)
    yield "Saving it", seconds(lambda: model.save(folder / "saved"), 1), None, None, None

    bids, out, _ = after_participant(folder, size, ("Late",))
    whole = command("bids_mrgan", bids, out, "group", "--model", stored, "--add-sites")
    fc, scans, _ = load_matrices(out, "raw")
    yield "Adding a site", seconds(lambda: model.add_site(fc, "Late", scans[["age"]]), 1), whole, None, None


def loading(folder, size):
    out = after_group(folder, size, "combat").out
    files = list(out.glob("sub-*/func/*desc-combat_relmat.tsv"))
    peer = seconds(lambda: np.stack([pd.read_csv(file, sep="\t", index_col=0).to_numpy("f4") for file in files]))
    floor = seconds(lambda: [len(file.read_bytes()) for file in files])
    yield "`load_matrices`", seconds(lambda: load_matrices(out, "combat")), None, peer, floor


def reports(folder, size):
    bids, out, _ = after_group(folder, size, "combat")
    matrices = [pd.read_csv(file, sep="\t", index_col=0).to_numpy() for file in (out / "sub-B0").rglob("*relmat.tsv")]

    def peer():
        figure, panels = pyplot.subplots(1, 3, figsize=(11, 4))
        for axes, matrix in zip(panels, [*matrices, np.subtract(*matrices)], strict=True):
            plot_matrix(matrix, axes=axes)
        figure.savefig(io.BytesIO(), format="png")
        pyplot.close(figure)

    ours = seconds(lambda: write_subject_report(out, "sub-B0"))
    (out / "sub-B0.html").unlink()
    yield "A subject report", ours, participant_command(bids, out, "--participant-label", "B0"), seconds(peer), None

    group = [str(bids), str(out), "group", "--method", "combat"]
    (out / "group.html").unlink()
    whole = command("bids_mrgan", *group)
    (out / "group.html").unlink()
    with time_inside(Figure, "savefig") as drawing, redirect_stdout(text := io.StringIO()), redirect_stderr(text):
        ours = seconds(lambda: main(group), 1)
    yield "The group report and tables", ours, whole, None, sum(drawing)


PARTS = {
    "levels": levels,
    **{kind.method: partial(linear, kind) for kind in (ComBat, CovBat)},
    **{kind.method: partial(transporting, kind) for kind in (Transport, MRGAN)},
    **{part.__name__: part for part in (models, loading, reports)},
}
