"""How often the checks of node order and of relatives raise an alarm, rightly and wrongly.

Run ``python -m benchmarks.identity``. It takes about two minutes.
"""

import re

import numpy as np
import pandas as pd
from scipy.spatial.distance import squareform

from benchmarks.common import abide, aomic_areas, barcelona_fa, print_table, real_data
from bids_conn.analysis.study.relatives import LEAST_Z, Relatedness
from bids_conn.connectomes.node_order import Anatomy, typical_matrix
from bids_conn.io.atlases.atlas import locate, read_labels
from bids_conn.io.atlases.loading import load_atlas
from bids_conn.io.atlases.nodes import describe_nodes, read_label_table

STUDIES = 200


def _barcelona_nodes() -> pd.DataFrame:
    """Return its nodes, with BrainNet Viewer's coordinates for those of the cortex."""
    names = list(pd.read_csv(real_data() / "ms_barcelona" / "nodes.csv")["region_name"])
    path = real_data() / "samples" / "node_lists" / "Desikan-Killiany68.node"
    places = pd.read_csv(path, sep=r"\s+", comment="#", header=None, index_col=5)
    x, y, z = places.reindex([re.sub(r"ctx\.(.)h", r"\1", n) for n in names]).to_numpy().T[:3]
    return describe_nodes(names).assign(x=x, y=y, z=z)


def _cohorts(edges: np.ndarray) -> dict[str, tuple[np.ndarray, pd.DataFrame]]:
    samples = real_data() / "samples"
    cohorts = {"ABIDE": (np.array([*map(squareform, edges)]), load_atlas("AAL116").nodes)}
    for name in ("RS", "FA", "GM"):
        files = sorted((real_data() / "ms_barcelona" / name).glob("*.csv.gz"))
        matrices = np.array([np.loadtxt(path, delimiter=",") for path in files])
        cohorts[f"Barcelona {name}"] = matrices, _barcelona_nodes()
    files = sorted(samples.glob("giga_connectome/sub-1/*/func/*_relmat.tsv"))
    table = read_label_table(next(samples.glob("atlases/*100Parcels7Networks_dseg.tsv")))
    nodes = locate(table, *read_labels(next(samples.glob("atlases/sub-1_seg-*.nii.gz"))))
    runs = np.array([np.loadtxt(path, skiprows=1) for path in files])
    return cohorts | {"ds000017, Schaefer 100": (runs, nodes)}


def _orders(nodes: pd.DataFrame) -> dict[str, np.ndarray]:
    """Return the right order and the wrong ones. Where a hemisphere is first, they alternate."""
    right, sides = np.arange(len(nodes)), nodes["hemisphere"].fillna("V")
    by_side = np.argsort(sides.to_numpy(), kind="stable")
    if np.array_equal(by_side, right):
        by_side = np.lexsort((sides, sides.groupby(sides).cumcount()))
    shifted = {f"shifted by {step}": np.roll(right, step) for step in (1, 2)}
    by_name = np.argsort(nodes["name"].to_numpy())
    return {"right": right, **shifted, "alphabetical": by_name, "by hemisphere": by_side}


def node_order(edges: np.ndarray, rng: np.random.Generator) -> None:
    """Print the share of samples that are refused: of five people, and of each person alone."""
    rows = []
    for name, (matrices, nodes) in _cohorts(edges).items():
        anatomy, orders, count = Anatomy(nodes), _orders(nodes), len(matrices)
        drawn = (rng.choice(count, 5, replace=False) for _ in range(STUDIES if count > 5 else 0))
        fives = [typical_matrix(matrices[each], len(nodes)) for each in drawn]
        for size, means in {
            count: [typical_matrix(matrices, len(nodes))],
            5: fives,
            1: matrices,
        }.items():
            refused = [
                [anatomy.better_order(each[np.ix_(order, order)]) is not None for each in means]
                for order in orders.values()
            ]
            if len(means):
                rows.append([name, size, len(means), *np.mean(refused, axis=1).round(3)])
    print_table(["matrices", "people", "samples", *orders], rows)


def relatives(edges: np.ndarray, people: pd.DataFrame, rng: np.random.Generator) -> None:
    """Print how often pairs that share some of their variance are taken for families."""
    sites = pd.factorize(people["site"])[0]
    cohorts = {"ABIDE": edges, "Barcelona FA": barcelona_fa(), "AOMIC areas": aomic_areas()[0]}
    rows = []
    for name, values in cohorts.items():
        own_sites = sites if name == "ABIDE" else np.zeros(len(values), dtype=int)
        for pairs, shared in [(10, 0), (60, 0), (10, 0.3), (60, 0.05), (60, 0.1), (60, 0.2)]:
            scores = [_pairs_z(values, own_sites, pairs, shared, rng) for _ in range(STUDIES)]
            found = np.mean(np.array(scores) >= LEAST_Z)
            rows.append([name, pairs, shared, *np.percentile(scores, [50, 100]).round(1), found])
    print_table(["cohort", "pairs", "shared variance", "median z", "largest z", "found"], rows)
    rows = []
    for name, values in {"age in months": people["age"] * 12, "IQ": people["fiq"]}.items():
        for size in (60, len(edges)):
            drawn = [
                rng.choice(len(edges), size, replace=False)
                for _ in range(STUDIES if size < len(edges) else 1)
            ]
            sets = values.round()
            scores = [Relatedness(edges[d], sites[d]).z_score(sets.iloc[d]) for d in drawn]
            rows.append([name, size, len(drawn), round(max(scores), 1)])
    print_table(["ABIDE's column", "people", "samples", "largest z"], rows)


def _pairs_z(
    values: np.ndarray, sites: np.ndarray, pairs: int, shared: float, rng: np.random.Generator
) -> float:
    """Pair people of one site, and mix each pair's deviations so that they correlate."""
    drawn = rng.choice(len(values), 2 * pairs, replace=False)
    drawn = drawn[np.argsort(sites[drawn], kind="stable")]
    deviations = values[drawn] - values.mean(axis=0)
    deviations[1::2] = shared * deviations[::2] + np.sqrt(1 - shared**2) * deviations[1::2]
    names = pd.Series(rng.permutation(pairs).repeat(2))
    return Relatedness(deviations, sites[drawn]).z_score(names)


if __name__ == "__main__":
    edges, people = abide()
    node_order(edges, np.random.default_rng(0))
    relatives(edges, people, np.random.default_rng(0))
