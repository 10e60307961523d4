"""Print the Boutiques descriptor, made from the real parser: `python docker/descriptor.py > boutiques.json`."""

import argparse
import json
from typing import Any

from bids_mrgan import __version__, errors
from bids_mrgan.workflows.options.parser import LEVELS, build_parser
from bids_mrgan.workflows.options.values import absolute_path

# A File must exist before the run, and these need not.
_MADE_BY_THE_RUN = ("out_dir", "work_dir")


def describe() -> dict[str, Any]:
    parser = build_parser()
    inputs = [_input(action) for action in parser._actions if action.dest not in ("help", "version")]
    return {
        "name": parser.prog,
        "tool-version": __version__,
        "schema-version": "0.5",
        "description": parser.description,
        "tags": {"domain": ["neuroimaging", "fmri"], "application-type": "bids"},
        "container-image": {"type": "docker", "image": "bids_mrgan:latest", "entrypoint": True},
        "command-line": " ".join([parser.prog, *(entry["value-key"] for entry in inputs)]),
        "inputs": inputs,
        "output-files": [
            {"id": "results", "name": "The output folder", "path-template": "[OUT_DIR]"},
            {"id": "report", "name": "The group report", "path-template": "[OUT_DIR]/group.html", "optional": True},
        ],
        "error-codes": [
            {"code": error.exit_code, "description": error.__doc__} for error in errors.AppError.__subclasses__()
        ],
    }


def _input(action: argparse.Action) -> dict[str, Any]:
    flag = next((flag for flag in action.option_strings if flag.startswith("--")), None)
    entry = {"id": action.dest, "name": flag or action.dest, "value-key": f"[{action.dest.upper()}]"}
    entry |= {"description": (action.help or "") % vars(action)} | _kind(action)
    if flag:
        entry |= {"command-line-flag": flag, "optional": True}
    if choices := LEVELS if action.dest == "analysis_level" else action.choices:
        entry["value-choices"] = list(choices)
    if action.nargs:
        entry["list"] = True
    if isinstance(action.nargs, int) and action.nargs:
        entry |= {"min-list-entries": action.nargs, "max-list-entries": action.nargs}
    return entry


def _kind(action: argparse.Action) -> dict[str, Any]:
    if action.nargs == 0:
        return {"type": "Flag"}
    if action.type is absolute_path and action.dest not in _MADE_BY_THE_RUN:
        return {"type": "File"}
    name = getattr(action.type, "__name__", "")
    return {"type": "Number", "integer": name == "int"} if name in ("int", "float") else {"type": "String"}


if __name__ == "__main__":
    print(json.dumps(describe(), indent=2))
