"""Small studies for the participant level's tests."""

import numpy as np
import pandas as pd

from bids_conn.io.store.matrices import find_matrices
from bids_conn.settings import ParticipantSettings
from bids_conn.simulate import datasets
from bids_conn.simulate.datasets import describe_as
from bids_conn.workflows.participant.level import run_participant_level

VOLUMES = 130


def settings_for(root, **options):
    """Settings that read ``root/in`` and write ``root/out``."""
    folders = {"bids_dir": root / "in", "output_dir": root / "out", "work_dir": root / "work"}
    return ParticipantSettings(**{**folders, **options})


def run(root, **options):
    """Run the participant level, and return the stored matrices."""
    settings = settings_for(root, **options)
    run_participant_level(settings)
    return find_matrices(settings.output_dir)


def paint(root, stem="sub-01_task-rest", seed=0, confounds=None, **options):
    """Write one run into ``root/in``; return its image, regional means and confounds."""
    rng = np.random.default_rng(seed)
    simulated = datasets.simulate_confounds(
        VOLUMES if confounds is None else len(confounds), 2.0, rng
    )
    means = datasets.add_nuisance(rng.standard_normal((len(simulated), 116)), simulated, rng)
    confounds = simulated if confounds is None else confounds
    describe_as(root / "in", "fmriprep")
    image = datasets.write_run(root / "in", stem, means, confounds, **options)
    return image, means.astype(np.float32).astype(float), confounds


def beside(image, pattern):
    """The one file in an image's folder that matches."""
    (path,) = image.parent.glob(pattern)
    return path


def edit_confounds(image, change):
    """Replace a run's confounds table with ``change(table)``."""
    path = beside(image, "*confounds*.tsv")
    change(pd.read_csv(path, sep="\t")).to_csv(path, sep="\t", index=False, na_rep="n/a")


def write_series(root, labels, nodes=5):
    """Write ``in/sub-X.txt`` for each label; return the series by participant."""
    (root / "in").mkdir(exist_ok=True)
    rng = np.random.default_rng(len(labels))
    series = {f"sub-{label}": rng.standard_normal((20, nodes)) for label in labels}
    for name, values in series.items():
        np.savetxt(root / "in" / f"{name}.txt", values)
    return series


def snapshot(folder):
    """The time of last change of every file under a folder."""
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}
