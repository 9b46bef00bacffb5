"""Fibre orientations from a diffusion image, and seeded probabilistic tractography on them."""

import itertools
import warnings
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from dipy.core.gradients import GradientTable, gradient_table
from dipy.data import small_sphere
from dipy.reconst.csdeconv import ConstrainedSphericalDeconvModel
from dipy.reconst.dti import TensorModel
from dipy.reconst.gqi import GeneralizedQSamplingModel
from dipy.reconst.shm import sh_to_sf_matrix
from dipy.tracking.stopping_criterion import ThresholdStoppingCriterion
from dipy.tracking.tracker import probabilistic_tracking

from bids_conn.connectomes.structural import Diffusion, Parcellation, Streamlines
from bids_conn.errors import DataError

#: Streamlines start, and go on, where fractional anisotropy is at least this.
LEAST_FA = 0.15
#: 181 directions on a half sphere, about 11 degrees apart.
SPHERE = small_sphere

# b-values, in s/mm².
_LARGEST_B0 = 100
_SHELL_GAP = 100
_LARGEST_TENSOR_B = 1500

_MOST_SHELLS = 6
_RESPONSE_VOXELS = 300
_VOXELS_A_CHUNK = 5000

_COHERENCE_FA = 0.3
_COHERENCE_SAMPLE = 20_000
# A patch of a few bundles can favour a wrong table by its shape alone; a brain cannot.
_LEAST_VOXELS_TO_REFUSE = 2000
_Z_TO_REFUSE = 10.0
_Z_TO_MIRROR = 3.0

STEP_VOXELS = 0.5
MAX_ANGLE_DEGREES = 30
MIN_LENGTH_MM = 10
MAX_LENGTH_MM = 250
#: Directions below this share of a voxel's peak are never taken.
_LEAST_AMPLITUDE = 0.1
_SEEDS_A_BATCH = 5000


class Orientations(NamedTuple):
    """Where fibres run, on the image's grid cropped to the brain."""

    #: (x, y, z, coefficients): spherical harmonics in DIPY's ``descoteaux07`` basis (not legacy).
    harmonics: np.ndarray
    #: (x, y, z) fractional anisotropy; 0 outside the mask.
    fa: np.ndarray
    affine: np.ndarray
    #: The model, in words.
    model: str
    #: Whether the first axis of the gradients was negated (see ``Diffusion.may_be_mirrored``).
    mirrored: bool


def harmonics_to_sphere(n_coefficients: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the matrices from harmonics to values on ``SPHERE`` and back, for row vectors."""
    order = round((np.sqrt(8 * n_coefficients + 1) - 3) / 2)
    return sh_to_sf_matrix(SPHERE, sh_order_max=order, legacy=False)


def fit_orientations(diffusion: Diffusion) -> Orientations:
    """Fit a distribution of fibre orientations in every voxel of white matter.

    Shells get constrained spherical deconvolution (Tournier et al. 2007); other schemes, such as
    grids, get generalised q-sampling (Yeh et al. 2010).

    Raises
    ------
    DataError
        If the gradients cannot be those of this image, or the image shows no white matter.
    """
    _require_usable_gradients(diffusion)
    fa, eigenvalues, principal = _fit_tensors(diffusion)
    white = fa >= LEAST_FA
    if not white.any():
        raise DataError(f"no voxel in the mask has a fractional anisotropy of {LEAST_FA} or more")
    mirrored = _check_axes(diffusion, fa, principal)
    if mirrored:
        diffusion = diffusion._replace(directions=diffusion.directions * [-1, 1, 1])

    shells = _shells(diffusion.b_values)
    if len(shells) <= _MOST_SHELLS and max(map(len, shells)) >= 6:
        coefficients, model = _deconvolve(diffusion, shells, white, fa, eigenvalues)
    else:
        coefficients, model = _q_sample(diffusion, white)

    voxels = np.argwhere(diffusion.mask)
    corner = voxels.min(axis=0) - 1
    voxels -= corner
    fa_image = np.zeros(voxels.max(axis=0) + 2)
    fa_image[tuple(voxels.T)] = fa
    harmonics = np.zeros((*fa_image.shape, coefficients.shape[1]))
    harmonics[tuple(voxels[white].T)] = coefficients
    affine = diffusion.affine.copy()
    affine[:3, 3] += affine[:3, :3] @ corner
    return Orientations(harmonics, fa_image, affine, model, mirrored)


def _require_usable_gradients(diffusion: Diffusion) -> None:
    weighted = diffusion.b_values > _LARGEST_B0
    if weighted.all():
        raise DataError(f"no volume has a b-value of {_LARGEST_B0} s/mm² or less")
    directions = diffusion.directions[weighted]
    if not np.allclose(np.linalg.norm(directions, axis=1), 1, atol=0.01):
        raise DataError("a diffusion-weighted volume has a gradient that is not of length 1")
    if not _determine_a_tensor(directions):
        raise DataError("the gradients hold fewer than six independent directions")
    brightness = diffusion.signal.mean(axis=0)
    if brightness[~weighted].min() <= np.median(brightness[weighted]):
        raise DataError(
            "the gradients do not match the image: a volume listed with b = 0 is as dark as the "
            "diffusion-weighted ones"
        )


def _determine_a_tensor(directions: np.ndarray) -> bool:
    products = np.einsum("ni,nj->nij", directions, directions).reshape(-1, 9)
    return len(products) >= 6 and np.linalg.matrix_rank(products, tol=1e-3) == 6


def _table(diffusion: Diffusion, volumes: np.ndarray) -> GradientTable:
    b_values, directions = diffusion.b_values[volumes], diffusion.directions[volumes]
    return gradient_table(b_values, bvecs=directions, b0_threshold=_LARGEST_B0)


def _chunks(rows: np.ndarray) -> list[np.ndarray]:
    return np.array_split(rows, -(-len(rows) // _VOXELS_A_CHUNK))


def _shells(b_values: np.ndarray) -> list[np.ndarray]:
    """Group the weighted volumes by b-value; a group that is spread out is many shells."""
    weighted = np.flatnonzero(b_values > _LARGEST_B0)
    shells: list[list[int]] = []
    for volume in weighted[np.argsort(b_values[weighted], kind="stable")]:
        lowest = b_values[shells[-1][0]] if shells else -np.inf
        if b_values[volume] - lowest > max(_SHELL_GAP, 0.1 * lowest):
            shells.append([])
        shells[-1].append(volume)
    return [np.array(shell) for shell in shells]


def _fit_tensors(diffusion: Diffusion) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each voxel's anisotropy, eigenvalues and principal direction."""
    volumes = diffusion.b_values <= _LARGEST_TENSOR_B
    if not _determine_a_tensor(diffusion.directions[volumes & (diffusion.b_values > _LARGEST_B0)]):
        volumes = np.ones_like(volumes)
    model = TensorModel(_table(diffusion, volumes), fit_method="OLS")
    fits = [
        model.fit(diffusion.signal[rows][:, volumes].astype(np.float64))
        for rows in _chunks(np.arange(len(diffusion.signal)))
    ]
    eigenvalues = np.concatenate([fit.evals for fit in fits])
    fa = np.concatenate([fit.fa for fit in fits])
    # Voxels without signal, or whose signal does not fall, give arbitrary tensors.
    fa[eigenvalues.mean(axis=1) < 1e-5] = 0
    return fa, eigenvalues, np.concatenate([fit.evecs[:, :, 0] for fit in fits])


def _check_axes(diffusion: Diffusion, fa: np.ndarray, principal: np.ndarray) -> bool:
    """Return whether to negate the first axis; refuse gradients that are swapped or negated.

    With the right table, a step along a voxel's principal direction stays in its bundle and finds
    the same direction again (after Schilling et al. 2019). The table as given is compared, voxel
    by voxel, with the 23 others that swapping and negating axes can make.
    """
    fibres = fa >= _COHERENCE_FA
    if fibres.sum() < 2:
        return False
    voxels = np.argwhere(diffusion.mask)[fibres]
    field = np.zeros((*diffusion.mask.shape, 3), dtype=np.float32)
    field[tuple(voxels.T)] = principal[fibres]
    stride = -(-len(voxels) // _COHERENCE_SAMPLE)
    voxels, own = voxels[::stride], principal[fibres][::stride]
    sizes = np.linalg.norm(diffusion.affine[:3, :3], axis=0)
    last = np.array(diffusion.mask.shape) - 1

    def coherence(axes: tuple[int, ...], signs: tuple[int, ...]) -> np.ndarray:
        step = np.rint(own[:, axes] * signs * 3 * sizes.max() / sizes).astype(int)
        ahead, behind = (field[tuple(np.clip(voxels + s, 0, last).T)] for s in (step, -step))
        return (ahead * own).sum(axis=1) ** 4 + (behind * own).sum(axis=1) ** 4

    def z_of_gain(other: np.ndarray, given: np.ndarray) -> float:
        gain = other - given
        return float(gain.mean() * np.sqrt(len(gain)) / (gain.std() + 1e-12))

    signs = ((1, 1, 1), (-1, 1, 1), (1, -1, 1), (1, 1, -1))
    tables = list(itertools.product(itertools.permutations(range(3)), signs))
    scores = [coherence(*table) for table in tables]
    mirrored = diffusion.may_be_mirrored and z_of_gain(scores[1], scores[0]) > _Z_TO_MIRROR
    used, best = scores[int(mirrored)], int(np.argmax([score.mean() for score in scores]))
    if (
        len(voxels) >= _LEAST_VOXELS_TO_REFUSE
        and scores[best].mean() > 1.05 * used.mean()
        and z_of_gain(scores[best], used) > _Z_TO_REFUSE
    ):
        axes = zip(*tables[best], strict=True)
        better = ", ".join(("-" if sign < 0 else "") + "ijk"[axis] for axis, sign in axes)
        raise DataError(
            "the gradients do not match the image: fibres line up with their bundles only if the "
            f"gradients along the image's axes (i, j, k) are read as ({better})"
        )
    return mirrored


def _deconvolve(
    diffusion: Diffusion,
    shells: list[np.ndarray],
    white: np.ndarray,
    fa: np.ndarray,
    eigenvalues: np.ndarray,
) -> tuple[np.ndarray, str]:
    # The outermost shell resolves crossings best, unless it was sampled far more thinly.
    shell = [shell for shell in shells if 2 * len(shell) >= max(map(len, shells))][-1]
    order = 8 if len(shell) >= 40 else 6 if len(shell) >= 15 else 4
    unweighted = np.flatnonzero(diffusion.b_values <= _LARGEST_B0)
    volumes = np.concatenate([unweighted, shell])
    table = _table(diffusion, volumes)

    # Noise pushes the smallest eigenvalue to zero and the anisotropy to one: not a single fibre.
    plausible = white & (eigenvalues[:, 2] > 0.02 * eigenvalues[:, 0])
    ranked = np.argsort(np.where(plausible, -fa, 1 - fa), kind="stable")
    single = diffusion.signal[ranked[: min(_RESPONSE_VOXELS, -(-int(white.sum()) // 4))]]
    axial, *radial = np.median(TensorModel(table).fit(single[:, volumes]).evals, axis=0)
    response = (np.array([axial, np.mean(radial), np.mean(radial)]), single[:, unweighted].mean())

    with warnings.catch_warnings():
        # DIPY warns of its own default basis, of more coefficients than directions (which the
        # constraint allows), and of single voxels that use up their iterations.
        warnings.simplefilter("ignore")
        model = ConstrainedSphericalDeconvModel(table, response, sh_order_max=order)
        to_sphere = model.sampling_matrix(SPHERE).T
        change_basis = to_sphere @ harmonics_to_sphere(len(to_sphere))[1]
        coefficients = [
            model.fit(diffusion.signal[rows][:, volumes].astype(np.float64)).shm_coeff
            @ change_basis
            for rows in _chunks(np.flatnonzero(white))
        ]
    b_value = round(float(diffusion.b_values[shell].mean()), -1)
    return np.concatenate(coefficients), (
        f"constrained spherical deconvolution of order {order} on {len(shell)} directions at "
        f"b = {b_value:.0f} s/mm²"
    )


def _q_sample(diffusion: Diffusion, white: np.ndarray) -> tuple[np.ndarray, str]:
    volumes = np.arange(len(diffusion.b_values))
    model = GeneralizedQSamplingModel(_table(diffusion, volumes), method="standard")
    # The model is linear, so its answer to each volume alone is its matrix.
    to_sphere = model.fit(np.eye(len(volumes))).odf(SPHERE)
    from_sphere = harmonics_to_sphere(45)[1]
    coefficients = []
    for rows in _chunks(np.flatnonzero(white)):
        odf = diffusion.signal[rows] @ to_sphere
        odf -= odf.min(axis=1, keepdims=True)
        odf /= np.maximum(odf.max(axis=1, keepdims=True), 1e-12)
        # Diffusion spreads far wider than the fibres do; the power narrows each lobe.
        coefficients.append(odf**4 @ from_sphere)
    return np.concatenate(coefficients), f"generalised q-sampling on {len(volumes)} volumes"


def track(
    orientations: Orientations,
    seeds_per_voxel: int,
    seed: int,
    *,
    seed_regions: Sequence[Parcellation] = (),
    threads: int = 1,
) -> Iterator[Streamlines]:
    """Follow fibres both ways from random points in every voxel of white matter.

    Parameters
    ----------
    orientations
        From ``fit_orientations``.
    seeds_per_voxel
        Streamlines started in each voxel.
    seed
        Fixes every streamline, whatever ``seed_regions`` and ``threads`` are.
    seed_regions
        If given, seeds that lie in none of these atlases' regions are passed over.
    threads
        Threads that DIPY may use.
    """
    random = np.random.default_rng(seed)
    # DIPY seeds each streamline with the whole part of this number times a sum of coordinates.
    # A small one would give neighbours the same stream, and 0 means the clock.
    multiplier = int(random.integers(2**17, 2**18))
    affine = orientations.affine
    voxels = np.argwhere(orientations.fa >= LEAST_FA)
    stop = ThresholdStoppingCriterion(orientations.fa, LEAST_FA)
    n_seeds = len(voxels) * seeds_per_voxel
    for first in range(0, n_seeds, _SEEDS_A_BATCH):
        homes = voxels[np.arange(first, min(first + _SEEDS_A_BATCH, n_seeds)) // seeds_per_voxel]
        seeds = (homes + random.uniform(-0.5, 0.5, homes.shape)) @ affine[:3, :3].T + affine[:3, 3]
        directions = _draw_directions(orientations.harmonics[tuple(homes.T)], random)
        if seed_regions:
            wanted = np.any([atlas.labels_at(seeds) for atlas in seed_regions], axis=0)
            seeds, directions = seeds[wanted], directions[wanted]
        if not len(seeds):
            continue
        tracked = list(
            probabilistic_tracking(
                seeds,
                stop,
                affine,
                seed_directions=directions,
                sh=orientations.harmonics,
                legacy=False,
                sphere=SPHERE,
                min_len=MIN_LENGTH_MM,
                max_len=MAX_LENGTH_MM,
                step_size=STEP_VOXELS * np.linalg.norm(affine[:3, :3], axis=0).min(),
                max_angle=MAX_ANGLE_DEGREES,
                pmf_threshold=_LEAST_AMPLITUDE,
                nbr_threads=threads,
                random_seed=multiplier,
                save_seeds=True,
            )
        )
        if tracked:
            lines, origins = zip(*tracked, strict=True)
            yield Streamlines.pack(list(lines), np.array(origins))


def _draw_directions(harmonics: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Draw a first direction from each distribution, so that every crossing bundle is seeded."""
    amplitudes = harmonics @ harmonics_to_sphere(harmonics.shape[1])[0]
    amplitudes[amplitudes < _LEAST_AMPLITUDE * amplitudes.max(axis=1, keepdims=True)] = 0
    cumulative = amplitudes.cumsum(axis=1)
    draws = random.random((len(harmonics), 1)) * cumulative[:, -1:]
    return SPHERE.vertices[(cumulative >= draws).argmax(axis=1)]
