"""Picking the implementation of the block's mixer."""

import torch


def scan_backend(device: torch.device) -> str:
    """Name the back end that blocks use on this device."""
    return "reference"
