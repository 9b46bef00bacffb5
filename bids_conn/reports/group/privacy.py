"""A report is sent to others. It names no folder, and quotes no row of the participants table."""

import re
from collections.abc import Iterable
from pathlib import PurePosixPath

import pandas as pd

from bids_conn.io.store.results import SavedAnalysis

# A folder's name may hold spaces. A word with a dot, a comma or a colon ends the path instead.
_FOLDERS = re.compile(r"(?<![\w./*?}-])(?:file://)?/(?:(?:[^/\s.,:]+ ){0,5}[^/\s]+/)+")
_NOT_COMPARED = re.compile(r"(The groups are not compared on .*?\.) /.*", re.DOTALL)


def for_readers(saved: SavedAnalysis) -> SavedAnalysis:
    """Return the analysis with what only its owner should see taken out."""
    paths = [each for each in _texts(saved.settings["Settings"].values()) if each.startswith("/")]
    excluded, balance = saved.tables["excluded"], saved.tables["balance"]
    reasons = {text: without_folders(text, paths) for text in excluded["reason"].unique()}
    # A row without an id is known by its first cells.
    is_nameless = excluded["reason"].astype(str).str.endswith("has no id.")
    numbered = "unnamed row " + is_nameless.cumsum().astype(str)
    excluded = excluded.assign(
        id=excluded["id"].mask(is_nameless, numbered),
        reason=excluded["reason"].map(reasons).astype(str),
    )
    notes = [
        without_folders(_NOT_COMPARED.sub(r"\1", each), paths) for each in saved.settings["Notes"]
    ]
    if saved.settings["FormatVersion"] == 1:
        balance = _without_summaries(balance)
    tables = saved.tables | {"excluded": excluded, "balance": balance}
    return SavedAnalysis(saved.folder, saved.settings | {"Notes": notes}, tables)


def without_folders(text: str, paths: Iterable[str]) -> str:
    """Cut absolute paths down to a file's name. The folders of ``paths`` may have any name."""
    folders = {str(each) for path in map(PurePosixPath, paths) for each in (path, *path.parents)}
    for folder in sorted((each for each in folders if " " in each), key=len, reverse=True):
        text = text.replace(folder, folder.replace(" ", "_"))
    return _FOLDERS.sub("", text)


def _texts(values: Iterable[object]) -> Iterable[str]:
    for value in values:
        if isinstance(value, list):
            yield from _texts(value)
        elif isinstance(value, str):
            yield value


def _without_summaries(balance: pd.DataFrame) -> pd.DataFrame:
    """In format version 1, a summary may be free text or describe one person."""
    is_private = balance["adjusted"] != "asked"
    hidden = {
        name: balance[name].mask(is_private, "not shown") for name in ("negative", "positive")
    }
    return balance.assign(**hidden)
