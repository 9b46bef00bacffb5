"""``comparisons.tsv``: each pair of models, and each model against the confounds alone."""

from itertools import combinations

import pandas as pd

from bids_conn.inference.comparisons import compare
from bids_conn.models.description import SCORE
from bids_conn.workflows.group.result import GroupResult


def comparisons(run: GroupResult) -> pd.DataFrame:
    """Return the differences. Models are also named by their rows of ``performance.tsv``."""
    study, design = run.study, run.study.design
    models = [each for each in run.results if each.is_model]
    if not models or not study.is_testable:
        return pd.DataFrame()
    is_scored = pd.Index(study.rows).isin(study.scored)
    scores = [run.results[each].outputs[is_scored] for each in models]
    names, folds = _names(pd.DataFrame([p.key for p in models])), [p.folds(design) for p in models]
    scored = [each.analysis.scored(design) for each in models]
    rows: list[tuple[object, ...]] = []
    for a, b in combinations(range(len(models)), 2):
        fewest = min(filter(None, (folds[a], folds[b])), default=None)
        figures = compare(scored[a], scores[a], scores[b], fewest, scored[b].target)
        rows.append((names[a], names[b], *figures, a + 1, b + 1))
    for a, each in enumerate(models if run.confounds_alone else []):
        if design.target.kind == SCORE:  # r is what is added to the confounds already
            own = run.results[each].performance
            figures = own["r"], own["ci_low"], own["ci_high"]
        else:
            alone = run.confounds_alone[str(each.analysis.scheme)]
            figures = compare(design, scores[a], alone, folds[a])
        rows.append((names[a], "confounds alone", *figures, a + 1, None))
    columns = ["first", "second", "difference", "ci_low", "ci_high", "first_row", "second_row"]
    return pd.DataFrame(rows, columns=columns).astype({"second_row": "Int64"})


def _names(keys: pd.DataFrame) -> list[str]:
    """Return "func elrc", with the atlas and the cross-validation where those are needed."""
    names = keys["connectome"] + " " + keys["method"]
    for column, within in {"atlas": ["connectome"], "cv": ["connectome", "method"]}.items():
        if (keys.groupby(within)[column].nunique() > 1).any():
            names += f" {column}=" + keys[column]
    return list(names)
