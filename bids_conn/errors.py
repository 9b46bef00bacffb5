"""Faults that a user can mend. Each carries its BIDS App exit code.

A message names the file, the cause and the remedy. It is printed without a traceback.
"""

import difflib
from collections.abc import Iterable


class BidsConnError(Exception):
    """Base of every fault that is reported as a plain message."""

    exit_code = 1


class InvalidDatasetError(BidsConnError):
    """The input folder is not a BIDS dataset."""

    exit_code = 16


class UnknownLevelError(BidsConnError):
    """The analysis level is neither ``participant`` nor ``group``."""

    exit_code = 17


class NothingSelectedError(BidsConnError):
    """Files exist, but the filters match none of them."""

    exit_code = 18


class UsageError(BidsConnError):
    """The options are wrong, contradict each other, or leave a choice open."""

    exit_code = 64


class DataError(BidsConnError, ValueError):
    """An input can be read, but what it holds cannot be analysed."""

    exit_code = 65


class UnusableRunError(DataError):
    """A run's files are sound, but too little of it is usable. It is left out, and is no fault."""


class MissingInputError(BidsConnError):
    """An input is absent or unreadable."""

    exit_code = 66


class UnfetchedError(MissingInputError):
    """A file of a DataLad dataset is there in name only."""


class OutputError(BidsConnError):
    """An output cannot be created."""

    exit_code = 73


class ReadWriteError(BidsConnError):
    """Reading or writing failed midway, as on a full disk."""

    exit_code = 74


class TemporaryError(BidsConnError):
    """The same command may succeed later, as when a cluster does not answer."""

    exit_code = 75


def closest(word: str, known: Iterable[str]) -> str:
    """Return "Did you mean ...? " if one of the known names is close to the word."""
    by_folded = {name.casefold(): name for name in known}
    close = difflib.get_close_matches(word.casefold(), by_folded, n=1)
    return f"Did you mean '{by_folded[close[0]]}'? " if close else ""


def suggest(word: str, known: Iterable[str]) -> str:
    """Return a sentence that lists the valid names, led by the closest one if any is close."""
    names = list(known)
    return f"{closest(word, names)}Available: {listed(names, 30)}."


def listed(names: Iterable[object], most: int = 8) -> str:
    """Join names with commas, counting those past the first ``most``."""
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - most} more" if len(texts) > most else ""
    return (", ".join(texts[:most]) or "none") + rest
