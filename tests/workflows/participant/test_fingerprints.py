"""A job is redone when its results may change, and for nothing else.

After raising an algorithm's version, or with a new library, store its results again:
``python -m tests.workflows.participant.test_fingerprints``.
"""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from importlib import metadata
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from benchmarks.simulations.phantom import write_phantom
from bids_conn.connectomes import denoising
from bids_conn.io.freesurfer.cortical_atlases import region_names
from bids_conn.io.store.matrices import find_matrices, read_matrix
from bids_conn.runtime.source import PACKAGE
from bids_conn.simulate import datasets
from bids_conn.workflows.participant import importing
from bids_conn.workflows.participant.level import plan_sources
from bids_conn.workflows.participant.runner import jobs
from tests.workflows.participant.participant_study import (
    paint,
    run,
    settings_for,
    snapshot,
    write_series,
)
from tests.workflows.participant.test_conventions import write_xcpd
from tests.workflows.participant.test_structural_level import RADIUS, write_tractogram

STORED = Path(__file__).parents[2] / "data" / "job_results.json"
#: Of the largest value. Another processor's rounding may send a few streamlines another way.
TOLERANCES = {"tracking": 0.02}
WAVES = np.cos(np.arange(116 * 116) ** 2).reshape(116, 116)


def bold(root):
    confounds = datasets.simulate_confounds(200, 2.0, np.random.default_rng(0))
    confounds.loc[[40, 43, 159], "framewise_displacement"] = 0.9
    paint(root, confounds=confounds)
    return [{"denoise": strategy} for strategy in denoising.STRATEGIES]


def xcpd(root):
    write_xcpd(root, "01")
    write_xcpd(root, "02", matrix=False)
    return [{}]


def timeseries(root):
    series = pd.DataFrame(write_series(root, "a")["sub-a"], columns=[*"vwxyz"])
    series.to_csv(root / "in/sub-a.csv", index=False)
    (root / "nodes.txt").write_text("z\nx\nv\ny\nw\n")
    named = {"timeseries": "sub-{subject}.csv", "nodes": root / "nodes.txt"}
    return [{"timeseries": "sub-{subject}.txt"}, named]


def matrices(root):
    np.savetxt(root / "in/sub-a.txt", np.triu(50 + 40 * WAVES[:6, :6], 1).round())
    return [{"matrices": (("m", "sub-{subject}.txt"),), "matrix_kind": (("m", "counts"),)}]


def tracking(root):
    atlas = write_phantom(root / "in/qsiprep", radius=RADIUS).atlas
    return [{"atlas": (str(atlas),), "seeds_per_voxel": 1}]


def counting(root):
    (options,) = tracking(root)
    path = write_tractogram(root / "in", "sub-01.tck")
    points = nib.streamlines.load(path).streamlines.get_data()
    # Ends all around the regions, of which each rule finds others.
    jitter = np.random.default_rng(0).uniform(-4, 4, (300, 2, 3))
    lines = points.reshape(3, 2, 3).repeat(100, axis=0) + jitter
    nib.streamlines.save(nib.streamlines.Tractogram(lines, affine_to_rasmm=np.eye(4)), path)
    options |= {"tractogram": "sub-{subject}.tck"}
    return [options | {"assignment": rule} for rule in ("radial", "end", "pass")]


def qsirecon(root):
    datasets.write_qsirecon(root / "in/qsirecon", {"sub-01": (9 + WAVES + WAVES.T).round()})
    return [{}]


def vertices(root):
    thickness = 2.5 + WAVES[0, : len(region_names("aparc"))]
    datasets.write_freesurfer(root / "in/freesurfer", {"sub-01": {"lh": {"thickness": thickness}}})
    return [{}]


def tables(root):
    columns = [f"lh_{name}_thickness" for name in region_names("aparc")]
    table = pd.DataFrame(2.5 + WAVES[:1, : len(columns)], ["sub-01"], columns)
    table.to_csv(root / "table.tsv", sep="\t", index_label="lh.aparc.thickness")
    return [{"freesurfer_tables": (root / "table.tsv",)}]


KINDS = [bold, xcpd, timeseries, matrices, tracking, counting, qsirecon, vertices, tables]


def plan(root, **options):
    return sum(plan_sources(settings_for(root, **options)), jobs.Plan()).jobs


def compute(kind, root):
    """Run a kind's jobs; return its versions, and each matrix's names and a few sums of it."""
    (root / "in").mkdir()
    results = []
    for number, options in enumerate(kind(root)):
        out = root / f"out{number}"
        for job in plan(root, **options):
            job.run(out)
        for stored in find_matrices(out):
            names, matrix = read_matrix(stored)
            weights = WAVES[:2, : len(names)]
            sums = (weights @ np.nan_to_num(matrix, nan=-1) @ WAVES[2:5, : len(names)].T).ravel()
            nodes = hashlib.sha1(" ".join(names).encode()).hexdigest()[:8]
            results.append([f"{stored.path.name} {nodes}", [float(f"{x:.9g}") for x in sums]])
    return job.algorithm, results


def check_results(kind, root):
    (algorithm, results), stored = compute(kind, root), json.loads(STORED.read_text())
    versions, expected = stored[kind.__name__]
    assert versions[algorithm.name] == str(algorithm.version), __doc__
    advice = f"The results moved: raise the version of {algorithm.name}. {__doc__}"
    assert [name for name, _ in results] == [name for name, _ in expected], advice
    for (_, now), (_, then) in zip(results, expected, strict=True):
        tolerance = TOLERANCES.get(kind.__name__, 1e-6) * np.abs(then).max()
        np.testing.assert_allclose(now, then, rtol=0, atol=tolerance, err_msg=advice)


@pytest.mark.parametrize("kind", KINDS)
def test_results_move_only_with_their_version(tmp_path, kind):
    check_results(kind, tmp_path)


@pytest.mark.parametrize(
    ("kind", "constant", "value"),
    [
        (bold, "denoising._FILTER_ORDER", 4),
        (tracking, "tractography.MAX_ANGLE_DEGREES", 35),
    ],
)
def test_a_changed_algorithm_is_noticed(tmp_path, monkeypatch, kind, constant, value):
    monkeypatch.setattr(f"bids_conn.connectomes.{constant}", value)
    with pytest.raises(AssertionError, match="The results moved"):
        check_results(kind, tmp_path)


def test_every_algorithm_has_stored_results():
    source = "".join(path.read_text() for path in PACKAGE.rglob("*.py"))
    assert len(re.findall(r"= Algorithm\(", source)) == len(KINDS)


def test_a_new_version_redoes_a_job(tmp_path, monkeypatch):
    write_series(tmp_path, "a")
    (stored,) = run(tmp_path, timeseries="sub-{subject}.txt")
    before, algorithm = snapshot(stored.path.parent), importing.TIMESERIES
    monkeypatch.setattr(importing, "TIMESERIES", algorithm._replace(version=algorithm.version + 1))
    run(tmp_path, timeseries="sub-{subject}.txt")
    assert snapshot(stored.path.parent) != before


def test_a_new_library_redoes_the_jobs_that_use_it(tmp_path, monkeypatch):
    (options,) = tracking(tmp_path)
    planned = [*plan(tmp_path, **options), *plan(tmp_path, **timeseries(tmp_path)[0])]
    before = [job.fingerprint() for job in planned]
    assert plan(tmp_path, omp_nthreads=2, **options)[0].fingerprint() == before[0]
    for library, redone in (("dipy", [True, False]), ("numpy", [True, True])):
        monkeypatch.setattr(
            jobs, "_library_version", lambda n, new=library: metadata.version(n) + "1" * (n == new)
        )
        assert [
            job.fingerprint() != old for job, old in zip(planned, before, strict=True)
        ] == redone


def test_the_words_for_messages_are_no_option(tmp_path):
    write_series(tmp_path, "a")
    (job,) = plan(tmp_path, timeseries="sub-{subject}.txt")
    for change, is_same in (({"origin": "elsewhere"}, True), ({"names": (*"abcde",)}, False)):
        arguments = job.arguments | {"naming": replace(job.arguments["naming"], **change)}
        assert (replace(job, arguments=arguments).fingerprint() == job.fingerprint()) == is_same


def test_no_job_is_redone_because_code_was_moved_renamed_or_reworded(tmp_path):
    paint(tmp_path)
    run(tmp_path)
    package = shutil.copytree(PACKAGE, tmp_path / "code" / "bids_conn")
    (package / "io/func/fmriprep.py").rename(package / "io/fmriprep.py")
    changes = {
        "io.func.fmriprep import": "io.fmriprep import",
        "io.func import fmriprep": "io import fmriprep",
        "def build_connectome": "def connect_run",
        ", build_connectome,": ", connect_run,",
        "BoldRun": "Acquisition",
        "Cleaning": "Recipe",
        "atlas_name": "parcellation",
        "Check that": "See that",
    }
    for old, new in changes.items():
        paths = [path for path in package.rglob("*.py") if old in path.read_text()]
        assert paths, old
        for path in paths:
            path.write_text(path.read_text().replace(old, new))
    command = [sys.executable, "-m", "bids_conn", tmp_path / "in", tmp_path / "out", "participant"]
    options = {"cwd": package.parent, "env": os.environ | {"PYTHONPATH": "."}, "text": True}
    assert "of which 1 are up to date" in subprocess.check_output(command, **options)


def store_results():
    """Store the results of each kind whose versions are new. The others' must not move."""
    stored = json.loads(STORED.read_text())
    for kind in KINDS:
        with tempfile.TemporaryDirectory() as folder:
            algorithm, results = compute(kind, Path(folder))
        if stored.get(kind.__name__, [None])[0] != algorithm.versions:
            stored[kind.__name__] = algorithm.versions, results
    lines = (f'"{name}": {json.dumps(entry)}' for name, entry in stored.items())
    STORED.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    store_results()
