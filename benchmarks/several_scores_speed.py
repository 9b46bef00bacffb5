"""Twenty scores against one, through the command line, with default methods at 148 × 6,670."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.common import abide, print_table, real_data
from benchmarks.resources import run

SERIES = "timeseries/sub-{subject}.1D.gz"


def main() -> None:
    people, rng, rows = abide("age148.tsv")[1], np.random.default_rng(0), []
    scores = rng.normal(size=(len(people), 1)) + rng.normal(size=(len(people), 20))
    people = people[["participant_id", "site", "mean_fd"]]
    people = people.assign(**{f"score{k}": own for k, own in enumerate(scores.T)})
    with tempfile.TemporaryDirectory() as folder:
        table, paths = Path(folder, "scores.csv"), (real_data() / "abide", Path(folder, "out"))
        people.to_csv(table, index=False)
        labels = "--participant-label", *people["participant_id"]
        run(*paths, "participant", "--timeseries", SERIES, "--atlas", "AAL116", *labels)
        for cores in (1, 2):
            given = *paths, "group", "--participants-file", table, "--nprocs", cores
            # A work folder for each, so that none reuses another's permutations.
            one, twenty = (
                run(*given, "--target", target, "--work-dir", f"{folder}/{cores}{k}").wall_seconds
                for k, target in enumerate(["score0", "score*"])
            )
            rows.append([cores, one, twenty, twenty / one])
    print_table(["cores", "one score, s", "twenty, s", "ratio"], rows)


if __name__ == "__main__":
    main()
