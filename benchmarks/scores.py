"""The methods for scores inside the whole permutation loop, each beside its peer on one core.

cccpm needs PyTorch, so it runs in an environment of its own: see docs/benchmarks.md.
"""

import argparse
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import KFold, permutation_test_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from benchmarks import forest, lasso
from benchmarks.common import abide, cpu_seconds, print_table
from benchmarks.permutation_loop import Study, loop_seconds
from bids_conn import api
from bids_conn.models.ridge.estimator import PENALTIES

PERMUTATIONS = 1000
# Only its folds are timed: not its checks of the data, its test of edges or its report. Ours has
# its test of edges.
CCCPM = """
import sys, time
import numpy as np, torch
from cccpm.cpm_analysis import CPMAnalysis
from cccpm.edge_selection import PThreshold, UnivariateEdgeSelection
from cccpm.constants import TaskType
from sklearn.model_selection import KFold

torch.set_num_threads(1)
table, permutations = np.load(sys.argv[1] + "/table.npy"), int(sys.argv[2])
thresholds = [PThreshold(threshold=[0.01], correction=[None])]
analysis = CPMAnalysis(
    sys.argv[1],
    TaskType.regression,
    cv=KFold(5, shuffle=True, random_state=0),
    edge_selection=UnivariateEdgeSelection(
        selection_statistic="pearson", edge_selection=thresholds
    ),
    impute_missing_values=False,
    n_permutations=permutations,
)
analysis.has_covariates, times = False, []
for _ in range(3):
    start = time.process_time()
    scores = analysis._create_permuted_y(table[:, 0])
    analysis._single_run(table[:, 1:], scores, np.empty((len(table), 0)), perm_run=True)
    times.append(time.process_time() - start)
print(np.median(times) / permutations)
"""


def cccpm_seconds(python: Path, study: Study) -> float:
    """Return its time for a permutation."""
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "table.npy"), np.column_stack([study.labels, study.values]))
        command = [python, "-c", CCCPM, folder, str(PERMUTATIONS)]
        return float(subprocess.run(command, capture_output=True, check=True).stdout.split()[-1])


def ridge_cv_seconds(study: Study, permutations: int = 19) -> float:
    """Return scikit-learn's time for a permutation, on the same penalties."""
    model = make_pipeline(StandardScaler(), RidgeCV(PENALTIES * study.values.shape[1]))
    options = {"cv": KFold(5, shuffle=True, random_state=0), "n_permutations": permutations}
    job = partial(permutation_test_score, model, study.values, study.labels, **options)
    return cpu_seconds(job) / (1 + permutations)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cccpm", type=Path, help="the python of an environment that has cccpm")
    python = parser.parse_args().cccpm
    values, people = abide("age148.tsv")
    quick = Study(values, people["age"].to_numpy(dtype=float), people, PERMUTATIONS)
    slow = quick._replace(permutations=20)
    rng = np.random.default_rng(0)
    train, shuffled = rng.permutation(148)[:119], rng.permutation(quick.labels)
    cases = [
        (
            "ridge",
            "a permutation",
            api.Ridge(),
            quick,
            1,
            "RidgeCV",
            lambda: ridge_cv_seconds(quick),
        ),
        (
            "cpm",
            "a permutation",
            api.CPM(),
            quick,
            1,
            "cccpm",
            lambda: cccpm_seconds(python, quick) if python else np.nan,
        ),
        (
            "elrc",
            "a path",
            api.LassoEnsembleRegressor(),
            slow,
            600,
            "glmstar",
            lambda: lasso.glmstar_seconds(slow, 22),
        ),
        (
            "forest",
            "500 trees",
            api.RandomForestRegressor(),
            slow,
            5,
            "ranger",
            lambda: forest.ranger(values[train], shuffled[train], 5)[0],
        ),
    ]
    rows = []
    with threadpool_limits(1):
        for name, job, method, study, jobs, peer, peer_seconds in cases:
            own = np.median([loop_seconds(method, study, False) for _ in range(3)]) / jobs
            adjusted, theirs = loop_seconds(method, study, True) / jobs, peer_seconds()
            rows.append([name, job, 1e3 * own, peer, 1e3 * theirs, theirs / own, adjusted / own])
    print_table(["method", "job", "ms", "peer", "its ms", "speed-up", "cost of confounds, ×"], rows)


if __name__ == "__main__":
    main()
