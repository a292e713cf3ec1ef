"""Write docs/performance.md from its template and the last complete benchmark run."""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Any

import jinja2

from axtwin.common.atomic_write import write_files
from tools.bench.table import Table

TEMPLATE = Path(__file__).with_name("performance.md.jinja")
MEASUREMENTS = TEMPLATE.with_name("measured.json")
PAGE = TEMPLATE.parents[2] / "docs/performance.md"


def render_page(measurements: dict[str, Any]) -> str:
    """Return the page's Markdown. A table that the template needs and `measurements` lacks is an error."""
    tables = {
        table["name"]: Table(**table).to_markdown()
        for section in measurements["sections"].values()
        for table in section["tables"]
    }
    environment = jinja2.Environment(
        undefined=jinja2.StrictUndefined, trim_blocks=True, keep_trailing_newline=True
    )
    return environment.from_string(TEMPLATE.read_text("utf-8")).render(measurements, tables=tables)


if __name__ == "__main__":
    if not MEASUREMENTS.exists():
        sys.exit(f"{MEASUREMENTS} does not exist; run `make bench` first")
    write_files({PAGE: render_page(json.loads(MEASUREMENTS.read_bytes())).encode()})
