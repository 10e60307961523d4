"""Print the reference of options, made from the real parsers: `python docs/options.py > docs/options.md`."""

import argparse
from collections.abc import Iterator

from bids_mrgan.workflows.cli import tools
from bids_mrgan.workflows.options.parser import build_parser

INTRODUCTION = """# Options

Every option of both commands, as `--help` gives it. `python docs/options.py > docs/options.md` writes this page."""


def spelling(action: argparse.Action) -> str:
    value = action.metavar or (f"{{{','.join(action.choices)}}}" if action.choices else action.dest.upper())
    value = " ".join(value) if isinstance(value, tuple) else value
    forms = {0: "", "?": f"[{value}]", "*": f"[{value} ...]", "+": f"{value} ..."}
    return f"`{' '.join(filter(None, [', '.join(action.option_strings), forms.get(action.nargs, value)]))}`"


def section(name: str, parser: argparse.ArgumentParser) -> Iterator[str]:
    yield f"\n## {name}\n\n{parser.description}"
    for group in parser._action_groups:
        shown = [one for one in group._group_actions if one.dest != "help" and one.help != argparse.SUPPRESS]
        if shown:
            yield f"\n| {group.title[0].upper()}{group.title[1:]} | |\n|---|---|"
            yield from (f"| {spelling(action)} | {action.help % vars(action)} |" for action in shown)


if __name__ == "__main__":
    lines = [INTRODUCTION, *section("bids_mrgan", build_parser())]
    for name, parser in tools.build_parser()._subparsers._group_actions[0].choices.items():
        lines += section(f"mrgan {name}", parser)
    print("\n".join(lines))
