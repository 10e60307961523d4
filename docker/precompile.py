"""Compile the Numba kernels for every kind of processor that the image may meet: `precompile.py FOLDER`."""

import os
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from bids_mrgan.workflows.runtime.kernels import GENERIC, numba_variables, targets

Signatures = dict[tuple[str, str], list[Any]]


def exercise() -> Signatures:
    """Run every kernel, and return the argument types that each was called with, by module and name."""
    import numpy as np
    import pandas as pd
    import torch
    from numba.core.dispatcher import Dispatcher

    from bids_mrgan import ComBat
    from bids_mrgan.nn import MambaBlock
    from bids_mrgan.nn.backends import mix

    rng = np.random.default_rng(0)
    half = np.triu(rng.normal(size=(40, 6, 6)), 1)
    fc, sites = half + half.mT, np.tile(["a", "b"], 20)
    for covariates in (None, pd.DataFrame({"age": rng.uniform(1, 5, 40)})):
        ComBat().fit(fc, sites, covariates).transform(fc, sites, covariates)
    for dtype in (torch.float32, torch.bfloat16):
        mix(torch.randn(2, 8, 64, dtype=dtype, requires_grad=True), MambaBlock(16).weights).sum().backward()
    return {
        (kernel.py_func.__module__, kernel.py_func.__name__): kernel.signatures
        for name, module in list(sys.modules.items())
        if name.startswith("bids_mrgan.")
        for kernel in vars(module).values()
        if isinstance(kernel, Dispatcher) and kernel.stats.cache_path
    }


def compile_only(signatures: Signatures) -> None:
    """Run nothing: this machine may lack the instructions."""
    for (module, name), own in signatures.items():
        for signature in own:
            getattr(import_module(module), name).compile(signature)


def for_target(target: str, folder: Path, function: Callable[..., Any], *arguments: Any) -> Any:
    """Call `function` in a new process, since Numba reads its target once."""
    os.environ.update(numba_variables(target, folder / target))
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main(folder: Path) -> None:
    signatures = for_target(GENERIC, folder, exercise)
    if unused := [name for name, own in signatures.items() if not own]:
        sys.exit(f"exercise() does not reach the kernels {unused}.")
    for target in targets():
        if target != GENERIC:
            for_target(target, folder, compile_only, signatures)
    print(f"Compiled {len(signatures)} kernels for {', '.join(targets())}.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
