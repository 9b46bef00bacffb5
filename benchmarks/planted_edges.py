"""True and false edges of every method, with edges planted in real connectomes."""

import argparse

import joblib
import numpy as np
import pandas as pd

from benchmarks.common import abide, print_table
from bids_conn.analysis.engine import Analysis, Engine
from bids_conn.data.design import Design, Term
from bids_conn.data.features import Features
from bids_conn.models.description import TWO_GROUPS
from bids_conn.models.registry import methods_for
from bids_conn.prediction.steps.sequence import steps_for
from bids_conn.resampling.pvalues import ALPHA

METHODS = methods_for(TWO_GROUPS)
PARTICIPANTS, PLANTED = 148, 6
OPTIONS = {"ensemble_size": 5}
#: How the planted edges lie, and Cohen's d at each.
CASES = [("scattered", 0.6), ("scattered", 0.8), ("scattered", 1.0), ("one hub", 0.8)]


def run_study(values: np.ndarray, case: int, number: int, permutations: int) -> list[dict]:
    """Plant edges in a random half of a random sample, and count what each method finds."""
    layout, effect = CASES[case]
    rng = np.random.default_rng([case, number])
    pairs = np.column_stack(np.triu_indices(116, 1))
    candidates = np.arange(len(pairs))
    if layout == "one hub":
        candidates = candidates[(pairs == rng.integers(116)).any(axis=1)]
    planted = np.isin(np.arange(len(pairs)), rng.choice(candidates, PLANTED, replace=False))
    labels = np.arange(PARTICIPANTS) % 2
    sample = values[rng.choice(len(values), PARTICIPANTS, replace=False)]
    features = Features(sample + np.outer(labels, effect * planted * values.std(axis=0)), 1, pairs)
    analyses = [
        Analysis(
            features,
            METHODS[name].create(OPTIONS),
            steps=steps_for("quantile" if METHODS[name].uses_categories(1) else None),
        )
        for name in METHODS
    ]
    engine = Engine(Design.create(Term.factor(labels)), permutations, number)
    # Each is a run of its own, so that none is corrected for the others.
    results = [engine.evaluate([each])[0] for each in analyses]
    return [
        {
            "case": case,
            "method": name,
            "true": np.sum((result.edges["p_fwer"] <= ALPHA) & planted),
            "false": np.sum((result.edges["p_fwer"] <= ALPHA) & ~planted),
            "accuracy": result.performance.get("balanced_accuracy", np.nan),
        }
        for name, result in zip(METHODS, results, strict=True)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=10)
    parser.add_argument("--permutations", type=int, default=19)
    parser.add_argument("--nprocs", type=int, default=2)
    options = parser.parse_args()
    values, _ = abide()
    studies = joblib.Parallel(options.nprocs)(
        joblib.delayed(run_study)(values, case, number, options.permutations)
        for case in range(len(CASES))
        for number in range(options.studies)
    )
    found = pd.DataFrame([row for rows in studies for row in rows])
    means = found.groupby(["method", "case"]).mean()
    header = ["method", *(f"{layout}, d = {effect}" for layout, effect in CASES)]
    print(f"True edges (of {PLANTED}) / false edges, a study's mean over {options.studies}\n")
    counts = means["true"].map("{:.1f}".format) + " / " + means["false"].map("{:.1f}".format)
    print_table(header, [[name, *counts[name]] for name in METHODS])
    print("\nBalanced accuracy\n")
    accuracy = means["accuracy"].dropna().map("{:.2f}".format)
    print_table(header, [[name, *accuracy[name]] for name in METHODS if name in accuracy])


if __name__ == "__main__":
    main()
