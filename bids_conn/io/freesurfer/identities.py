"""Which person and session a FreeSurfer subject name stands for."""

import logging
import re
from collections.abc import Iterable
from typing import NamedTuple

from bids_conn.io.bids.names import parse_entities, to_label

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


def _of_scan(name: str) -> dict[str, str]:
    rest = re.sub(r"^sub-|_T1w$", "", name, flags=re.IGNORECASE)
    label, *tail = re.split(r"_(?=(?:ses|acq|ce|rec|run)-)", rest, maxsplit=1)
    entities = parse_entities("".join(tail).replace(".", ""))
    return {"sub": to_label(label), **{key: to_label(value) for key, value in entities.items()}}


def _of_long_run(name: str) -> dict[str, str]:
    timepoint, _, base = name.partition(_LONG)
    entities = _of_scan(timepoint)
    if "ses" in entities:
        return entities
    person = _of_scan(re.sub(r"[_.-]?(base|template)$", "", base) or base)["sub"]
    session = entities["sub"].removeprefix(person) or entities["sub"]
    return {**entities, "sub": person, "ses": session}
