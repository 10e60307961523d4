"""The error that each method leaves in held-out people, as a share of the raw data's.

    python benchmarks/accuracy.py dropout short ageing -m combat transport default --seeds 0 1 2
    python benchmarks/accuracy.py scanner abide --referee DIR --tsv scores.tsv

Without --referee it uses the simulated studies of site_effects.py: 200 scans of 100 parcels, at three sites. With it,
the scenarios and the scores are those of that folder's referee.py.
"""

import argparse
import sys
import time
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import site_effects

from bids_mrgan import MRGAN, ComBat, CovBat, Transport
from bids_mrgan.harmonize.mrgan.presets import PRESETS, Preset

DEFAULT = PRESETS["default"]
VARIANTS = {
    "default": DEFAULT,
    "no-gains": replace(DEFAULT, adversarial=0),
    "no-strengths": replace(DEFAULT, pairs=0),
    "no-mamba": replace(DEFAULT, encoder=(0, DEFAULT.encoder[1])),
    # The published losses, at a small size. At the paper's learning rate so small a network hardly moves.
    "published": Preset(encoder=(2, 32), decoder=(1, 32), discriminator=(1, 32), epochs=10, rate=1e-3),
}


class Raw:
    """No harmonization."""

    def __init__(self, **settings):
        pass

    def fit(self, *arguments, **keywords):
        return self

    def transform(self, fc, *arguments, **keywords):
        return fc


METHODS = {"raw": Raw, "combat": ComBat, "covbat": CovBat, "transport": Transport} | {
    name: partial(MRGAN, preset=preset) for name, preset in VARIANTS.items()
}


def own_trials(scenario, seed, methods):
    study = site_effects.simulate(scenario, seed)
    for method in methods:
        start = time.perf_counter()
        model = study.fit(METHODS[method](reference_site="A", random_state=seed))
        seconds = time.perf_counter() - start
        worst = max(study.error(model, site) for site in "BC")
        yield {"error": study.error(model), "worst_site": worst, "fit_s": seconds}


def referee_trials(scenario, seed, methods):
    import referee

    study = referee.SCENARIOS[scenario](np.random.default_rng(seed))
    return (referee.trial(study, METHODS[method], seed) for method in methods)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("scenarios", nargs="*", default=list(site_effects.EFFECTS))
    parser.add_argument("-m", "--methods", nargs="+", choices=METHODS, default=["combat", "transport", "default"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--referee", metavar="DIR")
    parser.add_argument("--tsv", help="also write every trial here")
    args = parser.parse_args()
    if args.referee:
        sys.path.append(args.referee)
    trials, rows = referee_trials if args.referee else own_trials, []
    for scenario in args.scenarios:
        for seed in args.seeds:
            for method, scores in zip(args.methods, trials(scenario, seed, args.methods), strict=True):
                rows.append({"scenario": scenario, "method": method, "seed": seed} | scores)
                print(scenario, method, seed, *(f"{name}={value:.3f}" for name, value in scores.items()), flush=True)
    table = pd.DataFrame(rows)
    print(table.drop(columns="seed").groupby(["scenario", "method"], sort=False).mean().round(3).to_string())
    if args.tsv:
        table.to_csv(args.tsv, sep="\t", index=False, na_rep="n/a")


if __name__ == "__main__":
    main()
