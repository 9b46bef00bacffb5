"""Keep the participants' pages and the index up to date."""

import logging
from collections.abc import Collection, Sequence

from filelock import FileLock

from bids_conn.errors import BidsConnError
from bids_conn.io.phenotypes.columns import listed_measures
from bids_conn.io.phenotypes.joining import read_participants
from bids_conn.io.phenotypes.known_columns import Role
from bids_conn.io.phenotypes.request import TableRequest
from bids_conn.io.store.records import read_records
from bids_conn.reports.index import with_pages, write_index
from bids_conn.reports.participant.summary import Summary, Surroundings
from bids_conn.settings import Resources
from bids_conn.workflows.participant.runner.bookkeeping import page_is_old
from bids_conn.workflows.participant.runner.execution import write_pages

logger = logging.getLogger(__name__)


def update_pages(
    participants: Sequence[str], changed: Collection[str], settings: Resources
) -> None:
    """Write those of the run's pages that are out of date, and any whose links to them are."""
    # The jobs of an array take turns, or two neighbours could each miss the other's page.
    with FileLock(settings.work_dir / "pages.lock"):
        _update(participants, changed, settings)


def _update(participants: Sequence[str], changed: Collection[str], settings: Resources) -> None:
    output_dir = settings.output_dir
    gone = {name for name in changed if not read_records(output_dir, name, skip_damaged=True)}
    for name in gone:
        (output_dir / f"{name}.html").unlink(missing_ok=True)
    everyone = sorted({*with_pages(output_dir), *participants} - gone)
    own = set(everyone if gone else participants)
    motion, old = _motion(settings, everyone), {}
    for previous, name, following in zip(
        [None, *everyone], everyone, [*everyone[1:], None], strict=False
    ):
        if own.intersection([previous, name, following]):
            now = Surroundings(previous, following, motion.get(name))
            summary = Summary.load(output_dir, name)
            is_stale = not summary or summary.surroundings != now
            if is_stale or (name in own and (name in changed or page_is_old(output_dir, name))):
                old[name] = now
    write_pages(old, settings)
    if old or gone or not (output_dir / "index.html").exists():
        write_index(output_dir)


def _motion(settings: Resources, everyone: Sequence[str]) -> dict[str, float]:
    """Imported series bring no motion, but the table often has it. The group level judges that."""
    if not (path := settings.bids_dir / "participants.tsv").is_file():
        return {}
    try:
        found = listed_measures(read_participants([path], TableRequest(set(everyone))), Role.MOTION)
    except BidsConnError as error:
        logger.info("The pages show no head motion from the participants table. %s", error)
        return {}
    return dict(found[0].dropna().items()) if found else {}
