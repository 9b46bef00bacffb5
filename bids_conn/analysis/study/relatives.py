"""Find the column of families: by its name or, whatever that is, by the members' connectomes."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from bids_conn.analysis.study.adjustment import Adjustment, read_column, site_columns
from bids_conn.analysis.study.connectome import sampled_values
from bids_conn.analysis.study.ledger import Ledger
from bids_conn.analysis.study.measures import Measures
from bids_conn.io.phenotypes import columns
from bids_conn.io.phenotypes.known_columns import Role, is_named_for
from bids_conn.io.phenotypes.participants import (
    ParticipantTable,
    changes_within,
    header_key,
    one_each,
)
from bids_conn.io.phenotypes.roles import known_as
from bids_conn.io.tables.cells import is_number, parse_number

#: In standard deviations under no effect. Of 200 idle columns, one passes in under 1% of studies.
LEAST_Z = 4.0
#: Each person is compared with so many of those who follow them.
_NEIGHBOURS = 8
_LARGEST_MEAN_FAMILY = 5
#: Fewer sets of alike people are more likely groups, and their pairs are too few to test.
_FEWEST_FAMILIES = 8


class Relatedness:
    """The (people, edges) values of one connectome, less each site's mean."""

    def __init__(self, values: np.ndarray, sites: np.ndarray) -> None:
        centred = values.astype(np.float32)
        for site in np.unique(sites):
            centred[sites == site] -= centred[sites == site].mean(axis=0)
        centred /= np.maximum(centred.std(axis=0), 1e-12)
        centred -= centred.mean(axis=1, keepdims=True)
        centred /= np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-12)
        self._patterns, self._sites = centred, sites

    def z_score(self, sets: pd.Series) -> float:
        """Return the rank-sum z of the correlations within sets, against those between sets.

        Ranks are taken within each site (van Elteren's test). Only sets that are next to each other
        in sorted order are compared. So an age in months is no family: people of one age are no
        more alike than those a month apart.
        """
        codes = pd.factorize(sets, sort=True)[0]
        order = np.lexsort((codes, self._sites))
        order = order[codes[order] >= 0]
        patterns, codes, sites = self._patterns[order], codes[order], self._sites[order]
        lags = range(1, 1 + _NEIGHBOURS)
        pairs = pd.DataFrame(
            {
                "alike": np.concatenate([np.vecdot(patterns[k:], patterns[:-k]) for k in lags]),
                "is_related": np.concatenate([codes[k:] == codes[:-k] for k in lags]),
                "site": np.concatenate(
                    [np.where(sites[k:] == sites[:-k], sites[k:], np.nan) for k in lags]
                ),
            }
        ).dropna()
        by_site = pairs.groupby("site")
        ranks = by_site["alike"].rank() / (by_site["alike"].transform("size") + 1)
        share = by_site["is_related"].transform("mean")
        spread = np.sqrt((share * (1 - share)).sum() / 12)
        return float(((pairs["is_related"] - share) * ranks).sum() / spread) if spread else 0.0


def allow_for_relatives(
    adjustment: Adjustment,
    measures: Measures,
    tested: Collection[str],
    roster: list[str],
    ledger: Ledger,
) -> None:
    """Give the adjustment its families, if it has none and any people are related."""
    if adjustment.family is not None:
        return
    table = measures.table
    named = find_families(table, roster)
    if named is not None and _has_relatives(named[roster]):
        adjustment.family, reason = named, "by its name"
        adjustment.family_source = known_as(str(named.name), table.path_of(str(named.name)))
    elif found := _most_alike(measures, tested, roster):
        adjustment.family, z = found
        reason = f"since people who share a value have alike connectomes (z = {z:.1f})"
        adjustment.family_source = f"alike connectomes (z = {z:.1f})"
    else:
        return
    ledger.note(
        f"The column {adjustment.family.name} is taken to name families, {reason}. --family names "
        "another, and --confounds none turns that off."
    )


def find_families(table: ParticipantTable, roster: list[str]) -> pd.Series | None:
    """Return a column that is named for families, and sorts people into small ones or singles."""
    names = (name for name in table.cells.columns if is_named_for(name, Role.FAMILY))
    found = (read_column(table, name, as_categories=True) for name in names)
    small = (values for values in found if _are_small(one_each(values[roster]).value_counts()))
    return min(small, key=lambda values: not _has_relatives(values[roster]), default=None)


def _are_small(sizes: pd.Series) -> bool:
    """A few large groups are something else, such as a family history."""
    return len(sizes) > 2 and bool(sizes.mean() <= _LARGEST_MEAN_FAMILY)


def _has_relatives(families: pd.Series) -> bool:
    return bool(one_each(families).dropna().duplicated().any())


def _most_alike(
    measures: Measures, tested: Collection[str], roster: list[str]
) -> tuple[pd.Series, float] | None:
    """Return the column whose small sets have the most alike connectomes, and its z."""
    table = measures.table
    taken = {*tested, *(each.column for each in table.roles)}
    taken |= {source for name in tested for source in table.sources.get(name, ())}
    names = table.cells.columns.drop_duplicates(keep=False).difference(taken, sort=False)
    sets = {name: own for name in names if (own := _small_sets(table, name, roster)) is not None}
    if not sets:
        return None
    known_sites = [one_each(each[roster]) for each in site_columns(table)[:1]]
    sites = pd.factorize(known_sites[0])[0] if known_sites else np.zeros(len(roster), dtype=int)
    scores = dict.fromkeys(sets, 0.0)
    for scans in measures.scans:
        relatedness = Relatedness(sampled_values(scans, roster), sites)
        scores = {name: max(z, relatedness.z_score(sets[name])) for name, z in scores.items()}
    best = max(scores, key=scores.__getitem__)
    if scores[best] < LEAST_Z:
        return None
    return read_column(table, best, as_categories=True), scores[best]


def _small_sets(table: ParticipantTable, name: str, roster: list[str]) -> pd.Series | None:
    """Return one value a person, if a column could name families. A measurement cannot."""
    cells = table.cells[name][roster]
    sizes = one_each(cells).value_counts()
    if (sizes > 1).sum() < _FEWEST_FAMILIES or not _are_small(sizes) or changes_within(cells):
        return None
    if name in table.unsettled or header_key(name) in table.units:
        return None
    if not all(map(is_number, sizes.index)):
        return None if columns.changes_category(table, name) else one_each(cells).str.casefold()
    numbers = one_each(cells).map(parse_number, na_action="ignore").astype(float)
    return None if (numbers % 1 > 0).any() or columns.changes_category(table, name) else numbers
