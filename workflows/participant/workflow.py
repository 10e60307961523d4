"""The participant level in Nipype: plan, process the scans in batches, apply a stored model if any, and report."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from nipype import IdentityInterface, MapNode, Node, Workflow
from nipype.interfaces.base import Directory, File, SimpleInterface, TraitedSpec, isdefined, traits

from bids_mrgan.atlas.volumes import WARP_GB
from bids_mrgan.cohort.chart_files import holds_only_a_chart
from bids_mrgan.derivatives.dataset import start_output
from bids_mrgan.derivatives.names import matrix_path, record_path, report_path
from bids_mrgan.derivatives.records import ScanRecord, read_record
from bids_mrgan.scans import reruns
from bids_mrgan.scans.processing import Outcome, process_scans

from ..options.parser import build_parser
from ..runtime.graph import LevelInputs, level_arguments, read_pickle, write_pickle
from ..runtime.resources import allocated_cpus
from .plan import BATCH, ParticipantPlan, plan_participant, prepare
from .reports import init_subject_reports_wf
from .summary import summarize, summarize_model

_OUTPUTS = ["out_dir", "records", "matrices", "harmonized", "reports"]


class _PlanInputs(LevelInputs):
    participant_label = traits.List(traits.Str, desc="in place of --participant-label")


class _PlanOutputs(TraitedSpec):
    plan = File(exists=True)
    batches = traits.List(File(exists=True), desc="the scans that are not current")


class PlanScans(SimpleInterface):
    """Find the scans, and set aside the results that are out of date."""

    input_spec, output_spec = _PlanInputs, _PlanOutputs

    def _run_interface(self, runtime: Any) -> Any:
        args = level_arguments(self.inputs)
        plan = plan_participant(args)
        start_output(args.out_dir, args.bids_dir)
        self._results |= write_plan(prepare(plan), args.nprocs or allocated_cpus(), Path(runtime.cwd))
        return runtime


class _ProcessInputs(TraitedSpec):
    batch = File(exists=True, mandatory=True)
    num_threads = traits.Int(1, usedefault=True)


class _ProcessOutputs(TraitedSpec):
    records = traits.List(File(exists=True), desc="each names its scan's series, matrix and figures")
    exit_codes = traits.List(traits.Int, desc="0, or that of the error that failed the scan")


class ProcessScans(SimpleInterface):
    """Take a batch of scans from their runs to their matrices. A scan that fails is recorded, and stops no other."""

    input_spec, output_spec = _ProcessInputs, _ProcessOutputs

    def _run_interface(self, runtime: Any) -> Any:
        store, study, jobs = read_pickle(self.inputs.batch)
        outcomes = process_scans(jobs, study, self.inputs.num_threads) if jobs else []
        for outcome in outcomes:
            reruns.keep(store, outcome.record)
        self._results["records"] = [str(record_path(store.root, outcome.record.scan)) for outcome in outcomes]
        self._results["exit_codes"] = [outcome.exit_code for outcome in outcomes]
        return runtime


class _ScansInputs(TraitedSpec):
    plan = File(exists=True, mandatory=True)
    records = traits.List(traits.List(File(exists=True)), mandatory=True, desc="by batch, of the scans processed")


class _ApplyInputs(_ScansInputs):
    model = Directory(exists=True, mandatory=True)


class _ApplyOutputs(TraitedSpec):
    harmonized = traits.List(File(exists=True))
    skipped = traits.Dict(traits.Str, traits.Str, desc="by scan, why it is not harmonized")
    warnings = traits.List(traits.Str)


class _Shown(_ApplyOutputs):
    shown = traits.List(File(exists=True), desc="the matrices and centiles, which the reports show")


class ApplyStoredModel(SimpleInterface):
    """Harmonize every finished scan of the plan, and place it on the model's growth chart."""

    input_spec, output_spec = _ApplyInputs, _Shown

    def _run_interface(self, runtime: Any) -> Any:
        from bids_mrgan.analysis.placing import place_scans  # pandas is slow to import
        from bids_mrgan.cohort.apply import Applied, apply_stored_model

        plan, folder = read_pickle(self.inputs.plan), Path(self.inputs.model)
        records = [*plan.records.values(), *_read(self.inputs.records)]
        arguments = folder, records, plan.study.bids_dir, plan.store, plan.demographics
        applied = Applied([], {}, []) if holds_only_a_chart(folder) else apply_stored_model(*arguments)
        placed, warnings = place_scans(*arguments)
        self._results |= {
            "harmonized": applied.matrices,
            "skipped": applied.skipped,
            "shown": [*applied.matrices, *placed],
        }
        self._results["warnings"] = list(dict.fromkeys([*applied.warnings, *warnings]))
        return runtime


class _SummaryInputs(_ScansInputs, _ApplyOutputs):
    exit_codes = traits.List(traits.List(traits.Int), mandatory=True)
    reports = traits.List(traits.List(File()), mandatory=True, desc="by batch, those just written")


class _SummaryOutputs(TraitedSpec):
    out_dir = Directory(exists=True)
    records = traits.List(File(), desc="of every scan selected")
    matrices = traits.List(File(), desc="the raw matrices of those that are done")
    harmonized = traits.List(File())
    reports = traits.List(File())
    exit_code = traits.Int(desc="that of the command")


class SummarizeScans(SimpleInterface):
    """Log what became of each scan, and list the results, old and new."""

    input_spec, output_spec = _SummaryInputs, _SummaryOutputs

    def _run_interface(self, runtime: Any) -> Any:
        inputs, plan = self.inputs, read_pickle(self.inputs.plan)
        codes = (code for batch in inputs.exit_codes for code in batch)
        outcomes = [*map(Outcome, plan.records.values()), *map(Outcome, _read(inputs.records), codes, strict=True)]
        code, out = summarize(outcomes, plan.study), plan.store.root
        if isdefined(inputs.harmonized):
            code = max(code, summarize_model(len(inputs.harmonized), inputs.skipped, inputs.warnings))
        records = sorted((outcome.record for outcome in outcomes), key=lambda record: record.scan)
        self._results |= {
            "out_dir": out,
            "records": [record_path(out, record.scan) for record in records],
            "matrices": [matrix_path(out, one.scan, one.atlas) for one in records if one.status == "done"],
            "harmonized": sorted(inputs.harmonized or []),
            "reports": sorted({report_path(out, record.participant_id) for record in records}),
            "exit_code": code,
        }
        return runtime


def init_participant_wf(options: Sequence[object] = (), name: str = "participant_wf") -> Workflow:
    """Build the participant level. The dataset is read when the workflow runs, so an earlier node may make it.

    Parameters
    ----------
    options : sequence
        Those of `bids_mrgan BIDS_DIR OUT_DIR participant`, such as `["--fd-thresh", 0.2]`.
    name : str

    Inputs
    ------
    bids_dir, out_dir : folder
    participant_label : list of str, optional

    Outputs
    -------
    out_dir : folder
        Once all is written. `init_group_wf` takes it.
    records, matrices, harmonized, reports : list of files
        Of every scan or subject selected. `matrices` has only the scans that are done, and `harmonized` is empty
        without `--model`.
    """
    args = build_parser().parse_args([".", ".", "participant", *map(str, options)])
    fields = ["bids_dir", "out_dir", "participant_label"]
    inputnode, outputnode = (
        Node(IdentityInterface(fields), "inputnode"),
        Node(IdentityInterface(_OUTPUTS), "outputnode"),
    )
    plan = Node(PlanScans(options=args), "plan", overwrite=True)  # the store knows what is current; Nipype cannot
    scans_wf = init_scans_wf(args.model, threads=1, mem_gb=WARP_GB, workers=1)
    workflow = Workflow(name)
    workflow.connect(
        [
            (inputnode, plan, [(field, field) for field in fields]),
            (plan, scans_wf, [("plan", "inputnode.plan"), ("batches", "inputnode.batches")]),
            (scans_wf, outputnode, [(f"summary.{field}", field) for field in _OUTPUTS]),
        ]
    )
    return workflow


def init_scans_wf(model: Path | None, *, threads: int, mem_gb: float, workers: int) -> Workflow:
    """All that follows the plan, for whose `write_plan` the `inputnode` waits.

    `threads` and `mem_gb` are those of one batch of scans, and `workers` is how many processes will draw reports.
    """
    inputnode = Node(IdentityInterface(["plan", "batches"]), "inputnode")
    scans = MapNode(ProcessScans(), "batch", "scans", n_procs=threads, mem_gb=mem_gb)
    reports_wf = init_subject_reports_wf(BATCH, workers)
    summary = Node(SummarizeScans(), "summary", run_without_submitting=True)
    workflow = Workflow("scans_wf")
    workflow.connect(
        [
            (inputnode, scans, [("batches", "batch")]),
            (inputnode, reports_wf, [("plan", "inputnode.plan")]),
            (inputnode, summary, [("plan", "plan")]),
            (scans, reports_wf, [("records", "inputnode.records")]),
            (scans, summary, [("records", "records"), ("exit_codes", "exit_codes")]),
            (reports_wf, summary, [("outputnode.reports", "reports")]),
        ]
    )
    if model:
        harmonize = Node(ApplyStoredModel(model=model), "harmonize", mem_gb=1)
        workflow.connect(
            [
                (inputnode, harmonize, [("plan", "plan")]),
                (scans, harmonize, [("records", "records")]),
                (harmonize, reports_wf, [("shown", "inputnode.harmonized")]),
                (harmonize, summary, [(field, field) for field in ("harmonized", "skipped", "warnings")]),
            ]
        )
    return workflow


def write_plan(plan: ParticipantPlan, processors: int, folder: Path) -> dict[str, Any]:
    """The files `plan` and `batches`. Each holds no more than its nodes need, since a study's scans may be many."""
    batches = [(plan.store, plan.study, jobs) for jobs in plan.batches(processors)]
    return {
        "plan": write_pickle(folder / "plan.pkl", replace(plan, jobs=(), pending=())),
        "batches": [write_pickle(folder / f"batch{number}.pkl", batch) for number, batch in enumerate(batches)],
    }


def _read(batches: Sequence[Sequence[str]]) -> list[ScanRecord]:
    return [read_record(Path(file)) for batch in batches for file in batch]
