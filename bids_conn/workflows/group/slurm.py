"""A Dask cluster of SLURM jobs, closed to everyone but the user who starts it."""

import logging
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from dask_jobqueue.slurm import SLURMCluster, SLURMJob
from distributed import Security, Status

from bids_conn.errors import DataError, TemporaryError, UsageError, closest
from bids_conn.io.files import read_text

logger = logging.getLogger(__name__)

_DEFAULTS = {"jobs": 4, "cores": 8, "walltime": "04:00:00", "job_name": "bids-conn"}
_SPELLINGS = {"partition": "queue", "time": "walltime", "mem": "memory"}
_NUMBERS = ("jobs", "cores", "job_cpu", "death_timeout")
_LISTS = ("job_extra_directives", "job_directives_skip", "job_script_prologue", "worker_extra_args")
_TEXTS = (
    *("queue", "account", "walltime", "memory", "job_mem", "job_name", "interface", "python"),
    *("local_directory", "log_directory", "shebang"),
)
_MEGABYTES_A_CORE = 4000
#: Dask's status pages know no password, so they are kept off the network.
_STATUS_PAGES = "127.0.0.1:0"


def read_options(config: Path | None, work_dir: Path) -> dict[str, Any]:
    """Return ``jobs`` and the arguments of dask-jobqueue's ``SLURMCluster``."""
    if not shutil.which("sbatch"):
        raise UsageError(
            "--scheduler slurm needs sbatch, which is not found here. Inside a container it "
            "seldom is: start Dask's scheduler and workers from the image, and give their address."
        )
    options: dict[str, Any] = _DEFAULTS | (_read_config(config) if config else {})
    return {
        "memory": f"{_MEGABYTES_A_CORE * options['cores']}MB",
        "log_directory": str(work_dir / "slurm"),
        "python": _python(work_dir),
    } | options


def _read_config(config: Path) -> dict[str, Any]:
    try:
        # As text, since YAML reads 12:00:00 as a number in base 60.
        given = yaml.load(read_text(config), yaml.BaseLoader) or {}
        given = given.get("jobqueue", {}).get("slurm", given)
        named = {key.lower().replace("-", "_"): value for key, value in given.items()}
    except (yaml.YAMLError, AttributeError) as error:
        raise DataError(
            f"{config} must hold settings such as 'partition: short' and 'jobs: 4', one a line. "
            "Mend it."
        ) from error
    options = {_SPELLINGS.get(key, key): value for key, value in named.items()}
    options = {key: value for key, value in options.items() if value not in ("", "null", "~")}
    for key, value in options.items():
        if key in _LISTS and isinstance(value, str | list):
            options[key] = [value] if isinstance(value, str) else value
        elif key not in (known := (*_NUMBERS, *_TEXTS, *_LISTS)):
            raise UsageError(
                f"{config}: '{key}' is not a setting. {closest(key, [*known, *_SPELLINGS])}"
                "Give any other option of sbatch under job_extra_directives."
            )
        elif not isinstance(value, str):
            raise DataError(f"{config}: '{key}' takes one value. Mend it.")
        elif key in _NUMBERS:
            if not value.isdecimal() or not int(value):
                raise DataError(f"{config}: '{key}' must be a whole number above 0. Mend it.")
            options[key] = int(value)
        elif key == "memory" and value.isdecimal():  # megabytes to sbatch, but bytes to Dask
            options[key] = f"{value}MiB"
    return options


def _python(work_dir: Path) -> str:
    """Return the command that starts this very Python on another node."""
    image = os.environ.get("SINGULARITY_CONTAINER")  # Apptainer sets it too
    program = "apptainer" if "APPTAINER_CONTAINER" in os.environ else "singularity"
    inside = [program, "exec", "--cleanenv", "--bind", str(work_dir), image] if image else []
    return shlex.join([*inside, sys.executable])


@contextmanager
def slurm_cluster(options: dict[str, Any], work_dir: Path) -> Iterator[Any]:
    """Submit the jobs and yield their cluster. They are cancelled on leaving.

    Whoever can talk to a Dask scheduler or worker can run code as its owner. So all of them demand
    a key, which is made for this run and lies in a folder that only the user can read.
    """
    work_dir.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="key-", dir=work_dir) as folder:
        arguments = dict(options)
        jobs = arguments.pop("jobs")
        try:
            cluster = SLURMCluster(
                job_cls=_QuotingJob,  # type: ignore[arg-type]
                processes=arguments["cores"],  # one thread each
                security=_make_key(Path(folder)),
                scheduler_options={"dashboard": False, "dashboard_address": _STATUS_PAGES},
                silence_logs=logging.CRITICAL,
                **arguments,
            )
        except (ValueError, RuntimeError) as error:
            cause = str(error.__cause__ or error).strip().splitlines()[0].rstrip(".")
            raise UsageError(f"{cause}. Mend --scheduler-config.") from error
        with cluster:
            _submit(cluster, jobs)
            yield cluster


def watch_queue(cluster: Any) -> Callable[[], None]:
    """Return a check that raises once SLURM holds none of the cluster's jobs."""
    ours = {job.job_id for job in cluster.workers.values()}

    def check() -> None:
        command = ["squeue", "--noheader", "--format=%i", f"--user={os.getuid()}"]
        queue = subprocess.run(command, capture_output=True, text=True, check=False)
        if queue.returncode == 0 and ours.isdisjoint(queue.stdout.split()):
            raise TemporaryError(
                "Every SLURM job has ended: at its time limit, or for a cause in its log in "
                f"{cluster.new_spec['options']['log_directory']}. Finished work is kept: the same "
                "command goes on from there."
            )

    return check


class _QuotingJob(SLURMJob):
    """Quotes the paths that dask-jobqueue would put into its job script as they are."""

    def __init__(self, *args: Any, security: Any, log_directory: str, **options: Any) -> None:
        Path(log_directory).mkdir(parents=True, exist_ok=True)
        log = f"{log_directory.replace('%', '%%')}/%j.log".replace('"', r"\"")
        key = ["--tls-key", security.tls_worker_key, "--tls-cert", security.tls_worker_cert]
        key += ["--tls-ca-file", security.tls_ca_file]
        ours = {
            "job_extra_directives": [f'--output="{log}"'],
            "worker_extra_args": [
                shlex.join([*key, "--no-dashboard", "--dashboard-address", _STATUS_PAGES])
            ],
        }
        if options.get("local_directory"):  # may well be $TMPDIR
            options["local_directory"] = f'"{options["local_directory"]}"'
        added = {name: [*first, *options.get(name, [])] for name, first in ours.items()}
        super().__init__(*args, **options | added)

    async def start(self) -> None:
        try:
            await super().start()
        except (RuntimeError, OSError):
            self.status = Status.failed  # or the cluster could not be closed
            raise


def _make_key(folder: Path) -> Any:
    key, certificate = str(folder / "key.pem"), str(folder / "certificate.pem")
    request = "openssl req -x509 -newkey rsa:2048 -nodes -days 365 -subj /CN=bids-conn"
    try:
        command = [*request.split(), "-keyout", key, "-out", certificate]
        subprocess.run(command, capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise TemporaryError(
            f"openssl made no key for the cluster in {folder}. Check that it is installed, and "
            "that the work folder has room."
        ) from error
    files = {
        f"tls_{role}_{kind}": path
        for role in ("client", "scheduler", "worker")
        for kind, path in (("key", key), ("cert", certificate))
    }
    return Security(require_encryption=True, tls_ca_file=certificate, **files)


def _submit(cluster: Any, count: int) -> None:
    """Wait for SLURM to accept the jobs, so that a refusal is not waited out."""

    async def scale() -> None:
        while len(cluster.worker_spec) < count:
            cluster.worker_spec.update(cluster.new_worker_spec())
        await cluster._correct_state()

    try:
        cluster.sync(scale)
    except (RuntimeError, OSError) as error:
        said = " ".join(str(error).rpartition("stderr:")[2].split())
        raise UsageError(
            f"SLURM refused a job ({said}). Check that sbatch works here, and --scheduler-config."
        ) from error
    logger.info("Submitted %d SLURM job(s).", count)
