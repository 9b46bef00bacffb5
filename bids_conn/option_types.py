"""What an option is, and the readers that turn its text into a value or say what was expected."""

import re
from argparse import ArgumentTypeError
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from math import inf
from pathlib import Path
from typing import Any, NamedTuple

from bids_conn.errors import suggest

_MEGABYTES = {"K": 1e-3, "": 1, "M": 1, "G": 1e3, "T": 1e6}


class Option(NamedTuple):
    """One option of the command line. Its default is that of the setting with the same name."""

    #: The name, then its aliases, separated by spaces.
    flags: str
    #: What to type after it: nothing for a switch, and a final "…" for one or more values.
    usage: str
    help: str
    read: Callable[[str], Any] = str
    #: For a list: a platform's form gives its first value alone, and any others in a second field.
    has_leading_value: bool = False

    @property
    def flag(self) -> str:
        """The main spelling."""
        return self.flags.split()[0]

    @property
    def field(self) -> str:
        """The settings field that receives the value."""
        return self.flag.removeprefix("--").replace("-", "_")

    @property
    def takes_many(self) -> bool:
        """Whether the value is a list."""
        return self.usage.endswith("…") or " " in self.usage


@dataclass(frozen=True)
class Number:
    """A number within bounds."""

    kind: type[int] | type[float]
    least: float = 0
    most: float = inf
    above_least: bool = False

    def __call__(self, text: str) -> float:
        lower = f"above {self.least}" if self.above_least else f"of at least {self.least}"
        upper = f" and at most {self.most}" if self.most < inf else ""
        noun = "a whole number" if self.kind is int else "a number"
        fault = ArgumentTypeError(f"'{text}' is not {noun} {lower}{upper}.")
        try:
            value = self.kind(text)
        except ValueError:
            raise fault from None
        too_small = value < self.least or (self.above_least and value == self.least)
        if too_small or not value <= self.most or value == inf:
            raise fault
        return value


class Choice:
    """One of some words, in any letter case."""

    def __init__(self, words: Iterable[str]) -> None:
        self.words = list(words)

    def __call__(self, text: str) -> str:
        word = text.lower().replace("_", "-")
        if word not in self.words:
            raise ArgumentTypeError(f"'{text}' is not known. {suggest(text, self.words)}")
        return word


def path(text: str) -> Path:
    """Return an absolute path. Links are not followed: DataLad's point into its own store."""
    return Path(text).expanduser().absolute()


def label(prefix: str) -> Callable[[str], str]:
    """Return a reader of labels that may be given with their prefix."""
    return lambda text: text.removeprefix(f"{prefix}-")


def label_or_path(text: str) -> str:
    """Return a file's absolute path, or else a label as it is."""
    is_file = (
        "/" in text or re.search(r"\.[a-z]{3,4}$", text, re.IGNORECASE) or path(text).is_file()
    )
    return str(path(text)) if is_file else text


def megabytes(text: str) -> int:
    """Read an amount of memory such as 8000, 8G or 8GB."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([KMGT]?)B?", text.upper())
    amount = int(float(match[1]) * _MEGABYTES[match[2]]) if match else 0
    if amount < 1:
        raise ArgumentTypeError(f"'{text}' is not an amount of memory. Write 8000 (MB) or 8G.")
    return amount


def named(read_value: Callable[[str], str]) -> Callable[[str], tuple[str, str]]:
    """Return a reader of NAME=VALUE."""

    def read(text: str) -> tuple[str, str]:
        name, _, value = text.partition("=")
        if not name or not value:
            raise ArgumentTypeError(f"'{text}' needs a connectome's name first, as in FA={text}.")
        return name, read_value(value)

    return read


def scheme(text: str) -> str:
    """Read a cross-validation scheme."""
    if text.lower() in ("loo", "site"):
        return text.lower()
    if not text.isdecimal() or int(text) < 2:
        raise ArgumentTypeError(f"'{text}' is not a number of folds (2 or more), loo or site.")
    return str(int(text))


def count_or_auto(text: str) -> int | str:
    """Read a positive whole number, or ``auto``."""
    if text.lower() == "auto":
        return "auto"
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"'{text}' is neither a positive whole number nor auto.")
    return int(text)


def folder_name(text: str) -> str:
    """Read a name that stays one folder."""
    if not re.fullmatch(r"[^./\\][^/\\]{0,199}", text):
        raise ArgumentTypeError(f"'{text}' must be a plain name: no slash, and no dot first.")
    return text


POSITIVE = Number(float, 0, above_least=True)
