"""The Jinja templates: of pages, which escape all that they are given, and of plain text."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cache
from itertools import chain, compress, repeat
from pathlib import PurePath
from typing import Any

import jinja2

from bids_conn import __version__
from bids_conn.phrases import joined
from bids_conn.reports.wording import FILTERS, is_bare_label

#: A line break that stands for nothing: at an end, after a bracket, or before punctuation.
_IDLE_BREAK = re.compile(r"(?:\A|(?<=\())\s*\n\s*|\s*\n\s*(?=[.,;:)]+(?:\s|\Z)|\Z)")


def render(folder: str, template: str, /, **context: Any) -> str:
    """Fill in a template of ``templates/participant`` or ``templates/group``."""
    return _page_environment(folder).get_template(template).render(version=__version__, **context)


def load_text(template: str, /, **context: Any) -> Any:
    """Fill in a template of ``templates/text``, and return its variables and macros as attributes.

    What they hold is not escaped, and needs :func:`tidy`. Never hand a macro to a page: called
    there, it would be trusted as markup.
    """
    return _text_environment().get_template(template).make_module(context)


def tidy(text: object) -> str:
    """Put a text template's output on one line. A break is a space, except beside punctuation."""
    return re.sub(r"\s*\n\s*", " ", _IDLE_BREAK.sub("", str(text)))


def _create_environment(folder: str, **options: Any) -> jinja2.Environment:
    loader = jinja2.PackageLoader("bids_conn.reports", f"templates/{folder}")
    environment = jinja2.Environment(loader=loader, undefined=jinja2.StrictUndefined, **options)
    environment.filters |= FILTERS
    environment.tests |= {"known": lambda value: not math.isnan(value), "close_to": math.isclose}
    return environment


@cache
def _page_environment(folder: str) -> jinja2.Environment:
    return _create_environment(folder, autoescape=True, trim_blocks=True, lstrip_blocks=True)


@cache
def _text_environment() -> jinja2.Environment:
    environment = _create_environment("text", finalize=tidy, extensions=["jinja2.ext.do"])
    environment.filters |= {
        "tidy": tidy,
        "upper_first": _upper_first,
        "sentence": lambda text: f"{_upper_first(text)}.",
        "apply": lambda value, function: function(value),
        "records": lambda table: table.to_dict("records"),
        "commonest": lambda values: Counter(values).most_common(),
        "basename": lambda path: PurePath(path).name,
    }
    environment.tests["bare_label"] = is_bare_label
    environment.globals |= {"listing": _list_phrases, "subjects": _cycle_subjects}
    environment.globals |= {"zip": zip, "enumerate": enumerate, "compress": compress}
    return environment


def _upper_first(text: str) -> str:
    text = tidy(text)
    return text[0].upper() + text[1:]


def _list_phrases(items: Iterable[Any], most: int | None = None, *, caller: Any) -> str:
    """Write "a, b and c" from the body of a ``call`` block, which gets each item or its parts."""
    return joined((caller(*i) if isinstance(i, tuple) else caller(i) for i in items), most)


def _cycle_subjects(noun: str) -> Callable[[], str]:
    """Return a function that gives the noun at its first call, and then "It"."""
    return chain([_upper_first(noun)], repeat("It")).__next__
