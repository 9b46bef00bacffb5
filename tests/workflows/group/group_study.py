"""Small studies for the group level's tests, written as the participant level would."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from bids_conn.analysis.dataset import Dataset
from bids_conn.analysis.study.loading import load_study, outline_study
from bids_conn.cli.main import main
from bids_conn.cli.parser import parse_settings
from bids_conn.io.store.matrices import write_matrix
from bids_conn.io.store.results import read_analysis

NODES = [f"n{k}" for k in range(11)]


def symmetric(rng, shift=0.0, nodes=NODES):
    """Correlations whose z between the first two nodes is raised by ``shift``."""
    upper = np.triu(rng.normal(0.2, 0.1, (len(nodes), len(nodes))), 1)
    upper[0, 1] += shift
    return np.tanh(upper + upper.T) + np.eye(len(nodes))


@dataclass
class SmallStudy:
    """An input folder with a participants table, and an output folder with matrices."""

    root: Path
    people: pd.DataFrame

    @classmethod
    def create(cls, root, n=24, shift=0.4, seed=0, first=1, **columns):
        ids = [f"sub-{k:02d}" for k in range(first, first + n)]
        groups = np.resize(["control", "case"], n)
        study = cls(root, pd.DataFrame({"participant_id": ids, "group": groups, **columns}))
        study.save_table()
        rng = np.random.default_rng(seed)
        for name, group in zip(ids, study.people["group"], strict=True):
            study.store(name, symmetric(rng, shift * (group == "case")))
        return study

    @property
    def ids(self):
        return list(self.people["participant_id"])

    def save_table(self):
        (self.root / "in").mkdir(parents=True, exist_ok=True)
        path = self.root / "in" / "participants.tsv"
        self.people.to_csv(path, sep="\t", index=False, na_rep="n/a")

    def store(self, participant, matrix, connectome="func", kind="correlation", **more):
        """Write a matrix. Capitalised keywords go in its sidecar, and the others in its name."""
        nodes = more.pop("nodes", NODES)
        metadata = {key: value for key, value in more.items() if key[0].isupper()}
        entities = {"sub": participant[4:], "atlas": "toy", "stat": connectome.replace("-", "")}
        entities |= {key: value for key, value in more.items() if key not in metadata}
        sources = [self.root / "in" / "participants.tsv"]
        return write_matrix(
            *(self.root / "out", "func", entities, nodes, matrix),
            connectome=connectome,
            kind=kind,
            sources=sources,
            metadata=metadata,
        )[0]

    def remove(self, pattern):
        for path in (self.root / "out").glob(f"sub-*/**/{pattern}"):
            path.unlink()

    def arguments(self, options):
        words = options.split() if isinstance(options, str) else list(options)
        quick = ["--nprocs", "1", "--robustness", "none"]  # a later option wins
        return [str(self.root / "in"), str(self.root / "out"), "group", *quick, *words]

    def run(self, options):
        """Run the command, and return its exit code."""
        return main(self.arguments(options))

    def load(self, options=""):
        """Return who and what would be analysed."""
        target = "" if "--target " in options else "--target group"
        settings = parse_settings(self.arguments(f"{target} {options}"))
        needs_site = "--cv site" if "site" in settings.cv else ""
        study = loaded(settings, needs_site)
        assert len(study.design.sites) == len(study.roster)
        return study

    def saved(self, name="group"):
        return read_analysis(self.root / "out" / "group" / name)


def dataset_of(settings):
    tables, root = settings.participants_file, settings.bids_dir
    return Dataset.from_output(settings.output_dir, tables, bids_dir=root)


def loaded(settings, needs_site=""):
    """Return who and what the group level would analyse."""
    return load_study(outline_study(dataset_of(settings), settings, needs_site=needs_site))


def reasons(study):
    """Why each participant, run or node of a loaded study was left out."""
    return {name: reason for _, name, reason in study.ledger.rows}
