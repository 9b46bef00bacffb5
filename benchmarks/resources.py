"""Whole commands on large studies: their time, and whether what they promise is true.

``large`` times the largest studies. ``memory`` asks each command how much it needs, grants it just
that, and measures its peak. Both set the expected time beside the time that was left to run.
"""

import argparse
import re
import shutil
import tempfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from benchmarks.common import Usage, print_table, run_command
from benchmarks.simulations.matrices import write_study

#: People, nodes, runs a person, and whether the files hold series.
Size = tuple[int, int, int, bool]
WIDE, MIDDLE, TALL = (300, 1000, 1, True), (400, 600, 1, True), (5000, 100, 1, False)
FINEST, TEN_RUNS = (12, 2000, 1, False), (100, 300, 10, False)
USUAL, SERIES = (400, 150, 1, False), (120, 100, 1, True)
GROUP, SCORE = "--target group --confounds none", "--target age --confounds none"
ONCE = "--permutations 0"

LARGE = [
    (WIDE, "--target group --permutations 40 --nprocs 1 --mem 4000"),
    (MIDDLE, "--target group --method logistic --permutations 200 --nprocs 1"),
    (TALL, f"{GROUP} {ONCE} --method logistic --nprocs 1"),
    (TALL, f"{SCORE} {ONCE} --method ridge --nprocs 1"),
]
MEMORY = [
    (FINEST, f"{GROUP} --method edgewise {ONCE}"),
    (TEN_RUNS, "--target group --site site --permutations 10"),
    (USUAL, "--target group --confounds age --permutations 50"),
    (USUAL, "--target age --site site --harmonise combat --permutations 200"),
    (SERIES, "--target group --features tangent --method logistic nbs --permutations 200"),
    (SERIES, "--target group --method bmcp svm gp --colouring quantile --permutations 50"),
]
_SECONDS = {"s": 1, "min": 60, "h": 3600}


def named(size: Size) -> str:
    people, nodes, runs, series = size
    return f"{people:,} × {nodes:,}" + f", {runs} runs" * (runs > 1) + ", series" * series


def run(*arguments: object) -> Usage:
    if (usage := run_command(*arguments)).status:
        raise SystemExit(usage.output)
    return usage


@cache
def import_arguments(root: Path, size: Size) -> tuple[object, ...]:
    folder = root / "-".join(map(str, size))
    template = write_study(folder / "in", *size)
    (names := folder / "nodes.txt").write_text("\n".join(f"node{k}" for k in range(size[1])))
    series = "--timeseries", template, "--nodes", names
    source = series if size[3] else ("--matrices", f"func={template}")
    return folder / "in", folder / "out", "participant", *source


def group_arguments(root: Path, size: Size, options: str) -> list[object]:
    study, out = import_arguments(root, size)[:2]
    shutil.rmtree(root / "work", ignore_errors=True)
    return [study, out, "group", "-w", root / "work", *options.split()]


def needed(*arguments: object) -> int:
    """Return the amount that the command names when it refuses."""
    refusal = run_command(*arguments, "--mem", 220).output
    return int(re.findall(r"Give --mem (\d+)", refusal)[0])


def times(usage: Usage) -> list[str]:
    """Return the expected seconds, and those that the log shows from then to the end."""
    number, unit = re.findall(r"Expected time.* roughly ([\d.]+) (\w+)", usage.output)[0]
    report = Path(re.findall(r"Report: (.*)", usage.output)[0])
    log = report.parents[2] / "logs" / f"group_{report.parent.name}.log"
    last_run = log.read_text().rpartition(" Expected time")
    stamps = [re.findall(r"(?m)^\S+ (\d+):(\d+):(\d+)", part)[-1] for part in last_run[::2]]
    start, end = (3600 * int(h) + 60 * int(m) + int(s) for h, m, s in stamps)
    return [f"{float(number) * _SECONDS[unit]:.0f}", str((end - start) % 86400)]


def large(root: Path, cases: list[tuple[Size, str]]) -> Iterator[list[object]]:
    for size in dict.fromkeys(size for size, _ in cases):
        usage = run(*import_arguments(root, size))
        yield [
            named(size),
            "import",
            round(usage.core_seconds),
            round(usage.peak_megabytes),
            "",
            "",
        ]
        for options in (options for own, options in cases if own == size):
            usage = run(*group_arguments(root, size, options))
            figures = round(usage.core_seconds), round(usage.peak_megabytes), *times(usage)
            yield [named(size), options, *figures]


def memory(root: Path, cases: list[tuple[Size, str]]) -> Iterator[list[object]]:
    for size in dict.fromkeys(size for size, _ in cases):
        granted = needed(*import_arguments(root, size))
        usage = run(*import_arguments(root, size), "--mem", granted)
        yield [named(size), "import", granted, round(usage.peak_megabytes), "", ""]
        for options in (options for own, options in cases if own == size):
            least = needed(*group_arguments(root, size, options))
            # Twice as much and a little is about the least that lets two workers start.
            for granted in (least, round(2.2 * least)):
                usage = run(*group_arguments(root, size, options), "--mem", granted)
                yield [named(size), options, granted, round(usage.peak_megabytes), *times(usage)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["large", "memory"])
    parser.add_argument("--rows", nargs="*", type=int, help="only these cases, from 0")
    options = parser.parse_args()
    measure, cases, first = (
        (large, LARGE, "core-seconds") if options.table == "large" else (memory, MEMORY, "--mem")
    )
    cases = [cases[row] for row in options.rows or range(len(cases))]
    header = ["people × nodes", "command", first, "peak MB", "expected s", "actual s"]
    with tempfile.TemporaryDirectory() as root:
        print_table(header, measure(Path(root), cases))


if __name__ == "__main__":
    main()
