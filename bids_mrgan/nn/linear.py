"""A linear layer whose products run at the processor's full rate."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
_LARGE = 256


class Linear(nn.Linear):
    """`torch.nn.Linear`, faster for float32 (batch, tokens, features) on x86 processors."""

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


def product(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right` for matrices, or a stack of them on the left. Small ones would not repay oneDNN's set-up."""
    if min(right.shape) < _LARGE:
        return left @ right
    return linear(left.reshape(-1, *left.shape[-2:]), right.T).reshape(*left.shape[:-1], -1)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear` through oneDNN where that applies: PyTorch's default, MKL, runs at half the rate on AMD."""
    plain_float32 = x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    if not (_HAS_ONEDNN and plain_float32 and x.ndim == 3 and x.numel()):
        return F.linear(x, weight, bias)
    # PyTorch offers oneDNN only for convolutions. Dilating a 1 x 1 filter changes no value, but without it the
    # backward pass of a small batch goes back to MKL.
    image = x.contiguous()[:, None].permute(0, 3, 1, 2)
    product = torch.mkldnn_convolution(image, weight[:, :, None, None], bias, (0, 0), (1, 1), (2, 2), 1)
    return product.permute(0, 2, 3, 1).squeeze(1)
