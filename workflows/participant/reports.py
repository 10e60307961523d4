"""The subject reports as a workflow. Both levels use it, since the reports show the harmonized matrices too."""

from pathlib import Path
from typing import Any

from nipype import IdentityInterface, MapNode, Node, Workflow
from nipype.interfaces.base import File, SimpleInterface, TraitedSpec, traits

from bids_mrgan.reports.subject.page import make_report, reported_subjects, withdraw_reports

from ..runtime.graph import read_pickle, write_pickle
from ..runtime.resources import in_batches


class _BatchSubjectsInputs(TraitedSpec):
    plan = File(exists=True, mandatory=True, desc="of either level: names the reports that were stale to begin with")
    records = traits.List(traits.List(File(exists=True)), usedefault=True, desc="of the scans processed since")
    harmonized = traits.List(File(exists=True), usedefault=True, desc="harmonized matrices")
    edges = traits.List(File(exists=True), usedefault=True, desc="of the group level: they save parsing the matrices")
    study = File(exists=True, desc="group/study.json: the reports wait for it, since they show the group's tables")
    size = traits.Int(mandatory=True, desc="subjects in a batch")
    workers = traits.Int(mandatory=True, desc="how many processes to keep busy")


class _BatchSubjectsOutputs(TraitedSpec):
    batches = traits.List(File(exists=True))


class BatchSubjects(SimpleInterface):
    """Deal the subjects whose reports are out of date into batches."""

    input_spec, output_spec = _BatchSubjectsInputs, _BatchSubjectsOutputs

    def _run_interface(self, runtime: Any) -> Any:
        plan = read_pickle(self.inputs.plan)
        files = [file for batch in (*self.inputs.records, self.inputs.harmonized) for file in batch]
        # A pooled dataset's reports are never touched.
        tops = {Path(file).relative_to(plan.store.root).parts[0] for file in files} - {"pooled"}
        if self.inputs.study:  # every report has the group's findings to show, whether or not it was harmonized
            tops |= reported_subjects(plan.store.root)
        subjects = sorted({*plan.stale_reports, *withdraw_reports(plan.store, tops.difference(plan.stale_reports))})
        cached = plan.cached_matrices(self.inputs.edges) if self.inputs.edges else {}
        self._results["batches"] = [
            write_pickle(Path(runtime.cwd, f"{number}.pkl"), (plan.store, {one: cached.get(one, {}) for one in batch}))
            for number, batch in enumerate(in_batches(subjects, self.inputs.size, self.inputs.workers))
        ]
        return runtime


class _WriteReportsInputs(TraitedSpec):
    batch = File(exists=True, mandatory=True)


class _WriteReportsOutputs(TraitedSpec):
    reports = traits.List(File())


class WriteSubjectReports(SimpleInterface):
    """Write `sub-X.html` for a batch of subjects."""

    input_spec, output_spec = _WriteReportsInputs, _WriteReportsOutputs

    def _run_interface(self, runtime: Any) -> Any:
        store, subjects = read_pickle(self.inputs.batch)
        self._results["reports"] = [make_report(store, subject, cached) for subject, cached in subjects.items()]
        return runtime


def init_subject_reports_wf(size: int, workers: int = 1) -> Workflow:
    """Bring the subject reports up to date, in batches of about `size`.

    `inputnode` has the files that `BatchSubjects` takes, and `outputnode.reports` a list for each batch.
    """
    fields = ["plan", "records", "harmonized", "edges", "study"]
    inputnode = Node(IdentityInterface(fields), "inputnode")
    inputnode.inputs.trait_set(records=[], harmonized=[], edges=[])
    batch = Node(BatchSubjects(size=size, workers=workers), "batch_subjects", run_without_submitting=True)
    reports = MapNode(WriteSubjectReports(), "batch", "reports")
    workflow = Workflow("subject_reports_wf")
    workflow.connect([(inputnode, batch, [(field, field) for field in fields])])
    workflow.connect(batch, "batches", reports, "batch")
    workflow.connect(reports, "reports", Node(IdentityInterface(["reports"]), "outputnode"), "reports")
    return workflow
