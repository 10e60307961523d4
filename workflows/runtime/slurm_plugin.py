"""Nipype's SLURM plugin, with what it takes for granted checked and its failures explained."""

import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import Any

from nipype import Node
from nipype.pipeline.plugins import SLURMPlugin

from bids_mrgan.errors import TemporaryError, UsageError


class SlurmPlugin(SLURMPlugin):
    def __init__(self, plugin_args: dict[str, Any], work_dir: Path) -> None:
        if not shutil.which("sbatch"):
            raise UsageError("The SLURM plugin needs sbatch, which is not on PATH. With an image, use `mrgan slurm`.")
        if not re.fullmatch(r"[\w/.@+=,-]+", str(work_dir)):
            raise UsageError(
                f"Nipype's SLURM plugin does not quote paths, so it cannot work in {work_dir}. "
                "Give --work-dir a shared folder whose path has only letters, digits, dots, hyphens and underscores."
            )
        os.environ.setdefault("LOGNAME", "bids_mrgan")  # it names jobs after this
        super().__init__(plugin_args=plugin_args)

    def _submit_batchtask(self, scriptfile: str, node: Node) -> int:
        try:
            return super()._submit_batchtask(scriptfile, node)
        except (IndexError, RuntimeError) as error:
            # Nipype drops what sbatch said. It gives these arguments to a shell too.
            trial = f"sbatch --test-only {self._sbatch_args or ''} {scriptfile}"
            reason = subprocess.run(trial, shell=True, capture_output=True, text=True, check=False).stderr.strip()
            raise UsageError(f"Slurm refused a job. Check the plugin file's sbatch_args. {reason}") from error

    def _clean_queue(self, jobid: int, graph: Any, result: dict[str, Any] | None = None) -> Any:
        if result and result.get("hostname") == "unknown":
            raise TemporaryError(
                f"The Slurm job for {self.procs[jobid].name} ended without a result. Give it more time or memory in "
                "the plugin file's sbatch_args, check that the nodes share the work folder, and run the command again."
            )
        return super()._clean_queue(jobid, graph, result)
