"""Real Dask clusters on the loopback interface. A stand-in for sbatch runs the real job script."""

import json
import os
import shutil
import ssl
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import psutil
import pytest
from distributed import Client, LocalCluster, Security

from bids_conn.cli.main import main
from bids_conn.errors import BidsConnError, TemporaryError
from bids_conn.resampling.batches import Portion
from bids_conn.workflows.group import executor, slurm
from tests.workflows.group.design_studies import DESIGNS
from tests.workflows.group.formula_studies import stored_trial
from tests.workflows.group.small_study import (
    batches,
    group_arguments,
    import_study,
    tables,
    wait_until,
)

METHODS = [
    *("--method", "elrc", "forest", "logistic", "--trees", "10", "--ensemble-size", "2"),
    *("--cv", "3", "--permutations", "150"),
]
QUICK = ["--method", "logistic", "--permutations", "50"]
pytestmark = pytest.mark.usefixtures("without_figures")


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return import_study(tmp_path_factory.mktemp("a cluster's"))


@contextmanager
def local_cluster(workers):
    pages = {"dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with LocalCluster(
        host="127.0.0.1",
        n_workers=workers,
        threads_per_worker=1,
        scheduler_kwargs={"dashboard": False},
        silence_logs=50,
        **pages,
    ) as running:
        yield running


@pytest.fixture(scope="module")
def client():
    with local_cluster(2) as running, Client(running, set_as_default=False) as connected:
        yield connected


def parcels_received(dask_worker):
    """Return how often this worker made or fetched each run's data."""
    keys = [key for entry in dask_worker.transfer_incoming_log for key in entry["keys"]]
    return [keys.count(key) for key in keys if "Parcel" in key]


@pytest.mark.parametrize("confounds", ["none", "age"])
def test_losing_a_worker_changes_no_table(study, client, confounds):
    options, name = [*METHODS, "--confounds", confounds], f"dask-{confounds}"
    assert main(group_arguments(study, f"local-{confounds}", *options)) == 0
    client.wait_for_workers(2, timeout=120)
    address = ["--scheduler", client.scheduler.address]
    workers = client.run(os.getpid)

    def kill_the_holder():
        wait_until(lambda: len(batches(study, name)) > 8)
        holders = next(where for key, where in client.who_has().items() if "Parcel" in key)
        psutil.Process(workers[holders[0]]).kill()
        return len(batches(study, name))

    with ThreadPoolExecutor() as threads:
        done_by_then = threads.submit(kill_the_holder)
        assert main(group_arguments(study, name, *options, *address)) == 0
    assert done_by_then.result() < len(batches(study, name))
    assert tables(study, name) == tables(study, f"local-{confounds}")


@pytest.mark.parametrize("design", DESIGNS)
def test_every_design_gives_the_same_tables_on_a_cluster(design, client, tmp_path):
    make, question, _ = DESIGNS[design]
    made, address = make(tmp_path), client.scheduler.address
    options = f"{question} --trees 10 --ensemble-size 2 --permutations 12 --repeats 2"
    assert made.run(f"{options} --analysis-name local") == 0
    assert (
        made.run(f"{options} --analysis-name dask -w {tmp_path / 'w'} --scheduler {address}") == 0
    )
    assert tables(tmp_path, "dask") == tables(tmp_path, "local")


def test_a_formula_gives_the_same_edges_on_a_cluster(client, tmp_path):
    made, options = stored_trial(tmp_path), "--model arm*session --method edgewise nbs"
    assert made.run(f"{options} --analysis-name local") == 0
    cluster = f"-w {tmp_path / 'w'} --scheduler {client.scheduler.address}"
    assert made.run(f"{options} --analysis-name dask {cluster}") == 0
    local, dask = (made.saved(name).tables["edges"] for name in ("local", "dask"))
    assert local.equals(dask) and local["p_fwer"].min() <= 0.05


def test_data_reach_a_worker_once(study, client):
    client.wait_for_workers(2, timeout=120)
    # Dask's memory manager takes them from a worker that idles during the last 19 batches.
    client.amm.stop()
    client.run(lambda dask_worker: dask_worker.transfer_incoming_log.clear())  # of earlier tests
    address = ["--scheduler", client.scheduler.address]
    assert main(group_arguments(study, "once", *METHODS, *address)) == 0
    counts = [count for each in client.run(parcels_received).values() for count in each]
    assert set(counts) == {1}
    wait_until(lambda: not client.who_has(), 10)  # and do not stay there


def test_a_worker_with_other_code_is_refused(study, client, monkeypatch, capsys):
    monkeypatch.setattr(executor, "code_fingerprint", lambda: "other")
    address = ["--scheduler", client.scheduler.address]
    assert main(group_arguments(study, "other", *QUICK, *address)) == 64
    assert "another version" in capsys.readouterr().err
    assert all("0-0-" in path.name for path in batches(study, "other"))  # only what was timed here


def test_a_scheduler_that_stops_or_is_absent_is_a_temporary_fault(study, monkeypatch, capsys):
    monkeypatch.setattr(executor, "_CONNECT_SECONDS", 1)
    with local_cluster(0) as running, ThreadPoolExecutor() as threads:
        arguments = group_arguments(study, "gone", *QUICK, "--scheduler", running.scheduler_address)
        code = threads.submit(main, arguments)
        wait_until(lambda: len(running.scheduler.tasks) > 1)
        running.close()
        assert code.result(60) == 75
    assert "cluster failed" in capsys.readouterr().err
    assert main(arguments) == 75
    assert "No Dask scheduler answers" in capsys.readouterr().err


def test_results_that_die_with_the_last_worker_are_not_waited_for(monkeypatch):
    monkeypatch.setattr(executor, "_SECONDS_BETWEEN_CHECKS", 0.2)

    def give_up():
        raise TimeoutError

    with local_cluster(1) as running, Client(running, set_as_default=False) as connected:
        task = SimpleNamespace(fingerprint="", run=slice)  # takes three arguments, and does no work
        arriving = executor._execute(connected, give_up, [task], [Portion(0, 0, None)] * 5)
        next(arriving)
        wait_until(lambda: not any(connected.processing().values()))
        running.scale(0)
        wait_until(lambda: not connected.nthreads())
        rest = ThreadPoolExecutor().submit(list, arriving)
        assert isinstance(rest.exception(20), TemporaryError | None)


@pytest.fixture
def programs(tmp_path, monkeypatch):
    """Stand-ins for SLURM's programs: a job is a process group, and its id is that of the group."""
    folder = tmp_path / "bin"
    folder.mkdir()
    scripts = {
        "sbatch": f'cp "$1" {folder}/job; setsid bash {folder}/job >{folder}/log 2>&1 & echo $!',
        "scancel": f'kill -KILL -- "-$1"; echo "$1" >>{folder}/cancelled',
        "squeue": "ps -e -o pid=",
    }
    for name, text in scripts.items():
        (folder / name).write_text(f"#!/bin/bash\n{text}\n")
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    return folder


def on_slurm(folder, **settings):
    path = folder / "slurm.json"
    path.write_text(json.dumps({"interface": "lo", "jobs": 1, "cores": 1} | settings))
    return ["--scheduler", "slurm", "--scheduler-config", path]


needs_linux = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("openssl"), reason="needs Linux and openssl"
)


@needs_linux
def test_slurm_jobs_give_the_same_tables_and_are_cancelled(study, programs):
    options = on_slurm(programs, partition="short", time="12:00:00", mem="3000")
    assert main(group_arguments(study, "slurm", *QUICK, *options)) == 0
    assert main(group_arguments(study, "alone", *QUICK)) == 0
    assert tables(study, "slurm") == tables(study, "alone")
    script = (programs / "job").read_text()
    for expected in ("-p short", "-t 12:00:00", "--mem=3G", "--nthreads 1", "tls://127.0.0.1:"):
        assert expected in script
    assert (programs / "cancelled").exists()
    assert not list((study / "slurm").glob("key-*"))
    # With every batch done, no job is submitted.
    (programs / "job").unlink()
    assert main(group_arguments(study, "slurm", *QUICK, *options)) == 0
    assert not (programs / "job").exists()


@needs_linux
def test_the_scheduler_admits_only_the_holder_of_its_key(programs, tmp_path):
    options = slurm.read_options(on_slurm(programs, python="true")[-1], tmp_path)
    with slurm.slurm_cluster(options, tmp_path) as running:
        (folder,) = tmp_path.glob("key-*")
        assert stat.S_IMODE(folder.stat().st_mode) == 0o700
        assert running.scheduler.http_server.address == "127.0.0.1"
        address = running.scheduler_address
        Client(address, security=running.security, set_as_default=False).close()
        stranger = slurm._make_key(programs)
        stranger.tls_ca_file = running.security.tls_ca_file
        for place, key in ((address, stranger), (address.replace("tls", "tcp"), Security())):
            with pytest.raises((OSError, ssl.SSLError)):
                Client(place, security=key, timeout=1, set_as_default=False)


@needs_linux
def test_jobs_that_are_refused_or_end_are_not_waited_for(study, programs, monkeypatch, capsys):
    monkeypatch.setattr(executor, "_SECONDS_BETWEEN_CHECKS", 0.2)
    (programs / "squeue").write_text("#!/bin/bash\n")
    arguments = group_arguments(study, "ended", *QUICK, *on_slurm(programs, python="false"))
    assert main(arguments) == 75
    assert "Every SLURM job has ended" in capsys.readouterr().err
    (programs / "sbatch").write_text("#!/bin/bash\necho invalid partition >&2; exit 1\n")
    assert main(arguments) == 64
    assert "SLURM refused a job (invalid partition)" in capsys.readouterr().err


def test_ctrl_c_is_not_a_success(programs):
    script = (
        "import pathlib, signal; from bids_conn.workflows.group.executor import *\n"
        "with executor_for('slurm', None, pathlib.Path()): signal.raise_signal(signal.SIGINT)"
    )
    assert (
        b"KeyboardInterrupt"
        in subprocess.run([sys.executable, "-c", script], capture_output=True).stderr
    )


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("partiton: short", "Did you mean 'partition'"),
        ("security: false", "not a setting"),
        ("jobs: 0", "whole number above 0"),
        ("cores: [1, 2]", "takes one value"),
        ("- short", "one a line"),
        ("jobs: [", "one a line"),
    ],
)
def test_faults_in_the_settings_are_named(programs, text, said):
    (programs / "slurm.yaml").write_text(text)
    with pytest.raises(BidsConnError, match=said):
        slurm.read_options(programs / "slurm.yaml", programs)


def test_settings_as_users_write_them(programs, monkeypatch):
    text = (
        "\ufeffjobqueue:\r\n  slurm:\r\n    Time: 12:00:00\r\n    job-extra-directives: --qos=a\r\n"
    )
    (programs / "slurm.yaml").write_text(text)
    monkeypatch.setenv("APPTAINER_CONTAINER", "/my images/bids-conn.sif")
    monkeypatch.setenv("SINGULARITY_CONTAINER", "/my images/bids-conn.sif")
    options = slurm.read_options(programs / "slurm.yaml", programs)
    assert (options["walltime"], options["job_extra_directives"]) == ("12:00:00", ["--qos=a"])
    words = subprocess.check_output(f"printf '%s\\n' {options['python']}", shell=True, text=True)
    assert words.startswith("apptainer\nexec\n")
    assert words.endswith(f"/my images/bids-conn.sif\n{sys.executable}\n")
