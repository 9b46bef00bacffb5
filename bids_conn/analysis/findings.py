"""What counts as found. The verdict and the report both ask here, so that they cannot disagree."""

from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bids_conn.association.effects import EFFECT_SIZES
from bids_conn.data.design import Design, Term
from bids_conn.data.features import EDGES, MEASURES, NETWORKS, REGIONS
from bids_conn.io.phenotypes.known_columns import SCAN_ARTEFACTS, Role
from bids_conn.io.store.results import (
    MEAN_CONNECTIVITY,
    OVERALL,
    OWN_COLUMNS,
    PREDICTION,
    SURVIVAL,
    SavedAnalysis,
    set_columns,
)
from bids_conn.models.description import FORMULAS, SCORE, TWO_SCANS
from bids_conn.models.registry import methods_with
from bids_conn.prediction.targets import TARGETS, Target, target_for
from bids_conn.resampling.pvalues import ALPHA

CONNECTOME = ["connectome", "atlas"]
ENDS = ["node_a", "node_b"]
PAIR = ["network_a", "network_b"]
#: What a set of findings is about.
SUBJECT = [*CONNECTOME, "term"]
EDGE = [*SUBJECT, *ENDS]
ANALYSIS = [*CONNECTOME, "method", "cv"]
#: A row of any table that has the columns asked for.
Key = Mapping[str, Any]
#: A longer list of findings would make a page slow, and belongs in a spreadsheet.
MOST_ROWS = 2000
#: A significant region is shown with so many of its strongest edges.
_EDGES_OF_A_REGION = 8
#: Columns that ``edges.tsv`` has only after a test of single edges.
_OPTIONAL = ("effect_low", "effect_high", "q_fdr")
#: Columns that say how a feature was tested and with what result, but not which it is.
_NOT_NAMING = (*SUBJECT, "modality", "method", "test", "higher_in", *SURVIVAL)
#: What can make a finding out of nothing is named at this p already.
_SUSPECT = 0.1


class Columns(NamedTuple):
    """The names of the columns that depend on the design."""

    #: In ``performance.tsv``, in ``sites.tsv`` with an interval, and in ``edges.tsv``.
    metric: str
    site_metric: str
    effect: str
    #: The target in ``sample.tsv``, and the groups' summaries in ``balance.tsv``.
    truth: str
    balance: list[str]


class Findings:
    """A saved analysis, and what is significant in it."""

    def __init__(self, saved: SavedAnalysis) -> None:
        self.settings = saved.settings
        self.design: dict[str, Any] = saved.settings["Design"]
        self.options: dict[str, Any] = saved.settings["Settings"]
        #: The nodes whose edges alone were analysed, spelled as the tables have them.
        self.edges_of: list[str] = self.design["EdgesOf"]
        self.analyses: list[dict[str, Any]] = saved.settings["Analyses"]
        #: What ``higher_in`` may say: the groups, the two scans, or the ends of a score.
        self.groups: list[str] = self.design["Groups"]
        #: Those by which the sample is described. Only under a formula are they others.
        self.sets: list[str] = self.design["Groups"]
        self.kind: str = self.design["Kind"]
        self.is_score, self.is_paired = self.kind == SCORE, self.kind == TWO_SCANS
        self.is_formula = self.kind in FORMULAS
        #: The column of those sets, and whether they are the two halves of a number.
        self.described_by: str = self.design.get("DescribedBy", self.design["Target"])
        of_formula = self.design.get("Predictors", {}).values()
        self._described: Key = next((p for p in of_formula if p["Column"] == self.described_by), {})
        self.has_halves = not self._described["Levels"] if self.is_formula else self.is_score
        self.is_applied = "AppliedModel" in saved.settings
        #: Its edges' p corrects within one method and connectome, and its effects are unadjusted.
        self.is_version_1 = saved.settings["FormatVersion"] == 1
        #: It lacks the overall test, the within-site r and the fixed adjustment.
        self.is_before_version_3 = saved.settings["FormatVersion"] < 3
        # An edge test and an applied model have no scheme, and grouping would drop their rows.
        self.tables = {
            name: table.fillna({"cv": ""}) if "cv" in table else table
            for name, table in saved.tables.items()
        }
        lacking = {name: np.nan for name in _OPTIONAL if name not in self.tables["edges"]}
        self.tables["edges"] = self.tables["edges"].assign(**lacking)
        #: All the scores that share its correction; none if its target was tested alone.
        self.scores: list[str] = self.design.get("Scores", [])
        #: Whether no edge has a result here: in a replication, or for several scores together.
        self.has_only_summaries = not self.is_applied and self.tables["edges"].empty
        self.has_several_terms = len(self.design.get("Tested", ())) > 1
        sources = [*saved.settings["Connectomes"], *saved.settings.get("Measures", ())]
        count = len({(own["Connectome"], own["Atlas"]) for own in sources})
        self.has_several = count > 1 or self.has_several_terms

    @cached_property
    def columns(self) -> Columns:
        """The names that this design's tables use."""
        effect, balance = EFFECT_SIZES[self.kind].column, set_columns(self.kind, self.sets)
        if self.is_formula:
            return Columns("", "", effect, self.described_by, balance)
        metric = TARGETS[self.kind].metric_column
        site_metric = metric if self.is_score or self.is_paired else "auc"
        return Columns(metric, site_metric, effect, OWN_COLUMNS[self.kind]["sample"], balance)

    @property
    def is_within(self) -> bool:
        """Whether all that is tested is how a person's scans differ."""
        tested, predictors = (
            self.design.get("Tested", {}).values(),
            self.design.get("Predictors", {}),
        )
        changes = [any(predictors[name]["IsWithin"] for name in term) for term in tested]
        return all(changes) if changes else self.is_paired

    @property
    def has_signed_effects(self) -> bool:
        """Whether the effect size has a direction, as η² has not."""
        return self.columns.effect != "eta_squared"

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

    @cached_property
    def family_p(self) -> dict[str, float]:
        """The best corrected p of each family of tests."""
        table = self.tables["overall"]
        return {name: p for name, p in table[["family", "p_value"]].to_numpy() if name != OVERALL}

    @cached_property
    def overall_p(self) -> float:
        """The p of finding anything, which allows for every test of the run."""
        return float(self.tables["overall"].set_index("family")["p_value"][OVERALL])

    @property
    def alpha(self) -> float:
        """The corrected p that makes a finding. None does unless the overall test is passed."""
        return ALPHA if self.overall_p <= ALPHA else 0.0

    @property
    def adjusted_for(self) -> list[str]:
        """The confounds, then the site, unless people are compared with themselves."""
        return [*self.design["Confounds"], *filter(None, [self.site])]

    def columns_for(self, role: Role) -> set[str]:
        """Return the columns that have a role."""
        roles = self.tables["roles"]
        return set(roles["column"][roles["role"] == role].dropna())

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
        return self._build_target(self.scored_sample)

    @cached_property
    def scored_sample(self) -> pd.DataFrame:
        """The rows of ``sample.tsv`` whose truth is known. Groups of people have one for each."""
        rows = self.tables["sample"].dropna(subset=self.columns.truth)
        is_between = self.is_formula and not self._described["IsWithin"]
        return rows.drop_duplicates("participant_id") if is_between else rows

    def _build_target(self, sample: pd.DataFrame) -> Target:
        truth = sample[self.columns.truth]
        if self.has_halves:
            return target_for(
                Design.create(Term.score(truth), sites=pd.factorize(sample["site"])[0])
            )
        term = Term(pd.Index(self.sets).get_indexer(truth).astype(np.int8), self.sets)
        people = sample["participant_id"].to_numpy() if self.is_paired else None
        return target_for(Design.create(term, people=people))

    @property
    def is_scored(self) -> bool:
        """Whether the metric is defined, as it need not be for applied models."""
        return self.is_formula or self.target.design.is_testable

    @cached_property
    def group_sizes(self) -> list[int]:
        """How many were scored in each group, or in each half of a score."""
        return self.target.design.term.sizes.tolist()

    @property
    def scored_count(self) -> int:
        """How many people were scored."""
        return self.target.design.n_people

    @cached_property
    def people_count(self) -> int:
        """How many people were analysed."""
        return int(self.tables["sample"]["participant_id"].nunique())

    @property
    def motion_count(self) -> float:
        """How many people have a measure of head motion."""
        return float(self.tables["sample"]["mean_fd"].count() / (1 + self.is_paired))

    @cached_property
    def performance(self) -> pd.DataFrame:
        """``performance.tsv`` with ``significant``."""
        table = self.tables["performance"]
        return table.assign(significant=table["p_fwer"] <= self.alpha)

    @cached_property
    def ranked(self) -> pd.DataFrame:
        """The scored models, best first: by significance, then use, then the metric."""
        if self.performance.empty:
            return self.performance
        scored = self.performance.dropna(subset=self.columns.metric)
        merits = [self.target.merit(row) for row in scored.to_dict("records")]
        return scored.iloc[sorted(range(len(merits)), key=merits.__getitem__, reverse=True)]

    @cached_property
    def best(self) -> Key | None:
        """The leading model, if any was scored."""
        return next(iter(self.ranked.to_dict("records")), None)

    @cached_property
    def predicting(self) -> pd.DataFrame:
        """The best model of each connectome that has a significant one, best first."""
        return self.ranked[self.ranked["significant"]].drop_duplicates(CONNECTOME)

    @cached_property
    def comparisons(self) -> list[Key]:
        """The leading model less each other (``is_model``), and less the confounds alone."""
        table = self.tables["comparisons"]
        if table.empty or self.ranked.empty:
            return []
        leader = self.ranked.index[0] + 1
        after = table[table["second_row"] == leader]
        turned = {"difference": -after["difference"], "second_row": after["first_row"]}
        after = after.assign(**turned, ci_low=-after["ci_high"], ci_high=-after["ci_low"])
        rows = pd.concat([table[table["first_row"] == leader], after]).sort_values("second_row")
        return list(rows.assign(is_model=rows["second_row"].notna()).to_dict("records"))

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
            ["higher_in", self.columns.effect, *_OPTIONAL[:2], "modality", *SURVIVAL], "first"
        )
        table = rows.groupby(EDGE, sort=False, as_index=False).agg({"p_fwer": "min", **first})
        methods: dict[tuple[str, ...], dict[str, None]] = {}
        for *edge, method in rows[[*EDGE, "method"]].to_numpy().tolist():
            methods.setdefault(tuple(edge), {})[method] = None
        table = table.assign(methods=list(map(list, methods.values())))
        return strongest_first(table, self.columns.effect)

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
        return edges[~self.repeats_a_part(edges, ENDS)]

    def repeats_a_part(self, rows: pd.DataFrame, ends: list[str]) -> np.ndarray:
        """Tell which rows of a join describe what the row of one of its parts does too."""
        order = np.argsort((rows["connectome"] != rows["modality"]).to_numpy(), kind="stable")
        repeated = rows.iloc[order].duplicated(["modality", "atlas", "term", *ends]).to_numpy()
        return repeated[np.argsort(order)]

    @cached_property
    def likely_edges(self) -> pd.DataFrame:
        """The edges that pass at the false discovery rate, findings or not, strongest first."""
        edges = self.tables["edges"]
        return strongest_first(edges[edges["q_fdr"] <= ALPHA], self.columns.effect)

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
        return self.count_edges(self.edges)

    def count_edges(self, edges: pd.DataFrame) -> int:
        """Count the pairs of regions among some rows."""
        sides = map(self.side_of, edges["connectome"])
        pairs = map(frozenset, edges[ENDS].to_numpy().tolist())
        return len(set(zip(sides, pairs, strict=True)))

    @property
    def confounds_alone(self) -> dict[str, Any] | None:
        """How well the confounds predict, under the scheme of the best analysis if there is one."""
        alone = self.design["ConfoundsAlone"]
        if not alone or "ByScheme" not in alone:
            return alone
        cv = self.ranked["cv"].iloc[0] if len(self.ranked) else next(iter(alone["ByScheme"]))
        return {**alone["ByScheme"][cv], "cv": cv}

    @cached_property
    def component_edges(self) -> pd.DataFrame:
        """The edges of the significant components, strongest first."""
        rows = self._passing[self._passing["method"].isin(self.methods(tests="components"))]
        rows = rows.reindex(columns=rows.columns.union(["component"]))
        return strongest_first(rows, self.columns.effect)

    @cached_property
    def components(self) -> list[dict[str, Any]]:
        """The significant components."""
        return [
            {
                **rows.iloc[0][[*SUBJECT, "method"]],
                "number": int(rows["component"].iloc[0]),
                "edges": len(rows),
                "nodes": len({*rows["node_a"], *rows["node_b"]}),
                "higher_in": rows["higher_in"].value_counts().to_dict(),
                "p_fwer": rows["p_fwer"].min(),
                "has_own_scores": rows["p_fwer"].nunique() > 1,
            }
            for _, rows in self.component_edges.groupby(["method", *SUBJECT, "component"])
        ]

    @cached_property
    def regions(self) -> pd.DataFrame:
        """The significant regions, strongest first."""
        return strongest_first(self._significant(REGIONS), "statistic")

    @cached_property
    def region_edges(self) -> pd.DataFrame:
        """The strongest edges of each of those, with their ``region``. They are no findings."""
        edges, parts = self.tables["edges"].dropna(subset="q_fdr"), []
        for _, rows in self.regions.groupby(SUBJECT, sort=False):
            parts.append(edges_of_regions(matching(edges, rows.iloc[0], SUBJECT), rows["node"]))
        return pd.concat(parts or [edges[:0]])

    @property
    def edges_of_lone_regions(self) -> pd.DataFrame:
        """Those in the connectomes that have no listed edge, beside which a region could show."""
        return self.region_edges[~shares_a_subject(self.region_edges, self.listed_edges)]

    @cached_property
    def measures(self) -> pd.DataFrame:
        """The significant measures: those of whole graphs, and then of regions, strongest first."""
        if MEASURES not in self.tables:
            return pd.DataFrame(columns=[*SUBJECT, "measure", "node"])
        rows = strongest_first(self._significant(MEASURES), self.columns.effect)
        return rows.sort_values("node", key=pd.notna, kind="stable")

    @cached_property
    def shifted_means(self) -> pd.DataFrame:
        """The rows of ``mean_connectivity.tsv`` whose effect is significant, uncorrected."""
        table = self.tables.get(
            MEAN_CONNECTIVITY, pd.DataFrame(columns=[*SUBJECT, "p_uncorrected"])
        )
        return table[table["p_uncorrected"] <= ALPHA]

    def _significant(self, table: str) -> pd.DataFrame:
        return self.tables[table].loc[lambda rows: rows["p_fwer"] <= self.alpha]

    @cached_property
    def network_pairs(self) -> list[pd.DataFrame]:
        """Each tested connectome's pairs of networks: the most findings first, and joins last.

        The rows are those of the ``mean`` test, strongest first, with ``p_any``, and whether the
        mean is significant (``is_shifted``), or either test (``is_finding``).
        """

        def rank(pairs: pd.DataFrame) -> tuple[bool, bool, int]:
            count = pairs["is_finding"].sum()
            return not count, "+" in pairs["connectome"].iloc[0], -count

        tested = self.tables["networks"].groupby(SUBJECT, sort=False) if self.is_tested else ()
        return sorted((self._judge_pairs(rows) for _, rows in tested), key=rank)

    def _judge_pairs(self, rows: pd.DataFrame) -> pd.DataFrame:
        any_p = rows[rows["test"] == "any"][[*PAIR, "p_fwer"]].rename(columns={"p_fwer": "p_any"})
        # A pair survives a check by either of its significant tests; the more robust one speaks.
        survival = rows.groupby(PAIR, as_index=False)[list(SURVIVAL)].max()
        means = rows[rows["test"] == "mean"].drop(columns=list(SURVIVAL))
        pairs = means.merge(any_p, on=PAIR).merge(survival, on=PAIR)
        pairs["is_shifted"] = pairs["p_fwer"] <= self.alpha
        pairs["is_finding"] = pairs["is_shifted"] | (pairs["p_any"] <= self.alpha)
        return strongest_first(pairs, self.columns.effect)

    @cached_property
    def shifts(self) -> list[pd.DataFrame]:
        """Each connectome's significant means: of its pairs of networks, or else of its edges.

        A join is left out if all that it has is in parts that have their own.
        """
        found = [pairs[pairs["is_shifted"]] for pairs in self.network_pairs]
        found += [rows for _, rows in self.shifted_edges.groupby(SUBJECT, sort=False)]
        names = {name for rows in found for name in rows["connectome"]}
        shifts: dict[tuple[str, ...], pd.DataFrame] = {}
        for rows in filter(len, found):
            key = rows.iloc[0]
            if key["connectome"] == key["modality"] or not names.issuperset(rows["modality"]):
                shifts.setdefault(tuple(key[SUBJECT]), rows)
        return list(shifts.values())

    @cached_property
    def undirected_pairs(self) -> list[Key]:
        """The pairs that only the sum of their edges' evidence finds, less a join's repeats."""
        if not self.network_pairs:
            return []
        rows = pd.concat(map(significant_pairs, self.network_pairs))
        is_new = ~self.repeats_a_part(rows, PAIR) & ~rows["is_shifted"].to_numpy()
        return list(rows[is_new].to_dict("records"))

    @cached_property
    def other_findings(self) -> dict[str, pd.DataFrame]:
        """By any further family that is significant, the findings in the table of its name."""
        absent = pd.DataFrame(columns=["connectome", "p_fwer"])
        return {
            family: self.tables.get(family, absent).loc[lambda rows: rows["p_fwer"] <= self.alpha]
            for family, p in self.family_p.items()
            if family not in (PREDICTION, EDGES, NETWORKS, REGIONS, MEASURES) and p <= self.alpha
        }

    def count_features(self, rows: pd.DataFrame) -> int:
        """Count the features that rows name, in however many connectomes each is found."""
        names = rows.drop(columns=list(_NOT_NAMING), errors="ignore").select_dtypes(exclude=float)
        # One measure of two connectomes is two quantities.
        sides = rows["connectome"] if "measure" in rows else rows["connectome"].map(self.side_of)
        return len(names.assign(side=sides).drop_duplicates())

    @cached_property
    def checks(self) -> pd.DataFrame:
        """The rows of ``robustness.tsv`` that have figures."""
        return self.tables["robustness"].loc[lambda rows: rows["obstacle"].isna()]

    @cached_property
    def morphological(self) -> list[str]:
        """The connectomes that are one view of one hemisphere, such as ``lh-thickness``."""
        return [
            connectome["Connectome"]
            for connectome in self.settings["Connectomes"]
            if [part.get("Kind") for part in connectome["Modalities"]] == ["morphology"]
        ]

    def side_of(self, connectome: str) -> str:
        """Return ``lh`` or ``rh`` where the regions' names are those of either hemisphere."""
        return connectome[:2] if connectome in self.morphological else ""

    def scored_predictions(self, analysis: Key) -> pd.DataFrame:
        """Return an analysis's rows of ``predictions.tsv`` whose truth is known."""
        return self.rows_of("predictions", analysis, ANALYSIS).dropna(subset="true")

    def is_at_new_sites(self, analysis: Key) -> bool:
        """Tell whether a model was scored at sites that it was not trained on."""
        return not self.is_before_version_3 and (self.is_applied or analysis["cv"] == "site")

    def correlate_without_extremes(self, analysis: Key) -> float:
        """Return the r of the same predictions among all but the extreme scores."""
        rows = self.scored_predictions(analysis)
        is_kept = ~rows["participant_id"].isin(self.design["Extremes"]).to_numpy()
        sample = self.scored_sample[is_kept]
        target = self._build_target(sample)
        if self.is_at_new_sites(analysis):
            target = target.at_new_sites(self.is_applied)
        return target.performance(rows[["predicted", "baseline"]].to_numpy()[is_kept])["r"]

    @property
    def variance_in_extremes(self) -> float:
        """The share of a score's variance that its extreme values hold."""
        scores = self.scored_sample.set_index("participant_id")[self.columns.truth]
        rest = scores.drop(self.design["Extremes"])
        return float(1 - len(rest) * rest.var(ddof=0) / (len(scores) * scores.var(ddof=0)))

    def is_against_the_mean(self, analysis: Key) -> bool:
        """Tell whether a saved model's R² is against the new sample's mean, not its baseline."""
        if not self.is_applied or self.is_before_version_3:
            return False
        rows = self.scored_predictions(analysis)
        return bool(rows["true"].var(ddof=0) < ((rows["true"] - rows["baseline"]) ** 2).mean())

    def baseline_error(self, analysis: Key) -> float:
        """Return the mean absolute error of a score's prediction without any connectome."""
        rows = self.scored_predictions(analysis)
        guess = rows["true"].mean() if self.is_against_the_mean(analysis) else rows["baseline"]
        return float((rows["true"] - guess).abs().mean())

    def methods(self, **fields: object) -> list[str]:
        """Return the methods that ran and whose descriptions have these values."""
        ran = dict.fromkeys(analysis["method"] for analysis in self.analyses)
        return methods_with(ran, **fields)

    def rows_of(self, table: str, key: Key, columns: list[str]) -> pd.DataFrame:
        """Return the rows of a table that have the key's values in these columns."""
        return matching(self.tables[table], key, columns)


def distinguishing(keys: pd.DataFrame) -> list[str]:
    """Return which of ``atlas`` and ``cv`` it takes to tell a run's analyses apart."""
    keys = keys.reindex(columns=ANALYSIS)
    within = {"atlas": ["connectome"], "cv": ["connectome", "method"]}
    return [name for name, by in within.items() if (keys.groupby(by)[name].nunique() > 1).any()]


def strongest_first(rows: pd.DataFrame, effect: str) -> pd.DataFrame:
    """Sort by the size of the effect. One that is undefined has no spread, and leads."""
    sizes = rows[effect].astype(float).abs().fillna(np.inf)
    return rows.iloc[np.argsort(-sizes, kind="stable")]


def shares_a_subject(rows: pd.DataFrame, others: pd.DataFrame) -> np.ndarray:
    """Tell which rows are about a connectome and term that some of the others are about."""
    subjects = {*map(tuple, others[SUBJECT].to_numpy())}
    return np.array([tuple(own) in subjects for own in rows[SUBJECT].to_numpy()], dtype=bool)


def edges_of_regions(edges: pd.DataFrame, regions: Iterable[str]) -> pd.DataFrame:
    """Return the strongest edges of each region among one analysis's, each once."""
    parts = [
        edges[(edges["node_a"] == name) | (edges["node_b"] == name)]
        .nlargest(_EDGES_OF_A_REGION, "score")
        .assign(region=name)
        for name in islice(regions, MOST_ROWS // _EDGES_OF_A_REGION)
    ]
    return pd.concat(parts or [edges[:0]]).drop_duplicates(ENDS)


def matching(rows: pd.DataFrame, key: Key, columns: list[str]) -> pd.DataFrame:
    """Return the rows that have the key's values in these columns."""
    for column in columns:
        rows = rows[rows[column] == key[column]]
    return rows


def significant_pairs(pairs: pd.DataFrame) -> pd.DataFrame:
    """Return the findings among a connectome's pairs of networks, those with a direction first."""
    return pairs[pairs["is_finding"]].sort_values("is_shifted", ascending=False, kind="stable")


def imbalances(balance: pd.DataFrame, suspects: Collection[str]) -> pd.DataFrame:
    """Return the unadjusted rows of ``balance.tsv`` that go with the target, strongest first."""
    differs = [
        p < _SUSPECT if name in suspects else p <= ALPHA
        for name, p in zip(balance["column"], balance["p_value"], strict=True)
    ]
    rows = balance[pd.Series(differs, balance.index, dtype=bool) & (balance["adjusted"] == "no")]
    return rows.sort_values("p_value", kind="stable")


def artefacts(roles: pd.DataFrame, head_size: str | None) -> set[str]:
    """Return the columns that can make a finding out of nothing, given any relevant head size."""
    columns = roles["column"][roles["role"].isin(SCAN_ARTEFACTS)].dropna()
    return {*columns, *filter(None, [head_size])}
