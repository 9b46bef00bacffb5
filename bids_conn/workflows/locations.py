"""Check the folders that a command was given, before either level touches them."""

from bids_conn.errors import MissingInputError, UsageError
from bids_conn.io.store.description import check_output_folder
from bids_conn.settings import Resources


def check_folders(settings: Resources) -> None:
    """Refuse an input that is absent, and an output that is an input or another program's."""
    if not settings.bids_dir.is_dir():
        raise MissingInputError(f"The input {settings.bids_dir} is not a folder. Check the path.")
    inputs = {path.resolve() for path in (settings.bids_dir, *getattr(settings, "derivatives", ()))}
    for folder in (settings.output_dir, settings.work_dir):
        if folder.resolve() in inputs:
            raise UsageError(
                f"{folder} is an input, which is never written to. "
                f"Choose another folder, such as {settings.bids_dir}/derivatives/bids-conn."
            )
    check_output_folder(settings.output_dir)
