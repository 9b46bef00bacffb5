"""The effect on each feature of one analysis, from which its tables are made."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from bids_conn.analysis.plan import Planned
from bids_conn.analysis.results import GroupResult
from bids_conn.association.effects import adjusted, distributions, effect_sizes
from bids_conn.association.statistics import InBlocks
from bids_conn.data.design import Design
from bids_conn.data.features import Features
from bids_conn.io.store.results import PERCENTILES
from bids_conn.models.registry import methods_with
from bids_conn.resampling.pvalues import ALPHA


@dataclass(frozen=True, eq=False)
class FeatureEffects:
    """The effect on each feature. Of joined modalities, that with the strongest test speaks."""

    #: The columns that name each in a table.
    names: pd.DataFrame
    #: Those, then ``higher_in``, the effect size, its limits and ``modality``.
    effects: pd.DataFrame
    #: (n, modalities × features), as they were tested.
    plain: np.ndarray
    design: Design
    #: (features,) the column of the values that describes each.
    columns: np.ndarray

    @classmethod
    def create(cls, features: Features, planned: Planned, run: GroupResult) -> Self:
        """Take an analysis's features of any kind, with the values that were tested."""
        connectome, design, plain = planned.connectome, run.designs[planned], features.values
        names = connectome.named(features.columns).assign(term=run.term_of(planned))
        best = np.zeros(len(names), dtype=int)
        if features.modalities > 1:
            z = InBlocks(design, plain, 0).test(design.draw_labels(0, 0))[1]
            best = z.reshape(features.modalities, -1).argmax(axis=0)
        columns = best * len(names) + np.arange(len(names))
        own = plain.take(columns, axis=1) if best.any() else plain[:, : len(names)]
        is_by_part = features.modalities == len(connectome.parts)
        modalities = np.array(connectome.modalities if is_by_part else [connectome.name], object)
        effects = names.join(effect_sizes(design, own, with_limits=True))
        return cls(names, effects.assign(modality=modalities[best]), plain, design, columns)

    def values(self, columns: np.ndarray | slice) -> np.ndarray:
        """Return some columns, adjusted as the test is."""
        return adjusted(self.design, self.plain[:, columns])

    def keys(self, positions: Sequence[int] | np.ndarray) -> pd.DataFrame:
        """Return the names of some features, with the modality that describes each."""
        return self.effects.iloc[positions][[*self.names, "modality"]]

    def percentiles(self, positions: np.ndarray) -> pd.DataFrame:
        """Return one row for each of these features, and each of the sets that are compared."""
        names, tables = self.keys(positions), []
        for name, own in distributions(self.design, self.values(self.columns[positions])).items():
            ranks = np.rint(np.array([*PERCENTILES.values()]) / 100 * (len(own) - 1)).astype(int)
            picked = np.sort(own, axis=0)[ranks].astype(np.float32)
            figures = pd.DataFrame(picked.T, names.index, list(PERCENTILES))
            tables.append(pd.concat([names.assign(set=name, n=len(own)), figures], axis=1))
        return pd.concat(tables or [names[:0]]).sort_index(kind="stable")


def findings_among(edges: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of ``edges.tsv`` that are findings. Belonging to a component is none."""
    of_components = edges["method"].isin(methods_with(tests="components"))
    return edges[(edges["p_fwer"] <= ALPHA) & ~of_components]
