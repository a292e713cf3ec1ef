"""Time and peak memory of the commands, and how they scale with the network and the image count."""

from __future__ import annotations

import itertools
import tempfile
import time
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path

import numpy as np

import axtwin
from axtwin.cli.parser import parse_arguments
from tools.bench.table import Table
from tools.bench.timing import time_command
from tools.bench.workloads import load_cifar_pixels, upscale_images

IMAGE_COUNT = 1000
LARGE_NETWORK = "densenet121 --weights large.safetensors --mean .485,.456,.406 --std .229,.224,.225"
# The int8 network, the float network, the data and the image count.
WORKLOADS = {
    "small": ("small.axt", "small.onnx", "mnist", IMAGE_COUNT),
    "large": ("large.axt", LARGE_NETWORK, "large.npy", 4),
}
MIN_SEARCH_IMAGE_COUNT = 20
# OUT stands for a new output path.
STUDY_COMMANDS = [
    "run {int8} --multiplier 1KX5",
    "assess {int8} --layers 0 --multiplier 1L2N -o OUT",
    "assess {int8} --layers 0 --fault-rate 0.01 --trials 2 -o OUT",
    "sweep {int8} --multipliers 1KVM,1KX5,1L2N -o OUT",
    "search {int8} --max-loss 0.02 --layers 0,1,2 --multipliers 1KVM,1L2N -o OUT",
    "inject {float} --sample 30 -o OUT",
    "memory {float} --ber 1e-4 --protect none,mate --trials 3 -o OUT",
    "crossbar {float} --preset measured --trials 3 -o OUT",
]
COMPILE_COMMAND = "compile small.onnx --calibrate mnist -o small.axt"
OTHER_COMMANDS = [
    "--help",
    "multipliers",
    COMPILE_COMMAND,
    "inspect small.axt --array 8",
    "demo -o OUT",
    "hw mate -o OUT.v",
]
SCALING_COMMANDS = [
    COMPILE_COMMAND,
    f"compile {LARGE_NETWORK} --calibrate large.npy -o large.axt",
    "inspect large.axt --board kv260",
    "train lenet5 --data mnist --epochs 1 --limit 60000 -o OUT.safetensors",
    "spiking --trials 200 -o OUT",
    "spiking --table -o OUT",
    "spiking --size 128x128 --outputs 100 -o OUT",
    "memory lenet5 --data sample -o OUT",
    "crossbar lenet5 --data sample --sweep --by-layer --trials 10 -o OUT",
    "selftest --backend rtl",
    "hw project --board pynq-z2 -o OUT",
    "hw project --array 32 -o OUT",
]
_output_names = (f"out{index}" for index in itertools.count())


def _time_in_subprocess(command: str) -> tuple[float, int]:
    return time_command(command.replace("OUT", next(_output_names)), ".")


def _time_in_process(command: str) -> float:
    handler, options = parse_arguments(command.replace("OUT", next(_output_names)).split())
    start_time = time.perf_counter()
    handler(options)
    return time.perf_counter() - start_time


def _measure_table(name: str, commands: list[str]) -> Table:
    rows = [(f"`{command}`", *_time_in_subprocess(command)) for command in commands]
    return Table(name, {"command": "", "seconds": ".1f", "MiB": ","}, rows)


@contextmanager
def _enter_working_directory(data_directory: Path) -> Iterator[None]:
    """Change to a temporary directory that links to the small network and its data."""
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        Path("mnist").symlink_to(data_directory / "mnist")
        Path("small.onnx").symlink_to(data_directory / "networks/mnist-12.onnx")
        yield


def measure_commands(data_directory: Path) -> Iterator[Table]:
    axtwin.demo()  # compiles its simulation and kernels before they are timed
    with _enter_working_directory(data_directory):
        yield _measure_table("other_commands", OTHER_COMMANDS)
        commands = [
            f"{template.format(int8='small.axt', float='small.onnx')} --data mnist --limit {IMAGE_COUNT}"
            for template in STUDY_COMMANDS
        ]
        yield _measure_table("study_commands", commands)


def measure_scaling(data_directory: Path) -> Iterator[Table]:
    """Time each study in process and as a command, on both workloads and with ten times the images."""
    from huggingface_hub import hf_hub_download

    weights_path = hf_hub_download("timm/densenet121.tv_in1k", "model.safetensors")
    with _enter_working_directory(data_directory):
        Path("large.safetensors").symlink_to(weights_path)
        np.save("large.npy", upscale_images(load_cifar_pixels(data_directory, 200), 7))
        axtwin.demo()  # compiles the simulation that `selftest` uses
        yield _measure_table("scaling_commands", SCALING_COMMANDS)
        for name, (int8_network, float_network, data, image_count) in WORKLOADS.items():
            rows = []
            for template in STUDY_COMMANDS:
                limit = max(image_count, MIN_SEARCH_IMAGE_COUNT) if "search" in template else image_count
                prefix = f"{template.format(int8=int8_network, float=float_network)} --data {data} --limit"
                command = f"{prefix} {limit}"
                if name == "small":
                    _time_in_process(command)  # imports the study's modules
                rows.append(
                    (
                        f"`{command}`",
                        _time_in_process(command),
                        *_time_in_subprocess(command),
                        *_time_in_subprocess(f"{prefix} {10 * limit}"),
                    )
                )
            columns = {
                f"{name} network": "",
                "in process: seconds": ".1f",
                "command: seconds": ".1f",
                "command: MiB": ",",
                "10× the images: seconds": ".1f",
                "10× the images: MiB": ",",
            }
            yield Table(f"scaling_{name}", columns, rows)
