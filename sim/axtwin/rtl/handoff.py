"""A minimal Vivado hardware handoff (.hwh), from which PYNQ finds the accelerator and its DMA."""

from __future__ import annotations

from xml.etree.ElementTree import Element, SubElement, tostring

from axtwin.spec.config import Config
from axtwin.spec.overlay import ACCELERATOR_IP, DMA_IP, ZYNQ_7000_DRAM_BYTES

ACCELERATOR_BASE = 0x43C0_0000
DMA_BASE = 0x4040_0000
REGION_BYTES = 0x1_0000
_AXI = "xilinx.com:interface:aximm:1.0"


def generate_handoff(config: Config, clock_mhz: float, dma_length_bits: int) -> str:
    system = Element("EDKSYSTEM")
    SubElement(system, "SYSTEMINFO", NAME="system")
    SubElement(system, "EXTERNALPORTS")

    def add_module(name: str, ip: str, port: str, role: str, parameters: dict[str, object]) -> Element:
        kind = ip.split(":")[2]
        element = SubElement(system, "MODULE", INSTANCE=name, FULLNAME=f"/{name}", VLNV=ip, MODTYPE=kind)
        for key, value in parameters.items():
            SubElement(element, "PARAMETER", NAME=key, VALUE=str(value))
        SubElement(element, "BUSINTERFACE", NAME=port, TYPE=role, VLNV=_AXI)
        return element

    clocks: dict[str, object] = {"PCW_ACT_FPGA0_PERIPHERAL_FREQMHZ": clock_mhz}
    for clock in range(4):
        clocks[f"PCW_FPGA_FCLK{clock}_ENABLE"] = 0
        clocks[f"PCW_FCLK{clock}_PERIPHERAL_CLKSRC"] = "IO PLL"
        clocks |= {f"PCW_FCLK{clock}_PERIPHERAL_DIVISOR{divisor}": 1 for divisor in range(2)}
    ps = add_module("ps", "xilinx.com:ip:processing_system7:5.5", "M_AXI_GP0", "MASTER", clocks)
    ps.set("IS_PL", "FALSE")
    SubElement(ps, "BUSINTERFACE", NAME="S_AXI_HP0", TYPE="SLAVE", VLNV=_AXI)

    dma: dict[str, object] = {"c_include_sg": 0, "c_sg_length_width": dma_length_bits}
    for channel in ("mm2s", "s2mm"):
        dma |= {f"c_include_{channel}": 1, f"c_m_axi_{channel}_data_width": config.bus_bits}
    for name, ip, port, base, parameters, masters in (
        ("accelerator", f"{ACCELERATOR_IP}:1.0", "s_axi", ACCELERATOR_BASE, {}, ["m_axi"]),
        ("dma", f"{DMA_IP}:7.1", "S_AXI_LITE", DMA_BASE, dma, ["M_AXI_MM2S", "M_AXI_S2MM"]),
    ):
        element = add_module(name, ip, port, "SLAVE", parameters)
        for master in masters:
            SubElement(element, "BUSINTERFACE", NAME=master, TYPE="MASTER", VLNV=_AXI)
            _add_range(element, "ps", "MEMORY", range(ZYNQ_7000_DRAM_BYTES), master, "S_AXI_HP0")
        _add_range(ps, name, "REGISTER", range(base, base + REGION_BYTES), "M_AXI_GP0", port)
    return tostring(system, encoding="unicode")


def _add_range(module: Element, instance: str, kind: str, addresses: range, master: str, slave: str) -> None:
    SubElement(
        module,
        "MEMRANGE",
        INSTANCE=instance,
        MEMTYPE=kind,
        ADDRESSBLOCK="Reg" if kind == "REGISTER" else "HP0_DDR_LOWOCM",
        BASEVALUE=f"{addresses.start:#x}",
        HIGHVALUE=f"{addresses.stop - 1:#x}",
        MASTERBUSINTERFACE=master,
        SLAVEBUSINTERFACE=slave,
    )
