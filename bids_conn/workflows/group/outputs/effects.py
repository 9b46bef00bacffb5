"""The direction, size and distribution of the effect at each edge or pair of networks."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import pandas as pd

from bids_conn.inference.design import Design
from bids_conn.inference.edge_statistics import InBlocks
from bids_conn.inference.pvalues import ALPHA
from bids_conn.inference.targets.base import Target
from bids_conn.io.store.results import PERCENTILES
from bids_conn.models.common.linear import BLOCK_ENTRIES, column_blocks
from bids_conn.models.registry import methods_with
from bids_conn.workflows.group.study.connectome import Connectome


@dataclass(frozen=True, eq=False)
class Described:
    """Edges, or pairs of networks. Of joined modalities, that with the strongest test speaks."""

    #: The columns that name each in a table.
    names: pd.DataFrame
    #: Those, then ``higher_in``, the effect size, its limits and ``modality``.
    effects: pd.DataFrame
    #: (n, modalities × edges), as they were tested.
    plain: np.ndarray
    design: Design
    #: (edges,) the column of the values that describes each.
    columns: np.ndarray

    @classmethod
    def create(
        cls, names: pd.DataFrame, plain: np.ndarray, connectome: Connectome, design: Design
    ) -> Self:
        """Take the (n, modalities × edges) values that were tested."""
        target, confounds = design.target, design.confounds.terms
        best = np.zeros(len(names), dtype=int)
        if len(connectome.parts) > 1:
            statistic = InBlocks(partial(target.edge_statistic, confounds=confounds), plain, 0)
            z = statistic.test(target.values[None])[1]
            best = z.reshape(-1, len(names)).argmax(axis=0)
        columns, parts = best * len(names) + np.arange(len(names)), []
        for block in column_blocks(len(names), len(plain), BLOCK_ENTRIES):
            values = target.adjusted(plain.take(columns[block], axis=1), confounds)
            low, high = target.effect_limits(values, confounds, design.families)
            parts.append(target.effects(values, confounds).assign(effect_low=low, effect_high=high))
        effects = names.join(pd.concat(parts, ignore_index=True))
        modalities = np.array(connectome.modalities, dtype=object)[best]
        return cls(names, effects.assign(modality=modalities), plain, design, columns)

    def values(self, columns: np.ndarray | slice) -> np.ndarray:
        """Return some columns, adjusted as the test is."""
        return self.design.target.adjusted(self.plain[:, columns], self.design.confounds.terms)

    def percentiles(self, target: Target, positions: np.ndarray) -> pd.DataFrame:
        """Return one row for each of these, and each of the sets that the target compares."""
        names, tables = self.effects.iloc[positions][[*self.names, "modality"]], []
        for name, own in target.distributions(self.values(self.columns[positions])).items():
            ranks = np.rint(np.array([*PERCENTILES.values()]) / 100 * (len(own) - 1)).astype(int)
            picked = np.sort(own, axis=0)[ranks].astype(np.float32)
            tables.append(
                names.assign(set=name, n=len(own), **dict(zip(PERCENTILES, picked, strict=True)))
            )
        return pd.concat(tables).sort_index(kind="stable")


def findings_among(edges: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of ``edges.tsv`` that are findings. Belonging to a component is none."""
    of_components = edges["method"].isin(methods_with(tests="components"))
    return edges[(edges["p_fwer"] <= ALPHA) & ~of_components]


def with_survival(tests: pd.DataFrame, survival: pd.DataFrame | None) -> pd.DataFrame:
    """Give the significant ones, among tests in their own order, the checks that they survive."""
    if survival is None:
        return tests
    return tests.join(survival[(tests["p_fwer"] <= ALPHA)[survival.index]])
