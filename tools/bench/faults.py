"""The cost of faults and error statistics, in time on the emulator and in cycles on the accelerator."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import axtwin
from axtwin.verification.mismatches import run_jobs
from tools.bench.table import Table
from tools.bench.timing import time_jobs
from tools.bench.workloads import CIFAR_NORMALISATION, load_resnet20

FAULT_RATE = 0.1
ROUND_COUNT = 3
IMAGE_COUNTS = {"lenet5": 10_000, "resnet20": 256, "rtl": 16, "prediction": 8}


def measure_faults(data_directory: Path) -> Iterator[Table]:
    lenet5 = axtwin.load_network("lenet5")
    sample = axtwin.load_data("sample")
    data = sample.select(np.arange(IMAGE_COUNTS["lenet5"]) % len(sample))
    yield _measure_times("fault_times_lenet5", "LeNet-5", lenet5, data)

    images = next(sample.inputs(lenet5, IMAGE_COUNTS["rtl"]))
    cycles = {}
    with axtwin.open_backend(lenet5, "rtl", axtwin.configure(board="pynq-z2")) as backend:
        for title, plan in _make_plans(lenet5, ["conv1", "conv2", "fc1", "fc3"]).items():
            run_jobs(backend, [(images, plan)])
            cycles[title] = backend.measurements()["cycles"]
    yield _tabulate_cycles("fault_cycles_lenet5", f"LeNet-5 on `pynq-z2`, {len(images)} images", cycles)

    data = axtwin.load_data(data_directory / "cifar10").first(IMAGE_COUNTS["resnet20"])
    model = load_resnet20(data_directory)
    resnet20 = axtwin.load_network(model, calibrate=data.first(100), **CIFAR_NORMALISATION)
    yield _measure_times("fault_times_resnet20", "ResNet-20", resnet20, data)

    image_count = IMAGE_COUNTS["prediction"]
    config = axtwin.configure(board="kv260")
    cycles = {
        title: axtwin.predict(resnet20, config, limit=image_count, errors=True, plan=plan).cycles
        for title, plan in _make_plans(resnet20, [0, 1, 18, 19]).items()
    }
    yield _tabulate_cycles("fault_cycles_resnet20", f"ResNet-20 on `kv260`, {image_count} images", cycles)


def _measure_times(name: str, title: str, network: axtwin.Network, data: axtwin.Dataset) -> Table:
    """Time complete calls in which the first layer is compromised."""
    run = partial(axtwin.run, network, data)
    assess = partial(axtwin.assess, network, data)
    jobs: dict[str, Callable[[], Any]] = {
        "`run`": run,
        "`run`, flips in the outputs": partial(run, layers=0, fault_rate=FAULT_RATE),
        "`run`, flips in the weights": partial(run, layers=0, fault_rate=FAULT_RATE, target="weights"),
        "`run`, an AxMult+": partial(run, "1KXF", suppress=0x68, layers=0),
        "`assess`, `mul8s_1L2N`": partial(assess, 0, "1L2N"),
        "`assess`, an AxMult+": partial(assess, 0, "1KXF", suppress=0x68),
        "`assess`, one trial of flips": partial(assess, plan={0: axtwin.Faults(FAULT_RATE)}, trials=1),
    }
    times = time_jobs(jobs, ROUND_COUNT)
    times |= time_jobs({"`assess --fault-rate`": partial(assess, 0, fault_rate=FAULT_RATE)}, round_count=1)
    rows = [(job_title, seconds, seconds / times["`run`"]) for job_title, seconds in times.items()]
    return Table(name, {f"{title}, {len(data):,} images": "", "seconds": ".2f", "× `run`": ".1f"}, rows)


def _make_plans(network: axtwin.Network, layers: list[Any]) -> dict[str, axtwin.Plan]:
    """Return a fault-free plan, one that flips all outputs, and one for the weights of each of `layers`."""
    plans = {
        "no faults": axtwin.Plan(network),
        "flips in the outputs of every layer": axtwin.Plan.uniform(network, faults=axtwin.Faults(FAULT_RATE)),
    }
    weight_faults = axtwin.Faults(FAULT_RATE, "weights")
    for layer in map(network.get_weighted_layer, layers):
        plans[f"flips in the weights of `{layer.name}`"] = axtwin.Plan(network, {layer.name: weight_faults})
    return plans


def _tabulate_cycles(name: str, title: str, cycles: dict[str, int]) -> Table:
    rows = [(plan_title, count, count / cycles["no faults"] - 1) for plan_title, count in cycles.items()]
    return Table(name, {title: "", "cycles": ",", "overhead": ".2%"}, rows)
