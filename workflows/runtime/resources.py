"""The processors, memory and folders that this job may use."""

import atexit
import json
import math
import os
import shutil
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bids_mrgan.errors import UsageError

from .kernels import unpack_kernels

_MOST_BATCHES = 250  # Nipype's schedulers slow with thousands of nodes
_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "POLARS_MAX_THREADS",
)
# Numba uses XDG_CACHE_HOME only if it cannot keep its kernels beside the source.
_CACHE_VARIABLES = ("MPLCONFIGDIR", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "XDG_CACHE_HOME")


@dataclass(frozen=True)
class Resources:
    """`work_dir` is absolute and may be shared with other jobs. `plugin` is None for this machine alone."""

    work_dir: Path
    nprocs: int = 1
    mem_mb: int = 8000
    plugin: str | None = None
    plugin_args: dict[str, Any] = field(default_factory=dict)


def allocated_cpus() -> int:
    """The lowest of the processor affinity, the cgroup quota and Slurm's allocation."""
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    limits += [math.ceil(int(quota) / int(period)) for quota, period in _cgroup("cpu.max") if quota.isdigit()]
    return max(1, min(limits + _environment_numbers("SLURM_CPUS_PER_TASK")))


def allocated_mem_mb() -> int:
    """The lowest of the machine's memory, the cgroup limit and Slurm's allocation."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") >> 20]
    limits += [int(limit) >> 20 for (limit,) in _cgroup("memory.max") if limit.isdigit()]
    limits += [per_cpu * allocated_cpus() for per_cpu in _environment_numbers("SLURM_MEM_PER_CPU")]
    return min(limits + _environment_numbers("SLURM_MEM_PER_NODE"))


def in_batches[T](items: Sequence[T], size: int, workers: int) -> list[Sequence[T]]:
    """Batches of about `size`: smaller to keep `workers` busy, larger to keep the graph small.

    There is always one, even if it is empty, since a MapNode needs one.
    """
    size = max(1, min(size, math.ceil(len(items) / workers)), math.ceil(len(items) / max(_MOST_BATCHES, 4 * workers)))
    return [items[start : start + size] for start in range(0, max(1, len(items)), size)]


def limit_threads(threads: int) -> None:
    """Size the thread pools of the numerical libraries. Call it before they are imported."""
    # By default an idle thread spins for milliseconds, and so keeps a processor from the other libraries' threads.
    os.environ.setdefault("GOMP_SPINCOUNT", "5000")
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")  # a power of two of cycles
    for variable in _THREAD_VARIABLES:
        # Numba refuses to run if this changes once it has started its threads.
        if variable != "NUMBA_NUM_THREADS" or "numba" not in sys.modules:
            os.environ[variable] = str(threads)


def prepare_environment(work_dir: Path | None = None) -> None:
    """Turn off Nipype's version check, and give the libraries caches of this job's own where they need them."""
    os.environ["NIPYPE_NO_ET"] = os.environ["NO_ET"] = "1"
    kernels = os.environ.get("BIDS_MRGAN_KERNELS")
    if kernels and not {"NUMBA_CACHE_DIR", "NUMBA_CPU_NAME"} & os.environ.keys():
        os.environ.update(unpack_kernels(Path(kernels), _own_cache(work_dir) / "numba"))
    home = os.environ.get("HOME")
    if home and os.access(home, os.W_OK):
        return
    from bids_mrgan.atlas.store import AtlasStore

    store = AtlasStore.at()  # atlas files in a read-only home are still to be found there
    os.environ.update(BIDS_MRGAN_ATLAS_DIR=str(store.folder), TEMPLATEFLOW_HOME=str(store.templateflow))
    cache = _own_cache(work_dir)
    for variable in _CACHE_VARIABLES:
        os.environ.setdefault(variable, str(cache / variable.lower()))


def _own_cache(work_dir: Path | None) -> Path:
    if work_dir:
        work_dir.mkdir(parents=True, exist_ok=True)
    cache = Path(tempfile.mkdtemp(prefix="cache-", dir=work_dir))
    atexit.register(shutil.rmtree, cache, ignore_errors=True)
    return cache


def read_plugin_file(path: Path) -> tuple[str, dict[str, Any]]:
    """Read `plugin` and `plugin_args` from YAML or JSON, as fMRIPrep's plugin files have them."""
    import yaml

    try:
        settings = yaml.safe_load(path.read_bytes())
        return str(settings["plugin"]), json.loads(json.dumps(dict(settings.get("plugin_args") or {})))
    except (OSError, yaml.YAMLError, KeyError, TypeError, ValueError) as error:
        raise UsageError(
            f"Cannot use {path} as a Nipype plugin file ({type(error).__name__}: {error}). "
            "It needs a line such as 'plugin: SLURM', and may have 'plugin_args'."
        ) from error


def _cgroup(name: str) -> list[list[str]]:
    """The words of the file `name` in this process's control group and in each one above it."""
    try:
        own = Path(Path("/proc/self/cgroup").read_text().rpartition("::/")[2].strip())
        files = [Path("/sys/fs/cgroup", folder, name) for folder in (own, *own.parents)]
        return [file.read_text().split() for file in files if file.exists()]
    except OSError:
        return []


def _environment_numbers(variable: str) -> list[int]:
    value = os.environ.get(variable, "")
    return [int(value)] if value.isdigit() and int(value) else []
