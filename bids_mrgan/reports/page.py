"""Filling a template to make one HTML file that opens offline."""

import re
from functools import cache
from pathlib import Path

import jinja2
from markupsafe import Markup, escape

from .. import __version__
from ..files.atomic import write_text


def number(value: float | None, digits: int = 2) -> str:
    """Text for a number that may be missing."""
    return "n/a" if value is None or value != value else f"{value:z,.{digits}f}"


def with_code(text: str) -> Markup:
    """A sentence from the log, with its options and whatever is in backticks set as code."""
    return Markup(re.sub(r"`([^`]+)`|(?<!\S)(--[a-z][a-z-]*)", r"<code>\1\2</code>", str(escape(text))))


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bids_mrgan.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": number, "with_code": with_code}
    environment.globals["version"] = __version__
    return environment


def render(template: str, **context: object) -> Markup:
    """Fill `templates/<template>`. Every value is escaped."""
    return Markup(_environment().get_template(template).render(context))


def write_page(path: Path, template: str, **context: object) -> None:
    """Write a template that extends base.html."""
    write_text(path, str(render(template, **context)))
