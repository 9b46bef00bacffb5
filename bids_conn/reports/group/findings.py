"""What counts as found. Every part of the report asks here, so that none can disagree."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bids_conn.analysis.corrections import OVERALL
from bids_conn.io.phenotypes.known_columns import Role, known_column
from bids_conn.io.store.results import SURVIVAL, SavedAnalysis, target_of
from bids_conn.models.description import SCORE
from bids_conn.models.registry import methods_with
from bids_conn.phrases import joined
from bids_conn.prediction.targets import Target
from bids_conn.reports.group.privacy import for_readers
from bids_conn.reports.wording import method_title, number, percent, scheme_title
from bids_conn.resampling.pvalues import ALPHA

CONNECTOME = ["connectome", "atlas"]
EDGE = [*CONNECTOME, "node_a", "node_b"]
ANALYSIS = [*CONNECTOME, "method", "cv"]
#: A row of any table that has the columns asked for.
Key = Mapping[str, Any]
#: Group labels that say nothing without the name of their column.
_BARE_LABEL = re.compile(r"[-\d.]+|yes|no|y|n|true|false", re.IGNORECASE)
_MOST_GROUPS_NAMED = 6
#: Columns of ``edges.tsv`` that older results lack, or those without a test of single edges.
_OPTIONAL = ("effect_low", "effect_high", "q_fdr")


class Findings:
    """A saved analysis, with the questions that a report asks of it."""

    def __init__(self, saved: SavedAnalysis) -> None:
        saved = for_readers(saved)
        self.settings = saved.settings
        self.design: dict[str, Any] = saved.settings["Design"]
        self.options: dict[str, Any] = saved.settings["Settings"]
        #: The nodes whose edges alone were analysed, spelled as the tables have them.
        self.edges_of: list[str] = self.design.get("EdgesOf", self.options["edges_of"])
        self.analyses: list[dict[str, Any]] = saved.settings["Analyses"]
        #: What ``higher_in`` may say: the groups, the two scans, or the ends of a score.
        self.groups: list[str] = self.design["Groups"]
        self._kind = target_of(saved.settings)
        self.words = self._kind.words
        self.is_score, self.is_paired = self._kind.kind == SCORE, self._kind.rows_each > 1
        self.is_applied = "AppliedModel" in saved.settings
        #: Its edges' p corrects within one method and connectome, and its effects are unadjusted.
        self.is_version_1 = saved.settings["FormatVersion"] == 1
        # An edge test and an applied model have no scheme, and grouping would drop their rows.
        self.tables = {
            name: table.fillna({"cv": ""}) if "cv" in table else table
            for name, table in saved.tables.items()
        }
        lacking = {name: np.nan for name in _OPTIONAL if name not in self.tables["edges"]}
        self.tables["edges"] = self.tables["edges"].assign(**lacking)
        self.has_several = len(saved.settings["Connectomes"]) > 1
        self._several_atlases = self._varies("atlas", within=["connectome"])
        self._several_schemes = self._varies("cv", within=["connectome", "method"])

    def _varies(self, column: str, within: list[str]) -> bool:
        return bool((pd.DataFrame(self.analyses).groupby(within)[column].nunique() > 1).any())

    @cached_property
    def permutations(self) -> int:
        """How many were run; none where applied models could not be scored."""
        run = self.tables["performance"]["permutations"]
        return int(run.max() if len(run) else self.options["permutations"])

    @property
    def smallest_p(self) -> float:
        """The smallest p that so many permutations can give."""
        return 1 / (1 + self.permutations)

    @property
    def is_tested(self) -> bool:
        """Whether there were permutations enough for anything to be significant."""
        return self.smallest_p <= ALPHA

    @property
    def is_before_version_3(self) -> bool:
        """Whether the results lack the overall test, the within-site r and the fixed adjustment."""
        return bool(self.settings["FormatVersion"] < 3)

    @cached_property
    def family_p(self) -> dict[str, float]:
        """The best corrected p of each family of tests, and then the overall p."""
        table = self.tables["overall"]
        return dict(zip(table["family"], table["p_value"], strict=True))

    @property
    def overall_p(self) -> float:
        """The p of finding anything, which allows for every test of the run."""
        return self.family_p[OVERALL]

    @property
    def alpha(self) -> float:
        """The corrected p that makes a finding. None does unless the overall test is passed."""
        return ALPHA if self.overall_p <= ALPHA else 0.0

    @property
    def adjusted_for(self) -> list[str]:
        """The confounds, then the site, unless people are compared with themselves."""
        return [*self.design["Confounds"], *filter(None, [self.site])]

    @cached_property
    def roles(self) -> pd.DataFrame:
        """``role column source``. In results without that table, the columns' names tell."""
        if len(stored := self.tables["roles"]):
            return stored
        names = dict.fromkeys([*self.adjusted_for, *self.tables["balance"]["column"]])
        known = [(each.role, name) for name in names if (each := known_column(name))]
        return pd.DataFrame(known, columns=["role", "column"])

    def columns_for(self, role: Role) -> set[str]:
        """Return the columns that have a role."""
        return set(self.roles["column"][self.roles["role"] == role].dropna())

    def adjusts_for(self, role: Role) -> bool:
        """Tell whether a column of a role was adjusted for."""
        return not self.columns_for(role).isdisjoint(self.adjusted_for)

    @property
    def site(self) -> str | None:
        """The column of the sites that were adjusted for."""
        return None if self.is_paired else self.design["Site"]

    @cached_property
    def target(self) -> Target:
        """The target of those who were scored."""
        truth = self.tables["sample"][self._kind.columns["sample"]].dropna()
        values = truth if self.is_score else pd.Index(self.groups).get_indexer(truth)
        return self._kind(np.array(values, dtype=float if self.is_score else np.int8), self.groups)

    @property
    def is_scored(self) -> bool:
        """Whether the metric is defined, as it need not be for applied models."""
        return self.target.is_complete

    @cached_property
    def group_sizes(self) -> list[int]:
        """How many were scored in each group, or in each half of a score."""
        return np.bincount(self.target.sets, minlength=len(self.groups)).tolist()

    @property
    def scored_count(self) -> int:
        """How many people were scored."""
        return len(self.target.values) // self.target.rows_each

    @property
    def people_count(self) -> int:
        """How many people were analysed."""
        return int(self.tables["sample"]["participant_id"].nunique())

    @cached_property
    def performance(self) -> pd.DataFrame:
        """``performance.tsv`` with ``significant`` and ``label``."""
        table = self.tables["performance"]
        labels = [self.analysis_label(row) for row in table.to_dict("records")]
        return table.assign(significant=table["p_fwer"] <= self.alpha, label=labels)

    @cached_property
    def ranked(self) -> pd.DataFrame:
        """The scored models, best first: by significance, then use, then the metric."""
        scored = self.performance.dropna(subset=self.words.metric)
        merits = [self.target.merit(row) for row in scored.to_dict("records")]
        return scored.iloc[sorted(range(len(merits)), key=merits.__getitem__, reverse=True)]

    @cached_property
    def _passing(self) -> pd.DataFrame:
        edges = self.tables["edges"]
        return edges[edges["p_fwer"] <= self.alpha]

    @cached_property
    def edges(self) -> pd.DataFrame:
        """One row for each edge that is a finding, strongest first, with the ``methods`` of it.

        ``p_fwer`` is the smallest of those methods'. Belonging to a component is no finding.
        """
        rows = self._passing[~self._passing["method"].isin(self.methods(tests="components"))]
        first = dict.fromkeys(
            ["higher_in", self.words.effect, *_OPTIONAL[:2], "modality", *SURVIVAL], "first"
        )
        table = rows.groupby(EDGE, sort=False, as_index=False).agg({"p_fwer": "min", **first})
        methods: dict[tuple[str, ...], dict[str, None]] = {}
        for *edge, method in rows[[*EDGE, "method"]].to_numpy().tolist():
            methods.setdefault(tuple(edge), {})[method] = None
        table = table.assign(methods=[list(each) for each in methods.values()])
        return strongest_first(table, self.words.effect)

    @cached_property
    def shifted_edges(self) -> pd.DataFrame:
        """The findings whose means differ, less those of a join that its part has too."""
        # Colours can differ between groups whose means are equal.
        on_values = {(a["connectome"], a["method"]) for a in self.analyses if not a["colouring"]}
        is_shifted = [
            any((name, method) in on_values for method in methods)
            for name, methods in zip(self.edges["connectome"], self.edges["methods"], strict=True)
        ]
        edges = self.edges[np.array(is_shifted, dtype=bool)]
        return edges[~self.repeats_a_part(edges, EDGE[2:])]

    def repeats_a_part(self, rows: pd.DataFrame, ends: list[str]) -> np.ndarray:
        """Tell which rows of a join describe what the row of one of its parts does too."""
        order = np.argsort((rows["connectome"] != rows["modality"]).to_numpy(), kind="stable")
        repeated = rows.iloc[order].duplicated(["modality", "atlas", *ends]).to_numpy()
        return repeated[np.argsort(order)]

    @cached_property
    def likely_edges(self) -> pd.DataFrame:
        """The edges that pass at the false discovery rate, findings or not, strongest first."""
        edges = self.tables["edges"]
        return strongest_first(edges[edges["q_fdr"] <= ALPHA], self.words.effect)

    @cached_property
    def listed_edges(self) -> pd.DataFrame:
        """The findings and then the other likely edges, with ``is_finding`` and ``q_fdr``."""
        edges = self.tables["edges"]
        found = self.edges.merge(edges.loc[edges["q_fdr"].notna(), [*EDGE, "q_fdr"]], "left", EDGE)
        likely = self.likely_edges.assign(is_finding=False, **dict.fromkeys(SURVIVAL, np.nan))
        both = [found.assign(is_finding=True), likely]
        return pd.concat(both, ignore_index=True)[both[0].columns].drop_duplicates(EDGE)

    @cached_property
    def edge_count(self) -> int:
        """How many pairs of regions are findings, in however many connectomes each is found."""
        sides = map(self.side_of, self.edges["connectome"])
        pairs = map(frozenset, self.edges[["node_a", "node_b"]].to_numpy().tolist())
        return len(set(zip(sides, pairs, strict=True)))

    @property
    def correction_scope(self) -> str:
        """What the corrected p of an edge allows for."""
        if self.is_version_1:
            return "the edges of one method and connectome, but not for trying several"
        return "every edge, connectome and method that was tested"

    @property
    def confounds_alone(self) -> dict[str, Any] | None:
        """How well the confounds predict, under the scheme of the best analysis if there is one."""
        alone = self.design["ConfoundsAlone"]
        if not alone or "ByScheme" not in alone:
            return alone
        cv = self.ranked["cv"].iloc[0] if len(self.ranked) else next(iter(alone["ByScheme"]))
        return {**alone["ByScheme"][cv], "scheme": self.scheme_label(cv)}

    @cached_property
    def component_edges(self) -> pd.DataFrame:
        """The edges of the significant components, strongest first."""
        rows = self._passing[self._passing["method"].isin(self.methods(tests="components"))]
        rows = rows.reindex(columns=rows.columns.union(["component"]))
        return strongest_first(rows, self.words.effect)

    @cached_property
    def components(self) -> list[dict[str, Any]]:
        """The significant components."""
        return [
            {
                "label": self.connectome_label(rows.iloc[0]),
                "number": int(rows["component"].iloc[0]),
                "edges": len(rows),
                "nodes": len({*rows["node_a"], *rows["node_b"]}),
                "higher_in": rows["higher_in"].value_counts().to_dict(),
                "p_fwer": rows["p_fwer"].iloc[0],
            }
            for _, rows in self.component_edges.groupby([*CONNECTOME, "component"])
        ]

    @cached_property
    def morphological(self) -> list[str]:
        """The connectomes that are one view of one hemisphere, such as ``lh-thickness``."""
        return [
            each["Connectome"]
            for each in self.settings["Connectomes"]
            if [part.get("Kind") for part in each["Modalities"]] == ["morphology"]
        ]

    def side_of(self, connectome: str) -> str:
        """Return ``lh`` or ``rh`` where the regions' names are those of either hemisphere."""
        return connectome[:2] if connectome in self.morphological else ""

    def say(self, phrase: str, names: Sequence[str] = ()) -> str:
        """Fill in one of the target's phrases, with these names of the groups or spoken ones."""
        column, names = self.design["Target"], names or self.spoken_groups
        every = joined(names) if len(names) <= _MOST_GROUPS_NAMED else f"{len(names)} groups"
        chance = "0" if self.is_score else percent(self.target.chance).replace(".0%", "%")
        return phrase.format(*names, all=every, target=column, chance=chance)

    @property
    def spoken_groups(self) -> list[str]:
        """The groups as a sentence can name them."""
        column = self.design["Target"]
        if self.is_paired or self.is_score:
            return [f"{g} {column}" if self.is_score else f"{column} {g}" for g in self.groups]
        return [f"{column} = {g}" if _BARE_LABEL.fullmatch(g) else g for g in self.groups]

    def direction(self, group: str) -> str:
        """Say what it means that an edge is higher in a group."""
        if self.is_score:
            return f"{'rises' if group == self.groups[1] else 'falls'} with {self.design['Target']}"
        return f"higher in {group}"

    def metric_text(self, value: float) -> str:
        """Write a value of the tested metric."""
        return number(value) if self.is_score else percent(value)

    def scored_predictions(self, analysis: Key) -> pd.DataFrame:
        """Return an analysis's rows of ``predictions.tsv`` whose truth is known."""
        return self.rows_of("predictions", analysis, ANALYSIS).dropna(subset="true")

    def scored_target(self, analysis: Key) -> Target:
        """Return the target as an analysis's predictions were scored on it."""
        if self.is_before_version_3 or not (self.is_applied or analysis["cv"] == "site"):
            return self.target
        sample = self.tables["sample"].dropna(subset=self._kind.columns["sample"])
        return self.target.at_new_sites(pd.factorize(sample["site"])[0], self.is_applied)

    def methods(self, **fields: object) -> list[str]:
        """Return the methods that ran and whose descriptions have these values."""
        ran = dict.fromkeys(each["method"] for each in self.analyses)
        return methods_with(ran, **fields)

    def title_of(self, **fields: object) -> str:
        """Return what prose calls those methods."""
        return joined(map(method_title, self.methods(**fields)))

    def rows_of(self, table: str, key: Key, columns: list[str]) -> pd.DataFrame:
        """Return the rows of a table that have the key's values in these columns."""
        return matching(self.tables[table], key, columns)

    def connectome_label(self, key: Key) -> str:
        """Name a connectome, with its atlas if there are several."""
        return str(key["connectome"]) + (f" ({key['atlas']})" if self._several_atlases else "")

    def scheme_label(self, cv: str) -> str:
        """Name a cross-validation scheme."""
        return scheme_title(cv, bool(self.design["Family"]))

    def analysis_label(self, key: Key) -> str:
        """Name a method on a connectome, for a table or a figure."""
        return f"{self.connectome_label(key)}: {method_title(key['method'])}{self._scheme(key)}"

    def analysis_phrase(self, key: Key) -> str:
        """Name a method on a connectome, for a sentence."""
        return f"{method_title(key['method'])} on {self.connectome_label(key)}{self._scheme(key)}"

    def _scheme(self, key: Key) -> str:
        return f" ({self.scheme_label(key['cv'])})" if self._several_schemes and key["cv"] else ""


def strongest_first(rows: pd.DataFrame, effect: str) -> pd.DataFrame:
    """Sort by the size of the effect. One that is undefined has no spread, and leads."""
    sizes = rows[effect].astype(float).abs().fillna(np.inf)
    return rows.iloc[np.argsort(-sizes, kind="stable")]


def matching(rows: pd.DataFrame, key: Key, columns: list[str]) -> pd.DataFrame:
    """Return the rows that have the key's values in these columns."""
    for column in columns:
        rows = rows[rows[column] == key[column]]
    return rows
