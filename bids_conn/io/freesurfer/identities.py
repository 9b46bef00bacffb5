"""Which person and session a FreeSurfer subject name stands for."""

import logging
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from bids_conn.errors import DataError
from bids_conn.io.bids.names import parse_entities, to_label
from bids_conn.io.matching import PERSON, match_names, plain_name, restore_integer
from bids_conn.io.tables.cells import is_missing

logger = logging.getLogger(__name__)

_TEMPLATE = re.compile(r"fsaverage.*|[lr]h\.EC_average|cvs_avg35.*|V1_average", re.IGNORECASE)
_LONG = ".long."


class Identity(NamedTuple):
    """What a subject name says."""

    #: ``sub``, and any of ``ses``, ``acq``, ``run`` and the like.
    entities: dict[str, str]
    longitudinal: bool = False
    #: A cross-sectional time point of someone whose others went through the longitudinal stream.
    left_behind: bool = False


def identify(names: Iterable[str]) -> dict[str, Identity]:
    """Return the identity of each name that is a scan of a person.

    Templates such as ``fsaverage`` are left out. So are the ``<timepoint>`` and ``<base>`` that
    a ``<timepoint>.long.<base>`` was made from.
    """
    people = []
    for name in names:
        if not _of_scan(name)["sub"]:
            logger.warning("%s is left out: a label needs ASCII letters or digits.", name)
        elif not _TEMPLATE.fullmatch(name):
            people.append(name)
    found = {name: Identity(_of_long_run(name), True) for name in people if _LONG in name}
    steps = {step for name in found for step in name.split(_LONG)}
    followed = {identity.entities["sub"] for identity in found.values()}
    for name in people:
        if name not in found and name not in steps:
            entities = _of_scan(name)
            found[name] = Identity(entities, left_behind=entities["sub"] in followed)
    return found


def with_session(subject: str, session: str, table: Path) -> str:
    """Return the name of a subject's scan in a session, unless the name states one itself."""
    if _LONG in subject or "ses" in _of_scan(subject):
        return subject
    label = to_label(restore_integer(session.removeprefix("ses-")))
    if is_missing(session) or not label:
        raise DataError(f"{table} has a row of {subject} without a session. Name it.")
    return f"{subject}_ses-{label}"


def spelled_as_before(names: Iterable[str], earlier: Iterable[str], table: Path) -> dict[str, str]:
    """Return each of a table's subjects as earlier tables spell it, if they have it."""
    own, known = dict.fromkeys(names), dict.fromkeys(earlier)
    unclaimed = [name for name in known if name not in own]
    matches = match_names((name for name in own if name not in known), unclaimed, PERSON, table)
    return {name: matches.get(name, name) for name in own}


def are_one_person(names: Iterable[str]) -> bool:
    """Tell whether names that get one label are one person's: 1_12 and 11_2 are not."""
    return len({plain_name(_split(name)[0], PERSON) for name in names if _LONG not in name}) < 2


def _split(name: str) -> list[str]:
    """Return the person in a name, and then any entities."""
    rest = re.sub(r"^sub-|_T1w$", "", name, flags=re.IGNORECASE)
    return re.split(r"_(?=(?:ses|acq|ce|rec|run)-)", rest, maxsplit=1)


def _of_scan(name: str) -> dict[str, str]:
    person, *tail = _split(name)
    entities = {"sub": restore_integer(person)} | parse_entities("".join(tail).replace(".", ""))
    return {key: to_label(text) for key, text in entities.items()}


def _of_long_run(name: str) -> dict[str, str]:
    timepoint, _, base = name.partition(_LONG)
    entities = _of_scan(timepoint)
    if "ses" in entities:
        return entities
    person = _of_scan(re.sub(r"[_.-]?(base|template)$", "", base) or base)["sub"]
    session = entities["sub"].removeprefix(person) or entities["sub"]
    return {**entities, "sub": person, "ses": session}
