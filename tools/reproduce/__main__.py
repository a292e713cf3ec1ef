"""Measure what the papers report, and write docs/papers.md. By default, all sections are measured."""

from __future__ import annotations

import argparse
import json
import pkgutil
import sys
import time
from pathlib import Path

from axtwin.common.atomic_write import write_files
from tools.reproduce.page import MEASUREMENTS, PAGE, render

SECTIONS = {
    "multipliers": "tradeoffs:measure_multipliers",
    "accelerator": "accelerator:measure_accelerator",
    "size": "accelerator:measure_size",
    "campaigns": "campaigns:measure_campaigns",
    "lists": "campaigns:measure_published_results",
    "memory": "storage:measure_memory",
    "crossbar": "storage:measure_crossbar",
    "spiking": "spiking:measure_spiking",
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of: {', '.join(SECTIONS)}")
    parser.add_argument(
        "--shared", type=Path, default=Path("../shared/data"), help="directory of external networks and data"
    )
    parser.add_argument(
        "--output", type=Path, default=Path("build/reproduce"), help="directory for the reports"
    )
    arguments = parser.parse_args()
    if unknown_names := set(arguments.sections) - SECTIONS.keys():
        parser.error(f"unknown section {unknown_names.pop()!r}; choose from {', '.join(SECTIONS)}")
    if not arguments.shared.is_dir():
        parser.error(f"--shared must be the data directory of docs/development.md, got {arguments.shared}")
    measurements = json.loads(MEASUREMENTS.read_bytes())
    for section in arguments.sections or SECTIONS:
        start_time = time.monotonic()
        measure_section = pkgutil.resolve_name(f"tools.reproduce.{SECTIONS[section]}")
        measurements[section] = measure_section(arguments.shared, arguments.output)
        lines = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in measurements.items())
        write_files({MEASUREMENTS: ("{\n" + ",\n".join(lines) + "\n}\n").encode()})
        print(f"{section}: {time.monotonic() - start_time:.0f} s", file=sys.stderr)
    write_files({PAGE: render().encode()})
    print(f"wrote {PAGE}; the reports are in {arguments.output}")
