"""The findings with their names: of groups, connectomes, networks, quantities and checks."""

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from bids_conn.analysis.claims import OTHER_FOLDS, Claim, conclude
from bids_conn.analysis.findings import (
    CONNECTOME,
    ENDS,
    PAIR,
    Findings,
    Key,
    distinguishing,
    matching,
    significant_pairs,
)
from bids_conn.analysis.planning import THIS_STUDY
from bids_conn.association.power import POWER
from bids_conn.data.linear_model import SIGN_FLIPS
from bids_conn.io.atlases.known_atlases import aal_regions
from bids_conn.io.store.results import SavedAnalysis
from bids_conn.models.description import SCORE
from bids_conn.phrases import counted, joined
from bids_conn.reports.group.measure_findings import MeasureResults, measure_results
from bids_conn.reports.group.privacy import for_readers
from bids_conn.reports.group.region_names import RegionSets, tested_sets
from bids_conn.reports.templating import load_text
from bids_conn.reports.wording import FILTERS, amount, is_bare_label, method_title
from bids_conn.resampling.pvalues import ALPHA, FEWEST_PERMUTATIONS
from bids_conn.runtime.source import PACKAGE

_DESIGNS = tomllib.loads((PACKAGE / "reports/templates/text/designs.toml").read_text("utf-8"))
_MOST_GROUPS_NAMED = 6
_PLAIN = ("lower", "higher")
_FUNCTIONAL_UNITS = {"fisherz": "z", "partial": "partial z", "tangent": "tangent"}
HEMISPHERES = {"lh": "left hemisphere", "rh": "right hemisphere"}
MEASURES = {
    "thickness": ("thickness", "mm"),
    "thicknessstd": ("the spread of thickness", "mm"),
    "area": ("area", "mm²"),
    "volume": ("volume", "mm³"),
    "sulc": ("sulcal depth", ""),  # its unit depends on FreeSurfer's version
    "curv": ("mean curvature", "1/mm"),
    "meancurv": ("mean curvature", "1/mm"),
    "maxcurv": ("maximum curvature", "1/mm"),
    "gauscurv": ("Gaussian curvature", "1/mm²"),
    "foldind": ("folding index", ""),
    "curvind": ("curvature index", ""),
}


@dataclass(frozen=True)
class Quantity:
    """What an edge measures: its label on an axis, and its name in a sentence."""

    label: str
    noun: str
    #: The words for less and more of it, wherever it is above zero.
    degrees: tuple[str, str]


@dataclass(frozen=True)
class NetworkResults:
    """One connectome's pairs of networks, with their names."""

    label: str
    sets: RegionSets
    #: One of :attr:`.Findings.network_pairs`, with each pair's ``place``.
    pairs: pd.DataFrame
    #: Whether they are the functional networks that AAL's regions overlap most.
    is_approximate: bool

    @cached_property
    def titles(self) -> dict[str, str]:
        """The title of each network that is in a pair, by its name, in the order to show them."""
        used = set(self.pairs[PAIR].to_numpy().ravel())
        return {name: title for name, title in self.sets.titles.items() if name in used}

    @cached_property
    def reach(self) -> float:
        """The end of a scale of colours. Past the intervals, so effects within chance are pale."""
        return float(np.fmax(self.pairs[["effect_low", "effect_high"]].abs().max().max(), 1e-9))

    @cached_property
    def found(self) -> pd.DataFrame:
        """The significant pairs, those with a direction first."""
        return significant_pairs(self.pairs)

    @property
    def has_findings(self) -> bool:
        """Whether any pair is significant."""
        return not self.found.empty


class WordedFindings(Findings):
    """What others may read of an analysis, with its conclusion and the words of its design."""

    def __init__(self, saved: SavedAnalysis) -> None:
        super().__init__(for_readers(saved))
        own = _DESIGNS[self.kind]
        self.words = SimpleNamespace(**_DESIGNS | _DESIGNS.get(own.get("like"), {}) | own)
        self._connectomes = {(c["Connectome"], c["Atlas"]): c for c in self.settings["Connectomes"]}
        needed = distinguishing(pd.DataFrame(self.analyses))
        self._several_atlases, self._several_schemes = "atlas" in needed, "cv" in needed
        models = self.tables["performance"]
        labels = list(map(self.analysis_label, models.to_dict("records")))
        self.tables["performance"] = models.assign(label=labels)
        self.conclusion = conclude(self)

    def fill(self, template: str, **context: Any) -> Any:
        """Fill in a template of ``templates/text``, and return what it defines as attributes."""
        context |= {"findings": self, "conclusion": self.conclusion, "design": self.design}
        context |= {"words": self.words, "say": self.say, "columns": self.columns}
        context |= {"alpha": ALPHA, "power": POWER, "fewest_permutations": FEWEST_PERMUTATIONS}
        return load_text(template, matching=matching, **context)

    def say(self, phrase: str, names: Sequence[str] = ()) -> str:
        """Fill in one of the design's phrases, with these names of the groups or spoken ones."""
        names, people = names or self.spoken_groups, counted(self.people_count, "participant")
        every = joined(names) if len(names) <= _MOST_GROUPS_NAMED else f"{len(names)} groups"
        joined_terms = " or ".join(self.design.get("Tested", ()))
        return phrase.format(
            *names,
            all=every,
            target=self.described_by,
            terms=joined_terms,
            chance=self.chance_text,
            people=people,
        )

    @cached_property
    def spoken_groups(self) -> list[str]:
        """The groups as a sentence can name them."""
        words = SimpleNamespace(**_DESIGNS | _DESIGNS[SCORE]) if self.has_halves else self.words
        bare, plain = words.bare_group, words.group
        return [self.say(bare if is_bare_label(g) else plain, [g]) for g in self.sets]

    @property
    def group_names(self) -> list[str]:
        """The groups, with what the table's sidecar says that they mean."""
        pairs = zip(self.sets, self.design["Meanings"], strict=True)
        return [name if name == meaning else f"{name} ({meaning})" for name, meaning in pairs]

    def direction(self, group: str) -> str:
        """Say what it means that an edge is higher in a group."""
        return self.say(self.words.directions[group == self.groups[1]], [group])

    @property
    def negative_sides(self) -> list[str]:
        """The values of ``higher_in`` that go with a negative effect size."""
        return self.groups[::2] if self.has_signed_effects else []

    def as_stored(self, higher_in: pd.Series) -> pd.Series:
        """Return directions as ``edges.tsv`` has them."""
        return higher_in

    @property
    def chance_text(self) -> str:
        """The metric of a guess."""
        return f"{round(100 * self.target.chance, 1):g}%" if self.target.chance else "0"

    def metric_text(self, value: float) -> str:
        """Write a value of the tested metric."""
        return str(FILTERS[self.words.metric_format](value))

    def metric_phrase(self, value: float) -> str:
        """Write "a balanced accuracy of 70.0%"."""
        return str(self.words.metric_phrase.format(self.metric_text(value)))

    def in_units(self, error: float) -> str:
        """Write an error, with the score's units if the table's sidecar states them."""
        return " ".join(filter(None, [amount(error), self.design.get("Units")]))

    def within_sites(self, analysis: Key) -> str:
        """Say so if differences between sites do not count in the prediction of a score."""
        if not (self.site and self.is_at_new_sites(analysis)):
            return ""
        figures = "r is" if self.is_applied else "r and R² are"
        return f" Differences between sites do not count: {figures} taken within them."

    @property
    def flips_signs(self) -> bool:
        """Whether its features were tested by the sign-flip score test."""
        return bool(self.scores) or self.design.get("Resampling") == SIGN_FLIPS

    @property
    def edge_test(self) -> str:
        """The name of the edges' own statistic."""
        if self.flips_signs:
            return "a sign-flip score test"
        return str(self.words.edge_test[bool(self.adjusted_for)])

    @property
    def correction_scope(self) -> str:
        """What the corrected p of an edge allows for."""
        if self.is_version_1:
            return "the edges of one method and connectome, but not for trying several"
        if self.scores or self.is_formula:
            further = "score" if self.scores else "term"
            return f"every edge, connectome, method and {further} that was tested"
        return "every edge, connectome and method that was tested"

    def title_of(self, **fields: object) -> str:
        """Return what prose calls the methods that ran and whose descriptions have these values."""
        return joined(map(method_title, self.methods(**fields)))

    def connectome_label(self, key: Key) -> str:
        """Name a connectome, with its atlas and any term if there are several."""
        label = str(key["connectome"]) + (f" ({key['atlas']})" if self._several_atlases else "")
        return f"{label} for {key['term']}" if self.has_several_terms and "term" in key else label

    def hemisphere_label(self, side: str, atlas: str) -> str:
        """Name ``lh`` or ``rh``, with its atlas if there are several."""
        return self.connectome_label({"connectome": HEMISPHERES[side], "atlas": atlas})

    def scheme_label(self, cv: str) -> str:
        """Name a cross-validation scheme."""
        one_out = "leave-one-family-out" if self.design["Family"] else "leave-one-out"
        return {"loo": one_out, "site": "leave-one-site-out"}.get(cv, f"{cv}-fold")

    def analysis_label(self, key: Key) -> str:
        """Name a method on a connectome, for a table or a figure."""
        return f"{self.connectome_label(key)}: {method_title(key['method'])}{self._scheme(key)}"

    def analysis_phrase(self, key: Key) -> str:
        """Name a method on a connectome, for a sentence."""
        return f"{method_title(key['method'])} on {self.connectome_label(key)}{self._scheme(key)}"

    def _scheme(self, key: Key) -> str:
        return f" ({self.scheme_label(key['cv'])})" if self._several_schemes and key["cv"] else ""

    @cached_property
    def networks(self) -> list[NetworkResults]:
        """Each tested connectome's pairs of networks: the most findings first, and joins last."""
        results = []
        for pairs in self.network_pairs:
            key = pairs.iloc[0]
            nodes, sets = self.rows_of("nodes", key, CONNECTOME), tested_sets(self, key)
            of_aal = nodes["name"].map(aal_regions()["network"]).astype(object)
            placed = pairs.assign(place=[sets.place(a, b) for a, b in pairs[PAIR].to_numpy()])
            is_aal = bool((of_aal == nodes["network"]).all())
            results.append(NetworkResults(self.connectome_label(key), sets, placed, is_aal))
        return results

    def networks_of(self, key: Key) -> NetworkResults:
        """Return those of one connectome."""
        return next(own for own in self.networks if own.label == self.connectome_label(key))

    @cached_property
    def measure_results(self) -> list[MeasureResults]:
        """Each connectome's or file's measures, those with findings first."""
        return measure_results(self)

    @cached_property
    def planned(self) -> list[Key]:
        """The rows of ``planning.tsv`` that are for this study's own effects."""
        rows = matching(self.tables["planning"], {"basis": THIS_STUDY}, ["basis"])
        return list(rows.to_dict("records"))

    @property
    def measure_noun(self) -> str:
        """What one of them is called."""
        return (
            "graph measure" if all(own.is_of_graphs for own in self.measure_results) else "measure"
        )

    @property
    def pair_count(self) -> int:
        """How many pairs are findings. Two atlases may spell one network's name differently."""
        found = (row for own in self.networks for row in own.found.itertuples())
        return len({(self.side_of(row.connectome), row.place) for row in found})

    def name_places(self, rows: pd.DataFrame) -> list[str]:
        """Say where each of one connectome's findings of one kind lies."""
        if "measure" in rows:
            label = self.connectome_label(rows.iloc[0])
            own = next(r for r in self.measure_results if self.connectome_label(r.key) == label)
            return [f"in {own.phrase(row)}" for row in rows.to_dict("records")]
        if "node" in rows:
            return [f"at {node}" for node in rows["node"]]
        if PAIR[0] not in rows:
            return [f"between {a} and {b}" for a, b in rows[ENDS].to_numpy()]
        return [self.networks_of(rows.iloc[0]).sets.place(*pair) for pair in rows[PAIR].to_numpy()]

    def are_positive(self, rows: pd.DataFrame) -> bool:
        """Tell whether edges' or pairs' values are above zero, so that lower is weaker."""
        key = [*CONNECTOME, *(PAIR if PAIR[0] in rows else ENDS)]
        return not self.is_paired and self.tables["percentiles"].merge(rows[key])["p50"].min() > 0

    def claimed_things(self, claim: Claim) -> tuple[str, str]:
        """Return what a claim's findings are counted as, in the singular and the plural."""
        if claim.kind == "edges":
            return "single edge", "single edges"
        if claim.kind in ("regions", "measures"):
            noun = "region" if claim.kind == "regions" else self.measure_noun
            return noun, f"{noun}s"
        if claim.kind == "pairs":
            unit = self.networks_of(claim.main).sets.unit
            return f"pair of {unit}s", f"pairs of {unit}s"
        method = self.title_of(tests="components")
        return f"edge of {method} components", f"edges of {method} components"

    def name_checks(self, rows: pd.DataFrame) -> list[str]:
        """Return what was changed in each check, in words that can follow "the result is lost"."""
        return list(rows["check"].mask(rows["check"] == OTHER_FOLDS, "on other draws of the folds"))

    def quantity_of(self, key: Key, modality: str, as_shares: bool = False) -> Quantity:
        """Return what one of a connectome's modalities measures."""
        connectome = self._connectomes[key["connectome"], key["atlas"]]
        kind = {part["Name"]: part.get("Kind") for part in connectome["Modalities"]}[modality]
        name, noun = modality, "connectivity"
        unit = {
            "correlation": _FUNCTIONAL_UNITS.get(connectome["Features"]),
            "counts": "log share" if as_shares else "log count",
        }.get(kind)
        if kind == "morphology":
            view = modality.partition("-")[2]
            measure, unit = MEASURES.get(view, (view, ""))
            name, noun = f"absolute difference in {measure}", f"regions' difference in {measure}"
        label = name + (f" ({unit})" if unit else "")
        if self.options["session_contrast"]:
            return Quantity(f"change in {label}", f"the change in {noun}", _PLAIN)
        if kind == "morphology":
            return Quantity(label, f"the {noun}", ("smaller", "larger"))
        is_strength = kind == "counts" or (kind == "correlation" and unit != "tangent")
        return Quantity(label, noun, ("weaker", "stronger") if is_strength else _PLAIN)
