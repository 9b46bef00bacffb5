"""Arguments to frozen settings."""

import argparse
import dataclasses
import logging
from collections.abc import Sequence
from typing import Any, NoReturn

from bids_conn import __version__
from bids_conn import option_types as values
from bids_conn.errors import UnknownLevelError, UsageError, closest, suggest
from bids_conn.models.registry import METHOD_OPTIONS
from bids_conn.option_types import Option
from bids_conn.settings import GroupSettings, ParticipantSettings
from bids_conn.workflows.options import OPTIONS, SECTIONS, as_fields

logger = logging.getLogger(__name__)

LEVELS: dict[str, type[ParticipantSettings] | type[GroupSettings]] = {
    "participant": ParticipantSettings,
    "group": GroupSettings,
}
POSITIONALS = {
    "bids_dir": "A BIDS dataset with derivatives, a derivative dataset or, with an import option, "
    "any folder. It is never written to.",
    "output_dir": "Where both levels write.",
    "analysis_level": "participant builds connectomes; group tests them.",
}
DESCRIPTION = (
    "Build functional, structural and morphological connectomes from a preprocessed MRI study, "
    "and test whether, and by which connections, they differ between groups, follow a score or "
    "change within people."
)


class Parser(argparse.ArgumentParser):
    """Raises on wrong usage, since argparse's exit code 2 is reserved in BIDS Apps."""

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message.rstrip('.')}. See {self.prog} --help.")


def options_of(level: str) -> set[str]:
    """Return the names of the options that a level takes."""
    of_methods = [option.field for option in METHOD_OPTIONS] if level == "group" else []
    return {*(field.name for field in dataclasses.fields(LEVELS[level])), *of_methods}


def default_of(option: Option) -> Any:
    """Return an option's fixed default, or None where it has none to show."""
    fields = {own.name: own for level in LEVELS.values() for own in dataclasses.fields(level)}
    default = fields[option.field].default if option.field in fields else None
    depends_on_machine = option.field in ("nprocs", "mem", "work_dir")
    return None if depends_on_machine or default is False or default == () else default


def describe(option: Option) -> str:
    """Return an option's help, with its choices and its default."""
    text, default = option.help, default_of(option)
    if isinstance(option.read, values.Choice):
        text += f" Choices: {', '.join(option.read.words)}."
    if default is not None:
        text += f" Default: {' '.join(map(str, default)) if option.takes_many else default}."
    return text


def build_parser() -> Parser:
    """Return the parser of ``bids-conn``. Options that are not given are left out of its result."""
    parser = Parser(
        prog="bids-conn",
        usage="%(prog)s BIDS_DIR OUTPUT_DIR {participant,group} [options]",
        description=DESCRIPTION,
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )
    for name, text in POSITIONALS.items():
        parser.add_argument(name, help=text, type=values.path if name.endswith("dir") else str)
    parser.add_argument("--version", "-v", action="version", version=f"bids-conn {__version__}")
    for title, options in SECTIONS.items():
        section = parser.add_argument_group(title)
        for option in options:
            section.add_argument(*option.flags.split(), help=describe(option), **_shape(option))
    return parser


def parse_settings(argv: Sequence[str] | None) -> ParticipantSettings | GroupSettings:
    """Return the settings of the level that was asked for."""
    parser = build_parser()
    namespace, unknown = parser.parse_known_args(argv)
    if unknown:
        guess = closest(unknown[0].partition("=")[0], [option.flag for option in OPTIONS])
        raise UsageError(f"'{unknown[0]}' is not understood. {guess}See bids-conn --help.")
    given = vars(namespace)
    given |= {key: tuple(value) for key, value in given.items() if isinstance(value, list)}
    level = given.pop("analysis_level")
    if level not in LEVELS:
        raise UnknownLevelError(f"'{level}' is not an analysis level. {suggest(level, LEVELS)}")
    taken = options_of(level)
    # Platforms pass one set of options to both levels, so the other level's are no error.
    if others := [option.flag for option in OPTIONS if option.field in given.keys() - taken]:
        logger.warning("Not used at the %s level: %s.", level, ", ".join(others))
    own = {key: given[key] for key in given.keys() & taken}
    return LEVELS[level](**{"work_dir": given["output_dir"] / ".work"} | as_fields(own))


def _shape(option: Option) -> dict[str, Any]:
    if not option.usage:
        return {"action": "store_true"}
    names = option.usage.rstrip("…").split()
    if len(names) > 1:
        count = "+" if option.usage.endswith("…") else len(names)
        # argparse shows a list by two names: its start, and one that repeats.
        shown = (" ".join(names[:-1]), names[-1]) if count == "+" else tuple(names)
        return {"type": option.read, "nargs": count, "metavar": shown}
    many = {"nargs": "+", "action": "extend"} if option.takes_many else {}
    return {"type": option.read, "metavar": names[0], **many}
