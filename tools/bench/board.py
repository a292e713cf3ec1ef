"""The pynq backend's overheads: cycles spent arming the DMA, and host time per image.

The measurements run in the board environment, so this module must import under Python 3.10 without torch.
"""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
import timeit
from collections import deque
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import axtwin
from axtwin.driver import Driver
from axtwin.network import Backend
from axtwin.spec import registers
from axtwin.spec.boards import BOARDS
from tools.bench.machine import get_versions
from tools.bench.table import Table

STREAM_IMAGE_COUNT = 300
HOST_IMAGE_COUNT = 4096
MAX_BATCH_SIZE = 60


class StreamCounts(NamedTuple):
    batch_count: int
    transfer_count: int
    cycles: int
    continuous_cycles: int  # of the same batches on the rtl backend, whose DMA is always armed


def run_uneven_stream(image_count: int) -> StreamCounts:
    """Run LeNet-5 on a simulated PYNQ-Z2, with a random size and a different plan for each batch.

    Raise `AssertionError` unless all logits and error statistics equal the golden backend's.
    """
    rng = np.random.default_rng(0)
    network = axtwin.load_network("lenet5")
    board = axtwin.simulate_board()
    sample = next(axtwin.load_data("sample").inputs(network, 1000))
    batch_sizes = rng.integers(1, MAX_BATCH_SIZE + 1, image_count)
    images = sample[np.arange(image_count) % len(sample)]
    batches = np.split(images, [end for end in batch_sizes.cumsum() if end < image_count])
    names = list(axtwin.MULTIPLIERS)
    plans = [
        axtwin.Plan.uniform(network, names[index % 13], index // 13 * 3, index % 5)
        for index in range(len(batches))
    ]

    def run_batches(backend: Backend) -> tuple[list[Any], int]:
        errors = [axtwin.NetworkErrors(plan) for plan in plans]
        with backend:
            outputs = list(backend.run(map(axtwin.Batch, batches, plans, errors)))
            logits = [np.array([output.logits, output.golden_logits]).tolist() for output in outputs]
            return [logits, *map(list, errors)], backend.measurements().get("cycles", 0)

    actual, cycles = run_batches(board.open(network))
    expected, _ = run_batches(axtwin.open_backend(network, "golden"))
    if actual != expected:
        raise AssertionError("the pynq backend's results differ from the golden backend's")
    _, continuous_cycles = run_batches(axtwin.open_backend(network, "rtl", board.config))
    return StreamCounts(len(batches), len(board.device.dma.transfers) // 2, cycles, continuous_cycles)


class _CopyOnlyTransport:
    """A transport that makes the same memory copies as a board's, and replies immediately."""

    transfer_bytes = 2**21
    transfer_cycles = 2_500_000

    def __init__(self, config: axtwin.Config):
        values = config.to_registers() | {"identity": registers.IDENTITY, "version": registers.VERSION}
        self._words = {registers.REGISTERS[name].offset: value for name, value in values.items()}
        self._buffer = np.zeros(2**25, np.uint8)
        self._reply_sizes = deque[int]()

    def read_register(self, offset: int) -> int:
        return self._words.get(offset, 0)

    def write_register(self, offset: int, value: int) -> None: ...

    def allocate_dram(self, size: int) -> int:
        return 0

    def write_dram(self, offset: int, values: NDArray[np.uint8]) -> None: ...

    def read_dram(self, offset: int, size: int) -> NDArray[np.uint8]:
        return self._buffer[:size].copy()

    def send(self, packet: NDArray[np.uint8], reply_bytes: int) -> None:
        self._buffer[: len(packet)] = packet
        self._reply_sizes.extend([reply_bytes] * bool(reply_bytes))

    def is_idle(self) -> bool:
        return False

    def receive(self) -> NDArray[np.uint8]:
        return self._buffer[: self._reply_sizes.popleft()].copy()

    def close(self) -> None: ...


def measure_host_microseconds(
    network: axtwin.Network, config: axtwin.Config, batch_size: int | None
) -> float:
    """Return the host's time per image, from pixels to logits and statistics, with two alternating plans.

    A `batch_size` of None selects the driver's own, which studies use.
    """
    shape = (HOST_IMAGE_COUNT, *network.input.shape)
    data = axtwin.load_data(np.random.default_rng(0).integers(0, 256, shape, dtype=np.uint8))
    driver = Driver(network, _CopyOnlyTransport(config))
    errors = [axtwin.NetworkErrors(axtwin.Plan.uniform(network, "1L2N", layers=layer)) for layer in range(2)]

    def run_batches() -> None:
        batches = (
            axtwin.Batch(images, errors[index % 2].plan, errors[index % 2])
            for index, images in enumerate(data.inputs(network, batch_size or driver.batch_size))
        )
        deque(driver.run(batches), maxlen=0)

    return min(timeit.repeat(run_batches, number=1, repeat=3)) / HOST_IMAGE_COUNT * 1e6


def measure_board(resnet20: axtwin.Network) -> Iterator[Table]:
    versions = get_versions(["numpy", "pynq"])
    yield Table("board_versions", dict.fromkeys(versions, ""), [list(versions.values())])

    networks = {"LeNet-5": axtwin.load_network("lenet5"), "ResNet-20": resnet20}
    rows = []
    for name, board in BOARDS.items():
        config = axtwin.configure(board=name)
        for title, network in networks.items():
            prediction = axtwin.predict(network, config, limit=10_000, errors=True)
            fabric_time = prediction.cycles / prediction.images / board.clock_mhz
            host_times = [measure_host_microseconds(network, config, size) for size in (None, 32, 8)]
            headroom = fabric_time / host_times[0]
            rows.append([f"`{name}`", title, 1e6 / fabric_time, fabric_time, *host_times, headroom])
    columns = {
        "board": "",
        "network": "",
        "predicted images/s": ",.0f",
        "predicted fabric µs": ",.0f",
        "host µs": ",.1f",
        "host µs, batches of 32": ",.1f",
        "host µs, batches of 8": ",.1f",
        "headroom": ",.0f",
    }
    yield Table("board_host", columns, rows)

    counts = run_uneven_stream(STREAM_IMAGE_COUNT)
    columns = dict.fromkeys(["images", "batches", "DMA transfers", "cycles", "continuous cycles"], ",")
    row = (STREAM_IMAGE_COUNT, *counts, counts.cycles / counts.continuous_cycles - 1)
    yield Table("board_stream", columns | {"overhead": ".2%"}, [row])


def measure_in_board_environment(_: Path) -> Iterator[Table]:
    """Run `measure_board` in a subprocess. Cycles do not depend on weights, so ResNet-20 is untrained."""
    from axtwin.zoo.torch_source import build_module

    pixels = np.random.default_rng(0).integers(0, 256, (8, 32, 32, 3), dtype=np.uint8)
    model = build_module("resnet20", (32, 32, 3), None, 10)
    network = axtwin.load_network(model, calibrate=pixels, min_agreement=0)
    with tempfile.TemporaryDirectory() as directory:
        network_path = Path(directory, "resnet20.axt")
        output_path = Path(directory, "tables.json")
        axtwin.save_network(replace(network, name="resnet20"), network_path)
        python = Path(sys.prefix, "board/bin/python")
        subprocess.run([python, "-m", "tools.bench.board", network_path, output_path], check=True)
        yield from (Table(**table) for table in json.loads(output_path.read_bytes()))


if __name__ == "__main__":
    tables = measure_board(axtwin.load_network(sys.argv[1]))
    Path(sys.argv[2]).write_text(json.dumps([asdict(table) for table in tables]))
