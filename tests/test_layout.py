"""The architecture that docs/architecture.md describes."""

import ast
import configparser
import hashlib
import inspect
import re
import subprocess
import sys
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

import bids_mrgan

ROOT = Path(__file__).resolve().parents[1]
ORDER = """
    __version__ errors progress compiling wording connectivity files nn atlas inputs denoise stats charts harmonize
    sklearn derivatives demographics cohort exchange simulate analysis evaluate inference reports scans workflows
    workflows.runtime workflows.options workflows.participant workflows.group workflows.slurm workflows.cli
    workflows.__main__
"""
LAYERS = ORDER.split()
SOURCES = [path for tree in ("bids_mrgan", "workflows") for path in (ROOT / tree).rglob("*.py")]


def package_of(path):
    return re.sub("^workflows", "bids_mrgan.workflows", ".".join(path.relative_to(ROOT).parts[:-1]))


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package_of(path))
            yield from (f"{module}.{alias.name}" for alias in node.names)


def test_every_package_is_installed():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    assert set(setup["options"]["packages"].split()) == set(map(package_of, SOURCES))


def height(name):
    if name.partition(".")[0] != "bids_mrgan":
        return LAYERS.index("workflows") if name.startswith("nipype") else 0
    return [place for place, layer in enumerate(LAYERS) if f"{name}.".startswith(f"bids_mrgan.{layer}.")][-1]


def test_imports_run_one_way():
    modules = {f"{package_of(path)}.{path.stem}": set(imports(path)) for path in SOURCES}
    del modules["bids_mrgan.__init__"]
    assert not [(own, name) for own, names in modules.items() for name in names if height(name) > height(own)]
    sources = {own: {*names, *(name.rpartition(".")[0] for name in names)} for own, names in modules.items()}
    TopologicalSorter(sources).prepare()  # raises if modules import each other


def test_an_upgrade_cannot_leave_old_kernels_in_numbas_cache():
    simd, kernels = ((ROOT / "bids_mrgan" / "nn" / "cpu" / name).read_text() for name in ("simd.py", "kernels.py"))
    digest = hashlib.sha256(simd.encode()).hexdigest()[:12]
    assert digest in kernels, f"Make the digest in kernels.py {digest}"


def test_the_reference_of_options_is_the_parsers():
    made = subprocess.check_output([sys.executable, ROOT / "docs" / "options.py"], text=True)
    assert made == (ROOT / "docs" / "options.md").read_text(), "Run: python docs/options.py > docs/options.md"


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_links_between_pages_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("name", bids_mrgan.__all__)
def test_a_public_name_shows_its_signature(name):
    """An annotation whose type is imported only for type checking raises NameError here, unless it is quoted."""
    assert inspect.signature(getattr(bids_mrgan, name)).parameters
