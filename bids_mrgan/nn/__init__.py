"""The bidirectional Mamba block and its back ends."""

from .block import MambaBlock, takes_weight_decay

__all__ = ["MambaBlock", "takes_weight_decay"]
