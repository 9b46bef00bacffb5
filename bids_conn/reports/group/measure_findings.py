"""Graph measures, regional values and the user's own numbers, as the report names them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from bids_conn.analysis.findings import CONNECTOME, SUBJECT, Findings, Key, matching
from bids_conn.data.features import MEASURES
from bids_conn.io.store.results import MEAN_CONNECTIVITY
from bids_conn.resampling.pvalues import ALPHA

#: Of a whole graph, and of a region.
_TITLES = {
    "efficiency": ("global efficiency", "nodal efficiency"),
    "local-efficiency": ("mean local efficiency", "local efficiency"),
    "clustering": ("mean clustering coefficient", "clustering coefficient"),
    "strength": ("mean strength", "strength"),
    "betweenness": ("mean betweenness", "betweenness"),
    "participation": ("mean participation coefficient", "participation coefficient"),
    "segregation": ("system segregation",) * 2,
}


@dataclass(frozen=True)
class MeasureResults:
    """One connectome's or file's measures, for one term."""

    findings: Findings
    #: Its entry of ``Measures`` in the settings, and its rows of ``measures.tsv``.
    source: Key
    rows: pd.DataFrame

    @property
    def key(self) -> Key:
        """The columns that name it."""
        return dict(self.rows.iloc[0][SUBJECT])

    @property
    def is_of_graphs(self) -> bool:
        """Whether they are graph measures."""
        return bool(self.source["Source"] == "graph")

    @cached_property
    def whole(self) -> pd.DataFrame:
        """All that have no region, in the order in which they were asked for."""
        rows = self.rows[self.rows["node"].isna()].set_index("measure", drop=False)
        return rows.loc[self.source["Names"]] if len(rows) else rows

    @cached_property
    def found(self) -> pd.DataFrame:
        """The significant ones: of the whole graph and then of regions, strongest first."""
        return matching(self.findings.measures, self.key, SUBJECT)

    @property
    def explained(self) -> pd.DataFrame:
        """Those that would be significant, were mean connectivity not allowed for."""
        rows = self.rows if self.is_of_graphs else self.rows[:0]
        return rows[(rows["p_plain"] <= ALPHA) & (rows["p_fwer"] > ALPHA)].sort_values(
            "node", key=pd.notna, kind="stable"
        )

    @cached_property
    def mean(self) -> dict[str, Any] | None:
        """Its first row of ``mean_connectivity.tsv``, or its first significant one."""
        rows = matching(self.findings.tables[MEAN_CONNECTIVITY], self.key, SUBJECT)
        rows = rows.sort_values("p_uncorrected", key=lambda p: p > ALPHA, kind="stable")
        return next(iter(rows.to_dict("records")), None)

    @property
    def is_mean_shifted(self) -> bool:
        """Whether mean connectivity shows an effect too."""
        return len(matching(self.findings.shifted_means, self.key, SUBJECT)) > 0

    @property
    def densities(self) -> pd.DataFrame:
        """Its rows of ``densities.tsv``."""
        return matching(self.findings.tables["densities"], self.key, CONNECTOME)

    def title(self, row: Key) -> str:
        """Name a row's measure, without its region."""
        name = row["measure"]
        return _TITLES.get(name, (name, name))[pd.notna(row["node"])] if self.is_of_graphs else name

    def phrase(self, row: Key) -> str:
        """Name a row's measure, with any region."""
        return self.title(row) + (f" of {row['node']}" if pd.notna(row["node"]) else "")


def measure_results(findings: Findings) -> list[MeasureResults]:
    """Return each connectome's and term's, those with findings first."""
    sources = {
        (own["Connectome"], own["Atlas"]): own for own in findings.settings.get("Measures", ())
    }
    tables = findings.tables[MEASURES].groupby(SUBJECT, sort=False) if sources else ()
    results = [MeasureResults(findings, sources[key[:2]], rows) for key, rows in tables]
    return sorted(results, key=lambda own: own.found.empty)
