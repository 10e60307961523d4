"""Every feature through Python and the command line, beside its peer and its floor, on simulated data.

    python benchmarks/features.py [--size tiny large] [--part cifti evaluate ...]

It prints a table of seconds by the clock, so run it on a quiet machine. A part that needs a finished study makes one
first. The images need the atlas, and nothing is downloaded: see BIDS_MRGAN_ATLAS_DIR.
"""

import argparse
import os
import sys
import tempfile
import time
import warnings
from pathlib import Path

import features_inputs
import features_study
import features_tools

PARTS = features_inputs.PARTS | features_study.PARTS | features_tools.PARTS


def shown(seconds):
    if seconds is None:
        return ""
    return (
        f"{1000 * seconds:.2g} ms" if seconds < 0.0995 else f"{seconds:.2g} s" if seconds < 10 else f"{seconds:.0f} s"
    )


def run(part, folder, size):
    """A part yields rows of (work, Python, command, peer, floor), in seconds."""
    start = time.perf_counter()
    for work, python, whole, peer, floor in PARTS[part](folder, size):
        ratio = f"{peer / python:.{int(peer < 10 * python)}f}x" if peer else ""
        cells = [work, size, *map(shown, (python, whole, peer)), ratio, shown(floor)]
        print(f"| {' | '.join(cells)} |", flush=True)
    print(f"The part {part}, {size}, took {time.perf_counter() - start:.0f} s.", file=sys.stderr)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--size", nargs="+", choices=("tiny", "large"), default=["tiny", "large"])
    parser.add_argument("--part", nargs="+", choices=PARTS, default=list(PARTS))
    args = parser.parse_args()
    os.environ["BIDS_MRGAN_OFFLINE"] = "1"
    warnings.simplefilter("ignore")  # the peers'
    print("| Work | Size | Python | Command | Peer | Ratio | Floor |\n|---|---|---|---|---|---|---|", flush=True)
    for size in args.size:
        with tempfile.TemporaryDirectory() as folder:
            for part in args.part:
                run(part, Path(folder), size)


if __name__ == "__main__":
    main()
