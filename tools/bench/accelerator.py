"""Cycle counts and utilisation of the simulated RTL."""

from __future__ import annotations

import itertools
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import axtwin
from axtwin.spec.config import DEFAULT_ARRAY
from tools.bench.table import Table
from tools.bench.workloads import CIFAR_NORMALISATION

BATCH_COUNTS = {32: 2, 8: 4, 2: 16, 1: 16}  # by batch size; at least 2, so that the plan changes
PREDICTED_ARRAYS = (3, 5, 8, 16)
RESNET_IMAGE_COUNT = 4
# Each network's board, other `configure` options, and image count.
DESIGNS: tuple[tuple[str, str, dict[str, Any], int], ...] = (
    ("ResNet-20", "pynq-z2", {"lanes": 1}, 4),
    ("ResNet-20", "kv260", {"lanes": 1}, 4),
    ("ResNet-8", "pynq-z2", {"array": 4, "pe": "table"}, 4),
    ("ResNet-8", "kv260", {"array": 8, "pe": "table"}, 4),
    ("MobileNet VWW", "kv260", {}, 16),
)


def measure_lenet5(_: Path) -> Iterator[Table]:
    """Compare a plain run with one that gathers errors and changes its plan on every batch."""
    network = axtwin.load_network("lenet5")
    images = network.quantise_input(axtwin.load_data("sample").arranged(network.input.shape))
    plans = [
        axtwin.Plan.uniform(network, name, layers=index % 5) for index, name in enumerate(axtwin.MULTIPLIERS)
    ]
    rows = []
    for batch_size, batch_count in BATCH_COUNTS.items():
        image_count = batch_size * batch_count
        batches = np.split(images[:image_count], batch_count)
        accumulators = itertools.cycle([axtwin.NetworkErrors(plan) for plan in plans[-3:]])
        error_batches = [
            axtwin.Batch(batch, errors.plan, errors)
            for batch, errors in zip(batches, accumulators, strict=False)
        ]
        with axtwin.open_backend(network, "rtl", DEFAULT_ARRAY) as backend:
            start_time = time.perf_counter()
            list(backend.run(axtwin.Batch(batch, plans[0]) for batch in batches))
            seconds = time.perf_counter() - start_time
            counters = backend.measurements()
            list(backend.run(error_batches))
            cycles_with_errors = backend.measurements()["cycles"]
        cycles = counters["cycles"]
        rows.append(
            (
                batch_size,
                image_count,
                cycles / image_count,
                counters["utilisation"],
                counters["pipeline_stall"] / cycles,
                cycles_with_errors / cycles - 1,
                round(cycles / seconds, -3),
            )
        )
    columns = {
        "batch size": "",
        "images": "",
        "cycles per image": ",.0f",
        "utilisation": ".1%",
        "stalled between layers": ".1%",
        "error statistics add": ".2%",
        "simulated cycles/s": ",.0f",
    }
    yield Table("lenet5_cycles", columns, rows)

    predicted_rows = []
    for array in PREDICTED_ARRAYS:
        prediction = axtwin.predict(network, array, limit=128)
        image_cycles = prediction.cycles / prediction.images
        predicted_rows.append((f"{array}×{array}", image_cycles, network.macs / array**2 / image_cycles))
    columns = {"array": "", "predicted cycles per image": ",.0f", "predicted utilisation": ".1%"}
    yield Table("lenet5_arrays", columns, predicted_rows)


def measure_resnets(data_directory: Path) -> Iterator[Table]:
    """Run each ResNet on its board, with an approximate first layer and every neuron's errors."""
    data = axtwin.load_data(data_directory / "cifar10")
    float_options = {"calibrate": data.first(100), **CIFAR_NORMALISATION}
    rows = []
    networks = {}
    for title, file_name, options, board in (
        ("ResNet-8", "resnet8_int8.tflite", {}, "pynq-z2"),
        ("ResNet-20", "resnet20.onnx", float_options, "kv260"),
    ):
        network = networks[title] = axtwin.load_network(data_directory / "networks" / file_name, **options)
        config = axtwin.configure(board=board)
        summary = axtwin.assess(
            network, data, 0, "mul8s_1KX5", limit=RESNET_IMAGE_COUNT, backend="rtl", array=config
        ).summary()
        prediction = axtwin.predict(network, config, limit=RESNET_IMAGE_COUNT, errors=True)
        rows.append(
            (
                title,
                f"`{board}`, {config.array}×{config.array}",
                RESNET_IMAGE_COUNT,
                summary["cycles"] / RESNET_IMAGE_COUNT,
                summary["utilisation"],
                prediction.cycles / summary["cycles"] - 1,
            )
        )
    columns = {
        "network": "",
        "board": "",
        "images": "",
        "cycles per image": ",.0f",
        "utilisation": ".1%",
        "prediction error": ".2%",
    }
    yield Table("resnet_cycles", columns, rows)
    networks["MobileNet VWW"] = axtwin.load_network(data_directory / "networks/mobilenet_vww_int8.tflite")
    yield Table("design_cycles", {"design": ""} | columns, list(_measure_designs(networks)))


def _measure_designs(networks: dict[str, axtwin.Network]) -> Iterator[tuple[object, ...]]:
    for title, board, options, image_count in DESIGNS:
        network = networks[title]
        config = axtwin.configure(board=board, **options)
        plan = axtwin.Plan.uniform(network, "mul8s_1KX5")
        batch = axtwin.Batch(
            np.random.default_rng(0).integers(-128, 128, (image_count, *network.input.shape), dtype=np.int8),
            plan,
        )
        with axtwin.open_backend(network, "rtl", config) as rtl, axtwin.open_backend(network) as emulator:
            (actual,), (expected,) = (backend.run([batch]) for backend in (rtl, emulator))
            np.testing.assert_array_equal(actual.logits, expected.logits)
            counters = rtl.measurements()
        error = axtwin.predict(network, config, plan=plan, limit=image_count).cycles / counters["cycles"] - 1
        yield (
            str(config),
            title,
            f"`{board}`",
            image_count,
            counters["cycles"] / image_count,
            counters["utilisation"],
            error,
        )
