"""Fills the template of a page. Every value is escaped."""

from importlib.metadata import version
from typing import Any

import jinja2

from raes_gym.core.wording import counted, one_line
from raes_gym.results import phrases


def filled(template: str, **values: Any) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("raes_gym.results.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["one_line"] = one_line
    shared = {"phrases": phrases, "counted": counted, "version": version("raes-gym")}
    return templates.get_template(template).render(**shared, **values).lstrip()
