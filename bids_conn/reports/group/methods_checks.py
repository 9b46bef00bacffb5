"""The methods text on what describes the main result: its checks, comparisons and power."""

from bids_conn.association.power import POWER
from bids_conn.models.registry import methods_with
from bids_conn.phrases import counted, joined
from bids_conn.reports.group.claims import checks_run
from bids_conn.reports.group.findings import Findings
from bids_conn.reports.group.paper_words import columns_in_words
from bids_conn.reports.wording import method_title


def describe_checks(findings: Findings) -> list[str]:
    """Return the sentences on each that was done."""
    sentences = _robustness(findings)
    if findings.tables["comparisons"]["second_row"].notna().any():
        sentences.append(
            f"Models were compared by their paired difference in {findings.words.metric_name}, "
            "with an uncorrected 95% interval"
            + ("." if findings.is_applied else " that allowed for shared training sets.")
        )
    if findings.tables["learning"]["n"].nunique() > 1:
        sentences.append("A learning curve was drawn from balanced subsamples of the participants.")
    if findings.design.get("DetectableEffect") and findings.edges.empty:
        sentences.append(
            f"The effect size that a single edge needed for {POWER:.0%} power was computed from "
            "the corrected threshold, for normally distributed values."
        )
    return sentences


def _robustness(findings: Findings) -> list[str]:
    table = checks_run(findings)
    by_kind = table.drop_duplicates("check").groupby("kind")
    names = {kind: list(rows["check"]) for kind, rows in by_kind}
    changes = []
    if columns := list(table["column"].dropna().unique()):
        one_by_one = ", one at a time" if columns[1:] else ""
        changes.append(
            f"with further adjustment for {columns_in_words(findings, columns)}{one_by_one}"
        )
    changes += ["without adjustment"] if "unadjusted" in names else []
    changes += names.get("sample", [])
    changes += ["without each site in turn"] if "site" in names else []
    changes += names.get("data", [])
    if "folds" in names:
        changes.append(f"on {counted(len(names['folds']), 'other draw')} of the folds")
    if not changes:
        return []
    ran = table["method"][table["kind"] != "main"].unique()
    repeated = [f"the {method_title(each)}" for each in methods_with(ran, tests="predictions")]
    repeated += ["the edge tests"] if table["main_findings"].notna().any() or not repeated else []
    judged = (
        "permuted anew"
        if findings.is_before_version_3
        else "judged by the main analysis's corrected thresholds"
    )
    return [
        f"To describe the robustness of the result, we repeated {joined(repeated)} "
        f"{'; '.join(changes)}. These checks were {judged}, and were not used to select findings."
    ]
