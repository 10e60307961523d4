"""Saving a training run so that it can go on from where it stopped."""

import json
import logging
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import nn

from ...errors import TemporaryError
from ...files.atomic import atomic
from .distributed import is_writer

INTERVAL = 60  # seconds
History = list[dict[str, str | float]]
log = logging.getLogger(__name__)


class Checkpoint:
    """The weights, optimizers and history after some step. Without a `path`, nothing is kept."""

    def __init__(self, path: Path | None, networks: nn.Module, optimizers: dict[str, torch.optim.Optimizer]) -> None:
        self.path, self.networks, self.optimizers = path, networks, optimizers
        self.saved_at, self.stop = time.monotonic(), False

    def resume(self) -> tuple[int, History]:
        """The number of steps already taken, and their history."""
        if self.path is None or not self.path.exists():
            return 0, []
        try:
            with safetensors.safe_open(self.path, "pt") as file:
                metadata, tensors = file.metadata(), {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        except safetensors.SafetensorError as error:
            log.warning("The checkpoint %s is damaged (%s), so training starts again.", self.path, error)
            return 0, []
        self.networks.load_state_dict({name: tensors[f"weights/{name}"] for name in self.networks.state_dict()})
        for owner, optimizer in self.optimizers.items():
            state: dict[int, dict[str, torch.Tensor]] = {}
            for name in (name for name in tensors if name.startswith(f"{owner}/")):
                _, parameter, moment = name.split("/")
                state.setdefault(int(parameter), {})[moment] = tensors[name].clone()
            optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
        log.info("Resuming training after step %s.", metadata["step"])
        return int(metadata["step"]), json.loads(metadata["history"])

    def reached(self, step: int, history: History, *, last: bool) -> None:
        if self.path is not None and is_writer() and (last or self.stop or time.monotonic() - self.saved_at > INTERVAL):
            self._save(self.path, step, history)
        if self.stop:
            raise TemporaryError(f"Training was told to stop after step {step}. Run the same command to resume it.")

    def _save(self, path: Path, step: int, history: History) -> None:
        tensors = {f"weights/{name}": value for name, value in self.networks.state_dict().items()}
        for owner, optimizer in self.optimizers.items():
            for parameter, moments in optimizer.state_dict()["state"].items():
                tensors |= {f"{owner}/{parameter}/{moment}": value for moment, value in moments.items()}
        with atomic(path) as draft:
            content = {name: value.contiguous() for name, value in tensors.items()}
            safetensors.torch.save_file(content, draft, {"step": str(step), "history": json.dumps(history)})
        self.saved_at = time.monotonic()

    @contextmanager
    def stopping_between_steps(self) -> Iterator[None]:
        """Turn SIGTERM into a last checkpoint. It may arrive more than once, so the handler only sets a flag."""
        if self.path is None or threading.current_thread() is not threading.main_thread():
            yield
            return
        previous = signal.signal(signal.SIGTERM, lambda *_: setattr(self, "stop", True))
        try:
            yield
        finally:
            signal.signal(signal.SIGTERM, previous)
