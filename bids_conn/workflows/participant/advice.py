"""What to tell someone whose folder holds nothing to build a connectome from."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from bids_conn.errors import (
    BidsConnError,
    InvalidDatasetError,
    MissingInputError,
    NothingSelectedError,
    listed,
)
from bids_conn.io.bids.discovery import DESCRIPTION, Dataset, find_datasets
from bids_conn.settings import Inputs

_ELSEWHERE = (
    "If preprocessed data lie elsewhere, name their folder with --derivatives or "
    "--fs-subjects-dir. For other files use --timeseries, --matrices or --freesurfer-tables."
)


def explain_absence(settings: Inputs) -> BidsConnError:
    """Return the error that says what is missing, with the commands that would make it."""
    folder, datasets = settings.bids_dir, find_datasets(settings)
    labels = settings.participant_label
    if datasets and labels and not any(dataset.participants(labels) for dataset in datasets):
        present = {path.name for dataset in datasets for path in dataset.participants()}
        return NothingSelectedError(
            f"No participant is called {listed(labels)}. There are: {listed(sorted(present))}."
        )
    if root := _holding(datasets, "func/*_bold_space-*_preproc.nii*"):
        return MissingInputError(
            f"{root} comes from a fMRIPrep older than 1.2, whose files are not read. "
            "Run a current fMRIPrep."
        )
    if root := _holding(datasets, "func/*_desc-*_boldref.nii*"):
        return MissingInputError(
            f"{root} has no preprocessed BOLD series, as after fMRIPrep's --level minimal or "
            "resampling. Run fMRIPrep again with: --level full --output-spaces MNI152NLin2009cAsym"
        )
    if commands := _commands([dataset for dataset in datasets if not dataset.tool]):
        return MissingInputError(
            "\n  ".join([f"{folder} holds raw images only. Preprocess them first:", *commands])
            + f"\nThen run this command again. {_ELSEWHERE}"
        )
    if datasets or (folder / DESCRIPTION).exists() or settings.skip_bids_validation:
        searched = listed(settings.derivatives or [folder])
        return MissingInputError(
            "No outputs of fMRIPrep, XCP-D, giga_connectome, QSIPrep, QSIRecon or FreeSurfer "
            f"were found in {searched}. {_ELSEWHERE}"
        )
    return InvalidDatasetError(
        f"{folder} is not a BIDS dataset: it has neither {DESCRIPTION} nor sub-* folders. "
        f"Give the folder that does. {_ELSEWHERE}"
    )


def _commands(raw: Sequence[Dataset]) -> list[str]:
    commands = []
    if root := _holding(raw, "func/*_bold.nii*"):
        commands.append(
            f"for functional connectomes, with fMRIPrep: {_app('fmriprep', root)} "
            "--output-spaces MNI152NLin2009cAsym:res-2"
        )
    if root := _holding(raw, "dwi/*_dwi.nii*"):
        commands.append(
            f"for structural connectomes, with QSIPrep: {_app('qsiprep', root)} "
            "--output-resolution 2"
        )
    if root := _holding(raw, "anat/*_T1w.nii*"):
        subjects = shlex.quote(str(root / "derivatives" / "freesurfer"))
        commands.append(
            "for morphological connectomes, with FreeSurfer, for each participant: "
            f"recon-all -all -sd {subjects} -s sub-LABEL -i T1W_IMAGE"
        )
    return commands


def _app(name: str, root: Path) -> str:
    return shlex.join([name, str(root), str(root / "derivatives" / name), "participant"])


def _holding(datasets: Sequence[Dataset], pattern: str) -> Path | None:
    patterns = (f"sub-*/{pattern}", f"sub-*/ses-*/{pattern}")
    return next((d.root for d in datasets if any(any(d.root.glob(p)) for p in patterns)), None)
