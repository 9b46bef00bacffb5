"""What ``settings.json`` says: every setting, version and input, and what was decided."""

import hashlib
import json
import math
import platform
import re
from collections import Counter
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import requires, version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bids_conn import __version__
from bids_conn.analysis.results import GroupResult
from bids_conn.analysis.study.loading import Study
from bids_conn.analysis.study.participant_tables import exclusion_files
from bids_conn.data.design import Design
from bids_conn.data.features import LOGARITHM
from bids_conn.data.formula import term_name
from bids_conn.data.linear_model import LinearModel
from bids_conn.io.files import checksum
from bids_conn.io.phenotypes.reading import FRAME
from bids_conn.io.store.records import code_fingerprint
from bids_conn.io.store.results import is_free_name
from bids_conn.models.base import parameters_of
from bids_conn.models.registry import METHOD_OPTIONS
from bids_conn.prediction.targets import target_for
from bids_conn.settings import AnalysisSettings


def describe_run(settings: AnalysisSettings, study: Study) -> dict[str, Any]:
    """Return what is known before any analysis runs."""
    table, connectomes = study.table, study.connectomes
    matrices = {each.path: each for connectome in connectomes for each in connectome.matrices()}
    files = [
        *table.files,
        *exclusion_files(settings.exclude),
    ]
    files += filter(None, [settings.networks, settings.edges, settings.measures_file])
    for path, matrix in matrices.items():
        files.append(path.with_suffix(".json"))
        if settings.features in ("partial", "tangent") and "Timeseries" in matrix.sidecar:
            files.append(path.with_name(matrix.sidecar["Timeseries"]))
    inputs = {path: checksum(path) for path in files if path.is_absolute() and path.is_file()}
    inputs |= {path: matrix.sha256 for path, matrix in matrices.items()}
    if frames := [each.to_csv() for each in study.dataset.tables if not isinstance(each, Path)]:
        inputs[FRAME] = hashlib.sha256("".join(frames).encode()).hexdigest()
    return {
        "Created": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
        "Simulated": any(each.sidecar.get("Simulated") for each in matrices.values()),
        "Settings": as_saved(settings),
        "Software": dict(software_versions()),
        "Code": code_fingerprint(),
        "Connectomes": [each.describe() for each in connectomes],
        "Inputs": {str(k).removeprefix(f"{study.dataset.folder}/"): v for k, v in inputs.items()},
    }


def as_saved(settings: AnalysisSettings) -> dict[str, Any]:
    """Return every option, the methods' own among them, as JSON holds it."""
    options = dict.fromkeys(option.field for option in METHOD_OPTIONS) | vars(settings)
    options |= options.pop("method_options") or {}
    return dict(json.loads(json.dumps(options, default=str)))


def describe_result(run: GroupResult) -> dict[str, Any]:
    """Return the question that was asked, what was adjusted for, and what ran."""
    adjustment, design, size = run.study.adjustment, run.study.design, run.detectable
    alone = {cv: _main_figures(design, scores) for cv, scores in run.confounds_alone.items()}
    causes, analysed = run.study.ledger.causes, set(run.study.roster)
    return {
        "Design": {
            **run.study.variable.describe(run.study.scored),
            "Kind": design.kind,
            "Excluded": dict(Counter(causes[name] for name in sorted(causes.keys() - analysed))),
            "DuplicateNotes": run.study.ledger.duplicate_notes,
            "EdgesOf": list(run.study.connectomes[0].edges_of),
            "Confounds": list(adjustment.confounds),
            "Terms": [term_name(term) for term in adjustment.terms if term[1:] or term[0].calls],
            "Site": getattr(adjustment.site, "name", None),
            "Family": getattr(adjustment.family, "name", None),
            "Unasked": adjustment.automatic,
            "Redundant": adjustment.redundant,
            "Incomplete": adjustment.incomplete,
            **_describe_terms(run),
            "HeadSize": getattr(run.study.measures.relevant_head_size, "name", None),
            "ConfoundsAlone": {**next(iter(alone.values())), "ByScheme": alone} if alone else None,
            "DetectableEffect": round(size, 3) if size and not math.isnan(size) else None,
            "IsPowerless": size is not None and math.isnan(size),
        },
        "Analyses": [
            {
                **p.key,
                "term": run.term_of(p),
                "colouring": p.analysis.colouring,
                "parameters": parameters_of(p.analysis.method),
                **({"features": LOGARITHM} if p.analysis.logarithms else {}),
            }
            for p in run.results
        ],
        "Features": {
            own.kind: list(pd.DataFrame(own.columns))
            for own, _ in run.derived.values()
            if is_free_name(own.kind)
        },
        "Notes": run.study.ledger.notes,
        **run.provenance,
    }


def _main_figures(design: Design, scores: np.ndarray) -> dict[str, float]:
    target = target_for(design)
    shown = target.metric_column, "auc", "r2"
    return {key: figure for key, figure in target.performance(scores).items() if key in shown}


def _describe_terms(run: GroupResult) -> dict[str, Any]:
    """Return the splines and, of a linear model, its matrix's columns and how it was tested."""
    design = run.study.design
    if not isinstance(design, LinearModel):
        coding = run.study.adjustment.coding_with_knots(run.study.scored, design)
        return {"Splines": {each["Column"]: each["Knots"] for each in coding if "Knots" in each}}
    fits = {
        planned.subject: {
            **planned.connectome.key,
            "term": planned.analysis.term,
            "correlation": model.correlation,
            "is_skewed": bool(model.residuals and model.residuals.is_skewed),
            "allows_for_dropout": model.given_attendance is not None,
        }
        for planned in run.results
        if isinstance(model := run.designs[planned], LinearModel)
    }
    return {
        "Splines": {name: list(knots) for name, knots in design.splines.items()},
        "Columns": [column._asdict() for column in design.columns],
        "Resampling": design.resampling,
        "Clusters": len(design.clusters.sizes),
        "Fits": list(fits.values()),
    }


@cache
def software_versions() -> dict[str, str]:
    """Return the versions of this package, Python and every direct dependency."""
    needed = [each for each in requires("bids-conn") or [] if "extra" not in each]
    names = [re.split(r"[^\w-]", each)[0] for each in needed]
    own = {"bids-conn": __version__, "python": platform.python_version()}
    return own | {name: version(name) for name in names}
