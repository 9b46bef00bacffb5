"""The verdict as data: what an analysis claims, how that fares in the checks, and its caveats."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from bids_conn.analysis.findings import (
    ANALYSIS,
    CONNECTOME,
    SUBJECT,
    Findings,
    Key,
    artefacts,
    imbalances,
    matching,
    shares_a_subject,
    significant_pairs,
)
from bids_conn.connectomes.morphological import scales_with_head
from bids_conn.data.features import EDGES, MEASURES, NETWORKS, REGIONS
from bids_conn.io.phenotypes.known_columns import Role
from bids_conn.io.store.results import FOLLOWED, NO_TESTS, PREDICTION
from bids_conn.resampling.pvalues import ALPHA

#: A check has one of these outcomes, by whether the result is significant and keeps half its size.
HOLDS, SMALLER, UNCLEAR, LOST = "holds", "smaller", "unclear", "lost"
#: A claim's one check that stands for all other draws of the folds.
OTHER_FOLDS = "folds"
_HALF = 0.5
#: With this share of the people, a loss of significance is not put down to the sample's size.
_SAME_SAMPLE = 0.9
#: A model that removes less than this share of the baseline's squared error is weak.
_WEAK = 0.05

Tone = Literal["found", "qualified", "null", "untested"]
#: Each outcome that a headline can state, with its tone before any caveat.
_TONES: dict[str, Tone] = {
    "unscored": "untested",
    "unpermuted": "untested",
    "too_few_permutations": "untested",
    "null": "null",
    "association": "found",
    "association_without_prediction": "qualified",
    "prediction_under_chance": "qualified",
    "prediction_of_extremes": "qualified",
    "prediction_without_gain": "qualified",
    "weak_prediction": "qualified",
    "prediction": "found",
}


@dataclass(frozen=True, eq=False)
class Claim:
    """One connectome's best prediction, or its findings of one kind."""

    #: ``prediction``, ``pairs``, ``edges``, ``components``, ``regions`` or ``measures``.
    kind: str
    #: One for each check, that of the main analysis first: ``check kind n size significant
    #: outcome is_fragile``. A prediction adds ``estimate``, and the others ``kept`` and ``of``.
    rows: pd.DataFrame
    #: The findings that survive every check, strongest first. Results before format version 3 do
    #: not say.
    survivors: pd.DataFrame | None = None

    @property
    def is_prediction(self) -> bool:
        """Whether it is a model's."""
        return self.kind == PREDICTION

    @property
    def main(self) -> pd.Series:
        """The row in which nothing was changed."""
        return self.rows.iloc[0]

    @property
    def checks(self) -> pd.DataFrame:
        """The rows that can speak for it or against it. To need an adjustment is no fault."""
        return self.rows[~self.rows["kind"].isin(NO_TESTS)]

    @property
    def fragile(self) -> pd.DataFrame:
        """The checks that it does not survive: adjustments first, and then the worst."""
        rows = self.rows[self.rows["is_fragile"]].sort_values("size", kind="stable")
        return rows.sort_values("kind", key=lambda kind: kind != "adjustment", kind="stable")

    @property
    def is_fragile(self) -> bool:
        """Whether there is such a check."""
        return bool(self.rows["is_fragile"].any())

    @property
    def has_survivors(self) -> bool:
        """Whether some finding is known to survive every check."""
        return self.survivors is not None and len(self.survivors) > 0

    @property
    def weakening(self) -> list[str]:
        """The names of the checks in which it does not hold."""
        return list(self.checks["check"][self.checks["outcome"] != HOLDS])

    def survived_with(self, outcome: str) -> pd.DataFrame:
        """Return the checks that it survives with one outcome."""
        return self.checks[~self.checks["is_fragile"] & (self.checks["outcome"] == outcome)]

    @property
    def is_explained(self) -> bool:
        """Whether an adjustment takes both its significance and most of its size."""
        return bool(((self.rows["kind"] == "adjustment") & (self.rows["outcome"] == LOST)).any())


@dataclass(frozen=True, eq=False)
class Conclusion:
    """All that the verdict rests on. It claims something only if the overall test is passed."""

    tone: Tone
    #: What the headline states: a key of ``_TONES``.
    outcome: str
    #: The significant families of tests. The first carries the headline.
    families: list[str]
    #: The results that were checked: predictions, the best first, and then the findings.
    claims: list[Claim]
    #: Those of them that the headline states.
    leads: list[Claim]
    #: The best models of further connectomes that are significant, and that no check repeated.
    unchecked_models: list[Key]
    #: The columns that leave nothing to compare once they are adjusted for.
    inseparable: list[str]
    #: The rows of ``balance.tsv`` that go with the target and were not adjusted for.
    imbalanced: pd.DataFrame
    #: The columns after whose adjustment every claim is significant and large.
    survived: set[str]
    #: The imbalanced columns that can make a finding out of nothing, and that no check settles.
    possible_causes: list[str]
    #: The cortical measures with findings that scale with a head size that is not known.
    scaling_views: list[str]
    #: Whether a person's functional scans differ, and it is not known which had more motion.
    lacks_motion: bool
    #: The measures that the headline counts. Graph measures that mean connectivity may explain
    #: are among them only if nothing else was found, and then with that caveat.
    measures: pd.DataFrame
    is_topology_in_doubt: bool
    #: The best model of the unadjusted check, if only that check has a significant one.
    only_unadjusted: Key | None


def conclude(findings: Findings) -> Conclusion:
    """Decide what an analysis claims, and what casts doubt on it."""
    families, claims = _significant_families(findings), _check_claims(findings)
    outcome, measures = _choose_outcome(findings, families), findings.measures
    is_doubtful = shares_a_subject(measures, findings.shifted_means)
    in_doubt = families == [MEASURES] and len(measures) > 0 and bool(is_doubtful.all())
    measures = measures if in_doubt else measures[~is_doubtful]
    leads = [c for c in claims if c.kind != MEASURES or shares_a_subject(c.rows, measures).any()]
    if findings.best and findings.best["significant"]:
        best = [findings.best[column] for column in ANALYSIS]
        leads = [c for c in claims if c.is_prediction and list(c.main[ANALYSIS]) == best]
    others = findings.predicting.to_dict("records")[1:]
    checked = {tuple(claim.main[CONNECTOME]) for claim in claims if claim.is_prediction}
    blocked = findings.tables["robustness"].query("obstacle == 'determines'")
    inseparable = list(blocked["column"].dropna().unique()) if leads else []
    held = [{*c.rows["column"][c.rows["outcome"] == HOLDS].dropna()} for c in claims]
    survived = set.intersection(*held) if leads else set()
    doubted = {name for lead in leads for name in lead.fragile["column"].dropna()}
    suspects = artefacts(findings.tables["roles"], findings.design.get("HeadSize"))
    imbalanced = imbalances(findings.tables["balance"], suspects)
    is_claimed = _TONES[outcome] in ("found", "qualified")
    unsettled = suspects - survived - doubted if is_claimed else set()
    causes = [name for name in imbalanced["column"] if name in unsettled]
    views, lacks_motion = _scaling_views(findings), is_claimed and _lacks_motion(findings)
    is_fragile = any(lead.is_fragile for lead in leads)
    has_caveat = is_fragile or inseparable or causes or views or lacks_motion or in_doubt
    return Conclusion(
        tone="qualified" if has_caveat else _TONES[outcome],
        outcome=outcome,
        families=families,
        claims=claims,
        leads=leads,
        unchecked_models=[m for m in others if (m["connectome"], m["atlas"]) not in checked],
        inseparable=inseparable,
        imbalanced=imbalanced,
        survived=survived,
        possible_causes=causes,
        scaling_views=views,
        lacks_motion=lacks_motion,
        measures=measures,
        is_topology_in_doubt=in_doubt,
        only_unadjusted=_only_unadjusted(findings),
    )


def _significant_families(findings: Findings) -> list[str]:
    if findings.has_only_summaries:
        return [name for name, p in findings.family_p.items() if p <= findings.alpha]
    found = {
        PREDICTION: len(findings.predicting),
        EDGES: len(findings.edges) or len(findings.component_edges),
        NETWORKS: any(pairs["is_finding"].any() for pairs in findings.network_pairs),
        REGIONS: len(findings.regions),
        MEASURES: len(findings.measures),
    }
    return [*filter(found.get, found), *findings.other_findings] if findings.is_tested else []


def _choose_outcome(findings: Findings, families: list[str]) -> str:
    if not findings.is_tested:
        if not findings.is_scored:
            return "unscored"
        return "too_few_permutations" if findings.permutations else "unpermuted"
    if not families:
        return "null"
    if not (best := findings.best):
        return "association"
    if not best["significant"]:
        return "association_without_prediction"
    if best[findings.columns.metric] <= findings.target.chance:
        return "prediction_under_chance"
    if not findings.is_score:
        return "prediction"
    # A significant r can go with a useless prediction.
    has_extremes = findings.design.get("Extremes")
    if has_extremes and not findings.correlate_without_extremes(best) > best["r"] * _HALF:
        return "prediction_of_extremes"
    if best["r2"] <= 0:
        return "prediction_without_gain"
    return "weak_prediction" if best["r2"] < _WEAK else "prediction"


def _scaling_views(findings: Findings) -> list[str]:
    is_known = findings.design.get("HeadSize") or findings.adjusts_for(Role.HEAD_SIZE)
    if is_known or findings.is_within:
        return []
    tables = [findings.predicting, findings.edges, findings.component_edges]
    tables += [findings.regions, findings.measures]
    tables += [*map(significant_pairs, findings.network_pairs), *findings.other_findings.values()]
    found = {name for rows in tables for name in rows["connectome"]}
    if findings.has_only_summaries and findings.alpha:
        found = {own["Connectome"] for own in findings.settings["Connectomes"]}
    views = {
        part["Name"]
        for connectome in findings.settings["Connectomes"]
        for part in connectome["Modalities"]
        if connectome["Connectome"] in found and part.get("Kind") == "morphology"
    }
    return sorted(filter(scales_with_head, views))


def _lacks_motion(findings: Findings) -> bool:
    kinds = {p.get("Kind") for c in findings.settings["Connectomes"] for p in c["Modalities"]}
    is_known = findings.tables["sample"]["mean_fd"].notna().any()
    return findings.is_within and "correlation" in kinds and not is_known


def _only_unadjusted(findings: Findings) -> Key | None:
    rows = findings.checks.query("kind == 'unadjusted'")
    if (findings.ranked["p_fwer"] <= ALPHA).any() or not (rows["p_fwer"] <= ALPHA).any():
        return None
    return dict(rows.loc[rows["estimate"].idxmax()])


def _check_claims(findings: Findings) -> list[Claim]:
    if not findings.alpha or findings.checks["check"].nunique() < 2:
        return []
    claims = [follow_model(findings, best) for best in findings.predicting.to_dict("records")]
    for pairs in findings.network_pairs:
        claims.append(_follow_findings(findings, "pairs", significant_pairs(pairs)))
    tables = {EDGES: findings.edges, "components": findings.component_edges}
    for kind, table in (tables | {REGIONS: findings.regions, MEASURES: findings.measures}).items():
        for _, rows in table.groupby(SUBJECT, sort=False):
            claims.append(_follow_findings(findings, kind, rows))
    return [claim for claim in claims if claim and len(claim.checks)]


def _follow_findings(findings: Findings, kind: str, found: pd.DataFrame) -> Claim | None:
    """Follow one connectome's findings through the checks, if those repeated them."""
    if found.empty:
        return None
    own = dict(zip(FOLLOWED[kind], ("of", "kept", "size"), strict=True))
    rows = matching(findings.checks, found.iloc[0], SUBJECT)
    rows = rows.reindex(columns=[*SUBJECT, "check", "kind", "column", "n", *own])
    rows = rows.rename(columns=own).dropna(subset="size").drop_duplicates("check")
    if rows.empty:
        return None
    survives = found["checks_survived"] == found["checks_run"]
    survivors = found[survives] if found["checks_run"].notna().any() else None
    return Claim(
        kind, _judge_checks(findings, rows.assign(significant=rows["kept"] > 0)), survivors
    )


def follow_model(findings: Findings, model: Key) -> Claim | None:
    """Follow one model through the checks, if those repeated it."""
    rows, chance = matching(findings.checks, model, ANALYSIS), findings.target.chance
    if rows.empty:
        return None
    main, is_draw = rows.iloc[0], rows["kind"] == "folds"
    draws = (
        rows[is_draw].head(1).assign(check=OTHER_FOLDS, estimate=rows["estimate"][is_draw].mean())
    )
    ends = {"ci_low": rows["estimate"][is_draw].min(), "ci_high": rows["estimate"][is_draw].max()}
    rows = pd.concat([rows[~is_draw], draws.assign(**ends)], ignore_index=True)
    expected = (main["estimate"] - chance) * _share_expected(findings, main, rows["n"])
    size = (rows["estimate"] - chance) / np.maximum(expected, 1e-9)
    # Format version 2 has no p for a costly model.
    null = findings.rows_of("null", main, ANALYSIS)[findings.columns.metric]
    significant = (rows["p_fwer"] <= findings.alpha).mask(
        rows["p_fwer"].isna(), rows["estimate"] > null.quantile(1 - findings.alpha)
    )
    significant = significant.mask(rows["kind"] == "folds", size >= _HALF).astype(bool)
    return Claim(
        PREDICTION, _judge_checks(findings, rows.assign(size=size, significant=significant))
    )


def _share_expected(findings: Findings, main: Key, sizes: pd.Series) -> np.ndarray:
    """Return how much of its lead over chance a model is expected to keep with so many people.

    That is read from the learning curve, between all of it and a share like that of the people.
    """
    curve, shares = findings.rows_of("learning", main, ANALYSIS), sizes.to_numpy() / main["n"]
    if len(curve) < 2:
        return np.sqrt(shares)
    leads = curve["estimate"] - findings.target.chance
    learned = np.interp(sizes, curve["n"], leads / max(leads.iloc[-1], 1e-9))
    return np.clip(learned, shares, 1)


def _judge_checks(findings: Findings, rows: pd.DataFrame) -> pd.DataFrame:
    """A smaller sample loses significance by itself, so there the size must go too."""
    main, significant, is_large = rows.iloc[0], rows["significant"], rows["size"] >= _HALF
    outcome = np.select(
        [significant & is_large, significant, is_large], [HOLDS, SMALLER, UNCLEAR], LOST
    )
    is_like_for_like = (rows["kind"] == "adjustment") & (rows["n"] >= _SAME_SAMPLE * main["n"])
    # The main analysis would have been adjusted for these, had enough people had a value.
    is_like_for_like |= rows["column"].isin(findings.design.get("Incomplete", ()))
    fails = (outcome == LOST) | (~significant & is_like_for_like & main["significant"])
    if "kept_size" in rows:  # fewer people cost a model accuracy, but leave edges their size
        fails &= ~(rows["kind"].isin(["sample", "site"]) & (rows["kept_size"] >= _HALF))
    return rows.assign(outcome=outcome, is_fragile=fails & ~rows["kind"].isin(NO_TESTS))
