"""The hardware and software on which a benchmark runs."""

from __future__ import annotations

import platform
from collections.abc import Iterable
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

# The flags of /proc/cpuinfo that select the emulator's kernels.
ISA_FLAGS = ("avx2", "avx_vnni", "avx512f", "avx512bw", "avx512_vnni", "avx512vbmi")
LIBRARIES = ("numpy", "numba", "torch", "onnxruntime", "pytorchfi", "brian2", "amaranth", "triton")


def get_versions(distributions: Iterable[str]) -> dict[str, str]:
    """Return the versions of Python and of those `distributions` that are installed."""
    versions = {"Python": platform.python_version()}
    for name in distributions:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def describe_machine(cpu_info_path: Path = Path("/proc/cpuinfo")) -> dict[str, Any]:
    """Return the machine's description. `isa_flags` is empty unless the CPU is an x86 under Linux."""
    from axtwin.common.processes import count_usable_cores

    lines = cpu_info_path.read_text().splitlines() if cpu_info_path.exists() else []
    fields = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    flags = fields.get("flags", "").split()
    return {
        "cpu": fields.get("model name") or platform.processor() or platform.machine(),
        "isa_flags": {flag: flag in flags for flag in ISA_FLAGS} if flags else {},
        "core_count": count_usable_cores(),
        "system": platform.system(),
        "versions": get_versions(LIBRARIES),
    }
