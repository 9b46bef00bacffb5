"""The verdict's statement of where the connectomes differ, which way and by how much."""

from typing import NamedTuple

import pandas as pd

from bids_conn.phrases import counted, joined
from bids_conn.reports.group.edge_sets import ENDS
from bids_conn.reports.group.findings import CONNECTOME, Findings, Key
from bids_conn.reports.group.network_results import NetworkResults, network_results, units_of
from bids_conn.reports.group.quantities import PLAIN, quantity_of
from bids_conn.reports.group.region_set_names import PAIR
from bids_conn.reports.wording import interval, number

_MOST_CONNECTOMES, _MOST_DIRECTIONS, _MOST_PLACES = 3, 3, 2


class _Shifts(NamedTuple):
    """One connectome's significant means, strongest first, each with its ``place``."""

    rows: pd.DataFrame
    #: The columns that name a row, and what "{}" rows are called.
    ends: list[str]
    counted: str


def where(findings: Findings) -> str:
    """Speak of pairs of networks where their means are significant, and otherwise of edges."""
    if findings.is_applied or findings.is_version_1 or not findings.is_tested:
        return ""
    results = network_results(findings)
    shifts = _shifts(findings, results)
    sentences = []
    for label, own in list(shifts.items())[:_MOST_CONNECTOMES]:
        first, *rest = _directions(findings, own, 1 if len(shifts) > 1 else _MOST_PLACES)[
            :_MOST_DIRECTIONS
        ]
        sentences += [f"in {label}, {first}" if findings.has_several else first, *rest]
    if others := list(shifts)[_MOST_CONNECTOMES:]:
        sentences.append(f"there are findings in {joined(others, 5)} too")
    sentences += _without_direction(findings, results)
    for edge in findings.shifted_edges.head(1).to_dict("records"):
        label = findings.connectome_label(edge)
        if label in shifts and shifts[label].ends == PAIR:
            place = f"{edge['node_a']} and {edge['node_b']}"
            place += f" in {label}" if findings.has_several else ""
            sentences.append(f"the strongest edge joins {place} ({_size(findings, edge, False)})")
    return " ".join(f"{each[0].upper()}{each[1:]}." for each in sentences)


def _shifts(findings: Findings, results: list[NetworkResults]) -> dict[str, _Shifts]:
    """Return them by the connectome's label. A join adds nothing to what is said of its parts."""
    found = [
        _Shifts(rows, PAIR, f"in {{}} of {counted(len(each.pairs), 'pair')} of {each.unit}s")
        for each in results
        if len(rows := each.pairs[each.pairs["is_shifted"]])
    ]
    for _, rows in findings.shifted_edges.groupby(CONNECTOME, sort=False):
        places = "between " + rows["node_a"] + " and " + rows["node_b"]
        found.append(_Shifts(rows.assign(place=places), ENDS, "at {} edges"))
    said = {each.rows["connectome"].iloc[0] for each in found}
    shifts: dict[str, _Shifts] = {}
    for each in found:
        key = each.rows.iloc[0]
        if key["connectome"] == key["modality"] or not said.issuperset(each.rows["modality"]):
            shifts.setdefault(findings.connectome_label(key), each)
    return shifts


def _directions(findings: Findings, shifts: _Shifts, most_named: int) -> list[str]:
    """Write "connectivity is weaker in ASD in 5 of 45 pairs of networks, most of all within…"."""
    clauses: list[str] = []
    for (modality, group), rows in shifts.rows.groupby(["modality", "higher_in"], sort=False):
        named = rows.head(most_named)
        first, *others = named.to_dict("records")
        quantity = quantity_of(findings, first, modality)
        subject = "it" if clauses else quantity.noun
        subject = subject if modality == first["connectome"] else f"{quantity.noun} in {modality}"
        # Where correlations are negative, a lower one is no weaker.
        medians = findings.tables["percentiles"].merge(named[[*CONNECTOME, *shifts.ends]])["p50"]
        degrees = quantity.degrees if medians.min() > 0 and not findings.is_paired else PLAIN
        sizes = [_size(findings, first, True), *(_size(findings, row, False) for row in others)]
        places = joined(
            f"{place} ({size})" for place, size in zip(named["place"], sizes, strict=True)
        )
        if len(rows) > len(named):
            places = f"{shifts.counted.format(f'{len(rows):,}')}, most of all {places}"
        clauses.append(f"{subject} {_predicate(findings, group, degrees)} {places}")
    return clauses


def _predicate(findings: Findings, group: str, degrees: tuple[str, str]) -> str:
    spoken, code = findings.spoken_groups, findings.groups.index(group)
    if findings.is_score:
        return findings.direction(group)
    if len(spoken) > 2:
        return f"differs, with the highest mean in {spoken[code]},"
    return f"is {degrees[code]} in {spoken[1]}"


def _size(findings: Findings, row: Key, with_interval: bool) -> str:
    text = f"{findings.words.effect_symbol} = {number(row[findings.words.effect])}"
    is_shown = with_interval and pd.notna(row["effect_low"])
    return f"{text}, 95% interval {interval(row)}" if is_shown else text


def _without_direction(findings: Findings, results: list[NetworkResults]) -> list[str]:
    """Speak of the pairs that only the sum of their edges' evidence finds."""
    if not (found := [each for each in results if len(each.found)]):
        return [f"no pair of {units_of(results)} is significant as a whole"] if results else []
    rows = pd.concat(each.found.assign(label=each.label) for each in found)
    rows = rows[~findings.repeats_a_part(rows, PAIR) & ~rows["is_shifted"].to_numpy()]
    sentences = []
    if len(rows):
        places = rows["place"] + (" in " + rows["label"] if findings.has_several else "")
        more = "more " if any(each.pairs["is_shifted"].any() for each in found) else ""
        pairs = f"in {len(rows):,} {more}pairs of {units_of(found)}"
        sentences.append(
            f"{pairs if len(rows) > _MOST_PLACES else joined(places)}, some edges "
            f"{findings.say(findings.words.edge_claim[1])}, but the mean is not significant"
        )
    return sentences
