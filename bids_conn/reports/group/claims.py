"""What the main analysis claims, and what each check of robustness makes of it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bids_conn.io.store.results import FOLLOWED, NO_TESTS
from bids_conn.reports.group.findings import ANALYSIS, CONNECTOME, Findings, Key, matching
from bids_conn.reports.group.network_results import network_results

#: A check has one of these outcomes, by whether the result is significant and keeps half its size.
HOLDS, SMALLER, UNCLEAR, LOST = "holds", "smaller", "unclear", "lost"
OTHER_FOLDS = "on other draws of the folds"
_HALF = 0.5
#: With this share of the people, a loss of significance is not put down to the sample's size.
_SAME_SAMPLE = 0.9


@dataclass(frozen=True)
class Claim:
    """One connectome's best prediction, or its findings of one kind."""

    #: What it is called in a sentence: "the prediction", or "the result for single edges".
    noun: str
    #: One for each check, that of the main analysis first: ``check kind n size significant
    #: outcome is_fragile``. A prediction adds ``estimate``, and the others ``kept`` and ``of``.
    rows: pd.DataFrame
    #: What findings are counted as, in the singular and the plural.
    units: tuple[str, str] = ("", "")
    #: The places of the findings that survive every check, strongest first. Results before format
    #: version 3 do not say.
    survivors: list[str] | None = None

    @property
    def is_prediction(self) -> bool:
        """Whether it is a model's."""
        return "estimate" in self.rows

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
    def is_explained(self) -> bool:
        """Whether an adjustment takes both its significance and most of its size."""
        return bool(((self.rows["kind"] == "adjustment") & (self.rows["outcome"] == LOST)).any())


def claims(findings: Findings) -> list[Claim]:
    """Return those that were checked: predictions, the best first, and then the findings."""
    if not findings.alpha or checks_run(findings)["check"].nunique() < 2:
        return []
    predicting = findings.ranked[findings.ranked["significant"]].drop_duplicates(CONNECTOME)
    found = [prediction_claim(findings, best) for best in predicting.to_dict("records")]
    for each in network_results(findings):
        units = f"pair of {each.unit}s", f"pairs of {each.unit}s"
        found.append(_claim_of_findings(findings, "pairs", units, each.found))
    component = f"of {findings.title_of(tests='components')} components"
    for kind, table, units in (
        ("edges", findings.edges, ("single edge", "single edges")),
        ("components", findings.component_edges, (f"edge {component}", f"edges {component}")),
    ):
        for _, rows in table.groupby(CONNECTOME, sort=False):
            places = "between " + rows["node_a"] + " and " + rows["node_b"]
            found.append(_claim_of_findings(findings, kind, units, rows.assign(place=places)))
    return [each for each in found if each and len(each.checks)]


def _claim_of_findings(
    findings: Findings, kind: str, units: tuple[str, str], found: pd.DataFrame
) -> Claim | None:
    """Follow one connectome's findings, which have a ``place`` each."""
    if found.empty:
        return None
    own = dict(zip(FOLLOWED[kind], ("of", "kept", "size"), strict=True))
    rows = matching(checks_run(findings), found.iloc[0], CONNECTOME)
    rows = rows.reindex(columns=[*CONNECTOME, "check", "kind", "column", "n", *own])
    rows = rows.rename(columns=own).dropna(subset="size").drop_duplicates("check")
    if rows.empty:
        return None
    survives = found["checks_survived"] == found["checks_run"]
    survivors = list(found["place"][survives]) if found["checks_run"].notna().any() else None
    place = f" in {findings.connectome_label(found.iloc[0])}" if findings.has_several else ""
    rows = _judged(findings, rows.assign(significant=rows["kept"] > 0))
    return Claim(f"the result for {units[1]}{place}", rows, units, survivors)


def checks_run(findings: Findings) -> pd.DataFrame:
    """Return the rows of ``robustness.tsv`` that have figures."""
    table = findings.tables["robustness"]
    return table[table["note"].isna()]


def prediction_claim(findings: Findings, model: Key) -> Claim | None:
    """Follow one model, if the checks repeated it."""
    rows, chance = matching(checks_run(findings), model, ANALYSIS), findings.target.chance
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
    null = findings.rows_of("null", main, ANALYSIS)[findings.words.metric]
    significant = (rows["p_fwer"] <= findings.alpha).mask(
        rows["p_fwer"].isna(), rows["estimate"] > null.quantile(1 - findings.alpha)
    )
    significant = significant.mask(rows["kind"] == "folds", size >= _HALF).astype(bool)
    source = f" from {findings.connectome_label(model)}" if findings.has_several else ""
    rows = _judged(findings, rows.assign(size=size, significant=significant))
    return Claim(f"the prediction{source}", rows)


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


def _judged(findings: Findings, rows: pd.DataFrame) -> pd.DataFrame:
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
