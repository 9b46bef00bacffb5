"""The scans-by-features matrix that steps transform and methods see."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, cast

import numpy as np
import pandas as pd

from bids_conn.models.common.views import SomeRows
from bids_conn.resampling.batches import digest

#: The kinds of feature that every analysis knows. Each names a table, and a family of tests.
EDGES, NETWORKS, REGIONS, MEASURES = "edges", "networks", "regions", "measures"
#: Three values of ``--features``. Under each, the edges that are tested are Fisher's z.
AUTOMATIC, FISHER_Z, LOGARITHM = "auto", "fisherz", "log"


@dataclass(frozen=True, eq=False)
class Features:
    """Values of one kind, such as edges, of one connectome or of several that are joined.

    Attributes
    ----------
    values : (scans, modalities × features) array
        Floating-point, one modality after another; int8 once they are categories. NaN means no
        connection, and occurs only in features that are to become categories.
    modalities : int
    pairs : (edges, 2) array, optional
        Node numbers.
    covariances : tuple
        For modalities in tangent space, by position: (n, scans, nodes, nodes). There is one scan,
        or two whose change is analysed. Their part of ``values`` is replaced in each fold.
    people : (scans,) array, optional
        Whose each row is, where each is a scan less the mean of that person's scans.
    columns : DataFrame
        A row for each feature, with the columns that name it: two nodes, a region, a measure.
    kind : str
        The name of their table, and of their family of tests.
    tier : str
        The tiers of one family share its error rate equally, however many features each has.
    covariate : (scans,) array, optional
        A finding must also be significant with this among the covariates.
    normalised : array like ``values``, optional
        A finding must also be significant in these, by a t that is corrected for skewness.
    are_logarithms : bool
        Whether correlations are given as their matrix logarithm, and not as Fisher's z.
    """

    values: np.ndarray
    modalities: int = 1
    pairs: np.ndarray | None = None
    covariances: tuple[np.ndarray | None, ...] = ()
    people: np.ndarray | None = None
    columns: pd.DataFrame | None = None
    kind: str = EDGES
    tier: str = ""
    covariate: np.ndarray | None = None
    normalised: np.ndarray | None = None
    are_logarithms: bool = False

    @property
    def n_edges(self) -> int:
        """The number of features, which is that of the columns of one modality."""
        return self.values.shape[1] // self.modalities

    @property
    def in_tangent_space(self) -> bool:
        """Whether any modality needs a reference."""
        return any(each is not None for each in self.covariances)

    def subset(self, rows: np.ndarray | slice) -> Self:
        """Return some of the rows.

        Parameters
        ----------
        rows : bool array, positions or slice
        """
        covariances = tuple(each if each is None else each[rows] for each in self.covariances)
        arrays = {
            name: getattr(self, name) for name in ("values", "people", "covariate", "normalised")
        }
        chosen = {name: own[rows] for name, own in arrays.items() if own is not None}
        return replace(self, covariances=covariances, **chosen)

    def view(self, rows: np.ndarray) -> Self:
        """Return the same without copying the values, which can then be read only in parts.

        Parameters
        ----------
        rows : positions
        """
        others = replace(self, values=self.values[:, :0]).subset(rows)
        viewed = replace(others, values=cast(np.ndarray, SomeRows(self.values, rows)))
        vars(viewed)["fingerprint"] = digest(self.fingerprint, rows)
        return viewed

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the content."""
        layout = self.kind, self.modalities, self.pairs, self.people, self.tier
        return digest(self.values, self.covariances, self.covariate, self.normalised, *layout)
