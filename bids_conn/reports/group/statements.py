"""The statements under the verdict's headline: accuracy, place, edges and adjustment."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import PurePath
from typing import Any

from bids_conn.analysis.corrections import OVERALL
from bids_conn.association.power import POWER
from bids_conn.phrases import counted, joined, with_article
from bids_conn.reports.group import robustness, score_terms
from bids_conn.reports.group.claims import Claim
from bids_conn.reports.group.comparisons import best_model
from bids_conn.reports.group.findings import CONNECTOME, Findings, Key
from bids_conn.reports.group.places import where
from bids_conn.reports.wording import amount, number, p_text, percent
from bids_conn.resampling.pvalues import ALPHA

MOST_NAMED = 5
#: With these, the standard error of a p near 0.05 is 0.007.
_PERMUTATIONS_FOR_A_COUNT = 999


def statements(findings: Findings, checked: Sequence[Claim]) -> dict[str, str]:
    """Return what there is to say, by topic."""
    texts = {
        "Models": _models(findings),
        "Prediction" if findings.is_score else "Accuracy": _accuracy(findings)
        if findings.is_scored
        else _unscored(findings),
        "Where": where(findings),
        "Robustness": robustness.statement(findings, checked),
        "Edges": _edges(findings),
        "Likely edges": _likely_edges(findings),
        "Overall test": _overall(findings),
        "Power": _power(findings),
        "Adjustment": _adjustment(findings),
    }
    return {topic: text for topic, text in texts.items() if text}


def found_edges(findings: Findings) -> list[str]:
    """Return "3 edges" and "1 NBS component", as far as there are any."""
    counts = {"edge": findings.edge_count, _component(findings): len(findings.components)}
    return [counted(count, name) for name, count in counts.items() if count]


def _component(findings: Findings) -> str:
    return f"{findings.title_of(tests='components')} component"


def _overall(findings: Findings) -> str:
    """Say what the headline's p combines."""
    families = {name: p for name, p in findings.family_p.items() if name != OVERALL}
    if not findings.is_tested or len(families) < 2:
        return ""
    best = joined(f"{p_text(p)} for {name}" for name, p in families.items())
    text = (
        f"The best corrected p is {best}. Allowing for all of these having been tried, "
        f"p = {p_text(findings.overall_p)}"
    )
    is_near = not findings.alpha and min(families.values()) <= ALPHA
    return f"{text}, so nothing counts as significant." if is_near else f"{text}."


def _models(findings: Findings) -> str:
    if not findings.is_applied:
        return ""
    applied = findings.settings["AppliedModel"]
    source = PurePath(applied["Folder"]).name
    text = (
        f"{counted(len(findings.analyses), 'saved model')} from {source}, trained on "
        f"{counted(applied['Participants'], 'participant')}. Nothing was fitted again."
    )
    predictions = findings.tables["predictions"]
    if predictions["participant_id"].nunique() == 1 and not findings.is_paired:
        written: Callable[[Any], str] = amount if findings.is_score else str
        calls = [
            f"{written(row['predicted'])} ({findings.analysis_label(row)})"
            for row in predictions.to_dict("records")
        ]
        text += (
            f" Predicted: {joined(calls, MOST_NAMED)}. "
            "A prediction is no diagnosis: see the training report for how often it is right."
        )
    return text


def _accuracy(findings: Findings) -> str:
    if findings.ranked.empty:
        return "Not measured: only edge tests were run."
    best, shown = findings.ranked.iloc[0], findings.metric_text
    unseen = "sites" if best["cv"] == "site" else "participants"
    has_auc = not findings.is_score and not findings.is_paired
    text = (
        f"Among {findings.scored_count:,} participants{_census(findings)}, "
        f"{findings.analysis_phrase(best)} reached {_metric(findings, best)} on {unseen} that it "
        f"was not trained on (95% interval {shown(best['ci_low'])} to {shown(best['ci_high'])}"
        + (f"; AUC {number(best['auc'])})." if has_auc else ").")
    )
    if findings.is_score:
        text += f" {score_terms.errors(findings, best)}"
    elif len(findings.groups) > 2:
        text += findings.say(" A guess scores {chance}.")
    if len(findings.ranked) > 1:
        text += f" As the highest of {len(findings.ranked)}, that is likely to be a little high."
    if findings.is_tested:
        return f"{text} {_certainty(findings)} {best_model(findings)}".rstrip()
    text += " These figures only describe. Run with --permutations 1000 to test them."
    widened = not findings.is_applied or findings.design["Family"]
    return text + (" The interval is widened by a fixed factor." if widened else "")


def _census(findings: Findings) -> str:
    if findings.is_score or findings.is_paired or len(findings.groups) > 2 * MOST_NAMED:
        return ""
    sizes = zip(findings.groups, findings.group_sizes, strict=True)
    return f" ({', '.join(f'{group}: {n:,}' for group, n in sizes)})"


def _metric(findings: Findings, figures: Key) -> str:
    """Write "a balanced accuracy of 70.0%"."""
    name, value = findings.words.metric_name, findings.metric_text(figures[findings.words.metric])
    return f"r = {value}" if findings.is_score else f"{with_article(name)} of {value}"


def _certainty(findings: Findings) -> str:
    ranked, best, chance = findings.ranked, findings.ranked.iloc[0], findings.say("{chance}")
    runs, passed = counted(findings.permutations, "permutation"), int(ranked["significant"].sum())
    text = f"p = {p_text(best['p_fwer'])}"
    at_floor = math.isclose(best["p_fwer"], findings.smallest_p)
    text += f", the smallest that {runs} can give" if at_floor else f" from {runs}"
    if len(ranked) > 1:
        text += (
            f", corrected for trying them all; {passed or 'none'} "
            f"{'are' if passed > 1 else 'is'} significant"
        )
    if not passed:
        if best["p_fwer"] <= ALPHA:
            text += (
                " once the tests of edges are allowed for too"
                if len(ranked) > 1
                else ", which is not significant once the tests of edges are allowed for too"
            )
        elif best["ci_low"] > findings.target.chance:
            text += f". The interval lies above {chance}, but the permutations decide"
        return f"Chance can explain it: {text}. This is not proof that {findings.words.not_proved}."
    if best[findings.words.metric] <= findings.target.chance:
        return (
            f"Its {text}. The permutations score under {chance} here, as they can under "
            "adjustment, so this points to an association but not to a prediction that beats a "
            "guess."
        )
    return f"Its {text}."


def _unscored(findings: Findings) -> str:
    if not findings.options["target"] and not findings.is_paired:
        return "Unknown. To score and test the predictions, name the true values with --target."
    if not findings.scored_count:
        return "Unknown: no participant could be scored. See who was left out, and why."
    people = counted(findings.scored_count, "participant")
    column, text = ("mae", amount) if findings.is_score else ("accuracy", percent)
    span = " to ".join(dict.fromkeys(map(text, findings.performance[column].agg(["min", "max"]))))
    if findings.is_score:
        return f"The predictions miss by {span} on average in {people}, who allow no test."
    if findings.is_paired:
        return f"The scans were put in the right order for {span} of {people}: too few for a test."
    present = [g for g, n in zip(findings.spoken_groups, findings.group_sizes, strict=True) if n]
    return (
        f"Only {joined(present)} {'is' if len(present) == 1 else 'are'} present ({people}), and "
        f"{span} were predicted as such. Without every group there is no balanced accuracy and no "
        "test."
    )


def _edges(findings: Findings) -> str:
    if findings.is_applied or not findings.is_tested:
        return ""
    parts = [*_single_edges(findings), *_components(findings)]
    if touched := findings.edges_of:
        parts.insert(0, f"Only edges that touch {joined(touched, MOST_NAMED)} were analysed.")
    predicts = findings.performance["significant"].any()
    if not found_edges(findings):
        spread = f"The {findings.words.difference} may be spread thinly over many edges."
        return " ".join([*parts, spread] if predicts else parts)
    parts.append(f"The correction allows for {findings.correction_scope}.")
    if findings.permutations < _PERMUTATIONS_FOR_A_COUNT:
        parts.append(
            f"With only {counted(findings.permutations, 'permutation')} the count is not stable: "
            f"another seed may change it. Run the default 1,000 before reporting it."
        )
    return " ".join(parts)


def _single_edges(findings: Findings) -> list[str]:
    if findings.methods(tests="components") == findings.methods():
        return []
    if not (count := findings.edge_count):
        return ["No single edge is significant after correction."]
    text = f"{counted(count, 'edge')} {findings.say(findings.words.edge_claim[count > 1])}"
    text += f" (corrected p ≤ {ALPHA})"
    if findings.has_several:
        keys = findings.edges[CONNECTOME].to_dict("records")
        counts = Counter(map(findings.connectome_label, keys)).most_common()
        if others := sum(n for _, n in counts[MOST_NAMED:]):
            counts[MOST_NAMED:] = [("others", others)]
        text += f": {joined(f'{n:,} in {name}' for name, n in counts)}"
        if len(findings.edges) > count:
            text += "; one that is found in several connectomes counts once"
    return [f"{text}."]


def _likely_edges(findings: Findings) -> str:
    if not findings.is_tested or findings.tables["edges"]["q_fdr"].isna().all():
        return ""
    rate, count = f"false discovery rate of {ALPHA:.0%}", len(findings.likely_edges)
    if not (further := int((~findings.listed_edges["is_finding"]).sum())):
        return f"A {rate} adds none to the findings." if count else f"None, at a {rate}."
    text = f"{counted(count, 'edge')} {'pass' if count > 1 else 'passes'} at a {rate}"
    text += ", counted in each connectome" if findings.has_several else ""
    if further == count:
        doubt = ": with no finding beside them, all may be chance" if findings.edges.empty else ""
        return f"{text}. Of such edges about one in twenty is false. They are no findings{doubt}."
    leads = "is not a finding is only a lead" if further == 1 else "are not findings are only leads"
    return f"{text}, of which about one in twenty is false. The {further:,} that {leads}."


def _power(findings: Findings) -> str:
    """Say what a null result could have missed."""
    if not findings.is_tested:
        return ""
    parts, size = [], findings.design.get("DetectableEffect")
    if findings.design.get("IsPowerless") and findings.edges.empty:
        parts.append(
            "No single edge could have been found, however large its effect: that takes more "
            "permutations, more participants or fewer covariates."
        )
    if size and findings.edges.empty:
        parts.append(
            f"An edge with {findings.words.effect_symbol} = {number(size)} would have been found "
            f"{POWER:.0%} of the time, so smaller effects are not ruled out."
        )
    if len(findings.ranked) and not findings.ranked["significant"].any():
        limit = {findings.words.metric: findings.ranked["ci_high"].max()}
        parts.append(f"A model of this many people could still have {_metric(findings, limit)}.")
    return " ".join(parts)


def _components(findings: Findings) -> list[str]:
    if not findings.methods(tests="components"):
        return []
    if not findings.components:
        return [f"No {_component(findings)} is significant."]
    sizes = [
        f"{counted(each['edges'], 'edge')} (p = {p_text(each['p_fwer'])})"
        for each in findings.components
    ]
    return [
        f"{findings.title_of(tests='components')} finds {counted(len(sizes), 'component')}, of "
        f"{joined(sizes, MOST_NAMED)}; such a p belongs to the component, not to its edges."
    ]


def _adjustment(findings: Findings) -> str:
    design, columns = findings.design, joined(findings.adjusted_for)
    if findings.is_applied and not findings.permutations:
        return ""
    if not columns:
        parts = [
            "Nothing else was adjusted for." if findings.is_paired else "Nothing was adjusted for."
        ]
    elif findings.is_applied:
        parts = [
            f"The test allows for {columns}; the models remove only what they did in training."
        ]
    else:
        asked = [each for each in findings.adjusted_for if each not in design["Unasked"]]
        parts = [f"Adjusted for {joined(asked)}."] if asked else []
    if findings.is_paired:
        parts.insert(0, "Each person is compared with themselves.")
    if automatic := design["Unasked"]:
        parts.append(
            f"Adjusted automatically for {joined(automatic)}; --confounds none turns that off."
        )
    if redundant := design.get("Redundant"):
        parts.append(f"That allows for {joined(redundant)} too.")
    if alone := findings.confounds_alone:
        scheme = f" ({alone['scheme']})" if "scheme" in alone else ""
        figure = f"R² = {number(alone['r2'])}" if findings.is_score else _metric(findings, alone)
        what = f"the {design['Target'] if findings.is_paired else 'group'}"
        what = design["Target"] if findings.is_score else what
        parts.append(f"The confounds alone predict {what} with {figure}{scheme}.")
    if design["Family"]:
        folds = "" if findings.is_applied or findings.ranked.empty else "share a fold and "
        parts.append(f"Relatives ({design['Family']}) {folds}are permuted as families.")
    return " ".join(parts)
