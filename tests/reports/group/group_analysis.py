"""Finished analyses with chosen results, written and read as the group level does."""

import dataclasses
import json
from itertools import product

import numpy as np
import pandas as pd

from bids_conn.analysis.feature_tables import agreement, reproducible_ranking
from bids_conn.io.store.results import as_stored, read_analysis, write_analysis
from bids_conn.models.registry import METHODS
from bids_conn.reports.group.figures import drawings
from bids_conn.reports.group.figures.sheet import house_style
from bids_conn.reports.group.findings import WordedFindings
from bids_conn.reports.group.verdict import write_verdict
from bids_conn.settings import GroupSettings

HOSTILE = ["<b>", "a&b", "$x^$", "</script><script>alert(1)</script>", r"a\$b\n", "_x_ *y*"]
EDGE_TESTS = ("edgewise", "nbs")
_KINDS = {"func": "correlation", "dwi": "counts", "lh": "morphology", "rh": "morphology"}
_PAIR = ["node_a", "node_b"]


@dataclasses.dataclass
class Made:
    """An analysis in which the first ``found`` edges of every method are significant."""

    connectomes: tuple = ("func",)
    atlases: tuple = ("AAL116",)
    methods: tuple = ("elrc", "logistic")
    schemes: tuple = ("5",)
    groups: tuple = ("control", "patient")
    names: tuple = tuple(f"node{i}" for i in range(12))
    networks: tuple = ("Frontal", "Temporal", "Limbic")
    placed: bool = True
    permutations: int = 99
    accuracy: float = 0.8
    p_fwer: float = 0.02
    found: int = 3
    participants: int = 24
    sites: tuple = ()
    #: Replacements for keys of ``Design``, of ``Settings``, and of ``settings.json`` itself.
    design: dict = dataclasses.field(default_factory=dict)
    options: dict = dataclasses.field(default_factory=dict)
    record: dict = dataclasses.field(default_factory=dict)
    #: Functions from a table to its replacement, by name.
    changes: dict = dataclasses.field(default_factory=dict)

    def save(self, output_dir):
        folder = output_dir / "group" / "made"
        self.rng = np.random.default_rng(0)
        tables = self._sample() | self._predictions() | self._edges()
        for name, change in self.changes.items():
            tables[name] = change(tables.get(name))
        tables.setdefault("overall", overall_of(tables))
        settings = self._settings(folder)
        write_analysis(folder, settings, as_stored(settings, tables))
        return read_analysis(folder)

    @property
    def _keys(self):
        return [{"connectome": c, "atlas": a} for c, a in product(self.connectomes, self.atlases)]

    @property
    def _analyses(self):
        return [
            {**key, "method": method, "cv": cv}
            for key, method in product(self._keys, self.methods)
            for cv in ([None] if method in EDGE_TESTS else self.schemes)
        ]

    def _settings(self, folder):
        options = GroupSettings(
            bids_dir=folder, output_dir=folder, work_dir=folder, target="diagnosis"
        )
        options = dataclasses.replace(options, permutations=self.permutations)
        options = json.loads(json.dumps(vars(options) | self.options, default=str))
        design = {"Target": "diagnosis", "Groups": self.groups, "Meanings": self.groups}
        design |= {"Confounds": [], "Site": "site" if self.sites else None, "Family": None}
        analyses = [
            {
                **each,
                "colouring": options["colouring"] if each["method"] == "bmcp" else None,
                "parameters": vars(METHODS[each["method"]].create(options)),
            }
            for each in self._analyses
        ]
        return {
            "Name": "made",
            "Design": design | {"Unasked": [], "ConfoundsAlone": None} | self.design,
            "Analyses": analyses,
            "Notes": [],
            "Code": "",
            "Inputs": {},
            "Models": [],
            "Created": "2026-01-02T03:04:05Z",
            "Simulated": False,
            "Settings": options,
            "Software": {"bids-conn": "1.2.3"},
            "Connectomes": [self._connectome(key, options["features"]) for key in self._keys],
        } | self.record

    def _connectome(self, key, features):
        parts = [
            {"Name": name, "Kind": _KINDS.get(name.partition("-")[0], "weights")}
            for name in key["connectome"].split("+")
        ]
        size = len(self.names)
        return {"Connectome": key["connectome"], "Atlas": key["atlas"], "Features": features} | {
            "NodeCount": size,
            "EdgeCount": size * (size - 1) // 2,
            "Modalities": parts,
        }

    def _sample(self):
        n, size = self.participants, len(self.names)
        self.ids = [f"sub-{i:02}" for i in range(n)]
        self.truth = np.resize(self.groups, n)
        sample = {"participant_id": self.ids, "group": self.truth, "mean_fd": self.rng.random(n)}
        points = self.rng.uniform(-55, 55, (size, 3)) if self.placed else np.full((size, 3), np.nan)
        nodes = pd.DataFrame(points, columns=list("xyz")).assign(
            name=self.names,
            hemisphere=np.resize(["L", "R"], size),
            network=np.resize(self.networks, size) if self.networks else None,
        )
        typical = {"participant_id": self.ids, "typicality": self.rng.random(n), "outlier": False}
        return {
            "sample": pd.DataFrame(sample),
            "nodes": pd.concat([nodes.assign(**key) for key in self._keys]),
            "quality": pd.concat([pd.DataFrame(typical | key) for key in self._keys]),
        }

    def _predictions(self):
        keys = [each for each in self._analyses if each["cv"]]
        if not keys:
            return {}
        tested = self.p_fwer if self.permutations else np.nan
        figures = dict.fromkeys(["accuracy", "balanced_accuracy", "auc"], self.accuracy)
        figures |= dict.fromkeys(["sensitivity", "specificity"], self.accuracy)
        figures |= {"ci_low": self.accuracy - 0.1, "ci_high": self.accuracy + 0.1}
        figures |= {"p_value": tested / 2, "p_fwer": tested, "permutations": self.permutations}
        scores = (self.truth == self.groups[1]) - 0.5 + self.rng.normal(0, 0.5, self.participants)
        predicted = {"participant_id": self.ids, "true": self.truth, "score": scores}
        predicted["predicted"] = np.array(self.groups)[(scores > 0).astype(int)]
        null = {"balanced_accuracy": self.rng.normal(0.5, 0.05, self.permutations)}
        by_site = {"n": 10, "n_positive": 4, "accuracy": 0.7, "balanced_accuracy": 0.7}
        return {
            "performance": pd.DataFrame([{**k, **figures, "n": self.participants} for k in keys]),
            "predictions": pd.concat([pd.DataFrame(predicted | key) for key in keys]),
            "null": pd.concat([pd.DataFrame(null).assign(**key) for key in keys]),
            "sites": pd.DataFrame([{**k, "site": s, **by_site} for k in keys for s in self.sites]),
        }

    def _edges(self):
        """The edge of rank r (from 0) has |d| = 2 / (1 + r), positive if r is even."""
        pairs = self.rng.permutation(np.column_stack(np.triu_indices(len(self.names), 1)))
        rank = np.arange(len(pairs))
        named = pd.DataFrame(np.array(self.names, dtype=object)[pairs], columns=_PAIR)
        named["term"] = "diagnosis"
        p = np.where(rank < self.found, 0.03, 0.6) if self.permutations else np.nan
        one = named.assign(
            score=1 / (1 + rank),
            cohens_d=2 * (-1) ** rank / (1 + rank),
            higher_in=np.resize(self.groups[::-1], len(rank)),
            p_fwer=p,
            # These are small for every edge, and must never make a finding.
            p_selected=0.01,
            fisher_p=1e-6 * (1 + rank),
            selected_share=(rank < 5) * 1.0,
            component=np.where(rank < self.found, 1, np.nan),
        )
        edges = pd.concat(
            one.assign(**key, modality=key["connectome"].split("+")[0]) for key in self._analyses
        )
        values = pd.concat(
            named.head(12)
            .assign(**key, modality=modality)
            .merge(pd.DataFrame({"participant_id": self.ids}), how="cross")
            for key in self._keys
            for modality in key["connectome"].split("+")
        )
        values["value"] = self.rng.normal(size=len(values))
        motion = named.assign(correlation=self.rng.normal(0, 0.2, len(rank)))
        motion["distance"] = self.rng.uniform(10, 140, len(rank)) if self.placed else np.nan
        return {
            "edges": edges,
            "agreement": agreement(edges, "cohens_d"),
            "ranking": reproducible_ranking(
                edges[edges["connectome"].str.match("[lr]h-")], "cohens_d"
            ),
            "edge_values": values,
            "signatures": values.assign(colour=np.resize([0, 1, 1, 2], len(values))),
            "motion": motion.assign(**self._keys[0]),
        }


def overall_of(tables):
    """Return ``overall.tsv`` as if the families always agreed, and so cost nothing."""
    sources = {"prediction": "performance", "edges": "edges", "networks": "networks"}
    best = {k: tables[t]["p_fwer"].min() for k, t in sources.items() if len(tables.get(t, ()))}
    best["overall"] = pd.Series(best).min()
    return pd.DataFrame(best.items(), columns=["family", "p_value"])


def applied(**choices):
    """Return an analysis by saved models, which has no edges and no scheme."""
    changes = dict.fromkeys(
        ["edges", "agreement", "edge_values", "signatures", "motion", "quality"],
        lambda table: table.head(0),
    )
    changes |= dict.fromkeys(["performance", "predictions", "null"], lambda t: t.assign(cv=None))
    record = {"AppliedModel": {"Folder": "/models", "Participants": 200}}
    return Made(record=record, changes=changes | choices.pop("changes", {}), **choices)


def unscored(participants, group=None):
    """Return applied models' predictions for people of one group, or of no known one."""
    untested = dict.fromkeys(["balanced_accuracy", "p_value", "p_fwer"], np.nan)
    changes = {
        "sample": lambda table: table.assign(group=group),
        "predictions": lambda table: table.assign(true=group, cv=None),
        "performance": lambda table: table.assign(**untested, permutations=0, cv=None),
        "null": lambda table: table.head(0),
    }
    options = {} if group else {"target": None}
    return applied(participants=participants, changes=changes, options=options)


def hostile(**choices):
    """Return an analysis in which everything that a user names looks like markup."""
    balance = pd.DataFrame(
        {"column": HOSTILE, "negative": "<i>", "positive": "</td>", "p_value": 0.01}
    ).assign(adjusted="no")
    excluded = pd.DataFrame({"kind": "participant", "id": HOSTILE, "reason": HOSTILE})
    return Made(
        names=tuple(HOSTILE),
        networks=tuple(HOSTILE[:3]),
        groups=("<b>", "$x^$"),
        sites=tuple(HOSTILE),
        found=15,
        design={"Target": "a&b", "Confounds": [r"c\d", "_x_ *y*"]},
        record={"Name": "<u>name", "Notes": [HOSTILE[3]]},
        changes={"balance": lambda _: balance, "excluded": lambda _: excluded},
        **choices,
    )


def verdict(saved):
    return write_verdict(WordedFindings(saved)).text()


def draw_figures(saved):
    with house_style():
        return {
            plate.name: plate.figure for own in drawings(WordedFindings(saved)) for plate in own
        }
