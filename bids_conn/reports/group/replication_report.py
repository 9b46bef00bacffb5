"""The report on a replication."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from types import MappingProxyType

import pandas as pd

from bids_conn.analysis.battery.parts import of_everyone
from bids_conn.analysis.findings import MOST_ROWS, Key
from bids_conn.analysis.replication.record import COMPONENTS
from bids_conn.data.features import EDGES, NETWORKS, REGIONS
from bids_conn.io.store.results import REPLICATION, SavedAnalysis
from bids_conn.reports.group.figures import planning, quality, replication
from bids_conn.reports.group.figures.sheet import Plate
from bids_conn.reports.group.methods_text import MethodsText, write_methods
from bids_conn.reports.group.model_findings import in_words
from bids_conn.reports.group.region_names import network_titles
from bids_conn.reports.group.report import Report
from bids_conn.reports.group.verdict import Verdict, write_verdict


class ReplicationReport(Report):
    """Its ``findings`` are the sample's."""

    #: What the findings of each level are counted as.
    nouns = MappingProxyType(
        {
            EDGES: ("edge", "edges"),
            NETWORKS: ("pair of networks", "pairs of networks"),
            REGIONS: ("region", "regions"),
            COMPONENTS: ("component", "components"),
        }
    )

    def __init__(self, saved: SavedAnalysis) -> None:
        super().__init__(in_words(of_everyone(saved)))
        self.saved, found = saved, self.findings
        #: The rows of ``replication.tsv`` that have findings.
        self.levels = saved.tables["replication"].query("findings > 0")
        is_whole = (self.levels["p_value"] <= found.alpha).all()
        if found.alpha and not (is_whole and saved.settings[REPLICATION]["IsOverlapChecked"]):
            found.conclusion = replace(found.conclusion, tone="qualified")

    @property
    def question(self) -> str:
        asked = f"{len(self.findings.scores)} scores" if self.findings.scores else super().question
        return f"Replication of {self.saved.settings[REPLICATION]['Name']} · {asked}"

    @property
    def effect_name(self) -> str:
        """A term of several columns is tested along the first study's pattern, which has an r."""
        return self.findings.words.effect_name if self.findings.has_signed_effects else "partial r"

    @cached_property
    def models(self) -> pd.DataFrame:
        """The first study's models that could be scored here, the best first."""
        table, metric = self.saved.tables["performance"], self.findings.columns.metric
        if table.empty:
            return table
        table = table.dropna(subset=metric).fillna({"cv": ""})
        return table.sort_values(["p_fwer", metric], ascending=[True, False])

    def listed_findings(self) -> list[Key]:
        """Return the first rows of ``replicated.tsv``, each with its ``place``."""
        rows = self.saved.tables["replicated"].head(MOST_ROWS)
        titles = network_titles(pd.concat([rows["network_a"], rows["network_b"]]).dropna())
        rows = rows.replace(dict.fromkeys(["network_a", "network_b"], titles))
        names = rows[["node_a", "node_b", "network_a", "network_b", "node"]].to_numpy()
        places = [" – ".join(filter(pd.notna, own)) or "a component" for own in names]
        return list(rows.assign(place=places).to_dict("records"))

    @cached_property
    def verdict(self) -> Verdict:
        return write_verdict(self.findings, "replication.txt", report=self)

    def methods(self) -> MethodsText:
        return write_methods(self.findings, "methods_replication.txt", report=self)

    def top_edges(self) -> None:
        return None

    def drawings(self) -> list[Iterator[Plate]]:
        found = self.findings
        return [self._of_results(), planning.plates(found), quality.plates(found)]

    def main_plate(self) -> Plate | None:
        return next(self._of_results(), None)

    def _of_results(self) -> Iterator[Plate]:
        rows = self.saved.tables["replicated"]
        return replication.plates(self.levels, rows, self.effect_name, self.findings.alpha)

    def _results(self) -> dict[str, object]:
        return {
            "replication": len(self.levels) and "Findings",
            "applied": len(self.models) and "Models",
        }
