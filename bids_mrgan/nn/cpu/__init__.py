"""The CPU back end: fused Numba kernels on explicit vectors, run on PyTorch's own threads."""
