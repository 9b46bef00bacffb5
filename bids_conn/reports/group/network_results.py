"""The tests of networks, connectome by connectome."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bids_conn.io.atlases.known_atlases import aal_regions
from bids_conn.io.store.results import SURVIVAL
from bids_conn.phrases import counted
from bids_conn.reports.group.findings import CONNECTOME, Findings, Key, strongest_first
from bids_conn.reports.group.region_set_names import PAIR, tested_sets


@dataclass(frozen=True)
class NetworkResults:
    """One connectome's pairs of networks."""

    key: Key
    label: str
    #: The title of each network that is in a pair, by its name, in the order to show them.
    titles: dict[str, str]
    #: ``network`` or ``lobe``, or what they are called where ``--edges-of`` keeps only a part.
    unit: str
    #: The sentence of a caption that says so, or nothing.
    remark: str
    #: Whether they are the functional networks that AAL's regions overlap most.
    is_approximate: bool
    #: The rows of the ``mean`` test, strongest first, with ``p_any``, ``place``, and whether the
    #: mean is significant (``is_shifted``), or either test (``is_finding``).
    pairs: pd.DataFrame
    #: The end of a scale of colours. Past the intervals, so effects within chance are pale.
    reach: float

    @property
    def found(self) -> pd.DataFrame:
        """The significant pairs, those with a direction first."""
        rows = self.pairs[self.pairs["is_finding"]]
        return rows.sort_values("is_shifted", ascending=False, kind="stable")


def network_results(findings: Findings) -> list[NetworkResults]:
    """Return each tested connectome's, those with the most findings first and joins last."""
    table = findings.tables["networks"] if findings.is_tested else findings.tables["networks"][:0]
    results = [_results(findings, rows) for _, rows in table.groupby(CONNECTOME, sort=False)]
    return sorted(
        results,
        key=lambda each: (each.found.empty, "+" in each.key["connectome"], -len(each.found)),
    )


def found_pairs(findings: Findings) -> str:
    """Return "3 pairs of networks", or nothing. One found in several connectomes counts once."""
    results = [each for each in network_results(findings) if len(each.found)]
    places = {
        (findings.side_of(each.key["connectome"]), place)
        for each in results
        for place in each.found["place"]
    }
    return f"{counted(len(places), 'pair')} of {units_of(results)}" if places else ""


def units_of(results: list[NetworkResults]) -> str:
    """Return "networks", "lobes" or "networks or lobes"."""
    return " or ".join(sorted({f"{each.unit}s" for each in results}, reverse=True))


def _results(findings: Findings, rows: pd.DataFrame) -> NetworkResults:
    key = rows.iloc[0][CONNECTOME].to_dict()
    nodes = findings.rows_of("nodes", key, CONNECTOME)
    sets = tested_sets(findings, key)
    used = set(rows[PAIR].to_numpy().ravel())
    titles = {name: title for name, title in sets.titles.items() if name in used}
    any_p = rows[rows["test"] == "any"][[*PAIR, "p_fwer"]].rename(columns={"p_fwer": "p_any"})
    # A pair survives a check by either of its significant tests; the more robust one speaks.
    survival = rows.groupby(PAIR, as_index=False)[list(SURVIVAL)].max()
    means = rows[rows["test"] == "mean"].drop(columns=list(SURVIVAL))
    pairs = means.merge(any_p, on=PAIR).merge(survival, on=PAIR)
    pairs = strongest_first(pairs, findings.words.effect)
    pairs = pairs.assign(
        place=[sets.place(a, b) for a, b in pairs[PAIR].to_numpy()],
        is_shifted=pairs["p_fwer"] <= findings.alpha,
        is_finding=pairs[["p_fwer", "p_any"]].min(axis=1) <= findings.alpha,
    )
    is_aal = bool(
        (nodes["name"].map(aal_regions()["network"]).astype(object) == nodes["network"]).all()
    )
    reach = np.fmax(pairs[["effect_low", "effect_high"]].abs().max().max(), 1e-9)
    label = findings.connectome_label(key)
    return NetworkResults(key, label, titles, sets.unit, sets.explain(), is_aal, pairs, reach)
