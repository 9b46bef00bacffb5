"""What is said of a predicted score. A significant r can go with a useless prediction."""

from bids_conn.io.store.results import SETTINGS
from bids_conn.phrases import counted
from bids_conn.reports.group.findings import Findings, Key
from bids_conn.reports.wording import amount, number

#: A model that removes less than this share of the baseline's squared error is called weak.
WEAK = 0.05


def baseline_error(findings: Findings, analysis: Key) -> float:
    """Return the mean absolute error without any connectome."""
    rows = findings.scored_predictions(analysis)
    guess = rows["true"].mean() if _mean_is_better(findings, analysis) else rows["baseline"]
    return float((rows["true"] - guess).abs().mean())


def _mean_is_better(findings: Findings, analysis: Key) -> bool:
    """Tell whether a saved model's R² is against the new sample's mean."""
    if not findings.is_applied or findings.is_before_version_3:
        return False
    rows = findings.scored_predictions(analysis)
    return bool(rows["true"].var(ddof=0) < ((rows["true"] - rows["baseline"]) ** 2).mean())


def in_units(findings: Findings, value: float) -> str:
    """Write an error, with the score's units if the table's sidecar states them."""
    return " ".join(filter(None, [amount(value), findings.design.get("Units")]))


def errors(findings: Findings, best: Key) -> str:
    """Say how far off the predictions are, beside the baseline."""
    without = "the confounds alone" if findings.adjusted_for else "guessing the mean"
    without = "guessing this sample's mean" if _mean_is_better(findings, best) else without
    return (
        f"Its predictions miss {findings.design['Target']} by {in_units(findings, best['mae'])} on "
        f"average, against {in_units(findings, baseline_error(findings, best))} for {without} "
        f"(R² = {number(best['r2'])}).{within_sites(findings, best)}"
    )


def within_sites(findings: Findings, analysis: Key) -> str:
    """Say so if differences between sites do not count."""
    if not findings.site or findings.scored_target(analysis) is findings.target:
        return ""
    figures = "r is" if findings.is_applied else "r and R² are"
    return f" Differences between sites do not count: {figures} taken within them."


def r_without_extremes(findings: Findings, best: Key) -> float:
    """Return the r of the same predictions among all but the extreme scores."""
    rows = findings.scored_predictions(best)
    is_kept = ~rows["participant_id"].isin(findings.design.get("Extremes", ())).to_numpy()
    predicted = rows[["predicted", "baseline"]].to_numpy()[is_kept]
    return findings.scored_target(best).of(is_kept).performance(predicted)["r"]


def extremes(findings: Findings) -> list[str]:
    """Count the people whose scores could decide the result, if there are any."""
    if not (people := findings.design.get("Extremes")):
        return []
    column = findings.design["Target"]
    scores = findings.tables["sample"].set_index("participant_id")["target"].dropna()
    rest, everyone = (((each - each.mean()) ** 2).sum() for each in (scores.drop(people), scores))
    text = (
        f"The {column} of {counted(len(people), 'participant')} lies far "
        f"from the rest, and holds {1 - rest / everyone:.0%} of its variance."
    )
    if len(findings.ranked):
        others = r_without_extremes(findings, findings.ranked.iloc[0])
        text += f" Among the others, r is {number(others)}."
    return [
        f"{text} Check for a mistake; if there is none, analyse its logarithm, or leave them out "
        f"with --where. The ids are under Extremes in {SETTINGS}."
    ]
