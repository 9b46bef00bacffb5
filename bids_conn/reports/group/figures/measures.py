"""The whole graph's measures, as curves over density."""

from collections.abc import Iterator

from matplotlib.ticker import MaxNLocator

from bids_conn.analysis.findings import CONNECTOME
from bids_conn.phrases import joined
from bids_conn.reports.group.edge_sets import file_stem
from bids_conn.reports.group.figures import sheet
from bids_conn.reports.group.figures.sheet import Plate
from bids_conn.reports.group.findings import WordedFindings
from bids_conn.reports.group.measure_findings import MeasureResults

_COLUMNS, _MOST_SETS = 3, 12


def plates(findings: WordedFindings) -> Iterator[Plate]:
    """Yield one for each connectome. The curves are those of the first tested term's groups."""
    first = next(iter(findings.design.get("Tested", ())), None)
    for results in findings.measure_results:
        if results.is_of_graphs and first in (None, results.key["term"]):
            curves = findings.rows_of("measure_curves", results.key, CONNECTOME)
            if 0 < curves["set"].nunique() <= _MOST_SETS:
                yield _curves(findings, results)


def _curves(findings: WordedFindings, results: MeasureResults) -> Plate:
    curves, rows = findings.rows_of("measure_curves", results.key, CONNECTOME), results.whole
    stars = [" *" if p <= findings.alpha else "" for p in rows["p_fwer"]]
    titles = [results.title(row) + s for row, s in zip(rows.to_dict("records"), stars, strict=True)]
    figure, grid = sheet.panels(titles, (1.75, 1.25), _COLUMNS, (0.7, 0.55))
    key, colours = {}, sheet.group_colours(curves["set"].nunique())
    lead = f"{findings.described_by} " if findings.is_score else ""
    for axes, name in zip(grid, rows["measure"], strict=True):
        sets = curves[curves["measure"] == name].groupby("set", sort=False)
        for code, (label, own) in enumerate(sets):
            look = sheet.marker(sheet.group_marker(code), colours[code])
            look.update(linestyle="-", markersize=3, linewidth=1)
            if len(own) > 1:
                at, limits = own["density"], (own["ci_low"], own["ci_high"])
                axes.fill_between(at, *limits, fc=colours[code], alpha=0.2)
                axes.xaxis.set_major_locator(MaxNLocator(4))
                axes.set_xlabel("density")
            else:
                at = [code]
                axes.vlines(at, own["ci_low"], own["ci_high"], colours[code])
                axes.set(xticks=[], xlim=(-0.7, sets.ngroups - 0.3))
            axes.plot(at, own["mean"], **look)
            key[f"{lead}{label}"] = look
        axes.yaxis.set_major_locator(MaxNLocator(4))
    sheet.key_below(sheet.last_row_start(grid, _COLUMNS), key, 0.5)
    label = findings.connectome_label(results.key)
    adjusted = f", adjusted for {joined(findings.adjusted_for)}" if findings.adjusted_for else ""
    quantity = "change in each" if findings.options["session_contrast"] else "value of each"
    caption = (
        f"{label}: the mean {quantity} measure with its 95% confidence interval{adjusted}, but not "
        "for mean connectivity. Each scan's mean over the densities was tested, and a star marks a "
        "significant measure."
    )
    return Plate(file_stem("measures", label), f"measures of {label}", figure, caption)
