"""The CUDA back ends: our Triton kernels, and mamba-ssm's scan where it is installed."""
