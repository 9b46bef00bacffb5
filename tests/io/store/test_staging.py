"""Hidden folders of unfinished analyses."""

import subprocess
import sys

from bids_conn.io.store.results import staged

KILLED = """
import os, pathlib, sys
from bids_conn.io.store.results import staged
with staged(pathlib.Path(sys.argv[1])) as folder:
    (folder / "half.tsv").touch()
    os.kill(os.getpid(), 9)
"""


def test_what_a_killed_run_left_goes_and_a_live_run_s_folder_stays(tmp_path):
    subprocess.run([sys.executable, "-c", KILLED, str(tmp_path / "a")], check=False)
    (left,) = tmp_path.glob(".partial-*/half.tsv")
    with staged(tmp_path / "a") as live:
        assert not left.parent.exists()
        with staged(tmp_path / "b"):
            assert live.is_dir()
    assert list(tmp_path.iterdir()) == []
