"""MATE's blocks as Verilog, with their resource counts on a Xilinx part."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tabulate import tabulate

from axtwin.common.errors import make_choice_error
from axtwin.synthesis.export import require_hardware_tools, to_verilog
from axtwin.synthesis.resources import CAVEAT, check_family, count_resources, count_xilinx_cells

_PROTECTIONS = ("mate", "mate-plus")


@dataclass(frozen=True, repr=False)
class MateModules:
    """The Verilog of MATE's encoder, checker and decoder.

    Attributes
    ----------
    modules : dict of str to str
        Each module's source text, by module name.
    resources : dict of str to dict, or None
        Each module's resource counts, if it was synthesised.
    """

    modules: dict[str, str]
    resources: dict[str, dict[str, float]] | None

    @property
    def verilog(self) -> str:
        """The source text of all three modules."""
        return "\n".join(self.modules.values())

    def summary(self) -> dict[str, Any]:
        """Return the module names and resource counts.

        Returns
        -------
        dict
            The JSON output of ``axtwin hw mate``.
        """
        return {"modules": list(self.modules), "resources": self.resources}

    def __repr__(self) -> str:
        text = f"modules {', '.join(self.modules)}"
        if self.resources is None:
            return text
        rows = [(name, counts["lut"], counts["ff"]) for name, counts in self.resources.items()]
        return f"{text}\n\n{tabulate(rows, ['', 'LUT', 'FF'])}\n\n{CAVEAT}"


def mate_modules(protect: str = "mate", synth: str | None = None) -> MateModules:
    """Generate MATE's encoder, checker and decoder as Verilog.

    Parameters
    ----------
    protect : {"mate", "mate-plus"}, default "mate"
        The protection scheme.
    synth : {"xc7", "xcup"}, optional
        A Xilinx family for which to synthesise each module separately.

    Returns
    -------
    MateModules
        The Verilog and, with ``synth``, the resource counts.

    Raises
    ------
    AxtwinError
        If ``protect`` or ``synth`` is invalid, the ``rtl`` extra is not installed, or Yosys fails.
    """
    if protect not in _PROTECTIONS:
        raise make_choice_error("protection in gateware", protect, _PROTECTIONS)
    check_family(synth or "xc7")
    require_hardware_tools()
    from axtwin.synthesis.blocks import MATE_BLOCKS

    names = [name for name in MATE_BLOCKS if name.rpartition("_")[0] == protect.replace("-", "_")]
    modules = {name: to_verilog(MATE_BLOCKS[name](), name) for name in names}
    if synth is None:
        return MateModules(modules, None)
    counts = {
        name: count_resources(count_xilinx_cells(text, name, synth)[name]) for name, text in modules.items()
    }
    return MateModules(modules, counts)
