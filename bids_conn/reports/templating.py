"""The Jinja templates. Whatever they are given is escaped."""

import math
from functools import cache
from typing import Any

import jinja2

from bids_conn import __version__
from bids_conn.phrases import counted, joined, with_article
from bids_conn.reports import wording


def render(folder: str, template: str, /, **context: Any) -> str:
    """Fill in a template of ``templates/participant`` or ``templates/group``."""
    return _environment(folder).get_template(template).render(version=__version__, **context)


@cache
def _environment(folder: str) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bids_conn.reports", f"templates/{folder}"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {
        "p": wording.p_text,
        "percent": wording.percent,
        "number": wording.number,
        "amount": wording.amount,
        "counted": counted,
        "joined": joined,
        "with_article": with_article,
        "method": wording.method_title,
    }
    environment.tests["known"] = lambda value: not math.isnan(value)
    return environment
