"""The closed-form harmonizer, which MR-GAN's default preset starts from."""

from .estimator import Transport

__all__ = ["Transport"]
