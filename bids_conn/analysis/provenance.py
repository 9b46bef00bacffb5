"""What ``settings.json`` says: every setting, version and input, and what was decided."""

import json
import math
import platform
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from importlib.metadata import requires, version
from pathlib import Path
from typing import Any

from bids_conn import __version__
from bids_conn.analysis.results import GroupResult
from bids_conn.analysis.study.loading import Study
from bids_conn.analysis.study.participant_tables import exclusion_files
from bids_conn.io.files import checksum
from bids_conn.io.phenotypes.request import parse_condition
from bids_conn.io.store.records import code_fingerprint
from bids_conn.models.base import parameters_of
from bids_conn.models.registry import METHOD_OPTIONS
from bids_conn.settings import GroupSettings, MethodSettings, StudySettings


def analysis_folder(settings: GroupSettings, unnamed: str = "") -> Path:
    """Return the folder ``--analysis-name``, or that named after the target and the choices."""
    choices = {
        "atlas": [each.rpartition("/")[2].partition(".nii")[0] for each in settings.atlas],
        "task": settings.task_label,
        "ses": settings.session_label,
        "space": [settings.space],
        "denoise": [settings.denoise],
        "contrast": settings.session_contrast,
        "within": settings.within[1:],
        "where": [parse_condition(each).slug for each in settings.where],
    }
    target = settings.target or next(iter(settings.within), unnamed)
    made = [f"{key}-{'+'.join(map(str, values))}" for key, values in choices.items() if any(values)]
    name = settings.analysis_name or re.sub(r"[^\w+-]", "_", "_".join([target, *made]))[:200]
    return settings.output_dir / "group" / name


def describe_run(settings: GroupSettings, study: Study) -> dict[str, Any]:
    """Return what is known before any analysis runs."""
    table, connectomes = study.table, study.connectomes
    matrices = {each.path: each for connectome in connectomes for each in connectome.matrices()}
    files = [*table.files, *exclusion_files(settings.exclude), *filter(None, [settings.networks])]
    for path, matrix in matrices.items():
        files += [path, path.with_suffix(".json")]
        if settings.features != "fisherz" and "Timeseries" in matrix.sidecar:
            files.append(path.with_name(matrix.sidecar["Timeseries"]))
    root = f"{settings.output_dir}/"
    return {
        "Created": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
        "Simulated": any(each.sidecar.get("Simulated") for each in matrices.values()),
        "Settings": _as_saved(settings),
        "Software": software_versions(),
        "Code": code_fingerprint(),
        "Connectomes": [each.describe() for each in connectomes],
        "Inputs": {
            str(path).removeprefix(root): matrices[path].sha256
            if path in matrices
            else checksum(path)
            for path in files
            if path.is_file()
        },
    }


def options_changed(settings: GroupSettings, saved: Mapping[str, Any]) -> list[str]:
    """Return the options of the analysis that were given, and differ from the saved ones."""
    places = {name: getattr(settings, name) for name in ("bids_dir", "output_dir", "work_dir")}
    defaults, given = _as_saved(GroupSettings(**places)), _as_saved(settings)
    of_analysis = {*vars(settings.only(StudySettings)), *vars(settings.only(MethodSettings))}
    of_analysis = (of_analysis | set(settings.method_options or ())) - {"mem"}
    return [
        f"--{name.replace('_', '-')}"
        for name, value in sorted(given.items())
        if name in of_analysis and value not in (defaults[name], saved.get(name), [saved.get(name)])
    ]


def _as_saved(settings: GroupSettings) -> dict[str, Any]:
    options = dict.fromkeys(option.field for option in METHOD_OPTIONS) | vars(settings)
    options |= options.pop("method_options") or {}
    return dict(json.loads(json.dumps(options, default=str)))


def describe_result(run: GroupResult) -> dict[str, Any]:
    """Return the question that was asked, what was adjusted for, and what ran."""
    adjustment, target = run.study.adjustment, run.study.design.target
    size, coding = run.detectable, adjustment.coding_with_knots(run.study.scored, run.study.design)
    shown = target.words.metric, "auc", "r2"
    alone = {
        cv: {key: each for key, each in target.performance(scores).items() if key in shown}
        for cv, scores in run.confounds_alone.items()
    }
    return {
        "Design": {
            **run.study.question.describe(run.study.scored),
            "EdgesOf": list(run.study.connectomes[0].edges_of),
            "Confounds": list(adjustment.confounds),
            "Site": getattr(adjustment.site, "name", None),
            "Family": getattr(adjustment.family, "name", None),
            "Unasked": adjustment.automatic,
            "Redundant": adjustment.redundant,
            "Incomplete": adjustment.incomplete,
            "Splines": {each["Column"]: each["Knots"] for each in coding if "Knots" in each},
            "HeadSize": getattr(run.study.measures.relevant_head_size, "name", None),
            "ConfoundsAlone": {**next(iter(alone.values())), "ByScheme": alone} if alone else None,
            "DetectableEffect": round(size, 3) if size and not math.isnan(size) else None,
            "IsPowerless": size is not None and math.isnan(size),
        },
        "Analyses": [
            {
                **p.key,
                "colouring": p.analysis.colouring,
                "parameters": parameters_of(p.analysis.method),
            }
            for p in run.results
        ],
        "Notes": run.study.ledger.notes,
        **run.provenance,
    }


def software_versions() -> dict[str, str]:
    """Return the versions of this package, Python and every direct dependency."""
    needed = [each for each in requires("bids-conn") or [] if "extra" not in each]
    names = [re.split(r"[^\w-]", each)[0] for each in needed]
    own = {"bids-conn": __version__, "python": platform.python_version()}
    return own | {name: version(name) for name in names}
