"""The sizes, loss weights and schedules of MR-GAN."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from ...errors import UsageError


@dataclass(frozen=True)
class Preset:
    """The field defaults are the published model, with our choices where the paper makes none.

    A stack is (blocks, width). A weight of 0 removes its loss, and whatever only that loss trains.
    """

    encoder: tuple[int, int] = (24, 384)
    decoder: tuple[int, int] = (8, 256)
    discriminator: tuple[int, int] = (8, 256)
    sort: bool = True
    target_code: Literal["difference", "literal"] = "difference"
    closed_form: bool = False  # start from Transport, compare sites at equal age, and leave the reference site alone

    epochs: int = 200  # of each stage
    epoch_scans: int | None = None  # the most that an epoch draws
    pretraining: bool = True
    pretraining_batch: int = 32
    pretraining_rate: float = 1.5e-4
    batch: int = 16
    rate: float = 1e-4
    cpu_bfloat16: bool = True

    disentanglement: float = 1
    matrix_cycle: float = 10
    content_cycle: float = 1
    adversarial: float = 1

    # The cycle from the reference site through a fitted scanner and back, where the true answer is known.
    pairs: int = 0
    paired_steps: int = 0  # after each adversarial step
    paired_batch: int = 32
    paired_rate: float = 1e-2


PRESETS = {
    "paper": Preset(),
    "default": Preset(
        encoder=(2, 32),
        decoder=(1, 16),
        discriminator=(1, 16),
        closed_form=True,
        epochs=10,
        epoch_scans=128,
        pretraining_rate=3e-3,
        batch=8,
        cpu_bfloat16=False,
        pairs=4800,
        paired_steps=5,
    ),
}


def resolve_preset(preset: str | Preset | dict[str, Any], epochs: int | None) -> Preset:
    if isinstance(preset, dict):
        preset = Preset(**{name: tuple(value) if isinstance(value, list) else value for name, value in preset.items()})  # type: ignore[arg-type]
    elif not isinstance(preset, Preset):
        if preset not in PRESETS:
            raise UsageError(f"There is no preset {preset!r}. Choose {' or '.join(sorted(PRESETS))}.")
        preset = PRESETS[preset]
    if epochs is not None and (epochs < 1 or epochs != int(epochs)):
        raise UsageError(f"epochs must be a whole number from 1 up; got {epochs}.")
    return preset if epochs is None else replace(preset, epochs=int(epochs))
