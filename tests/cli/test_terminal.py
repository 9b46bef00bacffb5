import errno
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import pytest

from bids_conn.cli.terminal import run_command
from bids_conn.runtime import folders
from bids_conn.runtime.folders import find_writable_folders
from bids_conn.runtime.source import PACKAGE


@pytest.mark.parametrize(
    ("fault", "code", "said"),
    [
        (OSError(errno.ENOSPC, "No space", "a.tsv"), 74, "a.tsv: No space. Free space"),
        (OSError(errno.EROFS, "Read-only", "out"), 73, "can be written to"),
        (OSError(errno.ENOENT, "Absent", "a.tsv"), 66, "Check the path"),
        (MemoryError(), 75, "more memory"),
        (BrokenProcessPool(), 75, "was killed"),
        (KeyboardInterrupt(), 130, "Finished work is kept"),
    ],
)
def test_faults_become_exit_codes(capsys, fault, code, said):
    def fail():
        raise fault

    assert run_command(fail) == code
    assert said in capsys.readouterr().err


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_log_on_a_full_disk_leaves_the_exit_code():
    with Path("/dev/full").open("w") as full:
        assert subprocess.call([sys.executable, "-m", "bids_conn"], stderr=full) == 64


@pytest.fixture
def homeless(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {"HOME": str(tmp_path / "absent")})
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path / f"bids-conn-{os.getuid()}"


def test_an_absent_home_is_replaced(homeless, tmp_path):
    find_writable_folders(tmp_path / "work")
    assert Path.home() == Path(os.environ["MPLCONFIGDIR"]).parent == homeless
    assert not (tmp_path / "work").exists()


def test_a_temporary_folder_that_others_can_write_to_is_not_used(homeless):
    homeless.mkdir()
    homeless.chmod(0o777)
    assert folders.private_temporary() is None


#: The standard library is loaded first, since it would look for Windows's own modules.
AS_ON_WINDOWS = """
import concurrent.futures.process, logging.handlers, os, pkgutil, runpy, sys, tempfile, uuid
sys.platform = "win32"
sys.modules.update(dict.fromkeys(["fcntl", "grp", "pwd", "resource", "termios", "numpy"]))
del os.fork, os.register_at_fork, os.getuid
entry = sys.argv.pop(1)
if ":" in entry:
    sys.exit(pkgutil.resolve_name(entry)())
runpy.run_module(entry, run_name="__main__")
"""
SCRIPTS = re.findall(r"= (\S+:main)", (PACKAGE.parent / "setup.cfg").read_text())


@pytest.mark.parametrize(
    "entry",
    [*SCRIPTS, "bids_conn", "bids_conn.cli.precompile", "bids_conn.cli.platforms.brainlife"],
)
def test_windows_is_sent_to_wsl_or_docker(tmp_path, entry):
    command = [sys.executable, "-c", AS_ON_WINDOWS, entry, "in", "out", "participant"]
    environment = os.environ | {"PYTHONPATH": str(PACKAGE.parent)}
    ended = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert ended.returncode == 64
    assert re.fullmatch(r"Error: .*WSL.*Docker.*\n", ended.stderr)
