"""The error rates and the power of `estimate_effect`, on real scans with made-up labels.

python benchmarks/stats_errors.py SHARED [--studies 200] [--only WORD ...]

SHARED holds the folders abide and neonates. Each study is a random sample of scans, given labels that have nothing to
do with them, so every finding is an error. A row gives the share of studies with any finding at 5%.
"""

import argparse
import logging
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd

import bids_mrgan
from bids_mrgan import estimate_effect
from bids_mrgan.connectivity import effective_frames
from bids_mrgan.errors import DataError
from bids_mrgan.inference.harmonized import Blinded
from bids_mrgan.progress import progress
from bids_mrgan.stats.design import Design, indicators
from bids_mrgan.stats.edges import to_edges, to_matrices
from bids_mrgan.stats.linear import LinearModel

DRAWS = 199  # a test at 5% has exactly that level with so many
COVARIATES = ["age", "sex", "mean_fd"]


@dataclass(frozen=True)
class Study:
    fc: object
    scans: pd.DataFrame
    parcels: pd.DataFrame | None = None
    effect: str = "label"

    def take(self, rows):
        return replace(self, fc=self.fc[rows], scans=self.scans.iloc[rows].reset_index(drop=True))

    def labelled(self, values, effect="label"):
        return replace(self, scans=self.scans.assign(label=values), effect=effect)

    def test(self, rng, **options):
        table = self.scans.filter([*COVARIATES, "label"])
        options |= {"clusters": self.scans.participant_id, "dof": self.scans.get("dof"), "parcels": self.parcels}
        seed = int(rng.integers(2**31))
        return estimate_effect(
            self.fc, self.scans.get("site"), table, self.effect, permutations=DRAWS, random_state=seed, **options
        )


def fisher_z(r):
    return to_matrices(np.arctanh(to_edges(r).clip(-0.999, 0.999)))


@cache
def abide(shared, step=2, cut=False):
    """Every `step`th parcel. With `cut`, each scan keeps 15% to 100% of its frames, as censoring leaves an infant's."""
    scans, rng = pd.read_csv(shared / "abide" / "participants.tsv", sep="\t"), np.random.default_rng(0)
    with np.load(shared / "abide" / "timeseries.npz") as stored, np.errstate(all="ignore"):
        series = [stored[name][:, ::step].astype(float) for name in scans.participant_id]
        series = [own[: max(20, int(len(own) * rng.uniform(0.15, 1)))] if cut else own for own in series]
        fc = np.array([fisher_z(np.corrcoef(own.T)) for own in series])
    scans["dof"] = [effective_frames([own]) for own in series]
    return Study(fc, scans, pd.read_csv(shared / "abide" / "parcels.tsv", sep="\t")[::step])


@cache
def newborns(shared):
    scans = pd.read_csv(shared / "neonates" / "scans.tsv", sep="\t")
    with np.load(shared / "neonates" / "matrices.npz") as stored:
        return Study(fisher_z(stored["clean"]), scans.assign(age=(scans.scan_age - 40) * 7 / 365.25))


def sample(study, rng, count, sites):
    """So many scans from so many sites, each of which gives at least 5."""
    while True:
        pool = np.flatnonzero(study.scans.site.isin(rng.choice(study.scans.site.unique(), sites, replace=False)))
        rows = rng.permutation(pool)[:count]
        if len(rows) == count and study.scans.site[rows].value_counts().min() >= 5:
            return study.take(rows)


def groups(shared, rng, first=100, second=100, sites=6, **options):
    study = sample(abide(shared, **options), rng, first + second, sites)
    return study.labelled(np.repeat(["a", "b"], [first, second]))


def uneven(shared, rng, count=200, sites=6, **options):
    study = sample(abide(shared, **options), rng, count, sites)
    return study.labelled(uneven_labels(study, rng))


def uneven_labels(study, rng):
    """From 10% to 90% of a site is in the second group."""
    sites = study.scans.site.unique()
    shares = dict(zip(sites, rng.permutation(np.linspace(0.1, 0.9, len(sites))), strict=True))
    return np.where(rng.random(len(study.scans)) < study.scans.site.map(shares), "b", "a")


def rescaled(study, scales):
    """Multiply each scan's departure from what its site, age, sex and motion predict."""
    table, edges = study.scans[COVARIATES].fillna(0.1), to_edges(study.fc)
    residuals = LinearModel.of(indicators(study.scans.site), Design.of(table).columns(table)).residuals(edges)
    return replace(study, fc=to_matrices(edges + (scales - 1)[:, None] * residuals))


def noisy_group(shared, rng, first, scale):
    study = groups(shared, rng, first, 200 - first)
    rows = pd.Index(abide(shared).scans.participant_id).get_indexer(study.scans.participant_id[:first])
    study.fc[:first] = _rescaled_abide(shared, scale)[rows]
    return study


@cache
def _rescaled_abide(shared, scale):
    return rescaled(abide(shared), np.full(len(abide(shared).fc), scale)).fc


def gaps(shared, rng):
    """Half of one group and a tenth of the other lack some of ten parcels."""
    study = groups(shared, rng)
    for scan in np.flatnonzero(rng.random(200) < np.repeat([0.5, 0.1], 100)):
        lost = np.flatnonzero(rng.random(10) < 0.5)
        study.fc[scan, lost] = study.fc[scan, :, lost] = np.nan
    study.fc[:, range(100), range(100)] = 0
    return study


def shuffled_ages(shared, rng):
    study = sample(abide(shared), rng, 200, 6)
    ages = study.scans.groupby("site").age.transform(rng.permutation)
    return replace(study, scans=study.scans.assign(age=ages), effect="age")


def harmonized(shared, rng, method, *, blind=True):
    """Fitted to the study with its labels protected. The two sites where both groups are common are made noisier."""
    study = uneven(shared, rng, step=4)
    mixed = (study.scans.label == "a").groupby(study.scans.site).var().nlargest(2).index
    rows = pd.Index(abide(shared).scans.participant_id).get_indexer(study.scans.participant_id)
    noisy = study.scans.site.isin(mixed).to_numpy()
    study.fc[noisy] = _rescaled_abide(shared, 1.5)[rows[noisy], ::2, ::2]
    sites, table, dof = study.scans.site.to_numpy(), study.scans[["age", "label"]], study.scans.dof.to_numpy()
    try:
        model = getattr(bids_mrgan, method)().fit(study.fc, sites, table, dof=dof)
    except DataError:  # the sites' ages do not overlap
        return harmonized(shared, rng, method, blind=blind)
    if blind:
        return replace(study, fc=Blinded(model, study.fc, sites, table, "label", dof))
    return replace(study, fc=model.transform(study.fc, sites, table, dof=dof))


@cache
def _after_slow_fits(shared, rng, method, labels=10):
    """Yield studies for ever. A fit takes seconds, so each protects several labels, which are tested in turn."""
    while True:
        study = sample(abide(shared, step=4), rng, 200, 4)
        groups = {f"label{number}": uneven_labels(study, rng) for number in range(labels)}
        arguments = study.fc, study.scans.site, study.scans[["age"]].assign(**groups)
        with suppress(DataError):  # the sites' ages do not overlap
            fc = getattr(bids_mrgan, method)().fit_transform(*arguments, dof=study.scans.dof)
            yield from (replace(study, fc=fc).labelled(values) for values in groups.values())


def babies(shared, rng, *, twice=False, effect="label"):
    study = newborns(shared)
    if twice:
        study = study.take(np.flatnonzero(study.scans.participant_id.duplicated(keep=False)))
    codes, names = pd.factorize(study.scans.participant_id)
    return study.labelled(rng.choice(["a", "b"], len(names))[codes], effect)


def visits(shared, rng):
    study = babies(shared, rng, twice=True)
    return study.labelled(rng.choice(["a", "b"], len(study.scans)))


NULLS = {
    "All 1,102 scans and 200 parcels, uneven over sites": partial(uneven, count=1102, sites=20, step=1),
    "100 against 100": groups,
    "Uneven over sites": uneven,
    "20 against 20": partial(groups, first=20, second=20, sites=3),
    "10 against 10": partial(groups, first=10, second=10, sites=2),
    "30 against 170": partial(groups, first=30, second=170),
    "10 against 190": partial(groups, first=10, second=190),
    "40 with twice the noise against 160": partial(noisy_group, first=40, scale=2),
    "40 with half the noise against 160": partial(noisy_group, first=40, scale=0.5),
    "Missing parcels, mostly in one group": gaps,
    "Three groups": lambda shared, rng: groups(shared, rng).labelled(np.repeat(list("abc"), [100, 60, 40])),
    "A skewed number": lambda shared, rng: groups(shared, rng).labelled(rng.exponential(size=200)),
    "Age, shuffled within sites": shuffled_ages,
    "Two curves, uneven over sites": lambda shared, rng: replace(uneven(shared, rng), effect="age:label"),
    "Newborns: all 811 scans": babies,
    "Newborns: the 90 scanned twice": partial(babies, twice=True),
    "Newborns: two curves": partial(babies, effect="age:label"),
    "Visits: a label that changes within babies": visits,
    "After ComBat": partial(harmonized, method="ComBat"),
    "After ComBat, not blinded": partial(harmonized, method="ComBat", blind=False),
    "After CovBat": partial(harmonized, method="CovBat"),
    "After Transport": lambda shared, rng: next(_after_slow_fits(shared, rng, "Transport")),
    "After MR-GAN": lambda shared, rng: next(_after_slow_fits(shared, rng, "MRGAN")),
}


def errors(study, rng):
    try:
        found = study.test(rng)
    except DataError:
        return {"refused": 1}
    return {
        "p": (found.edges.p.dropna() < 0.05).mean(),
        "FDR": found.edges.p_fdr.min() <= 0.05,
        "FWE": found.edges.p_fwe.min() <= 0.05,
        "NBS": found.components.p_fwe.min() <= 0.05,
        "parcels": found.parcels.p_fwe.min() <= 0.05,
        "networks": found.networks.p_fwe.min() <= 0.05,
        "sites": (found.networks.p_sites.dropna() < 0.05).mean(),
        "refused": 0,
    }


def planted(shared, rng, size=0.12, **options):
    """That much Fisher z is added to the edges among 15 parcels, in a group that is uneven over sites."""
    study = uneven(shared, rng, **options)
    pattern = np.pad(1 - np.eye(15, dtype=np.float32), (0, 85))
    study.fc[(study.scans.label == "b").to_numpy()] += size * pattern
    row, inside = {}, to_edges(pattern) > 0
    for name, weighted in (("", True), (" unweighted", False)):
        edges = study.test(rng, weighted=weighted).edges
        own, found = edges[inside], edges.p_fdr <= 0.05
        row |= {
            f"estimate{name}": own.estimate.mean() / size,
            f"covered{name}": (own.lower.lt(size) & own.upper.gt(size)).mean(),
            f"FDR{name}": found[~inside].sum() / max(found.sum(), 1),
            f"power{name}": found[inside].mean(),
        }
    return row


PLANTED = {"Planted": planted, "Planted, in scans of unequal length": partial(planted, size=0.15, cut=True)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path)
    parser.add_argument("--studies", type=int, default=200)
    parser.add_argument("--only", nargs="+", default=[""], help="the rows whose names start with any of these")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    for name, make in (NULLS | PLANTED).items():
        if name.startswith(tuple(args.only)):
            rng = np.random.default_rng(list(name.encode()))
            made = (make(args.shared, rng) for _ in progress(range(args.studies), name))
            rows = pd.DataFrame(made if name in PLANTED else (errors(study, rng) for study in made))
            print(f"{name}: {', '.join(f'{key} {mean:.1%}' for key, mean in rows.mean().items())}", flush=True)


if __name__ == "__main__":
    main()
