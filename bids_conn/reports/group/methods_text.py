"""The methods text for a paper, and the works that it cites. Its sentences are templates.

A paper's readers have seen neither command nor table, so connectomes and columns get other names.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from bids_conn.data.features import LOGARITHM
from bids_conn.io.atlases.loading import JOINED_BY
from bids_conn.io.files import read_json
from bids_conn.io.phenotypes.known_columns import Role
from bids_conn.io.phenotypes.request import parse_condition
from bids_conn.io.phenotypes.session_summaries import BASELINE, CHANGE, MEAN, parse_summary
from bids_conn.models.registry import description_of
from bids_conn.phrases import joined
from bids_conn.reports.group.figures.colouring import describe_rules
from bids_conn.reports.group.findings import HEMISPHERES, MEASURES, WordedFindings
from bids_conn.reports.templating import tidy
from bids_conn.runtime.source import PACKAGE

# An underscore inside a word is plain text in Markdown, and names are full of them.
_MARKUP = re.compile(r"[\\`*\[\]&$|~^#@]|<(?! )|(?<![^\W_])_|_(?![^\W_])")
_ENTRY_TYPES = {"journal": "article", "booktitle": "inproceedings", "publisher": "book"}
_SOURCE = ("journal", "booktitle", "series", "volume", "pages", "publisher", "address")
_ON_LOGARITHMS = (
    " Its functional features were the off-diagonal entries of the matrix logarithm of 0.8 R + 0.2 "
    "I, where R is a scan's correlation matrix; any activation pattern and each edge's own test "
    "were of Fisher's z."
)
_ATLASES = {
    "AAL116": ("AAL", "tzourio2002"),
    "AAL90": ("AAL", "tzourio2002"),
    "aparc": ("Desikan-Killiany", "desikan2006"),
    "DKT": ("Desikan-Killiany-Tourville", "klein2012"),
    "a2009s": ("Destrieux", "destrieux2010"),
}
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


class Bibliography:
    """Hands out citations, and remembers them so that only those are listed."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        """Take an analysis's ``settings.json``, which says what version of this package ran."""
        files = PACKAGE.glob("*/*/references.json")  # the report's own, and the methods'
        self._known = {k: work for path in files for k, work in read_json(path).items()}
        self._known["bidsconn"] = {
            "author": ["The bids-conn developers"],
            "year": settings["Created"][:4],
            "title": "bids-conn",
            "note": f"Computer software, version {settings['Software']['bids-conn']}",
        }
        self._cited: set[str] = set()

    def cite(self, *keys: str) -> str:
        """Return "(Breiman 2001; Casanova et al. 2012)"."""
        self._cited.update(keys)
        return f"({'; '.join(_citation(self._known[key]) for key in keys)})"

    def resolve(self, text: str) -> str:
        """Turn each ``[@one; @other]`` into a citation."""
        return re.sub(r"\[@(.*?)\]", lambda keys: self.cite(*keys[1].split("; @")), text)

    def listed(self) -> list[str]:
        """Return the cited works in alphabetical order."""
        return [_reference(self._known[key]) for key in sorted(self._cited)]

    def bibtex(self) -> str:
        """Return the cited works as a ``.bib`` file."""
        return "\n".join(_bibtex(key, self._known[key]) for key in sorted(self._cited))


@dataclass(frozen=True)
class MethodsText:
    """Paragraphs of plain text, and the works that they cite."""

    paragraphs: list[str]
    bibliography: Bibliography

    def markdown(self) -> str:
        """Return the text and its references, with anything that looks like markup escaped."""
        paragraphs = [_MARKUP.sub(r"\\\g<0>", text) for text in self.paragraphs]
        references = "\n".join(f"- {work}" for work in self.bibliography.listed())
        ending = ["## References", references] if references else []
        return "\n\n".join(["# Methods", *paragraphs, *ending]) + "\n"


def write_methods(
    findings: WordedFindings,
    template: str = "methods.txt",
    everyone: WordedFindings | None = None,
    **context: object,
) -> MethodsText:
    """Describe the data, the methods and the tests of one analysis.

    Of several scores, ``findings`` are those of one, and ``everyone`` has the whole sample.
    """
    bibliography, conditions = Bibliography(findings.settings), findings.options.get("where") or ()
    context |= {
        "cite": bibliography.cite,
        "conditions": [str(parse_condition(text)).replace("!=", "≠") for text in conditions],
        "name_atlas": partial(_name_atlas, bibliography),
        "name_columns": partial(_name_columns, findings),
        "name_connectomes": partial(_name_connectomes, findings),
    }
    written = findings.fill(
        template,
        data=(everyone or findings).fill("methods_data.txt", **context),
        everyone=everyone,
        colourings=list(map(bibliography.resolve, describe_rules(findings))),
        method_sentences=[
            sentence
            for own in filter(None, [findings, everyone])
            for sentence in _describe_methods(own, bibliography)
        ],
        **context,
    )
    return MethodsText(list(filter(None, map(tidy, written.paragraphs))), bibliography)


def _describe_methods(
    findings: WordedFindings, bibliography: Bibliography
) -> Iterator[tuple[str, list[str]]]:
    """Yield each method's sentence with its schemes, models first. Those run alike share one."""
    kind = findings.design["Kind"]
    every = {connectome["Connectome"] for connectome in findings.settings["Connectomes"]}

    def describe(analysis: Mapping[str, Any], on: str) -> str:
        given = {**analysis["parameters"], "on": on, "kind": kind}
        given |= {"edge_test": findings.edge_test, "compared": findings.words.compared}
        sentence = description_of(analysis["method"]).given(kind).sentence
        text = sentence(given) if callable(sentence) else sentence.format(**given)
        return text + _ON_LOGARITHMS * (analysis.get("features") == LOGARITHM)

    alike: dict[str, list[dict[str, Any]]] = {}
    for analysis in sorted(findings.analyses, key=lambda analysis: not analysis["cv"]):
        alike.setdefault(describe(analysis, ""), []).append(analysis)
    for analyses in alike.values():
        names = [analysis["connectome"] for analysis in analyses]
        is_all = len(every) > 1 and set(names) == every
        on = "each analysed connectome" if is_all else _name_connectomes(findings, names)
        schemes = dict.fromkeys(analysis["cv"] for analysis in analyses if analysis["cv"])
        yield bibliography.resolve(describe(analyses[0], f"on {on}")), list(schemes)


def _name_atlas(bibliography: Bibliography, label: str) -> str:
    if len(parts := re.split(rf"(?<=.){JOINED_BY}(?=[A-Z])", label)) > 1:
        return " and".join(_name_atlas(bibliography, part) for part in parts)
    known = ("Schaefer", "schaefer2018") if label.startswith("Schaefer") else _ATLASES.get(label)
    if known:
        return f" of the {known[0]} atlas {bibliography.cite(known[1])}"
    return "" if label == "imported" else f" of the atlas {label}"


def _name_connectomes(findings: WordedFindings, names: Iterable[str]) -> str:
    """Write "the functional and structural connectomes"."""
    names = list(dict.fromkeys(names))
    views = [name for name in names if name in findings.morphological]
    single = [_CONNECTOMES.get(n, n) for n in names if "+" not in n and n not in views]
    parts = [f"the {joined(single)} connectome{'s' if single[1:] else ''}"] if single else []
    if views:
        measures = dict.fromkeys(MEASURES.get(n[3:], (n[3:],))[0] for n in views)
        sides = {n[:2] for n in views}
        if len(views) == len(measures) * len(sides):
            side = "each hemisphere" if len(sides) > 1 else f"the {HEMISPHERES[views[0][:2]]}"
            parts.append(f"the network{'s' if views[1:] else ''} of {joined(measures)} in {side}")
        else:
            parts += [_name_connectomes(findings, [name]) for name in views]
    for name in (name for name in names if "+" in name):
        members = joined(_CONNECTOMES.get(part, part) for part in name.split("+"))
        parts.append(f"the joined {members} connectomes")
    return joined(parts)


def _name_columns(findings: WordedFindings, names: Iterable[str], in_full: bool = False) -> str:
    """Write "age group and head motion", and at a first mention what was measured too."""
    return joined(dict.fromkeys(_name_column(findings, name, in_full) for name in names))


def _name_column(findings: WordedFindings, name: str, in_full: bool) -> str:
    if summary := parse_summary(name):
        variable = _name_column(findings, summary.variable, in_full)
        return _SUMMARIES[summary.function].format(variable)
    spaced = name.replace("_", " ").strip() or name
    kind = next(
        (text for role, text in _ROLES.items() if name in findings.columns_for(role)), spaced
    )
    kind, measure = _COLUMNS.get(name, (kind, spaced))
    return f"{kind} ({measure})" if in_full and measure != kind else kind


def _citation(work: dict[str, Any]) -> str:
    surnames = [author.partition(",")[0] for author in work["author"]]
    names = f"{surnames[0]} et al." if len(surnames) > 2 else " and ".join(surnames)
    return f"{names} {work['year']}"


def _reference(work: dict[str, Any]) -> str:
    issue = {"volume": f"{work['volume']}({work['number']})"} if "number" in work else {}
    source = ", ".join((work | issue)[key] for key in _SOURCE if key in work)
    link = f"https://doi.org/{work['doi']}" if "doi" in work else work.get("url")
    authors = f"{', '.join(work['author'])} ({work['year']})"
    parts = [authors, work["title"], source, work.get("note"), link]
    return ". ".join(filter(None, parts)) + ("" if link else ".")


def _bibtex(key: str, work: dict[str, Any]) -> str:
    kind = next((kind for field, kind in _ENTRY_TYPES.items() if field in work), "misc")
    # Braces keep a title's capitals, as in MRI, and a team's name whole.
    authors = (name if "," in name else f"{{{name}}}" for name in work["author"])
    fields = work | {"author": " and ".join(authors), "title": f"{{{work['title']}}}"}
    if "pages" in work:
        fields["pages"] = work["pages"].replace("-", "--")
    lines = "".join(f"  {name} = {{{value}}},\n" for name, value in fields.items())
    return f"@{kind}{{{key},\n{lines}}}\n"
