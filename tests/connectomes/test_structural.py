import shutil
import subprocess

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from bids_conn.connectomes.structural import Parcellation, StreamlineCounter, Streamlines
from bids_conn.errors import DataError
from bids_conn.io.dwi.tractograms import read_streamlines

# Regions 1, 2 and 3 lie along x, at 0, 10 and 20 mm. Region 4 has no voxel.
ROW = Parcellation(np.array([1, *[0] * 9, 2, *[0] * 9, 3]).reshape(-1, 1, 1), np.eye(4), 4)


def along_x(start, stop):
    return np.linspace([start, 0, 0], [stop, 0, 0], 50)


def count(parcellation, rule, batches, weights=None):
    counter = StreamlineCounter(parcellation, rule)
    for batch in batches:
        counter.add(batch, weights)
    return counter.matrix()


def random_case(seed):
    random = np.random.default_rng(seed)
    sizes = random.uniform(1, 3.5, 3) * random.choice([-1, 1], 3)
    linear = Rotation.random(rng=random).as_matrix() * sizes
    affine = nib.affines.from_matvec(linear, random.normal(size=3) * 20).astype("f4").astype("f8")
    labels = random.integers(1, 7, (14, 12, 10)) * (random.random((14, 12, 10)) < 0.1)
    voxels = random.uniform(-3, 14, (400, 20, 3))
    lines = list(nib.affines.apply_affine(affine, voxels).astype("f4"))
    return Parcellation(labels.astype("i4"), affine, 6), lines, random.uniform(0.1, 3, 400)


@given(st.integers(0, 10_000))
def test_radial_rule_finds_the_nearest_labelled_centre(seed):
    atlas, lines, weights = random_case(seed)
    voxels = np.argwhere(atlas.labels)
    tree = KDTree(nib.affines.apply_affine(atlas.affine, voxels))
    labels = np.append(atlas.labels[tuple(voxels.T)], 0)
    expected = np.zeros((7, 7))
    for line, weight in zip(lines, weights, strict=True):
        a, b = labels[tree.query(line[[0, -1]], distance_upper_bound=4)[1]]
        expected[a, b] += weight
        expected[b, a] += weight * (a != b)
    found = count(atlas, "radial", [Streamlines.pack(lines)], weights)
    np.testing.assert_allclose(found, expected[1:, 1:])


@pytest.mark.parametrize("rule", ["radial", "pass"])
@given(st.integers(0, 10_000), st.integers(1, 399))
def test_batches_and_direction_do_not_matter(rule, seed, cut):
    atlas, lines, _ = random_case(seed)
    pieces = [Streamlines.pack([line[::-1] for line in lines[cut:]]), Streamlines.pack(lines[:cut])]
    whole = count(atlas, rule, [Streamlines.pack(lines)])
    np.testing.assert_array_equal(count(atlas, rule, pieces), whole)


def test_each_rule_on_known_streamlines():
    lines = [along_x(0, 20), along_x(3, 10), along_x(4.5, 10), np.empty((0, 3))]
    batch = Streamlines.pack(lines)
    edges = np.triu_indices(3, 1)
    assert count(ROW, "end", [batch])[edges].tolist() == [0, 1, 0]
    assert count(ROW, "radial", [batch])[edges].tolist() == [1, 1, 0]
    assert count(ROW, "pass", [batch])[edges].tolist() == [1, 1, 1]
    seeded = batch._replace(seeds=np.array([[10, 0, 0], [5, 0, 0], [10, 0, 0], [0, 0, 0]]))
    assert count(ROW, "pass", [seeded])[edges].tolist() == [1, 0, 1]


def test_a_region_without_voxels_is_missing_and_shifts_nothing():
    matrix = count(ROW, "end", [Streamlines.pack([along_x(0, 20)])])
    assert np.isnan(matrix[3]).all() and np.isnan(matrix[:, 3]).all()
    assert matrix[0, 2] == matrix[2, 0] == 1


@pytest.mark.parametrize("rule", ["radial", "end", "pass"])
def test_an_atlas_elsewhere_is_refused(rule):
    with pytest.raises(DataError, match="does not overlap"):
        count(ROW, rule, [Streamlines.pack([along_x(100, 120)])])


def test_a_graze_is_refused_but_a_small_atlas_is_not():
    batch = Streamlines.pack([along_x(0, 10), *[along_x(100, 120)] * 50])
    assert count(ROW, "end", [batch])[0, 1] == 1
    many = Parcellation(np.arange(1, 22).reshape(-1, 1, 1), np.eye(4), 21)
    with pytest.raises(DataError, match="1 of 51 join regions, and 2 of 21 regions"):
        count(many, "end", [batch])


@pytest.mark.parametrize(("rule", "name"), [("radial", "default"), ("end", "endvoxels")])
def test_real_bundles_equal_mrtrix(real_data, rule, name):
    image = nib.load(next((real_data / "samples/atlases").glob("*Schaefer*_dseg.nii.gz")))
    atlas = Parcellation(np.asarray(image.dataobj)[..., 0].astype(int), image.affine, 100)
    folder = real_data / "samples/structural/mrtrix"
    found = count(atlas, rule, read_streamlines(folder / "bundles.tck"))
    expected = np.loadtxt(folder / f"connectome_{name}.csv", delimiter=",")
    np.testing.assert_array_equal(np.triu(found), expected)


@pytest.mark.skipif(not shutil.which("tck2connectome"), reason="MRtrix is not installed")
@pytest.mark.parametrize(
    ("rule", "options"),
    [("radial", []), ("end", ["-assignment_end_voxels"]), ("pass", ["-assignment_all_voxels"])],
)
def test_weighted_counts_on_an_oblique_grid_equal_mrtrix(tmp_path, rule, options):
    atlas, lines, weights = random_case(1)
    nib.save(nib.Nifti1Image(atlas.labels, atlas.affine), tmp_path / "atlas.nii")
    tractogram = nib.streamlines.Tractogram(lines, affine_to_rasmm=np.eye(4))
    nib.streamlines.save(tractogram, tmp_path / "lines.tck")
    np.savetxt(tmp_path / "weights.txt", weights[None])
    command = "tck2connectome lines.tck atlas.nii out.csv -quiet -tck_weights_in weights.txt"
    subprocess.run([*command.split(), *options], cwd=tmp_path, check=True)
    found = count(atlas, rule, read_streamlines(tmp_path / "lines.tck"), weights)
    expected = np.loadtxt(tmp_path / "out.csv", delimiter=",")
    assert np.triu(expected, 1).any()
    np.testing.assert_allclose(np.triu(found, 1), np.triu(expected, 1), rtol=1e-5)
