"""Per-layer cycle counts on the RTL, measured by polling the `instructions` counter."""

from collections import Counter

import numpy as np
import pytest

from axtwin import predict
from axtwin.compiler import Program
from axtwin.compiler.timing import get_charged_layer, list_task_runs
from axtwin.driver import Driver
from axtwin.network import Batch, NetworkErrors
from axtwin.rtl import SimulatedTransport
from axtwin.spec.registers import REGISTERS


class TimestampingTransport(SimulatedTransport):
    def __init__(self, config, instruction_count):
        super().__init__(config)
        self.instruction_count = instruction_count
        self.start_cycles = []

    def receive(self):
        while len(self.start_cycles) < self.instruction_count:
            started_count = self.read_register(REGISTERS["instructions"].offset)
            self.start_cycles += [self.cycle] * (started_count - len(self.start_cycles))
        return super().receive()


def measure_cycles(plan, config, image_count, errors, hardware=None):
    """Run one batch, and return its cycles by layer name and in total. `hardware` may have more memory."""
    network = plan.network
    program = Program(network, config).get_variant(errors)
    steps = [
        step
        for step in program.iter_steps(image_count)
        for _ in list_task_runs(program, plan, step, errors * (1 + bool(step.group.start)), {}) or [None]
    ]
    transport = TimestampingTransport(hardware or config, len(steps))
    with Driver(network, transport, config.activation_cells) as driver:
        pixels = np.zeros((image_count, *network.input.shape), np.int8)
        list(driver.run([Batch(pixels, plan, NetworkErrors(plan) if errors else None)]))
        total_cycles = driver.measurements()["cycles"]
    cycles_by_layer = Counter()
    layer = None
    for step, cycles in zip(steps, np.diff(transport.start_cycles), strict=False):
        layer = get_charged_layer(step, layer)
        cycles_by_layer[layer] += int(cycles)
    return {layer.name: cycles_by_layer[layer] for layer in network.layers}, total_cycles


def assert_cycles_predicted(plan, config, image_count, errors, hardware=None):
    """Return the measured cycles by layer name."""
    predicted = predict(plan.network, config, limit=image_count, errors=errors, plan=plan)
    layers, total = measure_cycles(plan, config, image_count, errors, hardware)
    assert predicted.layers == pytest.approx(layers, rel=0.05)
    assert predicted.cycles == pytest.approx(total, rel=0.05)
    return layers
