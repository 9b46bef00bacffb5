"""Which files the participant level chooses, and what it says when there are none."""

import json
import shlex

import numpy as np
import pandas as pd
import pytest

from bids_conn.errors import (
    InvalidDatasetError,
    MissingInputError,
    NothingSelectedError,
    UsageError,
)
from bids_conn.io.func.fmriprep import repetition_time
from bids_conn.io.store.matrices import read_matrix, read_series
from bids_conn.workflows.participant.func import bold, series
from tests.workflows.participant.participant_study import beside, paint, run, settings_for


def touch(folder, names):
    for name in names:
        if "." in name.rpartition("/")[2]:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text("{}")


def lay_out(real_data, listing, folder):
    names = (real_data / "samples/fmriprep_confounds/listings" / listing).read_text().split()
    touch(folder, names)
    return names


@pytest.mark.parametrize(
    "listing", ["legacy_ds002790", "21.0.2_ds000245", "21.0.2_ds001226", "22.0.0_ds001419"]
)
def test_each_run_of_a_real_fmriprep_tree_is_planned_once(tmp_path, real_data, listing):
    folder = tmp_path / "in/derivatives/fmriprep"
    names = lay_out(real_data, f"fmriprep-{listing}.txt", folder)
    plan = bold.plan(settings_for(tmp_path))
    runs = [job.arguments["run"] for job in plan.jobs]
    tables = [folder / name for name in names if "confounds" in name and name.endswith(".tsv")]
    assert sorted(run.confounds for run in runs) == sorted(tables) and not plan.omissions
    for found in runs:
        for path in (found.image, found.mask, found.grey_matter, found.sidecars[-1]):
            assert "MNI152NLin2009cAsym" in path.name


def test_fmriprep_at_its_minimal_level_is_explained(tmp_path, real_data):
    lay_out(real_data, "fmriprep-23.2.0_ds003752.txt", tmp_path / "in")
    with pytest.raises(MissingInputError, match="--level full"):
        run(tmp_path)


def test_xcpd_trees_give_neither_shortened_copies_nor_runs_twice(tmp_path, real_data):
    lay_out(real_data, "xcp_d/test_ds001419_cifti_outputs.txt", tmp_path / "in")
    jobs = series.plan(settings_for(tmp_path, atlas=("4S156Parcels",))).jobs
    assert [job.arguments["found"].entities["task"] for job in jobs] == ["imagery"]
    assert not any("volumes" in job.inputs[0].name for job in jobs)


@pytest.mark.parametrize(
    ("atlas", "matrix_end", "series_end"),
    [
        ("atlas-A", "measure-pearsoncorrelation_conmat", "timeseries"),
        ("seg-A", "stat-pearsoncorrelation_relmat", "stat-mean_timeseries"),
    ],
)
def test_xcpd_matrices_are_used_as_they_are(tmp_path, atlas, matrix_end, series_end):
    func = tmp_path / "in/derivatives/xcp_d/sub-01/func"
    func.mkdir(parents=True)
    series = pd.DataFrame(np.random.default_rng(0).standard_normal((30, 4)), columns=list("wxyz"))
    series["x"] = np.nan
    outliers = np.arange(30) % 10 == 0
    matrix = series[~outliers].corr().rename_axis("Node")
    for stem in ("sub-01_task-rest_run-1", "sub-01_task-rest"):
        prefix = f"{stem}_space-fsLR_{atlas}"
        tables = {
            f"{prefix}_{matrix_end}": matrix.reset_index(),
            f"{prefix}_{series_end}": series,
            f"{stem}_outliers": pd.DataFrame({"framewise_displacement": outliers * 1}),
            f"{stem}_motion": pd.DataFrame({"framewise_displacement": [0.25] * 30}),
        }
        for name, table in tables.items():
            table.to_csv(func / f"{name}.tsv", sep="\t", index=False, na_rep="n/a")
    # fMRIPrep's images beside them must not be asked for this atlas.
    paint(tmp_path)
    (stored,) = run(tmp_path, atlas=("A",))
    assert stored.entities["run"] == "1" and stored.sidecar["Denoise"] == "xcpd"
    assert stored.sidecar["MeanFramewiseDisplacement"] == 0.25
    np.testing.assert_allclose(read_matrix(stored)[1], matrix, atol=1e-9)
    np.testing.assert_allclose(read_series(stored), series[~outliers], atol=1e-9)


def test_giga_connectome_gives_plain_correlations_of_its_series(tmp_path, real_data):
    folder = real_data / "samples/giga_connectome"
    stored = run(tmp_path, bids_dir=folder)
    for ours, theirs in zip(
        stored, sorted(folder.glob("sub-*/*/func/*timeseries.tsv")), strict=True
    ):
        expected = pd.read_csv(theirs, sep="\t").corr()
        np.testing.assert_allclose(read_matrix(ours)[1], expected, atol=1e-8)
    assert {matrix.sidecar["Denoise"] for matrix in stored} == {"gigaSimple"}
    with pytest.raises(NothingSelectedError, match="Schaefer20187Networks100Parcels"):
        run(tmp_path, bids_dir=folder, atlas=("AAL116",))


def test_raw_images_get_the_commands_that_preprocess_them(tmp_path):
    touch(tmp_path / "in", ["sub-1/func/sub-1_task-a_bold.nii.gz", "sub-1/anat/sub-1_T1w.nii.gz"])
    with pytest.raises(MissingInputError) as caught:
        run(tmp_path)
    message, folder = str(caught.value), tmp_path / "in"
    assert f"fmriprep {folder} {folder}/derivatives/fmriprep participant" in message
    assert "recon-all" in message and "qsiprep" not in message


@pytest.mark.parametrize(
    ("option", "error"),
    [
        ({"task_label": ("rset",)}, NothingSelectedError),
        ({"space": "T1w"}, NothingSelectedError),
        ({"atlas": ("AAL116", "parcels.dlabel.nii")}, UsageError),
        ({"band_pass": (0.1, 0.01)}, UsageError),
    ],
)
def test_other_work_does_not_hide_a_request_that_cannot_be_met(tmp_path, option, error):
    touch_runs(tmp_path / "in", ["sub-1_task-rest"])
    touch(tmp_path / "in/sourcedata/freesurfer", ["sub-1/surf/lh.thickness"])
    with pytest.raises(error):
        run(tmp_path, dry_run=True, **option)


def test_an_empty_or_absent_folder(tmp_path):
    with pytest.raises(MissingInputError, match="not a folder"):
        run(tmp_path)
    (tmp_path / "in").mkdir()
    with pytest.raises(InvalidDatasetError, match="not a BIDS dataset"):
        run(tmp_path)


def touch_runs(folder, stems):
    space = "_space-MNI152NLin6Asym_desc-"
    endings = (
        f"{space}preproc_bold.nii",
        f"{space}brain_mask.nii",
        "_desc-confounds_timeseries.tsv",
    )
    touch(folder, [f"{stem.split('_')[0]}/func/{stem}{end}" for stem in stems for end in endings])


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({"acquisition": None}, ["run-01", "run-02"]),
        ({"acquisition": "*", "suffix": "bold", "datatype": "func"}, ["acq-mb"]),
        ({"run": [2]}, ["run-02"]),
        ({"run": "01"}, ["run-01"]),
    ],
)
def test_the_filter_file(tmp_path, query, expected):
    touch_runs(tmp_path / "in", [f"sub-1_task-a_{end}" for end in ("run-01", "run-02", "acq-mb")])
    (tmp_path / "filter.json").write_text(json.dumps({"bold": query}))
    plan = bold.plan(settings_for(tmp_path, bids_filter_file=tmp_path / "filter.json"))
    assert [job.name.split("_")[2] for job in plan.jobs] == expected


def test_many_labels_select_exactly_those_participants(tmp_path):
    touch_runs(tmp_path / "in", [f"sub-{number}_task-a" for number in range(1, 14)])
    labels = tuple("123456789")
    plan = bold.plan(settings_for(tmp_path, participant_label=labels))
    assert [job.participant for job in plan.jobs] == [f"sub-{label}" for label in labels]


def test_two_copies_of_a_run_need_a_choice(tmp_path):
    for version in ("20", "23"):
        touch_runs(tmp_path / f"in/derivatives/fmriprep-{version}", ["sub-1_task-a"])
    with pytest.raises(UsageError, match="--derivatives"):
        run(tmp_path)
    chosen = (tmp_path / "in/derivatives/fmriprep-23",)
    assert len(bold.plan(settings_for(tmp_path, derivatives=chosen)).jobs) == 1


def test_the_nearest_sidecar_gives_the_repetition_time_and_the_header_is_the_fallback(tmp_path):
    image, _, _ = paint(tmp_path, repetition_time=1.5)
    own, inherited = beside(image, "*bold.json"), tmp_path / "in/task-rest_bold.json"
    own.write_text('{"RepetitionTime": 0.8}')
    inherited.write_text('{"RepetitionTime": 3}')
    for expected, path in ((0.8, own), (3, inherited), (1.5, image)):
        (job,) = bold.plan(settings_for(tmp_path)).jobs
        assert repetition_time(job.arguments["run"]) == expected
        path.unlink()


@pytest.mark.parametrize(
    ("name", "applies"),
    [
        ("bold.json", True),
        ("task-rest_acq-fast_bold.json", True),
        ("task-rest_acq-slow_bold.json", False),
        ("task-rest_echo-1_bold.json", False),
        ("sub-01/sub-01_run-01_bold.json", True),
        ("sub-01/sub-01_run-2_bold.json", False),
        ("sub-01/ses-b/sub-01_bold.json", False),
    ],
)
def test_a_sidecar_applies_from_above_if_all_its_entities_fit(tmp_path, name, applies):
    image, _, _ = paint(tmp_path, "sub-01_ses-a_task-rest_acq-fast_run-1", repetition_time=1.5)
    beside(image, "*bold.json").unlink()
    (tmp_path / "in" / name).parent.mkdir(exist_ok=True)
    (tmp_path / "in" / name).write_text('{"RepetitionTime": 3}')
    (job,) = bold.plan(settings_for(tmp_path, participant_label=("01",))).jobs
    assert repetition_time(job.arguments["run"]) == (3 if applies else 1.5)


@pytest.mark.parametrize("unlocked", [False, True])
def test_a_dry_run_gives_the_command_that_fetches_datalad_s_files(tmp_path, caplog, unlocked):
    root = tmp_path / "my study"
    image = paint(root)[0]
    absent = sorted([image, beside(image, "*confounds*.tsv"), beside(image, "*mask*")])
    for path in absent:
        path.unlink()
        if unlocked:
            path.write_text("/annex/objects/MD5E-s1--0\n")
        else:
            path.symlink_to("../../.git/annex/objects/MD5E-s1--0")
    run(root, dry_run=True)
    (command,) = (line for line in caplog.text.splitlines() if "datalad" in line)
    assert shlex.split(command) == ["datalad", "get", *map(str, absent)]
