"""Reruns, job arrays, limits and failures of the machinery itself."""

import errno
import logging
import multiprocessing
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from bids_conn.errors import DataError, OutputError, ReadWriteError, UsageError
from bids_conn.io.store.matrices import find_matrices, read_exclusions, read_matrix
from bids_conn.runtime import limits
from bids_conn.settings import Resources
from bids_conn.workflows.participant import importing
from bids_conn.workflows.participant.runner import execution
from bids_conn.workflows.participant.runner.jobs import Algorithm, Job
from tests.workflows.participant.participant_study import run, settings_for, snapshot, write_series

TEMPLATE = {"timeseries": "sub-{subject}.txt"}


def changed_by_rerun(root):
    before = snapshot(root / "out")
    run(root, **TEMPLATE)
    return {
        path.name[:5] for path, state in snapshot(root / "out").items() if before.get(path) != state
    }


def test_a_rerun_redoes_only_what_changed_and_restores_what_was_deleted(tmp_path):
    series = write_series(tmp_path, "abc")
    _, second, _ = run(tmp_path, **TEMPLATE)
    assert changed_by_rerun(tmp_path) == set()
    np.savetxt(tmp_path / "in/sub-a.txt", series["sub-c"])
    assert changed_by_rerun(tmp_path) == {"sub-a", "index"}
    first = find_matrices(tmp_path / "out")[0]
    np.testing.assert_allclose(read_matrix(first)[1], np.corrcoef(series["sub-c"].T), atol=1e-9)
    second.path.unlink()
    (tmp_path / "out/sub-c.html").unlink()
    assert changed_by_rerun(tmp_path) == {"sub-b", "sub-c", "index"}
    assert second.path.exists()


def test_a_participant_who_now_fails_leaves_no_stale_matrix(tmp_path):
    write_series(tmp_path, "abc")
    run(tmp_path, **TEMPLATE)
    (tmp_path / "in/sub-b.txt").write_text("")
    with pytest.raises(DataError, match=r"sub-b\.txt holds no table"):
        run(tmp_path, **TEMPLATE)
    assert [stored.participant for stored in find_matrices(tmp_path / "out")] == ["sub-a", "sub-c"]
    assert read_exclusions(tmp_path / "out")[["kind", "id"]].values.tolist() == [
        ["participant", "sub-b"]
    ]


def test_a_removed_run_loses_its_matrix_but_a_participant_cleared_off_the_disk_does_not(tmp_path):
    write_series(tmp_path, ["a_1", "a_2", "b_1"])
    run(tmp_path, timeseries="sub-{subject}_{run}.txt")
    (tmp_path / "in/sub-a_2.txt").unlink()
    (tmp_path / "in/sub-b_1.txt").unlink()
    stored = run(tmp_path, timeseries="sub-{subject}_{run}.txt")
    assert [(s.participant, s.entities["run"]) for s in stored] == [("sub-a", "1"), ("sub-b", "1")]


def test_a_dry_run_lists_the_inputs_and_writes_nothing(tmp_path, caplog):
    write_series(tmp_path, "ab")
    with caplog.at_level(logging.INFO, "bids_conn"):
        run(tmp_path, dry_run=True, **TEMPLATE)
    assert "sub-b.txt (to do)" in caplog.text and "Expected time: about" in caplog.text
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


def test_jobs_of_an_array_share_the_output_and_work_folders(tmp_path):
    write_series(tmp_path, "abcd")
    nodes = tmp_path / "nodes.txt"
    nodes.write_text("p\nq\nr\ns\nt\n")
    run(tmp_path, output_dir=tmp_path / "alone", nodes=nodes, nprocs=2, **TEMPLATE)
    # One participant is even asked for twice, as when a job is requeued.
    options = [{"participant_label": (label,), "nodes": nodes, **TEMPLATE} for label in "abcda"]
    context = multiprocessing.get_context("fork")
    array = [context.Process(target=run, args=(tmp_path,), kwargs=kwargs) for kwargs in options]
    for process in array:
        process.start()
    for process in array:
        process.join(120)
    assert [process.exitcode for process in array] == [0] * 5

    def contents(folder):
        return {path.relative_to(folder): path.read_bytes() for path in snapshot(folder)}

    assert contents(tmp_path / "out") == contents(tmp_path / "alone")


def act(output_dir, name, pause=0.0):
    start = time.time()
    time.sleep(pause)
    if name == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    if name == "buggy":
        raise KeyError("oops")
    (output_dir / name).write_text(f"{start} {time.time()}")
    return [output_dir / name]


def run_acts(root, names, pause, **options):
    settings = settings_for(root, output_dir=root, work_dir=root, nprocs=2, **options)
    jobs = [
        Job(
            name=f"sub-{name}",
            algorithm=Algorithm("act", act, 1),
            arguments={"name": name, "pause": pause},
            inputs=(root / "input",),
            seconds=10,
        )
        for name in names
    ]
    execution.run_jobs(jobs, settings.only(Resources))


def test_a_killed_worker_or_a_bug_costs_only_its_own_job(tmp_path):
    run_acts(tmp_path, ["killed", "a", "buggy", "b"], 0.2)
    reasons = read_exclusions(tmp_path).set_index("id")["reason"]
    assert list(reasons.index) == ["sub-buggy", "sub-killed"]
    assert "KeyError" in reasons["sub-buggy"] and "killed" in reasons["sub-killed"]
    assert (tmp_path / "a").exists() and (tmp_path / "b").exists()


def test_jobs_that_would_pass_the_memory_limit_together_take_turns(tmp_path):
    run_acts(tmp_path, "ab", 0.3, mem=500)
    first, second = sorted(np.loadtxt(tmp_path / name).tolist() for name in "ab")
    assert first[1] <= second[0]


def test_a_full_disk_is_reported_and_earlier_results_stay(tmp_path, monkeypatch):
    write_series(tmp_path, "a")
    (stored,) = run(tmp_path, **TEMPLATE)
    os.utime(tmp_path / "in/sub-a.txt", ns=(0, 0))

    def fill(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(importing, "store_functional", fill)
    with pytest.raises(ReadWriteError, match=r"failed \(No space left on device\)\. Free"):
        run(tmp_path, **TEMPLATE)
    assert stored.path.exists()


def test_limits_are_checked_before_anything_is_written(tmp_path, monkeypatch):
    write_series(tmp_path, "abc")
    with pytest.raises(UsageError, match=r"Give --mem \d+ or more"):
        run(tmp_path, mem=100, **TEMPLATE)
    monkeypatch.setattr(limits, "MAX_PARTICIPANTS", 2)
    with pytest.raises(DataError, match="limit is 2"):
        run(tmp_path, **TEMPLATE)
    assert not (tmp_path / "out").exists()


def test_the_output_may_be_neither_an_input_nor_another_dataset_nor_a_file(tmp_path):
    write_series(tmp_path, "a")
    with pytest.raises(UsageError, match="never written to"):
        run(tmp_path, output_dir=tmp_path / "in", **TEMPLATE)
    (tmp_path / "dataset_description.json").write_text('{"Name": "theirs"}')
    with pytest.raises(OutputError, match="did not write"):
        run(tmp_path, output_dir=tmp_path, **TEMPLATE)
    with pytest.raises(OutputError, match="cannot be written"):
        run(tmp_path, output_dir=tmp_path / "in/sub-a.txt", **TEMPLATE)


def test_only_diffusion_jobs_load_their_libraries():
    code = "import sys, bids_conn.workflows.participant.level; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "numpy" in loaded and not {"dipy", "nitransforms"} & set(loaded)
