"""A memory or crossbar trial against a plain forward pass, and the codecs on ResNet-18's weights."""

from __future__ import annotations

import copy
import time
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import axtwin
from axtwin.faults.models import random_errors
from axtwin.network import Preprocessing
from axtwin.zoo.torch_source import build_module
from tools.bench.table import Table
from tools.bench.timing import time_jobs
from tools.bench.workloads import (
    CIFAR_NORMALISATION,
    CIFAR_SHAPE,
    classify_in_torch,
    concatenate_parameters,
    load_resnet20,
    to_torch_images,
)

IMAGE_COUNT = 250
TRIAL_COUNT = 10
ROUND_COUNT = 2
BATCH_SIZES = (32, 128)
STUDIES: dict[str, Callable[..., Any]] = {
    "`memory`, `mate` at 1e-5": partial(axtwin.memory, ber=1e-5, protect="mate"),
    "`memory`, `mate-plus` at 1e-3": partial(axtwin.memory, ber=1e-3, protect="mate-plus"),
    "`memory`, `none` at 1e-3": partial(axtwin.memory, ber=1e-3, protect="none"),
    "`crossbar`, the measured rates": partial(axtwin.crossbar, preset="measured"),
    "`crossbar`, variation and 8-bit converters": partial(
        axtwin.crossbar, cell_variation=0.05, dac_bits=8, adc_bits=8
    ),
}


def _measure_trials(model: Any, data: axtwin.Dataset) -> Table:
    """Divide each complete call, including its golden and fault-free passes, by its trial count."""
    images = to_torch_images(data, Preprocessing().with_overrides(**CIFAR_NORMALISATION))
    layouts = {
        "torch": (model, images),
        "torch, channels last": (
            copy.deepcopy(model).to(memory_format=torch.channels_last),
            images.contiguous(memory_format=torch.channels_last),
        ),
    }
    jobs: dict[Any, Callable[[], object]] = {
        (title, batch_size): partial(classify_in_torch, *arguments, batch_size)
        for title, arguments in layouts.items()
        for batch_size in BATCH_SIZES
    }
    for title, study in STUDIES.items():
        jobs[title] = partial(study, model, data, trials=TRIAL_COUNT, **CIFAR_NORMALISATION)
    times = time_jobs(jobs, ROUND_COUNT)
    torch_times = {title: min(times[title, batch_size] for batch_size in BATCH_SIZES) for title in layouts}
    trial_times = torch_times | {title: times[title] / TRIAL_COUNT for title in STUDIES}
    rows = [
        (title, seconds, *(seconds / baseline for baseline in torch_times.values()))
        for title, seconds in trial_times.items()
    ]
    columns = {
        f"ResNet-20, {len(data):,} images": "",
        "seconds per trial": ".2f",
        "× torch's time": ".2f",
        "× channels last": ".2f",
    }
    return Table("storage_trials", columns, rows)


def _measure_codecs(weights: np.ndarray) -> Table:
    """Time each codec once, so that the construction of its lookup tables is included."""
    rows = []
    for name, codec in axtwin.PROTECTIONS.items():
        start_time = time.perf_counter()
        words = codec.encode(weights)
        codec.decode(words)
        round_trip_seconds = time.perf_counter() - start_time
        errors = random_errors.sample_error_indices(np.random.default_rng(0), 32 * words.size, 1e-3)
        np.bitwise_xor.at(words.reshape(-1), errors // 32, (1 << errors % 32).astype(np.uint32))
        rows.append((f"`{name}`", round_trip_seconds, timeit.timeit(partial(codec.decode, words), number=1)))
    columns = {
        f"ResNet-18, {len(weights):,} weights": "",
        "encode and decode: seconds": ".2f",
        "decode at 1e-3: seconds": ".2f",
    }
    return Table("storage_codecs", columns, rows)


def measure_storage(data_directory: Path) -> Iterator[Table]:
    torch.manual_seed(0)
    yield _measure_codecs(concatenate_parameters(build_module("resnet18", CIFAR_SHAPE, None, 10)))
    data = axtwin.load_data(data_directory / "cifar10").first(IMAGE_COUNT)
    yield _measure_trials(load_resnet20(data_directory), data)
