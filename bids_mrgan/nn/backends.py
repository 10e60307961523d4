"""Picking the implementation of the block's mixer."""

import torch
from torch import Tensor

from . import reference


def scan_backend(device: torch.device) -> str:
    """Name the back end that blocks use on this device."""
    return "numba" if device.type == "cpu" else "reference"


def mix(vz: Tensor, weights: reference.Weights) -> Tensor:
    if scan_backend(vz.device) == "numba" and vz.dtype in (torch.float32, torch.bfloat16):
        from .cpu import mixer

        return mixer.mix(vz, weights)
    return reference.mix(vz, weights)
