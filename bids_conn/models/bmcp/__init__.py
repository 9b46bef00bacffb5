"""Bayesian prediction from multidimensional connectivity profiles (Chen and Herskovits 2015)."""

from bids_conn.models.description import Description, top_edges
from bids_conn.option_types import Option, count_or_auto

METHOD = Description(
    estimator=f"{__name__}.colour_bayes:ColourBayes",
    title="BMCP",
    sentence=lambda given: (
        f"BMCP [@chen2015] was trained {given['on']}: coloured edges were ranked by how often a "
        f"greedy BDeu search chose them as parents of the group in {given['bootstraps']} bootstrap "
        f"samples, and naive Bayes used the {top_edges(given)}."
    ),
    options=(
        Option("--top-edges", "N", "edges to keep, or auto; 30 unless given.", count_or_auto),
    ),
    default_for=("joined",),
    categories="always",
    shows="signatures",
    memory=(0.5, 0),
    library_megabytes=90,  # pgmpy
)
