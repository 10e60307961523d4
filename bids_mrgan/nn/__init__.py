"""The bidirectional Mamba block and its back ends."""

from .block import MambaBlock, takes_weight_decay
from .linear import Linear

__all__ = ["Linear", "MambaBlock", "takes_weight_decay"]
