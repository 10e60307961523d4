"""The architecture that docs/architecture.md describes."""

import ast
import configparser
import re
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
LAYERS = [
    "__version__ errors atomic compiling progress reading numeric tables connectivity nn",
    "atlas",
    "inputs denoise harmonize",
    "derivatives",
    "cohort simulate",
    "analysis",
    "evaluate reports",
    "workflows",
]
HEIGHT = {name: height for height, layer in enumerate(LAYERS) for name in layer.split()}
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


def test_imports_run_one_way():
    upward = []
    for path in set(SOURCES) - {ROOT / "bids_mrgan" / "__init__.py"}:
        own = HEIGHT[f"{package_of(path)}.{path.stem}".split(".")[1]]
        for name in imports(path):
            top, part, *_ = f"{name}.".split(".")
            needed = HEIGHT[part] if top == "bids_mrgan" else HEIGHT["workflows"] if top == "nipype" else 0
            upward += [f"{path.relative_to(ROOT)} imports {name}"] * (needed > own)
    assert not upward


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_links_between_pages_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
