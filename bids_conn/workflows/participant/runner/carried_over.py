"""Recognise jobs whose record was written when fingerprints still depended on the code's place.

Such a record names its function with the module. Its result is kept for as long as that function's
code is the one that was checked to give the same result.
"""

from typing import Any

from joblib.hashing import Hasher

from bids_conn.io.store.records import Record
from bids_conn.runtime.source import code_digest
from bids_conn.workflows.participant.runner.fingerprints import file_state
from bids_conn.workflows.participant.runner.jobs import Job

#: Today's :func:`~bids_conn.runtime.source.code_digest` of each job, and its digest then.
_SAME_CODE: dict[str, str] = {}
#: Where the classes of the arguments stood.
_MODULES = {
    "BoldRun": "io.fmriprep",
    "Cleaning": "workflows.participant.bold_job",
    "Counting": "workflows.participant.structural_jobs",
    "Identity": "io.freesurfer_names",
    "Naming": "io.node_rows",
    "Placement": "io.placement",
    "Postprocessed": "io.postprocessed",
    "View": "io.freesurfer_tables",
}


class _HasherOfThen(Hasher):
    def save_global(self, obj: Any, name: str | None = None) -> None:
        if obj.__name__ in _MODULES:
            self.write(f"cbids_conn.{_MODULES[obj.__name__]}\n{obj.__name__}\n".encode())
            self.memoize(obj)
        else:
            super().save_global(obj, name)

    dispatch = Hasher.dispatch | {type: save_global}


def is_carried_over(job: Job, record: Record) -> bool:
    """Tell whether the record is of this job, on these inputs."""
    code = _SAME_CODE.get(code_digest(job.function.__module__, job.function.__name__))
    content = (code, (record.function, dict(job.arguments)), [*map(file_state, job.inputs)])
    return code is not None and _HasherOfThen().hash(content) == record.fingerprint
