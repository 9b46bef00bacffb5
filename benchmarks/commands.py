"""Whole commands on ABIDE, on two cores, against an earlier release in the same run.

The release is taken from git, and compiles its own kernels. Each side builds its own connectomes.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common import print_table, real_data

ROOT = Path(__file__).parents[1]
RELEASE = "99ecdb5"
_SIXTY = "--participants-file {folder}/sixty.tsv --target diagnosis"
#: Each command's options, and how often it is run.
COMMANDS = {
    "60 people, `--method edgewise`": (f"{_SIXTY} --method edgewise", 5),
    "60 people, all defaults": (_SIXTY, 1),
    "`age`, all defaults": ("--target age", 1),
    "`diagnosis`, all defaults": ("--target diagnosis", 1),
}


def seconds(code: Path, module: str, *arguments: object) -> float:
    """Return the wall time of a module of the package that lies in a folder."""
    start = time.perf_counter()
    command = [sys.executable, "-m", module, *map(str, arguments)]
    variables = os.environ | {"PYTHONPATH": str(code)}
    subprocess.run(command, cwd=code, env=variables, check=True, capture_output=True)
    return time.perf_counter() - start


def prepare(folder: Path, release: str) -> dict[Path, list[Path]]:
    """Return the release's code and this one, each with its input and output folders."""
    abide, earlier = real_data() / "abide", folder / "release"
    earlier.mkdir(parents=True, exist_ok=True)
    archive = subprocess.check_output(["git", "archive", release, "bids_conn"], cwd=ROOT)
    subprocess.run(["tar", "x", "-C", earlier], input=archive, check=True)
    table = pd.read_csv(abide / "participants.tsv", sep="\t")
    sixty = table[table["site"] == "USM"].head(60)
    sixty.to_csv(folder / "sixty.tsv", sep="\t", index=False, na_rep="n/a")
    sides = {earlier: [abide, folder / "rel-out"], ROOT: [abide, folder / "abide-out"]}
    source = "--timeseries", "timeseries/sub-{subject}.1D.gz", "--atlas", "AAL116"
    for code, places in sides.items():
        seconds(code, "compileall", "bids_conn")
        seconds(code, "bids_conn.cli.precompile")
        seconds(code, "bids_conn", *places, "participant", *source)
    return sides


def compare(folder: Path, sides: dict[Path, list[Path]], name: str) -> list[object]:
    """Run both sides in turn, with nothing kept from a run before, and take the median times."""
    (options, runs), work = COMMANDS[name], folder / "work"
    words, times = [*options.format(folder=folder).split(), "--nprocs", 2, "-w", work], []
    for code, places in runs * [*sides.items()]:
        shutil.rmtree(work, ignore_errors=True)
        times.append(seconds(code, "bids_conn", *places, "group", *words))
    before, now = np.median(np.reshape(times, (runs, 2)), axis=0)
    return [name, before, now, before / now]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--release", default=RELEASE, help="a commit")
    parser.add_argument("--rows", nargs="*", type=int, help="only these commands, from 0")
    parser.add_argument("--folder", type=Path, help="keep the release and the outputs here")
    options = parser.parse_args()
    names = [list(COMMANDS)[row] for row in options.rows or range(len(COMMANDS))]
    with tempfile.TemporaryDirectory() as temporary:
        folder = (options.folder or Path(temporary)).absolute()
        sides = prepare(folder, options.release)
        rows = (compare(folder, sides, name) for name in names)
        print_table(["command", "the release, s", "now, s", "speed-up"], rows)


if __name__ == "__main__":
    main()
