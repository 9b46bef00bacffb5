"""Null studies of real ABIDE scans on 30 nodes, with motion, sites, relatives and visits."""

from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import zscore

from benchmarks.common import abide, abide_in_thirds

NODES = np.random.default_rng(0).choice(116, 30, replace=False)
NETWORKS = np.arange(len(NODES)) * 4 // len(NODES)
ENDS = np.array(np.triu_indices(len(NODES), 1))


class Scans(NamedTuple):
    """(people, scans, edges) Fisher's z, whole or in thirds, and the table of the whole ones."""

    whole: np.ndarray
    thirds: np.ndarray
    table: pd.DataFrame


@cache
def real_scans() -> Scans:
    """Read them."""
    (values, table), kept = abide(), np.isin(np.triu_indices(116, 1), NODES).all(axis=0)
    return Scans(values[:, None, kept], abide_in_thirds()[:, :, kept], table)


class Sample(NamedTuple):
    """(people, edges) values, their table, and (people,) what any variable may follow."""

    values: np.ndarray
    table: pd.DataFrame
    nuisance: np.ndarray
    #: (people,) each one's family, from 0.
    families: np.ndarray


def draw_sample(real: Scans, n: int, traits: str, rng: np.random.Generator) -> Sample:
    """Draw people with any of ``motion``, ``sites`` and ``families``.

    Relatives come in twos and threes, and are thirds of one person's series.
    """
    table = pd.DataFrame({"participant_id": [f"sub-{k:04d}" for k in range(n)]})
    families, nuisance = np.arange(n), np.zeros(n)
    if "families" in traits:
        families = np.repeat(np.arange(n), rng.choice([1, 2, 2, 3], n))[:n]
        people = rng.choice(len(real.thirds), n, replace=False)[families]
        scans = pd.Series(families).groupby(families).cumcount().to_numpy()
        table["family_id"] = [f"f{k}" for k in families]
        return Sample(real.thirds[people, scans], table, nuisance, families)
    largest = real.table["site"].isin(real.table["site"].value_counts().index[:4])
    people = rng.choice(np.flatnonzero(largest | ("sites" not in traits)), n, replace=False)
    if "motion" in traits:
        table["mean_fd"] = real.table["mean_fd"].to_numpy()[people]
        nuisance += zscore(np.log(table["mean_fd"]))
    if "sites" in traits:
        table["site"] = real.table["site"].to_numpy()[people]
        nuisance += 0.7 * zscore(pd.factorize(table["site"])[0])
    return Sample(real.whole[people, 0], table, nuisance, families)


def noise_of(sample: Sample, columns: int, rng: np.random.Generator) -> np.ndarray:
    """Return (people, columns) standard normal values, of which relatives share 60%."""
    own, shared = rng.normal(size=(2, len(sample.table), columns))
    return np.sqrt(0.4) * own + np.sqrt(0.6) * shared[sample.families]
