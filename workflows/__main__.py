"""`python -m bids_mrgan.workflows`: the BIDS App, for jobs whose PATH may lack it."""

import sys

from .cli.app import main

if __name__ == "__main__":
    sys.exit(main())
