"""The verdict, in plain words."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import pandas as pd

from bids_conn.connectomes.morphological import scales_with_head
from bids_conn.io.phenotypes.known_columns import Role
from bids_conn.phrases import counted, joined
from bids_conn.reports.group import robustness, score_terms
from bids_conn.reports.group.claims import claims
from bids_conn.reports.group.findings import Findings, Key
from bids_conn.reports.group.imbalance import artefacts, imbalances
from bids_conn.reports.group.network_results import found_pairs, network_results
from bids_conn.reports.group.statements import MOST_NAMED, found_edges, statements
from bids_conn.reports.wording import number, p_text
from bids_conn.resampling.pvalues import ALPHA, FEWEST_PERMUTATIONS

Tone = Literal["found", "qualified", "null", "untested"]
#: By format version: what was wrong with the results that have it.
_OUTDATED = {
    1: "These results were computed by bids-conn 0.1, which could report false edges and wrong "
    "directions. Run the analysis again before you rely on them.",
    2: "These results were computed by bids-conn 0.2, which did not allow for scan length or for "
    "curved effects of covariates. The overall p is Bonferroni's. Rerun the analysis before you "
    "publish them.",
}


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


class _Headline(NamedTuple):
    tone: Tone
    text: str
    #: How it opens if a check casts doubt on it: its beginning alone must reassure no one.
    doubted: str = ""


def conclude(findings: Findings) -> Verdict:
    """Return the verdict. It claims something only if the overall test is significant."""
    (tone, headline, doubted), checked = _headline(findings), claims(findings)
    if doubt := robustness.doubt(findings, checked):
        tone, headline = "qualified", f"{doubted or f'{headline} But'} {doubt}."
    imbalanced = imbalanced_columns(findings)
    survived = robustness.survived_columns(findings, checked)
    settled = survived | robustness.doubted_columns(findings, checked)
    suspects = _artefacts(findings) - settled
    causes = [name for name in imbalanced["column"] if name in suspects]
    if causes and tone in ("found", "qualified"):
        tone = "qualified"
        headline += f" But {joined(causes)}, not adjusted for, could be the cause."
    head_size = _unknown_head_size(findings)
    if head_size:
        tone = "qualified"
        headline += " But head size is not known, and may explain the result."
    motion = _unknown_motion(findings) if tone in ("found", "qualified") else []
    if motion:
        tone = "qualified"
        headline += " But the head motion of each scan is not known, and may explain the result."
    if unchecked := robustness.unchecked(findings, checked):
        headline += f" {unchecked}"
    if findings.settings["Simulated"]:
        headline = f"Simulated data. {headline}"
    cautions = [
        *score_terms.extremes(findings),
        *_imbalance(findings, imbalanced, survived),
        *head_size,
        *motion,
    ]
    cautions += findings.settings["Notes"]
    if outdated := _OUTDATED.get(findings.settings["FormatVersion"]):
        cautions.append(outdated)
    return Verdict(tone, headline, statements(findings, checked), cautions)


def imbalanced_columns(findings: Findings) -> pd.DataFrame:
    """Return the columns that go with the target and that were not adjusted for."""
    return imbalances(findings.tables["balance"], _artefacts(findings))


def _artefacts(findings: Findings) -> set[str]:
    return artefacts(findings.roles, findings.design.get("HeadSize"))


def _headline(findings: Findings) -> _Headline:
    if not findings.is_tested:
        return _Headline("untested", _why_untested(findings))
    words, subject = findings.words, _subject(findings)
    predict, differ = findings.say(words.predict), findings.say(words.differ)
    opening, overall = subject[0].upper() + subject[1:], f"overall p = {p_text(findings.overall_p)}"
    found = joined([*found_edges(findings), *filter(None, [found_pairs(findings)])])
    if findings.ranked.empty:
        if not found:
            return _Headline("null", f"No evidence that {subject} {differ} ({overall}).")
        claim = f"{opening} {differ} in {found} ({overall})"
        return _Headline("found", f"{claim}.", f"{claim}, but")
    best = findings.ranked.iloc[0]
    accuracy, figures = "the correlation" if findings.is_score else "accuracy", _figures(findings)
    if not best["significant"]:
        if not found:
            within_chance = f"{accuracy} is within chance ({figures}, {overall})"
            return _Headline("null", f"No evidence that {subject} {predict}: {within_chance}.")
        return _Headline(
            "qualified",
            f"{opening} {differ} in {found} ({overall}). No model could {predict}: {accuracy} is "
            f"within chance ({figures}).",
        )
    figures += f", {overall}"
    if best[words.metric] <= findings.target.chance:
        return _Headline(
            "qualified",
            f"No usable {findings.say(words.prediction)}: {accuracy} beats that of the "
            f"permutations, but is not above {findings.say('{chance}')} ({figures}).",
        )
    if findings.is_score and (doubt := _doubt_of_a_score(findings, best, opening, figures)):
        return _Headline("qualified", doubt)
    claim = f"{opening} {predict}"
    return _Headline(
        "found", f"{claim} better than chance ({figures}).", f"{claim} ({figures}), but"
    )


def _figures(findings: Findings) -> str:
    """Return how well the best model did."""
    best, words = findings.ranked.iloc[0], findings.words
    opening = "best " if len(findings.ranked) > 1 else ""
    if findings.is_score:
        return f"{opening}r = {number(best['r'])}, R² = {number(best['r2'])}"
    return f"{opening}{words.metric_name} {findings.metric_text(best[words.metric])}"


def _doubt_of_a_score(findings: Findings, best: Key, opening: str, figures: str) -> str:
    """Return the headline of a significant r that must not pass for a good prediction."""
    column = findings.design["Target"]
    if findings.design.get("Extremes"):
        others = score_terms.r_without_extremes(findings, best)
        if not others > best["r"] / 2:
            return (
                f"The result rests on a few extreme values of {column} ({figures}): among the "
                f"other participants, r = {number(others)}."
            )
    if best["r2"] <= 0:
        return (
            f"No usable prediction of {column}: the correlation beats chance, but the errors are "
            f"no smaller than without the connectomes ({figures})."
        )
    if best["r2"] < score_terms.WEAK:
        return (
            f"{opening} predict {column} only weakly: better than chance, but with just "
            f"{best['r2']:.1%} less squared error than without them ({figures})."
        )
    return ""


def _why_untested(findings: Findings) -> str:
    if not findings.is_scored:
        people = counted(findings.people_count, "participant")
        return f"Predicted {findings.design['Target']} for {people}; nothing was tested."
    if not findings.permutations:
        return "Nothing was tested: without permutations, no claim can be made."
    return (
        f"No verdict: with {counted(findings.permutations, 'permutation')}, p cannot reach "
        f"{ALPHA}. That takes at least {FEWEST_PERMUTATIONS}."
    )


def _subject(findings: Findings) -> str:
    if sessions := findings.options["session_contrast"]:
        change = f"changes from session {sessions[0]} to {sessions[1]}"
        return f"the saved models, given {change}," if findings.is_applied else change
    return "the saved models" if findings.is_applied else "the connectomes"


def _imbalance(findings: Findings, rows: pd.DataFrame, survived: set[str]) -> list[str]:
    if rows.empty:
        return []
    named = [f"{row.column} (p = {p_text(row.p_value)})" for row in rows.itertuples()]
    was, it = ("was", "it") if len(named) == 1 else ("were", "them")
    advice = f"Unless that is the effect under study, add {it} to --confounds."
    if survived.issuperset(rows["column"]):
        advice = f"The checks say how much remains when {'it' if len(named) == 1 else 'each'} is."
    return [
        f"{findings.say(findings.words.imbalance)} {joined(named, MOST_NAMED)}, which {was} not "
        f"adjusted for. {advice}"
    ]


def _unknown_head_size(findings: Findings) -> list[str]:
    """Warn of the one confound that alone can explain a result, where it could not be checked."""
    predicting = findings.performance["connectome"][findings.performance["significant"]]
    found = {*predicting, *findings.edges["connectome"], *findings.component_edges["connectome"]}
    found |= {each.key["connectome"] for each in network_results(findings) if len(each.found)}
    views = {
        part["Name"]
        for each in findings.settings["Connectomes"]
        for part in each["Modalities"]
        if each["Connectome"] in found and part.get("Kind") == "morphology"
    }
    scaling = sorted(filter(scales_with_head, views))
    is_known = findings.design.get("HeadSize") or findings.adjusts_for(Role.HEAD_SIZE)
    if is_known or not scaling or findings.is_paired:
        return []
    return [
        f"Differences in {joined(scaling, MOST_NAMED)} change with head size. Add intracranial "
        "volume to the participants table as a column eTIV, or run the participant level on "
        "FreeSurfer outputs that state it."
    ]


def _unknown_motion(findings: Findings) -> list[str]:
    """Warn where two functional scans were compared without knowing which had more motion."""
    kinds = {
        part.get("Kind") for each in findings.settings["Connectomes"] for part in each["Modalities"]
    }
    is_known = findings.tables["sample"]["mean_fd"].notna().any()
    if not findings.is_paired or is_known or "correlation" not in kinds:
        return []
    first, second = findings.groups
    return [
        "People often move more in one of two scans. Give the participants table the columns "
        f"mean_fd_{first} and mean_fd_{second}, or a row for each scan with its mean_fd."
    ]
