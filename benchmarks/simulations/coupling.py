"""Groups that differ only in how structure and function go together."""

from typing import NamedTuple

import numpy as np


class CoupledStudy(NamedTuple):
    """Two modalities on the same edges, with known truth."""

    #: (participants, 2 × edges): every edge's structure, then every edge's function.
    values: np.ndarray
    #: (participants,) int8: 0 and 1 in turn.
    labels: np.ndarray
    #: The edges in which the groups differ, in rising order.
    planted: np.ndarray


def coupled_study(
    participants: int = 120,
    edges: int = 100,
    planted: int = 5,
    agreement: float = 0.85,
    separation: float = 5.0,
    seed: int = 0,
) -> CoupledStudy:
    """Simulate edges that are weak or strong, with equal chance, in each of two modalities.

    In a planted edge the two modalities tend to agree in class 1 and to disagree in class 0. In
    the others they are independent. Any one column has the same distribution in both classes.

    Parameters
    ----------
    planted : int
        The number of edges that differ.
    agreement : float
        The chance that a planted edge follows its class's pattern; 0.5 plants nothing.
    separation : float
        The gap between weak and strong, in standard deviations of the noise.
    """
    rng = np.random.default_rng(seed)
    labels = (np.arange(participants) % 2).astype(np.int8)
    differing = np.sort(rng.choice(edges, planted, replace=False))
    chance = np.full((participants, edges), 0.5)
    chance[:, differing] = np.where(labels, agreement, 1 - agreement)[:, None]
    structure = rng.choice([-0.5, 0.5], size=chance.shape)
    function = np.where(rng.random(chance.shape) < chance, structure, -structure)
    levels = separation * np.hstack([structure, function])
    return CoupledStudy(levels + rng.standard_normal(levels.shape), labels, differing)
