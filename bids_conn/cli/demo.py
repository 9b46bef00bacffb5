"""The ``bids-conn-demo`` command: simulate a study with known differences, and analyse it."""

import logging
import shlex
from collections.abc import Sequence
from pathlib import Path

from bids_conn import option_types as values
from bids_conn.cli.main import run_level
from bids_conn.cli.parser import Parser
from bids_conn.cli.terminal import run_command
from bids_conn.errors import OutputError
from bids_conn.io.files import read_json

logger = logging.getLogger(__name__)

#: Fewer permutations and edges than a real study has, so that the demo is over in minutes.
_GROUP_OPTIONS = (
    "--target diagnosis --permutations 199 --connectome func func+dwi lh-thickness rh-thickness "
    "--edges-of Cingulum_Ant_L Cingulum_Ant_R Hippocampus_L entorhinal insula precuneus"
)


def run_demo(argv: Sequence[str] | None) -> None:
    """Simulate ``DIR/study``, and run both levels into ``DIR/out``."""
    parser = Parser(prog="bids-conn-demo", description=__doc__)
    parser.add_argument("folder", metavar="DIR", type=values.path, help="Where to write.")
    parser.add_argument("--nprocs", metavar="N", help="Cores to use; all unless given.")
    parser.add_argument("--simulate-only", action="store_true", help="Write the study, and stop.")
    options = parser.parse_args(argv)
    from bids_conn.simulate import study

    source, output = options.folder / "study", options.folder / "out"
    _refuse_real_data(source)
    logger.info("Simulating a study in %s", source)
    study.write_study(source)
    if options.simulate_only:
        return
    cores = ["--nprocs", options.nprocs] if options.nprocs else []
    for level in (["participant"], ["group", *_GROUP_OPTIONS.split()]):
        arguments = [str(source), str(output), *level, *cores]
        logger.info("\n$ bids-conn %s", shlex.join(arguments))
        run_level(arguments)
    logger.info(
        "\nPlanted in patients: stronger function at %s; fewer streamlines at %s; a thinner left "
        "%s cortex.",
        *(", ".join(map("--".join, pairs)) for pairs in (study.FUNCTIONAL, study.STRUCTURAL)),
        study.THINNER,
    )
    logger.info("In func, other connections follow the columns memory (a score) and genotype.")
    logger.info(
        "%s also has two visits, and a trial of three with dropouts.", source / "sourcedata"
    )


def _refuse_real_data(source: Path) -> None:
    description = source / "dataset_description.json"
    is_demo = description.is_file() and read_json(description).get("Simulated")
    if source.exists() and any(source.iterdir()) and not is_demo:
        raise OutputError(f"{source} holds files that the demo did not write. Choose another DIR.")


def main(argv: Sequence[str] | None = None) -> int:
    """Run ``bids-conn-demo``, and return its exit code."""
    return run_command(lambda: run_demo(argv))
