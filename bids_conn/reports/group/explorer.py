"""What the page's explorer shows: edges, their regions and networks, and their values."""

import base64
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bids_conn.analysis.findings import CONNECTOME, EDGE, ENDS, MOST_ROWS, PAIR, SUBJECT, Key
from bids_conn.io.store.results import PERCENTILES
from bids_conn.reports.group import listings
from bids_conn.reports.group.edge_sets import finite_sizes
from bids_conn.reports.group.figures.sheet import group_colours
from bids_conn.reports.group.findings import NetworkResults, WordedFindings
from bids_conn.reports.wording import interval, number, p_text

#: Percentiles travel as bytes.
_LEVELS = 255


@dataclass(frozen=True)
class Explorer:
    """The rows of its table, and the JSON of ``explorer.js``, whose edges are in the same order."""

    rows: listings.Rows
    data: dict[str, Any]

    @property
    def has_places(self) -> bool:
        """Whether any region can be drawn in a brain."""
        return any(node["point"] for node in self.data["nodes"])


def explore(findings: WordedFindings, edges: pd.DataFrame) -> Explorer | None:
    """Describe the first of these edges, which have ``is_finding``."""
    if edges.empty:
        return None
    rows, edges = listings.edge_rows(findings, edges), edges.head(MOST_ROWS)
    keys = edges[SUBJECT].drop_duplicates()
    labels = [findings.connectome_label(key) for key in keys.to_dict("records")]
    nodes = keys[CONNECTOME].drop_duplicates().merge(listings.titled_nodes(findings))
    # A region is one in all connectomes of its atlas. Cortical ones have a name in each hemisphere.
    regions = nodes.groupby(["atlas", "name", "hemisphere"], sort=False, dropna=False)
    nodes["number"] = regions.ngroup()
    found = nodes.merge(findings.regions.rename(columns={"node": "name"}), on=[*CONNECTOME, "name"])
    nodes["p_region"] = nodes["number"].map(found.groupby("number")["p_fwer"].min())
    numbers = nodes.set_index([*CONNECTOME, "name"])["number"].to_dict()
    plots = _Plots(findings)
    values = plots.of(edges[EDGE])
    sizes = finite_sizes(edges[findings.columns.effect])
    data: dict[str, Any] = {
        "nodes": [_node(node) for node in nodes.drop_duplicates("number").to_dict("records")],
        "edges": [
            {
                "set": labels.index(row["label"]),
                "ends": [numbers[row["connectome"], row["atlas"], row[end]] for end in ENDS],
                "side": _side(findings, row),
                "weight": round(weight, 2),
                "finding": bool(row["is_finding"]),
                "values": values.get(tuple(row[column] for column in EDGE)),
            }
            for row, weight in zip(rows, sizes / (sizes.max() or 1), strict=True)
        ],
        "sets": [{"label": label} for label in labels],
        "colours": group_colours(len(findings.groups)),
        "directions": [findings.direction(group) for group in findings.groups],
    }
    for results in findings.networks:
        if results.label in labels:
            data["sets"][labels.index(results.label)] |= _networks(findings, results, plots)
    return Explorer(rows, data | plots.legend())


def _node(node: Key) -> dict[str, Any]:
    point = [round(node[axis], 1) for axis in "xyz"]
    named = {"name": node["name"], "title": node["title"], "network": node["region_set"]}
    named["region"] = p_text(node["p_region"]) if pd.notna(node["p_region"]) else None
    return named | {"point": point if np.isfinite(point).all() else None}


def _side(findings: WordedFindings, row: Key) -> int:
    return findings.groups.index(row["higher_in"]) if row["higher_in"] in findings.groups else -1


def _networks(findings: WordedFindings, results: NetworkResults, plots: "_Plots") -> dict[str, Any]:
    symbol, effect = findings.words.effect_symbol, findings.columns.effect
    columns = [*SUBJECT, *PAIR]
    values = plots.of(results.pairs[columns])
    pairs = [
        {
            "ends": [results.titles[row[end]] for end in PAIR],
            "side": _side(findings, row),
            "weight": round(np.nan_to_num(abs(row[effect]) / results.reach, nan=1), 2),
            "shifted": row["is_shifted"],
            "any": row["p_any"] <= findings.alpha,
            "text": f"{symbol} = {number(row[effect])} ({interval(row)}), corrected p = "
            f"{p_text(row['p_fwer'])} for the mean and {p_text(row['p_any'])} in any direction",
            "values": values.get(tuple(row[column] for column in columns)),
        }
        for row in results.pairs.to_dict("records")
    ]
    return {"networks": list(results.titles.values()), "pairs": pairs}


class _Plots:
    """Packs percentiles. They are sorted, so no one's values can be followed from edge to edge."""

    def __init__(self, findings: WordedFindings) -> None:
        self.findings, self.table = findings, findings.tables["percentiles"]
        #: The number of each axis, by its label and its term, which has its own sets of people.
        self.axes: dict[tuple[str, str], int] = {}

    def of(self, keys: pd.DataFrame) -> dict[tuple[str, ...], list[Any]]:
        """Return, by key: its axis's number, its least and largest value, and all in between."""
        known, packed = self.table.dropna(subset=keys.columns).astype(keys.dtypes), {}
        for term, rows in keys.drop_duplicates().merge(known).groupby("term", sort=False):
            count = rows["set"].nunique()
            blocks = rows[list(PERCENTILES)].to_numpy().reshape(-1, count * len(PERCENTILES))
            for row, own in zip(rows[::count].to_dict("records"), blocks, strict=True):
                label = self.findings.quantity_of(row, row["modality"]).label
                levels = np.rint((own - own.min()) / (np.ptp(own) or 1) * _LEVELS).astype(np.uint8)
                packed[tuple(row[column] for column in keys)] = [
                    self.axes.setdefault((label, term), len(self.axes)),
                    *(float(f"{end:.5g}") for end in (own.min(), own.max())),
                    base64.b64encode(levels.tobytes()).decode(),
                ]
        return packed

    def legend(self) -> dict[str, Any]:
        """Return each axis's label, and the name and the colour of each of its sets of people."""
        prefix = "change in " if self.findings.is_paired else ""
        boxes = [self._boxes(term) for _, term in self.axes]
        return {"axes": [prefix + label for label, _ in self.axes], "boxes": boxes}

    def _boxes(self, term: str) -> list[tuple[str, str]]:
        findings, sets = (
            self.findings,
            self.table[self.table["term"] == term].drop_duplicates("set"),
        )
        is_plain = not findings.words.has_groups
        lead = f"{term} " if is_plain and not findings.is_formula else ""
        names = [f"{lead}{row.set} (n = {row.n:,})" for row in sets.itertuples()]
        colours = group_colours(1) * len(sets) if is_plain else group_colours(len(sets))
        return list(zip(names, colours, strict=True))
