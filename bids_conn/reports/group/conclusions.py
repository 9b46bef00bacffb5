"""The verdict, in plain words."""

import math
from dataclasses import dataclass
from typing import Literal

import pandas as pd

from bids_conn.connectomes.morphological import scales_with_head
from bids_conn.inference.pvalues import ALPHA, GATE
from bids_conn.io.phenotypes.headers import names_head_size, names_motion, names_site
from bids_conn.phrases import counted, joined
from bids_conn.reports.group.findings import Findings
from bids_conn.reports.group.statements import MOST_NAMED, found_edges, spoken_groups, statements
from bids_conn.reports.wording import p_text, percent

Tone = Literal["found", "qualified", "null", "untested"]
_FEWEST_PERMUTATIONS = math.ceil(1 / ALPHA) - 1
_OUTDATED = (
    "These results were computed by bids-conn 0.1, which could report false edges and wrong "
    "directions. Run the analysis again before you rely on them."
)


@dataclass(frozen=True)
class Verdict:
    """A headline that can stand alone, the statements behind it by topic, and what to mind."""

    tone: Tone
    headline: str
    statements: dict[str, str]
    cautions: list[str]

    def text(self) -> str:
        """Return the headline, then one line for each statement and caution."""
        topics = [f"{topic}: {text}" for topic, text in self.statements.items()]
        return "\n".join([self.headline, *topics, *(f"Note: {c}" for c in self.cautions)])


def conclude(findings: Findings) -> Verdict:
    """Return the verdict. That on accuracy rests on ``p_fwer`` of ``performance.tsv`` alone."""
    tone, headline = _headline(findings)
    imbalanced = imbalances(findings)
    artefacts = [name for name in imbalanced["column"] if _can_fake_a_finding(findings, name)]
    if artefacts and tone in ("found", "qualified"):
        tone = "qualified"
        headline += f" But {joined(artefacts)}, not adjusted for, could be the cause."
    head_size = _unknown_head_size(findings)
    if head_size:
        tone = "qualified"
        headline += " But head size is not known, and may explain the result."
    if findings.settings["Simulated"]:
        headline = f"Simulated data. {headline}"
    cautions = [*_imbalance(imbalanced), *head_size, *findings.settings["Notes"]]
    if findings.is_version_1:
        cautions.append(_OUTDATED)
    return Verdict(tone, headline, statements(findings), cautions)


def imbalances(findings: Findings) -> pd.DataFrame:
    """Return the columns in which the groups differ and that were not adjusted for."""
    balance = findings.tables["balance"]
    differs = [
        p < GATE if _can_fake_a_finding(findings, name) else p <= ALPHA
        for name, p in zip(balance["column"], balance["p_value"], strict=True)
    ]
    rows = balance[pd.Series(differs, balance.index, dtype=bool) & (balance["adjusted"] == "no")]
    return rows.sort_values("p_value", kind="stable")


def _can_fake_a_finding(findings: Findings, column: str) -> bool:
    return names_site(column) or names_motion(column) or column == findings.design.get("HeadSize")


def _headline(findings: Findings) -> tuple[Tone, str]:
    if not findings.is_tested:
        return "untested", _why_untested(findings)
    words, groups = findings.words, spoken_groups(findings)
    predict, differ = words.predict.format(*groups), words.differ.format(*groups)
    found, subject = found_edges(findings), _subject(findings)
    opening = subject[0].upper() + subject[1:]
    if findings.ranked.empty:
        if found:
            return "found", f"{opening} {differ} in {found}."
        return "null", f"No evidence that {subject} {differ}."
    best = findings.ranked.iloc[0]
    name = f"best {words.metric_name}" if len(findings.ranked) > 1 else words.metric_name
    figures = f"{name} {percent(best[words.metric])}, corrected p = {p_text(best['p_fwer'])}"
    if not best["significant"]:
        headline = f"No evidence that {subject} {predict}: accuracy is within chance ({figures})."
        if found:
            return "qualified", f"{headline} The edge tests do find a difference, in {found}."
        return "null", headline
    if best[words.metric] <= words.chance:
        return "qualified", (
            f"No usable {words.prediction.format(*groups)}: accuracy beats that of permuted "
            f"labels, but is not above {words.chance:.0%} ({figures})."
        )
    return "found", f"{opening} {predict} better than chance ({figures})."


def _why_untested(findings: Findings) -> str:
    if not findings.is_scored:
        people = counted(len(findings.tables["sample"]), "participant")
        return f"Predicted {findings.design['Target']} for {people}; nothing was tested."
    if not findings.permutations:
        return "Nothing was tested: without permutations, no claim can be made."
    return (
        f"No verdict: with {counted(findings.permutations, 'permutation')}, p cannot reach "
        f"{ALPHA}. That takes at least {_FEWEST_PERMUTATIONS}."
    )


def _subject(findings: Findings) -> str:
    if sessions := findings.options["session_contrast"]:
        change = f"changes from session {sessions[0]} to {sessions[1]}"
        return f"the saved models, given {change}," if findings.is_applied else change
    return "the saved models" if findings.is_applied else "the connectomes"


def _imbalance(rows: pd.DataFrame) -> list[str]:
    if rows.empty:
        return []
    named = [f"{row.column} (p = {p_text(row.p_value)})" for row in rows.itertuples()]
    was, it = ("was", "it") if len(named) == 1 else ("were", "them")
    return [
        f"The groups differ in {joined(named, MOST_NAMED)}, which {was} not adjusted for. "
        f"Unless that is the effect under study, add {it} to --confounds."
    ]


def _unknown_head_size(findings: Findings) -> list[str]:
    """Warn of the one confound that alone can explain a result, where it could not be checked."""
    predicting = findings.performance["connectome"][findings.performance["significant"]]
    found = {*predicting, *findings.edges["connectome"], *findings.component_edges["connectome"]}
    views = {
        part["Name"]
        for each in findings.settings["Connectomes"]
        for part in each["Modalities"]
        if each["Connectome"] in found and part.get("Kind") == "morphology"
    }
    scaling = sorted(filter(scales_with_head, views))
    is_known = findings.design.get("HeadSize") or any(map(names_head_size, findings.adjusted_for))
    if is_known or not scaling:
        return []
    return [
        f"Differences in {joined(scaling, MOST_NAMED)} change with head size. Add intracranial "
        "volume to the participants table as a column eTIV, or run the participant level on "
        "FreeSurfer outputs that state it."
    ]
