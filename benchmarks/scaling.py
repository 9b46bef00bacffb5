"""Time and peak memory of every method as a study grows, and the gain from a second core.

Each cell is a new process that tests one method on simulated connectomes with a real-sized
correlation between edges. Times are for random labels, as nearly all permutations have.
"""

import argparse
import json
import resource
import subprocess
import sys
import time

import numpy as np

from benchmarks.common import print_table
from bids_conn.analysis.engine import Analysis, Engine
from bids_conn.data.design import Design, Term
from bids_conn.data.features import Features
from bids_conn.models.description import TWO_GROUPS
from bids_conn.models.registry import METHODS
from bids_conn.prediction.steps.sequence import steps_for
from bids_conn.resampling.batches import local_executor

SIZES = [(148, 116), (1480, 116), (148, 400)]


def simulate(participants: int, nodes: int) -> Features:
    """Return edges that share 30 factors, which explain half of their variance."""
    rng = np.random.default_rng(0)
    pairs = np.column_stack(np.triu_indices(nodes, 1))
    values = rng.normal(size=(participants, 30)) @ rng.normal(0, 30**-0.5, (30, len(pairs)))
    values += rng.standard_normal(values.shape)
    return Features(values, pairs=pairs)


def _analysis(name: str, features: Features) -> Analysis:
    method = METHODS[name].create({})
    # Mixtures are fitted once, not for each permutation; the BMCP benchmark times them.
    colouring = "quantile" if METHODS[name].uses_categories(1) else None
    return Analysis(features, method, getattr(method, "default_folds", 5), steps_for(colouring))


def _design(name: str, participants: int) -> Design:
    """Return two groups or, for a method that takes none, a score."""
    rows = np.arange(participants)
    takes_groups = TWO_GROUPS in METHODS[name].targets
    return Design.create(Term.factor(rows % 2) if takes_groups else Term.score(np.sin(rows)))


def measure(name: str, participants: int, nodes: int) -> dict[str, float]:
    """Return the seconds for the real labels and for each permutation, and the peak MiB."""
    Engine(_design(name, 300), 1).evaluate([_analysis(name, simulate(300, 12))])  # compiles
    analysis = _analysis(name, simulate(participants, nodes))
    permutations = getattr(analysis.method, "batch_size", 100)
    marks: dict[float, float] = {}

    def mark(done: list[float]) -> None:
        marks.setdefault(done[0], time.process_time())

    start = time.process_time()
    Engine(_design(name, participants), permutations).evaluate([analysis], None, mark)
    return {
        "once": marks[1] - start,
        "each": (marks[1 + permutations] - marks[1]) / permutations,
        "mib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    }


def speed_up(permutations: int) -> list[float]:
    """Return the wall seconds of the default methods on one and on two cores, and their ratio."""
    features, design = (
        simulate(*SIZES[0]),
        Design.create(Term.factor(np.arange(SIZES[0][0]) % 2)),
    )
    analyses = [_analysis(name, features) for name in ("elrc", "forest", "logistic")]
    Engine(design, 0).evaluate(analyses)
    seconds = []
    for processes in (1, 2):
        start = time.perf_counter()
        Engine(design, permutations).evaluate(analyses, local_executor(processes))
        seconds.append(time.perf_counter() - start)
    return [*seconds, seconds[0] / seconds[1]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="*", default=list(METHODS))
    parser.add_argument("--permutations", type=int, default=400, help="for the two-core trial")
    parser.add_argument("--cell", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.cell:
        print(json.dumps(measure(options.cell[0], *map(int, options.cell[1:]))))
        return

    def cell(name: str, size: tuple[int, int]) -> str:
        command = [sys.executable, "-m", "benchmarks.scaling", "--cell", name, *map(str, size)]
        found = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
        return f"{1000 * found['each']:,.1f} ms, {found['once']:.1f} s, {found['mib']:,.0f} MiB"

    print("Each permutation; the real labels with all that is done once; peak memory\n")
    header = ["method", *(f"{n:,} × {nodes * (nodes - 1) // 2:,}" for n, nodes in SIZES)]
    print_table(header, [[name, *(cell(name, size) for size in SIZES)] for name in options.methods])
    if options.permutations:
        print()
        print_table(["one core, s", "two cores, s", "ratio"], [speed_up(options.permutations)])


if __name__ == "__main__":
    main()
