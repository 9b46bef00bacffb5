"""``sub-X.html``: one self-contained page of checks on all of a participant's connectomes."""

import base64
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from bids_conn.io.bids.names import format_entities
from bids_conn.io.files import write_text
from bids_conn.io.func.fmriprep import Nuisance
from bids_conn.io.store.matrices import StoredMatrix, find_matrices, read_series
from bids_conn.io.store.records import read_records
from bids_conn.io.tables.tsv import read_table
from bids_conn.phrases import counted
from bids_conn.reports.participant.figures import carpet_picture, overlay_picture
from bids_conn.reports.participant.summary import Summary, Surroundings, glance_at
from bids_conn.reports.templating import render
from bids_conn.runtime.folders import write_bytes

_FIGURES = {"overlay": "overlay.png", "before": "before.png", "motion": "motion.svg"}
_MEDIA_TYPES = {".png": "image/png", ".svg": "image/svg+xml"}
_HIGH_MEAN_DISPLACEMENT = 0.5
_LOWEST_COVERAGES_SHOWN = 8


def write_run_figures(
    output_dir: Path,
    entities: Mapping[str, str],
    slices: np.ndarray,
    means: np.ndarray,
    nuisance: Nuisance,
    threshold: float | None,
) -> list[Path]:
    """Draw what only a run's job has at hand, for the page to show, and return the files.

    Parameters
    ----------
    slices
        (2, slices, x, y) intensities and node numbers; empty for surface data.
    means
        (volumes, nodes) series before denoising.
    """
    figures = {"before": carpet_picture(means)}
    if slices.size:
        figures["overlay"] = overlay_picture(slices)
    if np.isfinite(nuisance.displacement).any():
        trace = np.nan_to_num(nuisance.displacement)
        figures["motion"] = render(
            "participant",
            "motion.html",
            trace=trace.tolist(),
            top=max(1.0, float(trace.max()), threshold or 0),
            censored=np.flatnonzero(~nuisance.keep).tolist(),
            threshold=threshold,
        ).encode()
    for name, content in figures.items():
        write_bytes(_figure_path(output_dir, entities, name), content)
    return [_figure_path(output_dir, entities, name) for name in figures]


def write_participant_page(output_dir: Path, participant: str, around: Surroundings) -> None:
    """Write the page and its summary, from the participant's matrices, figures and records."""
    matrices = find_matrices(output_dir, participant)
    records = read_records(output_dir, participant, skip_damaged=True)
    sections = [_section(output_dir, stored, around.listed_motion) for stored in matrices]
    left_out = [record for record in records if record.status != "done"]
    page = render(
        "participant",
        "page.html",
        participant=participant,
        around=around,
        sections=sections,
        left_out=left_out,
        simulated=any(stored.sidecar.get("Simulated") for stored in matrices),
    )
    write_text(output_dir / f"{participant}.html", page)
    summary = Summary(around, len(left_out), [section["summary"] for section in sections])
    summary.save(output_dir, participant)


def warnings_of(motion: float, retained_share: float, missing: int) -> list[str]:
    """Say what needs a look. A measure that is not known is NaN."""
    warnings = [counted(missing, "missing node")] if missing else []
    if motion > _HIGH_MEAN_DISPLACEMENT:
        warnings.append(f"mean motion above {_HIGH_MEAN_DISPLACEMENT} mm")
    if retained_share < 0.5:
        warnings.append("most volumes censored")
    return warnings


def _section(output_dir: Path, stored: StoredMatrix, listed_motion: float | None) -> dict[str, Any]:
    glance = glance_at(output_dir, stored)
    pictures = {"matrix": _data_uri(base64.b64decode(glance["picture"]), ".png")}
    if (series := read_series(stored)) is not None:
        pictures["after"] = _data_uri(carpet_picture(series), ".png")
        for name in _FIGURES:
            if (path := _figure_path(output_dir, stored.entities, name)).is_file():
                pictures[name] = _data_uri(path.read_bytes(), path.suffix)
    path = registration_path(output_dir, stored.entities)
    if "Streamlines" in stored.sidecar and path.is_file():
        pictures["registration"] = _data_uri(path.read_bytes(), path.suffix)
    sidecar, elsewhere = stored.sidecar, listed_motion if stored.kind == "correlation" else None
    motion = sidecar.get("MeanFramewiseDisplacement") or elsewhere or np.nan
    share = (sidecar.get("RetainedVolumes") or np.nan) / (sidecar.get("Volumes") or np.nan)
    return glance | {
        "stored": stored,
        "title": format_entities({**stored.entities, "sub": "", "stat": ""}).replace("_", " "),
        "coverage": _coverage(stored),
        "warnings": warnings_of(motion, share, len(glance["missing"])),
        "pictures": pictures,
    }


def _coverage(stored: StoredMatrix) -> dict[str, Any] | None:
    if "Coverage" not in stored.sidecar:
        return None
    table = read_table(stored.path.with_name(stored.sidecar["Coverage"]), ["Node"])
    nodes = list(zip(table["Node"], table["coverage"].fillna(0), strict=True))
    partial = sorted((node for node in nodes if node[1] < 0.995), key=lambda node: node[1])
    return {"nodes": nodes, "lowest": partial[:_LOWEST_COVERAGES_SHOWN]}


def registration_path(output_dir: Path, entities: Mapping[str, str]) -> Path:
    """Return where the picture of the regions and streamlines behind a matrix is kept."""
    return _figure_path(output_dir, {**entities, "desc": "streamlines"}, "overlay")


def _figure_path(output_dir: Path, entities: Mapping[str, str], name: str) -> Path:
    stem = format_entities({**entities, "stat": ""})
    return output_dir / f"sub-{entities['sub']}" / "figures" / f"{stem}_{_FIGURES[name]}"


def _data_uri(content: bytes, suffix: str) -> str:
    return f"data:{_MEDIA_TYPES[suffix]};base64,{base64.b64encode(content).decode()}"
