"""Infinite Feature Selection followed by a linear SVM (Nebli and Rekik 2020)."""

from bids_conn.models.description import Description, top_edges
from bids_conn.option_types import Choice, Option, count_or_auto

MODES = ("supervised", "unsupervised")

METHOD = Description(
    estimator=f"{__name__}.estimator:InfsSvm",
    title="Inf-FS with SVM",
    sentence=lambda given: (
        f"A linear support vector machine was trained {given['on']}, with the {top_edges(given)} "
        f"by {given['infs_mode']} Infinite Feature Selection [@roffo2015; @nebli2020] and its cost "
        "tuned by five inner folds; an edge's tested score was its Fisher ratio."
    ),
    options=(
        Option("--top-edges", "N", "edges to keep, or auto; 100 unless given.", count_or_auto),
        Option("--infs-mode", "MODE", "supervised unless given.", Choice(MODES)),
    ),
    default_for=("morphology",),
    shows="ranking",
    memory=(1, 2),
)
