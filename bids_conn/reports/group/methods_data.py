"""The methods text on the data: who was analysed, and how their connectomes were made."""

import re
from collections import Counter
from typing import Any

from bids_conn.io.atlases.loading import JOINED_BY
from bids_conn.io.phenotypes.request import parse_condition
from bids_conn.phrases import counted, joined
from bids_conn.reports.group.findings import Findings
from bids_conn.reports.group.paper_words import columns_in_words, connectomes_in_words
from bids_conn.reports.group.references import SOFTWARE, Bibliography
from bids_conn.reports.group.score_terms import in_units
from bids_conn.reports.wording import amount, group_names

_ATLASES = {
    "AAL116": ("AAL", "tzourio2002"),
    "AAL90": ("AAL", "tzourio2002"),
    "aparc": ("Desikan-Killiany", "desikan2006"),
    "DKT": ("Desikan-Killiany-Tourville", "klein2012"),
    "a2009s": ("Destrieux", "destrieux2010"),
}
_REGRESSORS = {
    "global": "six motion parameters and the white-matter, CSF and global signals",
    "simple": "24 motion terms, cosine drifts and the white-matter and CSF signals",
    "scrubbing": "24 motion terms, cosine drifts and eight white-matter and CSF terms",
    "compcor": "24 motion terms, cosine drifts and up to ten anatomical CompCor components",
}
_GREY_MATTER = {
    "cortex": " (of grey-matter voxels in cortical and cerebellar regions)",
    "all": " of grey-matter voxels",
}
_ASSIGNMENTS = {
    "radial": "the regions nearest to its ends",
    "end": "the regions of its end voxels",
    "pass": "the regions that it passed through",
}
#: Reasons in ``excluded.tsv`` for which someone was never meant to be in the sample.
_NOT_CHOSEN = re.compile(r"Not named by --participant-label|Not listed in ")
_OTHER_GROUP = re.compile(
    r".*(, which is not one of the (two )?groups|is that of fewer than \d+ people)\.$"
)
_UNMET = re.compile(r"(Does not|Not known to) meet --where ")
#: The other reasons, as a paper gives them. What fits none is a failed or absent connectome.
_EXCLUSIONS = {
    r"Mean framewise displacement is above": "head motion",
    r"Head motion is unknown|.*, which is adjusted for|Its .* is none": "a missing covariate",
    r"No value for ": "an unknown {truth}",
    r"Has no \S+ in (session|task) ": "lacking one of the two scans",
    r"\S+ has no value for ": "missing regions or edges",
    r"Duplicate scan": "a duplicate scan",
    r"Left out by --exclude": "reasons given by the investigators",
}


def describe_sample(findings: Findings, bibliography: Bibliography) -> list[str]:
    """Return the sentences on the participants."""
    settings, options = findings.settings, findings.options
    excluded = findings.tables["excluded"]
    text = (
        f"Connectomes of {counted(findings.people_count, 'participant')} were analysed "
        f"with bids-conn {settings['Software']['bids-conn']} {bibliography.cite(SOFTWARE)}"
    )
    if findings.scored_count:
        text += f", {_question(findings)}"
        if unscored := findings.people_count - findings.scored_count:
            text += f"; the other {unscored:,} were predicted but not scored"
    sentences = ["The data were simulated.", f"{text}."] if settings["Simulated"] else [f"{text}."]
    sentences += _selection(findings)
    if options["max_mean_fd"] is not None:
        sentences.append(
            f"Mean framewise displacement was limited to {options['max_mean_fd']:g} mm."
        )
    if nodes := excluded["id"][excluded["kind"] == "node"].nunique():
        sentences.append(
            f"Regions that too many participants lacked were left out (n = {nodes:,}); "
            "nothing was imputed."
        )
    return sentences


def _question(findings: Findings) -> str:
    design, values = findings.design, findings.target.values
    column = columns_in_words(findings, [design["Target"]], in_full=True)
    if findings.is_paired:
        return findings.say("comparing {1} with {0} within each person")
    if findings.is_score:
        spread = f", standard deviation {amount(values.std(ddof=1))}" if len(values) > 1 else ""
        mean = in_units(findings, values.mean())
        return f"with {column} as the target (mean {mean}{spread})"
    sizes = zip(findings.group_sizes, group_names(design), strict=True)
    return f"with {column} as the target: {joined(f'{n:,} {g}' for n, g in sizes)}"


def _selection(findings: Findings) -> list[str]:
    """Tell those who were never chosen from those who were chosen and then excluded."""
    excluded, design = findings.tables["excluded"], findings.design
    is_person = (excluded["kind"] == "participant") & ~excluded["reason"].str.endswith("has no id.")
    people = excluded[is_person & ~excluded["id"].isin(findings.tables["sample"]["participant_id"])]
    reasons = list(people.drop_duplicates("id")["reason"])
    sentences = []
    if others := sum(bool(_NOT_CHOSEN.match(each)) for each in reasons):
        sentences.append(
            f"The dataset had {counted(others, 'further participant')}, who were not selected."
        )
    if conditions := findings.options.get("where"):
        unmet = counted(sum(bool(_UNMET.match(each)) for each in reasons), "participant")
        met = joined(str(parse_condition(each)).replace("!=", "≠") for each in conditions)
        sentences.append(f"Only those with {met} were eligible, which left out {unmet}.")
    if others := sum(bool(_OTHER_GROUP.match(each)) for each in reasons):
        sentences.append(
            f"Only these {'two ' if len(findings.groups) == 2 else ''}groups were compared; "
            f"{counted(others, 'participant')} had another value of {design['Target']}."
        )
    causes = Counter(
        next((t for form, t in _EXCLUSIONS.items() if re.match(form, each)), "no usable connectome")
        for each in reasons
        if not any(form.match(each) for form in (_NOT_CHOSEN, _UNMET, _OTHER_GROUP))
    )
    if count := causes.total():
        eligible = findings.people_count + count
        each = joined(f"{n:,} for {cause}" for cause, n in causes.most_common())
        why = f": {each}" if len(causes) > 1 else f" for {next(iter(causes))}"
        why = why.format(truth="score" if findings.is_score else "group")
        verb = "was" if count == 1 else "were"
        sentences.append(f"Of {eligible:,} eligible participants, {count:,} {verb} excluded{why}.")
    return sentences


def describe_connectomes(findings: Findings, bibliography: Bibliography) -> list[str]:
    """Return the sentences on the connectomes. Those made alike share theirs."""
    recipes: dict[str, dict[str, None]] = {}
    sizes: dict[str, list[str]] = {}
    for connectome in findings.settings["Connectomes"]:
        for part in connectome["Modalities"]:
            recipe = _recipe(part, connectome["Features"], bibliography)
            recipes.setdefault(recipe, {})[part["Name"]] = None
        size = (
            f"{counted(connectome['EdgeCount'], 'edge')} among {connectome['NodeCount']:,} regions"
            f"{_atlas(connectome['Atlas'], bibliography)}"
        )
        sizes.setdefault(size, []).append(connectome["Connectome"])
    sentences = [
        f"In {connectomes_in_words(findings, names)}, {recipe}" for recipe, names in recipes.items()
    ]
    if joins := [c["Connectome"] for c in findings.settings["Connectomes"] if c["Modalities"][1:]]:
        sentences.append(f"Edges were matched to form {connectomes_in_words(findings, joins)}.")
    if touched := findings.edges_of:
        sentences.append(f"Only edges that touch {joined(touched)} were kept.")
    for size, names in sizes.items():
        alone = [each for each in names if "+" not in each] or names
        scope = f" for {connectomes_in_words(findings, alone)}" if len(sizes) > 1 else ""
        each = " in each connectome" if len(names) > 1 and not scope else ""
        sentences.append(f"The analysis used {size}{scope}{each}.")
    if sessions := findings.options["session_contrast"]:
        sentences.append(
            f"Each participant's value was that of session {sessions[1]} minus that of session "
            f"{sessions[0]}."
        )
    return sentences


def _atlas(label: str, bibliography: Bibliography) -> str:
    if len(parts := re.split(rf"(?<=.){JOINED_BY}(?=[A-Z])", label)) > 1:
        return " and".join(_atlas(part, bibliography) for part in parts)
    known = ("Schaefer", "schaefer2018") if label.startswith("Schaefer") else _ATLASES.get(label)
    if known:
        return f" of the {known[0]} atlas {bibliography.cite(known[1])}"
    return "" if label == "imported" else f" of the atlas {label}"


def _recipe(part: dict[str, Any], features: str | None, bibliography: Bibliography) -> str:
    kind = part.get("Kind")
    if kind == "correlation":
        return _functional(part, features, bibliography)
    if kind == "counts":
        return _structural(part, bibliography)
    if kind == "morphology":
        return (
            "an edge was the absolute difference between two regions of one hemisphere in that "
            f"cortical measure {bibliography.cite('nebli2020')}."
        )
    return "the edge weights were analysed without transformation."


def _functional(part: dict[str, Any], features: str | None, bibliography: Bibliography) -> str:
    if features == "tangent":
        text = (
            "edges were Ledoit-Wolf covariances of the regional series in the tangent space at the "
            f"training participants' mean {bibliography.cite('varoquaux2010')}."
        )
    elif features == "partial":
        text = (
            "an edge was Fisher's z of the Ledoit-Wolf partial correlation of two regions' series."
        )
    else:
        text = "an edge was the Fisher-transformed Pearson correlation of two regions' time series."
    strategy, settings = part.get("Denoise"), part.get("DenoiseSettings")
    if not settings:
        if strategy in (None, "imported"):
            return f"{text} No further denoising was applied."
        return f"{text} The series had been denoised beforehand (strategy {strategy})."
    steps = []
    if band := settings["BandPass"]:
        steps.append(f"filtered to {band[0]:g}–{band[1]:g} Hz")
    if threshold := settings["FramewiseDisplacementThreshold"]:
        steps.append(f"censored above a framewise displacement of {threshold:g} mm")
    if strategy == "scrubbing":
        steps.append("censored above a standardised DVARS of 1.5")
    if strategy in _REGRESSORS:
        steps.append(f"cleaned by regression on {_REGRESSORS[strategy]}")
    voxels = _GREY_MATTER.get(part.get("GreyMatter", ""), "")
    return f"{text} The series were regional means{voxels}, {joined(steps) or 'not denoised'}."


def _structural(part: dict[str, Any], bibliography: Bibliography) -> str:
    text = "an edge was the logarithm of a streamline count, scaled to a common total."
    if method := part.get("Method"):
        citation = f" {bibliography.cite('garyfallidis2014')}" if "DIPY" in method else ""
        source = method.replace("Existing", "an existing").replace("Probabilistic", "probabilistic")
        text += f" The counts came from {source}{citation}."
    if rule := _ASSIGNMENTS.get(part.get("Assignment", "")):
        text += f" A streamline counted for {rule}."
    return text
