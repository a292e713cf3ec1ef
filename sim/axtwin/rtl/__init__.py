"""The accelerator's RTL, compiled to a cycle-accurate simulation with a model of DRAM and the DMA."""

from axtwin.rtl.transport import SimulatedTransport

__all__ = ["SimulatedTransport"]
