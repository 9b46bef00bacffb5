"""Lasso paths inside the whole permutation loop, beside glmstar; and the cost of confounds.

Run ``python -m benchmarks.lasso``; add ``--large`` for more participants and more edges.
"""

import sys
from functools import partial
from unittest import mock

import numpy as np
from glmnet import GaussNet
from threadpoolctl import threadpool_limits

from benchmarks.common import cpu_seconds, print_table
from benchmarks.permutation_loop import Study, loop_seconds, studies
from bids_conn.models.common.splitting import INNER_FOLDS, deal_folds, score_strata
from bids_conn.models.lasso import estimator
from bids_conn.models.lasso.estimator import RELATIVE_PENALTIES, LassoEnsemble
from bids_conn.models.lasso.problems import balanced_subsamples

FOLDS = LassoEnsemble.default_folds


def glmstar_seconds(study: Study, training_sets: int) -> float:
    """Return glmstar's mean time for the paths of some training sets with permuted labels.

    It runs at its default tolerance, and only its ``fit`` is timed. Its refit stops about as far
    down the penalties as ours does on average. Labels that are floats are a score.
    """
    rng, people, times = np.random.default_rng(0), np.arange(len(study.labels)), []
    for seed in np.arange(training_sets, dtype=np.uint64):
        labels = rng.permutation(study.labels)
        is_score = labels.dtype.kind == "f"
        strata = score_strata(labels) if is_score else labels
        train = deal_folds(people[None] >= 0, FOLDS, strata, people, rng) > 0
        inner = deal_folds(train, INNER_FOLDS, strata, people, rng)
        members = train[0] if is_score else balanced_subsamples(labels, inner, seed[None], 1.0)[0]
        targets = labels - labels[members].mean() if is_score else 2.0 * labels - 1
        own = study.values[members]
        penalties = (
            abs(targets[members] @ own / own.std(axis=0)).max() / len(own) * RELATIVE_PENALTIES
        )
        paths = [(members & (inner[0] != fold), penalties) for fold in range(INNER_FOLDS)]
        for rows, lambdas in [*paths, (members, penalties[: 2 if is_score else 3])]:
            model = GaussNet(lambda_values=lambdas, nlambda=len(lambdas), df_max=len(labels))
            fit = partial(model.fit, np.asfortranarray(study.values[rows]), targets[rows])
            times.append(cpu_seconds(fit, 1))
    return float(np.mean(times[INNER_FOLDS + 1 :]))  # the first set warms up


def _speed(study: Study) -> list[object]:
    method = LassoEnsemble(20 if len(study.labels) < 500 else 4)
    paths = method.members * FOLDS * (INNER_FOLDS + 1)
    plain, adjusted = (loop_seconds(method, study, adjust) / paths for adjust in (False, True))
    with threadpool_limits(1):
        peer = glmstar_seconds(study, 2 + study.permutations // 2)
    with mock.patch.object(estimator, "MOST_ON_WHOLE_PATH", np.inf):
        whole = loop_seconds(method, study._replace(permutations=study.permutations // 4), False)
    speed_ups = peer / plain, peer * paths / whole
    return [study.name, 1e3 * plain, 1e3 * peer, *speed_ups, adjusted / plain]


def main() -> None:
    """Print the table."""
    print_table(
        [
            "participants × edges",
            "ms a path",
            "glmstar, ms",
            "speed-up",
            "if no path stops early",
            "cost of confounds, ×",
        ],
        [_speed(study) for study in studies(permutations=40, large="--large" in sys.argv)],
    )


if __name__ == "__main__":
    main()
