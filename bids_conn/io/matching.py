"""Match the names of people, sessions, tasks and nodes between files.

Programs respell names: R turns hyphens into dots, and a spreadsheet drops leading zeros. So letter
case, punctuation and padding are ignored, as long as that leaves the names distinct.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

from bids_conn.errors import DataError, listed


class NameKind(NamedTuple):
    """What is named."""

    noun: str
    #: What may stand before a name without being part of it, as a regular expression.
    prefix: str


PERSON = NameKind("id", r"sub-\s*|sub[_ .]?(?=\d)")
SESSION = NameKind("session", r"ses-|ses[_ .]?(?=\d)")
TASK = NameKind("task", r"task-")
# R and MATLAB put an X before a name that starts with a digit.
NODE = NameKind("node", r"x(?=\d+[^\d])")
#: What tells scans apart, by the entity's short key.
SCAN_LABELS = {"sub": PERSON, "ses": SESSION, "task": TASK, "run": NameKind("run", "run-")}


def match_names(
    names: Iterable[str], known: Iterable[str], kind: NameKind, source: object
) -> dict[str, str]:
    """Return the known name that each name stands for. A name that stands for none is absent.

    The closest spelling wins, and no known name is given to two names, unless they differ only by
    the prefix of BIDS or by a spreadsheet's ``.0``.

    Parameters
    ----------
    names, known
        Either may hold repeats.
    source
        The file or option that holds ``names``, for messages.

    Raises
    ------
    DataError
        If a name could be either of two known ones, or two names could be the same known one.
    """
    names, known = list(dict.fromkeys(names)), list(dict.fromkeys(known))
    if set(names) <= set(known):
        return {name: name for name in names}
    matches: dict[str, str] = {}
    for spell_name, spell_known in _spellings(kind):
        taken = set(matches.values())
        candidates = _grouped((name for name in known if name not in taken), spell_known)
        unmatched = _grouped((name for name in names if name not in matches), spell_name)
        for spelling in (key for key in unmatched if key in candidates):
            own, found = unmatched[spelling], candidates[spelling]
            if len(found) > 1:
                raise DataError(
                    f"{source}: the {kind.noun} '{own[0]}' could be {' or '.join(sorted(found))}. "
                    "Write it in full; in a spreadsheet, format the column as text to keep leading "
                    "zeros."
                )
            if len({_bare(name, kind) for name in own}) > 1:
                raise DataError(
                    f"{source}: {listed(map(repr, own))} could each be the {kind.noun} {found[0]}. "
                    "If they are the same, write them alike; if not, write each in full."
                )
            matches |= dict.fromkeys(own, found[0])
    return {name: matches[name] for name in names if name in matches}


def plain_name(name: str, kind: NameKind) -> str:
    """Return a name without prefix, letter case, punctuation and padding."""
    return re.sub(r"(?<!\d)0+(?=\d)", "", _unpunctuated(name, kind))


def restore_integer(text: str) -> str:
    """Return 100307 for a spreadsheet's 100307.0 and MATLAB's 1.0030700e+05; other text stays."""
    if re.fullmatch(r"[1-9]([.,]\d+)?e\+\d\d", text):
        number = float(text.replace(",", "."))
        return str(int(number)) if number.is_integer() else text
    return re.sub(r"^(\d+)[.,]0*$", r"\1", text)


def match_rows(names: Sequence[str], known: Iterable[str], source: object) -> dict[str, int]:
    """Return the position among a file's node names of each known node that it has."""
    matches = match_names(names, known, NODE, source)
    return {matches[name]: row for row, name in enumerate(names) if name in matches}


def _spellings(kind: NameKind) -> list[tuple[Callable[[str], str], Callable[[str], str]]]:
    """Return ever looser ways to compare: how a name is spelled, and how a known one is."""
    bare, plain = partial(_bare, kind=kind), partial(plain_name, kind=kind)
    padding_kept = partial(_unpunctuated, kind=kind)

    def folded(name: str) -> str:
        return bare(name).casefold()

    def as_label(name: str) -> str:
        return re.sub(r"[^0-9a-z]", "", folded(name))

    alike = [(spell, spell) for spell in (bare, folded, padding_kept)]
    # A BIDS label keeps only letters and digits, so 1_12 became 112. It never becomes 11_2.
    return [*alike, (as_label, folded), (folded, as_label), (plain, plain)]


def _bare(name: str, kind: NameKind) -> str:
    """Drop what is never part of a name: spaces around it, ``sub-``, and the ``.0`` of a float."""
    name = name.strip()
    if kind is not NODE:
        name = re.sub(r"(?i)^(sub|ses|task)-\s*", "", name)
    return restore_integer(name)


def _unpunctuated(name: str, kind: NameKind) -> str:
    """Keep letters and digits, and a dot where punctuation parted two numbers."""
    folded = unicodedata.normalize("NFKC", _bare(name, kind)).casefold()
    parted = re.sub(r"(?<=\d)[\W_]+(?=\d)", "\0", re.sub(f"^({kind.prefix})", "", folded))
    return re.sub(r"[^\w\0]|_", "", parted).replace("\0", ".")


def _grouped(names: Iterable[str], spell: Callable[[str], str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for name in names:
        if spelling := spell(name):
            groups[spelling].append(name)
    return groups
