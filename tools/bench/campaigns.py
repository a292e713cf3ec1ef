"""Campaigns against PyTorchFI, a loop that restarts at the faulty block, and published outcomes."""

from __future__ import annotations

import ast
import copy
import csv
import itertools
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

import axtwin
from axtwin.network import Preprocessing
from axtwin.studies.inject.result import Campaign
from axtwin.zoo.torch_source import build_module
from axtwin.zoo.weights import read_weights
from tools.bench.table import Table
from tools.bench.timing import time_command, time_jobs
from tools.bench.workloads import MNIST_PREPROCESSING, load_resnet20, to_torch_images

Fault = tuple[str, tuple[int, ...], int]  # a layer name, an index into its weight, and a bit position

# The preprocessing with which the published fault list was simulated.
FAULT_LIST_PREPROCESSING = Preprocessing(255, (0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010))
ROUND_COUNT = 2
RESNET_IMAGE_COUNT = 128
RESNET_FAULT_COUNT = 200
RESNET_PYTORCHFI_FAULT_COUNT = 10  # each fault costs PyTorchFI one full pass
LENET_SAMPLE_SIZE = 300
LENET_FAULT_BITS = range(16, 32)


class PublishedOutcome(NamedTuple):
    """One row of the fault list: a fault, and its numbers of masked and critical images."""

    fault: Fault
    masked: int
    critical: int


def read_published_outcomes(data_directory: Path) -> list[PublishedOutcome]:
    """Read the published ResNet-20 fault list."""
    with (data_directory / "expected/resnet20_fault_list.csv").open() as file:
        return [
            PublishedOutcome(
                (row["Layer"], ast.literal_eval(row["TensorIndex"]), int(row["Bit"])),
                int(row["masked"]),
                int(row["critical"]),
            )
            for row in csv.DictReader(file)
        ]


def count_published_critical(campaign: Campaign) -> np.ndarray:
    """Return each fault's critical images with the first NaN as the prediction, as peers count them."""
    return np.asarray(campaign["critical"] - campaign["nan_non_critical"])


def _flip_bit(value: torch.Tensor, bit: int) -> torch.Tensor:
    return (value.view(torch.int32) ^ int(np.uint32(1 << bit).view(np.int32))).view(torch.float32)


def _count_outcomes(logits: torch.Tensor, golden: torch.Tensor) -> tuple[int, int]:
    """Return the numbers of masked and critical images."""
    return int((logits == golden).all(1).sum()), int((logits.argmax(1) != golden.argmax(1)).sum())


@torch.no_grad()
def run_restart_loop(
    model: Any, blocks: Sequence[Any], images: torch.Tensor, faults: Sequence[Fault]
) -> list[tuple[int, int]]:
    """Return each fault's masked and critical counts, restarting from its block's cached input."""
    activations = list(itertools.accumulate(blocks, lambda values, block: block(values), initial=images))
    block_indices = {layer: index for index, block in enumerate(blocks) for layer in block.modules()}
    outcomes = []
    for name, index, bit in faults:
        layer = model.get_submodule(name)
        layer.weight[index] = _flip_bit(layer.weight[index], bit)
        values = activations[block_indices[layer]]
        for block in blocks[block_indices[layer] :]:
            values = block(values)
        layer.weight[index] = _flip_bit(layer.weight[index], bit)
        outcomes.append(_count_outcomes(values, activations[-1]))
    return outcomes


@torch.no_grad()
def run_pytorchfi(model: Any, images: torch.Tensor, faults: Sequence[Fault]) -> list[tuple[int, int]]:
    """Return each fault's masked and critical counts."""
    from pytorchfi.core import fault_injection

    layer_types = (torch.nn.Conv2d, torch.nn.Linear)
    golden = model(images)
    injector = fault_injection(model, len(images), list(images.shape[1:]), list(layer_types), use_cuda=False)
    layer_names = [name for name, layer in model.named_modules() if isinstance(layer, layer_types)]
    outcomes = []
    for name, index, bit in faults:
        axes = itertools.zip_longest(("k", "dim1", "dim2", "dim3"), index)
        coordinates = {axis: [coordinate] for axis, coordinate in axes}
        value = _flip_bit(model.get_submodule(name).weight[index], bit)
        faulty_model = injector.declare_weight_fi(
            layer_num=[layer_names.index(name)], value=[value], **coordinates
        )
        outcomes.append(_count_outcomes(faulty_model(images), golden))
    return outcomes


def _measure_fault_rates(jobs: dict[str, tuple[int, Callable[[], object]]]) -> dict[str, float]:
    """Return faults per second, given each job's fault count and function."""
    times = time_jobs({title: function for title, (_, function) in jobs.items()}, ROUND_COUNT)
    return {title: fault_count / times[title] for title, (fault_count, _) in jobs.items()}


def _split_resnet_blocks(model: Any) -> list[Any]:
    return [model[:3], *model.layer1, *model.layer2, *model.layer3, model[-3:]]


def _measure_resnet20(data_directory: Path) -> Table:
    model = load_resnet20(data_directory)
    data = axtwin.load_data(data_directory / "cifar10").first(RESNET_IMAGE_COUNT)
    outcomes = read_published_outcomes(data_directory)
    indices = np.random.default_rng(0).permutation(len(outcomes))[:RESNET_FAULT_COUNT]
    faults = [outcomes[index].fault for index in indices]
    images = to_torch_images(data, FAULT_LIST_PREPROCESSING)
    inject = partial(axtwin.inject, model, data, **FAULT_LIST_PREPROCESSING.to_keywords())
    run_loop = partial(run_restart_loop, model, _split_resnet_blocks(model), images)
    # This check also compiles the kernels before they are timed.
    expected = np.array(run_loop(faults[:50]))[:, 1]
    if (difference := np.abs(count_published_critical(inject(faults=faults[:50])) - expected).max()) > 1:
        raise AssertionError(f"the campaign and the restart loop differ by {difference} critical images")
    tuned_model = copy.deepcopy(model).to(memory_format=torch.channels_last)
    tuned_images = images.contiguous(memory_format=torch.channels_last)
    run_tuned_loop = partial(run_restart_loop, tuned_model, _split_resnet_blocks(tuned_model), tuned_images)
    pytorchfi_faults = faults[:RESNET_PYTORCHFI_FAULT_COUNT]
    jobs: dict[str, tuple[int, Callable[[], object]]] = {
        "`axtwin.inject`": (len(faults), partial(inject, faults=faults)),
        "restart loop": (len(faults), partial(run_loop, faults)),
        "restart loop, channels last": (len(faults), partial(run_tuned_loop, faults)),
        "PyTorchFI": (len(pytorchfi_faults), partial(run_pytorchfi, model, images, pytorchfi_faults)),
    }
    rates = _measure_fault_rates(jobs)
    rows = [(title, jobs[title][0], rate, rates["`axtwin.inject`"] / rate) for title, rate in rates.items()]
    columns = {
        f"ResNet-20, {len(data)} images": "",
        "faults": ",",
        "faults/s": ".1f",
        "axtwin's speed-up": ".1f",
    }
    return Table("campaign_resnet20", columns, rows)


def _measure_lenet(data_directory: Path) -> Table:
    weights_path = data_directory / "networks/lenet_upv.safetensors"
    data = axtwin.load_data(data_directory / "mnist").select(slice(200, 250))
    model: Any = build_module("lenet_upv", (28, 28, 1), read_weights(weights_path)).eval()
    sample = axtwin.inject(
        model,
        data,
        sample=LENET_SAMPLE_SIZE,
        fault_bits=LENET_FAULT_BITS,
        layers="*.weight",
        **MNIST_PREPROCESSING.to_keywords(),
    )
    faults: list[Fault] = []
    for row in sample.table.to_pylist():
        index = np.unravel_index(row["element"], model.get_parameter(row["tensor"]).shape)
        faults.append((row["layer"], tuple(map(int, index)), row["bit"]))
    images = to_torch_images(data, MNIST_PREPROCESSING)
    blocks = [model[:3], model[3:7], model[7], model[8]]
    peer_rates = _measure_fault_rates(
        {
            "restart loop": (len(faults), partial(run_restart_loop, model, blocks, images, faults)),
            "PyTorchFI": (len(faults), partial(run_pytorchfi, model, images, faults)),
        }
    )
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "weights.safetensors").symlink_to(weights_path)
        Path(directory, "mnist").symlink_to(data_directory / "mnist")
        seconds, peak_mib = time_command(
            "inject lenet_upv --weights weights.safetensors --mean 0.1307 --std 0.3081 --data mnist "
            "--images 200-249 --exhaustive --models all -o out "
            f"--fault-bits {LENET_FAULT_BITS[0]}-{LENET_FAULT_BITS[-1]}",
            directory,
        )
        fault_count = axtwin.load_study(Path(directory, "out")).faults
    rate = fault_count / seconds
    rows: list[tuple[object, ...]] = [("`axtwin inject`", fault_count, rate, 1.0, seconds, peak_mib)]
    for title, peer_rate in peer_rates.items():
        rows.append((title, len(faults), peer_rate, rate / peer_rate, None, None))
    columns = {
        f"LeNet-5, {len(data)} images": "",
        "faults": ",",
        "faults/s": ",.0f",
        "axtwin's speed-up": ",.0f",
        "seconds": ".1f",
        "MiB": ",",
    }
    return Table("campaign_lenet5", columns, rows)


def compare_published_outcomes(
    data_directory: Path, outcomes: list[PublishedOutcome], device: str
) -> Iterator[Table]:
    """Simulate the faults of `outcomes` on all test images. Yield a summary and the largest mismatches."""
    start_time = time.perf_counter()
    faults = [outcome.fault for outcome in outcomes]
    model = load_resnet20(data_directory)
    campaign = axtwin.inject(
        model, data_directory / "cifar10", faults, device=device, **FAULT_LIST_PREPROCESSING.to_keywords()
    )
    seconds = time.perf_counter() - start_time
    critical_counts = count_published_critical(campaign)
    differences = np.abs(critical_counts - [outcome.critical for outcome in outcomes])
    columns = {
        "published faults": ",",
        "images": ",",
        "seconds": ".0f",
        "critical count within 3": ",",
        "critical count equal": ",",
        "masked": ".1%",
        "published masked": ".1%",
    }
    summary = (
        len(outcomes),
        campaign.images,
        seconds,
        int(np.sum(differences <= 3)),
        int(np.sum(differences == 0)),
        campaign.rates()[0].masked.value,
        float(np.mean([outcome.masked for outcome in outcomes])) / campaign.images,
    )
    yield Table("gpu_campaign", columns, [summary])
    nan_counts = campaign["nan_outputs"]
    mismatches = [
        (str(faults[index]), int(critical_counts[index]), outcomes[index].critical, int(nan_counts[index]))
        for index in np.argsort(-differences, kind="stable")[:10]
        if differences[index] > 3
    ]
    columns = {"largest mismatches": "", "critical": ",", "published critical": ",", "NaN outputs": ","}
    yield Table("gpu_campaign_mismatches", columns, mismatches)


def measure_campaigns(data_directory: Path) -> Iterator[Table]:
    yield _measure_resnet20(data_directory)
    yield _measure_lenet(data_directory)
