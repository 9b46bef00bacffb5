"""The fitted naive Bayes classifier as a Bayesian network that other programs can read."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

CLASS_VARIABLE = "group"
_KEYWORDS = "network|variable|probability|property|type|discrete|default|table"


def _safe_names(names: Iterable[str]) -> list[str]:
    safe: list[str] = []
    for name in names:
        stem = re.sub(r"[^A-Za-z0-9]+", "_", str(name)).strip("_")
        # Readers find keywords even inside a name, but only in lower case.
        stem = re.sub(_KEYWORDS, lambda word: word[0].capitalize(), stem)
        stem = stem if stem[:1].isalpha() else f"n{stem}"
        unique, copy = stem, 1
        while unique.casefold() in (CLASS_VARIABLE, *map(str.casefold, safe)):
            copy += 1
            unique = f"{stem}_{copy}"
        safe.append(unique)
    return safe


def to_bif(edge_names: Sequence[str], class_names: Sequence[str], tables: np.ndarray) -> str:
    """Write a class with equal priors, and its edges' (edges, colours, classes) probabilities."""
    edges, classes = _safe_names(edge_names), _safe_names(class_names)
    colours = [f"colour{colour}" for colour in range(tables.shape[1])]
    lines = ["network bmcp {", "}"]
    for name in (CLASS_VARIABLE, *edges):
        states = classes if name == CLASS_VARIABLE else colours
        declaration = f"    type discrete [ {len(states)} ] {{ {', '.join(states)} }};"
        lines += [f"variable {name} {{", declaration, "}"]
    priors = ", ".join([repr(1 / len(classes))] * len(classes))
    lines += [f"probability ( {CLASS_VARIABLE} ) {{", f"    table {priors};", "}"]
    for name, table in zip(edges, tables, strict=True):
        lines.append(f"probability ( {name} | {CLASS_VARIABLE} ) {{")
        for state, row in zip(classes, table.T.tolist(), strict=True):
            lines.append(f"    ( {state} ) {', '.join(map(repr, row))};")
        lines.append("}")
    return "\n".join(lines) + "\n"
