"""``index.html``: every analysis's headline, and everyone's quality in one table, worst first."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bids_conn.analysis.study.quality import are_outliers
from bids_conn.io.files import write_text
from bids_conn.io.store.results import REPORT, VERDICT
from bids_conn.reports.participant.page import warnings_of
from bids_conn.reports.participant.summary import Summary, sampled_edges
from bids_conn.reports.templating import render

#: Each measure's title, how it is written, and whether more is worse (1) or better (−1).
MEASURES = {
    "motion": ("Mean motion (mm)", "{:.2f}", 1),
    "retained": ("Retained volumes", "{:,.0f}", -1),
    "missing": ("Missing nodes", "{:,.0f}", 1),
    "likeness": ("Likeness to the others", "{:.2f}", -1),
}
_FEWEST_TO_COMPARE = 5
_BARS = 24


def write_index(output_dir: Path) -> None:
    """Link every analysis with its headline, and list the participants by their quality."""
    folders = [path for path in sorted(output_dir.glob("group/[!.]*")) if path.is_dir()]
    table = quality_table({name: Summary.load(output_dir, name) for name in with_pages(output_dir)})
    page = render(
        "group",
        "index.html",
        analyses={folder.name: _headline(folder) for folder in folders},
        participants=table.to_dict("index"),
        measures=distributions(table),
    )
    write_text(output_dir / "index.html", page)


def with_pages(output_dir: Path) -> list[str]:
    """Return the participants who have a page, sorted."""
    return sorted(page.stem for page in output_dir.glob("sub-*.html"))


def _headline(folder: Path) -> str | None:
    try:
        text = (folder / VERDICT).read_text(encoding="utf-8")
    except (OSError, ValueError):
        return None
    return text.partition("\n")[0] if (folder / REPORT).is_file() else None


def quality_table(summaries: Mapping[str, Summary | None]) -> pd.DataFrame:
    """Return, by participant, each measure at its worst over their matrices, and ``warnings``."""
    known = {name: summary for name, summary in summaries.items() if summary}
    rows = [{"participant": name, **matrix} for name in known for matrix in known[name].matrices]
    numbers = ["motion", "retained", "volumes", "missing"]
    matrices = pd.DataFrame(rows, columns=["participant", "alike", "edges", *numbers])
    matrices = matrices.astype(dict.fromkeys(numbers, float)).join(_likeness(matrices))
    matrices["share"] = matrices["retained"] / matrices["volumes"]
    worst = {name: "max" if sign > 0 else "min" for name, (*_, sign) in MEASURES.items()}
    table = matrices.groupby("participant").agg(worst | {"outlier": "max", "share": "min"})
    listed = pd.Series({n: own.surroundings.listed_motion for n, own in known.items()}, dtype=float)
    table = table.reindex(list(summaries))
    table["motion"] = table["motion"].fillna(listed)
    table["warnings"] = [_warnings(row, summaries[n]) for n, row in table.to_dict("index").items()]
    signed = table[list(MEASURES)] * [sign for *_, sign in MEASURES.values()]
    badness = ((signed - signed.mean()) / signed.std()).clip(lower=0).sum(axis=1)
    has_none = [name in known and not known[name].matrices for name in table.index]
    return table.iloc[np.lexsort((-badness, table["warnings"] == "", np.logical_not(has_none)))]


def distributions(table: pd.DataFrame) -> dict[str, dict[str, Any]]:
    """Return a histogram of each measure that anyone has: its bars' heights, ends and median."""
    drawn = {}
    for name, (title, form, _) in MEASURES.items():
        if len(values := table[name].dropna()):
            counts = np.histogram(values, _BARS)[0]
            texts = map(form.format, values.agg(["min", "median", "max"]))
            # By the root, so that a single participant far out is seen.
            heights = np.sqrt(counts / counts.max()).round(2).tolist()
            drawn[name] = {"title": title, "form": form, "heights": heights, "texts": list(texts)}
    return drawn


def _likeness(matrices: pd.DataFrame) -> pd.DataFrame:
    found = pd.DataFrame(np.nan, matrices.index, ["likeness", "outlier"])
    for _, rows in matrices.groupby("alike"):
        if rows["participant"].nunique() >= _FEWEST_TO_COMPARE:
            values = np.array([*map(sampled_edges, rows.to_dict("records"))], dtype=np.float32)
            # A missing node is counted on its own, so only the edges that are there are compared.
            edges = pd.DataFrame(values).where(np.isfinite(values))
            with np.errstate(invalid="ignore", divide="ignore"):
                likeness = edges.corrwith(edges.median(), axis=1).fillna(0).to_numpy(dtype=float)
            found.loc[rows.index] = np.column_stack([likeness, are_outliers(likeness)])
    return found


def _warnings(row: Mapping[str, float], summary: Summary | None) -> str:
    if summary is None:
        return ""
    found = warnings_of(row["motion"], row["share"], int(np.nan_to_num(row["missing"])))
    if row["outlier"] > 0:
        found.insert(0, "unlike the others")
    if summary.left_out or not summary.matrices:
        found.insert(0, "a run is left out" if summary.matrices else "no connectome")
    return "; ".join(found)
