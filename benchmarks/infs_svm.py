"""Inf-FS with an SVM: speed beside a plain pipeline, the paper's size, and memory."""

import argparse
import multiprocessing
import resource
import time
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

from benchmarks.common import cpu_seconds, print_table, real_data
from bids_conn.analysis.permutation import permutation_test
from bids_conn.data.design import Design, Term
from bids_conn.models.base import Batch, Data
from bids_conn.models.common.svm_solver import COSTS
from bids_conn.models.infs.estimator import InfiniteFeatureSelection, InfsSvm
from bids_conn.prediction.folds import stratified_splits

TOP_EDGES, ALPHA, FOLDS, REGIONS = 100, 0.9, 5, 34
VIEWS = ("thickness", "meancurv", "area", "volume")
#: The classes of Nebli and Rekik (2020).
PAPER_LABELS = np.repeat([0, 1], [390, 308])
PAPER_PERMUTATIONS = 1000


class DenseInfFs(TransformerMixin, BaseEstimator):
    """Supervised Inf-FS with its matrix written out. It can remember each training set's edges."""

    remembered: dict[bytes, np.ndarray] = {}  # noqa: RUF012 (shared by the clones of a search)

    def __init__(self, remember: bool = False) -> None:
        self.remember = remember

    def fit(self, X: np.ndarray, y: np.ndarray) -> "DenseInfFs":
        key = X[:, 0].tobytes() + y.tobytes()
        if not (self.remember and key in self.remembered):
            self.remembered[key] = np.argsort(-dense_scores(X, y))[:TOP_EDGES]
        self.edges_ = self.remembered[key]
        return self

    def transform(self, X: np.ndarray) -> np.ndarray:
        return X[:, self.edges_]


def dense_scores(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    negative, positive = values[labels == 0], values[labels == 1]
    within = negative.var(axis=0, ddof=1) + positive.var(axis=0, ddof=1)
    ratio, spread = (positive.mean(axis=0) - negative.mean(axis=0)) ** 2 / within, values.std(0)
    parts = np.outer(ratio, ratio), np.maximum.outer(spread, spread)
    relevance, spreads = ((part - part.min()) / np.ptp(part) for part in parts)
    graph = ALPHA * relevance + (1 - ALPHA) * spreads
    damped = 0.9 / np.linalg.eigvalsh(graph)[-1] * graph
    return np.linalg.solve(np.eye(len(graph)) - damped, np.ones(len(graph))) - 1


def plain_scores(values: np.ndarray, batch: Batch, remember: bool) -> tuple[np.ndarray, float]:
    """Return the pipeline's held-out scores, and its seconds for one label vector."""
    DenseInfFs.remembered.clear()
    svm = SVC(kernel="linear", class_weight="balanced")
    scores, start = np.zeros(batch.train.shape), time.process_time()
    for row, fold in np.ndindex(batch.seeds.shape):
        train = batch.train[row, fold]
        search = GridSearchCV(
            make_pipeline(DenseInfFs(remember), StandardScaler(), svm),
            {"svc__C": np.divide(COSTS, TOP_EDGES)},
            scoring="balanced_accuracy",
            cv=PredefinedSplit(batch.inner[row, fold, train]),
        ).fit(values[train], batch.labels[row, train])
        scores[row, fold, ~train] = search.decision_function(values[~train])
    return scores[~batch.train], (time.process_time() - start) / len(scores)


def aomic(view: str, hemisphere: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the (participants, regions) measures and the sex of those who have one recorded."""
    folder = real_data() / "aomic"
    sex = pd.read_csv(folder / "participants.tsv", sep="\t", index_col=0)["sex"].dropna()
    name = f"data-cortical_type-aparc_measure-{view}_hemi-{hemisphere}.tsv"
    table = pd.read_csv(folder / name, sep="\t", index_col=0)
    return table.loc[sex.index].to_numpy(float)[:, :REGIONS], (sex == "M").to_numpy(np.int8)


def edges_of(measures: np.ndarray) -> np.ndarray:
    first, second = np.triu_indices(measures.shape[1], 1)
    return np.ascontiguousarray(np.abs(measures[:, first] - measures[:, second]))


def engine_seconds(values: np.ndarray, labels: np.ndarray, permutations: int) -> float:
    """Return the time for one label vector, with all that the engine does around the method."""
    job = partial(permutation_test, InfsSvm(), values, labels, permutations=permutations)
    return cpu_seconds(job, repeats=1) / (1 + permutations)


def beside_the_pipeline(shuffles: int) -> Iterator[list[object]]:
    for view in VIEWS[:3]:
        measures, sex = aomic(view, "lh")
        values, design, rng = (
            edges_of(measures),
            Design.create(Term.factor(sex)),
            np.random.default_rng(0),
        )
        labels = np.array([sex, *(rng.permutation(sex) for _ in range(shuffles))])
        splits = [stratified_splits(design, FOLDS, row, 1, 0, k) for k, row in enumerate(labels)]
        batch = Batch(labels, *(np.stack(part) for part in zip(*splits, strict=True)))
        scores = InfsSvm().bind(Data(values))(batch).scores[~batch.train]
        ours = engine_seconds(values, sex, 59)
        expected, plain = plain_scores(values, batch, remember=False)
        _, cached = plain_scores(values, batch, remember=True)
        same = f"{np.sum((scores > 0) == (expected > 0))} of {len(scores)}"
        yield [f"lh-{view}", ours, plain, f"{plain / ours:.0f}×", f"{cached / ours:.0f}×", same]


def paper_minutes(permutations: int) -> float:
    """Time eight connectomes of 698 people, drawn with the means and covariances of real ones."""
    rng, seconds = np.random.default_rng(0), 0.0
    for view in VIEWS:
        for hemisphere in ("lh", "rh"):
            real, _ = aomic(view, hemisphere)
            drawn = rng.multivariate_normal(real.mean(axis=0), np.cov(real.T), len(PAPER_LABELS))
            seconds += engine_seconds(edges_of(drawn), PAPER_LABELS, permutations)
    return seconds * (1 + PAPER_PERMUTATIONS) / 60


def select_among_many_edges() -> list[object]:
    """Return the input's MiB, this process's peak MiB and the seconds, at 400 nodes."""
    values = np.random.default_rng(0).random((len(PAPER_LABELS), 79_800))
    seconds = cpu_seconds(lambda: InfiniteFeatureSelection().fit(values, PAPER_LABELS))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return [values.nbytes // 2**20, peak // 2**10, seconds]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--shuffles", type=int, default=2, help="permutations that the plain pipeline also runs"
    )
    parser.add_argument(
        "--all-permutations", action="store_true", help="run all 1,000 at the paper's size"
    )
    options = parser.parse_args()

    print("AOMIC, 225 participants × 561 edges, five folds; seconds a label vector on one core.")
    print("The cached pipeline runs Inf-FS once a training set, and not once for every C.\n")
    header = ["connectome", "bids-conn", "plain", "ratio", "ratio to cached", "same predictions"]
    print_table(header, list(beside_the_pipeline(options.shuffles)))

    measured = PAPER_PERMUTATIONS if options.all_permutations else 20
    print("\n698 participants × 561 edges, 8 connectomes, five folds, 1,000 permutations.\n")
    header = ["permutations measured a connectome", "minutes for all, on one core"]
    print_table(header, [[measured, paper_minutes(measured)]])

    print("\nInf-FS on 698 participants × 79,800 edges, in a process of its own.\n")
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        row = pool.apply(select_among_many_edges)
    print_table(["input (MiB)", "peak with the input (MiB)", "seconds"], [row])


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
