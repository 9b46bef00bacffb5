"""What a paper calls a connectome or a column. Its readers have seen neither command nor table."""

from collections.abc import Iterable

from bids_conn.io.phenotypes.known_columns import Role
from bids_conn.io.phenotypes.session_summaries import BASELINE, CHANGE, MEAN, parse_summary
from bids_conn.phrases import joined
from bids_conn.reports.group.edge_sets import HEMISPHERES
from bids_conn.reports.group.findings import Findings
from bids_conn.reports.group.quantities import MEASURES

_CONNECTOMES = {"func": "functional", "dwi": "structural"}
_COLUMNS = {
    "mean_fd": ("head motion", "mean framewise displacement"),
    "mean_fd_change": ("the change in head motion", "mean framewise displacement"),
    "volumes": ("scan length", "the reciprocal of the retained volumes"),
    "volumes_change": ("the change in scan length", "retained volumes"),
    "head_size": ("head size", "intracranial volume"),
}
_ROLES = {Role.MOTION: "head motion", Role.HEAD_SIZE: "head size"}
_SUMMARIES = {
    CHANGE: "the change in {}",
    BASELINE: "baseline {}",
    MEAN: "the two sessions' mean {}",
}


def connectomes_in_words(findings: Findings, names: Iterable[str]) -> str:
    """Write "the functional and structural connectomes"."""
    names = list(dict.fromkeys(names))
    views = [each for each in names if each in findings.morphological]
    single = [_CONNECTOMES.get(n, n) for n in names if "+" not in n and n not in views]
    parts = [f"the {joined(single)} connectome{'s' if single[1:] else ''}"] if single else []
    if views:
        measures = dict.fromkeys(MEASURES.get(n[3:], (n[3:],))[0] for n in views)
        sides = {n[:2] for n in views}
        if len(views) == len(measures) * len(sides):
            side = "each hemisphere" if len(sides) > 1 else f"the {HEMISPHERES[views[0][:2]]}"
            parts.append(f"the network{'s' if views[1:] else ''} of {joined(measures)} in {side}")
        else:
            parts += [connectomes_in_words(findings, [each]) for each in views]
    for name in (each for each in names if "+" in each):
        members = joined(_CONNECTOMES.get(each, each) for each in name.split("+"))
        parts.append(f"the joined {members} connectomes")
    return joined(parts)


def connectomes_again(findings: Findings, names: Iterable[str]) -> str:
    """Name connectomes that the text has introduced; all of several need no list."""
    names, every = list(names), {each["Connectome"] for each in findings.settings["Connectomes"]}
    is_all = len(every) > 1 and set(names) == every
    return "each analysed connectome" if is_all else connectomes_in_words(findings, names)


def columns_in_words(findings: Findings, names: Iterable[str], in_full: bool = False) -> str:
    """Write "age group and head motion", and at a first mention what was measured too."""
    return joined(dict.fromkeys(_column(findings, name, in_full) for name in names))


def _column(findings: Findings, name: str, in_full: bool) -> str:
    if summary := parse_summary(name):
        return _SUMMARIES[summary.function].format(_column(findings, summary.variable, in_full))
    spaced = name.replace("_", " ").strip() or name
    kind = next(
        (text for role, text in _ROLES.items() if name in findings.columns_for(role)), spaced
    )
    kind, measure = _COLUMNS.get(name, (kind, spaced))
    return f"{kind} ({measure})" if in_full and measure != kind else kind
