"""MR-GAN: its networks, losses and training."""
