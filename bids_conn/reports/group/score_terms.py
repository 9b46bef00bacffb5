"""What is said of a predicted score. A significant r can go with a useless prediction."""

from bids_conn.inference.targets.score import Score
from bids_conn.io.store.results import SETTINGS
from bids_conn.phrases import counted
from bids_conn.reports.group.findings import Findings, Key
from bids_conn.reports.wording import amount, number, p_text

#: A model that removes less than this share of the baseline's squared error is called weak.
WEAK = 0.05


def baseline_error(findings: Findings, analysis: Key) -> float:
    """Return the mean absolute error without any connectome."""
    rows = findings.scored_predictions(analysis)
    return float((rows["true"] - rows["baseline"]).abs().mean())


def in_units(findings: Findings, value: float) -> str:
    """Write an error, with the score's units if the table's sidecar states them."""
    return " ".join(filter(None, [amount(value), findings.design.get("Units")]))


def headline_figures(findings: Findings, best: Key) -> str:
    """Return what stands in brackets after the headline."""
    opening = "best " if len(findings.ranked) > 1 else ""
    figures = f"r = {number(best['r'])}, R² = {number(best['r2'])}"
    return f"{opening}{figures}, corrected p = {p_text(best['p_fwer'])}"


def errors(findings: Findings, best: Key) -> str:
    """Say how far off the predictions are, beside the baseline."""
    without = "the confounds alone" if findings.adjusted_for else "guessing the mean"
    return (
        f"Its predictions miss {findings.design['Target']} by {in_units(findings, best['mae'])} on "
        f"average, against {in_units(findings, baseline_error(findings, best))} for {without} "
        f"(R² = {number(best['r2'])})."
    )


def r_without_extremes(findings: Findings, best: Key) -> float:
    """Return the r of the same predictions among all but the extreme scores."""
    rows = findings.scored_predictions(best)
    rows = rows[~rows["participant_id"].isin(findings.design.get("Extremes", ()))]
    predicted = rows[["predicted", "baseline"]].to_numpy()
    return Score(rows["true"].to_numpy(dtype=float)).performance(predicted)["r"]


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
