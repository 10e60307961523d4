"""The group level in Nipype: read the matrices; fit, apply, summarize and score each method; and report.

A node whose method the study does not compare, as when it has one site, leaves its outputs undefined.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nipype import IdentityInterface, Merge, Node, Workflow
from nipype.interfaces.base import Directory, File, SimpleInterface, TraitedSpec, traits

from bids_mrgan.derivatives.dataset import start_output
from bids_mrgan.harmonize.methods import METHODS

from ..options.parser import build_parser
from ..participant.reports import init_subject_reports_wf
from ..runtime.graph import LevelInputs, level_arguments, read_pickle, write_pickle
from . import charts, steps
from .plan import GroupPlan, describe, plan_group, prepare

REPORTS_A_BATCH = 200  # fewer do not repay a worker's imports
_OUTPUTS = ["out_dir", "report", "tables", "models", "harmonized"]


class _AssembleInputs(LevelInputs):
    participants = traits.Either(File(exists=True), Directory(exists=True), desc="in place of --participants")


class _Plan(TraitedSpec):
    plan = File(exists=True, mandatory=True, desc="the study, and where its results go")


class AssembleStudy(SimpleInterface):
    """Choose the study's scans and covariates, and set aside the results that are out of date."""

    input_spec, output_spec = _AssembleInputs, _Plan

    def _run_interface(self, runtime: Any) -> Any:
        args = level_arguments(self.inputs)
        plan = plan_group(args)
        start_output(args.out_dir, args.bids_dir)
        describe(plan.study)
        self._results |= write_plan(prepare(plan), Path(runtime.cwd))
        return runtime


class _Edges(TraitedSpec):
    edges = File(exists=True, desc=".npy of (scans, edges)")


class ReadMatrices(SimpleInterface):
    """Gather the raw matrices into one file."""

    input_spec, output_spec = _Plan, _Edges

    def _run_interface(self, runtime: Any) -> Any:
        self._results["edges"] = steps.read_raw(read_pickle(self.inputs.plan))
        return runtime


class _MethodInputs(_Plan, _Edges):
    method = traits.Enum("raw", *METHODS, mandatory=True)


class _Models(TraitedSpec):
    model = Directory(exists=True, desc="fitted on the whole study")
    fold_models = traits.List(Directory(exists=True), desc="each fitted without one fold")


class FitModels(SimpleInterface):
    """Fit a harmonizer on the raw edges."""

    input_spec, output_spec = _MethodInputs, _Models

    def _run_interface(self, runtime: Any) -> Any:
        plan, method = read_pickle(self.inputs.plan), self.inputs.method
        if method in plan.study.compared:
            model, fold_models = steps.fit_models(plan, method, Path(self.inputs.edges))
            self._results |= {"model": model, "fold_models": fold_models}
        return runtime


class _HarmonizeInputs(_Plan, _Edges):
    model = Directory(exists=True)


class _Harmonized(_Edges):
    harmonized = traits.List(File(), desc="a TSV file for each scan, if the method was asked for")


class Harmonize(SimpleInterface):
    """Apply a model to the raw edges."""

    input_spec, output_spec = _HarmonizeInputs, _Harmonized

    def _run_interface(self, runtime: Any) -> Any:
        if model := self.inputs.model:
            edges, files = steps.harmonize(read_pickle(self.inputs.plan), Path(model), Path(self.inputs.edges))
            self._results |= {"edges": edges, "harmonized": files}
        return runtime


class _Summary(TraitedSpec):
    summary = File(exists=True, desc="the means of each scan's networks and each site's edges")


class Summarize(SimpleInterface):
    """Average raw or harmonized edges."""

    input_spec, output_spec = _MethodInputs, _Summary

    def _run_interface(self, runtime: Any) -> Any:
        if edges := self.inputs.edges:
            plan = read_pickle(self.inputs.plan)
            self._results["summary"] = steps.summarize_edges(plan, self.inputs.method, Path(edges))
        return runtime


class _QualityInputs(_Plan, _Edges, _Summary):
    pass


class _Quality(TraitedSpec):
    quality = File(exists=True, desc="QC-FC, and each scan's likeness to its site")


class AssessQuality(SimpleInterface):
    """Check the raw edges for motion and outliers."""

    input_spec, output_spec = _QualityInputs, _Quality

    def _run_interface(self, runtime: Any) -> Any:
        plan, inputs = read_pickle(self.inputs.plan), self.inputs
        self._results["quality"] = steps.assess_quality(plan, Path(inputs.edges), Path(inputs.summary))
        return runtime


class _ScoreInputs(_MethodInputs):
    fold_models = traits.List(Directory(exists=True))


class _Metrics(TraitedSpec):
    metrics = File(exists=True, desc="the site effect that is left, and what is kept")


class Score(SimpleInterface):
    """Measure a method on held-out subjects."""

    input_spec, output_spec = _ScoreInputs, _Metrics

    def _run_interface(self, runtime: Any) -> Any:
        plan, method, models = read_pickle(self.inputs.plan), self.inputs.method, _paths(self.inputs.fold_models)
        if plan.folds and (models or method == "raw"):
            self._results["metrics"] = steps.score_method(plan, method, Path(self.inputs.edges), models)
        return runtime


class _ChartInputs(_Plan, _Edges):
    summaries = traits.List(File(exists=True), mandatory=True, desc="raw's, then each compared method's")


class _Charts(TraitedSpec):
    charts = traits.List(File(exists=True))
    held_out_charts = File(exists=True, desc="the z of people whom the charts were not fitted on")


class FitCharts(SimpleInterface):
    """Fit each method's growth charts, or calibrate those of a stored model, and judge them."""

    input_spec, output_spec = _ChartInputs, _Charts

    def _run_interface(self, runtime: Any) -> Any:
        plan = read_pickle(self.inputs.plan)
        summaries = dict(zip(("raw", *plan.study.compared), _paths(self.inputs.summaries), strict=True))
        self._results["charts"] = [charts.make_charts(plan, method, summaries[method]) for method in plan.charted]
        if plan.charted:
            self._results["held_out_charts"] = charts.judge_charts(plan, Path(self.inputs.edges), summaries)
        return runtime


class _ReportInputs(_Plan, _Quality, _Charts):
    summaries = traits.List(File(exists=True), mandatory=True)
    metrics = traits.List(File(exists=True))
    models = traits.List(Directory(exists=True))


class _ReportOutputs(TraitedSpec):
    out_dir = Directory(exists=True)
    study = File(exists=True, desc="group/study.json")
    report = File(exists=True)
    tables = traits.List(File(exists=True))
    models = traits.List(Directory(exists=True), desc="those of the methods that were asked for")


class WriteGroupReport(SimpleInterface):
    """Write group.html and its tables."""

    input_spec, output_spec = _ReportInputs, _ReportOutputs

    def _run_interface(self, runtime: Any) -> Any:
        plan, inputs = read_pickle(self.inputs.plan), self.inputs
        summaries, metrics, models, chart_files = map(
            _paths, (inputs.summaries, inputs.metrics, inputs.models, inputs.charts)
        )
        held_out = Path(inputs.held_out_charts) if inputs.held_out_charts else None
        study = steps.write_report(plan, Path(inputs.quality), summaries, metrics, models, chart_files, held_out)
        self._results |= {
            "study": study,
            "out_dir": plan.store.root,
            "report": plan.store.root / "group.html",
            "tables": sorted(study.parent.glob("*.tsv")),
            "models": [plan.model(method)[1].path for method in plan.study.methods],
        }
        return runtime


class _Folder(TraitedSpec):
    out_dir = Directory(exists=True)


class _FinishInputs(_Folder):
    reports = traits.List(traits.List(File()), desc="the subject reports just written")


class Finish(SimpleInterface):
    """Pass the output folder on, once the subject reports are in it too."""

    input_spec, output_spec = _FinishInputs, _Folder

    def _run_interface(self, runtime: Any) -> Any:
        self._results["out_dir"] = self.inputs.out_dir
        return runtime


def init_group_wf(options: Sequence[object] = (), name: str = "group_wf") -> Workflow:
    """Build the group level. The study is read when the workflow runs, so the participant level may come before it.

    Parameters
    ----------
    options : sequence
        Those of `bids_mrgan BIDS_DIR OUT_DIR group`, such as `["--method", "combat"]`.
    name : str

    Inputs
    ------
    bids_dir : folder
    out_dir : folder
        The output of the participant level.
    participants : file or folder, optional

    Outputs
    -------
    out_dir : folder
        Once all is written.
    report : file
    tables : list of files
    models : list of folders
    harmonized : list of files
        Every scan's matrix, for each method that was asked for.
    """
    args = build_parser().parse_args([".", ".", "group", *map(str, options)])
    fields = ["bids_dir", "out_dir", "participants"]
    inputnode, outputnode = (
        Node(IdentityInterface(fields), "inputnode"),
        Node(IdentityInterface(_OUTPUTS), "outputnode"),
    )
    assemble = Node(AssembleStudy(options=args), "assemble", overwrite=True)  # only the store knows what is current
    methods_wf = init_methods_wf(list(reversed(METHODS)))
    workflow = Workflow(name)
    workflow.connect(
        [
            (inputnode, assemble, [(field, field) for field in fields]),
            (assemble, methods_wf, [("plan", "inputnode.plan")]),
            (methods_wf, outputnode, [(f"report.{field}", field) for field in _OUTPUTS[1:-1]]),
            (methods_wf, outputnode, [("done.out_dir", "out_dir")]),
            (methods_wf, outputnode, [("harmonized.out", "harmonized")]),
        ]
    )
    return workflow


def init_methods_wf(methods: Sequence[str]) -> Workflow:
    """All that follows the plan, for which the `inputnode` waits. `methods` are in the order of `Study.compared`."""
    workflow, inputnode = Workflow("methods_wf"), Node(IdentityInterface(["plan"]), "inputnode")

    def add(interface: SimpleInterface, name: str, **sources: Node) -> Node:
        """A node that takes the plan, and each of its other inputs from the output of that name of a source."""
        node = Node(interface, name)
        workflow.connect([(source, node, [(field, field)]) for field, source in {"plan": inputnode, **sources}.items()])
        return node

    def merge(name: str, field: str, sources: Sequence[Node]) -> Node:
        node = Node(Merge(max(1, len(sources))), name, run_without_submitting=True)
        workflow.connect([(source, node, [(field, f"in{number}")]) for number, source in enumerate(sources, 1)])
        return node

    raw = add(ReadMatrices(), "read_matrices")
    summaries = [add(Summarize(method="raw"), "summarize_raw", edges=raw)]
    scores, fits, applied = [add(Score(method="raw"), "score_raw", edges=raw)], [], []
    for method in methods:
        fits.append(add(FitModels(method=method), f"fit_{method}", edges=raw))
        applied.append(add(Harmonize(), f"apply_{method}", edges=raw, model=fits[-1]))
        summaries.append(add(Summarize(method=method), f"summarize_{method}", edges=applied[-1]))
        scores.append(add(Score(method=method), f"score_{method}", edges=raw, fold_models=fits[-1]))
    quality = add(AssessQuality(), "quality", edges=raw, summary=summaries[0])
    charted, reports_wf = add(FitCharts(), "charts", edges=raw), init_subject_reports_wf(REPORTS_A_BATCH)
    report = add(WriteGroupReport(), "report", quality=quality, charts=charted, held_out_charts=charted)
    means, done = merge("summaries", "summary", summaries), Node(Finish(), "done", run_without_submitting=True)
    workflow.connect(
        [
            (inputnode, reports_wf, [("plan", "inputnode.plan")]),
            (merge("harmonized", "harmonized", applied), reports_wf, [("out", "inputnode.harmonized")]),
            (merge("edges", "edges", [raw, *applied]), reports_wf, [("out", "inputnode.edges")]),
            (report, reports_wf, [("study", "inputnode.study")]),
            (report, done, [("out_dir", "out_dir")]),
            (reports_wf, done, [("outputnode.reports", "reports")]),
            (means, charted, [("out", "summaries")]),
            (means, report, [("out", "summaries")]),
            (merge("metrics", "metrics", scores), report, [("out", "metrics")]),
            (merge("models", "model", fits), report, [("out", "models")]),
        ]
    )
    return workflow


def write_plan(plan: GroupPlan, folder: Path) -> dict[str, str]:
    """The file `plan`, which every node takes."""
    return {"plan": write_pickle(folder / "plan.pkl", plan)}


def _paths(files: Sequence[str]) -> list[Path]:
    return [Path(file) for file in files or ()]
