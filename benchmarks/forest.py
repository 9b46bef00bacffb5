"""The forest inside the permutation loop, beside ranger: speed, confounds and agreement.

Run ``python -m benchmarks.forest``; add ``--large`` for more participants and more edges.
"""

import itertools
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.stats import spearmanr

from benchmarks.common import print_table
from benchmarks.permutation_loop import Study, loop_seconds, studies
from bids_conn.models.forest.estimator import RandomForest

FOLDS = RandomForest.default_folds
# Only the call to ranger is timed: not starting R, reading, or predicting the held-out.
RANGER = """
arguments <- commandArgs(TRUE)
n <- as.integer(arguments[2]); p <- as.integer(arguments[3]); known <- 1:as.integer(arguments[4])
table <- matrix(readBin(arguments[1], "double", n * (p + 1)), n, byrow = TRUE)
x <- table[, -1]; colnames(x) <- paste0("e", 1:p)
y <- if (arguments[6] == "f") table[known, 1] else factor(table[known, 1])
training <- x[known, ]
invisible(loadNamespace("ranger"))
# Tree i is seeded with i times the seed, so forests with small seeds would share trees.
set.seed(0)
for (seed in sample.int(1e9, as.integer(arguments[5]))) {
  time <- system.time(forest <- ranger::ranger(
    x = training, y = y, num.trees = 500, importance = "permutation", num.threads = 1,
    seed = seed, verbose = FALSE))
  cat(time[[1]] + time[[2]], 1 - forest$prediction.error, forest$variable.importance, "")
  if (length(known) < n) {
    trees <- predict(forest, x[-known, ], predict.all = TRUE)$predictions
    cat(if (is.factor(y)) apply(trees, 1, tabulate, nlevels(y)) / 500 else rowMeans(trees))
  }
  cat("\\n")
}
"""


class Forests(NamedTuple):
    """One row for each seed."""

    accuracy: np.ndarray
    importance: np.ndarray
    #: Of any held-out participants: each one's score, or their shares of votes.
    predictions: np.ndarray | None = None


class Agreement(NamedTuple):
    """Means over pairs of forests."""

    rank_correlation: float
    shared_of_top_20: float
    accuracy_gap: float
    accuracy: float
    top_importance: float


def has_ranger() -> bool:
    """Return whether R and its package ranger are installed."""
    command = ["Rscript", "-e", "library(ranger)"]
    return (
        bool(shutil.which("Rscript"))
        and not subprocess.run(command, capture_output=True).returncode
    )


def ranger(
    values: np.ndarray, labels: np.ndarray, seeds: int, held_out: np.ndarray | None = None
) -> tuple[float, Forests]:
    """Return the median processor time of ranger's forest, and its results.

    Labels that are floats are a score.
    """
    everyone = values if held_out is None else np.vstack([values, held_out])
    with tempfile.TemporaryDirectory() as folder:
        table, script = Path(folder, "table"), Path(folder, "forest.R")
        np.column_stack([np.resize(labels, len(everyone)), everyone]).tofile(table)
        script.write_text(RANGER)
        sizes = *everyone.shape, len(values), seeds
        command = ["Rscript", *map(str, (script, table, *sizes, labels.dtype.kind))]
        output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    rows = np.loadtxt(output.splitlines(), ndmin=2)
    return float(np.median(rows[:, 0])), Forests(
        rows[:, 1], *np.split(rows[:, 2:], [values.shape[1]], axis=1)
    )


def agreement(values: np.ndarray, labels: np.ndarray, seeds: int) -> dict[str, Agreement]:
    """Compare forests of different seeds: two of ranger's, two of ours, and one of each."""
    theirs = ranger(values, labels, seeds)[1]
    models = [RandomForest(random_state=seed).fit(values, labels) for seed in range(seeds)]
    ours = Forests(
        np.array([model.summarise(values, labels)["oob_accuracy"] for model in models]),
        np.array([model.feature_importances_ for model in models]),
    )
    pairs = {"ranger": (theirs, theirs), "both": (ours, theirs), "ours": (ours, ours)}
    return {name: _compare(*pair) for name, pair in pairs.items()}


def _compare(left: Forests, right: Forests) -> Agreement:
    rows = []
    for i, j in itertools.permutations(range(len(left.accuracy)), 2):
        first, second = left.importance[i], right.importance[j]
        rows.append(
            (
                spearmanr(first, second).statistic,
                len(np.intersect1d(np.argsort(-first)[:20], np.argsort(-second)[:20])),
                abs(left.accuracy[i] - right.accuracy[j]),
                (left.accuracy[i] + right.accuracy[j]) / 2,
                (first.max() + second.max()) / 2,
            )
        )
    return Agreement(*np.mean(rows, axis=0))


def _speed(study: Study) -> list[object]:
    plain, adjusted = (
        loop_seconds(RandomForest(), study, adjust) / FOLDS for adjust in (False, True)
    )
    rng, n = np.random.default_rng(0), len(study.labels)
    train = rng.permutation(n)[: n - n // FOLDS]
    repeats = 5 if study.permutations > 20 else 1
    peer = ranger(study.values[train], rng.permutation(study.labels)[train], repeats)[0]
    return [study.name, round(1e3 * plain), round(1e3 * peer), peer / plain, adjusted / plain]


def main() -> None:
    """Print the tables."""
    if not has_ranger():
        raise SystemExit("This benchmark needs Rscript and the R package ranger.")
    cases = list(studies(permutations=50, large="--large" in sys.argv))
    print_table(
        ["participants × edges", "ms a forest", "ranger, ms", "speed-up", "cost of confounds, ×"],
        [_speed(study) for study in cases],
    )
    print()
    names = {"ranger": "ranger, ranger", "both": "ours, ranger", "ours": "ours, ours"}
    print_table(
        [
            "participants × edges",
            "two seeds of",
            "rank correlation of importance",
            "shared of the top 20",
            "gap in out-of-bag accuracy",
            "out-of-bag accuracy",
            "largest importance",
        ],
        [
            [study.name, names[key], *row]
            for study in cases
            if not study.note
            for key, row in agreement(study.values, study.labels, 12).items()
        ],
    )


if __name__ == "__main__":
    main()
