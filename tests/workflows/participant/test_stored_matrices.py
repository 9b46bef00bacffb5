"""A stored matrix is what its record says, and is pooled only with its like."""

import json
import os

import nibabel as nib
import numpy as np
import pytest

from bids_conn import api
from bids_conn.errors import DataError, UsageError
from bids_conn.io.store.matrices import find_matrices, read_matrix, read_series
from bids_conn.simulate import datasets
from tests.workflows.group.group_study import SmallStudy, symmetric
from tests.workflows.participant.participant_study import paint, run, snapshot, write_series

TEMPLATE = {"timeseries": "sub-{subject}.txt"}


def change_a_digit(lines):
    position = lines[1].index("0.") + 4
    digit = str(9 - int(lines[1][position]))
    return [lines[0], lines[1][:position] + digit + lines[1][position + 1 :], *lines[2:]]


EDITS = {
    "rows sorted": lambda lines: [lines[0], *sorted(lines[1:], reverse=True)],
    "one cell": change_a_digit,
    "cut short": lambda lines: lines[:-1],
    "only a header": lambda lines: lines[:1],
    "empty": lambda lines: [],
}


def edit(path, change):
    path.write_text("".join(change(path.read_text().splitlines(keepends=True))))


def edit_json(path, **keys):
    path.write_text(json.dumps(json.loads(path.read_text()) | keys))


@pytest.mark.parametrize("change", EDITS)
@pytest.mark.parametrize(("ending", "read"), [("relmat", read_matrix), ("series", read_series)])
def test_an_edited_file_is_refused_and_a_rerun_repairs_it(tmp_path, change, ending, read):
    write_series(tmp_path, "a")
    (stored,) = run(tmp_path, **TEMPLATE)
    (path,) = stored.path.parent.glob(f"*{ending}.tsv")
    original = path.read_bytes()
    edit(path, EDITS[change])
    with pytest.raises(DataError, match=f"{path.name}.*participant level again, which repairs"):
        read(*find_matrices(tmp_path / "out"))
    run(tmp_path, **TEMPLATE)
    assert path.read_bytes() == original


@pytest.mark.parametrize("change", EDITS)
def test_most_edits_show_without_a_checksum_too(tmp_path, change):
    write_series(tmp_path, "a")
    (stored,) = run(tmp_path, **TEMPLATE)
    edit_json(stored.path.with_suffix(".json"), SHA256=None)
    read_matrix(*find_matrices(tmp_path / "out"))
    edit(stored.path, EDITS[change])
    with pytest.raises(DataError, match="damaged"):
        read_matrix(*find_matrices(tmp_path / "out"))


def test_a_damaged_sidecar_or_node_table_is_named_and_repaired(tmp_path):
    write_series(tmp_path, "a")
    (tmp_path / "nodes.txt").write_text("v\nw\nx\ny\nz n/a\n")
    options = {**TEMPLATE, "nodes": tmp_path / "nodes.txt"}
    (stored,) = run(tmp_path, **options)
    edit_json(stored.path.with_suffix(".json"), RetainedVolumes="many")
    (table,) = (tmp_path / "out/atlases").iterdir()
    with pytest.raises(DataError, match="damaged RetainedVolumes"):
        api.load_connectomes(tmp_path / "out")
    run(tmp_path, **options)
    table.write_text("index\n1\n")
    with pytest.raises(DataError, match=f"{table.name} is damaged"):
        api.load_connectomes(tmp_path / "out")
    run(tmp_path, **options)
    assert list(api.load_connectomes(tmp_path / "out").nodes["name"])[-1] == "z n/a"


@pytest.mark.parametrize("volumes", [20, 60_000])
def test_inputs_swapped_with_equal_size_and_time_are_noticed(tmp_path, volumes):
    series = np.random.default_rng(0).normal(size=(2, volumes, 3))
    (tmp_path / "in").mkdir()
    paths = [tmp_path / f"in/{name}.npy" for name in "ab"]
    for path, values in zip(paths, series, strict=True):
        np.save(path, values)
        os.utime(path, ns=(0, 0))
    before = [read_matrix(each)[1] for each in run(tmp_path, timeseries="{subject}.npy")]
    aside = paths[0].rename(tmp_path / "aside")
    paths[1].rename(paths[0])
    aside.rename(paths[1])
    after = [read_matrix(each)[1] for each in run(tmp_path, timeseries="{subject}.npy")]
    np.testing.assert_array_equal(after, before[::-1])


@pytest.mark.parametrize(
    ("key", "one", "other"),
    [
        *(("AtlasChecksum", "aa", "bb"), ("GreyMatter", "cortex", "none")),
        *(("MinCoverage", 0.5, 0.2), ("Normalisation", "none", "waytotal")),
        *(("Upstream", "fMRIPrep 20.2.7", "fMRIPrep 25.1.0"), ("Longitudinal", True, False)),
    ],
)
def test_unlike_matrices_are_not_pooled_and_an_unrecorded_key_is_no_difference(
    tmp_path, key, one, other
):
    study, rng = SmallStudy.create(tmp_path, n=4), np.random.default_rng(1)
    study.store("sub-02", symmetric(rng), **{key: one})
    assert len(api.load_connectomes(tmp_path / "out").X) == 4
    study.store("sub-04", symmetric(rng), **{key: other})
    with pytest.raises(DataError, match=f"{key} is {one} for sub-02.* and {other} for sub-04"):
        api.load_connectomes(tmp_path / "out")


def test_the_masking_of_format_version_1_is_not_taken_for_today_s(tmp_path):
    study, rng = SmallStudy.create(tmp_path, n=2), np.random.default_rng(1)
    study.store("sub-01", symmetric(rng), GreyMatterOnly=True)
    study.store("sub-02", symmetric(rng), GreyMatterOnly=True, GreyMatter="cortex")
    with pytest.raises(DataError, match="GreyMatter is all"):
        api.load_connectomes(tmp_path / "out")


def test_the_upstream_version_is_that_at_the_time_of_each_job(tmp_path):
    for label, version in (("01", "23.2.0"), ("02", "25.1.0")):
        paint(tmp_path, f"sub-{label}_task-rest")
        maker = [{"Name": "fMRIPrep", "Version": version}]
        edit_json(tmp_path / "in/dataset_description.json", GeneratedBy=maker)
        stored = run(tmp_path)
    assert [each.sidecar["Upstream"] for each in stored] == ["fMRIPrep 23.2.0", "fMRIPrep 25.1.0"]


def write_atlas(path, first):
    """Three of AAL's regions under the same names, from the one with the number ``first``."""
    labels, _, affine = datasets.aal_grid(6.0)
    own = np.where((labels >= first) & (labels < first + 3), labels - first + 1, 0)
    path.parent.mkdir(exist_ok=True)
    nib.save(nib.Nifti1Image(own.astype("u1"), affine), path)
    path.with_name("own.tsv").write_text("index\tname\n1\tx\n2\ty\n3\tz\n")
    return str(path)


def test_two_atlases_with_one_label_do_not_overwrite_each_other(tmp_path):
    paint(tmp_path)
    one, other = write_atlas(tmp_path / "a/own.nii", 1), write_atlas(tmp_path / "b/own.nii", 11)
    with pytest.raises(UsageError, match="would both be stored as own"):
        run(tmp_path, atlas=(one, other))
    run(tmp_path, atlas=(one,))
    before = snapshot(tmp_path / "out")
    with pytest.raises(UsageError, match=r"is another parcellation\. Rename it"):
        run(tmp_path, atlas=(other,))
    assert snapshot(tmp_path / "out") == before
    assert run(tmp_path, atlas=(write_atlas(tmp_path / "moved/own.nii.gz", 1),))


def test_an_atlas_that_was_edited_between_participants_is_not_pooled(tmp_path):
    for label, first in (("01", 1), ("02", 11)):
        paint(tmp_path, f"sub-{label}_task-rest", seed=first)
        atlas = (write_atlas(tmp_path / "a/own.nii", first),)
        run(tmp_path, atlas=atlas, participant_label=(label,))
    with pytest.raises(DataError, match="AtlasChecksum"):
        api.load_connectomes(tmp_path / "out")
    run(tmp_path, atlas=atlas)
    assert len(api.load_connectomes(tmp_path / "out").X) == 2
