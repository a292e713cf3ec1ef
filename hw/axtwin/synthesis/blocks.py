"""The accelerator's blocks by name, each with the parameters that it has in a configuration."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from axtwin.gateware.accelerator import Accelerator
from axtwin.gateware.activation_memory import ActivationMemory
from axtwin.gateware.array import SystolicArray, compute_array_delay, create_approximate_pe
from axtwin.gateware.bit_suppressor import BitSuppressor
from axtwin.gateware.control_port import ControlPort
from axtwin.gateware.dram_port import DramPort
from axtwin.gateware.elementwise import Elementwise
from axtwin.gateware.error_detector import ErrorDetector
from axtwin.gateware.fault_injector import FaultInjector
from axtwin.gateware.flip_generator import FlipGenerator
from axtwin.gateware.line_buffers import LineBuffers
from axtwin.gateware.mate import MateChecker, MateDecoder, MateEncoder
from axtwin.gateware.output_stage import OutputStage
from axtwin.gateware.pe import ExactPE
from axtwin.gateware.receiver import Receiver
from axtwin.gateware.rescaler import Rescaler
from axtwin.gateware.result_registers import ResultRegisters
from axtwin.gateware.scheduler import Scheduler
from axtwin.gateware.sender import Sender
from axtwin.gateware.sequencer import Sequencer
from axtwin.gateware.statistics import StatisticsStore
from axtwin.gateware.table_loader import TableLoader
from axtwin.gateware.weight_loader import WeightLoader
from axtwin.gateware.weight_sums import WeightSums
from axtwin.gateware.window_walker import WindowWalker
from axtwin.spec.circuit import PeKind
from axtwin.spec.config import Config

# A PE is that of the last row, whose sums are wide enough for any row.
BLOCKS: dict[str, Callable[[Config], Any]] = {
    "accelerator": Accelerator,
    "activation_memory": ActivationMemory,
    "array": SystolicArray,
    "bit_suppressor": lambda _: BitSuppressor(),
    "control_port": ControlPort,
    "dram_port": lambda config: DramPort(config, reader_count=2 + (config.pe == PeKind.TABLE)),
    "elementwise": lambda _: Elementwise(),
    "error_detector": lambda config: ErrorDetector(config.rescalers),
    "exact_pe": lambda config: ExactPE(config.array - 1),
    "fault_injector": FaultInjector,
    "flip_generator": lambda config: FlipGenerator(max(config.array, config.rescalers)),
    "line_buffers": lambda config: LineBuffers(8 * config.lanes * config.array),
    "output_stage": OutputStage,
    "pe": lambda config: create_approximate_pe(config, config.array - 1),
    "receiver": Receiver,
    "rescaler": lambda _: Rescaler(),
    "result_registers": ResultRegisters,
    "scheduler": Scheduler,
    "sender": Sender,
    "sequencer": Sequencer,
    "statistics": StatisticsStore,
    "table_loader": TableLoader,
    "weight_loader": WeightLoader,
    "weight_sums": lambda config: WeightSums(config, compute_array_delay(config, config.array)),
    "window_walker": WindowWalker,
}
MATE_BLOCKS: dict[str, Callable[[], Any]] = {
    f"{code}_{role}": partial(block, code == "mate_plus")
    for code in ("mate", "mate_plus")
    for role, block in (("encoder", MateEncoder), ("checker", MateChecker), ("decoder", MateDecoder))
}
INJECTOR_BLOCKS = ("fault_injector", "flip_generator", "weight_sums")


def list_blocks(config: Config) -> list[str]:
    """Return the names of the blocks that `config` includes."""
    omitted = [*INJECTOR_BLOCKS * (not config.injector), *["table_loader"] * (config.pe != PeKind.TABLE)]
    omitted += ["error_detector", "exact_pe", "statistics"] * (config.lanes == 1)
    omitted += ["line_buffers"] * (not config.has_line_buffers)
    return [name for name in BLOCKS if name not in omitted]
