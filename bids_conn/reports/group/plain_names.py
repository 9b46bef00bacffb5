"""What a reader calls a region or a network, and the order in which networks are shown."""

import re
from collections.abc import Iterable

from bids_conn.io.atlases.known_atlases import aal_regions

#: Yeo's networks as Schaefer's parcels name them, in their usual order.
_YEO = {
    **{"Vis": "visual", "SomMot": "somatomotor", "DorsAttn": "dorsal attention"},
    **{"SalVentAttn": "ventral attention", "Limbic": "limbic", "Cont": "frontoparietal"},
    "Default": "default",
}
_ORDER = [*_YEO.values(), "subcortex", "cerebellum"]
_LOBES = {"frontal", "parietal", "temporal", "occipital"}
#: These stand in a sentence without "network" or "lobe".
_PLACES = {"subcortex", "cerebellum", "insula", "thalamus", "brainstem"}
_SIDES = {"L": "left", "R": "right"}
_WORD = re.compile(r"[^\W_]+")
_SAYS_NOTHING = re.compile(r"[lr]h?|left|right|ctx|\d+networks", re.IGNORECASE)
#: FreeSurfer joins these to the next word.
_JOINED = re.compile(
    r"caudal|rostral|anterior|posterior|middle|inferior|superior|lateral|medial|isthmus|^pars"
    r"|transverse|(frontal|temporal)(?=pole)"
)
_SHORT = {**_YEO, "bankssts": "banks of the superior temporal sulcus"}
#: In Destrieux's names, which have one of the first two.
_DESTRIEUX = {
    **{"G": "gyrus", "S": "sulcus"},
    **{"front": "frontal", "temp": "temporal", "oc": "occipital", "pariet": "parietal"},
    **{"sup": "superior", "inf": "inferior", "med": "medial", "lat": "lateral"},
    **{"ant": "anterior", "post": "posterior", "cingul": "cingulate"},
}


def region_title(name: str, hemisphere: object) -> str:
    """Return "left insula" for Insula_L, or nothing where the name says as much."""
    if name in aal_regions().index:
        return str(aal_regions().at[name, "plain_name"])
    words = [each for each in _WORD.findall(name) if not _SAYS_NOTHING.fullmatch(each)]
    short = _SHORT | (_DESTRIEUX if {"G", "S"} & set(words) else {})
    spelled = (short.get(each) or _JOINED.sub(r"\g<0> ", each) for each in words)
    title = " ".join(" ".join([_SIDES.get(str(hemisphere), ""), *spelled]).split())
    return "" if set(title.casefold().split()) <= set(_WORD.findall(name.casefold())) else title


def network_titles(names: Iterable[str]) -> dict[str, str]:
    """Return each network's title by its name, in the order to show them."""
    titles = {name: name for name in names}
    spelled = {name: _YEO.get(name, name) for name in titles}
    # A lobe called Limbic is not Yeo's network, and two networks must not get one title.
    if not are_lobes(titles) and len(set(spelled.values())) == len(titles):
        titles = spelled
    rank = {title: position for position, title in enumerate([] if are_lobes(titles) else _ORDER)}
    return dict(sorted(titles.items(), key=lambda each: rank.get(each[1], len(rank))))


def are_lobes(names: Iterable[str]) -> bool:
    """Tell a grouping by anatomy from one by function."""
    return len(_LOBES & {name.casefold() for name in names}) > len(_LOBES) / 2


def pair_place(first: str, second: str, unit: str) -> str:
    """Write "within the visual network" or "between the frontal and parietal lobes"."""
    if first.isdecimal() and second.isdecimal():
        alone, both = f"{unit} {first}", f"{unit}s {first} and {second}"
    else:
        alone, both = (
            place_name(first, unit),
            f"{place_name(first, unit)} and {place_name(second, unit)}",
        )
        if both == f"the {first} {unit} and the {second} {unit}":
            both = f"the {first} and {second} {unit}s"
    return f"within {alone}" if first == second else f"between {both}"


def place_name(title: str, unit: str) -> str:
    """Write "the visual network", "the cerebellum" or "network 3"."""
    if title.isdecimal():
        return f"{unit} {title}"
    stands_alone = title.casefold() in _PLACES or unit in title.casefold()
    return f"the {title}" if stands_alone else f"the {title} {unit}"
