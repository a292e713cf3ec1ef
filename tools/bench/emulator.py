"""The emulator against torch in float32 and ONNX Runtime in int8, all with the same thread count."""

from __future__ import annotations

import copy
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnxruntime
import torch
from onnxruntime import quantization

import axtwin
from axtwin.common.processes import count_usable_cores
from axtwin.zoo.loader import BUNDLED_DIRECTORY
from axtwin.zoo.torch_source import build_module
from axtwin.zoo.weights import read_weights
from tools.bench.table import Table
from tools.bench.timing import time_jobs
from tools.bench.workloads import (
    CIFAR_NORMALISATION,
    classify_in_torch,
    load_cifar_pixels,
    load_resnet20,
    upscale_images,
)
from tools.compare_onnx_runtime import CalibrationReader

ROUND_COUNT = 3
IMAGE_COUNTS = {"lenet5": 10_000, "resnet20": 512, "resnet18": 24, "mobilenet": 256, "dscnn": 2048}
TORCH = "torch fp32"
UNBATCHED = ", batches of one"


class Job(NamedTuple):
    """One timed call. Of several jobs with the same `title`, the fastest gives the row."""

    title: str
    function: Callable[[], object]
    image_count: int


def measure_emulator(data_directory: Path) -> Iterator[Table]:
    one_term = axtwin.MULTIPLIERS["mul8s_1L2N"]
    multipliers = {"`1L2N`, one term": one_term, "`1KVA`, five terms": axtwin.MULTIPLIERS["mul8s_1KVA"]}
    network = axtwin.load_network("lenet5")
    sample = axtwin.load_data("sample").arranged(network.input.shape)
    pixels = sample[np.arange(IMAGE_COUNTS["lenet5"]) % len(sample)]
    weights = read_weights(BUNDLED_DIRECTORY / "lenet5.safetensors")
    suppressed = {"`1L2N` with bit suppression, a table": one_term.with_suppression(0x0300)}
    jobs = _make_emulator_jobs(network, pixels, multipliers | suppressed)
    jobs += _make_torch_jobs(build_module("lenet5", network.input.shape, weights), network, pixels, 256, 1024)
    yield _measure_rates("emulator_lenet5", "LeNet-5", network, jobs)

    networks = data_directory / "networks"
    multipliers["`mul8u_12N4`, a table"] = axtwin.load_multiplier(
        data_directory / "multipliers/mul8u_12N4.bin"
    )
    pixels = load_cifar_pixels(data_directory, IMAGE_COUNTS["resnet20"])
    model = load_resnet20(data_directory)
    network = axtwin.load_network(model, calibrate=pixels[:200], **CIFAR_NORMALISATION)
    other_multipliers = {f"`{name}`": axtwin.MULTIPLIERS[f"mul8s_{name}"] for name in ("1KV6", "1KX5")}
    jobs = _make_emulator_jobs(network, pixels, other_multipliers | multipliers)
    jobs += _make_torch_jobs(model, network, pixels, 8, 16, 32, 64)
    jobs += _make_onnx_runtime_jobs(networks / "resnet20.onnx", network, pixels)
    yield _measure_rates("emulator_resnet20", "ResNet-20", network, jobs)

    pixels = upscale_images(load_cifar_pixels(data_directory, IMAGE_COUNTS["resnet18"]), 7)
    torch.manual_seed(0)
    model = build_module("resnet18", (224, 224, 3), None, 1000)
    network = axtwin.load_network(model, calibrate=pixels[:4], min_agreement=0, **CIFAR_NORMALISATION)
    jobs = _make_emulator_jobs(network, pixels, multipliers) + _make_torch_jobs(model, network, pixels, 2, 8)
    yield _measure_rates("emulator_resnet18", "untrained ResNet-18 at 224×224", network, jobs)

    pixels = upscale_images(load_cifar_pixels(data_directory, IMAGE_COUNTS["mobilenet"]), 3)
    network = axtwin.load_network(networks / "mobilenet_vww_int8.tflite")
    jobs = _make_emulator_jobs(network, pixels, multipliers)
    yield _measure_rates("emulator_mobilenet", "MobileNet for visual wake words", network, jobs)

    clips = np.load(data_directory / "kws/kws01_test.npz")["x"]
    network = axtwin.load_network(networks / "kws_dscnn_int8.tflite")
    jobs = _make_emulator_jobs(network, clips[np.arange(IMAGE_COUNTS["dscnn"]) % len(clips)], multipliers)
    yield _measure_rates("emulator_dscnn", "DS-CNN for keywords", network, jobs)


def _measure_rates(name: str, title: str, network: axtwin.Network, jobs: list[Job]) -> Table:
    rates: dict[str, float] = {}
    for job, seconds in time_jobs({job: job.function for job in jobs}, ROUND_COUNT).items():
        rates[job.title] = max(rates.get(job.title, 0), job.image_count / seconds)
    columns = {f"{title}, {jobs[0].image_count:,} images": "", "images/s": ",.1f", "GMAC/s": ",.1f"}
    rows = [[job_title, rate, rate * network.macs / 1e9] for job_title, rate in rates.items()]
    if TORCH in rates:
        columns["× torch"] = ".2f"
        for row, (job_title, rate) in zip(rows, rates.items(), strict=True):
            row.append(rate / rates[TORCH + UNBATCHED if job_title.endswith(UNBATCHED) else TORCH])
    return Table(name, columns, rows)


def _select_unbatched_images(pixels: np.ndarray) -> np.ndarray:
    return pixels[: max(8, len(pixels) // 16)]


def _make_emulator_jobs(
    network: axtwin.Network, pixels: np.ndarray, multipliers: dict[str, axtwin.Multiplier]
) -> list[Job]:
    """Return a complete `run` call for each multiplier, and one job of single images on an open backend."""
    # Without labels, `run` would add an exact pass as its reference.
    data = (pixels, axtwin.run(network, pixels).predictions)
    jobs = [
        Job(title, partial(axtwin.run, network, data, multiplier), len(pixels))
        for title, multiplier in multipliers.items()
    ]
    backend = axtwin.open_backend(network)
    plan = axtwin.Plan.uniform(network, "mul8s_1L2N")
    images = _select_unbatched_images(pixels)

    def run_unbatched() -> None:
        list(backend.run(axtwin.Batch(network.quantise_input(image[None]), plan) for image in images))

    return [*jobs, Job(f"`1L2N`{UNBATCHED}", run_unbatched, len(images))]


def _preprocess_images(network: axtwin.Network, pixels: np.ndarray) -> np.ndarray:
    return network.preprocessing(pixels).transpose(0, 3, 1, 2)


def _make_torch_jobs(
    model: torch.nn.Module, network: axtwin.Network, pixels: np.ndarray, *batch_sizes: int
) -> list[Job]:
    """Return a job for each batch size, with the channels-last layout and preprocessed float input."""
    model = copy.deepcopy(model).eval().to(memory_format=torch.channels_last)

    def make_job(title: str, images: np.ndarray, batch_size: int) -> Job:
        inputs = torch.from_numpy(_preprocess_images(network, images))
        return Job(title, partial(classify_in_torch, model, inputs, batch_size), len(images))

    jobs = [make_job(TORCH, pixels, batch_size) for batch_size in batch_sizes]
    return [*jobs, make_job(TORCH + UNBATCHED, _select_unbatched_images(pixels), 1)]


def _make_onnx_runtime_jobs(path: Path, network: axtwin.Network, pixels: np.ndarray) -> list[Job]:
    """Quantise the model at `path` with ONNX Runtime's own tool, and return a job for each batch size."""
    inputs = np.ascontiguousarray(_preprocess_images(network, pixels))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = count_usable_cores()
    options.log_severity_level = 3
    input_name = onnxruntime.InferenceSession(path, options).get_inputs()[0].name
    with tempfile.TemporaryDirectory() as directory:
        int8_path = Path(directory, "int8.onnx")
        reader = CalibrationReader(input_name, inputs[:128])
        quantization.quantize_static(
            path, int8_path, reader, per_channel=True, activation_type=quantization.QuantType.QUInt8
        )
        session = onnxruntime.InferenceSession(int8_path, options)

    def classify_images(batch_size: int) -> None:
        for start in range(0, len(inputs), batch_size):
            session.run(None, {input_name: inputs[start : start + batch_size]})

    title = "ONNX Runtime int8, exact only"
    return [Job(title, partial(classify_images, batch_size), len(inputs)) for batch_size in (8, 32, 128)]
