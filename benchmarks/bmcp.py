"""Colouring against mclust, and the time of BMCP's permutation test.

By default mclust fits 350 edges of two modalities, and the test's time is scaled up from a few
permutations. ``--full`` runs all 1,000, and adds three modalities, 1,480 participants and the
whole Barcelona cohort.
"""

import argparse
import time

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

from benchmarks.common import cpu_seconds, print_table, real_data
from bids_conn.analysis.engine import Analysis, Engine
from bids_conn.data.design import Design, Term
from bids_conn.data.features import Features
from bids_conn.models.bmcp.colour_bayes import ColourBayes
from bids_conn.models.colouring import EdgeColouring
from bids_conn.models.colouring.covariance import FAMILIES
from bids_conn.models.common.fisher import fisher_passes
from bids_conn.prediction.steps.sequence import steps_for
from tests.models import mclust

PERMUTATIONS = 1000


def barcelona() -> tuple[np.ndarray, np.ndarray]:
    """Return (143, 3, 2,850) values of RS, FA and GM, NaN for no streamline, and the classes."""
    folder = real_data() / "ms_barcelona"
    people = pd.read_csv(folder / "participants.csv", dtype=str)
    upper = np.triu_indices(76, 1)
    values = np.array(
        [
            [
                np.loadtxt(folder / kind / f"{name}.csv.gz", delimiter=",")[upper]
                for kind in ("RS", "FA", "GM")
            ]
            for name in people["id"]
        ]
    )
    values[:, 1][values[:, 1] == 0] = np.nan
    return values, (people["group"] == "MS").to_numpy()


def side_by_side(values: np.ndarray) -> np.ndarray:
    """Turn (participants, modalities, edges) into the estimators' input."""
    return values.reshape(len(values), -1)


def against_mclust(values: np.ndarray) -> list[object]:
    """Time both programs on edges without gaps, and count how often their models agree."""
    n, d, edges = values.shape
    model = EdgeColouring(d)
    model.fit(side_by_side(values[..., :1]))
    seconds = cpu_seconds(lambda: model.fit(side_by_side(values)), repeats=1)
    peer = mclust.best_model(values.T)
    names = np.array(FAMILIES)[model.family_]
    same = (names == peer["family"]) & (model.n_components_ == peer["components"])
    pairs = zip(model.transform(side_by_side(values)).T, peer["colours"], strict=True)
    shares = [
        same,
        model.n_components_ == peer["components"],
        [adjusted_rand_score(ours, theirs) == 1 for ours, theirs in pairs],
        model.bic_ > peer["bic"] - 0.1,
    ]
    times = [1000 * seconds / edges, 1000 * float(peer["seconds"].mean())]
    return [
        f"{n} × {edges} × {d}",
        *times,
        times[1] / times[0],
        *(f"{np.mean(s):.1%}" for s in shares),
    ]


def permutation_test_time(
    values: np.ndarray, labels: np.ndarray, scheme: int | str, permutations: int
) -> list[object]:
    """Time the engine on one core: the colouring of every fold, and then the permutations."""
    features = Features(side_by_side(values), values.shape[1])
    analyses = [Analysis(features, ColourBayes(), scheme, steps_for("mixture"))]
    engine = Engine(Design.create(Term.factor(labels)), permutations)
    start = time.process_time()
    moments = {}
    engine.evaluate(
        analyses, progress=lambda done: moments.setdefault(done[0], time.process_time())
    )
    end, first = time.process_time(), min(moments)
    each = (end - moments[first]) / (max(moments) - first)
    once = end - start - permutations * each
    design = f"{len(values)} × {values.shape[2]}, folds: {scheme}"
    return [design, once, each, permutations, (once + PERMUTATIONS * each) / 60]


def growth(values: np.ndarray, n: int) -> list[object]:
    """Time each step on a larger cohort, made by resampling each edge with a little noise."""
    rng = np.random.default_rng(0)
    rows = rng.integers(len(values), size=(n, 1, values.shape[2]))
    larger = np.take_along_axis(values, rows, axis=0)
    larger = side_by_side(larger + 0.3 * values.std(axis=0) * rng.standard_normal(larger.shape))
    model, labels = EdgeColouring(values.shape[1]), np.arange(n) % 2
    colouring = cpu_seconds(lambda: model.fit(larger), repeats=1)
    colours = model.transform(larger)
    search = cpu_seconds(lambda: ColourBayes(random_state=0).fit(colours, labels))
    fisher = cpu_seconds(lambda: fisher_passes(colours, labels, 0.01))
    return [n, 1000 * colouring / values.shape[2], 1000 * search, 1000 * fisher]


def main() -> None:
    """Print the tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true")
    full = parser.parse_args().full
    values, labels = barcelona()
    complete = np.flatnonzero(~np.isnan(values).any(axis=(0, 1)))
    chosen = values[..., np.random.default_rng(0).choice(complete, 350, replace=False)]

    if mclust.available():
        header = ["participants × edges × modalities", "ms an edge", "mclust, ms", "speed-up"]
        header += ["same model", "same components", "same colours", "BIC no worse"]
        print_table(header, [against_mclust(chosen[:, :d]) for d in ((2, 3) if full else (2,))])
    else:
        print("Install R and mclust for the comparison of colourings.")

    print()
    header = [
        "participants (350 edges)",
        "colouring, ms an edge",
        "search, ms",
        "Fisher filter, ms",
    ]
    print_table(header, [growth(chosen[:, :2], n) for n in ((143, 1480) if full else (143,))])

    print()
    # The size of the published study, with its 23 and 47 given at random.
    rng = np.random.default_rng(0)
    designs = [(chosen[rng.permutation(143)[:70], :2], np.arange(70) >= 23, "loo")]
    designs += [(values[:, :2], labels, 10)] if full else []
    header = [
        "design",
        "colouring, s",
        "s a permutation",
        "permutations run",
        "core-minutes for 1,000",
    ]
    print_table(
        header, [permutation_test_time(*each, PERMUTATIONS if full else 15) for each in designs]
    )


if __name__ == "__main__":
    main()
