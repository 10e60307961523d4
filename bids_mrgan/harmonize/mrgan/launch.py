"""Before training starts: where it will run, and how long it will take."""

import atexit
import logging
import os
import time

import torch

from ...nn import MambaBlock
from ...nn.device import autocast, resolve_device
from . import distributed
from .presets import Preset
from .training import stage_steps

log = logging.getLogger(__name__)


def training_device(name: str) -> torch.device:
    """The device of this process. Under torchrun it also joins the others, each on a GPU of its own."""
    device = resolve_device(name)
    if distributed.world_size() > 1:
        if device.type == "cuda":
            device = resolve_device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}")
            torch.cuda.set_device(device)
        if not torch.distributed.is_initialized():
            torch.distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
            atexit.register(torch.distributed.destroy_process_group)
    return device


def _pass_seconds(size: tuple[int, int], parcels: int, bfloat16: bool) -> float:
    """Forward and backward through a stack, for one scan."""
    with torch.random.fork_rng([]):
        block, tokens = MambaBlock(size[1]), torch.randn(4, parcels, size[1], requires_grad=True)
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        with autocast(torch.device("cpu"), on_cpu=bfloat16):
            total = block(tokens).sum()
        total.backward()
        seconds.append(time.perf_counter() - start)
    return min(seconds) * size[0] / len(tokens)


def announce_time(preset: Preset, scans: int, parcels: int) -> None:
    """Say how long a CPU will need, from the time that one block of each network takes on this one."""
    sizes = (preset.encoder, preset.decoder, preset.discriminator)
    encoder, decoder, discriminator = (_pass_seconds(size, parcels, preset.cpu_bfloat16) for size in sizes)
    pretraining, adversarial = stage_steps(preset, scans)
    # The generator makes two whole passes and one forward pass for each scan, and the discriminator three.
    seconds = adversarial * preset.batch * (2.3 * (encoder + decoder) + 3 * discriminator)
    seconds += pretraining * preset.pretraining_batch * (encoder / 2 + decoder)
    seconds /= distributed.world_size()
    unit, length = next((unit for unit in (("days", 86400), ("hours", 3600)) if seconds > 2 * unit[1]), ("minutes", 60))
    log.warning(
        "Training this preset on a CPU will take about %.1f %s. A GPU (--device cuda) or fewer --epochs is quicker.",
        seconds / length,
        unit,
    )
