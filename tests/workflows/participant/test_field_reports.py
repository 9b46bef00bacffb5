"""Faults that users of similar tools have reported, each with the right result."""

import os
import subprocess
import sys
import tracemalloc

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from bids_conn.errors import DataError, NothingSelectedError, UsageError
from bids_conn.io.atlases.loading import load_atlas
from bids_conn.io.func.fmriprep import find_companions
from bids_conn.io.func.parcellation import parcellate
from bids_conn.io.store.matrices import find_matrices, read_exclusions, read_matrix, read_series
from bids_conn.simulate import datasets
from tests.workflows.participant.participant_study import (
    beside,
    edit_confounds,
    paint,
    run,
    snapshot,
)


def test_a_region_lost_in_resampling_is_missing_and_later_nodes_do_not_shift(tmp_path):
    _, means, _ = paint(tmp_path, voxel_size=12.0)
    paint(tmp_path, "sub-02_task-rest")
    coarse, fine = run(tmp_path, denoise="none")
    lost = ~np.isin(np.arange(1, 117), datasets.aal_grid(12.0)[0])
    assert lost[:-1].any()
    np.testing.assert_allclose(read_series(coarse), np.where(lost, np.nan, means[1:]), rtol=1e-8)
    names, matrix = read_matrix(coarse)
    assert names == read_matrix(fine)[0]
    np.testing.assert_array_equal(np.isnan(matrix), lost[:, None] | lost)


def test_voxels_outside_the_mask_stay_out_and_coverage_is_recorded(tmp_path):
    path, means, _ = paint(tmp_path)
    labels, brain, affine = datasets.aal_grid(6.0)
    inside, shares = brain.copy(), []
    for label, lost in ((1, 0.25), (2, 0.75)):
        voxels = np.argwhere(labels == label)
        inside[tuple(voxels[: int(lost * len(voxels))].T)] = False
        shares.append(inside[labels == label].mean())
    data = nib.load(path).get_fdata(dtype=np.float32)
    data[~inside] = -777
    datasets.save_image(path, nib.Nifti1Image(data, affine))
    datasets.save_image(beside(path, "*mask*"), nib.Nifti1Image(inside.astype("u1"), affine))
    (stored,) = run(tmp_path, denoise="none")
    means[:, 1] = np.nan
    np.testing.assert_allclose(read_series(stored), means[1:], rtol=1e-8)
    coverage = pd.read_csv(beside(stored.path, "*coverage*.tsv"), sep="\t")["coverage"]
    np.testing.assert_allclose(coverage, shares + [1] * 114, atol=1e-6)


def test_a_region_outside_the_field_of_view_is_not_covered(tmp_path):
    path, _, _ = paint(tmp_path)
    for file in (path, beside(path, "*mask*")):
        datasets.save_image(file, nib.load(file).slicer[:, :, :19])
    coverage = parcellate(
        find_companions(path, (), needs_confounds=True), [load_atlas("AAL116")], "auto"
    )[0].coverage
    labels = datasets.aal_grid(6.0)[0]
    assert coverage[0] == pytest.approx(
        (labels[:, :, :19] == 1).sum() / (labels == 1).sum(), abs=0.05
    )
    assert coverage[0] < 0.7


def test_a_missing_first_row_of_a_confound_spreads_no_nan(tmp_path):
    image, _, _ = paint(tmp_path)
    edit_confounds(image, lambda t: t.assign(csf=t["csf"].shift()).iloc[:, :-1])
    (stored,) = run(tmp_path)
    assert stored.sidecar["RetainedVolumes"] == 130
    assert np.isfinite(read_matrix(stored)[1]).all()


@pytest.mark.parametrize("still", [0, 12])
def test_a_run_with_nearly_all_volumes_censored_is_excluded_with_the_reason(tmp_path, still):
    image, _, _ = paint(tmp_path, "sub-01_task-rest_run-1")
    edit_confounds(image, lambda t: t.assign(framewise_displacement=2.0 * (t.index < 130 - still)))
    paint(tmp_path, "sub-01_task-rest_run-2")
    assert [stored.entities["run"] for stored in run(tmp_path, fd_threshold=1.0)] == ["2"]
    (row,) = read_exclusions(tmp_path / "out").itertuples()
    assert row.kind == "run" and "run-1" in row.id and f"{still} of its 130 volumes" in row.reason


def test_echoes_and_parts_get_their_own_confounds_and_count_once(tmp_path):
    stems = ["run-1_part-mag", "run-1_part-phase", "run-2", "run-2_echo-1"]
    stems += ["run-3_echo-1", "run-3_echo-2"]
    motion = {}
    for seed, stem in enumerate(stems):
        confounds = paint(tmp_path, f"sub-01_task-rest_{stem}", seed)[2]
        motion[stem] = confounds["framewise_displacement"].mean()
    found = [stored.sidecar["MeanFramewiseDisplacement"] for stored in run(tmp_path)]
    assert found == pytest.approx([motion[s] for s in ("run-1_part-mag", "run-2", "run-3_echo-1")])


def test_a_cohort_space_is_found_and_an_atlas_of_another_space_refused(tmp_path):
    paint(tmp_path, space="MNIPediatricAsym_cohort-2")
    with pytest.raises(UsageError, match=r"made for MNI152.*images are in MNIPediatricAsym\+2"):
        run(tmp_path)
    labels, _, affine = datasets.aal_grid(6.0)

    def atlas(cohort):
        stem = tmp_path / f"tpl-MNIPediatricAsym_cohort-{cohort}_atlas-Kids_dseg"
        datasets.save_image(
            stem.with_suffix(".nii.gz"), nib.Nifti1Image(labels * (labels < 3), affine)
        )
        stem.with_suffix(".tsv").write_text("index\tname\n1\ta\n2\tb\n")
        return (f"{stem}.nii.gz",)

    with pytest.raises(UsageError, match=r"made for MNIPediatricAsym\+5"):
        run(tmp_path, atlas=atlas(5))
    (stored,) = run(tmp_path, atlas=atlas(2), space="MNIPediatricAsym")
    assert (stored.entities["cohort"], stored.atlas) == ("2", "Kids")


@pytest.mark.parametrize(
    "option", [{"task_label": ("nback",)}, {"space": "T1w"}, {"participant_label": ("99",)}]
)
def test_filters_that_match_nothing_list_what_exists(tmp_path, option):
    paint(tmp_path)
    with pytest.raises(NothingSelectedError, match="tasks: rest; spaces: MNI152NLin2009cAsym"):
        run(tmp_path, **option)


def test_a_missing_confounds_file_is_named(tmp_path):
    image, _, _ = paint(tmp_path)
    table = beside(image, "*confounds*.tsv")
    table.rename(tmp_path / "kept")
    with pytest.raises(DataError, match=str(table)):
        run(tmp_path)
    (tmp_path / "kept").rename(table)
    assert len(run(tmp_path)) == 1 and read_exclusions(tmp_path / "out").empty


def test_start_up_does_not_grow_with_the_dataset(tmp_path, monkeypatch):
    paint(tmp_path)

    def count_file_operations():
        calls = []
        with monkeypatch.context() as patch:
            for name in ("stat", "lstat", "scandir", "listdir"):
                real = getattr(os, name)
                patch.setattr(os, name, lambda *a, _f=real, **k: calls.append(a) or _f(*a, **k))
            run(tmp_path, participant_label=("01",), dry_run=True)
        return sum(str(tmp_path) in str(call) for call in calls)

    alone = count_file_operations()
    for number in range(1000, 2000):
        (tmp_path / f"in/sub-{number}/func").mkdir(parents=True)
    # FreeSurfer's folders are freely named, so the 20 whose names hold "01" are looked into.
    assert 0 < count_file_operations() <= alone + 2 * 20


_OFFLINE_JOB = """
import sys
from pathlib import Path

root = Path(sys.argv[1])

def watch(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        (root / "network").touch()
        raise OSError("there is no network")

sys.addaudithook(watch)
from tests.workflows.participant.participant_study import run
run(root)
"""


def test_the_default_job_needs_no_network_home_folder_or_writable_input(tmp_path, pytestconfig):
    paint(tmp_path)
    inputs = [tmp_path / "in", *(tmp_path / "in").rglob("*")]
    for path in inputs:
        path.chmod(0o555)
    before = snapshot(tmp_path / "in")
    # Not even the superuser can make a folder under a file.
    (tmp_path / "file").touch()
    environment = {"HOME": str(tmp_path / "file/home"), "PATH": os.environ["PATH"]}
    command = [sys.executable, "-c", _OFFLINE_JOB, tmp_path]
    result = subprocess.run(
        command, env=environment, cwd=pytestconfig.rootpath, capture_output=True, timeout=120
    )
    for path in inputs:
        path.chmod(0o755)
    assert (result.returncode, result.stdout, result.stderr) == (0, b"", b"")
    assert len(find_matrices(tmp_path / "out")) == 1
    assert not (tmp_path / "network").exists() and snapshot(tmp_path / "in") == before


def test_the_matrix_is_the_plain_correlation_of_the_written_series(tmp_path):
    paint(tmp_path)
    (stored,) = run(tmp_path)
    series = pd.read_csv(beside(stored.path, "*timeseries.tsv"), sep="\t")
    matrix = pd.read_csv(stored.path, sep="\t", index_col="Node")
    np.testing.assert_allclose(matrix, np.corrcoef(series.T), atol=1e-9)


def test_memory_does_not_grow_with_the_number_of_volumes(tmp_path):
    atlas, peaks = load_atlas("AAL116"), []
    for volumes in (300, 300, 1200):
        confounds = datasets.simulate_confounds(volumes, 2.0, np.random.default_rng(0))
        image, _, _ = paint(tmp_path, confounds=confounds)
        tracemalloc.start()
        parcellate(find_companions(image, (), needs_confounds=True), [atlas], "auto")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    # The first call also places the atlas. The longest image holds 81 MB more than the others.
    assert peaks[2] - peaks[1] < 5e6
