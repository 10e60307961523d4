"""This process's place in a torchrun job. Reading it does not import torch."""

import os


def rank() -> int:
    # Other launchers set RANK too, for processes that have nothing to do with each other.
    return int(os.environ.get("RANK", 0)) if world_size() > 1 else 0


def world_size() -> int:
    return int(os.environ.get("WORLD_SIZE", 1)) if "MASTER_ADDR" in os.environ else 1


def is_writer() -> bool:
    """Whether this process is the one that writes files."""
    return rank() == 0
