"""Tables I and II of the main paper."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import axtwin
from tools.reproduce.campaigns import train_on_mnist

# MAE, WCE and MRE in percent (Table I), then the losses of LeNet-5, MinNet and ResNet-8 in points (Table II).
PAPER_VALUES = {
    "mul8s_1KV6": (0, 0, 0, 0, 0, 0),
    "mul8s_1KV8": (0.0018, 0.0076, 0.28, 0.07, -0.3, -0.19),
    "mul8s_1KV9": (0.0064, 0.026, 0.90, 0.15, 0.3, -0.42),
    "mul8s_1KVA": (0.019, 0.075, 2.53, 0.51, 2.5, -0.08),
    "mul8s_1KVM": (0.049, 0.20, 2.40, 0.16, -0.4, 0.12),
    "mul8s_1KVP": (0.051, 0.21, 2.73, 0.27, -0.8, -0.18),
    "mul8s_1KVQ": (0.056, 0.25, 3.64, 0.61, 0.5, 0.09),
    "mul8s_1KX5": (0.15, 0.69, 8.93, 1.77, 5.5, 5.48),
    "mul8s_1KXF": (0.34, 1.37, 15.72, 1.57, -1.2, 8.45),
    "mul8s_1L2J": (0.081, 0.39, 4.41, 0.79, 46.6, 74.61),
    "mul8s_1L2L": (0.23, 1.16, 12.26, 3.81, 61.5, 73.73),
    "mul8s_1L2N": (0.52, 2.66, 27.44, 15.92, 65.9, 74.52),
    "mul8s_1L12": (3.08, 12.30, 135.77, 75.66, 66.4, 74.49),
}


def measure_multipliers(data_directory: Path, output_directory: Path) -> dict[str, Any]:
    mnist = data_directory / "mnist"
    cifar = data_directory / "cifar10"
    sweeps = {
        "LeNet-5": axtwin.sweep(train_on_mnist("LeNet-5", data_directory), mnist, calibrate=mnist),
        "MinNet": axtwin.sweep(axtwin.train("minnet", cifar, epochs=60, augment=True).quantised(), cifar),
        "ResNet-8": axtwin.sweep(data_directory / "networks/resnet8_int8.tflite", cifar),
    }
    for name, sweep in sweeps.items():
        sweep.save(output_directory / f"{name}-multipliers")
    rows = []
    for index, row in enumerate(axtwin.list_multipliers().rows):
        errors = [row[f"{metric}_percent"] for metric in ("mae", "wce", "mre")]
        values = errors + [100 * sweep.rows[index].accuracy_loss for sweep in sweeps.values()]
        rows.append({"name": row["name"], "ours": values, "paper": PAPER_VALUES[row["name"]]})
    return {"rows": rows, "golden": {name: sweep.golden.accuracy for name, sweep in sweeps.items()}}
