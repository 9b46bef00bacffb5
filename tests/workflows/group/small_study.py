"""A small study of imported matrices, and the real command run on it."""

import subprocess
import sys
import time

import numpy as np
import pandas as pd

from bids_conn.cli.main import main

COMMAND = [sys.executable, "-m", "bids_conn"]
MATRICES = ["--matrices", "net=sub-{subject}.csv"]


def matrix(rng, patient, nodes=8):
    upper = np.triu(rng.normal(size=(nodes, nodes)), 1)
    upper[0, 1] += 4 * patient
    return upper + upper.T


def write_study(folder, people=24, nodes=8):
    folder.mkdir(parents=True)
    rng = np.random.default_rng(0)
    names = [f"sub-{number:02d}" for number in range(people)]
    for number, name in enumerate(names):
        np.savetxt(folder / f"{name}.csv", matrix(rng, number % 2, nodes), delimiter=",")
    columns = {"group": ["control", "patient"] * (people // 2), "age": rng.normal(40, 9, people)}
    table = pd.DataFrame({"participant_id": names, **columns})
    table.to_csv(folder / "participants.tsv", sep="\t", index=False)
    return folder


def import_study(folder, **sizes):
    """Return a folder with ``study`` and the participant level's ``out``."""
    study = write_study(folder / "study", **sizes)
    assert main([str(study), str(folder / "out"), "participant", *MATRICES, "--nprocs", "1"]) == 0
    return folder


def group_arguments(folder, name, *options):
    """Each name has its own analysis and its own work folder."""
    places = [folder / "study", folder / "out", "group", "-w", folder / name]
    named = ["--target", "group", "--analysis-name", name, "--nprocs", "1"]
    return list(map(str, [*places, *named, *options]))


def tables(folder, name):
    found = {path.name: path.read_bytes() for path in (folder / "out/group" / name).glob("*.tsv")}
    assert found["performance.tsv"].count(b"\n") > 1
    return found


def batches(folder, name):
    return list((folder / name).glob("permutations/*/*/[0-9]*.npz"))


def start(arguments, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen([*COMMAND, *arguments], **pipes, **options)


def wait_until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)
