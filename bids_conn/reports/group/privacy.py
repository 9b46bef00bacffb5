"""A report is sent to others. It names no participant and no folder, and quotes no table's row.

Stored notes and reasons are finished sentences, so their ids are taken out here.
"""

import re
from collections.abc import Iterable, Set
from pathlib import PurePosixPath

import pandas as pd

from bids_conn.io.store.results import SETTINGS, SavedAnalysis

# A folder's name may hold spaces. A word with a dot, a comma or a colon ends the path instead.
_FOLDERS = re.compile(r"(?<![\w./*?}-])(?:file://)?/(?:(?:[^/\s.,:]+ ){0,5}[^/\s]+/)+")
_NOT_COMPARED = re.compile(r"(The groups are not compared on .*?\.) /.*", re.DOTALL)
_ID = re.compile(r"sub-(?:[^\W_]|\+)+")
_FILE = re.compile(r"[^\s'\"(),;:]+\.\d?[A-Za-z]\w*")
#: Stands for any id. It stays in the name of a BIDS file.
_ANYONE = "sub-*"
_ONE = r"sub-\*(?![\w/]|\.\w)"
#: Such as "A, B and 3 more", "A and B, C and D" or "A (as B), C (as D)".
_PEOPLE = rf"{_ONE}(?:(?:, | and ){_ONE}| \(as {_ONE}\))*(?: and [\d,]+ more)?"


def for_readers(saved: SavedAnalysis) -> SavedAnalysis:
    """Return the analysis with what only its owner should see taken out."""
    paths = [text for text in _texts(saved.settings["Settings"].values()) if text.startswith("/")]
    excluded, balance = saved.tables["excluded"], saved.tables["balance"]
    ids = set(saved.tables["sample"]["participant_id"])
    ids.update(_ID.findall(" ".join(excluded["id"].dropna())))
    texts = {text: without_folders(text, paths) for text in excluded["reason"].unique()}
    reasons = [
        _without_ids(_without_own_files(texts[text], str(name)), ids)
        for name, text in excluded[["id", "reason"]].to_numpy()
    ]
    # A row without an id is known by its first cells.
    has_id = excluded["id"].astype(str).str.startswith("sub-")
    is_nameless = (excluded["kind"] == "participant") & ~has_id
    numbered = "unnamed row " + is_nameless.cumsum().astype(str)
    excluded = excluded.assign(
        id=excluded["id"].mask(is_nameless, numbered),
        reason=pd.Series(reasons, excluded.index, str),
    )
    notes = [
        _note_without_ids(without_folders(_NOT_COMPARED.sub(r"\1", note), paths), ids)
        for note in saved.settings["Notes"]
    ]
    if saved.settings["FormatVersion"] == 1:
        # There, a summary may be free text or describe one person.
        is_private, sides = balance["adjusted"] != "asked", ("negative", "positive")
        hidden = {side: balance[side].mask(is_private, "not shown") for side in sides}
        balance = balance.assign(**hidden)
    tables = saved.tables | {"excluded": excluded, "balance": balance}
    return SavedAnalysis(saved.folder, saved.settings | {"Notes": notes}, tables)


def without_folders(text: str, paths: Iterable[str]) -> str:
    """Cut absolute paths down to a file's name. The folders of ``paths`` may have any name."""
    folders = {str(part) for path in map(PurePosixPath, paths) for part in (path, *path.parents)}
    for folder in sorted((name for name in folders if " " in name), key=len, reverse=True):
        text = text.replace(folder, folder.replace(" ", "_"))
    return _FOLDERS.sub("", text)


def _without_ids(text: str, ids: Set[str]) -> str:
    """Drop a list of participants that ends a sentence after a colon, and put words for others."""
    text = _ID.sub(lambda found: _ANYONE if found[0] in ids else found[0], text)
    text = re.sub(rf": {_PEOPLE}(?=\.(?: |$))", "", text)
    return re.sub(
        _PEOPLE, lambda found: "a participant" if found[0] == _ANYONE else "some participants", text
    )


def _note_without_ids(note: str, ids: Set[str]) -> str:
    text = _without_ids(note, ids)
    return note if text == note else f"{text} The ids are under Notes in {SETTINGS}."


def _without_own_files(reason: str, name: str) -> str:
    """Hide an imported file's name, which may hold a site or a group beside the id's label."""
    if not (own := _ID.match(name)):
        return reason
    label = own[0].removeprefix("sub-").lstrip("0").casefold() or "0"

    def hide(file: re.Match[str]) -> str:
        is_private = label in file[0].casefold() and not file[0].startswith(own[0])
        return "a file" if is_private else file[0]

    return _FILE.sub(hide, reason)


def _texts(values: Iterable[object]) -> Iterable[str]:
    for value in values:
        if isinstance(value, list | tuple):
            yield from _texts(value)
        elif isinstance(value, str):
            yield value
