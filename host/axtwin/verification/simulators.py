"""Selecting a simulator for cocotb, and its build options."""

from __future__ import annotations

import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from cocotb_tools.runner import SUPPORTED_RUNNERS, get_runner

from axtwin.common.errors import AxtwinError, make_choice_error
from axtwin.common.processes import run_process

_PROGRAMS = {"icarus": "iverilog", "verilator": "verilator"}
_INSTALL_HINTS = {
    "icarus": "`sudo apt install iverilog` or `conda install -c conda-forge iverilog`",
    "verilator": "`conda install -c conda-forge verilator`",
}
_MAX_OPTIMISED_BYTES = 4 * 2**20
_MIN_VERILATOR_VERSION = "5.036"  # cocotb 2's requirement


def select_simulator(name: str | None) -> str:
    """Return cocotb's name for an installed simulator. By default it is Icarus, or else Verilator."""
    name = name or next((key for key, program in _PROGRAMS.items() if shutil.which(program)), "icarus")
    name = name.lower().replace("iverilog", "icarus")
    choices = [
        key for key, runner in SUPPORTED_RUNNERS.items() if "verilog" in runner.supported_gpi_interfaces
    ]
    if name not in choices:
        raise make_choice_error("Verilog simulator", name, choices)
    if name in _PROGRAMS and not shutil.which(_PROGRAMS[name]):
        raise AxtwinError(f"{_PROGRAMS[name]} is not on PATH. Install it with {_INSTALL_HINTS[name]}")
    try:
        get_runner(name)
    except SystemExit as error:
        cause = str(error).removeprefix("ERROR: ").rstrip("!")
        raise AxtwinError(f"cannot use `simulator={name}`: {cause}. Add its programs to PATH") from None
    if name == "verilator" and (version := get_simulator_version(name)) < _MIN_VERILATOR_VERSION:
        raise AxtwinError(
            f"cocotb needs Verilator {_MIN_VERILATOR_VERSION} or later, got {version}. Install it with "
            + _INSTALL_HINTS[name]
        )
    return name


def get_simulator_version(name: str) -> str:
    """Return the version of Icarus or Verilator, and an empty string for another simulator."""
    match = re.search(r"\d+\.\d+", run_process([_PROGRAMS[name], "-V"]).stdout) if name in _PROGRAMS else None
    return match[0] if match else ""


def prepare_build(simulator: str, top: str, sources: Sequence[Path], is_accelerator: bool) -> list[str]:
    """Write any control file beside `sources`, and return the simulator's build arguments."""
    if simulator != "verilator":
        return []
    # cocotb makes every signal public, which disables most optimisations.
    patterns = ("aclk", "aresetn", "s_axi*", "m_axi*") if is_accelerator else ("*",)
    rules = "".join(f'public_flat_rw -module "{top}" -var "{pattern}"\n' for pattern in patterns)
    if not (control_file := sources[0].with_name("ports.vlt")).exists():
        control_file.write_text(f"`verilator_config\n{rules}", "utf-8")
    arguments = [
        "-Wno-fatal",
        "-Wno-lint",
        "-Wno-style",
        "--no-timing",
        "--no-public-flat-rw",
        str(control_file),
    ]
    # For a block or a netlist, optimising the C++ takes longer than the simulation.
    if not is_accelerator or sum(path.stat().st_size for path in sources) > _MAX_OPTIMISED_BYTES:
        arguments += ["-CFLAGS", "-O0"]
    return arguments
