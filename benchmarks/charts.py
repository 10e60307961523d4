"""Growth charts on held-out real scans: their calibration, and their log-likelihood and speed beside R's gamlss.

    python benchmarks/charts.py SHARED [--rscript PATH] [--method combat]

SHARED holds the folders abide and neonates. gamlss is slow, so it gets a few evenly spaced measures, and its time for
153 is its mean time for one, multiplied. Times are CPU seconds for fitting.
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from bids_mrgan import GrowthChart
from bids_mrgan.analysis.networks import Networks, mean_of_present
from bids_mrgan.charts.calibration import calibration
from bids_mrgan.connectivity import effective_frames, fisher_z_matrix
from bids_mrgan.harmonize.methods import harmonizer_class
from bids_mrgan.stats.design import log_age, subject_folds

PAIRS = 153
# The same terms as ours, with P-splines of age. SHASHo is our distribution, and NO the normal one.
GAMLSS = """
suppressMessages(library(gamlss))
given <- commandArgs(TRUE); scans <- read.delim(given[1], stringsAsFactors = TRUE)
centre <- as.formula(paste("y ~", given[2])); spread <- as.formula(paste("~", given[3]))
for (family in c("NO", "SHASHo")) for (name in grep("^m[0-9]", names(scans), value = TRUE)) {
  own <- scans[!grepl("^m[0-9]", names(scans))]; own$y <- scans[[name]]; own <- na.omit(own)
  train <- own[own$held == 0, ]; test <- own[own$held == 1, ]
  total <- tryCatch(suppressWarnings({
    seconds <- system.time(fit <- gamlss(centre, spread, family = family, data = train, trace = FALSE))
    capture.output(at <- predictAll(fit, newdata = test[names(test) != "y"], data = train))
    at$y <- NULL
    mean(do.call(paste0("d", family), c(list(x = test$y, log = TRUE), at)))
  }), error = function(error) NA)
  cat(family, name, total, if (is.na(total)) NA else sum(seconds[1:2]), "\\n")
}
"""


def abide(shared):
    """The sites of 50 or more: their table, matrices and networks, and a function that makes the scans shorter."""
    scans = pd.read_csv(shared / "abide" / "participants.tsv", sep="\t")
    scans = scans[scans.groupby("site").site.transform("size") >= 50].reset_index(drop=True)
    with np.load(shared / "abide" / "timeseries.npz") as file:
        series = [file[name] for name in scans.participant_id]

    def measured(share=1.0):
        runs = [[own[: int(share * len(own))].astype(float)] for own in series]
        table = scans.assign(cluster=scans.participant_id, effective_frames=list(map(effective_frames, runs)))
        return table, np.array(list(map(fisher_z_matrix, runs)))

    return measured, Networks.of(pd.read_csv(shared / "abide" / "parcels.tsv", sep="\t").network.tolist())


def newborns(shared):
    """The nodes are networks already, so each edge is a pair. The first 18 nodes have 153."""
    scans = pd.read_csv(shared / "neonates" / "scans.tsv", sep="\t")
    scans = scans.assign(age=(scans.scan_age - 40) * 7 / 365.25, cluster=scans.participant_id, site="dHCP")
    return scans, np.arctanh(np.load(shared / "neonates" / "matrices.npz")["clean"][:, *np.triu_indices(18, 1)])


def gamlss(rscript, scans, values, held, terms):
    """By family and measure: the mean log-likelihood of the `held` scans, and the seconds of the fit."""
    known = scans.filter(["site", "sex", "effective_frames"]).assign(x=log_age(scans.age), held=held.astype(int))
    with tempfile.TemporaryDirectory() as folder:
        table, script = Path(folder, "scans.tsv"), Path(folder, "fit.R")
        known.assign(**{f"m{place}": own for place, own in enumerate(values.T)}).to_csv(table, sep="\t", index=False)
        script.write_text(GAMLSS)
        lines = subprocess.check_output([rscript, script, table, *terms], text=True).splitlines()
    found = pd.DataFrame(map(str.split, lines), columns=["family", "measure", "theirs", "seconds"])
    return found.replace("NA", np.nan).astype({"theirs": float, "seconds": float})


def cross_validate(name, scans, values_of, covariates, terms, args):
    """`values_of(train)` gives every scan's measures and their noise, after any harmonizer that `train` has fitted."""
    folds = subject_folds(scans.site, scans.cluster, args.folds, np.random.default_rng(0))
    z, seconds, peers = {}, [], []
    for held in (folds == fold for fold in range(args.folds)):
        values, noise = values_of(~held)
        start = time.process_time()
        chart = GrowthChart.fit(values[~held], scans[~held], covariates, noise)
        seconds.append((time.process_time() - start) * PAIRS / values.shape[1])
        z |= dict(zip(np.flatnonzero(held), chart.place(values[held], scans[held]).z, strict=True))
        if args.rscript:
            placed = held & (chart.reasons(scans) == "").to_numpy()
            some = np.flatnonzero(np.isfinite(chart.unit))
            some = some[np.linspace(0, len(some) - 1, args.measures).astype(int)]
            ours = np.nanmean(chart.log_density(values[placed], scans[placed])[:, some], 0)
            rows = placed | ~held
            peers.append(gamlss(args.rscript, scans[rows], values[rows][:, some], held[rows], terms))
            peers[-1]["ours"] = np.tile(ours, 2)
    z = np.array([z[row] for row in range(len(scans))])
    print(f"\n{name}: {len(scans)} scans, {z.shape[1]} measures, {np.mean(seconds):.2f} s for {PAIRS}")
    print(calibration(z, scans)[["by", "group", "scans", "mean_z", "sd_z", "outer"]].round(3).to_string(index=False))
    for family, own in pd.concat(peers).groupby("family") if peers else ():
        done = own.dropna()
        gain, theirs = (done.ours - done.theirs).groupby(done.measure).mean(), PAIRS * done.seconds.mean()
        print(
            f"gamlss {family}: log-likelihood {done.theirs.mean():.4f}, ours {done.ours.mean():.4f}, higher in "
            f"{(gain > 0).sum()} of {len(gain)} measures (median gain {gain.median():.4f}); {len(own) - len(done)} "
            f"fits failed; {theirs:.0f} s, {theirs / np.mean(seconds):.0f}x"
        )


def new_sites(scans, values, noise):
    """Each site in turn joins a chart of the others' controls, from a few of its own. The rest are placed."""
    rng, found = np.random.default_rng(0), []
    controls = (scans.diagnosis == "control").to_numpy()
    for site in scans.site.unique():
        here = controls & (scans.site == site).to_numpy()
        chart = GrowthChart.fit(values[controls & ~here], scans[controls & ~here], ["sex"], noise)
        for count in np.repeat([5, 10, 20], 5):
            given, rest = np.split(rng.permutation(np.flatnonzero(here)), [count])
            placed = chart.with_sites(values[given], scans.iloc[given]).place(values[rest], scans.iloc[rest])
            if len(z := placed.z[np.isfinite(placed.z)]):
                found.append((count, site, np.mean(z**2), np.mean(np.abs(z) > 1.645), np.nanmedian(placed.margin)))
    table = pd.DataFrame(found, columns=["controls", "site", "square", "outer", "margin"])
    by_site = table.groupby(["controls", "site"]).square.mean().pow(0.5).groupby("controls").agg(["min", "max"])
    table = table.drop(columns="site").groupby("controls").mean()
    print("\nA new site, raw: the RMS of z, its range over sites, the outer share, and half the interval of z")
    print(table.assign(rms=table.pop("square") ** 0.5).join(by_site).round(3).to_string())


def short_scans(scans, values, noise, short, short_values):
    """Half the people fit a chart at full length, and the others are placed from part of their frames."""
    held = np.arange(len(scans)) % 2 == 1
    chart = GrowthChart.fit(values[~held], scans[~held], ["sex"], noise)
    print("\nA quarter of each scan: the SD of z, and the outer share")
    for label, table in {"length allowed for": short, "taken for full length": scans}.items():
        row = calibration(chart.place(short_values[held], table[held]).z, table[held]).iloc[0]
        print(f"  {label}: {row.sd_z:.3f}, {row.outer:.3f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("shared", type=Path)
    parser.add_argument("--rscript", help="an Rscript that has gamlss")
    parser.add_argument("--method", default="combat", help="the harmonizer, which is fitted in each fold")
    parser.add_argument("--folds", type=int, default=5)
    parser.add_argument("--measures", type=int, default=8, help="how many gamlss fits in each fold")
    args = parser.parse_args()

    measured, networks = abide(args.shared)
    scans, fc = measured()

    def charted(matrices, train):
        values = networks.charted(*networks.sums(matrices))
        return values, networks.sampling_variances(mean_of_present(values[train]))

    def harmonized(train):
        model, given = harmonizer_class(args.method)(), scans[["age", "sex"]]
        model.fit(fc[train], scans.site[train], given[train], dof=scans.effective_frames[train])
        return charted(model.transform(fc, scans.site, given, dof=scans.effective_frames), train)

    terms = "pb(x) + sex + site", "pb(x) + sex + site + log(effective_frames)"
    cross_validate(f"ABIDE after {args.method}", scans, harmonized, ["sex"], terms, args)
    babies, edges = newborns(args.shared)
    cross_validate("Newborns", babies, lambda train: (edges, None), [], ("pb(x)", "pb(x)"), args)
    raw = charted(fc, slice(None))
    new_sites(scans, *raw)
    short, short_fc = measured(0.25)
    short_scans(scans, *raw, short, charted(short_fc, slice(None))[0])


if __name__ == "__main__":
    main()
