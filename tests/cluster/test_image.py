"""What can be checked of the image without building it. docker/build.sh checks the rest."""

import configparser
import json
import os
import platform
import re
import runpy
import shlex
from pathlib import Path

import boutiques
import pytest
from packaging.requirements import Requirement

from bids_mrgan.workflows.options.parser import build_parser
from bids_mrgan.workflows.runtime import kernels, resources

ROOT = Path(__file__).resolve().parents[2]
HASWELL = "fpu ssse3 fma cx16 sse4_1 sse4_2 movbe popcnt avx f16c lahf_lm abm bmi1 avx2 bmi2"


def test_the_locked_versions_meet_the_requirements():
    config = configparser.ConfigParser()
    config.read(ROOT / "setup.cfg")
    text = (ROOT / "docker/requirements.txt").read_text() + (ROOT / "docker/versions.sh").read_text()
    locked = dict(re.findall(r"([\w-]+)==([\w.]+)", text))
    for requirement in map(Requirement, config["options"]["install_requires"].strip().splitlines()):
        assert locked.get(requirement.name.lower(), "0") in requirement.specifier, f"{requirement}: run docker/lock.sh"


def test_both_recipes_take_the_same_files_and_set_the_same_variables():
    docker, singularity = ((ROOT / name).read_text() for name in ("Dockerfile", "Singularity.def"))
    variables = re.search(r"^ENV (.*?)\n\n", docker, re.S | re.M)[1].replace("\\", "").split()
    assert variables == re.findall(r"export (\S+)", singularity)
    files = re.findall(r"^!(\S+)", (ROOT / ".dockerignore").read_text(), re.M)
    assert files == re.findall(r"(\S+) /opt/source/\1\n", singularity)


@pytest.mark.parametrize(
    ("machine", "flags", "target"),
    [
        ("x86_64", f"{HASWELL} avx512f avx512dq avx512cd avx512bw avx512vl", "x86-64-v4"),
        ("x86_64", f"{HASWELL} avx512f avx512cd avx512er", "x86-64-v3"),  # Xeon Phi
        ("x86_64", HASWELL, "x86-64-v3"),
        ("x86_64", "fpu ssse3 cx16 sse4_1 sse4_2 popcnt avx f16c lahf_lm", "generic"),  # Ivy Bridge
        ("aarch64", HASWELL, "generic"),
    ],
)
def test_each_processor_gets_kernels_that_it_can_run(monkeypatch, machine, flags, target):
    monkeypatch.setattr(platform, "machine", lambda: machine)
    assert kernels.best_target(f"processor\t: 0\nflags\t\t: {flags}\nbugs\t\t: none\n") == target


@pytest.mark.skipif(platform.system() != "Linux", reason="images run Linux")
def test_a_job_gets_its_own_copy_of_the_kernels(monkeypatch, tmp_path):
    for target in kernels.targets():
        (tmp_path / target).mkdir()
        (tmp_path / target / "kernel").write_text(target)
    monkeypatch.setattr(os, "environ", {"HOME": str(tmp_path), "BIDS_MRGAN_KERNELS": str(tmp_path)})
    resources.prepare_environment(tmp_path / "work")
    cache = Path(os.environ["NUMBA_CACHE_DIR"])
    assert cache.is_relative_to(tmp_path / "work")
    assert (cache / "kernel").read_text() == os.environ["NUMBA_CPU_NAME"]


def test_the_descriptor_is_current_and_valid():
    made = runpy.run_path(ROOT / "docker/descriptor.py")["describe"]()
    stored = ROOT / "boutiques.json"
    assert json.loads(stored.read_text()) == made, "run: python docker/descriptor.py > boutiques.json"
    boutiques.validate(str(stored))  # raises if it is not


def test_the_parser_takes_what_boutiques_makes_of_the_descriptor():
    values = {"participant_label": ["01", "02"], "fd_thresh": 0.2, "epochs": 3, "age_range": [0, 2], "dry_run": True}
    invocation = json.dumps({"bids_dir": "/in put", "out_dir": "/out", "analysis_level": "group"} | values)
    command = boutiques.execute("simulate", str(ROOT / "boutiques.json"), "-i", invocation).shell_command
    args = build_parser().parse_args(shlex.split(command)[1:])
    assert {name: getattr(args, name) for name in values} == values
    assert (args.bids_dir, args.analysis_level) == (Path("/in put"), "group")
