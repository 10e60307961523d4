"""Every feature through Python and the command line, beside its peer and its floor, on simulated data.

    python benchmarks/features.py [--size tiny large] [--part start inputs study]

It prints the rows of docs/performance.md. The inputs need the atlas: see BIDS_MRGAN_ATLAS_DIR.
"""

import argparse
import tempfile
import warnings
from pathlib import Path

import features_inputs
import features_study
from timing import command


def start(folder, size):
    def importing(statement):
        return command("python", "-c", statement, repeats=3)

    if size == "tiny":
        yield "`--help`", None, command("bids_mrgan", "--help", repeats=3), None, importing("pass")
        for name, needs in (("ComBat", "pandas, numba"), ("MRGAN", "pandas, torch")):
            ours = importing(f"from bids_mrgan import {name}")
            peer = importing("import neuroCombat") if name == "ComBat" else None
            yield f"Importing `{name}`", ours, None, peer, importing(f"import {needs}")


PARTS = {"start": start, "inputs": features_inputs.rows, "study": features_study.rows}


def shown(seconds):
    if seconds is None:
        return ""
    return (
        f"{1000 * seconds:.2g} ms" if seconds < 0.0995 else f"{seconds:.2g} s" if seconds < 10 else f"{seconds:.0f} s"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--size", nargs="+", choices=("tiny", "large"), default=["tiny", "large"])
    parser.add_argument("--part", nargs="+", choices=PARTS, default=list(PARTS))
    args = parser.parse_args()
    warnings.simplefilter("ignore")  # the peers'
    print("| Work | Size | Python | Command | Peer | Ratio | Floor |\n|---|---|---|---|---|---|---|")
    for part in args.part:
        for size in args.size:
            with tempfile.TemporaryDirectory() as folder:
                for work, python, whole, peer, floor in PARTS[part](Path(folder), size):
                    ratio = f"{peer / python:.{int(peer < 10 * python)}f}x" if peer else ""
                    cells = [work, size, *map(shown, (python, whole, peer)), ratio, shown(floor)]
                    print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
