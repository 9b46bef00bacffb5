"""However a run is divided or interrupted, its tables are the same, and nothing stale is used."""

import resource
import shutil
import signal

import numpy as np
import psutil
import pytest

from bids_conn.analysis.engine import Analysis, Engine
from bids_conn.cli.main import main
from bids_conn.data.design import Design, Term
from bids_conn.data.features import Features
from bids_conn.io.store import records
from bids_conn.io.store.records import Checkpoints
from bids_conn.models.registry import METHODS
from bids_conn.resampling.batches import local_executor
from tests.workflows.group.small_study import (
    MATRICES,
    batches,
    group_arguments,
    import_study,
    start,
    tables,
    wait_until,
    write_study,
)

OPTIONS = [
    *("--method", "elrc", "forest", "logistic", "--trees", "10", "--ensemble-size", "2"),
    *("--cv", "3", "--permutations", "150"),
]
pytestmark = pytest.mark.usefixtures("without_figures")


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return import_study(tmp_path_factory.mktemp("resume"))


def ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def stop(run, how):
    """Signal the command alone, and return its output once all that it started has ended."""
    workers = psutil.Process(run.pid).children(recursive=True)
    assert len(workers) >= 2
    run.send_signal(how)
    try:
        wait_until(lambda: all(map(ended, workers)), 20)
    finally:
        for worker in workers:
            if not ended(worker):
                worker.kill()
    return run.communicate(timeout=20)[0]


@pytest.mark.parametrize(
    ("how", "code", "confounds"), [(signal.SIGKILL, -9, "none"), (signal.SIGTERM, 143, "age")]
)
def test_a_killed_run_leaves_no_worker_and_resumes(study, capsys, how, code, confounds):
    options = [*OPTIONS, "--confounds", confounds]
    assert main(group_arguments(study, f"whole-{confounds}", *options)) == 0
    arguments = group_arguments(study, how.name, *options, "--nprocs", "2")
    run = start(arguments)
    wait_until(lambda: len(batches(study, how.name)) > 8 or run.poll() is not None)
    assert "Traceback" not in stop(run, how)
    assert run.returncode == code
    kept = len(batches(study, how.name))
    assert kept < len(batches(study, f"whole-{confounds}"))
    assert not (study / "out/group" / how.name).exists()

    assert main(arguments) == 0
    assert f"Reusing {kept} of" in capsys.readouterr().out
    assert tables(study, how.name) == tables(study, f"whole-{confounds}")


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_participant_level_leaves_no_worker(tmp_path, how):
    study = write_study(tmp_path / "study", people=300)
    run = start([str(study), str(tmp_path / "out"), "participant", *MATRICES, "--nprocs", "2"])
    wait_until(lambda: any(tmp_path.glob("out/sub-*")) or run.poll() is not None)
    assert "Traceback" not in stop(run, how)


def test_a_full_disk_keeps_the_earlier_analysis_and_resumes(study, capsys):
    options = ["--method", "logistic", "--permutations"]
    assert main(group_arguments(study, "full", *options, "20")) == 0
    earlier = tables(study, "full")
    arguments = group_arguments(study, "full", *options, "500")
    # First no batch fits, and then only the larger tables do not.
    for size in (200, max(path.stat().st_size for path in batches(study, "full")) * 4):
        run = start(
            arguments,
            preexec_fn=lambda size=size: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size)),
        )
        said = run.communicate(timeout=120)[0]
        assert (run.returncode, "Traceback" in said, "Free space" in said) == (74, False, True)
        assert tables(study, "full") == earlier
    assert main(arguments) == 0
    assert "Reusing" in capsys.readouterr().out
    assert main(group_arguments(study, "roomy", *options, "500")) == 0
    assert tables(study, "full") == tables(study, "roomy")


def test_array_jobs_share_one_output_folder(study, tmp_path):
    places = [str(study / "study"), str(tmp_path), "participant", *MATRICES, "--nprocs", "1"]
    runs = [start([*places, "--participant-label", f"0{number}"]) for number in range(3)]
    for run in runs:
        said = run.communicate(timeout=120)[0]
        assert run.returncode == 0, said
    written = [path.relative_to(tmp_path) for path in tmp_path.glob("sub-*/*/*.tsv")]
    assert len(written) == 3
    for name in written:
        assert (tmp_path / name).read_bytes() == (study / "out" / name).read_bytes()


def evaluate(store, *, permutations=200, seed=0, shift=0.0, trees=10, cv=3, **design):
    """Return the forest's null distribution, and how many label vectors were run for it."""
    values = np.random.default_rng(0).normal(size=(24, 10))
    values[0, 0] += shift
    target = Term.factor(design.pop("labels", np.arange(24) % 2))
    engine = Engine(Design.create(target, **design), permutations, seed, 1, store)
    ran = []

    def counting(tasks, jobs):
        ran.extend(len(job.labels) for job in jobs if job.computation == 0 and not job.piece)
        return local_executor(1)(tasks, jobs)

    analysis = Analysis(Features(values), METHODS["forest"].create({"trees": trees}), cv)
    return list(engine.evaluate([analysis], counting)[0].null), sum(ran)


@pytest.mark.parametrize("design", [{}, {"covariates": np.arange(24.0), "sites": [0, 1, 2] * 8}])
def test_more_permutations_add_to_those_done(tmp_path, design):
    store = Checkpoints(tmp_path)
    assert evaluate(store, **design)[1] == 201
    assert evaluate(store, **design)[1] == 0
    null, ran = evaluate(store, permutations=400, **design)
    assert 200 <= ran < 300  # a last batch that was not full is run again
    assert null == evaluate({}, permutations=400, **design)[0]


@pytest.mark.parametrize(
    "change",
    [
        {"seed": 1},
        {"shift": 1e-9},
        {"trees": 11},
        {"cv": 4},
        {"labels": np.arange(24) // 12},
        {"covariates": np.arange(24.0)},
        {"sites": np.arange(24) // 12},
        {"families": np.arange(24) // 2},
    ],
    ids=lambda change: next(iter(change)),
)
def test_nothing_is_reused_after_a_change(change):
    store = {}
    evaluate(store, permutations=20)
    assert evaluate(store, permutations=20, **change)[1] == 21


def test_a_damaged_batch_is_run_again(tmp_path):
    null, _ = evaluate(Checkpoints(tmp_path), permutations=20)
    for number, path in enumerate(tmp_path.rglob("*.npz")):
        path.write_bytes(path.read_bytes()[: 100 * (number % 2)])
    assert evaluate(Checkpoints(tmp_path), permutations=20) == (null, 21)


def test_other_code_has_another_fingerprint(tmp_path, monkeypatch):
    shutil.copytree(
        records.PACKAGE, tmp_path / "copy", ignore=shutil.ignore_patterns("__pycache__")
    )
    monkeypatch.setattr(records, "PACKAGE", tmp_path / "copy")
    before = records.code_fingerprint.__wrapped__()
    records.folders_digest.cache_clear()
    with (tmp_path / "copy/models/forest/tree.py").open("a") as source:
        source.write("#")
    assert records.code_fingerprint.__wrapped__() != before
