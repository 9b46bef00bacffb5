"""The statements under the verdict's headline: accuracy, edges and adjustment."""

import math
import re
from collections import Counter
from pathlib import PurePath

from bids_conn.inference.pvalues import ALPHA
from bids_conn.phrases import counted, joined
from bids_conn.reports.group.findings import CONNECTOME, Findings
from bids_conn.reports.wording import number, p_text, percent

MOST_NAMED = 5
#: With these, the standard error of a p near 0.05 is 0.007.
_PERMUTATIONS_FOR_A_COUNT = 999
#: Group labels that say nothing without the name of their column.
_BARE_LABEL = re.compile(r"[-\d.]+|yes|no|y|n|true|false", re.IGNORECASE)


def statements(findings: Findings) -> dict[str, str]:
    """Return what there is to say, by topic."""
    texts = {
        "Models": _models(findings),
        "Accuracy": _accuracy(findings) if findings.is_scored else _unscored(findings),
        "Edges": _edges(findings),
        "Adjustment": _adjustment(findings),
    }
    return {topic: text for topic, text in texts.items() if text}


def spoken_groups(findings: Findings) -> list[str]:
    """Return the negative and the positive group as a sentence can name them."""
    target = findings.design["Target"]
    return [f"{target} = {g}" if _BARE_LABEL.fullmatch(g) else g for g in findings.groups]


def found_edges(findings: Findings) -> str:
    """Return "3 edges and 1 NBS component", or nothing if there are none."""
    counts = {"edge": findings.edge_count, _component(findings): len(findings.components)}
    return joined(counted(count, name) for name, count in counts.items() if count)


def _component(findings: Findings) -> str:
    return f"{findings.title_of(tests='components')} component"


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
    if predictions["participant_id"].nunique() == 1:
        calls = [
            f"{row['predicted']} ({findings.analysis_label(row)})"
            for row in predictions.to_dict("records")
        ]
        text += (
            f" Predicted for {predictions['participant_id'].iloc[0]}: {joined(calls, MOST_NAMED)}. "
            "A prediction is no diagnosis: see the training report for how often it is right."
        )
    return text


def _accuracy(findings: Findings) -> str:
    if findings.ranked.empty:
        return "Not measured: only edge tests were run."
    best, sizes, words = findings.ranked.iloc[0], findings.group_sizes, findings.words
    groups = ", ".join(f"{g}: {n:,}" for n, g in zip(sizes, findings.groups, strict=True))
    unseen = "sites" if best["cv"] == "site" else "participants"
    text = (
        f"Among {sum(sizes):,} participants ({groups}), {findings.analysis_phrase(best)} reached a "
        f"{words.metric_name} of {percent(best[words.metric])} on {unseen} that it was not "
        f"trained on (95% interval {percent(best['ci_low'])} to {percent(best['ci_high'])}; AUC "
        f"{number(best['auc'])})."
    )
    if len(findings.ranked) > 1:
        text += f" As the best of {len(findings.ranked)} analyses, this estimate leans high."
    if findings.is_tested:
        return f"{text} {_certainty(findings)}"
    text += " These figures only describe. Run with --permutations 1000 to test them."
    widened = not findings.is_applied or findings.design["Family"]
    return text + (" The interval is widened by a fixed factor." if widened else "")


def _certainty(findings: Findings) -> str:
    ranked, best = findings.ranked, findings.ranked.iloc[0]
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
        if best["ci_low"] > findings.words.chance:
            text += ". The interval lies above 50%, but the permutations decide"
        return (
            f"Chance can explain it: {text}. This is not proof that the groups are alike: a weak "
            "difference could be missed."
        )
    if best[findings.words.metric] <= findings.words.chance:
        return (
            f"Its {text}. Permuted labels score under 50% here, as they can under adjustment, so "
            "this points to an association but not to a prediction that beats a coin."
        )
    return f"Its {text}."


def _unscored(findings: Findings) -> str:
    if not findings.options["target"]:
        return "Unknown. To score and test the predictions, name the true groups with --target."
    if not any(findings.group_sizes):
        return "Unknown: no participant could be scored. See who was left out, and why."
    size, group = max(zip(findings.group_sizes, spoken_groups(findings), strict=True))
    low, high = findings.performance["accuracy"].agg(["min", "max"])
    share = percent(low) if low == high else f"{percent(low)} to {percent(high)}"
    return (
        f"Only {group} is present ({counted(size, 'participant')}), and {share} were predicted as "
        "such. With one group there is no balanced accuracy and no test."
    )


def _edges(findings: Findings) -> str:
    if findings.is_applied or not findings.is_tested:
        return ""
    parts = [*_single_edges(findings), *_components(findings)]
    if touched := findings.options["edges_of"]:
        parts.insert(0, f"Only edges that touch {joined(touched, MOST_NAMED)} were analysed.")
    predicts = findings.performance["significant"].any()
    if not found_edges(findings):
        spread = "The difference may be spread thinly over many edges."
        return " ".join([*parts, spread] if predicts else parts)
    parts.append(f"The correction allows for {findings.correction_scope}.")
    if findings.permutations < _PERMUTATIONS_FOR_A_COUNT:
        parts.append(
            f"With only {counted(findings.permutations, 'permutation')} the count is not stable: "
            f"another seed may change it. Run the default 1,000 before reporting it."
        )
    if not predicts and not findings.ranked.empty:
        parts.append("With accuracy within chance, treat this as a lead to replicate.")
    return " ".join(parts)


def _single_edges(findings: Findings) -> list[str]:
    if findings.methods(tests="components") == findings.methods():
        return []
    if not (count := findings.edge_count):
        return ["No single edge is significant after correction."]
    text = f"{counted(count, 'edge')} {'differ' if count > 1 else 'differs'} between the groups"
    text += f" (corrected p ≤ {ALPHA})"
    if len(findings.settings["Connectomes"]) > 1:
        keys = findings.edges[CONNECTOME].to_dict("records")
        counts = Counter(map(findings.connectome_label, keys)).most_common()
        if others := sum(n for _, n in counts[MOST_NAMED:]):
            counts[MOST_NAMED:] = [("others", others)]
        text += f": {joined(f'{n:,} in {name}' for name, n in counts)}"
        if len(findings.edges) > count:
            text += "; one that is found in several connectomes counts once"
    return [f"{text}."]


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
        parts = ["Nothing was adjusted for."]
    elif findings.is_applied:
        parts = [
            f"The test allows for {columns}; the models remove only what they did in training."
        ]
    else:
        parts = [f"Adjusted for {columns}."]
    if automatic := design["Unasked"]:
        parts.append(
            f"Adjusted automatically, as associated with {design['Target']}: {joined(automatic)}."
            " --confounds none turns that off."
        )
    if alone := findings.confounds_alone:
        scheme = f" ({alone['scheme']})" if "scheme" in alone else ""
        parts.append(
            f"The confounds alone predict the group with a {findings.words.metric_name} of "
            f"{percent(alone[findings.words.metric])}{scheme}."
        )
    if design["Family"]:
        folds = "" if findings.is_applied or findings.ranked.empty else "share a fold and "
        parts.append(f"Relatives ({design['Family']}) {folds}are permuted as families.")
    return " ".join(parts)
