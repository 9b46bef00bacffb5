"""The methods text for a paper, written from what ran."""

import re
from dataclasses import dataclass
from typing import Any

from bids_conn.analysis.corrections import OVERALL
from bids_conn.models.registry import description_of
from bids_conn.phrases import counted, joined
from bids_conn.reports.group.findings import Findings
from bids_conn.reports.group.methods_checks import describe_checks
from bids_conn.reports.group.methods_data import describe_connectomes, describe_sample
from bids_conn.reports.group.network_results import network_results, units_of
from bids_conn.reports.group.paper_words import columns_in_words, connectomes_again
from bids_conn.reports.group.references import Bibliography
from bids_conn.resampling.pvalues import ALPHA

# An underscore inside a word is plain text in Markdown, and names are full of them.
_MARKUP = re.compile(r"[\\`*\[\]&$|~^#@]|<(?! )|(?<![^\W_])_|_(?![^\W_])")


@dataclass(frozen=True)
class MethodsText:
    """Paragraphs of plain text, and the works that they cite."""

    paragraphs: list[str]
    bibliography: Bibliography

    def markdown(self) -> str:
        """Return the text and its references, with anything that looks like markup escaped."""
        paragraphs = [_MARKUP.sub(r"\\\g<0>", each) for each in self.paragraphs]
        references = "\n".join(f"- {each}" for each in self.bibliography.listed())
        ending = ["## References", references] if references else []
        return "\n\n".join(["# Methods", *paragraphs, *ending]) + "\n"


def write_methods(findings: Findings) -> MethodsText:
    """Describe the data, the methods and the tests of one analysis."""
    bibliography = Bibliography(findings.settings)
    tests_edges = findings.permutations and not findings.is_applied
    paragraphs = [
        describe_sample(findings, bibliography) + describe_connectomes(findings, bibliography),
        _methods(findings, bibliography),
        _adjustment(findings, bibliography) + _tests(findings, bibliography),
        _edge_tests(findings, bibliography) if tests_edges else [],
        describe_checks(findings),
    ]
    return MethodsText([" ".join(each) for each in paragraphs if each], bibliography)


def _methods(findings: Findings, bibliography: Bibliography) -> list[str]:
    sentences = []
    if findings.is_applied:
        trained = counted(findings.settings["AppliedModel"]["Participants"], "participant")
        sentences.append(
            f"Models trained earlier on {trained}, as follows, were applied without refitting."
        )
    for colouring in dict.fromkeys(filter(None, (a["colouring"] for a in findings.analyses))):
        sentences.append(_colouring(colouring, bibliography))
    uses: dict[str, list[dict[str, Any]]] = {}
    for analysis in findings.analyses:
        uses.setdefault(_method(analysis, findings, bibliography), []).append(analysis)
    every = {findings.scheme_label(each["cv"]): None for each in findings.analyses if each["cv"]}
    is_shared = len(every) == 1 and len(findings.methods(tests="predictions")) > 1
    for text, analyses in sorted(uses.items(), key=lambda use: not use[1][0]["cv"]):
        names = connectomes_again(findings, (each["connectome"] for each in analyses))
        sentences.append(text.replace("{on}", f"on {names}", 1))
        if schemes := dict.fromkeys(findings.scheme_label(a["cv"]) for a in analyses if a["cv"]):
            evaluated = f"It was evaluated by {joined(schemes)} cross-validation."
            sentences += [] if is_shared else [evaluated]
    if is_shared:
        sentences.append(f"All models were evaluated by {joined(every)} cross-validation.")
    repeats = findings.options.get("repeats", 1)
    if repeats > 1 and any((each["cv"] or "").isdecimal() for each in findings.analyses):
        sentences.append(f"Held-out scores were averaged over {repeats} random draws of the folds.")
    if len(findings.tables["performance"]) and not findings.is_applied:
        sentences.append(findings.say(findings.words.fitting))
    return sentences


def _colouring(colouring: str, bibliography: Bibliography) -> str:
    rule = (
        "the likeliest component of a Gaussian mixture over its modalities, with one to five "
        f"components and the covariance family chosen by BIC {bibliography.cite('scrucca2016')}"
        if colouring == "mixture"
        else "the side of each modality's median"
    )
    return (
        f"Where colourings were used, each edge's values were replaced by {rule}, fitted in the "
        "training set; an absent connection was a colour of its own."
    )


def _method(analysis: dict[str, Any], findings: Findings, bibliography: Bibliography) -> str:
    """Describe one method, with ``{on}`` where the connectomes go."""
    edge_test = findings.words.edge_test[bool(findings.adjusted_for)]
    given = {**analysis["parameters"], "on": "{on}", "edge_test": edge_test}
    given["compared"] = findings.words.compared
    sentence = description_of(analysis["method"]).given(findings.target.kind).sentence
    return bibliography.resolve(sentence(given) if callable(sentence) else sentence.format(**given))


def _adjustment(findings: Findings, bibliography: Bibliography) -> list[str]:
    design, sentences = findings.design, []
    if findings.is_applied:
        return ["Any confounds were removed with the coefficients from training."]
    if findings.options.get("harmonise") == "combat":
        sentences.append(
            f"Sites were harmonised by ComBat {bibliography.cite('johnson2007', 'fortin2017')}, "
            "which was not given the target; for prediction it was fitted in each training set."
        )
    if findings.adjusted_for:
        both = " and the score" if findings.is_score else ""
        where = (
            f"regressed out of the edges{both} within each training set, and included as "
            "covariates in the tests of edges"
            if len(findings.tables["performance"])
            else "included as covariates"
        )
        confounds = columns_in_words(findings, findings.adjusted_for, in_full=True)
        sentences.append(f"The effects of {confounds} were {where}.")
    else:
        sentences.append("No confound was adjusted for.")
    if curved := design.get("Splines"):
        knots = joined(map(str, sorted({len(each) for each in curved.values()})))
        sentences.append(
            f"For {columns_in_words(findings, curved)}, a natural cubic spline with {knots} knots "
            "at quantiles allowed for a curved effect."
        )
    if design["Unasked"]:
        rule = (
            "site, head motion, scan length and head size were adjusted for whenever known"
            if not findings.is_before_version_3
            else "site, head motion and head size were adjusted for if they were associated with "
            "the target at p < 0.1, overall or within sites or families"
        )
        sentences.append(
            f"The adjustment for {columns_in_words(findings, design['Unasked'])} followed a rule "
            f"that was set in advance: {rule}."
        )
    if lacking := design.get("Incomplete"):
        sentences.append(
            f"Over a tenth of the participants lacked {columns_in_words(findings, lacking)}, so "
            "the main analysis was not adjusted for that."
        )
    if "site" in findings.options["cv"] and findings.site:
        sentences.append("A site that was left out was predicted without correction for site.")
    if design["Family"] and len(findings.tables["performance"]):
        sentences.append("Members of a family were kept in one fold.")
    return sentences


def _tests(findings: Findings, bibliography: Bibliography) -> list[str]:
    if not findings.permutations:
        return ["No significance test was run."]
    design, cite, classifiers = findings.design, bibliography.cite, len(findings.ranked)
    rules = []
    if findings.site:
        rules.append(f"within each {columns_in_words(findings, [design['Site']])}")
    if design["Family"]:
        between = "between whole families of equal size and within them"
        rules.append("for all members of a family together" if findings.is_paired else between)
    if design["Confounds"]:
        rules.append(
            f"conditionally on {columns_in_words(findings, design['Confounds'])} "
            f"{cite('berrett2020')}"
        )
    repeated = (
        "the fixed predictions were scored"
        if findings.is_applied
        else "the whole analysis was repeated"
    )
    times = f"{counted(findings.permutations, 'time')} (seed {findings.options['seed']})"
    how = f"{times}, {joined(rules)}" if rules else times
    sentences = [f"{findings.words.permuted} {how}, and {repeated} each time."]
    tested = f"The tested statistic was {findings.words.metric_name}"
    if (
        findings.is_score
        and findings.site
        and (findings.is_applied or "site" in findings.options["cv"])
    ):
        tested += ", taken within sites" + (
            "" if findings.is_applied else " where sites were left out"
        )
    if classifiers > 1:
        tested += (
            f", with p corrected across the {classifiers} analyses by the smallest p of each "
            f"permutation {cite('westfall1993')}"
        )
    if classifiers:
        sentences += (
            [f"{tested}."] if findings.is_applied else [f"{tested}.", findings.words.interval]
        )
    if findings.is_tested:
        return [*sentences, *_overall_test(findings)]
    return [*sentences, f"So few permutations cannot give a p of {ALPHA} or less."]


def _overall_test(findings: Findings) -> list[str]:
    families = [each for each in findings.family_p if each != OVERALL]
    if len(families) == 1:
        return [f"A corrected p of at most {ALPHA} was taken as significant."]
    how = (
        "the smallest corrected p of each permutation (Tippett's method)"
        if not findings.is_before_version_3
        else "Bonferroni's correction"
    )
    return [
        f"The tests of {joined(families)} were combined into one overall test by {how}.",
        f"A result was taken as significant if both its corrected p and the overall p were at "
        f"most {ALPHA}.",
    ]


def _edge_tests(findings: Findings, bibliography: Bibliography) -> list[str]:
    of_components, sentences = findings.methods(tests="components"), []
    scope = findings.correction_scope
    if findings.methods(tests="predictions"):
        coloured = any(each["colouring"] for each in findings.analyses)
        own = findings.words.edge_test[bool(findings.adjusted_for)]
        own += ", or chi-square for a colouring" if coloured else ""
        sentences.append(
            "An edge counted as found by a model only if both its mean score over the training "
            f"sets and its own {findings.words.difference} ({own}) were significant."
        )
    if of_components != findings.methods():
        sentences.append(
            "Edges were compared with the largest statistic of each permutation "
            f"{bibliography.cite('westfall1993')}, which controls the family-wise error. The "
            f"correction allowed for {scope}."
        )
    if findings.tables["edges"]["q_fdr"].notna().any():
        sentences.append(
            "Edges were also listed at a false discovery rate of 5% over all connectomes "
            f"{bibliography.cite('benjamini1995')}, with p-values from the permuted statistics of "
            "all edges that were present in a similar share of participants."
        )
    if findings.adjusted_for and not findings.is_version_1:
        sentences.append(findings.words.adjusted_effect)
    if findings.tables["edges"]["effect_low"].notna().any():
        related = ", clustered by family" if findings.design["Family"] else ""
        sentences.append(
            f"Effect sizes had 95% intervals from robust standard errors{related}, which did not "
            "allow for selection."
        )
    sentences += _network_tests(findings, bibliography)
    if of_components:
        sentences.append(
            f"Components were compared with the largest of each permutation, allowing for "
            f"{scope}; their p applies to no single edge."
        )
    return sentences


def _network_tests(findings: Findings, bibliography: Bibliography) -> list[str]:
    if not (results := network_results(findings)):
        return []
    sentences = [
        f"Each pair of {units_of(results)}, including each with itself, was tested in two ways: by "
        "the same statistic on each participant's mean over the pair's edges, and by the sum of "
        "those edges' squared z-scores. Both were corrected over all pairs and connectomes by "
        "the smallest p of each permutation."
    ]
    if findings.edges_of and any(each.unit == "region set" for each in results):
        sentences.append(
            "The selected regions of each network formed one set, and its other regions another."
        )
    if any(each.is_approximate for each in results):
        sentences.append(
            "Each cortical region of the AAL atlas was assigned to the one of seven resting-state "
            f"networks that it overlapped most {bibliography.cite('yeo2011', 'schaefer2018')}, "
            "which is an approximation; the subcortex and the cerebellum formed two more."
        )
    return sentences
