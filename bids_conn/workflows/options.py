"""Every option, as data. The parser, the Boutiques descriptor and the manual are made from it."""

from argparse import ArgumentTypeError
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from typing import Any

from bids_conn import option_types as values
from bids_conn.errors import UsageError, closest
from bids_conn.models.registry import METHOD_OPTIONS, METHODS
from bids_conn.option_types import POSITIVE, Choice, Number, Option
from bids_conn.runtime.limits import MAX_PERMUTATIONS, MAX_REPEATS
from bids_conn.runtime.machine import granted_cores, granted_megabytes
from bids_conn.settings import (
    ALL_MEASURES,
    ENTITIES,
    GRAPH_MEASURES,
    MATRIX_KINDS,
    REGIONAL_VALUES,
    AnalysisSettings,
)

_COUNT = Number(int, 1)
_SHARE = Number(float, 0, 1)

# fmt: off
SECTIONS: dict[str, list[Option]] = {
    "Both levels": [
        Option("--participant-label --participant_label", "LABEL…",
               "Only these participants, with or without sub-.", values.label("sub")),
        Option("--session-label --session_label", "LABEL…",
               "Only these sessions.", values.label("ses")),
        Option("--task-label --task_label", "LABEL…", "Only these tasks.", values.label("task")),
        Option("--space", "NAME", "Only runs in this space.", values.label("space")),
        Option("--atlas", "NAME_OR_FILE…",
               "AAL116 (the default for images), AAL90, a TemplateFlow atlas, a FreeSurfer "
               "parcellation, or a dseg or dlabel image; A+B joins two. At the group level: which "
               "to analyse."),
        Option("--denoise", "STRATEGY",
               "How to denoise BOLD series: global (unless given), simple, scrubbing, compcor or "
               "none. At the group level: which to analyse.", str.lower),
        Option("--seed", "N", "The seed of everything random.", Number(int, 0)),
        Option("--nprocs --n_cpus --n-cpus --nthreads", "N",
               "Cores to use; all that this job was granted unless given.", _COUNT),
        Option("--omp-nthreads --omp_nthreads", "N",
               "Threads for each participant's process. The group level always uses one.", _COUNT),
        Option("--mem --mem_mb --mem-mb", "AMOUNT",
               "Memory to stay within, as 8000 (MB) or 8G; all that this job was granted unless "
               "given.", values.megabytes),
        Option("--work-dir -w", "DIR",
               "Where finished steps are kept for reruns; OUTPUT_DIR/.work unless given.",
               values.path),
        Option("--dry-run", "", "List the inputs, the exclusions and the expected time, and stop."),
    ],
    "Participant level: preprocessed data": [
        Option("--derivatives", "DIR…", "Preprocessing outputs that are kept elsewhere.",
               values.path),
        Option("--bids-filter-file", "FILE", "JSON filters on entities, as for fMRIPrep.",
               values.path),
        Option("--skip-bids-validation --skip_bids_validation", "",
               "Do not check that BIDS_DIR describes itself as a BIDS dataset."),
        Option("--band-pass", "LOW HIGH",
               "The band to keep, in Hz. Unless given: 0.01 0.1, or no filter with --denoise none.",
               Number(float)),
        Option("--fd-threshold", "MM",
               "Censor volumes with more framewise displacement. Unless given, only scrubbing "
               "censors.", POSITIVE),
        Option("--min-coverage", "SHARE",
               "A region with less of itself inside the brain mask is missing.", _SHARE),
        Option("--grey-matter", "REGIONS",
               "Which regions are reduced to their grey matter: with auto, AAL's cortex and "
               "cerebellum, and nothing of another atlas.", Choice(["auto", "all", "none"])),
        Option("--recon", "NAME", "Which of QSIRecon's workflows to read."),
        Option("--dwi-measure", "NAME", "Which of QSIRecon's measures to read."),
        Option("--assignment", "RULE",
               "How a streamline joins regions: the nearest within 4 mm of each end, the end "
               "voxels, or its seed's and all that it passes through.",
               Choice(["radial", "end", "pass"])),
        Option("--seeds-per-voxel", "N", "Seeds for tractography.", _COUNT),
        Option("--fs-subjects-dir", "DIR", "A FreeSurfer or FastSurfer subjects folder.",
               values.path),
    ],
    "Participant level: imports": [
        Option("--timeseries", "TEMPLATE",
               "Denoised regional series, one row a volume. A template is a path, absolute or "
               "within BIDS_DIR, with {subject} and perhaps {session}, {task} and {run}. It may "
               "end with :VARIABLE, or with a range of nodes such as :1-116."),
        Option("--matrices", "NAME=TEMPLATE…", "Matrices or edge lists, as the connectome NAME.",
               values.named(str)),
        Option("--matrix-kind", "NAME=KIND…",
               "What imported matrices hold: weights (used as they are; the default), "
               "correlation or counts.",
               values.named(Choice(MATRIX_KINDS))),
        Option("--nodes", "FILE", "Node names for imported files: "
               "a list, a table or a program's lookup table.", values.path),
        Option("--stack-ids", "FILE", "Who is who, in order, in a file that holds everyone (its "
               "template has no {subject}) or in CONN's numbered files.", values.path),
        Option("--tractogram", "TEMPLATE", "Tractograms: .tck, .tck.gz, .trk or .trx."),
        Option("--streamline-weights", "TEMPLATE", "SIFT2 weights for those tractograms."),
        Option("--freesurfer-tables", "FILE…",
               "Tables from aparcstats2table or ENIGMA, and any that holds eTIV.", values.path),
    ],
    "Group level: the question": [
        Option("--target", "COLUMN…",
               "The column of the participants table to predict: groups, or a score. Several "
               "scores, or a pattern such as 'NEO_*', are tested under one correction. With "
               "--session-contrast, one that changes is written change(x), baseline(x) or "
               "mean(x).", str, True),
        Option("--target-kind", "KIND",
               "Unless given: text, two values or codes with Levels are groups, and ten or more "
               "distinct numbers are a score.", Choice(["groups", "score"])),
        Option("--groups", "A B…",
               "The two or more values to compare; of two, B is the positive class. Unless given: "
               "every group of at least 5 people, in sorted order but control-like labels first."),
        Option("--within", "session_OR_task A B…",
               "In place of --target: tell each person's scan B from their scan A. Three or more "
               "are compared by a linear model."),
        Option("--model", "FORMULA",
               "In place of --target: each edge's linear model, in R's notation, as in "
               "'group*age + sex' or 'arm*session'. Its calls are poly, bs, ns, log, scale and "
               "factor. Repeated scans and relatives are clusters. Nothing is predicted."),
        Option("--test", "TERM…",
               "The terms of --model to test, as in group:age. Unless given: the highest "
               "interaction, or else the first term."),
        Option("--where", "CONDITION…",
               "Keep only those who meet all of these, as in sex=F 'site!=NYU' 'age<18'."),
        Option("--exclude", "LABEL_OR_FILE…",
               "Leave these people out. A file lists one a line, or has a column of ids.",
               values.label_or_path),
        Option("--participants-file", "FILE…",
               "Tables of participants (TSV, CSV or .xlsx), which are joined by person and "
               "session; BIDS_DIR/participants.tsv unless given.", values.path, True),
        Option("--id-column", "COLUMN",
               "The column of participant ids. Unless given: participant_id, or else the first or "
               "one with a known name, whichever fits the outputs."),
        Option("--session-column", "COLUMN",
               "The column that says which session a row is about. Unless given: one with a known "
               "name, such as session_id or visit."),
        Option("--connectome", "NAME…",
               "func, dwi, lh-thickness, an imported name, or a join such as func+dwi. Unless "
               "given: each one found."),
        Option("--session-contrast", "A B", "Analyse each person's change from session A to B.",
               values.label("ses")),
        Option("--edges-of", "NODE…", "Keep only the edges that touch these nodes."),
        Option("--edges", "FILE", "Keep only the edges in a table of node_a and node_b.",
               values.path),
        Option("--edges-within", "NETWORK…", "Keep only the edges among these networks' nodes."),
        Option("--networks", "FILE",
               "A table of name and network, which groups the nodes for the tests of networks. "
               "Unless given: the atlas's own.", values.path),
        Option("--features", "KIND",
               "What a functional edge is. log fits the models on the matrix logarithm, and tests "
               "edges as Fisher's z. auto does that for logistic and ridge, where the matrices are "
               "true correlations of known scan length.",
               Choice(["auto", "fisherz", "log", "partial", "tangent"])),
        Option("--analysis-name", "NAME",
               "The folder in OUTPUT_DIR/group; unless given, the target and the choices made.",
               values.folder_name),
    ],
    "Group level: the design": [
        Option("--confounds --covariates", "COLUMN…",
               "Adjust for these columns, or for terms such as 'poly(age,2)' and age:sex. Site, "
               "head motion, scan length and head size are adjusted for whenever they are known; "
               "none turns that off. With "
               "--session-contrast, also change(x), baseline(x) or mean(x)."),
        Option("--site", "COLUMN", "Adjust for site, and permute labels within it."),
        Option("--harmonise", "HOW",
               "How site is removed. combat adjusts for site, and also gives the sites one spread.",
               Choice(["regress", "combat"])),
        Option("--family", "COLUMN", "Keep relatives in one fold, and permute families whole."),
        Option("--motion", "COLUMN", "Adjust for this column as mean head motion, in mm."),
        Option("--max-missing", "SHARE",
               "Drop a node that more than this share of participants lack.", _SHARE),
        Option("--max-mean-fd", "MM", "Exclude runs with more mean framewise displacement.",
               POSITIVE),
        Option("--trust-node-order", "",
               "Do not check against anatomy the order of nodes that were named by position."),
    ],
    "Group level: the methods": [
        Option("--method", "NAME…",
               "Unless given: the test of single edges, the baseline, and the papers' methods for "
               "that kind of connectome or, for a score, those that are made for one.",
               Choice(METHODS)),
        Option("--measures", "NAME…",
               "Also test these graph measures, for the whole graph and each region. regional is a "
               "morphological connectome's own values, and graph is all that apply.",
               Choice([*GRAPH_MEASURES, REGIONAL_VALUES, ALL_MEASURES])),
        Option("--density", "D…",
               "The share of all edges that a graph keeps, or the two ends of a range to average "
               "over.", _SHARE),
        Option("--measures-file", "FILE",
               "Also test your own measures: a table with a row for each scan, and a column of "
               "numbers for each.", values.path),
        Option("--permutations", "N", "Permutations of the labels; 0 skips the tests.",
               Number(int, 0, MAX_PERMUTATIONS)),
        Option("--cv", "K…",
               "A number of folds, loo or site. Unless given: 10 on colourings, otherwise 5.",
               values.scheme),
        Option("--repeats", "N", "Average so many draws of the folds, in the permutations too.",
               Number(int, 1, MAX_REPEATS)),
        Option("--robustness", "WHEN",
               "Check whether the result holds with other confounds, people, matrices and folds.",
               Choice(["auto", "none"])),
        Option("--colouring", "KIND",
               "For methods that work on colourings: how an edge's values are sorted into a few "
               "kinds, its colours.", Choice(["mixture", "quantile"])),
        *METHOD_OPTIONS,
    ],
    "Group level: clusters and saved results": [
        Option("--scheduler", "ADDRESS_OR_slurm",
               "Run the permutations on the Dask scheduler at this address, or on SLURM."),
        Option("--scheduler-config", "FILE",
               "YAML or JSON settings for SLURM: partition, account, time and so on.", values.path),
        Option("--apply-model", "DIR",
               "Predict with the models of the finished analysis in DIR; --target is optional. "
               "Categories are matched by their meaning, and other units are refused.",
               values.path),
        Option("--replicate", "DIR",
               "Test the findings of the finished analysis in DIR in this study, and apply its "
               "models. Its question and covariates are kept, unless options name them anew.",
               values.path),
        Option("--report-only", "",
               "Redraw the report of a finished analysis from its tables, recomputing nothing."),
    ],
}
# fmt: on

OPTIONS = [option for section in SECTIONS.values() for option in section]


def as_fields(given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings' fields for options that have been read, with this machine's defaults."""
    own = {"nprocs": granted_cores(), "mem": granted_megabytes(), **given}
    if targets := own.pop("target", ()):
        is_plain = len(targets) == 1 and not {*"*?,"} & {*targets[0]}
        own |= {"target": targets[0]} if is_plain else {"targets": targets}
    if "within" in own:
        own["within"] = _within(*own["within"])
    if "density" in own:
        own["density"] = _density(own["density"], own.get("measures"))
    if of_methods := {o.field: own.pop(o.field) for o in METHOD_OPTIONS if o.field in own}:
        own["method_options"] = of_methods
    return own


def settings_from_keywords(keywords: Mapping[str, Any]) -> AnalysisSettings:
    """Read keyword arguments as the command line reads its options; None is not given."""
    known = {each.name for each in fields(AnalysisSettings)} | {o.field for o in METHOD_OPTIONS}
    options = {
        flag.lstrip("-").replace("-", "_"): option
        for option in OPTIONS
        for flag in option.flags.split()
        if option.field in known
    }
    given = {}
    for name, value in keywords.items():
        if name not in options:
            raise UsageError(f"analyse has no option '{name}'. {closest(name, options)}".strip())
        is_list = isinstance(value, Iterable) and not isinstance(value, str)
        if value is not None and (listed := list(value) if is_list else [value]):
            given[options[name].field] = _read(name, options[name], listed)
    return AnalysisSettings(**as_fields(given))


def _read(name: str, option: Option, given: list[Any]) -> Any:
    count = len(option.usage.split()) or 1
    if not option.usage.endswith("…") and len(given) != count:
        raise UsageError(f"{name} takes {count} value(s), not {len(given)}: {option.usage}.")
    if not option.usage and given[0] not in (True, False):
        raise UsageError(f"{name} is True or False, not {given[0]!r}.")
    try:
        read = tuple(option.read(str(each)) if option.usage else bool(each) for each in given)
    except ArgumentTypeError as error:
        raise UsageError(f"{name}: {error}") from None
    return read if option.takes_many else read[0]


def _within(entity: str, *labels: str) -> tuple[str, ...]:
    """Return the entity in full, and its labels without their prefix."""
    name = next((own[0] for own in ENTITIES.items() if entity.casefold() in own), None)
    if name is None or len(labels) < 2:
        raise UsageError(
            "--within takes session or task, and then two labels or more, not "
            f"'{' '.join([entity, *labels])}'. "
            "For example: --within session pre post."
        )
    return name, *map(values.label(ENTITIES[name]), labels)


def _density(given: Sequence[float], measures: Sequence[str] | None) -> tuple[float, ...]:
    """Return one density, or the two ends of a range in rising order."""
    if given[2:] or min(given) <= 0:
        raise UsageError(
            "--density takes one share above 0, or the two ends of a range, as in 0.1 0.3."
        )
    if not measures and tuple(given) != AnalysisSettings.density:
        raise UsageError("--density is that of graph measures. Give --measures too.")
    return tuple(sorted(given))
