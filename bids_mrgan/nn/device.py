"""Choosing where, and in which precision, the networks run."""

import re

import torch

from ..errors import UsageError


def resolve_device(name: str) -> torch.device:
    """Turn `auto`, `cpu`, `cuda` or `cuda:N` into a device. `auto` takes a GPU when there is one."""
    name = str(name).strip().lower()
    if not re.fullmatch(r"auto|cpu|cuda(:(0|[1-9][0-9]?))?", name):
        raise UsageError(f"There is no device {name!r}. Choose auto, cpu, cuda or cuda:N.")
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        cause = "no GPU is visible" if torch.version.cuda else f"PyTorch {torch.__version__} was built without CUDA"
        raise UsageError(
            f"--device {name} was asked for, but {cause}. Use --device cpu, or run a CUDA build of PyTorch on a node "
            "with a GPU (a container needs --nv or --gpus)."
        )
    device = torch.device("cuda" if name == "auto" else name)
    if device.index and device.index >= torch.cuda.device_count():
        raise UsageError(f"There is no {name}. This job's GPUs are numbered 0 to {torch.cuda.device_count() - 1}.")
    return device


def has_bfloat16(device: torch.device) -> bool:
    """Whether the device multiplies bfloat16 in hardware. Emulating it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def autocast(device: torch.device, *, on_cpu: bool = False) -> torch.autocast:
    """A context in which matrix products use bfloat16 if the device has it. A CPU does so only with `on_cpu`.

    Scans and the residual stream stay in float32, and no loss scaling is needed.
    """
    enabled = (on_cpu or device.type == "cuda") and has_bfloat16(device)
    return torch.autocast(device.type, torch.bfloat16 if enabled else None, enabled=enabled)
