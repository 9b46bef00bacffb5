"""``--model`` at 6,670 edges and 1,000 resamples, beside its peers on one core; and its memory.

glimix-core runs in an environment of its own: see docs/benchmarks.md.
"""

import argparse
import subprocess
import tempfile
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
from nilearn.mass_univariate import permuted_ols
from scipy.spatial.distance import squareform
from threadpoolctl import threadpool_limits

from benchmarks.common import cpu_seconds, print_table
from benchmarks.linear_models import cohort, read_design
from benchmarks.simulations.linear_models import Cell, Study, draw_study
from bids_conn import api
from bids_conn.analysis.engine import Analysis, Engine
from bids_conn.data.features import Features
from bids_conn.data.linear_model import LinearModel

RESAMPLES = 1000
CELLS = {
    "group × age, 148 people": Cell("group*age", (74, 74)),
    "group × session, 148 people at 3 visits": Cell("group*session", (74, 74), 3, source="thirds"),
    "the same, with dropouts": Cell("group*session", (74, 74), 3, "dropout", source="thirds"),
}
# A random intercept for each person. The decomposition that all edges share is not timed.
GLIMIX = """
import sys, time
import numpy as np
from glimix_core.lmm import LMM
from numpy_sugar.linalg import economic_qs_linear

given = np.load(sys.argv[1])
matrix, edges = given["matrix"], given["values"].T.copy()
shared = economic_qs_linear(np.eye(given["owners"].max() + 1)[given["owners"]], return_q1=False)
start = time.process_time()
for edge in edges:
    LMM(edge, matrix, shared).fit(verbose=False)
print(time.process_time() - start)
"""


def resample(design: LinearModel, values: np.ndarray) -> None:
    """Fit the null model, draw the signs, and give every edge its FWE and FDR."""
    analysis = Analysis(Features(values), api.Edgewise(), term=design.tested[0])
    Engine(design, RESAMPLES).evaluate([analysis])


def permuted_ols_seconds(design: LinearModel, values: np.ndarray) -> float:
    """Return nilearn's time for the same columns."""
    own = design.columns_of(design.tested[0])
    given = design.matrix[:, own], values, design.matrix[:, ~own]
    return cpu_seconds(partial(permuted_ols, *given, model_intercept=False, n_perm=RESAMPLES))


def glimix_seconds(python: Path, design: LinearModel, values: np.ndarray) -> float:
    """Return its time to fit each edge once."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "study.npz")
        np.savez(path, matrix=design.matrix, values=values, owners=design.owners)
        limit = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        return float(subprocess.check_output([python, "-c", GLIMIX, path], env=limit))


def whole_seconds(study: Study, cell: Cell) -> float:
    """Return the time of ``api.analyse``, with its rules of inclusion and all its tables."""
    dataset = api.Dataset.from_arrays(
        {"net": np.array([*map(squareform, study.values)])}, study.table
    )
    return cpu_seconds(
        partial(api.analyse, dataset, model=cell.formula, robustness="none", nprocs=1)
    )


def growth(people: int) -> list[object]:
    """Return the time and the memory that a trial with dropouts needs beyond its data."""
    rng, cell = np.random.default_rng(0), Cell("group*session", (people // 2,) * 2, 3, "dropout")
    study = draw_study(rng.normal(size=(people, 3, 6670)), cell, rng)
    job = partial(resample, read_design(study, cell), study.values)
    seconds = cpu_seconds(job, 1)
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return [f"{len(study.values):,}", round(study.values.nbytes / 1e6), seconds, round(peak / 1e6)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--glimix", type=Path, required=True, help="a Python with glimix-core")
    python, rows = parser.parse_args().glimix, []
    with threadpool_limits(1):
        for name, cell in CELLS.items():
            study = draw_study(cohort(cell.source).astype(float), cell, np.random.default_rng(0))
            given = read_design(study, cell), study.values
            ours = cpu_seconds(partial(resample, *given), 5)
            peer = (
                glimix_seconds(python, *given) if cell.visits > 1 else permuted_ols_seconds(*given)
            )
            rows.append([name, ours, peer, peer / ours, whole_seconds(study, cell)])
        print_table(["design", "bids-conn, s", "peer, s", "speed-up", "all of analyse, s"], rows)
        print_table(["scans", "data, MB", "seconds", "further MB"], map(growth, (150, 1500, 6000)))


if __name__ == "__main__":
    main()
