"""What the benchmarks share: real connectomes, clocks and a table printer."""

import argparse
import os
import re
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import joblib
import numpy as np
import pandas as pd
import psutil

from bids_conn.errors import DataError


def real_data() -> Path:
    """Return the folder of public cohorts."""
    folder = os.environ.get("BIDS_CONN_DATA")
    if not folder:
        raise SystemExit("Set BIDS_CONN_DATA to the folder of real cohorts (docs/benchmarks.md).")
    return Path(folder).absolute()


def abide(table: str = "participants.tsv") -> tuple[np.ndarray, pd.DataFrame]:
    """Return Fisher z of all 6,670 edges, and the table, for those with no constant region."""
    folder = real_data() / "abide"
    people = pd.read_csv(folder / table, sep="\t").sort_values("participant_id")
    rows, kept = [], []
    for index, name in people["participant_id"].items():
        series = np.loadtxt(folder / "timeseries" / f"{name}.1D.gz")
        if np.ptp(series, axis=0).min() > 0:
            rows.append(_fisher_z(series))
            kept.append(index)
    return np.array(rows), people.loc[kept].reset_index(drop=True)


def abide_in_thirds() -> np.ndarray:
    """Return (people, 3, edges): each long series cut in three, as real scans of one person."""
    rows = []
    for path in sorted((real_data() / "abide" / "timeseries").glob("*.1D.gz")):
        series = np.loadtxt(path)
        if len(series) >= 170 and np.ptp(series, axis=0).min() > 0:
            rows.append([_fisher_z(part) for part in np.array_split(series, 3)])
    return np.array(rows)


def _fisher_z(series: np.ndarray) -> np.ndarray:
    correlation = np.corrcoef(series.T)[np.triu_indices(series.shape[1], 1)]
    return np.arctanh(np.clip(correlation, -0.9999, 0.9999))


def aomic_areas() -> tuple[np.ndarray, np.ndarray]:
    """Return the 561 edges of everyone's network of left cortical areas, and their eTIV."""
    path = real_data() / "aomic" / "data-cortical_type-aparc_measure-area_hemi-lh.tsv"
    table = pd.read_csv(path, sep="\t", index_col=0)
    areas = table.filter(regex=r"^lh_[a-z]+_area$").to_numpy()
    first, second = np.triu_indices(areas.shape[1], 1)
    return np.abs(areas[:, first] - areas[:, second]), table["eTIV"].to_numpy()


def barcelona_fa() -> np.ndarray:
    """Return the 2,850 edges of everyone's structural network, of which 41% are absent."""
    files = sorted((real_data() / "ms_barcelona" / "FA").glob("*.csv.gz"))
    return np.array([np.loadtxt(path, delimiter=",")[np.triu_indices(76, 1)] for path in files])


def read_cell_options(description: str | None, cells: Iterable[str]) -> argparse.Namespace:
    """Read which ``cells`` of a simulation to run, for which ``studies``, on how many cores."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--studies", type=int, default=200)
    parser.add_argument("--first", type=int, default=0, help="the number of the first study")
    parser.add_argument("--cells", nargs="+", default=list(cells))
    parser.add_argument("--nprocs", type=int, default=2)
    options = parser.parse_args()
    options.studies = range(options.first, options.first + options.studies)
    return options


def run_studies(
    study: Callable[..., Mapping[str, float]], options: argparse.Namespace, *given: object
) -> pd.DataFrame:
    """Return the figures of each study that is not refused. It gets ``given``, and its number."""

    def run_part(numbers: Sequence[int]) -> list[Mapping[str, float]]:
        rows = []
        for number in numbers:
            try:
                rows.append(study(*given, int(number)))
            except DataError as error:
                print(f"Study {number} was refused: {error}", file=sys.stderr)
        return rows

    calls = map(joblib.delayed(run_part), np.array_split(options.studies, options.nprocs))
    return pd.DataFrame(chain(*joblib.Parallel(options.nprocs)(calls))).astype(float)


def rates(table: pd.DataFrame, columns: Sequence[str]) -> list[str]:
    """Return the means of some columns, with nothing for one that is absent."""
    means = table.reindex(columns=columns).mean()
    return list(means.map("{:.3f}".format, na_action="ignore").fillna(""))


def cpu_seconds(job: Callable[[], object], repeats: int = 3) -> float:
    """Return the median processor time of a job, which other load disturbs less than wall time."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        job()
        times.append(time.process_time() - start)
    return float(np.median(times))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table."""
    for row in chain([header, ["---"] * len(header)], rows):
        cells = [f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row]
        print("| " + " | ".join(cells) + " |", flush=True)


class Usage(NamedTuple):
    """What one command used, with all the processes that it started."""

    core_seconds: float
    wall_seconds: float
    #: Pages that processes share count once; files in shared memory count whether read or not.
    peak_megabytes: float
    status: int
    output: str


def run_command(*arguments: object, **variables: str) -> Usage:
    """Run bids-conn as a user would, and look at its memory twenty times a second."""
    command = [sys.executable, "-m", "bids_conn", *map(str, arguments)]
    start, shared, peak, seconds = time.perf_counter(), psutil.virtual_memory().shared, 0, {}
    with tempfile.TemporaryFile("w+") as output:
        main = psutil.Popen(command, stdout=output, stderr=output, env=os.environ | variables)
        while main.poll() is None:
            used = psutil.virtual_memory().shared - shared
            with suppress(psutil.Error, OSError):
                for process in (main, *main.children(recursive=True)):
                    seconds[process.pid] = sum(process.cpu_times()[:2])
                    pages = Path(f"/proc/{process.pid}/smaps_rollup").read_text()
                    used += 1024 * sum(map(int, re.findall(r"Pss_(?:Anon|File):\s+(\d+)", pages)))
            peak = max(peak, used)
            time.sleep(0.05)
        output.seek(0)
        wall = time.perf_counter() - start
        return Usage(sum(seconds.values()), wall, peak / 1e6, main.returncode, output.read())
