"""Renders HTML templates. Every value is escaped unless the template says otherwise."""

from typing import Any

import jinja2


def render_template(template: str, **values: Any) -> str:
    """Render ``template``, a path relative to the package, with ``values``."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("gnnrun", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    return environment.get_template(template).render(**values)
