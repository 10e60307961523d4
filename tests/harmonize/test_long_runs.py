"""Interrupted and distributed training, in real processes."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch
import site_effects

SCRIPT = Path(__file__).with_name("train_once.py")


def train(folder, *arguments, launcher=()):
    environment = {"PYTHONPATH": str(Path(site_effects.__file__).parent), "OMP_NUM_THREADS": "1"}
    environment["GLOO_SOCKET_IFNAME"] = socket.if_indextoname(1)  # the loopback interface
    command = [sys.executable, *launcher, SCRIPT, folder, *map(str, arguments)]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=600)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    run = train(folder)
    assert run.returncode == 0, run.stderr
    return (folder / "weights0").read_bytes()


def test_a_run_that_is_stopped_and_then_killed_ends_with_the_same_weights(unbroken, tmp_path):
    stopped = train(tmp_path, int(signal.SIGTERM), 3)
    assert "Run the same command to resume it" in stopped.stderr
    killed = train(tmp_path, int(signal.SIGKILL), 10)
    assert (killed.returncode, killed.stdout.splitlines()[0]) == (-signal.SIGKILL, "step 4")
    assert not (tmp_path / "weights0").exists()
    assert train(tmp_path).stdout.splitlines()[0] == "step 9"
    assert (tmp_path / "weights0").read_bytes() == unbroken


def test_two_processes_end_with_the_same_weights_and_one_writes(unbroken, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    run = train(tmp_path, launcher=launcher)
    assert run.returncode == 0, run.stderr
    assert (tmp_path / "weights0").read_bytes() == (tmp_path / "weights1").read_bytes()
    assert "saved by 0" in run.stdout
    assert "saved by 1" not in run.stdout
    # The two halves of each batch add up to the whole, apart from rounding.
    alone, together = (safetensors.torch.load(content) for content in (unbroken, (tmp_path / "weights0").read_bytes()))
    assert (alone["encoder.embedding.weight"] - together["encoder.embedding.weight"]).abs().mean() < 1e-3
