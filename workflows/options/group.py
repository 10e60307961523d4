"""The options that describe the study, choose who is in it, and set the harmonization."""

import argparse
import re
from dataclasses import fields, replace
from functools import partial
from typing import Any

from bids_mrgan.cohort.chart_files import holds_only_a_chart
from bids_mrgan.cohort.settings import GroupSettings, Selection, Training
from bids_mrgan.demographics.settings import AGE_KINDS, UNITS_PER_YEAR, Demographics
from bids_mrgan.errors import UsageError
from bids_mrgan.harmonize.methods import DEFAULT_METHOD, METHODS

from .values import absolute_path, number, spelled


def add_options(parser: argparse.ArgumentParser) -> None:
    """Add the flags of the group level."""
    _add_demographics(parser.add_argument_group("demographics"))
    _add_selection(parser.add_argument_group("who is in the study (group level)"))
    _add_harmonization(parser.add_argument_group("harmonization (group level; --model at both)"))
    report = parser.add_argument_group("trajectories and growth charts (group level)")
    report.add_argument(
        "--split-by",
        nargs="*",
        metavar="COLUMN",
        help="also fit a curve for each value of these (default: sex, state and categorical covariates)",
    )
    report.add_argument("--adjust-motion", action="store_true", help="fit curves and centiles at equal mean FD")


def _add_demographics(group: argparse._ArgumentGroup) -> None:
    group.add_argument(
        "--participants",
        type=absolute_path,
        metavar="FILE",
        help="a table of sites and ages, or the raw BIDS dataset (default: the tables in BIDS_DIR)",
    )
    column = partial(group.add_argument, metavar="COLUMN")
    column("--participant-column", help="the column of participants (default: participant_id, subject or the like)")
    column("--session-column", help="the column of visits (default: session_id, visit or the like)")
    column("--site-column", help="the column of sites, or none for one site (default: site, scanner or the like)")
    group.add_argument(
        "--site-pattern", type=_pattern, metavar="REGEX", help="the part of that column that is the site"
    )
    column("--age-column", help="the column of ages (default: age, or a name such as age_months or pma)")
    group.add_argument(
        "--age-unit",
        type=lambda text: text.lower().removesuffix("s") + "s",
        choices=list(UNITS_PER_YEAR),
        help="for ages whose table gives no unit (default: years, except for infant or pooled data)",
    )
    group.add_argument(
        "--age-kind",
        type=str.lower,
        choices=AGE_KINDS,
        help="whether they count from birth, the last menstrual period or the due date (default: as the table says, "
        "or else birth)",
    )
    column(
        "--gestation-column",
        help="weeks of gestation at birth, or none (default: birth_age, gestational_age or the like)",
    )
    column("--family-column", help="a label that relatives share; they count as one in splits, bands and tests")
    group.add_argument(
        "--covariates",
        nargs="*",
        action="extend",
        metavar="COLUMN",
        help="what to protect beside age (default: sex, with a question if another column matters)",
    )
    column("--state-column", help="asleep or awake; protected where it varies within sites")
    group.add_argument(
        "--dataset-name", metavar="NAME", help="the site, if the table has none (default: BIDS_DIR's name)"
    )


def _add_selection(group: argparse._ArgumentGroup) -> None:
    group.add_argument(
        "--age-range",
        nargs=2,
        type=number(float, -1),
        metavar=("MIN", "MAX"),
        help="corrected age in years, whatever the table has; negative before the due date",
    )
    group.add_argument(
        "--max-mean-fd", type=number(float), metavar="MM", help="exclude scans that move more on average"
    )
    group.add_argument(
        "--exclude", type=absolute_path, metavar="FILE", help="participants or scans to leave out, one a line"
    )
    group.add_argument(
        "--pool",
        type=absolute_path,
        metavar="FILE",
        help="a table of further datasets: name, and path of its participant-level output",
    )


def _add_harmonization(group: argparse._ArgumentGroup) -> None:
    group.add_argument(
        "--method",
        nargs="+",
        action="extend",
        type=str.lower,
        choices=[*METHODS, "none"],
        help="whose matrices are written (default: mrgan)",
    )
    group.add_argument("--preset", choices=("default", "paper"), help="MR-GAN's size and losses; paper needs a GPU")
    group.add_argument(
        "--epochs", type=number(int, 1), metavar="N", help="MR-GAN's training length (default: the preset's)"
    )
    group.add_argument(
        "--reference-site",
        metavar="SITE",
        help="what others are mapped to (default: the largest clean site; for ComBat and CovBat, the pooled sites)",
    )
    group.add_argument(
        "--fit-on",
        type=_condition,
        action=_Once,
        metavar="COLUMN=VALUE",
        help="fit and chart these scans, and apply to all (default: all, or with --add-sites as the model was)",
    )
    group.add_argument(
        "--model",
        type=absolute_path,
        metavar="DIR",
        help="apply this stored model and its growth chart, and fit nothing",
    )
    group.add_argument(
        "--add-sites", action="store_true", help="first extend a copy of --model to the sites that it lacks"
    )
    group.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N (default: auto)")
    group.add_argument(
        "--random-seed",
        type=number(int, 0, 2**32 - 1),
        default=0,
        metavar="N",
        help="for the fit, and the choice of held-out subjects (default: 0)",
    )


class _Once(argparse.Action):
    """For an option that users may expect to add up when it is repeated."""

    def __call__(
        self, parser: argparse.ArgumentParser, args: argparse.Namespace, value: Any, flag: str | None = None
    ) -> None:
        if getattr(args, self.dest) is not None:
            raise argparse.ArgumentError(
                self, "takes one condition. For several, mark the scans in a column of their own"
            )
        setattr(args, self.dest, value)


def _pattern(text: str) -> str:
    try:
        return re.compile(text).pattern
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text} is not a regular expression: {error}") from error


def _condition(text: str) -> tuple[str, str]:
    column, _, value = (part.strip() for part in text.partition("="))
    if not (column and value):
        raise argparse.ArgumentTypeError(f"must be COLUMN=VALUE, such as diagnosis=control, not {text}")
    return column, value


def _columns(names: list[str] | None) -> tuple[str, ...] | None:
    return None if names is None else tuple(part.strip() for name in names for part in name.split(",") if part.strip())


def demographics(args: argparse.Namespace) -> Demographics:
    """The settings that the flags of the same names give."""
    given = {field.name: getattr(args, field.name) for field in fields(Demographics)}
    return replace(Demographics(**given), covariates=_columns(args.covariates))


def carried_over(args: argparse.Namespace) -> list[str]:
    """The options of a participant-level command that its group level needs too."""
    given = {name: getattr(args, name) for name in (*vars(demographics(args)), "model")}
    return [
        word
        for name, value in given.items()
        if value is not None
        for word in spelled(f"--{name.replace('_', '-')}", value)
    ]


def group_settings(args: argparse.Namespace) -> GroupSettings:
    """The settings of the group level. Flags that contradict each other are refused."""
    _check(args)
    labels = (tuple(values or ()) for values in (args.participant_label, args.session_id, args.task_id))
    return GroupSettings(
        demographics=demographics(args),
        selection=Selection(args.age_range and tuple(args.age_range), args.max_mean_fd, args.exclude, *labels),
        training=Training(args.reference_site, args.preset or "default", args.epochs, args.random_seed),
        pool=args.pool,
        methods=tuple(
            method for method in METHODS if method in (args.method or ([] if args.model else [DEFAULT_METHOD]))
        ),
        fit_on=args.fit_on,
        model=None if args.model and holds_only_a_chart(args.model) else args.model,
        chart=args.model,
        add_sites=args.add_sites,
        device=args.device,
        split_by=_columns(args.split_by),
        adjust_motion=args.adjust_motion,
    )


def _check(args: argparse.Namespace) -> None:
    if args.age_range and args.age_range[0] > args.age_range[1]:
        raise UsageError("--age-range takes the lower age first, in years.")
    if args.add_sites and not args.model:
        raise UsageError("--add-sites extends a stored model. Name it with --model.")
    if args.model and (args.preset or args.epochs):
        raise UsageError("--model trains no network, so --preset and --epochs do not apply. Leave them out.")
    if args.model and args.fit_on and not args.add_sites:
        raise UsageError("--model fits nothing without --add-sites, so --fit-on does not apply. Leave it out.")
    if args.model and holds_only_a_chart(args.model) and set(args.method or ()) - {"none"}:
        raise UsageError(f"The chart in {args.model} is of raw matrices, and nothing is fitted. Leave out --method.")
    if args.bids_filter_file:
        raise UsageError(
            "--bids-filter-file is for the participant level. Here, use --task-id, --session-id or --exclude."
        )
