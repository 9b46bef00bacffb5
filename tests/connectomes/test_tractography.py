import numpy as np
import pytest

from benchmarks.simulations.phantom import write_phantom
from bids_conn.connectomes.structural import Parcellation
from bids_conn.connectomes.tractography import SPHERE, fit_orientations, harmonics_to_sphere, track
from bids_conn.errors import DataError
from bids_conn.io.dwi.dwi_files import gradients_beside, mask_beside, read_diffusion


def phantom(folder, **options):
    image = write_phantom(folder, **options).image
    return read_diffusion(image, mask_beside(image), gradients_beside(image))


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return phantom(tmp_path_factory.mktemp("small"), radius=16, moved=False, axes="RAS")


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    return phantom(tmp_path_factory.mktemp("large"), radius=36)


def points(batches):
    return np.concatenate([batch.points for batch in batches])


@pytest.mark.parametrize(
    ("b_values", "model"),
    [
        ([0] + [2000] * 45, "order 8 on 45 directions at b = 2000"),
        ([0, 5] + [995, 1005] * 10 + [2490, 2510] * 12 + [4000] * 6, "24 directions at b = 2500"),
        ([0, *range(300, 4300, 40)], "q-sampling"),
    ],
)
def test_both_crossing_bundles_are_resolved(tmp_path, b_values, model):
    diffusion = phantom(tmp_path, radius=16, moved=False, axes="RAS", b_values=np.array(b_values))
    fitted = fit_orientations(diffusion)
    assert model in fitted.model
    crossing = np.rint(np.linalg.inv(fitted.affine) @ [0, 0, -0.35 * 16, 1]).astype(int)[:3]
    coefficients = fitted.harmonics[tuple(crossing)]
    amplitudes = coefficients @ harmonics_to_sphere(len(coefficients))[0]

    def towards(*direction):
        return amplitudes[np.abs(SPHERE.vertices @ direction).argmax()]

    bundles, between = (towards(1, 1, 0), towards(1, -1, 0)), (towards(1, 0, 0), towards(0, 0, 1))
    assert min(bundles) > 2 * max(between)


def test_the_seed_alone_fixes_the_streamlines(small):
    fitted = fit_orientations(small)
    first = points(track(fitted, 1, 0))
    np.testing.assert_array_equal(points(track(fitted, 1, 0, threads=2)), first)
    assert not np.array_equal(points(track(fitted, 1, 1)), first)


def test_seeding_in_regions_keeps_those_streamlines_unchanged(small):
    fitted = fit_orientations(small)
    labels = np.zeros(fitted.fa.shape, dtype=int)
    labels[: len(labels) // 2] = 1
    half = Parcellation(labels, fitted.affine, 1)
    (everywhere,), (inside,) = track(fitted, 2, 0), track(fitted, 2, 0, seed_regions=[half])
    kept = half.labels_at(everywhere.seeds) > 0
    assert 0 < kept.sum() < len(kept)
    np.testing.assert_allclose(
        inside.points[inside.starts], everywhere.points[everywhere.starts[kept]], atol=1e-4
    )


@pytest.mark.parametrize(
    ("axes", "signs", "reading"),
    [([0, 1, 2], [1, -1, 1], "i, -j, k"), ([2, 1, 0], [1, 1, 1], "k, j, i")],
)
def test_swapped_or_negated_gradients_are_refused(large, axes, signs, reading):
    with pytest.raises(DataError, match=f"do not match the image.*{reading}"):
        fit_orientations(large._replace(directions=large.directions[:, axes] * signs))


def test_an_open_sign_is_settled_by_the_image(large):
    assert not fit_orientations(large._replace(may_be_mirrored=True)).mirrored
    wrong = large._replace(directions=large.directions * [-1, 1, 1], may_be_mirrored=True)
    assert fit_orientations(wrong).mirrored


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: {"b_values": d.b_values + 500}, "no volume has a b-value"),
        (lambda d: {"directions": d.directions / 2}, "not of length 1"),
        (lambda d: {"directions": np.tile([1.0, 0, 0], (34, 1))}, "six independent"),
        (lambda d: {"signal": d.signal[:, ::-1]}, "as dark as"),
        (lambda d: {"signal": 0 * d.signal + np.exp(-d.b_values / 2000)}, "anisotropy"),
    ],
)
def test_unusable_gradients_are_refused(small, change, message):
    with pytest.raises(DataError, match=message):
        fit_orientations(small._replace(**change(small)))
