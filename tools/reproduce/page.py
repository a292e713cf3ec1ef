"""Render docs/papers.md from its template and the stored measurements."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path

import jinja2

from axtwin.report.text import format_percent, format_points

TEMPLATE_DIRECTORY = Path(__file__).parent
MEASUREMENTS = TEMPLATE_DIRECTORY / "measured.json"
PAGE = TEMPLATE_DIRECTORY.parents[1] / "docs/papers.md"


def _format_table(rows: Sequence[Sequence[object]]) -> str:
    header, *body = ("| " + " | ".join(map(str, row)) + " |" for row in rows)
    return "\n".join([header, "|---" * len(rows[0]) + "|", *body])


def render() -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATE_DIRECTORY),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "table": _format_table,
        "percent": format_percent,
        "points": format_points,
        "as": format,
    }
    environment.filters["verdict"] = lambda holds: "holds" if holds else "**does not hold**"
    return environment.get_template("papers.md.jinja").render(json.loads(MEASUREMENTS.read_bytes()))


if __name__ == "__main__":
    print(render(), end="")
