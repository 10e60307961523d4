"""Sphinx's settings. Build the manual with `./run sphinx-build -W docs docs/_build`."""

import bids_mrgan

project, release, copyright = "bids_mrgan", bids_mrgan.__version__, "The bids_mrgan developers"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["_build"]
html_theme = "furo"
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 4
default_role = "literal"  # docstrings put code in single backticks, as Markdown does
autodoc_member_order = "bysource"
autodoc_typehints = "none"  # the docstrings give shapes and units, which say more
napoleon_use_ivar = True
