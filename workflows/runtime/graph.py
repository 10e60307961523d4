"""Plain functions as Nipype nodes, and running a graph of them."""

import gc
import logging
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from nipype import Node, Workflow
from nipype.interfaces.base import DynamicTraitedSpec, SimpleInterface, TraitedSpec, traits
from nipype.pipeline import plugins

from bids_mrgan.errors import AppError, UsageError
from bids_mrgan.progress import progress

from .resources import Resources
from .slurm_plugin import SlurmPlugin
from .workers import Workers

# On import, so that it holds in every process that runs a step.
logging.getLogger("nipype").handlers = [logging.NullHandler()]


@dataclass(frozen=True)
class _Returned:
    """What a step's function returned or raised. Nipype would flatten an exception into text and a crash file."""

    value: Any = None
    error: BaseException | None = None


class _Call(partial[Any]):
    def __deepcopy__(self, _: object) -> "_Call":
        return self  # Nipype copies the whole graph before running it, and the arguments never change


class _StepOutputs(TraitedSpec):
    result = traits.Any(desc="what the function returned")


class Step(SimpleInterface):
    """Call a function with the results of the steps before it. After a step that failed, do nothing."""

    input_spec = DynamicTraitedSpec
    output_spec = _StepOutputs

    def __init__(self, call: Callable[..., Any]) -> None:
        super().__init__()
        self._call = call

    def _run_interface(self, runtime: Any) -> Any:
        earlier = {name: value for name, value in self.inputs.trait_get().items() if isinstance(value, _Returned)}
        outcome = next((result for result in earlier.values() if result.error), None)
        try:
            outcome = outcome or _Returned(self._call(**{name: result.value for name, result in earlier.items()}))
        except (AppError, OSError, MemoryError) as error:
            outcome = _Returned(error=error)
        self._results["result"] = outcome
        return runtime


def add_step(
    workflow: Workflow,
    name: str,
    function: Callable[..., Any],
    *,
    after: dict[str, Node] | None = None,
    n_procs: int = 1,
    mem_gb: float = 0.25,
    **arguments: Any,
) -> Node:
    """Add a node that calls `function(**arguments)`, plus one keyword for the result of each node in `after`.

    The function must be importable, arguments and results must pickle, and paths must be absolute.
    """
    node = Node(Step(_Call(function, **arguments)), name=name, n_procs=n_procs, mem_gb=mem_gb)
    workflow.add_nodes([node])
    for keyword, source in (after or {}).items():
        node.inputs.add_trait(keyword, traits.Any)
        workflow.connect(source, "result", node, keyword)
    return node


def run_graph(
    workflow: Workflow, resources: Resources, *, parallel: bool = False, what: str | None = None
) -> dict[str, Any]:
    """Run every step and return their results by name, or raise what the first failing step raised.

    Steps run one by one in this process, or in `resources.nprocs` workers if `parallel`, unless the user named a
    plugin. Nothing is cached between calls: the output folder says what is current. `what` labels a progress bar.
    """
    results: dict[str, Any] = {}
    steps = range(len(workflow.list_node_names()))
    ticks = iter(progress(steps, what) if what else steps)
    next(ticks, None)

    def collect(node: Node, status: str) -> None:
        if status == "end":
            outcome = node.result.outputs.result
            if outcome.error:
                raise outcome.error
            results[node.name] = outcome.value
            next(ticks, None)

    resources.work_dir.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(prefix="graph-", dir=resources.work_dir, ignore_cleanup_errors=True) as scratch,
        _plugin(resources, parallel, collect) as plugin,
    ):
        workflow.base_dir = scratch
        workflow.config["execution"] = {
            "crashdump_dir": scratch,
            "crashfile_format": "txt",
            "create_report": False,
            "job_finished_timeout": 30,  # for a result to show on a shared file system
            "local_hash_check": False,
            "poll_sleep_duration": 0.02 if isinstance(plugin, Workers) else 2,
            "remove_unnecessary_outputs": False,
            "stop_on_first_crash": True,
        }
        workflow.run(plugin)
    return results


@contextmanager
def _plugin(resources: Resources, parallel: bool, callback: Callable[[Node, str], None]) -> Iterator[Any]:
    name = resources.plugin or ("MultiProc" if parallel and resources.nprocs > 1 else "Linear")
    arguments = resources.plugin_args | {"status_callback": callback}
    if name == "SLURM":
        yield SlurmPlugin(arguments, resources.work_dir)
        return
    if name != "MultiProc":
        # The Graph plugins return before their jobs have run.
        if name.endswith("Graph") or not hasattr(plugins, f"{name}Plugin"):
            raise UsageError(f"The Nipype plugin {name!r} cannot be used. Name Linear, MultiProc, SLURM or the like.")
        yield getattr(plugins, f"{name}Plugin")(plugin_args=arguments)
        return
    limits = {"n_procs": resources.nprocs, "memory_gb": resources.mem_mb / 1024, "raise_insufficient": False}
    workers = Workers(limits | arguments)
    gc.freeze()  # Nipype collects garbage at every poll
    try:
        yield workers
    finally:
        gc.unfreeze()
        with suppress(OSError):
            workers.stop()
