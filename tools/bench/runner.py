"""Run benchmark sections, checkpoint their results, and publish a complete run."""

from __future__ import annotations

import json
import sys
import time
import traceback
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict
from datetime import date
from pathlib import Path
from typing import Any

from axtwin.common.atomic_write import write_files
from tools.bench import page
from tools.bench.machine import describe_machine
from tools.bench.table import Table

Section = Callable[[], Iterable[Table]]


def _encode_json(value: object) -> bytes:
    return (json.dumps(value, indent=1, ensure_ascii=False) + "\n").encode()


def run_section(name: str, section: Section) -> dict[str, Any] | None:
    """Print each table as it is measured. Return the section's result, or None if it raised."""
    print(f"== {name}", file=sys.stderr, flush=True)
    start_time = time.monotonic()
    tables = []
    try:
        for table in section():
            print(table.to_markdown(), end="\n\n", flush=True)
            tables.append(asdict(table))
        seconds = round(time.monotonic() - start_time)
        # The round trip makes a cell that JSON cannot encode a failure of this section only.
        result: dict[str, Any] = json.loads(_encode_json({"seconds": seconds, "tables": tables}))
    except Exception:
        traceback.print_exc()
        return None
    print(f"{name}: {seconds} s", file=sys.stderr, flush=True)
    return result


def run_benchmark(sections: Mapping[str, Section], checkpoint_path: Path, resume: bool = False) -> None:
    """Run `sections`, then write the measurements and the page. Exit without writing either if one failed.

    `checkpoint_path` is rewritten after each section. With `resume`, the sections in it are not run again.
    """
    machine = describe_machine()
    run: dict[str, Any] = {"date": date.today().isoformat(), "machine": machine, "sections": {}}
    if resume and checkpoint_path.exists():
        run = json.loads(checkpoint_path.read_bytes())
        if differences := [key for key in machine if run["machine"].get(key) != machine[key]]:
            sys.exit(f"cannot resume {checkpoint_path}: this machine differs in {', '.join(differences)}")
    checkpoint_path.parent.mkdir(parents=True, exist_ok=True)
    write_files({checkpoint_path: _encode_json(run)})
    results = run["sections"]
    for name, section in sections.items():
        if name not in results and (result := run_section(name, section)):
            results[name] = result
            write_files({checkpoint_path: _encode_json(run)})
    if failed_names := [name for name in sections if name not in results]:
        sys.exit(
            f"failed sections: {', '.join(failed_names)}. {page.PAGE} is unchanged; "
            "`python -m tools.bench --resume` runs only those sections"
        )
    run["sections"] = {name: results[name] for name in sections}
    write_files({page.MEASUREMENTS: _encode_json(run), page.PAGE: page.render_page(run).encode()})
    print(f"wrote {page.PAGE} and {page.MEASUREMENTS}")
