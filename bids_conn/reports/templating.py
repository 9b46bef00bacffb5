"""The Jinja templates. Whatever they are given is escaped."""

import math
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import jinja2

from bids_conn import __version__
from bids_conn.phrases import counted, joined

_Filter = Callable[..., str]


def render(
    folder: str, template: str, filters: Mapping[str, _Filter] | None = None, /, **context: Any
) -> str:
    """Fill in a template of ``templates/participant`` or ``templates/group``.

    The group's filters are passed in. Named here, they would be code that every image's job
    reaches, and a new method would have it done again.
    """
    environment = _environment(folder, **(filters or {}))
    return environment.get_template(template).render(version=__version__, **context)


@cache
def _environment(folder: str, **filters: _Filter) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bids_conn.reports", f"templates/{folder}"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {"counted": counted, "joined": joined, **filters}
    environment.tests["known"] = lambda value: not math.isnan(value)
    return environment
