"""Fill TEMPLATEFLOW_HOME with its index and the atlases named, in both adult MNI spaces."""

import sys

import templateflow  # noqa: F401  (importing it unpacks the index)

from bids_conn.io.atlases.loading import MNI_SPACES, load_atlas

for name in sys.argv[1:]:
    for space in MNI_SPACES:
        print(f"{name} in {space}: {len(load_atlas(name, space).names)} nodes")
