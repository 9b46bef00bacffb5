"""Find FreeSurfer and FastSurfer subjects, and read their per-vertex files."""

import glob
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from nibabel import freesurfer

from bids_conn.errors import DataError, MissingInputError, listed
from bids_conn.io.bids.discovery import find_datasets
from bids_conn.io.files import first_present, reading_as
from bids_conn.io.freesurfer.cortical_atlases import (
    ANNOTATIONS,
    is_cortex,
    region_key,
    region_positions,
)
from bids_conn.settings import Inputs

#: Each view's file in ``surf/``, after ``lh.`` or ``rh.``, in its known spellings.
VIEW_FILES = {
    "thickness": ("thickness",),
    "sulc": ("sulc",),
    "curv": ("curv",),
    "maxcurv": ("smoothwm.K1.crv", "smoothwm.k1.crv"),
}
_FEW = 8
_SIZE_FILES = ("stats/aseg.stats", "stats/lh.aparc.stats", "stats/rh.aparc.stats")
_BUILD_STAMP = "scripts/build-stamp.txt"


def find_subjects_dirs(settings: Inputs) -> list[Path]:
    """Return the folders of subjects among the datasets, and where fMRIPrep keeps its own."""
    places = []
    for top in settings.derivatives or (settings.bids_dir,):
        places += [top, top / "sourcedata" / "freesurfer"]
        for parent in (top, top / "derivatives"):
            places += sorted(parent.glob("[Ff]*[Ss]urfer*"))
    for dataset in find_datasets(settings):
        places += [dataset.root, dataset.root / "sourcedata" / "freesurfer"]
        if dataset.tool == "fmriprep":
            places.append(dataset.root.with_name("freesurfer"))
    distinct = {place.resolve(): place for place in reversed(places)}
    return sorted(place for place in distinct.values() if _holds_subjects(place, settings))


def _holds_subjects(folder: Path, settings: Inputs) -> bool:
    # With a few participants asked for, the folders of thousands of others are not entered.
    labels = settings.participant_label
    names = [f"*{glob.escape(label)}*" for label in labels] if 0 < len(labels) <= _FEW else ["*"]
    patterns = [f"{name}/{rest}" for name in names for rest in ("surf", "ses-*/surf")]
    found = (surf for pattern in patterns for surf in folder.glob(pattern))
    return any(not surf.parent.name.startswith("fsaverage") for surf in found)


def list_subjects(subjects_dir: Path) -> dict[str, Path]:
    """Return the subject folders by name. ``sub-X/ses-Y`` is named ``sub-X_ses-Y``."""
    if not subjects_dir.is_dir():
        raise MissingInputError(f"{subjects_dir} is not a folder. Check --fs-subjects-dir.")
    if (subjects_dir / "surf").is_dir():
        return {subjects_dir.name: subjects_dir}
    found = {}
    for folder in sorted(subjects_dir.glob("[!.]*/")):
        # A reconstruction that failed early has no surfaces, and must still be reported.
        if any((folder / part).is_dir() for part in ("surf", "label", "mri")):
            found[folder.name] = folder
        else:
            nested = (surf.parent for surf in sorted(folder.glob("ses-*/surf")))
            found |= {f"{folder.name}_{session.name}": session for session in nested}
    return found


def is_base(subject: Path) -> bool:
    """Tell whether a folder is a person's longitudinal template, and not a scan."""
    return any((subject / name).exists() for name in ("base-tps", "base-tps.fastsurfer"))


def find_annotation(subject: Path, hemisphere: str, atlas: str) -> Path | None:
    """Return the file that labels a hemisphere's vertices with an atlas."""
    return first_present(
        subject / "label" / f"{hemisphere}.{name}.annot" for name in ANNOTATIONS[atlas]
    )


def find_view(subject: Path, hemisphere: str, view: str) -> Path | None:
    """Return the file of a view's per-vertex values."""
    return first_present(subject / "surf" / f"{hemisphere}.{name}" for name in VIEW_FILES[view])


def default_atlas(subject: Path) -> str:
    """Return ``aparc``, or ``DKT`` for a FastSurfer subject that has nothing else."""
    from_fastsurfer = any((subject / "label").glob("?h.aparc*.mapped.annot"))
    return "DKT" if from_fastsurfer and not find_annotation(subject, "lh", "aparc") else "aparc"


def find_summaries(subject: Path) -> tuple[Path, ...]:
    """Return the files that state a subject's head size and FreeSurfer's version."""
    files = (subject / name for name in (*_SIZE_FILES, _BUILD_STAMP))
    return tuple(path for path in files if path.is_file())


def read_summaries(files: Sequence[Path]) -> dict[str, Any]:
    """Return the sidecar's ``HeadSize`` in mm³ and ``Upstream``, as far as these files tell."""
    found: dict[str, Any] = {}
    for path in reversed(files):
        text = path.read_text(encoding="latin-1")
        if path.match(_BUILD_STAMP):
            if version := re.search(r"(?<=[-v])\d+\.\d+\.\d+(?![\d.])", text):
                found["Upstream"] = f"FreeSurfer {version[0]}"
        elif size := re.search(r"# Measure \w+, (?:eTIV|ICV), [^,]*, *(\d+\.?\d*),", text):
            found["HeadSize"] = float(size[1])
    return {key: value for key, value in found.items() if value}


def read_vertices(view_file: Path, annotation: Path, atlas: str) -> tuple[np.ndarray, np.ndarray]:
    """Return each vertex's value, and its region's position in the atlas (-1 for none)."""
    labels, _, raw_names = _read(freesurfer.read_annot, annotation)
    names = [name.decode("latin-1") for name in raw_names]
    positions = region_positions(atlas)
    # The last entry serves the label -1.
    regions = np.array([*(positions.get(region_key(name), -1) for name in names), -1])[labels]
    unplaced = [names[label] for label in np.unique(labels[(regions < 0) & (labels >= 0)])]
    if foreign := [name for name in unplaced if is_cortex(name)]:
        raise DataError(
            f"{annotation} labels regions that the atlas {atlas} does not have "
            f"({listed(foreign)}). Restore the file that FreeSurfer wrote."
        )
    values = _read(freesurfer.read_morph_data, view_file).astype(np.float64)
    if len(values) != len(regions):
        raise DataError(
            f"{view_file} has {len(values):,} vertices, but {annotation} has {len(regions):,}. "
            "One is cut short, or from an earlier run: finish recon-all for this subject."
        )
    return values, regions


def _read(reader: Callable[[Path], Any], path: Path) -> Any:
    with reading_as(path, "a FreeSurfer file"), np.errstate(over="raise"):
        return reader(path)
