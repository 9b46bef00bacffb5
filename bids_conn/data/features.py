"""The participants-by-edges matrix that steps transform and methods see."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from bids_conn.resampling.batches import digest


@dataclass(frozen=True, eq=False)
class Features:
    """One connectome, or several that are joined edge by edge."""

    #: (n, modalities × edges) float64, one modality after another; int8 once coloured. NaN means
    #: no connection, and occurs only in features that are to be coloured.
    values: np.ndarray
    modalities: int = 1
    #: (edges, 2) node numbers.
    pairs: np.ndarray | None = None
    #: For modalities in tangent space, by position: (n, scans, nodes, nodes). There is one scan,
    #: or two whose change is analysed. Their part of ``values`` is replaced in each fold.
    covariances: tuple[np.ndarray | None, ...] = ()
    #: Rows come in pairs, each a scan less the mean of that person's two.
    paired: bool = False

    @property
    def n_edges(self) -> int:
        """The number of edges, which is that of the columns of one modality."""
        return self.values.shape[1] // self.modalities

    @property
    def in_tangent_space(self) -> bool:
        """Whether any modality needs a reference."""
        return any(each is not None for each in self.covariances)

    def subset(self, rows: np.ndarray | slice) -> Self:
        """Return some of the rows."""
        covariances = tuple(each if each is None else each[rows] for each in self.covariances)
        return replace(self, values=self.values[rows], covariances=covariances)

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the content."""
        return digest(self.values, self.modalities, self.pairs, self.covariances, self.paired)
