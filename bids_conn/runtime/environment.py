"""Set the process up for a cluster or a container, before the libraries read their settings."""

import os
import tempfile
from pathlib import Path

from bids_conn.runtime import folders

_THREAD_VARIABLES = (
    *("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"),
    *("BLIS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS", "NUMEXPR_NUM_THREADS"),
)


def use_one_thread() -> None:
    """Keep libraries from starting a thread for every core of the machine: ``--nprocs`` rules."""
    os.environ.update(dict.fromkeys(_THREAD_VARIABLES, "1"))


def find_writable_folders(work_dir: Path) -> None:
    """Point the libraries away from a temporary or home folder that is read-only or absent."""
    usual = (os.environ.get("TMPDIR"), "/tmp", "/var/tmp")
    # Python's own last resort is the current folder, which may be the input.
    if not any(os.access(folder, os.W_OK) for folder in usual if folder):
        (work_dir / "tmp").mkdir(parents=True, exist_ok=True)
        tempfile.tempdir = os.environ["TMPDIR"] = str(work_dir / "tmp")
    home = folders.home()
    if home and folders.is_writable(home):
        return
    spare = folders.private_temporary() or Path(tempfile.mkdtemp())
    os.environ.setdefault("MPLCONFIGDIR", str(spare / "matplotlib"))
    if not home:
        os.environ["HOME"] = str(spare)
    # A read-only TemplateFlow folder is still good for the atlases that it holds.
    elif not os.access(Path(folders.user_cache() or home, "templateflow"), os.R_OK):
        os.environ.setdefault("TEMPLATEFLOW_HOME", str(spare / "templateflow"))
