"""A resample of ``pls`` at 148 × 6,670, beside scikit-learn's in the same loop, on one core."""

from functools import partial

import numpy as np
from sklearn.cross_decomposition import PLSCanonical, PLSRegression
from threadpoolctl import threadpool_limits

from benchmarks.common import abide, cpu_seconds, print_table
from bids_conn.data.design import Design, Term
from bids_conn.data.features import Features
from bids_conn.models.pls.estimator import PartialLeastSquares
from bids_conn.prediction.folds import fixed_training_sets
from bids_conn.prediction.latent import LatentValidation
from bids_conn.prediction.steps.sequence import steps_for
from bids_conn.resampling.sign_flips import draw_flips

RESAMPLES, PEER_RESAMPLES = 1000, 10


def peer(model: type, edges: np.ndarray, scores: np.ndarray, sets: np.ndarray) -> None:
    """Cross-validate the first latent pair for a few resamples."""
    for signs in np.random.default_rng(0).choice([-1, 1], (PEER_RESAMPLES, len(edges), 1)):
        for train in sets:
            own = signs * scores
            model(1).fit(edges[train], own[train]).transform(edges[~train], own[~train])


def main() -> None:
    edges, rng, rows = abide("age148.tsv")[0], np.random.default_rng(0), []
    design = Design.create(Term.score(rng.normal(size=len(edges))))
    flips, sets = draw_flips(design.families, RESAMPLES, 0), fixed_training_sets(design, 5, 0)
    for count in (6, 20):
        scores = rng.normal(size=(len(edges), 1)) + rng.normal(size=(len(edges), count))
        validation = LatentValidation(design, scores, flips, 5, 1, 0)
        job = partial(validation.run, PartialLeastSquares(), Features(edges), steps_for())
        with threadpool_limits(1):
            ours = cpu_seconds(job) / RESAMPLES
            peers = (partial(peer, m, edges, scores, sets) for m in (PLSRegression, PLSCanonical))
            theirs = min(cpu_seconds(each, 1) for each in peers) / PEER_RESAMPLES
        rows.append([count, 1000 * ours, 1000 * theirs, theirs / ours])
    print_table(["scores", "bids-conn, ms", "scikit-learn, ms", "speed-up"], rows)


if __name__ == "__main__":
    main()
