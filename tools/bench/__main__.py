"""Measure axtwin and its peers in one run, and write docs/performance.md. Named sections only print."""

from __future__ import annotations

import argparse
import logging
import pkgutil
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from axtwin.common.processes import count_usable_cores
from tools.bench.runner import run_benchmark, run_section
from tools.bench.table import Table

CHECKPOINT = Path(__file__).parents[2] / "build/bench/checkpoint.json"
# Each function takes the directory of external data, and yields tables.
PAGE_SECTIONS = {
    "emulator": "emulator:measure_emulator",
    "gpu": "gpu:measure_gpu",
    "hardware": "accelerator:measure_lenet5",
    "resnets": "accelerator:measure_resnets",
    "faults": "faults:measure_faults",
    "campaigns": "campaigns:measure_campaigns",
    "storage": "storage:measure_storage",
    "spiking": "spiking:measure_spiking",
    "board": "board:measure_in_board_environment",
    "commands": "commands:measure_commands",
}
# `scaling` takes longer than all the others together, so it runs only when named.
SECTIONS = PAGE_SECTIONS | {"scaling": "commands:measure_scaling"}


def measure_section(name: str, data_directory: Path) -> Iterator[Table]:
    """Import the section's module only now, so that a missing peer library fails this section only."""
    import torch

    torch.set_num_threads(count_usable_cores())
    yield from pkgutil.resolve_name(f"tools.bench.{SECTIONS[name]}")(data_directory)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.bench", description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of: {', '.join(SECTIONS)}")
    parser.add_argument(
        "--shared", type=Path, default=Path("../shared/data"), help="directory of external networks and data"
    )
    parser.add_argument(
        "--resume", action="store_true", help="reuse the finished sections of the last run on this machine"
    )
    arguments = parser.parse_args(argv)
    if unknown_names := [name for name in arguments.sections if name not in SECTIONS]:
        parser.error(f"unknown section {unknown_names[0]!r}; choose from {', '.join(SECTIONS)}")
    if arguments.sections and arguments.resume:
        parser.error("--resume continues a complete run, so it takes no section names")
    if not arguments.sections and not arguments.shared.is_dir():
        parser.error(f"--shared must be the data directory of docs/development.md, got {arguments.shared}")
    sections = {
        name: partial(measure_section, name, arguments.shared.resolve())
        for name in arguments.sections or PAGE_SECTIONS
    }
    if not arguments.sections:
        run_benchmark(sections, CHECKPOINT, arguments.resume)
    elif failed_names := [name for name, section in sections.items() if not run_section(name, section)]:
        sys.exit(f"failed sections: {', '.join(failed_names)}")


if __name__ == "__main__":
    logging.disable(logging.WARNING)  # some networks are timed on images outside their input range
    main()
