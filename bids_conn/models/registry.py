"""The methods that the command line offers. A new one is one module and one line here."""

from collections.abc import Iterable, Iterator
from pkgutil import resolve_name

from bids_conn.models.description import Description
from bids_conn.option_types import Option

#: Each one's module, and after a colon its description's name, unless that is ``METHOD``.
_MODULES = {
    "elrc": "lasso",
    "forest": "forest",
    "bmcp": "bmcp",
    "infs-svm": "infs",
    "logistic": "logistic",
    "svm": "filtered:SVM",
    "naive-bayes": "filtered:NAIVE_BAYES",
    "gp": "filtered:GAUSSIAN_PROCESS",
    "ridge": "ridge",
    "cpm": "cpm",
    "pls": "pls",
    "edgewise": "edge_tests:EDGEWISE",
    "nbs": "edge_tests:NBS",
    "tfnbs": "edge_tests:TFNBS",
}
METHODS: dict[str, Description] = {
    name: resolve_name(f"bids_conn.models.{place}{'' if ':' in place else ':METHOD'}")
    for name, place in _MODULES.items()
}


def description_of(name: str) -> Description:
    """Return a method's description, also for one in results from another installation."""
    unknown = Description(
        estimator="", title=name, sentence=lambda given: f"{name} was run {given['on']}."
    )
    return METHODS.get(name, unknown)


def methods_for(kind: str) -> dict[str, Description]:
    """Return the methods that take a kind of target, as they are described for it."""
    return {name: method.given(kind) for name, method in METHODS.items() if kind in method.targets}


def baseline_for(kind: str) -> str:
    """Return the name of the plain model for a kind of target."""
    return methods_with(methods_for(kind), is_baseline=True)[0]


def methods_with(among: Iterable[str] = METHODS, /, **fields: object) -> list[str]:
    """Return the names of the methods whose descriptions have these values."""
    return [name for name in among if fields.items() <= vars(description_of(name)).items()]


def _options() -> Iterator[Option]:
    """Yield each option once, with the help of every method that takes it."""
    owned = [(name, option) for name, method in METHODS.items() for option in method.options]
    for flag, option in {option.flag: option for _, option in owned}.items():
        helps = (f"{name}: {own.help}" for name, own in owned if own.flag == flag)
        yield option._replace(help=" ".join(helps))


METHOD_OPTIONS = list(_options())
