"""Running a graph's steps in worker processes on this machine."""

import multiprocessing
import os
import signal
import sys
import threading
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any

from nipype import Node
from nipype.pipeline import plugins

from bids_mrgan.errors import TemporaryError


class Workers(plugins.MultiProcPlugin):
    """MultiProc that notices a killed worker, for which Nipype's waits for ever, and leaves no worker behind."""

    def __init__(self, plugin_args: dict[str, Any]) -> None:
        super().__init__(plugin_args)
        # Forking saves each worker its imports, but the thread pools of these libraries do not survive it.
        forkable = sys.platform == "linux" and not {"polars", "torch", "numba"} & sys.modules.keys()
        context = multiprocessing.get_context("fork" if forkable else "spawn")
        self.pool = ProcessPoolExecutor(self.processors, context, initializer=_follow_parent)

    def _submit_job(self, node: Node, updatehash: bool = False) -> int:
        # Not through Nipype's own runner, which hides a full disk behind the result file that it could not write.
        self._taskid += 1
        self._task_obj[self._taskid] = self.pool.submit(node.run)
        return self._taskid

    def _get_result(self, taskid: int) -> dict[str, Any] | None:
        task = self._task_obj[taskid]
        return {"result": task.result(), "traceback": None} if task.done() and not task.exception() else None

    def _send_procs_to_workers(self, updatehash: bool = False, graph: Any = None) -> None:
        try:
            for task in self._task_obj.values():
                if task.done():
                    task.result()
            super()._send_procs_to_workers(updatehash, graph)
        except BrokenProcessPool as error:
            raise TemporaryError(
                "A worker process died, most often for lack of memory. Run the command again with more, "
                "or with a lower --nprocs; finished scans are kept."
            ) from error

    def stop(self) -> None:
        for process in list((self.pool._processes or {}).values()):
            process.kill()
        self.pool.shutdown(cancel_futures=True)


def _follow_parent() -> None:
    def exit_with(parent: multiprocessing.process.BaseProcess) -> None:
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=exit_with, args=[multiprocessing.parent_process()], daemon=True).start()
